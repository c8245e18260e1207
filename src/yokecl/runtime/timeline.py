"""Records every copy and kernel while a trace is open."""

import collections
import contextlib
import itertools
import json
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from yokecl.driver import api
from yokecl.driver.queue import Queue
from yokecl.driver.times import Command, Span
from yokecl.errors import ArgumentError


class Entry(NamedTuple):
    """A span, with the launch, device and queue that it belongs to."""

    span: Span
    kernel: str
    device: str
    lane: int


class _Row(NamedTuple):
    device: str
    host: bool
    lane: int
    layer: int


_MOST_UNREAD = 4096

_open: dict[object, list[Entry]] = {}
_unread: collections.deque[tuple[list[Span | Command], str, str, int]] = collections.deque()
"""What queues have timed. Reading it is put off, because that holds the launches up."""
_reading = threading.Lock()


def recording() -> bool:
    """Whether queues should time their commands."""
    return bool(_open)


def collect(queue: Queue, kernel: str, device: str, lane: int) -> None:
    """Take what a queue has timed."""
    if queue.spans:
        _unread.append((queue.spans, kernel, device, lane))
        queue.spans = []
        _read(_MOST_UNREAD if _open else 0)


def _read(leave: int) -> None:
    with _reading:
        while len(_unread) > leave:
            timed, kernel, device, lane = _unread.popleft()
            with contextlib.suppress(api.Error):  # The device has failed since.
                spans = [each.span() if isinstance(each, Command) else each for each in timed]
                log([Entry(span, kernel, device, lane) for span in _in_turn(spans)])


def _in_turn(spans: list[Span]) -> Iterator[Span]:
    """A queue's spans, with its commands one after another, as they really ran.

    A command's times come out early by as long as its thread was held up while enqueuing it.
    """
    reached = -math.inf
    for span in sorted(spans, key=lambda each: each.queued):
        if span.kind != "staging":
            if (early := reached - span.started) > 0:
                queued, submitted, _, ended = (moment + early for moment in span[2:])
                span = Span(span.kind, span.nbytes, queued, submitted, reached, ended)
            reached = span.ended
        yield span


def host_copy(kernel: str, device: str, nbytes: int, began: float) -> None:
    """Note a copy that the host made outside any queue, from `began` until now."""
    span = Span("staging", nbytes, began, began, began, time.perf_counter())
    log([Entry(span, kernel, device, 0)])


def log(entries: list[Entry]) -> None:
    """Add entries to every open trace."""
    for recorded in list(_open.values()):
        recorded += entries


@contextmanager
def trace(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write a timeline of the launches that run inside the block, from any thread.

    A `.json` file opens in Perfetto, and an `.html` file is a page that needs nothing else. It is
    written even if the block raises.
    """
    target = Path(path).absolute()  # The block may change the working folder.
    page = target.suffix.lower() == ".html"
    if not page and target.suffix.lower() != ".json":
        raise ArgumentError(f"a trace is written as .json or .html, not as {target.name!r}")
    if not target.parent.is_dir():
        raise ArgumentError(f"cannot write the trace {target}: its folder does not exist")
    _read(0)  # What has run so far belongs only to the traces that are open already.
    began = time.perf_counter()
    _open[token := object()] = []
    try:
        yield
    finally:
        _read(0)
        events = _events(_open.pop(token), began)
        text = json.dumps({"traceEvents": events}, separators=(",", ":"))
        if page:
            template = resources.files(__package__).joinpath("timeline.html").read_text("utf-8")
            # A "<" in a name could end the script that holds it.
            text = template.replace("/*TRACE*/null", text.replace("<", "\\u003c"))
        target.write_text(text, "utf-8")


def _events(entries: list[Entry], began: float) -> list[dict[str, Any]]:
    """The Trace Event format: a device is a process, and each row of bars is a thread."""
    bars = list(_bars(entries))
    pids = {name: pid for pid, name in enumerate(sorted({e.device for e in entries}), 1)}
    tids = {row: tid for tid, row in enumerate(sorted({row for row, _ in bars}), 1)}
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        for name, pid in pids.items()
    ]
    for (device, host), rows in itertools.groupby(tids, lambda row: (row.device, row.host)):
        for number, row in enumerate(rows):
            name = f"{'host' if host else 'queue'} {number}"
            where = {"pid": pids[device], "tid": tids[row]}
            events.append({"ph": "M", "name": "thread_name", **where, "args": {"name": name}})
    for row, (span, kernel, device, _) in bars:
        running = _microseconds(span.ended - span.started)
        events.append(
            {
                "ph": "X",
                "name": kernel if span.kind == "kernel" else span.kind,
                "cat": span.kind,
                "pid": pids[device],
                "tid": tids[row],
                "ts": _microseconds(span.started - began),
                "dur": running,
                "args": {
                    "launch": kernel,
                    "bytes": span.nbytes,
                    "queued_us": _microseconds(span.submitted - span.queued),
                    "waiting_us": _microseconds(span.started - span.submitted),
                    "running_us": running,
                },
            }
        )
    return events


def _bars(entries: list[Entry]) -> Iterator[tuple[_Row, Entry]]:
    """Each entry in order of time, with a row in which it overlaps no other.

    Launches that run at the same time use different queues under one lane number.
    """
    lanes: dict[tuple[str, bool, int], list[float]] = {}
    for entry in sorted(entries, key=lambda each: each.span.started):
        span = entry.span
        lane = entry.device, span.kind == "staging", entry.lane
        ends = lanes.setdefault(lane, [])
        layer = next((at for at, end in enumerate(ends) if end <= span.started), len(ends))
        ends[layer : layer + 1] = [span.ended]
        yield _Row(*lane, layer), entry


def _microseconds(seconds: float) -> float:
    return round(seconds * 1e6, 3)
