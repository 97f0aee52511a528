//! The inputs that `-i` and `--in-dir` give.
//!
//! A file with a shape is read before compiling, since it may set dims. The rest take their shapes
//! from the compiled signature.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use tegula_backends::assemble;
use tegula_compiler::{Error, Result};
use tegula_data::{Format, Wanted, path_of_name, suggest, type_name};
use tegula_ir::scalar::Elem;
use tegula_ir::tensor::Tensor;
use tegula_lang::Axis as Declared;
use tegula_runtime::{Axis, Signature, TensorInfo};

use crate::frames::{Piece, Source};
use crate::options::Program;
use crate::{console, random};

enum Given {
    /// With the path or the text that it came from.
    Tensor(Tensor, String),
    Raw(PathBuf),
    Random,
}

/// What to do about an input that was not given.
#[derive(Clone, Copy, PartialEq)]
pub enum Missing {
    Fail,
    Random,
}

#[derive(Default)]
pub struct Inputs {
    given: BTreeMap<String, Given>,
    /// The inputs of a stream that change from frame to frame. What is given for each is like its first.
    sources: Vec<(String, Source)>,
    /// Whether wide integers are likely to be indices, which a model checks, so that random ones are 0 or 1.
    pub has_indices: bool,
}

pub fn ir_elem(elem: tegula_runtime::Elem) -> Elem {
    Elem::ALL.into_iter().find(|&ours| assemble::elem(ours) == elem).expect("both list the same types")
}

impl Inputs {
    pub fn for_source(options: &Program, program: &tegula_lang::Program) -> Result<Inputs> {
        if options.inputs.is_empty() && options.in_dir.is_none() {
            return Ok(Inputs::default());
        }
        let parameters = program.parameters(options.compile.pipeline.as_deref()).map_err(Error::program)?;
        let set = &options.compile.dims;
        let extent = |axis: &Declared| match axis {
            Declared::Constant(extent) => Some(*extent),
            Declared::Dim { name, per_run: false } => {
                set.iter().rfind(|set| set.0 == *name).map(|set| set.1 as usize)
            }
            _ => None,
        };
        let wanted = parameters.iter().map(|p| Wanted {
            name: &p.name,
            elem: p.elem,
            shape: p.axes.iter().map(extent).collect(),
        });
        let wanted: Vec<Wanted> = wanted.collect();
        let mut inputs = Inputs::read(options, &wanted)?;

        // A raw file's length sets a dim only when nothing else can.
        for (parameter, wanted) in parameters.iter().zip(&wanted) {
            let Some(Given::Raw(path)) = inputs.given.get(&parameter.name) else { continue };
            let is_decided = |axis: &Declared| {
                let mut sharing = parameters.iter().filter(|other| other.axes.contains(axis));
                sharing.any(|other| matches!(inputs.given.get(&other.name), Some(Given::Tensor(..))))
            };
            let is_open = |axis: &Declared| match axis {
                Declared::Dim { name, per_run: false } if extent(axis).is_none() && !is_decided(axis) => {
                    program.dims().iter().any(|dim| dim.name == *name && !dim.has_default)
                }
                _ => false,
            };
            if parameter.axes.iter().any(is_open) {
                let given = read_file(Format::Raw, path.clone(), wanted)?;
                inputs.given.insert(parameter.name.clone(), given);
            }
        }
        Ok(inputs)
    }

    pub fn for_plan(options: &Program, signature: &Signature) -> Result<Inputs> {
        Inputs::read(options, &signature.inputs.iter().map(|input| wanted(input, &[])).collect::<Vec<_>>())
    }

    pub fn read(options: &Program, wanted: &[Wanted]) -> Result<Inputs> {
        let mut inputs = Inputs::default();
        for (name, value) in &options.inputs {
            let Some(wanted) = wanted.iter().find(|wanted| wanted.name == name) else {
                let known = suggest(name, wanted.iter().map(|wanted| wanted.name));
                return Err(Error::data(format!("the pipeline has no input named `{name}`; {known}")));
            };
            if inputs.given.contains_key(name) {
                return Err(Error::usage(format!("input `{name}` is given twice")));
            }
            inputs.add(value.as_ref(), wanted, options.streaming)?;
        }
        if let Some(folder) = &options.in_dir {
            let others = LazyCell::new(|| by_other_names(folder, wanted));
            std::fs::read_dir(folder).map_err(|cause| Error::io("read", folder, cause))?;
            for wanted in wanted {
                let path = Some(npy_in(folder, wanted.name)).filter(|path| path.exists());
                let path = path.or_else(|| others.get(wanted.name)?.clone());
                if let Some(path) = path.filter(|_| !inputs.given.contains_key(wanted.name)) {
                    inputs.add(&path, wanted, options.streaming)?;
                }
            }
        }
        Ok(inputs)
    }

    fn add(&mut self, value: &Path, wanted: &Wanted, streaming: bool) -> Result<()> {
        let source = if streaming { Source::open(value, wanted) } else { Ok(None) };
        let source = source.map_err(|error| in_input(error, wanted.name))?;
        let given = match source.as_ref().map(|source| source.piece(0)) {
            None => parse(value, wanted)?,
            Some(None) => Given::Random,
            Some(Some(Piece::File(path))) => match Format::of(&path)? {
                Format::Raw => Given::Raw(path),
                format => read_file(format, path, wanted)?,
            },
            Some(Some(piece)) => Given::Tensor(
                piece.decode(wanted).map_err(|error| in_input(error, wanted.name))?,
                value.display().to_string(),
            ),
        };
        self.given.insert(wanted.name.to_owned(), given);
        self.sources.extend(source.map(|source| (wanted.name.to_owned(), source)));
        Ok(())
    }

    pub fn take_sources(&mut self) -> Vec<(String, Source)> {
        std::mem::take(&mut self.sources)
    }

    /// The files that have been read.
    pub fn tensors(&self) -> Vec<(&str, &Tensor)> {
        let read = self.given.iter().filter_map(|(name, given)| match given {
            Given::Tensor(tensor, _) => Some((name.as_str(), tensor)),
            _ => None,
        });
        read.collect()
    }

    /// Their shapes.
    pub fn shapes(&self) -> Vec<(String, Vec<usize>)> {
        self.tensors().into_iter().map(|(name, tensor)| (name.to_owned(), tensor.shape.clone())).collect()
    }

    /// Every input, in the signature's order. A per-run dim that no file sets is at its bound.
    pub fn finish(self, options: &Program, signature: &Signature, missing: Missing) -> Result<Vec<Tensor>> {
        let (mut given, most) = (self.given, if self.has_indices { 1 } else { u8::MAX });
        let mut slots = Vec::new();
        for (at, input) in signature.inputs.iter().enumerate() {
            let found = given.remove(&input.name).or((missing == Missing::Random).then_some(Given::Random));
            slots.push((at, found.ok_or_else(|| not_given(input, options))?));
        }
        // Files settle the per-run dims first, so that the others can follow them.
        slots.sort_by_key(|(_, given)| [matches!(given, Given::Random), matches!(given, Given::Raw(_))]);
        let (mut dims, mut tensors) = (Vec::new(), Vec::new());
        for (at, mut given) in slots {
            let input = &signature.inputs[at];
            if let Given::Raw(path) = given {
                given = read_file(Format::Raw, path, &wanted(input, &dims))?;
            }
            let (tensor, origin) = match given {
                Given::Tensor(tensor, origin) => (tensor, origin),
                _ => {
                    let Wanted { name, elem, shape } = wanted(input, &dims);
                    let shape = shape.iter().zip(input.max_shape()).map(|(set, max)| set.unwrap_or(max));
                    (random::tensor(name, elem, shape.collect(), most)?, "random".to_owned())
                }
            };
            check_shape(input, &tensor, &mut dims)
                .map_err(|error| in_input(error.within(origin), &input.name))?;
            tensors.push((at, tensor));
        }
        tensors.sort_by_key(|&(at, _)| at);
        Ok(tensors.into_iter().map(|(_, tensor)| tensor).collect())
    }
}

/// The file of an input or an output in the folder of `--in-dir` or `--out-dir`.
pub fn npy_in(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{}.npy", path_of_name(name)))
}

/// A folder's arrays, whatever the case of their extensions, by the names that an import would give them.
/// So a folder of a model's inputs serves its source too. A name that two files share has neither.
fn by_other_names(folder: &Path, wanted: &[Wanted]) -> HashMap<String, Option<PathBuf>> {
    #[cfg(feature = "onnx")]
    use tegula_onnx::legal_name;
    #[cfg(not(feature = "onnx"))]
    let legal_name = str::to_owned;
    let (mut found, mut prefixes) = (HashMap::new(), vec![String::new()]);
    while let Some(prefix) = prefixes.pop() {
        for path in
            std::fs::read_dir(folder.join(&prefix)).into_iter().flatten().flatten().map(|it| it.path())
        {
            let own = |part: Option<&OsStr>| format!("{prefix}{}", part.unwrap_or_default().display());
            if path.is_dir() {
                // A `/` in a model's name makes a folder. Only those that start a wanted name are entered.
                let inner = own(path.file_name()) + "/";
                let start = legal_name(&format!("{inner}x"));
                let is_wanted = wanted.iter().any(|it| it.name.starts_with(&start[..start.len() - 1]));
                prefixes.extend((is_wanted && start.len() > 1).then_some(inner));
            } else if let Ok(Format::Npy) = Format::of(&path) {
                let stem = own(path.file_stem());
                for name in HashSet::from([legal_name(&stem), stem]) {
                    found.entry(name).and_modify(|only| *only = None).or_insert(Some(path.clone()));
                }
            }
        }
    }
    found
}

/// One input of one frame of a stream.
pub fn decode_frame(piece: Piece, input: &TensorInfo) -> Result<Tensor> {
    let origin = piece.path().map_or("a pipe".to_owned(), |path| path.display().to_string());
    let checked = piece.decode(&wanted(input, &[])).and_then(|tensor| {
        check_shape(input, &tensor, &mut Vec::new()).map_err(|error| error.within(origin))?;
        Ok(tensor)
    });
    checked.map_err(|error| in_input(error, &input.name))
}

/// A per-run dim's value, and the input that set it.
struct Settled<'a> {
    dim: &'a str,
    value: usize,
    by: &'a str,
}

fn wanted<'a>(input: &'a TensorInfo, dims: &[Settled]) -> Wanted<'a> {
    let extent = |axis: &Axis| match axis {
        Axis::Fixed(extent) => Some(*extent),
        Axis::Dim { name, .. } => {
            dims.iter().find(|settled| settled.dim == name).map(|settled| settled.value)
        }
        _ => None,
    };
    Wanted { name: &input.name, elem: ir_elem(input.elem), shape: input.shape.iter().map(extent).collect() }
}

fn check_shape<'a>(input: &'a TensorInfo, tensor: &Tensor, dims: &mut Vec<Settled<'a>>) -> Result<()> {
    let mismatch = |detail: String| {
        let (expected, found) = (type_name(input.elem, &input.shape), type_name(tensor.elem, &tensor.shape));
        Err(Error::data(format!("expected {expected}, found {found}{detail}")))
    };
    if input.shape.len() != tensor.shape.len() {
        return mismatch(String::new());
    }
    for (axis, &extent) in input.shape.iter().zip(&tensor.shape) {
        match axis {
            Axis::Fixed(fixed) if *fixed != extent => return mismatch(String::new()),
            Axis::Dim { name, max, .. } if extent > *max => {
                return mismatch(format!(
                    "; {name} is at most {max}, unless it is compiled with -D {name}={extent}"
                ));
            }
            Axis::Dim { name, .. } => match dims.iter().find(|settled| settled.dim == name) {
                Some(Settled { value, by, .. }) if *value != extent => {
                    return mismatch(format!("; {name} is {value} in input `{by}`"));
                }
                Some(_) => {}
                None => dims.push(Settled { dim: name, value: extent, by: &input.name }),
            },
            _ => {}
        }
    }
    Ok(())
}

fn in_input(error: Error, name: &str) -> Error {
    error.within(format!("input `{name}`"))
}

fn not_given(input: &TensorInfo, options: &Program) -> Error {
    let (name, ty) = (&input.name, type_name(input.elem, &input.shape));
    let remedy = match &options.in_dir {
        Some(folder) => format!("there is no {}", npy_in(folder, name).display()),
        None if input.shape.is_empty() => format!("give it with -i {name}=VALUE"),
        None => format!("give it with -i {name}=PATH or -i {name}=random"),
    };
    Error::data(format!("input `{name}` ({ty}) is missing; {remedy}"))
}

fn parse(path: &Path, wanted: &Wanted) -> Result<Given> {
    let (value, path) = (path.to_string_lossy(), path.to_owned());
    let digits = value.replace('_', "");
    let digits = match digits.split_once("0x").map(|(sign, hex)| (sign, u64::from_str_radix(hex, 16))) {
        Some((sign @ ("" | "-"), Ok(number))) => format!("{sign}{number}"),
        _ => digits,
    };
    let scalar = wanted.shape.is_empty();
    match (Format::of(&path), tegula_data::parse_scalar(&digits, wanted.elem)) {
        _ if value == "random" => Ok(Given::Random),
        (Ok(Format::Raw), _) => Ok(Given::Raw(path)),
        (Ok(format), _) => read_file(format, path, wanted),
        (_, Some(number)) => Ok(Given::Tensor(Tensor::scalar(number), value.into())),
        (Err(error), None) => {
            let error = match path.metadata() {
                Ok(found) if found.is_dir() => {
                    Error::data(format!("{value} is a folder, which is for `tg stream` or --in-dir"))
                }
                Ok(_) => error.into(),
                Err(_) if scalar => Error::data(format!("expected {}, found `{value}`", wanted.elem)),
                Err(cause) => Error::io("read", &path, cause),
            };
            Err(in_input(error, wanted.name))
        }
    }
}

fn read_file(format: Format, path: PathBuf, wanted: &Wanted) -> Result<Given> {
    let loaded = format.read(&path, wanted).map_err(|error| in_input(error.into(), wanted.name))?;
    loaded.notes.iter().for_each(console::note);
    Ok(Given::Tensor(loaded.tensor, path.display().to_string()))
}
