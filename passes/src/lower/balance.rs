//! Moves some float adds to the multipliers, in loops that would leave those idle.
//!
//! `a * 1 + b` has the bits of `a + b`, and recent x86 cores have units for each that work at once.

use tegula_ir::strip::{Binary, Block, Inst, Lane, Op, Reg, Routine, Type};

pub fn balance(routine: &mut Routine) {
    let mut body = std::mem::take(&mut routine.body);
    let mut ones = Vec::new();
    visit(routine, &mut body, &[], &mut ones);
    body.insts.splice(0..0, ones.into_iter().map(|one| Inst::Def(one, Op::Const(1f32.to_bits().into()))));
    routine.body = body;
}

/// Adds stay in a loop with `carried` values, since a multiplier takes longer and the next round waits.
fn visit(routine: &mut Routine, block: &mut Block, carried: &[Reg], ones: &mut Vec<Reg>) {
    let (mut adds, mut multiplies) = (Vec::new(), 0);
    for (at, inst) in block.insts.iter_mut().enumerate() {
        match inst {
            Inst::Loop(inner) => visit(routine, &mut inner.body, &inner.params, ones),
            Inst::If(branch) => [&mut branch.then, &mut branch.otherwise]
                .into_iter()
                .for_each(|arm| visit(routine, arm, carried, ones)),
            Inst::Def(reg, op) if matches!(routine.types[*reg], Type::Vector(Lane::F32, 8..)) => match op {
                Op::Binary(Binary::Add | Binary::Sub, ..) if carried.is_empty() => adds.push(at),
                Op::Binary(Binary::Mul, ..) | Op::Fma { .. } => multiplies += 1,
                _ => {}
            },
            _ => {}
        }
    }
    let moved = adds.len().saturating_sub(multiplies) / 2;
    for at in (0..moved).filter(|_| moved >= 2).map(|k| adds[k * adds.len() / moved]) {
        let Inst::Def(reg, Op::Binary(op, c, a)) = block.insts[at] else { unreachable!("it is an add") };
        let ty = routine.types[reg];
        let b = ones.iter().copied().find(|&one| routine.types[one] == ty).unwrap_or_else(|| {
            ones.push(routine.types.push(ty));
            ones[ones.len() - 1]
        });
        block.insts[at] =
            Inst::Def(reg, Op::Fma { a, b, c, negate_product: op == Binary::Sub, negate_addend: false });
    }
}
