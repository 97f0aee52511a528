//! Climbs to the best size of tile, by halving and doubling its sides.

use super::cost::WAKE;
use super::{Model, Tiling};

impl Model<'_> {
    /// The best tiling found, starting from `near` if that is given.
    pub fn search(&self, near: Option<&Tiling>) -> Tiling {
        let rank = self.extents.len();
        let mut best = self.at(self.extents.clone());
        if best.time < WAKE && self.grain().is_none() {
            return best;
        }
        let better = |a: Tiling, b: Tiling| if b.time < a.time { b } else { a };
        if let Some(near) = near {
            best = better(best, self.at((0..rank).map(|axis| self.fit(axis, near.tile[axis])).collect()));
        } else {
            // Smaller tiles may cost more until they fit a cache, so go all the way down.
            let mut current = best.clone();
            while let Some(next) =
                (0..rank).filter_map(|axis| self.step(&current.tile, Some(axis), None)).reduce(better)
            {
                current = next;
                best = better(best, current.clone());
                if current.time > 4.0 * best.time {
                    break;
                }
            }
        }
        loop {
            let axes = || (0..rank).map(Some).chain([None]);
            let moves =
                axes().flat_map(|down| axes().filter(move |&up| up != down).map(move |up| (down, up)));
            match moves.filter_map(|(down, up)| self.step(&best.tile, down, up)).reduce(better) {
                Some(next) if next.time < best.time * 0.999 => best = next,
                _ => break,
            }
        }
        let elements = |tiling: &Tiling| tiling.tile.iter().map(|&n| n as f64).product::<f64>();
        while let Some(grain) =
            self.grain().map(|grain| grain as f64).filter(|&grain| elements(&best) > grain)
        {
            let smaller = (0..rank).find_map(|axis| self.step(&best.tile, Some(axis), None));
            let Some(smaller) = smaller.filter(|next| elements(next) >= grain) else { break };
            best = smaller;
        }
        let even = |axis: usize| {
            let extent = self.extents[axis] as u64;
            self.fit(axis, extent.div_ceil(extent.div_ceil(best.tile[axis] as u64)) as i64)
        };
        let evened = self.at((0..rank).map(even).collect());
        if evened.time <= best.time * 1.002 { evened } else { best }
    }

    fn grain(&self) -> Option<u64> {
        self.stages
            .members
            .iter()
            .find_map(|member| self.defs[member.def].node.attrs.grain)
            .map(|grain| grain.elements)
    }

    /// The shortest allowed tile of at least this length.
    fn fit(&self, axis: usize, length: i64) -> i64 {
        ((length.max(1) as u64).next_multiple_of(self.quanta[axis] as u64) as i64).min(self.extents[axis])
    }

    /// The tiling with one axis halved and another doubled, if both can be.
    fn step(&self, tile: &[i64], down: Option<usize>, up: Option<usize>) -> Option<Tiling> {
        let mut next = tile.to_vec();
        for (axis, length) in down
            .map(|axis| (axis, (tile[axis] + 1) / 2))
            .into_iter()
            .chain(up.map(|axis| (axis, tile[axis] * 2)))
        {
            next[axis] = Some(self.fit(axis, length)).filter(|&length| length != tile[axis])?;
        }
        Some(self.at(next))
    }

    /// The cost of a tile size, with the best choice of the innermost grid axis.
    fn at(&self, tile: Vec<i64>) -> Tiling {
        let order: Vec<usize> = (0..tile.len()).filter(|&axis| tile[axis] < self.extents[axis]).collect();
        let mut best = self.cost(Tiling { tile, order: order.clone(), time: 0.0, arithmetic: 0.0 });
        for at in 0..order.len().saturating_sub(1) {
            let mut other = Tiling { order: order.clone(), ..best.clone() };
            other.order[at..].rotate_left(1);
            let other = self.cost(other);
            if other.time < best.time * 0.99 {
                best = other;
            }
        }
        best
    }
}
