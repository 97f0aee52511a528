"""Time Tegula against the peers, and print each ratio. Lower is better.

    python benches/compare.py peers [WORKLOAD...] --threads 1 2 [--isa avx2]
    python benches/compare.py forms [WORKLOAD...]    # the same computations, written in other ways
    python benches/compare.py sizes [WORKLOAD...]    # prime sizes, and ten times the size
    python benches/compare.py models [MODEL...]      # ONNX models, which it downloads

Outputs are checked with `peers.py check` before anything is timed. Sides take turns for several
rounds and keep their best time, so that a busy moment does not decide a ratio.
"""

import argparse
import importlib.util
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent / "target"))

Row = dict[str, Any]
Dims = dict[str, int]


@dataclass(frozen=True)
class Sizes:
    usual: Dims
    prime: Dims
    outer: str  # the dim that is multiplied to leave the caches
    work: Callable[..., int]
    flops_per_work: int = 0  # stated only where arithmetic, not memory, sets the limit


IMAGE = Sizes({"H": 2160, "W": 3840}, {"H": 2161, "W": 3833}, "H", lambda H, W: H * W)
SIZES = {
    "harris": IMAGE,
    "unsharp": IMAGE,
    "blackscholes": Sizes({"N": 4194304}, {"N": 4194301}, "N", lambda N: N),
    "softmax": Sizes({"R": 4096, "C": 1024}, {"R": 4093, "C": 1021}, "R", lambda R, C: R * C),
    "layernorm_gelu": Sizes({"R": 8192, "C": 768}, {"R": 8191, "C": 769}, "R", lambda R, C: R * C),
    "matmul": Sizes(
        {"M": 1024, "K": 1024, "N": 1024},
        {"M": 1021, "K": 1031, "N": 1019},
        "M",
        lambda M, K, N: M * K * N,
        flops_per_work=2,
    ),
    "attention": Sizes(
        {"HEADS": 12, "T": 512, "D": 64},
        {"HEADS": 13, "T": 509, "D": 61},
        "HEADS",
        lambda HEADS, T, D: HEADS * T * T * D,
        flops_per_work=4,
    ),
}
WORKLOADS = [*SIZES, "mlp"]
MODELS = ["minilm", "resnet18"]
# The usual sizes fit in a large last-level cache. This many times as much does not.
OUT_OF_CACHE = 4


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def fastest(results: list[Row]) -> Row:
    return min(results, key=lambda result: result["min_ms"])


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("*.npy"))


def plain(workload: str) -> Path:
    return HERE / "programs" / f"{workload}.tg"


@dataclass(frozen=True)
class Bench:
    """Both sides, at one thread count."""

    args: argparse.Namespace
    threads: int

    def peers_py(self, command: str, *words: object) -> str:
        return output_of(sys.executable, HERE / "peers.py", command, self.args.data, *words)

    def tg(self, command: str, program: Path, *words: object) -> str:
        isa = [f"--isa={self.args.isa}"] if self.args.isa else []
        return output_of(self.args.tg, command, program, f"--threads={self.threads}", *isa, *words)

    def inputs(self, workload: str) -> str:
        if not (self.args.data / workload / "expected").is_dir():
            self.peers_py("data", workload)
        return f"--in-dir={self.args.data / workload / 'in'}"

    def check(self, workload: str, program: Path) -> None:
        with tempfile.TemporaryDirectory() as outputs:
            self.tg("run", program, self.inputs(workload), f"--out-dir={outputs}")
            self.peers_py("check", workload, outputs)

    def time(self, program: Path, *words: object) -> Row:
        seconds = f"--seconds={self.args.seconds}"
        result: Row = json.loads(self.tg("bench", program, "--json", seconds, *words))
        return result

    def time_peers(self, workload: str) -> list[Row]:
        options = [f"--threads={self.threads}", f"--seconds={self.args.seconds}", "--json"]
        report = json.loads(self.peers_py("time", workload, *options))
        peers = report["workloads"][workload]["peers"]
        return [result | {"peer": peer} for peer, result in peers.items()]

    def time_from_python(self, workload: str) -> Row:
        script = HERE / "from_python.py"
        words = [self.args.data, workload, self.threads, self.args.seconds, self.args.isa or ""]
        result: Row = json.loads(output_of(sys.executable, script, *words))
        return result

    def limits(self) -> Row:
        binary = self.args.data / "limits"
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp"]
        output_of("cc", *flags, HERE / "limits.c", "-o", binary)
        result: Row = json.loads(output_of(binary, self.threads))["results"][-1]
        return result

    def least_ms(self, workload: str, limits: Row) -> float:
        """The time to copy the inputs and outputs once, or to do the multiply-adds at the peak."""
        moved = sum(folder_bytes(self.args.data / workload / side) for side in ("in", "expected"))
        copied_mib = min((16, 32, 512), key=lambda mib: abs(math.log(moved / (2 * mib << 20))))
        sizes = SIZES[workload]
        flops = sizes.flops_per_work * sizes.work(**sizes.usual)
        nanoseconds = moved / limits[f"copy_{copied_mib}mib_gb_per_s"], flops / limits["fma_gflops"]
        return float(max(nanoseconds)) / 1e6


def against_peers(bench: Bench, workloads: list[str]) -> Iterator[Row]:
    limits = bench.limits()
    machine = bench.args.data / "machine.toml"
    output_of(bench.args.tg, "calibrate", "-o", machine)
    ratios = []
    for workload in workloads:
        program, inputs = plain(workload), bench.inputs(workload)
        bench.check(workload, program)
        # A call from Python is much of the peers' time on this one, so ours should include it too.
        in_python = workload == "mlp" and importlib.util.find_spec("tegula") is not None
        ours, peers = [], []
        for _ in range(bench.args.rounds):
            peers += bench.time_peers(workload)
            result = bench.time(program, inputs)
            ours.append(result | bench.time_from_python(workload) if in_python else result)
        best, peer = fastest(ours), fastest(peers)
        halide = [result["compile_ms"] for result in peers if result["peer"] == "halide"]
        compile_ms = min(result["compile_ms"] for result in ours)
        calibrated = bench.time(program, inputs, f"--target={machine}")
        memory = best["arena_bytes"] + best["scratch_bytes"]
        sized = workload in SIZES
        if sized:
            ratios.append(best["min_ms"] / peer["min_ms"])
        yield {
            "workload": workload if sized or in_python else f"{workload} (no Python call)",
            "ours_ms": best["min_ms"],
            "fastest_peer": peer["peer"],
            "peer_ms": peer["min_ms"],
            "over_peer": best["min_ms"] / peer["min_ms"],
            "compile_ms": compile_ms,
            "over_halide": compile_ms / min(halide) if halide else None,
            "memory_over_input": memory / folder_bytes(bench.args.data / workload / "in"),
            "predicted_over_ours": calibrated["predicted_ms"] / calibrated["min_ms"],
            "share_of_limit": bench.least_ms(workload, limits) / best["min_ms"] if sized else None,
        }
    if len(ratios) > 1:
        yield {"workload": "geometric mean", "over_peer": statistics.geometric_mean(ratios)}
        yield {"workload": "worst", "over_peer": max(ratios)}


def other_forms(bench: Bench, workloads: list[str]) -> Iterator[Row]:
    for workload in workloads:
        forms = sorted((HERE / "forms").glob(f"{workload}.*.tg"))
        if not forms:
            continue
        for form in forms:
            bench.check(workload, form)
        times: dict[Path, list[Row]] = {program: [] for program in (plain(workload), *forms)}
        peers = []
        for _ in range(bench.args.rounds):
            peers += bench.time_peers(workload)
            for program, results in times.items():
                results.append(bench.time(program, bench.inputs(workload)))
        for form in forms:
            ours = fastest(times[form])["min_ms"]
            yield {
                "workload": form.stem,
                "ours_ms": ours,
                "over_plain": ours / fastest(times[plain(workload)])["min_ms"],
                "over_peer": ours / fastest(peers)["min_ms"],
            }


def other_sizes(bench: Bench, workloads: list[str]) -> Iterator[Row]:
    for workload in (workload for workload in workloads if workload in SIZES):
        sizes = SIZES[workload]
        outer = sizes.usual[sizes.outer]
        factors = (1, OUT_OF_CACHE, 10, 10 * OUT_OF_CACHE)
        cases = [sizes.prime, *(sizes.usual | {sizes.outer: outer * factor} for factor in factors)]
        per_work = [math.inf] * len(cases)
        for _ in range(bench.args.rounds):
            for at, dims in enumerate(cases):
                result = bench.time(plain(workload), *(f"-D{k}={v}" for k, v in dims.items()))
                per_work[at] = min(per_work[at], result["min_ms"] / sizes.work(**dims))
        prime, usual, large, ten_times, ten_times_large = per_work
        yield {
            "workload": workload,
            "prime_over_round": prime / usual,
            "ten_times_over_usual": ten_times / usual,
            "both_out_of_cache": ten_times_large / large,
        }


def models(bench: Bench, workloads: list[str]) -> Iterator[Row]:
    for workload in workloads:
        inputs, model = bench.inputs(workload), bench.args.data / workload / "model.onnx"
        bench.check(workload, model)
        ours, peers = [], []
        for _ in range(bench.args.rounds):
            peers += bench.time_peers(workload)
            ours.append(bench.time(model, inputs))
        best, peer = fastest(ours)["min_ms"], fastest(peers)
        yield {
            "workload": workload,
            "ours_ms": best,
            "fastest_peer": peer["peer"],
            "peer_ms": peer["min_ms"],
            "over_peer": best / peer["min_ms"],
        }


MODES = {"peers": against_peers, "forms": other_forms, "sizes": other_sizes, "models": models}


def cell(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else "" if value is None else str(value)


def print_line(cells: list[str], columns: list[str]) -> None:
    rest = (text.rjust(max(len(name), 8)) for text, name in zip(cells[1:], columns[1:]))
    print(cells[0].ljust(24), *rest, sep="  ", file=sys.stderr, flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=MODES)
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS + MODELS)
    )
    parser.add_argument("--threads", type=int, nargs="+", default=[1])
    parser.add_argument("--isa", help="Tegula's instruction set; the peers always use the best")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each side in each round")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--tg", type=Path, help="a built tg; by default, cargo builds one")
    parser.add_argument("--data", type=Path, default=TARGET / "bench-data")
    parser.add_argument("--json", action="store_true", help="also print the rows as JSON")
    args = parser.parse_args()
    known = MODELS if args.mode == "models" else WORKLOADS
    args.workloads = args.workloads or known
    if unknown := set(args.workloads) - set(known):
        parser.error(f"no workload is named {', '.join(sorted(unknown))}")
    if not all(1 <= threads <= len(os.sched_getaffinity(0)) for threads in args.threads):
        parser.error(f"--threads must be from 1 to {len(os.sched_getaffinity(0))}")
    return args


def main() -> None:
    args = parse_arguments()
    if args.tg is None:
        subprocess.run(["cargo", "build", "--release"], cwd=HERE.parent, check=True)
        args.tg = TARGET / "release" / "tg"
    args.data.mkdir(parents=True, exist_ok=True)
    cores = sorted(os.sched_getaffinity(0))
    rows = []
    for threads in args.threads:
        os.sched_setaffinity(0, cores[:threads])  # both sides inherit the same cores
        print(f"\nthreads: {threads}, isa: {args.isa or 'the best'}", file=sys.stderr)
        columns: list[str] = []
        for row in MODES[args.mode](Bench(args, threads), args.workloads):
            if not columns:
                columns = list(row)
                print_line(columns, columns)
            print_line([cell(row.get(column)) for column in columns], columns)
            rows.append({"threads": threads} | row)
    if args.json:
        print(json.dumps(rows, indent=2))


if __name__ == "__main__":
    main()
