"""From a launch's accesses to the axes along which it may be cut."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import lcm

import numpy as np

from yokecl.compiler.analysis import access_ranges, access_sets, coverage, regions
from yokecl.compiler.analysis.access_ranges import AffineAccessRange
from yokecl.compiler.analysis.access_sets import AxisSweep, BufferSweep, Fixed, ImageSweep, Sweep
from yokecl.compiler.analysis.affine import AffineExpr, Symbol, collect_symbols
from yokecl.compiler.analysis.conflicts import Cut
from yokecl.compiler.analysis.integers import Integers
from yokecl.compiler.analysis.solver import Piece, Solver
from yokecl.compiler.analysis.state import Access, Dimension
from yokecl.compiler.ir.nodes import Node, UnprovableError
from yokecl.compiler.results import AccessSet, ArrayArgument, Axis, Launch, Merge, Region, Signature

type _Conflict = tuple[Access, Access]
"""A write, and another access that may meet it from another slab."""
type _Bands = BufferSweep | ImageSweep

_MAX_PRIVATE_BYTES = 64 << 20
"""Above this, float sums and stores of a constant run whole: each queue would need its own copy."""


def _get_store_merge(access: Access) -> Merge | None:
    if access.stored_bits is None:
        return None
    return Merge("store" if access.stored_bits else "clear", np.dtype(f"u{access.size}"))


class Splitter:
    """Bands and proofs for one launch."""

    def __init__(
        self,
        signature: Signature,
        launch: Launch,
        dims: tuple[Dimension, ...],
        traces: Sequence[list[Access]],
        solver: Solver,
        integers: Integers,
    ) -> None:
        """`traces` holds the accesses for each width of `size_t` that a device may have."""
        self._signature, self._launch, self._dims, self._traces = signature, launch, dims, traces
        self._solver, self._integers = solver, integers
        self._ids = [atom for dim in dims for atom in (dim.unit, dim.lane)]
        self._accesses: defaultdict[int, list[tuple[Access, list[Piece]]]] = defaultdict(list)
        self._sweeps: dict[tuple[int, Symbol], _Bands] = {}
        self._written: dict[int, list[Region]] = {}
        self._nowhere = Symbol(0, 0)
        self._reachable: defaultdict[int, list[Access]] = defaultdict(list)
        """By position. Unlike `_accesses`, it keeps those that differ only in their nodes."""
        units = [dim.unit.form for dim in dims]
        divided: dict[object, list[Piece]] = {}
        seen = set()
        for access in itertools.chain(*traces):
            key = (access.offset, access.guard)
            if key not in divided:
                divided[key] = solver.pieces(
                    access.guard, *(access.pixel or [access.offset]), *units
                )
            effect = (access.write, access.size, access.merge, access.stored_bits)
            identity = (key, access.position, effect)
            if divided[key]:
                self._reachable[access.position].append(access)
            if divided[key] and identity not in seen:
                seen.add(identity)
                self._accesses[access.position].append((access, divided[key]))

    def _place(self, position: int) -> ArrayArgument:
        place: ArrayArgument = self._launch.arguments[position]
        return place

    def find_mergeable(self, float_additions: Mapping[Node, Merge]) -> dict[int, Merge]:
        """The buffers that only one commutative operation touches."""
        blocks = [
            given.block for given in self._launch.arguments if isinstance(given, ArrayArgument)
        ]
        found = {}
        for position, accesses in self._reachable.items():
            place = self._place(position)
            (merge, bits), *others = {
                (a.merge or float_additions.get(a.node) or _get_store_merge(a), a.stored_bits)
                for a in accesses
            }
            if merge is None or others or blocks.count(place.block) > 1:
                continue
            is_integer_atomic = bits is None and merge.dtype.kind != "f"
            numbers = [n for a in accesses for n in (a.offset.const, *a.offset.terms.values())]
            aligned = all(n % merge.dtype.itemsize == 0 for n in (place.nbytes, *numbers))
            if aligned and (is_integer_atomic or place.nbytes <= _MAX_PRIVATE_BYTES):
                found[position] = merge
        return found

    def _bands(self, position: int, unit: Symbol) -> _Bands:
        if (position, unit) not in self._sweeps:
            is_image = self._signature.parameters[position].kind == "image"
            make = self._image_bands if is_image else self._buffer_bands
            self._sweeps[position, unit] = make(position, unit)
        return self._sweeps[position, unit]

    def _buffer_bands(self, position: int, unit: Symbol) -> BufferSweep:
        limit = self._place(position).nbytes
        found: dict[bool, list[AffineAccessRange]] = {False: [], True: []}
        for access, pieces in self._accesses[position]:
            for piece in pieces:
                if band := access_ranges.create_access_range(
                    access, access.offset, access.size, limit, piece, unit, self._integers
                ):
                    found[access.write].append(band)
        self._solver.charge_steps(20 * sum(map(len, found.values())))
        return BufferSweep(
            access_ranges.combine_ranges(found[False], False),
            access_ranges.combine_ranges(found[True], True),
        )

    def _image_bands(self, position: int, unit: Symbol) -> _Bands:
        place, accesses = self._place(position), self._accesses[position]
        coordinates, writes = [], {access.write for access, _ in accesses}
        for index, length in enumerate(reversed(place.shape)):
            found = [
                band
                for access, pieces in accesses
                for piece in pieces
                if (
                    band := access_ranges.create_access_range(
                        access, access.pixel[index], 1, length, piece, unit, self._integers, False
                    )
                )
            ]
            if not found:
                return BufferSweep((), ())
            self._solver.charge_steps(20 * len(found))
            group = access_ranges.combine_ranges(found, False)
            # A box spans the gaps between bands, so the proof for a write must span them too.
            coordinates.append(
                (functools.reduce(access_ranges.unite_ranges, group),) if True in writes else group
            )
        return ImageSweep(place, tuple(coordinates), False in writes, True in writes)

    def _sweep(self, position: int, unit: Symbol, merges: Mapping[int, Merge]) -> Sweep:
        """The bands, marked `sure` if the launch writes all that they hold.

        Slabs' `writes` are disjoint, so each slab then writes all of its own.
        """
        if position not in self._accesses:
            return Fixed()
        if position in merges:
            return Fixed(self._bands(position, self._nowhere).touch(0, 0))
        sweep = self._bands(position, unit)
        writes = sweep.touch(0, unit.high).writes
        if writes and position not in self._written:
            self._written[position] = [
                coverage.find_surely_written(
                    self._solver,
                    [a for a in trace if a.write and a.position == position],
                    self._ids,
                )
                for trace in self._traces
            ]
        sure = bool(writes) and all(regions.covers(r, writes) for r in self._written[position])
        return sweep._replace(sure=sure)

    def _create_axis_sweep(self, index: int, merges: Mapping[int, Merge]) -> AxisSweep:
        dim = self._dims[index]
        sweeps = [self._sweep(i, dim.unit, merges) for i in range(len(self._launch.arguments))]
        return AxisSweep(index, self._launch.box[index], dim.width, sweeps)

    def create_axis_sweeps(
        self, axes: Sequence[Axis], merges: Mapping[int, Merge]
    ) -> tuple[AxisSweep, ...]:
        """How to find a slab's bytes along each axis that has room for a cut."""
        size = self._launch.size
        return tuple(
            self._create_axis_sweep(dim, merges) for dim, granule in axes if granule < size[dim]
        )

    def whole(self, courses: Sequence[AxisSweep]) -> tuple[AccessSet, ...]:
        """What the whole launch touches, in the fewest stretches that any axis gives."""

        def stretches(touch: AccessSet) -> tuple[int, bool]:
            return sum(run.count for run in touch.reads + touch.writes), not touch.sure

        if not courses:
            positions = range(len(self._launch.arguments))
            return tuple(self._sweep(i, self._nowhere, {}).touch(0, 0) for i in positions)
        views = [
            [sweep.touch(0, self._dims[course.dim].unit.high) for sweep in course.sweeps]
            for course in courses
        ]
        return tuple(
            access_sets.extend_to_span(min(options, key=stretches), options)
            for options in zip(*views, strict=True)
        )

    def axes(self, merges: Mapping[int, Merge]) -> tuple[Axis, ...] | UnprovableError:
        """Every provable axis, or why there is none."""
        blocks: defaultdict[int, list[int]] = defaultdict(list)
        for position in self._accesses.keys() - merges.keys():
            blocks[self._place(position).block].append(position)
        written = [
            sorted(block)
            for block in blocks.values()
            if any(access.write for i in block for access, _ in self._accesses[i])
        ]
        found, trivial, clash = [], [], None
        for index, dim in enumerate(self._dims):
            least = (self._launch.local or (1,) * len(self._dims))[index]
            if least >= dim.size:
                trivial.append(Axis(index, least))
                continue
            for units in self._granules(written, dim.unit, least // dim.width):
                cut = Cut(self._solver, dim.unit, units)
                clashes = (
                    c for block in written for c in self._find_conflicts(block, dim.unit, cut)
                )
                if (first := next(clashes, None)) is None:
                    found.append(Axis(index, units * dim.width))
                    break
                clash = first
        if found or clash is None:
            return tuple(found or trivial)
        return self._explain(*clash)

    def _granules(self, blocks: list[list[int]], unit: Symbol, least: int) -> list[int]:
        """The numbers of units between cuts that are worth a try, smallest first."""
        sweeps = [self._bands(position, unit) for block in blocks for position in block]
        groups = [
            sum(s.coordinates, ()) if isinstance(s, ImageSweep) else s.reads + s.writes
            for s in sweeps
        ]
        cycles = {lcm(least, band.clock.cycle) for group in groups for band in group}
        cycles = {cycle for cycle in cycles if cycle <= unit.high}
        return sorted(
            c for c in {least, *sorted(cycles)[:3], lcm(least, *cycles)} if c <= unit.high
        )

    def _find_conflicts(self, block: list[int], unit: Symbol, cut: Cut) -> Iterator[_Conflict]:
        reads, writes = [], []
        for position in block:
            sweep, base = self._bands(position, unit), self._place(position).start
            if isinstance(sweep, BufferSweep):
                reads += [(band, base) for band in sweep.reads]
                writes += [(band, base) for band in sweep.writes]
            elif len(block) == 1 and any(
                cut.separates_bands(band, 0, band, 0) for (band,) in sweep.coordinates
            ):
                continue  # The bands of a written image span its reads too.
            elif len(block) > 1 or sweep.read:
                accesses = sorted(
                    (a for i in block for a, _ in self._accesses[i]), key=lambda a: a.write
                )
                yield accesses[-1], accesses[0]
            else:
                yield sweep.coordinates[0][0].access, sweep.coordinates[0][0].access
        for a, b in itertools.combinations_with_replacement(writes, 2):
            if not cut.separates_bands(*a, *b):
                yield a[0].access, b[0].access
        if all(cut.separates_bands(*a, *b) for a in writes for b in reads):
            return
        # A slab may read the holes in another's `writes`: copying them back changes nothing.
        exact = [
            (a, self._place(i).start, pieces) for i in block for a, pieces in self._accesses[i]
        ]
        for p, q in itertools.product(exact, repeat=2):
            if p[0].write and not q[0].write and not cut.separates_accesses(*p, *q):
                yield p[0], q[0]

    def _opaque(self, access: Access, form: AffineExpr) -> set[Symbol]:
        """The atoms behind a form that are more than functions of ids and counted loops."""
        known = {*self._ids, *access.counters}
        return {a for a in collect_symbols([form]) if not (a in known or a.quotient or a.cases)}

    def _explain(self, write: Access, other: Access) -> UnprovableError:
        name, other_name = (
            f"`{self._signature.parameters[a.position].name}`" for a in (write, other)
        )
        rows = "If each row of the launch keeps to its own rows of {}, pass it as `yk.Rows(array)`."
        if write.node.op == "builtin" and write.node.name.startswith("atom"):
            return UnprovableError(
                f"{name} is changed by atomics that cannot be merged across devices",
                write.node,
                "A buffer is merged if it is touched only by one of add, min, max, and, or, xor, "
                "or only by loops that add floats atomically, and no result is used.",
            )
        for access, label, verb in ((write, name, "written"), (other, other_name, "accessed")):
            opaque, overflows = self._opaque(access, access.offset), self._integers.overflows
            if opaque and all(
                a in overflows and not self._opaque(access, overflows[a]) for a in opaque
            ):
                reason = f"{label} is {verb} at an index that may overflow its type"
                return UnprovableError(
                    reason, access.node, "Compute the index in `size_t` or `long`."
                )
            if opaque:
                reason = f"{label} is {verb} at an index that depends on data or is not linear"
                return UnprovableError(reason, access.node, rows.format(label))
        subject = name if name == other_name else f"{other_name}, which shares memory with {name},"
        if other.write:
            return UnprovableError(
                f"{subject} may be written at one place by work-items of different slabs",
                other.node,
                "Give each work-item elements of its own, and guard the ids of a padded launch.",
            )
        return UnprovableError(
            f"{subject} is read where work-items of another slab write",
            other.node,
            "Write the results to a second array.",
        )
