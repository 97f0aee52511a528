//! Internal to Tegula: the parser and checker of its language.
//!
//! [`Program::load`] parses a file and its imports, and [`Program::elaborate`] expands one of its
//! pipelines into a [`Graph`]. Files come through a [`Loader`]. This crate knows nothing of devices
//! or of passes.

#![forbid(unsafe_code)]

mod diagnostic;
mod elaborate;
mod format;
mod limits;
mod lint;
mod program;
mod slots;
mod syntax;
mod vocabulary;

use std::io;
use std::path::{Path, PathBuf};

use tegula_ir::graph::{Graph, SourceFile};
use tegula_ir::scalar::Elem;

pub use diagnostic::{Diagnostic, Diagnostics, Severity};
pub use format::format;
pub use limits::SOURCE_BYTES;
pub use program::Program;
use syntax::ast::{Dim, Task};
pub use vocabulary::vocabulary;

/// Supplies source files. The modules of `std` are built in and never asked for.
pub trait Loader {
    /// The bytes of the main file, or of an import: its path joined to the importing file's folder.
    /// It may stop once it has more than [`SOURCE_BYTES`].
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
    /// The shapes of inputs, by name. An axis declared as a fixed dim alone sets that dim, though not
    /// an imported file's of the same name, and it is an error if another input or `dims` disagrees.
    /// Nothing else about them is checked, and one of an unknown name or of the wrong rank sets nothing.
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

impl Program {
    /// The main file, then its imports, the modules of `std` among them.
    pub fn sources(&self) -> &[SourceFile] {
        &self.sources
    }

    /// The names of the main file's pipelines.
    pub fn pipelines(&self) -> Vec<&str> {
        self.main_pipelines().map(|pipeline| &self.ast[pipeline.name]).collect()
    }

    /// The dims that [`Options::dims`] can set.
    pub fn dims(&self) -> Vec<DeclaredDim> {
        let describe = |dim: &Dim| DeclaredDim {
            name: self.ast[dim.name].into(),
            per_run: dim.per_run,
            has_default: dim.value.is_some(),
        };
        self.declared_dims().map(describe).collect()
    }

    /// The inputs of the pipeline that [`Options::pipeline`] would choose.
    pub fn parameters(&self, pipeline: Option<&str>) -> Result<Vec<Parameter>, Diagnostics> {
        let parameters = self.choose(pipeline).and_then(|pipeline| elaborate::parameters(self, pipeline));
        parameters.map_err(|error| self.diagnostics(vec![*error]))
    }

    /// The graph of one pipeline, with any warnings.
    pub fn elaborate(&self, options: &Options) -> Result<(Graph, Diagnostics), Diagnostics> {
        let pipeline =
            self.choose(options.pipeline.as_deref()).map_err(|error| self.diagnostics(vec![*error]))?;
        let whole_file = self.main_pipelines().count() == 1;
        let (graph, errors) = elaborate::run(self, Some(pipeline), options, whole_file);
        let diagnostics = self.with_lints(errors, whole_file);
        match graph {
            Some(graph) if !diagnostics.has_errors() => Ok((graph, diagnostics)),
            _ => Err(diagnostics),
        }
    }

    /// The errors and warnings of the chosen pipeline or, with none chosen, of the whole main file,
    /// which need not have one.
    pub fn check(&self, options: &Options) -> Diagnostics {
        let mut pipelines: Vec<_> = self.main_pipelines().map(Some).collect();
        if options.pipeline.is_some() || pipelines.len() == 1 {
            return self.elaborate(options).map_or_else(|errors| errors, |(_, warnings)| warnings);
        } else if pipelines.is_empty() {
            pipelines.push(None);
        }
        let runs = pipelines.into_iter().enumerate();
        let errors = runs.flat_map(|(at, pipeline)| elaborate::run(self, pipeline, options, at == 0).1);
        self.with_lints(errors.collect(), true)
    }

    fn choose(&self, name: Option<&str>) -> Result<&Task, Box<Diagnostic>> {
        let mut chosen =
            self.main_pipelines().filter(|task| name.is_none_or(|name| name == &self.ast[task.name]));
        if let (Some(pipeline), None) = (chosen.next(), chosen.next()) {
            return Ok(pipeline);
        }
        let (file, names) = (&self.sources[0].name, self.pipelines());
        let error = match name {
            _ if names.is_empty() => {
                return Err(Diagnostic::error(None, format!("{file} has no pipeline")).into());
            }
            Some(name) => Diagnostic::error(None, format!("{file} has no pipeline `{name}`")),
            None => Diagnostic::error(None, format!("{file} has several pipelines")),
        };
        Err(error.hint(format!("choose with `--pipeline`: `{}`", names.join("`, `"))).into())
    }

    /// Adds what is found without expanding anything, and keeps one message for each place.
    fn with_lints(&self, mut list: Vec<Diagnostic>, whole_file: bool) -> Diagnostics {
        list.extend(
            lint::run(self).into_iter().filter(|found| whole_file || found.severity == Severity::Warning),
        );
        let mut seen = rustc_hash::FxHashSet::default();
        list.retain(|found| seen.insert((found.severity, found.span.ok_or_else(|| found.message.clone()))));
        self.diagnostics(list)
    }
}
