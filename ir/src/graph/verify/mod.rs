//! Checks that a graph is well formed. Whatever reads a graph may rely on these:
//!
//! - A value is used only where it is defined, and is defined once. Each input, weight, state and
//!   constant has the source and the type that the graph's lists give it.
//! - A tensor has at most 8 axes, and no extent is ever negative. Only inputs and what is computed
//!   from them in `main` have per-run extents.
//! - Only a map gives an unbounded value, and only a load with no mode reads one.
//! - `prepare` and `init` read no input or state, and call no extern task. `init` gives each state;
//!   `main` gives each output and then each state.
//! - Each node's inputs, outputs and nested results have the number and types that [`Op`] states.
//! - In a [`Func`], operands come first and have the types that their operations accept. Each variable
//!   is bound once, and is used only inside what binds it.
//!
//! That subscripts are in range is the front end's proof, and is not repeated.

use cranelift_entity::{EntityRef, EntitySet};
use rustc_hash::FxHashSet;

use super::{Body, Collective, Graph, Node, Op, Source, Type, ValueId};
use crate::expr::{Carried, ExprId, Func, VarId};
use crate::scalar::Elem;
use crate::size::Size;

type Checked<T = ()> = Result<T, String>;

macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}

mod func;

impl Graph {
    /// Describes the first invariant that does not hold.
    pub fn verify(&self) -> Result<(), String> {
        let mut verifier =
            Verifier { graph: self, defined: EntitySet::new(), visible: EntitySet::new(), is_run: false };
        verifier.sources()?;
        verifier.body(&self.prepare).map_err(|fault| format!("in `prepare`: {fault}"))?;
        self.prepare.results.iter().for_each(|&value| _ = verifier.visible.insert(value));
        let states: Vec<_> = self.states.iter().map(|state| state.value).collect();
        verifier.gives(&self.init, &states).map_err(|fault| format!("in `init`: {fault}"))?;
        verifier.is_run = true;
        verifier.body(&self.main)?;
        let next = self.main.results.get(self.outputs.len()..).ok_or("an output has no result")?;
        verifier.same_types(next, &states)
    }
}

struct Verifier<'a> {
    graph: &'a Graph,
    defined: EntitySet<ValueId>,
    visible: EntitySet<ValueId>,
    /// Whether inputs, states and per-run dims exist here.
    is_run: bool,
}

impl<'a> Verifier<'a> {
    fn ty(&self, value: ValueId) -> &'a Type {
        &self.graph.values[value].ty
    }

    fn describe(&self, value: ValueId) -> String {
        format!("`{}: {}` ({value})", self.graph.values[value].name, self.ty(value).display(&self.graph.dims))
    }

    fn sources(&self) -> Checked {
        let graph = self.graph;
        let inputs = graph.inputs.iter().zip(0..).map(|(&value, n)| (value, Source::Input(n)));
        let weights = graph.weights.iter().zip(0..).map(|(weight, n)| (weight.value, Source::Weight(n)));
        let states = graph.states.iter().zip(0..).map(|(state, n)| (state.value, Source::State(n)));
        for (value, source) in inputs.chain(weights).chain(states) {
            ensure!(graph.values[value].source == source, "{} is listed as {source:?}", self.describe(value));
            self.shape(value, matches!(source, Source::Input(_)))?;
        }
        Ok(())
    }

    fn shape(&self, id: ValueId, may_vary: bool) -> Checked {
        let value = &self.graph.values[id];
        let shape = &value.ty.shape;
        ensure!(shape.len() <= 8, "{} has too many axes", self.describe(id));
        ensure!(
            u32::from(value.unbounded) >> shape.len() == 0,
            "{} lacks its unbounded axis",
            self.describe(id)
        );
        shape
            .iter()
            .try_for_each(|size| self.extent(size, may_vary))
            .map_err(|fault| format!("{} {fault}", self.describe(id)))
    }

    fn extent(&self, size: &Size, may_vary: bool) -> Checked {
        ensure!(may_vary || size.terms.is_empty(), "has a per-run extent");
        let is_natural = crate::bounds::Bounds::new().size_le(&self.graph.dims, &Size::from(0), size);
        ensure!(is_natural, "has an extent that may be negative");
        Ok(())
    }

    fn read(&self, id: ValueId, may_be_unbounded: bool) -> Checked {
        let graph = self.graph;
        let value = &graph.values[id];
        let same = |listed: Option<ValueId>| listed.is_some_and(|listed| self.ty(listed) == &value.ty);
        let is_defined = match &value.source {
            Source::Computed => self.visible.contains(id),
            Source::Input(n) => self.is_run && same(graph.inputs.get(*n as usize).copied()),
            Source::State(n) => self.is_run && same(graph.states.get(*n as usize).map(|state| state.value)),
            Source::Weight(n) => same(graph.weights.get(*n as usize).map(|weight| weight.value)),
            Source::Constant(tensor) => {
                let shape = tensor.shape.iter().map(|&extent| Size::from(extent as i64)).collect();
                let is_right = tensor.is_well_formed() && value.ty == Type { elem: tensor.elem, shape };
                ensure!(is_right, "{} holds a constant of another type", self.describe(id));
                true
            }
        };
        ensure!(is_defined, "{} is not defined where it is used", self.describe(id));
        ensure!(may_be_unbounded || value.unbounded == 0, "{} is unbounded", self.describe(id));
        Ok(())
    }

    fn define(&mut self, value: ValueId, may_be_unbounded: bool) -> Checked {
        let is_new = self.graph.values[value].source == Source::Computed && self.defined.insert(value);
        ensure!(is_new, "{} is defined twice", self.describe(value));
        ensure!(
            may_be_unbounded || self.graph.values[value].unbounded == 0,
            "{} is unbounded",
            self.describe(value)
        );
        self.visible.insert(value);
        self.shape(value, self.is_run)
    }

    fn body(&mut self, body: &Body) -> Checked {
        for node in &body.nodes {
            self.node(node).map_err(|fault| match node.outputs.first() {
                Some(&output) => format!("in {}: {fault}", self.describe(output)),
                None => fault,
            })?;
        }
        body.results.iter().try_for_each(|&result| self.read(result, false))?;
        body.nodes.iter().flat_map(|node| &node.outputs).for_each(|&output| _ = self.visible.remove(output));
        Ok(())
    }

    fn gives(&mut self, body: &Body, like: &[ValueId]) -> Checked {
        self.body(body)?;
        self.same_types(&body.results, like)
    }

    fn same_types(&self, found: &[ValueId], expected: &[ValueId]) -> Checked {
        ensure!(found.len() == expected.len(), "{} values stand for {}", found.len(), expected.len());
        for (&a, &b) in found.iter().zip(expected) {
            ensure!(self.ty(a) == self.ty(b), "{} stands for {}", self.describe(a), self.describe(b));
        }
        Ok(())
    }

    fn scalars(&self, values: &[ValueId], count: usize, elem: Elem) -> Checked {
        let is_scalar = |&value| *self.ty(value) == Type { elem, shape: Vec::new() };
        ensure!(values.len() == count && values.iter().all(is_scalar), "expected {count} scalars of {elem}");
        Ok(())
    }

    fn node(&mut self, node: &Node) -> Checked {
        node.inputs.iter().try_for_each(|&input| self.read(input, node.op.func().is_some()))?;
        match &node.op {
            Op::Map(map) => self.computation(node, &map.func, &map.results, &[]).map(drop),
            Op::Scan(scan) => {
                let results: Vec<_> = scan.carried.iter().map(|c| c.next).collect();
                let free = self.computation(node, &scan.func, &results, &scan.carried)?;
                ensure!(scan.axis < self.ty(node.outputs[0]).shape.len(), "the scanned axis does not exist");
                let changes =
                    |&var: &VarId| var.index() == scan.axis || scan.carried.iter().any(|c| c.var == var);
                ensure!(
                    !scan.carried.iter().any(|c| free[c.init.index()].iter().any(changes)),
                    "a start changes in the scan"
                );
                Ok(())
            }
            Op::Scatter(scatter) => {
                self.same_types(node.inputs.get(..1).ok_or("a scatter has no target")?, &node.outputs)?;
                self.read(node.inputs[0], false)?;
                scatter.extents.iter().try_for_each(|size| self.extent(size, self.is_run))?;
                let (func, target) = (&scatter.func, self.ty(node.inputs[0]));
                self.func(
                    node,
                    func,
                    scatter.extents.len(),
                    &[&scatter.index[..], &[scatter.value]].concat(),
                    &[],
                )?;
                let are_subscripts = scatter.index.iter().all(|&e| func.elem(e).is_int());
                ensure!(
                    are_subscripts && scatter.index.len() == target.shape.len(),
                    "the subscripts do not fit the target"
                );
                let combines =
                    scatter.combine.is_none_or(|op| op.accepts(target.elem) && !op.is_comparison());
                ensure!(
                    combines && func.elem(scatter.value) == target.elem,
                    "the value does not fit the target"
                );
                Ok(())
            }
            Op::Reshape | Op::Slice(_) | Op::Join(_) => self.view(node),
            Op::When { then, otherwise } => {
                self.scalars(&node.inputs, 1, Elem::Bool)?;
                self.gives(then, &node.outputs)?;
                self.gives(otherwise, &node.outputs)
            }
            Op::Repeat(repeat) => {
                self.scalars(node.inputs.get(..2).unwrap_or_default(), 2, Elem::I32)?;
                self.scalars(&[repeat.counter], 1, Elem::I32)?;
                self.same_types(&node.inputs[2..], &repeat.carried)?;
                self.same_types(&node.outputs, &repeat.carried)?;
                let locals = || repeat.carried.iter().copied().chain([repeat.counter]);
                locals().try_for_each(|value| self.define(value, false))?;
                if let Some(test) = &repeat.test {
                    self.body(test)?;
                    self.scalars(&test.results, 1, Elem::Bool)?;
                }
                self.gives(&repeat.body, &repeat.carried)?;
                locals().for_each(|value| _ = self.visible.remove(value));
                Ok(())
            }
            Op::Extern(call) => {
                ensure!(self.is_run, "an extern task is called outside a run");
                let counts = (call.params.len(), call.results.len());
                ensure!(
                    counts == (node.inputs.len(), node.outputs.len()),
                    "the call's names do not match its values"
                );
                for (name, &output) in call.results.iter().zip(&node.outputs) {
                    if let Some(param) = call.params.iter().position(|param| param == name) {
                        self.same_types(&[node.inputs[param]], &[output])?;
                    }
                }
                call.body.iter().try_for_each(|body| self.gives(body, &node.outputs))
            }
            Op::Collective(kind) => {
                ensure!(self.is_run, "`{}` stands outside a run", kind.name());
                match (kind, &node.inputs[..], &node.outputs[..]) {
                    (Collective::Reduce, [_], _) => self.same_types(&node.inputs, &node.outputs),
                    (Collective::Gather, &[part], &[all]) => {
                        let (part, all) = (self.ty(part), self.ty(all));
                        ensure!(
                            part.elem == all.elem && all.shape.get(1..) == Some(&part.shape),
                            "it does not stack its input"
                        );
                        Ok(())
                    }
                    (Collective::Rank | Collective::Ranks, [], _) => {
                        self.scalars(&node.outputs, 1, Elem::I32)
                    }
                    _ => Err("a collective has the wrong number of values".into()),
                }
            }
            Op::Assert(_) => {
                self.scalars(&node.inputs, 1, Elem::Bool).and(self.same_types(&node.outputs, &[]))
            }
        }?;
        node.outputs.iter().try_for_each(|&output| self.define(output, matches!(node.op, Op::Map(_))))
    }

    /// Checks a map or a scan, and returns the variables that each expression uses.
    fn computation(
        &self,
        node: &Node,
        func: &Func,
        results: &[ExprId],
        carried: &[Carried],
    ) -> Checked<func::Free> {
        ensure!(
            !results.is_empty() && results.len() == node.outputs.len(),
            "the outputs do not match the results"
        );
        let first = &self.graph.values[node.outputs[0]];
        let free = self.func(node, func, first.ty.shape.len(), results, carried)?;
        for (&output, &result) in node.outputs.iter().zip(results) {
            let value = &self.graph.values[output];
            let fits = (&value.ty.shape, value.unbounded, value.ty.elem)
                == (&first.ty.shape, first.unbounded, func.elem(result));
            ensure!(fits, "{} does not have the node's shape and its result's type", self.describe(output));
        }
        Ok(free)
    }

    fn view(&self, node: &Node) -> Checked {
        let &[output] = &node.outputs[..] else { return Err("a view has one output".into()) };
        let dims = &self.graph.dims;
        let is_part = |part: ValueId, whole: ValueId, at: &[u32]| {
            let (part, whole) = (self.ty(part), self.ty(whole));
            let is_inside =
                at.iter().zip(&whole.shape).all(|(&index, size)| i64::from(index) < dims.upper(size));
            is_inside && part.elem == whole.elem && whole.shape.get(at.len()..) == Some(&part.shape)
        };
        match (&node.op, &node.inputs[..]) {
            (Op::Reshape, &[input]) => {
                let (from, to) = (self.ty(input), self.ty(output));
                // Equal products need not be equal sizes, so they are compared in a few runs.
                let agree = |shrink: i64| {
                    let values = dims.eval(|dim| (dims[dim].max - shrink * (dim.index() as i64 + 1)).max(0));
                    let count =
                        |ty: &Type| ty.shape.iter().fold(1i64, |n, size| n.wrapping_mul(size.eval(&values)));
                    count(from) == count(to)
                };
                ensure!(
                    from.elem == to.elem && (0..3).all(agree),
                    "{} has other elements",
                    self.describe(input)
                );
            }
            (Op::Slice(at), &[input]) => {
                ensure!(is_part(output, input, at), "it is not {at:?} of {}", self.describe(input))
            }
            (Op::Join(places), inputs) if inputs.len() >= places.len() => {
                let (parts, rest) = inputs.split_at(places.len());
                let depth = places.first().map_or(1, Vec::len);
                let mut seen = FxHashSet::default();
                for (&part, at) in parts.iter().zip(places) {
                    let fits = at.len() == depth && is_part(part, output, at) && seen.insert(at);
                    ensure!(fits, "{} does not fit at {at:?}", self.describe(part));
                }
                if !rest.is_empty() {
                    return self.same_types(rest, &node.outputs);
                }
                let mut leading = self.ty(output).shape.iter().take(depth);
                let count = leading.try_fold(1i64, |count, size| count.checked_mul(size.as_const()?));
                ensure!(count == Some(places.len() as i64), "nothing supplies the rest");
            }
            _ => return Err("a view has the wrong number of inputs".into()),
        }
        Ok(())
    }
}
