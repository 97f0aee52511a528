//! A parsed program, with the files that it was read from.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tegula_data::Shared;
use tegula_lang::{Loader, Program, SOURCE_BYTES};

use crate::settings::Settings;
use crate::{Error, Result};

pub struct Source {
    pub program: Program,
    /// The main file, then its imports. The modules of `std` are not files.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// The weights that a model holds, by key.
    pub held: HashMap<String, Shared>,
    /// The files of a model's external data.
    pub data_files: Vec<PathBuf>,
}

pub fn is_model(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

impl Source {
    /// Reads source, or imports a model, which changes the settings to suit.
    pub fn open(path: &Path, settings: &mut Settings) -> Result<Source> {
        match is_model(path) {
            #[cfg(feature = "onnx")]
            true => crate::onnx::ModelFile::open(path)?.source(settings, &[]),
            #[cfg(not(feature = "onnx"))]
            true => Err(Error::usage("reading a model needs the `onnx` feature").within(path.display())),
            false if !settings.per_run.is_empty() => {
                Err(Error::usage("--per-run is for a model; in source, declare `dim NAME <= BOUND;`"))
            }
            false => Source::load(path, &Disk { main: None }),
        }
    }

    /// Takes `text` as the file at `path`. Its imports come from disk.
    pub fn from_text(path: &Path, text: &str) -> Result<Source> {
        Source::load(path, &Disk { main: Some((path, text)) })
    }

    pub fn load(path: &Path, loader: &dyn Loader) -> Result<Source> {
        let recorder = Recorder { loader, files: RefCell::default() };
        let program = Program::load(&recorder, path).map_err(Error::program)?;
        Ok(Source {
            program,
            files: recorder.files.into_inner(),
            held: HashMap::new(),
            data_files: Vec::new(),
        })
    }

    /// `path` as the main file's folder would name it, so that a plan does not depend on where it was built.
    pub fn relative(&self, path: &Path) -> String {
        let folder = self.files[0].0.parent().unwrap_or(Path::new(""));
        path.strip_prefix(folder).unwrap_or(path).to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
    }
}

struct Disk<'a> {
    main: Option<(&'a Path, &'a str)>,
}

impl Loader for Disk<'_> {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        if let Some((_, text)) = self.main.filter(|&(main, _)| main == path) {
            return Ok(text.into());
        }
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn canonical(&self, path: &Path) -> PathBuf {
        path.canonicalize().unwrap_or_else(|_| path.to_owned())
    }
}

struct Recorder<'a> {
    loader: &'a dyn Loader,
    files: RefCell<Vec<(PathBuf, Vec<u8>)>>,
}

impl Loader for Recorder<'_> {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let bytes = self.loader.read(path)?;
        self.files.borrow_mut().push((path.to_owned(), bytes.clone()));
        Ok(bytes)
    }

    fn canonical(&self, path: &Path) -> PathBuf {
        self.loader.canonical(path)
    }
}
