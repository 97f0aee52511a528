//! The pass over the nodes, from last to first: views, branches and collectives.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::emit::{Emitter, Site};
use super::pull::Seed;
use super::totals::{Cotangent, Owed};
use super::{Activity, Obstacle, Request, replace};
use crate::attrs::Attrs;
use crate::expr::Expr;
use crate::graph::{Body, Collective, Graph, Node, Op, Source, Type, ValueId};
use crate::rewrite::{Rewriter, copy_all, deep};
use crate::scalar::{self, Elem, Mode, Scalar};
use crate::tensor::Tensor;

pub type Passed = Result<(), Obstacle>;

pub struct Backward<'a> {
    pub emit: Emitter<'a>,
    pub request: &'a Request<'a>,
    pub active: Activity,
    /// What each value has been given by those of its readers that have been passed.
    pub owed: BTreeMap<ValueId, Owed>,
    /// Copies of values, with zero for each element that is not finite.
    pub finite: FxHashMap<ValueId, ValueId>,
    attrs: Arc<Attrs>,
    gradients: FxHashMap<ValueId, Option<ValueId>>,
}

impl<'a> Backward<'a> {
    pub fn new(graph: &'a mut Graph, active: Activity, request: &'a Request<'a>, attrs: Attrs) -> Self {
        let attrs = Arc::new(attrs);
        let emit = Emitter {
            graph,
            nodes: Vec::new(),
            name: Arc::default(),
            attrs: attrs.clone(),
            span: request.span,
        };
        let gradients = request.with_respect_to.iter().map(|&value| (value, None)).collect();
        Backward {
            emit,
            request,
            active,
            owed: BTreeMap::new(),
            finite: FxHashMap::default(),
            attrs,
            gradients,
        }
    }

    pub fn run(mut self, bodies: &mut [Vec<Node>]) -> Result<(Vec<Node>, Vec<ValueId>), Obstacle> {
        self.emit.call_after(self.request.loss);
        let ty = self.emit.cotangent_type(self.request.loss);
        let one = scalar::cast(ty.elem, Scalar::f32(1.0));
        let value = if ty.shape.is_empty() {
            let value = self.emit.value(ty);
            self.emit.graph.values[value].source = Source::Constant(Arc::new(Tensor::scalar(one)));
            value
        } else {
            self.emit.fill(&ty.shape, one)
        };
        self.give(self.request.loss, Cotangent { value, is_masked: false });
        bodies.iter_mut().rev().try_for_each(|nodes| self.sweep(nodes))?;

        (self.emit.attrs, self.emit.span) = (self.attrs.clone(), self.request.span);
        let gradients = self.request.with_respect_to.iter().map(|&value| self.gradient(value)).collect();
        Ok((self.emit.nodes, gradients))
    }

    fn gradient(&mut self, of: ValueId) -> ValueId {
        self.take(of);
        self.emit.call_after(of);
        let ty = self.emit.graph.values[of].ty.clone();
        let Some(cotangent) = self.gradients[&of] else { return self.emit.zeros(&ty) };
        self.emit.map(&ty.shape, |r, axes| {
            let element = r.load(cotangent, None, axes);
            r.add(Expr::Cast(ty.elem, element))
        })
    }

    /// The cotangent of a value whose readers have all been passed.
    pub fn take(&mut self, value: ValueId) -> Option<Cotangent> {
        let owed = self.owed.remove(&value)?;
        let total = self.emit.total(value, owed);
        if let Some(gradient) = self.gradients.get_mut(&value) {
            *gradient = Some(total.value);
        }
        Some(total)
    }

    pub fn owed(&mut self, to: ValueId, is_masked: bool) -> &mut Owed {
        let owed = self.owed.entry(to).or_default();
        owed.is_masked |= is_masked;
        owed
    }

    pub fn give(&mut self, to: ValueId, cotangent: Cotangent) {
        if self.active.has(to) {
            self.owed(to, cotangent.is_masked).wholes.push(cotangent.value);
        }
    }

    fn sweep(&mut self, nodes: &mut [Node]) -> Passed {
        for node in nodes.iter_mut().rev() {
            if !node.outputs.iter().any(|output| self.owed.contains_key(output)) {
                continue;
            }
            // A backward node goes where its forward one does, unless the `grad` says where.
            let mut attrs = self.attrs.clone();
            if attrs.on.is_none() && node.attrs.on.is_some() {
                Arc::make_mut(&mut attrs).on.clone_from(&node.attrs.on);
            }
            (self.emit.attrs, self.emit.span) = (attrs, node.span);
            let cotangents: Vec<_> = node.outputs.iter().map(|&output| self.take(output)).collect();
            let mut is_fed = false;
            node.for_each_use(&mut |value| is_fed |= self.active.has(value));
            if is_fed {
                self.emit.call_after(node.outputs[0]);
                self.node(node, &cotangents)?;
            }
        }
        Ok(())
    }

    fn node(&mut self, node: &mut Node, cotangents: &[Option<Cotangent>]) -> Passed {
        let only = || cotangents[0].expect("the one output has a cotangent");
        match &node.op {
            Op::Map(_) => return self.map(node, cotangents),
            Op::Scan(scan) => return self.scan(node, scan, cotangents),
            Op::Scatter(scatter) => return self.scatter(node, scatter, only()),
            Op::When { .. } => return deep(|| self.when(node, cotangents)),
            Op::Reshape => self.view(Op::Reshape, only(), node.inputs[0]),
            Op::Slice(at) => {
                self.owed(node.inputs[0], only().is_masked).placed.push((at.clone(), only().value))
            }
            Op::Join(places) => self.join(node, places, only()),
            &Op::Collective(kind) => self.collective(kind, node.inputs[0], only()),
            Op::Repeat(_) => return Err(Obstacle::Repeat(node.span)),
            Op::Extern(call) => return Err(Obstacle::Extern(call.task.clone(), node.span)),
            Op::Assert(_) => unreachable!("an assertion has no output"),
        }
        Ok(())
    }

    pub fn map(&mut self, node: &Node, cotangents: &[Option<Cotangent>]) -> Passed {
        let mut r = Rewriter::like(self.emit.graph, node);
        let axes = r.axes();
        let results = r.copy_node(node, &axes, &copy_all).roots();
        let site = Site::new(r, results);
        self.pull_results(&site, &node.outputs, cotangents)
    }

    /// Passes a cotangent through each root of `site`, whose values are those of `stored`.
    pub fn pull_results(
        &mut self,
        site: &Site,
        stored: &[ValueId],
        cotangents: &[Option<Cotangent>],
    ) -> Passed {
        let seeded = site.derive(self.emit.graph, |r, from| {
            let (axes, mut roots) = (r.axes(), vec![r.constant(Scalar::bool(true))]);
            for ((&result, &stored), cotangent) in site.roots().iter().zip(stored).zip(cotangents) {
                let Some(cotangent) = cotangent else { continue };
                let (of, known) = (r.copy(from, result), r.load(stored, None, &axes));
                roots.extend(Seed { of, known, cotangent: r.load(cotangent.value, None, &axes) }.roots());
            }
            roots
        });
        self.pull(&seeded, cotangents.iter().flatten().any(|cotangent| cotangent.is_masked), false)
    }

    /// Gives `to` a view of `cotangent`.
    fn view(&mut self, op: Op, cotangent: Cotangent, to: ValueId) {
        if self.active.has(to) {
            let value = self.emit.node(op, vec![cotangent.value], self.emit.cotangent_type(to));
            self.give(to, Cotangent { value, ..cotangent });
        }
    }

    fn join(&mut self, node: &Node, places: &[Vec<u32>], cotangent: Cotangent) {
        for (at, &part) in places.iter().zip(&node.inputs) {
            self.view(Op::Slice(at.clone()), cotangent, part);
        }
        if let Some(&rest) = node.inputs.get(places.len()).filter(|&&rest| self.active.has(rest)) {
            let zeros = self.emit.zeros(&self.emit.cotangent_type(node.inputs[0]));
            let inputs = places.iter().map(|_| zeros).chain([cotangent.value]).collect();
            let value = self.emit.node(Op::Join(places.to_vec()), inputs, self.emit.cotangent_type(rest));
            self.give(rest, Cotangent { value, ..cotangent });
        }
    }

    /// Every rank's loss may depend on this rank's input, so it gets the gradient of their sum.
    fn collective(&mut self, kind: Collective, input: ValueId, cotangent: Cotangent) {
        let ty = self.emit.cotangent_type(cotangent.value);
        let mut value = self.emit.node(Op::Collective(Collective::Reduce), vec![cotangent.value], ty);
        if kind == Collective::Gather {
            let rank = self.emit.node(
                Op::Collective(Collective::Rank),
                Vec::new(),
                Type { elem: Elem::I32, shape: Vec::new() },
            );
            value = self.emit.map(&self.emit.shape(input), |r, axes| {
                let own = r.load(rank, None, &[]);
                r.load(value, Some(Mode::Zero), &[&[own], axes].concat())
            });
        }
        self.give(input, Cotangent { value, ..cotangent });
    }

    /// Adds a `when` on the same condition. What its branches need of the forward ones, those now give.
    fn when(&mut self, node: &mut Node, cotangents: &[Option<Cotangent>]) -> Passed {
        let Op::When { then, otherwise } = &mut node.op else { unreachable!("only a `when` has branches") };
        let (attrs, mut forward) = (self.emit.attrs.clone(), [then, otherwise]);
        let (outer, owed) = (std::mem::take(&mut self.emit.nodes), std::mem::take(&mut self.owed));
        let mut branches = Vec::new();
        for branch in &mut forward {
            let finite = self.finite.clone();
            for (&result, cotangent) in branch.results.iter().zip(cotangents) {
                cotangent.iter().for_each(|&cotangent| self.give(result, cotangent));
            }
            self.sweep(&mut branch.nodes)?;
            let owed = std::mem::take(&mut self.owed).into_iter();
            let totals: BTreeMap<_, _> =
                owed.map(|(value, owed)| (value, self.emit.total(value, owed))).collect();
            branches.push((std::mem::take(&mut self.emit.nodes), totals));
            self.finite = finite;
        }

        (self.emit.attrs, self.emit.span, self.owed) = (attrs, node.span, owed);
        let reached: BTreeSet<ValueId> =
            branches.iter().flat_map(|branch| branch.1.keys().copied()).collect();
        let is_masked = branches.iter().flat_map(|branch| branch.1.values()).any(|total| total.is_masked);
        let mut bodies = Vec::new();
        for (side, (nodes, totals)) in branches.into_iter().enumerate() {
            self.emit.nodes = nodes;
            let mut result = |value: &ValueId| match totals.get(value) {
                Some(total) => total.value,
                None => self.emit.zeros(&self.emit.cotangent_type(*value)),
            };
            let results = reached.iter().map(&mut result).collect();
            let mut body = Body { nodes: std::mem::take(&mut self.emit.nodes), results };
            self.export(&mut forward, side, &mut node.outputs, &mut body, &node.attrs);
            bodies.push(body);
        }
        self.emit.nodes = outer;
        let mut outputs = Vec::new();
        for &to in &reached {
            self.emit.call_after(to);
            let value = self.emit.value(self.emit.cotangent_type(to));
            self.give(to, Cotangent { value, is_masked });
            outputs.push(value);
        }
        let (otherwise, then) = (bodies.remove(1), bodies.remove(0));
        self.emit.push(Op::When { then, otherwise }, node.inputs.clone(), outputs);
        Ok(())
    }

    /// Makes an output of each value of one forward branch that `reader` uses. The other gives zeros.
    fn export(
        &mut self,
        forward: &mut [&mut Body; 2],
        side: usize,
        outputs: &mut Vec<ValueId>,
        reader: &mut Body,
        attrs: &Arc<Attrs>,
    ) {
        let inner: FxHashSet<ValueId> =
            forward[side].nodes.iter().flat_map(|node| node.outputs.iter().copied()).collect();
        let mut used: BTreeSet<ValueId> = reader.results.iter().copied().collect();
        reader.nodes.iter().for_each(|node| node.for_each_use(&mut |value| _ = used.insert(value)));
        let backward = std::mem::replace(&mut self.emit.attrs, attrs.clone());
        let mut exported = FxHashMap::default();
        let given: FxHashMap<ValueId, usize> =
            forward[side].results.iter().enumerate().rev().map(|(at, &result)| (result, at)).collect();
        for value in used.into_iter().filter(|value| inner.contains(value)) {
            let at = given.get(&value).copied().unwrap_or_else(|| {
                let described = self.emit.graph.values[value].clone();
                self.emit.name = described.name;
                forward[side].results.push(value);
                forward[1 - side].results.push(self.emit.zeros(&described.ty));
                outputs.push(self.emit.value(described.ty));
                outputs.len() - 1
            });
            exported.insert(value, outputs[at]);
        }
        forward[1 - side].nodes.append(&mut self.emit.nodes);
        self.emit.attrs = backward;
        reader.nodes.iter_mut().for_each(|node| node.replace_uses(&exported));
        replace(&mut reader.results, &exported);
    }
}
