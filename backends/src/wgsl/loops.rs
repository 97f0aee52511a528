//! Reductions and per-element loops: whole, shared among lanes, or continued from dispatch to dispatch.

use cranelift_entity::EntityRef;
use tegula_ir::expr::{Binder, Expr, ExprId, Loop};
use tegula_ir::scalar::{BinOp, Elem, Reducer};

use super::body::Body;
use super::ops;
use super::writer::Writer;

/// A float sum of more terms than this starts a new accumulator every `BLOCK`, which keeps it accurate.
const LONGEST_PLAIN_SUM: i64 = 256;
const BLOCK: i64 = 128;

/// No binder reaches this, so it stands for no place.
const NOWHERE: i32 = i32::MAX;

/// A variable, and the type that it holds.
type Variable = (String, Elem);

/// Where an element's loop keeps its values between dispatches.
pub struct Kept {
    /// The rounds in one dispatch.
    pub steps: i64,
    /// The element's first word in `kept`, and how far apart its words are.
    pub at: String,
    pub stride: u64,
}

/// Which rounds of its first binder a loop makes.
#[derive(Clone, Copy)]
enum Rounds<'k> {
    All,
    /// This lane's share, and none unless it is live.
    Shared {
        lanes: i64,
        live: &'k str,
    },
    Next(&'k Kept),
}

impl Body<'_, '_> {
    /// Writes a reduction or a loop, and gives its values.
    pub fn repeat(&mut self, e: ExprId) -> Vec<String> {
        self.run(e, Rounds::All)
    }

    /// Writes a reduction that `lanes` neighbouring invocations share. Every invocation must get here.
    pub fn share(&mut self, e: ExprId, lanes: i64, live: &str) {
        let names = self.run(e, Rounds::Shared { lanes, live });
        self.provide(e, names);
    }

    /// Writes this dispatch's rounds of a reduction or a loop. Its values are right after the last.
    pub fn resume(&mut self, e: ExprId, kept: &Kept) {
        let names = self.run(e, Rounds::Next(kept));
        self.provide(e, names);
    }

    fn run(&mut self, e: ExprId, rounds: Rounds) -> Vec<String> {
        match &self.stage.func[e] {
            Expr::Reduce { op, binders, term } => vec![self.reduce(*op, binders, *term, rounds)],
            Expr::Loop(repeat) => self.carry(repeat, rounds),
            _ => unreachable!("only reductions and loops have rounds"),
        }
    }

    fn reduce(&mut self, op: Reducer, binders: &[Binder], term: ExprId, rounds: Rounds) -> String {
        let terms =
            binders.iter().map(|binder| self.stage.rounds[binder.var.index()]).fold(1, i64::saturating_mul);
        let lanes = if let Rounds::Shared { lanes, .. } = rounds { lanes } else { 1 };
        let total = Total::new(self.w, op, self.stage.func.elem(term), terms / lanes);
        let (counter, end) = self.open_rounds(&binders[0], rounds, &total.variables());
        self.enter([(binders[0].var, counter.clone())]);
        for binder in &binders[1..] {
            let (inner, _) = self.open_rounds(binder, Rounds::All, &[]);
            self.enter([(binder.var, inner)]);
        }
        let term = self.value(term);
        total.add(self.w, &term, &counter);
        binders.iter().for_each(|_| self.leave());
        total.settle(self.w);
        match rounds {
            Rounds::All => {}
            Rounds::Shared { lanes, .. } => total.gather(self.w, lanes),
            Rounds::Next(kept) => self.keep(kept, &counter, &end, &total.variables()),
        }
        total.result(self.w)
    }

    fn carry(&mut self, repeat: &Loop, rounds: Rounds) -> Vec<String> {
        let mut variables: Vec<Variable> = Vec::new();
        for carried in &repeat.carried {
            let first = self.value(carried.init);
            variables.push((self.w.variable("carried", first), self.stage.func.var_elem(carried.var)));
        }
        let (counter, end) = self.open_rounds(&repeat.counter, rounds, &variables);
        let mut vars = vec![(repeat.counter.var, counter.clone())];
        for (carried, (name, _)) in repeat.carried.iter().zip(&variables) {
            vars.push((carried.var, self.w.define("before", name)));
        }
        self.enter(vars);
        let proceed = self.value(repeat.proceed);
        match rounds {
            _ if proceed == "true" => {}
            Rounds::Next(_) => self.w.line(format_args!("if !{proceed} {{ {counter} = {end}; break; }}")),
            _ => self.w.line(format_args!("if !{proceed} {{ break; }}")),
        }
        for (carried, (name, _)) in repeat.carried.iter().zip(&variables) {
            let next = self.value(carried.next);
            self.w.line(format_args!("{name} = {next};"));
        }
        self.leave();
        if let Rounds::Next(kept) = rounds {
            self.keep(kept, &counter, &end, &variables);
        }
        variables.into_iter().map(|(name, _)| name).collect()
    }

    /// Opens the loop over a binder, and gives its counter and its end.
    fn open_rounds(&mut self, binder: &Binder, rounds: Rounds, variables: &[Variable]) -> (String, String) {
        let (start, end) = (self.value(binder.start), self.value(binder.end));
        let w = &mut *self.w;
        let counter = match rounds {
            Rounds::All => w.count("k", &start, &end, 1),
            Rounds::Shared { lanes, live } => {
                let terms =
                    w.define("terms", format_args!("select(0, rounds_between({start}, {end}), {live})"));
                let term = w.count("term", format_args!("lane & {}", lanes - 1), terms, lanes);
                w.define("k", format_args!("{start} + {term}"))
            }
            Rounds::Next(kept) => {
                let counter = w.variable("k", &start);
                w.open("if run.round > 0u");
                for (word, (name, elem)) in kept.words(&counter, variables) {
                    w.line(format_args!("{name} = {};", ops::from_word(elem, &word)));
                }
                w.close();
                let stop = format!("{counter} + min(rounds_between({counter}, {end}), {})", kept.steps);
                let stop = w.define("stop", stop);
                w.open(format_args!("for (; {counter} < {stop}; {counter} += 1)"));
                counter
            }
        };
        (counter, end)
    }

    fn keep(&mut self, kept: &Kept, counter: &str, end: &str, variables: &[Variable]) {
        for (word, (name, elem)) in kept.words(counter, variables) {
            self.w.line(format_args!("{word} = {};", ops::to_word(elem, &name)));
        }
        self.w.line(format_args!("if {counter} < {end} {{ atomicStore(&unfinished[0], 1u); }}"));
    }
}

impl Kept {
    /// The word that keeps the counter and each variable.
    fn words(&self, counter: &str, variables: &[Variable]) -> Vec<(String, Variable)> {
        let all = [(counter.to_string(), Elem::I32)].into_iter().chain(variables.iter().cloned());
        (0..).map(|n| format!("kept[{} + {}]", self.at, n * self.stride)).zip(all).collect()
    }
}

/// A reduction in progress.
struct Total {
    op: Reducer,
    elem: Elem,
    value: String,
    /// For `argmax` and `argmin`, where the value was found.
    place: Option<String>,
    /// For a long float sum, the sum of the latest terms and their number.
    block: Option<(String, String)>,
}

impl Total {
    fn new(w: &mut Writer, op: Reducer, elem: Elem, terms: i64) -> Total {
        let value = w.variable("total", ops::identity(op.binary().unwrap_or(BinOp::Add), elem));
        let place = op.binary().is_none().then(|| w.variable("place", NOWHERE));
        let is_long = op == Reducer::Sum && elem.is_float() && terms > LONGEST_PLAIN_SUM;
        let block = is_long.then(|| (w.variable("block", "0f"), w.variable("filled", 0)));
        Total { op, elem, value, place, block }
    }

    fn variables(&self) -> Vec<Variable> {
        let place = self.place.clone().map(|place| (place, Elem::I32));
        [(self.value.clone(), self.elem)].into_iter().chain(place).collect()
    }

    fn add(&self, w: &mut Writer, term: &str, place: &str) {
        let Some((block, filled)) = &self.block else { return self.merge(w, term, place) };
        w.line(format_args!("{block} += {term};"));
        w.line(format_args!("{filled} += 1;"));
        w.line(format_args!(
            "if {filled} == {BLOCK} {{ {} += {block}; {block} = 0f; {filled} = 0; }}",
            self.value
        ));
    }

    /// Takes in the last block.
    fn settle(&self, w: &mut Writer) {
        self.block.iter().for_each(|(block, _)| self.merge(w, block, ""));
    }

    /// Takes in a term, or another total.
    fn merge(&self, w: &mut Writer, other: &str, its_place: &str) {
        let (value, is_float) = (&self.value, self.elem.is_float());
        if let Some(op) = self.op.binary() {
            let mut next = ops::binary(op, self.elem, value, other);
            if is_float && matches!(op, BinOp::Min | BinOp::Max) {
                next = format!("select({next}, {other}, is_nan({other}))");
            }
            return w.line(format_args!("{value} = {next};"));
        }
        let beats = |a: &str, b: &str| {
            let (low, high) = if self.op == Reducer::ArgMax { (b, a) } else { (a, b) };
            match is_float {
                true => format!("(!is_nan({b}) & (is_nan({a}) | ({low} < {high})))"),
                false => format!("({low} < {high})"),
            }
        };
        let place = self.place.as_ref().expect("a search has a place");
        let is_first = format!("(!{} & ({its_place} < {place}))", beats(value, other));
        let wins = format!("({place} == {NOWHERE}) | {} | {is_first}", beats(other, value));
        w.line(format_args!(
            "if ({its_place} != {NOWHERE}) & ({wins}) {{ {value} = {other}; {place} = {its_place}; }}"
        ));
    }

    /// Leaves each of `lanes` neighbours with the total of them all.
    fn gather(&self, w: &mut Writer, lanes: i64) {
        for level in 0..lanes.ilog2() {
            let others: Vec<String> =
                self.variables().iter().map(|(name, elem)| neighbour(w, name, *elem, 1 << level)).collect();
            self.merge(w, &others[0], others.last().expect("a total has a value"));
        }
    }

    fn result(self, w: &mut Writer) -> String {
        match self.place {
            Some(place) => w.define("t", format_args!("select({place}, -1, {place} == {NOWHERE})")),
            None => self.value,
        }
    }
}

/// Names what the lane `step` away, by exclusive or, has for `value`.
pub fn neighbour(w: &mut Writer, value: &str, elem: Elem, step: i64) -> String {
    let word = w.exchange(&ops::to_word(elem, value), step);
    w.define("other", ops::from_word(elem, &word))
}
