//! Registers with operators, so that an expansion reads like its formula.

use std::cell::RefCell;

use tegula_ir::scalar::Elem;
use tegula_ir::strip::{Binary, Builder, Compare, Lane, Op, Reg, Shift, Type, Unary};
use tegula_ir::target::Isa;

/// A vector register, and the builder that operations on it go to.
#[derive(Clone, Copy)]
pub struct Vector<'a> {
    builder: &'a RefCell<&'a mut Builder>,
    reg: Reg,
}

/// Runs a formula on these registers.
pub fn expand<const N: usize>(
    builder: &mut Builder,
    regs: [Reg; N],
    formula: impl for<'a> FnOnce([Vector<'a>; N]) -> Vector<'a>,
) -> Reg {
    let builder = RefCell::new(builder);
    formula(regs.map(|reg| Vector { builder: &builder, reg })).reg
}

/// A vector, or a constant that takes the type of the vector beside it: an `f64` is a value, and an
/// `i64` is bits, in float lanes too.
pub trait Operand<'a> {
    fn beside(self, other: Vector<'a>) -> Vector<'a>;
}

impl<'a> Operand<'a> for Vector<'a> {
    fn beside(self, _: Vector<'a>) -> Vector<'a> {
        self
    }
}

impl<'a> Operand<'a> for i64 {
    fn beside(self, other: Vector<'a>) -> Vector<'a> {
        other.constant(other.lane(), self)
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Vector<'a>) -> Vector<'a> {
        other.format().bits(self).beside(other)
    }
}

/// The layout of a binary float.
#[derive(Clone, Copy, PartialEq)]
pub struct Format {
    pub width: u8,
    /// The bits after the point.
    pub fraction: u8,
}

impl Format {
    pub const F16: Format = Format { width: 16, fraction: 10 };
    pub const BF16: Format = Format { width: 16, fraction: 7 };
    pub const F32: Format = Format { width: 32, fraction: 23 };
    pub const F64: Format = Format { width: 64, fraction: 52 };

    pub fn bias(self) -> i64 {
        (1 << (self.width - self.fraction - 2)) - 1
    }

    pub fn sign(self) -> i64 {
        -1 << (self.width - 1)
    }

    /// The bits of infinity, which are all those of the exponent.
    pub fn infinity(self) -> i64 {
        (2 * self.bias() + 1) << self.fraction
    }

    pub fn quiet_nan(self) -> i64 {
        self.infinity() | 1 << (self.fraction - 1)
    }

    /// Adding this to a value below a third of it rounds that to an integer, held in the sum's low bits.
    pub fn rounder(self) -> f64 {
        (3u64 << (self.fraction - 1)) as f64
    }

    /// The bits of the nearest `f32` or `f64`.
    pub fn bits(self, value: f64) -> i64 {
        if self == Format::F32 { (value as f32).to_bits().into() } else { value.to_bits() as i64 }
    }
}

impl<'a> Vector<'a> {
    fn build(self, make: impl FnOnce(&mut Builder) -> Reg) -> Self {
        Vector { reg: make(&mut self.builder.borrow_mut()), ..self }
    }

    fn lanes(self) -> u16 {
        self.builder.borrow().shape(self.reg).1
    }

    pub fn lane(self) -> Lane {
        self.builder.borrow().shape(self.reg).0
    }

    /// The float of this width.
    pub fn format(self) -> Format {
        self.by_width(Format::F32, Format::F64)
    }

    /// The first for 32-bit lanes, and the second for 64-bit lanes.
    pub fn by_width<T>(self, single: T, double: T) -> T {
        if self.lane().bits() == 32 { single } else { double }
    }

    pub fn isa(self) -> Isa {
        self.builder.borrow().isa
    }

    pub fn has_fma(self) -> bool {
        self.isa().has_fma()
    }

    /// The bits of a constant, sign-extended.
    pub fn as_const(self) -> Option<i64> {
        self.builder.borrow().as_const(self.reg)
    }

    /// The value of a float constant.
    pub fn as_float(self) -> Option<f64> {
        let bits = self.as_const()?;
        Some(self.by_width(f32::from_bits(bits as u32).into(), f64::from_bits(bits as u64)))
    }

    /// A constant of as many lanes.
    pub fn constant(self, lane: Lane, bits: i64) -> Self {
        let lanes = self.lanes();
        self.build(|b| b.constant(lane, lanes, bits))
    }

    /// A constant of this type.
    pub fn like(self, value: impl Operand<'a>) -> Self {
        value.beside(self)
    }

    pub fn unary(self, op: Unary) -> Self {
        self.build(|b| b.unary(op, self.reg))
    }

    pub fn binary(self, op: Binary, other: impl Operand<'a>) -> Self {
        let other = self.like(other);
        self.build(|b| b.binary(op, self.reg, other.reg))
    }

    pub fn shift(self, op: Shift, count: u8) -> Self {
        self.build(|b| b.shift(op, self.reg, count))
    }

    /// Keeps a NaN in `self`, and ignores one in `other`. So does `max`.
    pub fn min(self, other: impl Operand<'a>) -> Self {
        self.binary(Binary::Min, other)
    }

    pub fn max(self, other: impl Operand<'a>) -> Self {
        self.binary(Binary::Max, other)
    }

    pub fn and_not(self, other: impl Operand<'a>) -> Self {
        self.binary(Binary::AndNot, other)
    }

    pub fn compare(self, op: Compare, other: impl Operand<'a>) -> Self {
        let other = self.like(other);
        self.build(|b| b.compare(op, self.reg, other.reg))
    }

    pub fn eq(self, other: impl Operand<'a>) -> Self {
        self.compare(Compare::Eq, other)
    }

    pub fn ne(self, other: impl Operand<'a>) -> Self {
        self.compare(Compare::Ne, other)
    }

    pub fn lt(self, other: impl Operand<'a>) -> Self {
        self.compare(Compare::Lt, other)
    }

    pub fn gt(self, other: impl Operand<'a>) -> Self {
        self.like(other).lt(self)
    }

    pub fn ge(self, other: impl Operand<'a>) -> Self {
        self.like(other).compare(Compare::Le, self)
    }

    /// `then` where this mask is true.
    pub fn select(self, then: impl Operand<'a>, otherwise: Self) -> Self {
        let then = otherwise.like(then);
        self.build(|b| b.select(self.reg, then.reg, otherwise.reg))
    }

    /// `self` where the mask is true, and zero elsewhere.
    pub fn only_where(self, mask: Self) -> Self {
        mask.select(self, self.like(0))
    }

    pub fn convert(self, to: Lane) -> Self {
        self.build(|b| b.convert(to, self.reg))
    }

    /// Between `f32` and the bits of an `f16`, if the ISA does that by itself.
    pub fn convert_half(self, to: Lane) -> Option<Self> {
        let (ty, isa) = (Type::Vector(to, self.lanes()), self.builder.borrow().isa);
        isa.converts_halves().then(|| self.build(|b| b.op(ty, Op::ConvertHalf(self.reg))))
    }

    /// From `f32` to an integer element of 8 or 16 bits.
    pub fn saturate(self, to: Elem, round: bool) -> Self {
        let op = Op::Saturate { mem: super::mem(to), a: self.reg, round };
        self.build(|b| b.op(Type::Vector(Lane::I16, b.shape(self.reg).1), op))
    }

    pub fn zero_extend(self, to: Lane) -> Self {
        let ty = Type::Vector(to, self.lanes());
        match self.as_const() {
            _ if self.lane() == to => self,
            Some(bits) => self.constant(to, bits & ((1 << self.lane().bits()) - 1)),
            None => self.build(|b| b.op(ty, Op::ConvertU(self.reg))),
        }
    }

    /// A float's bits, as an integer.
    pub fn bits(self) -> Self {
        let to = self.lane().int();
        self.build(|b| b.bitcast(to, self.reg))
    }

    /// The float with an integer's bits.
    pub fn float(self) -> Self {
        let to = self.by_width(Lane::F32, Lane::F64);
        self.build(|b| b.bitcast(to, self.reg))
    }

    pub fn abs(self) -> Self {
        if self.lane().is_float() { self & !self.format().sign() } else { self.unary(Unary::Abs) }
    }

    /// A float's sign bit alone.
    pub fn sign(self) -> Self {
        self & self.format().sign()
    }

    /// `±(self * factor) ± addend`, rounded once if the ISA can, and otherwise twice.
    fn fused(self, factor: Self, addend: Self, negate_product: bool, negate_addend: bool) -> Self {
        if self.has_fma() {
            let op = Op::Fma { a: self.reg, b: factor.reg, c: addend.reg, negate_product, negate_addend };
            return self.build(|b| b.op(b.ty(self.reg), op));
        }
        match (self * factor, negate_product, negate_addend) {
            (product, true, _) => addend - product,
            (product, _, true) => product - addend,
            (product, ..) => product + addend,
        }
    }

    /// `self * factor + addend`, rounded once or twice.
    pub fn mul_add(self, factor: impl Operand<'a>, addend: impl Operand<'a>) -> Self {
        self.fused(self.like(factor), self.like(addend), false, false)
    }

    /// `self * factor - subtrahend`, rounded once or twice.
    pub fn mul_sub(self, factor: impl Operand<'a>, subtrahend: impl Operand<'a>) -> Self {
        self.fused(self.like(factor), self.like(subtrahend), false, true)
    }

    /// `self - a * b`, rounded once or twice.
    pub fn sub_product(self, a: Self, b: impl Operand<'a>) -> Self {
        a.fused(a.like(b), self, true, false)
    }

    /// Horner's rule, with the constant term first. A leading 1 saves a multiplication.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let (start, rest) = match coefficients {
            [rest @ .., next, 1.0] => (self + *next, rest),
            [rest @ .., last] => (self.like(*last), rest),
            [] => (self.like(0.0), coefficients),
        };
        rest.iter().rev().fold(start, |sum, &coefficient| sum.mul_add(self, coefficient))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<'a, T: Operand<'a>> std::ops::$name<T> for Vector<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

impl std::ops::Shl<u8> for Vector<'_> {
    type Output = Self;

    fn shl(self, count: u8) -> Self {
        self.shift(Shift::Left, count)
    }
}

/// Shifts zeros in.
impl std::ops::Shr<u8> for Vector<'_> {
    type Output = Self;

    fn shr(self, count: u8) -> Self {
        self.shift(Shift::RightU, count)
    }
}

impl std::ops::Neg for Vector<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.lane().is_float() { self ^ self.format().sign() } else { self.like(0) - self }
    }
}

impl std::ops::Not for Vector<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ -1
    }
}
