"""Compiles `.tg` pipelines to native code, and runs them on NumPy arrays.

>>> edges = tegula.compile("edges.tg", dims={"H": 480, "W": 640})
>>> strength = edges(img=frame)["strength"]
"""

import os

from . import _native
from ._native import Binding, CompileError, Error, Pipeline, RunError, __version__, compile, load

__all__ = [
    "Binding",
    "CompileError",
    "Error",
    "Pipeline",
    "RunError",
    "__version__",
    "compile",
    "load",
]

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_native._forked)
