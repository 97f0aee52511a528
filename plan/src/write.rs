//! Writes a plan. Equal contents give equal bytes.

use serde::Serialize;

use crate::container::{self, ALIGNMENT, Entry, FORMAT, Index, Origin, Span, Store, Weight, field};
use crate::schedule::{Isa, Schedule};
use crate::signature::{Elem, Signature};

/// A pipeline compiled for one instruction set.
#[derive(Clone, Debug)]
pub struct Section {
    pub isa: Isa,
    /// Whether it uses a GPU. Another section of its instruction set then runs the pipeline without one.
    pub on_gpu: bool,
    /// For a part of a split schedule, the rank that runs it. Another section then runs all on rank 0.
    pub rank: Option<u32>,
    pub schedule: Schedule,
    /// Every kernel, each at a multiple of [`ALIGNMENT`].
    pub code: Vec<u8>,
    pub constants: Vec<u8>,
    /// The predicted time of a run.
    pub predicted_ns: u64,
    /// The memory for a run's temporaries.
    pub arena_bytes: u64,
    /// Named texts, which a reader skips unless it knows the name. They let a plan say more in the same format.
    pub notes: Vec<(String, String)>,
}

/// A weight's bytes, in the type that the program declares.
#[derive(Clone, Debug)]
pub struct WeightData<'a> {
    pub file: Option<String>,
    pub key: String,
    pub elem: Elem,
    pub shape: Vec<u64>,
    pub bytes: &'a [u8],
}

#[derive(Clone, Debug)]
pub struct Contents<'a> {
    pub signature: Signature,
    pub sections: Vec<Section>,
    /// See [`Origin::recipe`].
    pub recipe: Vec<u8>,
    pub weights: Vec<WeightData<'a>>,
    /// The name of a file beside the plan that is to hold the weights. Without one they are embedded.
    pub beside: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Written {
    pub plan: Vec<u8>,
    /// The bytes of the file that [`Contents::beside`] names.
    pub weights: Option<Vec<u8>>,
}

pub fn write(contents: &Contents) -> Written {
    let mut beside = None;
    let plan = write_with(contents, |file| match &contents.beside {
        None => {
            let (weights, span) = append_weights(file, &contents.weights);
            (weights, Store::Embedded(span))
        }
        Some(name) => {
            let store = beside.insert(Vec::new());
            let (weights, span) = append_weights(store, &contents.weights);
            (
                weights,
                Store::Beside { name: name.clone(), bytes: span.bytes, checksum: crc32fast::hash(store) },
            )
        }
    });
    Written { plan, weights: beside }
}

/// A plan that lists its weights and holds none of them, for a process that lends them to the loader.
pub fn write_borrowing(contents: &Contents) -> Written {
    let entry = |weight: &WeightData| weight.at(Span { offset: 0, bytes: weight.bytes.len() as u64 });
    let weights: Vec<Weight> = contents.weights.iter().map(entry).collect();
    let bytes = weights.iter().map(|weight| weight.span.bytes).sum();
    let store = Store::Beside { name: String::new(), bytes, checksum: 0 };
    Written { plan: write_with(contents, |_| (weights, store)), weights: None }
}

impl WeightData<'_> {
    fn at(&self, span: Span) -> Weight {
        let WeightData { file, key, elem, shape, .. } = self.clone();
        Weight { file, key, elem, shape, span }
    }
}

/// `place_weights` may append to the file.
fn write_with(
    contents: &Contents,
    place_weights: impl FnOnce(&mut Vec<u8>) -> (Vec<Weight>, Store),
) -> Vec<u8> {
    let mut file = vec![0; container::HEADER_BYTES];
    let sections = append_sections(&mut file, &contents.sections);
    let index = append(&mut file, &encode(&Index { signature: contents.signature.clone(), sections }));
    let (weights, store) = place_weights(&mut file);
    let origin = append(&mut file, &encode(&Origin { recipe: &contents.recipe, weights, store }));

    let length = file.len() as u64;
    let mut put = |at: usize, bytes: &[u8]| file[at..at + bytes.len()].copy_from_slice(bytes);
    put(0, &container::MAGIC);
    put(field::FORMAT, &FORMAT.to_le_bytes());
    put(field::LENGTH, &length.to_le_bytes());
    for (at, span) in [(field::ORIGIN, origin), (field::INDEX, index)] {
        put(at, &span.offset.to_le_bytes());
        put(at + 8, &span.bytes.to_le_bytes());
    }
    let checksum = container::checksum(&file);
    file[field::CHECKSUM..field::LENGTH].copy_from_slice(&checksum.to_le_bytes());
    file
}

fn append_sections<'a>(file: &mut Vec<u8>, sections: &'a [Section]) -> Vec<Entry<'a>> {
    let mut entries: Vec<Entry> = Vec::new();
    for section in sections {
        // Instruction sets usually agree on their constants, which can be large.
        let shared = entries.iter().find(|entry| entry.constants.of(file) == Some(&section.constants));
        entries.push(Entry {
            isa: section.isa,
            on_gpu: section.on_gpu,
            rank: section.rank,
            predicted_ns: section.predicted_ns,
            arena_bytes: section.arena_bytes,
            constants: shared.map_or_else(|| append(file, &section.constants), |entry| entry.constants),
            code: append(file, &section.code),
            schedule: append(file, &encode(&section.schedule)),
            notes: section.notes.iter().map(|(name, text)| (&name[..], &text[..])).collect(),
        });
    }
    entries
}

/// Appends a store of weights, and gives their places in it and its own place.
fn append_weights(file: &mut Vec<u8>, weights: &[WeightData]) -> (Vec<Weight>, Span) {
    file.reserve(weights.iter().map(|weight| weight.bytes.len() + ALIGNMENT).sum());
    let start = append(file, &[]).offset;
    let place = |weight: &WeightData| {
        let Span { offset, bytes } = append(file, weight.bytes);
        weight.at(Span { offset: offset - start, bytes })
    };
    let table = weights.iter().map(place).collect();
    (table, Span { offset: start, bytes: file.len() as u64 - start })
}

fn append(file: &mut Vec<u8>, bytes: &[u8]) -> Span {
    file.resize(file.len().next_multiple_of(ALIGNMENT), 0);
    let offset = file.len() as u64;
    file.extend_from_slice(bytes);
    Span { offset, bytes: bytes.len() as u64 }
}

/// For [`Schedule::gpu_code`].
pub fn encode_gpu_kernels(kernels: &[crate::gpu::Kernel]) -> Vec<u8> {
    encode(&kernels)
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("every sequence in a plan knows its length")
}
