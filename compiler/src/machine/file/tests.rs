//! Machine files read back, and bad ones name their fault.

use super::{parse, print};
use crate::machine::builtin;

const SMALL: &str =
    "[[memory]]\nname = \"host\"\n\n[[device]]\nname = \"c\"\nkind = \"cpu\"\nmemory = \"host\"\n";

#[test]
fn reads_back_what_it_prints() {
    let extras = "watts = 45\nlevels = [{ speed = 0.6, watts = 16.0 }]\nrank = 0\nadapter = \"x\"\nlimits.bindings = 4";
    let full = parse("m", &format!("{SMALL}{extras}")).unwrap();
    let cpu = &full.devices[full.host_cpu()];
    assert_eq!((cpu.watts, cpu.levels[0].speed, cpu.rank, cpu.limits.bindings), (Some(45.0), 0.6, 0, 4));
    for machine in builtin::NAMES.iter().map(|name| builtin::named(name).unwrap()).chain([full]) {
        assert_eq!(parse(&machine.name, &print(&machine)).unwrap(), machine);
    }
}

#[test]
fn reads_a_file_saved_on_windows() {
    let saved = format!("\u{feff}{}", SMALL.replace('\n', "\r\n"));
    assert_eq!(parse("m", &saved).unwrap(), parse("m", SMALL).unwrap());
}

#[test]
fn a_word_processors_characters_are_named() {
    for (plain, typeset, name) in [
        ("\"c\"", "\u{201c}c\u{201d}", "a smart quote (U+201C)"),
        ("kind =", "kind\u{a0}=", "a no-break space (U+00A0)"),
        ("cpu", "cpu\u{a0}", "a no-break space (U+00A0)"),
    ] {
        let error = parse("m", &SMALL.replace(plain, typeset)).unwrap_err().to_string();
        assert!(error.contains(name), "{error}");
    }
}

#[test]
fn errors_name_the_line_and_the_cause() {
    let gpu = "[[memory]]\nname = \"vram\"\n[[device]]\nname = \"g\"\nkind = \"gpu\"\nmemory = \"vram\"";
    for (extra, expected) in [
        ("workers = 0", "m:8:11: `workers` must be from 1"),
        ("workers = \"8\"", "m:8:11: invalid type"),
        ("wokers = 8", "m:8:1: unknown field `wokers`"),
        ("gflops = nan", "m:8:10: expected a number above 0"),
        ("gb_per_s = -1", "m:8:12: expected a number above 0"),
        ("cache_bytes = []", "m:8:15: `cache_bytes` lists one to three"),
        ("[[memory]]\nname = \"host\"", "m:9:8: two memories are named `host`"),
        (
            "[[link]]\nbetween = [\"host\", \"hots\"]\ngb_per_s = 1",
            "m:9:20: no memory is named `hots`; did you",
        ),
        ("[[link]]\nbetween = [\"host\"]\ngb_per_s = 1", "m:9:11: a link is between exactly two"),
        (gpu, "m:13:10: no [[link]] joins `vram` to `host`"),
        ("launch_ns = 1000000000001", "m:8:13: expected at most 10^12 ns"),
        ("[[device", "m:8:"),
    ] {
        let error = parse("m", &format!("{SMALL}{extra}")).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
    assert!(parse("m", "").unwrap_err().to_string().contains("no [[memory]] is named `host`"));
    assert!(
        parse("m", &SMALL.replace("cpu", "fpga")).unwrap_err().to_string().contains("has the kind `cpu`")
    );
}
