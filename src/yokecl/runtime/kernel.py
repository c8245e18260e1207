"""One kernel of a program: calling it, submitting it and explaining it."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from yokecl import caller
from yokecl.compiler.analysis import inference
from yokecl.compiler.results import Launch, Parameter
from yokecl.driver import api
from yokecl.driver.context import context_of
from yokecl.driver.device import Device
from yokecl.errors import ArgumentError, BoundsError, BuildError
from yokecl.runtime import ordering
from yokecl.runtime.binding import Binder, Call, Operand
from yokecl.runtime.execution import PROGRESS, Executor
from yokecl.runtime.explanation import Explanation
from yokecl.runtime.history import History
from yokecl.runtime.plan import Plan, check_call
from yokecl.runtime.recovery import Progress, annotate_interrupt
from yokecl.runtime.replays import Replays
from yokecl.runtime.report import Report, Share
from yokecl.runtime.resident import check_sound
from yokecl.runtime.stand_ins import StandIns

if TYPE_CHECKING:
    from yokecl.runtime.program import Program

type Size = int | Sequence[int]
type Sizes = tuple[Size, Size | None, Size | None, range | None]
"""A `Request` without its arguments."""

_REMEMBERED_PLANS = 64


class Request(NamedTuple):
    """A launch as the user asked for it."""

    size: Size
    args: Sequence[Any]
    local: Size | None
    offset: Size | None
    part: range | None


class Diversion(NamedTuple):
    """How a stream takes part in the launches of its step."""

    call: Callable[["Kernel", Sizes, Sequence[Any]], Report]
    started: Callable[[Call, Future[Report]], None]


DIVERT: ContextVar[Diversion | None] = ContextVar("divert", default=None)


class Kernel:
    """A kernel, bound to its program's team. Safe to call from several threads."""

    def __init__(self, program: "Program", name: str) -> None:
        self.name = name
        self.devices: tuple[Device, ...] = program.devices
        self.source = program.parsed
        self.signature = self.source.unit.signatures[name]
        self.parameters: tuple[Parameter, ...] = self.signature.parameters
        self.binder = Binder(self.signature, any(device.discrete for device in self.devices))
        self.footprint = functools.lru_cache(_REMEMBERED_PLANS)(
            functools.partial(inference.compute_footprint, self.source.unit.get_kernel(name))
        )
        self.history = functools.lru_cache(_REMEMBERED_PLANS)(lambda launch: History())
        self.replays = Replays(self.binder.packers)
        self._recipe = program.recipe
        self._executors: dict[tuple[Any, ...], Executor] = {}

    @property
    def dimensions(self) -> int:
        """How many dimensions of ids the kernel asks for."""
        return self.signature.dimensions

    def __call__(
        self,
        global_size: Size,
        *args: Any,
        local_size: Size | None = None,
        global_offset: Size | None = None,
        part: range | None = None,
    ) -> Report:
        """Run the kernel, and return once the results are in the arrays.

        Sizes are in OpenCL's order, x first. With `part`, only those ids along the explained axis
        run, and they see the whole launch's sizes and ids.
        """
        sizes = global_size, local_size, global_offset, part
        divert = DIVERT.get()
        return self.call(sizes, args) if divert is None else divert.call(self, sizes, args)

    def call(self, sizes: Sizes, args: Sequence[Any]) -> Report:
        """Run on the calling thread, by the shortest path there is."""
        began, replay = time.perf_counter(), None
        try:
            found = self.replays.find(sizes, args)
            if found is not None and PROGRESS.get() is None:
                replay, values = found
                report = replay.run(values, began)
                if report is not None:
                    return report
        except BaseException as error:
            layout = replay.seat.layout if replay else None
            annotate_interrupt(error, self.name, layout, [layout.all] if layout else [])
            raise
        return self.run(Request(sizes[0], args, *sizes[1:]))

    def submit(
        self,
        global_size: Size,
        *args: Any,
        local_size: Size | None = None,
        global_offset: Size | None = None,
        part: range | None = None,
    ) -> Future[Report]:
        """Start the kernel in the background. Leave its arrays alone until the future is done.

        Launches that touch the same memory run in the order in which they were made. Wrong
        arguments are refused here; other errors come from the future.
        """
        return self.start(
            *self.prepare(Request(global_size, args, local_size, global_offset, part))
        )

    def explain(
        self,
        global_size: Size,
        *args: Any,
        local_size: Size | None = None,
        global_offset: Size | None = None,
    ) -> Explanation:
        """The plan for such a call. Runs nothing."""
        call, executor = self._planned(Request(global_size, args, local_size, global_offset, None))
        if executor is None:
            raise ArgumentError(f"{self.name}: a launch of size {call.size} has nothing to explain")
        return Explanation(executor.plan, call)

    def run(self, request: Request) -> Report:
        """Run a request on the calling thread."""
        began = time.perf_counter()
        call = executor = None
        try:
            call, executor = self.prepare(request)
            ticket = ordering.Ticket(executor.spans(call) if executor else [])
            try:
                ordering.wait_turn(ticket)
                report = self.execute(call, executor, began, PROGRESS.get())
                ordering.leave(ticket)
            except BaseException as error:
                ordering.leave(ticket, error)
                raise
            if executor is not None:
                size, args, *others = request
                self.replays.learn((size, *others), args, call, executor)
        except BaseException as error:
            slabs = (call.started, call.finished) if call else ()
            annotate_interrupt(error, self.name, executor.plan.layout if executor else None, *slabs)
            raise
        return report

    def start(
        self, call: Call, executor: Executor | None, only: int | None = None
    ) -> Future[Report]:
        """Run a prepared call in the background; whole on the member `only`, if that is given."""
        watcher = PROGRESS.get()
        future = ordering.submit(
            executor.spans(call) if executor else [],
            lambda: self.execute(call, executor, time.perf_counter(), watcher, only),
            lambda cause: _spoil(call, executor, cause),
        )
        if divert := DIVERT.get():
            divert.started(call, future)
        return future

    def prepare(self, request: Request) -> tuple[Call, Executor | None]:
        """Check a request and plan it. There is no executor for a launch without work-items."""
        call, executor = self._planned(request)
        if executor is not None and executor.plan.detached:
            # The copies no longer overlap other arguments, so this call may need another plan.
            call, executor = self._planned(request, executor.plan.detached)
        if executor is not None and call.unusual:
            self._check_unusual(call, executor.plan)
        return call, executor

    def group_limit(self, launch: Launch) -> int:
        """The most work-items that this kernel can have in a group on every member."""
        limits = [device.max_group_size for device in self.devices]
        for device in self.devices:
            with contextlib.suppress(BuildError, api.Error, KeyError):  # The launch reports these.
                compiler = self.source.select_compiler(self.name, device, launch)
                slab = compiler.generate_general(launch)
                limits.append(self.source.build(context_of(device), device, slab).group_limit)
        return min(limits)

    def _planned(
        self, request: Request, detached: Sequence[int] = ()
    ) -> tuple[Call, Executor | None]:
        api.check_process()
        call = self.binder.bind(*request, detached)
        executor = self._executors.get(call.key)
        if executor is None:
            check_call(self, call)
            if 0 in call.size or call.part == range(0):
                return call, None
            executor = Executor(Plan(self, call), call)
            for warning in executor.plan.layout.footprint.warnings:
                caller.warn(warning)
            for stale in list(self._executors)[:-_REMEMBERED_PLANS]:
                self._executors.pop(stale, None)
            self._executors[call.key] = executor
        return call, executor

    def _check_unusual(self, call: Call, plan: Plan) -> None:
        for block, need in zip(call.blocks, plan.layout.totals, strict=True):
            if (
                need
                and not block.low - block.address
                <= need.start
                <= need.stop
                <= block.high - block.address
            ):
                row = block.nbytes // block.shape[0]
                rows = f"rows {need.start // row} to {(need.stop - 1) // row}"
                raise self.binder.error(block.position, f"is a Piece that lacks some of the {rows}")
        for operand in call.operands:
            if operand.store is not None and operand.store.viewed(collect=True):
                problem = "is a Resident whose view() is still alive; drop the view first"
                raise self.binder.error(operand.position, problem)
        outputs = [
            each
            for each, written in zip(call.operands, plan.written, strict=True)
            if written and _users(each).flags.writeable
        ]
        for one, other in itertools.combinations(outputs, 2):
            apart = one.array is not other.array and (
                one.source is not None or other.source is not None
            )
            if apart and np.shares_memory(_users(one), _users(other)):
                raise self.binder.error(
                    one.position,
                    f"and {self.parameters[other.position].name!r} are both written and share"
                    " memory, but one is not contiguous, so the result would be ambiguous",
                )

    def execute(
        self,
        call: Call,
        executor: Executor | None,
        began: float,
        watcher: Progress | None = None,
        only: int | None = None,
    ) -> Report:
        """Run a prepared call whose turn has come."""
        if executor is None:
            shares = tuple(map(Share, self.devices))
            return Report(self.name, time.perf_counter() - began, shares, "there are no work-items")
        if not call.unusual:
            return executor.run(call, began, watcher, only)
        stand_ins = StandIns(self.name, call, executor.plan.written)
        try:
            for operand in call.operands:
                if operand.store is not None:
                    check_sound(operand.store)
            stand_ins.fill()
            try:
                report = executor.run(call, began, watcher, only)
            finally:
                # Until the copy has ended, the user's arrays may lack any of the results.
                finished, call.finished = call.finished, []
                stand_ins.copy_back()
                call.finished = finished
        except (ArgumentError, BoundsError, BuildError):
            raise
        except BaseException as error:
            _spoil(call, executor, error)
            raise
        return stand_ins.counted_in(report)

    def __reduce__(self) -> tuple[Any, ...]:
        return _kernel_of, (self._recipe, self.name)

    def __repr__(self) -> str:
        parameters = ", ".join(f"{each.type_name} {each.name}" for each in self.parameters)
        return f"<Kernel {self.name}({parameters})>"


def _kernel_of(recipe: tuple[Any, ...], name: str) -> Kernel:
    from yokecl.runtime.program import rebuild

    return rebuild(*recipe)[name]


def _users(operand: Operand) -> np.ndarray[Any, Any]:
    return operand.array if operand.source is None else operand.source


def _spoil(call: Call, executor: Executor | None, cause: BaseException) -> None:
    """Mark the resident arrays that a failed launch was to write."""
    for operand, written in zip(
        call.operands, executor.plan.written if executor else (), strict=False
    ):
        if written and operand.store is not None:
            operand.store.spoil(cause)
