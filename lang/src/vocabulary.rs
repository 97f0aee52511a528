//! The language's words, for editors.

use tegula_ir::scalar::{Elem, Mode, Reducer};

use crate::elaborate::{attribute_names, builtin};
use crate::syntax::lexer::KEYWORDS;

/// Each kind of word that has a meaning of its own, with the words.
pub fn vocabulary() -> [(&'static str, Vec<&'static str>); 7] {
    [
        ("keywords", KEYWORDS.map(|keyword| keyword.0).into()),
        ("elements", Elem::ALL.map(Elem::name).into()),
        ("literals", builtin::LITERALS.map(|literal| literal.0).into()),
        ("builtins", builtin::names().collect()),
        ("reductions", Reducer::ALL.map(Reducer::name).into()),
        ("modes", Mode::ALL.map(Mode::name).into()),
        ("attributes", attribute_names().into()),
    ]
}
