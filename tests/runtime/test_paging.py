"""Large mapped files do not stay in the process's memory."""

import re
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import yokecl as yk
from yokecl.runtime import execution, paging, seat

MIB = 1 << 20
SOURCE = """kernel void next(global const int *src, global int *dst) {
    dst[get_global_id(0)] = src[get_global_id(0)] + 1;
}"""


def mapped_bytes(folder):
    pattern = re.escape(str(folder)) + r"[\s\S]*?\nRss:\s*(\d+)"
    return 1024 * sum(map(int, re.findall(pattern, Path("/proc/self/smaps").read_text())))


@pytest.mark.skipif(sys.platform != "linux", reason="pages are released on Linux only")
def test_pages_are_released_even_if_reading_ahead_lags(runtime, tmp_path, monkeypatch):
    populate = paging.Pager._populate
    monkeypatch.setattr(paging.Pager, "_populate", lambda *a: (time.sleep(0.03), populate(*a)))
    monkeypatch.setattr(paging, "LARGE", MIB)
    monkeypatch.setattr(execution, "LARGE", MIB)
    monkeypatch.setattr(seat, "_MAPPED_SLAB", 16 * MIB)
    values = np.arange(16 * MIB, dtype=np.int32)
    np.save(tmp_path / "in.npy", values)
    src = np.load(tmp_path / "in.npy", mmap_mode="r")
    dst = yk.memmap(tmp_path / "out.npy", src.shape, src.dtype)
    yk.Program(SOURCE, devices=[runtime]).next(src.size, src, dst)
    time.sleep(0.1)
    assert mapped_bytes(tmp_path) < src.nbytes // 2
    assert np.array_equal(dst, values + 1)
    assert mapped_bytes(tmp_path) >= dst.nbytes
