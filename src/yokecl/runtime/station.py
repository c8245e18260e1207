"""Runs slabs on one device: places each block, launches, and brings the results home."""

import contextlib
import threading
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from yokecl import workers
from yokecl.compiler.results import Box
from yokecl.driver import api, host, images, wraps
from yokecl.driver.queue import THREADS, Queue
from yokecl.planning import claims, regions
from yokecl.planning.layout import Need, Needs, Role
from yokecl.planning.tuning import Choice
from yokecl.runtime.binding import Call
from yokecl.runtime.seat import Placed, Seat

type Undo = list[tuple[Callable[[Any], object], Any]]

_WORTH_A_WAIT = 1 << 20
_NO_LOCK = contextlib.nullcontext()


class Parent(NamedTuple):
    """A written buffer that several shared devices use through sub-buffers."""

    memory: api.Memory
    address: int
    wrapped: bool
    """It lies on the user's memory, where results have to be published."""


class Failure(Exception):
    """A driver call failed while a slab ran."""

    def __init__(self, error: api.Error, spoiled: bool) -> None:
        self.error = error
        self.spoiled = spoiled
        """The slab may have changed something that it also reads, so it cannot be run again."""


class Station:
    """One seat at work on one call. Several lanes may run its slabs at once."""

    parents: dict[int, Parent] | None = None
    staged: Collection[int] = ()
    """Blocks that are staged although the device is shared."""
    landing: contextlib.AbstractContextManager[Any] | None = None
    """Held while copying back blocks whose parts interleave with other members'."""
    direct = False
    """Ordinary memory does not pass through pinned blocks."""
    nap = 0.0
    threads = THREADS
    """Share each of a slab's copies in host memory."""
    _lock: Any = None

    def __init__(self, seat: Seat, call: Call, choice: Choice, repeated: bool) -> None:
        self.seat, self.call = seat, call
        self.special, self._shape, self._repeated = choice.special, choice.shape, repeated
        self.held: Placed = {}
        """Blocks that stay in place for the whole launch."""
        self.undo: Undo = []

    def keep_fixed_blocks(self) -> None:
        """Upload what every slab reads once, not for each slab."""
        if self.seat.holds_fixed:
            self._lock = threading.Lock()

    def close(self) -> None:
        """Let go of what was held. No slab may be in flight."""
        self.held.clear()
        self.parents = None
        unwind(self.undo)

    def wrappable(
        self, block: int, need: Need, window: claims.Window, lasting: bool = False
    ) -> bool:
        """Whether a shared device can work on this part of a block where it lies.

        A `lasting` answer holds for any array at this address, whoever owns the bytes beside it.
        """
        operand, seat = self.call.blocks[block], self.seat
        if operand.address % seat.alignments[block] or block in self.staged or block in seat.forms:
            return False
        if not seat.rebased:
            return window.start == operand.address
        # Another processor that wrote back a line at an array's end would undo what the host
        # wrote to the rest of that line.
        inside = operand.low <= window.start <= window.stop <= operand.high
        if seat.coherent or inside or not need.writes:
            return True
        whole = operand.nbytes == operand.array.nbytes
        return whole and not lasting and host.owns_its_pages(operand.array)

    def misaligned(self) -> list[int]:
        """Blocks that even a shared device stages, slab by slab."""
        blocks, seat = self.call.blocks, self.seat
        return [
            b
            for b in seat.layout.sliding
            if blocks[b].address % seat.alignments[b] or b in seat.forms
        ]

    def copies_directly(self, block: int) -> bool:
        """Whether a staged block needs no pinned block on its way."""
        if self.direct or not self.seat.discrete:
            return True
        return host.pinned_for(self.call.blocks[block].array) is self.seat.context

    def window(self, block: int, need: Need, grain: int) -> claims.Window:
        """The aligned host range that holds a need."""
        address = self.call.blocks[block].address
        return claims.window(
            address + need.start, address + need.stop, bool(need.writes), block, grain
        )

    def run(
        self, queue: Queue, box: Box, needs: Needs, private: Placed | None = None
    ) -> workers.Turn:
        """Run the work-items of a box to the end, or raise `Failure` with nothing in flight."""
        seat = self.seat
        placed = {**self.held, **private} if private else self.held.copy()
        undo: Undo = []
        publish: list[tuple[Any, ...]] = []
        staged: list[tuple[int, Need]] = []
        launched = queue.exposed = False
        try:
            if seat.shared:
                self._wrap(queue, needs, placed, publish, undo)
            for block, need in enumerate(needs):
                if need is not None and block not in placed:
                    placed[block] = self._stage(queue, block, need, undo)
                    if need.writes:
                        staged.append((block, need))
            yield from queue.send(self.threads)
            arguments = seat.arguments(self.call.values, placed)
            status = seat.monitor and seat.monitor.attach(queue, arguments)
            steps = seat.variants.plan_steps(box, self.special, self._shape, self._repeated)
            for build, tiles in steps:
                for tile in tiles:
                    queue.enqueue("kernel", 0, build.enqueue, arguments, *tile)
                    launched = True
            if status:
                status.enqueue_read(queue)
            for make_current, *what in publish:
                make_current(queue, *what)
            if staged:
                yield from self._download(queue, staged, placed)
            yield from queue.settle(self.threads, self.nap)
            if seat.monitor and status and (violation := seat.monitor.collect(status)):
                self.call.violation = self.call.violation or violation
        except BaseException as error:
            queue.abandon()
            if not isinstance(error, api.Error):
                raise
            copied = dict(staged)
            spoiled = any(
                queue.exposed and overwrites_input(need)
                if block in copied
                else launched and need.rereads and block not in (private or ())
                for block, need in enumerate(needs)
                if need is not None
            )
            raise Failure(error, spoiled) from None
        finally:
            unwind(undo)

    def _wrap(
        self, queue: Queue, needs: Needs, placed: Placed, publish: list[Any], undo: Undo
    ) -> None:
        seat, blocks, parents = self.seat, self.call.blocks, self.parents
        windows = []
        for block, need in enumerate(needs):
            if need is not None and block not in placed:
                window = self.window(block, need, seat.grain)
                if (parents and block in parents) or self.wrappable(block, need, window):
                    windows.append(window)
        for start, stop, write, members in claims.joined(windows) if seat.rebased else windows:
            parent = parents.get(members[0]) if parents else None
            if parent is not None:
                memory = parent.memory.get_sub_region(start - parent.address, stop - start)
                undo.append((type(memory).release, memory))
                if write and parent.wrapped:
                    publish.append((Queue.publish, memory, start, stop, False))
            else:
                wrap = None
                if stop - start <= seat.device.max_allocation:
                    wrap = wraps.wrap_buffer(seat.context, seat.device, start, stop, write)
                if wrap is None or not (seat.rebased or wrap.start == start):
                    undo += [(wraps.Wrap.release, wrap)] if wrap else []
                    continue
                undo.append((wraps.Wrap.release, wrap))
                memory = wrap.memory
                if write and not seat.device.sharing.imports:  # The runtime keeps imports current.
                    publish.append((Queue.publish, memory, start, stop, True))
            if not seat.device.sharing.in_place:  # The probe saw the driver make these copies.
                queue.copied += (stop - start) * (1 + write)
            origin = start if parent or wrap is None else wrap.start
            for block in members:
                placed[block] = memory, origin - blocks[block].address

    def _stage(self, queue: Queue, block: int, need: Need, undo: Undo) -> tuple[api.Memory, Any]:
        layout = self.seat.layout
        if self._lock is None or layout.roles[block] is not Role.FIXED:
            return self._upload(queue, block, need, undo)
        with self._lock:
            if block not in self.held:
                whole = layout.totals[block]
                assert whole is not None
                place = self._upload(queue, block, whole, self.undo)
                queue.wait()
                self.held[block] = place
            return self.held[block]

    def _upload(self, queue: Queue, block: int, need: Need, undo: Undo) -> tuple[api.Memory, Any]:
        seat, operand = self.seat, self.call.blocks[block]
        if form := seat.forms.get(block):
            assert need.pixels is not None
            image = images.create(seat.context, form, need.pixels)
            undo.append((type(image).release, image))
            if need.uploads or _spills(need, seat.layout.size(block, need), operand.fresh):
                images.copy(queue, image, form, operand.address, need.pixels, upward=True)
            return image, need.pixels
        base = need.base
        buffer = seat.pool.take(need.stop - base)
        undo.append((seat.pool.give, buffer))
        for run in need.uploads:
            queue.upload(buffer, base, operand.address, run, self.copies_directly(block))
        return buffer, base

    def _download(
        self, queue: Queue, staged: list[tuple[int, Need]], placed: Placed
    ) -> workers.Turn:
        seat, landing = self.seat, self.landing
        # Until a launch has repeated its buffers may be new, and so may fail at their first use.
        wary = seat.layout.traffic > _WORTH_A_WAIT or not self._repeated
        if landing is not None or (wary and any(overwrites_input(need) for _, need in staged)):
            # If the kernel fails, the input is still there.
            yield from queue.settle(self.threads, self.nap)
        with landing or _NO_LOCK:
            for block, need in staged:
                operand, (memory, base) = self.call.blocks[block], placed[block]
                if block in seat.forms:
                    images.copy(
                        queue, memory, seat.forms[block], operand.address, base, upward=False
                    )
                    continue
                for run in need.writes:
                    queue.download(memory, base, operand.address, run, self.copies_directly(block))
            if landing is not None:
                queue.wait()


def unwind(undo: Undo) -> None:
    """Let go of what was taken, the latest first."""
    while undo:
        release, item = undo.pop()
        release(item)


def overwrites_input(need: Need) -> bool:
    """Whether a failed copy back could damage something that the slab had to upload."""
    return bool(need.uploads) and regions.may_overlap(need.uploads, need.writes)


def _spills(need: Need, box_bytes: int, fresh: bool) -> bool:
    """Whether copying an image's box back would also copy pixels that were not written."""
    return not fresh and regions.nbytes(need.writes) != box_bytes
