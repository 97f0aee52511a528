//! What depends on the differentiated values by a path that a gradient can follow.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashSet;

use crate::analysis;
use crate::expr::{Carried, Expr};
use crate::graph::{Graph, Node, Op, ValueId};
use crate::rewrite::deep;
use crate::scalar::UnOp;

/// The values that depend on some first ones, which are among them.
#[derive(Clone, Default)]
pub struct Activity(pub(super) FxHashSet<ValueId>);

impl Activity {
    pub fn of<'a>(graph: &Graph, nodes: impl IntoIterator<Item = &'a Node>, first: &[ValueId]) -> Activity {
        let mut activity = Activity(first.iter().copied().collect());
        nodes.into_iter().for_each(|node| activity.follow(graph, node));
        activity
    }

    pub fn has(&self, value: ValueId) -> bool {
        self.0.contains(&value)
    }

    fn follow(&mut self, graph: &Graph, node: &Node) {
        let is_fed = node.inputs.iter().any(|&input| self.has(input));
        let follow_bodies = |this: &mut Self| {
            let nodes = node.op.bodies().into_iter().flat_map(|body| &body.nodes);
            nodes.for_each(|inner| deep(|| this.follow(graph, inner)));
        };
        let outputs: Vec<bool> = match &node.op {
            Op::When { then, otherwise } => {
                follow_bodies(self);
                then.results
                    .iter()
                    .zip(&otherwise.results)
                    .map(|(&a, &b)| self.has(a) || self.has(b))
                    .collect()
            }
            Op::Repeat(repeat) => loop {
                let known = self.0.len();
                for (k, &carried) in repeat.carried.iter().enumerate() {
                    if self.has(node.inputs[2 + k]) || self.has(repeat.body.results[k]) {
                        self.0.insert(carried);
                    }
                }
                follow_bodies(self);
                if self.0.len() == known {
                    break repeat.carried.iter().map(|&carried| self.has(carried)).collect();
                }
            },
            _ if !is_fed => return,
            Op::Map(map) => {
                let active = self.exprs(node);
                map.results.iter().map(|e| active[e.index()]).collect()
            }
            Op::Scan(scan) => {
                let active = self.exprs(node);
                scan.carried.iter().map(|c| active[c.init.index()] || active[c.next.index()]).collect()
            }
            Op::Scatter(scatter) => vec![self.has(node.inputs[0]) || self.exprs(node)[scatter.value.index()]],
            _ => node.outputs.iter().map(|&output| graph.values[output].ty.elem.is_real()).collect(),
        };
        self.0.extend(node.outputs.iter().zip(outputs).filter(|pair| pair.1).map(|pair| pair.0));
    }

    /// For each expression of a map, scan or scatter, whether it depends on an active value.
    pub(super) fn exprs(&self, node: &Node) -> Vec<bool> {
        let func = analysis::func(node);
        let mut carried: Vec<Carried> = Vec::new();
        if let Op::Scan(scan) = &node.op {
            carried.extend(&scan.carried);
        }
        for (_, expr) in func.iter() {
            if let Expr::Loop(repeat) = expr {
                carried.extend(&repeat.carried);
            }
        }
        let (mut active, mut vars) = (vec![false; func.len()], vec![false; func.var_count()]);
        loop {
            for (e, expr) in func.iter() {
                active[e.index()] = func.elem(e).is_real()
                    && match *expr {
                        Expr::Load { arg, .. } => self.has(node.inputs[arg as usize]),
                        Expr::Var(var) => vars[var.index()],
                        Expr::Unary(UnOp::Floor | UnOp::Ceil | UnOp::Round | UnOp::Trunc, _) => false,
                        Expr::Pick(of, n) => {
                            matches!(&func[of], Expr::Loop(l) if vars[l.carried[n as usize].var.index()])
                        }
                        _ => {
                            super::stopped(func, e).is_none()
                                && expr.operands().iter().any(|a| active[a.index()])
                        }
                    };
            }
            let waiting = carried.len();
            carried.retain(|c| {
                vars[c.var.index()] = active[c.init.index()] || active[c.next.index()];
                !vars[c.var.index()]
            });
            if carried.len() == waiting {
                return active;
            }
        }
    }
}
