//! What the passes need to know of a CPU to shape code for it.

/// A level of machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Isa {
    /// x86-64 up to SSE4.2, from Cranelift alone.
    Sse42,
    /// With FMA, F16C and BMI2.
    Avx2,
    /// The F, VL, BW and DQ extensions.
    Avx512,
    Aarch64,
}

impl Isa {
    pub fn vector_bits(self) -> u32 {
        match self {
            Isa::Sse42 | Isa::Aarch64 => 128,
            Isa::Avx2 => 256,
            Isa::Avx512 => 512,
        }
    }

    pub fn vector_registers(self) -> u32 {
        match self {
            Isa::Sse42 | Isa::Avx2 => 16,
            Isa::Avx512 | Isa::Aarch64 => 32,
        }
    }

    /// Whether one instruction converts between `f16` and `f32`.
    pub fn converts_halves(self) -> bool {
        matches!(self, Isa::Avx2 | Isa::Avx512)
    }

    pub fn has_fma(self) -> bool {
        self != Isa::Sse42
    }
}

/// A CPU device, as fusion and lowering see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cpu {
    pub isa: Isa,
    /// One worker's first and second level, and the shared third.
    pub cache_bytes: [u64; 3],
    pub workers: u32,
}
