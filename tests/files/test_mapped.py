import errno
import fcntl
import os

import numpy as np
import pytest

from yokecl.errors import ArgumentError
from yokecl.files import memmap


def test_a_new_file_is_zeros_that_numpy_reads_back(tmp_path):
    path = tmp_path / "a.npy"
    array = memmap(path, (np.int64(3), 5), "int16")
    assert not array.any()
    array[1] = 7
    assert np.load(path).tolist() == [[0] * 5, [7] * 5, [0] * 5]


def test_a_new_file_has_its_disk_space(tmp_path):
    path = tmp_path / "a.npy"
    array = memmap(path, 1 << 20)
    assert array.dtype == np.float32
    assert path.stat().st_blocks * 512 >= array.nbytes


@pytest.mark.parametrize("asked", [(), ((4,),), ((4,), "int32")])
def test_an_existing_file_keeps_its_contents(tmp_path, asked):
    path = tmp_path / "a.npy"
    np.save(path, np.arange(4, dtype="int32"))
    memmap(path, *asked)[0] = 9
    assert np.load(path).tolist() == [9, 1, 2, 3]


@pytest.mark.parametrize("asked", [((5,), "int32"), ((4,), "float32"), (None, "uint8")])
def test_an_existing_file_of_another_form_is_refused_and_kept(tmp_path, asked):
    path = tmp_path / "a.npy"
    np.save(path, np.arange(4, dtype="int32"))
    with pytest.raises(ArgumentError, match=r"a.npy already holds int32 of shape \(4,\)"):
        memmap(path, *asked)
    assert np.load(path).tolist() == [0, 1, 2, 3]


def test_a_read_only_file_gives_a_read_only_array(tmp_path, monkeypatch):
    path = tmp_path / "a.npy"
    np.save(path, np.arange(4))
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write whatever the mode says
    assert not memmap(path).flags.writeable


def test_a_truncated_file_is_refused_and_not_padded(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.arange(100))
    os.truncate(path, 300)
    with pytest.raises(ArgumentError, match=r"a\.npy is truncated"):
        memmap(path)
    assert path.stat().st_size == 300


def test_a_missing_file_needs_a_shape(tmp_path):
    with pytest.raises(FileNotFoundError):
        memmap(tmp_path / "a.npy")


def test_a_full_disk_is_an_error_that_leaves_no_file(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "posix_fallocate", full)
    with pytest.raises(OSError, match=r"No space left on device for 528 bytes.*a\.npy"):
        memmap(tmp_path / "a.npy", 100)
    assert not list(tmp_path.iterdir())


@pytest.fixture(params=[errno.EOPNOTSUPP, errno.EINVAL, None])
def without_fallocate(request, monkeypatch):
    """A model of a file system without fallocate. None stands for glibc's emulation."""

    def allocate(descriptor, offset, length):
        if request.param:
            raise OSError(request.param, os.strerror(request.param))
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDWR:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))

    monkeypatch.setattr(os, "posix_fallocate", allocate)


def test_a_file_system_without_fallocate(tmp_path, without_fallocate):
    memmap(tmp_path / "a.npy", 1000)[:] = 3
    assert memmap(tmp_path / "a.npy", 1000).tolist() == [3] * 1000
