//! The commands that describe a program or the machine.

use crate::{Done, Folder, SCALE};

#[test]
fn check_gives_the_place_and_the_line() {
    let bad = "pipeline p(x: f32[4]) -> (y: f32[4]) {\n    let y[i] = x[i + 1];\n}";
    let library = "fn twice(x: f32) -> f32 { x + x }";
    let folder = Folder::with(&[SCALE, ("bad.tg", bad), ("library.tg", library)]);
    for file in ["scale.tg", "library.tg"] {
        let done = folder.ok(&format!("check {file}"));
        assert_eq!((done.stdout.as_str(), done.stderr.as_str()), ("", ""));
    }
    folder.exits(1, "check bad.tg").says("bad.tg:2:").says("let y[i] = x[i + 1];");
    folder.exits(1, "check absent.tg").says("absent.tg");
}

#[test]
fn check_reports_a_missed_deadline() {
    let source = "@deadline(1us) pipeline p(x: f32[10000000]) -> (y: f32[10000000]) { let y = exp(x); }";
    Folder::with(&[("p.tg", source)]).exits(1, "check p.tg").says("deadline");
}

#[test]
fn colour_is_for_those_who_want_it() {
    let folder = Folder::with(&[("bad.tg", "pipeline")]);
    let is_coloured = |variables: &[&str]| {
        let mut command = folder.command("check bad.tg");
        command.envs(variables.iter().map(|variable| (variable, "1")));
        Done::of(command.output().unwrap(), 1).stderr.contains('\x1b')
    };
    assert_eq!(
        [&[][..], &["CLICOLOR_FORCE"], &["CLICOLOR_FORCE", "NO_COLOR"]].map(is_coloured),
        [false, true, false]
    );
}

#[test]
fn emit_prints_every_stage() {
    let folder = Folder::with(&[SCALE]);
    for stage in ["graph", "simplified", "kernels", "strips", "clif"] {
        folder.ok(&format!("emit scale.tg --stage {stage}")).prints("total");
    }
    folder.ok("emit scale.tg --stage wgsl").prints("total").prints("@compute");
    folder.ok("emit scale.tg --stage asm --isa avx2 -D N=999").prints("ymm");
    folder.ok("emit scale.tg --stage asm --isa avx512 -D N=999").prints("zmm");
}

#[test]
fn bench_gives_every_figure() {
    let folder = Folder::with(&[SCALE]);
    folder.ok("build scale.tg -o scale.tgp -D N=999");
    for file in ["scale.tg -D N=999", "scale.tgp"] {
        let figures = folder.json(&format!("bench {file} --json --runs 7 --seconds 0.01 --threads 3"));
        let figure = |name: &str| figures[name].as_f64().unwrap_or_else(|| panic!("no {name} in {figures}"));
        assert_eq!((figure("runs"), figure("threads")), (7.0, 3.0));
        assert!(
            0.0 < figure("min_ms")
                && figure("min_ms") <= figure("median_ms")
                && figure("median_ms") <= figure("p99_ms")
        );
        assert!(figure("load_ms") > 0.0 && figure("predicted_ms") > 0.0);
        assert!(figure("compile_ms") + figure("arena_bytes") + figure("scratch_bytes") >= 0.0);
        assert!(figures["kernels"][0]["limit_ms"].as_f64().unwrap() > 0.0);
    }
    folder.ok("bench scale.tg --seconds 0.01 --trace t.json").prints("predicted").prints("total");
    folder.ok("schedule scale.tg --profile t.json");
    let predicted = |threads: u32| {
        let command = format!(
            "bench scale.tg -D N=4000000 --target cpu8 --json --runs 1 --seconds 0 --threads {threads}"
        );
        folder.json(&command)["predicted_ms"].as_f64().unwrap()
    };
    assert!(predicted(1) > 1.5 * predicted(8));
    folder.ok("bench scale.tg --seconds 0.01 --interpret").prints("interpreter");
}

#[test]
fn a_calibrated_machine_is_a_target() {
    let folder = Folder::with(&[SCALE]);
    folder.ok("calibrate -o here.toml --seconds 0");
    let machine: toml::Table = String::from_utf8(folder.read("here.toml")).unwrap().parse().unwrap();
    assert_eq!(
        machine["device"][0]["workers"].as_integer(),
        folder.json("devices --json")[0]["workers"].as_i64()
    );
    folder.ok("run scale.tg -i x=random -i by=0 --target here.toml").prints("total: f32 = 0.0");
    folder.exits(1, "run scale.tg --target laptp").says("did you mean `laptop`?");
    folder.ok("devices").prints("portable");
}

#[test]
fn a_machine_file_may_be_utf_16_but_not_endless() {
    let text =
        "\u{feff}[[memory]]\r\nname = 'host'\r\n[[device]]\r\nname = 'é'\r\nkind = 'cpu'\r\nmemory = 'host'";
    let folder = Folder::with(&[SCALE, ("long.toml", &" ".repeat((1 << 20) + 1))]);
    folder.write("m.TOML", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    folder.ok("schedule scale.tg --target m.TOML").prints("kernel on é");
    folder.exits(1, "schedule scale.tg --target long.toml").says("the limit of 1 MiB");
}

#[test]
fn help_has_examples_and_completions_have_options() {
    let folder = Folder::with(&[]);
    let help = folder.ok("--help").prints("Example").stdout.clone();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<_> = listed.map_while(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"completions"), "{commands:?}");
    for command in commands.into_iter().filter(|&command| command != "help") {
        folder.ok(&format!("{command} --help")).prints("Example");
    }
    folder.ok("completions bash").prints("--no-fuse");
    folder.exits(2, "");
}
