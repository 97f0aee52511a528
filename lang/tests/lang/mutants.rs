//! Programs with small mistakes in them. Each must be refused with a message, or be sound.

use std::fs;

use tegula_ir::interpret::Error;
use tegula_lang::Options;

use crate::files::sources;

/// Words, and single characters of anything else, with the comments left out.
fn pieces(program: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    for mut rest in program.lines().filter_map(|line| line.split("//").next()) {
        while let Some(first) = rest.chars().next() {
            let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
            let piece;
            (piece, rest) = rest.split_at(word.max(first.len_utf8()));
            pieces.push(piece);
        }
        pieces.push("\n");
    }
    pieces
}

#[test]
fn a_mutant_is_refused_or_stays_in_bounds() {
    const NUMBERS: [&str; 7] = ["0", "1", "2", "3", "5", "-1", "0.5"];
    const MARKS: [&str; 12] = ["+", "-", "*", "/", "%", "<", ">>", "&", "|", ",", "=", "&&"];
    let rounds = std::env::var("TG_MUTANTS").map_or(60, |rounds| rounds.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(2);
    let (mut refused, mut accepted) = (0, 0);
    for path in sources("tests/lang/values") {
        for program in fs::read_to_string(&path).unwrap().split("// ---") {
            let original = pieces(program);
            let words: Vec<_> =
                original.iter().copied().filter(|piece| piece.starts_with(char::is_alphabetic)).collect();
            let short: Vec<_> = words.iter().copied().filter(|word| word.len() == 1).collect();
            let places: Vec<_> = (0..original.len()).filter(|&at| !original[at].trim().is_empty()).collect();
            for _ in 0..rounds {
                let (mut mutant, at) = (original.clone(), places[random.usize(..places.len())]);
                let choices: &[&str] = match original[at] {
                    piece if piece.starts_with(char::is_numeric) && random.bool() => &NUMBERS,
                    piece if MARKS.contains(&piece) => &MARKS,
                    piece if piece.len() == 1 && piece.starts_with(char::is_alphanumeric) => &short,
                    _ => &words,
                };
                mutant[at] = choices[random.usize(..choices.len())];
                let text = mutant.concat();
                match crate::load(&text).and_then(|program| program.elaborate(&Options::default())) {
                    Ok((graph, _)) => {
                        graph.verify().unwrap_or_else(|fault| panic!("{fault}\n{text}"));
                        let outcome = crate::try_run(&graph, 1, |at| (at * 7 % 11) as f64 - 3.0);
                        assert!(matches!(outcome, Ok(_) | Err(Error::Assert { .. })), "{outcome:?}\n{text}");
                        accepted += 1;
                    }
                    Err(errors) => {
                        assert!(errors.has_errors() && errors.to_string().starts_with("error"), "{text}");
                        refused += 1;
                    }
                }
            }
        }
    }
    assert!(accepted * 20 > refused && refused > accepted, "{accepted} accepted, {refused} refused");
}
