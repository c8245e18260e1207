"""One work-item that stands for all: its ids, its private memory, and the accesses it makes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from yokecl.compiler.analysis import reals, values
from yokecl.compiler.analysis.affine import (
    FALSE,
    AffineExpr,
    Condition,
    Guard,
    Symbol,
    conjoin,
    constrain_nonnegative,
    disjoin,
    get_conjuncts,
    make_unknown,
    make_unknown_condition,
)
from yokecl.compiler.analysis.integers import Integers, make_unknown_value
from yokecl.compiler.analysis.solver import Solver
from yokecl.compiler.analysis.values import UNTRACKED, Memory, Pointer, State, Target, Value
from yokecl.compiler.ir.nodes import Node, UnprovableError
from yokecl.compiler.ir.types import Type
from yokecl.compiler.results import Launch, Merge, Origin

_MAX_TRIP_ESTIMATE = 1024


class Dimension(NamedTuple):
    """The ids along one dimension of the launch."""

    unit: Symbol
    """What a cut cannot divide, counted from 0: a work-group, or else a work-item."""
    width: int
    """Work-items in a unit."""
    lane: Symbol
    """The work-item's place in its unit."""
    offset: int
    size: int

    @property
    def rank(self) -> AffineExpr:
        """The global id less the offset."""
        return self.unit.form * self.width + self.lane.form


def create_dimensions(launch: Launch, sees_groups: bool) -> tuple[Dimension, ...]:
    """New atoms for the launch's ids."""
    widths = launch.local if sees_groups and launch.local else (1,) * len(launch.size)
    return tuple(
        Dimension(Symbol(0, (size - 1) // width), width, Symbol(0, width - 1), offset, size)
        for size, offset, width in zip(launch.size, launch.offset, widths, strict=True)
    )


class Access(NamedTuple):
    """A read or a write of an argument."""

    position: int
    write: bool
    offset: AffineExpr
    """Bytes from the start of the argument."""
    size: int
    guard: Guard
    """It happens exactly where this holds, for every id and every value of the `counters`."""
    counters: tuple[Symbol, ...]
    node: Node
    merge: Merge | None = None
    """Set for a commutative atomic whose result is unused."""
    pixel: tuple[AffineExpr, ...] = ()
    """Where in an image."""
    stored_bits: int | None = None
    """Set for a store of a scalar constant."""

    @property
    def repeat_count(self) -> int:
        """An estimate of how often one work-item makes it."""
        return math.prod(min(counter.high + 1, _MAX_TRIP_ESTIMATE) for counter in self.counters)


class Reference(NamedTuple):
    """An access through a pointer into any memory, or an index into a vector."""

    node_id: int
    """Of the `deref`, the `lane` or the call of a built-in function."""
    pointer: Pointer
    size: int
    guard: Guard


class Extent(NamedTuple):
    """The array that a pointer's target stands for."""

    origin: Origin | None
    nbytes: int


class Decision(NamedTuple):
    """One evaluation of an expression that a condition could make simpler."""

    node: Node
    guard: Guard
    outcomes: dict[Literal["true", "false"] | int, Condition]
    """When the expression is true, is false, or equals its operand at a position."""


@dataclass
class Trace:
    """What a run of the interpreter finds."""

    accesses: list[Access] = field(default_factory=list)
    references: list[Reference] = field(default_factory=list)
    extents: dict[Target, Extent] = field(default_factory=dict)
    decisions: list[Decision] = field(default_factory=list)
    trips: list[tuple[Node, int | None]] = field(default_factory=list)
    """Each run of a loop, with its count if that is constant."""
    prints: list[Node] = field(default_factory=list)
    absent_ids: dict[str, Node] = field(default_factory=dict)
    """Calls such as `get_global_id(1)` in a launch of one dimension."""
    loops: dict[Symbol, Node] = field(default_factory=dict)
    """The loop that each counter belongs to."""
    approximations: dict[Symbol, AffineExpr] = field(default_factory=dict)
    """Atoms that only bound a value, each with a form whose value would determine it."""


class AbstractState:
    """The state that the interpreter changes."""

    def __init__(
        self,
        launch: Launch,
        dims: tuple[Dimension, ...],
        solver: Solver,
        integers: Integers,
        peel_counts: Mapping[Node, int],
    ) -> None:
        """`peel_counts` gives the loops whose first iterations are interpreted one by one."""
        self.peel_counts = peel_counts
        self.launch, self.dims, self.solver, self.integers = launch, dims, solver, integers
        self.memory: Memory = {}
        self.guard: Guard = ()
        self.alive = True
        """False where no work-item gets."""
        self.counters: tuple[Symbol, ...] = ()
        self.extents: dict[Target, Extent] = {UNTRACKED: Extent(None, 0)}
        self.shared: set[Target] = {UNTRACKED}
        """The targets whose contents are not tracked, because other work-items can change them."""
        self.trace = Trace(extents=self.extents)
        self.is_trial_run = False
        """In the trial run of a loop, whose trace is discarded."""
        for dim in dims:
            self.assume(constrain_nonnegative(-dim.rank + (dim.size - 1)))

    def assume(self, condition: Condition) -> None:
        """Go on only where the condition holds."""
        self.alive &= condition is not FALSE
        self.guard += get_conjuncts(condition)

    def save(self) -> State | None:
        """The current point, or None if nothing gets here."""
        return State(self.memory.copy(), self.guard) if self.alive else None

    def restore(self, state: State | None) -> None:
        """Go to a saved point."""
        self.alive = state is not None
        if state is not None:
            self.memory, self.guard = state.memory.copy(), state.guard

    def join(
        self, arrivals: Sequence[tuple[State | None, Value]], entry: Guard, whole: bool
    ) -> Value:
        """Go on from several paths that began at `entry`, and return the value that they bring.

        They are `whole` if every work-item that was at `entry` arrives by one of them.
        """
        paths = [(s.guard[len(entry) :], s.memory, v) for s, v in arrivals if s is not None]
        self.alive, self.guard = bool(paths), entry
        if not paths:
            return None
        if not whole:
            self.assume(disjoin([conjoin(guard) for guard, _, _ in paths]))
        self.memory = {}
        self.solver.charge_steps(len(paths) * (1 + len(paths[0][1]) // 4))
        for name, cells in paths[0][1].items():
            if all(memory.get(name) is cells for _, memory, _ in paths):
                self.memory[name] = cells
                continue
            self.solver.charge_steps(len(paths) * (1 + len(cells)))
            merged = values.merge([(guard, memory.get(name)) for guard, memory, _ in paths])
            if isinstance(merged, dict):
                self.memory[name] = merged
        return values.merge([(guard, value) for guard, _, value in paths])

    def exact(self, value: Value, type_: Type) -> AffineExpr:
        """An integer's true value here."""
        return self.integers.exact(values.as_integer(value, type_), type_, self.guard)

    def decide(self, node: Node, outcomes: dict[Literal["true", "false"] | int, Condition]) -> None:
        """Note what would make this expression simpler."""
        if self.alive:
            self.trace.decisions.append(Decision(node, self.guard, outcomes))

    def refer(self, node: Node, pointer: Pointer, size: int) -> None:
        """Note `size` bytes that must be in bounds."""
        if self.alive and size:
            self.trace.references.append(Reference(node.id, pointer, size, self.guard))

    def record(
        self,
        pointer: Pointer,
        size: int,
        node: Node,
        *,
        write: bool,
        certain: bool = True,
        merge: Merge | None = None,
        pixel: tuple[AffineExpr, ...] = (),
        stored_bits: int | None = None,
    ) -> None:
        """Note an access: as a `Reference`, and as an `Access` if it reaches an argument."""
        if not pixel and (root := node.root()).op != "variable":
            self.refer(root, pointer, size)
        guard = self.guard if certain else (*self.guard, make_unknown_condition())
        for target in pointer.targets:
            if isinstance(target, int) and self.alive and size:
                self.trace.accesses.append(
                    Access(
                        target,
                        write,
                        pointer.offset,
                        size,
                        guard + get_conjuncts(pointer.get_condition(target)),
                        self.counters,
                        node,
                        merge,
                        pixel,
                        stored_bits,
                    )
                )

    def load(self, pointer: Pointer, type_: Type, node: Node) -> Value:
        """Read through a pointer."""
        self.record(pointer, type_.size, node, write=False)
        (target, *others), offset = pointer.targets, pointer.offset
        cells = self.memory.get(target) if isinstance(target, str) and not others else None
        if cells and not offset.terms:
            return values.extract(cells, offset.const, type_)
        if type_.integral:
            return self._load_integer(cells, offset, type_)
        if type_.kind == "vector" and type_.inner.integral:
            lanes = [self._load_integer(cells, offset + p.offset, p.type) for p in type_.parts()]
            return values.make_vector_value(lanes, type_)
        return values.extract(None, 0, type_)

    def _load_integer(
        self, cells: values.Cells | None, offset: AffineExpr, type_: Type
    ) -> AffineExpr:
        """An integer at a variable `offset`, from a table whose known elements are `cells`."""
        if not cells:
            return make_unknown_value(type_)
        entry = self._look_up(cells, offset, type_)
        self.trace.approximations |= dict.fromkeys(entry.terms, offset)
        return entry

    def _look_up(self, cells: values.Cells, offset: AffineExpr, type_: Type) -> AffineExpr:
        """An entry of a table lies between the least and the greatest that it could be."""
        low, high = self.solver.bounds(offset, self.guard) or (0, -1)
        aligned = all(c % type_.size == 0 for c in (offset.const, *offset.terms.values()))
        if not aligned or not 0 <= (high - low) // type_.size < len(cells):
            return make_unknown_value(type_)
        self.solver.charge_steps(len(cells))
        ranges = [
            values.as_integer(values.extract(cells, at, type_), type_).range
            for at in range(low + -low % type_.size, high + 1, type_.size)
        ] or [type_.limits]
        return make_unknown(min(low for low, _ in ranges), max(high for _, high in ranges))

    def store(self, pointer: Pointer, type_: Type, value: Value, node: Node) -> None:
        """Write through a pointer."""
        padded = type_.kind == "vector" and type_.count == 3  # The fourth lane may be left alone.
        bits = reals.get_bit_pattern(value, type_) if type_.kind == "float" else None
        if type_.kind == "int" and isinstance(value, AffineExpr) and not value.terms:
            bits = value.const % (1 << 8 * type_.size)
        self.record(pointer, type_.size, node, write=True, certain=not padded, stored_bits=bits)
        self.update_private_memory(pointer, type_, value)

    def update_private_memory(self, pointer: Pointer, type_: Type, value: Value) -> None:
        """The effect of a write on private memory."""
        for target in pointer.targets:
            if isinstance(target, str) and target not in self.shared:
                cells = self.memory.get(target, {})
                self.solver.charge_steps(len(cells) // 8)
                if pointer.offset.terms:
                    self.memory[target] = {}
                else:
                    known = value if len(pointer.targets) == 1 else None
                    self.memory[target] = values.insert(cells, pointer.offset.const, type_, known)


def resolve_pointer(value: Value, type_: Type, node: Node) -> Pointer:
    """The value as a pointer that is about to be used."""
    if isinstance(value, Pointer):
        return value
    if type_.space == "local":
        return values.make_base_pointer(UNTRACKED)
    raise UnprovableError(
        "a pointer cannot be traced to an argument",
        node,
        "Derive pointers from the parameters by arithmetic and casts, not through integers.",
    )
