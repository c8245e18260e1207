"""The range of a stored array's rows that is in memory during a launch in parts."""

import math
import sys
from collections.abc import Iterator

import numpy as np

import yokecl as yk
from yokecl.files import parts
from yokecl.files.stored import Array, Index, StoredArray, get_chunk_shape, release_pages


def choose_row_axis(*arrays: StoredArray) -> int:
    """The first axis along which a layer of chunks is small, for arrays of one shape.

    The axes before it are merged into it, so shape (1, 1, 1, Y, X) has Y rows instead of one. An
    axis along which chunks extend cannot be merged: its chunks would be decoded repeatedly.
    """
    shape = arrays[0].shape
    item_size = max(array.dtype.itemsize for array in arrays)
    for axis, length in enumerate(shape[:-2]):
        chunk_length = min(length, max(get_chunk_shape(array)[axis] for array in arrays))
        if chunk_length > 1 or math.prod(shape[axis + 1 :]) * item_size <= parts.PART_BYTES // 8:
            return axis
    return max(0, len(shape) - 2)


class RowWindow:
    """Moves by whole chunks and keeps the rows that it still covers.

    A launch that traverses the array in order therefore decodes and encodes each chunk once.
    """

    def __init__(
        self, source: StoredArray | None, target: StoredArray | None, merge_axes: bool = True
    ) -> None:
        """Rows start with the values of `source`, or as zeros, and are stored to `target`."""
        arrays = [array for array in (target, source) if array is not None]
        self._source, self._target = source, target
        self._axis = choose_row_axis(*arrays) if merge_axes else 0
        self._outer_shape = arrays[0].shape[: self._axis]
        self._axis_length, *row_shape = arrays[0].shape[self._axis :]
        self._chunk_rows = max(get_chunk_shape(array)[self._axis] for array in arrays)
        self.shape = (math.prod(self._outer_shape) * self._axis_length, *row_shape)
        self.dtype = arrays[0].dtype
        self.row_bytes = math.prod(row_shape) * self.dtype.itemsize
        self._rows = range(0)
        self._values: Array = np.empty((0, *row_shape), self.dtype)
        self._unstored = [range(self.shape[0])]
        """The rows that have never been stored to `target`, in order."""

    def cover_rows(self, required: range) -> Array | yk.Piece:
        """Load `required` and the rest of its chunks, and return the kernel argument."""
        rows = range(0)
        if required:
            last = self._get_chunk_rows(required[-1])
            rows = range(self._get_chunk_rows(required.start).start, last.stop)
        if rows != self._rows:
            self._move_to(rows)
        return parts.make_piece(self._values, self.shape, rows.start)

    def flush_rows(self) -> None:
        """Store the rows in memory, and the initial values of those that were never covered."""
        self.cover_rows(range(0))
        if self._target is None:
            return
        step = max(1, parts.PART_BYTES // 4 // self.row_bytes)
        while self._unstored:
            rows = self._unstored[0][:step]
            self.cover_rows(rows)
            self.cover_rows(range(0))

    def _get_chunk_rows(self, row: int) -> range:
        index = row % self._axis_length
        start = row - index % self._chunk_rows
        return range(start, min(start + self._chunk_rows, row - index + self._axis_length))

    def _move_to(self, rows: range) -> None:
        kept = parts.intersect_ranges(self._rows, rows)
        if self._target is not None:
            for evicted in _subtract_ranges([self._rows], [kept]):
                for index, view in self._iterate_views(evicted):
                    self._target[index] = view
                    release_pages(self._target)
                self._unstored = _subtract_ranges(self._unstored, [evicted])
        # The previous buffer is freed before the next is allocated.
        kept_values = self._view_rows(kept).copy() if kept else None
        del self._values
        self._rows, self._values = rows, yk.empty((len(rows), *self.shape[1:]), self.dtype)
        if kept_values is not None:
            self._view_rows(kept)[...] = kept_values
        added = _subtract_ranges([rows], [kept])
        stored = _subtract_ranges(added, self._unstored)
        for run in stored:
            self._load_rows(run, self._target)
        for run in _subtract_ranges(added, stored):
            self._load_rows(run, self._source)

    def _load_rows(self, rows: range, origin: StoredArray | None) -> None:
        for index, view in self._iterate_views(rows):
            if origin is None:
                view[...] = np.zeros((), self.dtype)
            else:
                view[...] = origin[index]
                release_pages(origin)

    def _view_rows(self, rows: range) -> Array:
        return self._values[rows.start - self._rows.start : rows.stop - self._rows.start]

    def _iterate_views(self, rows: range) -> Iterator[tuple[Index, Array]]:
        """Indices into the stored array that cover `rows`, each with its part of the window."""
        while rows:
            outer, start = divmod(rows.start, self._axis_length)
            count = min(len(rows), self._axis_length - start)
            position = np.unravel_index(outer, self._outer_shape)
            index = (*(slice(int(i), int(i) + 1) for i in position), slice(start, start + count))
            yield index, self._view_rows(rows[:count])[(np.newaxis,) * self._axis]
            rows = rows[count:]


def _subtract_ranges(ranges: list[range], removed: list[range]) -> list[range]:
    for gap in filter(None, removed):
        sides = (range(gap.start), range(gap.stop, sys.maxsize))
        ranges = [
            rows
            for whole in ranges
            for side in sides
            if (rows := parts.intersect_ranges(whole, side))
        ]
    return [rows for rows in ranges if rows]
