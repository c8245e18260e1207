"""Host memory by address: aligned allocations, and views for the driver's calls."""

import ctypes
import itertools
import math
import mmap
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

PAGE = mmap.PAGESIZE
_WRITABLE = 0x200
_WAKING = 256 << 10
"""Bytes that a thread copies in the time that waking another takes."""

_from_memory = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


def view(address: int, size: int) -> memoryview:
    """The bytes at an address. The caller keeps their owner alive."""
    memory: memoryview = _from_memory(address, size, _WRITABLE)
    return memory


def rows(address: int, size: int, stride: int, count: int) -> NDArray[np.uint8]:
    """`count` stretches of `size` bytes, `stride` apart, as a matrix."""
    memory = view(address, stride * (count - 1) + size)
    return np.ndarray((count, size), np.uint8, memory, 0, (stride, 1))


def parts(
    target: NDArray[Any], source: NDArray[Any], threads: int
) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """One copy as several of equal size, for at most so many threads."""
    count = min(math.isqrt(target.nbytes // _WAKING), threads)
    if count < 2:
        return [(target, source)]
    while len(target) == 1 < target.ndim:
        target, source = target[0], source[0]
    cuts = itertools.pairwise(len(target) * at // count for at in range(count + 1))
    return [(target[a:b], source[a:b]) for a, b in cuts if a < b]


def address_of(array: NDArray[Any]) -> int:
    """Where an array's first element lies."""
    if array.flags.carray and array.size and array.dtype.kind in "fiu":
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))  # Thrice as fast as below.
    return array.ctypes.data


def root(array: NDArray[Any]) -> object:
    """The object that owns an array's memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array if array.base is None else array.base


class Pages(NamedTuple):
    """Whole pages of host memory."""

    address: int
    size: int
    owner: object
    pinned_for: object = None
    """The context whose devices can copy these pages directly."""


def pageable(size: int) -> Pages:
    """Ordinary pages. They come from NumPy, which asks the system for huge ones."""
    size += -size % PAGE
    owner = np.empty(size + PAGE, np.uint8)
    address = address_of(owner)
    return Pages(address + -address % PAGE, size, owner)


class Allocation:
    """The `base` of an array that yokecl made. Its pages are given back with the last view."""

    def __init__(self, pages: Pages, nbytes: int, give: Callable[[Pages], None] | None) -> None:
        self.pages, self.nbytes, self._give = pages, nbytes, give
        self.__array_interface__ = {
            "version": 3,
            "data": (pages.address, False),
            "shape": (nbytes,),
            "typestr": "|u1",
        }

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """All the bytes, as an array."""
        return np.ndarray(shape, dtype, np.asarray(self))

    def __del__(self) -> None:
        if self._give is not None:
            self._give(self.pages)


def pinned_for(array: NDArray[Any]) -> object:
    """The context that pinned an array's memory, if any did."""
    owner = root(array)
    return owner.pages.pinned_for if isinstance(owner, Allocation) else None


def owns_its_pages(array: NDArray[Any]) -> bool:
    """Whether nothing else lives in the pages that an array's ends lie in."""
    owner = root(array)
    if isinstance(owner, Allocation):
        return owner.nbytes == array.nbytes
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    mapped = isinstance(owner, mmap.mmap) and len(owner) - whole.nbytes < PAGE
    return mapped and whole.nbytes == array.nbytes
