"""C's integer arithmetic on linear forms.

A form stands for a value modulo 2 to the width of its type. Sums and products need no more, so
wrap-around is looked into only where a value is compared, divided, widened or used as an index.
"""

import itertools
from collections.abc import Callable, Hashable, Sequence

from yokecl.compiler.analysis.affine import (
    FALSE,
    TRUE,
    AffineExpr,
    Case,
    Condition,
    Guard,
    Symbol,
    constrain_nonnegative,
    constrain_range,
    disjoin,
    get_conjuncts,
    iterate_literals,
    make_constant,
    make_unknown,
    negate,
)
from yokecl.compiler.analysis.solver import Solver
from yokecl.compiler.ir.types import Type

_MAX_DEPTH = 10
_MAX_LITERALS = 64
_MAX_TERMS = 12


def make_unknown_value(type_: Type) -> AffineExpr:
    """A new value of the type."""
    return make_unknown(*type_.limits)


def choose(cases: Sequence[Case]) -> AffineExpr:
    """The value of whichever case holds. One of them must."""
    ranges = [value.range for _, value in cases]
    atom = Symbol(min(low for low, _ in ranges), max(high for _, high in ranges))
    depth = 1 + max(value.depth for _, value in cases)
    if depth <= _MAX_DEPTH:
        atom.cases, atom.depth = tuple(cases), depth
    return atom.form


def select(condition: Condition, then: AffineExpr, otherwise: AffineExpr) -> AffineExpr:
    """`condition ? then : otherwise`."""
    if condition is TRUE or condition is FALSE or then == otherwise:
        return otherwise if condition is FALSE else then
    return choose([(get_conjuncts(condition), then), (get_conjuncts(negate(condition)), otherwise)])


def make_indicator(condition: Condition) -> AffineExpr:
    """1 where the condition holds, and 0 elsewhere."""
    if any(itertools.islice(iterate_literals(condition), _MAX_LITERALS, None)):
        return make_unknown(0, 1)  # Flags made of flags can double in size at each step.
    form = select(condition, make_constant(1), make_constant(0))
    for atom in form.terms:
        atom.truth = condition
    return form


def compare(operator: str, left: AffineExpr, right: AffineExpr) -> Condition:
    """A comparison of exact values."""
    difference = left - right
    if operator in ("==", "!="):
        differs = test_nonzero(difference)
        return differs if operator == "!=" else negate(differs)
    strict = operator in ("<", ">")
    return constrain_nonnegative((difference if operator[0] == ">" else -difference) - strict)


def test_nonzero(form: AffineExpr) -> Condition:
    """Whether an exact value is true."""
    if len(form.terms) == 1:
        ((atom, coefficient),) = form.terms.items()
        if atom.truth is not None and form.const in (0, -coefficient):
            return negate(atom.truth) if form.const else atom.truth
    return disjoin((constrain_nonnegative(form - 1), constrain_nonnegative(-form - 1)))


def test_negative(form: AffineExpr) -> Condition:
    """Whether an exact value has its top bit set, as a vector's true lanes do."""
    return test_nonzero(form) if _is_flag(-form) else constrain_nonnegative(-form - 1)


def _is_flag(form: AffineExpr) -> bool:
    low, high = form.range
    return low >= 0 and high <= 1


class Integers:
    """The arithmetic of one analysis. Equal expressions get equal atoms."""

    def __init__(self, solver: Solver, *, enumerates_shifts: bool = False) -> None:
        """With `enumerates_shifts`, a constant shifted by a variable has a case for each count."""
        self._solver, self._enumerates_shifts = solver, enumerates_shifts
        self.shifted_constants: set[Symbol] = set()
        """The atoms that `enumerates_shifts` would make exact."""
        self._known: dict[Hashable, AffineExpr] = {}
        self.overflows: dict[Symbol, AffineExpr] = {}
        """The atoms that stand for forms which may not fit their types."""

    def _memoize(self, key: Hashable, make: Callable[[], AffineExpr]) -> AffineExpr:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def exact(self, form: AffineExpr, type_: Type, guard: Guard) -> AffineExpr:
        """The value itself, where the guard holds. After a signed overflow it is unknown."""
        least, most = type_.limits
        low, high = form.range
        if least <= low and high <= most:
            return form
        span = most - least + 1
        if not type_.signed and low // span == high // span:
            return form - low // span * span
        wraps_once = not type_.signed and high // span - low // span == 1
        upper = form - high // span * span
        for candidate in (upper, upper + span) if wraps_once else (form,):
            if self._solver.proves(constrain_range(candidate, least, most), guard):
                return candidate
        value = self._memoize(
            (form, type_),
            lambda: self._wrapped(upper, span) if wraps_once else make_unknown_value(type_),
        )
        self.overflows.update(dict.fromkeys(value.terms, form))
        return value

    @staticmethod
    def _wrapped(form: AffineExpr, span: int) -> AffineExpr:
        value = select(constrain_nonnegative(form), form, form + span)
        for atom in value.terms:
            atom.low, atom.high = 0, span - 1
        return value

    def widen(self, form: AffineExpr, type_: Type, guard: Guard) -> AffineExpr:
        """The value as a wider type or an address receives it."""
        return self.exact(form, type_, guard)

    def convert(self, form: AffineExpr, source: Type, target: Type, guard: Guard) -> AffineExpr:
        """A conversion between integer types."""
        if target.size > source.size:
            form = self.widen(form, source, guard)
        return self.reduce(form, target)

    def fits_24_bits(self, operands: Sequence[AffineExpr], type_: Type, guard: Guard) -> bool:
        """Whether OpenCL defines `mul24` for these operands."""
        limits = Type("int", 3, signed=type_.signed).limits
        return all(self._solver.proves(constrain_range(form, *limits), guard) for form in operands)

    def reduce(self, form: AffineExpr, type_: Type) -> AffineExpr:
        """The same value modulo the type's width, as near to the type's range as is plain."""
        least, most = type_.limits
        low, high = form.range
        if least <= low and high <= most:
            return form
        if len(form.terms) > _MAX_TERMS:
            return make_unknown_value(type_)
        span = most - least + 1
        terms = {a: r for a, c in form.terms.items() if (r := (c + span // 2) % span - span // 2)}
        form = AffineExpr(terms, form.const)
        return form - (sum(form.range) // 2 - least) // span * span

    def quotient(self, form: AffineExpr, divisor: int) -> AffineExpr:
        """An exact value divided by a positive number, rounded down."""
        whole = AffineExpr({a: c // divisor for a, c in form.terms.items() if c % divisor == 0})
        rest = form.plus(whole, -divisor)
        whole, rest = whole + rest.const // divisor, rest - rest.const // divisor * divisor

        def make() -> AffineExpr:
            low, high = rest.range
            atom = Symbol(low // divisor, high // divisor)
            if rest.depth >= _MAX_DEPTH:
                return atom.form
            remainder = rest.plus(AffineExpr({atom: 1}), -divisor)
            atom.quotient, atom.facts = (rest, divisor), (remainder, -remainder + (divisor - 1))
            atom.depth = 1 + rest.depth
            if high - low <= divisor + divisor // 4:  # An index that wraps round at its ends.
                atom.cases = tuple(((), make_constant(v)) for v in range(atom.low, atom.high + 1))
            return atom.form

        return whole + self._memoize((rest, divisor), make)

    def _low_bits(self, form: AffineExpr, modulus: int) -> AffineExpr:
        return form.plus(self.quotient(form, modulus), -modulus)

    def extreme(self, name: str, left: AffineExpr, right: AffineExpr) -> AffineExpr:
        """`min` or `max` of exact values."""

        def make() -> AffineExpr:
            value = select(compare("<=" if name == "min" else ">=", left, right), left, right)
            if value is not left and value is not right:
                pick = min if name == "min" else max
                for atom in value.terms:
                    atom.low, atom.high = map(pick, left.range, right.range)
            return value

        return self._memoize((name, left, right), make)

    def binary(
        self, operator: str, left: AffineExpr, right: AffineExpr, type_: Type, guard: Guard
    ) -> AffineExpr:
        """An arithmetic or bitwise operation in `type_`."""
        if operator in ("+", "-", "*"):
            if operator == "*":
                result = self._product(left, right, type_)
            else:
                result = left + right if operator == "+" else left - right
            overflows = type_.signed and len(result.terms) <= _MAX_TERMS
            return result if overflows else self.reduce(result, type_)
        if operator in ("<<", ">>"):
            return self._shift(operator, left, right, type_, guard)
        left, right = self.exact(left, type_, guard), self.exact(right, type_, guard)
        if operator in ("/", "%"):
            return self._divide(operator, left, right, type_, guard)
        return self._bitwise(operator, left, right, type_, guard)

    def _product(self, left: AffineExpr, right: AffineExpr, type_: Type) -> AffineExpr:
        if not left.terms or not right.terms:
            return right * left.const if right.terms else left * right.const
        for flag, other in ((left, right), (right, left)):
            if _is_flag(flag):
                return select(test_nonzero(flag), other, make_constant(0))
        corners = [a * b for a in left.range for b in right.range]
        low, high = min(corners), max(corners)
        if low < type_.limits[0] or high > type_.limits[1]:
            low, high = type_.limits
        return self._memoize(("*", left, right, type_), lambda: make_unknown(low, high))

    def _shift(
        self, operator: str, left: AffineExpr, count: AffineExpr, type_: Type, guard: Guard
    ) -> AffineExpr:
        if not count.terms:
            factor = 1 << count.const % (8 * type_.size)  # OpenCL masks the count.
            if operator == "<<":
                return self.reduce(left * factor, type_)
            return self.quotient(self.exact(left, type_, guard), factor)
        if self._enumerates_shifts and not left.terms:
            return self._enumerate_shift(operator, left, count, type_, guard)
        result = self._bound_shift(operator, left, count, type_, guard)
        if not left.terms:
            self.shifted_constants.update(result.terms)
        return result

    def _enumerate_shift(
        self, operator: str, left: AffineExpr, count: AffineExpr, type_: Type, guard: Guard
    ) -> AffineExpr:
        width = 8 * type_.size
        count = self._low_bits(count, width)
        low, high = self._solver.bounds(count, guard) or (0, 0)
        shifted = {
            value: self._shift(operator, left, make_constant(value), type_, guard)
            for value in range(width)
            if low <= value <= high
        }
        cases = [
            (get_conjuncts(constrain_range(count, value, value)), form)
            for value, form in shifted.items()
        ]
        result = choose(cases) if cases else make_unknown_value(type_)
        for atom in result.terms:
            atom.facts = (count,)  # The solver follows it from the result to the ids in `count`.
        return result

    def _bound_shift(
        self, operator: str, left: AffineExpr, count: AffineExpr, type_: Type, guard: Guard
    ) -> AffineExpr:
        if operator == ">>":
            low, high = self.exact(left, type_, guard).range
            return make_unknown(min(low, 0), max(high, 0))
        low, high = count.range
        if low < 0 or high >= 8 * type_.size:
            return make_unknown_value(type_)
        return self._product(left, make_unknown(1 << low, 1 << high), type_)

    def _divide(
        self, operator: str, left: AffineExpr, right: AffineExpr, type_: Type, guard: Guard
    ) -> AffineExpr:
        if right.terms or right.const == 0:
            low, high = left.range
            if low < 0 or right.range[0] < 1:  # Dividing by zero gives any value.
                return make_unknown_value(type_)
            most = high // right.range[0] if operator == "/" else min(high, right.range[1] - 1)
            return self._memoize((operator, left, right), lambda: make_unknown(0, most))
        divisor = abs(right.const)
        quotient = self.quotient(left, divisor)
        if not self._solver.proves(constrain_nonnegative(left), guard):
            upward = self.quotient(left + (divisor - 1), divisor)
            positive = constrain_nonnegative(left)
            if operator == "%":
                remainders = left.plus(quotient, -divisor), left.plus(upward, -divisor)
                return select(positive, *remainders)
            quotient = select(positive, quotient, upward)
        if operator == "%":
            return left.plus(quotient, -divisor)
        return quotient if right.const > 0 else -quotient

    def _bitwise(
        self, operator: str, left: AffineExpr, right: AffineExpr, type_: Type, guard: Guard
    ) -> AffineExpr:
        if not left.terms and not right.terms:
            a, b = left.const, right.const
            return make_constant(a & b if operator == "&" else a | b if operator == "|" else a ^ b)
        if _is_flag(left) and _is_flag(right):
            p, q = test_nonzero(left), test_nonzero(right)
            both, either = negate(disjoin((negate(p), negate(q)))), disjoin((p, q))
            if operator == "^":
                return make_indicator(negate(disjoin((both, negate(either)))))
            return make_indicator(both if operator == "&" else either)
        if not left.terms:
            left, right = right, left
        if not right.terms and (masked := self._mask(left, right.const, type_)) is not None:
            factor = {"&": 0, "|": -1, "^": -2}[operator]
            return (left + right).plus(masked, factor) if factor else masked
        return self._bound_bitwise(operator, left, right, type_, guard)

    def _mask(self, form: AffineExpr, mask: int, type_: Type) -> AffineExpr | None:
        """`form & mask`, if the mask is one run of ones."""
        if mask == 0:
            return make_constant(0)
        span = 1 << 8 * type_.size
        lowest = mask & -mask
        top = mask % span + lowest
        if top & (top - 1):
            return None
        return (form if top == span else self._low_bits(form, top)) - self._low_bits(form, lowest)

    def _bound_bitwise(
        self, operator: str, left: AffineExpr, right: AffineExpr, type_: Type, guard: Guard
    ) -> AffineExpr:
        """A bitwise operation that is not linear: only the smaller operand's bits can change."""
        ranges = [(self._compute_tight_bounds(form, guard), form) for form in (left, right)]
        small = [(high, form) for (low, high), form in ranges if low >= 0]
        if not small:
            return make_unknown_value(type_)
        high, form = min(small, key=lambda pair: pair[0])
        if operator == "&":
            return make_unknown(0, high)
        other, modulus = right if form is left else left, 1 << high.bit_length()
        below = self._low_bits(other, modulus)
        return (
            other + form
            if below == make_constant(0)
            else other - below + make_unknown(0, modulus - 1)
        )

    def _compute_tight_bounds(self, form: AffineExpr, guard: Guard) -> tuple[int, int]:
        """Bounds that see through remainders, whose atoms cancel."""
        if len(form.terms) > 1 and any(atom.quotient for atom in form.terms):
            return self._solver.bounds(form, guard) or form.range
        return form.range
