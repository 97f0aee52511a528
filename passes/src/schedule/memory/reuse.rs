//! The edges that make it safe for temporaries to share bytes, whatever the real times turn out to be.

use super::pack::Piece;
use crate::schedule::allowance::Allowance;
use crate::schedule::ranges::Ranges;
use crate::schedule::steps::Draft;

/// An edge over more steps than this is kept without asking whether others imply it.
const REACH: usize = 4096;

/// Pairs of an earlier and a later step that put every use of a piece before every use of the next
/// piece at the same offset, and whether some of those order more than that.
pub fn edges(
    drafts: &[Draft],
    pieces: &[Piece],
    offsets: &[u64],
    users: &[&[u32]],
) -> (Vec<(u32, u32)>, bool) {
    // Users that wait for another user, or that another waits for, are ordered through that one.
    let awaited = |users: &'_ [u32], user: u32| -> Vec<u32> {
        let after = &drafts[user as usize].step.after;
        if after.len() < users.len() {
            after.iter().copied().filter(|earlier| users.binary_search(earlier).is_ok()).collect()
        } else {
            users.iter().copied().filter(|earlier| after.binary_search(earlier).is_ok()).collect()
        }
    };
    let ends = |users: &&[u32]| {
        let (mut first, mut inner) = (Vec::new(), Vec::new());
        for &user in *users {
            let awaited = awaited(users, user);
            first.extend(awaited.is_empty().then_some(user));
            inner.extend(awaited);
        }
        inner.sort_unstable();
        let last: Vec<u32> =
            users.iter().copied().filter(|user| inner.binary_search(user).is_err()).collect();
        (first, last)
    };
    let (firsts, mut lasts): (Vec<Vec<u32>>, Vec<Vec<u32>>) = users.iter().map(ends).unzip();

    let mut order: Vec<usize> = (0..pieces.len()).collect();
    order.sort_by_key(|&at| users[at][0]);
    let (mut occupants, mut allowance) = (Ranges::new(None::<usize>), Allowance::default());
    let (mut edges, mut has_funnels) = (Vec::new(), false);
    for at in order {
        let mut previous = Vec::new();
        let bytes = offsets[at]..offsets[at] + pieces[at].bytes;
        occupants.update(bytes, |_, occupant| previous.extend(occupant.replace(at)));
        previous.sort_unstable();
        previous.dedup();
        let mut before: Vec<u32> = previous.iter().flat_map(|&piece| &lasts[piece]).copied().collect();
        if !allowance.covers(users[at].len(), before.len() * firsts[at].len()) {
            // No piece that is still to come has a user before this one.
            let funnel = firsts[at][0];
            edges.extend(before.iter().map(|&from| (from, funnel)));
            previous.iter().for_each(|&piece| lasts[piece] = vec![funnel]);
            (before, has_funnels) = (vec![funnel], true);
        }
        edges.extend(before.iter().flat_map(|&from| firsts[at].iter().map(move |&to| (from, to))));
    }
    edges.retain(|(from, to)| from != to);
    (edges, has_funnels)
}

/// Adds those of `edges` that no path through other edges implies.
pub fn add_needed(drafts: &mut [Draft], mut edges: Vec<(u32, u32)>) {
    edges.sort_unstable();
    edges.dedup();
    edges.retain(|(from, to)| drafts[*to as usize].step.after.binary_search(from).is_err());
    let mut all: Vec<Vec<u32>> = drafts.iter().map(|draft| draft.step.after.clone()).collect();
    edges.iter().for_each(|&(from, to)| all[to as usize].push(from));

    // Takes 128 sources at a time. `above` has a bit for each that a step waits for, and `beyond` for
    // each that it waits for through some other step.
    for batch in edges.chunk_by(|a, b| a.0 / 128 == b.0 / 128) {
        let base = (batch[0].0 / 128 * 128) as usize;
        let end = batch.iter().map(|edge| edge.1 as usize + 1).max().unwrap_or(base).min(base + REACH);
        let (mut above, mut beyond) = (vec![0u128; end - base], vec![0u128; end - base]);
        for at in 0..end - base {
            for earlier in all[base + at].iter().filter_map(|&earlier| (earlier as usize).checked_sub(base)) {
                beyond[at] |= above[earlier];
                above[at] |= above[earlier] | 1u128.checked_shl(earlier as u32).unwrap_or(0);
            }
        }
        for &(from, to) in batch {
            if beyond.get(to as usize - base).is_none_or(|bits| bits >> (from % 128) & 1 == 0) {
                drafts[to as usize].step.after.push(from);
            }
        }
    }
}
