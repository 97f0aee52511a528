//! The search, on problems whose answers are known.

use fastrand::Rng;
use tegula_compiler::machine::resolve as target;
use tegula_ir::machine::{Device, Link, Machine, Memory};
use tegula_passes::schedule::Options;

use super::try_planning;

/// Three processors, between which a byte takes a nanosecond.
fn three() -> Machine {
    let mut machine = Machine::with_cpu("three", 1);
    for name in ["p1", "p2"] {
        let others: Vec<_> = machine.memories.keys().collect();
        let memory = machine.memories.push(Memory { name: name.into(), bytes: None });
        machine.devices.push(Device::new(name, "npu", memory));
        let link = |other| Link { between: [other, memory], gb_per_s: 1.0, latency_ns: 0, channels: 0 };
        machine.links.extend(others.into_iter().map(link));
    }
    machine
}

/// The makespan in microseconds on three processors, given each task's times and each edge's delay.
fn makespan(costs: [[u32; 3]; 10], edges: [(usize, usize, u32); 15]) -> u64 {
    let (mut tasks, mut calls) = (String::new(), String::new());
    for (task, [a, b, c]) in costs.into_iter().enumerate() {
        let takes: Vec<_> = edges.iter().filter(|edge| edge.1 == task).collect();
        let gives: Vec<_> = edges.iter().filter(|edge| edge.0 == task).collect();
        let list = |edges: &[&(usize, usize, u32)], typed: bool| {
            let item = |(from, to, delay): &&_| {
                format!("e{from}_{to}{}", if typed { format!(": u8[{delay}000]") } else { "".into() })
            };
            edges.iter().map(item).collect::<Vec<_>>().join(", ")
        };
        let (params, results) = (list(&takes, true), list(&gives, true));
        tasks += &format!(
            "@cost(cpu = {a}us, p1 = {b}us, p2 = {c}us) extern task t{task}({params}) -> ({results});\n"
        );
        calls += &match gives.len() {
            0 => String::new(),
            1 => format!("let {} = ", list(&gives, false)),
            _ => format!("let ({}) = ", list(&gives, false)),
        };
        calls += &format!("t{task}({});\n", list(&takes, false));
    }
    let planned =
        try_planning(&format!("{tasks} pipeline p() -> () {{ {calls} }}"), three(), Options::default());
    planned.unwrap().schedule.main.block.makespan_ns() / 1000
}

/// The example of Topcuoglu, Hariri and Wu (2002), on which HEFT takes 80.
#[test]
fn the_heft_example_reaches_its_optimum() {
    #[rustfmt::skip]
    let costs = [
        [14, 16, 9], [13, 19, 18], [11, 13, 19], [13, 8, 17], [12, 13, 10],
        [13, 16, 9], [7, 15, 11], [5, 11, 14], [18, 12, 20], [21, 7, 16],
    ];
    #[rustfmt::skip]
    let edges = [
        (0, 1, 18), (0, 2, 12), (0, 3, 9), (0, 4, 11), (0, 5, 14), (1, 7, 19), (1, 8, 16), (2, 6, 23),
        (3, 7, 27), (3, 8, 23), (4, 8, 13), (5, 7, 15), (6, 9, 17), (7, 9, 11), (8, 9, 13),
    ];
    assert_eq!(makespan(costs, edges), 73);
}

/// The example of Arabnejad and Barbosa (2014), on which PEFT takes 122.
#[test]
fn the_peft_example_reaches_its_optimum() {
    #[rustfmt::skip]
    let costs = [
        [22, 21, 36], [22, 18, 18], [32, 27, 43], [7, 10, 4], [29, 27, 35],
        [26, 17, 24], [14, 25, 30], [29, 23, 36], [15, 21, 8], [13, 16, 33],
    ];
    #[rustfmt::skip]
    let edges = [
        (0, 1, 17), (0, 2, 31), (0, 3, 29), (0, 4, 13), (0, 5, 7), (1, 7, 3), (1, 8, 30), (2, 6, 16),
        (3, 7, 11), (3, 8, 7), (4, 8, 57), (5, 7, 5), (6, 9, 9), (7, 9, 42), (8, 9, 7),
    ];
    assert_eq!(makespan(costs, edges), 113);
}

/// A list scheduler scatters the leaves, which wait for nothing, and then pays for every join.
#[test]
fn coarsening_keeps_each_tree_of_a_forest_on_one_processor() {
    const TREES: u64 = 30;
    let tree = (0..3).fold("leaf()".to_string(), |half, _| format!("join({half}, {half})"));
    let source = format!(
        "@cost(cpu = 10us, npu = 10us) extern task leaf() -> (y: u8[900000]);
         @cost(cpu = 10us, npu = 10us) extern task join(a: u8[900000], b: u8[900000]) -> (y: u8[900000]);
         pipeline p() -> () {{ for _k < {TREES} {{ let _root = {tree}; }} }}"
    );
    let planned = try_planning(&source, three(), Options::default()).unwrap();
    assert_eq!(planned.schedule.main.block.makespan_ns(), TREES * 15 * 10_000 / 3);
}

/// Cuts a rectangle of bytes by time into pieces, so that a packing with no gap is known to exist.
fn cut(
    rng: &mut Rng,
    span: (usize, usize),
    pages: usize,
    depth: u32,
    pieces: &mut Vec<(usize, usize, usize)>,
) {
    if depth == 0 || pages < 2 || span.1 - span.0 < 2 {
        pieces.push((span.0, span.1, pages));
    } else if rng.bool() {
        let at = rng.usize(span.0 + 1..span.1);
        [(span.0, at), (at, span.1)].into_iter().for_each(|span| cut(rng, span, pages, depth - 1, pieces));
    } else {
        let lower = rng.usize(1..pages);
        [lower, pages - lower].into_iter().for_each(|pages| cut(rng, span, pages, depth - 1, pieces));
    }
}

#[test]
fn arenas_come_near_a_perfect_packing() {
    const TIMES: usize = 60;
    const PAGES: usize = 256;
    for seed in 0..3 {
        let mut pieces = Vec::new();
        cut(&mut Rng::with_seed(seed), (0, TIMES), PAGES, 7, &mut pieces);
        let (mut tasks, mut calls) = (String::new(), String::from("let token: u8[0] = 0;"));
        for time in 0..=TIMES {
            let numbered = || pieces.iter().enumerate();
            let ending = numbered().filter(|(_, piece)| piece.1 == time);
            let starting = numbered().filter(|(_, piece)| piece.0 == time);
            let lists = |pieces: Vec<(usize, &(usize, usize, usize))>| -> (String, String) {
                pieces
                    .iter()
                    .map(|(at, piece)| (format!("b{at}: u8[{}], ", piece.2 * 4096), format!("b{at}, ")))
                    .unzip()
            };
            let ((params, args), (results, names)) = (lists(ending.collect()), lists(starting.collect()));
            tasks += &format!("extern task free{time}({params}a: u8[0]) -> (b: u8[0]);\n");
            tasks += &format!("extern task make{time}(a: u8[0]) -> ({results}b: u8[0], c: u8[0]);\n");
            calls += &format!("let ({names}token, _c) = make{time}(free{time}({args}token));\n");
        }
        let source = format!("{tasks} pipeline p() -> () {{ {calls} }}");
        let planned = try_planning(&source, target("cpu1").unwrap(), Options::default()).unwrap();
        let pages = planned.schedule.main.arenas[0] as usize / 4096;
        assert!((PAGES..=PAGES * 11 / 10).contains(&pages), "seed {seed}: {pages} pages");
    }
}
