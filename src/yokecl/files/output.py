"""Output files that replace their targets only when all of them are complete."""

import errno
import gc
import math
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from yokecl.errors import ArgumentError
from yokecl.files.cleanup import BACKUP_NAME, create_scratch_directory
from yokecl.files.fitting import is_lossless_cast
from yokecl.files.formats import get_format_name, import_format
from yokecl.files.metadata import ArraySpec
from yokecl.files.stored import StoredArray, translate_errors


@contextmanager
def create_outputs(specs: Mapping[Path, ArraySpec]) -> Iterator[dict[Path, StoredArray]]:
    """Arrays that become the files at the given paths if the block ends without an exception.

    Until then the files are unchanged, so they may also be inputs. Windows cannot rename or
    replace a file that is open or mapped: by the end of the block, the caller must have dropped
    its references to these arrays, apart from the dictionary, and to the inputs that they replace.
    """
    with ExitStack() as directories:
        temporary_paths = {}
        for path, spec in specs.items():
            with translate_errors(path, "written"):
                _check_replaceable(path, spec)
                directory = directories.enter_context(create_scratch_directory(path.resolve()))
            temporary_paths[path] = directory / f"output{path.suffix}"
        arrays: dict[Path, StoredArray] = {}
        with ExitStack() as writers:
            for path, spec in specs.items():
                arrays[path] = writers.enter_context(
                    _open_writer(temporary_paths[path], path, spec)
                )
            writers.callback(arrays.clear)
            yield arrays
        gc.collect()  # A reference cycle may be the last owner of a mapping or a file handle.
        for path, temporary_path in temporary_paths.items():
            if path.exists():
                with translate_errors(path, "written"):
                    _sync_to_disk(temporary_path)
                    shutil.copymode(path, temporary_path)
        for path, temporary_path in temporary_paths.items():
            with translate_errors(path, "written"):
                _replace_target(temporary_path, path.resolve())


@contextmanager
def _open_writer(temporary_path: Path, path: Path, spec: ArraySpec) -> Iterator[StoredArray]:
    """Translate the errors of the format's writer, but not those of the caller's block."""
    with ExitStack() as writer:
        with translate_errors(path, "written"):
            creation = import_format(path).create_file(temporary_path, path, spec)
            array = writer.enter_context(creation)
        yield array
        with translate_errors(path, "written"):
            writer.close()


def _check_replaceable(path: Path, spec: ArraySpec) -> None:
    is_zarr = get_format_name(path) == "zarr"
    if not path.exists():
        return
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    if not is_zarr and not path.is_file():
        raise ArgumentError(f"{path} is not a file, and will not be replaced")
    source = spec.template
    if source and spec.is_in_place(path):
        is_smaller = math.prod(spec.shape) < math.prod(source.shape)
        if is_smaller or not is_lossless_cast(source.dtype, spec.dtype):
            raise ValueError(
                f"it is an input of {source.dtype.name} with shape {source.shape}, and "
                f"{spec.dtype.name} with shape {spec.shape} holds less; write to another file"
            )


def _sync_to_disk(path: Path) -> None:
    """Without this, a power failure soon after the rename could lose both versions."""
    for file_path in path.rglob("*") if path.is_dir() else [path]:
        if file_path.is_file():
            with file_path.open("rb+") as file:
                os.fsync(file.fileno())


def _replace_target(temporary_path: Path, target: Path) -> None:
    if not temporary_path.is_dir():
        temporary_path.replace(target)
        return
    from yokecl.files.zarr import update_consolidated_metadata

    if target.exists():
        # A rename cannot replace a directory. The cleanup restores the backup if the next fails.
        target.rename(temporary_path.with_name(BACKUP_NAME))
    temporary_path.rename(target)
    update_consolidated_metadata(target)
