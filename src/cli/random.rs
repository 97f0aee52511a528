//! The data of `-i NAME=random`.

use tegula_compiler::Result;
use tegula_data::{convert, reserve};
use tegula_ir::scalar::{Elem, Scalar};
use tegula_ir::tensor::{Tensor, element_count};

/// Floats from 0 to 1, and integers from 0 to `most` unless the type is narrower than 32 bits, when
/// they take all its values. The input's name is the seed.
pub fn tensor(name: &str, elem: Elem, shape: Vec<usize>, most: u8) -> Result<Tensor> {
    let seed = name.bytes().fold(0u64, |seed, byte| seed.wrapping_mul(257).wrapping_add(byte.into()));
    let mut rng = fastrand::Rng::with_seed(seed);
    let count = element_count(&shape);
    let mut bytes = reserve(elem, count)?;
    for _ in 0..count {
        let value = match elem {
            Elem::Bool => Scalar::bool(rng.bool()),
            Elem::F32 => Scalar::f32(rng.f32()),
            _ if convert::is_real(elem) => convert::real(elem, rng.f64()),
            _ if elem.bytes() < 4 => Scalar::int(elem, rng.i64(..)),
            _ => Scalar::int(elem, (rng.u8(..) & most).into()),
        };
        convert::push(&mut bytes, value);
    }
    Ok(Tensor { elem, shape, bytes })
}
