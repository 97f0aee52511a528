"""How the time and memory of `tg build` grow with the size of a program.

    python benches/scaling.py [FAMILY...] [--tg TG] [--device cpu|gpu|auto]

Each family is built at its usual size and at ten times that. The figures are user CPU time and
peak resident memory, less those of an empty program. It exits 1 if either grows more than BOUND.
It needs a release `tg`: a debug one runs the schedule checker, which compares pairs of steps.
"""

import argparse
import json
import os
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).resolve().parent.parent / "target"))
# n log n gives 13 to 15 at these sizes, and the larger program also fits the caches less well.
BOUND = 20.0
# Less than this is noise, so the smaller program is taken to need at least so much.
LEAST_SECONDS, LEAST_MIB = 0.05, 4.0
ROW, IMAGE, WIDTH = "f32[4096]", "f32[512, 512]", 32


def pipeline(body: str, x: str = ROW, y: str = ROW) -> str:
    return f"pipeline p(x: {x}) -> (y: {y}) {{\n{body}\n}}\n"


def lines(count: int, line: Callable[[int], str]) -> str:
    return "\n".join(map(line, range(count)))


def chain(count: int, step: str, ty: str = ROW) -> str:
    """So many rounds of statements that change `y`."""
    return pipeline(f"var y = x;\nfor k < {count} {{ {step} }}", ty, ty)


def statements(count: int) -> str:
    body = lines(count, lambda k: f"let t{k + 1} = t{k} * 0.5 + {k}.25;")
    return pipeline(f"let t0 = x;\n{body}\nlet y = t{count};")


def tree(count: int) -> str:
    leaves = lines(count, lambda k: f"let t{count + k} = x * {k}.5;")
    sums = (f"let t{k} = max(t{2 * k}, t{2 * k + 1});" for k in range(count - 1, 0, -1))
    return pipeline("\n".join([leaves, *sums, "let y = t1;"]))


def total(count: int, term: Callable[[int], str]) -> str:
    """One sum of so many terms, bracketed in hundreds to stay within the limit on depth."""
    groups = (range(first, min(first + 100, count)) for first in range(0, count, 100))
    return " + ".join(f"({' + '.join(map(term, group))})" for group in groups)


def fan(count: int) -> str:
    parts = lines(count, lambda k: f"@keep let t{k} = x * {k}.5;")
    return pipeline(f"{parts}\nlet y = {total(count, lambda k: f't{k}')};")


def inputs(count: int) -> str:
    params = ", ".join(f"x{k}: {ROW}" for k in range(count))
    return f"pipeline p({params}) -> (y: {ROW}) {{ let y = {total(count, lambda k: f'x{k}')}; }}"


def outputs(count: int) -> str:
    results = ", ".join(f"y{k}: {ROW}" for k in range(count))
    body = lines(count, lambda k: f"let y{k} = x * {k}.5;")
    return f"pipeline p(x: {ROW}) -> ({results}) {{\n{body}\n}}"


def tiles(count: int) -> str:
    return chain(count, f"y[k] = y[k] * 0.5 + y[(k + 1) % {count}];", f"f32[{count}, 16, 16]")


def gathers(count: int) -> str:
    """Each tile reads all the others as they then are."""
    return chain(count, "let t[i] = sum[j](y[j, i]); y[k] = t;", f"f32[{count}, 128]")


def all_pairs(count: int) -> str:
    """Each tile of the result reads all those of a temporary."""
    ty = f"f32[{count}, 128]"
    task = f"extern task mix(x: {ty}, k: i32) -> (y: f32[128]);\n"
    first = f"var t = x; for k < {count} {{ t[k] = mix(x, k); }}"
    return task + pipeline(f"{first}\nvar y = x; for k < {count} {{ y[k] = mix(t, k); }}", ty, ty)


def in_element(count: int) -> str:
    return pipeline(
        f"let y[i] = {{ var a = x[i]; for k < {count} {{ a = abs(a) * 0.5 - k; }} a }};"
    )


def in_term(count: int) -> str:
    return pipeline(
        f"let y[i] = max[j < 99]({total(count, lambda k: f'abs(x[j] - x[i] + {k}.5)')});"
    )


def layers(count: int) -> str:
    weight = f'weight w: f32[{WIDTH}, {WIDTH}] = "w{{k}}";'
    step = f"{weight} let t[i, j] = sum[c](y[i, c] * w[c, j]); y = max(t, 0);"
    return 'weights "w.safetensors";\n' + chain(count, step, f"f32[64, {WIDTH}]")


def states(count: int) -> str:
    task = f"task smooth(x: {ROW}) -> (s: {ROW}) {{ state s: {ROW} = 0; s = 0.5 * s + x; }}\n"
    return task + chain(count, "y = smooth(y);")


def unbounded(count: int, axes: str, taps: list[str], ty: str) -> str:
    def step(k: int) -> str:
        return f"let t{k + 1}[{axes}] = 0.25 * ({' + '.join(f't{k}[{tap}]' for tap in taps)});"

    first, last = f"let t0[{axes}] = x.clamp[{axes}];", f"let y[{axes}] = t{count}[{axes}];"
    return pipeline("\n".join([first, lines(count, step), last]), ty, ty)


def bounded(count: int, axes: str, taps: list[str], ty: str) -> str:
    terms = " + ".join(f"y.clamp[{tap}]" for tap in taps)
    return chain(count, f"let t[{axes}]: {ty} = 0.25 * ({terms}); y = t;", ty)


LINE_TAPS = ["i - 1", "i", "i + 1"]
CROSS_TAPS = ["i - 1, j", "i, j - 1", "i, j + 1", "i + 1, j"]

# Each family's usual size, and its program at a size.
FAMILIES: dict[str, tuple[int, Callable[[int], str]]] = {
    "statements": (2000, statements),
    "scalars": (2000, lambda n: chain(n, "y = y * 0.5 + k;", "f32")),
    "copies": (2000, lambda n: chain(n, "let t[i, j] = y[j, i]; y = t;", IMAGE)),
    "kernels": (2000, lambda n: chain(n, "@keep let t = y * 0.5 + 1; y = t;")),
    "tree": (1000, tree),
    "fan": (500, fan),
    "inputs": (500, inputs),
    "outputs": (500, outputs),
    "tiles": (1000, tiles),
    "gathers": (300, gathers),
    "all-pairs": (500, all_pairs),
    "layers": (500, layers),
    "states": (500, states),
    "branches": (500, lambda n: chain(n, "when y[0] > 0 { y = y * 0.5; } else { y = y + 1; }")),
    "loops": (500, lambda n: chain(n, "repeat _r < 3 { y = y * 0.5 + 1; }")),
    "asserts": (
        500,
        lambda n: pipeline(lines(n, lambda k: f'assert x[{k % 9}] < {k}, "low";') + "let y = x;"),
    ),
    "expression": (
        1000,
        lambda n: pipeline(f"let y[i] = {total(n, lambda k: f'abs(x[i] - {k}.5)')};"),
    ),
    "in-element": (2000, in_element),
    "in-term": (1000, in_term),
    "reductions": (
        200,
        lambda n: pipeline(f"let y[i] = {total(n, lambda k: f'max[j < 99](x[j] * x[i] + {k})')};"),
    ),
    "stencil-1d": (200, lambda n: bounded(n, "i", LINE_TAPS, ROW)),
    "stencil-2d": (100, lambda n: bounded(n, "i, j", CROSS_TAPS, IMAGE)),
    "unbounded-1d": (200, lambda n: unbounded(n, "i", LINE_TAPS, ROW)),
    "unbounded-2d": (100, lambda n: unbounded(n, "i, j", CROSS_TAPS, IMAGE)),
}


def write_weights(path: Path, count: int) -> None:
    size = 4 * WIDTH * WIDTH
    entry = {"dtype": "F32", "shape": [WIDTH, WIDTH]}
    table = {f"w{k}": {**entry, "data_offsets": [k * size, (k + 1) * size]} for k in range(count)}
    header = json.dumps(table).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header)
    # The zeros are never held here: a child's peak memory starts from that of its parent.
    os.truncate(path, 8 + len(header) + count * size)


class Cost(NamedTuple):
    seconds: float
    mib: float


def build(tg: Path, device: str, source: str, weights: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "p.tg").write_text(source)
        write_weights(Path(folder, "w.safetensors"), weights if "weights" in source else 0)
        options = ["--target=laptop", f"--device={device}", "--isa=avx2"]
        command = [str(tg.resolve()), "build", "p.tg", "-o", "p.tgp", *options]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"tg build failed on:\n{source[:300]}")
    return Cost(usage.ru_utime, usage.ru_maxrss / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=", ".join(FAMILIES))
    parser.add_argument("--tg", type=Path, default=TARGET / "release" / "tg")
    parser.add_argument("--device", choices=["cpu", "gpu", "auto"], help="cpu and gpu, by default")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the usual sizes")
    args = parser.parse_args()
    if unknown := set(args.families) - set(FAMILIES):
        parser.error(f"no family is called {min(unknown)}")

    print(f"{'family':14}{'device':7}{'size':>6}{'seconds':>16}{'ratio':>7}{'MiB':>14}{'ratio':>7}")
    worst = 0.0
    for device in [args.device] if args.device else ["cpu", "gpu"]:
        empty = build(args.tg, device, pipeline("let y = x + 1;"), 0)
        for name in args.families or FAMILIES:
            usual, program = FAMILIES[name]
            size = round(usual * args.scale)
            small, large = (build(args.tg, device, program(n), n) for n in (size, 10 * size))
            time = (large.seconds - empty.seconds) / max(
                small.seconds - empty.seconds, LEAST_SECONDS
            )
            memory = (large.mib - empty.mib) / max(small.mib - empty.mib, LEAST_MIB)
            worst = max(worst, time, memory)
            times = f"{small.seconds:8.2f}{large.seconds:8.2f}{time:7.1f}"
            sizes = f"{small.mib:7.0f}{large.mib:7.0f}{memory:7.1f}"
            print(f"{name:14}{device:7}{size:6}{times}{sizes}", flush=True)
    if worst > BOUND:
        sys.exit(f"a cost grew {worst:.0f} times, and the bound is {BOUND:.0f}")


if __name__ == "__main__":
    main()
