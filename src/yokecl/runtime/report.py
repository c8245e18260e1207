"""What a launch did."""

import html
from typing import Any, NamedTuple

from yokecl.driver.device import Device
from yokecl.units import format_bytes

_HEADINGS = ("device", "transfer", "work-items", "share", "slabs", "busy", "copied")
_TEXT_COLUMNS = 2
"""These come first and are aligned left. The rest are numbers."""


def _format_seconds(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


class Share(NamedTuple):
    """One team member's part of a launch."""

    device: Device
    work_items: int = 0
    bytes_copied: int = 0
    busy_seconds: float = 0.0
    """Time with a slab in flight, its copies included."""
    slabs: int = 0
    note: str = ""
    """Why it was left out or dropped, or that another runtime of the same CPU stood in."""

    def plus(self, other: "Share") -> "Share":
        """Both parts together."""
        sums: Any = [a + b for a, b in zip(self[1:-1], other[1:-1], strict=True)]
        return Share._make([self.device, *sums, other.note or self.note])


class Report(NamedTuple):
    """Who did how much of a launch, how long it took, and how many bytes were copied."""

    kernel: str
    seconds: float
    shares: tuple[Share, ...]
    """One for each team member, in team order."""
    reason: str | None
    """Why the launch was not split; None if it was."""

    @property
    def split(self) -> bool:
        """Whether more than one member did some of the work."""
        return sum(share.work_items > 0 for share in self.shares) > 1

    @property
    def bytes_copied(self) -> int:
        """Every copy made: to and from devices, through pinned blocks, and to reorder an array."""
        return sum(share.bytes_copied for share in self.shares)

    def __add__(self, other: Any) -> "Report":
        """The report of two consecutive launches on one team."""
        shares = tuple(a.plus(b) for a, b in zip(self.shares, other.shares, strict=True))
        both = Report(self.kernel, self.seconds + other.seconds, shares, None)
        return both if both.split else both._replace(reason=self.reason or other.reason)

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON-ready values."""
        shares = [
            {**share._asdict(), "device": share.device.name, "transfer": share.device.transfer}
            for share in self.shares
        ]
        totals = {"split": self.split, "bytes_copied": self.bytes_copied}
        return {**self._asdict(), **totals, "shares": shares}

    def _table(self) -> tuple[str, list[tuple[str, ...]], list[str]]:
        total = sum(share.work_items for share in self.shares)
        title = (
            f"{self.kernel}: {total:,} work-items in {_format_seconds(self.seconds)},"
            f" {format_bytes(self.bytes_copied)} copied"
        )
        rows = [
            (
                str(share.device),
                share.device.transfer,
                f"{share.work_items:,}",
                f"{share.work_items / max(total, 1):.1%}",
                str(share.slabs),
                _format_seconds(share.busy_seconds),
                format_bytes(share.bytes_copied),
            )
            for share in self.shares
        ]
        notes = [f"{share.device}: {share.note}" for share in self.shares if share.note]
        return title, [_HEADINGS, *rows], [f"not split: {self.reason}"] * bool(self.reason) + notes

    def __repr__(self) -> str:
        title, rows, notes = self._table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                cell.ljust(width) if at < _TEXT_COLUMNS else cell.rjust(width)
                for at, (cell, width) in enumerate(zip(row, widths, strict=True))
            )
            for row in rows
        ]
        return "\n  ".join([title, *lines, *notes])

    def _repr_html_(self) -> str:
        title, rows, notes = self._table()
        body = "".join(_html_row(row, "td" if at else "th") for at, row in enumerate(rows))
        below = "".join(f"<div>{html.escape(note)}</div>" for note in notes)
        return f"<div><b>{html.escape(title)}</b><table>{body}</table>{below}</div>"


def _html_row(cells: tuple[str, ...], tag: str) -> str:
    parts = []
    for at, cell in enumerate(cells):
        style = f"text-align:{'left' if at < _TEXT_COLUMNS else 'right'};padding:2px 8px"
        style += ";white-space:nowrap" if at else ""
        parts.append(f'<{tag} style="{style}">{html.escape(cell)}</{tag}>')
    return f"<tr>{''.join(parts)}</tr>"
