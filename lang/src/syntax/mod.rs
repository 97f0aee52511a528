//! Text to a syntax tree.

pub mod ast;
mod builder;
mod errors;
#[rustfmt::skip]
#[allow(clippy::all, unused)]
mod grammar;
pub mod lexer;

use tegula_ir::graph::{SourceFile, Span};

use crate::Diagnostic;
use ast::{Ast, Item};
use builder::Builder;

/// A file's text, with no byte order mark and `\n` for every line end.
pub fn decode(name: String, bytes: &[u8]) -> Result<SourceFile, Diagnostic> {
    if u32::try_from(bytes.len()).is_err() {
        return Err(Diagnostic::error(None, format!("{name} is too large: the limit is 4 GiB")));
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = 1 + bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        Diagnostic::error(None, format!("{name}:{line}: this is not UTF-8 text"))
            .hint("save the file as UTF-8")
    })?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n").replace('\r', "\n");
    Ok(SourceFile { name, text: text.into() })
}

/// The items of the source that spans call `file`. Its expressions and statements join `ast`.
pub fn parse(ast: &mut Ast, source: &str, file: u32) -> Result<Vec<Item>, Vec<Diagnostic>> {
    let mut tokens = lexer::tokens(source, file)?;
    tokens.retain(|token| token.1 != lexer::Token::Comment);
    let mut builder = Builder { ast, file, source, tokens: &tokens, errors: Vec::new() };
    match grammar::FileParser::new().parse(&mut builder, tokens.iter().copied().map(Ok)) {
        Ok(items) if builder.errors.is_empty() => return Ok(items),
        // After an earlier error, one that stops the parser is most often its echo.
        Err(error) if builder.errors.is_empty() => _ = builder.recover(error),
        _ => {}
    }
    builder.errors.sort_by_key(|error| error.span.map(|span: Span| span.start));
    Err(builder.errors)
}
