"""A kernel that is compiled for a device, and its enqueues."""

import collections
import contextlib
import functools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from yokecl import cache
from yokecl.driver import api, binaries
from yokecl.driver.context import Context
from yokecl.driver.device import Device
from yokecl.errors import BuildError, DeviceError

type Sizes = tuple[int, ...]
type _LaunchEvents = dict[tuple[Any, tuple[Any, ...]], api.Event]
"""By queue and kind of launch, the latest launch."""

_MAX_ALTERNATE_KERNELS = 16
_POCL_SMALL_GRID = 65535
_NARROW_OFFSET = 1 << 30
_FAR_IDS = """
size_t yokecl_far(uint d) {{ return d == 0 ? {}UL : d == 1 ? {}UL : d == 2 ? {}UL : 0; }}
size_t yokecl_far_id(uint d) {{ return get_global_id(d) + yokecl_far(d); }}
size_t yokecl_far_offset(uint d) {{ return get_global_offset(d) + yokecl_far(d); }}
#define get_global_id yokecl_far_id
#define get_global_offset yokecl_far_offset
"""


def _create_kernel(program: Any, entry: str) -> Any:
    try:
        return api.Kernel(program, entry)
    except api.Error as error:
        if error.code != cl.status_code.INVALID_KERNEL_NAME:
            raise
    return api.Kernel(program, f"_cl_{entry}")  # PoCL renames one that is named like a built-in.


class Build:
    """One kernel, compiled for one device. Safe to use from several threads."""

    hidden_compiles = 0
    """Counts the enqueues in which a driver may have compiled, so that their times are ignored."""

    def __init__(
        self,
        context: Context,
        device: Device,
        text: str,
        entry: str,
        options: tuple[str, ...],
        name: str,
        shared_program: Any = None,
    ) -> None:
        """`shared_program` is `text` already built, for kernels that must share one program."""
        self._shared_program = shared_program
        self.context, self._device = context, device
        self._recipe = text, entry, options, name
        self._unlocked, self._narrow = device.runs_in_enqueue, device.has_narrow_offsets
        self._events_by_copy: list[_LaunchEvents] | None = (
            [{}, {}] if device.confuses_launch_kinds else None
        )
        self._lock = threading.Lock()  # A kernel object has one set of arguments.
        self._compiled_forms: set[object] | None = set() if device.compiles_per_local_size else None
        self._alternate_kernels: dict[str, Any] = {}
        self._kernel = self._compile("")
        query_info = functools.partial(self._kernel.get_work_group_info, device=device.cl)
        self.group_limit: int = query_info(param=cl.kernel_work_group_info.WORK_GROUP_SIZE)
        self.local_bytes: int = query_info(param=cl.kernel_work_group_info.LOCAL_MEM_SIZE)

    def enqueue(
        self,
        queue: Any,
        arguments: Sequence[Any],
        size: Sizes,
        local: Sizes | None,
        offset: Sizes,
        last_arguments: Sequence[bytes] = (),
    ) -> api.Event:
        """Start the work-items of one box. Values among the arguments are given as bytes."""
        with self._lock:
            kernel, events = self._kernel, None
            if self._events_by_copy is not None:
                kind = (local, any(offset), max(size))
                copy = self._select_copy(self._events_by_copy, queue, kind)
                kernel = self._compile_alternate("// The second copy.") if copy else kernel
                events = self._events_by_copy[copy]
            elif self._narrow and max(offset) >= _NARROW_OFFSET:
                far = [each - each % _NARROW_OFFSET for each in offset]
                kernel = self._compile_alternate(_FAR_IDS.format(*far, 0, 0))
                offset = tuple(each % _NARROW_OFFSET for each in offset)
            if self._compiled_forms is not None:
                form = (id(kernel), local, any(offset), max(size) < _POCL_SMALL_GRID)
                if form not in self._compiled_forms:
                    self._compiled_forms.add(form)
                    Build.hidden_compiles += 1
            for position, argument in enumerate([*arguments, *last_arguments]):
                if type(argument) is bytes:
                    kernel._set_arg_buf(position, argument)
                else:
                    kernel.set_arg(position, argument)
            launch = api.launch_unlocked if self._unlocked else api.launch
            event = launch(queue, kernel, size, local, offset)
            if events is not None:
                events[queue, kind] = event
            return event

    @staticmethod
    def _select_copy(events_by_copy: list[_LaunchEvents], queue: Any, kind: tuple[Any, ...]) -> int:
        """A copy of the kernel that no other queue runs with this local size as another kind."""
        conflicts: list[api.Event] = []
        for copy, events in enumerate(events_by_copy):
            conflicts = []
            for key in [each for each in events if each != (queue, kind)]:
                if events[key].command_execution_status <= 0:
                    del events[key]
                elif key[0] is not queue and key[1][0] == kind[0] and key[1] != kind:
                    conflicts.append(events[key])
            if not conflicts:
                return copy
        for event in conflicts:  # They keep the device busy, so waiting loses nothing.
            with contextlib.suppress(api.Error):
                event.wait()
        return len(events_by_copy) - 1

    def _compile_alternate(self, prologue: str) -> Any:
        """The kernel compiled again behind other text, for launches that a driver gets wrong."""
        if prologue not in self._alternate_kernels:
            if len(self._alternate_kernels) >= _MAX_ALTERNATE_KERNELS:
                self._alternate_kernels.clear()
            self._alternate_kernels[prologue] = self._compile(f"{prologue}\n#line 1\n")
        return self._alternate_kernels[prologue]

    def _compile(self, prologue: str) -> Any:
        text, entry, options, name = self._recipe
        if self._shared_program is not None:
            if prologue:
                raise DeviceError(
                    f"{self._device} needs a second build of {entry} for this launch, which would"
                    " not share the program's `global` variables"
                )
            with self.context.guard:
                return _create_kernel(self._shared_program, entry)
        options += ("-w",)  # Some drivers print a count of warnings, even about our own edits.
        if (
            self._events_by_copy is not None
        ):  # PoCL knows code by its hash, across devices and programs.
            options += (f"-DYOKECL_BUILD=x{cache.digest((self._device.index, prologue, text))}",)
        with self.context.guard:
            program = binaries.load_or_compile(
                self.context.cl, self._device, prologue + text, options, name
            )
            return _create_kernel(program, entry)


class SharedProgram:
    """One build of a whole text, so that its kernels share its `global` variables."""

    def __init__(self, text: str, options: tuple[str, ...], name: str) -> None:
        self._text, self._options, self._name = text, options, name
        self._lock = threading.Lock()
        self._context: Context | None = None
        self._program: Any = None
        self._builds: dict[str, Build] = {}

    def build_kernel(self, context: Context, device: Device, entry: str) -> Build:
        """The kernel `entry`. Every call must pass the same `device`."""
        with self._lock:
            if self._context is None:
                with context.guard:
                    self._program = binaries.load_or_compile(
                        context.cl, device, self._text, (*self._options, "-w"), self._name
                    )
                self._context = context
            if context is not self._context:
                raise BuildError(
                    f"the `global` variables of {self._name} were lost when a command failed on"
                    f" {device}; make a new Program"
                )
            if entry not in self._builds:
                self._builds[entry] = Build(
                    context, device, self._text, entry, self._options, self._name, self._program
                )
            return self._builds[entry]


_lock = threading.Lock()
_builds: weakref.WeakValueDictionary[tuple[Any, ...], Build] = weakref.WeakValueDictionary()
_compiling: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()
_recent: collections.deque[Build] = collections.deque(maxlen=64)


def build(
    context: Context, device: Device, text: str, entry: str, options: tuple[str, ...], name: str
) -> Build:
    """The one `Build` of this text, shared by programs and by variants of a device."""
    key = (context, device.index, text, entry, options)
    with _lock:
        compile_lock = _compiling.setdefault(key, threading.Lock())
    with compile_lock:
        found = _builds.get(key)
        if found is None:
            found = _builds[key] = Build(context, device, text, entry, options, name)
            with _lock:
                for each in [each for each in _recent if not each.context.alive]:
                    _recent.remove(each)
                _recent.append(found)
        return found
