"""Mistakes that the analysis can prove before anything runs, and the `Rows` promise."""

from yokecl.compiler.analysis import coverage
from yokecl.compiler.analysis.affine import (
    TRUE,
    AffineExpr,
    Condition,
    conjoin,
    constrain_range,
    make_unknown,
    make_unknown_condition,
    negate,
)
from yokecl.compiler.analysis.solver import Solver
from yokecl.compiler.analysis.state import Access, Dimension
from yokecl.compiler.parsed import ParsedKernel
from yokecl.compiler.results import ArrayArgument, Launch


class Checker:
    """Looks at the accesses of one launch."""

    def __init__(
        self,
        kernel: ParsedKernel,
        launch: Launch,
        dims: tuple[Dimension, ...],
        solver: Solver,
    ) -> None:
        self._kernel, self._signature, self._launch = kernel, kernel.signature, launch
        self._dims, self._solver = dims, solver
        self._ids = [atom for dim in reversed(dims) for atom in (dim.unit, dim.lane)]

    def find_error(self, accesses: list[Access]) -> str | None:
        """The message for the first access that is certainly wrong."""
        written: set[int] = set()
        for access in accesses:
            place: ArrayArgument = self._launch.arguments[access.position]
            message = (
                None
                if access.pixel
                else self._check_bounds(access, place) or self._check_promise(access, place)
            )
            if access.write:
                written.add(place.block)
            elif place.fresh and place.block not in written:
                message = message or self._check_uninitialized_read(access)
            if message:
                return message
        return None

    def _describe(self, access: Access) -> str:
        name = self._signature.parameters[access.position].name
        verb = "writes" if access.write else "reads"
        line = self._kernel.get_line(access.node)
        return f"Kernel `{self._signature.name}` {verb} `{name}`" + (
            f" at line {line}" * (line > 0)
        )

    def describe_overflow(self, access: Access) -> str:
        """The message for an access whose index certainly overflows."""
        return (
            f"{self._describe(access)} at an index that overflows its integer type in a launch of "
            f"size {self._launch.size}, and so is out of bounds or at the wrong element. Unless it "
            "is meant to wrap around, compute the index in `size_t` or `long`: use that type for "
            "the ids and for the operands of each product, and replace `mul24` and `mad24`."
        )

    def _check_bounds(self, access: Access, place: ArrayArgument) -> str | None:
        inside = constrain_range(access.offset, 0, place.nbytes - access.size)
        if (
            inside is TRUE
            or coverage.find_witness(self._solver, access, self._ids, negate(inside)) is None
        ):
            return None
        if not place.nbytes:
            return (
                f"{self._describe(access)} out of bounds: the argument is None or an empty array."
            )
        dtype = self._signature.parameters[access.position].dtype
        item = dtype.itemsize if dtype is not None else 1
        low, high = self._solver.bounds(access.offset, access.guard) or access.offset.range
        needed = -(-(high + access.size) // item)
        reach = f"element {low // item}" if low < 0 else f"{needed} elements"
        return (
            f"{self._describe(access)} out of bounds: it needs {reach}, and the array has "
            f"{place.nbytes // item} elements. Check the launch size, the array's shape and the "
            "kernel's guards."
        )

    def _get_promised_range(self, access: Access, place: ArrayArgument) -> tuple[AffineExpr, int]:
        """Where the promised rows start, and how far into them the access may start."""
        assert place.halo is not None
        row, dim = place.nbytes // max((*place.shape, 1)[0], 1), self._dims[-1]
        return (dim.rank + (dim.offset - place.halo)) * row, (
            2 * place.halo + 1
        ) * row - access.size

    def _test_promise(self, access: Access, place: ArrayArgument) -> Condition:
        if place.halo is None or access.pixel:
            return TRUE
        start, room = self._get_promised_range(access, place)
        return constrain_range(access.offset - start, 0, room)

    def _check_promise(self, access: Access, place: ArrayArgument) -> str | None:
        kept = self._test_promise(access, place)
        if (
            kept is TRUE
            or coverage.find_witness(self._solver, access, self._ids, negate(kept)) is None
        ):
            return None
        return (
            f"{self._describe(access)} outside the rows that `Rows(halo={place.halo})` promises. "
            "Widen the halo, or pass the array without `Rows`."
        )

    def _check_uninitialized_read(self, access: Access) -> str | None:
        first = conjoin(constrain_range(counter.form, 0, 0) for counter in access.counters)
        if coverage.find_witness(self._solver, access, self._ids, first) is None:
            return None
        return (
            f"{self._describe(access)} before writing it, but `Out` promises that the old contents "
            "are not needed. Pass the array without `Out`."
        )

    def apply_promise(self, access: Access) -> Access:
        """The access as a `Rows` promise describes it, where that says more than inference."""
        place = self._launch.arguments[access.position]
        if self._solver.proves(self._test_promise(access, place), access.guard):
            return access
        start, room = self._get_promised_range(access, place)
        offset = start + make_unknown(0, max(room, 0))
        return access._replace(
            offset=offset, guard=(*access.guard, make_unknown_condition()), merge=None
        )
