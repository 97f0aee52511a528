"""Compares random nodes of every operator, at every opset, with ONNX Runtime and ONNX's reference.

Each operand is an input or an initializer, and each axis is fixed, symbolic or per-run. The two peers
differ in some corners, and each lacks some types, so a result must agree with at least one.
"""

import argparse
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime
from common import Arrays, Refused, Wrong, run, run_imported
from generators import GENERATORS, Dice
from onnx.reference import ReferenceEvaluator

import onnx
from onnx import helper, numpy_helper

OPSETS = range(7, 26)
# Operators that later opsets dropped.
LAST_OPSET = {"Scatter": 10, "Upsample": 9}


def build(d: Dice) -> tuple[onnx.ModelProto, Arrays, list[str]]:
    """A model of one node, its inputs, and the options that make its symbolic axes per-run."""
    node, is_symbolic = GENERATORS[d.kind](d), d.coin()
    while node.inputs and node.inputs[-1] is None:
        node.inputs.pop()
    operands = {f"x{at}": np.asarray(x) for at, x in enumerate(node.inputs) if x is not None}
    feed = {name: x for name, x in operands.items() if d.random() < (0.9 if name == "x0" else 0.5)}
    extents = {n for x in feed.values() for n in x.shape if n > 1 and is_symbolic and d.coin()}
    inputs = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [f"n{n}" if n in extents else n for n in x.shape],
        )
        for name, x in feed.items()
    ]
    names = ["" if x is None else f"x{at}" for at, x in enumerate(node.inputs)]
    outputs = [f"y{at}" for at in range(node.outputs)]
    graph = helper.make_graph(
        [helper.make_node(d.kind, names, outputs, **node.attributes)],
        "graph",
        inputs,
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(x, name) for name, x in operands.items() if name not in feed],
    )
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", d.opset)], ir_version=10
    )
    return model, feed, [f"--per-run=n{n}={n + 3}" for n in sorted(extents)]


def answers(model: onnx.ModelProto, feed: Arrays) -> Iterator[Arrays]:
    names = [output.name for output in model.graph.output]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with suppress(Exception):
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        yield dict(zip(names, session.run(None, feed), strict=True))
    with suppress(Exception):
        values = ReferenceEvaluator(model).run(None, feed)
        yield dict(zip(names, map(np.asarray, values), strict=True))


def check(args: argparse.Namespace, d: Dice, folder: Path) -> bool:
    """Whether the case was a legal one that a peer could run."""
    model, feed, per_run = build(d)
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return False
    file = folder / "model.onnx"
    onnx.save(model, file)
    for name, x in feed.items():
        np.save(folder / f"{name}.npy", x)
    differences = []
    for wanted in list(answers(model, feed)):
        atol = 2e-2 if any(x.dtype == np.float16 for x in wanted.values()) else 5e-5
        try:
            run(args.tg, file, folder, wanted, atol, ["--device", args.device])
        except Wrong as difference:
            differences.append(str(difference))
            continue
        if d.random() < 0.3:
            run_imported(args.tg, file, folder, wanted, atol)
        try:
            if per_run:
                run(args.tg, file, folder, wanted, atol, [*per_run, "--device", args.device])
        except Refused as error:
            if "cannot be per-run" not in str(error):
                raise Refused(f"with {' '.join(per_run)}: {error}") from None
        return True
    if differences:
        raise Wrong("; ".join(differences))
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", default=sorted(GENERATORS))
    parser.add_argument("--tg", default="tg")
    parser.add_argument("--seeds", type=int, default=30, help="cases for each operator")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the cases that fail")
    args = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    warnings.simplefilter("ignore")

    passed = failed = 0
    for kind in args.operators:
        opsets = [n for n in OPSETS if onnx.defs.has(kind, n) and n <= LAST_OPSET.get(kind, n)]
        before = passed + failed
        for seed in range(args.first_seed, args.first_seed + args.seeds):
            d = Dice(f"{kind} {seed}")
            d.kind, d.opset = kind, d.choice(opsets)
            with tempfile.TemporaryDirectory() as folder:
                try:
                    passed += check(args, d, Path(folder))
                except (Refused, Wrong) as error:
                    failed += 1
                    print(f"{kind}, seed {seed}, opset {d.opset}: {error}", flush=True)
                    if args.keep:
                        shutil.copytree(folder, args.keep / f"{kind}_{seed}", dirs_exist_ok=True)
        if passed + failed == before:
            failed += 1
            print(f"{kind}: no peer ran any of its cases", flush=True)
    print(f"{passed} of {passed + failed} cases agree")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
