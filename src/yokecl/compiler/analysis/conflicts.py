"""Proofs that two slabs keep apart, wherever the cut between them falls."""

from yokecl.compiler.analysis.access_ranges import AffineAccessRange, Clock
from yokecl.compiler.analysis.affine import (
    AffineExpr,
    Condition,
    Guard,
    Symbol,
    constrain_range,
    make_constant,
    make_unknown,
)
from yokecl.compiler.analysis.solver import Piece, Solver
from yokecl.compiler.analysis.state import Access

_MAX_DISTANCES = 4


class Cut:
    """Any cut along one dimension, at a multiple of `granule` units."""

    def __init__(self, solver: Solver, unit: Symbol, granule: int) -> None:
        self._solver, self._unit = solver, unit
        self._first_after = make_unknown(1, unit.high // granule) * granule

    def _side(self, unit: AffineExpr, before: bool) -> AffineExpr:
        return self._first_after - unit - 1 if before else unit - self._first_after

    def separates_bands(
        self, a: AffineAccessRange, a_base: int, b: AffineAccessRange, b_base: int
    ) -> bool:
        """Whether no byte is in `a` on one side and in `b` on the other, holes included.

        The bases are where the bands' arguments start in their common block.
        """
        self._solver.charge_steps(1)
        if a_base + a.ceiling <= b_base + b.floor or b_base + b.ceiling <= a_base + a.floor:
            return True
        if a.clock == b.clock == Clock() and a.step == b.step and not (a.period or b.period):
            # The usual case needs no solver: each unit keeps to a window that no other enters.
            width = max(a_base + a.high, b_base + b.high) - min(a_base + a.low, b_base + b.low)
            if width <= abs(a.step):
                return True
        for a_before in (True,) if a is b else (True, False):
            p, p_facts = self._byte(a, a_before)
            q, q_facts = self._byte(b, not a_before)
            meet = constrain_range(p - q, b_base - a_base, b_base - a_base)
            if not self._solver.is_impossible([*p_facts, *q_facts, meet]):
                return False
        return True

    def _byte(self, band: AffineAccessRange, before: bool) -> tuple[AffineExpr, list[Condition]]:
        """Any byte that `AffineAccessRange.runs` gives a slab on one side."""
        unit, inner = make_unknown(band.first, band.last), make_unknown(band.least, band.most - 1)
        scale, shift, divisor = band.clock
        tick = make_unknown(band.clock.tick(band.first), band.clock.tick(band.last))
        byte = inner + make_unknown(band.lowest, band.highest) * band.period
        # Only the end that faces the cut bounds the slab: all behind it may be filled in.
        offset = inner - tick * band.step
        facing = -offset + (band.high - 1) if before == (band.step >= 0) else offset - band.low
        return byte, [
            self._side(unit, before),
            constrain_range(unit * scale + shift - tick * divisor, 0, divisor - 1),
            constrain_range(byte, band.floor, band.ceiling - 1),
            facing,
        ]

    def separates_accesses(
        self,
        a: Access,
        a_base: int,
        a_pieces: list[Piece],
        b: Access,
        b_base: int,
        b_pieces: list[Piece],
    ) -> bool:
        """Whether the bytes that they really touch on opposite sides differ."""
        for p in a_pieces:
            for q in b_pieces:
                for a_before in (True, False):
                    first, first_unit, first_facts = self._copy(a.offset + a_base, p, a_before)
                    second, second_unit, facts = self._copy(b.offset + b_base, q, not a_before)
                    meet = constrain_range(first - second, 1 - a.size, b.size - 1)
                    conflict = (*first_facts, *facts, meet)
                    if not self._is_impossible(conflict, first_unit - second_unit):
                        return False
        return True

    def _is_impossible(self, conflict: Guard, distance: AffineExpr) -> bool:
        """Tries each dependence `distance` on its own, if elimination leaves only a few."""
        if self._solver.is_impossible(conflict):
            return True
        low, high = self._solver.bounds(distance, conflict) or (0, -1)
        return high - low < _MAX_DISTANCES and all(
            self._solver.is_impossible([*conflict, constrain_range(distance, value, value)])
            for value in range(low, high + 1)
        )

    def _copy(
        self, address: AffineExpr, piece: Piece, before: bool
    ) -> tuple[AffineExpr, AffineExpr, list[Condition]]:
        """The address, the unit and the piece, for a work-item with atoms of its own."""
        copies: dict[Symbol, AffineExpr] = {}

        def rename(form: AffineExpr) -> AffineExpr:
            result = make_constant(form.const)
            for atom, coefficient in form.terms.items():
                if atom not in copies:
                    copies[atom] = make_unknown(*piece.ranges.get(atom, (atom.low, atom.high)))
                result = result.plus(copies[atom], coefficient)
            return result

        facts: list[Condition] = [rename(row) for row in piece.rows]
        unit = rename(self._unit.form)
        facts.append(self._side(unit, before))
        return rename(address.substitute(piece.chosen)), unit, facts
