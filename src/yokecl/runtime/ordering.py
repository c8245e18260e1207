"""Runs launches that touch the same memory in the order in which they were made."""

import atexit
import collections
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future

from yokecl import workers
from yokecl.driver import api
from yokecl.errors import BoundsError, DeviceError

type Span = tuple[int, int, bool]
"""A range of host addresses, and whether it is written."""

MOST_PENDING = 512
"""`submit` waits while this many launches are unfinished, which bounds memory and time."""
_MOST_RUNNING = 16


class Ticket:
    """A launch's place in the order."""

    blockers = 0
    upstream: BaseException | None = None
    """The failure of a launch that was to write memory which this one uses."""
    go: Callable[[], None] | None = None
    hurry: Callable[[], object] | None = None
    """Brings to an end a launch that no thread is waiting for."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans = spans
        self.followers: list[tuple[Ticket, bool]] = []

    def check(self) -> None:
        """Raise if a launch that this one depends on has failed."""
        if self.upstream is not None:
            cause = str(self.upstream) or type(self.upstream).__name__
            error = DeviceError(f"not run, because a launch that it depends on failed: {cause}")
            raise error from self.upstream


_lock = threading.Lock()
pending: dict[Ticket, None] = {}
_room = threading.Semaphore(MOST_PENDING)
_runnable: collections.deque[Callable[[], None]] = collections.deque()
_runners = 0
_ending = False
_inside = threading.local()


def _blockers(spans: Sequence[Span]) -> Iterator[tuple[Ticket, bool]]:
    """The launches that one on these spans has to follow, and whether each writes what it uses."""
    for earlier in pending:
        ordered = feeds = False
        for start, stop, write in spans:
            for their_start, their_stop, their_write in earlier.spans:
                if start < their_stop and their_start < stop and (write or their_write):
                    ordered = True
                    feeds |= their_write
        if ordered:
            yield earlier, feeds


def _enter(ticket: Ticket) -> list[Callable[[], object]]:
    """Gives what has to be called for its turn to come."""
    hurries = []
    for earlier, feeds in _blockers(ticket.spans) if pending else ():
        earlier.followers.append((ticket, feeds))
        ticket.blockers += 1
        hurries += [hurry] if (hurry := earlier.hurry) else []
    pending[ticket] = None
    return hurries


def _stop_daemon_at_exit() -> None:
    if _ending and threading.current_thread().daemon and not getattr(_inside, "runner", False):
        threading.Event().wait()


def wait_turn(ticket: Ticket, depends: bool = True) -> None:
    """Wait for the earlier launches on this memory. The caller must `leave`, whatever happens."""
    if _ending:
        _stop_daemon_at_exit()
    with _lock:
        hurries = _enter(ticket)
        if not ticket.blockers:
            return
        turn = threading.Event()
        ticket.go = turn.set
    for hurry in hurries:
        hurry()
    while not turn.wait(workers.SIGNAL_CHECK):
        pass
    if not depends:
        ticket.upstream = None
    ticket.check()


def leave(ticket: Ticket, failure: BaseException | None = None) -> None:
    """Let the launches behind this one go ahead. Callers repeat it after an interrupt."""
    freed = []
    if isinstance(failure, BoundsError):  # The launch ran to its end, and its results are defined.
        failure = None
    with _lock:
        pending.pop(ticket, None)
        while ticket.followers:
            follower, feeds = ticket.followers.pop()
            if feeds and follower.upstream is None:
                follower.upstream = ticket.upstream or failure
            follower.blockers -= 1
            if not follower.blockers and follower.go is not None:
                freed.append(follower.go)
                follower.go = None
    for go in reversed(freed):
        go()


def must_wait(spans: Sequence[Span]) -> bool:
    """Whether a launch on these spans would have to follow an unfinished one."""
    with _lock:
        return any(_blockers(spans))


def submit[Result](
    spans: Sequence[Span],
    job: Callable[[], Result],
    skipped: Callable[[BaseException], None],
) -> Future[Result]:
    """Run `job` in the background when its turn comes; or `skipped`, if its input failed."""
    _stop_daemon_at_exit()
    # A future's callback runs on a runner, which must not wait for room that only runners make.
    counted = _room.acquire(blocking=not getattr(_inside, "runner", False))
    future: Future[Result] = Future()
    ticket = Ticket(spans)
    held = [(job, skipped)]

    def run() -> None:
        job, skipped = held.pop()
        wanted = future.set_running_or_notify_cancel()
        failure = None
        try:
            if not wanted:
                raise CancelledError("it was cancelled")
            if ticket.upstream is not None:
                skipped(ticket.upstream)
                ticket.check()
            result = job()
        except BaseException as error:
            failure = error
        del job, skipped  # Whoever sees the future done can count on the arrays being let go.
        leave(ticket, failure)
        if counted:
            _room.release()
        if failure is None:
            future.set_result(result)
        elif wanted:
            future.set_exception(failure)

    with _lock:
        hurries, free = _enter(ticket), not ticket.blockers
        ticket.go = None if free else lambda: _start(run)
    for hurry in hurries:
        workers.start(hurry)
    if free:
        _start(run)
    return future


def _start(run: Callable[[], None]) -> None:
    global _runners
    with _lock:
        _runnable.append(run)
        if _runners >= _MOST_RUNNING:
            return
        _runners += 1
    workers.start(_run_all)


def _run_all() -> None:
    global _runners
    _inside.runner = True
    while True:
        with _lock:
            if not _runnable:
                _runners -= 1
                return
            run = _runnable.popleft()
        run()
        del run


@atexit.register
def _finish() -> None:
    """A daemon thread that is inside a driver when the interpreter ends aborts the process.

    So the launches in flight finish first, and daemon threads stop for good at their next one.
    """
    global _ending
    _ending = True
    while pending and not api.forked:
        for ticket in list(pending):
            if hurry := ticket.hurry:
                hurry()
        time.sleep(0.005)
