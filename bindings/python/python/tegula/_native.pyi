from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any, Literal, TypeAlias, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Path: TypeAlias = str | PathLike[str]
_Policy: TypeAlias = Literal["static", "dynamic", "auto"]
_Device: TypeAlias = Literal["auto", "cpu", "gpu"]
_Arrays: TypeAlias = dict[str, NDArray[Any]]
_Types: TypeAlias = dict[str, tuple[np.dtype[Any], tuple[int | None, ...]]]

__version__: str

class Error(Exception): ...
class CompileError(Error): ...
class RunError(Error): ...

def compile(
    path: _Path,
    dims: Mapping[str, int] | None = None,
    *,
    per_run: Mapping[str, int] | None = None,
    source: str | None = None,
    pipeline: str | None = None,
    weights: _Path | None = None,
    target: _Path | None = None,
    isa: str | None = None,
    threads: int | None = None,
    policy: _Policy | None = None,
    device: _Device | None = None,
) -> Pipeline: ...
def load(
    path: _Path,
    *,
    isa: str | None = None,
    threads: int | None = None,
    policy: _Policy | None = None,
    device: _Device | None = None,
) -> Pipeline: ...
def _forked() -> None: ...

@final
class Pipeline:
    @property
    def name(self) -> str: ...
    @property
    def inputs(self) -> _Types: ...
    @property
    def outputs(self) -> _Types: ...
    def __call__(
        self,
        inputs: Mapping[str, ArrayLike] | None = None,
        /,
        *,
        out: Mapping[str, NDArray[Any]] | None = None,
        **named: ArrayLike,
    ) -> _Arrays: ...
    def bind(
        self,
        inputs: Mapping[str, ArrayLike] | None = None,
        /,
        *,
        out: Mapping[str, NDArray[Any]] | None = None,
        **named: ArrayLike,
    ) -> Binding: ...
    def supply(self, task: str, function: Callable[..., object]) -> None: ...
    def attach(self, path: _Path) -> None: ...
    def get_state(self) -> _Arrays: ...
    def set_state(self, state: Mapping[str, ArrayLike]) -> None: ...
    def reset_state(self) -> None: ...
    def new_instance(self) -> Pipeline: ...

@final
class Binding:
    @property
    def outputs(self) -> _Arrays: ...
    def __call__(self) -> None: ...
