"""NumPy's `.npy`, always mapped."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from yokecl.files.mapped import memmap, open_npy
from yokecl.files.metadata import ArraySpec, InputFile, Metadata
from yokecl.files.stored import StoredArray


def read_file(path: Path, series_index: int | None) -> InputFile:
    array = open_npy(path)
    return InputFile(array, Metadata(path, array.shape, array.dtype))


@contextmanager
def create_file(temporary_path: Path, target: Path, spec: ArraySpec) -> Iterator[StoredArray]:
    yield memmap(temporary_path, spec.shape, spec.dtype)
