//! A graph as text. Values and expressions are numbered as they appear, so that diffs stay small.

use std::fmt::{self, Display, Formatter, Write};

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

use super::{Body, Graph, Layout, Node, Op, Source, Type, ValueId};
use crate::attrs::{Attrs, Side, Sweep};
use crate::expr::{Binder, Expr, ExprId, Func};
use crate::scalar::{Elem, UnOp};
use crate::size::{DimDef, Dims, Size};

/// An expression with longer text gets a line and a name of its own.
const LONGEST_OPERAND: usize = 60;
/// A constant shows this many of its elements.
const SHOWN_ELEMENTS: usize = 8;

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Some expressions of a [`Func`] as text. Variables are `i0`, `i1` and so on, the axes first.
pub struct FuncText {
    /// Lines such as `t0 = a[i0] * 2.0`, for the expressions that are long or used more than once.
    pub lines: Vec<String>,
    /// The text of each root, which may use the names that the lines define.
    pub roots: Vec<String>,
}

impl Func {
    /// Prints what `roots` need. `arg` gives the name of an input.
    pub fn text(&self, dims: &Dims, roots: &[ExprId], arg: impl Fn(u32) -> String) -> FuncText {
        let live = self.reachable(roots.iter().copied());
        let exprs = || self.iter().filter(|(e, _)| live[e.index()]);
        let mut uses = vec![0; self.len()];
        exprs()
            .flat_map(|(_, expr)| expr.operands())
            .chain(roots.iter().copied())
            .for_each(|e| uses[e.index()] += 1);
        let mut lines = Vec::new();
        // Each expression's text, and whether it needs brackets as an operator's operand.
        let mut texts = vec![(String::new(), false); self.len()];
        for (e, expr) in exprs() {
            let text = self.expr_text(e, dims, &texts, &arg);
            let is_infix = match expr {
                Expr::Binary(op, ..) => op.symbol().is_some(),
                Expr::Dim(dim) => matches!(dims[*dim].def, DimDef::Derived(..)),
                _ => matches!(expr, Expr::Select(..)),
            };
            let is_small = expr.operands().iter().all(|&a| self[a].operands().is_empty()) && text.len() <= 12;
            let is_shared = uses[e.index()] > 1 && !is_small && !expr.operands().is_empty();
            let is_long = text.len() > LONGEST_OPERAND && !(uses[e.index()] == 1 && roots.contains(&e));
            texts[e.index()] = if is_shared || is_long || matches!(expr, Expr::Loop(_)) {
                lines.push(format!("t{} = {text}", lines.len()));
                (format!("t{}", lines.len() - 1), false)
            } else {
                (text, is_infix)
            };
        }
        FuncText { lines, roots: roots.iter().map(|e| texts[e.index()].0.clone()).collect() }
    }

    fn expr_text(
        &self,
        e: ExprId,
        dims: &Dims,
        texts: &[(String, bool)],
        arg: impl Fn(u32) -> String,
    ) -> String {
        let text = |e: ExprId| &texts[e.index()].0;
        let operand = |e: ExprId| if texts[e.index()].1 { format!("({})", text(e)) } else { text(e).clone() };
        let binder = |b: &Binder| match self.as_int(b.start) {
            Some(0) => format!("{} < {}", b.var, text(b.end)),
            _ => format!("{} in {}..{}", b.var, operand(b.start), operand(b.end)),
        };
        match self[e] {
            Expr::Const(value) if matches!(value.elem, Elem::I32 | Elem::F32 | Elem::Bool) => {
                value.to_string()
            }
            Expr::Const(value) => format!("{}({value})", value.elem),
            Expr::Dim(dim) => dims.display(&dim.into()).to_string(),
            Expr::Var(var) => var.to_string(),
            Expr::Load { arg: input, ref index, .. } if index.is_empty() => arg(input),
            Expr::Load { arg: input, mode, ref index } => {
                let mode = mode.map_or(String::new(), |mode| format!(".{mode}"));
                format!("{}{mode}[{}]", arg(input), list(index.iter().map(|&e| text(e))))
            }
            Expr::Unary(UnOp::Neg, a) => format!("-{}", operand(a)),
            Expr::Unary(UnOp::Not, a) => format!("!{}", operand(a)),
            Expr::Unary(op, a) => format!("{op}({})", text(a)),
            Expr::Binary(op, a, b) => match op.symbol() {
                Some(symbol) => format!("{} {symbol} {}", operand(a), operand(b)),
                None => format!("{op}({}, {})", text(a), text(b)),
            },
            Expr::Fma(a, b, c) => format!("fma({})", list([a, b, c].map(text))),
            Expr::Select(c, a, b) => format!("if {} {{ {} }} else {{ {} }}", text(c), text(a), text(b)),
            Expr::Cast(to, a) => format!("{to}({})", text(a)),
            Expr::Reduce { op, ref binders, term } => {
                format!("{op}[{}]({})", list(binders.iter().map(binder)), text(term))
            }
            Expr::Loop(ref l) => {
                let carried =
                    l.carried.iter().map(|c| format!("{} = {} then {}", c.var, text(c.init), text(c.next)));
                format!("repeat {} while {} ({})", binder(&l.counter), text(l.proceed), list(carried))
            }
            Expr::Pick(of, n) => format!("{}.{n}", text(of)),
        }
    }
}

impl Type {
    /// The type as source writes it, such as `f32[H, W - 2]`.
    pub fn display(&self, dims: &Dims) -> String {
        self.text(dims, 0)
    }

    fn text(&self, dims: &Dims, unbounded: u8) -> String {
        let extent = |(axis, size): (usize, &Size)| {
            if axis < 8 && unbounded >> axis & 1 != 0 { "..".into() } else { dims.display(size).to_string() }
        };
        match &self.shape[..] {
            [] => self.elem.to_string(),
            shape => format!("{}[{}]", self.elem, list(shape.iter().enumerate().map(extent))),
        }
    }
}

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut printer = Printer {
            graph: self,
            names: FxHashMap::default(),
            taken: FxHashMap::default(),
            out: String::new(),
        };
        printer.graph()?;
        f.write_str(&printer.out)
    }
}

struct Printer<'a> {
    graph: &'a Graph,
    names: FxHashMap<ValueId, String>,
    /// How many values have each name.
    taken: FxHashMap<&'a str, usize>,
    out: String,
}

impl Printer<'_> {
    fn line(&mut self, depth: usize, text: impl Display) -> fmt::Result {
        writeln!(self.out, "{:indent$}{text}", "", indent = 4 * depth)
    }

    /// A value's own name, with a number if an earlier value has it too.
    fn name(&mut self, value: ValueId) -> String {
        let name = self.names.entry(value).or_insert_with(|| {
            let name = &*self.graph.values[value].name;
            let count = self.taken.entry(name).or_default();
            *count += 1;
            if *count == 1 && !name.is_empty() { name.into() } else { format!("{name}#{count}") }
        });
        name.clone()
    }

    fn names(&mut self, values: &[ValueId]) -> String {
        list(values.iter().map(|&value| self.name(value)))
    }

    fn declare(&mut self, id: ValueId) -> String {
        let (value, dims) = (&self.graph.values[id], &self.graph.dims);
        let layout = match value.layout {
            Layout::RowMajor => String::new(),
            Layout::Pitched(pitch) => format!(" with pitch {}", dims.display(&pitch.into())),
            Layout::Panels { outer, axis, width } => {
                format!(" in panels of {width} along axis {axis}, inside {outer} axes")
            }
        };
        format!("{}: {}{layout}", self.name(id), value.ty.text(dims, value.unbounded))
    }

    fn declarations(&mut self, values: &[ValueId]) -> String {
        list(values.iter().map(|&value| self.declare(value)))
    }

    fn graph(&mut self) -> fmt::Result {
        let graph = self.graph;
        for (_, dim) in graph.dims.iter() {
            if let DimDef::Given(name) = &dim.def {
                self.line(0, format_args!("dim {name} <= {}", dim.max))?;
            }
        }
        let inputs = self.declarations(&graph.inputs);
        self.line(0, format_args!("pipeline {}({inputs}) -> ({}) {{", graph.name, list(&graph.outputs)))?;
        for weight in &graph.weights {
            let declared = self.declare(weight.value);
            self.line(1, format_args!("weight {declared} = {:?}", weight.key))?;
        }
        for state in &graph.states {
            let declared = self.declare(state.value);
            self.line(1, format_args!("state {declared} = {:?}", state.name))?;
        }
        for (title, body) in [("prepare", &graph.prepare), ("init", &graph.init)] {
            if !body.results.is_empty() {
                self.block(1, title, body)?;
            }
        }
        self.body(1, &graph.main)?;
        self.line(0, "}")
    }

    fn block(&mut self, depth: usize, title: &str, body: &Body) -> fmt::Result {
        self.line(depth, format_args!("{title} {{"))?;
        self.body(depth + 1, body)?;
        self.line(depth, "}")
    }

    fn body(&mut self, depth: usize, body: &Body) -> fmt::Result {
        body.nodes.iter().try_for_each(|node| self.node(depth, node))?;
        self.constants(depth, &body.results)?;
        let results = self.names(&body.results);
        self.line(depth, format_args!("return ({results})"))
    }

    /// Prints those of `values` that are constants and have not appeared yet.
    fn constants(&mut self, depth: usize, values: &[ValueId]) -> fmt::Result {
        for &value in values {
            if let (Source::Constant(tensor), false) =
                (&self.graph.values[value].source, self.names.contains_key(&value))
            {
                let (declared, shown) = (self.declare(value), list(tensor.iter().take(SHOWN_ELEMENTS)));
                let more = if tensor.len() > SHOWN_ELEMENTS { ", ..." } else { "" };
                let (open, close) = if tensor.shape.is_empty() { ("", "") } else { ("[", "]") };
                self.line(depth, format_args!("const {declared} = {open}{shown}{more}{close}"))?;
            }
        }
        Ok(())
    }

    fn node(&mut self, depth: usize, node: &Node) -> fmt::Result {
        self.constants(depth, &node.inputs)?;
        let inputs: Vec<_> = node.inputs.iter().map(|&input| self.name(input)).collect();
        let (all, outputs) = (list(&inputs), self.declarations(&node.outputs));
        let head =
            format!("{}{outputs}{}", attributes(&node.attrs), if outputs.is_empty() { "" } else { " = " });
        match &node.op {
            Op::Map(_) | Op::Scan(_) | Op::Scatter(_) => self.computation(depth, &head, node, &inputs),
            Op::Reshape => self.line(depth, format_args!("{head}reshape {all}")),
            Op::Slice(at) => self.line(depth, format_args!("{head}slice {all}{at:?}")),
            Op::Join(places) => {
                let part = |(n, name)| {
                    places.get(n).map_or(format!("rest = {name}"), |at| format!("{at:?} = {name}"))
                };
                self.line(depth, format_args!("{head}join {}", list(inputs.iter().enumerate().map(part))))
            }
            Op::When { then, otherwise } => {
                self.block(depth, &format!("{head}when {all}"), then)?;
                self.block(depth, "else", otherwise)
            }
            Op::Repeat(repeat) => {
                let (range, firsts) = inputs.split_at(inputs.len().min(2));
                let counter = self.name(repeat.counter);
                let carried = list(
                    repeat
                        .carried
                        .iter()
                        .zip(firsts)
                        .map(|(&c, first)| format!("{} = {first}", self.name(c))),
                );
                let (range, most) = (range.join(".."), repeat.max_rounds);
                let title = format!("{head}repeat {counter} in {range}, at most {most} rounds, ({carried})");
                let Some(test) = &repeat.test else { return self.block(depth, &title, &repeat.body) };
                self.block(depth, &format!("{title} while"), test)?;
                self.block(depth, "do", &repeat.body)
            }
            Op::Extern(call) => {
                let title = format!("{head}extern {}({all})", call.task);
                match &call.body {
                    Some(body) => self.block(depth, &title, body),
                    None => self.line(depth, title),
                }
            }
            Op::Collective(kind) => self.line(depth, format_args!("{head}{}({all})", kind.name())),
            Op::Assert(text) => self.line(depth, format_args!("{head}assert {all}, {text:?}")),
        }
    }

    fn computation(&mut self, depth: usize, head: &str, node: &Node, inputs: &[String]) -> fmt::Result {
        let dims = &self.graph.dims;
        let arg = |arg: u32| inputs.get(arg as usize).cloned().unwrap_or_else(|| format!("input {arg}"));
        let (kind, text, last) = match &node.op {
            Op::Map(map) => {
                let text = map.func.text(dims, &map.results, arg);
                ("map".into(), text.lines, list(text.roots))
            }
            Op::Scan(scan) => {
                let roots: Vec<_> = scan.carried.iter().flat_map(|c| [c.init, c.next]).collect();
                let text = scan.func.text(dims, &roots, arg);
                let steps = scan.carried.iter().zip(text.roots.chunks(2));
                let last = list(steps.map(|(c, step)| format!("{} = {}", c.var, step.join(" then "))));
                (format!("scan[{}i{}]", if scan.reverse { "rev " } else { "" }, scan.axis), text.lines, last)
            }
            Op::Scatter(scatter) => {
                let text = scatter.func.text(dims, &[&[scatter.value], &scatter.index[..]].concat(), arg);
                let combine = scatter.combine.map_or("", |op| op.symbol().unwrap_or(op.name()));
                let last = format!("{}[{}] {combine}= {}", arg(0), list(&text.roots[1..]), text.roots[0]);
                let binders = scatter
                    .extents
                    .iter()
                    .enumerate()
                    .map(|(n, size)| format!("i{n} < {}", dims.display(size)));
                (format!("scatter[{}]", list(binders)), text.lines, last)
            }
            _ => unreachable!("only these have expressions"),
        };
        if text.is_empty() {
            return self.line(depth, format_args!("{head}{kind} {{ {last} }}"));
        }
        self.line(depth, format_args!("{head}{kind} {{"))?;
        text.iter().chain([&last]).try_for_each(|line| self.line(depth + 1, line))?;
        self.line(depth, "}")
    }
}

/// Each attribute, followed by a space.
fn attributes(attrs: &Attrs) -> String {
    let Attrs { on, requires, cost, keep, grain, priority, deadline, redundant, sweep, side, part } = attrs;
    let all = [
        on.as_ref().map(|(device, _)| format!("@on({device}) ")),
        (!requires.is_empty()).then(|| format!("@requires({}) ", list(requires))),
        cost.as_ref().map(|cost| {
            format!("@cost({}) ", list(cost.times.iter().map(|(on, ns)| format!("{on} = {ns}ns"))))
        }),
        keep.then(|| "@keep ".into()),
        grain.map(|grain| format!("@grain({}, {:?}) ", grain.elements, grain.chunking).to_lowercase()),
        priority.map(|priority| format!("@priority({priority}) ")),
        deadline.map(|(ns, _)| format!("@deadline({ns}ns) ")),
        redundant.map(|copies| format!("@redundant({copies}) ")),
        (*sweep != Sweep::Forward).then(|| format!("@{sweep:?} ").to_lowercase()),
        (*side == Side::Gpu).then(|| "@gpu ".into()),
        part.map(|(part, _)| format!("@part({part}) ")),
    ];
    all.into_iter().flatten().collect()
}
