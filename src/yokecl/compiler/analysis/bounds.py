"""Proofs that memory accesses stay inside their arrays."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from yokecl.compiler.analysis.affine import (
    TRUE,
    Condition,
    Guard,
    collect_symbols,
    constrain_range,
    get_conjuncts,
)
from yokecl.compiler.analysis.integers import Integers
from yokecl.compiler.analysis.solver import Solver
from yokecl.compiler.analysis.state import Access, Reference, Trace
from yokecl.compiler.analysis.values import UNTRACKED, Target
from yokecl.compiler.ir.nodes import UnprovableError
from yokecl.compiler.results import BoundsChecks, Launch, Origin


def find_checks(
    launch: Launch, traces: Sequence[Trace], integers: Integers, promised: Collection[Access]
) -> BoundsChecks:
    """What generated code must check. Only a `Rows` promise bounds the `promised` accesses."""
    prover = _Prover()
    unproved = {access.node.root().id for access in promised}
    origins: defaultdict[int, set[Origin | None]] = defaultdict(set)
    overflowing = set()
    for trace in traces:
        for reference in trace.references:
            node_id, pointer = reference.node_id, reference.pointer
            origins[node_id].update(_get_origins(trace, pointer.targets))
            if node_id not in unproved and not all(
                prover.is_in_bounds(reference, target, trace.extents[target].nbytes)
                for target in pointer.targets
            ):
                unproved.add(node_id)
            if integers.overflows and integers.overflows.keys() & collect_symbols([pointer.offset]):
                overflowing.add(node_id)
    return BoundsChecks(
        frozenset((node_id, frozenset(origins[node_id])) for node_id in unproved),
        frozenset(overflowing),
        frozenset((access.position, len(launch.size) - 1) for access in promised),
    )


def _get_origins(trace: Trace, targets: Iterable[Target]) -> list[Origin | None]:
    return [trace.extents[target].origin for target in targets]


class _Prover:
    """Has a budget of its own, so that these proofs never cost a launch its axes."""

    def __init__(self) -> None:
        self._solver = Solver()
        self._results: dict[tuple[Condition, Guard], bool] = {}

    def is_in_bounds(self, reference: Reference, target: Target, nbytes: int) -> bool:
        pointer = reference.pointer
        condition = constrain_range(pointer.offset, 0, nbytes - reference.size)
        if condition is TRUE or target == UNTRACKED:
            return condition is TRUE
        key = condition, reference.guard + get_conjuncts(pointer.get_condition(target))
        if key not in self._results:
            try:
                self._results[key] = self._prove(*key)
            except UnprovableError:
                self._results[key] = False
        return self._results[key]

    def _prove(self, condition: Condition, guard: Guard) -> bool:
        if all(self._solver.proves(part, guard) for part in get_conjuncts(condition)):
            return True
        return self._solver.is_impossible(guard)
