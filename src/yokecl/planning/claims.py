"""Which slabs may be in flight together, judged by the host addresses that they use.

Devices that share memory need not be coherent: each writes back whole cache lines. And buffers
that overlap may be used together only for reading. Both rules hold if a slab claims its ranges,
grown to whole lines and buffer alignments, and waits while a claim of another slab is in the way.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from yokecl.planning import regions


class Window(NamedTuple):
    """An aligned range of host memory, and the blocks that are reached through it."""

    start: int
    stop: int
    write: bool
    blocks: tuple[int, ...]


def window(start: int, stop: int, write: bool, block: int, grain: int) -> Window:
    """The window for some bytes of one block."""
    return Window(*regions.widened(start, stop, grain), write, (block,))


def joined(windows: Iterable[Window]) -> list[Window]:
    """The windows, with those that overlap made one. Small arrays often share a cache line."""
    result: list[Window] = []
    for each in sorted(windows):
        if result and each.start < result[-1].stop:
            last = result.pop()
            stop, write = max(last.stop, each.stop), last.write or each.write
            each = Window(last.start, stop, write, last.blocks + each.blocks)
        result.append(each)
    return result


def clash(one: Sequence[Window], other: Sequence[Window]) -> bool:
    """Whether two members' slabs, with these windows, must take turns."""
    return any(
        a.start < b.stop and b.start < a.stop and (a.write or b.write) for a in one for b in other
    )
