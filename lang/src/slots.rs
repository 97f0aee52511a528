//! Names in nested scopes.

use std::ops::{Index, IndexMut};

use cranelift_entity::EntityRef;
use tegula_ir::graph::Span;

use crate::syntax::ast::{Ast, Name, Symbol};

/// A stack of bindings, in which a later one of a name hides the earlier until it is popped.
pub struct Slots<T> {
    slots: Vec<Slot<T>>,
    latest: Vec<Option<u32>>,
}

struct Slot<T> {
    name: Name,
    hidden: Option<u32>,
    binding: T,
}

impl<T> Slots<T> {
    pub fn new(ast: &Ast) -> Slots<T> {
        Slots { slots: Vec::new(), latest: vec![None; ast.symbol_count()] }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn push(&mut self, name: Name, binding: T) {
        let hidden = self.latest[name.symbol.index()].replace(self.slots.len() as u32);
        self.slots.push(Slot { name, hidden, binding });
    }

    /// Removes the last binding, unless only `len` are left.
    pub fn pop_above(&mut self, len: usize) -> Option<T> {
        if self.slots.len() <= len {
            return None;
        }
        let slot = self.slots.pop()?;
        self.latest[slot.name.symbol.index()] = slot.hidden;
        Some(slot.binding)
    }

    /// The position of a name's latest binding, if that is `first` or later.
    pub fn find(&self, symbol: Symbol, first: usize) -> Option<usize> {
        self.latest[symbol.index()].map(|at| at as usize).filter(|&at| at >= first)
    }

    /// Where the name at a position was defined.
    pub fn span(&self, at: usize) -> Span {
        self.slots[at].name.span
    }

    pub fn symbols(&self, first: usize) -> impl Iterator<Item = Symbol> {
        self.slots[first..].iter().map(|slot| slot.name.symbol)
    }
}

impl<T> Index<usize> for Slots<T> {
    type Output = T;
    fn index(&self, at: usize) -> &T {
        &self.slots[at].binding
    }
}

impl<T> IndexMut<usize> for Slots<T> {
    fn index_mut(&mut self, at: usize) -> &mut T {
        &mut self.slots[at].binding
    }
}
