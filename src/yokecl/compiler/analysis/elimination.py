"""Bounds of a form under linear inequalities, by Fourier-Motzkin elimination over the integers.

The bounds always hold, and are exact in most cases. None means that there is no solution.
"""

from collections.abc import Callable, Iterable
from math import gcd

from yokecl.compiler.analysis.affine import AffineExpr, Symbol

type Bounds = tuple[int, int]
type Ranges = dict[Symbol, Bounds]
type _Terms = tuple[tuple[int, int], ...]
"""(variable, coefficient), sorted."""
type _Rows = dict[_Terms, int]
"""Each entry says that the terms plus the number are not negative."""

_TARGET = 0
_MAX_NEW_ROWS = 150


class _EmptyError(Exception):
    pass


def compute_interval(form: AffineExpr, ranges: Ranges) -> Bounds:
    """The form's range, taking each atom on its own."""
    low = high = form.const
    for atom, c in form.terms.items():
        least, most = ranges.get(atom) or (atom.low, atom.high)
        low += c * (least if c > 0 else most)
        high += c * (most if c > 0 else least)
    return low, high


def simplify(rows: Iterable[AffineExpr], ranges: Ranges) -> list[AffineExpr] | None:
    """Narrow `ranges` by the rows. Returns those that still say more, or None for a conflict."""
    kept = list(rows)
    for _ in range(3):
        rows, kept, narrowed = kept, [], False
        for row in rows:
            low, high = compute_interval(row, ranges)
            if high < 0:
                return None
            if low >= 0:
                continue
            for atom, c in row.terms.items():
                least, most = ranges.get(atom) or (atom.low, atom.high)
                if (slack := high // abs(c)) < most - least:
                    ranges[atom] = (most - slack, most) if c > 0 else (least, least + slack)
                    narrowed = True
            if len(row.terms) > 1:
                kept.append(row)
        if not (narrowed and kept):
            break
    return kept


def split_components(rows: list[AffineExpr]) -> list[tuple[set[Symbol], list[AffineExpr]]]:
    """The rows in groups that share no atom."""
    groups: list[tuple[set[Symbol], list[AffineExpr]]] = []
    for row in rows:
        atoms, members, others = set(row.terms), [row], []
        for group in groups:
            if atoms.isdisjoint(group[0]):
                others.append(group)
            else:
                atoms |= group[0]
                members += group[1]
        groups = [*others, (atoms, members)]
    return groups


def project(
    form: AffineExpr,
    atoms: set[Symbol],
    rows: list[AffineExpr],
    ranges: Ranges,
    spend: Callable[[int], None],
) -> Bounds | None:
    """The bounds of `form`, whose atoms and those of `rows` are `atoms`."""
    system: _Rows = {}
    low, high = compute_interval(form, ranges)
    try:
        for row in rows:
            _add(system, {atom.serial: c for atom, c in row.terms.items()}, row.const)
        for atom in atoms:
            least, most = ranges.get(atom) or (atom.low, atom.high)
            _add(system, {atom.serial: 1}, -least)
            _add(system, {atom.serial: -1}, most)
        for sign in (1, -1) if form.terms else ():
            terms = {atom.serial: sign * c for atom, c in form.terms.items()}
            _add(system, {**terms, _TARGET: -sign}, sign * form.const)
        while (smaller := _substitute(system) or _eliminate(system)) is not None:
            spend(len(system) + len(smaller))
            system = smaller
    except _EmptyError:
        return None
    low = max(low, -system.get(((_TARGET, 1),), -low))
    high = min(high, system.get(((_TARGET, -1),), high))
    return (low, high) if low <= high else None


def _add(system: _Rows, terms: dict[int, int], const: int) -> None:
    divisor = gcd(*terms.values())
    if divisor == 0:
        if const < 0:
            raise _EmptyError
        return
    # Rounding the constant down is what makes this stronger than elimination over the reals.
    key = tuple(sorted([(v, c // divisor) for v, c in terms.items() if c]))
    const //= divisor
    if const < system.get(key, const + 1):
        system[key] = const


def _substitute(system: _Rows) -> _Rows | None:
    """Use an equation to remove a variable, or to shrink its coefficients as Euclid would."""
    for key, const in system.items():
        if key[0][1] < 0:
            continue
        opposite = system.get(tuple([(v, -c) for v, c in key]))
        if opposite is None or const + opposite > 0:
            continue
        if const + opposite < 0:
            raise _EmptyError
        free = [(abs(c), v, c) for v, c in key if v != _TARGET]
        if not free:
            continue
        size, variable, pivot = min(free)
        if size == 1:
            change, shift = {v: -c * pivot for v, c in key}, -const * pivot
        elif len(free) > 1:
            change, shift = {v: -(c // pivot) for _, v, c in free if v != variable}, 0
        else:
            continue
        result: _Rows = {}
        for row, number in system.items():
            terms = dict(row)
            if factor := terms.get(variable, 0):
                for v, c in change.items():
                    terms[v] = terms.get(v, 0) + factor * c
                _add(result, terms, number + factor * shift)
            elif number < result.get(row, number + 1):
                result[row] = number
        return result
    return None


def _eliminate(system: _Rows) -> _Rows | None:
    """Remove the variable that loses least, or return None if only the target is left."""
    counts: dict[int, list[int]] = {}
    for key in system:
        for v, c in key:
            if v != _TARGET:
                count = counts.setdefault(v, [0, 0, 0, 0])
                count[c < 0] += 1
                count[2 + (c < 0)] = max(count[2 + (c < 0)], abs(c))
    if not counts:
        return None
    # With coefficients of 1 on either side, elimination is exact for integers too.
    variable = min(counts, key=lambda v: (min(counts[v][2:]), counts[v][0] * counts[v][1], v))
    result: _Rows = {}
    lower, upper = [], []
    for key, const in system.items():
        terms = dict(key)
        c = terms.pop(variable, 0)
        if c == 0:
            result[key] = const
        elif c > 0:
            lower.append((c, terms, const))
        else:
            upper.append((-c, terms, const))
    pairs = [(below, above) for below in lower for above in upper]
    if len(pairs) > _MAX_NEW_ROWS:  # Dropping rows only loosens the bounds.
        pairs.sort(key=lambda pair: len(pair[0][1]) + len(pair[1][1]))
    for (a, below, p), (b, above, q) in pairs[:_MAX_NEW_ROWS]:
        terms = {v: c * b for v, c in below.items()}
        for v, c in above.items():
            terms[v] = terms.get(v, 0) + c * a
        _add(result, terms, p * b + q * a)
    return result
