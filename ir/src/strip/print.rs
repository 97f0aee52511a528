//! Routines as text, for people.

use std::fmt::{self, Debug, Display, Formatter};

use super::{Access, Address, Binary, Block, Inst, Lane, Op, Program, Reg, Routine, Stride, Type};

/// The name of a variant, in lower case.
fn name(variant: impl Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Type::Word => f.write_str("word"),
            Type::Vector(lane, lanes) => write!(f, "{}x{lanes}", name(lane)),
        }
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "[{}", self.base)?;
        if let Some((index, scale)) = self.index {
            write!(f, " + {index} * {scale}")?;
        }
        match self.offset {
            0 => f.write_str("]"),
            offset @ 1.. => write!(f, " + {offset}]"),
            offset => write!(f, " - {}]", offset.unsigned_abs()),
        }
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", name(self.mem), self.address)?;
        match self.stride {
            Stride::Const(1) => {}
            Stride::Const(stride) => write!(f, " stride {stride}")?,
            Stride::Word(stride) => write!(f, " stride {stride}")?,
        }
        self.count.map_or(Ok(()), |count| write!(f, " count {count}"))
    }
}

/// An operation that gives a value of type `ty`.
pub(super) fn op_text(op: &Op, ty: Type) -> String {
    let plain = |name: &str| format!("{name} {}", list(op.operands()));
    match *op {
        Op::Const(bits) => match ty {
            Type::Vector(Lane::F32, _) => format!("{:?} ({:#x})", f32::from_bits(bits as u32), bits as u32),
            Type::Vector(Lane::F64, _) => format!("{:?} ({bits:#x})", f64::from_bits(bits as u64)),
            Type::Vector(lane, _) if lane.is_mask() => (bits != 0).to_string(),
            _ => bits.to_string(),
        },
        Op::Word(op, ..) => plain(&name(op)),
        Op::LoadWord(mem, address) => format!("load {} {address}", name(mem)),
        Op::Splat(_) => plain("splat"),
        Op::Extract(_) => plain("extract"),
        Op::Any(_) => plain("any"),
        Op::Iota => "iota".into(),
        Op::Broadcast(_) => plain("broadcast"),
        Op::Part(a, n) => format!("part {a}, {n}"),
        Op::Load(access) => format!("load {access}"),
        Op::Columns(access) => format!("columns {access}"),
        Op::Gather { mem, base, index } => format!("gather {} {base}[{index}]", name(mem)),
        Op::Unary(op, _) => plain(&name(op)),
        Op::Binary(Binary::Shift(op), ..) => plain(&format!("shift {}", name(op))),
        Op::Binary(op, ..) => plain(&name(op)),
        Op::Shift(op, a, count) => format!("shift {} {a}, {count}", name(op)),
        Op::Fma { a, b, c, negate_product, negate_addend } => {
            let (first, second) =
                (if negate_product { "-" } else { "" }, if negate_addend { '-' } else { '+' });
            format!("fma {first}{a} * {b} {second} {c}")
        }
        Op::Compare(op, ..) => plain(&name(op)),
        Op::Select(..) => plain("select"),
        Op::Convert(_) => plain("convert"),
        Op::ConvertU(_) => plain("convertu"),
        Op::ConvertHalf(_) => plain("converthalf"),
        Op::Saturate { mem, round, .. } => {
            plain(&format!("saturate {}{}", name(mem), if round { " rounded" } else { "" }))
        }
        Op::Bitcast(_) => plain("bitcast"),
    }
}

struct Printer<'a, 'f> {
    routine: &'a Routine,
    f: &'a mut Formatter<'f>,
    depth: usize,
}

impl Printer<'_, '_> {
    fn line(&mut self, text: impl Display) -> fmt::Result {
        writeln!(self.f, "{:indent$}{text}", "", indent = 2 * self.depth)
    }

    /// What stands before an instruction with these results.
    fn results(&self, regs: &[Reg]) -> String {
        let typed = list(regs.iter().map(|&reg| format!("{reg}: {}", self.routine.types[reg])));
        if regs.is_empty() { typed } else { typed + " = " }
    }

    fn block(&mut self, block: &Block) -> fmt::Result {
        self.depth += 1;
        block.insts.iter().try_for_each(|inst| self.inst(inst))?;
        if !block.results.is_empty() {
            self.line(format_args!("yield {}", list(&block.results)))?;
        }
        self.depth -= 1;
        Ok(())
    }

    fn inst(&mut self, inst: &Inst) -> fmt::Result {
        match inst {
            Inst::Def(reg, op) => self.line(self.results(&[*reg]) + &op_text(op, self.routine.types[*reg])),
            Inst::Store(store) => {
                let verb = if store.streaming { "stream" } else { "store" };
                self.line(format_args!("{verb} {} = {}", store.access, list(&store.values)))
            }
            Inst::Prefetch(address, level) => self.line(format_args!("prefetch L{level} {address}")),
            Inst::Fence => self.line("fence"),
            Inst::Loop(l) => {
                let mut head = self.results(&l.results);
                head += &format!("for {} in {}..{} step {}", l.counter, l.start, l.end, l.step);
                if !l.params.is_empty() {
                    let carried =
                        l.params.iter().zip(&l.inits).map(|(param, init)| format!("{param} = {init}"));
                    head += &format!(" with {}", list(carried));
                }
                self.line(head + " {")?;
                self.block(&l.body)?;
                self.line(l.proceed.map_or("}".into(), |proceed| format!("}} while {proceed}")))
            }
            Inst::If(branch) => {
                self.line(format!("{}if {} {{", self.results(&branch.results), branch.condition))?;
                self.block(&branch.then)?;
                if branch.otherwise != Block::default() {
                    self.line("} else {")?;
                    self.block(&branch.otherwise)?;
                }
                self.line("}")
            }
            Inst::Call(strip, args) => self.line(format_args!("call strip{strip}({})", list(args))),
        }
    }
}

impl Display for Routine {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "({}) {{", list(&self.params))?;
        Printer { routine: self, f, depth: 0 }.block(&self.body)?;
        writeln!(f, "}}")
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "nest{}", self.nest)?;
        self.strips.iter().enumerate().try_for_each(|(index, strip)| write!(f, "strip{index}{strip}"))
    }
}
