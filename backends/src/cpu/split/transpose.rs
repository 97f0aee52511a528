//! Loads and stores whose lanes lie far apart, but have neighbours in other vectors. Each lane then moves
//! a whole block, and squares of those are transposed in registers.

use tegula_ir::strip::{Access, Lane};

use super::load::is_signed;
use super::{Registers, Splitter, Vector};
use crate::cpu::emitter::{BLOCK, Shape, Value, lane_bytes};

impl Splitter<'_> {
    /// In each block, alternates the units of a power of two of sources. If a block has a unit for each
    /// source, that transposes them.
    pub(super) fn zip_all(&mut self, sources: &[Value], width: u32, unit: u32) -> Registers {
        (0..sources.len().ilog2()).fold(sources.into(), |registers: Registers, _| {
            let (low, high) = registers.split_at(registers.len() / 2);
            let halves = low.iter().zip(high).flat_map(|(&a, &b)| [(false, a, b), (true, a, b)]);
            halves.map(|(half, a, b)| self.out.zip(width, unit, half, a, b)).collect()
        })
    }

    pub(super) fn load_columns(&mut self, access: &Access, lane: Lane, lanes: u32) -> Vector {
        let (side, unit) = (u32::from(lane.columns()), access.mem.bytes());
        let (piece, block) = (self.piece(lane, lanes / side), Shape { lane, lanes: side });
        let mut cursor = self.cursor(access);
        let mut columns = vec![Registers::new(); side as usize];
        for _ in 0..lanes / side / piece.lanes {
            let mut rows = vec![Registers::new(); side as usize];
            for at in 0..piece.lanes {
                let place = self.advance(&mut cursor);
                let mut row = self.out.load(side * unit, place);
                if unit < lane_bytes(lane) {
                    row = self.out.extend(unit, is_signed(access.mem), block, row);
                }
                rows[(at % side) as usize].push(row);
            }
            let rows: Registers = rows.into_iter().map(|blocks| self.join_blocks(blocks)).collect();
            let transposed = self.zip_all(&rows, piece.bytes(), lane_bytes(lane));
            columns.iter_mut().zip(transposed).for_each(|(column, register)| column.push(register));
        }
        let registers: Registers = columns.into_iter().flatten().collect();
        Vector { lane, lanes, registers: self.regroup(piece, &registers, self.piece(lane, lanes).lanes) }
    }

    /// Stores fields that make up a block for each lane. Each is in full registers of `width` bytes.
    pub(super) fn store_columns(&mut self, access: &Access, fields: &[&[Value]], width: u32) {
        let mut cursor = self.cursor(access);
        for at in 0..fields[0].len() {
            let columns: Registers = fields.iter().map(|field| field[at]).collect();
            let rows = self.zip_all(&columns, width, access.mem.bytes());
            for start in (0..width).step_by(BLOCK as usize) {
                for &row in &rows {
                    let block = self.out.part(Shape::raw(width), row, start / 2, BLOCK / 2);
                    let place = self.advance(&mut cursor);
                    self.out.store(BLOCK, place, block);
                }
            }
        }
    }
}
