//! Makes a failing program small, one step at a time, for as long as it fails in the same way.

use super::case::Case;
use super::compare::Failure;
use crate::paths::Path;

/// The most candidates that are tried for one failure.
const MOST_TRIES: usize = 2000;

pub fn shrink(
    case: Case,
    failure: Failure,
    compare: impl Fn(&Case, &[Path]) -> Result<(), Failure>,
) -> (Case, Failure) {
    let (mut best, mut tries) = ((case, failure), 0);
    loop {
        let before = best.0.to_string();
        for candidates in [fewer_outputs, fewer_statements, smaller_dims, shorter_expressions] {
            // A step that works leaves another candidate in its place, so the position stays.
            let (mut list, mut at) = (candidates(&best.0), 0);
            while at < list.len() && tries < MOST_TRIES {
                let candidate = tidied(list[at].clone());
                tries += 1;
                match compare(&candidate, best.1.path.as_slice()) {
                    Err(failure) if (failure.path, &failure.kind) == (best.1.path, &best.1.kind) => {
                        list = candidates(&candidate);
                        best = (candidate, failure);
                    }
                    _ => at += 1,
                }
            }
        }
        if best.0.to_string() == before {
            return best;
        }
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
}

/// Without the items, inputs and dims that nothing mentions.
fn tidied(mut case: Case) -> Case {
    loop {
        let text = case.to_string();
        let is_used = |name: &str| words(&text).filter(|&word| word == name).count() > 1;
        case.items.retain(|item| words(item).find(|word| word.contains('_')).is_none_or(is_used));
        let inputs = case.inputs.clone();
        let sets_dim = |name: &str| {
            let first = |dim: &str| {
                inputs.iter().find(|input| input.ty.ends_with(&format!("[{dim}]"))).map(|input| &input.name)
            };
            let is_needed = |dim: &str| words(&text).filter(|&word| word == dim).count() > 2;
            case.dims.iter().any(|dim| {
                dim.is_per_run && is_needed(&dim.name) && first(&dim.name).is_some_and(|first| first == name)
            })
        };
        case.inputs =
            inputs.iter().filter(|input| is_used(&input.name) || sets_dim(&input.name)).cloned().collect();
        case.dims.retain(|dim| is_used(&dim.name));
        if case.to_string() == text {
            return case;
        }
    }
}

/// Ends the program at each definition, or keeps one of its outputs.
fn fewer_outputs(case: &Case) -> Vec<Case> {
    let mut candidates = Vec::new();
    for (at, line) in case.lines.iter().enumerate().take(case.lines.len().saturating_sub(1)) {
        let lines = case.lines[..=at].to_vec();
        candidates.extend(line.defines.iter().map(|port| Case {
            lines: lines.clone(),
            outputs: vec![port.clone()],
            ..case.clone()
        }));
    }
    for at in (0..case.outputs.len()).filter(|_| case.outputs.len() > 1) {
        let mut candidate = case.clone();
        candidate.outputs.remove(at);
        candidates.push(candidate);
    }
    candidates
}

/// Takes a statement away, with inputs in place of what it defines, or a line from inside one.
fn fewer_statements(case: &Case) -> Vec<Case> {
    let mut candidates = Vec::new();
    for at in (0..case.lines.len()).rev() {
        let mut candidate = case.clone();
        let line = candidate.lines.remove(at);
        candidate.inputs.extend(line.defines);
        candidates.push(candidate);
    }
    candidates.extend(rewritten(case, |text| {
        let lines: Vec<_> = text.lines().collect();
        let inner = (1..lines.len()).filter(|&at| lines[at].ends_with(';'));
        inner.map(|at| [&lines[..at], &lines[at + 1..]].concat().join("\n")).collect()
    }));
    candidates
}

fn smaller_dims(case: &Case) -> Vec<Case> {
    let mut candidates = Vec::new();
    for (at, dim) in case.dims.iter().enumerate() {
        let smaller =
            [1, 2, dim.value / 2, dim.value.saturating_sub(1)].into_iter().filter(|&value| value < dim.value);
        let fixed = dim.is_per_run.then_some((dim.value, false));
        for (value, is_per_run) in fixed.into_iter().chain(smaller.map(|value| (value, dim.is_per_run))) {
            let mut candidate = case.clone();
            (candidate.dims[at].value, candidate.dims[at].is_per_run) = (value, is_per_run);
            candidates.push(candidate);
        }
    }
    candidates
}

/// Puts one of its own parts in the place of a bracketed expression, a call or a read.
fn shorter_expressions(case: &Case) -> Vec<Case> {
    rewritten(case, |text| {
        let groups = groups(text);
        let mut texts = Vec::new();
        for outer in &groups {
            let inside = groups.iter().filter(|inner| outer.start < inner.start && inner.end < outer.end);
            let parts = inside.take(6).map(|inner| &text[inner.clone()]);
            let constant = (outer.len() > 12).then_some("1");
            texts.extend(
                constant
                    .into_iter()
                    .chain(parts)
                    .map(|part| [&text[..outer.start], part, &text[outer.end..]].concat()),
            );
        }
        texts
    })
}

/// Each pair of brackets with the name or the reducer before it, the outermost first.
fn groups(text: &str) -> Vec<std::ops::Range<usize>> {
    let (mut open, mut groups) = (Vec::new(), Vec::<std::ops::Range<usize>>::new());
    for (at, c) in text.char_indices() {
        if c == '(' || c == '[' {
            let name =
                text[..at].trim_end_matches(|c: char| c.is_alphanumeric() || c == '_' || c == '.').len();
            open.push(groups.pop_if(|binders| binders.end == at).map_or(name, |binders| binders.start));
        } else if c == ')' || c == ']' {
            groups.extend(open.pop().map(|start| start..at + 1));
        }
    }
    groups.sort_by_key(|group| group.start);
    groups
}

fn rewritten(case: &Case, variants: impl Fn(&str) -> Vec<String>) -> Vec<Case> {
    let mut candidates = Vec::new();
    for at in 0..case.lines.len() + case.items.len() {
        let line = |case: &mut Case, text: Option<String>| {
            let place = match at.checked_sub(case.lines.len()) {
                Some(item) => &mut case.items[item],
                None => &mut case.lines[at].text,
            };
            std::mem::replace(place, text.unwrap_or_default())
        };
        for text in variants(&line(&mut case.clone(), None)) {
            let mut candidate = case.clone();
            line(&mut candidate, Some(text));
            candidates.push(candidate);
        }
    }
    candidates
}
