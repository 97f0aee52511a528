//! Tests that are files in the language. A line of `// ---` separates the programs in one file.
//!
//! - `errors/`: `//~ text` expects an error or warning on its own line whose rendering holds the text.
//!   Any other message fails the test.
//! - `values/`: `//= name: 1 2 3` expects an output of the second run. Inputs and weights count up from 1.
//! - `graphs/`: the printed graph is a snapshot.

use std::fs;
use std::path::{Path, PathBuf};

use tegula_lang::Options;

pub fn sources(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|end| end == "tg")).collect();
    assert!(!paths.is_empty());
    paths.sort();
    paths
}

/// Runs `test` on each program, padded so that it keeps its line numbers, and gathers its complaints.
fn each_program(folder: &str, test: impl Fn(&str) -> Vec<String>) {
    let mut complaints = Vec::new();
    for path in sources(folder) {
        let mut skipped = 0;
        for program in fs::read_to_string(&path).unwrap().split("// ---") {
            let found = test(&("\n".repeat(skipped) + program));
            complaints.extend(
                found.iter().map(|complaint| format!("{}:{}: {complaint}", path.display(), skipped + 1)),
            );
            skipped += program.matches('\n').count();
        }
    }
    assert!(complaints.is_empty(), "{}", complaints.join("\n\n"));
}

#[test]
fn errors_are_reported_on_their_lines() {
    each_program("tests/lang/errors", |text| {
        let found =
            crate::load(text).map_or_else(|errors| errors, |program| program.check(&Options::default()));
        let mut messages: Vec<String> =
            found.list.iter().map(|message| message.render(&found.sources, false)).collect();
        let mut complaints = Vec::new();
        for (at, line) in text.lines().enumerate() {
            for wanted in line.split("//~").skip(1).map(str::trim) {
                let place = format!("--> test.tg:{}:", at + 1);
                // The rendering quotes the source line, and with it the expectation.
                let says = |message: &String| {
                    message.lines().any(|line| !line.contains("//~") && line.contains(wanted))
                };
                match messages.iter().position(|message| message.contains(&place) && says(message)) {
                    Some(matched) => _ = messages.remove(matched),
                    None => complaints.push(format!("line {} lacks `{wanted}`", at + 1)),
                }
            }
        }
        complaints.into_iter().chain(messages).collect()
    });
}

#[test]
fn programs_give_their_values() {
    each_program("tests/lang/values", |text| {
        let graph = crate::graph(text);
        let outputs = crate::run(&graph, 2, |at| at as f64 + 1.0);
        let wrong = graph.outputs.iter().zip(&outputs).filter_map(|(name, output)| {
            let found = crate::numbers(output);
            let line = text.lines().find_map(|line| line.split_once(&format!("//= {name}:")));
            let wanted: Option<Vec<f64>> =
                line.map(|line| line.1.split_whitespace().map(|n| n.parse().unwrap()).collect());
            (wanted.as_ref() != Some(&found)).then(|| format!("`{name}` is {found:?}"))
        });
        wrong.collect()
    });
}

#[test]
fn graphs_match_their_snapshots() {
    for path in sources("tests/lang/graphs") {
        let graph = crate::graph(&fs::read_to_string(&path).unwrap());
        insta::with_settings!({ snapshot_path => "graphs", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(path.file_stem().unwrap().to_str().unwrap(), graph.to_string());
        });
    }
}
