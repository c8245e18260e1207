"""The shortest path: a short call that repeats, with all that it needs worked out beforehand.

The smallest launch takes a driver some twenty microseconds, and binding and placing its arguments
would take three times as long.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

from yokecl.compiler.results import Sampling
from yokecl.driver import api, host, wraps
from yokecl.driver.queue import SMALL, Queue, publish
from yokecl.planning import claims, regions
from yokecl.planning.layout import Need
from yokecl.planning.schedule import LONGEST_SLAB
from yokecl.runtime import ordering, residence, timeline
from yokecl.runtime.binding import Call
from yokecl.runtime.execution import Executor, Short
from yokecl.runtime.paging import Pager
from yokecl.runtime.recovery import unfinished
from yokecl.runtime.report import Report, Share
from yokecl.runtime.seat import Placed
from yokecl.runtime.station import Station, Undo, overwrites_input, unwind
from yokecl.runtime.store import Copy, Store

type Meanwhile = Callable[[Queue, int], Iterator[None]]
"""Pauses a replay that has enqueued everything, given its queue and the number of its uploads."""

_now = time.perf_counter
_new = tuple.__new__


class Unsuited(Exception):
    """A call cannot be replayed."""


class Replay:
    """The driver calls of one launch. It holds addresses, but no array.

    What it writes orders its runs, so that they never use its buffers at the same time.
    """

    stale = False
    """It no longer applies."""

    def __init__(self, call: Call, executor: Executor, short: Short, recurs: bool) -> None:
        """If the call `recurs` on these very addresses, it is worth keeping small buffers for."""
        self._own: list[api.Memory] = []
        self._keeps_buffers = recurs
        self.executor, self.short, self.seat = executor, short, short.seat
        self.spans = executor.spans(call)
        seat, layout = short.seat, short.seat.layout
        needs = [need for need in layout.totals if need]
        if not _suits(call, short, needs):
            raise Unsuited
        written = zip(call.operands, executor.plan.written, strict=True)
        self._stores = [(each.position, write) for each, write in written if each.store]
        self._valued = [
            at for at, value in enumerate(call.values) if not isinstance(value, Sampling | None)
        ]
        self._kept: list[tuple[int, list[int], regions.Interval, list[Any], list[Any]]] = []
        self._windows: list[tuple[int, int, bool, list[int], memoryview]] = []
        self._borrowed: list[tuple[int, list[int]]] = []
        self._uploads: list[tuple[int, memoryview, int]] = []
        self._downloads: list[tuple[int, memoryview, int]] = []
        self._kernel_spoils = self._download_spoils = False
        """Whether running it again is ruled out once these are enqueued."""
        placed: Placed = {}
        plain, station = {}, executor.station(seat, call, short.choice)
        for block, (operand, need) in enumerate(zip(call.blocks, layout.totals, strict=True)):
            if need is None:
                continue
            if operand.store is not None and operand.store.keeps:
                self._keep(block, operand.position, need, placed)
            elif seat.shared:
                plain[block] = need
            else:
                self._stage(block, station, need, placed)
        self._wrap(plain, station, placed)
        self._arguments = seat.arguments(call.values, placed)
        choice = short.choice
        steps = seat.variants.plan_steps(layout.whole, choice.special, choice.shape, True)
        self._steps = [(build.enqueue, tile) for build, tiles in steps for tile in tiles]
        self._shares = executor.shares_of(seat, 0, 0.0)
        self._reason = executor.reason(self._shares)

    def _positions(self, *blocks: int) -> list[int]:
        return [at for block in blocks for at, _ in self.seat.layout.tenants[block]]

    def _keep(self, block: int, position: int, need: Need, placed: Placed) -> None:
        writes = [regions.hull(need.writes)] if need.writes else []
        ranges = (need.start, need.stop), residence.wanted([need]), writes
        self._kept.append((position, self._positions(block), *ranges))
        self._kernel_spoils |= need.rereads
        placed[block] = None, 0

    def _stage(self, block: int, station: Station, need: Need, placed: Placed) -> None:
        seat, operand, size = self.seat, station.call.blocks[block], need.stop - need.base
        # A buffer that fails at its first use must not be copied over an input.
        if not station.copies_directly(block) or (size >= SMALL and overwrites_input(need)):
            raise Unsuited
        positions = self._positions(block)
        if self._keeps_buffers and size < SMALL and seat.pool.kept < seat.limits.memory // 64:
            self._own.append(buffer := seat.pool.keep(size))
            placed[block] = buffer, need.base
        else:
            self._borrowed.append((size, positions))
            placed[block] = None, need.base
        for copies, runs in ((self._uploads, need.uploads), (self._downloads, need.writes)):
            for start, length, _, _ in runs:
                memory = host.view(operand.address + start, length)
                copies.append((positions[0], memory, start - need.base))
        self._download_spoils |= overwrites_input(need)

    def _wrap(self, needs: dict[int, Need], station: Station, placed: Placed) -> None:
        seat, call, windows = self.seat, station.call, []
        for block, need in needs.items():
            windows.append(window := station.window(block, need, seat.grain))
            plain = seat.device.sharing.in_place and not seat.device.sharing.imports
            if not (plain and station.wrappable(block, need, window, lasting=True)):
                raise Unsuited
            self._kernel_spoils |= need.rereads
        for start, stop, write, blocks in claims.joined(windows):
            memory = host.view(start, stop - start)
            self._windows.append((start, stop, write, self._positions(*blocks), memory))
            placed |= {block: (None, start - call.blocks[block].address) for block in blocks}

    def run(self, values: list[Any], began: float) -> Report | None:
        """Run it to the end. None means that it no longer applies, and has had no effect."""
        short, tuner, report = self.short, self.executor.tuner, None
        if not short.dealt and tuner.choose(short.members) == short.choice:
            ticket = ordering.Ticket(self.spans)
            try:
                ordering.wait_turn(ticket)
                for report in self.launch(values, began, None):  # noqa: B007
                    pass
                ordering.leave(ticket)
            except BaseException as error:
                ordering.leave(ticket, error)
                raise
        if report is None or report.seconds > 2 * LONGEST_SLAB:  # Ctrl-C needs it cut up again.
            self.stale = True
        if report is not None:
            tuner.record(short.choice, report.shares[short.seat.member].busy_seconds, None)
        return report

    def launch(
        self, values: list[Any], began: float, meanwhile: Meanwhile | None
    ) -> Iterator[Report | None]:
        """Ends with the report, or without if the call has to be run in the general way.

        Its turn must have come. `values` holds the bytes, array or store of each argument.
        """
        seat, start = self.seat, _now()
        if api.forked or not seat.context.alive:
            return
        arguments = self._arguments.copy()
        for at in self._valued:
            arguments[at] = values[at]
        undo: Undo = []
        queue, doubtful, written = None, False, []
        try:
            queue = Queue.open(seat.context, seat.device, timeline.recording())
            enqueue = queue.enqueue
            if self._stores and not self._place(queue, values, arguments, undo):
                return
            for low, high, write, positions, memory in self._windows:
                wrap = wraps.wrap_buffer(seat.context, seat.device, low, high, write, memory)
                if wrap is None:
                    return
                undo.append((wraps.Wrap.release, wrap))
                if wrap.start != low:
                    return
                for at in positions:
                    arguments[at] = wrap.memory
                if write:
                    written.append((wrap.memory, memory))
            for size, positions in self._borrowed:
                if (buffer := seat.pool.spare(size)) is None:
                    return
                undo.append((seat.pool.unkeep, buffer))
                for at in positions:
                    arguments[at] = buffer
            for at, memory, offset in self._uploads:
                size = len(memory)
                enqueue(
                    "upload", size, api.write_buffer, arguments[at], memory, offset, None, False
                )
            status = seat.monitor and seat.monitor.attach(queue, arguments)
            for launch, tile in self._steps:
                enqueue("kernel", 0, launch, arguments, *tile)
                doubtful = self._kernel_spoils
            if status:
                status.enqueue_read(queue)
            for buffer, memory in written:
                enqueue("sync", 0, publish, buffer, memory)
            last = self._downloads[-1] if self._downloads and meanwhile is None else None
            for download in self._downloads:
                at, memory, offset = download
                doubtful |= self._download_spoils
                queue.read(arguments[at], memory, offset, download is last)
            if meanwhile is not None:
                yield from meanwhile(queue, len(self._uploads))
            queue.complete()
            for position, _, _, _, writes in self._kept:
                if writes:
                    values[position].wrote(values[position].copies[seat.home], writes)
            copied = queue.copied
        except BaseException as error:
            if queue is not None:
                queue.abandon()
            failure = error
            if isinstance(error, api.Error):
                if not api.out_of_memory(error) or error.routine == api.A_COMMAND or doubtful:
                    seat.context.retire()
                if not doubtful:
                    return
                cause = f"{seat.device} failed while it changed its input: {error}"
                failure = unfinished(seat.name, seat.layout, cause, [], [seat.layout.all])
            self.spoil(values, failure)
            raise failure from None
        finally:
            if undo:
                unwind(undo)
            if queue is not None:
                if queue.timed:
                    timeline.collect(queue, seat.name, seat.label, 0)
                queue.close()
        if status and seat.monitor and (violation := seat.monitor.collect(status)):
            raise violation.make_error()
        end, shares = _now(), self._shares.copy()
        device, items, _, _, slabs, note = shares[seat.member]
        shares[seat.member] = _new(Share, (device, items, copied, end - start, slabs, note))
        yield _new(Report, (seat.name, end - began, tuple(shares), self._reason))

    def spoil(self, values: list[Any], cause: BaseException) -> None:
        """Mark the resident arrays that a failed run was to write."""
        for position, write in self._stores:
            if write:
                values[position].spoil(cause)

    def _place(self, queue: Queue, values: list[Any], arguments: list[Any], undo: Undo) -> bool:
        """Whether the resident arrays are fit for use, and now lie as the replay assumes."""
        for position, _ in self._stores:
            if values[position].spoiled_by or values[position].viewed():
                return False
        split, team = self.short.split, self.executor.plan.source.team_key
        for position, positions, window, wanted, _ in self._kept:
            store: Store = values[position]
            if split is not None and store.splits.setdefault(team, split) != split:
                return False
            copy, copied = store.place(self.seat, window, wanted)
            queue.copied += copied
            if copy is None:
                return False
            undo.append((Copy.release, copy))
            if copy.start:
                return False
            for at in positions:
                arguments[at] = copy.buffer
        return True

    def __del__(self) -> None:
        for buffer in vars(self).get("_own", ()):  # An interrupt may have cut `__init__`.
            self.seat.pool.unkeep(buffer)


def _suits(call: Call, short: Short, needs: list[Need]) -> bool:
    seat = short.seat
    return (
        not (seat.forms or seat.device.simulated)
        and not call.remapped
        and all(each.source is None for each in call.operands)
        and seat.rebased
        and (seat.shared or seat.limits.memory > 1024 * SMALL)
        and not Pager(call, seat.layout)
        and all(run.count == 1 for need in needs for run in need.uploads + need.writes)
        and any(need.writes for need in needs)
    )
