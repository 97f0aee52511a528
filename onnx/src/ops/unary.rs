//! Functions of one tensor, element by element.

use crate::Elem;
use crate::op::{Op, Result};
use crate::value::{Number, Value, real};

/// Those that have a built-in of the same name.
pub fn built_in(op: &Op) -> Result<Value> {
    let x = op.typed(0, Elem::is_float)?;
    let known = op.fold(x.elem, &x.shape, |index| {
        let value = x.get(index)?.real()?;
        match op.kind() {
            "Ceil" => Some(value.ceil()),
            "Floor" => Some(value.floor()),
            "Sqrt" => Some(x.elem.round(value.sqrt())),
            _ => None,
        }
        .map(Number::Float)
    });
    Ok(known.unwrap_or_else(|| op.like("y", &x, format!("{}({x})", op.kind().to_lowercase()))))
}

pub fn simple(op: &Op) -> Result<Value> {
    let x = op.typed(0, |elem| match op.kind() {
        "Not" => elem == Elem::Bool,
        "BitwiseNot" => elem.is_int(),
        "Reciprocal" => elem.is_float(),
        "Neg" => elem.is_number() && !elem.is_unsigned(),
        _ => elem.is_number(),
    })?;
    let known = op.fold(x.elem, &x.shape, |index| match (op.kind(), x.get(index)?) {
        ("Not", number) => Some((1 - number.int()?).into()),
        ("Neg", Number::Int(size)) => Number::of_size(size * -1, x.elem),
        ("Abs", Number::Int(size)) => Number::of_size(size.at_least(&size * -1), x.elem),
        _ => None,
    });
    let expression = match op.kind() {
        "Not" | "BitwiseNot" => format!("!{x}"),
        "Neg" => format!("-{x}"),
        "Abs" => format!("abs({x})"),
        "Reciprocal" => format!("1 / {x}"),
        _ if x.elem.is_unsigned() => format!("min({x}, 1)"),
        _ => format!("if {x} > 0 {{ 1 }} else if {x} < 0 {{ -1 }} else {{ {x} }}"),
    };
    Ok(known.unwrap_or_else(|| op.like("y", &x, expression)))
}

pub fn classify(op: &Op) -> Result<Value> {
    let x = op.typed(0, Elem::is_float)?;
    let test = match op.kind() {
        "IsNaN" => format!("is_nan({x})"),
        _ => match (op.flag("detect_negative", true)?, op.flag("detect_positive", true)?) {
            (true, true) => format!("abs({x}) == INF"),
            (true, false) => format!("{x} == -INF"),
            (false, true) => format!("{x} == INF"),
            (false, false) => return Ok(op.declared("let", "y", Elem::Bool, &x.shape, "false")),
        },
    };
    Ok(op.whole("y", Elem::Bool, &x.shape, test))
}

/// The activation function of this name, applied to an expression that needs no brackets around it.
/// `parameter` is asked for each attribute that the function has, with its default.
pub fn activation(
    name: &str,
    x: &str,
    elem: Elem,
    mut parameter: impl FnMut(&'static str, f32) -> Result<f64>,
) -> Result<Option<String>> {
    let mut number = |name, default| parameter(name, default).map(|value| real(value, elem));
    Ok(Some(match name {
        "Relu" | "Sigmoid" | "Softplus" | "Tanh" => format!("{}({x})", name.to_lowercase()),
        "HardSwish" => format!("hard_swish({x})"),
        "Mish" => format!("{x} * tanh(softplus({x}))"),
        "Softsign" => format!("{x} / (1 + abs({x}))"),
        "LeakyRelu" => format!("leaky_relu({x}, {})", number("alpha", 0.01)?),
        "Elu" => format!("elu({x}, {})", number("alpha", 1.0)?),
        "Celu" => format!("if {x} < 0 {{ {0} * expm1({x} / {0}) }} else {{ {x} }}", number("alpha", 1.0)?),
        "Selu" => format!("elu({x}, {}) * {}", number("alpha", 1.673_263_2)?, number("gamma", 1.050_701)?),
        "ThresholdedRelu" => format!("if {x} > {} {{ {x} }} else {{ 0 }}", number("alpha", 1.0)?),
        "HardSigmoid" => format!("clamp({} * {x} + {}, 0, 1)", number("alpha", 0.2)?, number("beta", 0.5)?),
        "Affine" => format!("{} * {x} + {}", number("alpha", 1.0)?, number("beta", 0.0)?),
        "ScaledTanh" => format!("{} * tanh({} * {x})", number("alpha", 1.0)?, number("beta", 1.0)?),
        _ => return Ok(None),
    }))
}

pub fn activate(op: &Op) -> Result<Value> {
    let x = op.typed(0, if op.kind() == "Relu" { Elem::is_number } else { Elem::is_float })?;
    let expression = match activation(op.kind(), &x.text, x.elem, |name, default| op.float(name, default))? {
        Some(expression) => expression,
        None if op.choice("approximate", &["none", "tanh"])? == "tanh" => format!("gelu_tanh({x})"),
        None => format!("gelu({x})"),
    };
    Ok(op.like("y", &x, expression))
}

pub fn cast(op: &Op) -> Result<Value> {
    // These bear only on floats of 8 bits.
    op.ignore("saturate");
    op.ignore("round_mode");
    let to = match op.kind() {
        "CastLike" => op.input(1)?.elem,
        _ => Elem::numbered(op.required("to", op.maybe_int("to")?)?)?,
    };
    Ok(op.cast(&op.input(0)?, to))
}

pub fn clip(op: &Op) -> Result<Value> {
    let x = op.typed(0, Elem::is_number)?;
    let limit = |name, at| -> Result<Option<String>> {
        match op.maybe_float(name)? {
            Some(limit) if x.elem.is_float() => Ok(Some(real(limit, x.elem))),
            Some(_) => refuse!("`{name}` is a float, but the input is {}", x.elem),
            None => op.optional_like(at, &x)?.map(|limit| Ok(op.scalar(&limit, name)?.text)).transpose(),
        }
    };
    let expression = match (limit("min", 1)?, limit("max", 2)?) {
        (Some(low), Some(high)) => format!("clamp({x}, {low}, {high})"),
        (Some(low), None) => format!("max({x}, {low})"),
        (None, Some(high)) => format!("min({x}, {high})"),
        (None, None) => return Ok(x),
    };
    Ok(op.like("y", &x, expression))
}
