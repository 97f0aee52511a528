//! The formatter. It changes only the space between tokens, so comments stay and no meaning can change.
//! Within a statement the author's line breaks are kept.

use rustc_hash::FxHashSet;
use tegula_ir::graph::SourceFile;

use crate::syntax::ast::{Ast, ExprKind, Item, StmtKind, Update};
use crate::syntax::lexer::{self, Spanned, Token};
use crate::{Diagnostics, limits, syntax};

const INDENT: &str = "    ";

/// A source file in the standard layout. Fails only on a syntax error; imports are not read.
pub fn format(name: &str, bytes: &[u8]) -> Result<String, Diagnostics> {
    let mut ast = Ast::default();
    let (source, items) = syntax::read(&mut ast, name.into(), bytes, 0);
    let items = items.map_err(|list| Diagnostics { sources: vec![source.clone()], list })?;
    let tokens: Vec<_> = lexer::tokens(&source.text).collect();
    let mut printer = Printer {
        text: &source.text,
        roles: Roles::of(&ast, &items, &source),
        out: String::new(),
        open: Vec::new(),
        indent: 0,
        last: None,
        last_code: None,
        closed_tall: false,
    };
    let mut rest = &tokens[..];
    while !rest.is_empty() {
        let comments = rest.iter().take_while(|token| token.1 == Token::Comment).count();
        printer.print(&rest[..comments], rest.get(comments).copied());
        rest = rest.get(comments + 1..).unwrap_or_default();
    }
    Ok(if tokens.is_empty() { String::new() } else { printer.out + "\n" })
}

/// What tokens do in the tree, by the offsets of their starts.
#[derive(Default)]
struct Roles {
    /// The first tokens of items, attributes, statements and the values of blocks.
    starts: FxHashSet<usize>,
    /// Tokens that are written with no space before them.
    tight: FxHashSet<usize>,
    /// The braces of blocks, as opposed to bodies.
    blocks: FxHashSet<usize>,
    /// Opening braces whose closing ones are on a later line.
    tall: FxHashSet<usize>,
    /// The opening brackets of tensor literals and parameter lists that go on in another line. Their
    /// contents start on a new one.
    spread: FxHashSet<usize>,
    /// Each `else` of an `if` or `when` that starts a statement, and so lines up with it.
    aligned: FxHashSet<usize>,
    /// The offsets at which attributes end.
    attr_ends: FxHashSet<usize>,
}

impl Roles {
    fn of(ast: &Ast, items: &[Item], source: &SourceFile) -> Roles {
        let mut roles = Roles::default();
        let [mut negations, mut groups, mut lists, mut extremes] = <[FxHashSet<usize>; 4]>::default();
        for expr in ast.exprs.values() {
            let start = expr.span.start as usize;
            match expr.kind {
                ExprKind::Neg(_) => negations.insert(start),
                ExprKind::List(_) => groups.insert(start) && lists.insert(start),
                ExprKind::Paren(_) | ExprKind::Tuple(_) => groups.insert(start),
                ExprKind::Block(_, value) => {
                    roles.blocks.insert(start) && roles.starts.insert(ast[value].span.start as usize)
                }
                _ => false,
            };
        }
        for stmt in ast.stmts.values() {
            roles.starts.insert(stmt.span.start as usize);
            if let StmtKind::Assign(assign) = &stmt.kind
                && matches!(assign.update, Some(Update::Max | Update::Min))
            {
                extremes.insert(ast[assign.value].span.start as usize);
            }
        }
        let tasks = items.iter().filter_map(|item| {
            if let Item::Task(task) | Item::Pipeline(task) = item { Some(task) } else { None }
        });
        for attr in tasks.flat_map(|task| &task.attrs).chain(ast.stmts.values().flat_map(|stmt| &stmt.attrs))
        {
            roles.starts.insert(attr.span.start as usize);
            roles.attr_ends.insert(attr.span.end as usize);
        }

        use Token::*;
        let code: Vec<Spanned> = lexer::code(&source.text).collect();
        let line = |at: usize| source.line(at as u32);
        let (mut open, mut in_generics, mut in_signature) = (Vec::new(), false, false);
        // For each depth of brackets, whether the last `if` or `when` started a statement.
        let mut heads = [false; limits::NESTING + 1];
        for (n, &(at, token, _)) in code.iter().enumerate() {
            let back = |by: usize| n.checked_sub(by).map_or((0, Semicolon, 0), |n| code[n]);
            let (previous, next) = (back(1), code.get(n + 1));
            let starts_item = match token {
                Task => previous.1 != Extern,
                Name(_) => matches!(next, Some((_, String(_), _))),
                _ => matches!(token, Import | Dim | Const | Fn | Extern | Pipeline),
            };
            if starts_item && open.is_empty() {
                roles.starts.insert(at);
                in_signature = matches!(token, Fn | Task | Extern | Pipeline);
            }
            let opens_generics = token == Lt && matches!(back(2).1, Fn | Task);
            let is_tight = match (previous.1, token) {
                (_, Comma | Semicolon | Colon | Dot | Until | Through | CloseParen | CloseBracket) => true,
                (OpenParen | OpenBracket | Dot | Until | Through | At | Bang, _)
                | (OpenBrace, CloseBrace) => true,
                (Minus, _) => negations.contains(&previous.0),
                (_, Assign) => next.is_some_and(|next| extremes.contains(&next.0)),
                (Name(_) | Elem(_) | Scan | CloseParen | CloseBracket | Gt, OpenParen | OpenBracket) => {
                    !groups.contains(&at)
                }
                (Lt, _) | (_, Gt) => in_generics,
                _ => opens_generics,
            };
            in_generics = opens_generics || (in_generics && token != Gt);
            if is_tight {
                roles.tight.insert(at);
            }
            match token {
                If | When if previous.1 != Else => heads[open.len()] = roles.starts.contains(&at),
                Else => roles.aligned.extend(heads[open.len()].then_some(at)),
                Comma if next.is_some_and(|next| line(at) < line(next.0)) => {
                    roles.spread.extend(open.last().filter(|start| lists.contains(*start)));
                }
                OpenParen if open.is_empty() && in_signature => {
                    lists.insert(at);
                    open.push(at);
                }
                OpenParen | OpenBracket | OpenBrace => open.push(at),
                CloseBrace => roles.tall.extend(open.pop().filter(|&start| line(start) < line(at))),
                CloseParen | CloseBracket => _ = open.pop(),
                _ => {}
            }
        }
        roles
    }
}

/// A bracket that is not closed yet.
struct Open {
    /// The indentation of its closing bracket, if that starts a line.
    indent: usize,
    is_tall: bool,
    is_spread: bool,
    /// Whether its contents start on its own line, so that a later line needs no more indentation to show
    /// that it continues one.
    is_hanging: bool,
}

struct Printer<'a> {
    text: &'a str,
    roles: Roles,
    out: String,
    open: Vec<Open>,
    /// The indentation that a bracket opened now would close at.
    indent: usize,
    last: Option<Spanned<'a>>,
    last_code: Option<Spanned<'a>>,
    /// Whether the last bracket to close was a brace on a line of its own.
    closed_tall: bool,
}

impl<'a> Printer<'a> {
    fn inner_indent(&self) -> usize {
        self.open.last().map_or(0, |open| open.indent + 1)
    }

    /// Prints a token, or at the end none, after the comments that stand before it.
    fn print(&mut self, comments: &[Spanned<'a>], code: Option<Spanned<'a>>) {
        use Token::*;
        let previous = self.last_code.map_or(Semicolon, |token| token.1);
        let is_start = code.is_none_or(|code| self.roles.starts.contains(&code.0));
        let closes = matches!(code, Some((_, CloseParen | CloseBracket | CloseBrace, _)));
        let is_first = matches!(previous, OpenParen | OpenBracket);
        let is_aligned = code.is_some_and(|code| self.roles.aligned.contains(&code.0));
        let is_hanging = self.open.last().is_some_and(|open| open.is_hanging);
        let continues = !(is_start
            || closes
            || is_first
            || is_aligned
            || is_hanging
            || matches!(previous, Comma | Semicolon));
        let indent = self.inner_indent() + usize::from(continues);
        for &comment in comments {
            match (self.breaks_before(comment), self.last) {
                (0, Some(last)) if self.text[comment.0..].starts_with("//") => {
                    self.out.extend(std::iter::repeat_n(' ', (comment.0 - last.2).max(1)));
                }
                (0, Some((_, OpenParen | OpenBracket, _)) | None) => {}
                (0, _) => self.out.push(' '),
                (breaks, _) => self.new_line(breaks, indent),
            }
            self.write(comment);
        }
        let Some(code @ (at, token, _)) = code else { return };

        let is_tall = self.open.last().is_none_or(|open| open.is_tall);
        let is_attached =
            previous == Else || self.last_code.is_some_and(|last| self.roles.attr_ends.contains(&last.2));
        let is_body = token == OpenBrace && (self.open.is_empty() || !self.roles.blocks.contains(&at));
        let joins =
            is_body || (token == Else && self.closed_tall) || (previous, token) == (OpenBrace, CloseBrace);
        let breaks = match self.breaks_before(code) {
            _ if self.last.is_none() || (joins && comments.is_empty()) => 0,
            _ if (is_first || closes) && self.open.last().is_some_and(|open| open.is_spread) => 1,
            0 => usize::from(is_tall && ((is_start && !is_attached) || token == CloseBrace)),
            _ if closes || is_attached || token == Else => 1,
            breaks => breaks,
        };
        if breaks > 0 {
            self.new_line(breaks, if closes { indent - 1 } else { indent });
        } else if self.last.is_some() && (!self.roles.tight.contains(&at) || !(comments.is_empty() || closes))
        {
            self.out.push(' ');
        }
        self.write(code);
        self.last_code = Some(code);
        if is_first && let Some(open) = self.open.last_mut() {
            open.is_hanging = self.indent <= open.indent;
        }
        if closes {
            self.closed_tall = is_tall;
            self.indent = self.open.pop().map_or(0, |open| open.indent);
        } else if matches!(token, OpenParen | OpenBracket | OpenBrace) {
            let indent = if is_body { self.inner_indent() } else { self.indent };
            let (is_tall, is_spread) = (self.roles.tall.contains(&at), self.roles.spread.contains(&at));
            self.open.push(Open { indent, is_tall, is_spread, is_hanging: false });
        }
    }

    /// The line breaks that the source has before a token, with at most one empty line.
    fn breaks_before(&self, token: Spanned) -> usize {
        let Some((_, last, end)) = self.last else { return 0 };
        let most =
            if matches!(last, Token::OpenParen | Token::OpenBracket | Token::OpenBrace) { 1 } else { 2 };
        self.text[end..token.0].matches('\n').count().min(most)
    }

    fn new_line(&mut self, breaks: usize, indent: usize) {
        self.out.extend(std::iter::repeat_n("\n", breaks).chain(std::iter::repeat_n(INDENT, indent)));
        self.indent = indent;
    }

    fn write(&mut self, token: Spanned<'a>) {
        self.out += self.text[token.0..token.2].trim_end();
        self.last = Some(token);
    }
}
