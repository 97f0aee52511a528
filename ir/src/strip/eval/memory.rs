//! The memory that an evaluated routine sees: separate buffers, whose bytes may be undefined.

use super::{Cell, EvalError};
use crate::strip::Mem;

/// Buffers lie this many address bits apart, so that no stray access reaches a neighbour.
const SPACING: u32 = 44;

#[derive(Clone, Debug)]
struct Buffer {
    bytes: Vec<Option<u8>>,
    writable: bool,
}

/// Buffers at made-up addresses. Touching a byte outside them is an error.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    buffers: Vec<Buffer>,
}

impl Memory {
    /// Adds a buffer with these contents, and gives its address.
    pub fn add(&mut self, bytes: &[u8]) -> i64 {
        self.push(bytes.iter().copied().map(Some).collect(), true)
    }

    /// Adds a buffer that must not be written.
    pub fn add_read_only(&mut self, bytes: &[u8]) -> i64 {
        self.push(bytes.iter().copied().map(Some).collect(), false)
    }

    /// Adds a buffer whose bytes are undefined until they are written.
    pub fn add_undefined(&mut self, len: usize) -> i64 {
        self.push(vec![None; len], true)
    }

    /// Adds a read-only table of addresses or sizes.
    pub fn add_words(&mut self, words: &[i64]) -> i64 {
        self.add_read_only(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>())
    }

    /// The bytes of the buffer that was given this address. An undefined one is `None`.
    pub fn bytes(&self, address: i64) -> &[Option<u8>] {
        &self.buffers[(address >> SPACING) as usize - 1].bytes
    }

    /// The bytes of the buffer that was given this address, if all are defined.
    pub fn defined_bytes(&self, address: i64) -> Option<Vec<u8>> {
        self.bytes(address).iter().copied().collect()
    }

    fn push(&mut self, bytes: Vec<Option<u8>>, writable: bool) -> i64 {
        self.buffers.push(Buffer { bytes, writable });
        (self.buffers.len() as i64) << SPACING
    }

    /// The buffer nearest to `address`, and the place of the element in it.
    fn locate(&self, mem: Mem, address: i64) -> Result<(usize, std::ops::Range<usize>), EvalError> {
        let number = address.wrapping_add(1 << (SPACING - 1)) >> SPACING;
        let index = usize::try_from(number - 1).ok().filter(|&index| index < self.buffers.len());
        let buffer = index.ok_or(EvalError::WildAddress(address))?;
        let (offset, len) = (address - (number << SPACING), self.buffers[buffer].bytes.len());
        let end = offset + i64::from(mem.bytes());
        if offset < 0 || end > len as i64 {
            return Err(EvalError::OutOfBounds { buffer, offset, bytes: mem.bytes(), len });
        }
        Ok((buffer, offset as usize..end as usize))
    }

    /// One element, extended to 64 bits.
    pub(super) fn load(&self, mem: Mem, address: i64) -> Result<Cell, EvalError> {
        let (buffer, range) = self.locate(mem, address)?;
        let bytes = &self.buffers[buffer].bytes[range];
        let bits = bytes.iter().rev().fold(0, |bits, byte| bits << 8 | i64::from(byte.unwrap_or(0x5a)));
        let spare = if matches!(mem, Mem::U8 | Mem::U16 | Mem::U32) { 0 } else { 64 - 8 * mem.bytes() };
        Ok(Cell { bits: bits << spare >> spare, defined: bytes.iter().all(Option::is_some) })
    }

    pub(super) fn store(&mut self, mem: Mem, address: i64, cell: Cell) -> Result<(), EvalError> {
        let (index, range) = self.locate(mem, address)?;
        let buffer = &mut self.buffers[index];
        if !buffer.writable {
            return Err(EvalError::ReadOnly { buffer: index });
        }
        for (byte, value) in buffer.bytes[range].iter_mut().zip(cell.bits.to_le_bytes()) {
            *byte = cell.defined.then_some(value);
        }
        Ok(())
    }
}
