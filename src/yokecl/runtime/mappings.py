"""Identifies the file behind a mapped array, since two maps of one file are the same memory."""

import contextlib
import mmap
import os
import stat
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from yokecl.driver import host

_FILE_ID_SHIFT = 64
_PROCESS_MAPS = "/proc/self/maps"


class FileMapping(NamedTuple):
    """The file or shared memory object behind an `mmap.mmap`."""

    file_id: int
    """Positive, and equal for all maps of one file."""
    offset: int
    """The file offset of the map's first byte."""
    shared: bool
    """False for a copy-on-write map, which sees changes to the file but makes none."""
    path: str
    volume: int | None = None
    """`st_dev`, unless the file is deleted. Files in Btrfs subvolumes may share a `file_id`."""


class MappedArray(NamedTuple):
    """An array, the map that holds it, and the file behind that map."""

    array: NDArray[Any]
    owner: mmap.mmap
    address: int
    """Of the map's first byte."""
    file: FileMapping

    def get_file_offset(self, address: int) -> int:
        """The file offset of an address in the map."""
        return self.file.offset + address - self.address

    def get_file_range(self) -> range:
        """The file offsets from the array's lowest byte to its highest."""
        return range(*map(self.get_file_offset, byte_bounds(self.array)))

    def get_ordering_range(self) -> tuple[int, int]:
        """`get_file_range` in an address space of the file's own, above all host addresses."""
        base, offsets = self.file.file_id << _FILE_ID_SHIFT, self.get_file_range()
        return base + offsets.start, base + offsets.stop

    def overlaps(self, other: "MappedArray") -> bool:
        """Whether the file ranges of the two arrays intersect."""
        (start, stop), (other_start, other_stop) = (
            self.get_ordering_range(),
            other.get_ordering_range(),
        )
        volumes = {self.file.volume, other.file.volume} - {None}
        return start < other_stop and other_start < stop and len(volumes) < 2


_files: weakref.WeakKeyDictionary[mmap.mmap, FileMapping | None] = weakref.WeakKeyDictionary()


def find_mapping(array: NDArray[Any]) -> MappedArray | None:
    """The array's map, or None if it is not a view of an `mmap.mmap` of a known file."""
    view: Any = array
    owner: Any = array.base
    while owner is not None and not isinstance(owner, mmap.mmap):
        view = owner
        owner = owner.obj if type(owner) is memoryview else getattr(owner, "base", None)
    if owner is None or not array.size:
        return None
    address = host.address_of(np.frombuffer(owner, np.uint8))
    if owner not in _files:
        has_procfs = os.path.exists(_PROCESS_MAPS)
        _files[owner] = _read_process_maps(address) if has_procfs else _stat_memmap(view)
    file = _files[owner]
    return None if file is None else MappedArray(array, owner, address, file)


def _read_process_maps(address: int) -> FileMapping | None:
    """Asks Linux, because `mmap.mmap` exposes neither its file nor its offset."""
    with open(_PROCESS_MAPS, "rb") as lines:
        for line in lines:
            start, stop = (int(number, 16) for number in line[: line.index(b" ")].split(b"-"))
            if start <= address < stop:
                break
        else:
            return None
    _, permissions, offset, device, inode, *rest = os.fsdecode(line[:-1]).split(maxsplit=5)
    path, volume = "".join(rest), None
    if not path.startswith("/"):
        return None
    with contextlib.suppress(OSError):
        status = os.stat(path)
        if stat.S_ISCHR(status.st_mode):  # Its driver decides what memory an offset stands for.
            return None
        volume = status.st_dev
    major, minor = (int(number, 16) for number in device.split(":"))
    file_id = _make_file_id(major << 32 | minor, int(inode))
    return FileMapping(file_id, int(offset, 16) + address - start, "s" in permissions, path, volume)


def _stat_memmap(view: object) -> FileMapping | None:
    """On other systems, only `np.memmap` records which file it maps."""
    if not isinstance(view, np.memmap) or view.filename is None:
        return None
    try:
        status = os.stat(view.filename)
    except OSError:
        return None
    offset = view.offset - view.offset % mmap.ALLOCATIONGRANULARITY
    file_id = _make_file_id(status.st_dev, status.st_ino)
    return FileMapping(file_id, offset, view.mode != "c", os.fspath(view.filename))


def _make_file_id(device: int, inode: int) -> int:
    return 1 + (device << 128 | inode)


def group_overlapping(arrays: Mapping[int, MappedArray]) -> list[dict[int, MappedArray]]:
    """The connected components of `MappedArray.overlaps`, with the keys of `arrays`."""
    groups: list[dict[int, MappedArray]] = []
    for key, mapped in arrays.items():
        merged, others = {key: mapped}, []
        for group in groups:
            if any(map(mapped.overlaps, group.values())):
                merged |= group
            else:
                others.append(group)
        groups = [*others, merged]
    return groups


def move_to_one_map(group: Sequence[MappedArray]) -> list[NDArray[Any]]:
    """Views of the same file bytes through one writable map, so that addresses show any overlap.

    The arrays are in shared maps of one file. If none of those maps holds them all, the file is
    mapped again, which raises `OSError` if it is no longer at its path.
    """
    ranges = [mapped.get_file_range() for mapped in group]
    start, stop = min(offsets.start for offsets in ranges), max(offsets.stop for offsets in ranges)
    for target in group:
        covers = target.file.offset <= start and stop <= target.file.offset + len(target.owner)
        if covers and not memoryview(target.owner).readonly:
            break
    else:
        file = group[0].file
        remapped = find_mapping(np.memmap(file.path, np.uint8, "r+", start, stop - start))
        if remapped is None or remapped.file.file_id != file.file_id:
            raise FileNotFoundError(f"{file.path} has been replaced")
        target = remapped
    views = []
    for mapped in group:
        array = mapped.array
        offset = mapped.get_file_offset(host.address_of(array)) - target.file.offset
        views.append(np.ndarray(array.shape, array.dtype, target.owner, offset, array.strides))
        views[-1].flags.writeable = array.flags.writeable
    return views
