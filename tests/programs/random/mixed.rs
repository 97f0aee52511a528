//! The same programs with each node on a side by chance, and with the GPU lost at some step.

use super::{search, variable};
use crate::paths::{Path, Setting};

const USUAL_SEEDS: u64 = 30;
/// It adds 1 to a difference of huge numbers. Mesa regroups that, as WGSL allows, so it has no one right value.
const REGROUPED: u64 = 1937;

#[test]
fn random_programs_agree_across_devices_and_after_a_loss() {
    // They expect a CPU's rounding and NaN.
    if crate::adapter::is_software() {
        let count = variable("TG_GPU_SEEDS").unwrap_or(USUAL_SEEDS);
        search(count, |seed| Vec::from_iter((seed != REGROUPED).then(|| Path::on_gpu(Setting::Mixed(seed)))));
    }
}
