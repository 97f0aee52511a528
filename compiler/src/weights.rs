//! Reading a graph's weights from safetensors files, or taking those that a model holds.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::Path;

use tegula_data::Shared;
use tegula_data::safetensors::Archive;
use tegula_ir::graph::{Graph, Weight};
use tegula_lang::{Diagnostic, Diagnostics};

use crate::source::Source;
use crate::{Error, Result};

/// The file that holds a weight. `replacement` stands in for the one that the main source names.
pub fn file<'a>(graph: &'a Graph, weight: &'a Weight, replacement: Option<&'a Path>) -> Option<&'a Path> {
    weight.file.as_deref().map(Path::new).or(replacement).or(graph.weights_file.as_deref().map(Path::new))
}

/// Each of the graph's weights, in its declared type. An error points at the declaration.
pub fn load(source: &Source, graph: &Graph, replacement: Option<&Path>) -> Result<Vec<Shared>> {
    if let Some(path) = replacement.filter(|_| graph.weights.is_empty()) {
        Archive::open(path).map_err(|error| error.within(path.display()))?;
    }
    let mut archives = HashMap::new();
    let mut load = |weight: &Weight| -> Result<Shared> {
        if let Some(held) = source.held.get(&weight.key).filter(|_| replacement.is_none()) {
            return Ok(held.clone());
        }
        let path = file(graph, weight, replacement).ok_or_else(|| {
            Error::data("no file holds this weight; name one with `weights \"FILE\";` or with --weights")
        })?;
        let in_file = |error: tegula_data::Error| Error::from(error).within(path.display());
        let archive = match archives.entry(path.to_owned()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(slot) => slot.insert(Archive::open(path).map_err(in_file)?),
        };
        let declared = &graph.values[weight.value].ty;
        let shape: Vec<usize> = declared.shape.iter().map(|size| graph.dims.upper(size) as usize).collect();
        archive.shared_as(&weight.key, declared.elem, &shape).map_err(in_file)
    };
    let at_declaration = |weight: &Weight, error: Error| {
        let list = vec![Diagnostic::error(graph.values[weight.value].span, error.to_string())];
        Error::program(Diagnostics { sources: graph.sources.clone(), list })
    };
    graph.weights.iter().map(|weight| load(weight).map_err(|error| at_declaration(weight, error))).collect()
}
