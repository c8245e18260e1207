"""What the interpreter knows of a value, and of a work-item's private memory."""

from collections.abc import Sequence
from typing import NamedTuple

from yokecl.compiler.analysis import integers
from yokecl.compiler.analysis.affine import (
    TRUE,
    AffineExpr,
    Condition,
    Guard,
    conjoin,
    disjoin,
    iterate_literals,
    make_constant,
    make_unknown,
    make_unknown_condition,
)
from yokecl.compiler.ir.types import Type

type Target = int | str
"""A kernel parameter's position, or a variable's name."""
UNTRACKED = " untracked"
"""The target of pointers into no known array: a string, null, or `local` memory."""
OFFSET_LIMITS = (-(1 << 70), 1 << 70)


class Pointer(NamedTuple):
    """An address, or an image: so many bytes into one of the targets."""

    targets: frozenset[Target]
    offset: AffineExpr
    conditions: tuple[tuple[Target, Condition], ...] = ()
    """When it points into each of several targets. Empty if that is unknown."""

    def add_offset(self, byte_count: AffineExpr | int) -> "Pointer":
        """The address `byte_count` bytes further on."""
        return Pointer(self.targets, self.offset + byte_count, self.conditions)

    def get_condition(self, target: Target) -> Condition:
        """When it points into `target`, which is one of `targets`."""
        return (
            TRUE
            if len(self.targets) == 1
            else dict(self.conditions).get(target) or make_unknown_condition()
        )


class Real(NamedTuple):
    """A floating-point number that is `numerator / denominator`, but for rounding errors."""

    numerator: AffineExpr
    denominator: int
    magnitude: float
    """An upper bound of the expression with every operand replaced by its absolute value."""
    rounding_count: int = 0
    """The operations that may round, in some order of evaluation."""
    is_exact: bool = True
    """No operation rounds. An exact constant is never -0.0."""


type Scalar = AffineExpr | Pointer | Real
type Cells = dict[int, tuple[Type, Scalar]]
"""The known scalars of an object, by offset. Never changed once it is shared."""
type Value = Scalar | Cells | None
"""None if nothing is known."""
type Memory = dict[str, Cells]

_MAX_LITERALS = 16
_AGGREGATES = ("vector", "array", "struct", "union")


class State(NamedTuple):
    """A point of a work-item's run."""

    memory: Memory
    guard: Guard


def make_base_pointer(target: Target) -> Pointer:
    """The address of a target."""
    return Pointer(frozenset([target]), make_constant(0))


def make_unknown_offset() -> AffineExpr:
    """Any offset."""
    return make_unknown(*OFFSET_LIMITS)


def as_integer(value: Value, type_: Type) -> AffineExpr:
    """The form of an integer, a new one if nothing is known."""
    return value if isinstance(value, AffineExpr) else integers.make_unknown_value(type_)


def extract(value: Value, offset: int, type_: Type) -> Value:
    """The part of an aggregate that lies at `offset`."""
    cells = value if isinstance(value, dict) else {}
    if type_.kind in _AGGREGATES:
        end = offset + type_.size
        return {at - offset: c for at, c in cells.items() if offset <= at <= end - c[0].size}
    stored, scalar = cells.get(offset, (None, None))
    if stored is not None and (stored.kind, stored.size) == (type_.kind, type_.size):
        return scalar
    return integers.make_unknown_value(type_) if type_.integral else None


def insert(cells: Cells, offset: int, type_: Type, value: Value) -> Cells:
    """The aggregate with the part at `offset` replaced."""
    end = offset + max(type_.size, 1)
    result = {at: c for at, c in cells.items() if at >= end or at + max(c[0].size, 1) <= offset}
    if isinstance(value, dict):
        result.update({offset + at: cell for at, cell in value.items()})
    elif value is not None and type_.kind not in _AGGREGATES:
        result[offset] = (type_, value)
    return result


def get_lanes(value: Value, type_: Type, count: int) -> list[Value]:
    """A vector's lanes, or a scalar `count` times."""
    if type_.kind != "vector":
        return [value] * count
    return [extract(value, part.offset, part.type) for part in type_.parts()]


def make_vector_value(items: Sequence[Value], type_: Type) -> Cells:
    """The vector with these lanes."""
    lane = type_.inner
    return {
        i * lane.size: (lane, item)
        for i, item in enumerate(items[: type_.count])
        if item is not None and not isinstance(item, dict)
    }


def _merge_pointers(cases: Sequence[tuple[Guard, Pointer]]) -> Pointer:
    offset = merge([(guard, pointer.offset) for guard, pointer in cases])
    assert isinstance(offset, AffineExpr)
    targets = frozenset[Target]().union(*[pointer.targets for _, pointer in cases])
    conditions = {
        target: disjoin(
            conjoin((*guard, p.get_condition(target))) for guard, p in cases if target in p.targets
        )
        for target in (sorted(targets, key=str) if len(targets) > 1 else ())
    }
    if (
        sum(1 for condition in conditions.values() for _ in iterate_literals(condition))
        > _MAX_LITERALS
    ):
        return Pointer(targets, offset)
    return Pointer(targets, offset, tuple(conditions.items()))


def merge(cases: Sequence[tuple[Guard, Value]]) -> Value:
    """The value of whichever case holds."""
    first = cases[0][1]
    if all(value is first or value == first for _, value in cases[1:]):
        return first
    forms = [(guard, value) for guard, value in cases if isinstance(value, AffineExpr)]
    if len(forms) == len(cases):
        return integers.choose(forms)
    pointers = [(guard, value) for guard, value in cases if isinstance(value, Pointer)]
    if len(pointers) == len(cases):
        return _merge_pointers(pointers)
    objects = [(guard, value) for guard, value in cases if isinstance(value, dict)]
    if len(objects) < len(cases):
        return None
    merged: Cells = {}
    for offset_, (type_, _) in objects[0][1].items():
        if all(offset_ in cells and cells[offset_][0] == type_ for _, cells in objects):
            scalar = merge([(guard, cells[offset_][1]) for guard, cells in objects])
            if scalar is not None and not isinstance(scalar, dict):
                merged[offset_] = (type_, scalar)
    return merged
