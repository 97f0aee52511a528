//! Functions of several tensors, element by element, with broadcasting.

use std::cmp::Ordering;

use crate::Elem;
use crate::op::{Op, Result};
use crate::value::{Number, Value};

/// `fold` gives an element from known ones, if it can. `expression` gives the whole result.
fn combine<const N: usize>(
    op: &Op,
    elem: Elem,
    operands: [&Value; N],
    fold: impl Fn([Number; N]) -> Option<Number>,
    expression: impl FnOnce([Value; N]) -> String,
) -> Result<Value> {
    let shape =
        operands.iter().try_fold(Vec::new(), |shape, operand| op.broadcast(&shape, &operand.shape))?;
    let known = op.fold(elem, &shape, |index| {
        let numbers: Option<Vec<Number>> =
            operands.iter().map(|operand| operand.get_broadcast(index)).collect();
        fold(numbers?.try_into().ok()?)
    });
    Ok(known.unwrap_or_else(|| {
        op.whole("y", elem, &shape, expression(operands.map(|x| op.conformed(x, &shape))))
    }))
}

/// One of the operations that shapes are computed with, on known numbers.
pub fn fold(operation: &str, elem: Elem, a: Number, b: Number) -> Option<Number> {
    if let (Number::Float(a), Number::Float(b)) = (&a, &b) {
        let exact = match operation {
            "Add" => a + b,
            "Sub" => a - b,
            "Mul" => a * b,
            "Div" => a / b,
            _ => return None,
        };
        return Some(Number::Float(elem.round(exact)));
    }
    if let Some((a, b)) = a.int().zip(b.int()) {
        let wrapped = match operation {
            "Add" => a.wrapping_add(b),
            "Sub" => a.wrapping_sub(b),
            "Mul" => a.wrapping_mul(b),
            "Div" => a.checked_div(b)?,
            "Mod" if a >= 0 && b > 0 => a % b,
            "Max" => a.max(b),
            "Min" => a.min(b),
            _ => return None,
        };
        return Some(elem.wrap(wrapped).into());
    }
    let (a, b) = (a.size()?, b.size()?);
    let is_natural = a.range().0 >= 0 && b.range().0 >= 0;
    let size = match operation {
        "Add" => a + b,
        "Sub" => a - b,
        "Mul" => a * b,
        "Div" if is_natural => a / b,
        "Mod" if is_natural => a - a / b * b,
        "Max" => a.at_least(b),
        "Min" => a.at_most(b),
        _ => return None,
    };
    Number::of_size(size, elem)
}

/// ONNX's division, which rounds integers toward zero.
pub fn divided(elem: Elem, a: &str, b: &str) -> String {
    if elem.is_float() || elem.is_unsigned() { format!("{a} / {b}") } else { format!("quotient({a}, {b})") }
}

pub fn binary(op: &Op) -> Result<Value> {
    let a = op.typed(0, Elem::is_number)?;
    let (b, elem) = (op.input_like(1, &a)?, a.elem);
    let follows_dividend = op.kind() == "Mod" && op.flag("fmod", false)? && !elem.is_unsigned();
    let expression = |[a, b]: [Value; 2]| match op.kind() {
        "Add" => format!("{a} + {b}"),
        "Sub" => format!("{a} - {b}"),
        "Mul" => format!("{a} * {b}"),
        "Div" => divided(elem, &a.text, &b.text),
        _ if follows_dividend && elem.is_float() => format!("fmod({a}, {b})"),
        _ if follows_dividend => format!("{a} - quotient({a}, {b}) * {b}"),
        _ => format!("{a} % {b}"),
    };
    combine(op, elem, [&a, &b], |[a, b]| fold(op.kind(), elem, a, b), expression)
}

pub fn compare(op: &Op) -> Result<Value> {
    let a = op.typed(0, |elem| elem.is_number() || op.kind() == "Equal")?;
    let b = op.input_like(1, &a)?;
    let (sign, holds): (_, fn(Ordering) -> bool) = match op.kind() {
        "Equal" => ("==", Ordering::is_eq),
        "Less" => ("<", Ordering::is_lt),
        "LessOrEqual" => ("<=", Ordering::is_le),
        "Greater" => (">", Ordering::is_gt),
        _ => (">=", Ordering::is_ge),
    };
    let fold = |[a, b]: [Number; 2]| {
        let (lowest, highest) = match (a.int().zip(b.int()), a.size().zip(b.size())) {
            (Some((a, b)), _) => (a.cmp(&b), a.cmp(&b)),
            (_, Some((a, b))) => ((a - b).range().0.cmp(&0), (a - b).range().1.cmp(&0)),
            _ => return Some(i64::from(a.real()?.partial_cmp(&b.real()?).is_some_and(holds)).into()),
        };
        let is_settled = [lowest, Ordering::Equal.clamp(lowest, highest)].map(holds) == [holds(highest); 2];
        is_settled.then(|| i64::from(holds(highest)).into())
    };
    combine(op, Elem::Bool, [&a, &b], fold, |[a, b]| format!("{a} {sign} {b}"))
}

pub fn bitwise(op: &Op) -> Result<Value> {
    let a = op.typed(0, |elem| match op.kind() {
        "And" | "Or" | "Xor" => elem == Elem::Bool,
        "BitShift" => elem.is_unsigned(),
        _ => elem.is_int(),
    })?;
    let b = op.input_like(1, &a)?;
    let (sign, apply): (_, fn(i64, i64) -> i64) = match op.kind().trim_start_matches("Bitwise") {
        "And" => ("&", |a, b| a & b),
        "Or" => ("|", |a, b| a | b),
        "Xor" => ("^", |a, b| a ^ b),
        _ => {
            op.required("direction", op.text("direction")?)?;
            let sign = if op.choice("direction", &["LEFT", "RIGHT"])? == "LEFT" { "<<" } else { ">>" };
            let width = 8 * a.elem.bytes();
            let shifted = |[a, b]: [Value; 2]| format!("if {b} < {width} {{ {a} {sign} {b} }} else {{ 0 }}");
            return combine(op, a.elem, [&a, &b], |_| None, shifted);
        }
    };
    let fold = |[a, b]: [Number; 2]| Some(apply(a.int()?, b.int()?).into());
    combine(op, a.elem, [&a, &b], fold, |[a, b]| format!("{a} {sign} {b}"))
}

pub fn variadic(op: &Op) -> Result<Value> {
    let elem = op.typed(0, if op.kind() == "Mean" { Elem::is_float } else { Elem::is_number })?.elem;
    let operands = op.variadic()?;
    let operation = if matches!(op.kind(), "Sum" | "Mean") { "Add" } else { op.kind() };
    let expression = |[a, b]: [Value; 2]| {
        let may_be_nan = elem.is_float() && b.only().and_then(Number::real).is_none_or(f64::is_nan);
        match (operation, may_be_nan) {
            ("Add", _) => format!("{a} + {b}"),
            ("Max", true) => format!("maximum({a}, {b})"),
            ("Min", true) => format!("minimum({a}, {b})"),
            _ => format!("{}({a}, {b})", operation.to_lowercase()),
        }
    };
    let total = operands[1..].iter().try_fold(operands[0].clone(), |total, next| {
        combine(op, elem, [&total, next], |[a, b]| fold(operation, elem, a, b), expression)
    })?;
    Ok(if op.kind() == "Mean" {
        op.like("mean", &total, format!("{total} / {}", operands.len()))
    } else {
        total
    })
}

pub fn power(op: &Op) -> Result<Value> {
    let (given, exponent) = (op.typed(0, Elem::is_number)?, op.typed(1, Elem::is_number)?);
    let (base, elem) = (op.widened(&given), op.widened(&given).elem);
    let factors = exponent.only().and_then(Number::real).filter(|_| exponent.rank() <= base.rank());
    let result = match factors {
        Some(2.0) => op.like("y", &base, format!("{base} * {base}")),
        Some(3.0) => op.like("y", &base, format!("{base} * {base} * {base}")),
        _ if elem.is_float() => {
            let exponent = op.cast(&exponent, elem);
            combine(op, elem, [&base, &exponent], |_| None, |[x, n]| format!("pow({x}, {n})"))?
        }
        _ if exponent.elem.is_int() => {
            let exponent = op.cast(&exponent, Elem::I64);
            combine(op, elem, [&base, &exponent], |_| None, |[x, n]| format!("power({x}, {n})"))?
        }
        _ => {
            let [base, exponent] = [&base, &exponent].map(|x| op.cast(x, Elem::F64));
            combine(
                op,
                elem,
                [&base, &exponent],
                |_| None,
                |[x, n]| format!("{elem}(snapped(pow({x}, {n})))"),
            )?
        }
    };
    Ok(op.cast(&result, given.elem))
}

pub fn prelu(op: &Op) -> Result<Value> {
    let x = op.typed(0, Elem::is_number)?;
    let slope = op.input_like(1, &x)?;
    op.fits(&slope, &x.shape, "the slope")?;
    combine(op, x.elem, [&x, &slope], |_| None, |[x, slope]| format!("leaky_relu({x}, {slope})"))
}

pub fn select(op: &Op) -> Result<Value> {
    let (condition, a) = (op.typed(0, |elem| elem == Elem::Bool)?, op.input(1)?);
    let b = op.input_like(2, &a)?;
    let fold = |[condition, a, b]: [Number; 3]| Some(if condition.int()? != 0 { a } else { b });
    combine(op, a.elem, [&condition, &a, &b], fold, |[c, a, b]| format!("if {c} {{ {a} }} else {{ {b} }}"))
}
