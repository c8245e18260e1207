"""How a launch is cut, and what each slab needs of each block of memory.

A block is the memory of one array argument, or of several that overlap. A launch is measured in
units along its axis, and a slab is a `range` of units.
"""

import enum
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from yokecl.compiler.results import (
    AccessSet,
    ArrayArgument,
    Axis,
    Box,
    Footprint,
    Launch,
    Merge,
    Region,
    Run,
)
from yokecl.planning import regions

_WIDEST_TYPE = 128
_REMEMBERED_SLABS = 2048
_FEWEST_UNITS = 512


class Need(NamedTuple):
    """What some work-items need of one block. Bytes count from the block's start."""

    start: int
    stop: int
    """The window: the part of the block that must be addressable."""
    uploads: Region
    """What must be current before they run, if all of `writes` is copied back afterwards."""
    writes: Region
    rereads: bool
    """They may read what they write, so running them twice is not the same as once."""
    pixels: Box | None

    @property
    def base(self) -> int:
        """Where a device's buffer for the window begins, so that elements stay aligned in it."""
        return self.start - self.start % _WIDEST_TYPE


type Needs = tuple[Need | None, ...]


class Role(enum.Enum):
    """How a block's windows relate from slab to slab."""

    UNUSED = "not touched"
    FIXED = "read whole by every slab"
    READ = "read in parts"
    WRITTEN = "written in parts"
    INTERLEAVED = "written in parts that interleave"
    MERGED = "reduced in private copies"


class Limits(NamedTuple):
    """What a device can hold, in bytes and pixels."""

    memory: int
    allocation: int
    constant: int
    image_2d: tuple[int, ...] = ()
    image_3d: tuple[int, ...] = ()
    has_image_objects: bool = True
    """False if images are lowered to buffers, which hold whole rows and have no limit on sides."""

    def pixels_beyond(self, need: Need) -> int:
        """By how many pixels an image's sides exceed the largest image's."""
        if need.pixels is None or not self.has_image_objects:
            return 0
        most = self.image_2d if len(need.pixels) == 2 else self.image_3d
        return sum(max(len(ids) - side, 0) for ids, side in zip(need.pixels, most, strict=False))


class Layout:
    """The plan of one launch, as far as it does not depend on devices or addresses."""

    def __init__(
        self,
        launch: Launch,
        footprint: Footprint,
        *,
        splittable: bool = True,
        rebased: bool = True,
        fine: bool = False,
        part: range | None = None,
        constant: frozenset[int] = frozenset(),
        images: frozenset[int] = frozenset(),
    ) -> None:
        """`fine` allows a cut at every granule. `constant` and `images` are block indices.

        If the source is not `rebased`, it addresses buffers from byte 0 and images as a whole.
        """
        self.rebased = rebased
        self.footprint = footprint
        self._constant, self._images = constant, images
        places = [
            (at, arg) for at, arg in enumerate(launch.arguments) if isinstance(arg, ArrayArgument)
        ]
        count = max((place.block + 1 for _, place in places), default=0)
        self.tenants = [[(at, p) for at, p in places if p.block == block] for block in range(count)]
        """By block: the position and place of each argument in it."""
        self._remembered: dict[range, Needs] = {}
        self.whole = launch.box
        self._axes = footprint.axes if splittable and rebased else ()
        self.axis = min(self._axes, key=self._cost, default=None)
        self.dim = self.axis.dim if self.axis else len(self.whole) - 1
        if part is not None:
            self.whole = _with(self.whole, self.dim, part)
        extent = len(self.whole[self.dim])
        self.items = math.prod(map(len, self.whole))
        self.step = self.axis.granule if self.axis else extent
        """Ids in a unit. Powers of two keep cuts on cache lines and on whole work-groups."""
        most = 4096 if self.dim == 0 else 8
        while not fine and 2 * self.step <= most and extent // self.step >= 2 * _FEWEST_UNITS:
            self.step *= 2
        self.units = -(-extent // self.step)
        self.all = range(self.units)
        self.totals = self.needs(self.all)
        self.merges: dict[int, Merge] = {
            launch.arguments[at].block: merge for at, merge in footprint.merges.items() if rebased
        }
        self.roles = [self._role(block) for block in range(count)]
        self.sliding = [
            block
            for block, role in enumerate(self.roles)
            if role in (Role.READ, Role.WRITTEN, Role.INTERLEAVED)
        ]
        self.traffic = self.traffic_of(self.all, range(count))
        """Bytes in the busier direction, if one staged device runs it all."""

    def ids(self, slab: range) -> range:
        """A slab's global ids along the axis."""
        return self.whole[self.dim][slab.start * self.step : slab.stop * self.step]

    def box(self, slab: range) -> Box:
        """A slab's work-items."""
        return _with(self.whole, self.dim, self.ids(slab))

    def items_in(self, slab: range) -> int:
        """How many work-items a slab has."""
        return self.items // len(self.whole[self.dim]) * len(self.ids(slab))

    def needs(self, slab: range) -> Needs:
        """By block, what a slab needs."""
        found = self._remembered.get(slab)
        if found is None:
            if len(self._remembered) >= _REMEMBERED_SLABS:
                self._remembered.clear()
            found = self._remembered[slab] = self.needs_of(self.box(slab))
        return found

    def needs_of(self, box: Box) -> Needs:
        """By block, what the work-items of a box need."""
        touches = self.footprint.touch(box)
        blocks = [[(touches[at], place) for at, place in each] for each in self.tenants]
        if self.rebased:
            return tuple(map(_need, blocks))
        return tuple(
            _compute_uncropped_need(tenants, block in self._images)
            for block, tenants in enumerate(blocks)
        )

    def traffic_of(self, slab: range, blocks: Sequence[int]) -> int:
        """Bytes that staging these blocks for a slab moves in the busier direction."""
        needs = [need for block in blocks if (need := self.needs(slab)[block])]
        up = sum(regions.nbytes(need.uploads) for need in needs)
        return max(up, sum(regions.nbytes(need.writes) for need in needs))

    def room(self, needs: Needs, limits: Limits) -> int:
        """Bytes of device memory that hold these needs."""
        return sum(
            self.size(block, need, limits.has_image_objects)
            for block, need in enumerate(needs)
            if need
        )

    def fits(self, needs: Needs, limits: Limits) -> bool:
        """Whether a device can hold these needs at once."""
        for block, need in enumerate(needs):
            if need is None:
                continue
            largest = limits.constant if block in self._constant else limits.allocation
            size = self.size(block, need, limits.has_image_objects)
            if size > largest or limits.pixels_beyond(need):
                return False
        return self.room(needs, limits) <= limits.memory

    def middle(self, units: int) -> range:
        """A slab of that many units from the middle, where no border makes it cheaper."""
        start = (self.units - units) // 2
        return range(start, start + units)

    def most_units(self, allowed: Callable[[range], bool]) -> int:
        """The length of the longest slab in the middle that is allowed, but at least 1."""
        if allowed(self.all):
            return self.units
        low, high = 1, self.units
        while high - low > 1 + low // 64:
            trial = (low + high) // 2
            low, high = (trial, high) if allowed(self.middle(trial)) else (low, trial)
        return low

    def pieces(self, box: Box, needs: Needs, limits: Limits) -> Iterator[tuple[Box, Needs]]:
        """A box, halved along any provable axis until its parts fit or cannot be halved."""
        if not self.fits(needs, limits):
            options = [halves for axis in self._axes if (halves := _halves(box, axis))]
            if options:
                parts = [[(half, self.needs_of(half)) for half in halves] for halves in options]
                best = min(parts, key=lambda pair: max(self._excess(n, limits) for _, n in pair))
                for half, half_needs in best:
                    yield from self.pieces(half, half_needs, limits)
                return
        yield box, needs

    def misfit(self, limits: Limits) -> Needs | None:
        """The needs of a part that cannot be made to fit, judged at both ends and the middle."""
        if self.fits(self.totals, limits):
            return None
        for slab in (self.all[:1], self.middle(1), self.all[-1:]):
            _, needs = next(self.pieces(self.box(slab), self.needs(slab), limits))
            if not self.fits(needs, limits):
                return needs
        return None

    def seam(self, grain: int) -> int:
        """Units that keep the slabs on either side of them from writing one `grain` of bytes."""
        needs = [self.totals[b] for b, role in enumerate(self.roles) if role is Role.WRITTEN]
        thinnest = min((need.stop - need.start for need in needs if need), default=0)
        return -(-grain * self.units // thinnest) + 1 if thinnest else 0

    def size(self, block: int, need: Need, has_image_objects: bool = True) -> int:
        """Bytes of device memory that hold one need."""
        if need.pixels is None or not has_image_objects:
            return need.stop - need.base
        place = self.tenants[block][0][1]
        return math.prod(map(len, need.pixels)) * place.nbytes // math.prod(place.shape)

    def _excess(self, needs: Needs, limits: Limits) -> tuple[int, int]:
        return sum(limits.pixels_beyond(need) for need in needs if need), self.room(needs, limits)

    def _cost(self, axis: Axis) -> tuple[bool, float, int]:
        """Lowest for the axis whose slabs hold and move least; the slowest dimension on a tie."""
        if len(self._axes) == 1:
            return False, 0, 0
        ids = self.whole[axis.dim]
        granules = -(-len(ids) // axis.granule)
        length = max(granules // 8, 1)
        # The middle of a padded launch may be idle. Its first slab then represents the axis.
        for start in ((granules - length) // 2 * axis.granule, 0):
            needs = self.needs_of(_with(self.whole, axis.dim, ids[start:][: length * axis.granule]))
            if any(need and need.writes for need in needs):
                break
        cost = sum(
            (need.stop - need.start) * (3 if need.writes else 1)
            + regions.nbytes(need.uploads + need.writes)
            for need in needs
            if need
        )
        return granules == 1, cost or length / granules > 0.25, -axis.dim

    def _role(self, block: int) -> Role:
        total = self.totals[block]
        if total is None:
            return Role.UNUSED
        if block in self.merges:
            return Role.MERGED
        if total.writes:
            half = self.units // 2
            pairs = [
                (self.all[:half], self.all[half:]),
                (self.all[half - 1 : half], self.all[half:][:1]),
            ]
            for one, other in pairs if half else ():
                a, b = self.needs(one)[block], self.needs(other)[block]
                if a and b and min(a.stop, b.stop) - max(a.start, b.start) >= _WIDEST_TYPE:
                    return Role.INTERLEAVED
            return Role.WRITTEN
        samples = (self.all[:1], self.middle(1), self.all[-1:])
        most = max(self.traffic_of(slab, [block]) for slab in samples)
        whole = self.units > 1 and most > 0.6 * regions.nbytes(total.uploads)
        return Role.FIXED if whole else Role.READ


def _with(box: Box, dim: int, ids: range) -> Box:
    return (*box[:dim], ids, *box[dim + 1 :])


def _halves(box: Box, axis: Axis) -> tuple[Box, Box] | None:
    ids = box[axis.dim]
    cut = -(-len(ids) // axis.granule) // 2 * axis.granule
    return (_with(box, axis.dim, ids[:cut]), _with(box, axis.dim, ids[cut:])) if cut else None


def _compute_uncropped_need(
    tenants: list[tuple[AccessSet, ArrayArgument]], is_image: bool
) -> Need | None:
    """The need of a kernel that cannot be given an offset into a buffer or an image."""
    if not is_image:
        need = _need(tenants)
        return need and need._replace(start=0)
    touch, place = tenants[0]
    # An image that is not accessed still needs its full size, for `get_image_width`.
    region, pixels = (Run(0, place.nbytes),), tuple(map(range, place.shape[::-1]))
    reads = region if touch.reads or not touch.writes else ()
    writes = region if touch.writes else ()
    return _need([(AccessSet(reads, writes, touch.sure and touch.writes == region, pixels), place)])


def _need(tenants: list[tuple[AccessSet, ArrayArgument]]) -> Need | None:
    reads: Region = ()
    writes: Region = ()
    uploads: Region = ()
    for touch, place in tenants:
        own_reads = regions.moved(touch.reads, place.start)
        own_writes = regions.moved(touch.writes, place.start)
        reads += own_reads
        writes += own_writes
        if not place.fresh:
            # Elements that may stay unwritten go up too, so that they come back unchanged.
            uploads += own_reads if touch.sure else own_reads + own_writes
    if not (reads or writes):
        return None
    if len(uploads) > 1:
        uploads = regions.union(uploads)
    if len(tenants) > 1:
        writes = regions.union(writes)
    start, stop = regions.hull(reads + writes)
    rereads = bool(reads and writes) and regions.may_overlap(reads, writes)
    return Need(start, stop, uploads, writes, rereads, tenants[0][0].pixels)
