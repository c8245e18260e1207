"""Floating-point arithmetic on affine forms, with a bound on the rounding error.

The bound is that of forward error analysis: the number of roundings, times the relative error of
one, times the expression's value with every operand replaced by its absolute value. It holds in
every rounding mode, with or without contraction, and however a compiler reassociates.
"""

import math
from fractions import Fraction
from typing import Literal

import numpy as np

from yokecl.compiler.analysis import integers
from yokecl.compiler.analysis.affine import AffineExpr, Symbol, constrain_nonnegative, make_constant
from yokecl.compiler.analysis.integers import Integers
from yokecl.compiler.analysis.values import Real, Value
from yokecl.compiler.ir.types import Type

type Rounding = Literal["rtz", "rtn", "rtp", "rte"]
"""Toward zero, toward negative infinity, toward positive infinity, or to the nearest integer."""

_RELATIVE_ERROR = 2.0**-22
"""Two units in the last place of a `float`. A `double` is treated alike."""
_MAX_ROUNDING_COUNT = 64
_DIVISION_ROUNDING_COUNT = 4
"""Covers the 2.5 units in the last place that OpenCL allows, and the 3 of its embedded profile."""
_MAX_MAGNITUDE = 2.0**32
"""This limit and its reciprocal keep every intermediate far from overflow and underflow."""
_MAX_EXACT_NUMERATOR = 1 << 23


def _round_result(real: Real, type_: Type, *, is_signed_zero: bool = False) -> Real | None:
    """`real` after one more rounding to `type_`, or None if it is not tracked."""
    numerator, denominator, magnitude, rounding_count, is_exact = real
    is_in_range = magnitude == 0 or 1 / _MAX_MAGNITUDE <= magnitude <= _MAX_MAGNITUDE
    if type_.size < 4 or not is_in_range or rounding_count >= _MAX_ROUNDING_COUNT:
        return None
    is_exact = (
        is_exact
        and not is_signed_zero
        and denominator.bit_count() == 1
        and max(denominator, 4) < _MAX_EXACT_NUMERATOR / (magnitude or 1)
    )
    return Real(numerator, denominator, magnitude, rounding_count + 1, is_exact)


def _round_operation(real: Real, type_: Type) -> Real | None:
    # The sign of a computed zero is not tracked.
    return _round_result(real, type_, is_signed_zero=real.numerator == make_constant(0))


def convert_number(number: float, type_: Type) -> Real | None:
    """A literal or a kernel argument."""
    if not math.isfinite(number):
        return None
    numerator, denominator = number.as_integer_ratio()
    is_signed_zero = number == 0 and math.copysign(1, number) < 0
    real = Real(make_constant(numerator), denominator, abs(number))
    return _round_result(real, type_, is_signed_zero=is_signed_zero)


def convert_integer(form: AffineExpr, type_: Type) -> Real | None:
    """An exact integer value, converted to `type_`."""
    return _round_result(Real(form, 1, max(map(abs, form.range))), type_)


def convert_real(real: Real, type_: Type) -> Real | None:
    """A conversion between floating-point types."""
    return _round_result(real, type_)


def get_bit_pattern(value: Value, type_: Type) -> int | None:
    """The representation of a floating-point constant that is known exactly."""
    if not isinstance(value, Real) or value.numerator.terms or not value.is_exact:
        return None
    number = np.array(value.numerator.const / value.denominator, f"f{type_.size}")
    return int(number.view(f"u{type_.size}"))


def _align(left: Real, right: Real) -> tuple[AffineExpr, AffineExpr, int]:
    """Both numerators over their common denominator."""
    denominator = math.lcm(left.denominator, right.denominator)
    return (
        left.numerator * (denominator // left.denominator),
        right.numerator * (denominator // right.denominator),
        denominator,
    )


def _get_reciprocal(real: Real) -> Real | None:
    """Of a constant that is at least four times its error."""
    numerator = real.numerator.const
    value = abs(numerator) / real.denominator
    if real.numerator.terms or value <= 4 * _get_error(real):
        return None
    return Real(
        make_constant(real.denominator if numerator > 0 else -real.denominator),
        abs(numerator),
        real.magnitude / value / value,
        2 * real.rounding_count + _DIVISION_ROUNDING_COUNT,
        is_exact=False,
    )


def _get_error(real: Real) -> float:
    return 0.0 if real.is_exact else real.rounding_count * _RELATIVE_ERROR * real.magnitude


def apply_operator(operator: str, left: Value, right: Value, type_: Type) -> Real | None:
    """A sum, a difference, or a product or quotient with a constant."""
    if operator == "/" and isinstance(right, Real):
        operator, right = "*", _get_reciprocal(right)
    if not (isinstance(left, Real) and isinstance(right, Real)):
        return None
    rounding_count = left.rounding_count + right.rounding_count
    if operator in ("+", "-"):
        first, second, denominator = _align(left, right)
        numerator = first + second if operator == "+" else first - second
        magnitude = left.magnitude + right.magnitude
    elif operator == "*" and not (left.numerator.terms and right.numerator.terms):
        form, factor = (left, right) if left.numerator.terms else (right, left)
        numerator = form.numerator * factor.numerator.const
        denominator = left.denominator * right.denominator
        magnitude = left.magnitude * right.magnitude
    else:
        return None
    is_exact = left.is_exact and right.is_exact
    return _round_operation(
        Real(numerator, denominator, magnitude, rounding_count, is_exact), type_
    )


def select_extreme(
    arithmetic: Integers, name: str, left: Value, right: Value, type_: Type
) -> Real | None:
    """`min` or `max`, whose error is at most the larger of the operands' errors."""
    if not (isinstance(left, Real) and isinstance(right, Real)):
        return None
    first, second, denominator = _align(left, right)
    magnitude = max(left.magnitude, right.magnitude)
    rounding_count = max(left.rounding_count, right.rounding_count)
    numerator = arithmetic.extreme(name, first, second)
    is_exact = left.is_exact and right.is_exact
    return _round_operation(
        Real(numerator, denominator, magnitude, rounding_count, is_exact), type_
    )


def is_ordered(low: Value, high: Value) -> bool:
    """Whether `low <= high` holds whatever their errors."""
    if not (isinstance(low, Real) and isinstance(high, Real)):
        return False
    first, second, denominator = _align(low, high)
    return (second - first).range[0] / denominator >= _get_error(low) + _get_error(high)


def round_to_integer(arithmetic: Integers, real: Real, rounding: Rounding) -> AffineExpr:
    """The integer that `real` rounds to. A tie may go either way."""
    numerator, denominator = real.numerator, real.denominator
    if rounding == "rtp":
        return -round_to_integer(arithmetic, real._replace(numerator=-numerator), "rtn")
    if denominator == 1 and real.is_exact:
        return numerator
    max_error = math.ceil(Fraction(_get_error(real)) * denominator)
    if rounding == "rte":
        numerator, denominator = numerator * 2 + denominator, 2 * denominator
        max_error = 2 * max_error + 1
    error = Symbol(-max_error, max_error)
    scaled = numerator + error.form
    floor = arithmetic.quotient(scaled, denominator)
    if rounding != "rtz":
        return floor
    if numerator.range[0] >= 0 and max_error < denominator:
        # An error below zero truncates to 0, as if there had been none.
        error.facts = (scaled,)
        return floor
    ceiling = arithmetic.quotient(scaled + (denominator - 1), denominator)
    return integers.select(constrain_nonnegative(scaled), floor, ceiling)


def round_real(arithmetic: Integers, value: Value, rounding: Rounding, type_: Type) -> Real | None:
    """`floor`, `ceil`, `trunc`, `rint` or `round`."""
    if not isinstance(value, Real):
        return None
    form = round_to_integer(arithmetic, value, rounding)
    return _round_operation(Real(form, 1, max(map(abs, form.range))), type_)


def convert_to_integer(
    arithmetic: Integers, value: Value, rounding: Rounding, type_: Type
) -> AffineExpr:
    """A conversion to `type_`, whose result is unknown if it may be out of range."""
    if isinstance(value, Real):
        (low, high), (minimum, maximum) = value.numerator.range, type_.limits
        error = _get_error(value)
        margin = 1 if rounding == "rtz" else 0
        low_value, high_value = low / value.denominator - error, high / value.denominator + error
        if (minimum <= low_value or minimum - margin < low_value) and high_value <= maximum:
            return round_to_integer(arithmetic, value, rounding)
    return integers.make_unknown_value(type_)
