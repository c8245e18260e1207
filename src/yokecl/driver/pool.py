"""Keeps memory that is slow to allocate, up to a bound, for the next taker."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Protocol

from yokecl.driver import api
from yokecl.workers import SIGNAL_CHECK


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


class Pool[Item: _Sized]:
    """Items of at least the size asked for. Only items that no command uses may be given back."""

    def __init__(
        self, make: Callable[[int], Item], *, retain: int, limit: int, largest: int
    ) -> None:
        """Idle items total at most `retain` bytes, and make way before all exceed `limit`."""
        self._make, self._retain, self._limit, self._largest = make, retain, limit, largest
        self._idle: list[tuple[int, Item]] = []
        self._idle_bytes = 0
        self._lock = threading.RLock()  # The collector may give an item back inside `take`.
        self._room = threading.Condition(self._lock)
        self._reservations: dict[int, int] = {}
        """Bytes admitted, by thread id, so that a launch replaces what an interrupted one left."""
        self.lent = 0
        self.kept = 0
        """The part of `lent` that resident arrays and replays hold."""
        self.made = 0
        """How many items have been made. A new one may still fail at its first use."""

    def keep(self, size: int) -> Item:
        """`take`, for longer than a launch."""
        item = self.take(size)
        with self._lock:
            self.kept += item.size
        return item

    def spare(self, size: int) -> Item | None:
        """`keep`, for a launch that was not admitted; None unless there is plenty of room."""
        with self._lock:
            return self.keep(size) if self._has_slack(size) else None

    def unkeep(self, item: Item, reusable: bool = True) -> None:
        """`give`, for an item from `keep`."""
        if not api.forked:
            with self._lock:
                self.kept -= item.size
        self.give(item, reusable)

    def take(self, size: int) -> Item:
        """An idle item that fits without much waste, or a new one."""
        with self._lock:
            for at in range(len(self._idle) - 1, -1, -1):
                held = self._idle[at][0]
                near = size < held <= size + size // 4 + 4096
                if size == held or (near and self._has_slack(held)):
                    self._idle_bytes -= held
                    self.lent += held
                    return self._idle.pop(at)[1]
            # Sizes are rounded up so that slabs of nearly one size can reuse each other's items.
            rounded = size + -size % (1 << max(size.bit_length() - 4, 0))
            if rounded <= self._largest and self._has_slack(rounded):
                size = rounded
            self.lent += size
            self.made += 1
            self.trim(self._limit - self.lent)
        made = 0
        try:
            item = self._make(size)
            made = item.size
        finally:
            with self._lock:
                self.lent += made - size
        return item

    @property
    def _admitted(self) -> int:
        return sum(self._reservations.copy().values())

    def _has_slack(self, size: int) -> bool:
        return 2 * max(self.lent + size, self._admitted + self.kept) <= self._limit

    @contextlib.contextmanager
    def admitted(self, nbytes: int) -> Iterator[None]:
        """Wait until a launch that will take so much fits beside the others, or is alone."""
        thread_id = threading.get_ident()
        try:
            with self._lock:
                self._reservations.pop(thread_id, None)
                while self._admitted and self._admitted + self.kept + nbytes > self._limit:
                    self._room.wait(SIGNAL_CHECK)  # An interrupt may have skipped the notification.
                self._reservations[thread_id] = nbytes
            yield
        finally:
            self._reservations.pop(thread_id, None)
            with self._lock:
                self._room.notify_all()

    def give(self, item: Item, reusable: bool = True) -> None:
        """Take an item back."""
        if api.forked:
            self._idle.append((0, item))  # Freeing it would call a driver that may hang.
            return
        size = item.size
        with self._lock:
            self.lent -= size
            if reusable and size <= self._retain:
                self._idle.append((size, item))
                self._idle_bytes += size
                if self._idle_bytes > self._retain or len(self._idle) > 128:
                    self._idle_bytes -= self._idle.pop(0)[0]
                    self.trim(self._retain)

    def trim(self, keep: int = 0) -> None:
        """Free the items that have been idle longest, until at most `keep` bytes are."""
        with self._lock:
            while self._idle and self._idle_bytes > keep:
                self._idle_bytes -= self._idle.pop(0)[0]
