//! ONNX models, as the source that they are imported to.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use tegula_data::Shared;
use tegula_ir::graph::{self, Value};
use tegula_ir::interpret;
use tegula_ir::scalar::Elem;
use tegula_ir::tensor::Tensor;
use tegula_onnx::{Imported, Model, Request, Surroundings};

use crate::settings::Settings;
use crate::source::Source;
use crate::{Error, Result, guarded, weights};

/// The elements and the operations that computing a model's shapes from its constants may take.
const MOST_WORK: u64 = 1 << 26;

/// A model whose file is mapped, so that its weights are not read until they are used. Errors name it.
pub struct ModelFile {
    pub path: PathBuf,
    pub model: Model,
    /// The files of external data that have been opened.
    external: RefCell<BTreeMap<PathBuf, Bytes>>,
}

/// The inputs that were given before compiling, by their names in the model.
pub type Given<'a> = &'a [(&'a str, &'a Tensor)];

impl ModelFile {
    pub fn open(path: &Path) -> Result<ModelFile> {
        let bytes = map(path).map_err(|cause| Error::io("read", path, cause))?;
        let model = Model::parse(bytes).map_err(|cause| Error::data(cause).within(path.display()))?;
        Ok(ModelFile { path: path.to_owned(), model, external: RefCell::default() })
    }

    /// The source of a task and a pipeline that are named after `destination`, and their weights.
    pub fn import(
        &self,
        destination: &Path,
        weights_file: Option<&str>,
        settings: &Settings,
        given: Given,
    ) -> Result<Imported> {
        let imported = self.model.import(&Request {
            name: &destination.file_stem().unwrap_or_default().to_string_lossy(),
            weights_file,
            dims: &settings.dims,
            per_run: &settings.per_run,
            expose: &settings.expose,
            surroundings: &Around {
                file: self,
                given: given.iter().copied().collect(),
                work_left: MOST_WORK.into(),
            },
        });
        imported.map_err(|cause| Error::data(cause).within(self.path.display()))
    }

    /// The model as a program. The settings that went into its text are cleared, and those that give
    /// its inputs and outputs their own names back are set.
    pub fn source(&self, settings: &mut Settings, given: Given) -> Result<Source> {
        let imported = self.import(&self.path, None, settings, given)?;
        (settings.dims, settings.per_run, settings.expose) = Default::default();
        settings.names = imported.names.clone();
        self.program(imported)
    }

    fn program(&self, Imported { source, weights, .. }: Imported) -> Result<Source> {
        let held = weights.into_iter().map(|(key, tensor)| (key, shared(tensor))).collect();
        let data_files = self.external.borrow().keys().cloned().collect();
        Ok(Source { held, data_files, ..Source::from_text(&self.path, &source)? })
    }

    /// The file that `location` names, which must be in the model's folder or below it.
    fn locate(&self, location: &Path) -> io::Result<PathBuf> {
        let outside = || io::Error::other("external data must be in the model's folder");
        if !location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside());
        }
        let model = std::path::absolute(&self.path)?;
        let found = model.with_file_name(location).canonicalize()?;
        // In a hub's cache the model and its data are both links, into one folder of contents.
        for model in [model.clone(), model.canonicalize()?] {
            if found.starts_with(model.parent().ok_or_else(outside)?.canonicalize()?) {
                return Ok(found);
            }
        }
        Err(outside())
    }
}

struct Around<'a> {
    file: &'a ModelFile,
    given: BTreeMap<&'a str, &'a Tensor>,
    work_left: Cell<u64>,
}

impl Around<'_> {
    fn interpret(&self, pipeline: Imported) -> Result<Vec<Tensor>> {
        let too_much = || Error::data("the constants that decide shapes pass their limit of 2^26 operations");
        let source = self.file.program(pipeline)?;
        let (mut graph, _) = Settings::default().elaborate(&source)?;

        // Elements are paid for first, so that no memory is asked for in vain.
        let elements = |value: &Value| {
            value.ty.shape.iter().map(|size| graph.dims.upper(size) as u64).fold(1, u64::saturating_mul)
        };
        let elements = graph.values.values().map(elements).fold(0, u64::saturating_add);
        let mut work_left = self.work_left.get().checked_sub(elements).ok_or_else(too_much)?;

        for (weight, tensor) in graph.weights.iter().zip(weights::load(&source, &graph, None)?) {
            graph.values[weight.value].source = graph::Source::Constant(Arc::new(tensor.copied()?));
        }
        let outputs = interpret::fold_nodes(&graph, &graph.main.nodes, &graph.main.results, &mut work_left);
        self.work_left.set(work_left);
        outputs
            .map_err(|error| if error == interpret::Error::Budget { too_much() } else { Error::data(error) })
    }
}

impl Surroundings for Around<'_> {
    fn shape(&self, input: &str) -> Option<Vec<usize>> {
        Some(self.given.get(input)?.shape.clone())
    }

    fn value(&self, input: &str) -> Option<tegula_onnx::Tensor> {
        self.given.get(input).map(|&tensor| for_importer(tensor.clone()))
    }

    fn evaluate(&self, pipeline: Imported) -> Result<Vec<tegula_onnx::Tensor>, String> {
        let outputs = guarded(|| self.interpret(pipeline)).map_err(|error| error.to_string())?;
        Ok(outputs.into_iter().map(for_importer).collect())
    }

    fn external(&self, location: &str) -> Result<Bytes, String> {
        let path = self.file.locate(location.as_ref()).map_err(|cause| cause.to_string())?;
        let mut open = self.file.external.borrow_mut();
        let bytes =
            open.get(&path).cloned().map_or_else(|| map(&path), Ok).map_err(|cause| cause.to_string())?;
        Ok(open.entry(path).or_insert(bytes).clone())
    }
}

pub fn ir_elem(elem: tegula_onnx::Elem) -> Elem {
    Elem::ALL.into_iter().find(|ours| ours.name() == elem.name()).expect("both list the same types")
}

fn for_importer(Tensor { elem, shape, bytes }: Tensor) -> tegula_onnx::Tensor {
    let theirs = tegula_onnx::Elem::ALL.into_iter().find(|&theirs| ir_elem(theirs) == elem);
    tegula_onnx::Tensor { elem: theirs.expect("both list the same types"), shape, bytes: bytes.into() }
}

pub fn shared(tensor: tegula_onnx::Tensor) -> Shared {
    Shared { elem: ir_elem(tensor.elem), shape: tensor.shape, bytes: tensor.bytes }
}

fn map(path: &Path) -> io::Result<Bytes> {
    // Asked first, because opening a pipe would wait for its writer.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    tegula_data::file::map(path)
}
