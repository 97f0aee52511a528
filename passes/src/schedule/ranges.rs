//! A value for each byte of a buffer, kept as runs of equal values.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Debug)]
pub struct Ranges<T> {
    /// Each run lasts until the next one starts. The first starts at 0.
    runs: BTreeMap<u64, T>,
}

impl<T: Clone + PartialEq + Default> Default for Ranges<T> {
    fn default() -> Ranges<T> {
        Ranges::new(T::default())
    }
}

impl<T: Clone + PartialEq> Ranges<T> {
    pub fn new(everywhere: T) -> Ranges<T> {
        Ranges { runs: BTreeMap::from([(0, everywhere)]) }
    }

    pub fn runs(&self) -> usize {
        self.runs.len()
    }

    fn run_at(&self, at: u64) -> (u64, &T) {
        let (&start, value) = self.runs.range(..=at).next_back().expect("a run starts at 0");
        (start, value)
    }

    /// The values within `range`, which is not empty.
    pub fn values(&self, range: Range<u64>) -> impl Iterator<Item = &T> {
        self.runs.range(self.run_at(range.start).0..range.end).map(|(_, value)| value)
    }

    /// Lets `change` see and alter each run's part within `range`, in order.
    pub fn update(&mut self, range: Range<u64>, mut change: impl FnMut(Range<u64>, &mut T)) {
        for cut in [range.start, range.end] {
            let (start, value) = self.run_at(cut);
            if start != cut {
                self.runs.insert(cut, value.clone());
            }
        }
        let mut runs = self.runs.range_mut(range.start..=range.end).peekable();
        while let (Some((&start, value)), Some(&(&end, _))) = (runs.next(), runs.peek()) {
            change(start..end, value);
        }
        let touched = self.runs.range(self.run_at(range.start.saturating_sub(1)).0..=range.end);
        let pairs = touched.clone().zip(touched.skip(1));
        let repeats: Vec<u64> = pairs.filter(|(a, b)| a.1 == b.1).map(|(_, b)| *b.0).collect();
        for start in repeats {
            self.runs.remove(&start);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Ranges;

    #[test]
    fn agrees_with_a_value_per_byte() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut ranges, mut bytes) = (Ranges::new(0), [0; 40]);
        for _ in 0..500 {
            let start = rng.usize(..39);
            let (end, floor) = (rng.usize(start + 1..40), rng.u8(..4));
            ranges.update(start as u64..end as u64, |_, value| *value = (*value + 1) % 4 / 2 + floor);
            bytes[start..end].iter_mut().for_each(|value| *value = (*value + 1) % 4 / 2 + floor);
            let mut runs = bytes.to_vec();
            runs.dedup();
            assert_eq!(ranges.values(0..40).copied().collect::<Vec<_>>(), runs);
        }
    }
}
