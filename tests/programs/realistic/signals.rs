use std::f64::consts::TAU;

use tegula_ir::scalar::Elem::{F32, U32};

use super::{check, noise};
use crate::paths::tensor;

#[test]
fn fft() {
    let (re, im) = (noise(1, 3 * 64), noise(2, 3 * 64));
    let bin = |at: usize| {
        (0..64).fold((0.0, 0.0), |sum, t| {
            let ((sin, cos), from) = ((-TAU * (t * (at % 64)) as f64 / 64.0).sin_cos(), at / 64 * 64 + t);
            (sum.0 + re[from] * cos - im[from] * sin, sum.1 + re[from] * sin + im[from] * cos)
        })
    };
    let (real, imaginary) = (0..3 * 64).map(bin).unzip();
    let inputs = vec![tensor(F32, &[3, 64], re), tensor(F32, &[3, 64], im)];
    check(include_str!("fft.tg"), vec![(inputs, vec![real, imaginary])], 1e-5);
}

#[test]
fn biquad() {
    // Direct form I, where the program has the transposed form II.
    let mut past = [[0.0; 4]; 11];
    let run = |(seed, length): (u64, usize)| {
        let (x, mut y) = (noise(seed, 11 * length), Vec::new());
        for (channel, [x1, x2, y1, y2]) in past.iter_mut().enumerate() {
            for &sample in &x[channel * length..][..length] {
                let out = 0.2 * sample + 0.4 * *x1 + 0.2 * *x2 + 0.5 * *y1 - 0.3 * *y2;
                (*x2, *x1, *y2, *y1) = (*x1, sample, *y1, out);
                y.push(out);
            }
        }
        (vec![tensor(F32, &[11, length], x)], vec![y])
    };
    check(include_str!("biquad.tg"), [(1, 100), (2, 0), (3, 1), (4, 37)].map(run).into(), 1e-5);
}

#[test]
fn dynamic_time_warping() {
    let (a, b) = (noise(1, 23), noise(2, 41));
    let mut cost = [[f64::INFINITY; 42]; 24];
    cost[0][0] = 0.0;
    for (i, j) in (0..23).flat_map(|i| (0..41).map(move |j| (i, j))) {
        cost[i + 1][j + 1] = (a[i] - b[j]).abs() + cost[i][j].min(cost[i][j + 1]).min(cost[i + 1][j]);
    }
    check(
        include_str!("dtw.tg"),
        vec![(vec![tensor(F32, &[23], a), tensor(F32, &[41], b)], vec![vec![cost[23][41]]])],
        0.0,
    );
}

#[test]
fn kalman() {
    let mut tracks = [(0.0, 0.0, [1.0, 0.0, 1.0]); 19];
    let run = |seed| {
        let seen = noise(seed, 19);
        for ((place, speed, [pp, ps, ss]), z) in tracks.iter_mut().zip(&seen) {
            *place += 0.5 * *speed;
            (*pp, *ps, *ss) = (*pp + *ps + 0.25 * *ss + 0.01, *ps + 0.5 * *ss, *ss + 0.01);
            let (gain, miss) = ([*pp, *ps].map(|p| p / (*pp + 0.1)), z - *place);
            (*place, *speed) = (*place + gain[0] * miss, *speed + gain[1] * miss);
            (*pp, *ps, *ss) = (*pp - gain[0] * *pp, *ps - gain[0] * *ps, *ss - gain[1] * *ps);
        }
        (vec![tensor(F32, &[19], seen)], vec![tracks.iter().flat_map(|track| [track.0, track.1]).collect()])
    };
    check(include_str!("kalman.tg"), (0..6).map(run).collect(), 1e-4);
}

#[test]
fn philox() {
    let block = |counter: u32, mut key: [u32; 2]| {
        let mut c = [counter, 0, 0, 0];
        for _ in 0..10 {
            let (p, q) = (u64::from(c[0]) * 0xd251_1f53, u64::from(c[2]) * 0xcd9e_8d57);
            c = [(q >> 32) as u32 ^ c[1] ^ key[0], q as u32, (p >> 32) as u32 ^ c[3] ^ key[1], p as u32];
            key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
        }
        c
    };
    // The generator's published value for a counter and a key of zero.
    assert_eq!(block(0, [0, 0]), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
    let run = |key: [u32; 2]| {
        (vec![tensor(U32, &[2], key)], vec![(0..101).flat_map(|n| block(n, key)).map(f64::from).collect()])
    };
    check(include_str!("philox.tg"), [[0, 0], [0xdead_beef, 7]].map(run).into(), 0.0);
}
