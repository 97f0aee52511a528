"""The slow path for arguments: whatever is not already a dense array of the right type."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def dtype(element: str) -> np.dtype[Any]:
    """NumPy's type for one of the language's."""
    if element == "bf16":
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    if element == "bool":
        return np.dtype(np.bool_)
    return np.dtype(f"{element[0]}{int(element[1:]) // 8}")


def _family(of: np.dtype[Any]) -> str:
    return "f" if of.name == "bfloat16" else of.kind.replace("u", "i")


def conform(value: ArrayLike, to: np.dtype[Any], name: str) -> NDArray[Any]:
    """A dense copy. Floats round to another width, and integers convert if every one fits."""
    array = np.asarray(value)
    untyped = not hasattr(value, "dtype")  # Python's own 3 is as good a float as 3.0
    widens = untyped and (array.size == 0 or (_family(array.dtype), _family(to)) == ("i", "f"))
    if _family(array.dtype) != _family(to) and not widens:
        raise TypeError(f"`{name}`: expected elements of type {to}, found {array.dtype}")
    with np.errstate(over="ignore"):
        converted = array.astype(to, order="C", subok=False)
    if not np.can_cast(array.dtype, to):
        floats = _family(to) == "f"
        lost = np.isinf(converted) & ~np.isinf(array) if floats else converted != array
        if lost.any():
            raise ValueError(f"`{name}`: {array[lost].flat[0]} does not fit in {to}")
    return converted
