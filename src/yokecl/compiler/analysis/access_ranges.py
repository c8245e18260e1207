"""Bands: the bytes that an access reaches, as a function of a slab's ends along one dimension."""

from collections.abc import Iterable
from fractions import Fraction
from math import gcd, lcm
from typing import NamedTuple

from yokecl.compiler.analysis import regions
from yokecl.compiler.analysis.affine import AffineExpr, Symbol, constrain_range, make_constant
from yokecl.compiler.analysis.integers import Integers
from yokecl.compiler.analysis.solver import Piece
from yokecl.compiler.analysis.state import Access
from yokecl.compiler.results import Region, Run

_SMALL_GAP = 256
"""Holes smaller than this are cheaper to copy than to step over."""
_MAX_READ_BANDS = 32
_OVERFLOW = 1 << 31
_STILL = (Fraction(0), 1)


class Clock(NamedTuple):
    """Counts the steps of a band: unit `u` is at tick `(scale * u + shift) // divisor`."""

    scale: int = 1
    shift: int = 0
    divisor: int = 1

    def tick(self, unit: int) -> int:
        """The tick of a unit."""
        return (self.scale * unit + self.shift) // self.divisor

    @property
    def cycle(self) -> int:
        """The fewest units that always take a whole number of ticks."""
        return self.divisor // gcd(self.scale, self.divisor)


class AffineAccessRange(NamedTuple):
    """A window that slides by `step` at each tick, and repeats every `period` bytes.

    A unit from `first` to `last` reaches only bytes `inner + period * repeat` from `floor` up to
    `ceiling`, where `inner` lies from `least` up to `most`, `inner - step * tick` from `low` up to
    `high`, and `repeat` from `lowest` to `highest`.
    """

    clock: Clock
    step: int
    low: int
    high: int
    first: int
    last: int
    least: int
    most: int
    period: int
    lowest: int
    highest: int
    floor: int
    ceiling: int
    access: Access
    """One of the accesses that it stands for."""

    def runs(self, begin: int, end: int) -> Region:
        """The bytes of the units from `begin` to `end`."""
        # The hot path: every slab of every launch comes here, hence no `min` and `max`.
        (scale, shift, divisor), step, low, high, first, last, least, most, period = self[:9]
        if begin < first:
            begin = first
        if end > last:
            end = last
        if begin > end:
            return ()
        start, stop = (
            (scale * begin + shift) // divisor * step,
            (scale * end + shift) // divisor * step,
        )
        if step < 0:
            start, stop, step = stop, start, -step
        if not period and step >= _SMALL_GAP and 2 * (high - low) <= step:
            run = regions.make_strided_run(
                start + low, high - low, step, (stop - start) // step + 1
            )
            return regions.normalize(regions.clip(run, least, most))
        start += low
        stop += high
        if start < least:
            start = least
        if stop > most:
            stop = most
        if start >= stop:
            return ()
        if not period:
            return (Run(start, stop - start),)
        count = self.highest - self.lowest + 1
        run = regions.make_strided_run(start + period * self.lowest, stop - start, period, count)
        return regions.normalize(regions.clip(run, self.floor, self.ceiling))


def compute_region(bands: tuple[AffineAccessRange, ...], begin: int, end: int) -> Region:
    """The bytes that any of the bands gives the units from `begin` to `end`."""
    if len(bands) == 1:
        return bands[0].runs(begin, end)
    return regions.normalize([run for band in bands for run in band.runs(begin, end)])


def _compute_drift(form: AffineExpr, unit: Symbol, piece: Piece) -> tuple[Fraction, int]:
    """How much the form grows with each unit, and after how many units it does so exactly."""
    slope, cycle = _STILL
    piece.solver.charge_steps(3 * len(form.terms))
    for atom, coefficient in form.substitute(piece.chosen).terms.items():
        if atom is unit:
            slope += coefficient
        elif atom.quotient is not None:
            numerator, divisor = atom.quotient
            inner, units = _compute_drift(numerator, unit, piece)
            slope += coefficient * inner / divisor
            cycle = lcm(cycle, units * (inner * units / divisor).denominator)
    return slope, cycle


def _compute_motion(
    form: AffineExpr, unit: Symbol, piece: Piece, moving: list[Symbol]
) -> tuple[Clock, int]:
    """The clock and the step that leave the narrowest window."""
    if len(moving) == 1 and moving[0].quotient is not None:
        numerator, divisor = moving[0].quotient
        scale = numerator.terms.get(unit, 0)
        if scale > 0 and _compute_drift(numerator, unit, piece) == (Fraction(scale), 1):
            return Clock(scale, numerator.range[0], divisor), form.terms[moving[0]]
    slope, cycle = _compute_drift(form, unit, piece)
    if cycle > unit.high > 0:
        # The pattern never repeats, as for a scale of 0.7f, so the fastest term sets the clock.
        rates = [(_compute_drift(atom.form, unit, piece)[0], form.terms[atom]) for atom in moving]
        rate, coefficient = max(rates, key=lambda pair: abs(pair[0] * pair[1]), default=_STILL)
        if rate:
            step = coefficient if rate > 0 else -coefficient
            return Clock(abs(rate.numerator), 0, rate.denominator), step
    return Clock(divisor=cycle), int(slope * cycle)


def _find_guarded_step(form: AffineExpr, unit: Symbol, piece: Piece, first: int) -> int:
    """The step of an index that only a guard ties to the ids."""
    starts = []
    for value in (first + 1, first + 2):
        part = piece.restrict([constrain_range(unit.form, value, value)])
        starts.append(None if part is None else part.bounds(form))
    if starts[0] is None or starts[1] is None:
        return 0
    low, high = (after - before for before, after in zip(starts[0], starts[1], strict=True))
    return low if low == high else 0


def create_access_range(
    access: Access,
    form: AffineExpr,
    size: int,
    limit: int,
    piece: Piece,
    unit: Symbol,
    integers: Integers,
    repeats: bool = True,
) -> AffineAccessRange | None:
    """The band of `size` bytes at `form` below `limit`, for one piece of the access's guard."""
    form = form.substitute(piece.chosen)
    active, total = piece.bounds(unit.form), piece.bounds(form)
    if active is None or total is None:
        return None
    floor, ceiling = max(total[0], 0), min(total[1] + size, limit)
    if total[0] <= -_OVERFLOW and total[1] >= _OVERFLOW - 1:
        # A compiler may widen an `int` index that overflows, which then reaches further.
        return (
            AffineAccessRange(Clock(), 0, 0, limit, *active, 0, limit, 0, 0, 0, 0, limit, access)
            if limit
            else None
        )
    if floor >= ceiling:
        return None
    moving = [
        a
        for a in form.terms
        if a is unit or (a.quotient and _compute_drift(a.form, unit, piece) != _STILL)
    ]
    clock, step = _compute_motion(form, unit, piece, moving)
    if not moving and form.terms and piece.ties(form, unit):
        step, repeats = _find_guarded_step(form, unit, piece, active[0]), False
    tick = integers.quotient(unit.form * clock.scale + clock.shift, clock.divisor)
    if clock.divisor > 1:
        if (ticking := piece.restrict((), [tick])) is None:
            return None
        piece = ticking

    digits = [(c, atom.form) for atom, c in form.terms.items() if atom not in moving]
    if unit in form.terms and clock.divisor > 1:
        digits.append((form.terms[unit], unit.form.plus(tick, -clock.divisor)))
    period, outer = _find_repetition(form, size, step, digits if repeats else [], piece)
    inner = form.plus(outer, -period)
    window, span, count = (piece.bounds(f) for f in (inner.plus(tick, -step), inner, outer))
    if window is None or span is None or count is None:
        return None
    least, most = (span[0], span[1] + size) if period else (floor, ceiling)
    low, high = window[0], window[1] + size
    return AffineAccessRange(
        clock, step, low, high, *active, least, most, period, *count, floor, ceiling, access
    )


def _find_repetition(
    form: AffineExpr, size: int, step: int, digits: list[tuple[int, AffineExpr]], piece: Piece
) -> tuple[int, AffineExpr]:
    """The shortest period that the rest of the form fits into, and the form that counts it."""
    digits = sorted((d for d in digits if abs(d[0]) > abs(step)), key=lambda d: abs(d[0]))
    for index in range(len(digits)):
        period = gcd(*[coefficient for coefficient, _ in digits[index:]])
        outer = make_constant(0)
        for coefficient, digit in digits[index:]:
            outer = outer.plus(digit, coefficient // period)
        low, high = piece.bounds(form.plus(outer, -period)) or (0, period)
        width = high - low + size
        if width <= period and (step or period - width >= _SMALL_GAP):
            return period, outer
    return 0, make_constant(0)


def _restate_range(band: AffineAccessRange, model: AffineAccessRange) -> AffineAccessRange:
    """The same bytes or more, with the model's clock, step and period."""
    if band.period != model.period:
        band = band._replace(
            step=0, low=band.floor, high=band.ceiling, least=band.floor, most=band.ceiling,
            period=model.period, lowest=0, highest=0,
        )  # fmt: skip
    if (band.clock, band.step) != (model.clock, model.step):
        ends = [model.step * model.clock.tick(unit) for unit in (band.first, band.last)]
        low, high = band.least - max(ends), band.most - min(ends)
        band = band._replace(clock=model.clock, step=model.step, low=low, high=high)
    if not model.period:
        return band
    turns = (2 * (band.low - model.low) + model.period) // (2 * model.period)
    shift = turns * model.period
    return band._replace(
        low=band.low - shift,
        high=band.high - shift,
        least=band.least - shift,
        most=band.most - shift,
        lowest=band.lowest + turns,
        highest=band.highest + turns,
    )


def unite_ranges(a: AffineAccessRange, b: AffineAccessRange) -> AffineAccessRange:
    """One band with the bytes of both, shaped like the first."""
    b = _restate_range(b, a)
    starts = ("low", "first", "least", "lowest", "floor")
    stops = ("high", "last", "most", "highest", "ceiling")
    return a._replace(
        **{name: min(getattr(a, name), getattr(b, name)) for name in starts},
        **{name: max(getattr(a, name), getattr(b, name)) for name in stops},
    )


def _is_mergeable(band: AffineAccessRange, model: AffineAccessRange, write: bool) -> bool:
    """Whether their union is about as tight as the two apart, and as easy to prove disjoint."""
    alike = (band.clock, band.step, band.period) == (model.clock, model.step, model.period)
    band = _restate_range(band, model)
    if band.lowest > model.highest + 1 or model.lowest > band.highest + 1:
        return False
    nested = model.first <= band.first and band.last <= model.last
    if model.low <= band.low and band.high <= model.high:
        return nested or model.step != 0
    gap = max(band.low, model.low) - min(band.high, model.high)
    if not alike or (model.step == 0 and not nested):
        return False
    if model.step == 0:
        return gap <= (0 if write else _SMALL_GAP)
    if write:
        width = max(band.high, model.high) - min(band.low, model.low)
        return width <= abs(model.step) and gap < _SMALL_GAP
    return gap < _SMALL_GAP


def combine_ranges(
    bands: Iterable[AffineAccessRange], write: bool
) -> tuple[AffineAccessRange, ...]:
    """Fewer bands with the same bytes, and little more."""
    merged = sorted(bands, key=lambda band: (band.step == 0, band.first - band.last, band.low))
    while True:
        pending, merged = merged, []
        for band in pending:
            for index, model in enumerate(merged):
                if _is_mergeable(band, model, write):
                    merged[index] = unite_ranges(model, band)
                    break
            else:
                if write or len(merged) < _MAX_READ_BANDS:
                    merged.append(band)
                else:
                    merged[-1] = unite_ranges(merged[-1], band)
        if len(merged) == len(pending):
            return tuple(merged)
