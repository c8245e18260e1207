"""Linear forms over unknown integers, and conditions on them."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

_serials = itertools.count(1)


class Symbol:
    """An integer from `low` to `high` that one work-item meets at one moment of its run.

    It is an id, a loop's counter, data, or a function of other atoms that is not linear.
    """

    __slots__ = ("cases", "depth", "facts", "high", "low", "quotient", "serial", "truth")

    def __init__(self, low: int, high: int) -> None:
        self.low, self.high = low, high
        self.serial = next(_serials)
        self.facts: tuple[AffineExpr, ...] = ()
        """Forms that are never negative."""
        self.quotient: tuple[AffineExpr, int] | None = None
        """The atom is this form divided by this number, rounded down."""
        self.cases: tuple[Case, ...] = ()
        """If there are any, one of them holds and gives the atom's value."""
        self.truth: Condition | None = None
        """The atom is 1 where this holds, and 0 elsewhere."""
        self.depth = 0
        """Of definitions within definitions."""

    def __hash__(self) -> int:
        return self.serial

    @property
    def form(self) -> "AffineExpr":
        """The atom alone."""
        return AffineExpr({self: 1}) if self.low != self.high else make_constant(self.low)


class AffineExpr:
    """`const` plus a sum of atoms with coefficients other than 0. Immutable."""

    __slots__ = ("const", "terms")

    def __init__(self, terms: dict[Symbol, int], const: int = 0) -> None:
        self.terms, self.const = terms, const

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, AffineExpr)
            and self.const == other.const
            and self.terms == other.terms
        )

    def __hash__(self) -> int:
        return hash((frozenset(self.terms.items()), self.const))

    def plus(self, other: "AffineExpr", factor: int) -> "AffineExpr":
        """`self + factor * other`."""
        terms = self.terms.copy()
        for atom, coefficient in other.terms.items():
            if total := terms.get(atom, 0) + factor * coefficient:
                terms[atom] = total
            else:
                terms.pop(atom, None)
        return AffineExpr(terms, self.const + factor * other.const)

    def __add__(self, other: "AffineExpr | int") -> "AffineExpr":
        if isinstance(other, int):
            return AffineExpr(self.terms, self.const + other)
        return self.plus(other, 1)

    def __sub__(self, other: "AffineExpr | int") -> "AffineExpr":
        if isinstance(other, int):
            return AffineExpr(self.terms, self.const - other)
        return self.plus(other, -1)

    def __mul__(self, factor: int) -> "AffineExpr":
        terms = {atom: c * factor for atom, c in self.terms.items()} if factor else {}
        return AffineExpr(terms, self.const * factor)

    def __neg__(self) -> "AffineExpr":
        return self * -1

    @property
    def range(self) -> tuple[int, int]:
        """The least and the greatest value, taking each atom on its own."""
        low = high = self.const
        for atom, c in self.terms.items():
            low += c * (atom.low if c > 0 else atom.high)
            high += c * (atom.high if c > 0 else atom.low)
        return low, high

    @property
    def depth(self) -> int:
        """That of the deepest atom."""
        return max([atom.depth for atom in self.terms], default=0)

    def substitute(self, values: Mapping[Symbol, "AffineExpr"]) -> "AffineExpr":
        """The form with these atoms replaced, also where their values bring in others of them."""
        form = self
        while found := next((atom for atom in form.terms if atom in values), None):
            form = form.plus(values[found] - AffineExpr({found: 1}), form.terms[found])
        return form


class Junction(NamedTuple):
    """All of `parts`, or any of them."""

    every: bool
    parts: "tuple[Condition, ...]"


type Condition = AffineExpr | Junction
"""A form stands for `form >= 0`."""
type Guard = tuple[Condition, ...]
"""Conditions that all hold."""
type Case = tuple[Guard, AffineExpr]

TRUE, FALSE = Junction(True, ()), Junction(False, ())


def make_constant(value: int) -> AffineExpr:
    """A form with no atoms."""
    return AffineExpr({}, value)


def make_unknown(low: int, high: int) -> AffineExpr:
    """A new integer, of which only the range is known."""
    return Symbol(low, high).form


def constrain_nonnegative(form: AffineExpr) -> Condition:
    """`form >= 0`, decided at once where the atoms' ranges suffice."""
    low, high = form.range
    return TRUE if low >= 0 else FALSE if high < 0 else form


def constrain_range(form: AffineExpr, low: int, high: int) -> Condition:
    """`low <= form <= high`."""
    return conjoin((constrain_nonnegative(form - low), constrain_nonnegative(-form + high)))


def make_unknown_condition() -> Condition:
    """A new condition, of which nothing is known."""
    return make_unknown(-1, 0)


def _make_junction(is_every: bool, conditions: Iterable[Condition]) -> Condition:
    parts: list[Condition] = []
    for condition in conditions:
        if isinstance(condition, AffineExpr):
            parts.append(condition)
        elif condition.every == is_every:
            parts += condition.parts
        elif condition.parts:
            parts.append(condition)
        else:
            return condition
    if not parts:
        return TRUE if is_every else FALSE
    return parts[0] if len(parts) == 1 else Junction(is_every, tuple(parts))


def conjoin(conditions: Iterable[Condition]) -> Condition:
    """The conjunction."""
    return _make_junction(True, conditions)


def disjoin(conditions: Iterable[Condition]) -> Condition:
    """The disjunction."""
    return _make_junction(False, conditions)


def negate(condition: Condition) -> Condition:
    """The exact opposite."""
    if isinstance(condition, AffineExpr):
        return -condition - 1
    return _make_junction(not condition.every, [negate(part) for part in condition.parts])


def get_conjuncts(condition: Condition) -> Guard:
    """The condition as a guard."""
    return condition.parts if isinstance(condition, Junction) and condition.every else (condition,)


def iterate_literals(condition: Condition) -> Iterator[AffineExpr]:
    """Every inequality in the condition."""
    if isinstance(condition, AffineExpr):
        yield condition
    else:
        for part in condition.parts:
            yield from iterate_literals(part)


def collect_symbols(forms: Iterable[AffineExpr]) -> set[Symbol]:
    """The atoms of the forms, and all those that their definitions mention."""
    found: set[Symbol] = set()
    pending = list(forms)
    while pending:
        for atom in pending.pop().terms:
            if atom not in found:
                found.add(atom)
                pending += atom.facts
                for guard, value in atom.cases:
                    pending += [value, *iterate_literals(Junction(True, guard))]
    return found
