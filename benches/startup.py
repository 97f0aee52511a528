"""How long a model takes to become ready, and the most memory that its process holds, against the peers.

    python benches/peers.py data DIR minilm resnet18
    python benches/startup.py DIR [--threads N]

Tegula's time is import, compile and load together; a peer's is its compile, without Python's imports.
Memory is the whole process's peak resident set, which for a peer includes Python and NumPy.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent / "target"))
PEERS = ("openvino", "onnxruntime")


def measure(command: list[Any]) -> tuple[float, float]:
    """Milliseconds until it is ready, and its peak MiB."""
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    report = json.loads(printed[printed.index(b"{") :])
    return report["compile_ms"] + report.get("load_ms", 0), usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dir", type=Path)
    parser.add_argument("models", nargs="*", default=["minilm", "resnet18"])
    parser.add_argument("--tg", type=Path, default=TARGET / "release" / "tg")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])

    for model in args.models:
        root, shared = args.dir / model, [f"--threads={args.threads}", "--seconds=0"]
        peer = [sys.executable, HERE / "peers.py", "measure", args.dir, model, *shared]
        commands = {name: [*peer, f"--peer={name}"] for name in PEERS}
        ours = [args.tg, "bench", root / "model.onnx", "--in-dir", root / "in", "--runs=10"]
        commands["tegula"] = [*ours, "--json", *shared]
        rounds = [
            {name: measure(line) for name, line in commands.items()} for _ in range(args.rounds)
        ]
        ms, mib = ({name: min(r[name][at] for r in rounds) for name in commands} for at in (0, 1))
        for name in commands:
            print(f"{model:10}{name:13}{ms[name]:7.0f} ms{mib[name]:7.0f} MiB")
        time, memory = (
            ms["tegula"] / ms["openvino"],
            mib["tegula"] / min(mib[name] for name in PEERS),
        )
        print(f"{model:10}{time:.2f} of OpenVINO's time, {memory:.2f} of the leaner peer's memory")


if __name__ == "__main__":
    main()
