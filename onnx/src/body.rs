//! The statements of the task that a graph becomes.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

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

pub struct Body {
    pub names: Names,
    pub statements: Vec<Statement>,
    binders: Vec<String>,
    keys: Names,
    asserted: BTreeSet<String>,
}

impl Body {
    /// `names` has those of the inputs, outputs and dims.
    pub fn new(mut names: Names) -> Body {
        let letters = "ijklmnpqr".chars().map(String::from);
        let binders = letters.filter(|letter| names.take(letter)).collect();
        let mut keys = Names::default();
        keys.take("__metadata__");
        Body { names, statements: Vec::new(), binders, keys, asserted: BTreeSet::new() }
    }

    /// The name of a statement's binder of this number, which hides no tensor.
    pub fn binder(&mut self, number: usize) -> String {
        while self.binders.len() <= number {
            self.binders.push(self.names.fresh("i"));
        }
        self.binders[number].clone()
    }

    pub fn push(&mut self, defines: Vec<String>, text: String) {
        self.statements.push(Statement { defines, text, weight: None });
    }

    /// `message` holds nothing of the model's but legal names.
    pub fn assert(&mut self, condition: String, message: &str) {
        if self.asserted.insert(condition.clone()) {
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
        let text = format!("weight {name}: {} = \"{key}\";", type_name(elem, &shape));
        self.statements.push(Statement { defines: vec![name.clone()], text, weight: Some((key, tensor)) });
        Value { text: name, elem, shape, known }
    }

    /// Whether a statement from `first` on defines this name.
    pub fn defines(&self, first: usize, name: &str) -> bool {
        self.statements[first..].iter().any(|statement| statement.defines.iter().any(|own| own == name))
    }

    /// Renames what the statements from `first` on define.
    pub fn rename(&mut self, first: usize, name: &str, to: &str) {
        for statement in &mut self.statements[first..] {
            statement.text = names::replaced(&statement.text, name, to);
            statement.defines.iter_mut().filter(|own| *own == name).for_each(|own| *own = to.to_owned());
        }
    }

    /// The indented text of the statements that `results` need, and the weights that they name.
    pub fn text<'a>(
        &self,
        results: impl Iterator<Item = &'a str>,
        with_assertions: bool,
    ) -> (String, Vec<(String, Tensor)>) {
        let mut used: FxHashSet<String> = results.map(str::to_owned).collect();
        let (mut lines, mut weights) = (Vec::new(), Vec::new());
        for Statement { defines, text, weight } in self.statements.iter().rev() {
            if !(with_assertions && defines.is_empty() || defines.iter().any(|name| used.contains(name))) {
                continue;
            }
            let mut text = text.clone();
            if text.starts_with("let (") {
                for unused in defines.iter().filter(|&name| !used.contains(name)) {
                    text = names::replaced(&text, unused, "_");
                }
            }
            let values = names::words(&text).filter(|&(at, word)| !text[at + word.len()..].starts_with('('));
            used.extend(values.map(|word| word.1.to_owned()));
            lines.extend(text.lines().rev().map(indented));
            weights.extend(weight.clone());
        }
        weights.reverse();
        (lines.into_iter().rev().collect(), weights)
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
