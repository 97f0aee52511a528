//! Answers whether one step always ends before another starts.

use tegula_ir::schedule::Block;

/// A pair of an earlier and a later step that no path of `after` edges joins.
pub fn first_unordered(block: &Block, mut pairs: Vec<(usize, usize)>) -> Option<(usize, usize)> {
    pairs.retain(|&(earlier, later)| block.steps[later].after.binary_search(&(earlier as u32)).is_err());
    pairs.sort_unstable();
    pairs.dedup();
    // Follows up to 128 of the earlier steps at once, a bit each.
    let groups: Vec<&[(usize, usize)]> = pairs.chunk_by(|a, b| a.0 == b.0).collect();
    for groups in groups.chunks(128) {
        let first = groups[0][0].0;
        let last = groups.iter().map(|group| group[group.len() - 1].1).max()?;
        let mut reached = vec![0u128; last + 1 - first];
        groups.iter().enumerate().for_each(|(bit, group)| reached[group[0].0 - first] = 1 << bit);
        for at in first..=last {
            for &earlier in
                block.steps[at].after.iter().rev().take_while(|&&earlier| earlier as usize >= first)
            {
                reached[at - first] |= reached[earlier as usize - first];
            }
        }
        for (bit, group) in groups.iter().enumerate() {
            if let Some(&pair) = group.iter().find(|pair| reached[pair.1 - first] & (1 << bit) == 0) {
                return Some(pair);
            }
        }
    }
    None
}
