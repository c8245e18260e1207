"""The run-time side of bounds checks: status buffers, and the errors that they stand for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yokecl.compiler.results import ArrayArgument, CheckSite, Extra, GeneratedKernel, Launch
from yokecl.driver import api
from yokecl.driver.context import Context
from yokecl.driver.device import Device
from yokecl.driver.queue import Queue
from yokecl.errors import BoundsError

CHECK_EXTRAS = ("status", "length", "row_bytes", "halo_bytes")


def compute_extra(extra: Extra, launch: Launch, address_bits: int) -> int:
    """The value of one of the `CHECK_EXTRAS`. `BoundsMonitor.attach` replaces that of `status`."""
    if extra.kind == "status":
        return 0
    if extra.kind == "length":  # The margin keeps the generated sums from wrapping.
        return min(_get_length(launch, extra.position), (1 << address_bits) - (1 << 16))
    array: ArrayArgument = launch.arguments[extra.position]
    row_count = max((*array.shape, 1)[0], 1)
    row_bytes = array.nbytes // row_count
    halo = min(array.halo or 0, max(row_count, launch.box[-1].stop))
    return row_bytes if extra.kind == "row_bytes" else halo * row_bytes


def _get_length(launch: Launch, position: int) -> int:
    argument = launch.arguments[position]
    return argument.nbytes if isinstance(argument, ArrayArgument) else int(argument)


class Violation(NamedTuple):
    """A failed check. Unlike an exception, a call can hold it without making a reference cycle."""

    message: str
    name: str
    line: int
    element_index: int

    def make_error(self) -> BoundsError:
        error = BoundsError(self.message)
        error.name, error.line, error.index = self.name, self.line, self.element_index
        return error


class Status:
    """A device buffer with a flag and an index for each check, and its copy on the host."""

    def __init__(self, context: Context, nbytes: int) -> None:
        self.buffer = api.Buffer(context.cl, api.READ_WRITE, nbytes)
        self.memory = memoryview(bytearray(nbytes))

    def enqueue_read(self, queue: Queue) -> None:
        """After the kernels. It is no array's data, so it does not count as bytes copied."""
        queue.enqueue("sync", 0, api.read_buffer, self.buffer, self.memory, 0, None, False)


class BoundsMonitor:
    """The status buffers of one device's kernels for one plan. Safe to share between threads.

    Each slab in flight has its own. One is reused only after it was read as all zeros, so a launch
    that stays in bounds enqueues one small read and nothing else.
    """

    def __init__(
        self, name: str, source: GeneratedKernel, launch: Launch, context: Context, word_size: int
    ) -> None:
        self._name, self._sites, self._launch, self._context = name, source.sites, launch, context
        self._position = source.extras.index(Extra("status")) - len(source.extras)
        self._word_size = word_size
        self._zeros = bytes(2 * word_size * len(source.sites))
        self._idle: list[Status] = []

    def attach(self, queue: Queue, arguments: list[object]) -> Status:
        """Put a cleared status buffer among a kernel's `arguments`."""
        try:
            status = self._idle.pop()
        except IndexError:
            status = Status(self._context, len(self._zeros))
            queue.enqueue("sync", 0, api.write_buffer, status.buffer, status.memory, 0, None, False)
        arguments[self._position] = status.buffer
        return status

    def collect(self, status: Status) -> Violation | None:
        """What `status` reports, once its read has completed."""
        if status.memory.obj == self._zeros:
            self._idle.append(status)
            return None
        words = np.frombuffer(status.memory, f"i{self._word_size}").reshape(-1, 2).tolist()
        failures = [
            (site, index * site.scale + site.start)
            for site, (flag, index) in zip(self._sites, words, strict=True)
            if flag
        ]
        return self._describe_failure(*_select_failure(failures))

    def _describe_failure(self, site: CheckSite, offset: int) -> Violation:
        length = site.nbytes if site.position is None else _get_length(self._launch, site.position)
        is_outside_rows = site.row_size > 0 and 0 <= offset <= length - site.row_size
        if offset >= 0 and not is_outside_rows:  # A wide access may start inside the array.
            offset = max(offset, length)
        index = offset // site.item_size
        if is_outside_rows:
            assert site.position is not None
            halo = self._launch.arguments[site.position].halo
            problem = f"outside the rows that `Rows(halo={halo})` promises"
        elif length:
            problem = f"but it has {length // site.item_size} elements"
        else:
            problem = "but the argument is None or an empty array"
        message = (
            f"Kernel `{self._name}` {'writes' if site.is_write else 'reads'} `{site.name}` out of"
            f" bounds at line {site.line}: index {index}, {problem}. Such stores were dropped and"
            " such loads gave zero; the rest of the launch has run."
        )
        return Violation(message, site.name, int(site.line), index)


def create_monitor(
    name: str, source: GeneratedKernel, launch: Launch, context: Context, device: Device
) -> BoundsMonitor | None:
    """None if `source` has no checks."""
    word_size = device.address_bits // 8
    return BoundsMonitor(name, source, launch, context, word_size) if source.sites else None


def _select_failure(failures: Sequence[tuple[CheckSite, int]]) -> tuple[CheckSite, int]:
    """One on the first line. A pointer with several origins is attributed to the nearest."""
    line = failures[0][0].line
    return min((f for f in failures if f[0].line == line), key=lambda failure: abs(failure[1]))
