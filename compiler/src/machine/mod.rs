//! Where a [`Machine`] comes from: this host, a built-in name, or a file.

pub mod builtin;
pub mod file;
pub mod gpus;
pub mod host;

use std::path::Path;

use tegula_data::suggest;
use tegula_ir::machine::Machine;

use crate::{Error, Result};

/// The default target of a plan that may run elsewhere.
pub const FOR_BUILDS: &str = "cpu8";

/// The target that stands for this machine.
pub const HERE: &str = "host";

/// The machine that `--target` names. This one comes without its GPUs.
pub fn resolve(target: &str) -> Result<Machine> {
    let path = Path::new(target);
    if let Some(machine) = builtin::named(target).or_else(|| (target == HERE).then(host::machine)) {
        return Ok(machine);
    }
    if path.extension().is_none() && !path.exists() {
        let known = suggest(target, builtin::NAMES);
        return Err(Error::data(format!("no built-in target or machine file is named `{target}`; {known}")));
    }
    let text =
        tegula_data::file::text(path, file::MOST_BYTES).map_err(|cause| Error::io("read", path, cause))?;
    // Reports and plans carry the name, and should not depend on the folder.
    let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Machine { name, ..file::parse(target, &text)? })
}
