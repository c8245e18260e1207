"""Arithmetic on regions of bytes, and on sets of intervals."""

from collections.abc import Iterable

from yokecl.compiler.results import Region, Run

type Interval = tuple[int, int]
"""From a first byte up to, but not including, a last."""


def hull(region: Region) -> Interval:
    """The least interval that holds a non-empty region."""
    if len(region) == 1:
        return region[0].start, region[0].stop
    return min(run.start for run in region), max(run.stop for run in region)


def nbytes(region: Region) -> int:
    """The bytes that copying each run moves."""
    return sum(run.size * run.count for run in region)


def moved(region: Region, by: int) -> Region:
    """The region, `by` bytes further on."""
    return tuple(run._replace(start=run.start + by) for run in region) if by else region


def union(runs: Iterable[Run]) -> Region:
    """The same bytes, with contiguous runs joined and repeated runs dropped."""
    distinct = sorted(set(runs))
    joined = unite((run.start, run.stop) for run in distinct if run.count == 1)
    strided = [run for run in distinct if run.count > 1 and subtract([hull((run,))], joined)]
    return tuple(sorted([*(Run(start, stop - start) for start, stop in joined), *strided]))


def may_overlap(one: Region, other: Region) -> bool:
    """False only if the regions share no byte."""
    return any(a.start < b.stop and b.start < a.stop for a in one for b in other)


def widened(start: int, stop: int, grain: int) -> Interval:
    """The interval grown at both ends to multiples of `grain`."""
    return start - start % grain, stop + -stop % grain


def unite(intervals: Iterable[Interval]) -> list[Interval]:
    """The same bytes, as sorted intervals that do not touch."""
    result: list[Interval] = []
    for start, stop in sorted(intervals):
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(result[-1][1], stop))
        elif start < stop:
            result.append((start, stop))
    return result


def subtract(intervals: Iterable[Interval], holes: Iterable[Interval]) -> list[Interval]:
    """What is left of the intervals without the holes."""
    left = list(intervals)
    for low, high in holes:
        left = [
            (a, b)
            for start, stop in left
            for a, b in ((start, min(stop, low)), (max(start, high), stop))
            if a < b
        ]
    return left


def intersect(one: Iterable[Interval], other: Iterable[Interval]) -> list[Interval]:
    """The bytes that are in both."""
    other = list(other)
    pairs = ((max(a, c), min(b, d)) for a, b in one for c, d in other)
    return [(start, stop) for start, stop in pairs if start < stop]
