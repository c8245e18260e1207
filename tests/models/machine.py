"""A modelled machine, put in the real drivers' place for the length of a `with` block."""

import collections
import contextlib
import copy
import functools
import tempfile
import threading
import time
import weakref

import numpy as np
import pyopencl as cl
import pytest

import yokecl as yk
from tests.models import memory, programs, queues, transfers
from tests.models.audit import Auditor
from tests.models.backend import backend
from tests.models.clock import Clock
from tests.models.faults import Faults
from yokecl import workers
from yokecl.driver import api, builds, context, discovery, host, wraps
from yokecl.runtime import execution, recovery, round, tuner

_DWELL = 0.001
"""Real seconds that a kernel stays in flight, which lets other threads' commands overlap it."""


class Machine:
    """While it is entered, `yk.devices()` lists its devices. Leaving asserts that no rule broke."""

    def __init__(self, *platforms):
        self.platforms = platforms
        self.models = [device for platform in platforms for device in platform.devices]
        self.audit, self.faults, self.lock = Auditor(), Faults(), threading.RLock()
        self.copied = collections.Counter()
        """Bytes that the driver moved: "hidden", or to and from "pinned" or "pageable" memory."""
        self.calls = collections.Counter()
        self.clock = None
        self.during_kernel = lambda device: time.sleep(_DWELL)
        """Called after a kernel has read its memory and before its writes land."""
        self.interrupted = False
        self._watched = {}
        self._exits = contextlib.ExitStack()

    @property
    def troubled(self):
        """Whether yokecl has had a reason to give up work."""
        return bool(self.faults.struck) or self.interrupted

    def entry_points(self):
        """By its name in `api`, each call's model."""
        real = backend().context
        points = {
            "get_platforms": lambda: list(self.platforms),
            "Context": functools.partial(queues.Context, self),
            "CommandQueue": queues.CommandQueue,
            "Program": programs.Program,
            "Kernel": programs.Kernel,
            "Buffer": memory.Buffer,
            "create_image": memory.Image,
            "import_memory": memory.import_memory,
            "image_formats": lambda _, *kind: cl.get_supported_image_formats(real, *kind),
            "Sampler": lambda _, *modes: cl.Sampler(real, *modes),
            "launch": programs.launch,
            "launch_unlocked": programs.launch,
            "map_buffer": transfers.map_buffer,
        }
        for what in ("buffer", "rect", "image"):
            move = getattr(transfers, f"copy_{what}")
            points[f"read_{what}"] = functools.partial(move, False)
            points[f"write_{what}"] = functools.partial(move, True)
        return points

    def wrapped(self):
        """The live objects that lie on host memory."""
        return memory.wrapped(self.audit)

    def while_running(self, device, seconds):
        if self.clock is not None:
            self.clock.run(device, seconds)
        self.during_kernel(device)

    def keep_time(self):
        """From now on, yokecl measures slabs by the devices' `seconds_per_item`."""
        self.clock = Clock(self.models)
        for module in (execution, recovery, round):
            self._patch.setattr(module, "time", self.clock)

    def __enter__(self):
        settle()
        backend()  # It has to find the real runtime before that is hidden.
        patch = self._patch = self._exits.enter_context(pytest.MonkeyPatch.context())
        for name, model in self.entry_points().items():
            patch.setattr(api, name, model)
        patch.setattr(host, "address_of", functools.partial(self._watch, host.address_of))
        patch.setenv("YOKECL_CACHE_DIR", self._exits.enter_context(tempfile.TemporaryDirectory()))
        patch.delenv("YOKECL_DEVICES", raising=False)
        for module, name in _PROCESS_STATE:
            emptied = copy.copy(getattr(module, name))
            emptied.clear()
            patch.setattr(module, name, emptied)
        try:
            with self.audit.apart():  # The probe has to break rules to see what a driver does.
                yk.survey()
        except BaseException:
            self._exits.close()
            raise
        self.copied.clear()
        self.calls.clear()
        self.faults.chances.clear()
        return self

    def __exit__(self, kind, error, traceback):
        settle()
        self._exits.close()
        self._watched.clear()
        assert not self.audit.violations, collections.Counter(self.audit.violations)
        assert kind is not None or self.audit.idle, "commands are still in flight"

    def _watch(self, address_of, array):
        """`address_of`, which also arranges to hear when the array's memory is freed."""
        owner = host.root(array)
        if isinstance(owner, np.ndarray) and id(owner) not in self._watched:
            freed = functools.partial(self._freed, id(owner), owner.ctypes.data, owner.nbytes)
            self._watched[id(owner)] = weakref.ref(owner, freed)
        return address_of(array)

    def _freed(self, key, address, size, _):
        self._watched.pop(key, None)
        # A buffer's aligned ends may reach into a neighbour that no kernel touches.
        extents = [each.extent for each in self.wrapped()]
        inner = [(start + host.PAGE, stop - host.PAGE) for start, stop in extents]
        for start, stop in inner:
            apart = max(start, address) >= min(stop, address + size)
            self.audit.require(apart, "a buffer outlives its memory")
        for start, stop in self.audit.copies_in_flight():
            inside = address <= start < stop <= address + size
            self.audit.require(not inside, "a copy outlives its memory")


_PROCESS_STATE = (
    (discovery, "_listings"),
    (context, "_contexts"),
    (builds, "_builds"),
    (builds, "_recent"),
    (wraps, "_live"),
    (tuner, "_experiences"),
)


def settle():
    """Wait until yokecl's threads, which may be compiling in the background, are idle."""
    while workers._busy:
        time.sleep(0.001)
