"""Headerless files of numbers in C order, always mapped."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from yokecl.files.mapped import reserve_space
from yokecl.files.metadata import ArraySpec, InputFile, Metadata
from yokecl.files.stored import StoredArray


def read_file(path: Path, series_index: int | None) -> InputFile:
    raise ValueError(
        "a raw file does not record its shape; state it with --shape NAME=ROWS,COLUMNS"
    )


def map_file(path: Path, spec: ArraySpec) -> InputFile:
    actual, expected = path.stat().st_size, _count_bytes(spec)
    if actual != expected:
        raise ValueError(
            f"it has {actual:,} bytes, but {spec.dtype} of shape {spec.shape} takes {expected:,}"
        )
    array = np.memmap(path, spec.dtype, "r", shape=spec.shape)
    return InputFile(array, Metadata(path, spec.shape, spec.dtype))


@contextmanager
def create_file(temporary_path: Path, target: Path, spec: ArraySpec) -> Iterator[StoredArray]:
    template = spec.get_template("raw")
    # Nothing in the file records its byte order, so its readers expect the previous one.
    is_swapped = template and spec.is_in_place(target) and not template.dtype.isnative
    temporary_path.touch()
    reserve_space(temporary_path, _count_bytes(spec))
    dtype = spec.dtype.newbyteorder() if is_swapped else spec.dtype
    yield np.memmap(temporary_path, dtype, "r+", shape=spec.shape)


def _count_bytes(spec: ArraySpec) -> int:
    return math.prod(spec.shape) * spec.dtype.itemsize
