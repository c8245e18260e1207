"""The project's speed targets, each against the baseline that it names, for developers."""

import statistics
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.contenders import is_copy, is_yokecl
from benchmarks.results import Results

type Rows = dict[str, dict[str, float]]

_TINY_CASE = "elementwise 1024"


class Target(NamedTuple):
    """`speedups` has, by case, the baseline's time over yokecl's. Each must reach `min_speedup`."""

    title: str
    min_speedup: float
    speedups: dict[str, float]


def _compute_speedups(rows: Rows, contender_name: str, *baseline_names: str) -> dict[str, float]:
    """Over the fastest of `baseline_names` in each row."""
    return {
        title: min(row[name] for name in baseline_names if name in row) / row[contender_name]
        for title, row in rows.items()
        if contender_name in row and any(name in row for name in baseline_names)
    }


def _select_rows(rows: Rows, *workloads: str) -> Rows:
    return {
        title: row
        for title, row in rows.items()
        if title.split()[0] in workloads and title != _TINY_CASE
    }


def _list_runtime_targets(rows: Rows, label: str, yokecl_name: str) -> Iterator[Target]:
    copy_names = {name for row in rows.values() for name in row if is_copy(name)}
    plain_names = [f"PyOpenCL zero-copy, {label}", f"PyOpenCL reused, {label}"]
    masked_name = f"yokecl masked, {label}"
    for title, min_speedup, workloads, baseline_names in (
        ("a threaded copy", 1 / 1.5, ("elementwise", "blur3"), copy_names),
        ("Numba", 1, ("elementwise", "blur3"), ["Numba"]),
        ("blocked Numba", 2, ("transpose", "rotate90"), ["Numba"]),
        ("NumPy's BLAS", 1 / 1.5, ("matmul",), ["NumPy"]),
        ("PyOpenCL", 3, ("image_blur3", "median3"), plain_names),
        ("indices proved in bounds", 1 / 1.1, ("gather", "histogram_int"), [masked_name]),
    ):
        speedups = _compute_speedups(_select_rows(rows, *workloads), yokecl_name, *baseline_names)
        yield Target(f"{label}, over {title}", min_speedup, speedups)


def list_targets(results: Results) -> Iterator[Target]:
    """Every target. One whose rows are not in `results` has no speedups."""
    cases, default_team = results["cases"], results["machine"]["default_team"]
    rows = {title: case["seconds"] for title, case in cases.items()}
    names = sorted({name for row in rows.values() for name in row})
    reused_prefix = "PyOpenCL reused, "
    labels = {name.split(", ")[1] for name in names if name.startswith((reused_prefix, "yokecl, "))}
    for label in sorted(labels | set(default_team)):
        yokecl_name = "yokecl" if [label] == default_team else f"yokecl, {label}"
        if label != "GPU":
            yield from _list_runtime_targets(rows, label, yokecl_name)
        tiny_rows = {_TINY_CASE: rows.get(_TINY_CASE, {})}
        speedups = _compute_speedups(tiny_rows, yokecl_name, reused_prefix + label)
        yield Target(f"{label}, a 4 KiB call over write, launch and read", 0.8, speedups)
    early_speedups = {
        f"{title}, {name}": case["seconds"][name] / statistics.mean(launches["early"])
        for title, case in cases.items()
        for name, launches in case["first_launches"].items()
    }
    yield Target("Launches 2 to 10, over the tuned time", 1 / 1.2, early_speedups)
    if len(default_team) > 1:
        single_names = [f"yokecl, {label}" for label in default_team]
        split_names = [name for name in names if is_yokecl(name) and "%" in name]
        speedups = _compute_speedups(rows, "yokecl", *single_names)
        yield Target("The default team, over its fastest device", 0.95, speedups)
        speedups = _compute_speedups(rows, "yokecl pinned", *split_names)
        yield Target("The default team on pinned arrays, over the best fixed split", 0.95, speedups)
    for title, min_speedup, section_name, contender_name, baseline_name in (
        ("Kernel time, over the user's text", 1 / 1.05, "kernel-times", "yokecl", "User's text"),
        ("A stream, over a plain loop", 2, "streams", "yokecl", "PyOpenCL loop"),
        ("A resident stencil, over PyOpenCL", 0.95, "residents", "yokecl", "PyOpenCL"),
        ("Tracing on, over off", 0.97, "tracing", "on", "off"),
    ):
        section_rows = results["sections"].get(section_name, {}).get("rows", {})
        speedups = _compute_speedups(section_rows, contender_name, baseline_name)
        yield Target(title, min_speedup, speedups)


def print_targets(results: Results) -> None:
    """Print each measured target, and mark the cases that miss it."""
    print(results["machine"]["title"])
    for title, min_speedup, speedups in list_targets(results):
        if speedups:
            print(f"  {title}: at least {min_speedup:.2f}")
        for case_title, speedup in speedups.items():
            status = "met" if speedup >= min_speedup else "MISSED"
            print(f"    {status:6} {speedup:6.2f} {case_title}")
