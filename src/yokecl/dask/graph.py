"""From a launch to a graph with one task for each band of the output's rows."""

import copy
import enum
import itertools
import math
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.base import is_dask_collection
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, DataNode, Task, TaskRef
from numpy.typing import DTypeLike

import yokecl as yk
from yokecl import caller
from yokecl.dask import tasks
from yokecl.dask.blocks import Blocks, Graph, Key
from yokecl.dask.cuts import writers
from yokecl.files.parts import (
    PART_BYTES,
    compute_hull,
    count_part_rows,
    count_row_bytes,
    get_accessed_rows,
    split_equally,
)
from yokecl.files.stored import Shape

_LARGEST_BAND = 4 * PART_BYTES
_MERGED_AT_ONCE = 8


class Marker(enum.Enum):
    OUT = "the array that the launch makes"


OUT = Marker.OUT


def launch(
    kernel: yk.Kernel,
    global_size: int | Sequence[int],
    *args: Any,
    out: tuple[int | Sequence[int], DTypeLike],
    chunks: int | None = None,
    local_size: int | Sequence[int] | None = None,
    global_offset: int | Sequence[int] | None = None,
) -> da.Array:
    """`kernel(global_size, *args)` as a lazy array, equal to what one machine would compute.

    One of `args` is `OUT`, an array of zeros whose shape and type are `out`, and the only one that
    the kernel may write. The others may be Dask, Zarr or NumPy arrays, chunked in any way. Each
    chunk of the result is a band of whole rows, `chunks` of them if that is given.
    """
    given = [tasks.array_of(argument) for argument in args]
    marked = [position for position, argument in enumerate(given) if argument is OUT]
    if len(marked) != 1:
        raise yk.ArgumentError(f"{kernel.name} needs yokecl.dask.OUT once, not {len(marked)} times")
    if chunks is not None and chunks < 1:
        raise yk.ArgumentError(f"chunks is a number of rows, and cannot be {chunks}")
    blank = np.broadcast_to(np.zeros((), out[1]), out[0])
    arrays = {
        position: _checked(kernel, parameter.name, blank)
        if array is OUT
        else _snapshot_array(_checked(kernel, parameter.name, array))
        for position, (parameter, array) in enumerate(zip(kernel.parameters, given, strict=False))
        if (parameter.kind in ("buffer", "image") and array is not None) or array is OUT
    }
    absent = [
        None if position in arrays else copy.deepcopy(value) for position, value in enumerate(args)
    ]
    for position, array in arrays.items():
        nothing = yk.Piece.absent(array.shape, array.dtype)
        absent[position] = tasks.with_array(args[position], nothing)
    plan = kernel.explain(global_size, *absent, local_size=local_size, global_offset=global_offset)
    # A worker with other devices might choose other groups.
    options = {"local_size": plan.local_size, "global_offset": global_offset}
    recipe = tasks.Recipe(kernel, global_size, options, tuple(absent), list(arrays), marked[0])
    builder = _Builder(recipe, plan, arrays)
    bands = builder.add_merged() if builder.out_name in plan.merged else builder.add_bands(chunks)
    lazy = [array for array in arrays.values() if is_dask_collection(array)]
    sizes = (tuple(map(len, bands)), *((n,) for n in blank.shape[1:]))
    return _create_array(builder.name, builder.graph, lazy, sizes, blank.dtype)


def _create_array(
    name: str, graph: Graph, inputs: list[Any], chunks: tuple[Shape, ...], dtype: np.dtype[Any]
) -> da.Array:
    """The array whose chunks are the keys `(name, *index)` of `graph`, which reads `inputs`."""
    meta = np.empty((0,) * len(chunks), dtype)
    if da.Array is da.core.Array:
        layers = HighLevelGraph.from_collections(name, graph, dependencies=inputs)
        return da.Array(layers, name, chunks, meta=meta)
    # With `array.query-planning`, an array is an expression. The collection protocol's way to make
    # one from a graph is to rebuild a template, as `persist` does.
    # `map_blocks` only gives the template keys that no other launch's template has.
    blank = da.empty(tuple(map(sum, chunks)), chunks=chunks, dtype=dtype)
    template = blank.map_blocks(np.copy, name=name, meta=meta)
    merged = dict(graph)
    for array in inputs:
        merged.update(array.__dask_graph__())
    for key in flatten(template.__dask_keys__()):
        merged.setdefault(key, Alias(key, (name, *key[1:])))
    rebuild, rebuild_args = template.__dask_postpersist__()
    result: da.Array = rebuild(merged, *rebuild_args)
    return result


def _snapshot_array(array: Any) -> Any:
    """A NumPy array is copied, as by `da.from_array`. A mapped file is storage, as Zarr is."""
    is_file = isinstance(array, np.memmap) and array.mode in ("r", "r+", "w+")
    return array.copy() if isinstance(array, np.ndarray) and not is_file else array


def _checked(kernel: yk.Kernel, name: str, array: Any) -> Any:
    if not getattr(array, "shape", ()):
        raise yk.ArgumentError(f"{kernel.name}: {name} must be a Dask, Zarr or NumPy array")
    if isinstance(getattr(array, "_meta", array), np.ma.MaskedArray):
        raise yk.ArgumentError(
            f"{kernel.name}: {name} is a masked array, and a kernel cannot see the mask; fill it"
        )
    if any(map(math.isnan, array.shape)):
        raise yk.ArgumentError(
            f"{kernel.name}: {name}'s size is unknown; compute_chunk_sizes() first"
        )
    return array


class _Builder:
    """The graph of one launch."""

    def __init__(self, recipe: tasks.Recipe, plan: yk.Explanation, arrays: dict[int, Any]) -> None:
        kernel, self._token = recipe.kernel, uuid.uuid4().hex
        self.name = f"{kernel.name}-{self._token}"
        self.graph: Graph = {}
        self._recipe, self._plan, self._arrays = recipe, plan, arrays
        self._names = {position: kernel.parameters[position].name for position in arrays}
        self.out_name = self._names[recipe.out]
        self._shape: Shape = arrays[recipe.out].shape
        self._blocks = {
            position: Blocks(array, f"{self._names[position]}-rows-{self._token}", self.graph)
            for position, array in arrays.items()
            if position != recipe.out
        }
        # Every task holds the recipe itself. As a task of its own that all others wait for, it
        # would hide from the scheduler which of them need each other's data.
        self._shared = DataNode(None, recipe)
        for name, reach in plan.reach(plan.ids).items():
            if reach.writes and name != self.out_name:
                raise yk.ArgumentError(
                    f"{kernel.name} may write to {name}, but a lazy launch writes only to OUT"
                )

    def add_bands(self, chunks: int | None) -> list[range]:
        """One task for each band of rows, or one in all if the launch cannot be cut so."""
        plan, ids = self._plan, self._plan.ids
        everything = range(self._shape[0])
        bands = _cut([everything], chunks) if chunks else self._default_bands()
        parts = [ids]
        if plan.granule is None:
            self._warn(len(bands), str(plan.reason))
            bands = [everything]
        else:
            parts = writers(bands, ids, plan.granule, lambda p: plan.reach(p)[self.out_name].writes)
            if sum(map(len, parts)) > 2 * (len(ids) + len(bands) * plan.granule):
                self._warn(len(bands), f"each slab writes all over {self.out_name}'s first axis")
                bands, parts = [everything], [ids]
        for index, (rows, part) in enumerate(zip(bands, parts, strict=True)):
            key = self._chunk_key(index)
            if part:
                self._add_launch(key, part, rows)
            else:
                dtype = self._arrays[self._recipe.out].dtype
                self.graph[key] = Task(key, np.zeros, (len(rows), *self._shape[1:]), dtype)
        return bands

    def add_merged(self) -> list[range]:
        """Tasks that each fill an output of their own, and a tree that merges those."""
        plan, everything = self._plan, range(self._shape[0])
        inputs = [self._arrays[position] for position in self._blocks]
        count = max((len(_cut_like(a, a.shape[0], count_row_bytes(a))) for a in inputs), default=1)
        keys: list[Key] = []
        for part in split_equally(plan, count):
            keys.append((f"partial-{self._token}", 0, len(keys)))
            self._add_launch(keys[-1], part, everything)
        while len(keys) > 1:
            groups = [keys[i : i + _MERGED_AT_ONCE] for i in range(0, len(keys), _MERGED_AT_ONCE)]
            keys = [(f"merge-{self._token}", g[0][1] + 1, i) for i, g in enumerate(groups)]
            for key, group in zip(keys, groups, strict=True):
                how = plan.merged[self.out_name]
                self.graph[key] = Task(key, tasks.merge, how.ufunc, how.dtype, *map(TaskRef, group))
        self.graph[self._chunk_key(0)] = Alias(self._chunk_key(0), keys[0])
        return [everything]

    def _add_launch(self, key: Key, part: range, keep: range) -> None:
        reach = self._plan.reach(part)
        rows = {p: get_accessed_rows(reach[name]) for p, name in self._names.items()}
        out, of_out = self._recipe.out, reach[self.out_name]
        rows[out] = compute_hull(rows[out], keep)
        blocks = {position: source.of(rows[position]) for position, source in self._blocks.items()}
        share = tasks.Share(
            None if part == self._plan.ids else part,
            rows,
            {position: list(found) for position, found in blocks.items()},
            keep,
            of_out.sure and of_out.writes == rows[out] and not of_out.reads,
        )
        needed = [TaskRef(block) for found in blocks.values() for block in found.values()]
        self.graph[key] = Task(key, tasks.run, self._shared, DataNode(None, share), *needed)

    def _default_bands(self) -> list[range]:
        count = self._shape[0]
        heaviest = max(a.shape[0] * count_row_bytes(a) for a in self._arrays.values()) // max(
            count, 1
        )
        alike = [
            a for a in self._arrays.values() if a.shape[0] == count and getattr(a, "chunks", None)
        ]
        return _cut_like(alike[0] if alike else None, count, heaviest)

    def _chunk_key(self, index: int) -> Key:
        return (self.name, index, *(0 for _ in self._shape[1:]))

    def _warn(self, bands: int, reason: str) -> None:
        if bands > 1:
            caller.warn(f"{self._recipe.kernel.name} runs as one task: {reason}")


def _cut_like(model: Any, count: int, bytes_per_row: int) -> list[range]:
    """`count` rows in bands that end where `model`'s chunks do, unless those are too large."""
    if is_dask_collection(model):
        edges = itertools.pairwise([0, *itertools.accumulate(model.chunks[0])])
        bands = list(itertools.starmap(range, edges))
    else:
        bands = _cut([range(count)], count_part_rows(model, bytes_per_row))
    return _cut(bands, max(1, _LARGEST_BAND // max(1, bytes_per_row)))


def _cut(runs: Iterable[range], most: int) -> list[range]:
    return [run[i : i + most] for run in runs for i in range(0, len(run), most)] or [range(0)]
