//! Finds which of a plan's two schedules is the faster, by trying each.

use std::time::Duration;

/// Each is tried this many times at first, and is judged by the best of this many.
const TRIALS: usize = 3;
/// The slower is tried again once the faster has run for this many times its time, so it costs 1%.
const RETRIAL: u32 = 100;

/// For runs whose arguments are of about one size. Index 0 is the CPU's schedule, and 1 the other, which
/// uses a GPU or other ranks.
#[derive(Clone, Default)]
pub(crate) struct Race {
    times: [Vec<Duration>; 2],
    since_retrial: Duration,
}

impl Race {
    /// Whether the other leads, and the slower one's time.
    fn standing(&self) -> (bool, Duration) {
        let [cpu, other] = self.times.each_ref().map(|times| times.iter().copied().min().unwrap_or_default());
        (other <= cpu, other.max(cpu))
    }

    pub fn picks_other(&self) -> bool {
        let [cpu, other] = self.times.each_ref().map(Vec::len);
        if cpu.min(other) < TRIALS {
            return other <= cpu;
        }
        let (other_leads, slower) = self.standing();
        other_leads != (self.since_retrial >= slower * RETRIAL)
    }

    pub fn learn(&mut self, on_other: bool, time: Duration) {
        self.since_retrial =
            if on_other == self.standing().0 { self.since_retrial + time } else { Duration::ZERO };
        let times = &mut self.times[usize::from(on_other)];
        if times.len() == TRIALS {
            times.remove(0);
        }
        times.push(time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 2,000 runs go to the GPU, when the CPU and the GPU take these times.
    fn gpu_runs(race: &mut Race, milliseconds: [u64; 2]) -> usize {
        let mut run = |_: &u32| {
            let on_gpu = race.picks_other();
            race.learn(on_gpu, Duration::from_millis(milliseconds[usize::from(on_gpu)]));
            on_gpu
        };
        (0..2000).filter(&mut run).count()
    }

    #[test]
    fn it_settles_on_the_faster_and_notices_when_the_slower_improves() {
        let mut race = Race::default();
        assert!((3..15).contains(&gpu_runs(&mut race, [2, 6])));
        assert!(gpu_runs(&mut race, [2, 1]) > 1650);
    }
}
