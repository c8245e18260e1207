"""How the rows that a task needs of an input get to it."""

import itertools
import operator
from bisect import bisect_left, bisect_right
from typing import Any

import numpy as np
from dask.array.chunk import getitem
from dask.base import is_dask_collection
from dask.core import flatten
from dask.task_spec import DataNode, GraphNode, Task, TaskRef

from yokecl.dask.tasks import Corner
from yokecl.files.parts import intersect_ranges

type Key = tuple[Any, ...]
type Graph = dict[Any, GraphNode]


class Blocks:
    """Adds to a graph what delivers an input's rows. Tasks that need the same rows share it."""

    def __init__(self, array: Any, name: str, graph: Graph) -> None:
        self._array, self._name, self._graph = array, name, graph
        if is_dask_collection(array):
            # With query planning, the keys have another name than the array.
            self._chunk_name = next(flatten(array.__dask_keys__()))[0]
            self._edges, *others = ([0, *itertools.accumulate(sizes)] for sizes in array.chunks)
            self._columns = [
                (tuple(index for index, _ in column), tuple(at for _, at in column))
                for column in itertools.product(*(_filled(edges) for edges in others))
            ]

    def of(self, rows: range) -> dict[Corner, Key]:
        """The keys of blocks that make up `rows`, by where in those rows each begins."""
        if not rows:
            return {}
        if is_dask_collection(self._array):
            return self._from_chunks(rows)
        key, cut = (self._name, rows.start, rows.stop), slice(rows.start, rows.stop)
        if isinstance(self._array, np.ndarray):
            self._graph[key] = DataNode(key, np.asarray(self._array[cut]))
        else:
            # A Zarr array travels as its address, and the worker reads the rows.
            self._graph[key] = Task(key, operator.getitem, DataNode(None, self._array), cut)
        return {(0,) * len(self._array.shape): key}

    def _from_chunks(self, rows: range) -> dict[Corner, Key]:
        edges, blocks = self._edges, {}
        for band in range(bisect_right(edges, rows.start) - 1, bisect_left(edges, rows.stop)):
            held = range(edges[band], edges[band + 1])
            used = intersect_ranges(rows, held)
            for index, corner in self._columns if used else ():
                key = (self._chunk_name, band, *index)
                if used != held:
                    # Cut where the chunk lies, so that only the halo crosses the network.
                    cut = (slice(used.start - held.start, used.stop - held.start),)
                    chunk, key = key, (self._name, used.start, used.stop, *index)
                    self._graph[key] = Task(key, getitem, TaskRef(chunk), cut)
                blocks[(used.start - rows.start, *corner)] = key
        return blocks


def _filled(edges: list[int]) -> list[tuple[int, int]]:
    """The index and the start of each chunk that is not empty."""
    return [(i, start) for i, (start, stop) in enumerate(itertools.pairwise(edges)) if start < stop]
