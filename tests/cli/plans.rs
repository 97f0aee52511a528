//! `tg build`, and the commands on what it writes.

use serde_json::json;
use tegula_plan::{Contents, Elem, Signature, Tensor, WeightData};

use crate::{Folder, SCALE, X};

const MODEL: [(&str, &str); 2] = [
    (
        "source/model.tg",
        r#"import "lib/layer.tg";
        weights "w.safetensors";
        dim N <= 8;
        pipeline model(x: f32[N]) -> (y: f32[N]) {
            weight w: f32[2] = "w";
            state runs: f32 = 0;
            runs += 1;
            assert N > 0, "empty";
            let y = affine(x, w[0], w[1]) + runs;
        }"#,
    ),
    ("source/lib/layer.tg", "fn affine(x: f32, a: f32, b: f32) -> f32 { a * x + b }"),
];

fn model() -> Folder {
    let folder = Folder::with(&[MODEL[0], MODEL[1], X]);
    folder.write_weights("source/w.safetensors", &[("w", &[10.0, 100.0])]);
    folder
}

#[test]
fn a_plan_runs_and_upgrades_without_its_sources() {
    for beside in ["", "--weights-beside"] {
        let folder = model();
        folder.ok(&format!("build source/model.tg -o model.tgp {beside}"));
        std::fs::remove_dir_all(folder.path("source")).unwrap();
        assert_eq!(folder.path("model.tgw").exists(), !beside.is_empty());
        folder.ok("check model.tgp");
        for path in ["", "--isa portable", "--interpret"] {
            folder.ok(&format!("run model.tgp -i x=x.csv --runs 2 {path}")).prints("[112.0 122.0 132.0]");
        }
        let built = folder.read("model.tgp");
        folder.ok("upgrade model.tgp -o model.tgp");
        assert!(folder.read("model.tgp") == built);
        folder.write("model.tgw", "other weights");
        folder.exits(i32::from(!beside.is_empty()), "check model.tgp");
    }
}

#[test]
fn a_build_is_the_same_wherever_and_however_it_runs() {
    let (first, second) = (model(), model());
    first.ok("build source/model.tg -o model.tgp --threads 1");
    let mut command = second.command("build -o model.tgp --threads 4");
    assert!(command.arg(second.path("source/model.tg")).status().unwrap().success());
    assert!(first.read("model.tgp") == second.read("model.tgp"));
}

#[test]
fn info_describes_a_source_and_its_plan_alike() {
    let folder = model();
    folder.ok("build source/model.tg -o model.tgp --isa aarch64,avx2");
    let (source, plan) = (folder.json("info source/model.tg --json"), folder.json("info model.tgp --json"));
    for field in
        ["pipeline", "inputs", "outputs", "dims", "state", "extern_tasks", "weights_bytes", "state_bytes"]
    {
        assert!(!plan[field].is_null() && plan[field] == source[field], "{field}");
    }
    assert_eq!(
        plan["inputs"],
        json!([{"name": "x", "type": "f32", "shape": ["N"], "max_shape": [8], "pitched": false}])
    );
    assert_eq!((&plan["isas"], &plan["target"]), (&json!(["avx2", "aarch64"]), &json!("cpu8")));
    folder.ok("info model.tgp").prints("N <= 8").prints("runs: f32");
}

#[test]
fn a_plan_shows_the_schedule_of_its_source() {
    let folder = Folder::with(&[SCALE]);
    folder.ok("build scale.tg -o scale.tgp --target laptop -D N=100000");
    let of_source = folder.ok("schedule scale.tg --target laptop -D N=100000").stdout;
    assert_eq!(folder.ok("schedule scale.tgp").stdout, of_source);
    let compiler = tegula::Compiler::new().target("laptop").dim("N", 100_000);
    assert_eq!(compiler.compile_file(folder.path("scale.tg")).unwrap().schedule(), of_source);
}

#[test]
fn a_plan_refuses_what_it_was_not_built_for() {
    let folder = Folder::with(&[SCALE, X]);
    folder.ok("build scale.tg -o scale.tgp");
    folder.exits(1, "run scale.tgp -i x=x.csv -i by=1").says("x.csv: expected f32[4], found f32[3]");
    folder.exits(1, "run scale.tgp -D N=3").says("built with N=4");
    folder.exits(1, "run scale.tgp -o shifted=s.npy").says("no output named `shifted`");
    for option in ["--no-fuse", "--target cpu1", "--effort high"] {
        folder.exits(2, &format!("check scale.tgp {option}")).says("tg build");
    }
    folder.write("any.name", folder.read("scale.tgp"));
    folder.ok("run any.name -i x=random -i by=1 -D N=4 --target cpu8 --effort normal");
    folder.exits(2, "build scale.tg -o scale.tg").says("would replace the source");

    let foreign = if cfg!(target_arch = "aarch64") { "avx2" } else { "aarch64" };
    folder.ok(&format!("build scale.tg -o foreign.tgp --isa {foreign}"));
    for file in ["foreign.tgp".to_owned(), format!("scale.tg --isa {foreign}")] {
        folder.exits(1, &format!("run {file} -i x=random -i by=1")).says(foreign);
    }
}

#[test]
fn a_damaged_plan_is_refused_by_every_command() {
    let folder = Folder::with(&[SCALE]);
    folder.ok("build scale.tg -o scale.tgp");
    let mut plan = folder.read("scale.tgp");
    folder.write("cut.tgp", &plan[..plan.len() / 2]);
    plan[200] ^= 1;
    folder.write("altered.tgp", plan);
    folder.write("empty.tgp", "");
    for (file, cause) in
        [("cut.tgp", "cut short"), ("altered.tgp", "checksum"), ("empty.tgp", "not a Tegula plan")]
    {
        for command in ["run", "info", "check", "bench", "schedule", "upgrade -o new.tgp"] {
            folder.exits(1, &format!("{command} {file}")).says(file).says(cause);
        }
    }
}

#[test]
fn a_plan_that_claims_too_much_is_refused_despite_its_checksum() {
    type Claim = fn(&mut Contents);
    let claims: [(&str, Claim); 3] = [
        ("a tensor passes the limit", |plan| {
            let shape = vec![(1 << 30).into(); 2];
            plan.signature.inputs.push(Tensor { name: "x".into(), elem: Elem::U8, shape, pitch: None });
        }),
        ("a weight's length is not that of its shape", |plan| {
            plan.weights.push(WeightData {
                file: None,
                key: "w".into(),
                elem: Elem::U8,
                shape: vec![9],
                bytes: &[0],
            });
        }),
        ("its weights are in another folder", |plan| plan.beside = Some("../p.tgw".into())),
    ];
    let folder = Folder::with(&[]);
    for (cause, claim) in claims {
        let (signature, sections, recipe, weights): (Signature, _, _, _) = Default::default();
        let mut plan = Contents { signature, sections, recipe, weights, beside: None };
        claim(&mut plan);
        folder.write("p.tgp", tegula_plan::write(&plan).plan);
        folder.exits(1, "bench p.tgp").says(cause);
    }
}
