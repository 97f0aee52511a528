//! The targets that go by a name. Their figures are typical of their class, and measure no one machine.

use tegula_ir::machine::Machine;

pub const NAMES: [&str; 5] = ["cpu1", "cpu8", "laptop", "server", "vehicle"];

const DESCRIPTIONS: [&str; NAMES.len()] = [
    include_str!("targets/cpu1.toml"),
    include_str!("targets/cpu8.toml"),
    include_str!("targets/laptop.toml"),
    include_str!("targets/server.toml"),
    include_str!("targets/vehicle.toml"),
];

pub fn named(name: &str) -> Option<Machine> {
    let at = NAMES.iter().position(|known| *known == name)?;
    Some(super::file::parse(name, DESCRIPTIONS[at]).expect("the built-in targets are valid"))
}
