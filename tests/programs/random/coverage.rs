//! Which parts of the language, and which strip operations, the programs have reached.

use std::collections::BTreeSet;
use std::sync::Mutex;

use tegula_ir::expr::Expr;
use tegula_ir::graph::{Body, Graph};
use tegula_ir::scalar::{BinOp, Elem, Mode, Reducer, UnOp};
use tegula_ir::strip::{self, Block, Inst, Op};

/// Text that shows a form of statement, or a built-in that is no single operation.
const FORMS: [&str; 37] = [
    "let t",
    "let (",
    "var v",
    "state v",
    "weight w",
    "assert ",
    "when ",
    "} else {",
    "else when",
    "for n",
    "repeat k",
    " while ",
    " for [",
    "] = ",
    " += ",
    " -= ",
    " *= ",
    " max= ",
    " min= ",
    "scan[i",
    "scan[rev",
    "; task_",
    "fn f",
    "task task",
    "extern task",
    "const K",
    "dim A <=",
    "dim A =",
    "reshape(",
    "= [",
    "clamp(",
    "fma(",
    " && ",
    " || ",
    "(if ",
    "@keep",
    "@grain",
];

const STRIP_OPERATIONS: &str = "Const LoadWord Splat Extract Any Iota Broadcast Part Gather Fma Select Convert ConvertU Bitcast \
    ConvertHalf Saturate \
    Word(Add Word(Sub Word(Mul Word(Div Word(Min Word(Max Word(And Word(Or Word(Xor Word(Shl Word(Sar Word(Lt Word(Eq \
    Unary(Sqrt Unary(Floor Unary(Ceil Unary(Round Unary(Trunc Unary(Abs \
    Binary(Add Binary(Sub Binary(Mul Binary(Div Binary(Min Binary(Max Binary(MinU Binary(MaxU Binary(MulHi Binary(MulHiU \
    Binary(And Binary(Or Binary(Xor Binary(AndNot Binary(Shift(Left Binary(Shift(Right Binary(Shift(RightU \
    Shift(Left Shift(Right Shift(RightU Compare(Eq Compare(Ne Compare(Lt Compare(Le Compare(LtU Compare(LeU \
    Load Load(strided Load(counted Store Store(strided Store(counted Store(streaming Store(interleaved \
    Prefetch Fence Loop Loop(early If Call";

#[derive(Default)]
pub struct Coverage(Mutex<BTreeSet<String>>);

impl Coverage {
    pub fn missing(&self) -> Vec<String> {
        let mut wanted: Vec<_> = FORMS.iter().map(|form| format!("form {form}")).collect();
        wanted.extend(Elem::ALL.iter().flat_map(|elem| [format!("load {elem}"), format!("output {elem}")]));
        wanted.extend(UnOp::ALL.iter().map(|op| format!("unary {op}")));
        wanted.extend(BinOp::ALL.iter().map(|op| format!("binary {op}")));
        wanted.extend(Reducer::ALL.iter().map(|op| format!("reducer {op}")));
        wanted.extend(Mode::ALL.iter().map(|mode| format!("mode {mode}")));
        wanted.extend(["unbounded axis", "loop per element"].map(String::from));
        wanted.extend(STRIP_OPERATIONS.split_whitespace().map(|op| format!("strip {op}")));
        let reached = self.0.lock().unwrap();
        wanted.into_iter().filter(|name| !reached.contains(name)).collect()
    }

    pub fn source(&self, text: &str, graph: &Graph) {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let mut reached: Vec<_> =
            FORMS.iter().filter(|form| text.contains(**form)).map(|form| format!("form {form}")).collect();
        reached.extend(
            graph.main.results.iter().map(|&result| format!("output {}", graph.values[result].ty.elem)),
        );
        reached.extend(
            graph.values.values().find(|value| value.unbounded != 0).map(|_| "unbounded axis".into()),
        );
        body(&graph.main, &mut reached);
        self.0.lock().unwrap().extend(reached);
    }

    pub fn strips(&self, program: &strip::Program) {
        let mut reached = BTreeSet::new();
        program.strips.iter().chain([&program.nest]).for_each(|routine| block(&routine.body, &mut reached));
        self.0.lock().unwrap().extend(reached.into_iter().map(|name| format!("strip {name}")));
    }
}

fn body(nodes: &Body, reached: &mut Vec<String>) {
    for node in &nodes.nodes {
        node.op.bodies().into_iter().for_each(|inner| body(inner, reached));
        let Some(func) = node.op.func() else { continue };
        for (e, expr) in func.iter() {
            reached.extend(match expr {
                Expr::Load { mode: Some(mode), .. } => Some(format!("mode {mode}")),
                Expr::Load { .. } => Some(format!("load {}", func.elem(e))),
                Expr::Unary(op, _) => Some(format!("unary {op}")),
                Expr::Binary(op, ..) => Some(format!("binary {op}")),
                Expr::Reduce { op, .. } => Some(format!("reducer {op}")),
                Expr::Loop(_) => Some("loop per element".into()),
                _ => None,
            });
        }
    }
}

fn block(insts: &Block, reached: &mut BTreeSet<String>) {
    for inst in &insts.insts {
        let mut note = |name: &str, holds: bool| _ = holds && reached.insert(name.into());
        let mut access = |name: &str, access: &strip::Access| {
            note(name, true);
            note(&format!("{name}(strided"), !matches!(access.stride, strip::Stride::Const(0 | 1)));
            note(&format!("{name}(counted"), access.count.is_some());
        };
        match inst {
            Inst::Def(_, Op::Load(from)) => access("Load", from),
            Inst::Def(_, op) => {
                let text = format!("{op:?}");
                let has_kind = matches!(
                    op,
                    Op::Word(..) | Op::Unary(..) | Op::Binary(..) | Op::Shift(..) | Op::Compare(..)
                );
                note(text.split(if has_kind { [',', ')'] } else { ['(', ' '] }).next().unwrap(), true);
            }
            Inst::Store(store) => {
                access("Store", &store.access);
                note("Store(streaming", store.streaming);
                note("Store(interleaved", store.values.len() > 1);
            }
            Inst::Prefetch(..) => note("Prefetch", true),
            Inst::Fence => note("Fence", true),
            Inst::Call(..) => note("Call", true),
            Inst::Loop(repeat) => {
                note("Loop", true);
                note("Loop(early", repeat.proceed.is_some());
                block(&repeat.body, reached);
            }
            Inst::If(branch) => {
                note("If", true);
                block(&branch.then, reached);
                block(&branch.otherwise, reached);
            }
        }
    }
}
