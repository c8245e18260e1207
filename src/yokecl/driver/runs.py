"""The copies that move a run of bytes, which may be rows with gaps between them."""

from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from yokecl.compiler.results import Run
from yokecl.driver import api, host

type Copy = tuple[NDArray[Any], NDArray[Any]]
"""In host memory: the target and the source."""


def ends(room: int, address: int, run: Run) -> Copy:
    """A run packed in a pinned block, and the same run as it lies from `address` on."""
    _, size, stride, count = run
    return host.rows(room, size, size, count), host.rows(address, size, stride or size, count)


def pieces(run: Run, block: int) -> list[Run]:
    """A run cut into parts that fit a block, the last first."""
    start, size, stride, count = run
    step = min(max(size * count // 8, 2 << 20), block)
    if size >= step or count == 1:
        parts = [
            Run(start + row * stride + at, min(step, size - at))
            for row in range(count)
            for at in range(0, size, step)
        ]
    else:
        rows = step // size
        parts = [
            Run(start + row * stride, size, stride, min(rows, count - row))
            for row in range(0, count, rows)
        ]
    return parts[::-1]


def commands(
    upward: bool, buffer: api.Memory, at: int, address: int, run: Run, pitch: int
) -> Iterator[tuple[Any, ...]]:
    """For `Queue.enqueue`: the copies of a run at `at` in a buffer, `pitch` apart on the host.

    NVIDIA refuses a rectangle that does not lie within whole rows of the buffer, though the
    specification allows it. So one that crosses a row's end is cut there, and the last stretch
    goes by itself.
    """
    _, size, stride, count = run
    kind = "upload" if upward else "download"
    line, rect = (api.write_buffer, api.write_rect) if upward else (api.read_buffer, api.read_rect)
    rows = count - 1
    if rows:
        fitting = min(size, stride - at % stride)
        for skip, width in ((0, fitting), (fitting, size - fitting)):
            if width:
                memory = host.view(address + skip, pitch * (rows - 1) + width)
                corners = divmod(at + skip, stride)[::-1], (0, 0)
                shape = (width, rows), (stride,), (pitch,)
                yield kind, width * rows, rect, buffer, memory, *corners, *shape, None, False
    last = host.view(address + rows * pitch, size)
    yield kind, size, line, buffer, last, at + rows * stride, None, False
