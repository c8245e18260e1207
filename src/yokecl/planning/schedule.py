"""Who takes the next slab.

Each member starts with a stretch of the launch and works through it from the front. With fixed
shares that is all. Otherwise a member that runs out takes the far end of the stretch that would
finish last, and slabs shrink toward the end so that all finish together. Times are passed in:
this module reads no clock and takes no lock.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

LONGEST_SLAB = 0.1
"""Seconds. Bounds the wait for Ctrl-C, and stays far below a display GPU's watchdog."""
_GROWTH = 6
"""A slab is at most this many times as long as the longest that its member has finished."""


@dataclass(eq=False)
class Member:
    """A device, as far as scheduling goes. Lengths are in units, rates in units per second."""

    least: int
    """A shorter slab would leave the device partly idle."""
    most: int
    """A longer slab would not fit, or would not overlap its copies with another's."""
    lanes: int = 1
    """How many slabs it works on at once."""
    rate: float = 0.0
    """0 until something is known."""
    handy: int = 0
    """A shorter slab spends more on the calls that copy it than on the copies."""
    todo: list[range] = field(default_factory=list)
    flying: dict[range, float] = field(default_factory=dict)
    """Slabs in flight, and when each was taken."""
    done: list[range] = field(default_factory=list)
    busy: float = 0.0
    """Seconds with a slab in flight."""
    _since: float = 0.0
    _recent_units: float = 0.0
    _recent_seconds: float = 0.0
    _proven: int = 0

    @property
    def left(self) -> int:
        """Units that it holds and has not started."""
        return sum(map(len, self.todo))

    def backlog(self, now: float) -> float:
        """Seconds until the slabs in flight end. One that is overdue is assumed half done."""
        if not self.flying:
            return 0.0
        elapsed = now - self._since
        due = sum(map(len, self.flying)) / self.rate if self.rate else 0.0
        return max(due - elapsed, elapsed - due)


def shares(stretches: Sequence[range], weights: Sequence[float]) -> list[list[range]]:
    """The stretches, dealt out in order and in proportion to the weights."""
    total, whole = sum(map(len, stretches)), math.fsum(weights)
    counts = [math.floor(total * weight / whole) for weight in weights]
    order = sorted(range(len(weights)), key=lambda at: counts[at] - total * weights[at] / whole)
    for at in order[: total - sum(counts)]:
        counts[at] += 1
    for at, weight in enumerate(weights):
        if weight and not counts[at] and max(counts) > 1:
            counts[counts.index(max(counts))] -= 1
            counts[at] = 1
    left = list(stretches)
    return [_take_front(left, count) for count in counts]


def _take_front(stretches: list[range], count: int) -> list[range]:
    taken = []
    while count:
        taken.append(stretches[0][:count])
        stretches[0] = stretches[0][count:]
        count -= len(taken[-1])
        if not stretches[0]:
            del stretches[0]
    return taken


class Schedule:
    """Hands out each unit of the members' `todo` once."""

    def __init__(self, members: Sequence[Member], *, fixed: bool, seam: int = 0) -> None:
        """Slabs of different members that are `seam` units apart can run at the same time."""
        self.members, self._fixed, self._seam = members, fixed or len(members) == 1, seam
        self.stopped = False
        self.longest = LONGEST_SLAB
        """Seconds in a slab."""
        self._out: list[Member] = []
        for member in members:
            # A remembered rate counts as a little recent work, and lets slabs start long.
            member._recent_seconds = 0.002 if member.rate else 0.0
            member._recent_units = member.rate * member._recent_seconds
            member._proven = member.most if member.rate else 0

    def take(self, member: Member, now: float) -> range | None:
        """The member's next slab, or None if there is none for it now."""
        if self.stopped or member in self._out:
            return None
        if not member.todo and (self._fixed or not self._steal(member, now)):
            return None
        length = self._length(member)
        if not self._fixed and self._better_left(member, min(length, len(member.todo[0])), now):
            return None
        stretch = member.todo[0]
        if len(stretch) <= min(length + length // 4, member.most):
            length = len(stretch)
        (slab,) = _take_front(member.todo, length)
        slab = self._clear_of_neighbours(member, slab)
        if not member.flying:
            member._since = now
        member.flying[slab] = now
        return slab

    def worth_waiting(self, member: Member) -> bool:
        """Whether a member that got no slab may get one when another's lands: estimates change."""
        if self._fixed or self.stopped or member in self._out:
            return False
        return any(m.todo for m in self.members) and any(m.flying for m in self._others(member))

    def finish(self, member: Member, slab: range, now: float) -> None:
        """Learn from a slab that has taken effect."""
        seconds = self._land(member, slab, now)
        member.done.append(slab)
        member._proven = max(member._proven, len(slab))
        # Older slabs fade by the time that newer ones took, so a seam hardly counts.
        latency = len(slab) * member.lanes / member.rate if member.rate else seconds
        keep = 1 - min(max(seconds * member.lanes, latency) / 0.001, 1) * 0.75 / member.lanes
        member._recent_units = member._recent_units * keep + len(slab)
        member._recent_seconds = member._recent_seconds * keep + seconds
        member.rate = member._recent_units / max(member._recent_seconds, 1e-9)

    def give_back(self, member: Member, slab: range, now: float) -> None:
        """Take back a slab that has had no effect."""
        self._land(member, slab, now)
        member.todo.insert(0, slab)

    def dismiss(self, member: Member) -> None:
        """Give the member no more slabs."""
        self._out.append(member)

    def left(self) -> list[range]:
        """The units that no one has taken."""
        return sorted((each for m in self.members for each in m.todo), key=lambda each: each.start)

    def seconds_left(self) -> float:
        """An estimate for the whole team; 0 while nothing is known."""
        rate = sum(member.rate for member in self.members)
        return sum(member.left for member in self.members) / rate if rate else 0.0

    def _land(self, member: Member, slab: range, now: float) -> float:
        del member.flying[slab]
        seconds, member._since = now - member._since, now
        member.busy += seconds
        return seconds

    def _length(self, member: Member) -> int:
        if not member.rate:
            return min(member.least, member.most)
        seconds = self.longest
        if not self._fixed:
            # Long launches are cut finely, because their work may be uneven. In short ones the
            # cost per slab matters more, and lanes multiply it: they share the interpreter.
            left = self.seconds_left()
            floor = max(0.001, 0.00025 * member.lanes)
            # A misjudged slab of a minor member holds all up, and its own overhead matters little.
            minor = min(3 * member.rate / sum(each.rate for each in self.members), 1)
            coarse = min(left / 2, 0.005) if member.busy < LONGEST_SLAB else 0.0
            seconds = min(max(max(left / 24, coarse) * minor, floor), seconds)
        per_second = member.rate / member.lanes
        length = max(int(per_second * seconds), min(member.handy, int(per_second * 0.02)))
        length = min(length, _GROWTH * member._proven)
        return min(max(length, member.least), member.most)

    def _others(self, member: Member) -> list[Member]:
        return [other for other in self.members if other is not member and other not in self._out]

    def _better_left(self, member: Member, length: int, now: float) -> bool:
        """Whether the others would finish everything before this member finished one slab."""
        others = [other for other in self._others(member) if other.flying and other.rate]
        if not (member.rate and others):
            return False
        theirs = sum(other.left for other in self.members) / sum(other.rate for other in others)
        return length / member.rate > theirs + max(other.backlog(now) for other in others)

    def _steal(self, thief: Member, now: float) -> bool:
        def finish_time(other: Member) -> float:
            return other.backlog(now) + other.left / (other.rate or thief.rate or 1.0)

        victim = max((m for m in self.members if m.todo), key=finish_time, default=None)
        if victim is None:
            return False
        count = victim.left
        if victim.flying and victim.rate and thief.rate:
            ahead = (victim.backlog(now) - thief.backlog(now)) * victim.rate
            count = round((count + ahead) * thief.rate / (thief.rate + victim.rate))
        elif victim.flying or not victim.done:
            count = (count + 1) // 2
        if count <= 0 and thief.rate < victim.rate:
            return False
        stretch = victim.todo.pop()
        if len(stretch) > max(count, thief.least):
            cut = len(stretch) - max(count, thief.least)
            victim.todo.append(stretch[:cut])
            stretch = stretch[cut:]
        thief.todo.append(stretch)
        return True

    def _clear_of_neighbours(self, member: Member, slab: range) -> range:
        """Put off the end of a slab that touches another member's, so that neither waits."""
        seam = self._seam
        if not seam or len(slab) <= 3 * seam:
            return slab
        for other in self._others(member):
            for flying in other.flying:
                if flying.stop == slab.start:
                    member.todo.append(slab[:seam])
                    slab = slab[seam:]
                elif flying.start == slab.stop:
                    member.todo.append(slab[-seam:])
                    slab = slab[:-seam]
        return slab
