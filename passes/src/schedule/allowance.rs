//! Keeps the number of edges linear where many steps would each wait for the same many others.
//!
//! Edges are exact for as long as an allowance lasts. Once it is spent, one step waits for all the earlier
//! ones, and the later ones wait for that step.

/// What there is at first, and what each use of a buffer adds.
const FIRST: usize = 1 << 14;
const PER_USE: usize = 32;

pub struct Allowance(usize);

impl Default for Allowance {
    fn default() -> Allowance {
        Allowance(FIRST)
    }
}

impl Allowance {
    /// Whether it covers so many `edges` for so many `uses`. If not, nothing is left.
    pub fn covers(&mut self, uses: usize, edges: usize) -> bool {
        let left = (self.0 + PER_USE * uses).checked_sub(edges);
        self.0 = left.unwrap_or(0);
        left.is_some()
    }
}
