"""Keeps the experience of launches, in memory and on disk, and picks the way to run the next."""

import atexit
import statistics
import threading
from typing import Any

from yokecl import cache
from yokecl.driver import api
from yokecl.planning.tuning import SAMPLE_SECONDS, WORTH_A_COMPILE, Choice, Experience, Options
from yokecl.runtime.binding import Call
from yokecl.runtime.plan import Plan, compiling

_FEW_ITEMS = 1 << 16
_FEW_BYTES = 1 << 20
_SAMPLE_LAUNCHES = 256
_OFTEN = 32
_REMEMBERED = 512

_lock = threading.RLock()
_experiences: dict[tuple[Any, ...], Experience] = {}


def _experience(key: tuple[Any, ...]) -> Experience:
    with _lock:
        if key not in _experiences:
            if len(_experiences) >= _REMEMBERED:
                oldest = next(iter(_experiences))
                _save(oldest, _experiences.pop(oldest))
            _experiences[key] = Experience(cache.load(key))
        return _experiences[key]


def _save(key: tuple[Any, ...], experience: Experience) -> None:
    if experience.spent >= WORTH_A_COMPILE:  # Less is learned again faster than a file is written.
        cache.store(key, experience.saved())


@atexit.register
def _save_all() -> None:
    if not api.forked:
        with _lock:
            for key, experience in _experiences.items():
                _save(key, experience)


class Tuner:
    """The choices for one plan. Short launches keep a choice for a while, and count as one."""

    def __init__(self, plan: Plan, call: Call) -> None:
        self._plan, layout = plan, plan.layout
        self.resident = any(each.store and each.store.keeps for each in call.blocks)
        self.small = layout.items < _FEW_ITEMS and layout.traffic < _FEW_BYTES
        self.splittable = layout.units > 1
        magnitudes = [each.bit_length() for each in plan.launch.arguments if isinstance(each, int)]
        key = (
            "timings",
            plan.source.digest,
            plan.name,
            plan.source.team_key,
            (layout.items.bit_length(), layout.traffic.bit_length(), *magnitudes),
            (plan.launch.local, self.splittable, self.resident, call.pinned),
        )
        self.experience = _experience(key)
        self.repeated = False
        """This very launch has cost enough for a compile that suits only it to pay."""
        self._history = plan.history
        self._choice: Choice | None = None
        self._leader: Choice | None = None
        self._calm = True
        self._held_up = False
        self._sample: list[float] = []
        self._window = 1
        """Launches in a sample. It grows, so that choosing takes ever less of the time."""

    def choose(self, members: tuple[int, ...] | None = None) -> Choice:
        """The way to run the next launch: on `members`, or on those that have proved fastest."""
        choice = self._choice
        if choice is not None and (members is None or members == choice.members):
            return choice
        plan = self._plan
        everyone = members or plan.members
        if plan.weighted and not members:
            heaviest = max(everyone, key=plan.weights.__getitem__)
            members = everyone = everyone if self.splittable else (heaviest,)
        options = Options(
            everyone,
            free_members=members is None and len(everyone) > 1,
            free_shape=plan.launch.local is None,
            specialisable=frozenset(filter(self.specialises, everyone)),
            repeats=self._repeats(),
            splittable=self.splittable,
            calm=not compiling,
        )
        first = Choice(members or self._first_members(everyone))
        if self._held_up and self.small and options.free_members:
            # A few work-items may still be heavy, and PoCL may compile for several more launches.
            for member in everyone:
                plan.ready(member, 0)
        with _lock:
            self._sample = []
            self._choice = choice = self.experience.choose(
                first,
                options,
                plan.layout.items,
                lambda each: (members is None or each.members == members) and self._ready(each),
            )
            self._leader, self._calm = self.experience.leader, not compiling
        return choice

    def to_beat(self, choice: Choice) -> tuple[Choice, float] | None:
        """If the choice is a trial: the best way known, and the seconds that it takes."""
        with _lock:
            leader = self._leader
            if leader is None or leader == choice or choice is not self._choice:
                return None
            return leader, self.experience.score(leader) * self._plan.layout.items

    def specialises(self, member: int) -> bool:
        """A GPU that is fed over a bus waits for copies, which a faster kernel does not change."""
        return self.resident or not self._plan.team[member].discrete

    def forget_choice(self) -> None:
        """Choose afresh, because a member has been excluded."""
        self._choice = None

    def note_rates(self, choice: Choice, rates: dict[int, float]) -> None:
        """A launch that was held up says nothing of its choice, but bounds the rates."""
        with _lock:
            for member, rate in rates.items():
                if rate > self.experience.rate(member, choice):
                    self.experience.rates[member, choice.special] = rate
            if rates:  # Something better may have been compiled meanwhile.
                self._held_up, self._choice = True, None

    def record(self, choice: Choice, seconds: float, rates: dict[int, float] | None) -> None:
        """Learn from a launch. Without `rates`, one member did all of it in that time."""
        sample = self._sample
        sample.append(seconds)
        short = len(sample) < self._window and seconds * len(sample) < SAMPLE_SECONDS
        if short and choice is self._choice:
            return
        items = self._plan.layout.items
        with _lock:
            if choice is not self._choice:
                sample = [seconds]
            typical = fair = statistics.median(sample)
            if compiling or not self._calm:
                fair = min([fair, *(n * items for n in self.experience.samples.get(choice, ()))])
            self.experience.record(choice, items, fair, rates or {choice.members[0]: items / fair})
            self.experience.spent += typical * len(sample)
            self._history.launches += len(sample)
            self._history.spent += typical * len(sample)
            self.repeated = self._history.launches > 1 and (
                self._history.spent >= WORTH_A_COMPILE or self._history.launches >= _OFTEN
            )
            self._window = min(self._history.launches // 4, _SAMPLE_LAUNCHES)
            self._choice = None

    def _first_members(self, everyone: tuple[int, ...]) -> tuple[int, ...]:
        if self.splittable and not self.small:
            return everyone
        team = self._plan.team

        def promise(member: int) -> tuple[bool, int]:
            device = team[member]
            suits = device.transfer == "shared" if self.small else device.kind == "gpu"
            return suits and not device.simulated, device.compute_units

        return (max(everyone, key=promise),)

    def _ready(self, choice: Choice) -> bool:
        if len(choice.members) > 1 and not self.splittable:
            return False
        if choice.special and not self._worth_specialising(choice):
            return False
        if not self._history.launches and not choice.special:
            return True  # Something has to be compiled for the first launch anyway.
        states = [
            self._plan.ready(member, choice.special * self.specialises(member))
            for member in choice.members
        ]
        return all(states)  # Every member has been asked, so all compile at once.

    def _worth_specialising(self, choice: Choice) -> bool:
        return self._repeats() or (choice in self.experience.samples and self._history.launches > 1)

    def _repeats(self) -> bool:
        """A size or scalar that changes with every call must not mean a compile for every call."""
        return self._history.launches > 1 and self._history.spent >= WORTH_A_COMPILE / 2
