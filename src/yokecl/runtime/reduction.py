"""Private copies of buffers that only one commutative operation touches, and their merge."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from yokecl.compiler.results import Run
from yokecl.driver import host
from yokecl.driver.queue import Queue
from yokecl.planning.layout import Need
from yokecl.runtime.seat import Placed
from yokecl.runtime.station import Station


class Partials:
    """One lane's copies. A buffer may be changed through one queue at a time, so none is shared."""

    def __init__(self, station: Station, blocks: list[int]) -> None:
        self._station = station
        layout = station.seat.layout
        self._needs: dict[int, Need] = {b: need for b in blocks if (need := layout.totals[b])}
        self._values: dict[int, NDArray[Any]] = {}
        self.placed: Placed = {}
        self.slabs: list[range] = []
        """Those whose results are only in these copies until `merge`."""

    def start(self, queue: Queue) -> None:
        """Fill each copy with its operation's identity."""
        seat = self._station.seat
        for block, need in self._needs.items():
            merge = seat.layout.merges[block]
            first = need.start - need.start % merge.dtype.itemsize
            count = -(-(need.stop - first) // merge.dtype.itemsize)
            self._values[block] = np.full(count, merge.identity, merge.dtype)
            self.placed[block] = (
                seat.pool.take(first + count * merge.dtype.itemsize - need.base),
                need.base,
            )
        self._copy(queue, upward=True)

    def read(self, queue: Queue) -> None:
        """Bring the copies to the host."""
        self._copy(queue, upward=False)

    def release(self) -> None:
        """Give the device memory back."""
        while self.placed:
            self._station.seat.pool.give(self.placed.popitem()[1][0])

    def merge(self) -> None:
        """Fold what `read` brought into the user's arrays. No slab may be in flight."""
        station = self._station
        for block, values in self._values.items():
            address = station.call.blocks[block].address + self._first(block)
            target = np.frombuffer(host.view(address, values.nbytes), values.dtype)
            station.seat.layout.merges[block].apply(target, values)
        station.call.finished += self.slabs

    def _first(self, block: int) -> int:
        start = self._needs[block].start
        return start - start % self._values[block].itemsize

    def _copy(self, queue: Queue, *, upward: bool) -> None:
        move = queue.upload if upward else queue.download
        for block, values in self._values.items():
            first = self._first(block)
            buffer, base = self.placed[block]
            move(buffer, base, host.address_of(values) - first, Run(first, values.nbytes), False)
        queue.wait()
