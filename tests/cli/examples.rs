//! Each example runs by the command in its first comment, and gives what it promises.

use std::fs;

use crate::{Folder, repository};

fn with_examples() -> Folder {
    let folder = Folder::with(&[]);
    for entry in fs::read_dir(repository().join("examples")).unwrap().map(Result::unwrap) {
        if let Ok(bytes) = fs::read(entry.path()) {
            folder.write(&format!("examples/{}", entry.file_name().display()), bytes);
        }
    }
    folder
}

/// Runs an example's command. With a `tolerance`, the interpreter must then agree with every output.
fn run(name: &str, tolerance: &str) -> Folder {
    let folder = with_examples();
    let source = String::from_utf8(folder.read(&format!("examples/{name}.tg"))).unwrap();
    let command = source.lines().find_map(|line| line.strip_prefix("//   tg ")).unwrap();
    let target = command.split(' ').skip_while(|word| *word != "--target").nth(1).unwrap_or("host");
    assert_eq!(folder.ok(&format!("check examples/{name}.tg --target {target}")).stderr, "");
    folder.ok(&format!("{command} --out-dir compiled"));

    if !tolerance.is_empty() {
        let inputs = command.split(" -o ").next().unwrap();
        folder.ok(&format!("{inputs} --interpret {} {tolerance}", expecting(&folder, "compiled")));
    }
    folder
}

/// The options that compare each output with its file in `directory`.
fn expecting(folder: &Folder, directory: &str) -> String {
    let outputs = fs::read_dir(folder.path(directory)).unwrap().map(|entry| entry.unwrap().path());
    let names = outputs.map(|path| path.file_stem().unwrap().display().to_string());
    names.map(|name| format!("--expect {name}={directory}/{name}.npy")).collect::<Vec<_>>().join(" ")
}

fn grey(folder: &Folder, name: &str) -> image::GrayImage {
    image::load_from_memory(&folder.read(name)).unwrap().into_luma8()
}

#[test]
fn every_example_has_a_test() {
    for path in fs::read_dir(repository().join("examples")).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().is_some_and(|extension| extension == "tg") {
            let call = format!("run(\"{}\"", path.file_stem().unwrap().display());
            assert!(include_str!("examples.rs").contains(&call), "{} is not run", path.display());
        }
    }
}

#[test]
fn the_program_in_the_readme_is_the_example() {
    let read = |path| fs::read_to_string(repository().join(path)).unwrap();
    let example = read("examples/edges.tg");
    assert!(read("README.md").contains(&example[example.find("dim H").unwrap()..]));
}

#[test]
fn edges_are_those_of_the_sobel_operator() {
    let folder = run("edges", "");
    let (scene, edges) = (grey(&folder, "examples/scene.png"), grey(&folder, "edges.png"));
    assert_eq!(edges.dimensions(), scene.dimensions());
    for (x, y, found) in edges.enumerate_pixels() {
        let p = |u, v| {
            let (x, y) = (x.saturating_add_signed(u), y.saturating_add_signed(v));
            f64::from(scene[(x.min(scene.width() - 1), y.min(scene.height() - 1))][0])
        };
        let dx = p(1, -1) + 2.0 * p(1, 0) + p(1, 1) - p(-1, -1) - 2.0 * p(-1, 0) - p(-1, 1);
        let dy = p(-1, 1) + 2.0 * p(0, 1) + p(1, 1) - p(-1, -1) - 2.0 * p(0, -1) - p(1, -1);
        assert!(((dx.hypot(dy) / 4.0).min(255.0) - f64::from(found[0])).abs() < 0.501, "at {x}, {y}");
    }
}

#[test]
fn the_scene_is_the_one_in_the_repository() {
    let folder = run("scene", "");
    let (made, kept) = (grey(&folder, "scene.png"), grey(&folder, "examples/scene.png"));
    // A ray that grazes an outline may fall on either side of it.
    let different = made.iter().zip(kept.iter()).filter(|(made, kept)| made.abs_diff(**kept) > 1).count();
    assert!(
        made.dimensions() == kept.dimensions() && different < made.len() / 500,
        "{different} pixels differ"
    );
}

#[test]
fn equalising_counts_every_pixel_and_keeps_their_order() {
    let folder = run("equalize", "--atol 0");
    let (scene, even) = (grey(&folder, "examples/scene.png"), grey(&folder, "even.png"));
    let mut counts = vec![0.0; 256];
    scene.iter().for_each(|&level| counts[usize::from(level)] += 1.0);
    assert_eq!(folder.numbers("counts.csv"), counts);
    let mut pairs: Vec<(u8, u8)> = scene.iter().copied().zip(even.iter().copied()).collect();
    pairs.sort();
    assert!(pairs.is_sorted_by_key(|pair| pair.1) && pairs[pairs.len() - 1].1 == 255);
}

#[test]
fn the_mandelbrot_set_is_black_inside() {
    let picture = grey(&run("mandelbrot", ""), "mandelbrot.png");
    // At about 0 + 0i, and at -2.41 - 1.14i, which escapes after one step of 200.
    assert_eq!((picture[(231, 109)][0], picture[(0, 0)][0]), (0, 18));
}

#[test]
fn the_pentomino_grows_as_it_should() {
    let mut cells: Vec<(i32, i32)> = vec![(0, 1), (0, 2), (1, 0), (1, 1), (2, 1)];
    for _ in 0..100 {
        let mut around = std::collections::BTreeMap::new();
        for ((y, x), k) in cells.iter().flat_map(|cell| (0..9).map(move |k| (cell, k))) {
            *around.entry((y + k / 3 - 1, x + k % 3 - 1)).or_insert(0) += 1;
        }
        cells = around
            .into_iter()
            .filter(|(at, n)| *n == 3 || *n == 4 && cells.contains(at))
            .map(|(at, _)| at)
            .collect();
    }
    assert_eq!(run("life", "").numbers("alive.csv"), [cells.len() as f64]);
}

#[test]
fn smoothing_keeps_the_peak_in_the_afternoon() {
    let trend = run("smooth", "--rtol 1e-5").numbers("trend.csv");
    let peak = (0..trend.len()).max_by(|&a, &b| trend[a].total_cmp(&trend[b]));
    assert_eq!((trend.len(), peak), (24, Some(14)));
}

#[test]
fn the_middle_of_the_plate_settles_near_a_quarter() {
    let folder = run("heat", "");
    let middle = f64::from(grey(&folder, "plate.png")[(24, 23)][0]) / 255.0;
    assert!((0.2..0.27).contains(&middle) && folder.numbers("rounds.csv")[0] < 100_000.0, "{middle}");
}

#[test]
fn the_cholesky_factor_multiplies_back() {
    const N: usize = 4 * 64;
    let folder = run("cholesky", "");
    let points: Vec<f32> = (0..N).map(|at| (at * 37 % 101) as f32 / 50.0).collect();
    folder.write("points.bin", bytemuck::cast_slice::<f32, u8>(&points));
    folder.ok("run examples/cholesky.tg -i points=points.bin -o tiles=tiles.bin");
    let tiles = folder.read("tiles.bin");
    let l = |i: usize, j: usize| {
        let at = ((i / 64 * 4 + j / 64) * 64 + i % 64) * 64 + j % 64;
        f32::from_le_bytes(tiles[4 * at..][..4].try_into().unwrap())
    };
    for (i, j) in (0..N * N).step_by(7).map(|at| (at / N, at % N)) {
        let expected = (-(points[i] - points[j]).abs()).exp() + f32::from(i == j);
        assert!(((0..N).map(|k| l(i, k) * l(j, k)).sum::<f32>() - expected).abs() < 1e-4, "at {i}, {j}");
        assert!(j <= i || l(i, j) == 0.0);
    }
}

#[test]
fn driving_across_three_devices_agrees_with_the_interpreter() {
    let folder = run("driving", "");
    let small = "run examples/driving.tg -D H=64 -D W=128 -D POINTS=9000 -i camera=random -i lidar=random -i speed=12";
    folder.ok(&format!("{small} --interpret --out-dir ."));
    folder.ok(&format!(
        "{small} --target vehicle --expect steer=steer.npy --expect brake=brake.npy --atol 1e-6"
    ));
}

#[test]
fn attention_agrees_with_the_interpreter() {
    run("attention", "--rtol 1e-4");
}

#[test]
fn the_benchmark_programs_agree_in_every_form() {
    let small = [
        ("harris", "-D H=19 -D W=37", "img", "response", "--atol 1e-3"),
        ("unsharp", "-D H=19 -D W=37", "img", "sharp", ""),
        ("blackscholes", "-D N=101", "spot strike years", "call", "--atol 1e-5"),
        ("softmax", "-D R=5 -D C=67", "x", "y", ""),
        ("layernorm_gelu", "-D R=5 -D C=67", "x gamma beta", "y", "--atol 1e-5"),
        ("matmul", "-D M=13 -D K=29 -D N=37", "a b", "c", ""),
        ("attention", "-D HEADS=2 -D T=23 -D D=17", "q k v", "o", ""),
    ];
    let (folder, benches) = (Folder::with(&[]), repository().join("benches"));
    for (name, dims, inputs, output, tolerance) in small {
        let inputs: Vec<String> = inputs.split(' ').map(|input| format!("-i {input}=random")).collect();
        let command = format!("run p.tg {dims} {}", inputs.join(" "));
        let plain = benches.join(format!("programs/{name}.tg"));
        folder.write("p.tg", fs::read(&plain).unwrap());
        folder.ok(&format!("{command} --interpret -o {output}=expected.npy"));

        let forms = fs::read_dir(benches.join("forms")).unwrap().map(|entry| entry.unwrap().path());
        for form in forms.filter(|form| form.file_prefix().unwrap() == name).chain([plain]) {
            folder.write("p.tg", fs::read(&form).unwrap());
            folder.ok(&format!("{command} --expect {output}=expected.npy {tolerance}"));
        }
    }
}

#[test]
fn neighbours_are_summed_row_by_row() {
    let folder = run("neighbours", "--rtol 1e-5");
    for (name, text) in
        [("starts", "0\n3\n3\n4\n"), ("to", "1\n2\n2\n0\n"), ("features", "1,2\n10,20\n100,200\n")]
    {
        folder.write(&format!("{name}.csv"), text);
    }
    let inputs = "-i starts=starts.csv -i neighbours=to.csv -i features=features.csv";
    folder.ok(&format!("run examples/neighbours.tg {inputs} -o sums=sums.csv"));
    assert_eq!(folder.numbers("sums.csv"), [210.0, 420.0, 0.0, 0.0, 1.0, 2.0]);
}

#[test]
fn the_examples_agree_with_the_interpreter_on_a_gpu() {
    let examples = [
        ("attention", "-D T=24 -D HEADS=2 -i q=random -i k=random -i v=random"),
        ("cholesky", "-D TILES=2 -D B=12 -i points=random"),
        (
            "driving",
            "-D H=64 -D W=128 -D POINTS=9000 --target vehicle -i camera=random -i lidar=random -i speed=12",
        ),
        ("edges", "-D H=45 -D W=70 -i img=random"),
        ("equalize", "-D H=90 -D W=70 -i img=random"),
        ("heat", "-D N=12 -i tolerance=1e-3"),
        ("life", "-D N=24 --runs 10"),
        ("mandelbrot", "-D H=30 -D W=40 -D STEPS=12 -i zoom=1"),
        ("neighbours", "-D NODES=50 -D EDGES=200 -i starts=random -i neighbours=random -i features=random"),
        ("scene", "-D H=27 -D W=48"),
        ("smooth", "-i series=examples/readings.csv -i keep=0.6"),
    ];
    for (name, options) in examples.into_iter().filter(|_| crate::gpu::is_present()) {
        let (folder, command) = (with_examples(), format!("run examples/{name}.tg {options}"));
        folder.ok(&format!("{command} --interpret --out-dir expected"));
        let on_gpu = format!("{command} --device gpu --no-fallback --trace t.json");
        if name == "scene" {
            // A ray that grazes an outline may fall on either side of it.
            folder.ok(&format!("{command} --interpret -o picture=expected.png"));
            folder.ok(&format!("{on_gpu} -o picture=found.png"));
            let (found, expected) = (grey(&folder, "found.png"), grey(&folder, "expected.png"));
            let different = found.iter().zip(expected.iter()).filter(|(a, b)| a.abs_diff(**b) > 1).count();
            assert!(different < found.len() / 200, "{different} pixels differ");
        } else {
            folder.ok(&format!("{on_gpu} {} --rtol 1e-4 --atol 1e-5", expecting(&folder, "expected")));
        }
        assert!(crate::devices::used(&folder, "gpu"), "{name}");
    }
}
