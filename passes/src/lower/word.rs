//! Integer expressions in general registers: subscripts, ranges and tests that all lanes share.

use cranelift_entity::EntityRef;
use tegula_ir::bounds::Limits;
use tegula_ir::expr::{Expr, ExprId};
use tegula_ir::scalar::{BinOp, Elem, UnOp};
use tegula_ir::strip::{Builder, Op, Reg, Type, WordOp};

use super::context::{Context, Value};
use super::linear::Linear;
use crate::rewrite::deep;

/// `then` if `condition` is 1, and `otherwise` if it is 0.
pub fn choose(b: &mut Builder, condition: Reg, then: Reg, otherwise: Reg) -> Reg {
    if let Some(known) = b.as_const(condition) {
        return if known == 1 { then } else { otherwise };
    }
    let difference = b.word_op(WordOp::Sub, then, otherwise);
    let chosen = b.word_op(WordOp::Mul, difference, condition);
    b.word_op(WordOp::Add, otherwise, chosen)
}

impl Context<'_> {
    /// An integer or `bool` that is the same in every lane.
    pub fn word(&mut self, e: ExprId, row: usize) -> Reg {
        self.index(e, row).expect("it does not vary").word(&mut self.b)
    }

    /// An integer or `bool` that steps evenly from lane to lane, or not at all.
    pub fn index(&mut self, e: ExprId, row: usize) -> Option<Linear> {
        let e = self.frame.view.alias(e);
        self.native_index(e, row).or_else(|| {
            let value = (!self.varies(e)).then(|| self.value(e, row))?;
            let elem = self.func.elem(e);
            let word =
                self.b.op(Type::Word, if elem == Elem::Bool { Op::Any(value) } else { Op::Extract(value) });
            let word = if elem.is_int() && !elem.is_signed_int() { self.wrap(elem, word) } else { word };
            Some(Linear::of(&self.b, word))
        })
    }

    /// The same, if its own operation can be done on words.
    pub fn native_index(&mut self, e: ExprId, row: usize) -> Option<Linear> {
        let key = self.key(e, row);
        if let Some(known) = self.scopes.iter().rev().find_map(|scope| scope.indices.get(&key)) {
            return known.clone();
        }
        let mut index = deep(|| {
            self.sum(e, row).or_else(|| {
                let word =
                    (!self.varies(e) || self.is_of_phase(e, row)).then(|| self.operation(e, row))??;
                Some(Linear::of(&self.b, word))
            })
        });
        if let Some(index) = index.as_mut().filter(|_| self.frame.lanes == 1) {
            index.lane = 0;
        }
        self.scopes.last_mut().expect("the strip's own scope").indices.insert(key, index.clone());
        index
    }

    /// Whether `e` is worked out from values that the lanes share, although they use the vector axis.
    fn is_of_phase(&mut self, e: ExprId, row: usize) -> bool {
        let operands = self.func[e].operands();
        self.stage.strategy.phases.is_some()
            && self.plain[e.index()]
            && operands.into_iter().all(|a| self.index(a, row).is_some_and(|index| index.lane == 0))
    }

    fn may_wrap(&self, e: ExprId) -> bool {
        self.limits(e) == Limits::of(self.func.elem(e))
    }

    fn sum(&mut self, e: ExprId, row: usize) -> Option<Linear> {
        if let Some(truth) = self.frame.view.truth(e) {
            return Some(Linear::default().plus(truth.into()));
        }
        match self.func[e] {
            Expr::Const(value) => Some(Linear::default().plus(value.as_int().unwrap_or(value.bits as i64))),
            Expr::Dim(dim) => Some(self.size(&dim.into())),
            Expr::Var(var) => match self.var(var, row) {
                Value::Index(index) => Some(index.clone()),
                Value::Vector(_) => None,
            },
            _ if self.func.elem(e) != Elem::I32 || self.may_wrap(e) => None,
            Expr::Unary(UnOp::Neg, a) => Some(self.index(a, row)?.times(-1)),
            Expr::Binary(BinOp::Add, a, b) => Some(self.index(a, row)?.add(&self.index(b, row)?, 1)),
            Expr::Binary(BinOp::Sub, a, b) => Some(self.index(a, row)?.add(&self.index(b, row)?, -1)),
            Expr::Binary(BinOp::Mul, a, b) => {
                self.func.as_int(b).and_then(|by| Some(self.index(a, row)?.times(by)))
            }
            Expr::Binary(op @ (BinOp::Div | BinOp::Rem), a, b) if self.varies(e) => {
                let by = self.func.as_int(b).filter(|&by| by > 0)?;
                let (quotient, remainder) = self.index(a, row)?.divided(&mut self.b, by)?;
                Some(if op == BinOp::Div { quotient } else { remainder })
            }
            _ => None,
        }
    }

    /// A word's low bits, extended as the type says.
    fn wrap(&mut self, elem: Elem, word: Reg) -> Reg {
        let spare = 64 - 8 * elem.bytes() as i64;
        if elem.is_signed_int() {
            let high = self.b.word_imm(WordOp::Shl, word, spare);
            self.b.word_imm(WordOp::Sar, high, spare)
        } else {
            self.b.word_imm(WordOp::And, word, Limits::of(elem).max)
        }
    }

    fn operation(&mut self, e: ExprId, row: usize) -> Option<Reg> {
        let elem = self.func.elem(e);
        let is_whole = |e: ExprId| self.func.elem(e).is_int() || self.func.elem(e) == Elem::Bool;
        let word = match self.func[e] {
            Expr::Load { arg, ref index, .. } => return Some(self.load_word(arg, index, row)),
            ref expr if !expr.operands().into_iter().all(is_whole) => return None,
            Expr::Select(c, a, b) => {
                let [c, a, b] = [c, a, b].map(|e| self.word(e, row));
                return Some(choose(&mut self.b, c, a, b));
            }
            Expr::Cast(to, a) if to.is_int() => self.word(a, row),
            Expr::Unary(UnOp::Not, a) if elem == Elem::Bool => {
                let a = self.word(a, row);
                self.b.word_imm(WordOp::Xor, a, 1)
            }
            Expr::Binary(op, a, b) => self.binary(op, a, b, row)?,
            _ => return None,
        };
        let keeps_range = matches!(
            self.func[e],
            Expr::Binary(BinOp::Min | BinOp::Max | BinOp::And | BinOp::Or | BinOp::Xor, ..)
        ) || matches!(self.func[e], Expr::Cast(_, a) if Limits::of(elem).contains(self.limits(a)));
        let is_cast = matches!(self.func[e], Expr::Cast(..) | Expr::Binary(BinOp::Shl, ..));
        Some(if elem.is_int() && !keeps_range && (is_cast || self.may_wrap(e)) {
            self.wrap(elem, word)
        } else {
            word
        })
    }

    fn binary(&mut self, op: BinOp, a: ExprId, b: ExprId, row: usize) -> Option<Reg> {
        let least = self.limits(b).min;
        let bits = 8 * self.func.elem(a).bytes() as i64;
        let direct = match op {
            BinOp::Add => WordOp::Add,
            BinOp::Sub => WordOp::Sub,
            BinOp::Mul => WordOp::Mul,
            BinOp::Min => WordOp::Min,
            BinOp::Max => WordOp::Max,
            BinOp::And => WordOp::And,
            BinOp::Or => WordOp::Or,
            BinOp::Xor => WordOp::Xor,
            BinOp::Shl => WordOp::Shl,
            BinOp::Shr => WordOp::Sar,
            BinOp::Lt | BinOp::Le => WordOp::Lt,
            BinOp::Eq | BinOp::Ne => WordOp::Eq,
            BinOp::Div | BinOp::Rem if least >= 0 => WordOp::Div,
            _ => return None,
        };
        let (x, y) = (self.word(a, row), self.word(b, row));
        let b = &mut self.b;
        Some(match op {
            BinOp::Le | BinOp::Ne => {
                let opposite = b.word_op(direct, y, x);
                b.word_imm(WordOp::Xor, opposite, 1)
            }
            BinOp::Shl | BinOp::Shr => {
                let count = b.word_imm(WordOp::And, y, bits - 1);
                b.word_op(direct, x, count)
            }
            BinOp::Div | BinOp::Rem => {
                let divisor = b.word_imm(WordOp::Max, y, 1);
                let mut result = b.word_op(WordOp::Div, x, divisor);
                if op == BinOp::Rem {
                    let whole = b.word_op(WordOp::Mul, result, divisor);
                    result = b.word_op(WordOp::Sub, x, whole);
                }
                let is_defined = if least > 0 { b.word(1) } else { b.word_imm(WordOp::Min, y, 1) };
                b.word_op(WordOp::Mul, result, is_defined)
            }
            _ => b.word_op(direct, x, y),
        })
    }
}
