//! Reads a plan, and refuses one that is not whole.

use serde::Deserialize;

use crate::container::{self, ALIGNMENT, Entry, FORMAT, Index, Origin, Span, Store, field};
use crate::schedule::{Isa, Schedule};
use crate::signature::Signature;
use crate::validate;

/// Why some bytes cannot be used as a plan. Each message can follow the name of the file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("this is not a Tegula plan; `tg build` makes one")]
    NotAPlan,
    #[error("the plan is cut short: it should have at least {expected} bytes, and has {found}")]
    Truncated { expected: u64, found: u64 },
    #[error("the plan was altered or damaged after it was built: its checksum does not match")]
    Altered,
    #[error("the plan is in format {0}, which is newer than this Tegula (format {FORMAT}); update Tegula")]
    Newer(u32),
    #[error("the plan is in format {0}, and this Tegula runs format {FORMAT}; rewrite it with `tg upgrade`")]
    Older(u32),
    #[error("the plan is malformed: {0}")]
    Malformed(&'static str),
    #[error("these are not the plan's weights: it was built with {expected} bytes, and these are {found}")]
    WeightsLength { expected: u64, found: u64 },
    #[error("these are not the weights that the plan was built with: their checksum does not match")]
    WeightsAltered,
}

/// A plan of today's format or an older one, whose checksum matches.
#[derive(Clone, Debug)]
pub struct File<'a> {
    pub format: u32,
    pub origin: Origin<'a>,
    /// The store of weights, if it is embedded.
    pub weights: Option<&'a [u8]>,
    bytes: &'a [u8],
}

/// The part of a plan that changes from format to format.
#[derive(Clone, Debug)]
pub struct Program<'a> {
    pub signature: Signature,
    pub sections: Vec<StoredSection<'a>>,
}

/// A [`Section`](crate::Section) as it lies in a file.
#[derive(Clone, Debug)]
pub struct StoredSection<'a> {
    pub isa: Isa,
    pub on_gpu: bool,
    pub rank: Option<u32>,
    pub code: &'a [u8],
    pub constants: &'a [u8],
    pub predicted_ns: u64,
    pub arena_bytes: u64,
    pub notes: Vec<(&'a str, &'a str)>,
    pub(crate) schedule: &'a [u8],
}

impl StoredSection<'_> {
    /// Whether it runs the whole pipeline on one process's CPU. Each instruction set has one that does.
    pub fn is_plain(&self) -> bool {
        !self.on_gpu && self.rank.is_none()
    }
}

impl<'a> File<'a> {
    pub fn checksum(&self) -> u32 {
        u32::from_le_bytes(array(self.bytes, field::CHECKSUM))
    }

    pub fn parse(bytes: &'a [u8]) -> Result<File<'a>, Error> {
        if !bytes.starts_with(&container::MAGIC) {
            return Err(Error::NotAPlan);
        }
        let found = bytes.len() as u64;
        if bytes.len() < container::HEADER_BYTES {
            return Err(Error::Truncated { expected: container::HEADER_BYTES as u64, found });
        }
        let format = u32::from_le_bytes(array(bytes, field::FORMAT));
        if format > FORMAT {
            return Err(Error::Newer(format));
        }
        let expected = u64::from_le_bytes(array(bytes, field::LENGTH));
        if found < expected {
            return Err(Error::Truncated { expected, found });
        }
        if found > expected || container::checksum(bytes) != u32::from_le_bytes(array(bytes, field::CHECKSUM))
        {
            return Err(Error::Altered);
        }
        let origin: Origin = decode(part(bytes, span(bytes, field::ORIGIN))?)?;
        let (weights, store_bytes) = match origin.store {
            Store::Embedded(span) => (Some(part(bytes, span)?), span.bytes),
            Store::Beside { bytes, .. } => (None, bytes),
        };
        validate::origin(&origin, store_bytes).map_err(Error::Malformed)?;
        Ok(File { format, origin, weights, bytes })
    }

    /// Checks that `store`, read from the file beside the plan, is what the plan was built with.
    pub fn check_weights(&self, store: &[u8]) -> Result<(), Error> {
        let Store::Beside { bytes: expected, checksum, .. } = self.origin.store else { return Ok(()) };
        let found = store.len() as u64;
        if found != expected {
            return Err(Error::WeightsLength { expected, found });
        }
        if crc32fast::hash(store) == checksum { Ok(()) } else { Err(Error::WeightsAltered) }
    }

    /// Fails for an older format.
    pub fn program(&self) -> Result<Program<'a>, Error> {
        if self.format != FORMAT {
            return Err(Error::Older(self.format));
        }
        let Index { signature, sections } = decode(part(self.bytes, span(self.bytes, field::INDEX))?)?;
        validate::signature(&signature).map_err(Error::Malformed)?;
        let locate = |entry: Entry<'a>| {
            Ok(StoredSection {
                isa: entry.isa,
                on_gpu: entry.on_gpu,
                rank: entry.rank,
                code: part(self.bytes, entry.code)?,
                constants: part(self.bytes, entry.constants)?,
                schedule: part(self.bytes, entry.schedule)?,
                predicted_ns: entry.predicted_ns,
                arena_bytes: entry.arena_bytes,
                notes: entry.notes,
            })
        };
        let sections: Vec<_> = sections.into_iter().map(locate).collect::<Result<_, _>>()?;
        let follows = |at: usize, rank: u32| at > 0 && sections[at - 1].rank == rank.checked_sub(1);
        if !sections.iter().enumerate().all(|(at, section)| section.rank.is_none_or(|rank| follows(at, rank)))
        {
            return Err(Error::Malformed("the parts of a split schedule are out of order"));
        }
        Ok(Program { signature, sections })
    }

    /// The schedule of one of `program`'s sections, with every index in it in range.
    pub fn schedule(&self, program: &Program, section: &StoredSection) -> Result<Schedule, Error> {
        let schedule = decode(section.schedule)?;
        validate::schedule(&schedule, &program.signature, &self.origin, section).map_err(Error::Malformed)?;
        Ok(schedule)
    }
}

impl Schedule {
    /// The kernels that its dispatches run, with every index in them in range.
    pub fn gpu_kernels(&self) -> Result<Vec<crate::gpu::Kernel>, Error> {
        let kernels: Vec<_> = if self.gpu_code.is_empty() { Vec::new() } else { decode(&self.gpu_code)? };
        validate::gpu_kernels(self, &kernels).map_err(Error::Malformed)?;
        Ok(kernels)
    }
}

fn array<const N: usize>(header: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|i| header[at + i])
}

fn span(header: &[u8], at: usize) -> Span {
    Span { offset: u64::from_le_bytes(array(header, at)), bytes: u64::from_le_bytes(array(header, at + 8)) }
}

fn part(file: &[u8], span: Span) -> Result<&[u8], Error> {
    let aligned = span.offset.is_multiple_of(ALIGNMENT as u64);
    span.of(file).filter(|_| aligned).ok_or(Error::Malformed("a part is out of place"))
}

fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Error> {
    if bytes.len() > container::MOST_TABLE_BYTES {
        return Err(Error::Malformed("a table passes the limit of 1 GiB"));
    }
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        _ => Err(Error::Malformed("a part cannot be decoded")),
    }
}
