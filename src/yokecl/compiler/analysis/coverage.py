"""What certainly happens in a launch: the bytes surely written, and accesses that go astray."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from yokecl.compiler.analysis import regions
from yokecl.compiler.analysis.affine import (
    AffineExpr,
    Condition,
    Guard,
    Symbol,
    collect_symbols,
    conjoin,
    constrain_range,
    disjoin,
    get_conjuncts,
    iterate_literals,
    negate,
)
from yokecl.compiler.analysis.elimination import Ranges, compute_interval
from yokecl.compiler.analysis.solver import Solver
from yokecl.compiler.analysis.state import Access
from yokecl.compiler.results import Region, Run

_MAX_ATTEMPTS = 4


class _Lattice(NamedTuple):
    """`size` bytes at `start`, repeated along each (stride, count)."""

    repeats: tuple[tuple[int, int], ...]
    start: int
    size: int


class _Digit(NamedTuple):
    """A form that takes every value of its range as its atoms vary."""

    weight: int
    form: AffineExpr


def _fix_symbol(
    solver: Solver, atoms: Iterable[Symbol], guard: Guard, end: int = 0
) -> list[Condition] | None:
    """Values of the atoms at which the guard seems to hold: the least, or with `end` 1 the most."""
    pins: list[Condition] = []
    for atom in atoms:
        found = solver.bounds(atom.form, (*guard, *pins))
        if found is None:
            return None
        pins.append(constrain_range(atom.form, found[end], found[end]))
    return pins


def find_witness(
    solver: Solver, access: Access, ids: Sequence[Symbol], condition: Condition
) -> Guard | None:
    """A work-item and iteration where the access provably happens with the condition true."""
    goal = (*access.guard, *get_conjuncts(condition))
    for piece in solver.pieces(goal, *iterate_literals(condition))[:_MAX_ATTEMPTS]:
        narrowed = (
            *piece.rows,
            *[constrain_range(atom.form, *found) for atom, found in piece.ranges.items()],
        )
        for end in (1, 0):
            pins = _fix_symbol(solver, [*ids, *access.counters], (*goal, *narrowed), end)
            if pins is not None and solver.is_impossible([*pins, negate(conjoin(goal))]):
                return tuple(pins)
    return None


def find_surely_written(solver: Solver, writes: Iterable[Access], ids: Sequence[Symbol]) -> Region:
    """Bytes of one argument that the whole launch writes, whatever the data."""
    groups: defaultdict[tuple[AffineExpr, int], list[Access]] = defaultdict(list)
    for access in writes:
        groups[access.offset, access.size].append(access)
    lattices = [
        found for group in groups.values() if (found := _create_lattice(solver, group, ids))
    ]
    while (fewer := _coalesce(lattices)) != lattices:
        lattices = fewer
    return regions.normalize(
        Run(start, size, *(repeats[0] if repeats else ()))
        for repeats, start, size in lattices
        if len(repeats) <= 1
    )


def _create_lattice(solver: Solver, group: list[Access], ids: Sequence[Symbol]) -> _Lattice | None:
    """What writes with one address cover between them, such as both branches of an `if`."""
    address, size = group[0].offset, group[0].size
    free = [*ids, *(c for c in group[0].counters if all(c in a.counters for a in group))]
    either = disjoin([conjoin(access.guard) for access in group])
    guard = get_conjuncts(either)
    # A counter's own range has one value more than the body sees: the one that ends the loop.
    counters = [atom for atom in address.terms if atom in free and atom not in ids]
    ranges = {atom: found for atom in counters if (found := solver.bounds(atom.form, guard))}
    digits = _get_digits(address, free, ranges)
    if digits is None:
        return None
    # Ids and counters that the address lacks need only some value at which the write happens.
    mentioned = collect_symbols(iterate_literals(either)) - collect_symbols([address])
    pins = _fix_symbol(solver, [atom for atom in free if atom in mentioned], guard)
    if pins is None:
        return None
    start, repeats, domain = address.const, [], [*pins]
    domain += [constrain_range(atom.form, *found) for atom, found in ranges.items()]
    for weight, form in digits:
        found = solver.bounds(form, (*guard, *pins))
        if found is None:
            return None
        domain.append(constrain_range(form, *found))
        start += weight * found[weight < 0]
        repeats.append((abs(weight), found[1] - found[0] + 1))
    if not solver.is_impossible([*domain, negate(either)]):
        return None
    return _compact(_Lattice(tuple(sorted(repeats)), start, size))


def _get_digits(address: AffineExpr, free: Sequence[Symbol], ranges: Ranges) -> list[_Digit] | None:
    """The address as a weighted sum of independent digits, if it is one."""
    terms = address.terms.copy()
    digits = []
    for atom in [atom for atom in terms if atom.quotient is not None]:
        assert atom.quotient is not None
        numerator, divisor = atom.quotient
        # With `row = i / w` and `column = i % w` over whole rows, the two vary independently.
        unbounded = all(a in free and a not in ranges for a in numerator.terms)
        parts = _get_digits(numerator, free, {}) if unbounded else None
        low, high = numerator.range
        if not parts or parts[1:] or parts[0].weight != 1 or low % divisor or (high + 1) % divisor:
            return None
        lead, coefficient = next(iter(numerator.terms.items()))
        weight = terms.get(lead, 0) // coefficient
        if numerator.const or any(
            terms.pop(a, 0) != weight * c for a, c in numerator.terms.items()
        ):
            return None
        free = [a for a in free if a not in numerator.terms]
        digits.append(_Digit(terms.pop(atom) + weight * divisor, atom.form))
        digits.append(_Digit(weight, numerator - atom.form * divisor))
    if any(atom not in free for atom in terms):
        return None
    chains: list[_Digit] = []
    for atom, weight in sorted(terms.items(), key=lambda item: abs(item[1])):
        for index, (lower, form) in enumerate(chains):
            low, high = compute_interval(form, ranges)
            if abs(weight) == abs(lower) * (high - low + 1):
                chains[index] = _Digit(lower, form.plus(atom.form, weight // lower))
                break
        else:
            chains.append(_Digit(weight, atom.form))
    return [digit for digit in digits + chains if digit.weight]


def _compact(lattice: _Lattice) -> _Lattice:
    """The same bytes with as few repeats as possible."""
    size, repeats = lattice.size, list[tuple[int, int]]()
    for stride, count in lattice.repeats:
        if count == 1:
            continue
        if not repeats and stride <= size:
            size += stride * (count - 1)
        elif repeats and stride == repeats[-1][0] * repeats[-1][1]:
            repeats[-1] = (repeats[-1][0], repeats[-1][1] * count)
        else:
            repeats.append((stride, count))
    return _Lattice(tuple(repeats), lattice.start, size)


def _coalesce(lattices: list[_Lattice]) -> list[_Lattice]:
    """Join lattices that repeat alike and lie side by side, such as the channels of a pixel."""
    joined: list[_Lattice] = []
    for lattice in sorted(lattices):
        last = joined[-1] if joined else None
        if last and last.repeats == lattice.repeats and lattice.start <= last.start + last.size:
            size = max(last.size, lattice.start + lattice.size - last.start)
            joined[-1] = last._replace(size=size)
        else:
            joined.append(lattice)
    return sorted(map(_compact, joined))
