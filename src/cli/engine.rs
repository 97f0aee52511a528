//! A pipeline with its inputs, ready to run as native code or in the interpreter.

use std::time::{Duration, Instant};

use tegula_backends::assemble;
use tegula_compiler::settings::Device;
use tegula_compiler::unit::{Purpose, Unit};
use tegula_compiler::{Error, ErrorKind, Planned, Result};
use tegula_data::{Shared, copy};
use tegula_ir::interpret::Interpreter;
use tegula_ir::tensor::{Tensor, element_count};
use tegula_runtime::{Input, Instance, Output, Plan, Runtime};

use crate::buffer::Buffer;
use crate::console;
use crate::inputs::ir_elem;
use crate::options::{Execution, Program};
use crate::program::{Code, runnable};

pub trait Engine {
    /// Gives every input, in the signature's order, for the runs that follow.
    fn set_inputs(&mut self, inputs: Vec<Tensor>) -> Result<()>;

    /// Runs once, and then for as long as `again` says.
    fn run(&mut self, again: &mut dyn FnMut() -> bool) -> Result<()>;

    /// An output of the last run.
    fn output(&self, index: usize) -> Result<Tensor>;

    /// States are numbered as in the signature.
    fn state(&self, index: usize) -> Result<Tensor>;

    fn set_state(&mut self, index: usize, value: Tensor) -> Result<()>;

    fn native(&mut self) -> Option<&mut Native> {
        None
    }
}

/// Compiles if need be, and loads.
pub fn start<'a>(
    code: &'a mut Code,
    inputs: Vec<Tensor>,
    options: &Program,
    execution: &Execution,
) -> Result<Box<dyn Engine + 'a>> {
    let runtime = || execution.runtime(options);
    let mut unpacked = None;
    if let (Code::Plan(file), true) = (&*code, execution.interpret) {
        let (unit, weights) = file.unpack()?;
        (*code, unpacked) = (Code::Source(Box::new(unit)), Some(weights));
    }
    let mut native = match &*code {
        Code::Source(unit) if execution.interpret => {
            if super::ranks::group().is_some() && tegula_passes::collectives::is_distributed(&unit.graph) {
                return Err(Error::usage(
                    "the interpreter is always the only rank; leave out `mpirun` or --interpret",
                ));
            }
            return Interpreted::start(unit, unpacked.map_or_else(|| unit.load_weights(), Ok)?, inputs);
        }
        Code::Source(unit) => Native::compile(unit, &runtime(), inputs)?,
        Code::Plan(file) => {
            if options.compile.device == Device::Gpu && !file.is_for_gpu()? {
                let message = "it was planned without a GPU; give `--device gpu` to `tg build`";
                match execution.no_fallback {
                    true => return Err(file.fault(message)),
                    false => console::warning(file.fault(message)),
                }
            }
            let start = Instant::now();
            Native::new(file.load(&options.compile.isa)?, start, &runtime(), inputs)?
        }
    };
    execution.configure(&mut native.instance)?;
    Ok(Box::new(native))
}

pub struct Native {
    pub plan: Plan,
    pub instance: Instance,
    pub threads: usize,
    /// Present if it was compiled in this process.
    pub planned: Option<Planned>,
    /// From the graph to the bytes of a plan.
    pub compiling: Duration,
    /// From those bytes to an instance, with weights read and prepared.
    pub loading: Duration,
    inputs: Vec<(Buffer, Vec<usize>)>,
    outputs: Vec<Buffer>,
}

impl Native {
    pub fn compile(unit: &Unit, runtime: &Runtime, inputs: Vec<Tensor>) -> Result<Native> {
        let isa = runnable(&unit.settings)?;
        let start = Instant::now();
        let weights = unit.load_weights()?;
        let reading = start.elapsed();
        let mut package = console::busy("compiling", || unit.package(&[isa], &weights, Purpose::Run))?;
        let compiling = start.elapsed() - reading;
        console::diagnostics(&package.warnings());

        let start = Instant::now();
        let weights = weights.into_iter().map(|weight| weight.bytes);
        // SAFETY: the compiler has just made these bytes, for these weights, which are only ever read.
        let plan = unsafe { tegula_runtime::internal::load_lending(&package.written.plan, weights) }?;
        let native = Native::new(plan, start, runtime, inputs)?;
        Ok(Native { planned: package.planned.pop(), compiling, loading: reading + native.loading, ..native })
    }

    /// `start` is when the plan began to load.
    fn new(plan: Plan, start: Instant, runtime: &Runtime, inputs: Vec<Tensor>) -> Result<Native> {
        let instance = Instance::new(&plan, runtime)?;
        let mut native = Native {
            loading: start.elapsed(),
            plan,
            instance,
            threads: runtime.threads(),
            planned: None,
            compiling: Duration::ZERO,
            inputs: Vec::new(),
            outputs: Vec::new(),
        };
        if !super::ranks::is_server() {
            native.set_inputs(inputs)?;
        }
        Ok(native)
    }
}

/// Whether a warning is of something that has just changed, and so is printed at once.
pub fn is_news(warning: &tegula_runtime::Error) -> bool {
    use tegula_runtime::ErrorKind::{Device, Rank, Vote};
    matches!(warning.kind(), Device | Rank | Vote)
}

fn bind<'a>(plan: &Plan, inputs: &'a [(Buffer, Vec<usize>)]) -> Vec<Input<'a>> {
    let declared = plan.signature().inputs.iter();
    declared
        .zip(inputs)
        .map(|(input, (bytes, shape))| Input::from_bytes(input.elem, bytes).with_shape(shape))
        .collect()
}

pub fn copied(elem: tegula_runtime::Elem, shape: &[usize], from: &[u8]) -> Result<Tensor> {
    Ok(Tensor { elem: ir_elem(elem), shape: shape.to_vec(), bytes: copy(from)? })
}

impl Engine for Native {
    fn set_inputs(&mut self, inputs: Vec<Tensor>) -> Result<()> {
        let inputs = inputs.into_iter().map(|tensor| Ok((Buffer::copy_of(&tensor.bytes)?, tensor.shape)));
        self.inputs = inputs.collect::<Result<_>>()?;
        self.instance.resolve(&bind(&self.plan, &self.inputs))?;
        let outputs = self.plan.signature().outputs.iter().enumerate().map(|(index, output)| {
            Buffer::zeroed(element_count(self.instance.output_shape(index)) * output.elem.bytes())
        });
        self.outputs = outputs.collect::<Result<_>>()?;
        Ok(())
    }

    fn run(&mut self, again: &mut dyn FnMut() -> bool) -> Result<()> {
        let inputs = bind(&self.plan, &self.inputs);
        let declared = self.plan.signature().outputs.iter();
        let mut outputs: Vec<Output> = declared
            .zip(&mut self.outputs)
            .map(|(output, bytes)| Output::from_bytes(output.elem, bytes))
            .collect();
        loop {
            let outcome = self.instance.run(&inputs, &mut outputs);
            // A lost GPU or an outvoted copy is told of once, and not in the last run's warnings.
            self.instance.warnings().iter().filter(|warning| is_news(warning)).for_each(console::warning);
            outcome?;
            if !again() {
                return Ok(());
            }
        }
    }

    fn output(&self, index: usize) -> Result<Tensor> {
        copied(
            self.plan.signature().outputs[index].elem,
            self.instance.output_shape(index),
            &self.outputs[index],
        )
    }

    fn state(&self, index: usize) -> Result<Tensor> {
        let state = &self.plan.signature().states[index];
        copied(state.elem, &state.max_shape(), self.instance.state(&state.name)?.bytes())
    }

    fn set_state(&mut self, index: usize, value: Tensor) -> Result<()> {
        let (name, bytes) = (&self.plan.signature().states[index].name, Buffer::copy_of(&value.bytes)?);
        Ok(self.instance.set_state(name, Input::from_bytes(assemble::elem(value.elem), &bytes))?)
    }

    fn native(&mut self) -> Option<&mut Native> {
        Some(self)
    }
}

struct Interpreted<'a> {
    interpreter: Interpreter<'a>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

impl<'a> Interpreted<'a> {
    fn start(unit: &'a Unit, weights: Vec<Shared>, inputs: Vec<Tensor>) -> Result<Box<dyn Engine + 'a>> {
        let weights = weights.iter().map(Shared::copied).collect::<Result<_, _>>()?;
        let interpreter = Interpreter::new(&unit.graph, weights).map_err(failed)?;
        Ok(Box::new(Interpreted { interpreter, inputs, outputs: Vec::new() }))
    }
}

fn failed(error: tegula_ir::interpret::Error) -> Error {
    Error::new(ErrorKind::Run, error)
}

impl Engine for Interpreted<'_> {
    fn set_inputs(&mut self, inputs: Vec<Tensor>) -> Result<()> {
        self.inputs = inputs;
        Ok(())
    }

    fn run(&mut self, again: &mut dyn FnMut() -> bool) -> Result<()> {
        loop {
            self.outputs = self.interpreter.run(&self.inputs).map_err(failed)?;
            if !again() {
                return Ok(());
            }
        }
    }

    fn output(&self, index: usize) -> Result<Tensor> {
        Ok(self.outputs[index].clone())
    }

    fn state(&self, index: usize) -> Result<Tensor> {
        Ok(self.interpreter.state(index).clone())
    }

    fn set_state(&mut self, index: usize, value: Tensor) -> Result<()> {
        self.interpreter.set_state(index, value).map_err(failed)
    }
}
