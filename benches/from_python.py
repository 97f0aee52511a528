"""Time one workload through Tegula's Python package, in the loop that times the peers.

`compare.py` runs it as: from_python.py DATA WORKLOAD THREADS SECONDS ISA
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import tegula

from peers import aligned, load, mismatches


def main() -> None:
    data, workload, threads, seconds, isa = sys.argv[1:]
    expected = load(Path(data) / workload / "expected")
    inputs = {name: aligned(array) for name, array in load(Path(data) / workload / "in").items()}
    outputs = {name: aligned(np.zeros_like(array)) for name, array in expected.items()}
    program = Path(__file__).parent / "programs" / f"{workload}.tg"
    pipeline = tegula.compile(program, threads=int(threads), isa=isa or None)
    run = pipeline.bind(inputs, out=outputs)

    clock = time.perf_counter_ns
    samples: list[float] = []
    deadline = clock() + float(seconds) * 1e9
    while len(samples) < 10 or clock() < deadline:
        before = clock()
        run()
        samples.append((clock() - before) / 1e6)
    if problems := mismatches(workload, outputs, expected):
        sys.exit("; ".join(problems))
    print(json.dumps({"min_ms": min(samples)}))


if __name__ == "__main__":
    main()
