"""The launches of a stream's step: which member runs a frame, and whether anyone waits for it."""

import contextlib
import copy
import functools
import math
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from yokecl.compiler.results import ArrayArgument
from yokecl.driver.device import Device
from yokecl.runtime import mappings, ordering
from yokecl.runtime.binding import Call
from yokecl.runtime.execution import PROGRESS, Short
from yokecl.runtime.flight import LIGHT, Flight
from yokecl.runtime.kernel import Kernel, Request, Sizes
from yokecl.runtime.markers import Out, Rows
from yokecl.runtime.plan import Plan
from yokecl.runtime.replay import Replay
from yokecl.runtime.report import Report
from yokecl.runtime.resident import Resident, blank_store
from yokecl.runtime.store import Store

_SNAPSHOT = 1 << 20
"""An ordinary input up to this size is copied, so that its launch need not be waited for."""
_HANDOVER = 0.00035
"""Seconds that a launch costs more on another thread. One that would hide less runs at once."""
_FADE = 0.125

type Pending = Future[Report] | Flight


class PendingReport:
    """What a kernel call returns inside a step. Reading any of the `Report`'s fields waits."""

    def __init__(self, pending: Pending) -> None:
        self._pending = pending

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pending.result(), name)

    def __add__(self, other: Any) -> Report:
        return Report.__add__(self._pending.result(), other)

    def __repr__(self) -> str:
        return repr(self._pending.result())


@dataclass
class Frame:
    """One frame, from its step until it is yielded."""

    source: Store
    out: Store
    launches: list[Pending] = field(default_factory=list)
    readers: list[Pending] = field(default_factory=list)
    members: dict[str, int] = field(default_factory=dict)
    """By team, the member that runs this frame."""
    cold: bool = False
    """One of those has yet to finish a frame, so this one may wait for a compiler."""
    deferred: bool | None = None
    """Whether its launches are worth another thread. The first decides."""
    seconds: float = 0.0
    """Of its launches, except those on other threads."""
    device: Device | None = None
    """The last that was given one of its launches to run in the background."""
    team: int = 1
    """How many members that device's team has."""
    result: Resident | None = None

    def started(self, call: Call, future: Future[Report]) -> None:
        """Note a launch on another thread."""
        self.launches.append(future)
        if any(operand.store is self.source for operand in call.operands):
            self.readers.append(future)

    def wait(self) -> None:
        """Wait for its launches, however they end."""
        for each in self.launches:
            _wait(each)

    def let_source_go(self) -> None:
        """Wait until no launch needs the source's array."""
        for each in self.readers:
            if isinstance(each, Flight):
                each.let_inputs_go()
            else:
                _wait(each)


class Steps:
    """Takes the kernel calls of one stream's steps."""

    def __init__(self, flying: Sequence[Frame]) -> None:
        self._flying = flying
        self._seconds: dict[tuple[str, int], float] = {}
        """By team and member, the least time that a frame has lately taken."""
        self._warm: set[tuple[str, int]] = set()
        """Those that have finished a frame."""
        self._launching = math.inf
        """The least time that a frame's launches have lately taken, on any member."""
        self._elsewhere = 0.0
        """Seconds that the source and the consumer have lately taken for a frame."""

    def note_source(self, seconds: float) -> None:
        """The source took so long for a frame."""
        self._elsewhere += (seconds - self._elsewhere) * _FADE

    def note_consumer(self, seconds: float) -> None:
        """The consumer took so long for a frame."""
        self._elsewhere += seconds * _FADE

    def finish(self, frame: Frame) -> None:
        """Wait for a frame's launches, raise if one has failed, and learn from their times."""
        seconds, handovers = frame.seconds, 0
        for each in frame.launches:
            report = each.result()
            if not isinstance(each, Flight):
                seconds, handovers = seconds + report.seconds, handovers + 1
        self._launching = min(seconds, 1.05 * self._launching) or self._launching
        self._warm.update(frame.members.items())
        for key in () if frame.cold else frame.members.items():
            whole = seconds + handovers * _HANDOVER
            self._seconds[key] = min(whole, 1.05 * self._seconds.get(key, whole))

    def call(self, frame: Frame, kernel: Kernel, sizes: Sizes, args: Sequence[Any]) -> Any:
        """Start a launch of a frame, or run it."""
        # One device in host memory has no copies to overlap, only the caller's own work.
        alone = len(kernel.devices) == 1 and kernel.devices[0].transfer == "shared"
        if frame.deferred is None:
            hidden = min(self._launching, self._elsewhere) if alone else self._launching
            frame.deferred = hidden >= _HANDOVER
        pending = self._start(frame, kernel, sizes, args) if frame.deferred or not alone else None
        if pending is not None:
            return PendingReport(pending)
        report = kernel.call(sizes, args)
        frame.seconds += report.seconds
        return report

    def _start(
        self, frame: Frame, kernel: Kernel, sizes: Sizes, args: Sequence[Any]
    ) -> Pending | None:
        """None if the launch is to be waited for."""
        found, request = kernel.replays.find(sizes, args), Request(sizes[0], args, *sizes[1:])
        call, executor = (None, found[0].executor) if found else kernel.prepare(request)
        if executor is None or (own := _own(executor.plan, args)) is None:
            return None
        if own is not args:
            found, request, call = kernel.replays.find(sizes, own), request._replace(args=own), None
        plan = executor.plan
        member = self._member(frame, plan) if frame.deferred else None
        if not (found and _flies(found[0].short, member)):
            call, executor = (call, executor) if call else kernel.prepare(request)
            found = None
            if executor and (short := executor.latest) and _flies(short, member):
                found = kernel.replays.make(sizes, own, call, executor, short)
        if found and (flight := self._fly(frame, kernel, request, *found)):
            return flight
        if member is None:
            return None
        frame.device, frame.team = plan.team[member], len(plan.team)
        return kernel.start(*((call, executor) if call else kernel.prepare(request)), member)

    def _fly(
        self, frame: Frame, kernel: Kernel, request: Request, replay: Replay, values: list[Any]
    ) -> Flight | None:
        busy = min(self._launching, self._elsewhere) >= _HANDOVER
        if busy and ordering.must_wait(replay.spans):
            return None
        # The step's own Residents must not live on here, or it would seem to have kept them.
        args = [
            each if type(each) is Store else given
            for each, given in zip(values, request.args, strict=True)
        ]
        again = functools.partial(_again, kernel, request._replace(args=args))
        flight = Flight(replay, values, again)
        frame.launches.append(flight)  # First, so that an interrupt cannot lose it.
        if not flight.start():
            frame.launches.pop()
            return None
        if any(each is frame.source for each in values):
            frame.readers.append(flight)
        frame.seconds += replay.short.seconds
        frame.device, frame.team = replay.seat.device, len(kernel.devices)
        return flight

    def _member(self, frame: Frame, plan: Plan) -> int:
        """The member that will finish this frame first; before that, each is tried, GPUs first."""
        if len(plan.team) == 1:
            return 0
        team = plan.source.team_key
        if team not in frame.members:
            busy = [each.members.get(team) for each in self._flying]

            def finish(member: int) -> tuple[float, bool]:
                device, ahead = plan.team[member], busy.count(member)
                seconds = self._seconds.get((team, member), ahead * 1e3)
                # A discrete GPU overlaps the upload, kernel and download of different frames.
                return seconds * (1 + ahead / (3 if device.discrete else 1)), device.kind == "cpu"

            frame.members[team] = min(plan.members, key=finish)
            frame.cold |= (team, frame.members[team]) not in self._warm
        return frame.members[team]


def _flies(short: Short, member: int | None) -> bool:
    """A shared device has no copies to overlap, and gains more from the tuner's attention."""
    suits = not short.dealt if member is None else member == short.seat.member
    return suits and not short.seat.shared and short.seconds < LIGHT and PROGRESS.get() is None


def _wait(pending: Pending) -> None:
    with contextlib.suppress(CancelledError):
        pending.exception()


def _again(kernel: Kernel, request: Request) -> Report:
    args = [Resident.over(each) if type(each) is Store else each for each in request.args]
    return kernel.execute(*kernel.prepare(request._replace(args=args)), time.perf_counter())


def _bare(argument: Any) -> Any:
    while isinstance(argument, Out | Rows):
        argument = argument.array
    return argument


def _own(plan: Plan, args: Sequence[Any]) -> Sequence[Any] | None:
    """The arguments, safe from what the step does next; None if it may look at one of them."""
    changed, written = {}, iter(plan.written)
    for position, (argument, place) in enumerate(zip(args, plan.launch.arguments, strict=True)):
        if not isinstance(place, ArrayArgument):
            if not isinstance(argument, int | float | np.number):
                changed[position] = copy.deepcopy(argument)
            continue
        write, array = next(written), _bare(argument)
        if isinstance(array, Resident):
            once = write and array.store.keeps and sum(_bare(each) is array for each in args) == 1
            if once and _renew(array, plan, place):
                changed[position] = argument
            continue
        if array is None:
            continue
        if write or type(argument) is not np.ndarray or argument.nbytes > _SNAPSHOT:
            return None
        spans = [(*byte_bounds(argument), False)]
        if mapped := mappings.find_mapping(argument):
            spans.append((*mapped.get_ordering_range(), False))
        if ordering.must_wait(spans):
            return None
        changed[position] = argument.copy()
    return [changed.get(at, each) for at, each in enumerate(args)] if changed else args


def _renew(array: Resident, plan: Plan, place: ArrayArgument) -> bool:
    """Give an intermediate new memory, if earlier frames still use it and it is to be overwritten.

    Otherwise each frame would wait for the one before.
    """
    store, need = array.store, plan.layout.totals[place.block]
    if need is None or need.uploads or need.rereads or need.writes != ((0, array.nbytes, 0, 1),):
        return False
    span = store.address, store.address + place.nbytes, True
    if store.spoiled_by or not ordering.must_wait([span]):
        return False
    array.store = blank_store(array.shape, array.dtype)
    return True
