"""A replay that runs on its device while the calling thread goes on, with no thread to watch it."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from yokecl.driver import api
from yokecl.driver.queue import Queue
from yokecl.errors import DeviceError
from yokecl.runtime import ordering
from yokecl.runtime.recovery import unfinished
from yokecl.runtime.replay import Replay
from yokecl.runtime.report import Report

LIGHT = 0.005
"""Seconds. A longer launch can afford a thread, which times it for the tuner."""


class Flight:
    """Answers as a `Future` does. Whoever needs its result or its memory brings it to an end."""

    def __init__(self, replay: Replay, values: list[Any], again: Callable[[], Report]) -> None:
        """`again` runs the call in the general way, if the device fails."""
        self._replay, self._values = replay, values
        self._again: Callable[[], Report] | None = again
        self._ticket = ordering.Ticket(replay.spans)
        self._made = replay.seat.pool.made
        self._lock = threading.Lock()
        self._rest: Iterator[Report | None] | None = None
        self._events: list[api.Event] = []
        """Of the uploads, and of the last command."""
        self._outcome: Report | BaseException | None = None

    def start(self) -> bool:
        """Wait for its turn, and enqueue it. False means that the replay has had no effect."""
        with self._lock:
            try:
                self._ticket.hurry = self.exception
                ordering.wait_turn(self._ticket)
                self._rest = self._replay.launch(self._values, time.perf_counter(), self._pause)
                for _ in self._rest:
                    return True
                self._replay.stale = True
                self._end(None, None)
            except BaseException as error:
                self._end(error, error)
                raise
        return False

    def done(self) -> bool:
        """Whether `result` would return at once."""
        events = self._events
        return not events or api.over(events[-1])

    def let_inputs_go(self) -> None:
        """Wait until the host's arrays have been read. After that it cannot be run again."""
        if self._made != self._replay.seat.pool.made:  # Running out of memory is still possible.
            self.exception()
        try:
            api.wait(self._events[:-1])
        except api.Error:
            self.exception()
        with self._lock:  # Another thread may be running it again.
            self._again = None

    def result(self) -> Report:
        """Wait for the report."""
        error = self.exception()
        if error is not None:
            raise error
        assert isinstance(self._outcome, Report)
        return self._outcome

    def exception(self) -> BaseException | None:
        """Wait, and give the error if there was one."""
        with self._lock:
            if self._outcome is None:
                try:
                    self._end(self._land(), None)
                except BaseException as error:
                    self._end(error, error)
                    if not isinstance(error, Exception):
                        raise
        return None if isinstance(self._outcome, Report) else self._outcome

    def _pause(self, queue: Queue, uploads: int) -> Iterator[None]:
        queue.cl.flush()
        self._events = [*queue.events[:uploads], queue.events[-1]]
        yield

    def _land(self) -> Report:
        if self._rest is None:
            raise DeviceError("it never started")
        replay, began = self._replay, time.perf_counter()
        report = next(self._rest, None)
        if report is None or time.perf_counter() - began > 4 * LIGHT:
            replay.stale, replay.executor.latest = True, None
        if report is not None:
            return report
        if self._again is not None:
            return self._again()
        seat = replay.seat
        cause = f"{seat.device} failed on a frame that the source no longer holds"
        error = unfinished(seat.name, seat.layout, cause, [], [seat.layout.all])
        replay.spoil(self._values, error)
        raise error

    def _end(self, outcome: Report | BaseException | None, failure: BaseException | None) -> None:
        self._rest = None  # If an interrupt has left it paused, this waits for its commands.
        self._events, self._values, self._again, self._ticket.hurry = [], [], None, None
        ordering.leave(self._ticket, failure)
        self._outcome = outcome
