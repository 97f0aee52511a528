//! Seeded reductions, products, stacks, transposes and scans, at sizes that fill vectors and panels, against the
//! interpreter. The random programs are mostly too small for those.

use fastrand::Rng;

use crate::paths::{Path, Setting};
use crate::planned::{agrees, agrees_on};

fn each_seed(program: impl Fn(&mut Rng) -> String) {
    let scale: u64 = std::env::var("TG_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap());
    for seed in 0..12 * scale * scale {
        let text = program(&mut Rng::with_seed(seed));
        println!("seed {seed}: {text}");
        agrees(&text, &[]);
        if seed % 4 == 0 && crate::adapter::is_software() {
            agrees_on([Path::on_gpu(Setting::Gpu)], &text, &[]);
        }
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

/// A factor of a product, and its parameter. It may be converted, shifted, or a block of a larger tensor.
fn factor(rng: &mut Rng, name: &str, axes: &[&str]) -> (String, String) {
    let elem = pick(rng, &["f32", "f32", "f32", "u8", "f16"]);
    let (mut param, mut load) = operand(rng, name, elem, axes);
    if rng.u8(..4) == 0 {
        (param, load) = (param.replace(']', " + 5]"), load.replace(']', " + 3]"));
    }
    let load = if elem == "f32" { load } else { format!("f32({load})") };
    (param, pick(rng, &["X", "X", "X", "(X + 1)", "sqrt(X)"]).replace('X', &load))
}

#[test]
fn products_however_they_are_written() {
    each_seed(|rng| {
        let mut sizes =
            [&[1, 13, 64, 67][..], &[9, 16, 35], &[3, 16, 33, 64], &[1, 2, 17]].map(|sizes| pick(rng, sizes));
        if rng.u8(..3) == 0 {
            rng.shuffle(&mut sizes);
        }
        let sizes: String =
            "IOKJ".chars().zip(sizes).map(|(dim, size)| dims(rng, &dim.to_string(), &[size])).collect();
        let (a, x) = factor(rng, "a", &["ik", "ik", "ijk"]);
        let (b, z) = factor(rng, "b", &["ko", "jko", "jk"]);
        let (c, w) = factor(rng, "c", &["ij", "jo", "j"]);
        let w = pick(rng, &["W", "W", "W", "cos(f32(j + o) / 99)"]).replace('W', &w);
        let test = pick(rng, &["k <= i", "k < i", "k > i - 2", "j >= k", "k < 20", "o < k"]);
        let body = pick(
            rng,
            &[
                "let y[i, o] = sum[j < J, k < K](X * Z * W);",
                "let y[i, o] = sum[k < K, j < J](W * X * Z / 2);",
                "let y[i, o] = sum[j < J](sum[k < K](X * Z) * W);",
                "let y[i, o] = sum[j < J](sum[k < K](X * Z / f32(_sizes[i, j, K - 1, o])) / J);",
                "let y[i, o] = sum[j < J, k < K](X * f32(_sizes[i, J - 1, k, o]) * Z / K);",
                "let y[i, o] = sum[j < J](sum[k < K](if T { X * Z } else { 0.0 }) + W);",
                "let y[i, o] = sum[j < J](sum[k < K](if T { 0.0 } else { X * Z }));",
                "var y: f32[I, O] = 1; y[i, o] += X * Z for [k < K, o < O, j < J, i < I];",
                "var y: f32[I, O] = 1; y[i / 2 * 2 % I, o] -= X * Z * W for [i < I, j < J, k < K, o < O];",
                "var y: f32[I, O] = 9; y[i, o] max= X * Z - W for [i < I, o < O, j < J, k < K];",
                "let y[i, o] = sum[j < J]({ var s = W; repeat k < K { s += X * Z; } s });",
                "let y[i, o] = { let j = 0 * o; var s = 1.0; var t = 0.0; repeat k < K { t = t / 2 + s; s = X * Z; } s + t };",
                "let all = sum[i < I](log(sum[k < K, j < J](X * 2))); let y[i, o] = all;",
            ],
        );
        let body = body.replace('X', &x).replace('Z', &z).replace('T', test).replace('W', &w);
        // These two subscripts are proved only for sizes that are fixed.
        let sizes =
            if body.contains("% I") || body.contains("0 * o") { sizes.replace("<=", "=") } else { sizes };
        format!("{sizes} pipeline p({a}, {b}, {c}, _sizes: u8[I, J, K, O]) -> (y: f32[I, O]) {{ {body} }}")
    });
}

#[test]
fn stacks_and_repeated_functions() {
    each_seed(|rng| {
        let sizes = dims(rng, "HW", &[64, 67, 70]);
        let mut part =
            || pick(rng, &["a", "b", "a * b", "exp(a - b)", "erf(-a / 4)", "erf(a / 4)", "tanh(-b)"]);
        let stack = [part(), part(), part()].join(", ");
        let mode = pick(rng, &[".clamp", ".zero", ".mirror", ".wrap"]);
        let middle = pick(
            rng,
            &[
                "let t = s * s + 1;",
                "let t[c < 3, y < H, x < W] = sum[v in -1..=1, u in -1..=1](sM[c, y + v, x + u]);",
                "let t[c < 3, y < H, x < W] = sum[v < 4](f32(v + 1) * sum[u in -2..1](sM[c, y + v, x + u] / 3));",
                "let t[c < 3, y < H, x < W] = min[u in -1..=2](2 * max[v < 3](sM[c, y - v, x + u]));",
                "let t[c < 3, y < H, x < W] = sum[v in -4..5, u in -3..6](exp(-f32(v * u) * bM[0, 0] / 9) * sM[c, y + v, x + u]);",
                "let t[c < 3, y < H, x < W] = sM[c + 1, y, x - 1] + s[0, y, x];",
                "let g[c < 2, d < 2, y, x] = sM[c, y, x] * sM[d + 1, y, x];
                let t[c < 3, y < H, x < W] = g[c / 2, 1, y - 1, x] + g[1, 0, y, x + 1];",
                "let g[c < 3, y, x] = sM[c, y, x] * 2; let t[c < 3, y < H, x < W] = g[c, y + 1, x] + g[2, y, x];",
                "let g[y, x, c] = s[c, y, x]; let t[c, y, x] = g[y, x, c] + gM[y, x + 1, c];",
                "let m[c, y] = sum[x](exp(s[c, y, x] / 9)); let t[c, y, x] = exp(s[c, y, x] / 9) / m[c, y];",
                "let m[c, x] = sum[y in 0..H](exp(a[y, x] - 3) * s[c, y, x]); let t[c, y, x] = exp(a[y, x] - 3) + m[c, x];",
                "var t = s; when a[0, 0] > 2 { t[1] = t[0] + exp(a - b); }",
            ],
        );
        let last = pick(
            rng,
            &[
                "let o = t[0] * t[2];",
                "let o = t[1];",
                "let o[y, x] = t[0, y, x] + tM[1, y, x + 1];",
                "let o[y, x] = t[0, y, x] + tM[3, y, x];",
                "let o[y, x] = max[c](t[c, y, x]) + erf(-b[y, x] * 0.3) + erf(b[y, x] * 0.3);",
                "var o = a; repeat _round < 2 { o += t[2]; }",
            ],
        );
        let body = format!("let s = [{stack}]; {middle} {last}").replace('M', mode);
        // A first element exists only where the sizes are fixed.
        let sizes = if body.contains("when") { sizes.replace("<=", "=") } else { sizes };
        format!("{sizes} pipeline p(a: f32[H, W], b: f32[H, W]) -> (o: f32[H, W]) {{ {body} }}")
    });
}
