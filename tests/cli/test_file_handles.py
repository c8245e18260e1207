"""A model of Windows, which refuses to rename or delete a file that is open or mapped."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the model reads /proc")

VALUES = np.arange(64 * 48, dtype=np.uint16).reshape(64, 48)
WRITERS = {
    "a.npy": lambda path: np.save(path, VALUES),
    "a.tif": lambda path: tifffile.imwrite(path, VALUES),
    "big-endian.tif": lambda path: tifffile.imwrite(path, VALUES, byteorder=">"),
    "tiled.tif": lambda path: tifffile.imwrite(path, VALUES, tile=(16, 16), compression="zlib"),
    "a.png": lambda path: Image.fromarray(VALUES).save(path),
    "a.zarr": lambda path: zarr.create_array(path, data=VALUES),
}


def list_open_files():
    paths = [
        line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()
    ]
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            paths.append(os.readlink(descriptor))
    return paths


@pytest.fixture
def violations(monkeypatch):
    """The open files that were renamed, replaced or deleted."""
    found = []

    def add_check(module, name, path_count):
        original = getattr(module, name)

        def call_checked(*arguments, **options):
            for path in map(os.path.realpath, arguments[:path_count]):
                found.extend(file for file in list_open_files() if Path(file).is_relative_to(path))
            return original(*arguments, **options)

        monkeypatch.setattr(module, name, call_checked)

    add_check(os, "replace", 2)
    add_check(os, "rename", 2)
    add_check(shutil, "rmtree", 1)
    return found


@pytest.mark.parametrize("name", WRITERS)
def test_run_in_place(increment, violations, name):
    WRITERS[name](name)
    increment(name, name)
    assert violations == []


def test_demo(cli, violations):
    assert cli("demo --size 64").status == 0
    assert violations == []
