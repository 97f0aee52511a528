//! Winograd's method for a 3 by 3 convolution with weights, where it is predicted to be quicker.
//!
//! A tile of m by m results is a transform of (m + 2)² products, rather than a sum of 9m². The data's
//! transform, the products and the result's transform are plain maps, which fuse tile by tile. Each
//! transform goes along one axis at a time, and picks its formula by the place in the tile.

use tegula_ir::expr::{Expr, ExprId, Func, VarId};
use tegula_ir::graph::{Graph, Node, ValueId};
use tegula_ir::scalar::{BinOp, Elem, Reducer};
use tegula_ir::size::Size;
use tegula_ir::target::Isa;

use super::bands::Cut;
use super::product::{Product, converted};
use crate::analysis::{self, Affine, FreeVars};
use crate::rewrite::{Import, Rewriter, copy_all};
use crate::simplify::prepare::Fixed;

/// For tiles of 2 and of 4, the points that are used with their negatives, beside 0 and infinity.
/// These round several times less than 1 and 2 do.
const POINTS: [&[f64]; 2] = [&[1.0], &[0.625, 1.5]];
/// Weights arrive from memory at so many bytes a cycle, once there are more than the caches hold.
const BYTES_PER_CYCLE: f64 = 4.0;
const CACHED_BYTES: f64 = 1048576.0;
/// The cycles that the transforms take for a register of the products' operands or results.
const TRANSFORM: f64 = 5.0;
/// A row of so many tiles has register tiles of its own, and may be cut to fit a cache.
const WIDE: i64 = 24;

/// Gives a map's element from its subscripts: those of the batch, and its own.
type Element<'a> = &'a dyn Fn(&mut Rewriter, &[ExprId], &[ExprId]) -> ExprId;

/// A convolution whose axes end in rows, columns and channels.
pub struct Plan<'a> {
    node: &'a Node,
    product: &'a Product,
    batch: Vec<Size>,
    /// The tiles down and across, and the result's columns.
    tiles: [i64; 2],
    columns: i64,
    /// The channels that are summed, and those of the result.
    channels: [i64; 2],
    /// The binders down, across and over the channels, each with its start.
    binders: [(VarId, i64); 3],
    points: &'static [f64],
}

impl<'a> Plan<'a> {
    pub fn of(
        graph: &Graph,
        node: &'a Node,
        product: &'a Product,
        fixed: &Fixed,
        isa: Isa,
    ) -> Option<Plan<'a>> {
        let (func, shape) = (analysis::func(node), analysis::extents(graph, node));
        let (batch, own) =
            shape.split_at_checked(shape.len().checked_sub(3)?).filter(|split| split.0.len() < 3)?;
        let [Some(rows), Some(columns), Some(outputs)] = [0, 1, 2].map(|at| own[at].as_const()) else {
            return None;
        };
        let (Expr::Load { arg, .. }, Expr::Load { index, .. }) =
            (&func[converted(func, product.filter)], &func[converted(func, product.data)])
        else {
            return None;
        };
        let (free, channel) = (FreeVars::of(func), shape.len() - 1);
        let ranges =
            product.binders(func).iter().map(|b| Some((b.var, func.as_int(b.start)?, func.as_int(b.end)?)));
        let mut ranges: Vec<(VarId, i64, i64)> = ranges.collect::<Option<_>>()?;
        let mut tap = |axis: usize| {
            let at = ranges.iter().position(|&(var, start, end)| {
                end - start == 3 && only_added(func, &free, index, [VarId::axis(axis), var])
            })?;
            Some(ranges.remove(at))
        };
        let (down, across) = (tap(batch.len())?, tap(batch.len() + 1)?);
        let [summed] = ranges[..] else { return None };
        let is_plain = func.elem(product.sum) == Elem::F32
            && fixed.has(graph, node.inputs[*arg as usize])
            && !free.has_axis(product.data, channel)
            && (0..channel).all(|axis| !free.has_axis(product.filter, axis));
        let (channels, lanes) = ([summed.2 - summed.1, outputs], f64::from(isa.vector_bits() / 32));
        if !is_plain || channels.iter().any(|&n| (n as f64) < lanes) {
            return None;
        }
        let (images, pairs) = (analysis::volume(&graph.dims, batch), channels[0] as f64 * outputs as f64);
        let time = |places: f64, taps: f64| {
            let (arithmetic, bytes) = (images * places * taps * pairs / (2.0 * lanes), 4.0 * taps * pairs);
            let memory = if bytes > CACHED_BYTES { bytes / BYTES_PER_CYCLE } else { 0.0 };
            arithmetic.max(memory) + 0.3 * arithmetic.min(memory)
        };
        let binders = [down, across, summed].map(|(var, start, _)| (var, start));
        let plans = POINTS.map(|points| {
            let side = 2 * points.len() as i64;
            let tiles = [rows, columns].map(|extent| (extent + side - 1) / side);
            let (count, taps) = (tiles[0] as f64 * tiles[1] as f64, ((side + 2) * (side + 2)) as f64);
            let transforms = images * count * taps * (channels[0] + outputs) as f64 / lanes * TRANSFORM;
            let plan =
                Plan { node, product, batch: batch.to_vec(), tiles, columns, channels, binders, points };
            (time(count, taps) + transforms, plan)
        });
        let (cycles, plan) = plans.into_iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
        let fits = plan.tiles[0] * plan.tiles[1] <= 1 << 30;
        (fits && cycles < 0.9 * time(rows as f64 * columns as f64, 9.0)).then_some(plan)
    }

    /// Puts the maps at the end of `out`. The last gives the result in bands of a tile's rows.
    pub fn build(&self, graph: &mut Graph, out: &mut Vec<Node>) -> (ValueId, Cut) {
        let (side, [down, across], [inputs, outputs]) =
            (2 * self.points.len() as i64, self.tiles, self.channels);
        let (wide, lead) = (side + 2, self.batch.len());
        let mut map = |batch: &[Size], own: &[i64], element: Element| {
            let shape: Vec<Size> = batch.iter().cloned().chain(own.iter().map(|&n| n.into())).collect();
            let mut r = Rewriter::new(graph, &shape, 0);
            let axes = r.axes();
            let result = element(&mut r, &axes[..batch.len()], &axes[batch.len()..]);
            out.push(r.finish_part(&[result], self.node));
            out[out.len() - 1].outputs[0]
        };
        let read = |r: &mut Rewriter, value, batch: &[ExprId], own: &[ExprId]| {
            r.load(value, None, &[batch, own].concat())
        };
        let line = |r: &mut Rewriter, each: &dyn Fn(&mut Rewriter, ExprId) -> ExprId| -> Vec<ExprId> {
            let places: Vec<ExprId> = (0..wide).map(|k| r.int(k)).collect();
            places.into_iter().map(|k| each(r, k)).collect()
        };
        let at = |r: &mut Rewriter, tile: ExprId, length: i64, place: ExprId| {
            let first = r.with(BinOp::Mul, tile, length);
            r.binary(BinOp::Add, first, place)
        };

        let taps = map(&[], &[3, 3, inputs, outputs], &|r, _, own| {
            let axes = [&vec![r.int(0); lead + 2][..], &own[3..]].concat();
            self.factor(r, self.product.filter, &axes, [own[0], own[1], own[2]])
        });
        let filter = map(&[], &[wide, wide, inputs, outputs], &|r, _, own| {
            let [rows, columns] = [own[0], own[1]].map(|place| self.filter_weights(r, place));
            let row = |r: &mut Rewriter, v: i64| {
                let taps = [0, 1, 2].map(|u| {
                    let index = [r.int(v), r.int(u), own[2], own[3]];
                    r.load(taps, None, &index)
                });
                dot(r, &columns, &taps)
            };
            let sums = [0, 1, 2].map(|v| row(r, v));
            dot(r, &rows, &sums)
        });
        let columns = map(&self.batch, &[down, wide, across * side + 2, inputs], &|r, batch, own| {
            // Past the last row and column, a load with no mode is clamped. No result that is read uses it.
            r.reprove = true;
            let data = line(r, &|r, k| {
                let (row, zero) = (at(r, own[0], side, k), r.int(0));
                self.factor(
                    r,
                    self.product.data,
                    &[batch, &[row, own[2], zero]].concat(),
                    [zero, zero, own[3]],
                )
            });
            self.transform_data(r, own[1], &data)
        });
        // Tiles are the rows of the products, so those of a narrow image are numbered as one axis.
        let is_flat = across < WIDE;
        let tiles = if is_flat { vec![down * across] } else { vec![down, across] };
        let data = map(&self.batch, &[&tiles, &[wide, wide, inputs][..]].concat(), &|r, batch, own| {
            let (tile, own) = own.split_at(tiles.len());
            let [band, tile] = match *tile {
                [band, tile] => [band, tile],
                _ => [BinOp::Div, BinOp::Rem].map(|op| r.with(op, tile[0], across)),
            };
            let data = line(r, &|r, k| {
                let column = at(r, tile, side, k);
                read(r, columns, batch, &[band, own[0], column, own[2]])
            });
            self.transform_data(r, own[1], &data)
        });
        let products = map(&self.batch, &[&tiles, &[wide, wide, outputs][..]].concat(), &|r, batch, own| {
            let (tile, own) = own.split_at(tiles.len());
            let (start, end) = (r.int(0), r.int(inputs));
            let (binder, c) = r.binder(start, end);
            let a = read(r, data, &[batch, tile].concat(), &[own[0], own[1], c]);
            let b = read(r, filter, &[], &[own[0], own[1], c, own[2]]);
            let zero = r.float(Elem::F32, -0.0);
            let term = if self.fuses() { r.add(Expr::Fma(a, b, zero)) } else { r.binary(BinOp::Mul, a, b) };
            r.add(Expr::Reduce { op: Reducer::Sum, binders: [binder].into_iter().collect(), term })
        });
        let rows = map(&self.batch, &[down, across, wide, side, outputs], &|r, batch, own| {
            let tile = if is_flat { vec![at(r, own[0], across, own[1])] } else { own[..2].to_vec() };
            let sums = line(r, &|r, k| read(r, products, &[batch, &tile].concat(), &[own[2], k, own[4]]));
            self.transform_result(r, own[3], &sums)
        });
        let result = map(&self.batch, &[down, side, self.columns, outputs], &|r, batch, own| {
            let [tile, place] = [BinOp::Div, BinOp::Rem].map(|op| r.with(op, own[2], side));
            let sums = line(r, &|r, k| read(r, rows, batch, &[own[0], tile, k, place, own[3]]));
            self.transform_result(r, own[1], &sums)
        });
        (result, Cut { axis: lead, length: side })
    }

    /// Whether the target fuses multiplies with adds, as the sum's own term shows.
    fn fuses(&self) -> bool {
        let func = analysis::func(self.node);
        matches!(func[self.product.sum], Expr::Reduce { term, .. } if matches!(func[term], Expr::Fma(..)))
    }

    /// A factor of the sum, at these axes and so far into each binder's range.
    fn factor(&self, r: &mut Rewriter, e: ExprId, axes: &[ExprId], steps: [ExprId; 3]) -> ExprId {
        let from = &mut Import::new(self.node, axes, &copy_all);
        for ((var, start), step) in self.binders.into_iter().zip(steps) {
            from.vars.insert(var, r.with(BinOp::Add, step, start));
        }
        r.copy(from, e)
    }

    /// `a * by + b`.
    fn scaled(&self, r: &mut Rewriter, a: ExprId, by: f64, b: ExprId) -> ExprId {
        let by = r.float(Elem::F32, by);
        if self.fuses() {
            return r.add(Expr::Fma(a, by, b));
        }
        let product = r.binary(BinOp::Mul, a, by);
        r.binary(BinOp::Add, product, b)
    }

    /// The weights of the three taps at a place: the powers of its point, over the product of that
    /// point's distances from the others.
    fn filter_weights(&self, r: &mut Rewriter, place: ExprId) -> [ExprId; 3] {
        let points: Vec<f64> = [0.0].into_iter().chain(self.points.iter().flat_map(|&p| [p, -p])).collect();
        [0, 1, 2].map(|power| {
            let weight =
                |&p: &f64| p.powi(power) / points.iter().filter(|&&q| q != p).map(|q| p - q).product::<f64>();
            let weights = points.iter().map(weight).chain([f64::from(power == 2)]);
            let weights: Vec<ExprId> = weights.map(|weight| r.float(Elem::F32, weight)).collect();
            pick(r, place, &weights)
        })
    }

    /// The data at a place: its sum with the coefficients of the polynomial that is zero at every other
    /// finite point. A point and its negative share the even and the odd part of that.
    fn transform_data(&self, r: &mut Rewriter, place: ExprId, data: &[ExprId]) -> ExprId {
        // The sum with the product of x² - q² over some points, from `data[first]` on.
        let part = |r: &mut Rewriter, first: usize, skipped: Option<f64>| {
            let mut coefficients = vec![1.0];
            for q in self.points.iter().filter(|&&q| Some(q) != skipped) {
                let lower = coefficients.iter().map(|k| -q * q * k).chain([0.0]);
                coefficients = lower.zip([0.0].iter().chain(&coefficients)).map(|(a, b)| a + b).collect();
            }
            let top = coefficients.len() - 1;
            (0..top).fold(data[first + 2 * top], |sum, k| {
                self.scaled(r, data[first + 2 * k], coefficients[k], sum)
            })
        };
        let mut cases = vec![part(r, 0, None)];
        for &p in self.points {
            let (odd, even) = (part(r, 1, Some(p)), part(r, 2, Some(p)));
            cases.extend([p, -p].map(|p| self.scaled(r, odd, p, even)));
        }
        cases.push(part(r, 1, None));
        pick(r, place, &cases)
    }

    /// The result at a place: the sum of the products, each times that power of its point.
    fn transform_result(&self, r: &mut Rewriter, place: ExprId, products: &[ExprId]) -> ExprId {
        let side = products.len() - 2;
        let case = |power: usize| {
            let op = if power.is_multiple_of(2) { BinOp::Add } else { BinOp::Sub };
            let mut sum =
                [(0, 0), (side - 1, side + 1)].iter().find(|end| end.0 == power).map(|end| products[end.1]);
            for (at, p) in self.points.iter().enumerate() {
                let (pair, by) =
                    (r.binary(op, products[2 * at + 1], products[2 * at + 2]), p.powi(power as i32));
                let factor = r.float(Elem::F32, by);
                sum = Some(match sum {
                    Some(sum) => self.scaled(r, pair, by, sum),
                    None => r.binary(BinOp::Mul, pair, factor),
                });
            }
            sum.expect("there are points")
        };
        let cases: Vec<ExprId> = (0..side).map(case).collect();
        pick(r, place, &cases)
    }
}

/// Whether two variables occur in `index` only once, and as their sum.
fn only_added(func: &Func, free: &FreeVars, index: &[ExprId], vars: [VarId; 2]) -> bool {
    let uses = |e: ExprId| vars.iter().any(|&var| free.has(e, var));
    let [e] = index.iter().copied().filter(|&e| uses(e)).collect::<Vec<_>>()[..] else { return false };
    let own = Affine::of(func, e).take(|term, _| uses(term)).terms;
    own.len() == 2 && own.iter().all(|&(term, k)| k == 1 && matches!(func[term], Expr::Var(_)))
}

fn dot(r: &mut Rewriter, a: &[ExprId; 3], b: &[ExprId; 3]) -> ExprId {
    let [x, y, z] = [0, 1, 2].map(|k| r.binary(BinOp::Mul, a[k], b[k]));
    let sum = r.binary(BinOp::Add, x, y);
    r.binary(BinOp::Add, sum, z)
}

/// The case at `place`.
fn pick(r: &mut Rewriter, place: ExprId, cases: &[ExprId]) -> ExprId {
    let (&last, rest) = cases.split_last().expect("there are cases");
    rest.iter().enumerate().rfold(last, |otherwise, (k, &case)| {
        let is_here = r.with(BinOp::Eq, place, k as i64);
        r.add(Expr::Select(is_here, case, otherwise))
    })
}
