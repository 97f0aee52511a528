//! Opening the file that a command names, whether it is source or a plan.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tegula_backends::assemble;
use tegula_ir::graph::Weight;
use tegula_ir::target::Isa;
use tegula_plan::Store;
use tegula_runtime::{Loader, Plan, Signature};

use crate::console;
use crate::inputs::Inputs;
use crate::options::Program;
use tegula_compiler::machine::host;
use tegula_compiler::recipe::Recipe;
use tegula_compiler::settings::{Device, Settings};
use tegula_compiler::source::Source;
use tegula_compiler::unit::Unit;
use tegula_compiler::{Error, Result};
use tegula_compiler::{Planned, isa};
use tegula_data::Shared;

pub struct Opened {
    pub code: Code,
    pub signature: Signature,
    pub inputs: Inputs,
    /// The time that the front end took.
    pub elapsed: Duration,
}

pub enum Code {
    Source(Box<Unit>),
    Plan(PlanFile),
}

/// The bytes of a `.tgp` file. Errors name it.
pub struct PlanFile {
    pub path: PathBuf,
    bytes: memmap2::Mmap,
}

impl PlanFile {
    pub fn open(path: &Path) -> Result<PlanFile> {
        // SAFETY: the map is only read, as plain data that is checked before use.
        let bytes = std::fs::File::open(path).and_then(|file| unsafe { memmap2::Mmap::map(&file) });
        Ok(PlanFile { path: path.to_owned(), bytes: bytes.map_err(|cause| Error::io("read", path, cause))? })
    }

    pub fn fault(&self, cause: impl std::fmt::Display) -> Error {
        Error::data(cause).within(self.path.display())
    }

    pub fn parse(&self) -> Result<tegula_plan::File<'_>> {
        tegula_plan::File::parse(&self.bytes).map_err(|cause| self.fault(cause))
    }

    pub fn program(&self) -> Result<tegula_plan::Program<'_>> {
        self.parse()?.program().map_err(|cause| self.fault(cause))
    }

    pub fn recipe(&self) -> Result<Recipe> {
        Recipe::of(&self.parse()?).map_err(|cause| self.fault(cause))
    }

    /// Whether it has steps on a GPU, or else was built to have all there that could go.
    pub fn is_for_gpu(&self) -> Result<bool> {
        let has_steps = self.program()?.sections.iter().any(|section| section.on_gpu);
        Ok(has_steps || self.recipe()?.settings.device == Device::Gpu)
    }

    /// The pipeline and the weights that it was built from, whatever its format.
    pub fn unpack(&self) -> Result<(Unit, Vec<Shared>)> {
        let (file, unit) = (self.parse()?, self.recipe()?.unit()?);
        let beside = match &file.origin.store {
            Store::Beside { name, .. } => Some(PlanFile::open(&self.path.with_file_name(name))?),
            Store::Embedded(_) => None,
        };
        if let Some(beside) = &beside {
            file.check_weights(&beside.bytes).map_err(|cause| beside.fault(cause))?;
        }
        let store = beside.as_ref().map(|beside| &beside.bytes[..]).or(file.weights).unwrap_or_default();
        let weight = |weight: &Weight| {
            let (declared, source_file) = (&unit.graph.values[weight.value].ty, unit.weight_file(weight));
            let wanted = (&weight.key, &source_file, assemble::elem(declared.elem));
            let held = file.origin.weights.iter().find(|held| (&held.key, &held.file, held.elem) == wanted);
            let held = held.and_then(|held| Some((&held.shape, held.span.of(store)?)));
            let (shape, bytes) =
                held.ok_or_else(|| self.fault(format!("the plan lacks the weight `{}`", weight.key)))?;
            Ok(Shared {
                elem: declared.elem,
                shape: shape.iter().map(|&n| n as usize).collect(),
                bytes: bytes.to_vec().into(),
            })
        };
        let weights = unit.graph.weights.iter().map(weight).collect::<Result<_>>()?;
        Ok((unit, weights))
    }

    /// Makes its code ready to run: the best of `isas`, or of all that it has.
    pub fn load(&self, isas: &[String]) -> Result<Plan> {
        let loader = match isas {
            [] => Loader::new(),
            _ => Loader::new()
                .isa(isa::name(runnable(&Settings { isas: isas.to_vec(), ..Settings::default() })?)),
        };
        // SAFETY: a plan is a program, and the user has asked to run this one.
        Ok(unsafe { loader.file(&self.path) }?)
    }
}

/// The best instruction set that the settings allow and this CPU has.
pub fn runnable(settings: &Settings) -> Result<Isa> {
    let asked = settings.isas_or(std::env::consts::ARCH, &[host::isa()])?;
    let levels = isa::levels(std::env::consts::ARCH)?;
    asked.into_iter().rfind(|isa| levels.contains(isa) && *isa <= host::isa()).ok_or_else(|| {
        let (asked, best) = (settings.isas.join(" or "), isa::name(host::isa()));
        Error::data(format!("this CPU cannot run {asked} code; the best that it has is {best}"))
    })
}

impl Program {
    pub fn is_plan(&self) -> bool {
        self.file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("tgp"))
    }

    /// Parses the source or imports the model, and reads the inputs whose shapes may set its dims.
    pub fn parse(&self, settings: &mut Settings) -> Result<(Source, Inputs, Duration)> {
        let start = Instant::now();
        #[cfg(feature = "onnx")]
        if tegula_compiler::source::is_model(&self.file) {
            let (model, inputs) = super::import::open(self)?;
            let source = model.source(settings, &inputs.tensors())?;
            return Ok((source, inputs, start.elapsed()));
        }
        let source = Source::open(&self.file, settings)?;
        let elapsed = start.elapsed();
        let inputs = Inputs::for_source(self, &source.program)?;
        settings.input_shapes = inputs.shapes();
        Ok((source, inputs, elapsed))
    }

    /// Runs the front end with these settings, or reads the plan's signature, and prints any warnings.
    pub fn open(&self, mut settings: Settings) -> Result<Opened> {
        if self.is_plan() {
            let plan = PlanFile::open(&self.file)?;
            let signature = tegula_runtime::internal::signature(&plan.program()?.signature);
            self.check_options(&signature).map_err(|error| error.within(self.file.display()))?;
            let inputs = Inputs::for_plan(self, &signature)?;
            return Ok(Opened { code: Code::Plan(plan), signature, inputs, elapsed: Duration::ZERO });
        }
        let machine = settings.machine()?;
        let (source, inputs, parsing) = self.parse(&mut settings)?;
        let start = Instant::now();
        let unit = Unit::new(source, settings, machine)?;
        let elapsed = parsing + start.elapsed();
        console::diagnostics(&unit.warnings);
        Ok(Opened { signature: unit.signature(), code: Code::Source(Box::new(unit)), inputs, elapsed })
    }

    /// The pipeline as the front end gives it, and the instruction set to report on. A plan's comes
    /// from the sources inside it.
    pub fn unit(&self) -> Result<(Unit, Isa)> {
        let settings = self.settings();
        match self.open(settings.clone())?.code {
            Code::Source(unit) => settings.reported_isa(&unit.machine).map(|isa| (*unit, isa)),
            Code::Plan(plan) => {
                let recipe = plan.recipe()?;
                if !recipe.is_current() {
                    console::warning(
                        "another version built this plan; shown is what `tg upgrade` would make of it",
                    );
                }
                let (unit, held) = (recipe.unit()?, recipe.isas()?);
                let asked = settings.isas_or(std::env::consts::ARCH, &held)?;
                let usable: Vec<Isa> = asked.into_iter().filter(|isa| held.contains(isa)).collect();
                let of_target = usable.iter().find(|&&isa| isa == isa::of_machine(&unit.machine));
                let isa =
                    of_target.or(usable.last()).ok_or_else(|| plan.fault("it has no code for that --isa"))?;
                Ok((unit, *isa))
            }
        }
    }

    /// The schedule to report, with its warnings printed.
    pub fn planned(&self) -> Result<Planned> {
        let (unit, isa) = self.unit()?;
        let planned = unit.plan(isa)?;
        console::diagnostics(&planned.warnings);
        Ok(planned)
    }

    /// Refuses the options that would need a plan to be compiled again.
    fn check_options(&self, signature: &Signature) -> Result<()> {
        let options = &self.compile;
        let given = [
            ("--weights", options.weights.is_some()),
            ("--per-run", !options.per_run.is_empty()),
            ("--target", options.target.is_some()),
            ("--effort", options.effort.is_some()),
            ("--objective", options.objective.is_some()),
            ("--profile", options.profile.is_some()),
            ("--no-fuse", options.no_fuse),
        ];
        if let Some((option, _)) = given.into_iter().find(|&(_, given)| given) {
            return Err(Error::usage(format!("a plan is already compiled; give {option} to `tg build`")));
        }
        if let Some(other) = options.pipeline.as_ref().filter(|&name| *name != signature.name) {
            return Err(Error::data(format!(
                "this plan is of the pipeline `{}`, not `{other}`",
                signature.name
            )));
        }
        for (name, value) in &options.dims {
            let Some(dim) = signature.dims.iter().find(|dim| dim.name == *name) else {
                let known = tegula_data::suggest(name, signature.dims.iter().map(|dim| &dim.name));
                return Err(Error::data(format!("no dim is named `{name}`; {known}")));
            };
            if dim.value as i64 != *value {
                return Err(Error::data(format!(
                    "this plan was built with {name}={}, not {value}",
                    dim.value
                )));
            }
        }
        Ok(())
    }
}
