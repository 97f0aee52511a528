// Copies `bytes` bytes between any two offsets. Each invocation writes one word of `sink`.

struct Run { first: u32, round: u32, rounds: u32, zero: u32, source_at: u32, sink_at: u32, bytes: u32 }

@group(0) @binding(0) var<uniform> run: Run;
@group(0) @binding(1) var<storage, read_write> source: array<u32>;
@group(0) @binding(2) var<storage, read_write> sink: array<u32>;

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let word = run.sink_at / 4u + (run.first + group.x) * 128u + lane;
    let start = max(word * 4u, run.sink_at);
    let end = min(word * 4u + 4u, run.sink_at + run.bytes);
    if start >= end {
        return;
    }
    let at = run.source_at + (start - run.sink_at);
    if end - start == 4u && at % 4u == 0u {
        sink[word] = source[at / 4u];
        return;
    }
    var bits = sink[word];
    for (var k = 0u; k < end - start; k++) {
        let byte = extractBits(source[(at + k) / 4u], (at + k) % 4u * 8u, 8u);
        bits = insertBits(bits, byte, (start + k) % 4u * 8u, 8u);
    }
    sink[word] = bits;
}
