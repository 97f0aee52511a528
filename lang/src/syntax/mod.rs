//! Text to a syntax tree.

pub mod ast;
mod builder;
mod errors;
#[rustfmt::skip]
#[allow(clippy::all, unused)]
mod grammar;
pub mod lexer;

use std::borrow::Cow;

use tegula_ir::graph::{SourceFile, Span};

use crate::{Diagnostic, limits};
use ast::{Ast, Item};
use builder::Builder;

/// A file's text, with no byte order mark and `\n` for every line end, and its items. Spans call it
/// `file`, and its expressions and statements join `ast`.
pub fn read(
    ast: &mut Ast,
    name: String,
    bytes: &[u8],
    file: u32,
) -> (SourceFile, Result<Vec<Item>, Vec<Diagnostic>>) {
    if bytes.len() > limits::SOURCE_BYTES {
        let error =
            Diagnostic::error(None, format!("{name} is too large: the limit on a source file is 256 MiB"));
        return (SourceFile::new(name, "".into()), Err(vec![error]));
    }
    let decoded = String::from_utf8_lossy(bytes);
    let text = decoded.strip_prefix('\u{feff}').unwrap_or(&decoded).replace("\r\n", "\n").replace('\r', "\n");
    let items = match (decoded, text.find(char::REPLACEMENT_CHARACTER)) {
        (Cow::Owned(_), Some(at)) => {
            let error =
                Diagnostic::error(Span { file, start: at as u32, end: at as u32 }, "this is not UTF-8 text");
            Err(vec![error.hint("save the file as UTF-8, not as UTF-16 or in a code page")])
        }
        _ => parse(ast, &text, file),
    };
    (SourceFile::new(name, text.into()), items)
}

fn parse(ast: &mut Ast, source: &str, file: u32) -> Result<Vec<Item>, Vec<Diagnostic>> {
    lexer::check(source, file)?;
    let mut builder = Builder { ast, file, source, errors: Vec::new() };
    match grammar::FileParser::new().parse(&mut builder, lexer::code(source).map(Ok)) {
        Ok(items) if builder.errors.is_empty() => return Ok(items),
        // After an earlier error, one that stops the parser is most often its echo.
        Err(error) if builder.errors.is_empty() => _ = builder.recover(error),
        _ => {}
    }
    builder.errors.sort_by_key(|error| error.span.map(|span: Span| span.start));
    Err(builder.errors)
}
