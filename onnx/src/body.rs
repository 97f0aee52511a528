//! The statements of the task that a graph becomes.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::limits::Steps;
use crate::names::{self, Names};
use crate::size::Size;
use crate::value::{Number, Value, table, type_name};
use crate::{Elem, Tensor};

/// Larger tensors are not followed at import. Those of floats are rarely more than a resize's scales.
pub const MOST_KNOWN_INTS: usize = 256;
const MOST_KNOWN_FLOATS: usize = 16;

/// A longer statement is broken after its `=`.
pub const LINE: usize = 110;

pub fn most_known(elem: Elem) -> usize {
    if elem.is_float() { MOST_KNOWN_FLOATS } else { MOST_KNOWN_INTS }
}

pub struct Statement {
    /// The names that it defines or assigns. It is dropped if it has some and none is used.
    pub defines: Vec<String>,
    pub text: String,
    weight: Option<(String, Tensor)>,
}

impl Statement {
    fn weight(name: &str, key: String, tensor: Tensor) -> Statement {
        let text = format!("weight {name}: {} = \"{key}\";", type_name(tensor.elem, &sizes(&tensor.shape)));
        Statement { defines: vec![name.to_owned()], text, weight: Some((key, tensor)) }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The imported source, which has every assertion.
    Model,
    /// Computing constants at import. What has been computed before stands as a weight.
    Constants,
}

pub struct Body {
    pub names: Names,
    pub statements: Vec<Statement>,
    pub steps: Steps,
    /// The tensors of constants that the language has computed for shapes, by their names in source.
    pub computed: FxHashMap<String, Tensor>,
    /// The places of the statements that define or assign each name, among the first `indexed`.
    places: FxHashMap<String, Vec<usize>>,
    indexed: usize,
    binders: Vec<String>,
    keys: Names,
    asserted: BTreeSet<String>,
}

impl Body {
    /// `names` has those of the inputs, outputs and dims.
    pub fn new(mut names: Names, steps: Steps) -> Body {
        let letters = "ijklmnpqr".chars().map(String::from);
        let binders = letters.filter(|letter| names.take(letter)).collect();
        let mut keys = Names::default();
        keys.take("__metadata__");
        let (statements, computed, places, asserted) = Default::default();
        Body { names, statements, steps, computed, places, indexed: 0, binders, keys, asserted }
    }

    /// The name of a statement's binder of this number, which hides no tensor.
    pub fn binder(&mut self, number: usize) -> String {
        while self.binders.len() <= number {
            self.binders.push(self.names.fresh("i"));
        }
        self.binders[number].clone()
    }

    pub fn push(&mut self, defines: Vec<String>, text: String) {
        self.add(Statement { defines, text, weight: None });
    }

    /// Once the steps are spent the import will fail, so nothing more is kept.
    fn add(&mut self, statement: Statement) {
        if !self.steps.are_spent() {
            self.steps.spend_on_text(&statement.text);
            self.statements.push(statement);
        }
    }

    /// `message` holds nothing of the model's but legal names.
    pub fn assert(&mut self, condition: String, message: &str) {
        if !self.steps.are_spent() && self.asserted.insert(condition.clone()) {
            self.push(Vec::new(), format!("assert {condition}, \"{message}\";"));
        }
    }

    /// A tensor whose elements are written out in the source.
    pub fn constant(&mut self, name: &str, elem: Elem, extents: &[usize], numbers: Vec<Number>) -> Value {
        if let ([], [number]) = (extents, &numbers[..]) {
            return Value::scalar(number.clone(), elem);
        }
        let (name, shape) = (self.names.fresh(name), sizes(extents));
        let text = format!("let {name}: {} = {};", type_name(elem, &shape), table(elem, extents, &numbers));
        self.push(vec![name.clone()], text);
        Value { text: name, elem, shape, known: Some(numbers.into()) }
    }

    /// A tensor that the model stores under `key`: a weight, unless it is one number or a few integers.
    pub fn stored(&mut self, name: &str, key: &str, tensor: Tensor) -> Value {
        const MOST_WRITTEN: usize = 16;
        let (elem, count) = (tensor.elem, tensor.count());
        if count <= if elem.is_float() { 1 } else { MOST_WRITTEN } {
            return self.constant(name, elem, &tensor.shape, tensor.numbers());
        }
        let (name, shape) = (self.names.fresh(name), sizes(&tensor.shape));
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_./:-".contains(c);
        let key = self.keys.fresh(if !key.is_empty() && key.chars().all(is_plain) { key } else { &name });
        let known = (count <= most_known(elem)).then(|| tensor.numbers().into());
        self.steps.spend(if known.is_some() { 2 * count } else { 0 });
        self.add(Statement::weight(&name, key, tensor));
        Value { text: name, elem, shape, known }
    }

    pub fn is_weight(&self, name: &str) -> bool {
        self.statements.iter().any(|statement| statement.weight.is_some() && statement.defines == [name])
    }

    /// The names that the statements from `first` on define.
    pub fn defined(&self, first: usize) -> FxHashSet<String> {
        self.statements[first..].iter().flat_map(|statement| statement.defines.clone()).collect()
    }

    /// Renames some of those.
    pub fn rename(&mut self, first: usize, renamed: &FxHashMap<String, String>) {
        for statement in &mut self.statements[first..] {
            for text in statement.defines.iter_mut().chain([&mut statement.text]) {
                *text = names::replaced(text, renamed);
            }
        }
    }

    /// The indented text of the statements that `results` need, and the weights that they name. The
    /// statements so far must be final.
    pub fn text(&mut self, results: &[Value], purpose: Purpose) -> (String, Vec<(String, Tensor)>) {
        for (place, statement) in self.statements.iter().enumerate().skip(self.indexed) {
            for name in &statement.defines {
                self.places.entry(name.clone()).or_default().push(place);
            }
        }
        self.indexed = self.statements.len();

        let mut needed = BTreeSet::new();
        if purpose == Purpose::Model {
            needed.extend((0..self.indexed).filter(|&place| self.statements[place].defines.is_empty()));
        }
        let assertions = needed.iter().map(|&place| &self.statements[place].text);
        let mut pending: Vec<&String> = results.iter().map(|result| &result.text).chain(assertions).collect();
        let (mut lent, mut seen) = (Vec::new(), FxHashSet::default());
        while let Some(text) = pending.pop() {
            for (_, name) in names::values(text).filter(|&(_, name)| seen.insert(name)) {
                if let Some(tensor) = self.computed.get(name).filter(|_| purpose == Purpose::Constants) {
                    lent.push(Statement::weight(name, format!("computed {name}"), tensor.clone()));
                    continue;
                }
                let places =
                    self.places.get(name).into_iter().flatten().filter(|&&place| needed.insert(place));
                pending.extend(places.map(|&place| &self.statements[place].text));
            }
        }
        let needed = lent.iter().chain(needed.iter().map(|&place| &self.statements[place]));
        let text = needed.clone().flat_map(|statement| statement.text.lines()).map(indented).collect();
        (text, needed.filter_map(|statement| statement.weight.clone()).collect())
    }
}

pub fn sizes(extents: &[usize]) -> Vec<Size> {
    extents.iter().map(|&extent| Size::from(extent as i64)).collect()
}

/// A line of a body, broken in two if it is long.
fn indented(line: &str) -> String {
    let margin = " ".repeat(4 + line.len() - line.trim_start().len());
    match line.split_once(" = ").filter(|_| line.len() + 4 > LINE) {
        Some((left, right)) => format!("    {left} =\n{margin}    {right}\n"),
        None => format!("    {line}\n"),
    }
}
