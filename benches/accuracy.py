"""Measure the error and the speed of the compiled maths functions, for docs/accuracy.md.

    python benches/accuracy.py errors [FUNCTION...] [--isa avx2] [--step 1]
    python benches/accuracy.py times [FUNCTION...] [--isa avx2]

A function of one f32 is tried on every float (or every --step-th), against Tegula's own f64
function. The rest, those f64 functions among them, are tried on seeded samples against NumPy's
80-bit floats.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).resolve().parent.parent / "target"))
SAMPLES = 1 << 20
DTYPES: dict[str, Any] = {"f32": np.float32, "f64": np.float64}
# The angles up to which the errors of the circular functions are measured.
ANGLES = {"f32": 1e5, "f64": 1e12}
CIRCULAR = ("sin", "cos", "tan")
BINARY = ("pow", "atan2")

Array = np.typing.NDArray[Any]


def erf(x: Array) -> Array:
    """By a series whose terms all have one sign."""
    x = np.clip(x, -6.5, 6.5)
    term = total = x
    for n in range(1, 140):
        term = term * (2 * x * x) / (2 * n + 1)
        total = total + term
    return np.asarray(total * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1))))


REFERENCES: dict[str, Callable[..., Array]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "erf": erf,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "pow": np.power,
    "atan2": np.arctan2,
}

SWEEP = """
const LEAST: f64 = 1.1754943508222875e-38;

fn flush(x: f64) -> f64 {{ if abs(x) < LEAST {{ x * 0 }} else {{ x }} }}

// The error in ULP, and the absolute error. A zero, infinity or NaN must be the right one.
fn errors(x: f32) -> (f64, f64) {{
    let got = {name}(x);
    let want = {name}(flush(f64(x)));
    let nearest = f32(flush(want));
    let error = abs(f64(got) - want);
    let ulps = error * 8388608 / f64(from_bits(to_bits(nearest) & 0x7f800000));
    let right = to_bits(got) == to_bits(nearest) || is_nan(got) && is_nan(nearest);
    let wrong: f64 = if right {{ 0 }} else {{ INF }};
    let ordinary = abs(nearest) > 0 && abs(nearest) < INF;
    (if ordinary {{ ulps }} else {{ wrong }}, if ordinary {{ error }} else {{ wrong }})
}}

pipeline sweep() -> (worst: f64) {{
    let worst = max[i < {rows}, j < 65536]({{
        let x = from_bits((u32(i) * 65536 + u32(j)) * {step});
        let (_ulps, _absolute) = errors(if abs(x) > {limit} && abs(x) < INF {{ 0 }} else {{ x }});
        {measure}
    }});
}}
"""


class Tegula:
    def __init__(self, tg: Path, isa: str, folder: Path) -> None:
        self.tg, self.isa, self.folder = tg, isa, folder

    def call(self, command: str, source: str, *options: str | Path) -> str:
        path = self.folder / "program.tg"
        path.write_text(source, encoding="utf-8")
        line: list[str | Path] = [self.tg, command, path, "--isa", self.isa, *options]
        return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout

    def run(self, source: str, output: str, **inputs: Array) -> Array:
        for name, value in inputs.items():
            np.save(self.folder / f"{name}.npy", value)
        self.call("run", source, "--in-dir", self.folder, "--out-dir", self.folder)
        return np.asarray(np.load(self.folder / f"{output}.npy"))


def program(name: str, elem: str, count: int) -> str:
    names, tensor = "xy" if name in BINARY else "x", f"{elem}[{count}]"
    params = ", ".join(f"{param}: {tensor}" for param in names)
    return f"pipeline apply({params}) -> (z: {tensor}) {{ let z = {name}({', '.join(names)}); }}"


def is_absolute(name: str, elem: str) -> bool:
    return elem == "f32" and name in ("sin", "cos")


def swept_error(tegula: Tegula, name: str, step: int) -> float:
    source = SWEEP.format(
        name=name,
        step=step,
        rows=-(-65536 // step),
        limit=ANGLES["f32"] if name in CIRCULAR else "INF",
        measure="_absolute" if is_absolute(name, "f32") else "_ulps",
    )
    return float(tegula.run(source, "worst"))


def samples(name: str, elem: str) -> list[Array]:
    """A quarter each: near 0, near 1, over the range of exp, and of any magnitude."""
    rng, info, share = np.random.default_rng(0), np.finfo(DTYPES[elem]), SAMPLES // 4
    reach = np.log(float(info.max))
    greatest = np.log(ANGLES[elem]) if name in CIRCULAR else reach

    def draw() -> Array:
        magnitudes = np.exp(rng.uniform(-30 if name in CIRCULAR else 2 - reach, greatest, share))
        spans = [rng.uniform(*span, share) for span in [(-6, 6), (0.5, 2), (-reach, reach)]]
        return np.concatenate([*spans, magnitudes * rng.choice([-1, 1], share)])

    drawn = [draw(), draw()] if name in BINARY else [draw()]
    if name == "pow":
        drawn = [abs(drawn[0]), rng.uniform(-reach, reach, SAMPLES) / np.log(abs(drawn[0]))]
    return [values.astype(DTYPES[elem]) for values in drawn]


def sampled_error(tegula: Tegula, name: str, elem: str) -> float:
    """Over the samples whose result is a normal float."""
    inputs, info = samples(name, elem), np.finfo(DTYPES[elem])
    got = tegula.run(program(name, elem, SAMPLES), "z", **dict(zip("xy", inputs)))
    with np.errstate(all="ignore"):
        want = REFERENCES[name](*(values.astype(np.longdouble) for values in inputs))
        ulps = abs(got - want) / np.ldexp(np.longdouble(info.eps), np.frexp(want)[1] - 1)
    return float(ulps[(abs(want) >= info.tiny) & (abs(want) <= info.max)].max())


def error(tegula: Tegula, name: str, elem: str, step: int) -> str:
    if elem == "f32" and name not in BINARY:
        worst = swept_error(tegula, name, step)
    else:
        worst = sampled_error(tegula, name, elem)
    return f"{worst:.2e} absolute" if is_absolute(name, elem) else f"{worst:.2f} ULP"


def time(tegula: Tegula, name: str, elem: str) -> str:
    count = 16384
    options = ["--json", "--threads", "1", "--runs", "2000"]
    report = json.loads(tegula.call("bench", program(name, elem, count), *options))
    return f"{report['min_ms'] * 1e6 / count:.2f} ns"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=["errors", "times"])
    parser.add_argument("functions", nargs="*", metavar="FUNCTION")
    parser.add_argument("--isa", default="avx2")
    parser.add_argument("--step", type=int, default=1)
    parser.add_argument("--tg", type=Path, default=TARGET / "release" / "tg")
    args = parser.parse_args()
    if unknown := set(args.functions) - set(REFERENCES):
        parser.error(f"no function {min(unknown)}; choose from {', '.join(REFERENCES)}")
    if args.step < 1:
        parser.error("--step must be at least 1")
    if not args.tg.exists():
        sys.exit(f"{args.tg} does not exist; run `cargo build --release`")
    if args.measure == "errors" and np.finfo(np.longdouble).nmant < 63:
        sys.exit("NumPy's longdouble is no wider than f64 here, so it cannot be the reference")

    print(f"{'':6} {'f32':>18} {'f64':>18}")
    with tempfile.TemporaryDirectory() as folder:
        tegula = Tegula(args.tg, args.isa, Path(folder))
        for name in args.functions or REFERENCES:
            if args.measure == "errors":
                cells = [error(tegula, name, elem, args.step) for elem in DTYPES]
            else:
                cells = [time(tegula, name, elem) for elem in DTYPES]
            print(f"{name:6} {cells[0]:>18} {cells[1]:>18}", flush=True)


if __name__ == "__main__":
    main()
