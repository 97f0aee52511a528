//! Opening the file that a command names, whether it is source or a plan.

use std::cell::LazyCell;
use std::time::{Duration, Instant};

use tegula_compiler::machine::{self, host};
use tegula_compiler::recipe::Recipe;
use tegula_compiler::settings::Settings;
use tegula_compiler::source::Source;
use tegula_compiler::unit::Unit;
use tegula_compiler::{Error, Planned, Result, isa};
use tegula_data::file;
use tegula_ir::target::Isa;
use tegula_runtime::Signature;

use crate::console;
use crate::inputs::Inputs;
use crate::options::Program;
use crate::plan_file::PlanFile;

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
    /// A plan may have any name.
    pub fn is_plan(&self) -> bool {
        self.file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("tgp"))
            || self.file.is_file()
                && file::map(&self.file).is_ok_and(|it| it.starts_with(&tegula_plan::MAGIC))
    }

    /// Parses the source or imports the model, and reads the inputs whose shapes may set its dims.
    pub fn parse(&self, settings: &mut Settings) -> Result<(Source, Inputs, Duration)> {
        let start = Instant::now();
        #[cfg(feature = "onnx")]
        if tegula_compiler::source::is_model(&self.file) {
            let (model, inputs) = super::import::open(self)?;
            let source = console::busy("importing", || model.source(settings, &inputs.tensors()))?;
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
            self.check_options(&plan, &signature).map_err(|error| error.within(self.file.display()))?;
            let inputs = Inputs::for_plan(self, &signature)?;
            return Ok(Opened { code: Code::Plan(plan), signature, inputs, elapsed: Duration::ZERO });
        }
        let machine = settings.machine()?;
        let (source, inputs, parsing) = self.parse(&mut settings)?;
        let start = Instant::now();
        let unit = console::busy("checking", || Unit::new(source, settings, machine))?;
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
        let planned = console::busy("scheduling", || unit.plan(isa))?;
        console::diagnostics(&planned.warnings);
        Ok(planned)
    }

    /// The first option that asks for something other than what a plan was compiled with.
    fn other_option(&self, plan: &PlanFile) -> Result<Option<&'static str>> {
        let options = &self.compile;
        let recipe = LazyCell::new(|| plan.recipe());
        let built = |holds: &dyn Fn(&Recipe) -> bool| recipe.as_ref().is_ok_and(holds);
        let target = options.target.as_ref().map(|_| self.settings().machine()).transpose()?;
        let differs = [
            ("--weights", options.weights.is_some()),
            ("--per-run", !options.per_run.is_empty()),
            ("--profile", options.profile.is_some()),
            (
                "--target",
                target.is_some_and(|asked| !built(&|it| it.machine.1 == machine::file::print(&asked))),
            ),
            ("--effort", options.effort.is_some_and(|asked| !built(&|it| it.settings.effort == asked))),
            (
                "--objective",
                options.objective.is_some_and(|asked| !built(&|it| it.settings.objective == asked)),
            ),
            ("--no-fuse", options.no_fuse && !built(&|it| it.settings.no_fuse)),
        ];
        Ok(differs.into_iter().find_map(|(option, differs)| differs.then_some(option)))
    }

    /// Refuses the options that would need a plan to be compiled again.
    fn check_options(&self, plan: &PlanFile, signature: &Signature) -> Result<()> {
        let options = &self.compile;
        if let Some(option) = self.other_option(plan)? {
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
