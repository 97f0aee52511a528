//! What a saved plan holds so that any later version can compile it again.

use serde::{Deserialize, Serialize};
use tegula_ir::target::Isa;

use crate::settings::Settings;
use crate::unit::Unit;
use crate::{Error, Result, isa, machine};

/// Stored as JSON. Fields are only ever added, each with a default.
#[derive(Serialize, Deserialize)]
pub struct Recipe {
    /// The version of Tegula that built the plan.
    compiler: String,
    /// Names and texts, the main file's first.
    files: Vec<(String, String)>,
    /// The target's name and its description.
    pub machine: (String, String),
    /// What `portable` means in `settings`.
    architecture: String,
    pub settings: Settings,
}

pub fn encode(unit: &Unit, isas: &[Isa]) -> Result<Vec<u8>> {
    let files = unit.source.files.iter();
    let recipe = Recipe {
        compiler: env!("CARGO_PKG_VERSION").to_owned(),
        files: files
            .map(|(path, text)| (unit.source.relative(path), String::from_utf8_lossy(text).into()))
            .collect(),
        machine: (unit.machine.name.clone(), machine::file::print(&unit.machine)),
        architecture: if isas.contains(&Isa::Sse42) { "x86_64" } else { "aarch64" }.to_owned(),
        settings: Settings {
            isas: isas.iter().map(|&isa| isa::name(isa).to_owned()).collect(),
            ..unit.settings.clone()
        },
    };
    serde_json::to_vec(&recipe).map_err(Error::internal)
}

impl Recipe {
    pub fn of(plan: &tegula_plan::File) -> Result<Recipe> {
        let recipe = serde_json::from_slice(plan.origin.recipe)
            .ok()
            .filter(|recipe: &Recipe| !recipe.files.is_empty());
        recipe.ok_or_else(|| Error::data("the plan does not hold the sources that it was built from"))
    }

    /// Whether this version would make the same plan of it.
    pub fn is_current(&self) -> bool {
        self.compiler == env!("CARGO_PKG_VERSION")
    }

    pub fn isas(&self) -> Result<Vec<Isa>> {
        self.settings.isas_or(&self.architecture, &[machine::host::isa()])
    }

    pub fn unit(&self) -> Result<Unit> {
        let source = crate::source::Source::load(self.files[0].0.as_ref(), &self.files)?;
        Unit::new(source, self.settings.clone(), machine::file::parse(&self.machine.0, &self.machine.1)?)
    }
}
