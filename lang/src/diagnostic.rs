//! Errors and warnings, and their rendering in the style of rustc.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use tegula_ir::graph::{SourceFile, Span};

/// Comparing two names takes time in proportion to the product of their lengths.
const LONGEST_SUGGESTION: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Severity {
    Error,
    Warning,
}

/// One thing that is wrong with a program, or with the options that it was given.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    /// Where the fault is, unless it is in no file.
    pub span: Option<Span>,
    /// Other places that bear on it.
    pub labels: Vec<(Span, String)>,
    pub hints: Vec<String>,
}

impl Diagnostic {
    pub fn error(span: impl Into<Option<Span>>, message: impl Into<String>) -> Diagnostic {
        Diagnostic {
            severity: Severity::Error,
            message: message.into(),
            span: span.into(),
            labels: Vec::new(),
            hints: Vec::new(),
        }
    }

    pub fn warning(span: impl Into<Option<Span>>, message: impl Into<String>) -> Diagnostic {
        Diagnostic { severity: Severity::Warning, ..Diagnostic::error(span, message) }
    }

    pub fn label(mut self, span: Span, text: impl Into<String>) -> Diagnostic {
        self.labels.push((span, text.into()));
        self
    }

    pub fn hint(mut self, text: impl Into<String>) -> Diagnostic {
        self.hints.push(text.into());
        self
    }

    /// Adds "did you mean" if one of `candidates` is spelt much like `name`.
    pub fn suggest<'a>(self, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Diagnostic {
        if name.len() > LONGEST_SUGGESTION {
            return self;
        }
        let allowed = name.chars().count().div_ceil(3);
        let lower = name.to_lowercase();
        let nearest = candidates
            .into_iter()
            .filter(|other| *other != name && other.len().abs_diff(name.len()) <= 2 * allowed)
            .map(|other| (strsim::osa_distance(&lower, &other.to_lowercase()), other))
            .filter(|&(distance, _)| distance <= allowed && distance < name.chars().count())
            .min();
        match nearest {
            Some((_, other)) => self.hint(format!("did you mean `{other}`?")),
            None => self,
        }
    }

    /// The message with its `FILE:LINE:COLUMN` and source lines, and no line end after it.
    pub fn render(&self, sources: &[SourceFile], colour: bool) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let primary = self.span.map(|span| (span, AnnotationKind::Primary.span(range(span))));
        let context = self
            .labels
            .iter()
            .map(|(span, text)| (*span, AnnotationKind::Context.span(range(*span)).label(text.as_str())));
        let mut by_file = indexmap::IndexMap::<u32, Vec<_>>::new();
        for (span, annotation) in primary.into_iter().chain(context) {
            by_file.entry(span.file).or_default().push(annotation);
        }
        let snippets = by_file.into_iter().filter_map(|(file, annotations)| {
            let source = sources.get(file as usize)?;
            Some(Snippet::source(&*source.text).path(source.name.as_str()).annotations(annotations))
        });
        let group = Group::with_title(level.primary_title(self.message.as_str()))
            .elements(snippets)
            .elements(self.hints.iter().map(|hint| Level::HELP.message(hint.as_str())));
        if colour { Renderer::styled() } else { Renderer::plain() }.render(&[group])
    }
}

fn range(span: Span) -> std::ops::Range<usize> {
    span.start as usize..span.end as usize
}

/// The diagnostics of one run, with the files that they point into. Displays without colour.
#[derive(Clone, Debug, Default)]
pub struct Diagnostics {
    pub sources: Vec<SourceFile>,
    pub list: Vec<Diagnostic>,
}

impl Diagnostics {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn has_errors(&self) -> bool {
        self.list.iter().any(|diagnostic| diagnostic.severity == Severity::Error)
    }

    /// Every message, with an empty line between two and no line end after the last.
    pub fn render(&self, colour: bool) -> String {
        let messages: Vec<_> = self.list.iter().map(|d| d.render(&self.sources, colour)).collect();
        messages.join("\n\n")
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

impl std::error::Error for Diagnostics {}
