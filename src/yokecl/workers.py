"""Reusable threads.

`ThreadPoolExecutor` will not do: it refuses work once the main thread ends, and a launch that is
in flight at that moment still needs threads to finish.
"""

import atexit
import collections
import contextlib
import gc
import os
import threading
from collections.abc import Callable, Generator, Sequence
from queue import Empty, SimpleQueue

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

MAX_IDLE_THREADS = 16 + 2 * CORES
"""A thread that finishes its job while this many are idle exits."""

SIGNAL_CHECK = 0.1
"""Seconds. A signal that comes just before a wait begins does not end it, so long waits recur."""

type Job = Callable[[], object]
type Turn = Generator[list[Job] | Callable[[], bool], None, None]
STUCK: list[Job] = []
"""A turn yields this when it cannot go on until another has."""
_OVER: list[Job] = []

_idle: list[SimpleQueue[tuple[Job, Job | None]]] = []
_busy: dict[object, None] = {}
_ending = threading.Event()
_quiet = threading.Event()
_collector: list[int] = []


def start(job: Job, then: Job | None = None) -> None:
    """Run `job` on another thread at once. `then` follows when that thread is free for reuse."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="yokecl", daemon=True).start()
    _busy[inbox] = None  # Not a call, so no interrupt can fall between this and the next line.
    inbox.put((job, then))


def clean_up(job: Job) -> None:
    """Run `job` now; or on another thread, if the collector has called, maybe inside some lock."""
    if _collector == [threading.get_ident()]:
        start(job)
    else:
        job()


def _note_collection(phase: str, _: object) -> None:
    _collector[:] = [threading.get_ident()] if phase == "start" else []


def _serve(inbox: SimpleQueue[tuple[Job, Job | None]]) -> None:
    reusable = True
    while reusable:
        job, then = inbox.get()
        try:
            job()
        finally:
            del job  # An idle thread must not keep a launch's arrays alive.
            _busy.pop(inbox, None)
            if _ending.is_set():
                _quiet.set()
        if reusable := len(_idle) < MAX_IDLE_THREADS:
            _idle.append(inbox)
        if then is not None:
            then()
        del then


class _Batch:
    """Jobs for other threads. It appears in `ended` once, or twice, when none is left."""

    def __init__(
        self, jobs: Sequence[Job], ended: "SimpleQueue[_Batch]", cancel: Job | None = None
    ) -> None:
        self.waiting, self._ended, self._cancel = list(jobs)[::-1], ended, cancel
        self._running: list[None] = []
        self._errors: list[BaseException] = []
        self.begun: SimpleQueue[None] = SimpleQueue()

    def start(self) -> None:
        for _ in range(len(self.waiting)):
            start(self._run, self._leave)

    def fail(self, error: BaseException) -> None:
        self._errors.append(error)
        self.waiting.clear()
        if self._cancel is not None:
            self._cancel()

    def wait(self) -> None:
        while self.waiting or self._running:
            with contextlib.suppress(Empty):
                self._ended.get(timeout=SIGNAL_CHECK)

    def check(self) -> None:
        if self._errors:
            try:
                raise self._errors[0]
            finally:
                self._errors.clear()

    def _run(self) -> None:
        self._running.append(None)
        self.begun.put(None)
        try:
            job = self.waiting.pop()
        except IndexError:
            return
        try:
            job()
        except BaseException as error:
            self.fail(error)

    def _leave(self) -> None:
        self._running.pop()
        if not (self.waiting or self._running):
            self._ended.put(self)


def together(
    jobs: Sequence[Job], cancel: Job | None = None, lend_a_hand: bool = False, shield: bool = False
) -> None:
    """Run the jobs at the same time, and return or raise only when none is running.

    The first error, or an interrupt of the caller, calls `cancel`, keeps jobs from starting, and
    is raised at the end. With `lend_a_hand` the caller runs a job too, which saves the time that a
    thread takes to wake; that job must be able to stand an interrupt at any point. A single job
    runs on the calling thread too, unless `shield` is set.
    """
    if len(jobs) == 1 and not shield:
        jobs[0]()
        return
    batch = _Batch(jobs[lend_a_hand:], SimpleQueue(), cancel)
    started = False
    while True:
        try:
            if not started:
                started = True
                batch.start()
                if lend_a_hand:
                    jobs[0]()
            batch.wait()
            break
        except BaseException as error:
            batch.fail(error)
    batch.check()


def interleave(turns: Sequence[Turn]) -> None:
    """Run generators on this thread, and the jobs that they yield on others.

    A turn goes on when its jobs are done. One that is about to wait for a device yields a test of
    whether it still would, and while it would, others go first. An error closes them all, once no
    job is running.
    """
    if len(turns) == 1:
        with contextlib.closing(turns[0]):
            for pause in turns[0]:
                if pause and isinstance(pause, list):
                    together(pause, lend_a_hand=True)
        return
    ready, stuck = collections.deque(turns), collections.deque[Turn]()
    waiting = collections.deque[tuple[Turn, Callable[[], bool]]]()
    parked: dict[_Batch, Turn] = {}
    ended: SimpleQueue[_Batch] = SimpleQueue()
    try:
        while ready or waiting or parked or stuck:
            idle = not ready and (not parked or ended.empty())
            if waiting and (idle or waiting[0][1]()):
                turn, _ = waiting.popleft()
            elif parked and not (ready and ended.empty()):
                try:
                    batch = ended.get(timeout=SIGNAL_CHECK)
                    turn = parked.pop(batch)
                except (Empty, KeyError):
                    continue
                batch.check()
            else:
                turn = (ready or stuck).popleft()
            pause = next(turn, _OVER)
            if pause is STUCK:
                stuck.append(turn)
                continue
            ready += stuck
            stuck.clear()
            if not isinstance(pause, list):
                waiting.append((turn, pause))
            elif pause is not _OVER:
                parked[batch := _Batch(pause, ended)] = turn
                batch.start()
                batch.begun.get()  # No job can begin while this thread holds the interpreter.
    finally:
        while parked:
            with contextlib.suppress(KeyboardInterrupt):
                for batch in parked:
                    batch.waiting.clear()
                for batch in parked:
                    batch.wait()
                parked.clear()
        for turn in turns:
            turn.close()


@atexit.register
def _finish() -> None:
    """Drivers crash if the interpreter is torn down under a running command or a build."""
    _ending.set()
    gc.callbacks.remove(_note_collection)  # No thread can be started any more.
    while _busy:
        _quiet.wait()
        _quiet.clear()


gc.callbacks.append(_note_collection)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_busy.clear)
    os.register_at_fork(after_in_child=_idle.clear)
