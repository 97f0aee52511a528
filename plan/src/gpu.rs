//! A GPU kernel: its shaders, and how the runtime dispatches them.
//!
//! Every shader has one entry point, [`ENTRY`], and one bind group, 0:
//!
//! ```wgsl
//! struct Run {
//!     first: u32,   // this workgroup's number is `run.first + workgroup_id.x`; y and z are 0
//!     round: u32,   // of the pass, from 0
//!     rounds: u32,  // that the pass has at most in this run
//!     zero: u32,    // always 0, which the driver cannot know
//!     p0: i32,      // and so on: `Dispatch::params`, 4 bytes each
//! }
//! @group(0) @binding(0) var<uniform> run: Run;
//! @group(0) @binding(1) var<storage, read_write> x: array<u32>;  // and so on: `Dispatch::bindings`
//! ```
//!
//! The runtime keeps these promises, with a copy in and out where a view does not suit the device:
//!
//! - Element 0 of a binding is the first byte of its window. There are no offsets to add.
//! - A binding is at least its window's length, rounded up to 16 bytes, and never empty. What lies
//!   beyond the window may be read, and holds anything.
//! - A result owns the rest of its last 4-byte word, and nothing further.
//! - Exactly [`Dispatch::workgroups`] are run, in as many dispatches as the device's limit needs, in
//!   any order. None is run twice, so a shader needs no test of its number.
//! - Each dispatch sees all that earlier ones wrote.
//!
//! A shader knows nothing of the `repeat` around its step. The runtime dispatches a loop's rounds
//! indirectly, and gives those after the last no workgroups.

use serde::{Deserialize, Serialize};

use crate::size::Size;

/// The name of each shader's entry point.
pub const ENTRY: &str = "main";

/// The 4-byte fields of the uniform that come before [`Dispatch::params`].
pub const HEADER_WORDS: usize = 4;

/// The most [`Dispatch::params`], so that a uniform fits in 256 bytes.
pub const MOST_PARAMS: usize = 60;

/// A [`Window`] starts at a multiple of this.
pub const WINDOW_ALIGNMENT: u64 = 256;

/// What one step runs on a GPU. Its *slots* are the step's arguments and then its results, as for a
/// CPU kernel. A result that is updated in place is one slot, which holds its old value at the start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Kernel {
    pub shaders: Vec<Shader>,
    /// The bytes of each buffer that lives only during the step, with per-run dims at their bounds.
    /// It starts holding anything.
    pub scratch: Vec<u64>,
    /// Run in order.
    pub passes: Vec<Pass>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shader {
    /// WGSL that needs no optional feature.
    pub source: String,
    /// WGSL with the same bindings and workgroups, for an adapter that has subgroups of any size.
    pub with_subgroups: Option<String>,
}

/// Dispatches that are run in order, round after round. This is how a loop too long for one
/// invocation goes on: it keeps its values in scratch, and reads `run.round`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pass {
    pub dispatches: Vec<Dispatch>,
    /// The default is 1.
    pub rounds: Count,
    /// A scratch buffer whose first word is zeroed before each round. A round that leaves it 0 lets the
    /// pass end early. It is not read after every round, so further rounds must change nothing.
    pub unfinished: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dispatch {
    /// An index into [`Kernel::shaders`].
    pub shader: u32,
    /// Bindings 1 and up. The shader need not use them all.
    pub bindings: Vec<Binding>,
    /// The uniform's fields after its header, each as an `i32`.
    pub params: Vec<Size>,
    /// With none, the dispatch does nothing but zero.
    pub workgroups: Count,
    /// Scratch buffers to fill with zeros first, in every round.
    pub zeroed: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Binding {
    pub source: Source,
    /// Without one, all of the source is bound. A tensor beyond the device's binding size needs one.
    pub window: Option<Window>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Source {
    Slot(u32),
    /// An index into [`Kernel::scratch`].
    Scratch(u32),
}

/// Those of some bytes that the source has in this run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Window {
    /// A multiple of [`WINDOW_ALIGNMENT`].
    pub offset: u64,
    pub bytes: u64,
}

/// A number that may depend on per-run dims: the product of its factors, which is 1 if it has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Count(pub Vec<Factor>);

/// How many pieces of length `per` cover `total`, but no more than `most`. A negative total needs none.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Factor {
    pub total: Size,
    pub per: u64,
    pub most: u64,
}

impl Factor {
    pub fn new(total: Size, per: u64) -> Factor {
        Factor { total, per, most: u64::MAX }
    }
}

impl Count {
    /// Its value in a run whose dims have these values.
    pub fn eval(&self, dims: &[i64]) -> u64 {
        let pieces = |f: &Factor| (f.total.eval(dims).max(0) as u64).div_ceil(f.per.max(1)).min(f.most);
        self.0.iter().map(pieces).fold(1, u64::saturating_mul)
    }
}

impl From<u64> for Count {
    fn from(count: u64) -> Count {
        Count(vec![Factor::new((count as i64).into(), 1)])
    }
}
