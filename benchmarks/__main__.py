"""Measures yokecl beside its peers on this machine. `benchmarks.report` publishes the results."""

import argparse
import compileall
import contextlib
import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import yokecl
from benchmarks import features, launches, timing
from benchmarks.contenders import is_yokecl, list_contenders
from benchmarks.machine import Runtime, describe_machine, list_runtimes
from benchmarks.results import RESULTS_DIRECTORY, load_results, merge_results, save_results
from benchmarks.worker import WorkerError
from benchmarks.workloads import Case, list_cases, shrink_case

_FIRST_CALL_CASE = Case("blur3", 2048, 2048)
_SECTION_NAMES = [*features.SECTIONS, "first-calls"]


class _TimeLimitError(Exception):
    """The run has taken `--time-limit` seconds."""


def _raise_time_limit_error(*_: object) -> None:
    raise _TimeLimitError


def _parse_options() -> argparse.Namespace:
    workloads = list(dict.fromkeys(case.workload for case in list_cases(has_gpu=False)))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=workloads + _SECTION_NAMES,
        help="measure these workloads and sections, and keep the other results in the file",
    )
    parser.add_argument(
        "--resume", action="store_true", help="measure only what the results file lacks"
    )
    parser.add_argument("--libraries", nargs="+", help="run only these, such as yokecl numba")
    parser.add_argument("--results", type=Path, help="by default in benchmarks/results/")
    parser.add_argument("--quick", action="store_true", help="tiny arrays, to check the code")
    parser.add_argument(
        "--time-limit", type=float, default=590, help="end the run after this many seconds"
    )
    parser.add_argument(
        "--tuning-seconds",
        type=float,
        default=timing.FULL_EFFORT.tuning_seconds,
        help="how long yokecl repeats a launch before its tuned time is measured",
    )
    options = parser.parse_args()
    if (options.quick or options.libraries) and not options.results:
        parser.error("--quick and --libraries need --results, as their ratios are not publishable")
    return options


def _list_tasks(options: argparse.Namespace, has_gpu: bool) -> dict[str, Case | str]:
    """The selected cases and sections, by their names in the results."""
    cases = [
        shrink_case(case) if options.quick else case
        for case in list_cases(has_gpu)
        if not options.only or case.workload in options.only
    ]
    default_sections = [name for name in _SECTION_NAMES if has_gpu or name != "kernel-times"]
    sections = [name for name in options.only or default_sections if name in _SECTION_NAMES]
    return {case.name: case for case in cases} | {name: name for name in sections}


def _run_task(
    task: Case | str,
    pool: launches.WorkerPool,
    runtimes: list[Runtime],
    options: argparse.Namespace,
) -> dict[str, Any]:
    effort = timing.FULL_EFFORT._replace(tuning_seconds=options.tuning_seconds)
    effort = timing.QUICK_EFFORT if options.quick else effort
    if task in features.SECTIONS:
        process = pool.get_worker(task)
        with contextlib.closing(process):
            try:
                return process.run_function(features.SECTIONS[task], runtimes, effort)
            except WorkerError as error:
                return {"rows": {}, "failures": {task: str(error)}}
    first_call_case = shrink_case(_FIRST_CALL_CASE) if options.quick else _FIRST_CALL_CASE
    case = task if isinstance(task, Case) else first_call_case
    contenders = [
        contender
        for contender in list_contenders(case, runtimes)
        if not options.libraries or contender.library in options.libraries
    ]
    if isinstance(task, Case):
        return launches.measure_case(pool, case, contenders, effort)
    return launches.measure_first_calls(pool, case, contenders)


def _print_entry(name: str, entry: dict[str, Any], elapsed_seconds: float) -> None:
    print(f"[{elapsed_seconds:3.0f} s] {name}")
    for title, row in entry.get("rows", {"ms": entry.get("seconds")}).items():
        cells = (f"{column} {seconds * 1e3:.3g}" for column, seconds in row.items())
        print(f"  {title}:", " | ".join(cells))
    for contender_name, message in entry["failures"].items():
        print(f"  FAILED {contender_name}: {message}")
    sys.stdout.flush()


def run_benchmark(options: argparse.Namespace, pool: launches.WorkerPool) -> int:
    """Measure and save each task in turn. The exit status is 1 if yokecl or a section failed."""
    start = time.monotonic()
    with contextlib.closing(pool.get_worker("machine")) as process:
        runtimes = process.run_function(list_runtimes)
        machine = process.run_function(describe_machine, runtimes)
    path = options.results or RESULTS_DIRECTORY / f"{machine['kind']}.json"
    results = {"machine": machine, "cases": {}, "sections": {}}
    if (options.only or options.resume) and path.exists():
        results = merge_results(load_results(path), results)
    has_failed = False
    signal.signal(signal.SIGALRM, _raise_time_limit_error)
    for name, task in _list_tasks(options, machine["kind"] == "gpu").items():
        entries = results["cases" if isinstance(task, Case) else "sections"]
        if options.resume and name in entries:
            continue
        remaining_seconds = options.time_limit - (time.monotonic() - start)
        try:
            signal.setitimer(signal.ITIMER_REAL, max(remaining_seconds, 1e-3))
            entry = _run_task(task, pool, runtimes, options)
            signal.setitimer(signal.ITIMER_REAL, 0)
        except _TimeLimitError:
            print(f"--time-limit ended the run at {name}; --resume continues from there")
            break
        entries[name] = entry
        save_results(results, path)
        _print_entry(name, entry, time.monotonic() - start)
        has_failed |= any(is_yokecl(failed) or failed == name for failed in entry["failures"])
    return int(has_failed)


if __name__ == "__main__":
    # As after an installation, first launches import bytecode and NumPy picks the CPU's best BLAS
    # kernels. The workers inherit this environment, with the runtime that yokecl registered in it.
    compileall.compile_dir(yokecl.__path__[0], quiet=1)
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(variable, None)
    with (
        tempfile.TemporaryDirectory() as cache_root,
        contextlib.closing(launches.WorkerPool(Path(cache_root))) as worker_pool,
    ):
        sys.exit(run_benchmark(_parse_options(), worker_pool))
