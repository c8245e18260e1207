"""The module that reads and writes each file format."""

import importlib
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Protocol, cast

from yokecl.errors import ArgumentError
from yokecl.files import raw
from yokecl.files.metadata import ArraySpec, InputFile
from yokecl.files.stored import StoredArray, translate_errors

_MODULES = {
    ".npy": "npy",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".btf": "tiff",
    ".png": "pictures",
    ".jpg": "pictures",
    ".jpeg": "pictures",
    ".zarr": "zarr",
    ".raw": "raw",
    ".bin": "raw",
    ".dat": "raw",
}


class Format(Protocol):
    """A format's module. Its exceptions state the cause, and the caller adds the file name."""

    def read_file(self, path: Path, series_index: int | None) -> InputFile:
        """Open the array, mapped or decoded on demand where the format allows."""

    def create_file(
        self, temporary_path: Path, target: Path, spec: ArraySpec
    ) -> AbstractContextManager[StoredArray]:
        """An array whose values are in the file at `temporary_path` when the block ends.

        That file will replace `target`; `ValueError` is raised on entry if this would lose data.
        A NumPy array starts as zeros. Every element of any other array must be assigned. The
        directory of `temporary_path` may be used for scratch files.
        """


def get_format_name(path: Path) -> str:
    """The module name for `path`, by its extension. A member of a Zarr group needs none."""
    name = _MODULES.get(path.suffix.lower())
    if name is not None:
        return name
    if path.is_dir() or any((path.parent / key).is_file() for key in ("zarr.json", ".zgroup")):
        return "zarr"
    raise ArgumentError(f"{path} is not a kind of file that yokecl knows: {' '.join(_MODULES)}")


def import_format(path: Path) -> Format:
    """Import on first use, so that the libraries of unused formats need not be installed."""
    return cast(Format, importlib.import_module(f"yokecl.files.{get_format_name(path)}"))


def open_input(
    path: Path, raw_spec: ArraySpec | None = None, series_index: int | None = None
) -> InputFile:
    """Open a file for reading. `raw_spec` gives the shape and dtype of a raw file."""
    with translate_errors(path):
        if path.stat().st_size == 0 and path.is_file():
            raise ValueError("it is empty")
        if raw_spec is None:
            file = import_format(path).read_file(path, series_index)
        else:
            file = raw.map_file(path, raw_spec)
        if not file.array.shape:
            raise ValueError("it holds one number, not an array")
        return file._replace(metadata=replace(file.metadata, format_name=get_format_name(path)))
