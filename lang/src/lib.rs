//! Internal to Tegula: the parser and checker of its language.
//!
//! [`Program::load`] parses a file and its imports, and [`Program::elaborate`] expands one of its
//! pipelines into a [`Graph`]. Files come through a [`Loader`]. This crate knows nothing of devices
//! or of passes.

#![forbid(unsafe_code)]

mod diagnostic;

use std::io;
use std::path::{Path, PathBuf};

use tegula_ir::graph::{Graph, SourceFile};
use tegula_ir::scalar::Elem;

pub use diagnostic::{Diagnostic, Diagnostics, Severity};

/// Supplies source files. The modules of `std` are built in and never asked for.
pub trait Loader {
    /// The bytes of the main file, or of an import: its path joined to the importing file's folder.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;

    /// One name for all the paths that lead to the same file.
    fn canonical(&self, path: &Path) -> PathBuf {
        path.components().fold(PathBuf::new(), |mut whole, part| {
            match part {
                std::path::Component::CurDir => {}
                std::path::Component::ParentDir if whole.file_name().is_some() => _ = whole.pop(),
                _ => whole.push(part),
            }
            whole
        })
    }
}

/// Files held in memory, as paths and their texts.
impl<P: AsRef<Path>, T: AsRef<[u8]>> Loader for Vec<(P, T)> {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let wanted = self.canonical(path);
        let file = self.iter().find(|(name, _)| self.canonical(name.as_ref()) == wanted);
        file.map(|(_, text)| text.as_ref().to_vec()).ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

/// What to make of a program.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Needed only if the main file has several pipelines.
    pub pipeline: Option<String>,
    /// Values of fixed dims and bounds of per-run dims, as `-D` gives them.
    pub dims: Vec<(String, i64)>,
    /// The shapes of inputs, by name. An axis declared as a fixed dim alone sets that dim, and it is
    /// an error if another input or `dims` disagrees. Nothing else about them is checked, and one
    /// of an unknown name or of the wrong rank sets nothing.
    pub input_shapes: Vec<(String, Vec<usize>)>,
    /// Names of `let`s, `var`s and `state`s of the pipeline's outermost body, to give as outputs
    /// after the declared ones. The name of a declared output is allowed, and adds nothing.
    pub expose: Vec<String>,
}

/// An input of a pipeline, as far as it is known before dims have values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub name: String,
    pub elem: Elem,
    pub axes: Vec<Axis>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Axis {
    /// An extent that depends on no dim.
    Constant(usize),
    /// A dim alone.
    Dim { name: String, per_run: bool },
    /// Any other expression of dims.
    Other,
}

/// A `dim` of the program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeclaredDim {
    pub name: String,
    pub per_run: bool,
    /// Whether the source gives it a value or a bound.
    pub has_default: bool,
}

/// A parsed file with all that it imports.
pub struct Program {
    sources: Vec<SourceFile>,
}

impl Program {
    /// Fails on a file that cannot be read or parsed, and on a cycle of imports.
    pub fn load(_loader: &dyn Loader, _path: &Path) -> Result<Program, Diagnostics> {
        Err(Program { sources: Vec::new() }.check(&Options::default()))
    }

    /// The main file, then its imports, the modules of `std` among them.
    pub fn sources(&self) -> &[SourceFile] {
        &self.sources
    }

    /// The names of the main file's pipelines.
    pub fn pipelines(&self) -> Vec<&str> {
        Vec::new()
    }

    /// The dims that [`Options::dims`] can set.
    pub fn dims(&self) -> Vec<DeclaredDim> {
        Vec::new()
    }

    /// The inputs of the pipeline that [`Options::pipeline`] would choose.
    pub fn parameters(&self, _pipeline: Option<&str>) -> Result<Vec<Parameter>, Diagnostics> {
        Err(self.check(&Options::default()))
    }

    /// The graph of one pipeline, with any warnings.
    pub fn elaborate(&self, options: &Options) -> Result<(Graph, Diagnostics), Diagnostics> {
        Err(self.check(options))
    }

    /// The errors and warnings of the chosen pipeline or, with none chosen, of the whole main file,
    /// which need not have one.
    pub fn check(&self, _options: &Options) -> Diagnostics {
        let list = vec![Diagnostic::error(None, "the parser is not written yet")];
        Diagnostics { sources: self.sources.clone(), list }
    }
}
