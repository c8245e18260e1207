"""The chart of `yokecl bench --plot`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from yokecl.cli.request import UsageError


def check(path: Path) -> None:
    """Refuse now what would otherwise fail after all the measuring."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"--plot takes a .png, .svg or .pdf file, not {path}")
    path.parent.stat()


def draw(path: Path, results: Sequence[dict[str, Any]]) -> None:
    """One panel for each device, and in it one bar for each way of moving data."""
    figure = Figure((8, 0.4 + 3 * len(results)), layout="constrained")
    panels = figure.subplots(len(results), squeeze=False)[:, 0]
    for panel, result in zip(panels, results, strict=True):
        ways = [transfer["way"] for transfer in result["transfers"]]
        rates = [(transfer["trip"] or 0) / 1e9 for transfer in result["transfers"]]
        colours = ["tab:orange" if way.startswith("yokecl") else "tab:gray" for way in ways]
        panel.bar_label(panel.barh(ways, rates, color=colours), fmt="%.1f", padding=3)
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
        device = result["device"]
        panel.set_title(f"{device['name']}\n{device['platform']}", loc="left", parse_math=False)
        panel.set_xlabel("GB/s, from the host through a kernel and back")
    figure.savefig(path, dpi=120)
