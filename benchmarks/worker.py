"""Runs contenders in processes of their own.

A process is stopped while it has no request, so the spinning threads of its OpenMP, TBB or BLAS
pool take no time from another contender. A crash or a hang costs only that process's contenders.
"""

import contextlib
import dataclasses
import importlib
import multiprocessing
import os
import signal
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import reference, timing, workloads
from benchmarks.contenders import Contender, is_copy

_CACHE_VARIABLES = (
    "XDG_CACHE_HOME",
    "YOKECL_CACHE_DIR",
    "POCL_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "CUPY_CACHE_DIR",
    "NUMBA_CACHE_DIR",
)
_TIMEOUT_SECONDS = 90.0


class WorkerError(Exception):
    """A request raised an exception, or its process crashed or timed out."""


class Worker:
    """A process that calls picklable functions. All compiler caches are in `cache_directory`."""

    def __init__(self, cache_directory: Path) -> None:
        self.cache_directory = cache_directory
        context = multiprocessing.get_context("spawn")
        self._connection, child_connection = context.Pipe()
        self._process = context.Process(
            target=_serve_requests, args=(child_connection, cache_directory)
        )
        self._process.start()
        child_connection.close()

    @property
    def is_alive(self) -> bool:
        """Whether the process can take a request."""
        return self._process.is_alive()

    def send_request(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Start `function(*arguments)`. If the process is dead, `receive_result` reports it."""
        self._send_signal(signal.SIGCONT)
        with contextlib.suppress(OSError):
            self._connection.send((function, arguments))

    def receive_result(self, timeout_seconds: float = _TIMEOUT_SECONDS) -> Any:
        """Wait for the result of the request, and stop the process."""
        try:
            if not self._connection.poll(timeout_seconds):
                self.close()
                raise WorkerError(f"timed out after {timeout_seconds:g} s")
            result, error_message = self._connection.recv()
        except (EOFError, OSError):
            self.close()
            raise WorkerError(f"the process exited with status {self._process.exitcode}") from None
        self._send_signal(signal.SIGSTOP)
        if error_message:
            raise WorkerError(error_message)
        return result

    def run_function(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The result of `function(*arguments)` in the process."""
        self.send_request(function, *arguments)
        return self.receive_result()

    def shut_down(self) -> None:
        """Let the process exit normally, so that its libraries write their caches."""
        self._send_signal(signal.SIGCONT)
        self._connection.close()
        self._process.join(10)
        self.close()

    def close(self) -> None:
        """Kill the process."""
        self._process.kill()
        self._process.join()

    def _send_signal(self, signal_number: int) -> None:
        if self.is_alive:
            os.kill(self._process.pid, signal_number)


def _serve_requests(connection: Connection, cache_directory: Path) -> None:
    # If the parent is killed, the kernel sends SIGHUP to an orphaned process group that is stopped.
    os.setpgid(0, 0)
    for name in _CACHE_VARIABLES:
        (cache_directory / name).mkdir(parents=True, exist_ok=True)
        os.environ[name] = str(cache_directory / name)
    warnings.simplefilter("ignore")
    with contextlib.suppress(EOFError):
        while True:
            function, arguments = connection.recv()
            try:
                reply = function(*arguments), None
            except Exception as error:
                reply = None, " ".join(f"{type(error).__name__}: {error}".split())[:300]
            connection.send(reply)


# The rest runs in a worker.


class _PreparedCall(NamedTuple):
    job: workloads.Job
    call: timing.Call


_jobs_by_memory: dict[str, workloads.Job] = {}
_prepared_calls: dict[str, _PreparedCall] = {}


def _import_library(contender: Contender) -> Any:
    return importlib.import_module(f"benchmarks.contenders.with_{contender.library}")


def allocate_arrays(contender: Contender, case: workloads.Case) -> None:
    """Create the arrays of `case`. Contenders with the same kind of memory share them."""
    if contender.memory not in _jobs_by_memory:
        if contender.memory == "pinned":
            allocate = _import_library(contender).create_pinned_allocator(contender.runtime)
        else:
            allocate = workloads.allocate_aligned if contender.memory == "aligned" else np.empty
        _jobs_by_memory[contender.memory] = workloads.create_job(case, allocate)


def time_first_call(contender: Contender) -> float | None:
    """Seconds to import the library, compile, and call once. None if the workload has no form."""
    job = _jobs_by_memory[contender.memory]
    if is_copy(contender.name):
        job = dataclasses.replace(job, workload="copy")
    start = time.perf_counter()
    create_call = getattr(_import_library(contender), contender.function_name)
    call = create_call(job, contender.runtime, *contender.arguments)
    if call is None:
        return None
    call()
    _prepared_calls[contender.name] = _PreparedCall(job, call)
    return time.perf_counter() - start


def time_calls(contender: Contender, max_call_count: int, max_seconds: float) -> list[float]:
    """The seconds of each of up to `max_call_count` calls. None starts after `max_seconds`."""
    seconds: list[float] = []
    while len(seconds) < max_call_count and sum(seconds) < max_seconds:
        seconds.append(timing.time_call(_prepared_calls[contender.name].call))
    return seconds


def tune_call(contender: Contender, seconds: float) -> None:
    """Repeat the call for `seconds`."""
    timing.repeat_for_tuning(_prepared_calls[contender.name].call, seconds)


def time_checked_call(contender: Contender) -> float:
    """The seconds of one call. Raises a ValueError if its result is wrong."""
    job, call = _prepared_calls[contender.name]
    reference.poison_output(job)
    seconds = timing.time_call(call)
    reference.check_output(job)
    return seconds


def time_burst(contender: Contender, estimated_seconds: float, burst_seconds: float) -> float:
    """The median seconds of a burst of calls."""
    return timing.time_burst(_prepared_calls[contender.name].call, estimated_seconds, burst_seconds)


def release_arrays() -> None:
    """Free the arrays and the device memory of the current case."""
    _prepared_calls.clear()
    _jobs_by_memory.clear()
