//! A `.tgp` file that a command names.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use tegula_backends::assemble;
use tegula_compiler::recipe::Recipe;
use tegula_compiler::settings::{Device, Settings};
use tegula_compiler::unit::Unit;
use tegula_compiler::{Error, Result, isa};
use tegula_data::{Bytes, Shared, file};
use tegula_ir::graph::Weight;
use tegula_plan::Store;
use tegula_runtime::{Loader, Plan};

use crate::program::runnable;

/// The bytes of a `.tgp` file. Errors name it.
pub struct PlanFile {
    path: PathBuf,
    bytes: Bytes,
}

impl PlanFile {
    pub fn open(path: &Path) -> Result<PlanFile> {
        let bytes = file::map(path).map_err(|cause| Error::io("read", path, cause))?;
        Ok(PlanFile { path: path.to_owned(), bytes })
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

    /// The bytes of all its weights, whether they are inside it or beside it.
    fn store(&self, file: &tegula_plan::File) -> Result<Bytes> {
        let Store::Beside { name, .. } = &file.origin.store else {
            return Ok(self.bytes.slice_ref(file.weights.unwrap_or_default()));
        };
        let beside = PlanFile::open(&self.path.with_file_name(name))?;
        file.check_weights(&beside.bytes).map_err(|cause| beside.fault(cause))?;
        Ok(beside.bytes)
    }

    /// Makes a loader's checks on every section, whichever of them this machine could run.
    pub fn check(&self) -> Result<()> {
        let (file, program) = (self.parse()?, self.program()?);
        for section in &program.sections {
            let kernels = file.schedule(&program, section).and_then(|schedule| schedule.gpu_kernels());
            kernels.map_err(|cause| self.fault(cause))?;
        }
        self.store(&file).map(drop)
    }

    /// The pipeline and the weights that it was built from, whatever its format.
    pub fn unpack(&self) -> Result<(Unit, Vec<Shared>)> {
        let (file, unit) = (self.parse()?, self.recipe()?.unit()?);
        let store = self.store(&file)?;
        let held = file.origin.weights.iter().map(|held| ((&*held.key, held.file.clone(), held.elem), held));
        let held: HashMap<_, _> = held.collect();
        let weight = |weight: &Weight| {
            let elem = unit.graph.values[weight.value].ty.elem;
            let held = held.get(&(&*weight.key, unit.weight_file(weight), assemble::elem(elem)));
            let held = held.and_then(|held| Some((&held.shape, held.span.of(&store)?)));
            let (shape, bytes) =
                held.ok_or_else(|| self.fault(format!("the plan lacks the weight `{}`", weight.key)))?;
            Ok(Shared {
                elem,
                shape: shape.iter().map(|&n| n as usize).collect(),
                bytes: store.slice_ref(bytes),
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
