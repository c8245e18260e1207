"""One round of slabs: the members' lanes take them until none is left or none can go on."""

import functools
import itertools
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from yokecl import workers
from yokecl.driver import api, wraps
from yokecl.driver.queue import Queue
from yokecl.planning import claims, regions
from yokecl.planning.layout import Needs, Role
from yokecl.planning.schedule import Member, Schedule
from yokecl.runtime import timeline
from yokecl.runtime.paging import Pager
from yokecl.runtime.reduction import Partials
from yokecl.runtime.station import Failure, Parent, Station

_SPIN = 0.002
"""Drivers spin while they wait. For slabs longer than this, sleeping leaves the core to others."""
_MIN_SHIELDED_SECONDS = 0.02
"""In a shorter launch, handing the work to another thread would cost measurable time."""


@dataclass(eq=False)
class Worker:
    """A station, its place in the schedule, and how its round went."""

    station: Station
    member: Member
    copied: int = 0
    error: api.Error | None = None
    doubtful: list[range] = field(default_factory=list)
    """Slabs that took effect in part and cannot be run again."""


type Claim = tuple[Worker, list[claims.Window]]


class Round:
    """Afterwards each unit is in one member's `done` or `todo`, or in a worker's `doubtful`."""

    def __init__(
        self, crew: Sequence[Worker], fixed: bool, pager: Pager, advanced: Callable[[range], None]
    ) -> None:
        self._crew, self._pager, self._advanced = crew, pager, advanced
        stations = [worker.station for worker in crew]
        self._layout = layout = stations[0].seat.layout
        self._grain = max(station.seat.grain for station in stations)
        self._several = len(crew) > 1
        seam = layout.seam(self._grain) if self._several and not self._cuts_are_aligned() else 0
        self.schedule = Schedule([worker.member for worker in crew], fixed=fixed, seam=seam)
        # `with` takes the bare lock: an interrupt inside a Condition's methods can leave it held.
        self._lock = threading.Lock()
        self._turn = threading.Condition(self._lock)
        self._claims: list[Claim] = []
        self._partials: list[Partials] = []
        self._private = [block for block in layout.merges if block not in stations[0].held]
        if not self._several and stations[0].seat.shared:
            self._private = []
        self._interleaved = [b for b, role in enumerate(layout.roles) if role is Role.INTERLEAVED]
        landing = threading.Lock()
        for station in stations:
            station.keep_fixed_blocks()
            if self._several and self._interleaved:
                station.staged, station.landing = self._interleaved, landing

    def run(self) -> None:
        """Run the slabs. Returns or raises only when no device is at work on them."""
        try:
            self._wrap_parents()
            jobs = []
            for worker in sorted(self._crew, key=lambda each: not each.station.seat.shared):
                lanes = range(worker.member.lanes)
                # Other drivers than a discrete GPU's may copy inside the call that asks them to.
                groups = [lanes] if worker.station.seat.discrete else [[lane] for lane in lanes]
                jobs += [functools.partial(self._interleave, worker, group) for group in groups]
            workers.together(jobs, self.stop, shield=self._needs_shield())
        finally:
            for worker in reversed(self._crew):
                with worker.station.seat.context.guard:
                    worker.station.close()
            for partials in self._partials:
                partials.merge()

    def stop(self) -> None:
        """Start no more slabs."""
        with self._lock:
            self.schedule.stopped = True
            self._turn.notify_all()

    def _needs_shield(self) -> bool:
        """Whether to run even a single lane off the calling thread, where Ctrl-C is raised.

        An interrupted slab that updates its input cannot be run again, so it should finish.
        """
        layout, rate = self._layout, self._crew[0].member.rate
        in_place = any(need.rereads for need in layout.totals if need)
        return in_place and layout.units > max(rate * _MIN_SHIELDED_SECONDS, 1)

    def _cuts_are_aligned(self) -> bool:
        """Judged from the first cuts. If that is wrong, claims still keep slabs apart."""
        layout, blocks = self._layout, self._crew[0].station.call.blocks
        return all(
            (blocks[block].address + need.start) % self._grain == 0
            for unit in range(1, min(3, layout.units))
            for block, need in enumerate(layout.needs(range(unit, unit + 1)))
            if need and need.writes
        )

    def _wrap_parents(self) -> None:
        """Shared devices of one context read one buffer, and write sub-buffers of one."""
        sharing = [worker.station for worker in self._crew if worker.station.seat.shared]
        if len({station.seat.context for station in sharing}) != 1:
            return  # Contexts cannot share a buffer: each slab wraps what no other has wrapped.
        first, layout = sharing[0], self._layout
        seat = first.seat
        largest = min(station.seat.limits.allocation for station in sharing)
        # A staged member would write under a parent, and early imports cannot have sub-buffers.
        writable = len(sharing) == len(self._crew) > 1 and not seat.device.sharing.imports
        windows = []
        for block, need in enumerate(layout.totals):
            if need is None or block in first.held or block in (first.parents or ()):
                continue
            window = first.window(block, need, self._grain)
            if block not in self._private and all(
                s.wrappable(block, need, window) for s in sharing
            ):
                windows.append(window)
        for start, stop, write, blocks in claims.joined(windows):
            pinning = self._pager and seat.device.kind != "cpu"
            if stop - start > largest or (write and not writable) or pinning or not seat.rebased:
                continue
            try:
                with seat.context.guard:
                    wrap = wraps.wrap_buffer(seat.context, seat.device, start, stop, write)
            except api.Error:
                continue  # The slabs try again, in smaller pieces, and report what fails then.
            if wrap is not None:
                first.undo.append((wraps.Wrap.release, wrap))
                parents = dict.fromkeys(blocks if write else (), Parent(wrap.memory, start, True))
                for station in sharing:
                    station.parents = {**(station.parents or {}), **parents}

    def _interleave(self, worker: Worker, lanes: Sequence[int]) -> None:
        flying: list[Queue] = []
        workers.interleave([self._lane(worker, lane, flying) for lane in lanes])

    def _until(self, attempt: Callable[[], bool], flying: list[Queue]) -> workers.Turn:
        """Wait for other slabs. This thread's own come first: others may be waiting for them."""
        while True:
            with self._lock:
                if attempt():
                    return
                if not flying:
                    self._turn.wait(workers.SIGNAL_CHECK)
                    continue
            yield workers.STUCK

    def _lane(self, worker: Worker, lane: int, flying: list[Queue]) -> workers.Turn:
        station, member, seat = worker.station, worker.member, worker.station.seat
        partials = Partials(station, self._private) if self._private else None
        queue, idle = None, False
        slab: range | None = None
        unmerged = partials.slabs if partials else []

        def take() -> bool:
            nonlocal slab
            slab = self.schedule.take(member, time.perf_counter())
            return slab is not None or not self.schedule.worth_waiting(member)

        try:
            while True:
                yield from self._until(take, flying)
                if slab is None:
                    break
                queue = queue or Queue.open(seat.context, seat.device, timeline.recording())
                station.call.started.append(slab)
                yield from self._run_slab(worker, queue, slab, partials, flying)
                (unmerged if partials else station.call.finished).append(slab)
                finished, slab = slab, None
                with self._lock:
                    self.schedule.finish(member, finished, time.perf_counter())
                    self._turn.notify_all()
                self._advanced(finished)
            if partials and unmerged and queue:
                with seat.context.guard:
                    partials.read(queue)
                self._partials.append(partials)
            idle = True
        except Failure as failure:
            self._fail(worker, failure.error, slab, failure.spoiled, unmerged)
        except api.Error as error:
            self._fail(worker, error, slab, False, unmerged)
        finally:
            with seat.context.guard:
                if queue is not None:
                    if not idle:
                        queue.abandon()
                    timeline.collect(queue, seat.name, seat.label, lane)
                    with self._lock:
                        worker.copied += queue.copied
                    queue.close()
                if partials:
                    partials.release()

    def _run_slab(
        self,
        worker: Worker,
        queue: Queue,
        slab: range,
        partials: Partials | None,
        flying: list[Queue],
    ) -> workers.Turn:
        station, member, layout = worker.station, worker.member, self._layout
        seat, box, needs = station.seat, layout.box(slab), layout.needs(slab)
        if seat.discrete and member.rate:
            expected = len(slab) * member.lanes / member.rate
            station.nap = min(expected / 16, 0.002) if expected > _SPIN * member.lanes else 0.0
        claim = self._claim(worker, needs) if self._several else None
        if claim is not None:
            yield from self._until(functools.partial(self._stake, claim), flying)
        begun = False
        flying.append(queue)
        try:
            if self._pager:
                yield [functools.partial(self._pager.read_ahead, slab, member.lanes)]
            with seat.context.guard:
                if partials and not partials.placed:
                    partials.start(queue)
                pieces = (
                    [(box, needs)] if seat.holds_all else layout.pieces(box, needs, seat.limits)
                )
                for piece, piece_needs in pieces:
                    yield from station.run(
                        queue, piece, piece_needs, partials.placed if partials else None
                    )
                    begun = True
        except Failure as failure:
            failure.spoiled |= begun and not self._repeatable(slab)
            raise
        finally:
            flying.remove(queue)
            if claim is not None:
                with self._lock:
                    self._claims.remove(claim)
                    self._turn.notify_all()
        if self._pager:
            yield [functools.partial(self._pager.release, slab)]

    def _claim(self, worker: Worker, needs: Needs) -> Claim:
        station = worker.station
        windows = []
        for block, need in enumerate(needs):
            if need is None or block in station.held or block in self._interleaved:
                continue
            if block in self._private:
                continue
            if station.seat.shared:
                windows.append(station.window(block, need, self._grain))
            elif need.writes:
                start, stop = regions.hull(need.writes)
                address = station.call.blocks[block].address
                windows.append(
                    claims.window(address + start, address + stop, True, block, self._grain)
                )
        return worker, claims.joined(windows)

    def _stake(self, claim: Claim) -> bool:
        worker, windows = claim
        if any(other is not worker and claims.clash(windows, held) for other, held in self._claims):
            return False
        self._claims.append(claim)
        return True

    def _repeatable(self, slab: range) -> bool:
        needs = enumerate(self._layout.needs(slab))
        return not any(
            need and need.rereads and block not in self._private for block, need in needs
        )

    def _fail(
        self, worker: Worker, error: api.Error, slab: range | None, spoiled: bool, lost: list[range]
    ) -> None:
        """`lost` slabs finished, but their part of a reduction is in a copy that is not trusted."""
        member = worker.member
        with self._lock:
            if worker.error is None or api.out_of_memory(worker.error):
                worker.error = error.with_traceback(None)
            self.schedule.dismiss(member)
            if slab is not None:
                self.schedule.give_back(member, slab, time.perf_counter())
                if spoiled:
                    worker.doubtful.append(member.todo.pop(0))
            for each in lost:
                member.done.remove(each)
                (member.todo if self._repeatable(each) else worker.doubtful).append(each)
            self.schedule.stopped |= bool(worker.doubtful)
            self._turn.notify_all()


def thin_ends(station: Station, stretches: list[range]) -> list[range]:
    """The stretches with the launch's ends cut off, if a shared device will have to stage them."""
    seat, layout = station.seat, station.seat.layout
    if not seat.shared or seat.coherent:
        return stretches
    written = [(b, need) for b, need in enumerate(layout.totals) if need and need.writes]
    if all(station.wrappable(b, need, station.window(b, need, seat.grain)) for b, need in written):
        return stretches
    seam = layout.seam(seat.grain)
    cuts = sorted({0, min(seam, layout.units), max(layout.units - seam, 0), layout.units})
    parts = regions.intersect([(s.start, s.stop) for s in stretches], itertools.pairwise(cuts))
    return [range(*part) for part in parts]
