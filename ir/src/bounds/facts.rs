//! What is assumed of the dims, and the comparison of sizes under it.

use rustc_hash::FxHashMap;

use super::linear::{Linear, System};
use crate::size::{DimId, Dims, Size};

/// Only this many of the assumptions that bear on a question are used for it, the innermost first.
const MAX_FACTS: usize = 16;

/// A list of assumptions: its last, as an index into [`Facts::facts`]. Equal lists are equal scopes.
pub type Scope = Option<u32>;

/// The assumption that a size is not negative.
#[derive(Clone, Debug)]
struct Fact {
    size: Size,
    /// The dims that it is made of, directly or not.
    dims: Vec<DimId>,
    outer: Scope,
    /// Whether this or an outer assumption is false in every run.
    is_impossible: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Facts {
    facts: Vec<Fact>,
    scope: Scope,
    extensions: FxHashMap<(Scope, Size), Scope>,
    answers: FxHashMap<(Scope, Size), bool>,
}

impl Facts {
    pub fn scope(&self) -> Scope {
        self.scope
    }

    pub fn restore(&mut self, scope: Scope) {
        self.scope = scope;
    }

    fn in_force(&self) -> impl Iterator<Item = &Fact> {
        let fact = |scope: Scope| scope.map(|at| &self.facts[at as usize]);
        std::iter::successors(fact(self.scope), move |inner| fact(inner.outer))
    }

    pub fn assumed(&self) -> impl Iterator<Item = &Size> {
        self.in_force().map(|fact| &fact.size)
    }

    pub fn assume(&mut self, dims: &Dims, size: &Size) {
        if self.le(dims, &Size::from(0), size) {
            return;
        }
        let key = (self.scope, size.clone());
        if !self.extensions.contains_key(&key) {
            let mut system = System::default();
            system.le(&0.into(), &size.into());
            system.define_dims(dims);
            let is_impossible = self.le(dims, size, &Size::from(-1));
            self.extensions.insert(key.clone(), Some(self.facts.len() as u32));
            self.facts.push(Fact {
                size: size.clone(),
                dims: system.dims().collect(),
                outer: self.scope,
                is_impossible,
            });
        }
        self.scope = self.extensions[&key];
    }

    /// Whether `a <= b` is proved.
    pub fn le(&mut self, dims: &Dims, a: &Size, b: &Size) -> bool {
        if self.in_force().next().is_some_and(|fact| fact.is_impossible) {
            return true;
        }
        let gap = b.clone() - a;
        let limits = dims.limits(&gap);
        if limits.min >= 0 || limits.max < 0 {
            return limits.min >= 0;
        }
        let key = (self.scope, gap);
        if let Some(&answer) = self.answers.get(&key) {
            return answer;
        }
        let mut system = System::default();
        system.le(&Linear::from(&key.1), &(-1).into());
        let answer = self.refute(dims, system);
        self.answers.insert(key, answer);
        answer
    }

    /// Whether a system, whose expressions are defined, contradicts the dims and the assumptions.
    pub fn refute(&self, dims: &Dims, mut system: System) -> bool {
        let mut unused: Vec<_> = self.in_force().collect();
        for _ in 0..MAX_FACTS {
            system.define_dims(dims);
            let bears = |fact: &&Fact| system.dims().any(|dim| fact.dims.contains(&dim));
            let Some(at) = unused.iter().position(bears) else { break };
            system.le(&0.into(), &(&unused.remove(at).size).into());
        }
        system.is_contradictory()
    }
}
