//! `tg devices`

use serde_json::{Value, json};
use tegula_compiler::machine::gpus::{self, Found};
use tegula_compiler::machine::{builtin, host};
use tegula_compiler::{Result, isa};
use tegula_ir::machine::{Device, GpuLimits};
use tegula_ir::schedule::Bytes;

use crate::console;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tg devices\n  tg devices --json")]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let mut machine = host::machine();
    let found = gpus::add_own(&mut machine, tegula_runtime::Device::Gpu);
    let gpus: Vec<_> = found.iter().map(|gpu| (&machine.devices[gpu.id], gpu)).collect();
    let (cpu, model) = (&machine.devices[machine.host_cpu()], host::model());
    let levels = isa::levels(std::env::consts::ARCH)?.iter().filter(|&&level| level <= host::isa());
    let isas: Vec<&str> = levels.map(|&level| isa::name(level)).collect();
    if args.json {
        let cpu = json!({
            "name": cpu.name, "kind": cpu.kind, "model": model, "workers": cpu.workers,
            "isas": isas, "vector_bits": cpu.vector_bits, "cache_bytes": cpu.cache_bytes,
        });
        return console::print_json(&[cpu].into_iter().chain(gpus.iter().map(gpu_json)).collect::<Vec<_>>());
    }
    let [first, second, third] = cpu.cache_bytes.map(Bytes);
    let mut lines = vec![
        format!("{}: {model}", cpu.name),
        format!("  workers   {}", cpu.workers),
        format!("  code      {} ({}-bit vectors)", isas.join(", "), cpu.vector_bits),
        format!("  caches    {first} and {second} for each core, {third} shared"),
    ];
    lines.extend(gpus.iter().map(gpu_text));
    lines.extend(gpus.is_empty().then(|| "\nNo GPU adapter was found.".to_owned()));
    lines.push(format!("\nBuilt-in targets: {}\n", builtin::NAMES.join(", ")));
    console::print(lines.join("\n"))
}

fn gpu_json(&(device, gpu): &(&Device, &Found)) -> Value {
    let GpuLimits { bindings, binding_bytes, buffer_bytes, workgroup_bytes, invocations, workgroups } =
        device.limits;
    json!({
        "name": device.name, "kind": device.kind, "model": gpu.model, "type": gpu.class, "driver": gpu.driver,
        "software": gpu.is_software(), "features": device.features,
        "limits": {
            "bindings": bindings, "binding_bytes": binding_bytes, "buffer_bytes": buffer_bytes,
            "workgroup_bytes": workgroup_bytes, "invocations": invocations, "workgroups": workgroups,
        },
    })
}

fn gpu_text(&(device, gpu): &(&Device, &Found)) -> String {
    let GpuLimits { bindings, invocations, .. } = device.limits;
    let [binding, buffer, workgroup] =
        [device.limits.binding_bytes, device.limits.buffer_bytes, device.limits.workgroup_bytes].map(Bytes);
    let only = if gpu.is_software() { ", so only `--device gpu` uses it" } else { "" };
    let lines = [
        format!("\n{}: {}", device.name, gpu.model),
        format!("  type      {}{only}", gpu.class),
        format!("  driver    {}", gpu.driver),
        format!(
            "  features  {}",
            if device.features.is_empty() { "none".into() } else { device.features.join(", ") }
        ),
        format!("  memory    {bindings} bindings of {binding}, in buffers of {buffer}"),
        format!("  groups    {invocations} invocations, which share {workgroup}"),
    ];
    lines.join("\n")
}
