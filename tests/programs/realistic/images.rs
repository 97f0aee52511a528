use tegula_ir::scalar::Elem;
use tegula_ir::tensor::Tensor;

use super::{check, noise};
use crate::paths::tensor;

#[derive(Clone)]
struct Image {
    height: i32,
    width: i32,
    pixels: Vec<f64>,
}

impl Image {
    fn new(height: i32, width: i32, mut pixel: impl FnMut(i32, i32) -> f64) -> Image {
        Image { height, width, pixels: (0..height * width).map(|at| pixel(at / width, at % width)).collect() }
    }

    /// Bright discs on a slope, with noise, in whole numbers up to `white`.
    fn scene(height: i32, width: i32, white: f64) -> Image {
        let grain = noise(1, (height * width) as usize);
        Image::new(height, width, |y, x| {
            let disc = if (y % 24 - 12).pow(2) + (x % 30 - 15).pow(2) < 70 {
                0.05 * f64::from(1 + x / 15)
            } else {
                0.0
            };
            (white
                * (0.1
                    + 0.2 * f64::from(y) / f64::from(height)
                    + disc
                    + 0.04 * grain[(y * width + x) as usize]))
                .round()
        })
    }

    fn like(&self, pixel: impl FnMut(i32, i32) -> f64) -> Image {
        Image::new(self.height, self.width, pixel)
    }

    fn clamp(&self, y: i32, x: i32) -> f64 {
        self.pixels[(y.clamp(0, self.height - 1) * self.width + x.clamp(0, self.width - 1)) as usize]
    }

    fn zero(&self, y: i32, x: i32) -> f64 {
        if (0..self.height).contains(&y) && (0..self.width).contains(&x) { self.clamp(y, x) } else { 0.0 }
    }

    fn mirror(&self, y: i32, x: i32) -> f64 {
        let reflect = |i: i32, n: i32| n - 1 - (n - 1 - i.abs()).abs();
        self.clamp(reflect(y, self.height), reflect(x, self.width))
    }

    fn tensor(&self, elem: Elem) -> Tensor {
        tensor(elem, &[self.height as usize, self.width as usize], self.pixels.clone())
    }
}

fn window(reach: i32) -> impl Iterator<Item = (i32, i32)> {
    (-reach..=reach).flat_map(move |v| (-reach..=reach).map(move |u| (v, u)))
}

fn binomial(offset: i32) -> f64 {
    [6.0, 4.0, 1.0][offset.unsigned_abs() as usize]
}

#[test]
fn camera() {
    let mut raw = Image::scene(38, 70, 1023.0);
    raw.pixels[500] = 1023.0;
    let calm = raw.like(|y, x| {
        let around = [(-2, 0), (2, 0), (0, -2), (0, 2)].map(|(v, u)| raw.mirror(y + v, x + u));
        raw.clamp(y, x).min(around.into_iter().fold(0.0, f64::max))
    });
    let matrix = [[400.0, -100.0, -44.0], [-60.0, 380.0, -64.0], [-10.0, -130.0, 396.0]];
    let mut rgb = Vec::new();
    raw.like(|y, x| {
        let planes = [0, 1, 2].map(|c| {
            let taps = window(1).filter(|(v, u)| ((y + v) & 1) + ((x + u) & 1) == c);
            let taps: Vec<_> = taps
                .map(|(v, u)| (f64::from((2 - v.abs()) * (2 - u.abs())), calm.mirror(y + v, x + u)))
                .collect();
            (taps.iter().map(|(w, value)| w * value).sum::<f64>() / taps.iter().map(|tap| tap.0).sum::<f64>())
                .floor()
        });
        rgb.extend(matrix.map(|row| {
            let level =
                (row.iter().zip(planes).map(|(a, b)| a * b).sum::<f64>() / 256.0).floor().clamp(0.0, 1023.0);
            (255.0 * (level / 1023.0).powf(1.0 / 2.2)).round()
        }));
        0.0
    });
    check(include_str!("camera.tg"), vec![(vec![raw.tensor(Elem::U16)], vec![rgb])], 0.0);
}

#[test]
fn canny() {
    let img = Image::scene(45, 67, 255.0);
    let blur = |y, x| {
        (window(2).map(|(v, u)| binomial(v) * binomial(u) * img.clamp(y + v, x + u)).sum::<f64>() / 256.0)
            .floor()
    };
    let gx = |y, x| {
        (-1..=1).map(|v: i32| f64::from(2 - v.abs()) * (blur(y + v, x + 1) - blur(y + v, x - 1))).sum::<f64>()
    };
    let gy = |y, x| {
        (-1..=1).map(|u: i32| f64::from(2 - u.abs()) * (blur(y + 1, x + u) - blur(y - 1, x + u))).sum::<f64>()
    };
    let size = img.like(|y, x| gx(y, x).abs() + gy(y, x).abs());
    let thin = img.like(|y, x| {
        let (a, b) = (gx(y, x), gy(y, x));
        let (v, u) = match () {
            () if 5.0 * b.abs() < 2.0 * a.abs() => (0, 1),
            () if 5.0 * a.abs() < 2.0 * b.abs() => (1, 0),
            () => (1, if (a < 0.0) == (b < 0.0) { 1 } else { -1 }),
        };
        let here = size.clamp(y, x);
        if here > size.zero(y - v, x - u) && here >= size.zero(y + v, x + u) { here } else { 0.0 }
    });
    let mut edges = img.like(|_, _| 0.0);
    let mut pending: Vec<_> =
        (0..45 * 67).map(|at| (at / 67, at % 67)).filter(|&(y, x)| thin.clamp(y, x) > 150.0).collect();
    while let Some((y, x)) = pending.pop() {
        if thin.zero(y, x) > 40.0 && edges.zero(y, x) == 0.0 {
            edges.pixels[(y * 67 + x) as usize] = 1.0;
            pending.extend(window(1).map(|(v, u)| (y + v, x + u)));
        }
    }
    assert!(edges.pixels.contains(&1.0) && edges.pixels.contains(&0.0));
    check(include_str!("canny.tg"), vec![(vec![img.tensor(Elem::U8)], vec![edges.pixels])], 0.0);
}

fn sharpen(img: &Image, levels: u32) -> Image {
    if levels == 0 {
        return img.clone();
    }
    let down = |y, x| {
        window(2).map(|(v, u)| binomial(v) * binomial(u) * img.clamp(2 * y + v, 2 * x + u)).sum::<f64>()
            / 256.0
    };
    let small = Image::new((img.height + 1) / 2, (img.width + 1) / 2, down);
    let up = |from: &Image, y: i32, x: i32| {
        let corners = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(v, u)| from.clamp((y + v) / 2, (x + u) / 2));
        corners.iter().sum::<f64>() / 4.0
    };
    let coarse = sharpen(&small, levels - 1);
    img.like(|y, x| up(&coarse, y, x) + 1.5 * (img.clamp(y, x) - up(&small, y, x)))
}

#[test]
fn pyramid() {
    let run = |(height, width)| {
        let img = Image::scene(height, width, 255.0);
        (vec![img.tensor(Elem::F32)], vec![sharpen(&img, 3).pixels])
    };
    check(include_str!("pyramid.tg"), [(50, 75), (1, 1), (17, 64), (0, 9)].map(run).into(), 1e-4);
}

#[test]
fn equalise() {
    let img = Image::scene(61, 83, 255.0);
    let rank = |level: f64| img.pixels.iter().filter(|&&other| other <= level).count();
    let table: Vec<_> = (0..256).map(|level| (rank(level.into()) * 255 / img.pixels.len()) as f64).collect();
    let even = img.pixels.iter().map(|&level| table[level as usize]).collect();
    check(include_str!("equalise.tg"), vec![(vec![img.tensor(Elem::U8)], vec![even])], 0.0);
}

#[test]
fn mandelbrot() {
    let counts = Image::new(33, 50, |y, x| {
        let c = (-8192 + 220 * i64::from(x), -4096 + 220 * i64::from(y));
        let orbit = std::iter::successors(Some((0i64, 0i64)), |&(a, b)| {
            Some((((a * a - b * b) >> 12) + c.0, ((a * b) >> 11) + c.1))
        });
        orbit.take(60).take_while(|(a, b)| a * a + b * b <= 4 << 24).count() as f64
    });
    let inputs = vec![tensor(Elem::I32, &[2], [-8192, -4096]), tensor(Elem::I32, &[], [220])];
    check(include_str!("mandelbrot.tg"), vec![(inputs, vec![counts.pixels])], 0.0);
}
