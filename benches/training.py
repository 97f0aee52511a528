"""Measure training, as `docs/training.md` and `docs/distributed.md` report it. Exits 1 if a target is missed.

| Part | Measures |
|---|---|
| `speed` | a step of an MLP and of the digits CNN, over that of JAX's `jit` |
| `scaling` | the samples per second of two one-thread ranks, over those of one |
| `digits` | accuracy and bytes sent under each compression, and how closely two ranks follow one |
| `prediction` | what the scheduler expects of larger clusters |
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

HERE = Path(__file__).resolve().parent
DIGITS = HERE.parent / "examples" / "digits"
MLP = HERE / "training" / "mlp.tg"
# Enough work for each parameter to repay summing its gradient.
LARGE_BATCH = 2048
CLUSTER = """
memory = [{{ name = "host" }}]
device = [{{ name = "cpu", kind = "cpu", memory = "host", workers = 1, gflops = 90.0 }}]
cluster = {{ ranks = {ranks}, gb_per_s = {rate}, latency_ns = {latency} }}
"""


def output(*words: object) -> str:
    return subprocess.check_output([str(word) for word in words], text=True)


class Bench:
    def __init__(self, tg: str, seconds: float, folder: Path) -> None:
        self.tg, self.seconds, self.folder = tg, seconds, folder

    def ranks(self, count: int) -> list[object]:
        as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
        return ["mpirun", *as_root, "-n", count, self.tg]

    def bench(self, launcher: list[object], *words: object) -> Any:
        return json.loads(output(*launcher, "bench", *words, "--seconds", self.seconds, "--json"))

    def data(self) -> str:
        path = self.folder / "digits.npy"
        if not path.exists():
            output(sys.executable, DIGITS / "fetch.py", path)
        return f"digits={path}"

    def speed(self) -> bool:
        models: list[tuple[str, list[object], list[str]]] = [
            ("mlp", [MLP], ["rows", "columns"]),
            ("cnn", [DIGITS / "train.tg", "-i", self.data()], ["NCHW", "NHWC"]),
        ]
        ratios = []
        for model, program, variants in models:
            ours = self.bench([self.tg], *program)
            runs = [
                output(sys.executable, HERE / "training_jax.py", model, way, self.seconds)
                for way in variants
            ]
            theirs = min(float(run.split()[0]) for run in runs)
            ratios.append(ours["min_ms"] / theirs)
            times = f"{ours['min_ms']:.3f} ms against {theirs:.3f} ms"
            print(f"{model} on {ours['threads']} threads: {times}, {ratios[-1]:.2f} (at most 1.0)")
        return bool(max(ratios) <= 1.0)

    def scaling(self) -> bool:
        program = [MLP, "-D", f"BATCH={LARGE_BATCH}", "--threads", 1]
        one, two = (
            self.bench([self.tg], *program),
            self.bench(self.ranks(2), *program, "-D", "SHARED=1"),
        )
        ratio: float = 2 * one["median_ms"] / two["median_ms"]
        times = f"{one['median_ms']:.1f} ms a step alone and {two['median_ms']:.1f} ms on two ranks"
        print(f"{times}: {ratio:.2f} times the samples per second (at least 1.7)")
        print(
            f"by the least times, in place of the medians: {2 * one['min_ms'] / two['min_ms']:.2f}"
        )
        return ratio >= 1.7

    def digits(self) -> bool:
        def train(ranks: int, compression: int) -> tuple[float, Any]:
            dims = {"BATCH": 64 // ranks, "RANKS": ranks, "COMPRESSION": compression}
            program = [
                DIGITS / "train.tg",
                "-i",
                self.data(),
                *(f"-D{name}={n}" for name, n in dims.items()),
            ]
            sent = self.bench(self.ranks(ranks), *program, "--runs", 10).get("sent_bytes", 0)
            output(
                *self.ranks(ranks),
                "run",
                *program,
                "--runs",
                600,
                "--state-out",
                self.folder / "{rank}.safetensors",
            )
            state, result = self.folder / "0.safetensors", self.folder / "accuracy.npy"
            evaluate = [DIGITS / "evaluate.tg", "-i", self.data(), "--weights", state]
            output(self.tg, "run", *evaluate, "-o", f"accuracy={result}")
            accuracy, kind = float(np.load(result)), ["f32", "bf16", "top 5%"][compression]
            print(
                f"{ranks} rank(s), {kind}: {accuracy:.1%} of held-out digits, {sent} bytes sent by each in a step"
            )
            return accuracy, load_file(state)["losses"]

        runs = [train(1, 0), train(2, 0), train(2, 1), train(2, 2)]
        gap = float(np.abs(runs[0][1] - runs[1][1]).max())
        print(f"two ranks follow one rank's losses to {gap:.1e} (at most 1e-4)")
        return gap <= 1e-4 and min(run[0] for run in runs) >= 0.97

    def prediction(self) -> bool:
        machine = self.folder / "cluster.toml"
        for network, rate, latency in [
            ("10 Gb/s, 30 us", 1.25, 30_000),
            ("100 Gb/s, 2 us", 12.5, 2000),
        ]:
            for batch in [128, LARGE_BATCH]:
                times = {}
                for ranks in [1, 2, 8, 64]:
                    machine.write_text(CLUSTER.format(ranks=ranks, rate=rate, latency=latency))
                    program = [
                        MLP,
                        f"-DBATCH={batch}",
                        f"-DSHARED={int(ranks > 1)}",
                        "--target",
                        machine,
                    ]
                    times[ranks] = json.loads(
                        output(self.tg, "schedule", *program, "--format", "json")
                    )["makespan_ns"]
                gains = ", ".join(
                    f"{n * times[1] / ns:.1f} on {n}" for n, ns in times.items() if n > 1
                )
                print(f"predicted for {network}, {batch} samples a rank: {gains}")
        return True


def main() -> None:
    parts = ["speed", "scaling", "digits", "prediction"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--tg", default="target/release/tg")
    parser.add_argument("--seconds", type=float, default=2.0, help="for each timing")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options.tg, options.seconds, Path(folder))
        results = [getattr(bench, part)() for part in options.only]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
