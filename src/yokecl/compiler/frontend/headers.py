"""Finds and reads a program's headers, each once, so that later edits cannot change it."""

import importlib.util
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from yokecl.errors import BuildError

MAX_FILE_BYTES = 1 << 20


class Header(NamedTuple):
    """An included file."""

    path: str
    text: str
    error: str = ""
    """Why the file cannot be read. It matters only if the `#include` is active."""


type HeaderSnapshot = tuple[tuple[tuple[str, str], Header], ...]
"""Headers by the includer's path and the name as written, with its quotes or angle brackets."""


def _read_text(path: str) -> str:
    return Path(path).read_text(encoding="utf-8-sig", errors="replace")


class HeaderStore:
    """Searches the includer's directory, `directories`, PyOpenCL's and the working directory."""

    def __init__(
        self, directories: Sequence[str] = (), read_file: Callable[[str], str] = _read_text
    ) -> None:
        self._read_file = read_file
        self._directories: Sequence[str] | None = directories
        self._lookups: dict[tuple[str, str], Header | None] = {}
        self._files: dict[str, Header] = {}

    @classmethod
    def from_snapshot(cls, snapshot: HeaderSnapshot) -> Self:
        """A store that never reads the file system."""
        store = cls()
        store._directories, store._lookups = None, dict(snapshot)
        return store

    def take_snapshot(self) -> HeaderSnapshot:
        """The headers found so far, as a hashable and picklable value."""
        return tuple((key, header) for key, header in self._lookups.items() if header)

    def find_header(self, includer_path: str, name: str) -> Header | None:
        """The file that `#include name` means. `includer_path` is "" for the main source."""
        key = includer_path, name
        if key not in self._lookups and self._directories is not None:
            beside = [os.path.dirname(includer_path)] if includer_path and name[:1] == '"' else []
            directories = [*beside, *self._directories, *_find_pyopencl_directories(), os.curdir]
            paths = (os.path.join(directory, name[1:-1]) for directory in directories)
            path = next((p for p in paths if os.path.exists(p) and not os.path.isdir(p)), None)
            self._lookups[key] = None if path is None else self._read_header(path)
        return self._lookups.get(key)

    def _read_header(self, path: str) -> Header:
        # A symbolic link's own directory is searched for the files that it includes.
        directory, file_name = os.path.split(path)
        path = os.path.join(os.path.realpath(directory), file_name)
        if path not in self._files:
            try:
                if not os.path.isfile(path):  # A pipe or a device may never end.
                    raise BuildError(f"The source includes {path}, which is not an ordinary file.")
                check_file_size(path, os.path.getsize(path))
                self._files[path] = Header(path, self._read_file(path))
            except (OSError, BuildError) as error:
                self._files[path] = Header(path, "", str(error))
        return self._files[path]


def check_file_size(name: str, byte_count: int) -> None:
    """Raise `BuildError` for a source or header above `MAX_FILE_BYTES`."""
    if byte_count > MAX_FILE_BYTES:
        raise BuildError(
            f"{name} has {byte_count:,} bytes, and the limit is {MAX_FILE_BYTES:,}. "
            "Pass large tables as arguments."
        )


def _find_pyopencl_directories() -> list[str]:
    spec = importlib.util.find_spec("pyopencl")
    return [str(Path(spec.origin).with_name("cl"))] if spec and spec.origin else []
