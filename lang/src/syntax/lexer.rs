//! Text to tokens.

use logos::{Lexer, Logos};
use tegula_ir::graph::Span;
use tegula_ir::scalar::Elem;

use super::ast::Float;
use crate::{Diagnostic, limits};

#[derive(Logos, Clone, Copy, Debug, PartialEq)]
#[logos(error = Fault, skip r"[ \t\n\x0c]+")]
#[rustfmt::skip]
pub enum Token<'a> {
    Assert, Const, Dim, Else, Extern, False, Fn, For, If, Import,
    In, Let, Pipeline, Repeat, Scan, Task, True, Var, When, While,

    #[token("(")] OpenParen,
    #[token(")")] CloseParen,
    #[token("[")] OpenBracket,
    #[token("]")] CloseBracket,
    #[token("{")] OpenBrace,
    #[token("}")] CloseBrace,
    #[token(",")] Comma,
    #[token(";")] Semicolon,
    #[token(":")] Colon,
    #[token(".")] Dot,
    #[token("..")] Until,
    #[token("..=")] Through,
    #[token("->")] Arrow,
    #[token("@")] At,
    #[token("=")] Assign,
    #[token("+=")] PlusAssign,
    #[token("-=")] MinusAssign,
    #[token("*=")] StarAssign,
    #[token("+")] Plus,
    #[token("-")] Minus,
    #[token("*")] Star,
    #[token("/")] Slash,
    #[token("%")] Percent,
    #[token("<<")] Shl,
    #[token(">>")] Shr,
    #[token("&")] Ampersand,
    #[token("^")] Caret,
    #[token("|")] Bar,
    #[token("!")] Bang,
    #[token("&&")] And,
    #[token("||")] Or,
    #[token("==")] Eq,
    #[token("!=")] Ne,
    #[token("<")] Lt,
    #[token("<=")] Le,
    #[token(">")] Gt,
    #[token(">=")] Ge,

    /// Never given: the callbacks choose a keyword or one of the next five.
    #[regex("[A-Za-z_]", name)]
    #[regex(r"[^\x00-\x7f]", foreign_name)]
    #[regex("[0-9]", number)]
    Classified,
    Name(&'a str),
    Elem(Elem),
    Int(i128),
    Float(Float),
    Nanoseconds(u64),
    /// What stands between the quotes, with its escapes.
    #[token("\"", string)]
    String(&'a str),
    #[token("//", line_comment)]
    #[token("/*", block_comment)]
    Comment,
}

/// The reserved words, but for the element types.
#[rustfmt::skip]
pub const KEYWORDS: [(&str, Token); 20] = {
    use Token::*;
    [
        ("assert", Assert), ("const", Const), ("dim", Dim), ("else", Else), ("extern", Extern),
        ("false", False), ("fn", Fn), ("for", For), ("if", If), ("import", Import),
        ("in", In), ("let", Let), ("pipeline", Pipeline), ("repeat", Repeat), ("scan", Scan),
        ("task", Task), ("true", True), ("var", Var), ("when", When), ("while", While),
    ]
};

/// Why some text is no token. Without a message, its first character is to blame.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fault(Option<String>);

fn fault<T>(message: impl Into<String>) -> Result<T, Fault> {
    Err(Fault(Some(message.into())))
}

fn take_while<'a>(lexer: &mut Lexer<'a, Token<'a>>, accept: impl Fn(char) -> bool) {
    let rest = lexer.remainder();
    lexer.bump(rest.find(|c| !accept(c)).unwrap_or(rest.len()));
}

fn name<'a>(lexer: &mut Lexer<'a, Token<'a>>) -> Token<'a> {
    take_while(lexer, |c| unicode_ident::is_xid_continue(c) && !is_invisible(c));
    let text = lexer.slice();
    let keyword = KEYWORDS.iter().find(|keyword| keyword.0 == text).map(|keyword| keyword.1);
    let elem = || Elem::ALL.into_iter().find(|elem| elem.name() == text).map(Token::Elem);
    keyword.or_else(elem).unwrap_or(Token::Name(text))
}

/// Whether a character shows as nothing. Unicode allows some in names, which would then look like others.
#[rustfmt::skip]
fn is_invisible(c: char) -> bool {
    matches!(
        c as u32,
        0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f | 0x200b..=0x200f
            | 0x202a..=0x202e | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0f | 0xfeff | 0xffa0 | 0xe0000..=0xe0fff
    )
}

fn foreign_name<'a>(lexer: &mut Lexer<'a, Token<'a>>) -> Result<Token<'a>, Fault> {
    let is_letter = |c| unicode_ident::is_xid_start(c) && !is_invisible(c);
    if lexer.slice().starts_with(is_letter) { Ok(name(lexer)) } else { Err(Fault(None)) }
}

fn number<'a>(lexer: &mut Lexer<'a, Token<'a>>) -> Result<Token<'a>, Fault> {
    let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let digit_after = |rest: &str| rest[1..].starts_with(|c: char| c.is_ascii_digit());
    take_while(lexer, word);
    let hex = lexer.slice().starts_with("0x");
    if !hex && lexer.remainder().starts_with('.') && !lexer.remainder().starts_with("..") {
        let complete = digit_after(lexer.remainder());
        lexer.bump(1);
        if !complete {
            return fault(format!("a point needs a digit on both sides: write `{}0`", lexer.slice()));
        }
        take_while(lexer, word);
    }
    let rest = lexer.remainder();
    if !hex && lexer.slice().ends_with(['e', 'E']) && rest.starts_with(['+', '-']) && digit_after(rest) {
        lexer.bump(1);
        take_while(lexer, word);
    }

    let text = lexer.slice().replace('_', "");
    let (digits, radix) = if hex { (&text[2..], 16) } else { (&text[..], 10) };
    let suffixed = Elem::ALL.into_iter().find_map(|elem| Some((elem, text.strip_suffix(elem.name())?)));
    let is_digit = |c: char| c.is_digit(radix);
    let mut gaps = lexer.slice().split('_').zip(lexer.slice().split('_').skip(1));
    if suffixed.is_none()
        && gaps.any(|(left, right)| !left.ends_with(is_digit) || !right.starts_with(is_digit))
    {
        return fault("a `_` in a number stands between two digits");
    }
    if !digits.is_empty() && digits.chars().all(is_digit) {
        return i128::from_str_radix(digits, radix).map(Token::Int).or(fault("this integer is too large"));
    }
    if let (Ok(single), Ok(double)) = (text.parse(), text.parse::<f64>()) {
        return match double.is_finite() {
            true => Ok(Token::Float(Float { single, double })),
            false => fault("this number is too large for `f64`"),
        };
    }
    for (unit, scale) in [("ns", 1.0), ("us", 1e3), ("ms", 1e6), ("s", 1e9)] {
        if let Some(Ok(count)) = text.strip_suffix(unit).map(str::parse::<f64>) {
            return match count * scale {
                time if time <= 1e17 => Ok(Token::Nanoseconds(time.round() as u64)),
                _ => fault("this duration is too long"),
            };
        }
    }
    match suffixed {
        Some((elem, digits)) => fault(format!("a number takes no suffix: write `{elem}({digits})`")),
        None => fault(format!("`{}` is not a number", lexer.slice())),
    }
}

fn string<'a>(lexer: &mut Lexer<'a, Token<'a>>) -> Result<&'a str, Fault> {
    let rest = lexer.remainder();
    let mut chars = rest.char_indices().take_while(|&(_, c)| c != '\n');
    let mut known_escapes = true;
    while let Some((at, c)) = chars.next() {
        if c == '\\' {
            known_escapes &= matches!(chars.next(), Some((_, '"' | '\\')));
        } else if c == '"' {
            lexer.bump(at + 1);
            return match known_escapes {
                true => Ok(&rest[..at]),
                false => fault(r#"unknown escape in this string: the only ones are `\"` and `\\`"#),
            };
        }
    }
    line_comment(lexer);
    fault("this string is not closed on its line")
}

fn line_comment<'a>(lexer: &mut Lexer<'a, Token<'a>>) {
    take_while(lexer, |c| c != '\n');
}

fn block_comment<'a>(lexer: &mut Lexer<'a, Token<'a>>) -> Result<(), Fault> {
    let end = lexer.remainder().find("*/");
    lexer.bump(end.map_or(lexer.remainder().len(), |at| at + 2));
    if end.is_some() { Ok(()) } else { fault("this comment is never closed with `*/`") }
}

/// Names a character that has no place in source, and what was probably meant.
fn stray(c: char, span: Span) -> Diagnostic {
    let (name, meant) = match c {
        '\u{201c}'..='\u{201f}' | '«' | '»' => ("a smart quote", "a straight `\"`"),
        '\u{2018}'..='\u{201b}' => ("a smart single quote", "a straight `\"`"),
        '\'' => ("a single quote", "`\"` around a string"),
        '\u{a0}' | '\u{202f}' | '\u{2007}' => ("a no-break space", "a plain space"),
        '\u{200b}' => ("a zero-width space", "nothing"),
        '\u{200c}' => ("a zero-width non-joiner", "nothing"),
        '\u{200d}' => ("a zero-width joiner", "nothing"),
        '\u{feff}' => ("a byte order mark", "nothing"),
        _ if is_invisible(c) => ("an invisible character", "nothing"),
        '\u{2010}'..='\u{2015}' => ("a dash", "`-`"),
        '\u{2212}' => ("a minus sign", "`-`"),
        '×' | '·' => ("a multiplication sign", "`*`"),
        '≤' => ("a less-or-equal sign", "`<=`"),
        '≥' => ("a greater-or-equal sign", "`>=`"),
        '→' => ("an arrow", "`->`"),
        '…' => ("an ellipsis", "`..`"),
        '\0' => {
            let error = Diagnostic::error(span, "unexpected character U+0000, a zero byte");
            return error.hint("save the file as UTF-8, not as UTF-16");
        }
        '#' => ("a hash sign", "`//` before a comment"),
        '~' => ("a tilde", "`!` to invert bits"),
        '?' => ("a question mark", "`if c { a } else { b }`"),
        _ if c.is_whitespace() => ("an unusual space", "a plain space"),
        _ if c.is_control() => ("a control character", "nothing"),
        _ => return Diagnostic::error(span, format!("unexpected character `{c}` (U+{:04X})", c as u32)),
    };
    Diagnostic::error(span, format!("unexpected character U+{:04X}, {name}", c as u32))
        .hint(format!("write {meant} in its place"))
}

/// A token with the offsets of its start and end.
pub type Spanned<'a> = (usize, Token<'a>, usize);

/// The tokens of a text that has passed [`check`], comments included.
pub fn tokens(text: &str) -> impl Iterator<Item = Spanned<'_>> {
    Token::lexer(text).spanned().filter_map(|(token, at)| Some((at.start, token.ok()?, at.end)))
}

/// Those of [`tokens`] that are not comments.
pub fn code(text: &str) -> impl Iterator<Item = Spanned<'_>> {
    tokens(text).filter(|token| !matches!(token.1, Token::Comment))
}

/// Checks that a file is made of tokens, and that its brackets are balanced. The tokens are not kept,
/// as they take many times the memory of their text.
pub fn check(text: &str, file: u32) -> Result<(), Vec<Diagnostic>> {
    let faults = Token::lexer(text).spanned().enumerate().filter_map(|(count, (token, at))| {
        let span = Span { file, start: at.start as u32, end: at.end as u32 };
        match token {
            _ if count == limits::TOKENS => {
                Some(limits::passed(span, "the file has too many tokens", limits::TOKENS))
            }
            Ok(_) => None,
            Err(Fault(Some(message))) => Some(Diagnostic::error(span, message)),
            Err(Fault(None)) => text[at].chars().next().map(|c| stray(c, span)),
        }
    });
    let errors: Vec<_> = faults.take(limits::ERRORS).collect();
    if errors.is_empty() { check_brackets(text, file).map_err(|error| vec![error]) } else { Err(errors) }
}

fn check_brackets(text: &str, file: u32) -> Result<(), Diagnostic> {
    let span = |at: usize| Span { file, start: at as u32, end: at as u32 + 1 };
    let bracket = |at: usize| &text[at..=at];
    let mut open = Vec::new();
    for (at, token, _) in tokens(text) {
        match token {
            Token::OpenParen => open.push((at, ")")),
            Token::OpenBracket => open.push((at, "]")),
            Token::OpenBrace => open.push((at, "}")),
            Token::CloseParen | Token::CloseBracket | Token::CloseBrace => match open.pop() {
                Some((_, closer)) if closer == bracket(at) => {}
                // A body is seldom what was left open, but a stray `)` in one is common.
                Some((_, "}")) | None => {
                    return Err(Diagnostic::error(
                        span(at),
                        format!("this `{}` closes nothing", bracket(at)),
                    ));
                }
                Some((start, closer)) => {
                    return Err(Diagnostic::error(
                        span(start),
                        format!("this `{}` is not closed", bracket(start)),
                    )
                    .label(span(at), format!("expected `{closer}` before this")));
                }
            },
            _ => {}
        }
        if open.len() > limits::NESTING {
            return Err(limits::passed(span(at), "brackets nest too deeply", limits::NESTING));
        }
    }
    match open.pop() {
        Some((at, _)) => Err(Diagnostic::error(span(at), format!("this `{}` is not closed", bracket(at)))),
        None => Ok(()),
    }
}
