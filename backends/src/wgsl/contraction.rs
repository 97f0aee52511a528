//! A sum of products, tiled in workgroup memory and in registers.
//!
//! The operands are any expressions of the element's subscripts and the term's number, so the same
//! shader serves a transposed or batched product, and a convolution.

use tegula_ir::expr::{Binder, Expr};
use tegula_ir::gpu::{Contraction, Operand, Stage, VECTOR};
use tegula_ir::size::Size;

use super::Program;
use super::body::Body;
use super::memory::Access;
use super::ops;
use super::writer::Writer;

const NAMES: [&str; 2] = ["left", "right"];
const COMPONENTS: [&str; VECTOR as usize] = ["x", "y", "z", "w"];

/// The terms that a blocked sum adds before it starts its accumulators again.
const BLOCK: i64 = 256;

/// One contraction being written.
#[derive(Clone, Copy)]
struct Product<'a> {
    stage: &'a Stage,
    form: &'a Contraction,
    binder: Binder,
    /// The WGSL type of a term.
    scalar: &'static str,
}

pub fn write<'a>(program: &mut Program<'a>, form: &'a Contraction) {
    let stage = program.kernel.root();
    let (binder, scalar) = (stage.func[form.sum].binders()[0], ops::holder(stage.func.elem(form.sum)));
    let product = Product { stage, form, binder, scalar };
    let mut w = program.writer();
    for operand in &form.operands {
        if let (true, Expr::Load { arg, .. }) = (operand.is_dense, &stage.func[operand.value]) {
            w.bind(*arg, Access::Vectors);
        }
    }
    w.bind_elementwise(&stage.results);
    for (name, operand) in NAMES.iter().zip(&form.operands) {
        w.workgroup_array(
            &format!("{name}_tile"),
            &format!("vec4<{scalar}>"),
            form.depth * operand.tile() / VECTOR,
        );
    }
    NAMES.iter().zip(&form.operands).for_each(|(name, operand)| product.fetcher(&mut w, name, operand));
    product.finisher(&mut w);
    product.main(&mut w);
    program.pass(w);
}

impl<'a> Product<'a> {
    fn shape(&self, axes: &[usize]) -> Vec<Size> {
        axes.iter().map(|&axis| self.stage.extents[axis].clone()).collect()
    }

    /// The shape and the tile of the batch, the rows and the columns.
    fn grid(&self) -> [(Vec<Size>, i64); 3] {
        let [rows, columns] = self.form.operands.each_ref().map(|own| (self.shape(&own.axes), own.tile()));
        [(self.shape(&self.form.batch), 1), rows, columns]
    }

    /// The subscript on each of `axes`, at a position among them.
    fn subscripts(&self, w: &mut Writer, axes: &[usize], position: &str) -> Vec<(usize, String)> {
        let extents = w.sizes(&self.shape(axes));
        axes.iter().copied().zip(w.subscripts(position, &extents)).collect()
    }

    /// Writes `NAME_vector`, which gives four elements of an operand, and zeros for terms from `end` on.
    fn fetcher(&self, w: &mut Writer<'a>, name: &str, operand: &Operand) {
        let (scalar, parameters) = (self.scalar, "batch: i32, own: i32, k: i32, end: i32");
        let vector = format!("vec4<{scalar}>");
        let head = match operand.is_dense {
            true => format!("{name}_vector({parameters}) -> {vector}"),
            false => format!("{name}_element({parameters}) -> {scalar}"),
        };
        w.function(head, |w| {
            let (volume, ty) =
                (w.volume(&self.shape(&operand.axes)), if operand.is_dense { &vector } else { scalar });
            w.line(format_args!("if own >= {volume} || k >= end {{ return {ty}(); }}"));
            let axes =
                [self.subscripts(w, &self.form.batch, "batch"), self.subscripts(w, &operand.axes, "own")];
            let mut body = Body::new(w, self.stage, axes.concat());
            body.enter([(self.binder.var, "k".into())]);
            let value = match self.stage.func[operand.value] {
                Expr::Load { arg, .. } if operand.is_dense => {
                    let (at, source) = (body.locate(operand.value), body.w.bind(arg, Access::Vectors));
                    let all =
                        format!("bitcast<{vector}>({})", body.w.read_item(source, &format!("({at} >> 2u)")));
                    let before_end = format!("select({vector}(), {all}, k + vec4(0, 1, 2, 3) < vec4(end))");
                    if operand.along_sum { before_end } else { all }
                }
                _ => body.value(operand.value),
            };
            w.line(format_args!("return {value};"));
        });
        if !operand.is_dense {
            let element = |at| match operand.along_sum {
                true => format!("{name}_element(batch, own, k + {at}, end)"),
                false => format!("{name}_element(batch, own + {at}, k, end)"),
            };
            let elements = [0, 1, 2, 3].map(element).join(", ");
            let head = format!("{name}_vector({parameters}) -> {vector}");
            w.function(head, |w| w.line(format_args!("return vec4({elements});")));
        }
    }

    /// Writes `finish`, which computes and stores an element's results from its sum.
    fn finisher(&self, w: &mut Writer<'a>) {
        w.function(format_args!("finish(batch: i32, row: i32, column: i32, sum: {})", self.scalar), |w| {
            let [rows, columns] = &self.form.operands;
            let [height, width] = [rows, columns].map(|operand| w.volume(&self.shape(&operand.axes)));
            w.line(format_args!("if row >= {height} || column >= {width} {{ return; }}"));
            let groups = [(&self.form.batch, "batch"), (&rows.axes, "row"), (&columns.axes, "column")];
            let mut axes = groups.map(|(axes, position)| self.subscripts(w, axes, position)).concat();
            axes.sort();
            let subscripts: Vec<String> = axes.iter().map(|(_, name)| name.clone()).collect();
            let mut body = Body::new(w, self.stage, axes);
            body.provide(self.form.sum, vec!["sum".into()]);
            for (&slot, result) in self.stage.results.iter().zip(self.stage.kind.roots()) {
                let (value, at) = (body.value(result), body.w.locate(slot, &subscripts));
                body.w.store(slot, &at, &value);
            }
        });
    }

    fn main(&self, w: &mut Writer<'a>) {
        let ([rows, columns], depth) = (&self.form.operands, self.form.depth);
        let counts = self.grid().map(|(shape, per)| w.pieces(&shape, per));
        let tile = w.subscripts("group", &counts);
        w.line(format_args!("let batch = {};", tile[0]));
        w.line(format_args!("let left_first = {} * {};", tile[1], rows.tile()));
        w.line(format_args!("let right_first = {} * {};", tile[2], columns.tile()));
        w.line(format_args!("let left_lane = lane >> {}u;", columns.lanes.ilog2()));
        w.line(format_args!("let right_lane = lane & {};", columns.lanes - 1));
        let axes = self.subscripts(w, &self.form.batch, "batch");
        let mut body = Body::new(w, self.stage, axes);
        let (start, end) = (body.value(self.binder.start), body.value(self.binder.end));
        w.line(format_args!("let end = {end};"));

        // Row by row, the vectors of sums that this invocation holds.
        let registers =
            (0..rows.vectors * VECTOR).flat_map(|row| (0..columns.vectors).map(move |at| (row, at)));
        let registers: Vec<(i64, i64)> = registers.collect();
        let each = |w: &mut Writer, statement: &dyn Fn(i64, i64) -> String| {
            registers.iter().for_each(|&(row, at)| w.line(statement(row, at)));
        };
        each(w, &|row, at| format!("var sum{row}_{at} = vec4<{}>();", self.scalar));
        if self.form.blocked {
            each(w, &|row, at| format!("var total{row}_{at} = vec4<{}>();", self.scalar));
        }
        let first = w.count("k", &start, "end", depth);
        NAMES.iter().zip(&self.form.operands).for_each(|(name, own)| self.copy_in(w, name, own, &first));
        w.line("workgroupBarrier();");
        let term = w.count("term", 0, depth, 1);
        for (name, own) in NAMES.iter().zip(&self.form.operands) {
            for at in 0..own.vectors {
                let index = format!("{term} * {} + {} + {name}_lane", own.tile() / VECTOR, at * own.lanes);
                w.line(format_args!("let {name}{at} = {name}_tile[{index}];"));
            }
        }
        each(w, &|row, at| {
            let factor = format!("left{}.{}", row / VECTOR, COMPONENTS[(row % VECTOR) as usize]);
            match self.scalar {
                "f32" => format!("sum{row}_{at} = fma(vec4({factor}), right{at}, sum{row}_{at});"),
                _ => format!("sum{row}_{at} += {factor} * right{at};"),
            }
        });
        w.close();
        w.line("workgroupBarrier();");
        if self.form.blocked {
            w.open(format_args!("if ({first} & {}) < {depth}", BLOCK - 1));
            each(w, &|row, at| {
                format!("total{row}_{at} += sum{row}_{at}; sum{row}_{at} = vec4<{}>();", self.scalar)
            });
            w.close();
        }
        w.close();
        if self.form.blocked {
            each(w, &|row, at| format!("sum{row}_{at} += total{row}_{at};"));
        }

        let sums: Vec<String> = registers.iter().map(|(row, at)| format!("sum{row}_{at}")).collect();
        w.line(format_args!("var sums = array({});", sums.join(", ")));
        let element = w.count("element", 0, registers.len() as i64 * VECTOR, 1);
        let place =
            w.subscripts(&element, &[rows.vectors, VECTOR, columns.vectors, VECTOR].map(|n| n.to_string()));
        let row = format!("left_first + ({} * {} + left_lane) * 4 + {}", place[0], rows.lanes, place[1]);
        let column =
            format!("right_first + ({} * {} + right_lane) * 4 + {}", place[2], columns.lanes, place[3]);
        w.line(format_args!("finish(batch, {row}, {column}, sums[{element} >> 2u][{}]);", place[3]));
        w.close();
    }

    /// Copies the terms of an operand from `first` on to its tile, in which vectors run along its axes.
    fn copy_in(&self, w: &mut Writer, name: &str, operand: &Operand, first: &str) {
        let (depth, across, step) = (self.form.depth, operand.tile() / VECTOR, w.kernel.invocations);
        if !operand.along_sum {
            let unit = w.count("unit", "lane", depth * across, step);
            let place = w.subscripts(&unit, &[depth, across].map(|n| n.to_string()));
            let arguments = format!("{name}_first + {} * 4, {first} + {}", place[1], place[0]);
            w.line(format_args!("{name}_tile[{unit}] = {name}_vector(batch, {arguments}, end);"));
            return w.close();
        }
        // Each invocation transposes a square, since two may not write parts of one vector.
        let unit = w.count("unit", "lane", depth / VECTOR * across, step);
        let place = w.subscripts(&unit, &[across, depth / VECTOR].map(|n| n.to_string()));
        let (own, term) = (&place[0], &place[1]);
        let fetch =
            |at| format!("{name}_vector(batch, {name}_first + {own} * 4 + {at}, {first} + {term} * 4, end)");
        let square = [0, 1, 2, 3].map(|at| w.define("terms", fetch(at)));
        for (at, component) in COMPONENTS.iter().enumerate() {
            let column = square.each_ref().map(|terms| format!("{terms}.{component}")).join(", ");
            w.line(format_args!("{name}_tile[({term} * 4 + {at}) * {across} + {own}] = vec4({column});"));
        }
        w.close();
    }
}
