"""Modelled contexts, queues and events.

Commands are as late as the specification allows. Nothing starts before a flush, and what a command
writes lands only when the host waits for it.
"""

import collections
import threading
import time
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from tests.models.audit import Activity
from yokecl.driver import api

_CODES = cl.status_code
_STATES = cl.command_execution_status


class Write(NamedTuple):
    target: np.ndarray
    values: np.ndarray
    where: np.ndarray | bool = True

    def land(self, whole):
        where = self.where
        if not whole:
            changed = (self.target != self.values) & where
            where = changed & (np.cumsum(changed).reshape(changed.shape) <= changed.sum() // 2)
        np.copyto(self.target, self.values, where=where)


class Context:
    dead = False

    def __init__(self, machine, devices):
        self.machine, self.devices = machine, list(devices)
        self.call("context")
        one = len({device.platform for device in devices}) == 1
        machine.audit.insist(one, "a context spans platforms", _CODES.INVALID_DEVICE)
        machine.audit.register(self)

    def call(self, kind, device=None):
        """Raise if a call of this kind is to fail."""
        if self.dead:
            raise api.failure(kind, _CODES.OUT_OF_RESOURCES)
        if fault := self.machine.faults.strike(kind, device or self.devices[0]):
            raise api.failure(kind, fault.code)


class Event:
    """A command. `work(activity)` reads its inputs and returns the `Write`s that it will make."""

    def __init__(self, queue, kind, memories, work, host, seconds):
        self.queue, self.kind, self.memories, self.work = queue, kind, memories, work
        self.seconds = seconds
        self.activity = Activity(queue.serial, queue.device, [m.use for m in memories], host)
        self.status, self.writes = _STATES.QUEUED, None
        self.ticks = dict.fromkeys(("QUEUED", "SUBMIT", "START", "END"), time.perf_counter_ns())
        queue.audit.register(self)

    @property
    def command_execution_status(self):
        if self.status == _STATES.QUEUED:
            self.queue.audit.require(False, "an event is polled before a flush")
        self.queue.complete(self)
        return self.status

    def wait(self):
        self.queue.complete(self)
        if self.status < 0:
            raise api.failure("clWaitForEvents", _CODES.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)
        self.queue.context.call("wait", self.queue.device)

    def get_profiling_info(self, stage):
        timed = self.queue.properties & cl.command_queue_properties.PROFILING_ENABLE
        self.queue.audit.insist(timed and self.status <= 0, "there is no profiling information")
        return self.ticks[cl.profiling_info.to_string(stage)]


class CommandQueue:
    def __init__(self, context, device, properties=0):
        context.call("queue", device)
        self.context, self.device, self.properties = context, device, properties
        self.machine, self.audit = context.machine, context.machine.audit
        self.audit.insist(device in context.devices, "a queue's device is not in its context")
        self.serial = self.audit.register(self)
        self._pending = collections.deque()
        self._turn = threading.Lock()

    def enqueue(self, kind, memories, work, host=(0, 0), seconds=0.0):
        for memory in memories:
            self.audit.insist(not memory.released, "a released object is used")
            self.audit.insist(memory.context is self.context, "an object is of another context")
            self.audit.insist(
                memory.origin % (self.device.mem_base_addr_align // 8) == 0,
                "a sub-buffer is misaligned",
                _CODES.MISALIGNED_SUB_BUFFER_OFFSET,
            )
            mappable = kind == "kernel" or not memory.imported
            self.audit.insist(mappable, "an early import cannot be mapped or copied")
            if memory.starved and self.device.lazy != "wait":
                raise api.failure(kind, _CODES.MEM_OBJECT_ALLOCATION_FAILURE)
        event = Event(self, kind, memories, work, host, seconds)
        with self.machine.lock:
            self.audit.enqueued(event.activity)
            self._pending.append(event)
        return event

    def unmap(self, mapping):
        self.context.call("map", self.device)

        def work(activity):
            mapping.close()
            if not (mapping.use.writes and mapping.memory.copied):
                return []
            self.machine.copied["hidden"] += mapping.inside.size
            return [Write(mapping.inside, mapping.outside.copy())]

        return self.enqueue("map", [mapping.memory], work)

    def flush(self):
        with self.machine.lock:
            for event in self._pending:
                event.status = min(event.status, _STATES.SUBMITTED)
            if self._pending and self._pending[0].writes is None:
                self._start(self._pending[0])

    def finish(self):
        for event in list(self._pending):
            self.complete(event)
        self.context.call("wait", self.device)

    def complete(self, event):
        with self._turn:
            while event.status > 0:
                self.flush()
                head = self._pending[0]
                if head.kind == "kernel":
                    self.machine.while_running(self.device, head.seconds)
                with self.machine.lock:
                    self._end(head)

    def _start(self, event):
        event.ticks["SUBMIT"] = event.ticks["START"] = time.perf_counter_ns()
        event.status, event.writes = _STATES.RUNNING, []
        if self.context.dead or any(memory.starved for memory in event.memories):
            return
        event.writes = event.work(event.activity)
        self.audit.started(event.activity)
        if event.kind != "map":
            for memory, use in zip(event.memories, event.activity.uses, strict=True):
                clash = any(use.meets(each) and (use.writes or each.writes) for each in memory.maps)
                self.audit.require(not clash, "a command uses a mapped object")

    def _end(self, event):
        fault = self.machine.faults.strike(event.kind, self.device) if event.kind != "map" else None
        status = fault.code if fault else _STATES.COMPLETE
        if self.context.dead:
            status = _CODES.OUT_OF_RESOURCES
        elif any(memory.starved for memory in event.memories):
            status = _CODES.MEM_OBJECT_ALLOCATION_FAILURE
        for write in event.writes:
            write.land(whole=status == _STATES.COMPLETE)
        self._retire(status)
        if fault and fault.aftermath == "context":
            self.context.dead = True
        while fault and fault.aftermath == "queue" and self._pending:
            self._retire(_CODES.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)

    def _retire(self, status):
        event = self._pending.popleft()
        self.audit.ended(event.activity)
        event.ticks["END"] = time.perf_counter_ns()
        event.status, event.memories, event.work, event.writes = status, None, None, None
