//! Resampling, one axis at a time. Positions and weights are computed in `f64`, once if the sizes are fixed.

use crate::Elem;
use crate::limits::MOST_EXTENT;
use crate::op::{Op, Result};
use crate::size::Size;
use crate::value::{Number, Value, real, with};

const TRANSFORMS: [&str; 7] = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

/// What becomes of one axis.
struct Stretch {
    axis: usize,
    from: Size,
    to: Size,
    /// The factor, where it is not simply `to / from`.
    scale: Option<f64>,
    /// The ends of the part that is cropped, as fractions.
    crop: Option<[String; 2]>,
}

/// How every axis is sampled.
struct Method {
    mode: &'static str,
    transform: &'static str,
    rounding: &'static str,
    cubic: f64,
    antialias: bool,
    excludes_outside: bool,
}

pub fn resize(op: &Op) -> Result<Value> {
    let (given, is_old) = (op.input(0)?, op.kind() == "Upsample" || op.opset < 11);
    let method = Method {
        mode: op.choice("mode", &["nearest", "linear", "cubic"])?,
        transform: if is_old {
            "asymmetric"
        } else {
            op.choice("coordinate_transformation_mode", &TRANSFORMS)?
        },
        rounding: match is_old {
            true => "old",
            false => {
                op.choice("nearest_mode", &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])?
            }
        },
        cubic: op.float("cubic_coeff_a", -0.75)?,
        antialias: op.flag("antialias", false)?,
        excludes_outside: op.flag("exclude_outside", false)?,
    };
    let filler = Value::scalar(Number::Float(op.float("extrapolation_value", 0.0)?), Elem::F32);
    let mut stretches = stretches(op, &given, is_old, method.transform == "tf_crop_and_resize")?;
    stretches.retain(|own| {
        own.from != own.to || own.scale.is_some_and(|scale| scale != 1.0) || own.crop.is_some()
    });

    let mut y = match given.elem {
        _ if method.mode == "nearest" || stretches.is_empty() => given.clone(),
        Elem::Bool => refuse!("it cannot interpolate values of type bool"),
        Elem::F64 | Elem::I64 | Elem::I32 | Elem::U32 => op.cast(&given, Elem::F64),
        _ => op.cast(&given, Elem::F32),
    };
    let mut cropped = Vec::new();
    for stretch in &stretches {
        if stretch.from.is(0) && !stretch.to.is(0) {
            refuse!("it cannot stretch an empty axis");
        }
        let place = op.map("place", Elem::F64, std::slice::from_ref(&stretch.to), |i| {
            stretch.place(method.transform, &i[0])
        });
        y = if method.mode == "nearest" {
            method.pick(op, &y, stretch, &place)
        } else {
            method.blend(op, &y, stretch, &place)?
        };
        if stretch.crop.is_some() {
            let test = format!("{place} >= 0 && {place} <= f64({})", &stretch.from - 1);
            cropped.push((stretch.axis, op.whole("inside", Elem::Bool, &place.shape, test)));
        }
    }
    if !cropped.is_empty() {
        let filler = op.cast(&filler, y.elem);
        y = op.map("y", y.elem, &y.shape, |index| {
            let tests: Vec<String> =
                cropped.iter().map(|(axis, inside)| inside.at(&index[*axis..=*axis])).collect();
            format!("if {} {{ {} }} else {{ {filler} }}", tests.join(" && "), y.at(index))
        });
    }
    if given.elem.is_int() && y.elem.is_float() {
        y = op.like("rounded", &y, format!("round({y})"));
    }
    Ok(op.cast(&y, given.elem))
}

fn stretches(op: &Op, x: &Value, is_old: bool, crops: bool) -> Result<Vec<Stretch>> {
    let axes = op.ints("axes")?.unwrap_or_else(|| (0..x.rank() as i64).collect());
    let axes = op.axes(&axes, x.rank())?;
    let policy = op.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    // Opset 11 has no way to leave an input out but to make it empty.
    let has = |at: usize| op.optional(at).is_some_and(|input| !Size::product(&input.shape).is(0));
    let (has_region, scales_at) = (!is_old && has(1), if is_old { 1 } else { 2 });
    let scales = match op.floats("scales")? {
        None if has(scales_at) => {
            op.typed(scales_at, Elem::is_float)?;
            Some(op.numbers(scales_at)?.iter().filter_map(Number::real).collect())
        }
        stated => stated,
    };
    let from: Vec<&Size> = axes.iter().map(|&axis| &x.shape[axis]).collect();
    let sized: Vec<(Size, Option<f64>)> = match (scales, has(3)) {
        (Some(scales), false) => {
            op.counted(&scales, axes.len(), "scales")?;
            from.iter().zip(scales).map(|(from, scale)| scaled(op, from, scale)).collect::<Result<_>>()?
        }
        (None, true) => {
            let sizes = op.extents(3)?;
            op.counted(&sizes, axes.len(), "sizes")?;
            if policy == "stretch" {
                sizes.into_iter().map(|to| (to, None)).collect()
            } else {
                in_proportion(op, &from, &sizes, policy)?
            }
        }
        _ => refuse!("it needs either scales or sizes"),
    };
    let region = (crops && has_region).then(|| op.typed(1, Elem::is_float)).transpose()?;
    region
        .iter()
        .try_for_each(|region| op.shaped(region, &[(2 * axes.len() as i64).into()], "the region"))?;
    let stretch = |(at, (to, scale)): (usize, (Size, Option<f64>))| {
        let ends = |region: &Value| [at, axes.len() + at].map(|end| format!("f64({region}[{end}])"));
        Stretch { axis: axes[at], from: from[at].clone(), to, scale, crop: region.as_ref().map(ends) }
    };
    Ok(sized.into_iter().enumerate().map(stretch).collect())
}

fn scaled(op: &Op, from: &Size, scale: f64) -> Result<(Size, Option<f64>)> {
    if !(scale > 0.0 && scale <= MOST_EXTENT as f64) {
        refuse!("a scale cannot be {scale}");
    } else if scale.fract() == 0.0 {
        return Ok((from * scale as i64, None));
    }
    Ok(((Elem::F32.round(op.fixed(from)? as f64 * scale) as i64).into(), Some(scale)))
}

/// The extents under the one scale at which they all fit within `sizes`, or all cover them.
fn in_proportion(op: &Op, from: &[&Size], sizes: &[Size], policy: &str) -> Result<Vec<(Size, Option<f64>)>> {
    let pair = |(from, to): (&&Size, &Size)| Ok((op.fixed(from)? as f64, op.fixed(to)? as f64));
    let pairs = from.iter().zip(sizes).map(pair).collect::<Result<Vec<_>>>()?;
    let choose = if policy == "not_larger" { f64::min } else { f64::max };
    let scale = pairs.iter().map(|(from, to)| to / from).fold(f64::NAN, choose);
    Ok(pairs.iter().map(|(from, _)| (((from * scale + 0.5) as i64).into(), Some(scale))).collect())
}

impl Stretch {
    /// Where in the input the result's element `i` lies.
    fn place(&self, transform: &str, i: &str) -> String {
        let Stretch { from, to, .. } = self;
        let [start, end] = self.crop.clone().unwrap_or_else(|| [0.0, 1.0].map(|end| real(end, Elem::F64)));
        // Dividing last keeps a place exact when it is halfway between two elements.
        let (shrunk, length) = match self.scale.map(|scale| real(scale, Elem::F64)) {
            Some(scale) => (format!("/ {scale}"), format!("f64({from}) * {scale}")),
            None => (format!("* f64({from}) / f64({to})"), format!("f64({to})")),
        };
        let centred = format!("(f64({i}) + 0.5) {shrunk}");
        let unless_alone = |several: String, alone: &str| match to.fixed() {
            Some(1) => alone.to_owned(),
            Some(_) => several,
            None => format!("if {to} > 1 {{ {several} }} else {{ {alone} }}"),
        };
        let (last, steps) = (format!("f64({})", from - 1), format!("({length} - 1)"));
        match transform {
            "half_pixel" => format!("{centred} - 0.5"),
            "half_pixel_symmetric" => {
                format!("f64({from}) / 2 * (1 - f64({to}) / ({length})) + {centred} - 0.5")
            }
            "pytorch_half_pixel" => unless_alone(format!("{centred} - 0.5"), "f64(0)"),
            "align_corners" => unless_alone(format!("f64({i}) * {last} / {steps}"), "f64(0)"),
            "asymmetric" => format!("f64({i}) {shrunk}"),
            "tf_half_pixel_for_nn" => centred,
            _ => unless_alone(
                format!("{start} * {last} + f64({i}) * ({end} - {start}) * {last} / {steps}"),
                &format!("({start} + {end}) / 2 * {last}"),
            ),
        }
    }

    fn factor(&self, op: &Op) -> Result<f64> {
        self.scale.map_or_else(|| Ok(op.fixed(&self.to)? as f64 / op.fixed(&self.from)? as f64), Ok)
    }
}

impl Method {
    fn pick(&self, op: &Op, x: &Value, stretch: &Stretch, place: &Value) -> Value {
        let (axis, shape) = (stretch.axis, with(&x.shape, stretch.axis, &stretch.to));
        let repeats = matches!(
            (self.transform, self.rounding),
            ("asymmetric", "floor" | "old")
                | ("half_pixel" | "pytorch_half_pixel", "round_prefer_floor" | "round_prefer_ceil")
        );
        let times =
            (&stretch.to / &stretch.from).fixed().filter(|&times| &stretch.from * times == stretch.to);
        if let Some(times @ 1..) = times.filter(|_| repeats && stretch.scale.is_none()) {
            return op.map("y", x.elem, &shape, |at| {
                x.within(&with(at, axis, format!("{} / {times}", at[axis])), [])
            });
        }
        let whole = match self.rounding {
            "round_prefer_floor" => format!("ceil({place} - 0.5)"),
            "round_prefer_ceil" => format!("floor({place} + 0.5)"),
            "old" if stretch.scale.is_some_and(|scale| scale < 1.0) => format!("ceil({place})"),
            "ceil" => format!("ceil({place})"),
            _ => format!("floor({place})"),
        };
        let nearest = op.whole("nearest", Elem::I32, &place.shape, format!("i32({whole})"));
        op.map("y", x.elem, &shape, |at| x.read("clamp", &with(at, axis, nearest.at(&at[axis..=axis]))))
    }

    fn blend(&self, op: &Op, x: &Value, stretch: &Stretch, place: &Value) -> Result<Value> {
        let Stretch { axis, from, to, .. } = stretch;
        // Against aliasing, the filter widens by as much as the axis shrinks.
        let narrowing =
            if self.antialias { stretch.factor(op)?.clamp(1.0 / MOST_EXTENT as f64, 1.0) } else { 1.0 };
        let radius = (if self.mode == "cubic" { 2.0 } else { 1.0 } / narrowing).ceil() as i64;
        let taps = [Size::from(2 * radius)];
        let first =
            op.whole("first", Elem::I32, &place.shape, format!("i32(floor({place})) - {}", radius - 1));
        let mut weights = op.map("weights", Elem::F64, &[to.clone(), taps[0].clone()], |at| {
            let source = format!("{} + {}", first.at(&at[..1]), at[1]);
            let distance = format!("(f64({source}) - {}) * {narrowing:?}", place.at(&at[..1]));
            let weight = match self.mode {
                "cubic" => format!("cubic({distance}, {})", real(self.cubic, Elem::F64)),
                _ => format!("max(1 - abs({distance}), 0)"),
            };
            match self.excludes_outside {
                true => format!("if {source} >= 0 && {source} < {from} {{ {weight} }} else {{ 0 }}"),
                false => weight,
            }
        });
        if narrowing < 1.0 || self.excludes_outside {
            let total = op.map("total", Elem::F64, &place.shape, |i| {
                op.reduce("sum", 1, &taps, |k| weights.at(&[i, k].concat()))
            });
            weights = op.map("shares", Elem::F64, &weights.shape, |at| {
                format!("{} / {}", weights.at(at), total.at(&at[..1]))
            });
        }
        let weights = op.cast(&weights, x.elem);
        Ok(op.map("y", x.elem, &with(&x.shape, *axis, to), |index| {
            let i = &index[*axis..=*axis];
            op.reduce("sum", index.len(), &taps, |k| {
                let source = with(index, *axis, format!("{} + {}", first.at(i), k[0]));
                format!("{} * {}", weights.at(&[i, k].concat()), x.read("clamp", &source))
            })
        }))
    }
}
