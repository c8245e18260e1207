"""Runs one call to its end: as one slab on the calling thread, or in rounds."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from yokecl import workers
from yokecl.driver import api
from yokecl.driver.builds import Build
from yokecl.driver.queue import DIRECT, Queue
from yokecl.errors import ArgumentError, BuildError
from yokecl.planning import schedule
from yokecl.planning.residency import Split
from yokecl.planning.tuning import Choice
from yokecl.runtime import ordering, residence, timeline
from yokecl.runtime.binding import Call
from yokecl.runtime.paging import LARGE, Pager
from yokecl.runtime.plan import Plan, describe
from yokecl.runtime.recovery import Progress, Rounds
from yokecl.runtime.report import Report, Share
from yokecl.runtime.round import thin_ends
from yokecl.runtime.seat import Seat
from yokecl.runtime.station import Failure, Station
from yokecl.runtime.tuner import Tuner

PROGRESS: ContextVar[Progress | None] = ContextVar("progress", default=None)

_ANY_TIME = contextlib.nullcontext()
_ONE_COPY = 2 << 20
"""Below this many bytes, no device gains from overlapping its copies."""


class Short(NamedTuple):
    """How a launch ran as one slab."""

    choice: Choice
    seat: Seat
    members: tuple[int, ...] | None
    """Those that the tuner had to choose, if it was not free."""
    split: Split | None
    dealt: bool
    """A stream chose the member, from several."""
    seconds: float


@contextlib.contextmanager
def progress(callback: Progress) -> Iterator[None]:
    """Call `callback(done_items, total_items)`, from any thread, as this thread's launches go."""
    token = PROGRESS.set(callback)
    try:
        yield
    finally:
        PROGRESS.reset(token)


class Executor:
    """Runs the calls of one plan."""

    def __init__(self, plan: Plan, call: Call) -> None:
        self.plan, self.tuner = plan, Tuner(plan, call)
        layout = plan.layout
        moving = [b for b, each in enumerate(call.blocks) if not (each.store and each.store.keeps)]
        self._traffic = layout.traffic_of(layout.all, moving)
        self._room = sum(layout.size(b, need) for b in moving if (need := layout.totals[b]))
        self._seated: tuple[Choice | None, Seat | None] = (None, None)
        """The latest choice and, if it runs as one slab, its seat."""
        self.latest: Short | None = None
        """The latest launch, if it ran as one slab and the next may too."""

    def run(self, call: Call, began: float, watcher: Progress | None, only: int | None) -> Report:
        """Run a call whose turn has come; whole on the member `only`, if that is given."""
        plan, tuner = self.plan, self.tuner
        members: tuple[int, ...] | None = None
        split = weights = None
        if plan.weighted:
            weights = plan.weights
        elif only is not None and only not in plan.excluded:
            members = (only,)
        elif tuner.resident and len(plan.team) > 1:
            split = residence.split_of(plan, call)
            weights = list(split.weights)
            members = tuple(member for member in plan.members if weights[member])
            if not tuner.splittable:
                members = (max(members, key=weights.__getitem__),)
        choice = tuner.choose(members)
        seat = self._short_seat(choice)
        start, compiles = time.perf_counter(), Build.hidden_compiles
        try:
            shares = None if seat is None else self._run_short(seat, call, choice, only is not None)
            fault = None
        except Failure as failure:
            shares, fault = None, failure
        if shares is None or seat is None:
            self.latest = None
            rounds = Rounds(plan, tuner, call, choice, weights, watcher)
            if seat is not None and fault is not None:
                rounds.note_fault(seat, fault.error, [plan.layout.all] if fault.spoiled else [])
            shares = rounds.run()
            seconds = time.perf_counter() - rounds.began
            if seat is None and len(choice.members) == 1 and seconds < schedule.LONGEST_SLAB:
                # It was cut up for want of a rate. From now on it will be one slab, and faster.
                self._seated, rounds.smooth = (None, None), False
            rounds.learn(seconds)
        else:
            seconds = time.perf_counter() - start
            if compiles == Build.hidden_compiles:
                tuner.record(choice, seconds, None)
            else:
                tuner.note_rates(choice, {choice.members[0]: plan.layout.items / seconds})
            dealt = only is not None and len(plan.team) > 1
            self.latest = Short(choice, seat, members, split, dealt, seconds)
            if seconds > 2 * schedule.LONGEST_SLAB and tuner.splittable:
                self._seated, self.latest = (None, None), None
            if watcher is not None:
                watcher(plan.layout.items, plan.layout.items)
        report = Report(plan.name, time.perf_counter() - began, tuple(shares), self.reason(shares))
        if split is not None:
            residence.learn(plan, call, split, report)
        if call.violation is not None:
            raise call.violation.make_error()
        return report

    def _short_seat(self, choice: Choice) -> Seat | None:
        """The seat, if the launch is to be one slab on the calling thread."""
        known, seat = self._seated
        if known is choice and (seat is None or seat.context.alive):
            return seat
        layout, tuner, seat = self.plan.layout, self.tuner, None
        member, *others = choice.members
        rate = tuner.experience.rate(member, choice)
        few = 4096 if self.plan.team[member].kind != "cpu" else 64  # They run at once anyway.
        quick = layout.items < rate * 2 * schedule.LONGEST_SLAB if rate else layout.items <= few
        if not others and (quick or not tuner.splittable):
            # A seat that cannot be had is dealt with, like any failure, in rounds.
            with contextlib.suppress(ArgumentError, BuildError, api.Error):
                seat = self.plan.seat(member)
        self._seated = choice, seat
        return seat

    def _run_short(self, seat: Seat, call: Call, choice: Choice, whole: bool) -> list[Share] | None:
        layout = seat.layout
        room = 0 if seat.shared else self._room
        if not seat.holds_all or (room and room + seat.pool.kept > seat.limits.memory):
            return None
        station = self.station(seat, call, choice)
        if self._traffic > _ONE_COPY and self.tuner.splittable and not station.direct:
            if not (seat.shared or whole) or len(thin_ends(station, [layout.all])) > 1:
                return None
            if self._traffic >= LARGE // 2 and (Pager(call, layout) or station.misaligned()):
                return None
        start = time.perf_counter()
        done, copied = {}, 0
        call.started.append(layout.all)
        placed = (
            residence.Residence(call, [(station, [layout.all])], False) if call.unusual else None
        )
        try:
            try:
                queue = Queue.open(seat.context, seat.device, timeline.recording())
            except api.Error as error:
                raise Failure(error, spoiled=False) from None
            try:
                with seat.pool.admitted(room) if room else _ANY_TIME, seat.context.guard:
                    workers.interleave([station.run(queue, layout.whole, layout.totals)])
                done[seat.member] = [layout.all]
                call.finished.append(layout.all)
            finally:
                copied = queue.copied
                timeline.collect(queue, seat.name, seat.label, 0)
                queue.close()
        finally:
            if placed is not None:
                placed.close(done)
                copied += placed.copied[seat.member]
        return self.shares_of(seat, copied, time.perf_counter() - start)

    def station(self, seat: Seat, call: Call, choice: Choice) -> Station:
        """For a launch that runs as one slab."""
        station = Station(seat, call, choice, self.tuner.repeated)
        station.direct = seat.discrete and self._room < DIRECT
        return station

    def shares_of(self, seat: Seat, copied: int, seconds: float) -> list[Share]:
        """The team's shares of a launch that one seat ran as one slab."""
        shares = self.plan.idle_shares()
        device, items = shares[seat.member].device, seat.layout.items
        shares[seat.member] = Share(device, items, copied, seconds, 1)
        return shares

    def spans(self, call: Call) -> list[ordering.Span]:
        """The memory that orders a call among others."""
        spans = []
        for operand, written in zip(call.operands, self.plan.written, strict=True):
            spans.append((*operand.extent(), written))
            if mapped := operand.mapping:
                spans.append((*mapped.get_ordering_range(), written and mapped.file.shared))
        return spans + self.plan.source.variable_spans

    def reason(self, shares: Sequence[Share]) -> str | None:
        """Why a launch with these shares was not split; None if it was."""
        plan = self.plan
        if plan.obstacle is not None:
            return describe(plan.obstacle)
        if len(shares) == 1:
            return "the team has one device"
        if sum([share.work_items > 0 for share in shares]) > 1:
            return None
        for share in shares:
            if share.note and not share.work_items:
                return f"{share.device} was {share.note}"
        if plan.layout.units == 1:
            return "the launch is too short to cut: a slab is made of whole work-groups"
        return "one device alone is faster for this launch"
