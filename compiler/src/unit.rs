//! One pipeline on its way from source to the bytes of a plan.

use std::collections::HashSet;

use tegula_backends::assemble;
use tegula_data::Shared;
use tegula_ir::graph::{Graph, Weight};
use tegula_ir::machine::Machine;
use tegula_ir::target::Isa;
use tegula_lang::{Diagnostic, Diagnostics};
use tegula_plan::{Contents, WeightData, Written};
use tegula_runtime::Signature;

use crate::Result;
use crate::machine::host;
use crate::passes::{Planned, guarded, verify};
use crate::settings::Settings;
use crate::source::Source;
use crate::{profile, recipe, weights};

/// A pipeline that the front end has accepted, and the machine to plan it for.
pub struct Unit {
    pub source: Source,
    pub settings: Settings,
    pub machine: Machine,
    pub graph: Graph,
    pub warnings: Diagnostics,
}

/// What will become of a plan.
pub enum Purpose {
    /// It runs in this process and is then dropped, so its weights are lent to it and not copied.
    Run,
    /// It may be saved, so it holds its sources and no path of this machine.
    Keep {
        /// The name of a file to hold its weights, which are otherwise embedded.
        beside: Option<String>,
    },
}

pub struct Package {
    pub written: Written,
    /// One for each instruction set.
    pub planned: Vec<Planned>,
}

impl Unit {
    pub fn new(source: Source, mut settings: Settings, mut machine: Machine) -> Result<Unit> {
        if let Some(path) = &settings.profile {
            settings.measured = profile::read(path)?;
        }
        machine.profile = settings.measured.iter().map(Into::into).collect();
        let (graph, warnings) = guarded(|| {
            let (graph, warnings) = settings.elaborate(&source)?;
            verify("elaboration", || graph.verify())?;
            Ok((graph, warnings))
        })?;
        Ok(Unit { source, settings, machine, graph, warnings })
    }

    pub fn signature(&self) -> Signature {
        tegula_runtime::internal::signature(&assemble::signature(&self.graph))
    }

    pub fn load_weights(&self) -> Result<Vec<Shared>> {
        weights::load(&self.source, &self.graph, self.settings.weights.as_deref())
    }

    pub fn plan(&self, isa: Isa) -> Result<Planned> {
        guarded(|| crate::plan(self.graph.clone(), self.machine.clone(), isa, &self.settings.scheduler()))
    }

    /// Compiles for each of `isas`, of which there is at least one.
    pub fn package(&self, isas: &[Isa], weights: &[Shared], purpose: Purpose) -> Result<Package> {
        let mut planned = isas.iter().map(|&isa| self.plan(isa)).collect::<Result<Vec<_>>>()?;
        let write = if matches!(purpose, Purpose::Keep { .. }) {
            tegula_plan::write
        } else {
            tegula_plan::write_borrowing
        };
        let (recipe, beside) = match purpose {
            Purpose::Run => (Vec::new(), None),
            Purpose::Keep { beside } => {
                for Planned { graph, fallback, .. } in &mut planned {
                    let graphs = fallback.iter_mut().map(|fallback| &mut fallback.graph).chain([graph]);
                    for file in graphs.flat_map(|graph| &mut graph.sources) {
                        file.name = self.source.relative(file.name.as_ref());
                    }
                }
                (recipe::encode(self, isas)?, beside)
            }
        };
        let threads = self.settings.threads.unwrap_or_else(host::cores);
        let written = guarded(|| {
            let mut sections = Vec::new();
            for planned in &planned {
                sections.extend(planned.sections(&|planned| planned.generate(threads))?);
            }
            let weights = self.graph.weights.iter().zip(weights).map(|(weight, tensor)| WeightData {
                file: self.weight_file(weight),
                key: weight.key.clone(),
                elem: assemble::elem(tensor.elem),
                shape: tensor.shape.iter().map(|&extent| extent as u64).collect(),
                bytes: &tensor.bytes,
            });
            let signature = assemble::signature(&self.graph);
            Ok(write(&Contents { signature, sections, recipe, weights: weights.collect(), beside }))
        })?;
        Ok(Package { written, planned })
    }

    /// How a plan names the file that a weight came from.
    pub fn weight_file(&self, weight: &Weight) -> Option<String> {
        weight.file.as_ref().map(|file| self.source.relative(file.as_ref()))
    }
}

impl Package {
    /// The scheduler's warnings, each once however many instruction sets raised it.
    pub fn warnings(&self) -> Diagnostics {
        let mut all = self.planned[0].warnings.clone();
        let key = |warning: &Diagnostic| (warning.message.clone(), warning.span);
        let mut seen: HashSet<_> = all.list.iter().map(key).collect();
        let others = self.planned[1..].iter().flat_map(|planned| &planned.warnings.list);
        all.list.extend(others.filter(|warning| seen.insert(key(warning))).cloned());
        all
    }
}
