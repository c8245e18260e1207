"""The vectorized function as it grows: its statements, registers and masks."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Node, UnsupportedError
from yokecl.compiler.ir.types import CHAR, INT, ULONG, Type, make_vector
from yokecl.compiler.transforms.vectorize import values
from yokecl.compiler.transforms.vectorize.values import LANES, MASK, Parts, Value, widen_type


class Shape(NamedTuple):
    """What all the values of a register have in common."""

    stride: int | None = 0
    constant: int | None = None
    base: Hashable = None


@dataclass
class Assumptions:
    """The state of the fixed-point iteration. An attempt that weakens none of them is right."""

    shapes: dict[Hashable, Shape] = field(default_factory=dict)
    """By register."""
    divergent: set[Hashable] = field(default_factory=set)
    """The loops, iterations and calls that some lanes leave before others."""
    live_out: set[Hashable] = field(default_factory=set)
    """The registers that are read after such a loop has changed them, and so keep a `vector`."""
    in_memory: set[Hashable] = field(default_factory=set)
    """The private variables that are indexed by something other than constants."""
    varying_memory: set[Hashable] = field(default_factory=set)
    """Those among them whose contents differ between lanes."""


@dataclass
class Register:
    """One scalar of a private variable, in every lane."""

    key: Hashable
    vector: Node
    first: Node
    mask_depth: int
    """How many masks were in force at its declaration."""
    loop_depth: int
    clobbered_in: set[Hashable] = field(default_factory=set)
    """The loops that have changed it in lanes that had left them."""


class Writer:
    """Lanes that take different branches run both, each under a mask of the lanes that take it."""

    def __init__(self, assumptions: Assumptions, is_scalar: bool) -> None:
        self.assumptions = assumptions
        self.is_scalar = is_scalar
        """All lanes stand for the same work-item."""
        self.is_stale = False
        """An assumption was weakened, so the statements are invalid."""
        self.is_rare = False
        """The statements hardly ever run, so their size counts for more than their speed."""
        self.declarations: list[Node] = []
        self.array_bytes = 0
        """The total size of the arrays among the `declarations`."""
        self.statements: list[Node] = []
        self.masks: list[Node] = []
        """Each is a subset of the previous one. With none, every lane is active."""
        self.loops: list[tuple[Hashable, Node | None]] = []
        """Those around this point, each with its mask if it has one."""

    def emit(self, *statements: Node) -> None:
        self.statements += statements

    def weaken(self, assumption: set[Hashable], key: Hashable) -> None:
        """Add `key` to one of the sets of `assumptions`."""
        self.is_stale |= key not in assumption
        assumption.add(key)

    def declare_variable(self, prefix: str, type_: Type) -> Node:
        """A new variable of the whole function, which starts as zero."""
        variable = builder.make_variable(prefix, type_)
        self.declarations.append(builder.make_declaration(variable, builder.make_number(type_, 0)))
        return variable

    def evaluate_once(self, expression: Node, prefix: str = "t") -> Node:
        """A new variable of the current block, with the expression's value here."""
        variable = builder.make_variable(prefix, expression.type)
        self.emit(builder.make_declaration(variable, expression))
        return variable

    def hold_value(self, value: Value) -> Value:
        """The value as it is now, in a form that is cheap to use many times."""
        if value.constant is not None or (value.is_uniform and value.scalar.op == "number"):
            return value
        first = None if value.stride is None else self.evaluate_once(value.scalar)
        if first is not None and value.is_uniform:
            return values.make_uniform(first)._replace(base=value.base)
        return value._replace(vector=self.evaluate_once(value.vector), first=first)

    def declare_registers(self, key: Hashable, prefix: str, type_: Type) -> list[Register]:
        """One for each scalar in the type."""
        return [
            Register(
                (key, index),
                self.declare_variable(prefix, widen_type(scalar)),
                self.declare_variable(prefix, scalar),
                len(self.masks),
                len(self.loops),
            )
            for index, scalar in enumerate(values.get_held_types(type_))
        ]

    def read_registers(self, registers: list[Register]) -> Parts:
        return list(map(self._read_register, registers))

    def write_registers(self, registers: list[Register], parts: Parts) -> None:
        """The parts must not read each other's registers."""
        if len(registers) != len(parts):
            raise UnsupportedError("a value whose layout differs from its variable's")
        for register, part in zip(registers, parts, strict=True):
            self._write_register(register, values.convert_value(part, register.first.type))

    def _read_register(self, register: Register) -> Value:
        stride, constant, base = self.assumptions.shapes.get(register.key, Shape())
        if register.clobbered_in - {key for key, _ in self.loops}:
            self.weaken(self.assumptions.live_out, register.key)
            return values.make_varying(register.vector)._replace(base=base)
        if constant is not None:
            return values.make_constant(register.first.type, constant)._replace(base=base)
        if stride == 0:
            return values.make_uniform(register.first)._replace(base=base)
        return Value(register.first.type, register.vector, register.first, stride, base=base)

    def _write_register(self, register: Register, value: Value) -> None:
        masks = self.masks[register.mask_depth :]
        loop, loop_mask = next(iter(self.loops[register.loop_depth :]), (None, None))
        is_live_out, is_loop_write = register.key in self.assumptions.live_out, masks == [loop_mask]
        vector = value.vector
        if masks and (is_live_out or not is_loop_write):
            vector = values.blend_lanes(self.masks[-1], value, register.vector).vector
        if is_loop_write:  # Inside the loop, the shape need hold only for the active lanes.
            register.clobbered_in.add(loop)
        elif masks:
            value = values.make_varying(vector)._replace(base=value.base)
        known = self.assumptions.shapes.get(register.key)
        shape = Shape(value.stride, value.constant, value.base)
        if known is not None:
            if known.base != shape.base:
                raise UnsupportedError("a pointer that may lead to several private variables")
            stride = shape.stride if shape.stride == known.stride else None
            constant = shape.constant if shape.constant == known.constant else None
            shape = Shape(stride, constant, shape.base)
        self.is_stale |= known != shape
        self.assumptions.shapes[register.key] = shape
        if shape.stride != 0 or is_live_out:  # First, because `vector` may read the scalar.
            self.emit(builder.make_assignment(register.vector, vector))
        if shape.stride is not None:
            self.emit(builder.make_assignment(register.first, value.scalar))

    def declare_mask(self, condition: Node | None = None) -> Node:
        """A new mask: the active lanes, or those of them that are in the mask `condition`."""
        if self.masks and condition is not None:
            condition = builder.make_binary("&", self.masks[-1], condition)
        initial = condition or (self.masks[-1] if self.masks else builder.make_number(MASK, -1))
        return self.evaluate_once(initial, "mask")

    def test_mask(self, mask: Node, *, all_lanes: bool = False) -> Node:
        """Whether any lane of `mask` is set, or whether all are."""
        packed = builder.make_cast(mask, widen_type(CHAR))
        halves = self.evaluate_once(builder.make_reinterpret(packed, make_vector(ULONG, 2)))
        low, high = (builder.make_swizzle(halves, index) for index in range(2))
        if all_lanes:
            return builder.make_binary("==", builder.make_binary("&", low, high), -1)
        return builder.make_binary("!=", builder.make_binary("|", low, high), 0)

    @contextmanager
    def apply_mask(self, mask: Node) -> Iterator[None]:
        self.masks.append(mask)
        yield
        self.masks.pop()

    @contextmanager
    def nest_statements(self, wrap: Callable[[Node], Node]) -> Iterator[None]:
        """Emit `wrap(block)`, where the block has what is emitted inside the `with`."""
        outer, self.statements = self.statements, []
        yield
        block, self.statements = builder.make_block(*self.statements), outer
        self.emit(wrap(block))

    def open_if(self, condition: Node) -> AbstractContextManager[None]:
        return self.nest_statements(lambda then: builder.make_if(condition, then))

    def open_else(self) -> AbstractContextManager[None]:
        """Continues the `if` that was emitted last."""
        test, then, _ = self.statements.pop().args
        return self.nest_statements(lambda otherwise: builder.make_if(test, then, otherwise))

    def emit_for_active_lanes(
        self, make_statement: Callable[[int | Node], Node], *, unroll: bool
    ) -> None:
        """Emit `make_statement(lane)` for each active lane. A loop keeps a rare path small."""

        def make_guarded(lane: int | Node) -> Node:
            statement = make_statement(lane)
            if not self.masks:
                return statement
            return builder.make_if(
                values.get_lane(values.make_varying(self.masks[-1]), lane), statement
            )

        if unroll and not self.is_rare:
            self.emit(*map(make_guarded, range(LANES)))
            return
        lane = builder.make_variable("lane", INT)
        start, stop = builder.make_number(INT, 0), builder.make_number(INT, LANES)
        self.emit(builder.make_counted_loop(lane, start, stop, make_guarded(lane), unroll=1))
