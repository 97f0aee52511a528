//! Random programs that do little but move, alias and overwrite tensors, on random machines. A value
//! that is clobbered in place, or a state that a failed run leaves changed, differs from the interpreter's.

use fastrand::Rng;
use tegula_ir::scalar::Elem;
use tegula_passes::schedule::{Devices, Objective, Options};

use super::random_machine;
use crate::paths::{Trial, elaborate, tensor};

const USUAL_SEEDS: u64 = 400;

/// Two variables and two states, all `i32[4, 3, N]`.
const TENSORS: [&str; 4] = ["a", "b", "s", "t"];

struct Writer {
    rng: Rng,
    text: String,
    /// Earlier whole values and earlier rows that are in scope.
    wholes: Vec<String>,
    rows: Vec<String>,
    names: usize,
}

impl Writer {
    fn whole(&mut self) -> String {
        self.wholes[self.rng.usize(..self.wholes.len())].clone()
    }

    fn row(&mut self) -> String {
        match self.rng.choice(&self.rows).filter(|_| self.rng.bool()) {
            Some(row) => row.clone(),
            None => format!("{}[{}]", self.whole(), self.rng.u8(..4)),
        }
    }

    /// An `i32` from -1 to 4 that is not known before the run.
    fn datum(&mut self) -> String {
        format!("data[{}]", self.rng.u8(..8))
    }

    fn block(&mut self, depth: u32) {
        let (wholes, rows) = (self.wholes.len(), self.rows.len());
        (0..self.rng.u32(1..3 + 3 * depth)).for_each(|_| self.statement(depth));
        self.wholes.truncate(wholes);
        self.rows.truncate(rows);
    }

    fn statement(&mut self, depth: u32) {
        let (to, i, j) = (TENSORS[self.rng.usize(..4)], self.rng.u8(..4), self.rng.u8(..3));
        let (whole, row, other, datum) = (self.whole(), self.row(), self.row(), self.datum());
        self.names += 1;
        let name = format!("_v{}", self.names);
        let line = match self.rng.u8(..if depth > 0 { 22 } else { 17 }) {
            0 => format!("{to} = {whole};"),
            1 => format!("{to} = {to} * 3 + {whole};"),
            2 => format!("{to}[{i}] = {row};"),
            3 | 4 => format!("{to}[{i}] = {row} - 2 * {other};"),
            5 => format!("{to}[{i}, {j}] = {whole}[{j}, {}];", i % 3),
            6 => format!("{to}[{datum}] = {row};"),
            7 => format!("{to}[{datum}, {j}, k] += {whole}[{i}, 1, k] for [k];"),
            8 => format!("{to}[{i}, {datum}, 0] = {datum} + {};", self.names),
            9 => format!("{to} = [{row}, {to}[1], {other}, {to}[{i}]];"),
            10 => format!("let {name} = {to}; {to} = b; b = {name};"),
            11 => format!("{to}[{i}] = bump({row});"),
            12 => format!("{to} = reshape(bump_all(reshape({whole}, [2, 6, N])), [4, 3, N]);"),
            13 => format!("assert {datum} + {whole}[{i}, {j}, 0] % 4 < 5, \"{name}\";"),
            14 => format!("{to}[{i}, {j}, 0] = {whole}[0, 0, 0];"),
            15 => {
                self.wholes.push(name.clone());
                format!("let {name} = {to};")
            }
            16 => {
                self.rows.push(name.clone());
                format!("let {name} = {to}[{i}];")
            }
            17..20 => return self.branch(&datum, depth),
            _ => {
                let test =
                    if self.rng.bool() { format!("while {to}[0, 0, 0] % 5 != 0") } else { String::new() };
                self.text += &format!("repeat {name} < clamp({datum}, 0, 3) {test} {{\n");
                self.block(depth - 1);
                "}".into()
            }
        };
        let device = if self.rng.u8(..4) == 0 && !line.starts_with("assert") && line != "}" {
            if self.names.is_multiple_of(4) {
                format!("@redundant({}) ", j + 2)
            } else {
                format!("@on(p{j}) ")
            }
        } else {
            String::new()
        };
        self.text += &format!("{device}{line}\n");
    }

    fn branch(&mut self, datum: &str, depth: u32) {
        self.text += &format!("when {datum} > 1 {{\n");
        self.block(depth - 1);
        if self.rng.bool() {
            self.text += "} else {\n";
            self.block(depth - 1);
        }
        self.text += "}\n";
    }
}

/// A state's size cannot be per-run, so with `per_run` all four tensors are variables.
fn program(rng: &mut Rng, per_run: bool) -> String {
    let wholes = TENSORS.iter().chain(&["x"]).map(|name| name.to_string()).collect();
    let mut writer = Writer { rng: rng.fork(), text: String::new(), wholes, rows: Vec::new(), names: 0 };
    writer.block(2);
    let (sign, kind) = if per_run { ("<=", "var") } else { ("=", "state") };
    let text = format!(
        "dim M {sign} 31;
        extern task bump<P, Q>(v: i32[P, Q]) -> (v: i32[P, Q]) {{ let v = v + 1; }}
        extern task bump_all<P, Q>(v: i32[2, P, Q]) -> (w: i32[2, P, Q]) {{ var w = v; w[1] = bump(v[0]); }}
        pipeline p(m: i32[M], x: i32[4, 3, N], data: i32[8]) -> (a: i32[4, 3, N], b: i32[4, 3, N], c: i32[3, N]) {{
        {kind} s: i32[4, 3, N] = 1; {kind} t: i32[4, 3, N] = 2; var a = x; var b = x + 1;
        {}let c = s[1] + t[{}]; }}",
        writer.text,
        rng.u8(..4)
    );
    text.replace('N', "M + 1")
}

#[test]
fn values_survive_every_update_in_place() {
    let count = std::env::var("TG_SEEDS").map_or(USUAL_SEEDS, |count| count.parse().unwrap());
    let first = std::env::var("TG_FIRST_SEED").map_or(0, |first| first.parse().unwrap());
    let (mut failed, mut passed) = (0, 0);
    for seed in first..first + count {
        let mut rng = Rng::with_seed(seed);
        let per_run = seed % 3 == 0;
        let text = program(&mut rng, per_run);
        let graph = elaborate(&text, &Default::default()).unwrap_or_else(|errors| panic!("{errors}\n{text}"));
        let mut inputs = || {
            let length = if per_run { rng.usize(..8) } else { 31 };
            let mut numbers = |shape: &[usize], range: std::ops::Range<i32>| {
                tensor(Elem::I32, shape, (0..shape.iter().product::<usize>()).map(|_| rng.i32(range.clone())))
            };
            vec![numbers(&[length], 0..1), numbers(&[4, 3, length + 1], 0..1000), numbers(&[8], -1..5)]
        };
        let trial = Trial { graph, weights: Vec::new(), runs: vec![inputs(), inputs(), inputs()] };
        let options = Options {
            no_fuse: rng.bool(),
            objective: if rng.u8(..8) == 0 { Objective::Memory } else { Objective::Time },
            devices: if rng.u8(..4) == 0 { Devices::Gpu } else { Devices::Auto },
            ..Options::default()
        };
        let found = trial.execute_for(random_machine(&mut rng), &options);
        let found = found.unwrap_or_else(|fault| panic!("seed {seed}: {fault}\n{text}"));
        for (found, expected) in found.iter().zip(trial.interpret().unwrap()) {
            let agree = found.outputs.as_ref().ok() == expected.outputs.as_ref().ok();
            assert!(agree && found.states == expected.states, "seed {seed}:\n{text}");
            *if expected.outputs.is_ok() { &mut passed } else { &mut failed } += 1;
        }
    }
    assert!(
        count < USUAL_SEEDS || (failed >= 5 && passed >= 500),
        "{failed} runs failed and {passed} passed"
    );
}
