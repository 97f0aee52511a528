//! The text of one shader: its declarations, its functions, and the blocks that are still open.

use std::fmt::{Display, Write};

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;
use tegula_ir::gpu::Kernel;
use tegula_ir::size::{DimId, Dims, Size};
use tegula_plan::gpu::{Binding, ENTRY, Shader, Source};

use super::memory::{Buffer, Tile};
use crate::assemble;

/// Functions that shaders may call, with a blank line between them.
const LIBRARY: &str = include_str!("library.wgsl");

/// The smallest workgroup that subgroups of any size divide.
const WHOLE_SUBGROUPS: i64 = 128;

/// In the entry point, `group` is the workgroup's number and `lane` the invocation's, both as `i32`.
pub struct Writer<'a> {
    pub kernel: &'a Kernel,
    pub dims: &'a Dims,
    pub buffers: IndexMap<Source, Buffer>,
    /// Where each slot in workgroup memory lies.
    pub tiles: FxHashMap<u32, Tile>,
    /// The entry point's body, and each block inside it that is open, with its first line.
    pub blocks: Vec<String>,
    /// Workgroup variables and functions.
    globals: String,
    params: IndexSet<DimId>,
    names: u32,
    exchanges: bool,
}

impl<'a> Writer<'a> {
    pub fn new(kernel: &'a Kernel, dims: &'a Dims) -> Writer<'a> {
        Writer {
            kernel,
            dims,
            buffers: IndexMap::new(),
            tiles: FxHashMap::default(),
            blocks: vec![String::new()],
            globals: String::new(),
            params: IndexSet::new(),
            names: 0,
            exchanges: false,
        }
    }

    pub fn line(&mut self, text: impl Display) {
        let depth = self.blocks.len();
        let _ = writeln!(self.blocks[depth - 1], "{:1$}{text}", "", 4 * depth);
    }

    /// Starts a block. Until it is closed, what is added to the block around it goes before it.
    pub fn open(&mut self, head: impl Display) {
        self.blocks.push(format!("{:1$}{head} {{\n", "", 4 * self.blocks.len()));
    }

    pub fn close(&mut self) {
        let block = self.blocks.pop().expect("a block is open");
        self.blocks.last_mut().expect("the function is open").push_str(&block);
        self.line("}");
    }

    /// Opens a loop, and gives its counter.
    pub fn count(&mut self, stem: &str, start: impl Display, end: impl Display, step: i64) -> String {
        let name = self.name(stem);
        self.open(format_args!("for (var {name} = {start}; {name} < {end}; {name} += {step})"));
        name
    }

    pub fn name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}_{}", self.names)
    }

    /// Names a value.
    pub fn define(&mut self, stem: &str, value: impl Display) -> String {
        let name = self.name(stem);
        self.line(format_args!("let {name} = {value};"));
        name
    }

    /// Declares a variable.
    pub fn variable(&mut self, stem: &str, value: impl Display) -> String {
        let name = self.name(stem);
        self.line(format_args!("var {name} = {value};"));
        name
    }

    pub fn workgroup_array(&mut self, name: &str, element: &str, length: i64) {
        let _ = writeln!(self.globals, "var<workgroup> {name}: array<{element}, {length}>;");
    }

    /// Adds a function, whose statements `body` writes.
    pub fn function(&mut self, head: impl Display, body: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.blocks, vec![String::new()]);
        body(self);
        let text = std::mem::replace(&mut self.blocks, outer).concat();
        let _ = writeln!(self.globals, "\nfn {head} {{\n{text}}}");
    }

    /// The word that the lane `step` away holds, by exclusive or. Every invocation must get here.
    pub fn exchange(&mut self, word: &str, step: i64) -> String {
        self.exchanges = true;
        format!("exchange({word}, lane, {step})")
    }

    pub fn dim(&mut self, dim: DimId) -> String {
        format!("run.p{}", self.params.insert_full(dim).0)
    }

    /// A size as an operand.
    pub fn size(&mut self, size: &Size) -> String {
        if let Some(dim) = size.as_dim() {
            return self.dim(dim);
        }
        let terms: Vec<String> =
            size.terms.iter().map(|&(dim, k)| format!("{} * {k}", self.dim(dim))).collect();
        match terms.is_empty() {
            true => size.constant.to_string(),
            false => format!("({} + {})", terms.join(" + "), size.constant),
        }
    }

    pub fn sizes(&mut self, shape: &[Size]) -> Vec<String> {
        shape.iter().map(|extent| self.size(extent)).collect()
    }

    /// The number of elements of a shape, as an operand.
    pub fn volume(&mut self, shape: &[Size]) -> String {
        let fixed: i64 = shape.iter().filter_map(Size::as_const).product();
        let per_run = shape.iter().filter(|extent| extent.as_const().is_none());
        let factors: Vec<String> = per_run.map(|extent| self.size(extent)).collect();
        if factors.is_empty() { fixed.to_string() } else { format!("({} * {fixed})", factors.join(" * ")) }
    }

    /// How many pieces of length `per` cover a shape's elements, as an operand.
    pub fn pieces(&mut self, shape: &[Size], per: i64) -> String {
        let volume = self.volume(shape);
        match volume.parse::<i64>() {
            Ok(fixed) => ((fixed + per - 1) / per).to_string(),
            Err(_) => format!("(({volume} + {}) / {per})", per - 1),
        }
    }

    /// The subscripts of the element at this row-major position. The first is not reduced to its extent.
    pub fn subscripts(&mut self, position: &str, extents: &[String]) -> Vec<String> {
        let first = extents.iter().position(|extent| extent != "1").unwrap_or(0);
        let mut rest = format!("u32({position})");
        let mut subscripts = vec![String::new(); extents.len()];
        for (axis, extent) in extents.iter().enumerate().rev() {
            subscripts[axis] = match extent.as_str() {
                _ if axis == first => self.define("i", format_args!("i32({rest})")),
                "1" => self.define("i", "0"),
                _ => {
                    let subscript = self.define("i", format_args!("i32({rest} % u32({extent}))"));
                    rest = self.define("rest", format_args!("{rest} / u32({extent})"));
                    subscript
                }
            };
        }
        subscripts
    }

    /// The shader, its bindings and its parameters.
    pub fn finish(self) -> (Shader, Vec<Binding>, Vec<tegula_plan::Size>) {
        let mut head = "struct Run { first: u32, round: u32, rounds: u32, zero: u32".to_string();
        (0..self.params.len()).for_each(|at| _ = write!(head, ", p{at}: i32"));
        head.push_str(" }\n@group(0) @binding(0) var<uniform> run: Run;\n");
        let mut bindings = Vec::new();
        for (&source, buffer) in &self.buffers {
            for (name, window) in buffer.pieces() {
                bindings.push(Binding { source, window });
                let (number, item) = (bindings.len(), buffer.access.item());
                let _ = writeln!(
                    head,
                    "@group(0) @binding({number}) var<storage, read_write> {name}: array<{item}>;"
                );
            }
        }
        let source = |subgroups| format!("{head}{}", self.code(subgroups));
        let has_subgroups = self.exchanges && self.kernel.invocations >= WHOLE_SUBGROUPS;
        let shader = Shader { source: source(false), with_subgroups: has_subgroups.then(|| source(true)) };
        (shader, bindings, self.params.iter().map(|&dim| assemble::size(&dim.into())).collect())
    }

    /// All that follows the bindings.
    fn code(&self, subgroups: bool) -> String {
        let (invocations, mut code) = (self.kernel.invocations, self.globals.clone());
        let (inputs, lane, shuffle) = match subgroups {
            true => (SUBGROUP_INPUTS, SUBGROUP_LANE, SHUFFLE),
            false => ("@builtin(local_invocation_index) invocation: u32", "let lane = i32(invocation);", ""),
        };
        if self.exchanges {
            code.push_str(if subgroups { "\nvar<private> subgroup_lanes: i32;" } else { "" });
            let _ = write!(
                code,
                "\nvar<workgroup> exchanged: array<u32, {invocations}>;\n\
                 fn exchange(word: u32, lane: i32, step: i32) -> u32 {{\n{shuffle}{THROUGH_MEMORY}}}\n"
            );
        }
        let _ = write!(
            code,
            "\n@compute @workgroup_size({invocations})\n\
             fn {ENTRY}(@builtin(workgroup_id) workgroup_id: vec3<u32>, {inputs}) {{\n    \
             let group = i32(run.first + workgroup_id.x);\n    {lane}\n{}}}\n",
            self.blocks.concat()
        );
        // A function of the library calls only those after it.
        for function in LIBRARY.split("\n\n") {
            let name = function.split_once("fn ").and_then(|(_, rest)| rest.split_inclusive('(').next());
            if name.is_some_and(|name| code.contains(name)) {
                let _ = writeln!(code, "\n{}", function.trim_end());
            }
        }
        code
    }
}

const SUBGROUP_INPUTS: &str = "@builtin(subgroup_id) subgroup_number: u32,
        @builtin(subgroup_size) width: u32, @builtin(subgroup_invocation_id) invocation: u32";

const SUBGROUP_LANE: &str = "let lane = i32(subgroup_number * width + invocation);
    subgroup_lanes = i32(width);";

const SHUFFLE: &str = "    if step < subgroup_lanes { return subgroupShuffleXor(word, u32(step)); }\n";

const THROUGH_MEMORY: &str = "    workgroupBarrier();
    exchanged[lane] = word;
    workgroupBarrier();
    return exchanged[lane ^ step];
";
