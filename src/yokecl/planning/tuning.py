"""Chooses how to run a launch from how such launches went before.

Speeds do not add up: devices compete for memory and for cores. So whole launches are timed, and
the choice climbs from the best one known to whichever of its neighbours proves faster. Every
trial is a real launch, whose results the user gets.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from yokecl.planning.tiles import SHAPES

WORTH_A_COMPILE = 0.1
"""Seconds of launches that pay for one compile."""
_WORTH_A_SECOND_COMPILE = 0.5
_WORTH_A_TRIAL = 1.5
_TRIALS = 3
_CLEARLY = 1.2
_UPSET = 1.05
"""A loser whose latest launch has won by this factor runs again at once."""
_KEPT_SAMPLES = 4
_RETRY_EVERY = 8
_TEAMWORK = 0.0005
"""Seconds that it takes to start and end a launch on several members."""
_SHORT = 0.005
_BRIEF = 0.05
"""Seconds. In a shorter launch, dealing slabs out as it goes may cost more than it gains."""
_LONG = 0.5
_PATIENCE = 50
"""Retrying the losers takes at most one part in so many of the time."""
_HANDICAP = 1.03
"""Of other shapes than the usual one, so that noise does not decide between equals."""
SAMPLE_SECONDS = 0.01
"""Shorter launches keep a choice for about this long, and are timed as one."""


class Choice(NamedTuple):
    """One way to run a launch."""

    members: tuple[int, ...]
    """Positions in the team."""
    special: int = 0
    """0, or which of the variants compiled for this launch's numbers: the likelier is 1."""
    shape: int = 0
    """Of the work-groups."""
    steady: bool = False
    """The members' shares are fixed beforehand, from their rates in earlier launches."""


class Options(NamedTuple):
    """What may vary."""

    members: tuple[int, ...]
    free_members: bool
    free_shape: bool
    specialisable: frozenset[int]
    """The members that a variant can help."""
    repeats: bool = True
    """This very launch is repeated, so variants will be compiled for it."""
    splittable: bool = True
    """So a trial that is losing can be stopped, and the rest run in the best way."""
    calm: bool = True
    """No compiler is at work, which would slow a launch down."""


class Experience:
    """Times of launches that are alike: one kernel, one team, sizes within a factor of two."""

    def __init__(self, saved: Any = None) -> None:
        samples, rates, spent = saved or ([], [], 0.0)
        self.spent: float = spent
        self.samples = {Choice(tuple(key[0]), *key[1:]): times for key, times in samples}
        """Seconds per work-item of the latest launches, the most recently run choice last."""
        self.rates: dict[tuple[int, int], float] = {tuple(key): rate for key, rate in rates}
        self.leader: Choice | None = None
        """The best that could run when the latest choice was made."""
        self._launches, self._spent_before = 0, self.spent
        self._tried: dict[Choice, float] = {}

    def saved(self) -> Any:
        """The JSON-ready form that the constructor takes."""
        return list(self.samples.items()), list(self.rates.items()), self.spent

    def rate(self, member: int, choice: Choice) -> float:
        """Work-items per second of one member; 0 if it has never worked."""
        known = self.rates.get((member, choice.special))
        return known or self.rates.get((member, 0), 0.0)

    def record(self, choice: Choice, items: int, seconds: float, rates: dict[int, float]) -> None:
        """Learn from one launch, in which some members worked at these rates."""
        times = self.samples.pop(choice, [])
        self._tried[choice] = self.spent
        self.samples[choice] = [*times, seconds / items][-_KEPT_SAMPLES:]
        for member, rate in rates.items():
            self.rates[member, choice.special] = rate

    def score(self, choice: Choice) -> float:
        """Seconds per work-item. Noise only ever adds time, so a low one is taken."""
        times = sorted(self.samples[choice])
        return float(times[len(times) // _KEPT_SAMPLES]) * (_HANDICAP if choice.shape else 1)

    def slower(self, one: Choice, other: Choice, factor: float = 1) -> bool:
        """Whether both have been timed, and the first has lost by more than a factor."""
        timed = one in self.samples and other in self.samples
        return timed and self.score(one) > factor * self.score(other)

    def choose(
        self, first: Choice, options: Options, items: int, ready: Callable[[Choice], bool]
    ) -> Choice:
        """The way to run the next launch.

        `ready` says whether a choice can run without waiting for a compiler; asking is the hint
        to start one.
        """
        self._launches += 1
        ranked = sorted(self.samples, key=self.score)
        usable = (each for each in ranked if set(each.members) <= set(options.members))
        best = self.leader = next((each for each in usable if ready(each)), None)
        if best is None:
            return first
        if len(self.samples[best]) < 2:
            return best
        rivals = list(self._neighbours(best, options, items))
        for rival in rivals:
            fair = options.calm or rival not in self.samples
            if fair and self._undecided(rival, best) and ready(rival):
                return rival
        if options.calm and self._launches % _RETRY_EVERY == 0:
            for rival in self.samples:  # The one that has waited longest comes first.
                near = rival in rivals or rival._replace(shape=best.shape) in rivals
                if near and self._due(rival, best, items) and ready(rival):
                    return rival
        return best

    def _undecided(self, rival: Choice, best: Choice) -> bool:
        count = len(self.samples.get(rival, ()))
        if not count:
            return not self._outclassed(rival, best)
        if _UPSET * self.samples[rival][-1] < self.score(best):
            return True
        return count < _TRIALS and self.score(rival) < 3 / count * self.score(best)

    def _outclassed(self, rival: Choice, best: Choice) -> bool:
        """Whether it lost clearly when both had another shape, which a new shape won't change."""
        pairs = [(rival._replace(shape=n), best._replace(shape=n)) for n in range(SHAPES)]
        return any(self.slower(one, other, _CLEARLY) for one, other in pairs)

    def _due(self, rival: Choice, best: Choice, items: int) -> bool:
        """A loser gets another chance, in case it was unlucky, when that costs next to nothing."""
        seconds = max(self.score(rival) * items, SAMPLE_SECONDS)
        loss = seconds * (1 - self.score(best) / self.score(rival))
        waited = self.spent - self._tried.get(rival, self._spent_before)
        return waited >= _PATIENCE * loss * len(self.samples)

    def _neighbours(self, best: Choice, options: Options, items: int) -> Iterator[Choice]:
        seconds = self.score(best) * items
        if options.free_members:
            for members in self._teams(best, options, items):
                # A variant may be what makes a member worth having.
                helped = options.repeats and not options.specialisable.isdisjoint(members)
                special = (best.special or 1) if helped and self.spent >= WORTH_A_COMPILE else 0
                for steady in (True, False) if len(members) > 1 and seconds < _BRIEF else (False,):
                    yield best._replace(members=members, special=special, steady=steady)
        specialisable = not options.specialisable.isdisjoint(best.members)
        if self.spent >= WORTH_A_COMPILE and specialisable:
            variants = 2 if self.spent >= _WORTH_A_SECOND_COMPILE else 1
            for special in range(variants + 1):
                if special != best.special:
                    yield best._replace(special=special)
        # These trials gain less and may cost more: PoCL compiles inside their first launches.
        if self.spent >= max(_WORTH_A_TRIAL, 10 * seconds):
            for shape in range(SHAPES if options.free_shape else 0):
                if shape != best.shape:
                    yield best._replace(shape=shape)

    def _teams(self, best: Choice, options: Options, items: int) -> Iterator[tuple[int, ...]]:
        """Members alone, the fastest first, and then larger teams."""
        rates = {
            member: max((rate for key, rate in self.rates.items() if key[0] == member), default=0)
            for member in options.members
        }
        seconds, total = self.score(best) * items, sum(rates.values())
        # In a short launch a member may lack cores, or time to get going, so its rate there is
        # only a floor.
        anyone = options.splittable and seconds <= _LONG and self.spent >= WORTH_A_COMPILE
        for member in sorted(rates, key=rates.__getitem__, reverse=True):
            rate = rates[member]
            carries = rate >= (0.7 if seconds > _LONG else 0.3) * total
            cheap = items < rate * min(self.spent / 4, _LONG)
            unknown = not rate and (seconds <= _SHORT or self.spent > 30 * seconds)
            if anyone or carries or cheap or unknown:
                yield (member,)
        if len(best.members) > 1 or self._together(options.members, items) < seconds:
            yield options.members
        if len(best.members) > 2:
            slowest = min(best.members, key=rates.__getitem__)
            yield tuple(member for member in best.members if member != slowest)

    def _together(self, members: tuple[int, ...], items: int) -> float:
        """The least seconds that members can need as a team, given how each has done alone."""
        speed = 0.0
        for member in members:
            scores = [self.score(each) for each in self.samples if each.members == (member,)]
            speed += 1 / min(scores) if scores else math.inf
        return _UPSET * items / speed + _TEAMWORK
