"""Check each workload on a GPU, and then time its kernels against what that GPU can do.

    python benches/gpu.py [WORKLOAD...] [--scale 4] [--json]

The limits are measured in the same run, by `tg calibrate`: a plain copy shader, and a shader of nothing but
multiply-adds. A kernel's time comes from the GPU's timestamps, so it leaves out uploads and downloads.
On a software adapter this only shows that the results are right: those times say nothing about a GPU.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import defaultdict
from pathlib import Path
from typing import Any

from compare import HERE, SIZES, TARGET, Dims, Row, cell, output_of, plain, print_line
from workloads import WORKLOADS

ON_GPU = ["--device=gpu", "--no-fallback"]
# The share of the copy shader's bandwidth that a memory-bound kernel should reach, and of the peak a product.
BANDWIDTH_TARGET, MATMUL_TARGET = 0.7, 0.5


def calibrate(tg: Path) -> tuple[str, dict[str, Any]]:
    """The machine's name, and the measured figures of its first GPU."""
    text = output_of(tg, "calibrate", "--device=gpu")
    gpus = [device for device in tomllib.loads(text)["device"] if device["kind"] == "gpu"]
    if not gpus:
        sys.exit("there is no GPU adapter; `tg devices` lists what was found")
    return text.splitlines()[0].lstrip("# "), gpus[0]


def check(args: argparse.Namespace, workload: str) -> None:
    """Exits unless the GPU gives NumPy's results at the usual sizes."""
    peers = [sys.executable, HERE / "peers.py"]
    if not (args.data / workload / "expected").is_dir():
        output_of(*peers, "data", args.data, workload)
    with tempfile.TemporaryDirectory() as outputs:
        inputs = args.data / workload / "in"
        output_of(
            args.tg, "run", plain(workload), *ON_GPU, f"--in-dir={inputs}", f"--out-dir={outputs}"
        )
        output_of(*peers, "check", args.data, workload, outputs)


def timed_dims(workload: str, scale: float) -> Dims:
    """Sizes that leave a GPU's caches. A matrix product grows on every side."""
    sizes = SIZES[workload]
    grown = sizes.usual if workload == "matmul" else [sizes.outer]
    return sizes.usual | {name: max(1, round(sizes.usual[name] * scale)) for name in grown}


def kernel_ms(trace: Path, schedule: Row) -> float:
    """The sum over the kernels of each one's least time."""
    kernels = [step for step in schedule["steps"] if step["kind"] == "kernel"]
    times = defaultdict(list)
    for event in json.loads(trace.read_text())["traceEvents"]:
        if event["ph"] == "X" and event["args"]["device"] != "cpu":
            times[event["args"]["step"]].append(event["dur"] / 1e3)
    if not all(times[step["id"]] for step in kernels):
        sys.exit(f"not every kernel of `{schedule['pipeline']}` ran on the GPU")
    return float(sum(min(times[step["id"]]) for step in kernels))


def measure(args: argparse.Namespace, workload: str, gpu: Row) -> Row:
    """Times a workload at its larger sizes, where it must also agree with the CPU."""
    dims, tolerance = timed_dims(workload, args.scale), WORKLOADS[workload]
    program = [plain(workload), *(f"-D{name}={value}" for name, value in dims.items())]
    inputs = [f"-i{path.stem}=random" for path in (args.data / workload / "in").glob("*.npy")]
    schedule = json.loads(output_of(args.tg, "schedule", *program, "--device=gpu", "--format=json"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        output_of(args.tg, "run", *program, *inputs, "--device=cpu", f"--out-dir={folder}")
        expected = [f"--expect={path.stem}={path}" for path in folder.glob("*.npy")]
        # Either side may be off by the tolerance, and a longer sum by more.
        slack = 2 * max(1.0, args.scale)
        expected += [f"--atol={tolerance.atol * slack}", f"--rtol={tolerance.rtol * slack}"]
        trace = folder / "trace.json"
        output_of(
            args.tg,
            "run",
            *program,
            *inputs,
            *expected,
            *ON_GPU,
            f"--runs={args.runs}",
            f"--trace={trace}",
        )
        ms = kernel_ms(trace, schedule)

    kernels = sum(step["kind"] == "kernel" for step in schedule["steps"])
    row: Row = {"workload": workload, "kernels": kernels, "ms": ms}
    sizes = SIZES[workload]
    if sizes.flops_per_work:
        rate = sizes.flops_per_work * sizes.work(**dims) / ms / 1e6
        target = MATMUL_TARGET if workload == "matmul" else None
        row |= {"rate": rate, "unit": "GFLOP/s", "of_limit": rate / gpu["gflops"], "target": target}
    else:
        moved = sum(
            buffer["bytes"]
            for buffer in schedule["buffers"]
            if buffer["role"] in ("input", "output")
        )
        rate = moved / ms / 1e6
        row |= {
            "rate": rate,
            "unit": "GB/s",
            "of_limit": rate / gpu["gb_per_s"],
            "target": BANDWIDTH_TARGET,
        }
    return row | {"cublas_ms": cublas_ms(dims, args.runs) if workload == "matmul" else None}


def cublas_ms(dims: Dims, runs: int) -> float | None:
    """The same product in full `f32` through PyTorch, where that is installed and has a CUDA device."""
    if importlib.util.find_spec("torch") is None:
        return None
    torch = importlib.import_module("torch")
    if not torch.cuda.is_available():
        return None
    torch.set_float32_matmul_precision("highest")
    a, b = (torch.rand(dims[rows], dims[columns], device="cuda") for rows, columns in ("MK", "KN"))
    times = []
    for _ in range(runs + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        torch.mm(a, b)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(SIZES)}")
    parser.add_argument(
        "--scale", type=float, default=4, help="times the usual size, for the timed runs"
    )
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument(
        "--data", type=Path, default=TARGET / "bench-data", help="where the inputs are kept"
    )
    parser.add_argument("--tg", type=Path, help="the program to use, in place of a release build")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(SIZES):
        parser.error(f"unknown workloads: {', '.join(sorted(unknown))}")
    if args.tg is None:
        subprocess.run(["cargo", "build", "--release"], cwd=HERE.parent, check=True)
        args.tg = TARGET / "release" / "tg"

    workloads = args.workloads or list(SIZES)
    for workload in workloads:
        check(args, workload)
    machine, gpu = calibrate(args.tg)
    print(f"{machine}\ncopy {gpu['gb_per_s']} GB/s, peak {gpu['gflops']} GFLOP/s", file=sys.stderr)
    rows = [measure(args, workload, gpu) for workload in workloads]
    columns = list(rows[0])
    for cells in [columns, *([cell(value) for value in row.values()] for row in rows)]:
        print_line(cells, columns)
    if args.json:
        print(json.dumps({"machine": machine, "gpu": gpu, "rows": rows}, indent=2))


if __name__ == "__main__":
    main()
