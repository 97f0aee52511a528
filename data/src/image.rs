//! PNG and JPEG images, as `[H, W]` or `[H, W, C]` tensors.

use std::borrow::Cow;
use std::io::{self, Cursor, Write};

use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::{ColorType, DynamicImage, ImageDecoder, ImageEncoder, ImageFormat, ImageReader};
use tegula_ir::scalar::{Elem, Scalar};
use tegula_ir::tensor::Tensor;

use super::convert::{checked_int, is_real, number, push, real};
use super::{Wanted, reserve, type_name};
use crate::{Error, Result};

const MOST_PIXELS: u64 = 1 << 28;
const JPEG_QUALITY: u8 = 95;

/// Indexed by the number of channels, less one.
const CHANNEL_NAMES: [&str; 4] = ["grey", "grey with alpha", "RGB", "RGBA"];

/// The contents decide the format, as a misnamed image is common; `named` serves when they do not.
pub fn decode(file: &[u8], named: ImageFormat, wanted: &Wanted, notes: &mut Vec<String>) -> Result<Tensor> {
    let image = decode_upright(file, image::guess_format(file).unwrap_or(named))?;
    let mut shape = vec![image.height() as usize, image.width() as usize];
    let stored = usize::from(image.color().channel_count());
    let channels = match wanted.shape[..] {
        [_, _] => 1,
        [_, _, None] => stored,
        [_, _, Some(channels @ 1..=4)] => channels,
        _ => {
            let expected = wanted.type_name();
            let message =
                format!("expected {expected}, found an image, which is [H, W], or [H, W, C] with C up to 4");
            return Err(Error::data(message));
        }
    };
    shape.extend(wanted.shape.get(2).map(|_| channels));
    if channels < stored {
        notes.push(format!(
            "converted from {} to {}",
            CHANNEL_NAMES[stored - 1],
            CHANNEL_NAMES[channels - 1]
        ));
    }

    let stored_deep = usize::from(image.color().bytes_per_pixel()) > stored;
    let deep = wanted.elem == Elem::U16 || stored_deep && wanted.elem != Elem::U8;
    if deep != stored_deep {
        notes.push(format!("samples scaled to {} bits", if deep { 16 } else { 8 }));
    }
    let image: DynamicImage = match (channels, deep) {
        (1, false) => image.into_luma8().into(),
        (2, false) => image.into_luma_alpha8().into(),
        (3, false) => image.into_rgb8().into(),
        (_, false) => image.into_rgba8().into(),
        (1, true) => image.into_luma16().into(),
        (2, true) => image.into_luma_alpha16().into(),
        (3, true) => image.into_rgb16().into(),
        (_, true) => image.into_rgba16().into(),
    };
    let samples = Tensor { elem: if deep { Elem::U16 } else { Elem::U8 }, shape, bytes: image.into_bytes() };
    from_samples(samples, wanted.elem)
}

fn decode_upright(file: &[u8], format: ImageFormat) -> Result<DynamicImage> {
    if !matches!(format, ImageFormat::Png | ImageFormat::Jpeg) {
        return Err(Error::data(format!(
            "this is a {format:?} image, despite its name; save it as PNG or JPEG"
        )));
    }
    let damaged = |cause| Error::data(format!("cannot decode the image: {cause}"));
    let mut decoder = ImageReader::with_format(Cursor::new(file), format).into_decoder().map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    let pixels = u64::from(width) * u64::from(height);
    if pixels > MOST_PIXELS {
        return Err(Error::data(format!(
            "its header claims {width} by {height} pixels; the limit is {MOST_PIXELS}"
        )));
    }
    // The JPEG decoder paints whatever is missing grey, and either would first ask for all the memory.
    // A JPEG's block of 64 pixels takes at least a bit, and deflate gives at most 1032 bits for one.
    let most_held = match format {
        ImageFormat::Jpeg => jpeg_scan_bytes(file).unwrap_or(0) as u64 * 8 * 64,
        _ => file.len() as u64 * 8 * 1032,
    };
    if pixels > most_held {
        return Err(Error::data(format!("the file ends before all of its {width} by {height} pixels")));
    }
    let orientation = decoder.orientation().map_err(damaged)?;
    let mut image = DynamicImage::from_decoder(decoder).map_err(damaged)?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// The bytes from a JPEG's first scan to its end marker, if it has one.
fn jpeg_scan_bytes(mut rest: &[u8]) -> Option<usize> {
    loop {
        rest = match *rest {
            [0xff, 0xda, ..] => return rest.windows(2).position(|marker| marker == [0xff, 0xd9]),
            // A segment is skipped whole, since it may hold a thumbnail with markers of its own.
            [0xff, 0xc0..=0xcf | 0xdb..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..)?
            }
            _ => rest.get(1..)?,
        }
    }
}

/// Floats run from 0 to 1, other integers keep the samples' values, and `bool` is white or black.
fn from_samples(samples: Tensor, elem: Elem) -> Result<Tensor> {
    if samples.elem == elem {
        return Ok(samples);
    }
    let white = if samples.elem == Elem::U16 { 65535 } else { 255 };
    let value = |sample: i64| match elem {
        Elem::Bool => (sample == 0 || sample == white).then(|| Scalar::bool(sample != 0)),
        _ if is_real(elem) => Some(real(elem, sample as f64 / white as f64)),
        _ => checked_int(elem, sample),
    };
    let values: Vec<Option<Scalar>> = (0..=white).map(value).collect();
    let mut bytes = reserve(elem, samples.len())?;
    for Scalar { bits: sample, .. } in samples.iter() {
        let unfit =
            || Error::data(format!("expected {elem}, found a sample of {sample}; declare {}", samples.elem));
        push(&mut bytes, values[sample as usize].ok_or_else(unfit)?);
    }
    Ok(Tensor { elem, shape: samples.shape, bytes })
}

pub fn check(format: ImageFormat, elem: Elem, shape: &[usize]) -> Result<()> {
    let jpeg = format == ImageFormat::Jpeg;
    let rule = match *shape {
        _ if elem.is_int() && !matches!(elem, Elem::U8 | Elem::U16) => {
            "an image holds u8, u16, bool, or floats in 0..1"
        }
        _ if shape.contains(&0) => "an image cannot be empty",
        [rows, columns, ..] if jpeg && rows.max(columns) > 65_535 => {
            "a JPEG image has sides of at most 65535"
        }
        [_, _, 2 | 4] if jpeg => "a JPEG file has no alpha channel",
        [_, _] | [_, _, 1..=4] if jpeg && elem == Elem::U16 => "a JPEG file has 8-bit samples",
        [_, _] | [_, _, 1..=4] => return Ok(()),
        _ => "an image is [H, W], or [H, W, C] with C up to 4",
    };
    Err(Error::data(format!("{rule}, and this is {}", type_name(elem, shape))))
}

pub fn encode(tensor: &Tensor, format: ImageFormat, to: &mut dyn Write) -> io::Result<()> {
    let samples: Cow<[u8]> = match tensor.elem {
        Elem::U8 | Elem::U16 => Cow::Borrowed(&tensor.bytes),
        // The cast saturates, and takes NaN to black.
        _ => tensor.iter().map(|value| (number(value) * 255.0).round() as u8).collect(),
    };
    let colours = match tensor.elem {
        Elem::U16 => [ColorType::L16, ColorType::La16, ColorType::Rgb16, ColorType::Rgba16],
        _ => [ColorType::L8, ColorType::La8, ColorType::Rgb8, ColorType::Rgba8],
    };
    let colour = colours[tensor.shape.get(2).map_or(0, |channels| channels - 1)].into();
    let (height, width) = (tensor.shape[0] as u32, tensor.shape[1] as u32);
    let written = match format {
        ImageFormat::Jpeg => {
            JpegEncoder::new_with_quality(to, JPEG_QUALITY).write_image(&samples, width, height, colour)
        }
        _ => PngEncoder::new(to).write_image(&samples, width, height, colour),
    };
    written.map_err(io::Error::other)
}
