"""Timers for one call, for a burst of calls, and for yokecl's tuning."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

type Call = Callable[[], object]


class Effort(NamedTuple):
    """How long each contender is measured for."""

    tuning_seconds: float
    """How long yokecl repeats a launch before its tuned time is measured."""
    round_count: int
    burst_seconds: float
    is_quick: bool = False
    """Use tiny arrays: such a run checks the code and the results, and its times mean nothing."""


FULL_EFFORT = Effort(tuning_seconds=1.5, round_count=5, burst_seconds=0.02)
QUICK_EFFORT = Effort(tuning_seconds=0.0, round_count=1, burst_seconds=0.0, is_quick=True)
_MAX_BURST_CALLS = 500


def time_call(call: Call) -> float:
    """The seconds that one call takes."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_burst(call: Call, estimated_seconds: float, burst_seconds: float) -> float:
    """The median seconds of as many consecutive calls as fit `burst_seconds`, at least one."""
    if estimated_seconds < burst_seconds:
        call()  # Wakes the thread pool and refills the caches after the previous contender.
    call_count = max(min(int(burst_seconds / estimated_seconds), _MAX_BURST_CALLS), 1)
    return statistics.median(time_call(call) for _ in range(call_count))


def repeat_for_tuning(call: Call, seconds: float) -> None:
    """Repeat `call` for `seconds`, not counting the time of calls that compile."""
    counted_seconds, min_seconds = 0.0, math.inf
    while counted_seconds < seconds:
        call_seconds = time_call(call)
        counted_seconds += min(call_seconds, 8 * min_seconds) if min_seconds < math.inf else 0
        min_seconds = min(min_seconds, call_seconds)


def time_alternately(calls: Mapping[str, Call], effort: Effort) -> dict[str, float]:
    """The median seconds of each of `calls`, over alternating rounds in this process."""
    estimates = {name: time_call(call) for name, call in calls.items()}
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(effort.round_count):
        for name, call in calls.items():
            time.sleep(0.005)  # The previous contender's idle threads stop spinning.
            samples[name].append(time_burst(call, estimates[name], effort.burst_seconds))
    return {name: statistics.median(seconds) for name, seconds in samples.items()}
