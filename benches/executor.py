"""Time the runtime against its peers and its bounds, and each of its switches on against off.

    cargo build --release -p tegula -p tegula-bench
    python benches/executor.py [SECTION...] [--threads 2] [--taskflow INCLUDE_DIR]

It needs Linux, a C and a C++ compiler with OpenMP, and oneTBB. In every ratio, lower is better.
"""

import argparse
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compare import HERE, TARGET, Row, output_of

NODES, EDGES, WIDTH = 200_000, 3_000_000, 32
NEIGHBOURS = HERE.parent / "examples" / "neighbours.tg"
# Its time is in arithmetic, so that a worker's speed is all that matters.
EVEN = "pipeline p(x: f32[2097152]) -> (y: f32[2097152]) { let y = erf(log(exp(tanh(x)) + 1)); }"


def show(name: str, ours: float, theirs: float, unit: str, against: str) -> None:
    print(f"  {name:<34}{ours:>10.2f} {unit:<3}{ours / theirs:>6.2f} of {against} ({theirs:.2f})")


def rows(text: str) -> list[Row]:
    return [json.loads(line) for line in text.splitlines()]


@dataclass(frozen=True)
class Bench:
    args: argparse.Namespace
    folder: Path

    def ours(self, name: str) -> list[Row]:
        return rows(output_of(self.args.bench, self.args.tg, self.folder, self.args.threads, name))

    def time(self, program: Path, *words: object, threads: int = 0) -> float:
        count = f"--threads={threads or self.args.threads}"
        return float(
            json.loads(output_of(self.args.tg, "bench", program, "--json", count, *words))["min_ms"]
        )

    def source(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def tasks(self) -> None:
        """Task graphs against OpenMP, oneTBB and Taskflow; then policies and history"""
        binary = self.folder / "tasks"
        include = ["-isystem", self.args.taskflow] if self.args.taskflow else []
        flags = ["-std=c++20", "-O2", "-fopenmp", *include]
        output_of("c++", *flags, HERE / "tasks.cpp", "-ltbb", "-o", binary)
        peers = json.loads(output_of(binary, self.args.threads))["results"]
        for row in self.ours("tasks"):
            same = (
                peer
                for peer in peers
                if (peer["graph"], peer["task_ns"]) == (row["graph"], row["task_ns"])
            )
            best = min(
                (peer for peer in same if peer["peer"] != "serial"), key=lambda peer: peer["min_us"]
            )
            history = "" if row["history"] else ", no history"
            name = f"{row['graph']} {row['task_ns']} ns {row['policy']}{history}"
            key, unit = ("min_us", "us") if row["task_ns"] else ("overhead_ns", "ns")
            show(name, row[key], best[key], unit, best["peer"])

    def small(self) -> None:
        """The cost of doing next to nothing"""
        for row in self.ours("small"):
            print(f"  {row['name']:<34}{row['ns']:>10.2f} ns")

    def neighbours(self) -> None:
        """A power-law graph, heaviest rows first, against OpenMP; then each way of chunking"""
        random = np.random.default_rng(0)
        share = np.cumsum(np.arange(1, NODES + 1) ** -0.8)
        starts = np.concatenate([[0], np.round(share / share[-1] * EDGES)])
        arrays = {
            "starts": starts.astype(np.int32),
            "neighbours": np.searchsorted(share, random.random(EDGES) * share[-1]).astype(np.int32),
            # Small whole numbers, whose sums are exact in any order.
            "features": random.integers(0, 8, (NODES, WIDTH)).astype(np.float32),
        }
        words = [f"-DNODES={NODES}", f"-DEDGES={EDGES}"]
        for name, array in arrays.items():
            array.tofile(self.folder / f"{name}.bin")
            words.append(f"-i{name}={self.folder / name}.bin")
        binary = self.folder / "neighbours"
        output_of("cc", "-O3", "-march=native", "-fopenmp", HERE / "neighbours.c", "-o", binary)
        peer = output_of(
            "env", "OMP_PROC_BIND=true", binary, self.folder, NODES, EDGES, self.args.threads
        )
        best = min(rows(peer), key=lambda row: row["min_ms"])
        output_of(self.args.tg, "run", NEIGHBOURS, *words, f"--expect=sums={self.folder}/sums.bin")
        for grain in ["", "@grain(2048, static)", "@grain(2048, dynamic)", "@grain(2048, guided)"]:
            text = NEIGHBOURS.read_text().replace("let sums", f"{grain} let sums")
            ours = self.time(self.source("grain.tg", text), *words)
            show(grain or "as written", ours, best["min_ms"], "ms", f"OpenMP {best['schedule']}")

    def slow(self) -> None:
        """One of two workers at half speed"""
        program = self.source("even.tg", EVEN)
        ideal = self.time(program, threads=1) / 1.5
        for policy in ["auto", "static", "dynamic"]:
            ours = self.time(program, "--inject=slow-worker", f"--policy={policy}", threads=2)
            show(policy, ours, ideal, "ms", "1.5 workers")

    def stream(self) -> None:
        """A frame of a stream with three stages"""
        for row in self.ours("stream"):
            show(
                f"{row['in_flight']} in flight", row["frame_us"], row["bound_us"], "us", "the bound"
            )

    def batches(self) -> None:
        """One request to a small network, by the size of its batch"""
        alone, *batched = self.ours("batches")
        for row in batched:
            show(
                f"in batches of {row['size']}",
                row["request_us"],
                alone["request_us"],
                "us",
                "alone",
            )

    def urgent(self) -> None:
        """The p99 of a short plan beside one that saturates the workers"""
        for row in self.ours("urgent"):
            show("at a higher priority", row["higher_us"], row["alone_us"], "us", "alone")
            show("at the same priority", row["equal_us"], row["alone_us"], "us", "alone")

    def switches(self) -> None:
        """Fusion, policies and pinning on whole programs"""
        cores = ",".join(map(str, sorted(os.sched_getaffinity(0))))
        for name in ["harris", "attention"]:
            program = HERE / "programs" / f"{name}.tg"
            usual = self.time(program)
            for switch in ["--no-fuse", "--policy=static", "--policy=dynamic", f"--pin={cores}"]:
                show(f"{name} {switch}", self.time(program, switch), usual, "ms", "the default")


def main() -> None:
    known = ["tasks", "small", "neighbours", "slow", "stream", "batches", "urgent", "switches"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", default=known, help=f"any of {', '.join(known)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--taskflow", type=Path, help="the folder that holds taskflow/taskflow.hpp")
    parser.add_argument("--tg", type=Path, default=TARGET / "release" / "tg")
    parser.add_argument("--bench", type=Path, default=TARGET / "release" / "tegula-bench")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(known):
        parser.error(f"no section is named {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.sections:
            section = getattr(Bench(args, Path(folder)), name)
            print(section.__doc__, flush=True)
            section()


if __name__ == "__main__":
    main()
