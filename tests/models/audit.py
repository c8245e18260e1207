"""The auditor: notes whatever the specification forbids or leaves undefined, and counts objects."""

import collections
import contextlib
import itertools
import weakref
from dataclasses import dataclass, field

import pyopencl as cl

from yokecl.driver import api


@dataclass
class Use:
    """A command's use of one memory object. It keeps nothing alive."""

    serial: int
    family: int
    """The serial of the parent buffer, or the object's own."""
    start: int
    stop: int
    writes: bool = False

    def meets(self, other):
        return self.family == other.family and self.start < other.stop and other.start < self.stop


@dataclass(eq=False)
class Activity:
    """What one command touches, from when it is enqueued until the host has waited for it."""

    queue: int
    device: object
    uses: list
    host: tuple = (0, 0)
    """The addresses at the host's end of a copy."""
    lines: set = field(default_factory=set)
    """The cache lines that it writes back."""
    rivals: list = field(default_factory=list)
    """What was in flight on other queues at any moment of its flight."""


class Auditor:
    """Violations are collected, not raised: yokecl would recover from many, and so hide them."""

    def __init__(self):
        self.violations = []
        self.memory_limit = None
        """Bytes of its own memory that the test has allowed a device."""
        self.overlaps = 0
        """How many times kernels of two devices were in flight together."""
        self._serials = itertools.count()
        self._objects = {}
        self._flying = []

    def require(self, condition, rule):
        if not condition:
            self.violations.append(rule)

    def insist(self, condition, rule, code=cl.status_code.INVALID_VALUE):
        """A rule whose breach the specification answers with an error code."""
        self.require(condition, rule)
        if not condition:
            raise api.failure(rule, code)

    @contextlib.contextmanager
    def apart(self):
        """Gives the violations of a block as a list, and does not hold them against the test."""
        before, found = len(self.violations), []
        try:
            yield found
        finally:
            found += self.violations[before:]
            del self.violations[before:]

    def register(self, thing):
        """A serial number for a new driver object."""
        serial, objects = next(self._serials), self._objects
        objects[serial] = weakref.ref(thing, lambda _: objects.pop(serial, None))
        return serial

    def forget(self, serial):
        self._objects.pop(serial, None)

    def live(self, kind=object):
        things = [reference() for reference in self._objects.copy().values()]
        return [thing for thing in things if thing is not None and isinstance(thing, kind)]

    def census(self):
        return collections.Counter(type(thing).__name__ for thing in self.live())

    def enqueued(self, activity):
        for other in self._flying:
            if other.queue != activity.queue:
                other.rivals.append(activity)
                activity.rivals.append(other)
        self._flying.append(activity)

    def started(self, activity):
        """Called once it is known what the command writes."""
        for one, other in itertools.combinations(activity.uses, 2):
            self._compare(one, other)
        for rival in activity.rivals:
            for one, other in itertools.product(activity.uses, rival.uses):
                self._compare(one, other)
            if rival.device is not activity.device:
                self.require(not rival.lines & activity.lines, "two devices write one cache line")

    def ended(self, activity):
        self._flying.remove(activity)
        activity.rivals = []

    def copies_in_flight(self):
        return [activity.host for activity in self._flying.copy()]

    @property
    def idle(self):
        return not self._flying

    def _compare(self, one, other):
        if one.meets(other) and (one.writes or other.writes):
            if one.serial == other.serial:
                self.violations.append("an object is changed while another queue uses it")
            elif one.family in (one.serial, other.serial):
                self.violations.append("a buffer and its sub-buffer are used with a writer")
            else:
                self.violations.append("overlapping sub-buffers are used with a writer")
