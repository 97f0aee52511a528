//! The manual is true. "The manual" in `docs/architecture.md` says what is done with each kind of block.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use crate::{Done, Folder, repository};

/// The files in and below a folder of the repository, apart from what Cargo builds.
fn files(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let entries = entries.filter(|path| !path.ends_with("target"));
    entries.flat_map(|path| if path.is_dir() { files(path) } else { vec![path] }).collect()
}

/// The path and the text of each file in these folders that has this extension.
fn texts(folders: &[&str], extension: &str) -> Vec<(PathBuf, String)> {
    let paths = folders.iter().flat_map(files).filter(|path| path.extension() == Some(extension.as_ref()));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    let mut pages = texts(&["docs", "editors", "examples"], "md");
    pages.push((repository().join("README.md"), include_str!("../../README.md").to_owned()));
    pages
}

/// The language and the text of each fenced block.
fn blocks(page: &str) -> Vec<(&str, &str)> {
    let fenced = page.split("\n```").skip(1).step_by(2);
    fenced.map(|block| block.split_once('\n').unwrap()).collect()
}

fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("\n```").step_by(2).flat_map(str::lines)
}

/// Runs one line of a block, and gives what a terminal would show.
fn run(folder: &Folder, line: &str, status: i32) -> String {
    println!("{}: {line}", thread::current().name().unwrap());
    let line = line.split(" #").next().unwrap().replace("cargo run --release -- ", "tg ");
    let done = match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["tg", ref arguments @ ..] => Some(folder.exits(status, &arguments.join(" "))),
        ["mpirun", "-n", ranks, "tg", ref arguments @ ..] => {
            folder.job(status, &vec![arguments.join(" ").as_str(); ranks.parse().unwrap()])
        }
        ["cc", ref arguments @ ..] if cfg!(target_os = "linux") => {
            let output = Command::new("cc").args(arguments).current_dir(folder.path(".")).output();
            Some(Done::of(output.unwrap(), status))
        }
        // Cargo is what runs this test.
        ref words if words.contains(&"cargo") || matches!(words, [] | ["#" | "cc", ..]) => None,
        _ => panic!("CI cannot run `{line}`; start its block with `# Needs` and what it needs"),
    };
    done.map(|done| done.stderr + &done.stdout).unwrap_or_default()
}

/// Whether some text is what a page shows, where `…` stands for anything.
fn is_shown(text: &str, shown: &str) -> bool {
    let Some((first, rest)) = shown.split_once('…') else { return text == shown };
    let Some(text) = text.strip_prefix(first) else { return false };
    (0..=text.len()).filter_map(|at| text.get(at..)).any(|text| is_shown(text, rest))
}

fn follow(page: &str) {
    let folder = Folder::with(&[]);
    for path in files("examples").into_iter().chain(files("bindings/c")) {
        folder.write(path.strip_prefix(repository()).unwrap().to_str().unwrap(), fs::read(&path).unwrap());
    }
    #[cfg(feature = "onnx")]
    folder.write("model.onnx", crate::onnx::symbolic().bytes());

    let blocks = blocks(page);
    for (at, &(language, text)) in blocks.iter().enumerate() {
        match language {
            "sh" if text.starts_with("# Needs ") => {}
            "sh" => text.replace("\\\n", " ").lines().for_each(|line| drop(run(&folder, line, 0))),
            "console" => {
                for turn in format!("\n{text}").split("\n$ ").skip(1) {
                    let (line, shown) = turn.split_once('\n').unwrap_or((turn, ""));
                    let printed = run(&folder, line, shown.starts_with("error").into());
                    let printed =
                        printed.trim_end().lines().map(str::trim_end).collect::<Vec<_>>().join("\n");
                    assert!(is_shown(&printed, shown), "`{line}` prints:\n{printed}");
                }
            }
            "tg" => match text.strip_prefix("// ").and_then(|text| text.lines().next()) {
                Some(name) if name.ends_with(".tg") => {
                    folder.write(name, text);
                    assert!(blocks[at + 1..].iter().any(|later| later.1.contains(name)), "{name} is unused");
                }
                _ => {
                    folder.write("block.tg", text);
                    assert_eq!(run(&folder, "tg check block.tg", 0), "", "{text}");
                }
            },
            "c" | "json" | "python" | "rust" | "text" | "toml" => {}
            _ => panic!("a block has the language `{language}`:\n{text}"),
        }
    }
}

#[test]
#[cfg(feature = "onnx")]
fn each_page_s_programs_and_commands_work() {
    thread::scope(|scope| {
        for (path, page) in pages() {
            let named = thread::Builder::new().name(path.display().to_string());
            named.spawn_scoped(scope, move || follow(&page)).unwrap();
        }
    });
}

#[test]
fn rust_and_c_are_excerpts_of_files_that_are_compiled() {
    fn code(text: &str) -> impl Iterator<Item = &str> {
        let lines =
            text.lines().map(|line| line.trim().trim_start_matches("//!").trim_start_matches("///").trim());
        lines.filter(|line| !line.is_empty() && !line.starts_with("//"))
    }
    let is_excerpt = |block: &str, file: &str| {
        let mut lines = code(file);
        code(block).all(|wanted| lines.any(|line| line == wanted))
    };
    for (language, extension) in [("rust", "rs"), ("c", "c")] {
        let sources = texts(&["bindings", "examples", "runtime/src", "src"], extension);
        for (path, page) in pages() {
            for (_, block) in blocks(&page).into_iter().filter(|block| block.0 == language) {
                let is_found = sources.iter().any(|(_, file)| is_excerpt(block, file));
                assert!(is_found, "{}: no file has these lines:\n{block}", path.display());
            }
        }
    }
}

#[test]
fn every_link_leads_somewhere_and_the_readme_has_one_to_every_page() {
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches(['#', ' '])
            .replace(|c: char| !c.is_alphanumeric() && c != ' ' && c != '-', "");
        kept.to_lowercase().replace(' ', "-")
    };
    for (path, page) in pages() {
        let links = prose(&page)
            .flat_map(|line| line.split('`').step_by(2))
            .flat_map(|text| text.split("](").skip(1));
        for link in links.map(|link| link.split(')').next().unwrap()).filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_section = || {
                let text = fs::read_to_string(&target).unwrap();
                prose(&text).any(|line| line.starts_with('#') && anchor(line) == section)
            };
            assert!(target.exists() && (section.is_empty() || has_section()), "{}: {link}", path.display());
        }
    }
    for (path, _) in texts(&["docs"], "md") {
        let link = format!("(docs/{})", path.file_name().unwrap().display());
        assert!(include_str!("../../README.md").contains(&link), "the README lacks {link}");
    }
}

#[test]
fn the_readme_s_ratios_are_those_of_the_benchmarks() {
    let speed =
        include_str!("../../README.md").split("\n## ").find(|part| part.starts_with("Speed")).unwrap();
    let ratios: Vec<&str> =
        speed.split('|').map(str::trim).filter(|cell| cell.parse::<f64>().is_ok()).collect();
    assert!(!ratios.is_empty());
    for ratio in ratios {
        assert!(include_str!("../../docs/benchmarks.md").contains(&format!("| {ratio} |")), "{ratio}");
    }
}
