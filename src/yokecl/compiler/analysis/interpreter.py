"""Runs a kernel once for all of its work-items, on forms in place of numbers."""

import struct
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from yokecl.compiler.analysis import builtins, images, integers, loops, operators, reals, values
from yokecl.compiler.analysis.affine import (
    FALSE,
    TRUE,
    Condition,
    conjoin,
    constrain_range,
    disjoin,
    make_constant,
    negate,
)
from yokecl.compiler.analysis.state import AbstractState, Extent, resolve_pointer
from yokecl.compiler.analysis.values import UNTRACKED, Cells, Pointer, State, Value
from yokecl.compiler.ir.nodes import Function, Module, Node, UnprovableError
from yokecl.compiler.ir.types import INT, Type
from yokecl.compiler.results import ArrayArgument, Sampling

_MAX_VALUE_BYTES = 1024
_MAX_TABLE_BYTES = 4096


class _Location(NamedTuple):
    """An object, or some lanes of one that is a vector."""

    pointer: Pointer
    type: Type
    lanes: tuple[int, ...] | None = None
    """Empty if it is unknown which."""


def _is_object(node: Node) -> bool:
    return node.root().op in ("variable", "deref")


def _unpack_scalar(packed: bytes, type_: Type) -> values.Scalar | None:
    if type_.kind == "int":
        return make_constant(int.from_bytes(packed, sys.byteorder, signed=type_.signed))
    if type_.kind == "float" and type_.size >= 4:
        (number,) = struct.unpack("f" if type_.size == 4 else "d", packed)
        return reals.convert_number(number, type_)
    return None


class Interpreter:
    """Executes nodes on an `AbstractState`."""

    def __init__(self, program: Module, machine: AbstractState) -> None:
        self.machine = machine
        self.exits: dict[str, list[tuple[State | None, Value]]] = {}
        """The paths that wait at the nearest `break`, `continue` and `return` targets."""
        self._program = program
        self._calls: list[str] = []
        self._unused: Node | None = None

    def run(self, kernel: Function) -> None:
        """Execute a kernel on the machine's launch."""
        for declaration in self._program.variables.values():
            self.evaluate(declaration)
        arguments = zip(kernel.parameters, self.machine.launch.arguments, strict=True)
        self._enter(kernel, [self._argument(i, p.type, a) for i, (p, a) in enumerate(arguments)])

    def _argument(self, position: int, type_: Type, given: Any) -> Value:
        if isinstance(given, ArrayArgument):
            self.machine.extents[position] = Extent(position, given.nbytes)
            return values.make_base_pointer(position)
        if isinstance(given, Sampling):
            return make_constant(images.get_sampler_bits(given))
        if type_.space == "local":
            return self._declare_shared(f" local {position}", Extent(position, given or 0))
        if type_.kind == "pointer":
            return values.make_base_pointer(UNTRACKED)
        if isinstance(given, int) and type_.integral:
            return self.machine.integers.reduce(make_constant(int(given)), type_)
        if isinstance(given, float) and type_.kind == "float":
            return reals.convert_number(given, type_)
        if not isinstance(given, bytes) or not type_.size <= len(given) <= _MAX_VALUE_BYTES:
            return values.extract(None, 0, type_)
        cells: Cells = {
            offset: (scalar_type, scalar)
            for offset, scalar_type in type_.scalars()
            if (scalar := _unpack_scalar(given[offset : offset + scalar_type.size], scalar_type))
        }
        return values.extract(cells, 0, type_)

    def _declare_shared(self, target: str, extent: Extent) -> Pointer:
        self.machine.shared.add(target)
        self.machine.extents[target] = extent
        return values.make_base_pointer(target)

    def _enter(self, function: Function, arguments: list[Value]) -> Value:
        machine, outer = self.machine, self.exits
        entry, self.exits = machine.guard, {"return": []}
        for parameter, value in zip(function.parameters, arguments, strict=False):
            machine.extents[parameter.name] = Extent(parameter.name, parameter.type.size)
            machine.memory[parameter.name] = values.insert({}, 0, parameter.type, value)
        self.execute(function.body)
        arrivals, self.exits = [*self.exits["return"], (machine.save(), None)], outer
        return machine.join(arrivals, entry, whole=True) if outer else None

    def execute(self, node: Node) -> None:
        """Run a statement, or an expression whose value nothing reads."""
        if self.machine.alive:
            self._unused = node.args[0] if node.op == "cast" and node.type.kind == "void" else node
            self.evaluate(node)

    def evaluate(self, node: Node) -> Value:
        """Run a node and return its value."""
        self.machine.solver.charge_steps(3)
        value: Value = getattr(self, f"_{node.op}")(node)
        return value

    def test(self, node: Node) -> Condition:
        """Run a node and return the condition under which it is true."""
        return operators.test_truth(self.machine, self.evaluate(node), node.type)

    def waiting(self) -> int:
        """How many paths have jumped ahead. A construct that adds none keeps every work-item."""
        return sum(map(len, self.exits.values()))

    def _operand(self, node: Node) -> operators.Operand:
        return self.evaluate(node), node.type

    def _branch(
        self, condition: Condition, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Value:
        if condition is TRUE or condition is FALSE:
            return then() if condition is TRUE else otherwise()
        machine = self.machine
        before, entry, waiting = machine.save(), machine.guard, self.waiting()
        arrivals = []
        for assumed, action in ((condition, then), (negate(condition), otherwise)):
            machine.restore(before)
            machine.assume(assumed)
            value = action()
            arrivals.append((machine.save(), value))
        return machine.join(arrivals, entry, whole=self.waiting() == waiting)

    def _locate(self, node: Node) -> _Location:
        if node.op == "variable":
            return _Location(values.make_base_pointer(node.name), node.type)
        if node.op == "deref":
            return _Location(resolve_pointer(*self._operand(node.args[0]), node), node.type)
        if not _is_object(node):
            self.evaluate(node)
            raise UnprovableError("the address of a temporary value is taken", node)
        pointer, type_, outer = self._locate(node.args[0])
        if node.op == "member":
            return _Location(pointer.add_offset(int(node.number)), node.type)
        lanes = self._lanes(node)
        if outer is not None:
            lanes = tuple(outer[i] for i in lanes) if max(lanes, default=16) < len(outer) else ()
        return _Location(pointer, type_, lanes)

    def _lanes(self, node: Node) -> tuple[int, ...]:
        if node.op == "swizzle":
            return node.lanes
        index = self.machine.exact(*self._operand(node.args[1]))
        target = f" lanes {node.id}"
        self.machine.extents[target] = Extent(None, node.args[0].type.count)
        self.machine.refer(node, values.make_base_pointer(target).add_offset(index), 1)
        return (
            () if index.terms or not 0 <= index.const < node.args[0].type.count else (index.const,)
        )

    @staticmethod
    def _select_lanes(whole: Value, type_: Type, lanes: tuple[int, ...]) -> Value:
        lane = type_.inner
        items = [values.extract(whole, index * lane.size, lane) for index in lanes]
        if type_.kind == "vector":
            return values.make_vector_value(items, type_)
        return items[0] if items else values.extract(None, 0, type_)

    def _load(self, location: _Location, node: Node) -> Value:
        whole = self.machine.load(location.pointer, location.type, node)
        return (
            whole
            if location.lanes is None
            else self._select_lanes(whole, node.type, location.lanes)
        )

    def _store(self, location: _Location, value: Value, node: Node) -> None:
        machine, (pointer, type_, lanes) = self.machine, location
        if lanes is None:
            machine.store(pointer, type_, value, node)
            return
        # Compilers store a lane by storing the whole vector.
        machine.record(pointer, type_.size, node, write=True, certain=False)
        if not lanes:
            machine.update_private_memory(pointer, type_, None)
        for index, item in zip(lanes, values.get_lanes(value, node.type, 1), strict=False):
            at = pointer.add_offset(index * type_.inner.size)
            machine.store(at, type_.inner, item, node)

    def _object(self, node: Node) -> Value:
        if _is_object(node):
            return self._load(self._locate(node), node)
        whole = self.evaluate(node.args[0])
        if node.op == "member":
            return values.extract(whole, int(node.number), node.type)
        return self._select_lanes(whole, node.type, self._lanes(node))

    _deref = _member = _swizzle = _lane = _object

    def _variable(self, node: Node) -> Value:
        return values.extract(self.machine.memory.get(node.name), 0, node.type)

    def _number(self, node: Node) -> Value:
        if isinstance(node.number, int):
            return make_constant(node.number)
        return reals.convert_number(node.number, node.type)

    def _string(self, node: Node) -> Value:
        return None

    def _address(self, node: Node) -> Value:
        return self._locate(node.args[0]).pointer

    def _cast(self, node: Node) -> Value:
        if node.args[0].op == "string":
            return values.make_base_pointer(UNTRACKED)
        return operators.convert(self.machine, *self._operand(node.args[0]), node.type)

    def _reinterpret(self, node: Node) -> Value:
        return operators.reinterpret(self.machine, *self._operand(node.args[0]), node.type)

    def _unary(self, node: Node) -> Value:
        return operators.apply_unary(
            self.machine, node.name, self._operand(node.args[0]), node.type
        )

    def _binary(self, node: Node) -> Value:
        spine = [node]  # A long sum leans too far left to recurse on.
        while spine[-1].args[0].op == "binary":
            spine.append(spine[-1].args[0])
        value = self.evaluate(spine[-1].args[0])
        for part in reversed(spine):
            left, right = (value, part.args[0].type), self._operand(part.args[1])
            value = operators.apply_binary(self.machine, part.name, left, right, part.type, part)
        return value

    def _logical(self, node: Node) -> Value:
        first, parts = self.test(node.args[0]), []

        def second() -> None:
            parts.append(self.test(node.args[1]))

        self._branch(first if node.name == "&&" else negate(first), second, lambda: None)
        return integers.make_indicator((conjoin if node.name == "&&" else disjoin)([first, *parts]))

    def _choose(self, node: Node) -> Value:
        test, then, otherwise = node.args
        if test.type.kind == "vector":  # Lane by lane, with both sides evaluated.
            for arg in node.args:
                self.evaluate(arg)
            return None
        condition = self.test(test)
        return self._branch(
            condition, lambda: self.evaluate(then), lambda: self.evaluate(otherwise)
        )

    def _assign(self, node: Node) -> Value:
        target, source = node.args
        value, location = self.evaluate(source), self._locate(target)
        if node.name:
            old = self._load(location, target), target.type
            value = operators.apply_compound_assignment(
                self.machine, node.name, old, (value, source.type)
            )
        else:
            value = operators.convert(self.machine, value, source.type, target.type)
        self._store(location, value, target)
        return value

    def _step(self, node: Node) -> Value:
        (target,) = node.args
        location = self._locate(target)
        old = self._load(location, target)
        amount = make_constant(int(node.number)), INT
        new = operators.apply_compound_assignment(self.machine, "+", (old, target.type), amount)
        self._store(location, new, target)
        return old if node.name == "post" else new

    def _comma(self, node: Node) -> Value:
        self.execute(node.args[0])
        return self.evaluate(node.args[1])

    def _list(self, node: Node) -> Value:
        machine, type_ = self.machine, node.type
        operands = [self._operand(arg) for arg in node.args]
        if type_.kind == "vector":
            items = [
                operators.convert(machine, lane, source.inner, type_.inner)
                for value, source in operands
                for lane in values.get_lanes(value, source, 1)
            ]
            return values.make_vector_value(items, type_) if len(items) == type_.count else None
        if type_.kind not in ("array", "struct"):
            return operators.convert(machine, *operands[0], type_) if operands else None
        cells: Cells = {}
        for part, (value, source) in zip(type_.parts(), operands, strict=False):
            scalars = {part.type.kind, source.kind} <= {"int", "bool", "float", "pointer"}
            if source != part.type and not scalars:  # Designators, or braces left out.
                return None
            value = operators.convert(machine, value, source, part.type)
            cells.update(values.insert({}, part.offset, part.type, value))
        return cells if all(source.kind != "void" for _, source in operands) else None

    def _call(self, node: Node) -> Value:
        function = self._program.functions.get(node.name)
        if function is None or node.name in self._calls:
            raise UnprovableError("a recursive call", node)
        arguments = [
            operators.convert(self.machine, *self._operand(arg), parameter.type)
            for arg, parameter in zip(node.args, function.parameters, strict=False)
        ]
        self._calls.append(node.name)
        result = self._enter(function, arguments)
        self._calls.pop()
        return result

    def _builtin(self, node: Node) -> Value:
        unused = self._unused is node
        return builtins.call_builtin(
            self.machine, node, [self.evaluate(arg) for arg in node.args], unused
        )

    def _block(self, node: Node) -> None:
        for statement in node.args:
            self.execute(statement)

    def _declare(self, node: Node) -> None:
        self.machine.extents[node.name] = extent = Extent(node.name, node.type.size)
        if node.number:
            self._declare_shared(node.name, extent)
            return
        value = values.extract(None, 0, node.type)
        # A large constant table has no side effects, and its elements are taken as unknown.
        is_large_table = "constant" in node.qualifiers and node.type.size > _MAX_TABLE_BYTES
        if node.args and not is_large_table:
            value = operators.convert(self.machine, *self._operand(node.args[0]), node.type)
        if value is None and node.type.integral:
            value = integers.make_unknown_value(node.type)
        self.machine.memory[node.name] = values.insert({}, 0, node.type, value)

    def _if(self, node: Node) -> None:
        test, then, otherwise = node.args
        self._branch(self.test(test), lambda: self.execute(then), lambda: self.execute(otherwise))

    def _loop(self, node: Node) -> None:
        loops.execute_loop(self, node)

    def _switch(self, node: Node) -> None:
        machine, (test, *items) = self.machine, node.args
        value = machine.exact(*self._operand(test))
        numbers = {
            item: machine.integers.reduce(make_constant(int(item.number)), test.type).const
            for item in items
            if item.op == "case" and not item.name
        }
        matches = {item: constrain_range(value, number, number) for item, number in numbers.items()}
        unmatched = negate(disjoin(matches.values()))
        before, entry, waiting = machine.save(), machine.guard, self.waiting()
        outer, self.exits = self.exits, {**self.exits, "break": []}

        def jump(condition: Condition) -> State | None:
            machine.restore(before)
            machine.assume(condition)
            return machine.save()

        machine.alive = False
        for item in items:
            if item.op == "case":
                fallen = machine.save()
                machine.join(
                    [(fallen, None), (jump(matches.get(item, unmatched)), None)], entry, whole=False
                )
            else:
                self.execute(item)
        arrivals, self.exits = [*self.exits["break"], (machine.save(), None)], outer
        if not any(item.op == "case" and item.name for item in items):
            arrivals.append((jump(unmatched), None))
        machine.join(arrivals, entry, whole=self.waiting() == waiting)

    def _leave(self, node: Node) -> None:
        value = self.evaluate(node.args[0]) if node.args else None
        self.exits[node.op].append((self.machine.save(), value))
        self.machine.alive = False

    _break = _continue = _return = _leave

    def _label(self, node: Node) -> None:
        pass

    def _goto(self, node: Node) -> None:
        raise UnprovableError("the kernel has `goto`", node, "Rewrite it without that.")

    def _unknown(self, node: Node) -> None:
        raise UnprovableError(f"the kernel has {node.name}", node, "Rewrite it without that.")
