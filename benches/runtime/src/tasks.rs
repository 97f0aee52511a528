//! The graphs of `tasks.cpp`, as extern tasks ordered by tokens. The compiler is told no task's cost.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use tegula_runtime::{Input, Instance, Output, Policy};

use crate::{Bench, Result, pin, spin, time};

struct Graph {
    name: &'static str,
    task_ns: u64,
    after: Vec<Vec<usize>>,
    cost_ns: Vec<u64>,
}

/// The first output of SplitMix64.
fn mix(seed: usize) -> usize {
    let mut n = (seed as u64).wrapping_add(0x9e3779b97f4a7c15);
    n = (n ^ n >> 30).wrapping_mul(0xbf58476d1ce4e5b9);
    n = (n ^ n >> 27).wrapping_mul(0x94d049bb133111eb);
    (n ^ n >> 31) as usize
}

impl Graph {
    fn new(name: &'static str, tasks: usize, task_ns: u64, after: impl Fn(usize) -> Vec<usize>) -> Graph {
        Graph { name, task_ns, after: (0..tasks).map(after).collect(), cost_ns: vec![task_ns; tasks] }
    }

    fn wavefront(name: &'static str, side: usize, task_ns: u64) -> Graph {
        let left = |i: usize| (!i.is_multiple_of(side)).then(|| i - 1);
        Graph::new(name, side * side, task_ns, |i| i.checked_sub(side).into_iter().chain(left(i)).collect())
    }

    fn all() -> Vec<Graph> {
        let layered = |i: usize| {
            (0..3).filter(|_| i >= 100).map(|j| (i / 100 - 1) * 100 + mix(3 * i + j) % 100).collect()
        };
        let mut graphs = Vec::new();
        for task_ns in [0, 2000] {
            graphs.push(Graph::new("chain", 10_000, task_ns, |i| i.checked_sub(1).into_iter().collect()));
            graphs.push(Graph::wavefront("wavefront", 100, task_ns));
            graphs.push(Graph::new("layered", 10_000, task_ns, layered));
        }
        let mut skewed = Graph::wavefront("skewed", 32, 50_000);
        skewed
            .cost_ns
            .iter_mut()
            .enumerate()
            .filter(|(i, _)| mix(*i).is_multiple_of(10))
            .for_each(|(_, cost)| *cost *= 10);
        graphs.push(skewed);
        graphs
    }

    fn source(&self) -> Result<String> {
        let mut source = "extern task work(const id: i32, a: u8[0], b: u8[0], c: u8[0]) -> (done: u8[0]);
            pipeline graph(start: u8[0]) -> (end: u8[0]) { let end = start;\n"
            .to_owned();
        for (id, after) in self.after.iter().enumerate() {
            let token =
                |at: usize| after.get(at).map_or("start".to_owned(), |earlier| format!("_t{earlier}"));
            writeln!(source, "let _t{id} = work({id}, {}, {}, {});", token(0), token(1), token(2))?;
        }
        Ok(source + "}")
    }

    fn bound_us(&self, threads: usize) -> f64 {
        let mut finish = Vec::new();
        for (after, cost) in self.after.iter().zip(&self.cost_ns) {
            finish.push(cost + after.iter().map(|&earlier| finish[earlier]).max().unwrap_or(0));
        }
        let work = self.cost_ns.iter().sum::<u64>() as f64 / threads as f64;
        work.max(finish.into_iter().max().unwrap_or(0) as f64) / 1e3
    }
}

fn once(instance: &mut Instance) -> tegula_runtime::Result<()> {
    instance.run(&[Input::new::<u8>(&[])], &mut [Output::new::<u8>(&mut [])])
}

/// Checks that a run calls every task once, after those that it waits for.
fn audit(instance: &mut Instance, graph: &Graph) -> Result {
    let counts: Arc<Vec<AtomicU32>> = Arc::new(graph.after.iter().map(|_| AtomicU32::new(0)).collect());
    let (seen, after) = (counts.clone(), graph.after.clone());
    instance.supply("work", move |call| {
        let id = call.input(0)?.as_slice::<i32>()?[0] as usize;
        seen[id].fetch_add(
            if after[id].iter().all(|&earlier| seen[earlier].load(SeqCst) > 0) { 1 } else { 2 },
            SeqCst,
        );
        Ok(())
    })?;
    once(instance)?;
    if counts.iter().all(|count| count.load(SeqCst) == 1) {
        Ok(())
    } else {
        Err(format!("{} ran wrongly", graph.name).into())
    }
}

pub fn run(bench: &Bench) -> Result {
    let settings =
        [(Policy::Auto, true), (Policy::Auto, false), (Policy::Static, true), (Policy::Dynamic, true)];
    for graph in Graph::all() {
        pin(&bench.cores);
        let plan = bench.plan(graph.name, &graph.source()?)?;
        for (policy, history) in settings {
            pin(&bench.cores);
            let mut instance =
                Instance::new(&plan, &bench.runtime().policy(policy).history(history).build())?;
            pin(&bench.cores[..1]);
            audit(&mut instance, &graph)?;
            let cost_ns = graph.cost_ns.clone();
            instance.supply("work", move |call| {
                spin(cost_ns[call.input(0)?.as_slice::<i32>()?[0] as usize]);
                Ok(())
            })?;
            let (min, bound) = (time(|| once(&mut instance))?[0], graph.bound_us(bench.cores.len()));
            let (Graph { name, task_ns, .. }, overhead) =
                (&graph, (min - bound) * 1e3 / graph.after.len() as f64);
            println!(
                r#"{{"bench": "tasks", "graph": "{name}", "task_ns": {task_ns}, "policy": "{policy}", "history": {history}, "min_us": {min:.1}, "bound_us": {bound:.1}, "overhead_ns": {overhead:.1}}}"#
            );
        }
    }
    Ok(())
}
