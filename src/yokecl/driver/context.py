"""Contexts and the memory that belongs to them.

Devices of one platform that work in host memory share a context, so that they can share buffers.
Every other device has its own, which confines the damage when a command fails.
"""

import contextlib
import sys
import threading
from typing import Any

import numpy as np

from yokecl.driver import api, host
from yokecl.driver.device import Device
from yokecl.driver.pool import Pool
from yokecl.driver.signals import create_context

_PINNED_RETAINED = 384 << 20
_DEVICE_RETAINED = 2 << 30
_UNIFIED_RETAINED = 128 << 20

_contexts: dict[tuple[Any, ...], "Context"] = {}
_lock = threading.Lock()
_simulator_lock = threading.RLock()


class Context:
    """An OpenCL context with its pools."""

    def __init__(self, device: Device) -> None:
        self.cl = create_context(device.siblings)
        self.alive = True
        self.guard: contextlib.AbstractContextManager[Any] = (
            _simulator_lock if device.simulated else contextlib.nullcontext()
        )
        """Held around every use of the context's queues."""
        self.pinned: Pool[host.Pages] = Pool(
            self._pin, retain=_PINNED_RETAINED, limit=sys.maxsize, largest=device.max_allocation
        )
        self.idle_queues: dict[tuple[int, bool], list[Any]] = {}
        self._device = device
        self._pools: dict[int, Pool[api.Memory]] = {}

    def buffers(self, device: Device) -> Pool[api.Memory]:
        """The device's own memory, within its `memory_limit`."""
        limit = device.memory_limit
        if limit not in self._pools:
            # On a CPU or an integrated GPU, ALLOC_HOST_PTR is what can be mapped without a copy.
            flags = api.READ_WRITE | (0 if device.discrete else api.ALLOC_HOST_PTR)
            retain = _DEVICE_RETAINED if device.discrete else _UNIFIED_RETAINED
            pool = Pool(
                lambda size: api.Buffer(self.cl, flags, size),
                retain=min(retain, device.global_memory // 8),
                limit=limit,
                largest=device.max_allocation,
            )
            self._pools.setdefault(limit, pool)
        return self._pools[limit]

    def trim(self) -> None:
        """Free all idle memory."""
        for pool in (self.pinned, *self._pools.values()):
            pool.trim()

    def retire(self) -> None:
        """After a failed command the context may be unusable, so later launches get a new one."""
        with _lock:
            if self.alive:
                self.alive = False
                del _contexts[self._device.siblings]
        self.idle_queues.clear()
        self.trim()

    def _pin(self, size: int) -> host.Pages:
        # No kernel ever sees this buffer: it stays mapped, and is only the host end of copies.
        size += -size % host.PAGE
        buffer = api.Buffer(self.cl, api.READ_WRITE | api.ALLOC_HOST_PTR, size)
        queue = api.CommandQueue(self.cl, self._device.cl)
        mapped, _ = api.map_buffer(queue, buffer, api.MAP_READ | api.MAP_WRITE, 0, size, np.uint8)
        return host.Pages(host.address_of(mapped), size, mapped, self)


def context_of(device: Device) -> Context:
    """The device's current context."""
    api.check_process()
    with _lock:
        if device.siblings not in _contexts:
            _contexts[device.siblings] = Context(device)
        return _contexts[device.siblings]
