//! Tensors in bindings and in workgroup memory.
//!
//! A binding is an array of words, whatever it holds. Narrow elements share words, so they are either
//! written a whole word at a time by one invocation, or with atomics.

use tegula_ir::gpu::{Place, WORD, most_elements, per_word};
use tegula_ir::scalar::{BinOp, Elem};
use tegula_plan::gpu::{Source, Window};

use super::ops;
use super::writer::Writer;

/// How a shader declares a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Words,
    /// Read only, and sometimes four words at once.
    Vectors,
    Atomic,
}

impl Access {
    pub fn item(self) -> &'static str {
        ["u32", "vec4<u32>", "atomic<u32>"][self as usize]
    }
}

pub struct Buffer {
    name: String,
    pub access: Access,
    bytes: u64,
    /// The most that one binding holds.
    piece_bytes: u64,
}

impl Buffer {
    /// The name and the window of each of its bindings.
    pub fn pieces(&self) -> Vec<(String, Option<Window>)> {
        if self.bytes <= self.piece_bytes {
            return vec![(self.name.clone(), None)];
        }
        let piece = |at: u64| {
            let offset = at * self.piece_bytes;
            let window = Window { offset, bytes: self.piece_bytes.min(self.bytes - offset) };
            (format!("{}_piece{at}", self.name), Some(window))
        };
        (0..self.bytes.div_ceil(self.piece_bytes)).map(piece).collect()
    }
}

/// The box of a tensor that a workgroup holds.
pub struct Tile {
    /// Its first subscript on each axis, where that is not 0.
    pub origin: Vec<Option<String>>,
    pub shape: Vec<i64>,
}

/// The row-major position of an element.
fn position(subscripts: impl IntoIterator<Item = String>, extents: &[String]) -> String {
    let moving = subscripts.into_iter().zip(extents).filter(|(_, extent)| *extent != "1");
    let step = |sum: Option<String>, (subscript, extent): (String, &String)| match sum {
        Some(sum) if sum.contains(' ') => Some(format!("({sum}) * {extent} + {subscript}")),
        Some(sum) => Some(format!("{sum} * {extent} + {subscript}")),
        None => Some(subscript),
    };
    moving.fold(None, step).unwrap_or_else(|| "0".into())
}

/// The word that holds the element at `at`, and the element's first bit there.
fn packed(elem: Elem, at: &str) -> (String, String) {
    let per = per_word([elem]);
    (format!("({at} >> {}u)", per.ilog2()), format!("u32({at} & {}) * {}u", per - 1, elem.bits()))
}

fn is_narrow(elem: Elem) -> bool {
    per_word([elem]) > 1
}

impl Writer<'_> {
    /// Declares a slot's buffer, unless that is done. One that is only read needs no declaring.
    pub fn bind(&mut self, slot: u32, access: Access) -> Source {
        let described = &self.kernel.slots[slot as usize];
        let bytes = most_elements(self.dims, &described.ty.shape) * described.ty.elem.bytes() as u64;
        let stem = if described.place == Place::Arg { "arg" } else { "result" };
        let buffer = || Buffer {
            name: format!("{stem}{slot}"),
            access,
            bytes,
            piece_bytes: self.kernel.binding_bytes,
        };
        self.buffers.entry(Source::Slot(slot)).or_insert_with(buffer);
        Source::Slot(slot)
    }

    /// Declares results of which each invocation writes single elements.
    pub fn bind_elementwise(&mut self, slots: &[u32]) {
        for &slot in slots {
            self.bind(slot, if is_narrow(self.elem(slot)) { Access::Atomic } else { Access::Words });
        }
    }

    pub fn bind_scratch(&mut self, number: u32, name: &str, access: Access) {
        let buffer = Buffer { name: name.into(), access, bytes: 0, piece_bytes: self.kernel.binding_bytes };
        self.buffers.insert(Source::Scratch(number), buffer);
    }

    pub fn elem(&self, slot: u32) -> Elem {
        self.kernel.slots[slot as usize].ty.elem
    }

    /// Names the position of an element in its slot's buffer or tile.
    pub fn locate(&mut self, slot: u32, subscripts: &[String]) -> String {
        let at = match self.tiles.get(&slot) {
            Some(Tile { origin, shape }) => {
                let within = subscripts.iter().zip(origin).map(|(subscript, first)| match first {
                    Some(first) => format!("({subscript} - {first})"),
                    None => subscript.clone(),
                });
                position(within, &shape.iter().map(i64::to_string).collect::<Vec<_>>())
            }
            None => position(subscripts.to_vec(), &self.sizes(&self.kernel.slots[slot as usize].ty.shape)),
        };
        self.define("at", at)
    }

    /// Writes statements on the item at `index`, once for each binding that it may lie in.
    fn with_item(&mut self, source: Source, index: &str, write: impl Fn(&mut Self, &str)) {
        let buffer = &self.buffers[&source];
        let items = buffer.piece_bytes / if buffer.access == Access::Vectors { 4 * WORD } else { WORD };
        let pieces = buffer.pieces();
        if let [(name, _)] = &pieces[..] {
            return write(self, &format!("{name}[{index}]"));
        }
        for (at, (name, _)) in pieces.iter().enumerate() {
            self.open(format_args!("if ({index} >> {}u) == {at}", items.ilog2()));
            write(self, &format!("{name}[{index} & {}]", items - 1));
            self.close();
        }
    }

    /// The item at `index` of a buffer.
    pub fn read_item(&mut self, source: Source, index: &str) -> String {
        let buffer = &self.buffers[&source];
        let access = buffer.access;
        let read =
            |item: &str| if access == Access::Atomic { format!("atomicLoad(&{item})") } else { item.into() };
        if let [(name, _)] = &buffer.pieces()[..] {
            return read(&format!("{name}[{index}]"));
        }
        let value = self.variable("item", if access == Access::Vectors { "vec4<u32>()" } else { "0u" });
        self.with_item(source, index, |w, item| w.line(format_args!("{value} = {};", read(item))));
        value
    }

    /// The element of a slot at this position.
    pub fn load(&mut self, slot: u32, at: &str) -> String {
        if self.tiles.contains_key(&slot) {
            return format!("tile{slot}[{at}]");
        }
        let (source, elem) = (self.bind(slot, Access::Words), self.elem(slot));
        if is_narrow(elem) {
            let (index, bit) = packed(elem, at);
            let word = self.read_item(source, &index);
            return ops::from_field(elem, &word, &bit);
        }
        let word = match self.buffers[&source].access {
            Access::Vectors => format!("{}[{at} & 3]", self.read_item(source, &format!("({at} >> 2u)"))),
            _ => self.read_item(source, at),
        };
        ops::from_word(elem, &word)
    }

    /// Stores an element that no other invocation writes.
    pub fn store(&mut self, slot: u32, at: &str, value: &str) {
        if self.tiles.contains_key(&slot) {
            return self.line(format_args!("tile{slot}[{at}] = {value};"));
        }
        let (source, elem) = (Source::Slot(slot), self.elem(slot));
        let word = ops::to_word(elem, value);
        if !is_narrow(elem) {
            return self.with_item(source, at, |w, item| w.line(format_args!("{item} = {word};")));
        }
        let ((index, bit), width) = (packed(elem, at), elem.bits());
        self.with_item(source, &index, |w, item| {
            w.line(format_args!("atomicAnd(&{item}, insertBits(~0u, 0u, {bit}, {width}u));"));
            w.line(format_args!("atomicOr(&{item}, insertBits(0u, {word}, {bit}, {width}u));"));
        });
    }

    /// Declares results of which each invocation writes whole words, and a variable to gather each in.
    pub fn bind_packed(&mut self, slots: &[u32]) {
        for &slot in slots {
            self.bind(slot, Access::Words);
            if is_narrow(self.elem(slot)) {
                self.line(format_args!("var word{slot} = 0u;"));
            }
        }
    }

    /// Stores the next element of a result that was declared by [`bind_packed`](Self::bind_packed).
    pub fn store_packed(&mut self, slot: u32, at: &str, value: &str) {
        let elem = self.elem(slot);
        if !is_narrow(elem) {
            return self.store(slot, at, value);
        }
        let ((index, bit), last) = (packed(elem, at), per_word([elem]) - 1);
        let (word, volume) =
            (ops::to_word(elem, value), self.volume(&self.kernel.slots[slot as usize].ty.shape));
        self.line(format_args!("word{slot} = insertBits(word{slot}, {word}, {bit}, {}u);", elem.bits()));
        self.open(format_args!("if ({at} & {last}) == {last} || {at} + 1 == {volume}"));
        self.with_item(Source::Slot(slot), &index, |w, item| w.line(format_args!("{item} = word{slot};")));
        self.close();
    }

    /// Combines an element of an atomic result with `value`.
    pub fn update(&mut self, slot: u32, at: &str, op: BinOp, value: &str) {
        let elem = self.elem(slot);
        let (index, bit) = packed(elem, at);
        let (index, bit) = if is_narrow(elem) { (&*index, Some(&*bit)) } else { (at, None) };
        self.with_item(Source::Slot(slot), index, |w, item| w.update_word(item, bit, elem, op, value));
    }

    /// Combines `value` with what an atomic word holds: all of it, or an element from `bit` on.
    pub fn update_word(&mut self, item: &str, bit: Option<&str>, elem: Elem, op: BinOp, value: &str) {
        let is_whole = bit.is_none() && elem.is_int();
        let builtin = match op {
            BinOp::Add if is_whole && !is_narrow(elem) => Some("atomicAdd"),
            BinOp::Sub if is_whole && !is_narrow(elem) => Some("atomicSub"),
            BinOp::Min if is_whole && !elem.is_signed_int() => Some("atomicMin"),
            BinOp::Max if is_whole && !elem.is_signed_int() => Some("atomicMax"),
            _ => None,
        };
        if let Some(builtin) = builtin {
            return self.line(format_args!("{builtin}(&{item}, {});", ops::to_word(elem, value)));
        }
        let old = self.variable("old", format_args!("atomicLoad(&{item})"));
        self.open("loop");
        let element = bit.map_or_else(|| ops::from_word(elem, &old), |bit| ops::from_field(elem, &old, bit));
        let element = self.define("element", element);
        let word = ops::to_word(elem, &self.define("next", ops::binary(op, elem, &element, value)));
        let new = match bit {
            Some(bit) => {
                self.define("word", format_args!("insertBits({old}, {word}, {bit}, {}u)", elem.bits()))
            }
            None => self.define("word", word),
        };
        self.line(format_args!("if {new} == {old} {{ break; }}"));
        let swap = self.define("swap", format_args!("atomicCompareExchangeWeak(&{item}, {old}, {new})"));
        self.line(format_args!("if {swap}.exchanged {{ break; }}"));
        self.line(format_args!("{old} = {swap}.old_value;"));
        self.close();
    }
}
