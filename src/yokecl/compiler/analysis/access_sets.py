"""A `Footprint` made of bands: plain arithmetic from a slab's ids to its bytes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from yokecl.compiler.analysis import access_ranges, images, regions
from yokecl.compiler.analysis.access_ranges import AffineAccessRange
from yokecl.compiler.results import (
    AccessSet,
    ArrayArgument,
    Axis,
    BoundsChecks,
    Box,
    Diagnostic,
    Merge,
    Region,
    Run,
)


class Sweep(Protocol):
    """What the units along one dimension do to one argument."""

    def touch(self, begin: int, end: int) -> AccessSet:
        """For the units from `begin` to `end`."""


class Fixed(NamedTuple):
    """Every slab does the same."""

    always: AccessSet = AccessSet()

    def touch(self, begin: int, end: int) -> AccessSet:
        """For the units from `begin` to `end`."""
        return self.always


class BufferSweep(NamedTuple):
    """A buffer's bands."""

    reads: tuple[AffineAccessRange, ...]
    writes: tuple[AffineAccessRange, ...]
    sure: bool = False

    def touch(self, begin: int, end: int) -> AccessSet:
        """For the units from `begin` to `end`."""
        reads, writes, sure = self
        return AccessSet(
            access_ranges.compute_region(reads, begin, end) if reads else (),
            access_ranges.compute_region(writes, begin, end) if writes else (),
            sure,
        )


class ImageSweep(NamedTuple):
    """An image's bands for each coordinate, counted in pixels. A written image has one for each."""

    place: ArrayArgument
    coordinates: tuple[tuple[AffineAccessRange, ...], ...]
    read: bool
    write: bool
    sure: bool = False

    def touch(self, begin: int, end: int) -> AccessSet:
        """For the units from `begin` to `end`."""
        found = [access_ranges.compute_region(group, begin, end) for group in self.coordinates]
        if not all(found):
            return AccessSet()
        box = tuple([range(runs[0].start, runs[-1].stop) for runs in found])
        return make_image_access_set(self.place, box, self.read, self.write, self.sure)


def make_image_access_set(
    place: ArrayArgument, box: Box, read: bool, write: bool, sure: bool
) -> AccessSet:
    """The `AccessSet` of a box of pixels."""
    region = regions.convert_pixel_box(box, place.shape, images.get_pixel_bytes(place))
    return AccessSet(region if read else (), region if write else (), sure, box)


def extend_to_span(best: AccessSet, views: Sequence[AccessSet]) -> AccessSet:
    """`best`, or more if another view of the launch reaches past its ends, as a slab then could."""

    def ends(region: Region) -> Region:
        return region and (Run(region[0].start, max(run.stop for run in region) - region[0].start),)

    outer_reads, outer_writes = ends(best.reads), ends(best.writes)
    if all(
        regions.covers(outer_reads, v.reads) and regions.covers(outer_writes, v.writes)
        for v in views
    ):
        return best
    reads = regions.normalize(run for view in views for run in view.reads)
    writes = regions.normalize(run for view in views for run in view.writes)
    boxes = [view.pixels for view in views if view.pixels is not None]
    sides = zip(*boxes, strict=True)
    pixels = tuple(range(min(r.start for r in side), max(r.stop for r in side)) for side in sides)
    return AccessSet(reads, writes, False, pixels or None)


def _intersect_access_sets(a: AccessSet, b: AccessSet) -> AccessSet:
    """What lies in both of two slabs along different axes."""
    reads, writes = regions.intersect(a.reads, b.reads), regions.intersect(a.writes, b.writes)
    if a.pixels is None or b.pixels is None or not (reads or writes):
        # Whoever writes a byte of both slabs' `writes` is in both slabs, since no other can.
        return AccessSet(reads, writes, a.sure or b.sure)
    sides = zip(a.pixels, b.pixels, strict=True)
    pixels = tuple(range(max(p.start, q.start), min(p.stop, q.stop)) for p, q in sides)
    return AccessSet(reads, writes, a.sure or b.sure, pixels)


class AxisSweep(NamedTuple):
    """One axis, with a sweep for each parameter."""

    dim: int
    ids: range
    width: int
    sweeps: Sequence[Sweep]


@dataclass(frozen=True)
class AffineFootprint:
    """Implements `Footprint`."""

    whole: tuple[AccessSet, ...]
    courses: tuple[AxisSweep, ...] = ()
    axes: tuple[Axis, ...] = ()
    obstacle: Diagnostic | None = None
    merges: Mapping[int, Merge] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    checks: BoundsChecks = field(default=BoundsChecks(unproved=None))
    accesses_per_item: int = 1

    def touch(self, box: Box) -> tuple[AccessSet, ...]:
        """By parameter. `box` is the launch or a part of it cut along `axes`."""
        found = None
        for dim, ids, width, sweeps in self.courses:
            part = box[dim]
            if part != ids:
                begin, end = (part.start - ids.start) // width, (part.stop - 1 - ids.start) // width
                touches = [sweep.touch(begin, end) for sweep in sweeps]
                found = (
                    touches if found is None else list(map(_intersect_access_sets, found, touches))
                )
        return self.whole if found is None else tuple(found)
