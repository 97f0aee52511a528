//! Random choices that are the same on every machine.

pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Dice {
        Dice(fastrand::Rng::with_seed(seed))
    }

    /// A number from 0 up to, but not including, `limit`.
    #[inline]
    pub fn below(&mut self, limit: usize) -> usize {
        self.0.u32(..limit as u32) as usize
    }

    /// True this many times in a hundred.
    #[inline]
    pub fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }

    /// Roughly exponential with a mean of 1. A library's logarithm may round differently from one
    /// system to the next, so this one is linear between powers of two.
    #[inline]
    pub fn exponential(&mut self) -> f64 {
        let bits = self.0.u32(1..);
        let halvings = bits.leading_zeros();
        let fraction = f64::from(bits << halvings) / f64::from(1u32 << 31);
        (f64::from(halvings) + 2.0 - fraction) * std::f64::consts::LN_2
    }
}
