//! Seeded nests of reductions, transposes and scans, at sizes that fill vectors and panels, against the
//! interpreter. The random programs are mostly too small for those.

use fastrand::Rng;

use crate::planned::agrees;

fn each_seed(program: impl Fn(&mut Rng) -> String) {
    let scale: u64 = std::env::var("TG_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap());
    for seed in 0..12 * scale * scale {
        let text = program(&mut Rng::with_seed(seed));
        println!("seed {seed}: {text}");
        agrees(&text, &[]);
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A fixed or per-run dim for each of these letters.
fn dims(rng: &mut Rng, letters: &str, sizes: &[u32]) -> String {
    let dim = |letter| format!("dim {letter} {} {};", pick(rng, &["=", "=", "=", "<="]), pick(rng, sizes));
    letters.chars().map(dim).collect()
}

fn list(letters: &[char]) -> String {
    letters.iter().map(char::to_string).collect::<Vec<_>>().join(", ")
}

/// A parameter with some of these axes in any order, and a load of it.
fn operand(rng: &mut Rng, name: &str, elem: &str, axes: &[&str]) -> (String, String) {
    let mut axes: Vec<char> = pick(rng, axes).chars().collect();
    rng.shuffle(&mut axes);
    (format!("{name}: {elem}[{}]", list(&axes).to_uppercase()), format!("{name}[{}]", list(&axes)))
}

#[test]
fn nested_reductions() {
    each_seed(|rng| {
        let sizes = dims(rng, "IJK", &[3, 9, 13, 16, 21, 34]) + &dims(rng, "O", &[1, 1, 8, 11]);
        let elem = pick(rng, &["f32", "f32", "f64", "i32"]);
        let (a, x) = operand(rng, "a", elem, &["ik", "ik", "ijk", "k"]);
        let (b, z) = operand(rng, "b", elem, &["jk", "jk", "jko"]);
        let (c, w) = operand(rng, "c", elem, &["jo", "ij", "j"]);
        let term = pick(rng, &["X * Z", "(X - Z) * (X - Z)", "abs(X - Z)"]).replace('X', &x).replace('Z', &z);
        let inner = format!("{}[k < K]({term})", pick(rng, &["sum", "sum", "sum", "max"]));
        let term =
            pick(rng, &["S", "S * W", "max(S - 20, 0) * W", "S + W"]).replace('S', &inner).replace('W', &w);
        let range = pick(rng, &["j < J", "j < J", "j < min(i + 1, J)", "j in 1..J"]);
        let outer = pick(rng, &["sum", "sum", "max", "argmin"]);
        format!(
            "{sizes} pipeline p({a}, {b}, {c}, _sizes: u8[I, J, K, O]) -> (y: {elem}[I, O]) {{
                let y[i, o] = {elem}({outer}[{range}]({term}));
            }}"
        )
    });
}

#[test]
fn transposes_and_scans() {
    each_seed(|rng| {
        let sizes = dims(rng, "IJ", &[5, 8, 16, 19, 37, 70]) + &dims(rng, "N", &[1, 1, 3]);
        let [from, other, to] =
            [(); 3].map(|()| pick(rng, &["f32", "f32", "f64", "i32", "i16", "u8", "i64"]));
        let (a, x) = operand(rng, "a", from, &["nij", "ij"]);
        let (b, z) = operand(rng, "b", other, &["nij", "ij", "j", "i"]);
        let x = x.replace('j', pick(rng, &["j", "j", "J - 1 - j"]));
        let (x, z) = (format!("{to}({x})"), format!("{to}({z})"));
        let direction = pick(rng, &["", "rev"]);
        let body = match rng.u8(..4) {
            0 => format!("let y[n, i, j] = {x} + {z};"),
            1 => format!("let y[n, i, j] = scan[{direction} j](s = {to}(1); s + {x} * {z});"),
            2 => format!(
                "let (_s, y)[n, i, j] = scan[{direction} j](s = {to}(1), t = {to}(2); ({x}, max(t, s) + {z}));"
            ),
            _ => format!(
                "let (y, s)[n, i, j] = scan[{direction} j](s = {to}(0), t = {to}(0); (t + {x}, {z})); let y = y + s;"
            ),
        };
        let body = body.replacen("[n, i, j]", "[n < N, i < I, j < J]", 1);
        format!("{sizes} pipeline p({a}, {b}, _sizes: u8[N, I, J]) -> (y: {to}[N, I, J]) {{ {body} }}")
    });
}
