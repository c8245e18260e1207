"""Which work-items make which rows of the output. Values in, values out."""

from bisect import bisect_left
from collections.abc import Callable, Iterable

from yokecl.files.parts import intersect_ranges


def writers(
    chunks: Iterable[range], ids: range, granule: int, writes: Callable[[range], range]
) -> list[range]:
    """For each run of rows, a run of `ids` outside which nothing writes to those rows.

    `writes` gives the rows that some ids may write. Where a granule writes on both sides of a
    chunk's edge, both chunks get it: tasks share no memory, so it still takes effect once in each.
    """
    count = -(-len(ids) // granule)

    def misses(rows: range, some: range) -> bool:
        return not some or not intersect_ranges(rows, writes(some))

    def granules(rows: range, guess: tuple[int, int]) -> tuple[int, int]:
        start = _first(lambda g: not misses(rows, ids[: (g + 1) * granule]), count, guess[0])
        return start, _first(lambda g: misses(rows, ids[g * granule :]), count, guess[1])

    parts = []
    last = before = (0, 0)
    for rows in chunks:
        # Chunks are mostly alike, so the last two say where the next lies, at any array size.
        guess = (2 * last[0] - before[0], 2 * last[1] - before[1])
        before, last = last, granules(rows, guess)
        parts.append(ids[last[0] * granule : last[1] * granule])
    return parts


def _first(holds: Callable[[int], bool], count: int, guess: int) -> int:
    """The least number below `count` from which on `holds` is true, or else `count`."""
    low = high = min(max(guess, 0), count)
    step = 1
    while low > 0 and holds(low - 1):
        low, high, step = max(low - 1 - step, 0), low - 1, 2 * step
    while high < count and not holds(high):
        low, high, step = high + 1, min(high + 1 + step, count), 2 * step
    return low + bisect_left(range(low, high), True, key=holds)
