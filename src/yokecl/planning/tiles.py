"""Local sizes, and the enqueues that cover a slab."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from yokecl.compiler.results import Box, LoopSchedule

type Sizes = tuple[int, ...]
SHAPES = 2
"""How many shapes of work-group `Grouping.shape` can choose between."""

_STEP_DOWN = 8
_NARROWEST = 16
_STACK = 1 << 20
_TILES_PER_CORE = 32
_MIN_TILE_ITEMS, _MAX_TILE_ITEMS = 1 << 10, 1 << 17
_MAX_TILE_COUNT = 1 << 15
"""PoCL compiles a kernel again for a grid of twice as many work-items."""
_STRIP_WIDTH = 16
_TRANSPOSED_WIDTH = 16
_MAX_PACKED_ROWS = 256


class Tile(NamedTuple):
    """One enqueue."""

    size: Sizes
    local: Sizes | None
    offset: Sizes
    last_arguments: tuple[bytes, ...] = ()


class Grouping(NamedTuple):
    """How work-groups are chosen on one device, for a kernel that cannot see them."""

    cpu: bool
    compute_units: int
    limit: int
    """Work-items in a group."""
    widest: Sizes
    """By dimension."""
    sparing: bool
    """Each new local size costs a compile, so few are used and none is left to the driver."""
    shape: int = 0
    exact: bool = False
    """The launch repeats, so a local size that suits only its width is worth a compile."""
    lanes: int = 1
    """The ids along x that one work-item stands for."""


def stack_limit(private_bytes: int) -> int:
    """Work-items in a group on a CPU. PoCL keeps the variables of all on one thread's stack."""
    return max(_STACK // max(private_bytes, 1), 1)


def tile(box: Box, local: Sizes | None) -> Tile:
    """A box as one enqueue."""
    return Tile(tuple(map(len, box)), local, tuple(ids.start for ids in box))


def cover(box: Box, grouping: Grouping) -> list[Tile]:
    """Tiles that hold each work-item of the box once. Its columns must be in whole lanes."""
    box = (range(box[0].start // grouping.lanes, box[0].stop // grouping.lanes), *box[1:])
    width, height = _preferred(box, grouping)
    ones = (1,) * len(box)
    tiles = []
    columns = box[0]
    while columns:
        if len(columns) < width:
            if not grouping.sparing:
                tiles.append(tile((columns, *box[1:]), None))
                break
            if grouping.lanes > 1 and not grouping.exact:
                width = max(width // grouping.lanes, 1)
            elif grouping.exact:
                width = len(columns)
            elif len(columns) < _NARROWEST:  # Flat slabs end anywhere; rows keep their width.
                width = len(columns) if len(box) > 1 else 1
            else:
                width = max(width // _STEP_DOWN, _NARROWEST)
            continue
        cut = len(columns) - len(columns) % width
        strip, columns = columns[:cut], columns[cut:]
        if height == 1:
            tiles.append(tile((strip, *box[1:]), (width, *ones[1:])))
            continue
        cut = len(box[1]) - len(box[1]) % height
        for rows, tall in ((box[1][:cut], height), (box[1][cut:], 1)):
            if rows:
                tiles.append(tile((strip, rows, *box[2:]), (width, tall, *ones[2:])))
    return tiles


def _preferred(box: Box, grouping: Grouping) -> tuple[int, int]:
    flat = len(box) == 1
    if grouping.cpu:
        # A CPU runs a group as a vectorised loop, so rows should be long; blocks suit kernels
        # that reuse data down a column.
        width, height = ((4096, 1), (256, 1) if flat else (64, 8))[grouping.shape]
        items, width = math.prod(map(len, box)), width // grouping.lanes
        while width > 64 and items < 2 * grouping.compute_units * width:
            width //= _STEP_DOWN
    else:
        width, height = (
            ((256, 1), (64, 1))[grouping.shape] if flat else ((32, 8), (128, 1))[grouping.shape]
        )
    while width > min(grouping.limit, grouping.widest[0]):
        width //= 2
    if grouping.cpu and not flat and (grouping.exact or not grouping.sparing) and height == 1:
        # One tile is better than two if some even division of the row is not too short.
        parts = -(-len(box[0]) // width)
        width = next(
            (len(box[0]) // n for n in range(parts, 4 * parts) if len(box[0]) % n == 0), width
        )
    return width, 1 if flat else min(height, grouping.limit // width, grouping.widest[1])


def choose_tile_shape(
    box: Box, schedule: LoopSchedule, compute_units: int, min_items: int = 0
) -> Sizes:
    """The ids that one work-item of a loop nest runs, by dimension."""
    extents = [len(box[dim]) for dim in schedule.dims]
    item_count = math.prod(extents)
    items = item_count // (_TILES_PER_CORE * compute_units)
    # Few work-items may still be heavy, so every core gets some.
    min_tile_items = min(max(item_count // (4 * compute_units), _STRIP_WIDTH), _MIN_TILE_ITEMS)
    items = min(max(items, min_tile_items), _MAX_TILE_ITEMS)
    items = max(items, min(min_items, item_count // compute_units), item_count // _MAX_TILE_COUNT)
    if schedule.reuse == "packed":  # Each tile packs its strips again, so tiles are tall.
        height = -(-extents[1] // -(-extents[1] // _MAX_PACKED_ROWS))
        width = max(items // height // _STRIP_WIDTH, 1) * _STRIP_WIDTH
    else:
        width = (
            _TRANSPOSED_WIDTH if schedule.reuse == "transposed" else items + -items % _STRIP_WIDTH
        )
        height = items // min(width, extents[0])
    sides = [width, max(height + -height % schedule.row_count, schedule.row_count)]
    sides = list(map(min, sides, extents))
    sides += [min(max(items // math.prod(sides), 1), extent) for extent in extents[2:]]
    return tuple(sides[schedule.dims.index(dim)] for dim in range(len(box)))


def around(box: Box, inside: Box, lanes: int = 1) -> tuple[Box | None, list[Box]]:
    """The part of a box that lies in `inside`, in whole lanes, and boxes that hold the rest."""
    columns, *others = (
        range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, inside, strict=True)
    )
    core = (range(columns.start + -columns.start % lanes, columns.stop // lanes * lanes), *others)
    if not all(core):
        return None, [box]
    return core, [each for each in _borders(box, core) if all(each)]


def _borders(box: Box, core: Box) -> Iterator[Box]:
    for dim in reversed(range(len(box))):
        for ids in (range(box[dim].start, core[dim].start), range(core[dim].stop, box[dim].stop)):
            yield (*box[:dim], ids, *core[dim + 1 :])


def visible_local(size: Sizes, limit: int, widest: Sequence[int]) -> Sizes:
    """A local size for a kernel that sees its groups and was given none.

    It divides the launch, and depends on nothing that varies from run to run.
    """
    room = min(limit, 256)
    local = []
    for dim, (extent, most) in enumerate(zip(size, widest, strict=False)):
        ceiling = min(room, most, 16 if dim < len(size) - 1 else room)
        local.append(next(n for n in range(min(ceiling, extent), 0, -1) if extent % n == 0))
        room //= local[-1]
    return tuple(local)
