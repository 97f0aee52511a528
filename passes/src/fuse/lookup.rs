//! Turns a costly function of one byte, such as a gamma curve, into a table of its 256 values.
//!
//! The table is computed by the same operations, so it gives the same bits.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tegula_ir::expr::{Expr, ExprId, Func};
use tegula_ir::graph::{Graph, Node, Op};
use tegula_ir::scalar::Elem;

use super::Story;
use crate::analysis;
use crate::rewrite::{Import, Rewriter, copy_all, rewrite};

/// A gather takes about as long as half so many instructions.
const FEWEST_OPS: u32 = 64;
const FEWEST_ELEMENTS: f64 = 16384.0;

/// What an expression depends on.
#[derive(Clone, Copy, PartialEq)]
enum Argument {
    /// Only constants and scalars.
    Nothing,
    /// Those, and this load of a `u8`.
    Byte(ExprId),
    More,
}

/// `node`, reading the tables that this puts at the end of `out`.
pub(super) fn lookup(graph: &mut Graph, node: Node, story: &mut Story, out: &mut Vec<(Node, Story)>) -> Node {
    let Op::Map(map) = &node.op else { return node };
    if analysis::points(graph, &node) < FEWEST_ELEMENTS {
        return node;
    }
    let (func, mut tables) = (&map.func, FxHashMap::default());
    for (e, byte) in candidates(func, &map.results) {
        let mut r = Rewriter::new(graph, &[256.into()], 0);
        let place = r.axes()[0];
        let from = &mut Import::new(&node, &[], &copy_all);
        from.done.insert(byte, r.add(Expr::Cast(Elem::U8, place)));
        let mut element = r.copy(from, e);
        // Narrower elements have no gather instruction.
        if func.elem(e).bytes() < 4 {
            element = r.add(Expr::Cast(Elem::I32, element));
        }
        let table = r.finish_part(&[element], &node);
        tables.insert(e, (table.outputs[0], byte));
        out.push((table, Story::default()));
    }
    if tables.is_empty() {
        return node;
    }
    story.note(format!("{}: looks up a costly function of a byte", graph.values[node.outputs[0]].name));
    rewrite(graph, &node, &|r, from, e| {
        let &(table, byte) = tables.get(&e)?;
        let byte = r.copy(from, byte);
        let element = r.load(table, None, &[byte]);
        Some(if func.elem(e).bytes() < 4 { r.add(Expr::Cast(func.elem(e), element)) } else { element })
    })
}

/// The largest expressions that are worth a table, each with its byte.
fn candidates(func: &Func, results: &[ExprId]) -> Vec<(ExprId, ExprId)> {
    // The instructions are those of the costliest chain from the byte, so that shared work counts once.
    let mut facts: Vec<(Argument, u32)> = Vec::with_capacity(func.len());
    for (e, expr) in func.iter() {
        facts.push(match expr {
            Expr::Load { index, .. } if index.is_empty() => (Argument::Nothing, 0),
            Expr::Load { .. } if func.elem(e) == Elem::U8 => (Argument::Byte(e), 0),
            Expr::Load { .. } | Expr::Var(_) | Expr::Reduce { .. } | Expr::Loop(_) => (Argument::More, 0),
            _ => {
                let operands = expr.operands().into_iter().map(|operand| facts[operand.index()]);
                match operands
                    .filter(|fact| fact.0 != Argument::Nothing)
                    .reduce(|a, b| if a.0 == b.0 { (a.0, a.1.max(b.1)) } else { (Argument::More, 0) })
                {
                    Some((argument, ops)) => (argument, ops + analysis::op_cost(func, e)),
                    None => (Argument::Nothing, 0),
                }
            }
        });
    }
    let (mut is_needed, mut found) = (vec![false; func.len()], Vec::new());
    results.iter().for_each(|result| is_needed[result.index()] = true);
    for (e, expr) in func.iter().rev() {
        let fits = func.elem(e) == Elem::F32 || func.elem(e).is_int() && func.elem(e).bytes() <= 4;
        match facts[e.index()] {
            _ if !is_needed[e.index()] => {}
            (Argument::Byte(byte), FEWEST_OPS..) if fits => found.push((e, byte)),
            _ => expr.operands().iter().for_each(|operand| is_needed[operand.index()] = true),
        }
    }
    found
}
