"""The shared transfer: memory objects that lie on host memory.

Commands on two host-pointer objects that overlap are undefined, even across contexts and even if
both only read. So every such object of the process is made here, and an overlap is refused.
"""

import threading
import weakref
from collections.abc import Callable

from yokecl.driver import api, host
from yokecl.driver.context import Context
from yokecl.driver.device import Device

_live: list[weakref.ref["Wrap"]] = []
"""Weak, so that a wrap whose release an interrupt cut short ends with its last user."""
_lock = threading.Lock()


class Wrap:
    """A live memory object on the host bytes from `start` to `stop`."""

    __slots__ = ("__weakref__", "context", "memory", "start", "stop", "users", "write")

    def __init__(self, context: Context, start: int, stop: int, write: bool) -> None:
        self.context, self.start, self.stop, self.write = context, start, stop, write
        self.memory: api.Memory = None
        self.users = 1

    def release(self) -> None:
        """Give up one use. No command of that user may be in flight."""
        with _lock:
            self.users -= 1
            if not self.users:
                _live.remove(weakref.ref(self))
                self.memory.release()  # Not left to the last reference, which a traceback may hold.
                self.memory = None


def acquire(request: Wrap, make: Callable[..., api.Memory], *args: object) -> Wrap | None:
    """`request` brought to life by `make`, a live read-only object that serves as well, or None."""
    start, stop = request.start, request.stop
    with _lock:
        for entry in _live.copy():
            other = entry()
            if other is None:
                _live.remove(entry)
            elif other.start < stop and start < other.stop:
                if (
                    not (other.write or request.write)
                    and other.context is request.context
                    and other.start <= start
                    and stop <= other.stop
                ):
                    other.users += 1
                    return other
                return None
        request.memory = make(*args)
        _live.append(weakref.ref(request))
        return request


def wrap_buffer(
    context: Context,
    device: Device,
    start: int,
    stop: int,
    write: bool,
    memory: memoryview | None = None,
) -> Wrap | None:
    """A buffer on an aligned host range, or None if the range has to be staged."""
    flags = api.READ_WRITE if write else api.READ_ONLY
    request = Wrap(context, start, stop, write)
    if not device.sharing.imports:
        memory = memory or host.view(start, stop - start)
        return acquire(request, api.Buffer, context.cl, flags | api.USE_HOST_PTR, 0, memory)
    try:
        return acquire(request, api.import_memory, context.cl, flags, start, stop - start)
    except api.Error:  # The import never copies: it fails for pages that it cannot map or pin.
        return None
