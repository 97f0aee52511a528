//! The grammar's actions: they build the tree, and refuse what the grammar lets through.

use tegula_ir::graph::Span;
use tegula_ir::scalar::{Mode, Reducer};

use super::ast::*;
use super::errors::{self, ParseError};
use crate::{Diagnostic, limits};

/// A subscript or a binder.
pub enum Entry {
    Expr(ExprId),
    Binder(Binder),
}

pub struct Builder<'a, 'b> {
    pub ast: &'b mut Ast,
    pub file: u32,
    pub source: &'a str,
    pub errors: Vec<Diagnostic>,
}

impl<'a> Builder<'a, '_> {
    pub fn span(&self, start: usize, end: usize) -> Span {
        Span { file: self.file, start: start as u32, end: end as u32 }
    }

    fn report(&mut self, error: Diagnostic) {
        if self.errors.len() < limits::ERRORS {
            self.errors.push(error);
        }
    }

    pub fn recover(&mut self, error: ParseError<'a>) -> StmtKind {
        if self.errors.len() < limits::ERRORS {
            self.errors.push(errors::explain(error, self.source, self.file));
        }
        StmtKind::Error
    }

    pub fn name(&mut self, start: usize, text: &str, end: usize) -> Name {
        Name { symbol: self.ast.intern(text), span: self.span(start, end) }
    }

    pub fn text(&self, start: usize, escaped: &str, end: usize) -> Text {
        let mut chars = escaped.chars();
        let unescaped =
            std::iter::from_fn(|| chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) }));
        Text { text: unescaped.collect(), span: self.span(start, end) }
    }

    pub fn expect_word(&mut self, name: Name, word: &str) {
        if &self.ast[name] != word {
            self.report(Diagnostic::error(
                name.span,
                format!("expected `{word}`, found `{}`", &self.ast[name]),
            ));
        }
    }

    /// Looks a name up among the few that can stand in some place.
    fn choose<T: Copy>(&mut self, name: Name, what: &str, choices: &[(&str, T)]) -> Option<T> {
        let text = &self.ast[name];
        let found = choices.iter().find(|choice| choice.0 == text).map(|choice| choice.1);
        if found.is_none() {
            let words: Vec<_> = choices.iter().map(|choice| choice.0).collect();
            let error = Diagnostic::error(name.span, format!("`{text}` is not a {what}"))
                .suggest(text, words.iter().copied())
                .hint(format!("the {what}s are `{}`", words.join("`, `")));
            self.report(error);
        }
        found
    }

    pub fn attributed_item(&mut self, attrs: Vec<Attr>, mut item: Item) -> Item {
        if let Item::Task(task) | Item::Pipeline(task) = &mut item {
            task.attrs = attrs;
        }
        item
    }

    pub fn stmt(&mut self, attrs: Vec<Attr>, start: usize, kind: StmtKind, end: usize) -> StmtId {
        let plain =
            matches!(kind, StmtKind::State { .. } | StmtKind::Weight { .. } | StmtKind::Assert { .. });
        if let (true, Some(attr)) = (plain, attrs.first()) {
            self.report(Diagnostic::error(attr.span, "a `state`, `weight` or `assert` takes no attributes"));
        }
        let span = self.span(start, end);
        self.ast.stmts.push(Stmt { attrs, kind, span })
    }

    /// A `let` or `var` whose names are in parentheses.
    pub fn tuple_definition(&mut self, definition: Let) -> StmtKind {
        if definition.mutable {
            self.report(Diagnostic::error(definition.names[0].span, "only a `let` takes a tuple apart"));
        } else if let Some(ty) = &definition.ty {
            self.report(Diagnostic::error(ty.span, "a `let` that takes a tuple apart has no type"));
        }
        StmtKind::Let(definition)
    }

    pub fn assignment(
        &mut self,
        target: ExprId,
        update: Result<Option<Update>, Name>,
        value: ExprId,
        binders: Option<Vec<Binder>>,
    ) -> StmtKind {
        let update = match update {
            Ok(update) => update,
            Err(word) if &self.ast[word] == "max" => Some(Update::Max),
            Err(word) if &self.ast[word] == "min" => Some(Update::Min),
            Err(word) => return self.unknown_statement(target, word),
        };
        let span = self.ast[target].span;
        let (target, subscripts) = match &self.ast[target].kind {
            &ExprKind::Name(symbol) => (Name { symbol, span }, Vec::new()),
            ExprKind::Index { name, mode: None, subscripts } => (*name, subscripts.clone()),
            _ => {
                let message = "only a name, with or without subscripts and with no mode, can be assigned";
                self.report(Diagnostic::error(span, message));
                return StmtKind::Error;
            }
        };
        StmtKind::Assign(Assign { target, subscripts, update, value, binders })
    }

    /// Reports a statement that starts with two names.
    fn unknown_statement(&mut self, first: ExprId, second: Name) -> StmtKind {
        let error = match self.ast.lone_name(first).map(|name| &self.ast[name]) {
            Some(word @ ("state" | "weight")) => {
                let name = &self.ast[second];
                Diagnostic::error(
                    second.span,
                    format!("a `{word}` needs a type, as in `{word} {name}: f32[4] = ...`"),
                )
            }
            Some(word) => {
                Diagnostic::error(self.ast[first].span, format!("no statement starts with `{word}`"))
                    .suggest(word, ["let", "var", "state", "weight"])
            }
            None => {
                Diagnostic::error(second.span, format!("expected `=` or `;`, found `{}`", &self.ast[second]))
            }
        };
        self.report(error);
        StmtKind::Error
    }

    pub fn call_statement(&mut self, call: ExprId) -> StmtKind {
        if !matches!(self.ast[call].kind, ExprKind::Call(..)) {
            let error = Diagnostic::error(self.ast[call].span, "only a call can stand as a statement")
                .hint("the value of a block has no `;` after it");
            self.report(error);
        }
        StmtKind::Call(call)
    }

    fn is_word(&self, e: ExprId, word: &str) -> bool {
        self.ast.lone_name(e).is_some_and(|name| &self.ast[name] == word)
    }

    pub fn state(&mut self, word: ExprId, name: Name, ty: Type, value: ExprId) -> StmtKind {
        if self.is_word(word, "weight") {
            self.report(Diagnostic::error(
                self.ast[value].span,
                "expected a string: the weight's name in its file",
            ));
        } else if !self.is_word(word, "state") {
            return self.unknown_statement(word, name);
        }
        StmtKind::State { name, ty, value }
    }

    pub fn weight(&mut self, word: ExprId, name: Name, ty: Type, key: Text) -> StmtKind {
        if self.is_word(word, "state") {
            self.report(Diagnostic::error(key.span, "expected an expression, found a string"));
        } else if !self.is_word(word, "weight") {
            return self.unknown_statement(word, name);
        }
        StmtKind::Weight { name, ty, key }
    }

    pub fn binder(&mut self, entry: Entry) -> Binder {
        let e = match entry {
            Entry::Binder(binder) => return binder,
            Entry::Expr(e) => e,
        };
        let span = self.ast[e].span;
        let (name, range) = match self.ast[e].kind {
            ExprKind::Binary(Operator::Lt, name, end) => {
                (name, Some(Range { start: None, end, inclusive: false }))
            }
            _ => (e, None),
        };
        let name = self.ast.lone_name(name).unwrap_or_else(|| {
            self.report(Diagnostic::error(
                span,
                "expected a binder: `i`, `i < N`, `i in a..b` or `i in a..=b`",
            ));
            Name { symbol: self.ast.intern("_"), span }
        });
        Binder { name, range, span }
    }

    pub fn binders(&mut self, entries: Vec<Entry>) -> Vec<Binder> {
        entries.into_iter().map(|entry| self.binder(entry)).collect()
    }

    pub fn expr(&mut self, start: usize, kind: ExprKind, end: usize) -> ExprId {
        let depth = |e: ExprId| self.ast[e].depth;
        let depth = match kind {
            ExprKind::Neg(a) | ExprKind::Not(a) => depth(a) + 1,
            ExprKind::Binary(_, a, b) => depth(a).max(depth(b)) + 1,
            ExprKind::If(a, b, c) => depth(a).max(depth(b)).max(depth(c)) + 1,
            ExprKind::Paren(a) | ExprKind::Block(_, a) => depth(a),
            _ => 0,
        };
        let span = self.span(start, end);
        if depth as usize == limits::OPERATOR_NESTING + 1 && self.errors.is_empty() {
            let at = self.span(start, start);
            self.report(limits::passed(at, "operators nest too deeply", limits::OPERATOR_NESTING));
        }
        self.ast.exprs.push(Expr { kind, span, depth })
    }

    pub fn binary(&mut self, left: ExprId, op: Operator, right: ExprId) -> ExprId {
        let (start, end) = (self.ast[left].span.start as usize, self.ast[right].span.end as usize);
        if op.is_comparison() && matches!(self.ast[left].kind, ExprKind::Binary(op, ..) if op.is_comparison())
        {
            let error = Diagnostic::error(self.span(start, end), "comparisons cannot be chained");
            self.report(error.hint("join them with `&&`, as in `a < b && b < c`"));
        }
        self.expr(start, ExprKind::Binary(op, left, right), end)
    }

    pub fn index(&mut self, name: Name, mode: Option<Name>, entries: Vec<Entry>) -> ExprKind {
        let mode =
            mode.and_then(|mode| self.choose(mode, "mode", &Mode::ALL.map(|mode| (mode.name(), mode))));
        let mut subscripts = Vec::new();
        for entry in entries {
            match entry {
                Entry::Expr(e) => subscripts.push(e),
                Entry::Binder(binder) => self.report(
                    Diagnostic::error(binder.span, "expected a subscript, found a binder")
                        .hint("a reduction has its term in parentheses, as in `sum[i in 0..4](x[i])`"),
                ),
            }
        }
        ExprKind::Index { name, mode, subscripts }
    }

    pub fn reduction(&mut self, name: Name, entries: Vec<Entry>, term: ExprId) -> ExprKind {
        match self.choose(name, "reduction", &Reducer::ALL.map(|op| (op.name(), op))) {
            Some(reducer) => ExprKind::Reduce(reducer, self.binders(entries), term),
            None => ExprKind::Error,
        }
    }

    pub fn scan(
        &mut self,
        first: Name,
        second: Option<Name>,
        starts: Vec<(Name, ExprId)>,
        step: ExprId,
    ) -> ExprKind {
        if second.is_some() {
            self.expect_word(first, "rev");
        }
        ExprKind::Scan(Box::new(Scan {
            binder: second.unwrap_or(first),
            reverse: second.is_some(),
            starts,
            step,
        }))
    }
}
