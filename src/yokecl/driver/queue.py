"""One in-order queue and its copies: the staged transfer.

A discrete GPU copies pinned memory several times faster than ordinary memory, so ordinary memory
passes through a pinned block. Downloads reuse the block that the uploads came through, which
keeps it in the CPU's cache; the queue's order makes that safe.

Other threads only copy in host memory. If they also called the driver, NVIDIA's would serve them in
turn, at half the speed.
"""

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl

from yokecl import workers
from yokecl.compiler.results import Run
from yokecl.driver import api, host, runs
from yokecl.driver.context import Context
from yokecl.driver.device import Device
from yokecl.driver.times import Command, Span

BLOCK = 8 << 20
"""Bytes in a pinned block. Below 4 MiB, the cost per call dominates."""
SMALL = 64 << 10
"""Below this many bytes, what counts is the number of commands, not how the bytes move."""
DIRECT = 32 << 20
"""A launch that copies less is fastest with plain copies, one after the other, from any memory."""
THREADS = max(workers.CORES // 2, 1)
"""Share a host copy that has the machine to itself."""
_NARROW = 512
"""Rectangular copies crawl when rows are narrower and closer than this: whole rows go faster."""


class Queue:
    """Commands are enqueued without waiting; `wait` completes them. One thread owns a queue."""

    def __init__(self, context: Context, device: Device, timed: bool) -> None:
        self.context, self.device = context, device
        properties = cl.command_queue_properties.PROFILING_ENABLE if timed else 0
        self.cl = api.CommandQueue(context.cl, device.cl, properties)
        self.timed = timed
        self.spans: list[Span | Command] = []
        self.copied = 0
        """Bytes copied: between the host and the device, and to or from the pinned block."""
        self.exposed = False
        """Whether a command that can change the user's memory has been enqueued."""
        self._discrete = device.discrete
        # PyOpenCL's transfer events wait, holding the interpreter lock, if dropped unfinished.
        self.events: list[api.Event] = []
        self._notes: list[Command] = []
        self._takeoffs: list[runs.Copy] = []
        self._held: list[tuple[Any, ...]] = []
        """Uploads that wait for their `_takeoffs`."""
        self._landings: list[runs.Copy] = []
        self._block: host.Pages | None = None
        self._uploaded = self._downloaded = 0

    @staticmethod
    def open(context: Context, device: Device, timed: bool) -> "Queue":
        """An idle queue of the device, or a new one."""
        try:
            queue: Queue = context.idle_queues[device.index, timed].pop()
        except LookupError:
            with context.guard:
                return Queue(context, device, timed)
        return queue

    def close(self) -> None:
        """Leave the queue, which must have nothing in flight, for the next user."""
        self.copied = 0
        if self._block is not None:
            self.context.pinned.give(self._block)
            self._block = None
        if self.context.alive:
            self.context.idle_queues.setdefault((self.device.index, self.timed), []).append(self)

    def enqueue(self, kind: str, nbytes: int, call: Callable[..., api.Event], *args: Any) -> None:
        """Make one driver call on this queue, and keep its event."""
        if self.timed:
            moment = time.perf_counter()
            self.events.append(call(self.cl, *args))
            self._notes.append(Command(self.events[-1], kind, nbytes, moment))
        else:
            self.events.append(call(self.cl, *args))
        self.copied += nbytes

    def upload(self, buffer: api.Memory, base: int, address: int, run: Run, direct: bool) -> None:
        """Copy a run of the host block at `address` to a buffer that begins at its byte `base`.

        It is enqueued by `send` at the latest. A `direct` copy needs no pinned block.
        """
        if run.count > 1 and run.stride < _NARROW:
            run = Run(run.start, run.stop - run.start)
        start, size, pitch, count = run
        at, source, nbytes = start - base, address + start, size * count
        if self._discrete and not direct and nbytes >= SMALL:
            if self._uploaded + nbytes > BLOCK:
                self._relay(buffer, at, source, run._replace(start=0), upward=True)
                return
            room = self._room(self._uploaded)
            self._uploaded += nbytes
            self._takeoffs.append(runs.ends(room, source, run))
            self._held += runs.commands(True, buffer, at, room, run, size)
            return
        for command in runs.commands(True, buffer, at, source, run, pitch):
            self.enqueue(*command)

    def download(self, buffer: api.Memory, base: int, address: int, run: Run, direct: bool) -> None:
        """The reverse of `upload`. No host byte outside the run is written."""
        start, size, stride, count = run
        at, target, nbytes = start - base, address + start, size * count
        if count > 1 and stride < _NARROW:
            scratch = np.empty(run.stop - start, np.uint8)
            self.enqueue(
                "download", scratch.nbytes, api.read_buffer, buffer, scratch, at, None, False
            )
            picked = np.ndarray((count, size), np.uint8, scratch, 0, (stride, 1))
            self._landings.append((host.rows(target, size, stride, count), picked))
            return
        if self._discrete and not direct and nbytes >= SMALL:
            if self._downloaded + nbytes > BLOCK:
                self._relay(buffer, at, target, Run(0, size, stride, count), upward=False)
                return
            room = self._room(self._downloaded)
            self._downloaded += nbytes
            self._landings.append(runs.ends(room, target, run)[::-1])
            for command in runs.commands(False, buffer, at, room, run, size):
                self.enqueue(*command)
            return
        for command in runs.commands(False, buffer, at, target, run, stride):
            self.enqueue(*command)
            self.exposed = True

    def read(self, buffer: api.Memory, memory: memoryview, at: int, last: bool) -> None:
        """Download straight to host memory. The `last` command may wait for all before it."""
        if last and not self.timed:  # On NVIDIA, that takes a quarter less for a small launch.
            api.read_buffer(self.cl, buffer, memory, at, self.events, True)
            self.events.clear()
            self.copied += len(memory)
        else:
            self.enqueue("download", len(memory), api.read_buffer, buffer, memory, at, None, False)

    def publish(self, buffer: api.Memory, start: int, stop: int, whole: bool) -> None:
        """Enqueue `publish` for a buffer, or a sub-buffer, on these host addresses."""
        self.enqueue("sync", 0, publish, buffer, host.view(start, stop - start), whole)

    def send(self, threads: int) -> workers.Turn:
        """Fill the pinned block, on so many threads, and enqueue the uploads from it."""
        if self._held:
            yield self._jobs(self._takeoffs, threads)
            for command in self._held:
                self.enqueue(*command)
            self._held.clear()

    def settle(self, threads: int, nap: float = 0.0) -> workers.Turn:
        """Complete all that was asked for. With `nap`, sleep between looks in place of spinning."""
        yield from self.send(threads)
        if self.events:
            if self._discrete or nap:
                self.cl.flush()
            yield functools.partial(api.over, self.events[-1])
            while nap and self.events[-1].command_execution_status > 0:
                time.sleep(nap)
            self.complete()
        if self._landings:
            self.exposed = True
            yield self._jobs(self._landings, threads)
        self._uploaded = self._downloaded = 0

    def complete(self) -> None:
        """Wait for the commands that are enqueued."""
        self._complete(self.events)
        self.events.clear()
        if self._notes:
            # An event may keep its memory objects alive, and those on host memory must not last.
            self.spans += self._notes if self._discrete else map(Command.span, self._notes)
            self._notes.clear()

    def wait(self) -> None:
        """`settle`, with nothing else to do meanwhile."""
        workers.interleave([self.settle(THREADS)])

    def abandon(self) -> None:
        """Give up on what is enqueued, once it can no longer touch memory."""
        api.drain(self.cl, self.events)
        for each in (self.events, self._notes, self._takeoffs, self._held, self._landings):
            each.clear()
        self._uploaded = self._downloaded = 0

    def _complete(self, events: list[api.Event]) -> None:
        try:
            api.wait(events)
        except api.Error as error:
            if error.routine == api.A_COMMAND:
                self.context.retire()
            raise

    def _room(self, offset: int) -> int:
        if self._block is None:
            self._block = self.context.pinned.take(BLOCK)
        return self._block.address + offset

    def _jobs(self, copies: list[runs.Copy], threads: int) -> list[workers.Job]:
        """Takes the copies out of their list, and shares them among at most so many threads."""
        parts = [part for each in copies for part in host.parts(*each, threads)]
        self.copied += sum(target.nbytes for target, _ in parts)
        copies.clear()
        threads = min(threads, sum(target.nbytes >= SMALL for target, _ in parts)) or 1
        return [functools.partial(self._copy, parts[at::threads]) for at in range(threads)]

    def _copy(self, parts: list[runs.Copy]) -> None:
        for target, source in parts:
            began = time.perf_counter()
            np.copyto(target, source)
            if self.timed:
                moments = began, began, began, time.perf_counter()
                self.spans.append(Span("staging", target.nbytes, *moments))

    def _relay(self, buffer: api.Memory, at: int, address: int, run: Run, *, upward: bool) -> None:
        """A copy too large for one block passes through several at once.

        All are enqueued here, because a buffer may be changed through one queue at a time.
        """
        if not upward:
            self.wait()
            self.exposed = True
        pieces = runs.pieces(run, BLOCK)
        blocks: list[host.Pages] = []

        def relay(room: int) -> workers.Turn:
            while pieces:
                piece = pieces.pop()
                ends = runs.ends(room, address + piece.start, piece)
                if upward:
                    yield self._jobs([ends], 1)
                first = len(self.events)
                for each in runs.commands(
                    upward, buffer, at + piece.start, room, piece, piece.size
                ):
                    self.enqueue(*each)
                events = self.events[first:]
                self.cl.flush()
                yield functools.partial(api.over, events[-1])
                self._complete(events)
                if not upward:
                    yield self._jobs([ends[::-1]], 1)

        try:
            while len(blocks) < min(len(pieces), 2 * THREADS + 1, 16):
                blocks.append(self.context.pinned.take(BLOCK))
            workers.interleave([relay(block.address) for block in blocks])
        except BaseException:
            self.abandon()
            raise
        finally:
            for block in blocks:
                self.context.pinned.give(block)


def publish(queue: Any, buffer: api.Memory, own: memoryview, whole: bool = True) -> api.Event:
    """Make a kernel's writes to a USE_HOST_PTR buffer current at its `own` host addresses.

    Finishing the kernel does not promise that. A map does, and so does reading a whole buffer to
    its own address, which takes one command in place of two.
    """
    size = len(own)
    if whole and size < SMALL:
        return api.read_buffer(queue, buffer, own, 0, None, False)
    mapped, event = api.map_buffer(
        queue, buffer, api.MAP_READ, 0, size, np.uint8, is_blocking=False
    )
    return mapped.base.release(queue, [event])
