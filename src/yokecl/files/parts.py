"""Arithmetic on ranges of rows, for launches that run in parts."""

import math

import yokecl as yk
from yokecl.files.stored import Array, Shape, StoredArray, get_chunk_shape

PART_BYTES = 128 << 20
"""For all arrays together, before halos are added and rows are rounded to whole chunks."""


def count_part_rows(array: StoredArray, bytes_per_row: int) -> int:
    """The row count of one array's share of a part: a multiple of its chunks' row count."""
    chunk_rows = int(get_chunk_shape(array)[0])
    return chunk_rows * max(1, PART_BYTES // 2 // max(1, chunk_rows * bytes_per_row))


def compute_hull(*ranges: range) -> range:
    """The shortest range that contains all of `ranges`."""
    nonempty = [rows for rows in ranges if rows] or [range(0)]
    return range(min(rows.start for rows in nonempty), max(rows.stop for rows in nonempty))


def get_accessed_rows(reach: yk.Reach) -> range:
    return compute_hull(reach.reads, reach.writes)


def count_row_bytes(array: StoredArray) -> int:
    return math.prod(array.shape[1:]) * array.dtype.itemsize


def make_piece(rows: Array, shape: Shape, start: int) -> Array | yk.Piece:
    """The kernel argument for an array of `shape`, of which `rows` begin at row `start`."""
    return rows if rows.shape == shape else yk.Piece(rows, shape, start)


def intersect_ranges(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def split_equally(plan: yk.Explanation, count: int) -> list[range]:
    """The launch's ids in at most `count` ranges of whole granules."""
    if plan.granule is None:
        return [plan.ids]
    step = math.ceil(len(plan.ids) / max(count, 1) / plan.granule) * plan.granule
    return [plan.ids[start : start + step] for start in range(0, len(plan.ids), step)]
