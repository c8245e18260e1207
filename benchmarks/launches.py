"""Times one case for all contenders, each library in its own worker process."""

import contextlib
import math
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import worker
from benchmarks.contenders import Contender, is_peer, is_yokecl
from benchmarks.timing import Effort
from benchmarks.worker import Worker, WorkerError
from benchmarks.workloads import Case

_EARLY_LAUNCH_COUNT = 9
"""Launches 2 to 10."""
_MAX_EARLY_SECONDS = 10.0
_SINGLE_CALL_SECONDS = 1.0
"""A call that takes longer is timed only once."""
_LONG_CALL_SECONDS = 0.08
_LONG_CALL_ROUND_COUNT = 3
_MAX_REPEATED_SLOWDOWN = 3
"""A peer with long calls is timed only once if it takes this many times the fastest peer's time."""


class WorkerPool:
    """One worker for each library and runtime. A worker that has died is replaced."""

    def __init__(self, cache_root: Path) -> None:
        self._cache_root = cache_root
        self._workers: dict[object, Worker] = {}

    def get_worker(self, key: object, cache_directory: Path | None = None) -> Worker:
        """The worker for `key`. A new one gets `cache_directory`, by default an empty one."""
        if key not in self._workers or not self._workers[key].is_alive:
            directory = cache_directory or Path(tempfile.mkdtemp(dir=self._cache_root))
            self._workers[key] = Worker(directory)
        return self._workers[key]

    def close(self) -> None:
        """Kill every worker."""
        for process in self._workers.values():
            process.close()


class _CaseRun:
    """The contenders that are still in a case, and the errors of those that failed."""

    def __init__(self, pool: WorkerPool, contenders: list[Contender]) -> None:
        self.workers = {
            contender: pool.get_worker(
                contender if contender.starts_cold else (contender.library, contender.runtime)
            )
            for contender in contenders
        }
        self.active = list(contenders)
        self.failures: dict[str, str] = {}

    def run_together(
        self, contenders: list[Contender], function: Callable[..., Any], *arguments: Any
    ) -> dict[Contender, Any]:
        """Call `function(contender, *arguments)` for active `contenders`, workers in parallel."""
        results = {}
        pending = [contender for contender in contenders if contender in self.active]
        while pending:
            batch = {self.workers[contender]: contender for contender in reversed(pending)}
            for process, contender in batch.items():
                process.send_request(function, contender, *arguments)
            for process, contender in batch.items():
                pending.remove(contender)
                try:
                    results[contender] = process.receive_result()
                except WorkerError as error:
                    self.failures[contender.name] = str(error)
                    self.active.remove(contender)
        return results

    def run_alone(self, contender: Contender, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function` while every other worker is stopped. None if the contender has failed."""
        return self.run_together([contender], function, *arguments).get(contender)


def _count_rounds(name: str, estimates: dict[str, float], effort: Effort) -> int:
    seconds = estimates[name]
    if seconds < _LONG_CALL_SECONDS:
        return effort.round_count
    peer_seconds = min(
        (estimates[other] for other in estimates if is_peer(other)), default=math.inf
    )
    is_far_slower = is_peer(name) and seconds > _MAX_REPEATED_SLOWDOWN * peer_seconds
    if is_far_slower or seconds > _SINGLE_CALL_SECONDS:
        return 0
    return min(effort.round_count, _LONG_CALL_ROUND_COUNT)


def _time_rounds(run: _CaseRun, effort: Effort) -> dict[str, float]:
    """Check each contender's result, then time all of them in alternating rounds."""
    estimates = {
        contender.name: seconds
        for contender in list(run.active)
        if (seconds := run.run_alone(contender, worker.time_checked_call))
    }
    samples: dict[str, list[float]] = {name: [] for name in estimates}
    for round_index in range(effort.round_count):
        for contender in list(run.active):
            name = contender.name
            if round_index < _count_rounds(name, estimates, effort):
                estimate = min([estimates[name], *samples[name]])
                samples[name].append(
                    run.run_alone(contender, worker.time_burst, estimate, effort.burst_seconds)
                )
    return {
        contender.name: statistics.median(samples[contender.name] or [estimates[contender.name]])
        for contender in run.active
    }


def _time_warm_start(
    pool: WorkerPool, run: _CaseRun, contender: Contender, case: Case
) -> float | None:
    """End the contender's process, and time its first call in a new one with the same caches."""
    cold_worker = run.workers[contender]
    cold_worker.shut_down()
    if contender not in run.active:
        return None
    run.workers[contender] = pool.get_worker(contender, cold_worker.cache_directory)
    run.run_alone(contender, worker.allocate_arrays, case)
    seconds = run.run_alone(contender, worker.time_first_call)
    run.run_alone(contender, worker.time_checked_call)
    run.workers[contender].close()
    return seconds


def measure_case(
    pool: WorkerPool, case: Case, contenders: list[Contender], effort: Effort
) -> dict[str, Any]:
    """The entry of `case` in the results. A contender that fails has an error and no time."""
    run = _CaseRun(pool, contenders)
    run.run_together(contenders, worker.allocate_arrays, case)
    others = [contender for contender in contenders if not is_yokecl(contender.name)]
    for contender, seconds in run.run_together(others, worker.time_first_call).items():
        if seconds is None:
            run.active.remove(contender)
    first_launches = {}
    for contender in contenders:
        if contender in others:
            continue
        # yokecl learns from the time of every launch, so it never runs beside another worker.
        first_seconds = run.run_alone(contender, worker.time_first_call)
        tuning_seconds = effort.tuning_seconds
        if contender.starts_cold:
            limits = _EARLY_LAUNCH_COUNT, _MAX_EARLY_SECONDS
            early_seconds = run.run_alone(contender, worker.time_calls, *limits)
            first_launches[contender] = {"empty_cache": first_seconds, "early": early_seconds}
        elif contender.arguments or (contender.runtime and contender.runtime.is_discrete):
            tuning_seconds /= 5  # A fixed split, or a GPU alone, has few configurations to try.
        run.run_alone(contender, worker.tune_call, tuning_seconds)
    tuned_seconds = _time_rounds(run, effort)
    for process in set(run.workers.values()):
        with contextlib.suppress(WorkerError):  # Its contenders' failures are recorded already.
            process.run_function(worker.release_arrays)
    for contender, launches in first_launches.items():
        launches["warm_cache"] = _time_warm_start(pool, run, contender, case)
    return {
        "seconds": {
            name: seconds for name, seconds in tuned_seconds.items() if name not in run.failures
        },
        "first_launches": {
            contender.name: launches
            for contender, launches in first_launches.items()
            if contender in run.active
        },
        "failures": run.failures,
    }


def measure_first_calls(
    pool: WorkerPool, case: Case, contenders: list[Contender]
) -> dict[str, Any]:
    """The first call of each contender on ordinary or aligned arrays, each in new processes."""
    rows, failures = {}, {}
    for contender in contenders:
        if contender.memory == "pinned" or not (contender.starts_cold or is_peer(contender.name)):
            continue
        cold = contender._replace(starts_cold=True)
        run = _CaseRun(pool, [cold])
        run.run_alone(cold, worker.allocate_arrays, case)
        cold_seconds = run.run_alone(cold, worker.time_first_call)
        if cold_seconds is None:
            run.workers[cold].close()
        elif (warm_seconds := _time_warm_start(pool, run, cold, case)) and run.active:
            rows[cold.name] = {"Empty caches": cold_seconds, "Warm caches": warm_seconds}
        failures |= run.failures
    return {"rows": rows, "failures": failures}
