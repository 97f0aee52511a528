//! The syntax tree. Expressions and statements lie in arenas, so that no depth of nesting makes
//! dropping one recursive.

use std::ops::Index;
use std::sync::Arc;

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use tegula_ir::graph::Span;
use tegula_ir::scalar::{Elem, Mode, Reducer};

/// The text of a name, as a number.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol(u32);
entity_impl!(Symbol, "name");

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ExprId(u32);
entity_impl!(ExprId, "expr");

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StmtId(u32);
entity_impl!(StmtId, "stmt");

/// The expressions, statements and names of all the files of a program.
#[derive(Default)]
pub struct Ast {
    pub exprs: PrimaryMap<ExprId, Expr>,
    pub stmts: PrimaryMap<StmtId, Stmt>,
    names: IndexSet<Arc<str>, FxBuildHasher>,
}

impl Ast {
    pub fn intern(&mut self, text: &str) -> Symbol {
        self.find(text).unwrap_or_else(|| Symbol::new(self.names.insert_full(text.into()).0))
    }

    /// The symbol of a name that stands somewhere in the program.
    pub fn find(&self, text: &str) -> Option<Symbol> {
        self.names.get_index_of(text).map(Symbol::new)
    }

    pub fn text(&self, symbol: Symbol) -> &Arc<str> {
        &self.names[symbol.index()]
    }

    pub fn symbol_count(&self) -> usize {
        self.names.len()
    }

    /// The name that an expression is, if it is nothing more.
    pub fn lone_name(&self, e: ExprId) -> Option<Name> {
        match self[e].kind {
            ExprKind::Name(symbol) => Some(Name { symbol, span: self[e].span }),
            _ => None,
        }
    }
}

impl Index<ExprId> for Ast {
    type Output = Expr;
    fn index(&self, e: ExprId) -> &Expr {
        &self.exprs[e]
    }
}

impl Index<StmtId> for Ast {
    type Output = Stmt;
    fn index(&self, s: StmtId) -> &Stmt {
        &self.stmts[s]
    }
}

impl Index<Name> for Ast {
    type Output = str;
    fn index(&self, name: Name) -> &str {
        self.text(name.symbol)
    }
}

#[derive(Clone, Copy)]
pub struct Name {
    pub symbol: Symbol,
    pub span: Span,
}

/// A string, with its escapes replaced.
pub struct Text {
    pub text: String,
    pub span: Span,
}

pub enum Item {
    ImportFile(Text),
    ImportStd(Name),
    Weights(Text),
    Dim(Dim),
    Const(Const),
    Fn(Function),
    Task(Task),
    Pipeline(Task),
}

pub struct Dim {
    pub name: Name,
    pub per_run: bool,
    /// The default, or a per-run dim's bound.
    pub value: Option<ExprId>,
}

pub struct Const {
    pub name: Name,
    pub ty: Option<Type>,
    pub value: ExprId,
}

pub struct Function {
    pub name: Name,
    pub generics: Vec<Name>,
    pub params: Vec<Param>,
    pub results: Vec<Type>,
    pub body: ExprId,
}

/// A task, an extern task or a pipeline.
pub struct Task {
    pub attrs: Vec<Attr>,
    pub is_extern: bool,
    pub name: Name,
    pub generics: Vec<Name>,
    pub params: Vec<Param>,
    pub results: Vec<Param>,
    pub body: Option<Vec<StmtId>>,
}

pub struct Param {
    pub is_const: bool,
    pub name: Name,
    pub ty: Type,
}

pub struct Type {
    pub elem: ElemName,
    pub axes: Vec<ExprId>,
    pub span: Span,
}

#[derive(Clone, Copy)]
pub enum ElemName {
    Known(Elem),
    Generic(Name),
}

pub struct Attr {
    pub name: Name,
    pub args: Vec<AttrArg>,
    pub span: Span,
}

pub struct AttrArg {
    pub key: Option<Name>,
    pub value: AttrValue,
    pub span: Span,
}

#[derive(Clone, Copy)]
pub enum AttrValue {
    Expr(ExprId),
    Elem(Elem),
    Nanoseconds(u64),
}

pub struct Stmt {
    pub attrs: Vec<Attr>,
    pub kind: StmtKind,
    pub span: Span,
}

pub enum StmtKind {
    Let(Let),
    Assign(Assign),
    Call(ExprId),
    When {
        condition: ExprId,
        then: Vec<StmtId>,
        otherwise: Vec<StmtId>,
    },
    For {
        counter: Binder,
        body: Vec<StmtId>,
    },
    Repeat {
        counter: Binder,
        condition: Option<ExprId>,
        body: Vec<StmtId>,
    },
    State {
        name: Name,
        ty: Type,
        value: ExprId,
    },
    Weight {
        name: Name,
        ty: Type,
        key: Text,
    },
    Assert {
        condition: ExprId,
        message: Text,
    },
    /// Stands where a syntax error was reported.
    Error,
}

/// A `let` or a `var`.
pub struct Let {
    pub mutable: bool,
    /// More than one takes a tuple apart.
    pub names: Vec<Name>,
    pub binders: Option<Vec<Binder>>,
    pub ty: Option<Type>,
    pub value: ExprId,
}

pub struct Assign {
    pub target: Name,
    pub subscripts: Vec<ExprId>,
    pub update: Option<Update>,
    pub value: ExprId,
    pub binders: Option<Vec<Binder>>,
}

/// What stands before the `=` of an assignment.
#[derive(Clone, Copy)]
pub enum Update {
    Add,
    Sub,
    Mul,
    Max,
    Min,
}

#[derive(Clone, Copy)]
pub struct Binder {
    pub name: Name,
    pub range: Option<Range>,
    pub span: Span,
}

/// `< end` has no start.
#[derive(Clone, Copy)]
pub struct Range {
    pub start: Option<ExprId>,
    pub end: ExprId,
    pub inclusive: bool,
}

pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
    /// How deep operators nest in it.
    pub depth: u32,
}

pub enum ExprKind {
    Int(i128),
    Float(Float),
    Bool(bool),
    Name(Symbol),
    List(Vec<ExprId>),
    Paren(ExprId),
    Tuple(Vec<ExprId>),
    Block(Vec<StmtId>, ExprId),
    Neg(ExprId),
    Not(ExprId),
    Binary(Operator, ExprId, ExprId),
    Index {
        name: Name,
        mode: Option<Mode>,
        subscripts: Vec<ExprId>,
    },
    Call(Name, Vec<ExprId>),
    Convert(Elem, Vec<ExprId>),
    Reduce(Reducer, Vec<Binder>, ExprId),
    Scan(Box<Scan>),
    If(ExprId, ExprId, ExprId),
    /// Stands where a syntax error was reported.
    Error,
}

/// A decimal number, rounded once to each width.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Float {
    pub single: f32,
    pub double: f64,
}

pub struct Scan {
    pub binder: Name,
    pub reverse: bool,
    pub starts: Vec<(Name, ExprId)>,
    pub step: ExprId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Mul,
    Div,
    Rem,
    Add,
    Sub,
    Shl,
    Shr,
    BitAnd,
    BitXor,
    BitOr,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    And,
    Or,
}

impl Operator {
    pub fn text(self) -> &'static str {
        ["*", "/", "%", "+", "-", "<<", ">>", "&", "^", "|", "==", "!=", "<", "<=", ">", ">=", "&&", "||"]
            [self as usize]
    }

    pub fn is_comparison(self) -> bool {
        use Operator::*;
        matches!(self, Eq | Ne | Lt | Le | Gt | Ge)
    }
}
