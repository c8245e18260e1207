"""Writes the tables of the README and of docs/performance.md, and the plot, from stored results."""

import argparse
import functools
import math
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks import targets
from benchmarks.contenders import is_copy, is_peer, is_yokecl
from benchmarks.results import (
    RESULTS_DIRECTORY,
    Results,
    find_fastest_peer,
    load_results,
    merge_results,
    save_results,
)

_ROOT = Path(__file__).parents[1]
PAGE_PATHS = (_ROOT / "README.md", _ROOT / "docs" / "performance.md")
_PLOT_PATH = _ROOT / "docs" / "performance.png"
_GENERATED_BLOCK = re.compile(r"<!-- generated: (\S+) -->\n.*?<!-- end -->", re.DOTALL)
_HEADLINE_WORKLOADS = ("elementwise", "blur3", "transpose", "matmul")
"""The README shows the largest case of each."""
_SECTION_TITLES = {
    "first-calls": "First call of blur3 2048x2048 in a new process, ms",
    "kernel-times": "Kernel time on the device, ms",
    "streams": "Streams, ms per frame",
    "residents": "Resident blur3, ms per step",
    "tracing": "Tracing, ms per launch",
}


def _format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table, without the columns that have no value."""
    columns = [column for column in zip(headings, *rows, strict=True) if any(column[1:])]
    lines = zip(*((heading, "---", *cells) for heading, *cells in columns), strict=True)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _format_number(value: float | None, scale: float = 1e3) -> str:
    if value is None:
        return ""
    return f"{value * scale:.0f}" if value * scale >= 100 else f"{value * scale:.3g}"


def _format_rows(title: str, rows: dict[str, dict[str, float]], scale: float = 1e3) -> str:
    names = list(dict.fromkeys(name for row in rows.values() for name in row))
    cells = [
        [row_title, *(_format_number(row.get(name), scale) for name in names)]
        for row_title, row in rows.items()
    ]
    return _format_table([title, *names], cells)


def _compute_speedups(results: Results) -> dict[str, float]:
    """By case, the fastest peer's time over that of yokecl's default team on ordinary arrays."""
    return {
        name: case["seconds"][peer] / case["seconds"]["yokecl"]
        for name, case in results["cases"].items()
        if "yokecl" in case["seconds"] and (peer := find_fastest_peer(case["seconds"]))
    }


def _summarize_case(case: dict[str, Any], speedup: float) -> dict[str, str]:
    seconds, launches = case["seconds"], case["first_launches"].get("yokecl", {})
    peer = find_fastest_peer(seconds)
    copy_seconds = min((seconds[name] for name in seconds if is_copy(name)), default=None)
    return {
        "First launch, empty cache": _format_number(launches.get("empty_cache")),
        "First launch, warm cache": _format_number(launches.get("warm_cache")),
        "Launches 2 to 10": _format_number(statistics.mean(launches["early"])) if launches else "",
        "Tuned": _format_number(seconds["yokecl"]),
        "Threaded copy": _format_number(copy_seconds),
        "Fastest peer": f"{_format_number(seconds[peer])} ({peer})",
        "Speedup": f"{speedup:.2g}",
    }


def _format_summaries(summaries: list[dict[str, str]]) -> str:
    headings = list(summaries[0]) if summaries else []
    return _format_table(headings, [list(summary.values()) for summary in summaries])


def _count_items(case_name: str) -> int:
    sizes = case_name.split()[1].replace("M", f"x{1 << 20}").split("x")
    return math.prod(map(int, sizes))


def _list_libraries(results: Results) -> str:
    names = {name for case in results["cases"].values() for name in case["seconds"]}
    return ", ".join(sorted({re.split("[ ,]", name)[0] for name in filter(is_peer, names)}))


def _format_headline(machines: dict[str, Results]) -> str:
    summaries, totals = [], []
    for results in machines.values():
        title, speedups = results["machine"]["title"], _compute_speedups(results)
        for workload in _HEADLINE_WORKLOADS:
            names = [name for name in speedups if name.split()[0] == workload]
            if name := max(names, key=_count_items, default=None):
                summary = _summarize_case(results["cases"][name], speedups[name])
                del summary["First launch, warm cache"], summary["Threaded copy"]
                summaries.append({"Machine": title, "Case": name, **summary})
        if values := list(speedups.values()):
            totals.append(
                f"- {title}: fastest in {sum(value > 1 for value in values)} of {len(values)}"
                f" cases, with speedups from {min(values):.2g} to {max(values):.2g} and a median of"
                f" {statistics.median(values):.2g}. Peers: {_list_libraries(results)}."
            )
    return _format_summaries(summaries) + "\n\n" + "\n".join(totals)


def _format_failures(results: Results) -> str:
    """Error messages are code spans, so that Markdown shows them as text."""
    return "\n".join(
        f"- {entry_name}, {name} failed: `{' '.join(message.replace('`', '').split())}`"
        for entry_name, entry in (results["cases"] | results["sections"]).items()
        for name, message in entry["failures"].items()
    )


def _format_machine(results: Results) -> str:
    machine, cases = results["machine"], dict(sorted(results["cases"].items()))
    summaries = [
        {"Case, ms": name, **_summarize_case(cases[name], speedup)}
        for name, speedup in sorted(_compute_speedups(results).items())
    ]
    parts = [
        "\n".join(f"- {line}" for line in [*machine["devices"], ", ".join(machine["software"])]),
        _format_summaries(summaries),
    ]
    for title, is_selected in (("yokecl, tuned, ms", is_yokecl), ("Peers, ms", is_peer)):
        rows = {
            case_name: {name: time for name, time in case["seconds"].items() if is_selected(name)}
            for case_name, case in cases.items()
        }
        parts.append(_format_rows(title, rows))
    for name, title in _SECTION_TITLES.items():
        parts.append(_format_rows(title, results["sections"].get(name, {}).get("rows", {})))
    return "\n\n".join(filter(None, [*parts, _format_failures(results)]))


def load_machines() -> dict[str, Results]:
    """The stored results by kind of machine, the GPU's first."""
    paths = sorted(RESULTS_DIRECTORY.glob("*.json"), reverse=True)
    return {path.stem: load_results(path) for path in paths}


def render_page(text: str, machines: dict[str, Results]) -> str:
    """`text` with each of its generated blocks rebuilt from `machines`."""
    blocks = {kind: _format_machine(results) for kind, results in machines.items()}
    blocks["headline"] = _format_headline(machines)
    for results in machines.values():
        if rows := results["sections"].get("simulated", {}).get("rows"):
            blocks["simulated"] = _format_rows("Speeds", rows, scale=1)
    return _GENERATED_BLOCK.sub(
        lambda match: (
            f"<!-- generated: {match[1]} -->\n{blocks.get(match[1], 'Not measured.')}\n<!-- end -->"
        ),
        text,
    )


def _draw_plot(machines: dict[str, Results]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6 * len(machines), 6), layout="constrained")
    panels = figure.subplots(1, len(machines), squeeze=False)[0]
    for axes, results in zip(panels, machines.values(), strict=True):
        speedups = dict(sorted(_compute_speedups(results).items()))
        peers = [find_fastest_peer(results["cases"][name]["seconds"]) for name in speedups]
        bars = axes.barh(
            [f"{name} ({peer})" for name, peer in zip(speedups, peers, strict=True)],
            [speedup - 1 for speedup in speedups.values()],
            left=1,
            color=["#2a7f62" if speedup >= 1 else "#c0504d" for speedup in speedups.values()],
        )
        labels = [f"{speedup:.2g}" for speedup in speedups.values()]
        axes.bar_label(bars, labels, padding=2, fontsize=8)
        axes.set(xscale="log", xlabel="speedup over the fastest peer", xmargin=0.15)
        axes.set_title(results["machine"]["title"], fontsize=10)
        axes.tick_params(which="both", labelsize=8)
        axes.invert_yaxis()
    figure.savefig(_PLOT_PATH, dpi=90)


def main() -> None:
    """Store the results named on the command line, rewrite the pages, and print the targets."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument(
        "paths",
        nargs="*",
        type=Path,
        help="results of one machine; merged in order, they replace its stored results",
    )
    if paths := parser.parse_args().paths:
        merged = functools.reduce(merge_results, map(load_results, paths))
        save_results(merged, RESULTS_DIRECTORY / f"{merged['machine']['kind']}.json")
    machines = load_machines()
    for path in PAGE_PATHS:
        path.write_text(render_page(path.read_text("utf-8"), machines), "utf-8")
    _draw_plot(machines)
    for results in machines.values():
        targets.print_targets(results)


if __name__ == "__main__":
    main()
