//! What one cell of a table spells.

use tegula_ir::scalar::{Elem, Scalar};

use crate::convert::{checked_int, checked_real, is_real};

/// The element that `word` spells, with a point as the decimal mark.
pub fn parse_scalar(word: &str, elem: Elem) -> Option<Scalar> {
    let is_in_range = |value: &f64| value.is_finite() || !word.contains(char::is_numeric);
    if elem == Elem::F32 {
        // Rounding to `f64` first would round twice.
        return word.parse().ok().filter(|&value: &f32| is_in_range(&value.into())).map(Scalar::f32);
    }
    if is_real(elem) {
        return checked_real(elem, word.parse().ok().filter(is_in_range)?);
    }
    let exact = |value: &f64| value.fract() == 0.0 && value.abs() < 2f64.powi(53);
    let whole = word.parse().ok().or_else(|| word.parse().ok().filter(exact).map(|value| value as i64));
    match (elem, whole) {
        (Elem::Bool, Some(whole @ (0 | 1))) => Some(Scalar::bool(whole == 1)),
        (Elem::Bool, _) => word.to_ascii_lowercase().parse().ok().map(Scalar::bool),
        _ => checked_int(elem, whole?),
    }
}

/// The same, with either decimal mark, and with a typesetter's minus sign.
pub fn parse(cell: &str, elem: Elem) -> Option<Scalar> {
    parse_scalar(cell, elem).or_else(|| parse_scalar(&cell.replace(',', ".").replace('\u{2212}', "-"), elem))
}

/// Whether a cell is meant as a value, even a malformed or missing one.
pub fn is_value(cell: &str) -> bool {
    is_number(cell) || is_missing(cell)
}

/// Whether a cell is meant as a number or a `bool`, even a malformed one.
pub fn is_number(cell: &str) -> bool {
    cell.contains(char::is_numeric)
        && !cell.contains(|c: char| c.is_alphabetic() && c != 'e' && c != 'E')
        && !cell.starts_with(['e', 'E'])
        || cell.parse::<f64>().is_ok()
        || ["true", "false"].iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// Whether this is what programs write where they have no value.
pub fn is_missing(cell: &str) -> bool {
    ["na", "n/a", "null", "none", "-", "?"].iter().any(|word| cell.eq_ignore_ascii_case(word))
        || is_failure(cell)
}

/// Whether a cell is a measurement with words around it, such as `about 1.5` or `12 kg`.
pub fn is_annotated(cell: &str) -> bool {
    cell.starts_with(|c: char| c.is_ascii_digit())
        || cell.split_whitespace().any(|word| word.contains('.') && word.parse::<f64>().is_ok())
}

/// Whether this is how a spreadsheet, in any language, or a C library marks a value that it could not
/// compute: `#N/A`, `#DIV/0!`, `#WERT!`, `1.#INF`.
pub fn is_failure(cell: &str) -> bool {
    let Some((before, code)) = cell.split_once('#') else { return false };
    let is_code = !code.contains(|c: char| c.is_lowercase() || c.is_whitespace());
    is_code && (before.ends_with('.') || code.ends_with(['!', '?']) || code.contains('/') || code == "NV")
}

/// Whether `mark` may be separating thousands, as in `1,234`.
pub fn may_group(cell: &str, mark: char) -> bool {
    let digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    cell.trim_start_matches(['-', '+', '\u{2212}']).split_once(mark).is_some_and(|(before, after)| {
        (1..=3).contains(&before.len())
            && !before.starts_with('0')
            && after.len() == 3
            && digits(before)
            && digits(after)
    })
}
