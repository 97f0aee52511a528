//! A program with its memory, run as machine code between guard pages and compared with the evaluator.

use tegula_backends::cpu;
use tegula_ir::strip::eval::{Memory, run_program};
use tegula_ir::strip::verify::verify_program;
use tegula_ir::strip::{Mem, Program};
use tegula_ir::target::Isa;

use crate::machines::{self, Image, Placement};

/// Each case runs once for each.
const PLACEMENTS: [Placement; 3] = [Placement::First, Placement::Last, Placement::Skewed];

pub struct Buffer {
    pub bytes: Vec<u8>,
    /// The type of its elements, if the program may write them.
    pub written: Option<Mem>,
}

#[derive(Default)]
pub struct Case {
    pub name: String,
    pub program: Program,
    pub buffers: Vec<Buffer>,
    pub sizes: Vec<i64>,
    pub scratch_bytes: usize,
    pub tiles: i64,
}

fn bytes_of(words: &[i64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn is_nan(mem: Mem, bytes: &[u8]) -> bool {
    match mem {
        Mem::F32 => f32::from_le_bytes(bytes.try_into().unwrap()).is_nan(),
        Mem::F64 => f64::from_le_bytes(bytes.try_into().unwrap()).is_nan(),
        _ => false,
    }
}

impl Case {
    /// What the evaluator leaves in each buffer.
    fn expected(&self) -> Vec<Vec<Option<u8>>> {
        let mut memory = Memory::default();
        let add = |buffer: &Buffer| match buffer.written {
            Some(_) => memory.add(&buffer.bytes),
            None => memory.add_read_only(&buffer.bytes),
        };
        let addresses: Vec<i64> = self.buffers.iter().map(add).collect();
        let (buffers, sizes) = (memory.add_words(&addresses), memory.add_words(&self.sizes));
        let args = [buffers, sizes, memory.add_undefined(self.scratch_bytes), 0, self.tiles];
        if let Err(error) = run_program(&self.program, args, &mut memory) {
            panic!("{}: {error}\n{}", self.name, self.program);
        }
        addresses.iter().map(|&address| memory.bytes(address).to_vec()).collect()
    }

    fn add_run(&self, image: &mut Image, entry: i64, placement: Placement) {
        let addresses: Vec<i64> =
            self.buffers.iter().map(|buffer| image.add(&buffer.bytes, placement)).collect();
        let [buffers, sizes] = [&addresses, &self.sizes].map(|words| image.add(&bytes_of(words), placement));
        let scratch = image.add(&vec![0x5a; self.scratch_bytes.next_multiple_of(64)], Placement::Last);
        image.call(entry, [buffers, sizes, scratch, 0, self.tiles]);
        for (buffer, address) in
            self.buffers.iter().zip(addresses).filter(|(buffer, _)| buffer.written.is_some())
        {
            image.report(address, buffer.bytes.len());
        }
    }

    /// Takes one run's buffers from the front of `output`.
    fn compare(&self, expected: &[Vec<Option<u8>>], output: &mut &[u8]) -> Result<(), String> {
        let mut outcome = Ok(());
        for (number, (buffer, expected)) in self.buffers.iter().zip(expected).enumerate() {
            let Some(mem) = buffer.written else { continue };
            let found =
                output.split_off(..expected.len()).ok_or("it faulted, or broke the calling convention")?;
            let unit = mem.bytes() as usize;
            for (at, (expected, found)) in expected.chunks(unit).zip(found.chunks(unit)).enumerate() {
                if expected
                    .iter()
                    .zip(found)
                    .all(|(expected, found)| expected.is_none_or(|byte| byte == *found))
                {
                    continue;
                }
                let expected: Vec<u8> = expected.iter().map(|byte| byte.unwrap_or(0)).collect();
                if outcome.is_ok() && !(is_nan(mem, &expected) && is_nan(mem, found)) {
                    outcome =
                        Err(format!("element {at} of buffer {number} is {found:02x?}, not {expected:02x?}"));
                }
            }
        }
        outcome
    }
}

/// Panics unless every case agrees with the evaluator.
pub fn check(isa: Isa, cases: impl IntoIterator<Item = Case>) {
    let mut cases = cases.into_iter().peekable();
    while cases.peek().is_some() {
        let (mut image, mut batch) = (Image::new(isa), Vec::new());
        while let Some(case) = cases.next_if(|_| image.has_room()) {
            verify_program(&case.program, isa).unwrap_or_else(|error| panic!("{}: {error}", case.name));
            let code = cpu::compile(&case.program, isa)
                .unwrap_or_else(|error| panic!("{} on {isa:?}: {error}\n{}", case.name, case.program));
            let entry = image.add(&code, Placement::First);
            PLACEMENTS.into_iter().for_each(|placement| case.add_run(&mut image, entry, placement));
            batch.push(case);
        }
        let output = machines::run(isa, image);
        let mut output = &output[..];
        let mut failures = Vec::new();
        for case in &batch {
            let expected = case.expected();
            let runs = PLACEMENTS.map(|_| case.compare(&expected, &mut output));
            if let Some(fault) = runs.into_iter().find_map(Result::err) {
                failures.push((case, format!("{} on {isa:?}: {fault}\n", case.name)));
                if output.is_empty() {
                    break;
                }
            }
        }
        let listed = failures
            .iter()
            .map(|(case, _)| format!("{}\n{}", case.program, cpu::asm(&case.program, isa).unwrap()));
        if let Some(shortest) = listed.min_by_key(String::len) {
            panic!("{shortest}\n{}", failures.into_iter().map(|failure| failure.1).collect::<String>());
        }
    }
}
