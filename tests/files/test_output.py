import errno
import os
from pathlib import Path

import numpy as np
import pytest

from yokecl.errors import ArgumentError
from yokecl.files.formats import open_input
from yokecl.files.metadata import ArraySpec
from yokecl.files.output import create_outputs

SPEC = ArraySpec((8, 8), np.dtype("uint8"))
NAMES = ["a.npy", "a.tif", "a.png", "a.jpg", "a.raw", "a.zarr"]


def write_outputs(value, *paths):
    with create_outputs(dict.fromkeys(paths, SPEC)) as files:
        for path in paths:
            files[path][:] = np.full(SPEC.shape, value, SPEC.dtype)


def read_value(path):
    (value,) = np.unique(open_input(path, SPEC if path.suffix == ".raw" else None).array[:])
    return value


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("name", NAMES)
def test_an_existing_file_stays_until_the_new_one_is_complete(tmp_path, name):
    path = tmp_path / name
    write_outputs(1, path)
    with pytest.raises(KeyboardInterrupt), create_outputs({path: SPEC}) as files:
        files[path][:] = np.full(SPEC.shape, 2, SPEC.dtype)
        raise KeyboardInterrupt
    assert read_value(path) == 1
    write_outputs(3, path)
    assert read_value(path) == 3
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.raw"])
def test_a_full_disk_is_found_before_a_mapped_file_is_written(tmp_path, monkeypatch, name):
    path = tmp_path / name
    write_outputs(1, path)
    monkeypatch.setattr(os, "posix_fallocate", raise_disk_full)
    with pytest.raises(OSError, match="No space left on device") as caught:
        write_outputs(2, path)
    assert caught.value.filename == str(path)
    assert read_value(path) == 1
    assert list(tmp_path.iterdir()) == [path]


def test_no_output_appears_unless_all_can(tmp_path, monkeypatch):
    monkeypatch.setattr("PIL.Image.Image.save", raise_disk_full)
    with pytest.raises(OSError, match=r"b\.png"):
        write_outputs(1, tmp_path / "a.npy", tmp_path / "b.png", tmp_path / "c.npy")
    assert not list(tmp_path.iterdir())


def test_a_zarr_array_is_restored_if_its_replacement_fails(tmp_path, monkeypatch):
    path, rename = tmp_path / "a.zarr", Path.rename
    write_outputs(1, path)

    def fail_on_new_array(source, target):
        return (
            raise_disk_full()
            if (source.name, target) == ("output.zarr", path)
            else rename(source, target)
        )

    monkeypatch.setattr(Path, "rename", fail_on_new_array)
    with pytest.raises(OSError, match="No space"):
        write_outputs(2, path)
    assert read_value(path) == 1


@pytest.mark.parametrize("name", ["thesis", "thesis.zarr", "thesis.npy"])
def test_an_unrelated_directory_is_never_replaced(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "chapter.txt").write_text("years of work")
    with pytest.raises(ArgumentError, match="will not be replaced"):
        write_outputs(1, tmp_path / name)
    assert (tmp_path / name / "chapter.txt").read_text() == "years of work"


def test_a_link_and_the_permissions_survive(tmp_path):
    real, link = tmp_path / "real.npy", tmp_path / "link.npy"
    write_outputs(1, real)
    real.chmod(0o600)
    link.symlink_to(real)
    write_outputs(2, link)
    assert link.is_symlink()
    assert read_value(real) == 2
    assert real.stat().st_mode & 0o777 == 0o600


def test_a_missing_directory_is_named_by_the_output(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere/a\.npy"):
        write_outputs(1, tmp_path / "nowhere/a.npy")
