//! Recurrent layers: a loop over time, with the input's part of every gate computed before it.

use super::layout::join;
use super::unary::activation;
use crate::Elem;
use crate::names::quoted;
use crate::op::{Op, Result};
use crate::size::Size;
use crate::value::{Value, affine, real, zero};

/// Stands for the argument in an activation's expression.
const ARGUMENT: &str = "#";

/// A node's operands, all with time before the batch.
struct Layer<'a> {
    op: &'a Op<'a>,
    x: Value,
    w: Value,
    r: Value,
    bias: Option<Value>,
    lengths: Option<Value>,
    peepholes: Option<Value>,
    /// The first hidden state and, for an LSTM, the first cell.
    initial: Vec<Option<Value>>,
    units: i64,
    gates: i64,
    clip: Option<String>,
    /// `input_forget` for an LSTM, and `linear_before_reset` for a GRU.
    is_variant: bool,
}

pub fn recurrent(op: &Op) -> Result<Vec<Value>> {
    let (gates, defaults): (_, &[&str]) = match op.kind() {
        "LSTM" => (4, &["Sigmoid", "Tanh", "Tanh"]),
        "GRU" => (3, &["Sigmoid", "Tanh"]),
        _ => (1, &["Tanh"]),
    };
    let reversed: &[bool] = match op.choice("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let is_batch_first = op.flag("layout", false)?;
    let layer = Layer::of(op, gates, reversed.len() as i64, is_batch_first)?;
    let functions = activations(op, defaults, reversed.len(), layer.x.elem)?;
    let each = reversed.iter().zip(functions.chunks(defaults.len())).enumerate();
    let passes: Vec<Vec<Value>> = each
        .map(|(direction, (&is_reversed, functions))| layer.pass(direction, is_reversed, functions))
        .collect();
    let stacked = |output: usize| {
        let axis = usize::from(output == 0);
        let with_axis =
            |own: &Value| op.reshape(own, &[&own.shape[..axis], &[1.into()], &own.shape[axis..]].concat());
        let whole = join(op, &passes.iter().map(|pass| with_axis(&pass[output])).collect::<Vec<_>>(), axis);
        if is_batch_first {
            op.transpose(&whole, if output == 0 { &[2, 0, 1, 3] } else { &[1, 0, 2] })
        } else {
            whole
        }
    };
    Ok((0..passes[0].len()).map(stacked).collect())
}

/// The expressions of each direction's functions in turn.
fn activations(op: &Op, defaults: &[&str], directions: usize, elem: Elem) -> Result<Vec<String>> {
    let count = defaults.len() * directions;
    let mut names = op
        .texts("activations")?
        .unwrap_or_else(|| defaults.repeat(directions).into_iter().map(String::from).collect());
    if op.kind() == "RNN" && names.len() == 2 {
        // The specification's own default names two, whatever the direction.
        names.truncate(count);
    }
    op.counted(&names, count, "activations")?;
    let mut alphas = op.floats("activation_alpha")?.unwrap_or_default().into_iter();
    let mut betas = op.floats("activation_beta")?.unwrap_or_default().into_iter();
    let mut parameter = |name, default: f32| {
        Ok(if name == "alpha" { alphas.next() } else { betas.next() }.unwrap_or(default.into()))
    };
    let expression = |name: &String| match activation(name, ARGUMENT, elem, &mut parameter)? {
        Some(expression) if expression.contains(' ') => Ok(format!("({expression})")),
        Some(expression) => Ok(expression),
        None => refuse!("the activation {} is not supported", quoted(name)),
    };
    names.iter().map(expression).collect()
}

impl<'a> Layer<'a> {
    fn of(op: &'a Op<'a>, gates: i64, directions: i64, is_batch_first: bool) -> Result<Layer<'a>> {
        let (given, is_lstm) = (op.typed(0, Elem::is_float)?, gates == 4);
        if given.rank() != 3 {
            refuse!("its input is {}, but needs 3 axes", given.type_name());
        }
        let turned = |x: &Value| if is_batch_first { op.transpose(x, &[1, 0, 2]) } else { x.clone() };
        let (x, w, r) = (turned(&given), op.input_like(1, &given)?, op.input_like(2, &given)?);
        let units = op.count("hidden_size", r.shape.last().and_then(Size::fixed))?;
        let (batch, [directions, rows]) = (x.shape[1].clone(), [directions, gates * units].map(Size::from));
        op.shaped(&w, &[directions.clone(), rows.clone(), x.shape[2].clone()], "W")?;
        op.shaped(&r, &[directions.clone(), rows.clone(), units.into()], "R")?;
        let optional = |at: usize, shape: &[Size], what| -> Result<Option<Value>> {
            op.optional_like(at, &x)?.map(|value| op.shaped(&value, shape, what).map(|()| value)).transpose()
        };
        let mut state = [directions.clone(), batch.clone(), units.into()];
        state.swap(0, is_batch_first.into());
        let initial = (5..6 + usize::from(is_lstm))
            .map(|at| Ok(optional(at, &state, "a first state")?.as_ref().map(turned)));
        let lengths = op.optional(4).map(|_| op.typed(4, |elem| elem == Elem::I32)).transpose()?;
        if let Some(lengths) = &lengths {
            op.shaped(lengths, &[batch], "the lengths")?;
            let holds = |at: &[String]| format!("0 <= {0} && {0} <= {1}", lengths.at(at), x.shape[0]);
            op.assert_each(&lengths.shape, "a sequence's length is out of range", holds);
        }
        Ok(Layer {
            initial: initial.collect::<Result<_>>()?,
            bias: optional(3, &[directions.clone(), rows * 2], "the bias")?,
            peepholes: if is_lstm {
                optional(7, &[directions, (3 * units).into()], "the peepholes")?
            } else {
                None
            },
            clip: op.maybe_float("clip")?.map(|clip| real(clip, x.elem)),
            is_variant: gates > 1
                && op.flag(if is_lstm { "input_forget" } else { "linear_before_reset" }, false)?,
            op,
            x,
            w,
            r,
            lengths,
            units,
            gates,
        })
    }

    /// The product of `vectors` with `count` gates of `matrix`, from gate `first` on, plus their bias.
    fn project(&self, direction: usize, vectors: &Value, matrix: &Value, first: i64, count: i64) -> Value {
        let (op, last, direction) = (self.op, vectors.rank() - 1, direction.to_string());
        let shape = [&vectors.shape[..last], &[(count * self.units).into()]].concat();
        let is_recurrent = last == 1;
        op.map(if is_recurrent { "from_h" } else { "from_x" }, vectors.elem, &shape, |index| {
            let row = |gate: i64| affine(1, &index[last], &(gate * self.units).into());
            let product = op.reduce("sum", index.len(), &matrix.shape[2..], |k| {
                let weight = matrix.at(&[direction.clone(), row(first), k[0].clone()]);
                format!("{} * {weight}", vectors.within(&[&index[..last], k].concat(), []))
            });
            let at = [direction.clone(), row(first + if is_recurrent { self.gates } else { 0 })];
            self.bias.iter().fold(product, |product, bias| format!("{product} + {}", bias.at(&at)))
        })
    }

    /// Every hidden state of one direction, its last, and for an LSTM its last cell.
    fn pass(&self, direction: usize, is_reversed: bool, functions: &[String]) -> Vec<Value> {
        let (op, elem, steps) = (self.op, self.x.elem, &self.x.shape[0]);
        let shape = [self.x.shape[1].clone(), self.units.into()];
        let from_x = self.project(direction, &self.x, &self.w, 0, self.gates);
        let start = |(initial, role): (&Option<Value>, &str)| {
            let own = |initial: &Value| {
                op.map("first", elem, &shape, |at| {
                    initial.within(&[&[direction.to_string()], at].concat(), [])
                })
            };
            op.declared("var", role, elem, &shape, &initial.as_ref().map_or_else(|| zero(elem), own).text)
        };
        let states: Vec<Value> = self.initial.iter().zip(["h", "c"]).map(start).collect();
        let all = op.declared("var", "all", elem, &[std::slice::from_ref(steps), &shape].concat(), "0");
        let step = op.name("step");
        let time = if is_reversed { affine(-1, &step, &(steps - 1)) } else { step.clone() };
        let assigned: Vec<&Value> = states.iter().chain(op.wants(0).then_some(&all)).collect();
        op.repeat(&assigned, &step, steps, || {
            let next = self.cell(direction, &from_x, &time, &states, functions);
            let if_running = |next: &Value, otherwise: &Value| match &self.lengths {
                None => next.clone(),
                Some(lengths) => op.map("kept", elem, &shape, |at| {
                    let (length, otherwise) = (lengths.within(&at[..1], []), otherwise.at_broadcast(at));
                    format!("if {time} < {length} {{ {} }} else {{ {otherwise} }}", next.at(at))
                }),
            };
            if op.wants(0) {
                op.statement(&[], format!("{all}[{time}] = {};", if_running(&next[0], &zero(elem))));
            }
            for (state, next) in states.iter().zip(&next) {
                op.statement(&[], format!("{state} = {};", if_running(next, state)));
            }
        });
        [vec![all], states].concat()
    }

    /// The states after one step.
    fn cell(
        &self,
        direction: usize,
        from_x: &Value,
        time: &str,
        states: &[Value],
        functions: &[String],
    ) -> Vec<Value> {
        let (op, h) = (self.op, &states[0]);
        let column = |at: &[String], gate: i64| affine(1, &at[1], &(gate * self.units).into());
        let part = |of: &Value, at: &[String], gate| of.at(&[at[0].clone(), column(at, gate)]);
        // A gate's activation, of its part of the input plus `rest`.
        let gate = |role: &str, number: i64, function: usize, rest: &dyn Fn(&[String]) -> String| {
            let sum = op.map(&format!("{role}_sum"), h.elem, &h.shape, |at| {
                let sum = format!(
                    "{} + {}",
                    from_x.at(&[time.to_owned(), at[0].clone(), column(at, number)]),
                    rest(at)
                );
                self.clip.iter().fold(sum, |sum, clip| format!("clamp({sum}, -{clip}, {clip})"))
            });
            op.like(role, h, functions[function].replace(ARGUMENT, &sum.text))
        };
        let resets_first = self.gates == 3 && !self.is_variant;
        let from_h = self.project(direction, h, &self.r, 0, self.gates - i64::from(resets_first));
        let plain = |role, number, function| gate(role, number, function, &|at| part(&from_h, at, number));
        match states {
            [_, c] => {
                let peeping = |role, number, cell: &Value| match &self.peepholes {
                    None => plain(role, number, 0),
                    Some(peepholes) => gate(role, number, 0, &|at| {
                        let peephole = peepholes.at(&[direction.to_string(), column(at, number)]);
                        format!("{} + {peephole} * {}", part(&from_h, at, number), cell.at(at))
                    }),
                };
                let input = peeping("input", 0, c);
                let forget =
                    if self.is_variant { format!("(1 - {input})") } else { peeping("forget", 2, c).text };
                let c = op.like("next_c", h, format!("{forget} * {c} + {input} * {}", plain("new", 3, 1)));
                let (output, squashed) = (peeping("output", 1, &c), functions[2].replace(ARGUMENT, &c.text));
                vec![op.like("next_h", h, format!("{output} * {squashed}")), c]
            }
            _ if self.gates == 3 => {
                let (update, reset) = (plain("update", 0, 0), plain("reset", 1, 0));
                let new = if resets_first {
                    let kept = op.like("kept", h, format!("{reset} * {h}"));
                    let from_kept = self.project(direction, &kept, &self.r, 2, 1);
                    gate("new", 2, 1, &|at| from_kept.at(at))
                } else {
                    gate("new", 2, 1, &|at| format!("{} * {}", reset.at(at), part(&from_h, at, 2)))
                };
                vec![op.like("next_h", h, format!("(1 - {update}) * {new} + {update} * {h}"))]
            }
            _ => vec![plain("next_h", 0, 0)],
        }
    }
}
