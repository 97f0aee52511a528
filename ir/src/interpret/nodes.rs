//! The nodes that compute or move tensors.

use std::rc::Rc;
use std::sync::Arc;

use super::Error;
use super::control::Run;
use super::frame::{Fault, Frame, Held, Unbounded};
use super::liveness::Step;
use super::tape::Tape;
use crate::graph::{Map, Node, Scan, Scatter, ValueId};
use crate::scalar::{self, Scalar};
use crate::size::Size;
use crate::tensor::{Tensor, element_count};

impl Run<'_, '_> {
    fn extents(&self, sizes: &[Size]) -> Result<Vec<usize>, Error> {
        let eval = |size: &Size| self.dims.map(|dims| size.eval(dims)).or(size.as_const());
        sizes.iter().map(|size| Ok(eval(size).ok_or(Error::NotConstant)?.max(0) as usize)).collect()
    }

    fn shape(&self, value: ValueId) -> Result<Vec<usize>, Error> {
        self.extents(&self.graph.values[value].ty.shape)
    }

    /// Zeros of a value's type.
    pub(super) fn allocate(&mut self, value: ValueId) -> Result<Tensor, Error> {
        let (shape, value) = (self.shape(value)?, &self.graph.values[value]);
        self.spend(element_count(&shape) / 8)?;
        Tensor::try_zeros(value.ty.elem, shape).ok_or_else(|| Error::Memory { name: value.name.to_string() })
    }

    fn frame(&self, step: &Step, inputs: Vec<Held>, compile: impl FnOnce() -> Tape) -> Result<Frame, Error> {
        Frame::new(step.tape.get_or_init(|| Rc::new(compile())).clone(), inputs, self.dims)
    }

    /// Evaluates a frame at each point of `extents`, with the axes nested in `order`.
    fn visit(
        &mut self,
        node: &Node,
        frame: &mut Frame,
        (extents, order): (&[usize], &[usize]),
        reverse_innermost: bool,
        mut each: impl FnMut(&mut Frame, &[usize]),
    ) -> Result<(), Error> {
        if extents.contains(&0) {
            return Ok(());
        }
        let (mut steps, mut point) = (vec![0; order.len()], vec![0; order.len()]);
        let mut level: usize = 0;
        loop {
            for (depth, &axis) in order.iter().enumerate().skip(level.saturating_sub(1)) {
                let is_reversed = reverse_innermost && depth + 1 == order.len();
                point[axis] = if is_reversed { extents[axis] - 1 - steps[depth] } else { steps[depth] };
                frame.set_axis(axis, point[axis] as i32);
            }
            frame.evaluate(level, &mut self.budget).map_err(|fault| match fault {
                Fault::Budget => Error::Budget,
                Fault::OutOfRange => {
                    Error::OutOfRange { name: self.graph.values[node.outputs[0]].name.to_string() }
                }
            })?;
            each(frame, &point);
            let Some(depth) = (0..order.len()).rfind(|&depth| steps[depth] + 1 < extents[order[depth]])
            else {
                return Ok(());
            };
            steps[depth] += 1;
            steps[depth + 1..].fill(0);
            level = depth + 1;
        }
    }

    fn allocate_outputs(&mut self, node: &Node) -> Result<Vec<Tensor>, Error> {
        node.outputs.iter().map(|&output| self.allocate(output)).collect()
    }

    pub(super) fn map(&mut self, step: &Step, map: &Map, inputs: Vec<Held>) -> Result<Vec<Held>, Error> {
        let first = &self.graph.values[step.node.outputs[0]];
        let order: Vec<_> = (0..first.ty.shape.len()).collect();
        let mut frame = self.frame(step, inputs, || Tape::new(&map.func, &map.results, &order, &[]))?;
        if first.unbounded != 0 {
            let shape = self.shape(step.node.outputs[0])?;
            let extents = order.iter().map(|&axis| (first.unbounded >> axis & 1 == 0).then_some(shape[axis]));
            let tensors = Rc::new(Unbounded::new(frame, map.results.clone(), extents.collect()));
            return Ok((0..map.results.len())
                .map(|result| Held::Unbounded(tensors.clone(), result))
                .collect());
        }
        let mut outputs = self.allocate_outputs(step.node)?;
        let (shape, mut at) = (outputs[0].shape.clone(), 0);
        self.visit(step.node, &mut frame, (&shape, &order), false, |frame, _| {
            outputs.iter_mut().zip(&map.results).for_each(|(output, &e)| output.set(at, frame.value(e)));
            at += 1;
        })?;
        Ok(outputs.into_iter().map(Held::from).collect())
    }

    pub(super) fn scan(&mut self, step: &Step, scan: &Scan, inputs: Vec<Held>) -> Result<Vec<Held>, Error> {
        let mut outputs = self.allocate_outputs(step.node)?;
        let shape = outputs[0].shape.clone();
        let order: Vec<_> = (0..shape.len()).filter(|&axis| axis != scan.axis).chain([scan.axis]).collect();
        let mut frame = self.frame(step, inputs, || Tape::new(&scan.func, &[], &order, &scan.carried))?;
        self.visit(step.node, &mut frame, (&shape, &order), scan.reverse, |frame, point| {
            let at = point.iter().zip(&shape).fold(0, |at, (index, extent)| at * extent + index);
            outputs.iter_mut().zip(&scan.carried).for_each(|(output, c)| output.set(at, frame.value(c.next)));
            outputs.iter().zip(&scan.carried).for_each(|(output, c)| frame.set_var(c.var, output.get(at)));
        })?;
        Ok(outputs.into_iter().map(Held::from).collect())
    }

    pub(super) fn scatter(
        &mut self,
        step: &Step,
        scatter: &Scatter,
        inputs: Vec<Held>,
    ) -> Result<Vec<Held>, Error> {
        let mut target = inputs[0].clone().stored()?;
        let extents = self.extents(&scatter.extents)?;
        let order: Vec<_> = (0..extents.len()).collect();
        let roots = || [&scatter.index[..], &[scatter.value]].concat();
        let mut frame = self.frame(step, inputs, || Tape::new(&scatter.func, &roots(), &order, &[]))?;
        let write = |target: &mut Arc<Tensor>, writes: &mut Vec<(usize, Scalar)>| {
            let target = Arc::make_mut(target);
            for (at, value) in writes.drain(..) {
                target.set(at, scatter.combine.map_or(value, |op| scalar::binary(op, target.get(at), value)));
            }
        };
        // Writes wait until the frame, which reads the target as it was, has let go of it. Only when
        // they would take more memory than it does is it cheaper to copy it.
        let mut writes = Vec::new();
        self.visit(step.node, &mut frame, (&extents, &order), false, |frame, _| {
            let at = scatter.index.iter().zip(&target.shape).try_fold(0, |at: usize, (&e, &extent)| {
                let index = usize::try_from(frame.value(e).widened()).ok().filter(|&index| index < extent)?;
                at.checked_mul(extent)?.checked_add(index)
            });
            writes.extend(at.map(|at| (at, frame.value(scatter.value))));
            if size_of_val(&writes[..]) > target.bytes.len() {
                write(&mut target, &mut writes);
            }
        })?;
        drop(frame);
        if !writes.is_empty() {
            write(&mut target, &mut writes);
        }
        Ok(vec![Held::Stored(target)])
    }

    pub(super) fn reshape(&mut self, node: &Node, mut inputs: Vec<Held>) -> Result<Vec<Held>, Error> {
        let input = inputs.swap_remove(0).stored()?;
        self.spend(input.len() / 8)?;
        Ok(vec![Tensor { shape: self.shape(node.outputs[0])?, ..Arc::unwrap_or_clone(input) }.into()])
    }

    /// The bytes of `whole` that the sub-tensor at these subscripts has.
    fn part(&self, node: &Node, whole: &Tensor, at: &[u32]) -> Result<std::ops::Range<usize>, Error> {
        let (leading, rest) = whole.shape.split_at(at.len());
        if at.iter().zip(leading).any(|(&index, &extent)| index as usize >= extent) {
            return Err(Error::OutOfRange { name: self.graph.values[node.outputs[0]].name.to_string() });
        }
        let bytes = element_count(rest) * whole.elem.bytes();
        let place =
            || at.iter().zip(leading).fold(0, |place, (&index, extent)| place * extent + index as usize);
        let start = if bytes == 0 { 0 } else { place() * bytes };
        Ok(start..start + bytes)
    }

    pub(super) fn slice(
        &mut self,
        node: &Node,
        at: &[u32],
        mut inputs: Vec<Held>,
    ) -> Result<Vec<Held>, Error> {
        let whole = inputs.swap_remove(0).stored()?;
        let mut part = self.allocate(node.outputs[0])?;
        part.bytes.copy_from_slice(&whole.bytes[self.part(node, &whole, at)?]);
        Ok(vec![part.into()])
    }

    pub(super) fn join(
        &mut self,
        node: &Node,
        places: &[Vec<u32>],
        mut inputs: Vec<Held>,
    ) -> Result<Vec<Held>, Error> {
        let mut whole = match inputs.split_off(places.len()).pop() {
            Some(rest) => {
                let rest = rest.stored()?;
                self.spend(if Arc::strong_count(&rest) > 1 { rest.len() / 8 } else { 0 })?;
                Arc::unwrap_or_clone(rest)
            }
            None => self.allocate(node.outputs[0])?,
        };
        for (at, part) in places.iter().zip(inputs) {
            let bytes = self.part(node, &whole, at)?;
            whole.bytes[bytes].copy_from_slice(&part.stored()?.bytes);
        }
        Ok(vec![whole.into()])
    }
}
