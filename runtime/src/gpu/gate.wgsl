// Ends a loop whose condition is false, by taking the workgroups from every later dispatch of it.

struct Run { first: u32, round: u32, rounds: u32, zero: u32, tests: u32, condition_at: u32 }
struct Progress { ended: u32, rounds: u32 }

@group(0) @binding(0) var<uniform> run: Run;
@group(0) @binding(1) var<storage, read_write> condition: array<u32>;
@group(0) @binding(2) var<storage, read_write> progress: Progress;
@group(0) @binding(3) var<storage, read_write> workgroups: array<u32>;

@compute @workgroup_size(1)
fn main() {
    if run.tests != 0u {
        if progress.ended != 0u {
            return;
        }
        if extractBits(condition[run.condition_at / 4u], run.condition_at % 4u * 8u, 8u) != 0u {
            progress.rounds++;
            return;
        }
        progress.ended = 1u;
    }
    if progress.ended != 0u {
        for (var at = 0u; at < arrayLength(&workgroups); at += 3u) {
            workgroups[at] = 0u;
        }
    }
}
