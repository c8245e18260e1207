"""Arrays in the memory that is fastest for the default team."""

import contextlib
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from yokecl.driver import api, discovery, host
from yokecl.driver.context import context_of
from yokecl.driver.pool import Pool
from yokecl.errors import ArgumentError, DeviceError
from yokecl.runtime.arrays import convert_unmasked
from yokecl.runtime.markers import whole_numbers

type Shape = int | tuple[int, ...]

_WORTH_PINNING = 64 << 10


def checked(shape: Shape, dtype: DTypeLike) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    """The shape, type and byte count of an array that a kernel can use."""
    kind = np.dtype(dtype)
    if kind.hasobject:
        raise ArgumentError("a kernel cannot use an array of Python objects")
    sizes = whole_numbers("an array's size", shape, 0) + kind.shape
    return sizes, kind.base, math.prod(sizes) * kind.base.itemsize


def allocate(nbytes: int, recycler: Pool[host.Pages] | None = None) -> host.Allocation:
    """Pinned pages beside a discrete GPU; otherwise ordinary ones, from `recycler` if given."""
    if nbytes >= _WORTH_PINNING:
        # With no device, or no more memory that can be pinned, ordinary pages serve.
        with contextlib.suppress(DeviceError, api.Error):
            for device in discovery.devices():
                if device.discrete and nbytes + host.PAGE <= device.max_allocation:
                    pool = context_of(device).pinned
                    return host.Allocation(pool.take(nbytes), nbytes, pool.give)
    if recycler is not None:
        return host.Allocation(recycler.take(nbytes), nbytes, recycler.give)
    return host.Allocation(host.pageable(nbytes), nbytes, None)


def empty(shape: Shape, dtype: DTypeLike = float) -> NDArray[Any]:
    """Like `numpy.empty`, but page-aligned, and pinned beside a discrete GPU."""
    sizes, kind, nbytes = checked(shape, dtype)
    return allocate(nbytes).array(sizes, kind)


def zeros(shape: Shape, dtype: DTypeLike = float) -> NDArray[Any]:
    """`empty`, filled with zeros."""
    result = empty(shape, dtype)
    result.reshape(-1).view(np.uint8).fill(0)
    return result


def empty_like(prototype: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """`empty`, with another array's shape and, unless given, its type."""
    if not (hasattr(prototype, "shape") and hasattr(prototype, "dtype")):
        prototype = np.asarray(prototype)
    return empty(prototype.shape, prototype.dtype.newbyteorder("=") if dtype is None else dtype)


def array(values: ArrayLike, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """A copy of `values` in `empty`'s memory, in C order and the machine's byte order."""
    source = convert_unmasked("values", values, dtype)
    result = empty_like(source)
    result[...] = source
    return result
