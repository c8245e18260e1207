"""Reads large mapped files ahead of the slabs and releases them behind, to bound memory."""

import contextlib
import ctypes
import functools
import mmap
import os
import sys
import threading
from typing import Any

from yokecl import workers
from yokecl.driver import host
from yokecl.planning import regions
from yokecl.planning.layout import Layout, Needs
from yokecl.runtime.binding import Call, Operand

LARGE = 256 << 20
"""Mapped files that add up to less stay mapped, so that the next launch finds them ready."""
_POPULATE_READ, _POPULATE_WRITE = 22, 23


@functools.cache
def _madvise() -> Any:
    call = ctypes.CDLL(None).madvise
    call.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    return call


def is_shared_map(operand: Operand) -> bool:
    """Whether kernels access a shared map. Releasing a private map's pages would undo changes."""
    return operand.source is None and operand.mapping is not None and operand.mapping.file.shared


def _write_behind(path: str, offset: int, size: int) -> None:
    """Start writing changed pages to the disk, so that this overlaps the slabs that follow."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), offset, size, os.POSIX_FADV_DONTNEED)


class Pager:
    """Advice to the system about one call's mapped files. Advice that fails costs only speed."""

    def __init__(self, call: Call, layout: Layout) -> None:
        self._blocks, self._layout = {}, layout
        self._ahead: dict[range, threading.Event] = {}
        if layout.traffic >= LARGE // 2 and sys.platform == "linux":
            mapped = [b for b in layout.sliding if is_shared_map(call.blocks[b])]
            if sum(call.blocks[block].nbytes for block in mapped) >= LARGE:
                self._blocks = {block: call.blocks[block] for block in mapped}

    def __bool__(self) -> bool:
        return bool(self._blocks)

    def read_ahead(self, slab: range, lanes: int) -> None:
        """Map a slab's pages or, in the background, those of the slab that is likely to follow."""
        if lanes > 1:  # They overlap their paging anyway.
            self._populate(self._layout.needs(slab))
        elif later := self._layout.all[slab.stop :][: len(slab)]:
            done = threading.Event()
            workers.start(functools.partial(self._populate, self._layout.needs(later)), done.set)
            self._ahead[later] = done

    def _populate(self, needs: Needs) -> None:
        """Far cheaper than faulting the pages one by one. It changes no byte."""
        for block, need in enumerate(needs):
            if need and block in self._blocks:
                for region, advice in (
                    (need.uploads, _POPULATE_READ),
                    (need.writes, _POPULATE_WRITE),
                ):
                    for run in region:
                        if run.stride <= 2 * run.size:
                            self._advise(block, run.start, run.stop, advice)

    def release(self, slab: range) -> None:
        """Unmap the pages of a slab that has run. The system keeps the changes."""
        for later, done in list(self._ahead.items()):
            if later.start < slab.stop and slab.start < later.stop:
                done.wait()  # It would map them again, for good.
                self._ahead.pop(later, None)
        for block, need in enumerate(self._layout.needs(slab)):
            if need and block in self._blocks:
                self._advise(block, need.start, need.stop, mmap.MADV_DONTNEED)
                operand = self._blocks[block]
                if len(need.writes) == 1 == need.writes[0].count and (mapped := operand.mapping):
                    start, size, _, _ = need.writes[0]
                    offset = mapped.get_file_offset(operand.address + start)
                    workers.start(functools.partial(_write_behind, mapped.file.path, offset, size))

    def _advise(self, block: int, start: int, stop: int, advice: int) -> None:
        address = self._blocks[block].address
        start, stop = regions.widened(address + start, address + stop, host.PAGE)
        _madvise()(start, stop - start, advice)
