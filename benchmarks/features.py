"""Sections other than single launches: kernel times, streams, resident arrays and tracing.

Each runs whole in one worker, and returns the `rows` of its table and its `failures`.
"""

import functools
import json
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

import yokecl as yk
from benchmarks import reference, streams, timing
from benchmarks.contenders import with_pyopencl, with_yokecl
from benchmarks.machine import Runtime
from benchmarks.timing import Effort
from benchmarks.workloads import MIB, Case, create_job, get_source, list_cases, shrink_case

type Row = dict[str, float]
type Section = dict[str, Any]

_RESIDENT_STEP_COUNT = 10


def _collect_rows(measurements: dict[str, Callable[[], Row]]) -> Section:
    rows, failures = {}, {}
    for title, measure_row in measurements.items():
        try:
            rows[title] = measure_row()
        except Exception as error:
            failures[title] = f"{type(error).__name__}: {error}"
    return {"rows": rows, "failures": failures}


def _time_kernels(runtime: Runtime, case: Case, effort: Effort) -> Row:
    job, launch_count = create_job(case), 3 * effort.round_count
    profiling = cl.command_queue_properties.PROFILING_ENABLE
    queue = cl.CommandQueue(with_pyopencl.get_context(runtime), properties=profiling)
    memories = with_pyopencl.create_memories(runtime, job, cl.mem_flags.COPY_HOST_PTR)
    user_kernel = with_pyopencl.create_kernel(runtime, job, memories)

    def time_user_kernel() -> float:
        event = cl.enqueue_nd_range_kernel(queue, user_kernel, job.global_size, None)
        event.wait()
        return (event.profile.end - event.profile.start) * 1e-9

    kernel = yk.Program(get_source(job.workload), devices=str(runtime.index))[job.workload]
    residents = [yk.Resident(array) for array in job.arrays]
    call = functools.partial(kernel, job.global_size, *residents, *job.scalars)

    def time_generated_kernels(trace_path: Path) -> float:
        with yk.trace(trace_path):
            call()
        events = json.loads(trace_path.read_text())["traceEvents"]
        return sum(event["dur"] for event in events if event.get("cat") == "kernel") * 1e-6

    time_user_kernel()
    timing.repeat_for_tuning(call, effort.tuning_seconds / 5)
    with tempfile.TemporaryDirectory() as directory:
        trace_path = Path(directory, "trace.json")
        pairs = [
            (time_user_kernel(), time_generated_kernels(trace_path)) for _ in range(launch_count)
        ]
    reference.poison_output(job)
    residents[-1].set(job.output)
    call()
    job.output[...] = residents[-1].get()
    reference.check_output(job)
    return dict(zip(("User's text", "yokecl"), np.median(pairs, axis=0).tolist(), strict=True))


def measure_kernel_times(runtimes: list[Runtime], effort: Effort) -> Section:
    """Device time of yokecl's generated code and of the user's text, on the GPU if there is one."""
    runtime = max(runtimes, key=lambda runtime: (runtime.is_discrete, runtime.is_in_default_team))
    cases = {case.workload: case for case in reversed(list_cases(has_gpu=False))}.values()
    return _collect_rows(
        {
            case.name: functools.partial(_time_kernels, runtime, case, effort)
            for case in sorted(map(shrink_case, cases) if effort.is_quick else cases)
        }
    )


def measure_streams(runtimes: list[Runtime], effort: Effort) -> Section:
    """Seconds per RGBA frame."""
    return _collect_rows(
        {
            f"{size_name}, {runtime.label}": functools.partial(
                streams.time_frames, runtime, (48, 64) if effort.is_quick else shape, effort
            )
            for runtime in runtimes
            for size_name, shape in streams.FRAME_SHAPES.items()
            if runtime.is_discrete or size_name == "1080p"
        }
    )


def _time_resident_steps(runtime: Runtime, case: Case, effort: Effort) -> Row:
    job, queue = create_job(case), cl.CommandQueue(with_pyopencl.get_context(runtime))
    buffers = with_pyopencl.create_memories(runtime, job, cl.mem_flags.COPY_HOST_PTR)
    kernels = [with_pyopencl.create_kernel(runtime, job, buffers[::order]) for order in (1, -1)]
    kernel = yk.Program(get_source(job.workload), devices=str(runtime.index))[job.workload]
    residents = [yk.Resident(array) for array in job.arrays]

    def run_pyopencl_steps() -> None:
        for step in range(_RESIDENT_STEP_COUNT):
            cl.enqueue_nd_range_kernel(queue, kernels[step % 2], job.global_size, None)
        queue.finish()

    def run_yokecl_steps() -> None:
        for step in range(_RESIDENT_STEP_COUNT):
            kernel(job.global_size, residents[step % 2], residents[1 - step % 2], *job.scalars)

    run_pyopencl_steps()
    run_yokecl_steps()
    cl.enqueue_copy(queue, job.output, buffers[0])
    np.testing.assert_allclose(residents[0].get()[::7], job.output[::7], rtol=1e-4)
    timing.repeat_for_tuning(run_yokecl_steps, effort.tuning_seconds)
    calls = {"PyOpenCL": run_pyopencl_steps, "yokecl": run_yokecl_steps}
    seconds = timing.time_alternately(calls, effort._replace(round_count=3))
    return {name: total / _RESIDENT_STEP_COUNT for name, total in seconds.items()}


def measure_residents(runtimes: list[Runtime], effort: Effort) -> Section:
    """Seconds per step of a 3x3 blur whose arrays stay on one device."""
    measurements = {}
    for runtime in runtimes:
        side = 128 if effort.is_quick else 8192 if runtime.is_discrete else 2048
        measurements[f"{side}x{side}, {runtime.label}"] = functools.partial(
            _time_resident_steps, runtime, Case("blur3", side, side), effort
        )
    return _collect_rows(measurements)


def _time_tracing(runtime: Runtime, effort: Effort) -> Row:
    job = create_job(Case("elementwise", 2048 if effort.is_quick else 64 * MIB))
    call = with_yokecl.create_call(job, runtime)
    timing.repeat_for_tuning(call, effort.tuning_seconds / 2)
    samples: dict[str, list[float]] = {"off": [], "on": []}
    with tempfile.TemporaryDirectory() as directory:
        for _ in range(2 * effort.round_count):
            samples["off"] += [timing.time_call(call) for _ in range(3)]
            with yk.trace(Path(directory, "trace.json")):
                samples["on"] += [timing.time_call(call) for _ in range(3)]
    reference.check_output(job)
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def measure_tracing(runtimes: list[Runtime], effort: Effort) -> Section:
    """Seconds per elementwise launch of 256 MiB, outside and inside a trace."""
    return _collect_rows(
        {runtime.label: functools.partial(_time_tracing, runtime, effort) for runtime in runtimes}
    )


def simulate_balance(runtimes: list[Runtime], effort: Effort) -> Section:
    """The worst fraction of the ideal combined throughput, by the speeds of two model devices."""
    from tests.planning import simulation  # It needs the tests' dependencies.

    rows: dict[str, Row] = {}
    for (speeds, profile, *_), efficiency in simulation.efficiencies().items():
        row = rows.setdefault(f"{max(speeds)}:{min(speeds)}", {})
        row[profile] = min(efficiency, row.get(profile, 1.0))
    return {"rows": rows, "failures": {}}


SECTIONS = {
    "kernel-times": measure_kernel_times,
    "streams": measure_streams,
    "residents": measure_residents,
    "tracing": measure_tracing,
    "simulated": simulate_balance,
}
