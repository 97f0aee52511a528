//! Everything besides the source that decides what a plan is.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tegula_data::suggest;
use tegula_ir::graph::{Graph, Layout};
use tegula_ir::machine::Machine;
use tegula_ir::target::Isa;
use tegula_lang::Diagnostics;
use tegula_passes::schedule;

use crate::machine::{self, gpus, host};
use crate::profile::StepTime;
use crate::source::Source;
use crate::{Error, Result, isa};

/// How long the scheduler searches. Either way, a source and a target give one schedule everywhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    /// Quick enough for every edit.
    #[default]
    Normal,
    /// A longer search, for large graphs on several devices.
    High,
}

/// What the scheduler minimises, within the deadlines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Objective {
    /// The time of a run.
    #[default]
    Time,
    /// The memory that holds temporaries.
    Memory,
    /// The modelled energy of a run, on a target whose devices list `watts`.
    Energy,
}

/// Where kernels may be planned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Device {
    #[default]
    Auto,
    Cpu,
    Gpu,
}

impl From<Device> for tegula_runtime::Device {
    fn from(device: Device) -> tegula_runtime::Device {
        match device {
            Device::Auto => tegula_runtime::Device::Auto,
            Device::Cpu => tegula_runtime::Device::Cpu,
            Device::Gpu => tegula_runtime::Device::Gpu,
        }
    }
}

/// A built plan keeps these, so that a later version can build it again: fields are only ever added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub pipeline: Option<String>,
    pub dims: Vec<(String, i64)>,
    /// The shapes of input files, which set dims.
    pub input_shapes: Vec<(String, Vec<usize>)>,
    /// Definitions to give as further outputs.
    pub expose: Vec<String>,
    /// The names of inputs and outputs in source, each with the name that it has outside.
    pub names: Vec<(String, String)>,
    /// The symbolic axes of a model that each run sets, with their bounds.
    #[serde(skip)]
    pub per_run: Vec<(String, i64)>,
    pub pitched: Vec<String>,
    pub isas: Vec<String>,
    pub effort: Effort,
    pub objective: Objective,
    pub device: Device,
    pub no_fuse: bool,
    /// What `profile` held, once it has been read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub measured: Vec<StepTime>,
    /// A trace whose times replace the cost model's.
    #[serde(skip)]
    pub profile: Option<PathBuf>,
    /// A built-in name, or the path of a machine file.
    #[serde(skip)]
    pub target: Option<String>,
    /// Replaces the main file's `weights`.
    #[serde(skip)]
    pub weights: Option<PathBuf>,
    /// The most threads to compile on.
    #[serde(skip)]
    pub threads: Option<usize>,
}

impl Settings {
    pub fn front_end(&self) -> tegula_lang::Options {
        tegula_lang::Options {
            pipeline: self.pipeline.clone(),
            dims: self.dims.clone(),
            input_shapes: self.input_shapes.clone(),
            expose: self.expose.clone(),
        }
    }

    pub fn scheduler(&self) -> schedule::Options {
        schedule::Options {
            no_fuse: self.no_fuse,
            effort: match self.effort {
                Effort::Normal => schedule::Effort::Normal,
                Effort::High => schedule::Effort::High,
            },
            objective: match self.objective {
                Objective::Time => schedule::Objective::Time,
                Objective::Memory => schedule::Objective::Memory,
                Objective::Energy => schedule::Objective::Energy,
            },
            devices: match self.device {
                Device::Auto => schedule::Devices::Auto,
                Device::Cpu => schedule::Devices::Cpu,
                Device::Gpu => schedule::Devices::Gpu,
            },
            standby: false,
        }
    }

    /// The chosen pipeline's graph, with any warnings.
    pub fn elaborate(&self, source: &Source) -> Result<(Graph, Diagnostics)> {
        let (mut graph, warnings) = source.program.elaborate(&self.front_end()).map_err(Error::program)?;
        let names: HashMap<&str, &String> =
            self.names.iter().rev().map(|(own, outside)| (&**own, outside)).collect();
        let outside = |name: &str| names.get(name).map(|&outside| outside.clone());
        for &input in &graph.inputs {
            let name = &mut graph.values[input].name;
            *name = outside(name).map_or(name.clone(), Into::into);
        }
        graph.outputs.iter_mut().for_each(|name| *name = outside(name).unwrap_or(name.clone()));
        for name in &self.pitched {
            pitch(&mut graph, name)?;
        }
        Ok((graph, warnings))
    }

    /// The target, with a GPU if one is asked for.
    pub fn machine(&self) -> Result<Machine> {
        let target = self.target.as_deref().unwrap_or(machine::HERE);
        let mut machine = machine::resolve(target)?;
        if target == machine::HERE {
            gpus::add_own(&mut machine, self.device.into());
        }
        if self.device == Device::Gpu {
            gpus::ensure(&mut machine);
        }
        Ok(machine)
    }

    /// The instruction sets that were asked for, lowest first, or else `default`.
    pub fn isas_or(&self, architecture: &str, default: &[Isa]) -> Result<Vec<Isa>> {
        let mut isas =
            self.isas.iter().map(|name| isa::named(name, architecture)).collect::<Result<Vec<_>>>()?;
        if isas.is_empty() {
            isas.extend(default);
        }
        isas.sort();
        isas.dedup();
        Ok(isas)
    }

    /// The instruction set whose schedule is reported: the best that was asked for, or the target's.
    pub fn reported_isa(&self, machine: &Machine) -> Result<Isa> {
        let usual = if self.target.is_some() { isa::of_machine(machine) } else { host::isa() };
        Ok(self.isas_or(std::env::consts::ARCH, &[])?.pop().unwrap_or(usual))
    }
}

/// Lets the first axis of an input step by a number of elements that each run gives.
fn pitch(graph: &mut Graph, name: &str) -> Result<()> {
    const MOST_ELEMENTS: i64 = 1 << 30;
    let Some(&input) = graph.inputs.iter().find(|&&input| &*graph.values[input].name == name) else {
        let inputs = graph.inputs.iter().map(|&input| &graph.values[input].name);
        return Err(Error::usage(format!("no input is named `{name}`; {}", suggest(name, inputs))));
    };
    if graph.values[input].ty.shape.len() < 2 {
        return Err(Error::usage(format!("input `{name}` has no rows, so it cannot be pitched")));
    }
    if graph.values[input].layout == Layout::RowMajor {
        graph.values[input].layout =
            Layout::Pitched(graph.dims.given(&format!("{name}.pitch"), MOST_ELEMENTS));
    }
    Ok(())
}
