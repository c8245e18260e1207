"""Converts array arguments to plain NumPy arrays, and detects those that cannot be outputs."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from yokecl.errors import ArgumentError
from yokecl.runtime import types

_MASK_ADVICE = "is a masked array, and a kernel cannot see the mask; pass its .filled() or .data"
COPIED_EXPORT = "its DLPack export is a copy, so the results would be lost; pass a NumPy array"
SELF_OVERLAP = "its strides make several elements share memory; pass a copy"


def is_native(dtype: np.dtype[Any]) -> bool:
    """Whether every scalar has the host's byte order. `dtype.isnative` ignores subarray fields."""
    return dtype.isnative and (dtype.names is None or dtype == dtype.newbyteorder("="))


def convert_unmasked(name: str, values: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """`np.asarray`, but raises `ArgumentError` about `name` where that would drop a mask."""
    if types.is_masked(values):
        raise ArgumentError(f"{name} {_MASK_ADVICE}")
    return np.asarray(values, dtype)


def view_argument(argument: Any) -> tuple[NDArray[Any], bool]:
    """A plain array on the argument's memory, and whether its exporter has made a copy."""
    if types.is_masked(argument):
        raise types.Mismatch(_MASK_ADVICE)
    if isinstance(argument, np.ndarray):
        return argument.view(np.ndarray), False
    try:
        if hasattr(argument, "__dlpack__"):
            return _import_dlpack(argument)
        if not isinstance(argument, np.generic):
            return np.asarray(memoryview(argument)), False
    except TypeError:
        pass
    except (BufferError, RuntimeError, ValueError) as error:
        raise types.Mismatch(f"needs an array in host memory: {error}") from None
    raise types.Mismatch(f"needs a NumPy array, not {types.describe(argument)}")


def _import_dlpack(producer: Any) -> tuple[NDArray[Any], bool]:
    array = np.from_dlpack(producer)
    try:
        second = np.from_dlpack(producer, copy=False)
    except (BufferError, RuntimeError, ValueError):
        return array, True
    except TypeError:  # Before DLPack 1.0, `__dlpack__` had no `copy` parameter.
        second = np.from_dlpack(producer)
    # Some producers ignore `copy`. Two copies that are alive together have different addresses.
    return array, array.size > 0 and array.ctypes.data != second.ctypes.data


def has_self_overlap(array: NDArray[Any]) -> bool:
    """Whether two elements share memory, as with a stride of 0 or in sliding windows."""
    if array.flags.forc:
        return False
    # Two such indices first differ along some axis, and can be shifted to 0 on the earlier axes.
    while not np.shares_memory(array[:1], array[1:]):
        if array.ndim == 1:
            return False
        array = array[0]
    return True


def make_read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A view that is not writeable."""
    view = array.view()
    view.flags.writeable = False
    return view
