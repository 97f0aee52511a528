//! Deep and long programs, on the small stack of a test's thread.

use tegula_lang::{Options, Program};

use crate::{graph, load, numbers, run};

fn giving(expression: &str) -> String {
    format!("pipeline p(x: i32) -> (y: i32) {{ let y = {expression}; }}")
}

fn messages(text: &str) -> String {
    load(text).map_or_else(|errors| errors, |program| program.check(&Options::default())).to_string()
}

#[test]
fn operators_nest_ten_thousand_deep() {
    let chains = |n: usize| {
        [
            "x + ".repeat(n) + "x",
            "1 + ".repeat(n) + "1",
            "-".repeat(n) + "x",
            "if x == 0 { 0 } else ".repeat(n - 1) + "{ x }",
        ]
    };
    for (chain, value) in chains(10_000).iter().zip([10_001.0, 10_001.0, 1.0, 1.0]) {
        assert_eq!(numbers(&run(&graph(&giving(chain)), 1, |_| 1.0)[0]), [value]);
    }
    for chain in chains(10_001) {
        assert!(messages(&giving(&chain)).contains("operators nest too deeply: the limit is 10,000"));
    }
}

#[test]
fn brackets_and_imports_nest_256_deep() {
    let nested = |n: usize| giving(&format!("{}x{}", "{".repeat(n - 1), "}".repeat(n - 1)));
    graph(&nested(256));
    assert!(messages(&nested(257)).contains("brackets nest too deeply: the limit is 256"));

    let imports = |n: usize| {
        let text = |at: usize| if at < n { format!("import \"{}\";", at + 1) } else { String::new() };
        Program::load(&(0..=n).map(|at| (at.to_string(), text(at))).collect::<Vec<_>>(), "0".as_ref()).err()
    };
    assert!(imports(256).is_none());
    assert!(imports(257).unwrap().to_string().contains("imports nest too deeply"));
}

#[test]
fn long_chains_of_consts_and_branches_do_not_overflow_the_stack() {
    let consts: String = (0..5000).map(|at| format!("const C{at} = C{} + 1;", at + 1)).collect();
    assert_eq!(
        numbers(&run(&graph(&format!("{consts} const C5000 = 0; {}", giving("C0"))), 1, |_| 0.0)[0]),
        [5000.0]
    );
    let branches =
        giving(&format!("{{ var v = 0; {} {{}} v }}", "when x == 1 { v = 1; } else ".repeat(1100)));
    assert!(messages(&branches).contains("run-time control nests too deeply"));
}

#[test]
fn calls_that_double_at_each_level_meet_a_limit() {
    let level =
        |at: usize| format!("task t{at}(x: i32) -> (y: i32) {{ let y = t{0}(x) + t{0}(-x); }}", at + 1);
    let levels: String = (0..80).map(level).collect();
    let text = format!("{levels} task t80(x: i32) -> (y: i32) {{ let y = x; }} {}", giving("t0(x)"));
    assert!(messages(&text).contains("too many statements: the limit is 1,000,000"));

    let recursive =
        "task t(const D: i32) -> () { when D > 0 { t(D - 1); t(D - 1); } else { for i < 9999 {} } }";
    assert!(
        messages(&format!("{recursive} pipeline p() -> () {{ t(40); }}")).contains("the limit is 1,000,000")
    );
}

#[test]
fn a_loop_is_refused_early_only_if_its_rounds_are_alike() {
    let looping =
        |body: &str| messages(&format!("dim N = 600; {}", giving(&format!("{{ var v = x; {body} v }}"))));
    let long = format!("v = v{};", " + 1".repeat(1000));
    assert!(looping("for i < N { for j < N { v += i; v *= j; v -= 1; } }").contains("too many statements"));
    assert!(looping(&format!("for i < 16001 {{ {long} }}")).contains("operations: the limit is 16,000,000"));
    // In each, 2,000 rounds like the first would be too many.
    for first in ["when i == 0 { for j < 600 {} }", "for j < 600 - 600 * i {}", "let _c = C;"] {
        let text = format!(
            "const C = {{ for j < 600 {{}} 1 }}; pipeline p() -> () {{ for i < 2000 {{ {first} }} }}"
        );
        assert_eq!(messages(&text), "");
    }
}

#[test]
fn a_thousand_unbounded_stencils_are_proved() {
    let stencils: String = (0..1000)
        .map(|at| {
            format!("let s{}[y, x] = s{at}[y - 1, x] + s{at}[y, x - 1] + s{at}[y + 1, x + 1];\n", at + 1)
        })
        .collect();
    let text = |margin: usize| {
        format!(
            "pipeline p(img: f32[2010, 2010]) -> (out: f32[10, 10]) {{
                let s0[y, x] = img[y + {margin}, x + 1000]; {stencils} let out[y, x] = s1000[y, x];
            }}"
        )
    };
    assert_eq!(graph(&text(1000)).main.nodes.len(), 1002);
    assert!(messages(&text(999)).contains("its range is -1..=2008"));
}

#[test]
fn twenty_thousand_extern_calls_are_one_node_each() {
    let text = "extern task step(a: f32[4], b: f32[4]) -> (a: f32[4]);
        pipeline p(x: f32[100, 4]) -> (t: f32[100, 4]) {
            var t = x;
            for round < 200 { for i < 100 { t[i] = step(t[i], t[(i + 1) % 100]); } }
        }";
    assert_eq!(graph(text).main.nodes.len(), 20_000 + 100 + 1);
}

#[test]
fn reductions_nest_deeply_through_calls() {
    let sums = |term: String| (0..100).fold(term, |term, _| format!("sum[j < 1](j + {term})"));
    let level = |at: usize| format!("fn g{at}(a: i32) -> i32 {{ {} }}", sums(format!("g{}(a + j)", at + 1)));
    let levels: String = (0..10).map(level).collect();
    let text = format!("{levels} fn g10(a: i32) -> i32 {{ a }} {}", giving("g0(7)"));
    assert_eq!(numbers(&run(&graph(&text), 1, |_| 0.0)[0]), [7.0]);
}

#[test]
fn errors_stop_at_twenty_and_warnings_do_not_hide_them() {
    let imports: String = (0..100).map(|at| format!("import \"{at}.tg\";\n")).collect();
    assert_eq!(messages(&imports).matches("cannot read").count(), 20);
    let text =
        format!("task a<N>() -> () {{ {} }} task b<N>() -> () {{ nothing(); }}", "let a = 1;\n".repeat(30));
    assert!(messages(&text).contains("cannot find"));
}
