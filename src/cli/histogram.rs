//! The quantiles of many times.

use std::time::Duration;

/// Counts times to within a percent, in memory that does not grow with their number.
#[derive(Default)]
pub struct Histogram {
    buckets: Vec<u64>,
    pub count: u64,
}

impl Histogram {
    const RATIO: f64 = 1.01;

    pub fn add(&mut self, time: Duration) {
        let bucket = (time.as_nanos() as f64).log(Histogram::RATIO).round() as usize;
        self.buckets.resize(self.buckets.len().max(bucket + 1), 0);
        self.buckets[bucket] += 1;
        self.count += 1;
    }

    pub fn quantile(&self, fraction: f64) -> Duration {
        let mut below = 0;
        let reached = self.buckets.iter().position(|&count| {
            below += count;
            below as f64 >= fraction * self.count as f64
        });
        reached.map_or(Duration::ZERO, |bucket| {
            Duration::from_nanos(Histogram::RATIO.powi(bucket as i32) as u64)
        })
    }
}
