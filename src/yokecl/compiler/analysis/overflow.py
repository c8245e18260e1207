"""Detects an index whose integer arithmetic certainly overflows, before the kernel runs.

The proofs treat an overflowed value as unknown, which cannot show that anything is certain. So a
suspect launch is interpreted again, under two other models of integer arithmetic:

- With two's complement wrap-around, some work-item accesses memory outside the array.
- With 32-bit indices kept at full precision, every access is inside the array, and some work-item
  addresses an element that the 32-bit index cannot reach.

A hash or a masked index satisfies neither: it stays in bounds only because it wraps.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

from yokecl.compiler.analysis import coverage
from yokecl.compiler.analysis.affine import (
    TRUE,
    AffineExpr,
    Condition,
    Guard,
    Symbol,
    collect_symbols,
    constrain_nonnegative,
    constrain_range,
    get_conjuncts,
    negate,
)
from yokecl.compiler.analysis.integers import Integers
from yokecl.compiler.analysis.solver import Solver
from yokecl.compiler.analysis.state import Access, Dimension
from yokecl.compiler.ir.nodes import Node, UnprovableError
from yokecl.compiler.ir.types import INT, Type
from yokecl.compiler.results import ArrayArgument, Launch

_MAX_INT = INT.limits[1]

type Interpret = Callable[[Solver, Integers], list[Access]]
"""Interprets the launch under a model of integer arithmetic, and returns its accesses."""


class _WrappingIntegers(Integers):
    """Every overflow wraps around, as in unoptimised code. `mul24` is a 32-bit product."""

    def exact(self, form: AffineExpr, type_: Type, guard: Guard) -> AffineExpr:
        minimum, maximum = type_.limits
        if self._solver.proves(constrain_range(form, minimum, maximum), guard):
            return form
        span = maximum - minimum + 1
        wrap_count = self.quotient(form - minimum, span)
        wrapped = Symbol(minimum, maximum)
        wrapped.cases = (((), form.plus(wrap_count, -span)),)
        self.overflows[wrapped] = form
        return wrapped.form

    def fits_24_bits(self, operands: Sequence[AffineExpr], type_: Type, guard: Guard) -> bool:
        return True


class _WideningIntegers(_WrappingIntegers):
    """A 32-bit value keeps its excess bits when it is widened, divided or used as an index.

    A value above `max_index` is no index, but a hash or a random number, and wraps around.
    """

    def __init__(self, solver: Solver, max_index: int) -> None:
        super().__init__(solver)
        self._max_index = max_index

    def reduce(self, form: AffineExpr, type_: Type) -> AffineExpr:
        return form if type_.size == INT.size else super().reduce(form, type_)

    def _is_widened(self, form: AffineExpr, type_: Type, guard: Guard) -> bool:
        # Wrap-around below the minimum is an idiom, as in `(uint)(x - 1) < width`.
        is_index = constrain_range(form, type_.limits[0], self._max_index)
        return type_.size == INT.size and self._solver.proves(is_index, guard)

    def widen(self, form: AffineExpr, type_: Type, guard: Guard) -> AffineExpr:
        return form if self._is_widened(form, type_, guard) else self.exact(form, type_, guard)

    def binary(
        self, operator: str, left: AffineExpr, right: AffineExpr, type_: Type, guard: Guard
    ) -> AffineExpr:
        if operator == "/" and self._is_widened(left, type_, guard):
            return self._divide(operator, left, self.exact(right, type_, guard), type_, guard)
        return super().binary(operator, left, right, type_, guard)


def find_overflow(
    launch: Launch,
    dims: tuple[Dimension, ...],
    accesses: list[Access],
    integers: Integers,
    interpret: Interpret,
) -> Access | None:
    """An access whose index certainly overflows. `accesses` were found under `integers`."""
    search = _OverflowSearch(launch, dims, interpret)
    # A search that exceeds the solver's budget proves nothing, and the launch proceeds.
    with suppress(UnprovableError):
        return search.find_unreachable(accesses) or search.find_out_of_bounds(accesses, integers)
    return None


class _OverflowSearch:
    def __init__(self, launch: Launch, dims: tuple[Dimension, ...], interpret: Interpret) -> None:
        self._launch, self._interpret, self._solver = launch, interpret, Solver()
        self._ids = [atom for dim in reversed(dims) for atom in (dim.unit, dim.lane)]

    def _get_array_bytes(self, access: Access) -> int:
        array: ArrayArgument = self._launch.arguments[access.position]
        return array.nbytes

    def _get_bounds_condition(self, access: Access) -> Condition:
        return constrain_range(access.offset, 0, self._get_array_bytes(access) - access.size)

    def _is_certain(self, access: Access, condition: Condition) -> bool:
        return coverage.find_witness(self._solver, access, self._ids, condition) is not None

    def _may_leave_array(self, access: Access, integers: Integers) -> bool:
        """Whether the offset depends on an overflow and is not proved to be in bounds."""
        in_bounds = self._get_bounds_condition(access)
        return (
            in_bounds is not TRUE
            and not collect_symbols([access.offset]).isdisjoint(integers.overflows)
            and not self._solver.proves(in_bounds, access.guard)
        )

    def _is_bounded(self, access: Access, integers: Integers) -> bool:
        """False if an overflow comes from arbitrary data, which makes nothing certain."""
        overflows, known = integers.overflows, {*self._ids, *access.counters}
        forms = [overflows[atom] for atom in collect_symbols([access.offset]) if atom in overflows]
        return not any(
            (atom.low, atom.high) == INT.limits and not atom.cases
            for atom in collect_symbols(forms) - known - overflows.keys()
        )

    def find_out_of_bounds(self, accesses: list[Access], integers: Integers) -> Access | None:
        """An access that leaves its array in a work-item where its index has wrapped around."""
        if not integers.overflows or not any(
            self._is_bounded(access, integers) and self._may_leave_array(access, integers)
            for access in accesses
        ):
            return None
        wrapping = _WrappingIntegers(self._solver)
        for access in self._interpret(self._solver, wrapping):
            if access.pixel or not self._may_leave_array(access, wrapping):
                continue
            if self._is_certain(access, negate(self._get_bounds_condition(access))):
                return access
        return None

    def find_unreachable(self, accesses: list[Access]) -> Access | None:
        """An access to a large array that falls short of the element that its formula gives."""
        offsets: defaultdict[tuple[Node, int], list[int]] = defaultdict(list)
        for access in accesses:
            is_large = self._get_array_bytes(access) > _MAX_INT and not access.pixel
            if is_large and (bounds := self._solver.bounds(access.offset, access.guard)):
                offsets[access.node, access.position].append(bounds[1])
        if not offsets:
            return None
        # The factor allows for the work-items that pad a launch.
        widening = _WideningIntegers(self._solver, 2 * max(map(self._get_array_bytes, accesses)))
        for access in self._interpret(self._solver, widening):
            if (access.node, access.position) not in offsets:
                continue
            max_offset = max(_MAX_INT, *offsets[access.node, access.position])
            is_beyond = constrain_nonnegative(access.offset - (max_offset + 1))
            out_of_bounds = get_conjuncts(negate(self._get_bounds_condition(access)))
            if self._is_certain(access, is_beyond) and self._solver.is_impossible(
                [*access.guard, *out_of_bounds]
            ):
                return access
        return None
