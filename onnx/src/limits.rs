//! What keeps the time and memory of an import in bounds, whatever a model claims.

use prost::DecodeError;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::Elem;
use crate::size::Size;
use crate::value::type_name;

/// The language's limits on a tensor.
const MOST_AXES: usize = 8;
pub const MOST_EXTENT: i64 = 1 << 30;
const MOST_BYTES: i64 = 1 << 40;

/// Of one node's inputs, of its outputs, and of a list of axes or sizes among its attributes.
pub const MOST_ITEMS: usize = 1 << 16;
/// Of walks over the graph.
pub const MOST_WALKS: usize = 64;
/// Of messages and strings in a file. Two bytes there can be hundreds once they are decoded.
const MOST_PARTS: usize = 1 << 22;
const MOST_STEPS: usize = 1 << 22;

pub fn check_rank(rank: usize) -> Result<(), String> {
    if rank > MOST_AXES {
        refuse!("it has {rank} axes, and the limit is {MOST_AXES}");
    }
    Ok(())
}

/// Checks as much of a tensor's size as is fixed.
pub fn check_shape(elem: Elem, shape: &[Size]) -> Result<(), String> {
    check_rank(shape.len())?;
    if let Some(extent) = shape.iter().filter_map(Size::fixed).find(|n| !(0..=MOST_EXTENT).contains(n)) {
        refuse!("it has an axis of {extent}, and an extent runs from 0 to 2^30");
    }
    let extents = shape.iter().map(|extent| extent.fixed().unwrap_or(1));
    if extents.fold(elem.bytes() as i64, i64::saturating_mul) > MOST_BYTES {
        refuse!("it is {}, and the limit on a tensor is 2^40 bytes", type_name(elem, shape));
    }
    Ok(())
}

/// The work of an import so far. A step takes about a microsecond, and keeps a few hundred bytes at most.
#[derive(Clone, Copy, Default)]
pub struct Steps(usize);

impl Steps {
    pub fn spend(&mut self, steps: usize) {
        self.0 = self.0.saturating_add(steps);
    }

    pub fn spend_on_text(&mut self, text: &str) {
        self.spend(1 + text.len() / 16);
    }

    pub fn spend_on_compiling(&mut self, source: &str) {
        self.spend(512 + source.len() / 2);
    }

    pub fn are_spent(self) -> bool {
        self.0 > MOST_STEPS
    }

    pub fn check(self) -> Result<(), String> {
        if self.are_spent() {
            refuse!("the import goes past its limit of 2^22 steps");
        }
        Ok(())
    }
}

/// The fields of a message in [`crate::proto`] that are messages with lists of their own, by their tags.
struct Nesting(&'static [(u32, Nesting)]);

const FLAT: Nesting = Nesting(&[]);
const NODE: Nesting = Nesting(&[(5, Nesting(&[(5, FLAT)]))]);
const VALUE_INFO: Nesting = Nesting(&[(2, Nesting(&[(1, Nesting(&[(2, FLAT)]))]))]);
const MODEL: Nesting = Nesting(&[(7, Nesting(&[(1, NODE), (5, FLAT), (11, VALUE_INFO), (12, VALUE_INFO)]))]);

/// Counts a model's parts before any is decoded. Damage is left for the decoder, which stops at the same place.
pub fn check_parts(model: &[u8]) -> Result<(), String> {
    let mut parts = 0;
    _ = count(model, &MODEL, &mut parts);
    if parts > MOST_PARTS {
        refuse!("it has {parts} nodes, names, attributes and other parts, and the limit is 2^22");
    }
    Ok(())
}

fn count(mut message: &[u8], nesting: &Nesting, parts: &mut usize) -> Result<(), DecodeError> {
    while !message.is_empty() {
        let (tag, wire) = decode_key(&mut message)?;
        let mut field = message;
        skip_field(wire, tag, &mut message, DecodeContext::default())?;
        if wire == WireType::LengthDelimited {
            *parts += 1;
            if let Some((_, inner)) = nesting.0.iter().find(|nested| nested.0 == tag) {
                let length = decode_varint(&mut field)? as usize;
                count(&field[..length], inner, parts)?;
            }
        }
    }
    Ok(())
}
