"""The prover and the arithmetic on runs, against brute force."""

import itertools
import random

import pytest

from yokecl.compiler.analysis import regions
from yokecl.compiler.analysis.affine import AffineExpr, Symbol, constrain_range, make_constant
from yokecl.compiler.analysis.integers import Integers
from yokecl.compiler.analysis.solver import Solver
from yokecl.compiler.ir.types import Type

from .launches import byte_set

TYPES = [Type("int", size, signed=signed) for size in (1, 4, 8) for signed in (False, True)]


def wrap(value, type_):
    low, high = type_.limits
    return (value - low) % (high - low + 1) + low


def in_c(operator, a, b, type_):
    """The result, or None where C leaves it undefined."""
    if operator in "/%":
        if b == 0:
            return None
        quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
        value = quotient if operator == "/" else a - quotient * b
    elif operator in ("<<", ">>"):
        count = b % (8 * type_.size)
        return wrap(a << count, type_) if operator == "<<" else a >> count
    else:
        value = {"+": a + b, "-": a - b, "*": a * b, "&": a & b, "|": a | b, "^": a ^ b}[operator]
    return None if type_.signed and wrap(value, type_) != value else wrap(value, type_)


@pytest.mark.parametrize("seed", range(4))
def test_integer_forms_hold_the_value_that_c_gives(seed):
    dice = random.Random(seed)
    for _ in range(150):
        solver = Solver()
        integers = Integers(solver, enumerates_shifts=bool(seed % 2))
        x = Symbol(0, dice.choice([3, 100, 255]))
        at, type_ = dice.randint(0, x.high), TYPES[0]
        earlier = [(x.form, at, type_)]
        for _ in range(5):
            type_, number = (
                dice.choice(TYPES),
                dice.choice([1, 2, 3, 7, 8, 12, 255, -1, -4, 1 << 30]),
            )
            choices = (
                earlier[-1],
                dice.choice([*earlier, *[(make_constant(number), number, TYPES[3])] * 4]),
            )
            if dice.random() < 0.25:
                choices = choices[::-1]
            a, b = (integers.convert(form, source, type_, ()) for form, _, source in choices)
            operator = dice.choice(["+", "-", "*", "/", "%", "<<", ">>", "&", "|", "^"])
            value = in_c(operator, *(wrap(v, type_) for _, v, _ in choices), type_)
            if value is None:
                break
            form = integers.binary(operator, a, b, type_, ())
            earlier.append((form, value, type_))
            low, high = solver.bounds(
                integers.exact(form, type_, ()), (constrain_range(x.form, at, at),)
            )
            assert low <= value <= high


def test_bounds_hold_for_every_solution_and_are_mostly_exact():
    dice, exact, tried = random.Random(0), 0, 400
    for _ in range(tried):
        atoms = [Symbol(dice.randint(-3, 0), dice.randint(1, 4)) for _ in range(3)]
        goal, *guard = (
            AffineExpr({a: c for a in atoms if (c := dice.randint(-4, 4))}, dice.randint(-4, 6))
            for _ in range(4)
        )
        if dice.random() < 0.4:
            guard.append(-guard[0])
        values = []
        for point in itertools.product(*(range(a.low, a.high + 1) for a in atoms)):
            given = dict(zip(atoms, point, strict=True))
            value, *tests = (
                f.const + sum(c * given[a] for a, c in f.terms.items()) for f in (goal, *guard)
            )
            if min(tests) >= 0:
                values.append(value)
        found = Solver().bounds(goal, tuple(guard))
        if values:
            assert found[0] <= min(values) and max(values) <= found[1]
        exact += found == ((min(values), max(values)) if values else None)
    assert exact > tried // 2


def test_runs_clip_and_intersect_exactly():
    dice = random.Random(0)

    def run():
        stride = dice.choice([6, 7, 18])
        return regions.make_strided_run(
            dice.randint(0, 20), dice.randint(1, 8), stride, dice.randint(1, 5)
        )

    for _ in range(3000):
        a, b, low, high = run(), run(), dice.randint(0, 40), dice.randint(0, 60)
        assert byte_set(regions.clip(a, low, high)) == byte_set([a]) & set(range(low, high))
        assert byte_set(regions.intersect((a,), (b,))) == byte_set([a]) & byte_set([b])
        assert byte_set(regions.normalize([a, b])) == byte_set([a, b])
        assert not regions.contains(a, b) or byte_set([b]) <= byte_set([a])
