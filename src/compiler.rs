//! The compiler as other crates see it.

use std::env;
use std::path::{Path, PathBuf};

use tegula_compiler::machine::{self, host};
use tegula_compiler::settings::{self, Settings};
use tegula_compiler::source::Source;
use tegula_compiler::unit::{Package, Purpose, Unit};
use tegula_compiler::{self as inner, Planned, isa, weights};
use tegula_data::staged::Staged;
use tegula_ir::target::Isa;
use tegula_runtime::{Device, Plan};

use crate::{Effort, Error, Objective, bindings};

/// Options for compiling a pipeline. Mistakes in them are reported when it is compiled.
///
/// ```no_run
/// // In build.rs:
/// tegula::Compiler::new().dim("H", 1080).dim("W", 1920).build("edges.tg")?;
/// # Ok::<(), tegula::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Compiler {
    settings: Settings,
}

impl Compiler {
    /// A compiler with every option at its default.
    pub fn new() -> Compiler {
        Compiler::default()
    }

    /// Sets a fixed dim, or the bound of a per-run dim.
    pub fn dim(mut self, name: &str, value: usize) -> Compiler {
        set(&mut self.settings.dims, name, value);
        self
    }

    /// Lets each run set a symbolic axis of an ONNX model, up to a bound. A source declares that itself.
    pub fn per_run(mut self, name: &str, bound: usize) -> Compiler {
        set(&mut self.settings.per_run, name, bound);
        self
    }

    /// Chooses among the pipelines of a file that has several.
    pub fn pipeline(mut self, name: &str) -> Compiler {
        self.settings.pipeline = Some(name.to_owned());
        self
    }

    /// Reads weights from this safetensors file, in place of the one that the source names.
    pub fn weights(mut self, path: impl Into<PathBuf>) -> Compiler {
        self.settings.weights = Some(path.into());
        self
    }

    /// Plans for a built-in machine, such as `cpu8` or `laptop`, or for the one that a `.toml` file
    /// describes. The plan still runs on any number of threads.
    ///
    /// The default is `cpu8` for [`Compiler::build`], and otherwise this machine.
    pub fn target(mut self, name_or_path: &str) -> Compiler {
        self.settings.target = Some(name_or_path.to_owned());
        self
    }

    /// Adds an instruction set to generate: `portable`, `avx2`, `avx512` or `aarch64`.
    ///
    /// With none, [`Compiler::build`] generates every level of the architecture that Cargo is
    /// building for, and the other methods generate this CPU's.
    pub fn isa(mut self, name: &str) -> Compiler {
        self.settings.isas.push(name.to_owned());
        self
    }

    /// Lets the rows of an input lie apart, as in a padded frame or a crop of a larger image. Each
    /// run then gives the number of elements from the start of one row to the next.
    pub fn pitched(mut self, input: &str) -> Compiler {
        self.settings.pitched.push(input.to_owned());
        self
    }

    /// Says where kernels go. By default that is wherever the target runs them soonest.
    ///
    /// [`Device::Gpu`] puts on a GPU all that can run there, and adds one to a target that has none. A
    /// plan that uses a GPU also holds a schedule for the CPU alone, to fall back on.
    ///
    /// ```
    /// let source = "pipeline double(x: f32[4096]) -> (y: f32[4096]) { let y = x + x; }";
    /// let compiler = tegula::Compiler::new().target("cpu8").device(tegula::Device::Gpu);
    /// assert!(compiler.compile_source("double.tg", source)?.schedule().contains("host->vram"));
    /// # Ok::<(), tegula::Error>(())
    /// ```
    pub fn device(mut self, device: Device) -> Compiler {
        self.settings.device = match device {
            Device::Cpu => settings::Device::Cpu,
            Device::Gpu => settings::Device::Gpu,
            _ => settings::Device::Auto,
        };
        self
    }

    /// Sets how long the scheduler searches.
    pub fn effort(mut self, effort: Effort) -> Compiler {
        self.settings.effort = match effort {
            Effort::Normal => settings::Effort::Normal,
            Effort::High => settings::Effort::High,
        };
        self
    }

    /// Sets what the scheduler minimises.
    pub fn objective(mut self, objective: Objective) -> Compiler {
        self.settings.objective = match objective {
            Objective::Time => settings::Objective::Time,
            Objective::Memory => settings::Objective::Memory,
            Objective::Energy => settings::Objective::Energy,
        };
        self
    }

    /// Schedules by the times in a trace that `tg run --trace` or `tg stream --trace` wrote for the same
    /// pipeline, in place of the cost model's and those of `@cost`.
    pub fn profile(mut self, trace: impl Into<PathBuf>) -> Compiler {
        self.settings.profile = Some(trace.into());
        self
    }

    /// Compiles a `.tg` file or an `.onnx` model, whose symbolic axes are its dims.
    pub fn compile_file(&self, path: impl AsRef<Path>) -> Result<Compiled, Error> {
        let mut compiler = self.clone();
        let source = Source::open(path.as_ref(), &mut compiler.settings);
        source.and_then(|source| compiler.compile(source)).map_err(Error)
    }

    /// Compiles `text` as if it were the file at `path`, which need not exist. Messages name that
    /// path, and imports and weights are found relative to it.
    pub fn compile_source(&self, path: impl AsRef<Path>, text: &str) -> Result<Compiled, Error> {
        if !self.settings.per_run.is_empty() {
            let message = "`per_run` is for a model; in source, declare `dim NAME <= BOUND;`";
            return Err(Error(inner::Error::usage(message)));
        }
        Source::from_text(path.as_ref(), text).and_then(|source| self.compile(source)).map_err(Error)
    }

    /// For a build script: compiles a file into Cargo's `OUT_DIR`, with typed bindings that
    /// `tegula_runtime::include_plan!` brings in under the file's name without its extension.
    ///
    /// Cargo is told of every file that was read, and shows any warnings.
    pub fn build(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.build_as(&path, &path.as_ref().file_stem().unwrap_or_default().to_string_lossy())
    }

    /// The same under another name, for building one file more than once. The module is named likewise,
    /// with `_` for anything but a letter or a digit.
    pub fn build_as(&self, path: impl AsRef<Path>, name: &str) -> Result<(), Error> {
        self.build_for_cargo(path.as_ref(), name).map_err(Error)
    }

    fn build_for_cargo(&self, path: &Path, name: &str) -> inner::Result<()> {
        let variable = |name| {
            env::var_os(name).ok_or_else(|| {
                inner::Error::usage(format!("`build` is for build scripts, and {name} is not set"))
            })
        };
        let (folder, architecture) =
            (PathBuf::from(variable("OUT_DIR")?), variable("CARGO_CFG_TARGET_ARCH")?);
        let architecture = architecture.to_string_lossy();
        let isas = self.settings.isas_or(&architecture, isa::levels(&architecture)?)?;

        let target = self.settings.target.as_deref().unwrap_or(machine::FOR_BUILDS);
        let machine = Settings { target: Some(target.to_owned()), ..self.settings.clone() }.machine()?;
        let mut settings = self.settings.clone();
        let source = Source::open(path, &mut settings)?;
        // Bindings are code, so they take a model's legal names and not its own.
        settings.names.clear();
        let unit = Unit::new(source, settings, machine)?;
        let compiled = Compiled::new(&unit, &isas, isas[0])?;

        let mut read: Vec<&Path> = unit.source.files.iter().map(|(path, _)| path.as_path()).collect();
        read.extend(unit.source.data_files.iter().map(PathBuf::as_path));
        let replacement = unit.settings.weights.as_deref();
        read.extend(
            unit.graph.weights.iter().filter_map(|weight| weights::file(&unit.graph, weight, replacement)),
        );
        read.extend(Some(Path::new(target)).filter(|target| target.is_file()));
        read.extend(unit.settings.profile.as_deref());
        read.dedup();
        read.iter().for_each(|path| println!("cargo::rerun-if-changed={}", path.display()));
        compiled.warnings().lines().for_each(|line| println!("cargo::warning={line}"));

        let (module, mut staged) = (bindings::module(name, &unit.signature()), Staged::default());
        for (extension, bytes) in [("tgp", compiled.bytes()), ("rs", module.as_bytes())] {
            staged.write(&folder.join(format!("{name}.{extension}")), |to| to.write_all(bytes))?;
        }
        Ok(staged.commit()?)
    }

    fn compile(&self, source: Source) -> inner::Result<Compiled> {
        let unit = Unit::new(source, self.settings.clone(), self.settings.machine()?)?;
        let reported = self.settings.reported_isa(&unit.machine)?;
        Compiled::new(&unit, &self.settings.isas_or(env::consts::ARCH, &[host::isa(), reported])?, reported)
    }
}

fn set(sizes: &mut Vec<(String, i64)>, name: &str, value: usize) {
    sizes.retain(|(earlier, _)| earlier != name);
    sizes.push((name.to_owned(), value.try_into().unwrap_or(i64::MAX)));
}

/// A compiled pipeline, ready to load or to save.
pub struct Compiled {
    bytes: Vec<u8>,
    reported: Planned,
    warnings: String,
}

impl Compiled {
    /// `reported` is one of `isas`.
    fn new(unit: &Unit, isas: &[Isa], reported: Isa) -> inner::Result<Compiled> {
        let package = unit.package(isas, &unit.load_weights()?, Purpose::Keep { beside: None })?;
        let mut warnings = unit.warnings.clone();
        warnings.list.extend(package.warnings().list);
        let Package { written, mut planned } = package;
        let reported = planned.swap_remove(isas.iter().position(|&isa| isa == reported).unwrap_or(0));
        Ok(Compiled { bytes: written.plan, reported, warnings: warnings.to_string() })
    }

    /// Makes the plan ready to run. Fails if it has no code for this CPU.
    pub fn load(&self) -> Result<Plan, Error> {
        // SAFETY: these bytes came from the compiler in this process, and cannot have been changed.
        unsafe { Plan::from_bytes(&self.bytes) }.map_err(|error| Error(error.into()))
    }

    /// The contents of a `.tgp` file, weights included.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The steps of a run and the reasons for them, as `tg schedule` prints them. With a
    /// [target](Compiler::target) it is the same on every machine, so a test can snapshot it.
    ///
    /// ```
    /// let source = "pipeline double(x: f32[4096]) -> (y: f32[4096]) { let y = x + x; }";
    /// let compiled = tegula::Compiler::new().target("laptop").compile_source("double.tg", source)?;
    /// assert!(compiled.schedule().contains("double"));
    /// # Ok::<(), tegula::Error>(())
    /// ```
    pub fn schedule(&self) -> String {
        self.reported.report().text()
    }

    /// The compiler's warnings as it would print them, or the empty string.
    pub fn warnings(&self) -> &str {
        &self.warnings
    }
}

impl std::fmt::Debug for Compiled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Compiled").field("pipeline", &self.reported.graph.name).finish_non_exhaustive()
    }
}
