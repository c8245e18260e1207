"""Selects what a second analysis should interpret exactly, where the first only found bounds.

The closed form of a loop is exact for variables with a constant step. It only bounds any other
variable, and any table element at an index that changes. A bit of a mask is only bounded too:

    for (int q = 0; q < 9; q++) out[q * plane + x + SHIFTS[q]] = ...;
    if (pattern >> (y & 7) & 1) ...

Peeling the loop, or enumerating the shift counts, makes those exact but is slower. So it is tried
only where a bound may have cost an axis, and for loops that only compute an index.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from yokecl.compiler.analysis.affine import (
    AffineExpr,
    Junction,
    Symbol,
    collect_symbols,
    iterate_literals,
)
from yokecl.compiler.analysis.integers import Integers
from yokecl.compiler.analysis.state import Trace
from yokecl.compiler.ir.nodes import Node
from yokecl.compiler.results import Axis, Launch

_MAX_UNROLLED_ITERATIONS = 32
_MAX_UNROLLED_NODES = 4000
_PEELED_ITERATIONS = 3
"""For a loop with no constant trip count, such as one that reflects an index into range."""


class Refinement(NamedTuple):
    """What an analysis interprets exactly."""

    peel_counts: Mapping[Node, int] = MappingProxyType({})
    """How many iterations of each loop are interpreted one by one."""
    enumerates_shifts: bool = False


def _find_counters(trace: Trace, forms: Iterable[AffineExpr]) -> set[Symbol]:
    """The counters of the loops whose closed form left a value in `forms` approximate."""
    if not trace.approximations:
        return set()
    approximate = collect_symbols(forms) & trace.approximations.keys()
    return collect_symbols(trace.approximations[atom] for atom in approximate) & trace.loops.keys()


def _get_dependence_forms(trace: Trace) -> list[AffineExpr]:
    """The offsets and the guards of all accesses to the arguments that are written."""
    written = {access.position for access in trace.accesses if access.write}
    return [
        form
        for access in trace.accesses
        if access.position in written
        for form in (access.offset, *iterate_literals(Junction(True, access.guard)))
    ]


def _is_integer_arithmetic(loop: Node) -> bool:
    return not any(node.op == "deref" or node.type.kind == "float" for node in loop.walk())


def _select_loops(trace: Trace, dependence_forms: list[AffineExpr]) -> Iterator[tuple[Node, int]]:
    for counter in _find_counters(trace, (access.offset for access in trace.accesses)):
        loop = trace.loops[counter]
        if (loop, None) in trace.trips and _is_integer_arithmetic(loop):
            yield loop, _PEELED_ITERATIONS
    for counter in _find_counters(trace, dependence_forms):
        loop = trace.loops[counter]
        node_count = counter.high * sum(1 for _ in loop.walk())
        if counter.high <= _MAX_UNROLLED_ITERATIONS and node_count <= _MAX_UNROLLED_NODES:
            yield loop, counter.high + 1


def select_refinement(
    launch: Launch, axes: Sequence[Axis], traces: Sequence[Trace], integers: Integers
) -> Refinement | None:
    """None if a second analysis is unlikely to improve on the one that proved `axes`."""
    group_sizes = launch.local or (1,) * len(launch.size)
    divisible = {dim for dim, size in enumerate(launch.size) if size > group_sizes[dim]}
    lacks_axis = not divisible <= {axis.dim for axis in axes}
    peel_counts: dict[Node, int] = {}
    enumerates_shifts = False
    for trace in traces:
        forms = _get_dependence_forms(trace) if lacks_axis else []
        enumerates_shifts |= not collect_symbols(forms).isdisjoint(integers.shifted_constants)
        for loop, count in _select_loops(trace, forms):
            peel_counts[loop] = max(count, peel_counts.get(loop, 0))
    return Refinement(peel_counts, enumerates_shifts) if peel_counts or enumerates_shifts else None
