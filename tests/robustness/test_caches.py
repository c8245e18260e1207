"""Caches that are corrupt, read-only or written by several processes never change a result."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from yokecl import cache

_JOB = """
import numpy as np, yokecl as yk
from tests import kernels
source = "#ifdef cl_khr_fp64\\n#endif" + kernels.SOURCE
values = np.zeros(1 << 18, np.int32)
bump = yk.Program(source, devices="cpu").bump
for _ in range(30):
    bump(values.size, values)
print(values.min(), values.max(), yk.devices("cpu")[0].transfer)
"""
_RIGHT = ["30", "30", "shared"]


@pytest.fixture
def places(tmp_path):
    """New homes for our cache and PyOpenCL's. PoCL's stays: its soundness is PoCL's affair."""
    pocl = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "pocl", "kcache")
    return {
        "YOKECL_CACHE_DIR": str(tmp_path / "yokecl"),
        "XDG_CACHE_HOME": str(tmp_path / "others"),
        "POCL_CACHE_DIR": os.environ.get("POCL_CACHE_DIR", str(pocl)),
    }


def test_processes_fill_the_caches_at_once_and_survive_their_corruption(python, places, tmp_path):
    command, root = [sys.executable, "-c", _JOB], Path(__file__).parents[2]
    processes = [
        subprocess.Popen(command, env=os.environ | places, cwd=root, stdout=subprocess.PIPE)
        for _ in range(3)
    ]
    assert [each.communicate()[0].decode().split() for each in processes] == [_RIGHT] * 3
    assert list(tmp_path.glob("yokecl/*.entry"))
    draw = random.Random(0)
    for path in tmp_path.rglob("*"):
        if path.is_file():
            path.write_bytes(draw.randbytes(path.stat().st_size))
    assert python(_JOB, **places).split() == _RIGHT


def test_caches_that_cannot_be_written_are_done_without(python, places, tmp_path):
    # Permissions do not stop root, but a file in a folder's place stops everyone.
    for name in ("yokecl", "others"):
        (tmp_path / name).write_text("")
    assert python(_JOB, **places).split() == _RIGHT


def test_a_damaged_entry_is_no_entry(monkeypatch, tmp_path):
    monkeypatch.setenv("YOKECL_CACHE_DIR", str(tmp_path))
    cache.store("other key", [False, 64])
    (other,) = tmp_path.iterdir()
    cache.store("key", [True, 128])
    (entry,) = set(tmp_path.iterdir()) - {other}
    sound = entry.read_bytes()
    assert cache.load("key") == [True, 128]
    flipped = [sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :] for at in range(len(sound))]
    cut = [sound[:at] for at in range(len(sound))]
    for damaged in (*flipped, *cut, other.read_bytes(), b"\xff" * 100):
        entry.write_bytes(damaged)
        assert cache.load("key") is None
