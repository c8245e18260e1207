"""Arrays that need not be in memory, read and written in ranges of rows."""

import mmap
import operator
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from yokecl.errors import ArgumentError, Error

type Array = NDArray[Any]
type Shape = tuple[int, ...]
type Index = slice | tuple[slice, ...]
"""Slices of the leading axes."""


class StoredArray(Protocol):
    """The interface that NumPy's and Zarr's arrays have in common."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, index: Index, /) -> Any: ...

    def __setitem__(self, index: Index, values: Array, /) -> None: ...


class ConvertedArray:
    """A view of a stored array through a conversion of its elements or of its last axis."""

    def __init__(
        self,
        stored: StoredArray,
        decode: Callable[[Array], Array],
        encode: Callable[[Array], Array] = np.asarray,
    ) -> None:
        self._stored, self._decode, self._encode = stored, decode, encode
        empty = decode(np.zeros((0, *stored.shape[1:]), stored.dtype))
        self.shape = (stored.shape[0], *empty.shape[1:])
        self.dtype = empty.dtype
        self.chunks = (*get_chunk_shape(stored), self.shape[-1])[: len(self.shape)]

    def __getitem__(self, index: Index) -> Array:
        values = self._decode(self._stored[index])
        release_pages(self._stored)
        return values

    def __setitem__(self, index: Index, values: Array) -> None:
        self._stored[index] = self._encode(values)
        release_pages(self._stored)


class ChunkedArray:
    """A Zarr array whose read and write errors name the file at `path`."""

    def __init__(self, path: Path, array: Any, order: Sequence[int] | None = None) -> None:
        """`order` is a permutation of the axes, for reading only."""
        self._path, self._array, self._order = path, array, order or range(array.ndim)
        # Writing part of a shard rewrites all of it.
        chunks = array.chunks if array.read_only else array.shards or array.chunks
        self.shape = tuple(array.shape[axis] for axis in self._order)
        self.chunks = tuple(chunks[axis] for axis in self._order)
        self.dtype: np.dtype[Any] = array.dtype

    def __getitem__(self, index: Index) -> Array:
        slices = dict(zip(self._order, np.index_exp[index], strict=False))
        permuted = tuple(slices.get(axis, slice(None)) for axis in range(len(self.shape)))
        with translate_errors(self._path):
            values: Array = _call_uninterrupted(operator.getitem, self._array, permuted)
            return values.transpose(self._order)

    def __setitem__(self, index: Index, values: Array) -> None:
        with translate_errors(self._path, "written"):
            _call_uninterrupted(operator.setitem, self._array, index, values)


def _call_uninterrupted(function: Callable[..., Any], *arguments: Any) -> Any:
    """Defer Ctrl-C: Zarr's threads would keep writing to a directory that is being deleted."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()


def get_chunk_shape(stored: StoredArray) -> Shape:
    """The extent along each axis of the elements that are encoded together."""
    return getattr(stored, "chunks", None) or (1,) * len(getattr(stored, "shape", [0]))


def release_pages(stored: StoredArray) -> None:
    """Remove a shared mapping's pages from resident memory. The file keeps the data."""
    owner: object = stored
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)


@contextmanager
def translate_errors(path: Path, verb: str = "read") -> Iterator[None]:
    """Re-raise a codec's exception, which may be of any type, as one that names `path`."""
    try:
        yield
    except (Error, ModuleNotFoundError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, str(path)) from error
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise ArgumentError(f"{path} cannot be {verb}: {cause}") from error
