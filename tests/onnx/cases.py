"""Runs a folder of cases, each of which has model.onnx, in/NAME.npy and expected/NAME.npy."""

import argparse
import sys
from pathlib import Path

import numpy as np
from common import Refused, Wrong, run, run_imported


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tg", default="tg")
    parser.add_argument("--only", default="*", help="a pattern for the names of cases")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    models = sorted(args.folder.glob(f"{args.only}/model.onnx"))
    failed = 0
    for model in models:
        inputs = model.with_name("in")
        wanted = {path.stem: np.load(path) for path in model.with_name("expected").glob("*.npy")}
        try:
            run(args.tg, model, inputs, wanted, 1e-6, ["--device", args.device])
            run_imported(args.tg, model, inputs, wanted, 1e-6)
        except (Refused, Wrong) as error:
            failed += 1
            print(f"{model.parent.name}: {type(error).__name__}: {error}", flush=True)
    print(f"{len(models) - failed} of {len(models)} cases pass")
    return int(failed > 0 or not models)


if __name__ == "__main__":
    sys.exit(main())
