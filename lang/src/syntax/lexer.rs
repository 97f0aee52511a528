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
    #[token("assert")] Assert,
    #[token("const")] Const,
    #[token("dim")] Dim,
    #[token("else")] Else,
    #[token("extern")] Extern,
    #[token("false")] False,
    #[token("fn")] Fn,
    #[token("for")] For,
    #[token("if")] If,
    #[token("import")] Import,
    #[token("in")] In,
    #[token("let")] Let,
    #[token("pipeline")] Pipeline,
    #[token("repeat")] Repeat,
    #[token("scan")] Scan,
    #[token("task")] Task,
    #[token("true")] True,
    #[token("var")] Var,
    #[token("when")] When,
    #[token("while")] While,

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

    /// Never given: the callbacks choose one of the next five.
    #[regex(r"[A-Za-z_][A-Za-z0-9_]*", name)]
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
    take_while(lexer, unicode_ident::is_xid_continue);
    let text = lexer.slice();
    Elem::ALL.into_iter().find(|elem| elem.name() == text).map_or(Token::Name(text), Token::Elem)
}

fn foreign_name<'a>(lexer: &mut Lexer<'a, Token<'a>>) -> Result<Token<'a>, Fault> {
    if lexer.slice().starts_with(unicode_ident::is_xid_start) { Ok(name(lexer)) } else { Err(Fault(None)) }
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
    if !digits.is_empty() && digits.chars().all(|c| c.is_digit(radix)) {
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
    let suffixed = Elem::ALL.into_iter().find_map(|elem| Some((elem, text.strip_suffix(elem.name())?)));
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
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' | '\u{ad}' => ("an invisible character", "nothing"),
        '\u{2010}'..='\u{2015}' => ("a dash", "`-`"),
        '\u{2212}' => ("a minus sign", "`-`"),
        '×' | '·' => ("a multiplication sign", "`*`"),
        '≤' => ("a less-or-equal sign", "`<=`"),
        '≥' => ("a greater-or-equal sign", "`>=`"),
        '→' => ("an arrow", "`->`"),
        '…' => ("an ellipsis", "`..`"),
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

/// All the tokens of a file, comments included. Brackets are balanced in what this returns.
pub fn tokens(text: &str, file: u32) -> Result<Vec<Spanned<'_>>, Vec<Diagnostic>> {
    let mut tokens: Vec<Spanned> = Vec::new();
    let mut errors = Vec::new();
    for (token, at) in Token::lexer(text).spanned() {
        let span = Span { file, start: at.start as u32, end: at.end as u32 };
        match (token, tokens.last_mut()) {
            // The automaton stops a keyword at a letter outside ASCII, as in `inñ`.
            (Ok(Token::Name(_)), Some(last)) if last.2 == at.start && is_word(&text[last.0..last.2]) => {
                *last = (last.0, Token::Name(&text[last.0..at.end]), at.end);
            }
            (Ok(token), _) => tokens.push((at.start, token, at.end)),
            (Err(Fault(Some(message))), _) => errors.push(Diagnostic::error(span, message)),
            (Err(Fault(None)), _) => errors.extend(text[at].chars().next().map(|c| stray(c, span))),
        }
        if errors.len() == limits::ERRORS {
            break;
        }
    }
    if errors.is_empty() {
        errors.extend(check_brackets(text, file, &tokens).err());
    }
    if errors.is_empty() { Ok(tokens) } else { Err(errors) }
}

pub fn is_word(token: &str) -> bool {
    token.starts_with(|c: char| c.is_ascii_lowercase())
}

fn check_brackets(text: &str, file: u32, tokens: &[Spanned]) -> Result<(), Diagnostic> {
    let span = |at: usize| Span { file, start: at as u32, end: at as u32 + 1 };
    let bracket = |at: usize| &text[at..=at];
    let mut open = Vec::new();
    for &(at, token, _) in tokens {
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
