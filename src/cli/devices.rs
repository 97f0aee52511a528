//! `tg devices`

use serde_json::json;

use super::console;
use crate::Result;
use crate::compiler::isa;
use crate::machine::{builtin, host};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let machine = host::machine();
    let (cpu, model) = (&machine.devices[machine.host_cpu()], host::model());
    let levels = isa::levels(std::env::consts::ARCH)?.iter().filter(|&&level| level <= host::isa());
    let isas: Vec<&str> = levels.map(|&level| isa::name(level)).collect();
    if args.json {
        return console::print_json(&json!([{
            "name": cpu.name, "kind": cpu.kind, "model": model, "workers": cpu.workers,
            "isas": isas, "vector_bits": cpu.vector_bits, "cache_bytes": cpu.cache_bytes,
        }]));
    }
    let [first, second, third] = cpu.cache_bytes.map(console::bytes);
    let lines = [
        format!("{}: {model}", cpu.name),
        format!("  workers   {}", cpu.workers),
        format!("  code      {} ({}-bit vectors)", isas.join(", "), cpu.vector_bits),
        format!("  caches    {first} and {second} for each core, {third} shared"),
        format!("\nBuilt-in targets: {}\n", builtin::NAMES.join(", ")),
    ];
    console::print(lines.join("\n"))
}
