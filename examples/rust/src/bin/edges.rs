//! Finds edges in a part of a camera's frame, without copying that part out.

use tegula_runtime::Runtime;

tegula_runtime::include_plan!("edges");
use edges::dims::{H, W};

const FRAME_WIDTH: usize = 1280;
const FRAME_HEIGHT: usize = 720;

fn main() -> Result<(), tegula_runtime::Error> {
    // Dark on the left and bright on the right.
    let frame: Vec<f32> =
        (0..FRAME_HEIGHT * FRAME_WIDTH).map(|at| f32::from(at % FRAME_WIDTH >= 500)).collect();
    let (top, left) = (100, 200);

    let mut edges = edges::Instance::new(&Runtime::default())?;
    let mut strength = vec![0.0; H * W];
    // `build.rs` named this input as pitched, so its rows may lie a whole frame's width apart.
    let crop = &frame[top * FRAME_WIDTH + left..][..(H - 1) * FRAME_WIDTH + W];
    edges.run(crop, FRAME_WIDTH, &mut strength)?;

    let last_row = &strength[(H - 1) * W..];
    let columns: Vec<usize> = (0..W).filter(|&x| last_row[x] > 0.5).map(|x| left + x).collect();
    println!("an edge runs between the frame's columns {columns:?}");
    assert_eq!(columns, [499, 500]);
    Ok(())
}
