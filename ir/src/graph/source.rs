//! Places in the source.

use std::sync::Arc;

use super::Graph;

/// A range of bytes in one of [`Graph::sources`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub file: u32,
    pub start: u32,
    pub end: u32,
}

#[derive(Clone, Debug)]
pub struct SourceFile {
    /// The path, as messages show it.
    pub name: String,
    /// Every line end is `\n`.
    pub text: Arc<str>,
    line_starts: Arc<[u32]>,
}

impl SourceFile {
    /// Takes a text of less than 4 GiB.
    pub fn new(name: String, text: Arc<str>) -> SourceFile {
        let later = text.match_indices('\n').map(|(at, _)| at as u32 + 1);
        let line_starts = [0].into_iter().chain(later).collect();
        SourceFile { name, text, line_starts }
    }

    /// The line of a byte, counted from 1.
    pub fn line(&self, at: u32) -> usize {
        self.line_starts.partition_point(|&start| start <= at)
    }
}

impl Graph {
    /// Where a span starts, as `FILE:LINE:COLUMN`. With no such source, the pipeline's name.
    pub fn place(&self, span: Span) -> String {
        let Some(source) = self.sources.get(span.file as usize) else { return self.name.clone() };
        let line = source.line(span.start);
        let before = source.text.get(source.line_starts[line - 1] as usize..span.start as usize);
        format!("{}:{line}:{}", source.name, 1 + before.unwrap_or_default().chars().count())
    }
}
