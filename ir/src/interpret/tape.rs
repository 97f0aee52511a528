//! A function as a flat list of instructions.
//!
//! Each expression is computed once, in the scope of the innermost variable that it uses. Its value
//! lies in the register of its own number.

use cranelift_entity::EntityRef;
use smallvec::SmallVec;

use crate::expr::{Binder, Carried, Expr, ExprId, Func, VarId};
use crate::rewrite::deep;
use crate::scalar::{BinOp, Elem, Mode, Reducer, Scalar, UnOp};
use crate::size::DimId;

pub type Register = usize;

/// The first register is the result, where there is one.
pub enum Instr {
    Move(Register, Register),
    Unary(Register, UnOp, Register),
    Binary(Register, BinOp, Register, Register),
    Fma(Register, [Register; 3]),
    Select(Register, [Register; 3]),
    Cast(Register, Elem, Register),
    Load(Register, Box<Load>),
    /// Readies the reduction with this number, for terms of this type.
    Begin(usize, Reducer, Elem),
    Accumulate {
        reduction: usize,
        term: Register,
        binder: Register,
    },
    Finish(Register, usize),
    /// Starts a counter, and jumps to `exit` if its range is empty.
    Enter {
        counter: Register,
        start: Register,
        end: Register,
        exit: usize,
    },
    /// Steps a counter, and jumps to `body` unless it has reached its end.
    Step {
        counter: Register,
        end: Register,
        body: usize,
    },
    ExitUnless {
        test: Register,
        exit: usize,
    },
}

pub struct Load {
    pub arg: usize,
    pub elem: Elem,
    pub mode: Option<Mode>,
    pub index: SmallVec<[Register; 4]>,
    /// Whether it was moved out of a loop. If that loop is empty it may be out of range, and is unused.
    pub is_speculative: bool,
}

pub struct Tape {
    pub code: Vec<Instr>,
    /// Where to start: first for all the code, then for what changes with each axis, outermost first.
    pub entries: Vec<usize>,
    /// The registers before anything runs. Constants are in place.
    pub registers: Vec<Scalar>,
    pub dims: Vec<(Register, DimId)>,
    pub vars: Vec<Register>,
    pub reductions: usize,
}

impl Tape {
    /// Computes `roots` with the axes nested in `order`. A scan's `carried` values change with the
    /// innermost axis, and are set to their first values whenever another axis changes.
    pub fn new(func: &Func, roots: &[ExprId], order: &[usize], carried: &[Carried]) -> Tape {
        let roots: Vec<_> =
            roots.iter().copied().chain(carried.iter().flat_map(|c| [c.init, c.next])).collect();
        let scopes = Scopes::new(func, &roots, order, carried);
        let mut tape = Tape {
            code: Vec::new(),
            entries: Vec::new(),
            registers: vec![Scalar::i32(0); func.len() + func.var_count()],
            dims: Vec::new(),
            vars: (func.len()..).take(func.var_count()).collect(),
            reductions: 0,
        };
        for (e, expr) in func.iter() {
            if let Expr::Var(var) = expr {
                tape.vars[var.index()] = e.index();
            }
        }
        for scope in 0..=order.len() {
            tape.entries.push(tape.code.len());
            tape.scope(func, &scopes, scope);
            if scope + 1 == order.len() {
                tape.start(carried);
            }
        }
        tape
    }

    fn start(&mut self, carried: &[Carried]) {
        self.code.extend(carried.iter().map(|c| Instr::Move(self.vars[c.var.index()], c.init.index())));
    }

    fn scope(&mut self, func: &Func, scopes: &Scopes, scope: usize) {
        for &e in &scopes.members[scope] {
            let to = e.index();
            let instr = match &func[e] {
                &Expr::Const(value) => {
                    self.registers[to] = value;
                    continue;
                }
                &Expr::Dim(dim) => {
                    self.dims.push((to, dim));
                    continue;
                }
                Expr::Var(_) => continue,
                Expr::Load { arg, mode, index } => {
                    let index = index.iter().map(|e| e.index()).collect();
                    let is_speculative = !scopes.is_needed[to];
                    Instr::Load(
                        to,
                        Box::new(Load {
                            arg: *arg as usize,
                            elem: func.elem(e),
                            mode: *mode,
                            index,
                            is_speculative,
                        }),
                    )
                }
                &Expr::Unary(op, a) => Instr::Unary(to, op, a.index()),
                &Expr::Binary(op, a, b) => Instr::Binary(to, op, a.index(), b.index()),
                &Expr::Fma(a, b, c) => Instr::Fma(to, [a, b, c].map(ExprId::index)),
                &Expr::Select(c, a, b) => Instr::Select(to, [c, a, b].map(ExprId::index)),
                &Expr::Cast(elem, a) => Instr::Cast(to, elem, a.index()),
                Expr::Reduce { op, binders, term } => {
                    let reduction = self.reductions;
                    self.reductions += 1;
                    self.code.push(Instr::Begin(reduction, *op, func.elem(*term)));
                    let entered: Vec<_> =
                        binders.iter().map(|binder| self.enter(func, scopes, binder)).collect();
                    let binder = binders.first().map_or(to, |binder| self.vars[binder.var.index()]);
                    self.code.push(Instr::Accumulate { reduction, term: term.index(), binder });
                    entered.into_iter().rev().for_each(|enter| self.close(enter));
                    Instr::Finish(to, reduction)
                }
                Expr::Loop(repeat) => {
                    self.start(&repeat.carried);
                    let enter = self.enter(func, scopes, &repeat.counter);
                    let exit = self.code.len() + 2 * repeat.carried.len() + 2;
                    self.code.push(Instr::ExitUnless { test: repeat.proceed.index(), exit });
                    // One carried value may become another, so all are read before any is written.
                    let spare = self.registers.len()..;
                    self.registers.extend(repeat.carried.iter().map(|_| Scalar::i32(0)));
                    let moves = spare.zip(&repeat.carried);
                    self.code.extend(moves.clone().map(|(spare, c)| Instr::Move(spare, c.next.index())));
                    self.code.extend(moves.map(|(spare, c)| Instr::Move(self.vars[c.var.index()], spare)));
                    self.close(enter);
                    continue;
                }
                &Expr::Pick(of, n) => match &func[of] {
                    Expr::Loop(repeat) => Instr::Move(to, self.vars[repeat.carried[n as usize].var.index()]),
                    _ => unreachable!("only a loop has carried values"),
                },
            };
            self.code.push(instr);
        }
    }

    /// Opens a loop and computes its scope. Returns where it starts.
    fn enter(&mut self, func: &Func, scopes: &Scopes, binder: &Binder) -> usize {
        let (at, var) = (self.code.len(), binder.var.index());
        let (start, end) = (binder.start.index(), binder.end.index());
        self.code.push(Instr::Enter { counter: self.vars[var], start, end, exit: 0 });
        deep(|| self.scope(func, scopes, scopes.of_var[var]));
        at
    }

    fn close(&mut self, enter: usize) {
        let after = self.code.len() + 1;
        let Instr::Enter { counter, end, exit, .. } = &mut self.code[enter] else {
            unreachable!("a loop starts here")
        };
        *exit = after;
        let step = Instr::Step { counter: *counter, end: *end, body: enter + 1 };
        self.code.push(step);
    }
}

/// Scope 0 has no variable, then each axis has a scope, then each binder. Outer ones come first.
struct Scopes {
    of_var: Vec<usize>,
    members: Vec<Vec<ExprId>>,
    /// Whether an expression's value is sure to be used each time that it is computed.
    is_needed: Vec<bool>,
}

impl Scopes {
    fn new(func: &Func, roots: &[ExprId], order: &[usize], carried: &[Carried]) -> Scopes {
        let live = func.reachable(roots.iter().copied());
        let exprs = || func.iter().filter(|(e, _)| live[e.index()]);
        let mut of_var = vec![0; func.var_count()];
        order.iter().enumerate().for_each(|(depth, &axis)| of_var[VarId::axis(axis).index()] = depth + 1);
        carried.iter().for_each(|c| of_var[c.var.index()] = order.len());
        let mut count = order.len() + 1;
        for (_, expr) in exprs().rev() {
            for binder in expr.binders() {
                of_var[binder.var.index()] = count;
                count += 1;
            }
            if let Expr::Loop(repeat) = expr {
                repeat.carried.iter().for_each(|c| of_var[c.var.index()] = count - 1);
            }
        }

        let mut members = vec![Vec::new(); count];
        let mut used: Vec<SmallVec<[usize; 4]>> = vec![SmallVec::new(); func.len()];
        for (e, expr) in exprs() {
            let mut scopes: SmallVec<[usize; 4]> =
                expr.operands().iter().flat_map(|a| used[a.index()].clone()).collect();
            if let Expr::Var(var) = expr {
                scopes.push(of_var[var.index()]);
            }
            scopes.retain(|scope| expr.binders().iter().all(|binder| of_var[binder.var.index()] != *scope));
            scopes.sort_unstable();
            scopes.dedup();
            members[scopes.last().copied().unwrap_or(0)].push(e);
            used[e.index()] = scopes;
        }

        // No axis is empty when anything is computed, so their scopes count as one.
        let home = |e: ExprId| used[e.index()].last().copied().unwrap_or(0).max(order.len());
        let mut is_needed = vec![false; func.len()];
        roots.iter().for_each(|e| is_needed[e.index()] = true);
        for (e, expr) in exprs().rev() {
            let inside = expr.binders().last().map(|binder| of_var[binder.var.index()]);
            let is_sure = is_needed[e.index()];
            for a in expr.operands() {
                is_needed[a.index()] |= is_sure && home(a) == inside.unwrap_or(home(e));
            }
        }
        Scopes { of_var, members, is_needed }
    }
}
