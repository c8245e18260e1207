"""When the split of launches over resident arrays should move."""

from collections.abc import Sequence
from typing import NamedTuple

_COPY_RATE = 4e9
"""Bytes per second assumed for moving data between devices: down, then up, unpinned."""
_SETTLING = 4
_WINDOW = 8


class Split(NamedTuple):
    """Fixed shares, and how the latest launches went with them."""

    weights: tuple[float, ...]
    """By member; they sum to 1."""
    launches: int = 0
    seconds: tuple[float, ...] = ()
    """By member: busy seconds in the current window of launches."""
    wall: float = 0.0
    regret: float = 0.0
    """Seconds that a better split would have saved so far."""


def observed(split: Split, busy: Sequence[float], wall: float, nbytes: int) -> Split:
    """The split after one more launch over `nbytes` of resident memory.

    It moves once the time lost by staying exceeds the cost of moving, so noise does not move it.
    """
    launches = split.launches + 1
    if launches <= _SETTLING:  # These compile and upload.
        return split._replace(launches=launches)
    seconds = tuple(a + b for a, b in zip(split.seconds or [0.0] * len(busy), busy, strict=True))
    wall += split.wall
    if (launches - _SETTLING) % _WINDOW:
        return Split(split.weights, launches, seconds, wall, split.regret)
    rates = [
        share / spent if spent else 0.0 for share, spent in zip(split.weights, seconds, strict=True)
    ]
    together = 1 / sum(rates) + wall - max(seconds)
    alone = 1 / max(rates)
    if alone < together:
        better = tuple(float(at == rates.index(max(rates))) for at in range(len(rates)))
    else:
        better = tuple(rate / sum(rates) for rate in rates)
    gain = wall - min(alone, together)
    if gain < 0.1 * wall:
        return Split(split.weights, launches)
    moved = sum(abs(a - b) for a, b in zip(better, split.weights, strict=True)) / 2
    if split.regret > moved * nbytes / _COPY_RATE:
        return Split(better)
    return Split(split.weights, launches, regret=split.regret + gain)
