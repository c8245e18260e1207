"""Runs a call in rounds, going on past devices that fail and trials that lose."""

import collections
import contextlib
import functools
import math
import time
from collections.abc import Callable, Sequence

from yokecl import workers
from yokecl.driver import api
from yokecl.driver.builds import Build
from yokecl.driver.pool import Pool
from yokecl.driver.queue import THREADS
from yokecl.errors import ArgumentError, BuildError, DeviceError, Error
from yokecl.planning import regions, schedule
from yokecl.planning.layout import Layout, Role
from yokecl.planning.tuning import WORTH_A_COMPILE, Choice
from yokecl.runtime import residence
from yokecl.runtime.binding import Call
from yokecl.runtime.paging import Pager, is_shared_map
from yokecl.runtime.plan import Plan
from yokecl.runtime.report import Share
from yokecl.runtime.round import Round, Worker, thin_ends
from yokecl.runtime.seat import Seat
from yokecl.runtime.station import Station
from yokecl.runtime.tuner import Tuner

type Progress = Callable[[int, int], object]

_LONG_LAUNCH = 0.1
_LOSING = 1.25
"""A trial that will take so many times as long as the best way is stopped."""
_FILE_WRITERS = 4
"""Threads that fault pages of one file in get in each other's way: 16 take twice as long as 4."""


class Rounds:
    """One call's rounds. If a member fails or a trial is lost, the next takes what is left."""

    def __init__(
        self,
        plan: Plan,
        tuner: Tuner,
        call: Call,
        choice: Choice,
        weights: Sequence[float] | None,
        watcher: Progress | None,
    ) -> None:
        self._plan, self._tuner, self._call, self._choice = plan, tuner, call, choice
        self._weights, self._watcher, self._layout = weights, watcher, plan.layout
        self._shares = [Share(device) for device in plan.team]
        self._pager = Pager(call, plan.layout)
        self._pinned = call.pinned
        self._left = [plan.layout.all]
        self._done: list[range] = []
        self._advances: list[int] = []
        self._dropped: dict[int, str] = {}
        self._longest: dict[int, int] = {}
        """By member that ran out of memory, the most units in a slab from now on."""
        self._round: Round | None = None
        self._stations: list[Station] = []
        self._rooms: collections.Counter[Pool[api.Memory]] = collections.Counter()
        self.smooth = True
        """Whether all went as chosen, so that the time says something about the choice."""
        self.began = time.perf_counter()
        self._rates: dict[int, float] = {}
        self._compiles = Build.hidden_compiles
        self._to_beat = None if weights or tuner.resident else tuner.to_beat(choice)
        self._losing = 0.0
        """Seconds that a trial which has been stopped would have taken."""
        self._unaided = 0.0
        """Seconds that a launch which took a variant midway would have taken without."""

    def run(self) -> list[Share]:
        """Run what is left, and return the members' shares."""
        while self._left:
            seats = self._seats()
            if seats:
                self.began = time.perf_counter()
                self._run_round(seats)
            if self._losing and self._to_beat:
                self.learn(self._losing)
                self._choice, self._to_beat, self.smooth = self._to_beat[0], None, False
        for member, why in self._dropped.items():
            self._shares[member] = self._shares[member]._replace(note=f"dropped: {why}")
        return [a.plus(b) for a, b in zip(self._shares, self._plan.idle_shares(), strict=True)]

    def learn(self, seconds: float) -> None:
        """Tell the tuner how the choice has done."""
        rates, self._rates = self._rates, {}
        if self._unaided > seconds:
            rates = {member: rate * seconds / self._unaided for member, rate in rates.items()}
            seconds = self._unaided
        if self.smooth and self._compiles == Build.hidden_compiles:
            self._tuner.record(self._choice, seconds, rates)
        else:
            self._tuner.note_rates(self._choice, rates)

    def note_fault(
        self, seat: Seat, error: api.Error, doubtful: Sequence[range], most: int | None = None
    ) -> None:
        """Shrink a member's slabs or drop it. Raises if slabs are `doubtful`."""
        self.smooth = False
        longest = self._longest.get(seat.member, most or self._layout.units)
        # NVIDIA also says OUT_OF_RESOURCES of a crashed kernel, after which its context is dead.
        if api.out_of_memory(error) and (longest > 1 or seat.member not in self._longest):
            self._longest[seat.member] = max(longest // 4, 1)
            seat.context.trim()
        else:
            self._dropped[seat.member] = str(error)
            seat.context.retire()
        if doubtful:
            seat.context.retire()
            raise self._unfinished(
                f"{seat.device} failed while it changed its input: {error}", doubtful
            )

    def _seats(self) -> list[Seat]:
        """The seats of the chosen members that can go on or, failing those, of any others."""
        plan, choice = self._plan, self._choice
        if len(plan.excluded) == len(plan.team) and not self._done and not self._dropped:
            raise plan.refusal()
        able = [
            m for m in range(len(plan.team)) if m not in plan.excluded and m not in self._dropped
        ]
        members = [member for member in choice.members if member in able] or able
        if not members:
            causes = "; ".join(f"{plan.team[m]}: {why}" for m, why in self._dropped.items())
            raise self._unfinished(f"no device could finish it ({causes})", [])
        seats: dict[int, Seat] = {}

        def take_seat(member: int) -> None:
            try:
                seats[member] = plan.seat(member)
            except (ArgumentError, BuildError) as error:
                self._tuner.forget_choice()
                if member not in plan.excluded:
                    self._dropped[member] = str(error)
            except api.Error as error:
                self._dropped[member] = str(error)

        members = members if self._layout.units > 1 else members[:1]
        cold = [m for m in members if not plan.seated(m)]
        if cold:
            workers.together([functools.partial(take_seat, member) for member in cold])
        for member in set(members) - set(cold):
            take_seat(member)
        self.smooth &= tuple(sorted(seats)) == choice.members
        return [seats[member] for member in sorted(seats)]

    def _run_round(self, seats: list[Seat]) -> None:
        layout, tuner = self._layout, self._tuner
        rates = [tuner.experience.rate(seat.member, self._choice) for seat in seats]
        steady = self._choice.steady and all(rates)
        weights = [self._weights[seat.member] for seat in seats] if self._weights else rates
        weights = weights if all(weights) else [1.0] * len(seats)
        if steady:  # Slabs that recur have their ranges and tiles worked out already.
            weights = [2 ** (round(8 * math.log2(rate / max(rates))) / 8) for rate in rates]
        fixed = self._weights is not None or tuner.resident or steady
        self._stations = [Station(seat, self._call, self._choice, tuner.repeated) for seat in seats]
        work = list(zip(self._stations, schedule.shares(self._left, weights), strict=True))
        try:
            placed = residence.Residence(self._call, work, bool(self._longest or self._dropped))
        except DeviceError as error:  # A resident input is lost, perhaps after earlier rounds.
            raise self._unfinished(str(error), []) from None
        crew: list[Worker] = []
        try:
            for (station, stretches), rate, weight in zip(work, rates, weights, strict=True):
                member = self._member(station, weight / sum(weights))
                member.rate = rate * layout.units / layout.items
                member.todo = thin_ends(station, stretches)
                crew.append(Worker(station, member, placed.copied[station.seat.member]))
            self._round = Round(crew, fixed, self._pager, self._advanced)
            if self._to_beat:
                self._round.schedule.longest = min(_grace(self._to_beat[1]), schedule.LONGEST_SLAB)
            with contextlib.ExitStack() as admissions:
                for pool in sorted(self._rooms, key=id):  # One order for all rules out a deadlock.
                    admissions.enter_context(pool.admitted(self._rooms.pop(pool)))
                self._round.run()
            self._left = self._round.schedule.left()
        finally:
            placed.close({worker.station.seat.member: worker.member.done for worker in crew})
            self._round, self._stations = None, []
        for worker in crew:
            self._tally(worker)
        doubtful = [slab for worker in crew for slab in worker.doubtful]
        for worker in sorted(crew, key=lambda each: bool(each.doubtful)):
            if worker.error is not None:
                slabs = doubtful if worker.doubtful else []
                self.note_fault(worker.station.seat, worker.error, slabs, worker.member.most)

    def _member(self, station: Station, fraction: float) -> schedule.Member:
        seat, layout = station.seat, self._layout
        kept = {*station.held, *(station.parents or ())}
        moving = [block for block in layout.sliding if block not in kept]
        if seat.shared:
            several = len(self._stations) > 1
            apart = [b for b in moving if several and layout.roles[b] is Role.INTERLEAVED]
            moving = sorted({*apart, *station.misaligned()})
        bounced = seat.discrete and not self._pinned
        # A buffer may be changed through one queue at a time.
        alone = any(layout.roles[block] not in (Role.READ, Role.FIXED) for block in kept)
        threads = round(workers.CORES * fraction)
        written = [self._call.blocks[b] for b in moving if layout.roles[b] is not Role.READ]
        if threads > _FILE_WRITERS and any(map(is_shared_map, written)):
            threads = _FILE_WRITERS
        lanes = 1 if alone or seat.member in self._longest else seat.lanes(bounced, threads)
        one_piece = seat.discrete and alone  # Its large copies are spread over threads instead.
        pace = seat.pace(lanes, bounced, () if one_piece else tuple(moving), bool(self._pager))
        station.threads = max(min(threads, THREADS), 1) if pace.lanes == 1 else 1
        most = min(pace.most, self._longest.get(seat.member, pace.most))
        if not seat.shared or moving:
            self._rooms[seat.pool] += pace.room
        return schedule.Member(pace.least, most, pace.lanes, handy=most // 3 if moving else 0)

    def _advanced(self, slab: range) -> None:
        layout = self._layout
        if self._watcher is not None:
            self._advances.append(layout.items_in(slab))
            self._watcher(min(sum(self._advances), layout.items), layout.items)
        elapsed = time.perf_counter() - self.began
        if self._round and self._to_beat:
            _, best = self._to_beat
            left = self._round.schedule.seconds_left()
            if left and elapsed > _grace(best) and elapsed + left > _LOSING * best:
                self._losing = self._losing or elapsed + left
                self._round.stop()
        elif elapsed > _LONG_LAUNCH and not self._choice.special:
            self._specialise_midway(elapsed)

    def _specialise_midway(self, elapsed: float) -> None:
        """A launch that is long enough pays for its variant by itself."""
        tuner, special = self._tuner, self._choice._replace(special=1)
        if self._round is None or tuner.experience.slower(special, self._choice):
            return
        left = self._round.schedule.seconds_left()
        for station in self._stations:
            member, device = station.seat.member, station.seat.device
            worth = (10 if device.compiles_per_local_size else 3) * WORTH_A_COMPILE
            if left > worth and tuner.specialises(member):
                self._plan.ready(member, 1)
                station.special, self._unaided = 1, self._unaided or elapsed + left

    def _tally(self, worker: Worker) -> None:
        member, seat = worker.member, worker.station.seat
        items = sum(map(self._layout.items_in, member.done))
        before = self._shares[seat.member]
        share = Share(before.device, items, worker.copied, member.busy, len(member.done))
        self._shares[seat.member] = before.plus(share)
        self._done += member.done
        if items:
            self._rates[seat.member] = items / member.busy

    def _unfinished(self, cause: str, doubtful: Sequence[range]) -> DeviceError:
        return unfinished(self._plan.name, self._layout, cause, self._done, doubtful)


def _grace(best: float) -> float:
    """Seconds after which a trial is judged, if the best way takes so long."""
    return max(best / 16, 0.03)


def unfinished(
    kernel: str, layout: Layout, cause: str, done: Sequence[range], doubtful: Sequence[range]
) -> DeviceError:
    """The error for a launch that cannot go on. It says which part is done."""
    error = DeviceError()
    error.args = (f"{kernel}: {cause}. {_attach_progress(error, layout, done, doubtful)}",)
    return error


def annotate_interrupt(
    error: BaseException,
    kernel_name: str,
    layout: Layout | None,
    started: Sequence[range] = (),
    finished: Sequence[range] = (),
) -> None:
    """Give a `KeyboardInterrupt`, or a handler's or callback's exception, the launch's progress."""
    if isinstance(error, Error) or (isinstance(error, Exception) and not started):
        return
    if layout is None:
        vars(error).update(axis=0, done=(), doubtful=())
        progress = "Nothing has run"
    else:
        pending = regions.subtract(_unite_slabs(started), _unite_slabs(finished))
        progress = _attach_progress(error, layout, finished, [range(*run) for run in pending])
    message = f"{kernel_name} was interrupted. {progress}"
    if isinstance(error, KeyboardInterrupt) and not error.args:
        error.args = (message,)
    else:
        error.add_note(message)


def _unite_slabs(slabs: Sequence[range]) -> list[regions.Interval]:
    return regions.unite((slab.start, slab.stop) for slab in slabs)


def _attach_progress(
    error: BaseException, layout: Layout, done: Sequence[range], doubtful: Sequence[range]
) -> str:
    """Set the `axis`, `done` and `doubtful` attributes of `error`, and return them as text."""
    done_ids, doubtful_ids = (
        tuple(layout.ids(range(*run)) for run in _unite_slabs(slabs)) for slabs in (done, doubtful)
    )
    vars(error).update(axis=layout.dim, done=done_ids, doubtful=doubtful_ids)

    def format_ids(runs: Sequence[range]) -> str:
        return ", ".join(f"{run.start} to {run.stop - 1}" for run in runs) or "none"

    return (
        f"Ids along dimension {layout.dim} that are done: {format_ids(done_ids)}."
        f" Possibly done in part: {format_ids(doubtful_ids)}"
    )
