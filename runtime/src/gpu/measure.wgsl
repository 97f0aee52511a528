// Copies a vector in each invocation, or else keeps eight independent chains of multiply-adds going.

struct Run { first: u32, round: u32, rounds: u32, zero: u32 }

@group(0) @binding(0) var<uniform> run: Run;
@group(0) @binding(1) var<storage, read_write> source: array<vec4<u32>>;
@group(0) @binding(2) var<storage, read_write> sink: array<vec4<u32>>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let at = (run.first + group.x) * 256u + lane;
    if COPIES {
        sink[at] = source[at];
        return;
    }
    let scale = vec4(0.5 + f32(run.zero));
    let shift = vec4(f32(lane));
    var a = vec4(0.0, 1.0, 2.0, 3.0) + f32(at);
    var b = a + 4.0;
    var c = a + 8.0;
    var d = a + 12.0;
    var e = a + 16.0;
    var f = a + 20.0;
    var g = a + 24.0;
    var h = a + 28.0;
    for (var step = run.zero; step < 256u; step += 4u) {
        a = fma(fma(fma(fma(a, scale, shift), scale, shift), scale, shift), scale, shift);
        b = fma(fma(fma(fma(b, scale, shift), scale, shift), scale, shift), scale, shift);
        c = fma(fma(fma(fma(c, scale, shift), scale, shift), scale, shift), scale, shift);
        d = fma(fma(fma(fma(d, scale, shift), scale, shift), scale, shift), scale, shift);
        e = fma(fma(fma(fma(e, scale, shift), scale, shift), scale, shift), scale, shift);
        f = fma(fma(fma(fma(f, scale, shift), scale, shift), scale, shift), scale, shift);
        g = fma(fma(fma(fma(g, scale, shift), scale, shift), scale, shift), scale, shift);
        h = fma(fma(fma(fma(h, scale, shift), scale, shift), scale, shift), scale, shift);
    }
    // Never true, which the driver cannot know.
    let total = a + b + c + d + e + f + g + h;
    if any(total < vec4(0.0)) {
        sink[lane] = bitcast<vec4<u32>>(total);
    }
}
