//! The invariants of a kernel, on which lowering relies.

use super::{Kernel, Place, Stage, StageKind};
use crate::expr::Expr;
use crate::scalar::Elem;
use crate::strip::MAX_LANES;

impl Kernel {
    /// Checks that:
    ///
    /// - each result and each slot in scratch is written by one stage, before any stage reads it;
    /// - a load has no mode, the type of its slot, and an `i32` subscript for each axis;
    /// - each element of a result belongs to one tile;
    /// - a stage's box fits its scratch, and only scratch slides;
    /// - a scan is never cut along its axis, nor are lanes put along it.
    pub fn verify(&self) -> Result<(), String> {
        let mut ready: Vec<bool> =
            self.slots.iter().map(|slot| matches!(slot.place, Place::Arg | Place::ArgOrZero)).collect();
        for (at, stage) in self.stages.iter().enumerate() {
            self.verify_stage(stage, &mut ready).map_err(|why| format!("stage {at} {why}"))?;
        }
        ready
            .iter()
            .position(|ready| !ready)
            .map_or(Ok(()), |slot| Err(format!("nothing writes slot {slot}")))
    }

    fn verify_stage(&self, stage: &Stage, ready: &mut [bool]) -> Result<(), &'static str> {
        let require = |holds: bool, why: &'static str| if holds { Ok(()) } else { Err(why) };
        for (e, expr) in stage.func.iter() {
            let Expr::Load { arg, mode, index } = expr else { continue };
            require(ready.get(*arg as usize) == Some(&true), "reads a slot before it is written")?;
            let ty = &self.slots[*arg as usize].ty;
            let subscripts_fit =
                index.len() == ty.shape.len() && index.iter().all(|&e| stage.func.elem(e) == Elem::I32);
            require(
                mode.is_none() && stage.func.elem(e) == ty.elem && subscripts_fit,
                "has a malformed load",
            )?;
        }
        let strategy = stage.strategy;
        require(
            strategy.lanes.is_power_of_two() && strategy.lanes <= MAX_LANES,
            "has a wrong number of lanes",
        )?;
        require(
            stage.windows.iter().flatten().all(|w| w.axis < self.grid.len()),
            "has a window off the grid",
        )?;
        if let StageKind::Scan { axis, .. } = stage.kind {
            require(stage.windows[axis].is_none() && strategy.vector != Some(axis), "splits a scan")?;
        }
        for &slot in &stage.results {
            require(!std::mem::replace(&mut ready[slot as usize], true), "writes a slot again")?;
            if let Place::Scratch { shape, .. } = &self.slots[slot as usize].place {
                let mut windows = stage
                    .windows
                    .iter()
                    .zip(shape)
                    .filter_map(|(window, &length)| Some(((*window)?, length)));
                require(
                    windows.all(|(w, length)| w.length(self.grid[w.axis].tile) <= length),
                    "outgrows its scratch",
                )?;
            } else {
                let on = |axis: usize| stage.windows.iter().flatten().filter(move |w| w.axis == axis);
                let is_split = (0..self.grid.len())
                    .all(|axis| on(axis).count() == 1 && on(axis).all(|w| w.is_partition()));
                require(is_split && !stage.slides, "shares a result's elements between tiles")?;
            }
        }
        Ok(())
    }
}
