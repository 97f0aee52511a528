//! Loading a file with its imports, and finding items by name.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use tegula_ir::graph::{SourceFile, Span};

use crate::syntax::ast::{Ast, Dim, Item, Name, Symbol, Task};
use crate::{Diagnostic, Diagnostics, Loader, limits, syntax};

/// The modules of `std`.
const STD: [(&str, &str); 8] = [
    ("array", include_str!("../std/array.tg")),
    ("image", include_str!("../std/image.tg")),
    ("linalg", include_str!("../std/linalg.tg")),
    ("nn", include_str!("../std/nn.tg")),
    ("optim", include_str!("../std/optim.tg")),
    ("random", include_str!("../std/random.tg")),
    ("signal", include_str!("../std/signal.tg")),
    ("detail", include_str!("../std/detail.tg")),
];

/// The module of helpers that only `std` itself may import.
const STD_PRIVATE: &str = "detail";

/// A parsed file with all that it imports.
#[derive(Default)]
pub struct Program {
    pub(crate) ast: Ast,
    pub(crate) sources: Vec<SourceFile>,
    /// One for each of `sources`.
    pub(crate) modules: Vec<Module>,
}

#[derive(Default)]
pub struct Module {
    pub items: Vec<Item>,
    pub is_std: bool,
    /// The file named by `weights`, joined to this file's folder.
    pub weights: Option<String>,
    names: FxHashMap<(Namespace, Symbol), usize>,
    imports: IndexSet<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Namespace {
    Values,
    Callables,
    Pipelines,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ItemId {
    pub file: u32,
    pub index: usize,
}

fn declared(item: &Item) -> Option<(Namespace, Name)> {
    match item {
        Item::Dim(dim) => Some((Namespace::Values, dim.name)),
        Item::Const(constant) => Some((Namespace::Values, constant.name)),
        Item::Fn(function) => Some((Namespace::Callables, function.name)),
        Item::Task(task) => Some((Namespace::Callables, task.name)),
        Item::Pipeline(pipeline) => Some((Namespace::Pipelines, pipeline.name)),
        Item::ImportFile(_) | Item::ImportStd(_) | Item::Weights(_) => None,
    }
}

impl Program {
    /// Fails on a file that cannot be read or parsed, and on a cycle of imports.
    pub fn load(loader: &dyn Loader, path: &Path) -> Result<Program, Diagnostics> {
        let mut loading = Loading {
            loader,
            program: Program::default(),
            loaded: FxHashMap::default(),
            open: Vec::new(),
            errors: Vec::new(),
        };
        loading.import(Origin::File(path.into()), None);
        let Loading { program, errors, .. } = loading;
        if errors.is_empty() { Ok(program) } else { Err(program.diagnostics(errors)) }
    }

    pub(crate) fn diagnostics(&self, list: Vec<Diagnostic>) -> Diagnostics {
        Diagnostics { sources: self.sources.clone(), list }
    }

    pub(crate) fn item(&self, id: ItemId) -> &Item {
        &self.modules[id.file as usize].items[id.index]
    }

    pub(crate) fn main_items(&self) -> impl Iterator<Item = ItemId> + use<> {
        (0..self.modules[0].items.len()).map(|index| ItemId { file: 0, index })
    }

    /// Those of the main file, then of its imports.
    pub(crate) fn declared_dims(&self) -> impl Iterator<Item = &Dim> {
        let items = self.modules.iter().flat_map(|module| &module.items);
        items.filter_map(|item| if let Item::Dim(dim) = item { Some(dim) } else { None })
    }

    pub(crate) fn main_pipelines(&self) -> impl Iterator<Item = &Task> {
        self.modules[0]
            .items
            .iter()
            .filter_map(|item| if let Item::Pipeline(task) = item { Some(task) } else { None })
    }

    fn own(&self, file: u32, space: Namespace, symbol: Symbol) -> Option<ItemId> {
        self.modules[file as usize].names.get(&(space, symbol)).map(|&index| ItemId { file, index })
    }

    /// The item that a name means in the file where it stands. Fails if two imports offer one.
    pub(crate) fn resolve(&self, space: Namespace, name: Name) -> Result<Option<ItemId>, Box<Diagnostic>> {
        if let Some(own) = self.own(name.span.file, space, name.symbol) {
            return Ok(Some(own));
        }
        let imports = self.modules[name.span.file as usize].imports.iter();
        let mut offers = imports
            .filter_map(|&file| self.own(file, space, name.symbol))
            .filter(|&id| !matches!(self.item(id), Item::Dim(_)));
        match (offers.next(), offers.next()) {
            (Some(first), Some(second)) => {
                let [first, second] = [first, second].map(|id| &self.sources[id.file as usize].name);
                let message =
                    format!("`{}` is ambiguous: both {first} and {second} define it", &self.ast[name]);
                Err(Diagnostic::error(name.span, message).into())
            }
            (found, _) => Ok(found),
        }
    }

    /// The error for a name that means nothing. `others` are the names in reach that are not items.
    pub(crate) fn unknown<'a>(
        &'a self,
        space: Namespace,
        name: Name,
        others: impl Iterator<Item = &'a str>,
    ) -> Diagnostic {
        let text = &self.ast[name];
        let (what, other, hint) = match space {
            Namespace::Values => ("value", Namespace::Callables, "is a fn or task: call it"),
            _ => ("fn or task", Namespace::Values, "is a value: subscripts go in square brackets"),
        };
        let error = Diagnostic::error(name.span, format!("cannot find a {what} named `{text}`"));
        let module = &self.modules[name.span.file as usize];
        let is_dim = |&file: &u32| self.own(file, space, name.symbol).is_some();
        let defines = |source: &str| {
            ["\ntask ", "\nfn "]
                .iter()
                .any(|start| ['<', '('].iter().any(|end| source.contains(&format!("{start}{text}{end}"))))
        };
        let in_std = STD.iter().find(|(module, source)| *module != STD_PRIVATE && defines(source));
        if matches!(self.resolve(other, name), Ok(Some(_))) {
            return error.hint(format!("`{text}` {hint}"));
        } else if module.imports.iter().any(is_dim) {
            return error.hint("an import brings in consts, fns and tasks, but no dims");
        } else if space == Namespace::Callables
            && self.own(name.span.file, Namespace::Pipelines, name.symbol).is_some()
        {
            return error.hint("a pipeline cannot be called: make it a task");
        } else if let (Namespace::Callables, Some((module, _))) = (space, in_std) {
            return error.hint(format!("add `import std.{module};`"));
        }
        let files = module.imports.iter().chain([&name.span.file]);
        let items = files.flat_map(|&file| self.modules[file as usize].names.keys());
        error.suggest(
            text,
            items.filter(|key| key.0 == space).map(|key| &**self.ast.text(key.1)).chain(others),
        )
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Origin {
    File(PathBuf),
    Std(usize),
}

struct Loading<'a> {
    loader: &'a dyn Loader,
    program: Program,
    loaded: FxHashMap<Origin, u32>,
    /// The files whose imports are being loaded, outermost first.
    open: Vec<u32>,
    errors: Vec<Diagnostic>,
}

impl Loading<'_> {
    fn import(&mut self, origin: Origin, at: Option<Span>) -> Option<u32> {
        let loaded = self.read(origin, at);
        loaded.map_err(|error| self.errors.push(*error)).ok()
    }

    fn read(&mut self, origin: Origin, at: Option<Span>) -> Result<u32, Box<Diagnostic>> {
        let key = if let Origin::File(path) = &origin {
            Origin::File(self.loader.canonical(path))
        } else {
            origin.clone()
        };
        if let Some(&file) = self.loaded.get(&key) {
            let Some(first) = self.open.iter().position(|&open| open == file) else { return Ok(file) };
            let files = self.open[first..].iter().chain([&file]);
            let names: Vec<_> =
                files.map(|&file| self.program.sources[file as usize].name.as_str()).collect();
            return Err(
                Diagnostic::error(at, format!("a cycle of imports: {}", names.join(" imports "))).into()
            );
        }
        if let (true, Some(at)) = (self.open.len() > limits::NESTING, at) {
            return Err(limits::passed(at, "imports nest too deeply", limits::NESTING).into());
        }
        let (name, bytes, folder) = match &origin {
            Origin::File(path) => {
                let name = path.display().to_string();
                let unreadable = |error| Diagnostic::error(at, format!("cannot read {name}: {error}"));
                let bytes = self.loader.read(path).map_err(unreadable)?;
                (name, bytes, path.parent())
            }
            &Origin::Std(index) => (format!("std.{}", STD[index].0), STD[index].1.into(), None),
        };
        let file = self.program.sources.len() as u32;
        let (source, items) = syntax::read(&mut self.program.ast, name, &bytes, file);
        let items = items.map_err(|errors| self.errors.extend(errors));
        self.loaded.insert(key, file);
        self.program.sources.push(source);
        self.program.modules.push(Module { is_std: matches!(origin, Origin::Std(_)), ..Module::default() });
        self.open.push(file);
        limits::recurse(|| {
            self.declare(file as usize, items.unwrap_or_default(), folder.unwrap_or(Path::new("")))
        });
        self.open.pop();
        Ok(file)
    }

    fn declare(&mut self, file: usize, items: Vec<Item>, folder: &Path) {
        let mut module = Module { is_std: self.program.modules[file].is_std, ..Module::default() };
        for (index, item) in items.iter().enumerate() {
            if self.errors.len() >= limits::ERRORS {
                break;
            }
            let import = match item {
                Item::ImportFile(path) => self.import(Origin::File(folder.join(&path.text)), Some(path.span)),
                Item::ImportStd(name) => self.import_std(*name, module.is_std),
                Item::Weights(path) => {
                    if module.weights.replace(folder.join(&path.text).display().to_string()).is_some() {
                        self.errors.push(Diagnostic::error(path.span, "a file can have only one `weights`"));
                    }
                    None
                }
                _ => None,
            };
            module.imports.extend(import);
            if let Some((space, name)) = declared(item)
                && let Some((_, first)) =
                    module.names.insert((space, name.symbol), index).and_then(|at| declared(&items[at]))
            {
                let message = format!("`{}` is defined twice", &self.program.ast[name]);
                self.errors
                    .push(Diagnostic::error(name.span, message).label(first.span, "first defined here"));
            }
        }
        self.program.modules[file] = Module { items, ..module };
    }

    fn import_std(&mut self, name: Name, from_std: bool) -> Option<u32> {
        let text = &self.program.ast[name];
        if let Some(index) =
            STD.iter().position(|module| module.0 == text && (from_std || text != STD_PRIVATE))
        {
            return self.import(Origin::Std(index), Some(name.span));
        }
        let public: Vec<_> =
            STD.iter().map(|module| module.0).filter(|&module| module != STD_PRIVATE).collect();
        let error = Diagnostic::error(name.span, format!("`std` has no module `{text}`"));
        self.errors.push(error.hint(format!("its modules are `{}`", public.join("`, `"))));
        None
    }
}
