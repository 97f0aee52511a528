//! Legal names for a model's tensors. Apart from these, only the keys of weights take any of its text.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Elem;

const RESERVED: [&str; 23] = [
    "assert", "const", "dim", "else", "extern", "false", "fn", "for", "if", "import", "in", "let",
    "pipeline", "repeat", "scan", "task", "true", "var", "when", "while", "PI", "INF", "_",
];

/// A longer name keeps its end, which is the part that tells it from its neighbours.
const LONGEST: usize = 96;

fn is_in_names(c: char) -> bool {
    c == '_' || c.is_alphanumeric() && unicode_ident::is_xid_continue(c)
}

/// The name that source gives a tensor or an axis, unless another has taken it.
pub fn legal_name(name: &str) -> String {
    let words: Vec<&str> = name.split(|c| !is_in_names(c)).filter(|word| !word.is_empty()).collect();
    let mut legal = words.join("_");
    legal.drain(..legal.char_indices().nth_back(LONGEST - 1).map_or(0, |(at, _)| at));
    if !legal.starts_with(|c: char| unicode_ident::is_xid_start(c) || c == '_') {
        legal.insert(0, 't');
    }
    if RESERVED.contains(&legal.as_str()) || Elem::ALL.iter().any(|elem| elem.name() == legal) {
        legal.push('_');
    }
    legal
}

/// A model's text, as a message shows it.
pub fn quoted(text: &str) -> String {
    format!("`{}`", text.chars().take(2 * LONGEST).collect::<String>().escape_debug())
}

/// Gives out each name once.
#[derive(Clone, Default)]
pub struct Names {
    taken: FxHashSet<String>,
    /// The last number that was put after each name.
    numbers: FxHashMap<String, usize>,
}

impl Names {
    /// Takes a name as it is, if it is free.
    pub fn take(&mut self, name: &str) -> bool {
        self.taken.insert(name.to_owned())
    }

    /// Takes a name, or else that name with a number.
    pub fn fresh(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while !self.take(&name) {
            let number = self.numbers.entry(wanted.to_owned()).or_insert(1);
            *number += 1;
            name = format!("{wanted}_{number}");
        }
        name
    }
}

/// Each name in generated source, outside its strings, with its offset.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let (mut offset, mut in_string) = (0, false);
    text.split_inclusive(|c| !is_in_names(c)).filter_map(move |piece| {
        let word = piece.trim_end_matches(|c| !is_in_names(c));
        let found = (!in_string && !word.is_empty()).then_some((offset, word));
        offset += piece.len();
        in_string ^= piece.ends_with('"');
        found
    })
}

/// The names in generated source that stand for values, with their offsets.
pub fn values(text: &str) -> impl Iterator<Item = (usize, &str)> {
    words(text).filter(|&(at, word)| !text[at + word.len()..].starts_with('('))
}

/// The names of the fns and tasks that it calls.
pub fn calls(text: &str) -> impl Iterator<Item = &str> {
    words(text).filter(|&(at, word)| text[at + word.len()..].starts_with('(')).map(|word| word.1)
}

/// `text` with the names of some values replaced.
pub fn replaced(text: &str, renamed: &FxHashMap<String, String>) -> String {
    let (mut result, mut done) = (String::new(), 0);
    for (at, name) in values(text) {
        if let Some(by) = renamed.get(name) {
            result.extend([&text[done..at], by]);
            done = at + name.len();
        }
    }
    result + &text[done..]
}
