//! Large programs and huge sizes. They are held to counts; `benches/scaling.py` has the times.

use tegula_compiler::Planned;
use tegula_ir::machine::Machine;
use tegula_ir::scalar::Elem;
use tegula_ir::schedule::Step;
use tegula_ir::target::Isa;

use crate::paths::{Path, Setting, Trial, elaborate, numbers, tensor};
use crate::planned::{agrees, plan};

/// A sum of so many terms.
fn total(count: usize, term: impl Fn(usize) -> String) -> String {
    (0..count).map(term).collect::<Vec<_>>().join(" + ")
}

fn longest_stage(planned: &Planned) -> usize {
    let stages = planned.kernels.iter().flat_map(|(_, kernel)| &kernel.stages);
    stages.map(|stage| stage.func.len()).max().unwrap()
}

fn steps(planned: &Planned) -> &[Step] {
    &planned.schedule.main.block.steps
}

#[test]
fn a_long_function_is_cut_into_stages() {
    let text = "pipeline p(x: i32[3]) -> (y: i32[3]) {
        let y[i] = { var a = x[i]; var b = i; for k < 900 { a = (a ^ b) + k; b = b * 3 + a; } a + b };
    }";
    assert!(longest_stage(&plan(text, Isa::Avx2)) < 2100);
}

#[test]
fn the_parts_of_a_long_function_give_its_values() {
    // Each sum counts as many expressions, so these are cut although they are quick to compile.
    let terms = |step: &str| total(130, |k| format!("sum[j < 1](x.clamp[{step} + j] * {k})"));
    let (plain, inner) = (terms("i"), terms("0"));
    for body in [
        format!("let t[i] = {plain}; let y[i] = t[i - 1] + t[i + 1];"),
        format!("let y[i] = scan[i](a = 1; a * 3 + ({plain}));"),
        format!("var y = x; y[x[i]] += {plain} for [i];"),
        format!("let y[i] = sum[k < N](e[0] + {inner});"),
    ] {
        let text = format!("dim N = 2; pipeline p(x: i32[5], e: i32[N]) -> (y: i32[5]) {{ {body} }}");
        agrees(&text, &[]);
    }
}

#[test]
fn a_sum_of_very_many_inputs_fits_a_gpu() {
    let params: Vec<_> = (0..150).map(|k| format!("x{k}: i32[2]")).collect();
    let sum = total(150, |k| format!("x{k}"));
    let text = format!("pipeline p({}) -> (y: i32[2]) {{ let y = {sum}; }}", params.join(", "));
    let runs = vec![(0..150).map(|k| tensor(Elem::I32, &[2], [k, 1])).collect()];
    let trial = Trial { graph: elaborate(&text, &Default::default()).unwrap(), weights: Vec::new(), runs };
    let outputs = trial.execute(Path::on_gpu(Setting::Gpu), |_| ()).unwrap().remove(0).outputs;
    assert_eq!(numbers(&outputs.unwrap()[0]), [11175.0, 150.0]);
}

#[test]
fn a_long_chain_of_copies_is_a_few_stages_with_all_its_names() {
    let copies: String = (0..600).map(|k| format!("let t{}[i, j] = t{k}[j, i];", k + 1)).collect();
    let planned = plan(&format!("pipeline p(t0: f32[4, 4]) -> (t600: f32[4, 4]) {{ {copies} }}"), Isa::Avx2);
    let stages: usize = planned.kernels.iter().map(|(_, kernel)| kernel.stages.len()).sum();
    assert!(stages <= 3, "{stages} stages");
    assert_eq!(steps(&planned).iter().map(|step| step.names.len()).sum::<usize>(), 600);
}

#[test]
fn many_steps_that_wait_for_many_others_have_few_edges() {
    const N: usize = 320;
    let tasks = format!("extern task all_of(x: f32[{N}, 128]) -> (y: f32[128]);");
    let fill = |name: &str, call: &str| format!("var {name} = x; for k < {N} {{ {name}[k] = {call}; }}");
    for body in [
        fill("y", "all_of(y)"),
        // `u` takes the bytes of `s`, so each of its writers must follow each reader of that.
        fill("s", "all_of(x)") + &fill("t", "all_of(s)") + &fill("u", "all_of(t)") + &fill("y", "all_of(u)"),
    ] {
        let text = format!("{tasks} pipeline p(x: f32[{N}, 128]) -> (y: f32[{N}, 128]) {{ {body} }}");
        let planned = plan(&text, Isa::Avx2);
        let edges: usize = steps(&planned).iter().map(|step| step.after.len()).sum();
        assert!(edges < 100 * steps(&planned).len(), "{edges} edges in {body}");
    }
}

/// Plans and generates a pipeline in which `G` is the longest axis, and `M` squared the most bytes.
fn compile_huge(pipeline: &str) -> Result<(), String> {
    let graph =
        elaborate(&format!("dim G = 1 << 30; dim M = 1 << 20; pipeline p{pipeline}"), &Default::default())?;
    let planned = tegula_compiler::plan(graph, Machine::with_cpu("test", 8), Isa::Avx2, &Default::default());
    planned.and_then(|planned| planned.generate(1)).map(drop).map_err(|error| error.to_string())
}

#[test]
fn the_largest_sizes_compile() {
    for pipeline in [
        "(x: u8[G, 1024]) -> (y: u8[1024, G]) { let y[i, j] = x[j, i]; }",
        "(x: u8[M, M]) -> (y: u8[M, M]) { let t[i, j] = x.mirror[i - 1, j]; let y[i, j] = t[i + 1, j] * t[i, j + 1]; }",
        "(a: f32[256, G], b: f32[G, 256]) -> (c: f32[256, 256]) { let c[i, j] = sum[k](a[i, k] * b[k, j]); }",
        "(x: f32[G]) -> (y: f32) { let y = sum[i, j, k, l](x[i] * x[j] + x[k] * x[l]); }",
        "(x: u8[G]) -> (h: u32[256]) { var h: u32[256] = 0; h[i32(x[i] + x[j] + x[k])] += 1 for [i, j, k]; }",
        "(x: f32[G, G, G, 0]) -> (y: f32) { let t = exp(x); let y = sum[i, j, k, l](t[i, j, k, l]); }",
        "(x: u8[9], a: i32) -> (y: u8[9]) { state s: u8[G, 9] = 0; repeat b < G { repeat c < G { s[a + b + c] = x; } } let y = s[5]; }",
    ] {
        assert_eq!(compile_huge(pipeline), Ok(()), "{pipeline}");
    }
}

#[test]
fn a_temporary_too_large_to_address_is_refused() {
    let error = compile_huge(
        "(x: u8[G], g: u8[256]) -> (h: u8[256]) { var h = g; h[i32(x[i])] = h[i32(x[j] + x[k])] for [i, j, k]; }",
    );
    assert!(error.as_ref().is_err_and(|error| error.contains("2^60 bytes")), "{error:?}");
}

#[test]
fn stencils_at_unknown_subscripts_meet_the_limit_on_operations() {
    // A read of `t` counts the operations of `v` too, which brings the limit within a quick test's reach.
    let long = total(200, |k| format!("f32(i + {k})"));
    let step = |k: usize| {
        let taps =
            ["i - 1, j", "i + 1, j", "i, j - 1", "i, j + 1"].map(|tap| format!("t{k}[{tap}]")).join(" + ");
        format!("let (t{0}, v{0})[i, j] = ({taps}, {long});", k + 1)
    };
    let (chain, used) = ((0..45).map(step).collect::<String>(), total(45, |k| format!("v{}[at, 0]", k + 1)));
    let start = "(x: f32[9, 9], at: i32) -> (y: f32[9, 9]) { let t0[i, j] = x.clamp[i, j];";
    for end in ["let y = x * sum;", "let y = grad(sum, x);"] {
        let error = compile_huge(&format!("{start} {chain} let sum = t45[at, at] + {used}; {end} }}"));
        assert!(
            error.as_ref().is_err_and(|error| error.contains("unbounded tensors that this reads")),
            "{error:?}"
        );
    }
}
