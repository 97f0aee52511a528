//! Scalar expressions: what a node computes for one element.

use std::hash::BuildHasher;
use std::ops::Index;

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};
use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::scalar::{BinOp, Elem, Mode, Reducer, Scalar, UnOp};
use crate::size::{DimId, Size};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ExprId(u32);
entity_impl!(ExprId, "e");

/// An axis of the node, a binder, or a carried value. A [`Func`] binds each variable once.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct VarId(u32);
entity_impl!(VarId, "i");

impl VarId {
    /// A node's axes are its first variables.
    pub fn axis(axis: usize) -> VarId {
        VarId::new(axis)
    }
}

pub type Subscripts = SmallVec<[ExprId; 4]>;

/// An `i32` variable that runs from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Binder {
    pub var: VarId,
    pub start: ExprId,
    pub end: ExprId,
}

/// A value passed from each round of a loop or scan to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Carried {
    pub var: VarId,
    pub init: ExprId,
    pub next: ExprId,
}

/// A per-element `repeat`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    pub counter: Binder,
    pub carried: Vec<Carried>,
    /// Tested before each round, with the counter in range. The first false ends the loop.
    pub proceed: ExprId,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    Const(Scalar),
    /// A per-run dim, as an `i32`.
    Dim(DimId),
    Var(VarId),
    /// An element of the node's `arg`-th input, by a subscript of any integer type for each axis.
    ///
    /// With no mode the subscripts are proved in range, whatever any `Select` around them says, but
    /// only where every enclosing axis and binder is not empty: a load may not leave an empty loop.
    Load {
        arg: u32,
        mode: Option<Mode>,
        index: Subscripts,
    },
    Unary(UnOp, ExprId),
    Binary(BinOp, ExprId, ExprId),
    /// `a * b + c`, rounded once.
    Fma(ExprId, ExprId, ExprId),
    /// Condition, then, else.
    Select(ExprId, ExprId, ExprId),
    /// One to its operand's own type is `stop_grad`. The front end leaves none in a finished graph.
    Cast(Elem, ExprId),
    /// The first binder is the outermost, and the ends of later ones may use it.
    Reduce {
        op: Reducer,
        binders: SmallVec<[Binder; 2]>,
        term: ExprId,
    },
    /// Has no value of its own, and is used only by `Pick`.
    Loop(Box<Loop>),
    /// The last value of a loop's n-th carried variable.
    Pick(ExprId, u32),
}

impl Expr {
    /// This expression with each operand replaced, in the order of evaluation.
    pub fn map(&self, mut f: impl FnMut(ExprId) -> ExprId) -> Expr {
        let mut binder = |b: &Binder| Binder { var: b.var, start: f(b.start), end: f(b.end) };
        match self {
            Expr::Const(_) | Expr::Dim(_) | Expr::Var(_) => self.clone(),
            Expr::Load { arg, mode, index } => {
                Expr::Load { arg: *arg, mode: *mode, index: index.iter().map(|&e| f(e)).collect() }
            }
            &Expr::Unary(op, a) => Expr::Unary(op, f(a)),
            &Expr::Binary(op, a, b) => Expr::Binary(op, f(a), f(b)),
            &Expr::Fma(a, b, c) => Expr::Fma(f(a), f(b), f(c)),
            &Expr::Select(c, a, b) => Expr::Select(f(c), f(a), f(b)),
            &Expr::Cast(to, a) => Expr::Cast(to, f(a)),
            Expr::Reduce { op, binders, term } => {
                Expr::Reduce { op: *op, binders: binders.iter().map(binder).collect(), term: f(*term) }
            }
            Expr::Loop(l) => Expr::Loop(Box::new(Loop {
                counter: binder(&l.counter),
                carried: l
                    .carried
                    .iter()
                    .map(|c| Carried { var: c.var, init: f(c.init), next: f(c.next) })
                    .collect(),
                proceed: f(l.proceed),
            })),
            &Expr::Pick(of, n) => Expr::Pick(f(of), n),
        }
    }

    /// The binders of a reduction, or the counter of a loop.
    pub fn binders(&self) -> &[Binder] {
        match self {
            Expr::Reduce { binders, .. } => binders,
            Expr::Loop(l) => std::slice::from_ref(&l.counter),
            _ => &[],
        }
    }

    pub fn operands(&self) -> SmallVec<[ExprId; 4]> {
        let mut operands = SmallVec::new();
        self.map(|e| {
            operands.push(e);
            e
        });
        operands
    }
}

/// The expressions of one node, as a DAG in which operands come before their users.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Func {
    exprs: PrimaryMap<ExprId, (Expr, Elem)>,
    vars: PrimaryMap<VarId, Elem>,
}

impl Func {
    pub fn elem(&self, e: ExprId) -> Elem {
        self.exprs[e].1
    }

    pub fn var_elem(&self, var: VarId) -> Elem {
        self.vars[var]
    }

    pub fn var_count(&self) -> usize {
        self.vars.len()
    }

    pub fn len(&self) -> usize {
        self.exprs.len()
    }

    pub fn is_empty(&self) -> bool {
        self.exprs.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (ExprId, &Expr)> {
        self.exprs.iter().map(|(id, (expr, _))| (id, expr))
    }

    pub fn as_const(&self, e: ExprId) -> Option<Scalar> {
        if let Expr::Const(value) = self[e] { Some(value) } else { None }
    }

    pub fn as_int(&self, e: ExprId) -> Option<i64> {
        self.as_const(e)?.as_int()
    }

    /// For each expression, whether one of `roots` needs it.
    pub fn reachable(&self, roots: impl IntoIterator<Item = ExprId>) -> Vec<bool> {
        let mut live = vec![false; self.len()];
        roots.into_iter().for_each(|e| live[e.index()] = true);
        for (id, expr) in self.iter().rev() {
            if live[id.index()] {
                expr.operands().into_iter().for_each(|e| live[e.index()] = true);
            }
        }
        live
    }
}

impl Index<ExprId> for Func {
    type Output = Expr;
    fn index(&self, e: ExprId) -> &Expr {
        &self.exprs[e].0
    }
}

/// Builds a [`Func`], sharing equal expressions. It folds nothing, and keeps what ends up unused.
#[derive(Clone, Debug, Default)]
pub struct FuncBuilder {
    func: Func,
    /// Every expression, by the hash of its contents. A map with those as keys would take thrice the memory.
    shared: HashTable<ExprId>,
}

impl FuncBuilder {
    /// A function of this many axes.
    pub fn new(axes: usize) -> FuncBuilder {
        let mut builder = FuncBuilder::default();
        builder.func.vars.extend((0..axes).map(|_| Elem::I32));
        builder
    }

    pub fn var(&mut self, elem: Elem) -> VarId {
        self.func.vars.push(elem)
    }

    /// Adds any expression but a load, whose type only the caller knows.
    pub fn add(&mut self, expr: Expr) -> ExprId {
        let func = &self.func;
        let elem = match &expr {
            Expr::Const(value) => value.elem,
            Expr::Dim(_) => Elem::I32,
            Expr::Var(var) => func.vars[*var],
            Expr::Load { .. } => unreachable!("loads are added by `load`"),
            Expr::Unary(op, a) => op.result(func.elem(*a)),
            Expr::Binary(op, a, _) => op.result(func.elem(*a)),
            Expr::Fma(a, ..) | Expr::Select(_, a, _) => func.elem(*a),
            Expr::Cast(to, _) => *to,
            Expr::Reduce { op, term, .. } => op.result(func.elem(*term)),
            Expr::Loop(_) => Elem::Bool,
            Expr::Pick(of, n) => match &func[*of] {
                Expr::Loop(l) => func.vars[l.carried[*n as usize].var],
                _ => unreachable!("only a loop has carried values"),
            },
        };
        self.typed(expr, elem)
    }

    pub fn load(&mut self, arg: u32, elem: Elem, mode: Option<Mode>, index: Subscripts) -> ExprId {
        self.typed(Expr::Load { arg, mode, index }, elem)
    }

    /// Adds an expression whose type is known, as when copying from another function.
    pub fn typed(&mut self, expr: Expr, elem: Elem) -> ExprId {
        let (func, hash) = (&self.func, |expr: &Expr| FxBuildHasher.hash_one(expr));
        let entry = self.shared.entry(hash(&expr), |&e| func[e] == expr, |&e| hash(&func[e]));
        *entry.or_insert_with(|| self.func.exprs.push((expr, elem))).get()
    }

    pub fn axis(&mut self, axis: usize) -> ExprId {
        self.add(Expr::Var(VarId::axis(axis)))
    }

    pub fn int(&mut self, value: i64) -> ExprId {
        self.add(Expr::Const(Scalar::int(Elem::I32, value)))
    }

    /// A size as an `i32` expression.
    pub fn size(&mut self, size: &Size) -> ExprId {
        let mut sum = (size.constant != 0 || size.terms.is_empty()).then(|| self.int(size.constant));
        for &(dim, k) in &size.terms {
            let mut term = self.add(Expr::Dim(dim));
            if k != 1 {
                let k = self.int(k);
                term = self.add(Expr::Binary(BinOp::Mul, term, k));
            }
            sum = Some(sum.map_or(term, |sum| self.add(Expr::Binary(BinOp::Add, term, sum))));
        }
        sum.expect("a size has a constant or a term")
    }

    pub fn finish(self) -> Func {
        self.func
    }
}

impl std::ops::Deref for FuncBuilder {
    type Target = Func;
    fn deref(&self) -> &Func {
        &self.func
    }
}
