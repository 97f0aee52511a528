//! The layout of a `.tgp` file.
//!
//! The header and the [`Origin`] are the same in every format, so that any later compiler can rebuild
//! any plan. All else may change, together with [`FORMAT`].

use serde::{Deserialize, Serialize};

use crate::schedule::Isa;
use crate::signature::{Elem, Signature};

/// The format that this crate writes, and the only one whose program it reads.
pub const FORMAT: u32 = 1;

/// Code, constants and weights start at multiples of this in a file.
pub const ALIGNMENT: usize = 64;

/// How every plan starts. As in PNG, a transfer that changes line ends or drops the high bit changes these bytes.
pub const MAGIC: [u8; 8] = *b"\x89TGP\r\n\x1a\n";

pub(crate) const HEADER_BYTES: usize = 64;

/// The most for the origin, the index or one schedule. No program within the language's limits nears it.
pub(crate) const MOST_TABLE_BYTES: usize = 1 << 30;

/// Where each field of the header starts.
pub(crate) mod field {
    pub const FORMAT: usize = 8;
    pub const CHECKSUM: usize = 12;
    pub const LENGTH: usize = 16;
    pub const ORIGIN: usize = 24;
    pub const INDEX: usize = 40;
}

/// The CRC-32 of a whole file but the four bytes that hold it.
pub(crate) fn checksum(file: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&file[..field::CHECKSUM]);
    hasher.update(&file[field::LENGTH..]);
    hasher.finalize()
}

/// A range of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub offset: u64,
    pub bytes: u64,
}

impl Span {
    /// Its part of `whole`, if it lies inside.
    pub fn of(self, whole: &[u8]) -> Option<&[u8]> {
        whole.get(usize::try_from(self.offset).ok()?..)?.get(..usize::try_from(self.bytes).ok()?)
    }
}

/// A weight, converted to the type that the program declares.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Weight {
    /// The file that it came from, unless that was the main source's.
    pub file: Option<String>,
    pub key: String,
    pub elem: Elem,
    pub shape: Vec<u64>,
    /// Its place in the store.
    pub span: Span,
}

/// Where the bytes of all weights are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Store {
    Embedded(Span),
    /// In a file of this name in the plan's folder.
    Beside {
        name: String,
        bytes: u64,
        checksum: u32,
    },
}

/// All that is needed to compile the plan again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin<'a> {
    /// The sources and options, in an encoding that the compiler chooses.
    pub recipe: &'a [u8],
    pub weights: Vec<Weight>,
    pub store: Store,
}

/// The table of contents of today's format.
#[derive(Serialize, Deserialize)]
pub(crate) struct Index<'a> {
    pub signature: Signature,
    #[serde(borrow)]
    pub sections: Vec<Entry<'a>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry<'a> {
    pub isa: Isa,
    pub on_gpu: bool,
    pub rank: Option<u32>,
    pub predicted_ns: u64,
    pub arena_bytes: u64,
    pub schedule: Span,
    pub code: Span,
    pub constants: Span,
    #[serde(borrow)]
    pub notes: Vec<(&'a str, &'a str)>,
}
