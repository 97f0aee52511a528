//! Shows that linear inequalities over the integers have no solution, by Fourier–Motzkin elimination.
//! The work is capped, so the answer is "none" or "perhaps some".

use std::collections::VecDeque;
use std::ops::{Add, Mul, Sub};

use smallvec::SmallVec;

use super::Limits;
use crate::expr::ExprId;
use crate::scalar::BinOp;
use crate::size::{DimDef, DimId, Dims, Size};

const MAX_UNKNOWNS: usize = 24;
const MAX_CHOICES: usize = 6;
const MAX_ROWS: usize = 200;
/// Rows with larger numbers are dropped, so that combining two never overflows.
const MAX_MULTIPLE: i128 = 1 << 40;
const MAX_CONSTANT: i128 = 1 << 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unknown {
    Dim(DimId),
    Expr(ExprId),
}

/// A constant plus multiples of unknowns.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Linear {
    /// Sorted, with no zero multiple.
    pub terms: SmallVec<[(Unknown, i128); 2]>,
    pub constant: i128,
}

impl Linear {
    fn multiple(&self, of: Unknown) -> i128 {
        self.terms.iter().find(|term| term.0 == of).map_or(0, |term| term.1)
    }

    /// The same inequality `self >= 0` in lowest terms, unless its numbers are too large.
    fn reduced(mut self) -> Option<Linear> {
        if self.terms.iter().any(|term| term.1.unsigned_abs() > MAX_MULTIPLE as u128) {
            return None;
        }
        let gcd = self.terms.iter().fold(0, |gcd, term| crate::size::gcd(gcd, term.1.unsigned_abs() as u64));
        if gcd > 1 {
            self.terms.iter_mut().for_each(|term| term.1 /= i128::from(gcd));
            self.constant = self.constant.div_euclid(gcd.into());
        }
        (-MAX_CONSTANT..MAX_CONSTANT).contains(&self.constant).then_some(self)
    }
}

impl From<i64> for Linear {
    fn from(constant: i64) -> Linear {
        Linear { terms: SmallVec::new(), constant: constant.into() }
    }
}

impl From<Unknown> for Linear {
    fn from(unknown: Unknown) -> Linear {
        Linear { terms: SmallVec::from_slice(&[(unknown, 1)]), constant: 0 }
    }
}

impl From<&Size> for Linear {
    fn from(size: &Size) -> Linear {
        let terms = size.terms.iter().map(|&(dim, k)| (Unknown::Dim(dim), k.into())).collect();
        Linear { terms, constant: size.constant.into() }
    }
}

impl Add<&Linear> for &Linear {
    type Output = Linear;
    fn add(self, other: &Linear) -> Linear {
        let mut terms = self.terms.clone();
        for &(unknown, k) in &other.terms {
            match terms.binary_search_by_key(&unknown, |term| term.0) {
                Ok(at) => terms[at].1 += k,
                Err(at) => terms.insert(at, (unknown, k)),
            }
        }
        terms.retain(|term| term.1 != 0);
        Linear { terms, constant: self.constant + other.constant }
    }
}

impl Sub<&Linear> for &Linear {
    type Output = Linear;
    fn sub(self, other: &Linear) -> Linear {
        self + &(other * -1)
    }
}

impl Mul<i128> for &Linear {
    type Output = Linear;
    fn mul(self, factor: i128) -> Linear {
        let terms = self.terms.iter().filter(|_| factor != 0).map(|&(unknown, k)| (unknown, k * factor));
        Linear { terms: terms.collect(), constant: self.constant * factor }
    }
}

/// Inequalities that all hold, and pairs of which at least one does.
#[derive(Debug, Default)]
pub struct System {
    rows: Vec<Linear>,
    choices: Vec<[Linear; 2]>,
    unknowns: Vec<Unknown>,
    undefined: VecDeque<Unknown>,
}

impl System {
    /// States `a <= b`.
    pub fn le(&mut self, a: &Linear, b: &Linear) {
        let row = b - a;
        self.meet(&row);
        self.rows.extend(row.reduced());
    }

    pub fn between(&mut self, value: &Linear, limits: Limits) {
        self.le(&limits.min.into(), value);
        self.le(value, &limits.max.into());
    }

    /// States that one of two values is not negative.
    fn either(&mut self, a: Linear, b: Linear) {
        if let (Some(a), Some(b), true) = (a.reduced(), b.reduced(), self.choices.len() < MAX_CHOICES) {
            self.choices.push([a, b]);
        }
    }

    fn meet(&mut self, row: &Linear) {
        for &(unknown, _) in &row.terms {
            if self.unknowns.len() < MAX_UNKNOWNS && !self.unknowns.contains(&unknown) {
                self.unknowns.push(unknown);
                self.undefined.push_back(unknown);
            }
        }
    }

    /// States what each dim that has come up is, and returns the next expression that has come up.
    pub fn define_dims(&mut self, dims: &Dims) -> Option<ExprId> {
        loop {
            let dim = match self.undefined.pop_front()? {
                Unknown::Dim(dim) => dim,
                Unknown::Expr(e) => return Some(e),
            };
            let value = Linear::from(Unknown::Dim(dim));
            self.between(&value, Limits { min: dims[dim].min, max: dims[dim].max });
            if let DimDef::Derived(op, a, b) = &dims[dim].def {
                self.define(&value, *op, (&a.into(), dims.limits(a)), (&b.into(), dims.limits(b)));
            }
        }
    }

    /// States what follows linearly from `value` being an operation that does not wrap.
    pub fn define(&mut self, value: &Linear, op: BinOp, a: (&Linear, Limits), b: (&Linear, Limits)) {
        let ((a, a_limits), (b, b_limits)) = (a, b);
        let is_small = |limits| Limits { min: -(1 << 32), max: 1 << 32 }.contains(limits);
        match (op, b_limits.as_const()) {
            (BinOp::Min | BinOp::Max, _) => {
                let sign = if op == BinOp::Max { 1 } else { -1 };
                let (value, a, b) = (value * sign, a * sign, b * sign);
                self.le(&a, &value);
                self.le(&b, &value);
                self.either(&a - &value, &b - &value);
            }
            (BinOp::Div, Some(divisor @ 1..)) => {
                self.between(&(a - &(value * divisor.into())), Limits { min: 0, max: divisor - 1 });
            }
            (BinOp::Div | BinOp::Rem | BinOp::And, _) if a_limits.min >= 0 && b_limits.min >= 0 => {
                self.le(value, a);
                if op != BinOp::Div {
                    self.le(value, b);
                }
                if op == BinOp::Rem {
                    self.either(&(b - value) - &1.into(), b * -1);
                }
            }
            // McCormick's envelope: `(a - p) * (b - q)` has a known sign at each corner `(p, q)`.
            (BinOp::Mul, _) if is_small(a_limits) && is_small(b_limits) => {
                let (a0, a1, b0, b1) = (a_limits.min, a_limits.max, b_limits.min, b_limits.max);
                for (p, q, sign) in [(a0, b0, 1), (a1, b1, 1), (a0, b1, -1), (a1, b0, -1)] {
                    let plane = &(a * q.into()) + &(&(b - &q.into()) * p.into());
                    self.le(&(&plane * sign), &(value * sign));
                }
            }
            _ => {}
        }
    }

    /// The dims that have come up.
    pub fn dims(&self) -> impl Iterator<Item = DimId> {
        self.unknowns
            .iter()
            .filter_map(|unknown| if let Unknown::Dim(dim) = unknown { Some(*dim) } else { None })
    }

    /// Whether it is shown to have no solution.
    pub fn is_contradictory(&self) -> bool {
        refute_choices(&self.rows, &self.choices)
    }
}

fn refute_choices(rows: &[Linear], choices: &[[Linear; 2]]) -> bool {
    refute(rows.to_vec())
        || choices.split_first().is_some_and(|(choice, others)| {
            choice.iter().all(|row| refute_choices(&[rows, std::slice::from_ref(row)].concat(), others))
        })
}

fn refute(mut rows: Vec<Linear>) -> bool {
    loop {
        if rows.iter().any(|row| row.terms.is_empty() && row.constant < 0) {
            return true;
        }
        // Of rows with the same terms, the first after sorting implies the others.
        rows.retain(|row| !row.terms.is_empty());
        rows.sort_unstable();
        rows.dedup_by(|later, earlier| later.terms == earlier.terms);
        let Some(unknown) = cheapest(&rows).filter(|_| rows.len() <= MAX_ROWS) else { return false };
        let (bounds, mut rest): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| row.multiple(unknown) != 0);
        let (lower, upper): (Vec<_>, Vec<_>) = bounds.into_iter().partition(|row| row.multiple(unknown) > 0);
        for low in &lower {
            let combine = |high: &Linear| &(low * -high.multiple(unknown)) + &(high * low.multiple(unknown));
            rest.extend(upper.iter().filter_map(|high| combine(high).reduced()));
        }
        rows = rest;
    }
}

/// The unknown to eliminate next. One whose multiples are all ±1 comes first, as that step is exact
/// over the integers; then the one that makes the fewest rows.
fn cheapest(rows: &[Linear]) -> Option<Unknown> {
    let mut uses: Vec<_> = rows.iter().flat_map(|row| row.terms.iter().copied()).collect();
    uses.sort_unstable();
    let cost = |uses: &&[(Unknown, i128)]| {
        let lower = uses.iter().filter(|term| term.1 > 0).count();
        (uses.iter().any(|term| term.1.abs() > 1), lower * (uses.len() - lower))
    };
    uses.chunk_by(|a, b| a.0 == b.0).min_by_key(cost).map(|uses| uses[0].0)
}
