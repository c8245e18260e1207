"""The memory behind a resident array: which ranges are current where."""

import gc
import threading
import weakref
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from yokecl.compiler.results import Run
from yokecl.driver import api, host
from yokecl.driver.queue import Queue
from yokecl.errors import DeviceError
from yokecl.planning import regions
from yokecl.planning.regions import Interval
from yokecl.planning.residency import Split
from yokecl.runtime import timeline

if TYPE_CHECKING:
    from yokecl.runtime.seat import Seat


class Copy:
    """A device buffer that holds the bytes from `start` to `stop`."""

    def __init__(self, seat: "Seat", start: int, stop: int, lock: threading.RLock) -> None:
        self._lock = lock
        self.context, self.device, self.pool = seat.context, seat.device, seat.pool
        self.start, self.stop, self._label = start, stop, seat.label
        self.buffer = self.pool.keep(stop - start)
        self.current: list[Interval] = []
        self.users = 0
        """Launches in flight."""

    def release(self) -> None:
        """A launch has finished with it."""
        with self._lock:
            self.users -= 1

    @contextmanager
    def queue(self) -> Iterator[Queue]:
        """A queue of this copy's device, completed on leaving."""
        queue = Queue.open(self.context, self.device, timeline.recording())
        with self.context.guard:
            try:
                yield queue
                queue.wait()
            except BaseException:
                queue.abandon()
                raise
            finally:
                timeline.collect(queue, "resident array", self._label, 0)
                queue.close()


class Store:
    """A byte is current on the host, in some copies, or, if it was never set, nowhere."""

    def __init__(self, array: NDArray[Any], *, filled: bool, keeps: bool = True) -> None:
        self.array = array
        """The host's copy. The system backs its pages only once they are used."""
        self.keeps = keeps
        """False for a stream's frames, which launches use like ordinary arrays."""
        self.address = host.address_of(array)
        self.everything: list[Interval] = [(0, array.nbytes)] if array.nbytes else []
        self.on_host = self.everything if filled else []
        self.copies: dict[Hashable, Copy] = {}
        self.splits: dict[Hashable, Split] = {}
        """By team."""
        self.spoiled_by: str | None = None
        self.lock = threading.RLock()
        self._view: weakref.ref[host.Allocation] | None = None
        self._mapped: tuple[Copy, NDArray[Any]] | None = None

    @property
    def addresses(self) -> list[int]:
        """Where launches can reach the contents: on the host, and in a view's map."""
        mapped = self._mapped
        return [self.address] + ([host.address_of(mapped[1])] if mapped else [])

    def place(
        self, seat: "Seat", window: Interval, wanted: list[Interval]
    ) -> tuple[Copy | None, int]:
        """A copy that spans `window` with `wanted` current, and the bytes copied to make it so.

        There is none if it does not fit, or would have to change under another launch.
        """
        with self.lock:
            copied, home = 0, seat.home
            copy = self.copies.get(home)
            if copy is not None and not copy.start <= window[0] <= window[1] <= copy.stop:
                if copy.users:
                    return None, 0
                copied += self.evict(home)
                copy = None
            if copy is None:
                copy = self._allocate(seat, window)
                if copy is None:
                    return None, copied
                self.copies[home] = copy
            missing = copy.current != self.everything and regions.subtract(wanted, copy.current)
            if missing:
                if copy.users:
                    return None, copied
                copied += self.fetch(missing)
                copied += self._move(copy, regions.intersect(missing, self.on_host), upward=True)
                copy.current = regions.unite(copy.current + missing)
            copy.users += 1
            return copy, copied

    def fetch(self, wanted: list[Interval]) -> int:
        """Make ranges current on the host, and return the bytes copied."""
        with self.lock:
            copied = 0
            for copy in self.copies.values():
                found = regions.intersect(regions.subtract(wanted, self.on_host), copy.current)
                copied += self._move(copy, found, upward=False)
                self.on_host = regions.unite(self.on_host + found)
            return copied

    def evict(self, home: Hashable) -> int:
        """Free a copy, keeping its contents, and return the bytes copied."""
        with self.lock:
            copied = self.fetch(self.copies[home].current)
            copy = self.copies.pop(home)
            copy.pool.unkeep(copy.buffer)
            return copied

    def wrote(self, writer: Copy | None, ranges: list[Interval]) -> None:
        """Note that ranges are now current only in one copy or, with None, on the host."""
        with self.lock:
            if writer is None:
                self.on_host = regions.unite(self.on_host + ranges)
            elif self.on_host:
                self.on_host = regions.subtract(self.on_host, ranges)
            for copy in self.copies.values():
                if copy is not writer:
                    copy.current = regions.subtract(copy.current, ranges)
                elif copy.current != self.everything:
                    copy.current = regions.unite(copy.current + ranges)

    def spoil(self, cause: BaseException) -> None:
        """Note that a launch which was to write it has failed."""
        self.spoiled_by = self.spoiled_by or str(cause) or type(cause).__name__

    def read(self, result: NDArray[Any]) -> None:
        """Copy the contents to another array, from wherever they are current."""
        with self.lock:
            if self.viewed():
                result[...] = self.view()
                return
            address, pinned = host.address_of(result), host.pinned_for(result)
            for start, stop in self.on_host:
                piece = host.view(self.address + start, stop - start)
                np.copyto(np.asarray(host.view(address + start, stop - start)), piece)
            left = regions.subtract(self.everything, self.on_host)
            for copy in self.copies.values():
                found = regions.intersect(left, copy.current)
                self._move(copy, found, upward=False, other=(address, pinned))
                left = regions.subtract(left, found)

    def view(self, *, keep_contents: bool = True) -> NDArray[Any]:
        """The contents, to read and change: a completed map where a device has them all."""
        with self.lock:
            holder = self._view() if self._view else None
            if holder is None:
                self.viewed()
                address = self._open_view(keep_contents)
                holder = host.Allocation(host.Pages(address, 0, self), self.array.nbytes, None)
                self._view = weakref.ref(holder)
            return holder.array(self.array.shape, self.array.dtype)

    def viewed(self, *, collect: bool = False) -> bool:
        """Whether a view is alive. If none is, the last one's map is ended."""
        if self._view is None:
            return False
        with self.lock:
            if collect and self._view is not None and self._view() is not None:
                gc.collect()
            if self._view is not None and self._view() is not None:
                return True
            if self._mapped is not None:
                (copy, mapped), self._mapped = self._mapped, None
                with copy.queue() as queue:
                    queue.enqueue("sync", 0, mapped.base.release)  # type: ignore[union-attr]
            self._view = None
            return False

    def _open_view(self, keep_contents: bool) -> int:
        nbytes = self.array.nbytes
        for copy in self.copies.values():
            whole = copy.start == 0 and copy.current == self.everything
            if whole and copy.context.alive and not copy.device.discrete:
                with copy.queue() as queue:
                    both = api.MAP_READ | api.MAP_WRITE
                    mapped, _ = api.map_buffer(queue.cl, copy.buffer, both, 0, nbytes, np.uint8)
                self._mapped = (copy, mapped)
                self.wrote(copy, self.everything)
                return host.address_of(mapped)
        if keep_contents:
            self.fetch(self.everything)
        self.wrote(None, self.everything)
        return self.address

    def _allocate(self, seat: "Seat", window: Interval) -> Copy | None:
        """The whole array if there is ample room, so that the split can move; else the window."""
        grain = max(seat.grain, host.PAGE) if seat.shared else seat.grain
        for (start, stop), share in (((0, self.array.nbytes), 0.25), (window, 0.75)):
            start, stop = regions.widened(start, stop, grain)
            room = share * seat.limits.memory - seat.pool.lent
            if stop - start <= min(room, seat.limits.allocation):
                with seat.context.guard:
                    return Copy(seat, start, stop, self.lock)
        return None

    def _move(self, copy: Copy, ranges: list[Interval], *, upward: bool, other: Any = None) -> int:
        if not ranges:
            return 0
        address, pinned = other or (self.address, host.pinned_for(self.array))
        try:
            with copy.queue() as queue:
                move = queue.upload if upward else queue.download
                for start, stop in ranges:
                    run = Run(start, stop - start)
                    move(copy.buffer, copy.start, address, run, pinned is copy.context)
                queue.wait()
                return queue.copied
        except api.Error as error:
            if upward:
                raise
            raise DeviceError(
                f"a resident array cannot be read from {copy.device}: {error}"
            ) from None

    def __del__(self) -> None:
        for copy in vars(self).get("copies", {}).values():  # An interrupt may have cut `__init__`.
            copy.pool.unkeep(copy.buffer, reusable=self._mapped is None)
