"""`.npy` files as mapped arrays."""

import errno
import operator
import os
import shutil
import sys
import tokenize
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from yokecl.errors import ArgumentError

type Mapped = np.memmap[Any, np.dtype[Any]]


def memmap(
    path: str | os.PathLike[str],
    shape: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
) -> Mapped:
    """A `.npy` file as an array whose changes go to the file.

    An existing file is opened with its contents, read-only if it cannot be written; `shape` and
    `dtype`, if given, must be the file's. A missing file is created, full of zeros, from `shape`
    and `dtype` (float32 if not given). With a `shape`, the disk space is reserved, so a full disk
    is an `OSError` here and not a crash at the first write.
    """
    path = Path(path)
    if shape is not None:
        shape = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
        if not path.exists():
            return _create_npy(path, shape, np.dtype(np.float32 if dtype is None else dtype))
    # NumPy pads a short file that it opens for writing, so the first mapping is read-only.
    existing = open_npy(path)
    requested = (
        existing.shape if shape is None else shape,
        existing.dtype if dtype is None else np.dtype(dtype),
    )
    if requested != (existing.shape, existing.dtype):
        raise ArgumentError(
            f"{path} already holds {existing.dtype} of shape {existing.shape}, not {requested[1]} "
            f"of shape {requested[0]}: delete it or choose another name"
        )
    if not os.access(path, os.W_OK):
        return existing
    if shape is not None:
        reserve_space(path, path.stat().st_size)
    return open_npy(path, "r+")


def open_npy(path: Path, mode: Literal["r", "r+"] = "r") -> Mapped:
    """Map an existing file. Mapping cannot unpickle, so no file gets to run code."""
    try:
        mapped: Mapped = np.lib.format.open_memmap(path, mode)
    except (ValueError, OverflowError, tokenize.TokenError) as error:
        raise ArgumentError(f"{path} {_describe_error(str(error))}") from error
    return mapped


def reserve_space(path: Path, byte_count: int) -> None:
    """Allocate the first `byte_count` bytes of an existing file, extending it if necessary.

    A write through a mapping into a hole raises SIGBUS if the disk is full.
    """
    # Where the file system lacks fallocate, glibc emulates it, but not in append mode.
    with path.open("r+b") as file:
        try:
            if not _try_fallocate(file.fileno(), byte_count):
                status = os.fstat(file.fileno())
                allocated = getattr(status, "st_blocks", status.st_size // 512) * 512
                usage = shutil.disk_usage(path)
                # Some FUSE file systems report a size of zero.
                if usage.total and usage.free < byte_count - allocated:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                if status.st_size < byte_count:
                    file.truncate(byte_count)
        except OSError as error:
            cause = f"{error.strerror} for {byte_count:,} bytes"
            raise OSError(error.errno, cause, str(path)) from error


def _try_fallocate(descriptor: int, byte_count: int) -> bool:
    """False if the system or the file system does not support it."""
    if sys.platform != "linux":
        return False
    try:
        os.posix_fallocate(descriptor, 0, byte_count)
    except OSError as error:
        if error.errno in (errno.EOPNOTSUPP, errno.EINVAL, errno.ENOSYS):
            return False
        raise
    return True


def _create_npy(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Mapped:
    if dtype.hasobject or min(shape, default=0) < 0:
        raise ArgumentError(f"{path} cannot be made to hold {dtype} of shape {shape}")
    path.touch(exist_ok=False)
    try:
        # This mapping is dropped at once, because Windows cannot delete a mapped file.
        np.lib.format.open_memmap(path, "w+", dtype, shape)
        reserve_space(path, path.stat().st_size)
    except BaseException:
        path.unlink()
        raise
    return open_npy(path, "r+")


def _describe_error(message: str) -> str:
    if "greater than file size" in message:
        return "is truncated: it is shorter than its header says"
    if "Python objects" in message:
        return "holds pickled Python objects, which are never loaded"
    return f"is not a readable .npy file: {message}"
