//! Choosing a file's format by its extension, and reading or writing it.

use std::io::{self, Write};
use std::path::Path;

use image::ImageFormat;
use tegula_ir::scalar::Elem;
use tegula_ir::tensor::Tensor;

use super::safetensors::{self, Archive};
use super::{convert, copy, csv, file, npy, type_name};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Npy,
    Safetensors,
    Image(ImageFormat),
    /// With the character that a written file has between cells.
    Csv(char),
    /// Little-endian elements in row-major order, and nothing else.
    Raw,
}

/// What the program declares, which guides the formats that do not say it all themselves.
#[derive(Clone, Debug)]
pub struct Wanted<'a> {
    pub name: &'a str,
    pub elem: Elem,
    /// `None` is an extent that the file may decide. Only a raw file is checked against the others.
    pub shape: Vec<Option<usize>>,
}

impl Wanted<'_> {
    pub fn type_name(&self) -> String {
        let axis = |extent: &Option<usize>| extent.map_or("_".to_owned(), |extent| extent.to_string());
        type_name(self.elem, self.shape.iter().map(axis))
    }
}

/// A tensor of the wanted element type, and what the user should know about how it was read.
#[derive(Debug)]
pub struct Loaded {
    pub tensor: Tensor,
    pub notes: Vec<String>,
}

impl Format {
    pub fn of(path: &Path) -> Result<Format> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match extension.as_str() {
            "npy" => Ok(Format::Npy),
            "safetensors" => Ok(Format::Safetensors),
            "png" => Ok(Format::Image(ImageFormat::Png)),
            "jpg" | "jpeg" => Ok(Format::Image(ImageFormat::Jpeg)),
            "csv" => Ok(Format::Csv(',')),
            "tsv" => Ok(Format::Csv('\t')),
            "bin" => Ok(Format::Raw),
            _ => Err(Error::data(format!(
                "{}: the extension names no format; use .npy, .safetensors, .png, .jpg, .csv or .bin",
                path.display()
            ))),
        }
    }

    /// Reads a file. Errors and notes name it.
    pub fn read(self, path: &Path, wanted: &Wanted) -> Result<Loaded> {
        let mut notes = Vec::new();
        let tensor = self.decode(path, wanted, &mut notes).and_then(|stored| {
            notes.extend(convert::note(stored.elem, wanted.elem));
            convert::convert(stored, wanted.elem)
        });
        let mut tensor = tensor.map_err(|error| error.within(path.display()))?;
        if tensor.elem == Elem::Bool {
            tensor.bytes.iter_mut().for_each(|byte| *byte = (*byte != 0).into());
        }
        Ok(Loaded { tensor, notes: notes.iter().map(|note| format!("{}: {note}", path.display())).collect() })
    }

    fn decode(self, path: &Path, wanted: &Wanted, notes: &mut Vec<String>) -> Result<Tensor> {
        let bytes = || file::map(path).map_err(Error::data);
        match self {
            Format::Npy => npy::decode(&bytes()?, wanted.elem),
            Format::Image(format) => super::image::decode(&bytes()?, format, wanted, notes),
            Format::Csv(_) => {
                csv::decode(&file::text(path, file::MOST_TEXT_BYTES).map_err(Error::data)?, wanted, notes)
            }
            Format::Raw => shape_raw(&bytes()?, wanted),
            Format::Safetensors => {
                let archive = Archive::open(path)?;
                match archive.names().as_slice() {
                    [only] => archive.tensor(only),
                    _ => archive.tensor(wanted.name),
                }
            }
        }
    }

    /// Says why this format cannot hold such a tensor, if it cannot.
    pub fn check(self, elem: Elem, shape: &[usize]) -> Result<()> {
        match self {
            Format::Image(format) => super::image::check(format, elem, shape),
            Format::Csv(_) if shape.len() > 2 => Err(Error::data(format!(
                "a CSV file holds at most two axes, and this is {}; use .npy",
                type_name(elem, shape)
            ))),
            _ => Ok(()),
        }
    }

    /// Writes a tensor that passes [`Format::check`].
    pub fn write(self, name: &str, tensor: &Tensor, to: &mut dyn Write) -> io::Result<()> {
        match self {
            Format::Npy => npy::encode(tensor, to),
            Format::Safetensors => safetensors::write([(name, tensor.into())], None, to),
            Format::Image(format) => super::image::encode(tensor, format, to),
            Format::Csv(delimiter) => csv::encode(tensor, delimiter, to),
            Format::Raw => to.write_all(&tensor.bytes),
        }
    }
}

/// Gives raw bytes the wanted shape. Their length may decide one extent.
fn shape_raw(bytes: &[u8], wanted: &Wanted) -> Result<Tensor> {
    let known = wanted.shape.iter().flatten().fold(wanted.elem.bytes(), |bytes, &n| bytes.saturating_mul(n));
    let (expected, found) = (wanted.type_name(), bytes.len());
    let free = match wanted.shape.iter().filter(|extent| extent.is_none()).count() {
        0 if found == known => 0,
        0 => {
            return Err(Error::data(format!(
                "expected {expected}, which is {known} bytes, found {found} bytes"
            )));
        }
        1 if found.is_multiple_of(known) => found.checked_div(known).unwrap_or(0),
        1 => {
            let message = format!("expected {expected}, a multiple of {known} bytes, found {found} bytes");
            return Err(Error::data(message));
        }
        _ => {
            return Err(Error::data(format!(
                "a raw file cannot give the sizes of {expected}; set them with -D"
            )));
        }
    };
    let shape = wanted.shape.iter().map(|extent| extent.unwrap_or(free)).collect();
    Ok(Tensor { elem: wanted.elem, shape, bytes: copy(bytes)? })
}
