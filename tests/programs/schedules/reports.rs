//! `tg schedule`, and the same text from Rust.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;
use tegula::Compiler;

fn text(source: &str, target: &str) -> String {
    Compiler::new().target(target).compile_source("test.tg", source).unwrap().schedule()
}

/// Runs `tg schedule test.tg` in `folder`.
fn tg(folder: &Path, source: &str, args: &[&str]) -> Output {
    fs::write(folder.join("test.tg"), source).unwrap();
    Command::new(env!("CARGO_BIN_EXE_tg"))
        .current_dir(folder)
        .args(["schedule", "test.tg"])
        .args(args)
        .output()
        .unwrap()
}

fn printed(source: &str, args: &[&str]) -> String {
    let output = tg(tempfile::tempdir().unwrap().path(), source, args);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

const DRIVING: &str = include_str!("../../../examples/driving.tg");

const TASKS: &str = "
    @cost(cpu = 10us) extern task read() -> (x: u8[64]);
    @cost(cpu = 30us) extern task left(x: u8[64]) -> (y: u8[64]);
    @cost(cpu = 20us) extern task right(x: u8[64]) -> (y: u8[64]);
    @cost(cpu = 10us) extern task write(a: u8[64], b: u8[64]);
    pipeline p() -> () { let x = read(); let a = left(x); let b = right(x); write(a, b); }";

#[test]
fn every_example_has_its_snapshot() {
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "tg") {
            let name = path.file_stem().unwrap().to_str().unwrap();
            let compiled = Compiler::new()
                .target(if name == "driving" { "vehicle" } else { "cpu8" })
                .compile_file(&path);
            insta::assert_snapshot!(name, compiled.unwrap().schedule());
        }
    }
}

#[test]
fn an_edit_changes_only_its_own_lines_and_the_totals() {
    let before = text(TASKS, "cpu8");
    assert_eq!(text(&format!("// A comment.\n\n{TASKS}"), "cpu8"), before);
    let after = text(&TASKS.replace("20us", "45us"), "cpu8");
    let changed: Vec<&str> =
        before.lines().zip(after.lines()).filter(|(a, b)| a != b).map(|(_, b)| b).collect();
    assert_eq!(changed, ["makespan 65 us, lower bound 65 us", "right(): extern on cpu, 45 us"]);
    assert_eq!(printed(TASKS, &["--target", "cpu8"]), before);
}

#[test]
fn a_snapshot_is_written_compared_and_updated() {
    let folder = tempfile::tempdir().unwrap();
    let compare = |source: &str| tg(folder.path(), source, &["--target", "cpu8", "--snapshot", "saved.txt"]);
    let update = |source: &str| {
        tg(folder.path(), source, &["--target", "cpu8", "--snapshot", "saved.txt", "--update"])
    };
    assert!(String::from_utf8(compare(TASKS).stderr).unwrap().contains("--update writes it"));
    assert!(update(TASKS).status.success() && compare(TASKS).status.success());

    let path = folder.path().join("saved.txt");
    fs::write(&path, format!("\u{feff}{}", fs::read_to_string(&path).unwrap().replace('\n', "\r\n")))
        .unwrap();
    assert!(compare(TASKS).status.success());

    let edited = TASKS.replace("20us", "21us");
    let differs = compare(&edited);
    assert_eq!(differs.status.code(), Some(1));
    let diff = String::from_utf8(differs.stdout).unwrap();
    assert!(diff.contains("-right(): extern on cpu, 20 us\n+right(): extern on cpu, 21 us\n"), "{diff}");
    assert!(update(&edited).status.success() && compare(&edited).status.success());
    assert_eq!(tg(folder.path(), TASKS, &["--update"]).status.code(), Some(2));
}

#[test]
fn json_ties_steps_to_buffers_and_arenas() {
    let json: Value =
        serde_json::from_str(&printed(DRIVING, &["--target", "vehicle", "--format", "json"])).unwrap();
    let (steps, buffers) = (json["steps"].as_array().unwrap(), json["buffers"].as_array().unwrap());
    let by_id = |list: &[Value], id: &Value| list.iter().find(|entry| entry["id"] == *id).unwrap().clone();
    assert_eq!(json["makespan_ns"].as_u64(), steps.iter().filter_map(|step| step["end_ns"].as_u64()).max());

    let plan = steps.iter().find(|step| step["task"] == "plan").unwrap();
    assert_eq!((&plan["kind"], &plan["device"]), (&"extern".into(), &"fpga".into()));
    let upload = by_id(steps, &plan["after"][0]);
    assert_eq!((&upload["kind"], &upload["device"]), (&"transfer".into(), &"host->fabric".into()));
    let risk = by_id(buffers, &upload["writes"][0]);
    assert_eq!(
        (&risk["name"], &risk["role"], &risk["memory"]),
        (&"risk".into(), &"temp".into(), &"fabric".into())
    );
    for buffer in buffers {
        assert_eq!(buffer["offset"].is_u64(), buffer["role"] == "temp");
        let end = buffer["offset"].as_u64().map_or(0, |offset| offset + buffer["bytes"].as_u64().unwrap());
        assert!(end <= json["arenas"][buffer["memory"].as_str().unwrap()].as_u64().unwrap());
    }
}

/// A message that would be markup, if it were not kept as text.
const MARKUP: &str = r#"pipeline p(x: bool) -> () { assert x, "</script><img src=x> \"&lt;\\"; }"#;

#[test]
fn dot_has_every_edge_and_quotes_text() {
    insta::assert_snapshot!(printed(TASKS, &["--target", "cpu8", "--format", "dot"]));
    let dot = printed(MARKUP, &["--format", "dot"]);
    assert!(dot.contains(r#"label="assert \"</script><img src=x> \\\"&amp;lt;\\\\\"\ncpu"#), "{dot}");
}

/// What `script` leaves in the title of the page for `source`, or `None` where there is no browser.
fn in_browser(source: &str, target: &str, script: &str) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    let page = printed(source, &["--target", target, "--format", "html"]);
    let probe = format!("<script>document.title = (() => {{ {script} }})();</script></body>");
    fs::write(folder.path().join("page.html"), page.replace("</body>", &probe)).unwrap();

    let mut browser = Command::new("chromium");
    browser.current_dir(&folder).args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
    browser.args(["--disable-background-networking", "--disable-component-update", "--disable-sync"]);
    // Chromium refuses to start its sandbox as root.
    if Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n") {
        browser.arg("--no-sandbox");
    }
    let Ok(output) = browser
        .args(["--user-data-dir=profile", "--window-size=1300,800", "--dump-dom", "page.html"])
        .output()
    else {
        assert!(std::env::var_os("TG_TEST_BROWSER").is_none(), "`chromium` is not on the path");
        eprintln!("skipped: `chromium` is not on the path");
        return None;
    };
    let dom = String::from_utf8(output.stdout).unwrap();
    Some(
        dom.split(['<', '>']).skip_while(|part| *part != "title").nth(1).expect("the page loads").to_string(),
    )
}

#[test]
fn the_page_shows_a_clicked_step_with_its_source() {
    let script = "
        const { x, y, height } = box(bars.find((bar) => bar.step.task === 'plan'));
        const click = { offsetX: x + 9, offsetY: y + height / 2 };
        canvas.setPointerCapture = () => {};
        canvas.onpointerdown(click);
        canvas.onpointerup(click);
        const shown = $('details').innerText;
        return ['extern on fpga', 'plan(risk)', 'on the critical path'].filter((part) => shown.includes(part));";
    if let Some(title) = in_browser(DRIVING, "vehicle", script) {
        assert_eq!(title, "extern on fpga,plan(risk),on the critical path");
    }
}

#[test]
fn the_page_keeps_text_as_text() {
    let script = "select(steps.get(0)); return [document.images.length, $('details').innerText.includes('img src=x')];";
    if let Some(title) = in_browser(MARKUP, "cpu1", script) {
        assert_eq!(title, "0,true");
    }
}

#[test]
fn the_page_finds_one_step_among_thousands() {
    let source = "extern task f(x: u8[999]) -> (y: u8[999]); extern task needle();
        pipeline p(x: u8[999]) -> () { needle(); for _i < 1000 { f(f(x)); } }";
    let script = "
        $('find').value = 'needle';
        $('find').oninput();
        $('details').querySelector('button').click();
        return [steps.size, $('found').textContent, $('details').firstChild.textContent, document.all.length < 999];";
    if let Some(title) = in_browser(source, "cpu8", script) {
        assert_eq!(title, "2001,1 found,needle(),true");
    }
}
