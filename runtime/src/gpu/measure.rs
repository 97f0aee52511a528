//! Measures a GPU, with plain shaders that owe nothing to the compiler.

use std::time::{Duration, Instant};

use super::arena::{Place, WORKING};
use super::commands::{Commands, Work};
use crate::error::Result;
use crate::runtime::Runtime;

/// As in the shaders: the bytes that a workgroup copies, and the operations of one that multiplies and adds.
const GROUP_BYTES: u64 = 256 * 16;
const GROUP_FLOPS: u64 = 256 * 256 * 8 * 4 * 2;

/// What a GPU does in a nanosecond, and what its least efforts take.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct GpuRates {
    pub gflops: f64,
    /// Bytes read plus bytes written.
    pub gb_per_s: f64,
    pub launch_ns: f64,
    /// From the application's memory to the GPU's, or back.
    pub link_gb_per_s: f64,
    pub latency_ns: f64,
}

/// Measures the `index`-th of a runtime's GPUs, for about `budget`, on buffers of `bytes`.
pub fn measure_gpu(runtime: &Runtime, index: usize, bytes: u64, budget: Duration) -> Result<GpuRates> {
    let device = runtime.gpus().open(index, None)?;
    let bytes = bytes.min(device.limits.max_storage_buffer_binding_size) / GROUP_BYTES * GROUP_BYTES;
    device.guard(|| {
        let place = || Place::new(&device, "measurements", bytes, WORKING);
        let bindings = [place()?, place()?];
        let [copy, peak] = ["COPIES = true", "COPIES = false"].map(|setting| {
            device.pipeline(&format!("const {setting};\n{}", include_str!("measure.wgsl")), 2)
        });
        let word = bindings[1].part(0, 4);
        let mut timer = Timer { commands: Commands::new(&device)?, word, idle_ns: 0.0, budget: budget / 5 };
        timer.idle_ns = timer.least(0, &mut |_, _| Ok(()))?;
        let dispatch = |commands: &mut Commands, pipeline, workgroups| {
            let work = Work {
                pipeline,
                bindings: &bindings,
                round: [0, 1],
                params: &[],
                workgroups,
                predicted_ns: 0.0,
            };
            commands.dispatch(&work, &|| None)
        };
        let copies = |commands: &mut Commands, times, workgroups| {
            (0..times).try_for_each(|_| dispatch(commands, &copy, workgroups))
        };
        let mut host = vec![1; bytes as usize];
        let mut round_trip = |commands: &mut Commands| {
            commands.upload(&host, &bindings[0], &|| None)?;
            commands.download(&bindings[0], &mut host, &|| None)
        };
        Ok(GpuRates {
            link_gb_per_s: 2.0 * bytes as f64
                / timer.each(&mut |commands, times| (0..times).try_for_each(|_| round_trip(commands)))?,
            gb_per_s: 2.0 * bytes as f64
                / timer.each(&mut |commands, times| copies(commands, times, bytes / GROUP_BYTES))?,
            launch_ns: timer.each(&mut |commands, times| copies(commands, times, 1))?,
            gflops: GROUP_FLOPS as f64
                / timer.each(&mut |commands, workgroups| dispatch(commands, &peak, workgroups))?,
            latency_ns: timer.idle_ns / 2.0,
        })
    })
}

/// Records this many units of some work.
type Units<'a> = &'a mut dyn FnMut(&mut Commands, u64) -> Result<()>;

struct Timer {
    commands: Commands,
    /// Reading it back shows that all before has ended.
    word: Place,
    /// The time that this takes by itself.
    idle_ns: f64,
    budget: Duration,
}

impl Timer {
    fn once(&mut self, units: u64, work: Units) -> Result<f64> {
        let start = Instant::now();
        work(&mut self.commands, units)?;
        self.commands.download(&self.word, &mut [0; 4], &|| None)?;
        Ok(start.elapsed().as_nanos() as f64)
    }

    fn least(&mut self, units: u64, work: Units) -> Result<f64> {
        let (start, mut least) = (Instant::now(), self.once(units, work)?.min(self.once(units, work)?));
        while start.elapsed() < self.budget {
            least = least.min(self.once(units, work)?);
        }
        Ok(least)
    }

    /// The nanoseconds of one unit, among so many that the wait for their end hardly counts.
    fn each(&mut self, work: Units) -> Result<f64> {
        let (mut units, enough) = (1, (20.0 * self.idle_ns).max(self.budget.as_nanos() as f64 / 20.0));
        // The first use of a shader or a buffer is slow.
        self.once(units, work)?;
        while self.once(units, work)? < enough && units < 1 << 24 {
            units *= 2;
        }
        let took = self.least(units, work)?;
        Ok((took - self.idle_ns).max(took / 2.0) / units as f64)
    }
}
