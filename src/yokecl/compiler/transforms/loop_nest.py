"""Turns the NDRange into loops, for CPUs: one work-item runs a whole tile of the launch.

    for each row of the tile:
        the ids before the interior, one at a time
        the interior, in strips of sixteen
        the ids after it, one at a time

The bounds are one argument, a `LoopBounds`, and every enqueue has the local size 1 and no offset.
So a driver compiles the kernel once for all sizes and cuts.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.builder import (
    make_assignment,
    make_binary,
    make_block,
    make_declaration,
    make_if,
)
from yokecl.compiler.ir.nodes import Module, Node
from yokecl.compiler.ir.types import ULONG, make_vector
from yokecl.compiler.transforms.unroll_and_jam import Jammed
from yokecl.compiler.transforms.vectorize import LANES, Vectorized
from yokecl.compiler.transforms.work_items import GROUP_QUERIES, make_query, replace_queries

_MAX_DIMS = 3
_START, _STOP, _LOW, _HIGH, _TILE = range(5)
"""The fields of the packed `LoopBounds`, each with one lane for each dimension."""
_STREAMING, _IDEMPOTENT = 1, 2
_QUERIES = ("get_global_id", *GROUP_QUERIES)


class LoopBounds(NamedTuple):
    """The last argument of a loop nest."""

    box: Sequence[range]
    """The global ids to run. With a local size, it starts at a work-group."""
    interior: Sequence[range]
    tile_shape: Sequence[int]
    is_streaming: bool = False
    """The results would not stay in the cache, so stores may bypass it."""
    is_idempotent: bool = False
    """Running a work-item twice changes nothing, so strips may overlap."""

    def pack(self) -> bytes:
        starts, stops = ([getattr(ids, end) for ids in self.box] for end in ("start", "stop"))
        lows, highs = ([getattr(ids, end) for ids in self.interior] for end in ("start", "stop"))
        padding = [0] * (_MAX_DIMS - len(self.box))
        fields = [
            n for row in (starts, stops, lows, highs, self.tile_shape) for n in (*row, *padding)
        ]
        flags = _STREAMING * self.is_streaming | _IDEMPOTENT * self.is_idempotent
        return struct.pack("=16Q", *fields, flags)


class _JammedBlock(NamedTuple):
    """The rows, and the end of the columns, that the jammed code has run."""

    top: Node
    bottom: Node
    right: Node


class LoopNest:
    """The induction variables and bounds of the loops over a launch.

    Level 0 is the innermost loop, whose iterations are columns, and level 1 is the loop over rows.
    """

    def __init__(self, dims: Sequence[int], local_size: Sequence[int] | None) -> None:
        """`dims` is by level. `local_size` is None if the kernel cannot observe it."""
        self._dims, self._local_size = dims, local_size
        self.is_aligned = local_size is not None and local_size[dims[0]] % LANES == 0
        """Each strip lies within one work-group. Otherwise each lane computes its own group."""
        self.bounds = builder.make_variable("bounds", make_vector(ULONG, 16))
        self.ids = [builder.make_variable("xyz"[dim], ULONG) for dim in dims]
        self._firsts = [builder.make_variable("first", ULONG) for _ in dims]
        self._stops = [builder.make_variable("stop", ULONG) for _ in dims]
        self._local_x = builder.make_variable("local_x", ULONG)
        self._group_x = builder.make_variable("group_start_x", ULONG)
        self._low, self._high = (builder.make_variable(name, ULONG) for name in ("low", "high"))
        """The columns of the tile that lie in the interior."""
        self.consecutive = (self.ids[0], self._local_x)
        """The variables that grow by one from lane to lane."""
        self.is_streaming = self._test_flag(_STREAMING)

    def _get_bound(self, field: int, level: int) -> Node:
        return builder.make_swizzle(self.bounds, field * _MAX_DIMS + self._dims[level])

    def _test_flag(self, flag: int) -> Node:
        return make_binary("&", builder.make_swizzle(self.bounds, 15), flag)

    def _make_local_id(self, level: int) -> Node:
        assert self._local_size is not None
        distance = make_binary("-", self.ids[level], self._get_bound(_START, level))
        return make_binary("%", distance, self._local_size[self._dims[level]])

    def bind_work_items(self, module: Module) -> Module:
        """Answer the work-item functions from the induction variables."""

        def answer(name: str, dim: int) -> Node:
            if dim not in self._dims:
                return builder.make_number(ULONG, int(not name.endswith("_id")))
            level = self._dims.index(dim)
            if name == "get_global_id":
                return self.ids[level]
            assert self._local_size is not None
            size, is_per_strip = self._local_size[dim], self.is_aligned and not level
            if name.endswith("local_size"):
                return builder.make_number(ULONG, size)
            if name == "get_local_id":
                return self._local_x if is_per_strip else self._make_local_id(level)
            if name == "get_num_groups":
                return make_binary("/", make_query(module, "get_global_size", dim), size)
            offset = make_query(module, "get_global_offset", dim)
            return make_binary(
                "/",
                make_binary("-", self._group_x if is_per_strip else self.ids[level], offset),
                size,
            )

        return replace_queries(module, _QUERIES, _MAX_DIMS, answer)

    def build_loops(
        self, module: Module, scalar: Node, strip: Vectorized, jammed: Jammed | None
    ) -> Node:
        """The loops over the tile that the driver's global id selects."""
        statements = [self._declare_tile(module, level) for level in range(len(self._dims))]
        zero = builder.make_number(ULONG, 0)
        statements += [
            make_declaration(self._low, _make_max(self._firsts[0], self._get_bound(_LOW, 0))),
            make_declaration(self._high, _make_min(self._stops[0], self._get_bound(_HIGH, 0))),
            *(make_declaration(v, zero) for v in (*self.ids, self._local_x, self._group_x)),
        ]
        block = _JammedBlock(*(builder.make_variable(name, ULONG) for name in _JammedBlock._fields))
        body = self._build_row(scalar, strip, block if jammed else None)
        for level in range(1, len(self._dims)):
            body = _make_for(self.ids[level], self._firsts[level], self._stops[level], body)
            if level == 1 and jammed:
                body = make_block(self._build_jammed_block(jammed, block), body)
        return make_block(*statements, *([jammed.declarations] if jammed else []), body)

    def _declare_tile(self, module: Module, level: int) -> Node:
        """The last tile along each dimension takes the remainder."""
        first, extent = self._firsts[level], self._get_bound(_TILE, level)
        index = make_query(module, "get_global_id", self._dims[level])
        count = make_query(module, "get_global_size", self._dims[level])
        is_last = make_binary("==", make_binary("+", index, 1), count)
        stop = builder.make_choice(
            is_last, self._get_bound(_STOP, level), make_binary("+", first, extent)
        )
        start = make_binary("+", self._get_bound(_START, level), make_binary("*", index, extent))
        return make_block(
            make_declaration(first, start), make_declaration(self._stops[level], stop)
        )

    def _test_interior(self, first_level: int) -> Node:
        """Whether there is room for a strip, and the ids from `first_level` on are interior."""
        condition = make_binary("<=", make_binary("+", self._low, LANES), self._high)
        for level in range(first_level, len(self._dims)):
            for symbol, field in ((">=", _LOW), ("<", _HIGH)):
                is_inside = make_binary(symbol, self.ids[level], self._get_bound(field, level))
                condition = make_binary("&&", condition, is_inside)
        return condition

    def _build_jammed_block(self, jammed: Jammed, block: _JammedBlock) -> Node:
        """Runs strips from top to bottom, so that each is packed once, and sets `block`."""
        (x, y), (top, bottom, right) = self.ids[:2], block
        stop = _make_max(_make_min(self._stops[1], self._get_bound(_HIGH, 1)), top)
        remainder = make_binary("%", make_binary("-", bottom, top), jammed.row_count)
        strip = make_block(
            jammed.packing,
            make_if(builder.make_unary("!", jammed.fits), Node("break")),
            _make_for(y, top, bottom, jammed.body, jammed.row_count),
            make_assignment(right, make_binary("+", x, LANES)),
        )
        has_block = make_binary("&&", self._test_interior(2), make_binary("<", top, bottom))
        return make_block(
            make_declaration(top, _make_max(self._firsts[1], self._get_bound(_LOW, 1))),
            make_declaration(bottom, stop),
            make_assignment(bottom, remainder, "-"),
            make_declaration(right, self._low),
            make_assignment(x, self._low),
            make_if(has_block, self._build_strips(Vectorized(strip, None))),
        )

    def _build_row(self, scalar: Node, strip: Vectorized, block: _JammedBlock | None) -> Node:
        """Runs the columns of one row that are outside `block`."""
        x = self.ids[0]
        strips = self._build_strips(strip)
        if block is not None:
            y = self.ids[1]
            in_block = make_binary(
                "&&", make_binary(">=", y, block.top), make_binary("<", y, block.bottom)
            )
            strips = make_block(make_if(in_block, make_assignment(x, block.right)), strips)
        at_strips = make_binary("&&", make_binary("==", x, self._low), self._test_interior(1))
        step = make_block(
            make_if(
                at_strips,
                make_block(strips, make_if(make_binary("==", x, self._stops[0]), Node("break"))),
            ),
            self._assign_group(),
            scalar,
        )
        return _make_for(x, self._firsts[0], self._stops[0], step)

    def _build_strips(self, strip: Vectorized) -> Node:
        """Overlapping strips align the streamed stores, and leave no remainder."""
        x, last = self.ids[0], builder.make_variable("last", ULONG)
        finish = make_block(make_assignment(x, self._high), Node("break"))
        overlapping = make_binary("+", x, LANES)
        if strip.misalignment is not None:
            overlapping = make_binary("-", overlapping, strip.misalignment)
        step = make_if(
            self._test_flag(_IDEMPOTENT),
            make_assignment(x, _make_min(overlapping, last)),
            make_assignment(x, LANES, "+"),
        )
        is_last = make_binary("==", x, last)
        body = make_block(self._assign_group(), strip.body, make_if(is_last, finish), step)
        return make_block(
            make_declaration(last, make_binary("-", self._high, LANES)),
            builder.make_loop(make_binary("<=", x, last), body, unroll=1),
        )

    def _assign_group(self) -> Node:
        """A strip lies within one work-group, because both start at multiples of sixteen."""
        if not self.is_aligned:
            return make_block()
        local_x = make_assignment(self._local_x, self._make_local_id(0))
        return make_block(local_x, make_assignment(self._group_x, self.ids[0]))


def _make_for(index: Node, start: Node, stop: Node, body: Node, step: int = 1) -> Node:
    loop = builder.make_loop(
        make_binary("<", index, stop), body, make_assignment(index, step, "+"), 1
    )
    return make_block(make_assignment(index, start), loop)


def _make_min(left: Node, right: Node) -> Node:
    return builder.make_builtin("min", ULONG, left, right)


def _make_max(left: Node, right: Node) -> Node:
    return builder.make_builtin("max", ULONG, left, right)
