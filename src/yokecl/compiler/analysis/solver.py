"""Questions about forms under guards, answered case by case and within a budget."""

from collections.abc import Iterable
from typing import Any

from yokecl.compiler.analysis import elimination
from yokecl.compiler.analysis.affine import (
    FALSE,
    TRUE,
    AffineExpr,
    Condition,
    Guard,
    Junction,
    Symbol,
    iterate_literals,
    make_constant,
    negate,
)
from yokecl.compiler.analysis.elimination import Bounds, Ranges
from yokecl.compiler.ir.nodes import UnprovableError

BUDGET = 250_000
"""Steps of about two microseconds. Counted, not timed, so that every machine answers alike."""
_MAX_PIECES = 40
_MAX_SPLITS = 120


class Piece:
    """A convex set of values of atoms, and the alternatives that could still divide it."""

    def __init__(self, solver: "Solver") -> None:
        self.solver = solver
        self.rows: list[AffineExpr] = []
        self.ranges: Ranges = {}
        self.chosen: dict[Symbol, AffineExpr] = {}
        """The value that each atom with cases has here."""
        self._seen: set[Symbol] = set()
        self._choices: list[Symbol] = []
        self._alternatives: list[Junction] = []
        self._groups: list[tuple[set[Symbol], list[AffineExpr]]] = []

    def restrict(
        self,
        conditions: Iterable[Condition],
        mention: Iterable[AffineExpr] = (),
        choice: tuple[Symbol, AffineExpr] | None = None,
    ) -> "Piece | None":
        """The part where the conditions hold, unless that is plainly empty.

        It knows the definitions of their atoms, and of those in `mention`.
        """
        piece = Piece(self.solver)
        piece.rows, piece.ranges = self.rows.copy(), self.ranges.copy()
        piece.chosen, piece._seen = self.chosen, self._seen.copy()
        piece._choices, piece._alternatives = self._choices.copy(), self._alternatives.copy()
        pending = list(conditions)
        if choice is not None:
            atom, value = choice
            piece.chosen = {**self.chosen, atom: value}
            piece._choices.remove(atom)
            piece.rows = [row.substitute(piece.chosen) for row in self.rows]
            pending += piece._meet(value)
            if narrowed := piece.ranges.pop(atom, None):
                pending += [value - narrowed[0], -value + narrowed[1]]
        for form in mention:
            pending += piece._meet(form)
        while pending:
            condition = pending.pop()
            if isinstance(condition, AffineExpr):
                pending += piece._meet(condition)
                piece.rows.append(condition.substitute(piece.chosen))
            elif condition.every:
                pending += condition.parts
            elif not condition.parts:
                return None
            else:
                piece._alternatives.append(condition)
        self.solver.charge_steps(4 + 3 * len(piece.rows) + len(piece._alternatives))
        rows = elimination.simplify(piece.rows, piece.ranges)
        if rows is None:
            return None
        piece.rows, piece._groups = rows, elimination.split_components(rows)
        return piece

    def _meet(self, form: AffineExpr) -> list[AffineExpr]:
        facts: list[AffineExpr] = []
        for atom in form.terms:
            if atom not in self._seen:
                self._seen.add(atom)
                facts += atom.facts
                if atom.cases:
                    self._choices.append(atom)
        return facts

    def bounds(self, form: AffineExpr) -> Bounds | None:
        """The form's bounds, or None if the piece turns out to be empty."""
        form = form.substitute(self.chosen)
        rest, low, high = form.terms.copy(), 0, 0
        self.solver.charge_steps(2)
        for atoms, rows in self._groups:
            if not atoms.isdisjoint(rest):
                part = AffineExpr({a: rest.pop(a) for a in form.terms if a in atoms})
                found = self.solver.project(part, atoms, rows, self.ranges)
                if found is None:
                    return None
                low, high = low + found[0], high + found[1]
        least, most = elimination.compute_interval(AffineExpr(rest, form.const), self.ranges)
        return low + least, high + most

    def ties(self, form: AffineExpr, atom: Symbol) -> bool:
        """Whether inequalities connect the form with the atom."""
        return any(atom in atoms and not atoms.isdisjoint(form.terms) for atoms, _ in self._groups)

    def is_empty(self) -> bool:
        """Whether the inequalities provably conflict."""
        # A single row that `simplify` kept can be met.
        return any(
            self.solver.project(make_constant(0), atoms, rows, self.ranges) is None
            for atoms, rows in self._groups
            if len(rows) > 1
        )

    def divide(self, forms: tuple[AffineExpr, ...] | None) -> "list[Piece] | None":
        """Pieces that cover this one, or None if nothing that bears on `forms` divides it."""
        direct = {atom for form in forms or () for atom in form.substitute(self.chosen).terms}
        related = direct.union(*[atoms for atoms, _ in self._groups if atoms & direct])
        choices = [atom for atom in self._choices if atom in direct] or [
            atom for atom in self._choices if forms is None or self._bears(atom, related)
        ]
        if choices:
            atom = max(choices, key=lambda atom: atom.serial)
            parts = [self.restrict(guard, choice=(atom, value)) for guard, value in atom.cases]
            return [part for part in parts if part is not None]
        for index, junction in enumerate(self._alternatives):
            if forms is None or self.solver.mentions(junction, related):
                parts = [self.restrict([part]) for part in junction.parts]
                for part in parts:
                    if part is not None:
                        del part._alternatives[index]
                return [part for part in parts if part is not None]
        return None

    def _bears(self, atom: Symbol, related: set[Symbol]) -> bool:
        if atom in related:
            return True
        constrained = atom in self.ranges or any(atom in atoms for atoms, _ in self._groups)
        return constrained and any(
            self.solver.mentions(Junction(True, (*guard, value)), related)
            for guard, value in atom.cases
        )


class Solver:
    """The prover of one analysis."""

    def __init__(self) -> None:
        self._left = BUDGET
        self._projections: dict[Any, Bounds | None] = {}
        self.everything = Piece(self)

    def charge_steps(self, steps: int) -> None:
        """Count work, and give up when there has been too much."""
        self._left -= steps
        if self._left < 0:
            raise UnprovableError(
                "the kernel is too complex to analyse", advice="Divide it into smaller kernels."
            )

    def project(
        self, form: AffineExpr, atoms: set[Symbol], rows: list[AffineExpr], ranges: Ranges
    ) -> Bounds | None:
        """`elimination.project`, remembered."""
        key = (form, frozenset(rows), frozenset([(a, ranges[a]) for a in atoms if a in ranges]))
        self.charge_steps(len(rows))
        if key not in self._projections:
            self._projections[key] = elimination.project(
                form, atoms, rows, ranges, self.charge_steps
            )
        return self._projections[key]

    def mentions(self, condition: Condition, atoms: set[Symbol]) -> bool:
        """Whether the condition speaks of one of the atoms, or of a value derived from one."""
        for literal in iterate_literals(condition):
            self.charge_steps(1)
            for atom in literal.terms:
                derived = [*atom.facts[:1], *(value for _, value in atom.cases)]
                if atom in atoms or any(not atoms.isdisjoint(form.terms) for form in derived):
                    return True
        return False

    def pieces(self, guard: Guard, *forms: AffineExpr) -> list[Piece]:
        """A few convex pieces that cover the guard, divided where that bears on the forms."""
        start = self.everything.restrict(guard, forms)
        done: list[Piece] = []
        pending = [] if start is None else [start]
        for _ in range(_MAX_SPLITS):
            if not pending or len(done) + len(pending) >= _MAX_PIECES:
                break
            piece = pending.pop(0)
            parts = piece.divide(forms)
            if parts is None:
                done.append(piece)
            else:
                pending += parts
        return [piece for piece in done + pending if not piece.is_empty()]

    def bounds(self, form: AffineExpr, guard: Guard) -> Bounds | None:
        """The form's bounds where the guard holds, or None if it provably never does."""
        if not form.terms:
            return form.const, form.const
        found = [b for piece in self.pieces(guard, form) if (b := piece.bounds(form)) is not None]
        return (min(b[0] for b in found), max(b[1] for b in found)) if found else None

    def is_impossible(self, guard: Iterable[Condition]) -> bool:
        """Whether the guard provably never holds."""
        start = self.everything.restrict(guard)
        pending = [] if start is None else [start]
        for _ in range(_MAX_SPLITS):
            if not pending:
                break
            piece = pending.pop()
            if not piece.is_empty():
                parts = piece.divide(None)
                if parts is None:
                    return False
                pending += parts
        return not pending

    def proves(self, condition: Condition, guard: Guard) -> bool:
        """Whether the condition provably holds wherever the guard does."""
        if condition is TRUE or condition is FALSE:
            return condition is TRUE
        if self._left < BUDGET * 2 // 3:  # Long hashes must leave enough for the addresses.
            return False
        atoms = {atom for literal in iterate_literals(condition) for atom in literal.terms}
        defined = any(atom.facts or atom.cases for atom in atoms)
        if not defined and not self.mentions(Junction(True, guard), atoms):
            return False
        return not self.pieces((*guard, negate(condition)), *iterate_literals(condition))
