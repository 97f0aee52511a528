//! The language's limits. Passing one is an error that names it.

use tegula_ir::graph::Span;

use crate::Diagnostic;

pub const SOURCE_BYTES: usize = 256 << 20;
/// Of one file. They are enough to write out [`OPERATIONS`], and their tree fits in 2 GiB.
pub const TOKENS: usize = 33_000_000;
/// Statements, `for` rounds and calls that a pipeline may expand to, of each.
pub const EXPANSION: usize = 1_000_000;
pub const OPERATIONS: usize = 16_000_000;
/// The depth of brackets, of calls and of imports.
pub const NESTING: usize = 256;
pub const OPERATOR_NESTING: usize = 10_000;
/// The depth of run-time `when` and `repeat`, through calls and along chains of `else when`.
pub const CONTROL_NESTING: usize = 1024;
pub const CONSTANT_OPERATIONS: u64 = 1 << 30;
pub const CONSTANT_BYTES: u64 = 256 << 20;
pub const RANK: usize = 8;
pub const AXIS: i64 = 1 << 30;
pub const TENSOR_BYTES: u64 = 1 << 40;
/// Errors after which a run gives up.
pub const ERRORS: usize = 20;

/// The error for passing a limit that is a count.
pub fn passed(span: Span, what: &str, limit: usize) -> Diagnostic {
    let digits = limit.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    Diagnostic::error(span, format!("{what}: the limit is {}", groups.join(",")))
}

/// Runs one level of a recursion whose depth the source decides, on more stack if need be.
pub fn recurse<T>(level: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(256 << 10, 4 << 20, level)
}
