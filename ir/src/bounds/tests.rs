use smallvec::smallvec;

use super::*;
use crate::expr::{Expr, FuncBuilder};
use crate::scalar::{self, BinOp, BinOp::*, Elem, Scalar, UnOp};

/// A function of one axis, with the per-run dims `N <= 12` and `M <= 5`.
struct Case {
    f: FuncBuilder,
    dims: Dims,
    bounds: Bounds,
    n: Size,
    m: Size,
    i: ExprId,
}

impl Case {
    fn new(extent: impl FnOnce(&mut Dims, &Size, &Size) -> Size) -> Case {
        let (mut f, mut dims, mut bounds) = (FuncBuilder::new(1), Dims::default(), Bounds::new());
        let (n, m) = (Size::from(dims.given("N", 12)), Size::from(dims.given("M", 5)));
        let extent = extent(&mut dims, &n, &m);
        bounds.set_axis(&dims, 0, Interval::extent(&extent));
        Case { i: f.axis(0), f, dims, bounds, n, m }
    }

    fn over_n() -> Case {
        Case::new(|_, n, _| n.clone())
    }

    fn op(&mut self, op: BinOp, a: ExprId, b: ExprId) -> ExprId {
        self.f.add(Expr::Binary(op, a, b))
    }

    fn by(&mut self, op: BinOp, a: ExprId, b: impl Into<Size>) -> ExprId {
        let b = self.f.size(&b.into());
        self.op(op, a, b)
    }

    fn data(&mut self, elem: Elem) -> ExprId {
        let load = self.f.load(elem as u32, elem, None, smallvec![]);
        self.f.add(Expr::Cast(Elem::I32, load))
    }

    fn enter(&mut self, start: ExprId, end: ExprId) -> ExprId {
        let var = self.f.var(Elem::I32);
        self.bounds.enter(&self.f, &mut self.dims, Binder { var, start, end });
        self.f.add(Expr::Var(var))
    }

    fn enter_below(&mut self, end: &Size) -> ExprId {
        let (start, end) = (self.f.int(0), self.f.size(end));
        self.enter(start, end)
    }

    fn within(&mut self, e: ExprId, extent: impl Into<Size>) -> bool {
        self.bounds.within(&self.f, &mut self.dims, e, &extent.into())
    }
}

#[test]
fn an_extent_that_stops_at_zero_is_seen_through() {
    let mut c = Case::new(|dims, n, _| dims.at_least_zero(&(n.clone() + -2)));
    let (two_on, three_on) = (c.by(Add, c.i, 2), c.by(Add, c.i, 3));
    assert!(c.within(two_on, c.n.clone()));
    assert!(!c.within(three_on, c.n.clone()));
    let (two, three) = (c.f.int(2), c.f.int(3));
    assert!(c.within(two, c.n.clone()));
    assert!(!c.within(three, c.n.clone()));
}

#[test]
fn halving_rounds_the_right_way() {
    let mut c = Case::over_n();
    let half = c.by(Div, c.i, 2);
    let down = c.dims.apply(Div, &c.n, &2.into());
    let up = c.dims.apply(Shr, &(c.n.clone() + 1), &1.into());
    assert!(c.within(half, up));
    assert!(c.within(half, c.n.clone()));
    assert!(!c.within(half, down.clone()));

    let j = c.enter_below(&down);
    let even = c.by(Mul, j, 2);
    let (odd, beyond) = (c.by(Add, even, 1), c.by(Add, even, 2));
    assert!(c.within(odd, c.n.clone()));
    assert!(!c.within(beyond, c.n.clone()));
}

#[test]
fn a_binder_is_not_empty_only_inside_itself() {
    let mut c = Case::over_n();
    let any = c.data(Elem::I32);
    let natural = c.by(Max, any, 0);
    let (clamped, wrapped) = (c.by(Min, natural, c.m.clone() + -1), c.by(Rem, any, c.m.clone()));
    for e in [clamped, wrapped] {
        assert!(!c.within(e, c.m.clone()));
        c.enter_below(&c.m.clone());
        assert!(c.within(e, c.m.clone()));
        c.bounds.leave();
        assert!(!c.within(e, c.m.clone()));
    }
}

#[test]
fn binders_are_related_to_those_before_them() {
    let mut c = Case::over_n();
    let (zero, n) = (c.f.int(0), c.f.size(&c.n));
    let rest = c.op(Sub, n, c.i);
    let j = c.enter(zero, rest);
    let sum = c.op(Add, c.i, j);
    assert!(c.within(sum, c.n.clone()));
    assert!(!c.within(sum, c.n.clone() + -1));
    let end = c.by(Add, sum, 4);
    assert_eq!(c.bounds.max_length(&c.f, &mut c.dims, sum, end), 4);
}

#[test]
fn flat_positions_are_put_together_and_taken_apart() {
    let mut c = Case::over_n();
    let area = c.dims.product(&[c.m.clone(), c.n.clone()]);
    let j = c.enter_below(&c.m.clone());
    let row = c.by(Mul, c.i, c.m.clone());
    let flat = c.op(Add, row, j);
    assert!(c.within(flat, area));

    let mut c = Case::new(|dims, n, m| dims.apply(Mul, n, m));
    let (row, column) = (c.by(Div, c.i, c.m.clone()), c.by(Rem, c.i, c.m.clone()));
    assert!(c.within(row, c.n.clone()) && c.within(column, c.m.clone()));
}

#[test]
fn types_and_bit_operations_give_ranges() {
    let mut c = Case::over_n();
    let (byte, any) = (c.data(Elem::U8), c.data(Elem::I32));
    let (mixed, masked, next) = (c.by(Xor, byte, 300), c.by(And, any, 63), c.by(Add, any, 1));
    let magnitude = c.f.add(Expr::Unary(UnOp::Abs, any));
    assert!(c.within(byte, 256) && !c.within(byte, 255));
    assert!(c.within(mixed, 512) && c.within(masked, 64));
    assert!(!c.bounds.proves_le(&c.f, &mut c.dims, any, next));
    assert!(!c.within(magnitude, 1 << 32));
}

#[test]
fn a_long_chain_needs_no_stack() {
    let mut c = Case::over_n();
    let end = (0..100_000).fold(c.i, |e, step| c.by(if step % 2 == 0 { Add } else { Sub }, e, 1));
    assert!(c.within(end, c.n.clone()));
}

/// The value of each expression of a function with no loads or loops.
fn evaluate(func: &Func, dims: &[i64], vars: [i64; 2]) -> Vec<Scalar> {
    use cranelift_entity::EntityRef;
    let mut values: Vec<Scalar> = Vec::new();
    for (_, expr) in func.iter() {
        let of = |e: ExprId| values[e.index()];
        values.push(match *expr {
            Expr::Const(value) => value,
            Expr::Dim(dim) => Scalar::int(Elem::I32, dims[dim.index()]),
            Expr::Var(var) => Scalar::int(Elem::I32, vars[var.index()]),
            Expr::Unary(op, a) => scalar::unary(op, of(a)),
            Expr::Binary(op, a, b) => scalar::binary(op, of(a), of(b)),
            Expr::Select(c, a, b) => of(if of(c).bits != 0 { a } else { b }),
            Expr::Cast(to, a) => scalar::cast(to, of(a)),
            _ => unreachable!(),
        });
    }
    values
}

fn random_expr(c: &mut Case, rng: &mut fastrand::Rng, pool: &[ExprId]) -> ExprId {
    let a = pool[rng.usize(..pool.len())];
    let elem = c.f.elem(a);
    let other = if rng.bool() {
        c.f.add(Expr::Const(Scalar::int(
            elem,
            [rng.i64(-3..9), rng.i64(..), 1 << rng.u32(..63)][rng.usize(..5) % 3],
        )))
    } else {
        pool[rng.usize(..pool.len())]
    };
    let b = c.f.add(Expr::Cast(elem, other));
    let op = rng.choice([Add, Add, Sub, Sub, Mul, Mul, Div, Rem, Min, Max, And, Or, Xor, Shl, Shr]).unwrap();
    let test = c.op(rng.choice([Eq, Ne, Lt, Le]).unwrap(), a, b);
    c.f.add(match rng.u32(..10) {
        0 => Expr::Unary(rng.choice([UnOp::Neg, UnOp::Not, UnOp::Abs, UnOp::CountOnes]).unwrap(), a),
        1 => Expr::Cast(rng.choice([Elem::I64, Elem::U32, Elem::I8, Elem::U8]).unwrap(), a),
        2 => Expr::Select(test, a, b),
        _ => Expr::Binary(op, a, b),
    })
}

#[test]
fn every_claim_holds_for_every_value_of_the_dims() {
    use cranelift_entity::EntityRef;
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut extent = Size::default();
        let mut c = Case::new(|dims, n, m| {
            let other = if rng.bool() { m.clone() } else { Size::from(rng.i64(1..4)) };
            let size = dims.apply(rng.choice([Add, Sub, Div, Rem, Min, Max]).unwrap(), n, &other);
            extent = dims.at_least_zero(&size);
            extent.clone()
        });
        let mut pool = vec![c.i, c.f.size(&c.n), c.f.size(&c.m), c.f.int(0)];
        let (start, most) = (pool[rng.usize(..4)], pool[rng.usize(..3)]);
        let end = c.op(rng.choice([Add, Sub, Min]).unwrap(), most, pool[rng.usize(..4)]);
        pool.push(c.enter(start, end));
        for _ in 0..10 {
            pool.push(random_expr(&mut c, &mut rng, &pool));
        }
        let mut claims = Vec::new();
        for (e, _) in c.f.clone().iter() {
            let other = pool[rng.usize(..pool.len())];
            let (f, dims) = (&c.f, &mut c.dims);
            let ranges = (c.bounds.interval(f, dims, e), c.bounds.limits(f, dims, e));
            let proofs = (c.bounds.within(f, dims, e, &c.n), c.bounds.proves_le(f, dims, e, other));
            claims.push((e, other, ranges, proofs));
        }
        for _ in 0..60 {
            let given = [rng.i64(0..=12), rng.i64(0..=5)];
            let dims = c.dims.eval(|dim| given[dim.index()]);
            assert!(
                c.dims.iter().all(|(id, dim)| (dim.min..=dim.max).contains(&dims[id.index()])),
                "seed {seed}"
            );
            let Some(i) = rng.choice(0..extent.eval(&dims) as i32) else { continue };
            let values = evaluate(&c.f, &dims, [i.into(), 0]);
            let [start, end] = [start, end].map(|e| values[e.index()].bits as i32);
            let Some(j) = rng.choice(start..end) else { continue };
            let values = evaluate(&c.f, &dims, [i.into(), j.into()]);
            for (e, other, (interval, limits), (within, below)) in &claims {
                let value = values[e.index()].widened();
                let holds = (interval.lo.eval(&dims)..=interval.hi.eval(&dims)).contains(&value)
                    && limits.contains(Limits::exactly(value))
                    && (!within || (0..given[0]).contains(&value))
                    && (!below || value <= values[other.index()].widened());
                assert!(holds, "seed {seed}: {e} = {:?} is {value}, not in {interval:?}", c.f[*e]);
            }
        }
    }
}
