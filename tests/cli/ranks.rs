//! `tg` under `mpirun`. Without Open MPI these tests are skipped, unless `TG_TEST_MPI` is set.

use std::process::Command;

use super::{Done, Folder};

const SUMS: (&str, &str) = (
    "sums.tg",
    "dim R = 3;
     dim N = 40000;
     pipeline sums(x: f32) -> (total: f32[2], all: i32[R], runs: f32) {
         state runs: f32 = 0;
         runs += allreduce(1.0);
         let long[i < N] = x * f32(i);
         let summed = allreduce(long);
         let total = [summed[1], summed[N - 1]];
         let all = allgather(10 * rank() + ranks(), R);
         assert x < 100, \"x is too large\";
     }",
);

impl Folder {
    /// Runs a job of some processes, each with its arguments, which must end with `status`.
    #[track_caller]
    pub fn job(&self, status: i32, lines: &[&str]) -> Option<Done> {
        let mut command = Command::new("mpirun");
        command.args(["--allow-run-as-root", "--oversubscribe", "--timeout", "200"]);
        // Ranks on one machine need no network.
        command.args([
            "--mca",
            "pml",
            "ob1",
            "--mca",
            "btl",
            "self,vader",
            "--mca",
            "oob_tcp_if_include",
            "lo",
        ]);
        for (rank, line) in lines.iter().enumerate() {
            command.args((rank > 0).then_some(":")).args(["-n", "1", env!("CARGO_BIN_EXE_tg")]);
            command.args(line.split_whitespace());
        }
        match command.current_dir(self.path(".")).output() {
            Ok(output) => Some(Done::of(output, status)),
            Err(error) => {
                assert!(std::env::var_os("TG_TEST_MPI").is_none(), "cannot run mpirun: {error}");
                eprintln!("skipped: there is no mpirun");
                None
            }
        }
    }
}

#[test]
fn a_process_on_its_own_is_the_only_rank() {
    let folder = Folder::with(&[SUMS]);
    for engine in ["", "--interpret"] {
        folder.ok(&format!("run sums.tg -D R=1 -i x=2 -o total=t{{rank}}.csv -o all=all.csv {engine}"));
        assert_eq!((folder.numbers("t0.csv"), folder.numbers("all.csv")), (vec![2.0, 79998.0], vec![1.0]));
        folder.exits(1, &format!("run sums.tg -i x=2 {engine}")).says("is for 3 ranks, but there is 1");
    }
    assert!(!folder.ok("info sums.tg --json").stdout.contains("collective"));
}

#[test]
fn ranks_sum_gather_and_resume() {
    let folder = Folder::with(&[SUMS, ("x0.csv", "1"), ("x1.csv", "2"), ("x2.csv", "4")]);
    folder.ok("build sums.tg -o sums.tgp --isa portable");
    let line = |runs: u32| {
        let state = "--state-out s{rank}.safetensors --checkpoint-every 2 --resume";
        format!(
            "run sums.tgp -i x=x{{rank}}.csv --runs {runs} {state} -o total=t{{rank}}.csv -o all=a{{rank}}.csv -o runs=r{{rank}}.csv"
        )
    };
    // The last rank ends the job after 3 runs, and has a later checkpoint than the others.
    let Some(_) = folder.job(1, &[&line(5), &line(5), &line(3)]) else { return };
    folder.job(1, &[line(5).as_str(); 3]).unwrap().says("rank 0 covers 2 runs, and that of rank 2 covers 3");
    folder.write("s2.safetensors", folder.read("s0.safetensors"));
    folder.job(0, &[line(5).as_str(); 3]);
    folder.ok(&line(5)).says("covers 5 runs already");
    for rank in 0..3 {
        assert_eq!(folder.numbers(&format!("t{rank}.csv")), [7.0, 7.0 * 39999.0]);
        assert_eq!(folder.numbers(&format!("a{rank}.csv")), [3.0, 13.0, 23.0]);
        assert_eq!(folder.numbers(&format!("r{rank}.csv")), [15.0]);
    }
}

#[test]
fn a_stream_sums_each_frame_over_its_ranks() {
    let source = "pipeline p(x: f32[1]) -> (y: f32[1]) { state y: f32[1] = 0; y += allreduce(x); }";
    let frames = [("0/a.csv", "1"), ("0/b.csv", "2"), ("1/a.csv", "10"), ("1/b.csv", "20")];
    let folder = Folder::with(&[&frames[..], &[("p.tg", source)]].concat());
    let line = "stream p.tg -i x={rank} --in-flight 3 --out-dir out{rank}";
    let last = |rank: u32| folder.read(&format!("out{rank}/y/000001.npy"));
    folder.ok(line);
    assert!(last(0).ends_with(&3f32.to_le_bytes()));
    let Some(_) = folder.job(0, &[line; 2]) else { return };
    assert!([0, 1].iter().all(|&rank| last(rank).ends_with(&33f32.to_le_bytes())));
}

#[test]
fn a_rank_that_fails_or_leaves_ends_the_job_with_a_message() {
    let folder = Folder::with(&[SUMS]);
    let good = "run sums.tg -D R=2 -i x=1 --runs 3";
    for (other, message) in [
        ("run sums.tg -D R=2 -i x=1000", "x is too large"),
        ("run sums.tg -D R=2 -i x=missing.csv", "missing.csv"),
        ("run sums.tg -D R=2 -i x=1 --runs 2", "rank 1 has ended without taking part"),
        ("run sums.tg -D R=2 -D N=9 -i x=1", "with the same types and shapes"),
    ] {
        let Some(done) = folder.job(1, &[good, other]) else { return };
        done.says(message);
    }
}

#[test]
fn small_gradients_share_a_bucket_and_their_sums_overlap_the_backward_pass() {
    let mlp = super::repository().join("benches/training/mlp.tg");
    let schedule = Folder::with(&[])
        .json(&format!("schedule {} -D SHARED=1 --target cpu1 --format json", mlp.display()));
    let steps = schedule["steps"].as_array().unwrap();
    let sums: Vec<_> = steps.iter().filter(|step| step["task"] == "collective.allreduce").collect();
    assert!((2..6).contains(&sums.len()) && sums.iter().all(|step| step["kind"] == "collective"), "{sums:?}");
    let time = |step: &serde_json::Value, key: &str| step[key].as_u64().unwrap();
    let is_backward =
        |step: &&serde_json::Value| step["kind"] == "kernel" && step["names"].to_string().contains("grad(");
    let last = steps.iter().filter(is_backward).map(|step| time(step, "start_ns")).max().unwrap();
    assert!(time(sums[0], "start_ns") < last, "{schedule:#}");
}

#[test]
fn the_scheduler_sends_work_to_a_server_only_where_that_repays_the_link() {
    let source = "dim TERMS = 2000;
        pipeline p(x: f32[1000]) -> (y: f32[1000]) { let y[i] = sum[k < TERMS](sin(x[i] * f32(k))); }";
    let machine = std::fs::read_to_string(super::repository().join("examples/edge_and_server.toml")).unwrap();
    let folder = Folder::with(&[("p.tg", source), ("m.toml", &machine)]);
    folder.ok("schedule p.tg --target m.toml").prints("kernel on server").prints("send x").prints("send y");
    assert!(!folder.ok("schedule p.tg --target m.toml -D TERMS=1").stdout.contains("kernel on server"));
    folder.ok("run p.tg --target m.toml -i x=random -o y=alone.npy").says("so rank 0 runs the plan alone");

    let edge = "run p.tg --target m.toml --no-fallback -i x=random -o y=split.npy --runs 3 --trace t.json";
    let Some(_) = folder.job(0, &[edge, "run p.tg --target m.toml"]) else { return };
    assert_eq!(folder.read("split.npy"), folder.read("alone.npy"));
    assert!(!String::from_utf8(folder.read("t.json")).unwrap().contains("fallback"));

    folder.write("m.toml", machine.replace("memory = \"far\"", "memory = \"host\""));
    folder.exits(1, "schedule p.tg --target m.toml").says("`host` belongs to rank 0");
}
