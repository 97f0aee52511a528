"""The Python package, as its users call it. TG names a built `tg`."""

import os
import subprocess
import sys
import threading
import tracemalloc
import warnings
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest
import tegula
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[3]
ROW_SUMS = "pipeline sums(x: f32[2, 3]) -> (y: f32[2]) { let y[i] = sum[j](x[i, j]); }"
DOUBLE = "dim N <= 4000000; pipeline double(x: i32[N]) -> (y: i32[N]) { let y = x + x; }"
TALLY = """
extern task audit(x: f32[2], seen: i32) -> (y: f32[2], seen: i32);
pipeline tally(x: f32[2]) -> (total: f32[2], seen: i32) {
    state total: f32[2] = 0;
    assert x[0] >= 0, "no debts";
    let (y, seen) = audit(x, 41);
    total += y;
}
"""


def compiled(source: str, threads: int | None = None) -> tegula.Pipeline:
    return tegula.compile("test.tg", source=source, threads=threads)


def test_any_layout_of_an_array_gives_the_same_result() -> None:
    sums = compiled(ROW_SUMS)
    x = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(2, 3)
    strided = np.repeat(x, 2, axis=1)[:, ::2]
    for form in (x, np.asfortranarray(x), x.astype(">f4"), strided, unaligned, x.astype(float)):
        assert sums(x=form)["y"].tolist() == [6, 15]
    assert sums({"x": [[1, 2, 3], [4, 5, 6]]})["y"].tolist() == [6, 15]
    assert sums.inputs == {"x": (np.dtype("f4"), (2, 3))}


def test_every_element_type_passes_through() -> None:
    types: dict[str, Any] = {"f32": "f4", "f64": "f8", "f16": "f2", "bf16": ml_dtypes.bfloat16}
    types |= {"i64": "i8", "i32": "i4", "u32": "u4", "i16": "i2", "u16": "u2", "i8": "i1"}
    for name, dtype in (types | {"u8": "u1", "bool": "?"}).items():
        flip = compiled(f"pipeline p(x: {name}[3]) -> (y: {name}[3]) {{ let y[i] = x[2 - i]; }}")
        y = flip(x=np.array([0, 1, 1]).astype(dtype))["y"]
        assert (y.dtype, y.tolist()) == (np.dtype(dtype), [1, 1, 0])


def test_dense_arrays_are_not_copied() -> None:
    double = compiled(DOUBLE)
    x, y = np.arange(1 << 20, dtype=np.int32), np.empty(1 << 20, np.int32)
    double(x=x[:1])
    tracemalloc.start()
    result = double(x=x, out={"y": y})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result["y"] is y and np.array_equal(y, 2 * x) and peak < 1 << 16


def test_per_run_sizes_come_back_with_the_outputs() -> None:
    double = compiled(DOUBLE)
    for x in ([], [3], [1, 2, 3]):
        assert double(x=x)["y"].tolist() == [2 * value for value in x]


def test_wrong_arguments_name_their_fault() -> None:
    double, x = compiled(DOUBLE), np.arange(4, dtype=np.int32)
    frozen = np.zeros(4, np.int32)
    frozen.flags.writeable = False
    cases: list[tuple[dict[str, Any], type[Exception], str]] = [
        ({}, TypeError, "is missing"),
        ({"x": x, "z": x}, TypeError, "no input is named `z`"),
        ({"x": x / 2}, TypeError, "found float64"),
        ({"x": [1 << 40]}, ValueError, "1099511627776 does not fit"),
        ({"x": x.reshape(2, 2)}, ValueError, "x"),
        ({"x": x, "out": {"y": x}}, ValueError, "shares memory"),
        ({"x": x, "out": {"y": frozen}}, TypeError, "writable"),
        ({"x": x, "out": {"y": np.zeros(5, np.int32)}}, ValueError, r"expected the shape \[4\]"),
    ]
    for arguments, kind, cause in cases:
        with pytest.raises(kind, match=cause):
            double(**arguments)


def test_a_binding_sees_changes_to_its_arrays() -> None:
    double, x = compiled(DOUBLE), np.zeros(4, np.int32)
    run = double.bind(x=x)
    x[:] = 7
    run()
    assert run.outputs["y"].tolist() == [14] * 4
    for needs_a_copy in (x[::2], [1, 2, 3, 4]):
        with pytest.raises(TypeError, match="C-contiguous"):
            double.bind(x=needs_a_copy)


def test_diagnostics_are_exceptions_and_warnings() -> None:
    with pytest.raises(tegula.CompileError, match=r"test\.tg:1:"):
        compiled("pipeline p(x: f32) -> (y: f32) { let y = z; }")
    with pytest.warns(UserWarning, match="spare"):
        compiled("pipeline p(x: f32) -> (y: f32) { let spare = x; let y = x; }")
    with pytest.raises(ValueError, match="is for a model"):
        tegula.compile("test.tg", source=DOUBLE, per_run={"N": 4})


def test_state_and_extern_tasks() -> None:
    tally = compiled(TALLY)
    tally.supply("audit", lambda x, seen: (10 * x, seen + 1))
    tally(x=[1, 2])
    result = tally(x=[1, 2])
    assert (result["total"].tolist(), result["seen"].item()) == ([20, 40], 42)
    assert tally.new_instance().get_state()["total"].tolist() == [0, 0]
    tally.set_state({"total": [5, 5]})
    assert tally(x=[0, 1])["total"].tolist() == [5, 15]
    tally.reset_state()
    assert tally.get_state()["total"].tolist() == [0, 0]


def test_a_wrong_state_replaces_none() -> None:
    pair = compiled(
        "pipeline p() -> (a: i32, b: i32[2]) { state a: i32 = 1; state b: i32[2] = 2; }"
    )
    with pytest.raises(ValueError, match=r"state `b`: expected the shape \[2\]"):
        pair.set_state({"a": 5, "b": [5, 5, 5]})
    assert pair.get_state()["a"].item() == 1


def test_a_failed_run_keeps_the_state_and_the_cause() -> None:
    tally = compiled(TALLY)
    tally.set_state({"total": [5, 5]})
    tally.supply("audit", lambda x, seen: 1 / 0)
    with pytest.raises(tegula.RunError, match="audit") as failure:
        tally(x=[1, 2])
    assert isinstance(failure.value.__cause__, ZeroDivisionError)
    tally.supply("audit", lambda x, seen: tally(x=x))
    with pytest.raises(tegula.RunError, match="is running"):
        tally(x=[1, 2])
    tally.supply("audit", lambda x, seen: (x, seen))
    with pytest.raises(tegula.RunError, match="no debts"):
        tally(x=[-1, 2])
    assert tally.get_state()["total"].tolist() == [5, 5]


def test_other_threads_run_during_a_run() -> None:
    spin = compiled(
        "pipeline p(x: u32) -> (y: u32) {"
        " let y[k < 1] = { var v = x; repeat i < 50000000 { v = v * v + 1; } v }; let y = y[0]; }"
    )
    run, started, finished = spin.bind(x=3), threading.Event(), []

    def work() -> None:
        started.set()
        run()
        finished.append(True)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)  # now only the run can let this thread go on
    try:
        thread = threading.Thread(target=work)
        thread.start()
        started.wait()
        overlapped = not finished
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert overlapped


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_runs_and_compiles() -> None:
    double = compiled(DOUBLE, threads=2)
    x: NDArray[np.int32] = np.arange(4_000_000, dtype=np.int32)
    double(x=x)
    child = os.fork()
    if child == 0:
        right = False
        try:
            results = [pipeline(x=x)["y"] for pipeline in (double, compiled(DOUBLE))]
            right = all(np.array_equal(y, 2 * x) for y in results)
        finally:
            os._exit(0 if right else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_built_plan_loads_and_a_damaged_one_does_not(tmp_path: Path) -> None:
    source, plan = tmp_path / "sums.tg", tmp_path / "sums.tgp"
    source.write_text(ROW_SUMS)
    subprocess.run([os.environ.get("TG", "tg"), "build", source, "-o", plan], check=True)
    assert tegula.load(plan)(x=np.ones((2, 3), np.float32))["y"].tolist() == [3, 3]
    (tmp_path / "cut.tgp").write_bytes(plan.read_bytes()[:-1])
    with pytest.raises(tegula.Error, match="cut short"):
        tegula.load(tmp_path / "cut.tgp")


def test_a_gpu_gives_the_same_or_a_warning_and_a_missing_driver_is_an_error() -> None:
    double = tegula.compile("double.tg", source=DOUBLE, device="gpu")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert double(x=[1, 2, 3])["y"].tolist() == [2, 4, 6]
    assert not caught or (
        "TG_TEST_GPU" not in os.environ and "CPU runs the plan" in str(caught[0].message)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if (child := os.fork()) == 0:
            right = False
            try:
                right = double(x=[4])["y"].tolist() == [8]
            finally:
                os._exit(0 if right else 1)
    assert os.waitpid(child, 0)[1] == 0
    with pytest.raises(tegula.Error, match="cannot load the driver"):
        double.attach("./no-such-driver.so")


def test_the_example_application() -> None:
    subprocess.run([sys.executable, ROOT / "examples" / "python" / "edges.py"], check=True)
