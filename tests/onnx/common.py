"""Running a model through `tg`, both directly and by way of `tg import`, and comparing outputs."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


class Refused(Exception):
    """`tg` ended with an error."""


class Wrong(Exception):
    """It gave another value, or source that is not clean."""


def call(tg: str, *arguments: str | Path) -> str:
    done = subprocess.run(
        [tg, *arguments], capture_output=True, text=True, check=False, timeout=600
    )
    if done.returncode:
        raise Refused(done.stderr.strip() or done.stdout)
    return done.stderr


def compare(name: str, found: Array, wanted: Array, atol: float) -> None:
    if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
        raise Wrong(f"{name} is {found.dtype}{found.shape}, not {wanted.dtype}{wanted.shape}")
    if wanted.dtype.kind == "f":
        atol = max(atol, 1e-3) if wanted.dtype == np.float16 else atol
        agrees = np.isclose(found, wanted, rtol=1e-3, atol=atol, equal_nan=True)
    else:
        agrees = found == wanted
    if not np.all(agrees):
        at = tuple(map(int, np.argwhere(~np.asarray(agrees))[0]))
        raise Wrong(f"{name}{list(at)} is {found[at]}, not {wanted[at]}")


def run(tg: str, file: Path, inputs: Path, wanted: Arrays, atol: float, flags: list[str]) -> None:
    with tempfile.TemporaryDirectory() as out:
        printed = call(tg, "run", file, "--in-dir", inputs, "--out-dir", out, *flags)
        if "warning" in printed:
            raise Wrong(printed)
        for name, value in wanted.items():
            compare(name, np.load(Path(out, f"{name}.npy")), value, atol)


def run_imported(tg: str, model: Path, inputs: Path, wanted: Arrays, atol: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "imported.tg")
        call(tg, "import", model, "-o", source, "--in-dir", inputs)
        try:
            call(tg, "fmt", "--check", source)
        except Refused as error:
            raise Wrong(f"the source is not formatted: {error}") from None
        run(tg, source, inputs, wanted, atol, [])
