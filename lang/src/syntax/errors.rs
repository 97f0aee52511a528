//! The parser's errors, in words.

use std::convert::Infallible;

use tegula_ir::graph::Span;

use super::lexer::{self, KEYWORDS, Token};
use crate::Diagnostic;

pub type ParseError<'a> = lalrpop_util::ParseError<usize, Token<'a>, Infallible>;

pub fn explain(error: ParseError, source: &str, file: u32) -> Diagnostic {
    let (start, expected) = match error {
        ParseError::UnrecognizedToken { token, expected } => (token.0, expected),
        ParseError::UnrecognizedEof { expected, .. } => (source.len(), expected),
        ParseError::ExtraToken { token } => (token.0, Vec::new()),
        ParseError::InvalidToken { location } => (location, Vec::new()),
    };
    let expected: Vec<&str> = expected.iter().map(|terminal| terminal.trim_matches('"')).collect();
    let span = |start: usize, end: usize| Span { file, start: start as u32, end: end as u32 };
    // The token that was found, with up to two before it and one after.
    let position = lexer::code(source).take_while(|token| token.0 < start).count();
    let at = position.min(2);
    let tokens: Vec<_> = lexer::code(source).skip(position - at).take(at + 2).collect();
    let back = |n: usize| at.checked_sub(n).and_then(|at| tokens.get(at));
    let text = |n: usize| back(n).map_or("", |token| &source[token.0..token.2]);
    let previous_end = back(1).map_or(0, |token| token.2);
    let found = back(0).map_or("the end of the file".into(), |_| format!("`{}`", text(0)));

    // A word where an item should start is taken for the `weights` of `weights "file";`.
    if let (["STRING"], Some(&(start, Token::Name(word), end))) = (&expected[..], back(1))
        && word != "weights"
    {
        return Diagnostic::error(span(start, end), format!("expected {ITEM}, found `{word}`"))
            .suggest(word, ["import", "weights", "dim", "const", "fn", "task", "extern", "pipeline"]);
    }
    let on_new_line = back(0).is_none() || source[previous_end..start].contains('\n');
    if expected.contains(&";") && (on_new_line || text(0) == "}") {
        return Diagnostic::error(span(previous_end, previous_end), format!("expected `;`, found {found}"));
    }

    let place = back(0).map_or(span(previous_end, previous_end), |token| span(token.0, token.2));
    let error = Diagnostic::error(place, format!("expected {}, found {found}", describe(&expected)));
    let reserved = KEYWORDS.iter().any(|keyword| keyword.0 == text(0))
        || matches!(back(0), Some((_, Token::Elem(_), _)));
    let hint = match (text(1), text(0)) {
        _ if text(1) == "return" || text(2) == "return" => {
            "there is no `return`: a block ends in its value, and a task gives a result by a `let` of its name"
        }
        (_, ".") if matches!(tokens.get(at + 1), Some((_, Token::Int(_) | Token::Float(_), _))) => {
            "a point needs a digit on both sides, as in `0.5`"
        }
        ("*", "*") => "a power is written `pow(a, b)`",
        (_, "/" | "%" | "&" | "|" | "^" | "<<" | ">>")
            if matches!(tokens.get(at + 1), Some((_, Token::Assign, _))) =>
        {
            "the assignments are `=`, `+=`, `-=`, `*=`, `max=` and `min=`"
        }
        ("]", "[") => "subscripts share one pair of brackets, as in `a[i, j]`",
        (")", "[") => "only a name can be subscripted: give this value one with `let`",
        (_, "as") => "a conversion is written `f32(x)`",
        ("mut", _) => "a value that can be assigned is declared with `var`",
        (";" | "{" | "}", "while") => "a loop has a bound, as in `repeat i < 100 while c { ... }`",
        (";" | "{" | "}", "const" | "dim" | "fn" | "task" | "import") if expected.contains(&"let") => {
            "items stand outside all braces"
        }
        _ if expected == ["else"] || (text(0) == "}" && text(1) == ";") => {
            "`if` and blocks end in a value; to run statements on a condition, use `when`"
        }
        _ if reserved && expected.contains(&"NAME") && !expected.contains(&"pipeline") => {
            return error.hint(format!("{found} is a reserved word"));
        }
        _ if matches!(back(0), Some((_, Token::Nanoseconds(_), _))) => {
            "a duration can stand only in an attribute"
        }
        _ => return error,
    };
    error.hint(hint)
}

const ITEM: &str = "an item (`pipeline`, `task`, `fn`, `const`, `dim` or `import`)";

/// Sums up a list of the grammar's terminals.
fn describe(expected: &[&str]) -> String {
    let has = |terminal: &str| expected.contains(&terminal);
    if has("import") {
        return ITEM.into();
    } else if has("let") {
        return "a statement".into();
    } else if has("INTEGER") {
        return "an expression".into();
    } else if has("ELEMENT") {
        return "a type".into();
    }
    // After an operand, much can go on with it; what would end it says more.
    let continues = |terminal: &str| {
        has("%") && (terminal.starts_with(|c| "*/%+-<>&^|!([".contains(c)) || matches!(terminal, "==" | "."))
    };
    let mut words: Vec<String> = expected
        .iter()
        .filter(|terminal| !continues(terminal))
        .map(|&terminal| match terminal {
            "NAME" => "a name".into(),
            "STRING" => "a string".into(),
            _ => format!("`{terminal}`"),
        })
        .collect();
    if has("%") {
        words.push("an operator".into());
    }
    match words.pop() {
        Some(last) if words.is_empty() => last,
        Some(last) => format!("{} or {last}", words.join(", ")),
        None => "nothing more".into(),
    }
}
