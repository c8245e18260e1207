"""Puts a launch's resident arrays where its members need them, and notes what they wrote."""

import itertools
from collections.abc import Hashable, Mapping, Sequence

from yokecl.driver import api
from yokecl.planning import regions, residency
from yokecl.planning.layout import Need, Role
from yokecl.planning.regions import Interval
from yokecl.runtime.binding import Call
from yokecl.runtime.plan import Plan
from yokecl.runtime.report import Report
from yokecl.runtime.station import Parent, Station
from yokecl.runtime.store import Copy, Store

_FEW_ITEMS = 1 << 16

type Stretches = Sequence[range]


def _kept(call: Call) -> list[Store]:
    return [each.store for each in call.blocks if each.store is not None and each.store.keeps]


def split_of(plan: Plan, call: Call) -> residency.Split:
    """The split that the call's resident arrays have on this team."""
    for store in _kept(call):
        split = store.splits.get(plan.source.team_key)
        if split is not None and any(split.weights[member] for member in plan.members):
            return split
    # A discrete GPU's own memory is so much faster that a CPU beside it only adds halo copies.
    members = [m for m in plan.members if plan.team[m].discrete] or plan.members
    units = [device.compute_units * (at in members) for at, device in enumerate(plan.team)]
    if plan.layout.items < _FEW_ITEMS:
        units = [at == units.index(max(units)) for at in range(len(units))]
    return residency.Split(tuple(each / sum(units) for each in units))


def learn(plan: Plan, call: Call, split: residency.Split, report: Report) -> None:
    """Keep the split with the arrays, moved if that has come to pay."""
    stores = _kept(call)
    working = [share.work_items > 0 for share in report.shares]
    if report.split and working == [weight > 0 for weight in split.weights]:
        busy = [share.busy_seconds for share in report.shares]
        nbytes = sum(store.array.nbytes for store in stores)
        split = residency.observed(split, busy, report.seconds, nbytes)
    for store in stores:
        store.splits[plan.source.team_key] = split


class Residence:
    """For one round of slabs. An array that cannot stay on the devices spills to the host."""

    def __init__(self, call: Call, work: Sequence[tuple[Station, Stretches]], spill: bool) -> None:
        self.copied = dict.fromkeys((station.seat.member for station, _ in work), 0)
        self._layout = work[0][0].seat.layout
        self._placed: list[tuple[Store, int, Copy | None, list[Station]]] = []
        try:
            for block, operand in enumerate(call.blocks):
                store = operand.store
                if store is None or self._layout.totals[block] is None:
                    continue
                image = any(block in station.seat.forms for station, _ in work)
                plain = operand.source is None and not image
                if spill or not (store.keeps and plain and self._place(store, block, work)):
                    stations = [station for station, _ in work]
                    self._placed.append((store, block, None, stations))
                    if operand.source is None:  # A stand-in was filled from the whole array.
                        needs = self._needs(block, [s for _, each in work for s in each])
                        ranges = store.everything if image else wanted(needs)
                        self.copied[stations[0].seat.member] += store.fetch(ranges)
        except BaseException:
            self.close({})
            raise

    def close(self, done: Mapping[int, Stretches]) -> None:
        """Note where the slabs that each member has `done` left their results."""
        for store, block, copy, stations in self._placed:
            slabs = [slab for station in stations for slab in done.get(station.seat.member, ())]
            written = [
                regions.hull(need.writes) for need in self._needs(block, slabs) if need.writes
            ]
            if written:
                store.wrote(copy, written)
            if copy is not None:
                copy.release()
        self._placed.clear()

    def _needs(self, block: int, slabs: Stretches) -> list[Need]:
        if len(slabs) > 1:
            slabs = [range(*each) for each in regions.unite((s.start, s.stop) for s in slabs)]
        return [need for slab in slabs if (need := self._layout.needs(slab)[block])]

    def _place(self, store: Store, block: int, work: Sequence[tuple[Station, Stretches]]) -> bool:
        homes: dict[Hashable, tuple[list[Station], list[range]]] = {}
        for station, stretches in work:
            stations, slabs = homes.setdefault(station.seat.home, ([], []))
            stations.append(station)
            slabs += stretches
        if len(work) > 1 and not self._separate(block, work):
            return False
        first = len(self._placed)
        for stations, slabs in homes.values():
            needs, seat = self._needs(block, slabs), stations[0].seat
            if not needs:
                continue
            window = min(need.start for need in needs), max(need.stop for need in needs)
            try:
                copy, copied = store.place(seat, window, wanted(needs))
            except api.Error:
                copy, copied = None, 0
            self.copied[seat.member] += copied
            if copy is None:
                for _, _, taken, _ in self._placed[first:]:
                    assert taken is not None
                    taken.release()
                del self._placed[first:]
                return False
            self._placed.append((store, block, copy, stations))
        written = self._layout.roles[block] not in (Role.READ, Role.FIXED)
        for _, _, copy, stations in self._placed[first:]:
            assert copy is not None
            for station in stations:
                if written and len(stations) > 1:
                    parent = Parent(copy.buffer, store.address + copy.start, wrapped=False)
                    station.parents = {**(station.parents or {}), block: parent}
                else:
                    station.held[block] = copy.buffer, copy.start
        return True

    def _separate(self, block: int, work: Sequence[tuple[Station, Stretches]]) -> bool:
        """Whether the ranges that the members write are apart, gaps included."""
        if self._layout.roles[block] in (Role.MERGED, Role.INTERLEAVED):
            return False
        hulls = sorted(
            regions.hull(need.writes)
            for _, stretches in work
            for need in self._needs(block, stretches)
            if need.writes
        )
        return all(one[1] <= other[0] for one, other in itertools.pairwise(hulls))


def wanted(needs: Sequence[Need]) -> list[Interval]:
    """What must be current first: what is read, and the gaps in what is written."""
    ranges = []
    for need in needs:
        ranges += [(run.start, run.stop) for run in need.uploads]
        if len(need.writes) > 1 or (need.writes and need.writes[0].count > 1):
            ranges.append(regions.hull(need.writes))
    return regions.unite(ranges) if len(ranges) > 1 else ranges
