"""The part of a launch where border clamps and guards never fire, and what that lets go."""

from collections import defaultdict
from collections.abc import Iterable

from yokecl.compiler.analysis.affine import (
    Condition,
    Symbol,
    collect_symbols,
    constrain_range,
    iterate_literals,
    negate,
)
from yokecl.compiler.analysis.inference import interpret_kernel
from yokecl.compiler.analysis.integers import Integers
from yokecl.compiler.analysis.solver import Solver
from yokecl.compiler.analysis.state import Access, Decision, Dimension, Trace, create_dimensions
from yokecl.compiler.ir.nodes import Node, UnprovableError
from yokecl.compiler.parsed import ParsedKernel
from yokecl.compiler.results import AccessStride, Interior, Launch, Outcome

_BORDER_SHARE = 4
"""A border takes at most one part in this many of a dimension, on each side."""


def find_interior(kernel: ParsedKernel, launch: Launch) -> Interior | None:
    """The launch less its borders, with what holds there. None if the kernel is not analysed."""
    if kernel.parse_error:
        return None
    solver = Solver()
    dims = create_dimensions(launch, kernel.signature.sees_groups)
    try:
        found = interpret_kernel(kernel, launch, dims, solver, Integers(solver))
        decisions = [decision for trace in found for decision in trace.decisions]
        groups = launch.local or (1,) * len(dims)
        inner = tuple(
            _trim_borders(solver, dim, group // dim.width, decisions)
            for dim, group in zip(dims, groups, strict=True)
        )
        if [(d.unit.low, d.unit.high) for d in inner] != [(0, d.unit.high) for d in dims]:
            dims = inner
            found = interpret_kernel(kernel, launch, dims, solver, Integers(solver))
        possible = _find_outcomes(solver, found)
    except (UnprovableError, RecursionError):
        return None
    box = tuple(
        range(d.offset + d.unit.low * d.width, d.offset + min((d.unit.high + 1) * d.width, d.size))
        for d in inner
    )
    outcomes = {
        node.id: max(choices, key=str)
        for node, choices in possible.items()
        if choices and node.op in ("binary", "builtin")
    }
    trip_counts = _find_invariants((n.id, count) for trace in found for n, count in trace.trips)
    accesses = (access for trace in found for access in trace.accesses)
    atomics = _find_invariants((a.node.id, _get_reduced_position(a)) for a in accesses)
    strides = tuple(_get_stride(access, dims) for access in found[0].accesses)
    return Interior(box, outcomes, trip_counts, atomics, strides)


def _get_stride(access: Access, dims: tuple[Dimension, ...]) -> AccessStride:
    steps = tuple(
        access.offset.terms.get(dim.lane if dim.width > 1 else dim.unit, 0) for dim in dims
    )
    return AccessStride(access.write, access.size, steps, access.repeat_count)


def _get_reduced_position(access: Access) -> int | None:
    """The parameter that the access changes, if it is a commutative integer atomic."""
    is_atomic = access.node.op == "builtin" and access.node.name.startswith("atom")
    merge = access.merge if is_atomic else None
    is_integer = merge and merge.dtype.kind != "f" and merge.operation not in ("store", "clear")
    return access.position if is_integer else None


def _trim_borders(
    solver: Solver, dim: Dimension, group: int, decisions: list[Decision]
) -> Dimension:
    """Drop the units at either end that alone take some test the other way."""
    unit, low, high = dim.unit, 0, dim.unit.high
    margin = (high + 1) // _BORDER_SHARE
    for decision in decisions:
        for literal in iterate_literals(next(iter(decision.outcomes.values()))):
            if unit not in collect_symbols([literal]):
                continue
            for side in (literal, negate(literal)):
                guard: list[Condition] = [
                    *decision.guard,
                    constrain_range(unit.form, low, high),
                    side,
                ]
                found = solver.bounds(unit.form, tuple(guard))
                if found is not None and found[1] < margin:
                    low = found[1] + 1
                elif found is not None and found[0] > unit.high - margin:
                    high = found[0] - 1
    low += -low % group
    high -= (high + 1) % group if high < unit.high else 0
    return dim._replace(unit=Symbol(low, high)) if low <= high else dim


def _find_outcomes(solver: Solver, found: list[Trace]) -> dict[Node, set[Outcome]]:
    """For each expression that is evaluated, what it comes to every time."""
    outcomes: dict[Node, set[Outcome]] = {}
    for trace in found:
        for node, guard, conditions in trace.decisions:
            possible = outcomes.get(node, conditions.keys())
            outcomes[node] = {o for o in possible if solver.proves(conditions[o], guard)}
    return outcomes


def _find_invariants(pairs: Iterable[tuple[int, int | None]]) -> dict[int, int]:
    """The keys that come with one known number wherever they are met."""
    numbers: defaultdict[int, set[int | None]] = defaultdict(set)
    for key, number in pairs:
        numbers[key].add(number)
    return {key: one for key, (one, *others) in numbers.items() if one is not None and not others}
