//! The ways to run a program: the interpreter, and each instruction set, fused and unfused.

use std::cell::RefCell;
use std::fmt;
use std::sync::{Arc, LazyLock};

use tegula_backends::{assemble, cpu};
use tegula_compiler::{Planned, plan};
use tegula_ir::graph::{Body, Graph, Layout};
use tegula_ir::interpret::{self, Interpreter};
use tegula_ir::machine::{Device, Link, Machine, Memory};
use tegula_ir::scalar::{Elem, Scalar, cast};
use tegula_ir::strip;
use tegula_ir::target::Isa;
use tegula_ir::tensor::{Tensor, element_count};
use tegula_lang::Program;
use tegula_passes::schedule::{Devices, Objective, Options};
use tegula_plan::{Contents, WeightData};
use tegula_runtime::internal::{GpuFault, RehearseGpu};
use tegula_runtime::{ErrorKind, Input, Instance, Output, Plan, Runtime};

use crate::fenced;
use crate::guarded::{GARBAGE, Guarded};

/// What one run gave.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// The outputs, or the message of an assertion that failed.
    pub outputs: Result<Vec<Tensor>, String>,
    pub states: Vec<Tensor>,
}

/// A pipeline with its weights, and the inputs of each run of one instance.
pub struct Trial {
    pub graph: Graph,
    pub weights: Vec<Tensor>,
    pub runs: Vec<Vec<Tensor>>,
}

/// What a plan is made for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    Plain,
    /// Tiny caches, so that small tensors are cut into many tiles and blocks.
    Cramped,
    /// Tiny caches, the least memory, and inputs whose rows lie apart.
    Pitched,
    /// Two CPUs with a memory each, so slow that even small kernels are split between them.
    Split,
    /// A GPU with WebGPU's default limits, which takes all the kernels that it can.
    Gpu,
    /// The same with far smaller limits, so that small tensors meet them.
    SmallGpu,
    /// This seed decides which nodes stay on the CPU, whether the GPU has a memory of its own, and at
    /// which step it is lost, if at any.
    Mixed(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Path {
    pub isa: Isa,
    pub is_fused: bool,
    pub setting: Setting,
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}, {}, {:?}", self.isa, if self.is_fused { "fused" } else { "unfused" }, self.setting)
    }
}

impl Path {
    /// Each instruction set of this CPU, unfused and fused.
    pub fn all(setting: Setting) -> Vec<Path> {
        let levels = match tegula_compiler::machine::host::isa() {
            Isa::Aarch64 => vec![Isa::Aarch64],
            best => [Isa::Avx512, Isa::Avx2, Isa::Sse42].into_iter().filter(|&isa| isa <= best).collect(),
        };
        levels
            .into_iter()
            .flat_map(|isa| [false, true].map(|is_fused| Path { isa, is_fused, setting }))
            .collect()
    }

    /// Fused, for one of the settings with a GPU.
    pub fn on_gpu(setting: Setting) -> Path {
        Path { isa: tegula_compiler::machine::host::isa(), is_fused: true, setting }
    }

    pub fn has_gpu(self) -> bool {
        matches!(self.setting, Setting::Gpu | Setting::SmallGpu | Setting::Mixed(_))
    }

    /// Workers cost nothing to wake on it, so that even small kernels are shared among them.
    pub fn machine(self) -> Machine {
        let mut machine =
            if self.setting == Setting::Split { sluggish(2) } else { Machine::with_cpu("test", 4) };
        for device in machine.devices.values_mut() {
            (device.launch_ns, device.wake_ns, device.vector_bits) = (0, 0, self.isa.vector_bits());
            if matches!(self.setting, Setting::Cramped | Setting::Pitched) {
                device.cache_bytes = [2 << 10, 8 << 10, 32 << 10];
            }
        }
        if self.has_gpu() {
            let between =
                [machine.host(), machine.memories.push(Memory { name: "vram".into(), bytes: None })];
            let mut gpu = Device::new("gpu", "gpu", between[1]);
            if self.setting == Setting::SmallGpu {
                let limits = &mut gpu.limits;
                (limits.binding_bytes, limits.workgroup_bytes, limits.invocations) = (8 << 10, 2 << 10, 32);
            }
            if matches!(self.setting, Setting::Mixed(seed) if seed % 5 == 4) {
                gpu.memory = between[0];
            }
            machine.devices.push(gpu);
            machine.links.push(Link { between, gb_per_s: 10.0, latency_ns: 100, channels: 1 });
        }
        machine
    }

    pub fn options(self) -> Options {
        let mut options = Options { no_fuse: !self.is_fused, ..Options::default() };
        match self.setting {
            Setting::Pitched => options.objective = Objective::Memory,
            Setting::Gpu | Setting::SmallGpu | Setting::Mixed(_) => options.devices = Devices::Gpu,
            Setting::Plain | Setting::Cramped | Setting::Split => {}
        }
        options
    }
}

fn keep_some_on_cpu(body: &mut Body, dice: &mut fastrand::Rng) {
    for node in &mut body.nodes {
        if node.op.func().is_some() && dice.u8(..3) == 0 {
            Arc::make_mut(&mut node.attrs).on = Some(("cpu".into(), node.span));
        }
        node.op.bodies_mut().into_iter().for_each(|inner| keep_some_on_cpu(inner, dice));
    }
}

/// CPUs with a memory each, so slow that small kernels are long.
pub fn sluggish(count: usize) -> Machine {
    let mut machine = Machine::with_cpu("sluggish", 1);
    for at in 1..count {
        let between = [machine.host(), machine.memories.push(Memory { name: format!("m{at}"), bytes: None })];
        machine.devices.push(Device::new(&format!("cpu{at}"), "cpu", between[1]));
        machine.links.push(Link { between, gb_per_s: 10.0, latency_ns: 0, channels: 1 });
    }
    machine.devices.values_mut().for_each(|cpu| cpu.gflops = 1e-4);
    machine
}

/// The elements between the rows of a pitched input.
const ROW_GAP: usize = 3;

/// The bytes of an input, and its pitch if its rows are to lie apart.
pub fn laid_out(tensor: &Tensor, is_pitched: bool) -> (Vec<u8>, usize) {
    let row = element_count(tensor.shape.get(1..).unwrap_or_default());
    if !is_pitched || tensor.is_empty() {
        return (tensor.bytes.clone(), row);
    }
    let rows: Vec<_> = tensor.bytes.chunks(row * tensor.elem.bytes()).collect();
    (rows.join(&vec![GARBAGE; ROW_GAP * tensor.elem.bytes()][..]), row + ROW_GAP)
}

pub fn elaborate(text: &str, options: &tegula_lang::Options) -> Result<Graph, String> {
    let program =
        Program::load(&vec![("test.tg", text)], "test.tg".as_ref()).map_err(|errors| errors.to_string())?;
    let (graph, _warnings) = program.elaborate(options).map_err(|errors| errors.to_string())?;
    graph.verify()?;
    Ok(graph)
}

pub fn tensor(elem: Elem, shape: &[usize], values: impl IntoIterator<Item = impl Into<f64>>) -> Tensor {
    let (mut tensor, mut count) = (Tensor::zeros(elem, shape.to_vec()), 0);
    for value in values {
        tensor.set(count, cast(elem, Scalar::f64(value.into())));
        count += 1;
    }
    assert_eq!(count, tensor.len(), "the values must fill {shape:?}");
    tensor
}

pub fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.iter().map(|value| f64::from_bits(cast(Elem::F64, value).bits)).collect()
}

/// Generates and loads a plan's code, and shows each kernel's strips to `inspect`. Also gives the code of each
/// kernel of its schedule for a CPU alone.
pub fn load(
    planned: &Planned,
    weights: &[Tensor],
    inspect: impl Fn(&strip::Program),
) -> Result<(Plan, Vec<Vec<u8>>), tegula_compiler::Error> {
    let plain_code = RefCell::default();
    let sections = planned.sections(&|planned| {
        let mut code = Vec::new();
        for (_, kernel) in planned.kernels.iter() {
            let program = planned.lower(kernel)?;
            inspect(&program);
            code.push(cpu::compile(&program, planned.isa).unwrap());
        }
        if planned.fallback.is_none() {
            plain_code.replace(code.clone());
        }
        Ok(code)
    })?;
    let weights = planned.graph.weights.iter().zip(weights).map(|(weight, tensor)| WeightData {
        file: None,
        key: weight.key.clone(),
        elem: assemble::elem(tensor.elem),
        shape: tensor.shape.iter().map(|&extent| extent as u64).collect(),
        bytes: &tensor.bytes,
    });
    let contents = Contents {
        signature: assemble::signature(&planned.graph),
        sections,
        recipe: Vec::new(),
        weights: weights.collect(),
        beside: None,
    };
    // SAFETY: the compiler has just made these bytes.
    let plan = unsafe { Plan::from_bytes(&tegula_plan::write(&contents).plan) }?;
    Ok((plan, plain_code.take()))
}

impl Trial {
    pub fn interpret(&self) -> Result<Vec<Outcome>, String> {
        let mut interpreter =
            Interpreter::new(&self.graph, self.weights.clone()).map_err(|error| error.to_string())?;
        let run = |inputs: &Vec<Tensor>| {
            let outputs = match interpreter.run(inputs) {
                Ok(outputs) => Ok(outputs),
                Err(error @ interpret::Error::Assert { .. }) => Err(error.to_string()),
                Err(error) => return Err(error.to_string()),
            };
            Ok(Outcome {
                outputs,
                states: (0..self.graph.states.len()).map(|n| interpreter.state(n).clone()).collect(),
            })
        };
        self.runs.iter().map(run).collect()
    }

    /// Compiles, and runs on one thread, on three and between guard pages, which must give the same bits.
    /// Shows each kernel's strips to `inspect`.
    pub fn execute(&self, path: Path, inspect: impl Fn(&strip::Program)) -> Result<Vec<Outcome>, String> {
        let mut graph = self.graph.clone();
        for &input in graph.inputs.iter().filter(|_| path.setting == Setting::Pitched) {
            if graph.values[input].ty.shape.len() > 1 {
                graph.values[input].layout =
                    Layout::Pitched(graph.dims.given(&format!("{input}.pitch"), 1 << 30));
            }
        }
        let mut runtime = path.has_gpu().then(crate::adapter::runtime).flatten();
        if let Setting::Mixed(seed) = path.setting {
            let mut dice = fastrand::Rng::with_seed(seed);
            keep_some_on_cpu(&mut graph.main, &mut dice);
            let fault = [GpuFault::Loss, GpuFault::LossInTransfer][dice.usize(..2)](dice.u64(..12));
            if dice.bool() {
                runtime = crate::adapter::builder().map(|it| it.threads(3).rehearse(Some(fault)).build());
            }
        }
        let planned = || plan(graph, path.machine(), path.isa, &path.options());
        match runtime {
            Some(runtime) => self.execute_on_gpu(planned, &runtime),
            None => self.execute_as(planned, inspect),
        }
    }

    /// The CPU never stands in, but in a run that has lost its GPU to a rehearsal.
    fn execute_on_gpu(
        &self,
        planned: impl FnOnce() -> Result<Planned, tegula_compiler::Error>,
        runtime: &Runtime,
    ) -> Result<Vec<Outcome>, String> {
        let mut has_shaders = false;
        let plan = tegula_compiler::guarded(|| {
            let planned = planned()?;
            has_shaders = planned.kernels.on_gpu().len() > 0;
            load(&planned, &self.weights, |_| ())
        });
        let (plan, _) = plan.map_err(|error| error.to_string())?;
        let mut instance = Instance::new(&plan, runtime).map_err(|error| error.to_string())?;
        let run = |inputs: &Vec<Tensor>| {
            let outcome = self.run_once(&mut instance, inputs, true)?;
            let is_lost = instance.warnings().iter().any(|warning| warning.to_string().contains("was lost"));
            let is_idle = has_shaders && outcome.outputs.is_ok() && !instance.used_gpu() && !is_lost;
            if is_idle { Err("the GPU was not used".into()) } else { Ok(outcome) }
        };
        self.runs.iter().map(run).collect()
    }

    /// The same for any machine, with this CPU's best instruction set.
    pub fn execute_for(&self, machine: Machine, options: &Options) -> Result<Vec<Outcome>, String> {
        self.execute_as(
            || plan(self.graph.clone(), machine, tegula_compiler::machine::host::isa(), options),
            |_| (),
        )
    }

    fn execute_as(
        &self,
        planned: impl FnOnce() -> Result<Planned, tegula_compiler::Error>,
        inspect: impl Fn(&strip::Program),
    ) -> Result<Vec<Outcome>, String> {
        static RUNTIMES: LazyLock<[Runtime; 2]> =
            LazyLock::new(|| [1, 3].map(|n| Runtime::builder().threads(n).build()));
        let compiled = tegula_compiler::guarded(|| {
            let planned = planned()?;
            Ok((load(&planned, &self.weights, inspect)?, planned))
        });
        let ((plan, code), planned) = compiled.map_err(|error| error.to_string())?;
        let alone = self.run(&plan, &RUNTIMES[0], true)?;
        let is_same = |other: Vec<Outcome>| {
            let mut runs = alone.iter().zip(other);
            runs.all(|(a, b)| a.states == b.states && a.outputs.as_ref().ok() == b.outputs.as_ref().ok())
        };
        if !is_same(self.run(&plan, &RUNTIMES[1], false)?) {
            return Err("one thread and three give different bits".into());
        }
        let plain = planned.fallback.as_deref().unwrap_or(&planned);
        let is_same_fenced = |above: bool| is_same(fenced::run(self, plain, &code, above));
        if fenced::can_run(plain) && !(is_same_fenced(true) && is_same_fenced(false)) {
            return Err("garbage beside the buffers changes the bits".into());
        }
        Ok(alone)
    }

    fn run(&self, plan: &Plan, runtime: &Runtime, is_guarded_above: bool) -> Result<Vec<Outcome>, String> {
        let mut instance = Instance::new(plan, runtime).map_err(|error| error.to_string())?;
        self.runs.iter().map(|inputs| self.run_once(&mut instance, inputs, is_guarded_above)).collect()
    }

    fn run_once(
        &self,
        instance: &mut Instance,
        tensors: &[Tensor],
        is_guarded_above: bool,
    ) -> Result<Outcome, String> {
        let graph = &self.graph;
        let declared = &instance.plan().signature().inputs;
        let rows: Vec<_> =
            tensors.iter().zip(declared).map(|(tensor, input)| laid_out(tensor, input.pitched)).collect();
        let given: Vec<_> = rows.iter().map(|(bytes, _)| Guarded::holding(bytes, is_guarded_above)).collect();
        let input = |n: usize| {
            let input = Input::from_bytes(assemble::elem(tensors[n].elem), given[n].bytes());
            input.with_shape(&tensors[n].shape).with_pitch(rows[n].1)
        };
        let inputs: Vec<_> = (0..tensors.len()).map(input).collect();
        instance.resolve(&inputs).map_err(|error| error.to_string())?;

        let elem = |n: usize| graph.values[graph.main.results[n]].ty.elem;
        let shapes: Vec<_> = (0..graph.outputs.len()).map(|n| instance.output_shape(n).to_vec()).collect();
        let room = |(n, shape): (usize, &Vec<usize>)| {
            Guarded::new(element_count(shape) * elem(n).bytes(), is_guarded_above)
        };
        let mut taken: Vec<_> = shapes.iter().enumerate().map(room).collect();
        let outputs = taken
            .iter_mut()
            .enumerate()
            .map(|(n, memory)| Output::from_bytes(assemble::elem(elem(n)), memory.bytes_mut()));
        let result = instance.run(&inputs, &mut outputs.collect::<Vec<_>>());

        if !given.iter().chain(&taken).all(Guarded::is_intact) {
            return Err("a byte outside a buffer was written".into());
        }
        if given.iter().zip(&rows).any(|(memory, (bytes, _))| memory.bytes() != bytes) {
            return Err("an input was written".into());
        }
        let output = |(n, shape)| Tensor { elem: elem(n), shape, bytes: Guarded::bytes(&taken[n]).to_vec() };
        let outputs = match result {
            Ok(()) => Ok(shapes.into_iter().enumerate().map(output).collect()),
            Err(error) if error.kind() == ErrorKind::Assert => Err(error.to_string()),
            Err(error) => return Err(error.to_string()),
        };
        let states = graph.states.iter().map(|state| {
            let found = instance.state(&state.name).unwrap();
            Tensor {
                elem: graph.values[state.value].ty.elem,
                shape: found.shape().to_vec(),
                bytes: found.bytes().to_vec(),
            }
        });
        Ok(Outcome { outputs, states: states.collect() })
    }

    /// Hands `check` the name of each path, the interpreter first, and what the runs gave there.
    pub fn on_every_path(&self, check: impl Fn(&str, &[Outcome])) {
        let name = &self.graph.name;
        check(&format!("{name}, interpreted"), &self.interpret().unwrap());
        let cramped = Path::all(Setting::Cramped).into_iter().filter(|path| path.is_fused).take(1);
        let gpu = crate::adapter::is_software().then(|| Path::on_gpu(Setting::Gpu));
        for path in Path::all(Setting::Plain).into_iter().chain(cramped).chain(gpu) {
            let outcomes =
                self.execute(path, |_| ()).unwrap_or_else(|fault| panic!("{name}, {path}: {fault}"));
            check(&format!("{name}, {path}"), &outcomes);
        }
    }
}

/// Panics unless each number is the expected one, within `tolerance` of its magnitude plus one.
pub fn assert_near(context: &str, found: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len(), "{context}: the number of elements");
    for (at, (&a, &b)) in found.iter().zip(expected).enumerate() {
        let is_near = a == b
            || (a.is_nan() && b.is_nan())
            || (b.is_finite() && (a - b).abs() <= tolerance * (1.0 + b.abs()));
        assert!(is_near, "{context}: element {at} is {a}, and should be {b}");
    }
}
