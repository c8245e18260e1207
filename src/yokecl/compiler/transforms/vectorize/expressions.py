"""Vectorizes expressions. Side effects become statements, in C's order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import COMPARISONS, Module, Node, UnsupportedError
from yokecl.compiler.ir.types import BOOL, INT, LONG, Type, make_pointer
from yokecl.compiler.transforms.private_loops import is_private_access, walk_with_callees
from yokecl.compiler.transforms.vectorize import values
from yokecl.compiler.transforms.vectorize.builtins import BuiltinVectorizer
from yokecl.compiler.transforms.vectorize.memory import Memory
from yokecl.compiler.transforms.vectorize.private import PrivateVariable
from yokecl.compiler.transforms.vectorize.repack import repack_parts
from yokecl.compiler.transforms.vectorize.values import ADDRESS, Parts, Slot, Value, get_held_type
from yokecl.compiler.transforms.vectorize.writer import Writer

_MAX_PARTS = 6000
_LITERAL_OPS = ("number", "list", "cast", "unary", "binary")

type Branch = Callable[[], object]


class _Object(NamedTuple):
    """An lvalue."""

    address: Value
    space: str
    slots: Sequence[Slot]


class ExpressionVectorizer(ABC):
    """Variables that no function of the module declares are uniform, unless `inputs` has them."""

    def __init__(
        self,
        module: Module,
        writer: Writer,
        memory: Memory,
        inputs: dict[str, Value],
        serial_functions: Collection[str],
    ) -> None:
        self.module, self.writer, self._memory, self._inputs = module, writer, memory, inputs
        self._serial_functions = serial_functions
        self._builtins = BuiltinVectorizer(writer, memory, self.load_slots, self.store_slots)
        self.path: tuple[Node, ...] = ()
        """The calls that led here. Each is inlined."""
        self._variables: dict[str, PrivateVariable] = {}
        self._storage: dict[Hashable, PrivateVariable] = {}
        self._part_count = 0

    @abstractmethod
    def emit_branch(
        self, condition: Value, arms: Sequence[Node], then: Branch, other: Branch
    ) -> None:
        """Emit both branches of a test. `arms` are the nodes that they evaluate."""

    @abstractmethod
    def inline_call(self, node: Node, arguments: list[Parts]) -> Parts:
        """Emit the body of a function of the module."""

    def declare_variable(self, declaration: Node, initial: Parts | None = None) -> None:
        """Declare a private variable, with the `initial` value of an argument or its own."""
        key = (self.path, declaration)
        variable = PrivateVariable(self.writer, key, declaration)
        self._variables[declaration.name] = self._storage[key] = variable
        if initial is not None:
            variable.store_slots(variable.address, values.get_slots(declaration.type), initial)
        for value in declaration.args:
            self._initialize(variable, 0, declaration.type, value)

    def _initialize(self, variable: PrivateVariable, offset: int, type_: Type, value: Node) -> None:
        """Element by element, because an array may have more scalars than a value can."""
        if type_.kind == "array" and value.op == "list":
            for index, (_, start, element) in enumerate(type_.parts()):
                item = value.args[index] if index < len(value.args) else Node("list", element)
                self._initialize(variable, offset + start, element, item)
            return
        parts = self._hold_parts(value)
        variable.store_slots(values.make_constant(ADDRESS, offset), values.get_slots(type_), parts)

    def load_slots(self, address: Value, space: str, slots: Sequence[Slot]) -> Parts:
        if address.base is not None:
            return self._storage[address.base].load_slots(address, slots)
        return self._memory.load_slots(address, space, slots)

    def store_slots(self, address: Value, space: str, slots: Sequence[Slot], parts: Parts) -> None:
        if address.base is not None:
            self._storage[address.base].store_slots(address, slots, parts)
        else:
            self._memory.store_slots(address, space, slots, parts)

    def evaluate_parts(self, node: Node) -> Parts:
        handler: Callable[[Node], Parts] | None = getattr(self, f"_evaluate_{node.op}", None)
        try:
            if handler is None or "volatile" in node.qualifiers:
                raise UnsupportedError("a `volatile` access" if handler else f"a {node.op}")
            if self._part_count > _MAX_PARTS:
                raise UnsupportedError(f"more than {_MAX_PARTS} operations")
            parts = handler(node)
        except UnsupportedError as error:
            error.node = error.node or (node if node.line else None)
            raise
        self._part_count += len(parts)
        return parts

    def evaluate_scalar(self, node: Node) -> Value:
        (value,) = self.evaluate_parts(node)
        return value

    def _hold_parts(self, node: Node) -> Parts:
        return list(map(self.writer.hold_value, self.evaluate_parts(node)))

    def _evaluate_number(self, node: Node) -> Parts:
        return [values.make_constant(get_held_type(node.type), node.number)]

    def _evaluate_list(self, node: Node) -> Parts:
        targets = values.get_slots(node.type)
        parts = [part for item in node.args for part in self._hold_parts(item)]
        if node.type.kind == "vector" and parts:
            return parts
        members = list(node.type.parts())[int(node.number) :][: len(node.args)]
        slots = [slot for m in members for slot in values.iterate_slots(m.type, m.offset)]
        return repack_parts(parts, slots, targets)

    def _evaluate_variable(self, node: Node) -> Parts:
        if node.name in self._inputs:
            return [self._inputs[node.name]]
        if node.name in self._variables:
            return self.load_slots(*self._locate(node))
        declaration = self.module.variables.get(node.name)
        if declaration is not None and declaration.args and _is_literal(declaration.args[0]):
            return self.evaluate_parts(declaration.args[0])
        if node.type.kind == "vector":
            return [
                values.make_uniform(builder.make_swizzle(node, n)) for n in range(node.type.count)
            ]
        if node.type.kind in ("struct", "union"):
            return self.load_slots(*self._locate(node))
        return [
            values.make_uniform(builder.make_cast(node, t))
            for t in values.get_held_types(node.type)
        ]

    def _evaluate_deref(self, node: Node) -> Parts:
        return self.load_slots(*self._locate(node))

    def _evaluate_member(self, node: Node) -> Parts:
        root = node.root()
        is_addressable = root.name in self._variables or root.type.kind != "vector"
        if root.op == "deref" or (root.op == "variable" and is_addressable):
            return self.load_slots(*self._locate(node))
        whole, slots = self._hold_parts(root), self._get_slots_in_root(node)
        return repack_parts(whole, values.get_slots(root.type), slots)

    _evaluate_swizzle = _evaluate_lane = _evaluate_member

    def _evaluate_address(self, node: Node) -> Parts:
        (target,), offset = node.args, 0
        while target.op == "member":
            offset, target = offset + int(target.number), target.args[0]
        address, _ = self._get_root_address(target)
        return [self._memory.advance_pointer(address, "+", values.make_constant(LONG, offset), 1)]

    def _evaluate_cast(self, node: Node) -> Parts:
        (source,), type_ = node.args, node.type
        if source.type.kind == "array":
            raise UnsupportedError("the address of a string or a compound literal")
        parts = self.evaluate_parts(source)
        if type_.kind in ("void", "sampler"):
            return []
        if type_.kind == "int" and parts[0].base is not None:
            raise UnsupportedError("the address of a private variable as an integer")
        if type_.kind != "vector":
            return [_cast_scalar(parts[0], type_)]
        if source.type.kind == "vector":
            return [values.convert_value(part, get_held_type(type_.inner)) for part in parts]
        return [self.writer.hold_value(_cast_scalar(parts[0], type_.inner))] * type_.count

    def _evaluate_reinterpret(self, node: Node) -> Parts:
        (source,) = node.args
        slots, targets = values.get_slots(source.type), values.get_slots(node.type)
        parts = (
            self._hold_parts(source) if len(slots) < len(targets) else self.evaluate_parts(source)
        )
        return repack_parts(parts, slots, targets)

    def _evaluate_unary(self, node: Node) -> Parts:
        parts = self.evaluate_parts(node.args[0])
        if node.type.kind != "vector":
            return [values.apply_unary(node.name, _promote(parts[0]))]
        if node.name == "!":
            return [
                self._operate_lane("==", node.type, x, values.make_constant(x.type, 0))
                for x in parts
            ]
        return [
            values.convert_value(values.apply_unary(node.name, _promote(x)), x.type) for x in parts
        ]

    def _evaluate_binary(self, node: Node) -> Parts:
        left, right = node.args
        if node.type.kind == "pointer" and right.type.kind == "pointer":
            left, right = right, left
        # An operand that reads a register is held if the other could change that register.
        first = self._hold_parts(left) if _may_assign(right) else self.evaluate_parts(left)
        second = self.evaluate_parts(right)
        if node.name == "-" and right.type.kind == "pointer":
            distance = values.convert_value(values.apply_binary("-", first[0], second[0]), LONG)
            size = values.make_constant(LONG, max(left.type.inner.size, 1))
            return [distance if size.constant == 1 else values.apply_binary("/", distance, size)]
        return self._operate(node.name, node.type, first, second)

    def _evaluate_logical(self, node: Node) -> Parts:
        left, right = node.args
        known, tested = (
            builder.make_number(INT, int(node.name == "||")),
            Node("cast", BOOL, (right,)),
        )
        return self._evaluate_either(
            node, left, *((known, tested) if known.number else (tested, known))
        )

    def _evaluate_choose(self, node: Node) -> Parts:
        if node.args[0].type.kind != "vector":
            return self._evaluate_either(node, *node.args)
        tests, thens, others = map(self._hold_parts, node.args)
        return self._builtins.select_lanes(others, thens, tests)

    def _evaluate_assign(self, node: Node) -> Parts:
        target, source = node.args
        operand = self._hold_parts(source) if _may_assign(target) else self.evaluate_parts(source)
        return self._update(target, node.name, operand)[1]

    def _evaluate_step(self, node: Node) -> Parts:
        (target,) = node.args
        one = _promote(values.make_constant(get_held_type(target.type.scalar), 1))
        old, new = self._update(target, "+" if node.number > 0 else "-", [one])
        return old if node.name == "post" else new

    def _evaluate_comma(self, node: Node) -> Parts:
        self.evaluate_parts(node.args[0])
        return self.evaluate_parts(node.args[1])

    def _evaluate_call(self, node: Node) -> Parts:
        arguments = list(map(self._hold_parts, node.args))
        if node.name in self._serial_functions:
            return self._builtins.call_serially(node, arguments)
        return self.inline_call(node, arguments)

    def _evaluate_builtin(self, node: Node) -> Parts:
        return self._builtins.call_builtin(node, list(map(self._hold_parts, node.args)))

    def _evaluate_either(self, node: Node, test: Node, then: Node, other: Node) -> Parts:
        condition, writer = self.evaluate_scalar(test), self.writer
        if condition.constant is not None:
            return self.evaluate_parts(then if values.test_nonzero(condition).constant else other)
        if (
            not condition.is_uniform
            and node.type.scalar.kind in ("int", "float")
            and all(self._is_speculatable(arm) and not _may_assign(arm) for arm in (then, other))
        ):
            mask = writer.evaluate_once(values.make_mask(condition), "mask")
            pairs = zip(self.evaluate_parts(then), self.evaluate_parts(other), strict=True)
            return [values.blend_lanes(mask, chosen, rest.vector) for chosen, rest in pairs]
        result = writer.declare_registers((self.path, node), "choice", node.type)

        def make_branch(arm: Node) -> Branch:
            return lambda: writer.write_registers(result, self.evaluate_parts(arm))

        self.emit_branch(condition, (then, other), make_branch(then), make_branch(other))
        return writer.read_registers(result)

    def _is_speculatable(self, node: Node) -> bool:
        """Whether it may as well run with no active lane, which saves a test."""
        return not any(
            part.op == "loop"
            or (part.op == "builtin" and not part.name.startswith(("fma", "convert_")))
            or part.name in ("/", "%")
            # A `PrivateVariable` keeps every index in range.
            or (part.op == "deref" and not is_private_access(part))
            or (part.op == "call" and part.name in self._serial_functions)
            for part in walk_with_callees(self.module, node)
        )

    def _operate(self, symbol: str, type_: Type, left: Parts, right: Parts) -> Parts:
        if type_.kind == "vector":
            right = right * type_.count if len(right) == 1 else right
            return [
                self._operate_lane(symbol, type_, *pair) for pair in zip(left, right, strict=True)
            ]
        if type_.kind == "pointer":
            return [
                self._memory.advance_pointer(left[0], symbol, right[0], max(type_.inner.size, 1))
            ]
        return [self._operate_scalar(symbol, _promote(left[0]), _promote(right[0]))]

    def _operate_lane(self, symbol: str, vector_type: Type, left: Value, right: Value) -> Value:
        """In a vector, true is -1, and shift counts are taken modulo the narrow type's width."""
        is_test = symbol in (*COMPARISONS, "&&", "||")
        if symbol in ("<<", ">>"):
            count_mask = values.make_constant(INT, 8 * left.type.size - 1)
            right = values.apply_binary("&", values.convert_value(right, INT), count_mask)
        elif symbol in ("&&", "||"):
            symbol, left, right = symbol[0], values.test_nonzero(left), values.test_nonzero(right)
        result = self._operate_scalar(symbol, _promote(left), _promote(right))
        result = values.apply_unary("-", result) if is_test else result
        return values.convert_value(result, get_held_type(vector_type.inner))

    def _operate_scalar(self, symbol: str, left: Value, right: Value) -> Value:
        if symbol in ("/", "%") and right.type.kind == "int" and self.writer.masks:
            is_safe = right.constant not in (None, 0, -1) or (left.is_uniform and right.is_uniform)
            if not is_safe:  # A division can trap in an inactive lane.
                one = values.make_constant(right.type, 1)
                right = values.blend_lanes(self.writer.masks[-1], right, one.vector)
        if symbol == "%" and right.constant is None and not (left.is_uniform and right.is_uniform):
            left, right = self.writer.hold_value(left), self.writer.hold_value(right)
            multiple = values.apply_binary("*", values.apply_binary("/", left, right), right)
            return values.apply_binary("-", left, multiple)
        return values.apply_binary(symbol, left, right)

    def _get_root_address(self, root: Node) -> tuple[Value, str]:
        """The address and the address space of a variable or a `deref`."""
        if root.op == "deref":
            if "volatile" in root.qualifiers:
                raise UnsupportedError("a `volatile` access")
            address = self.writer.hold_value(self.evaluate_scalar(root.args[0]))
            if address.base is None and root.args[0].type.space == "private":
                raise UnsupportedError("a private pointer that leads to no variable")
            return address, root.args[0].type.space
        if root.op != "variable":
            raise UnsupportedError("the address of a temporary value")
        if root.name in self._variables:
            return self._variables[root.name].address, "private"
        space = "constant" if root.name in self.module.variables else "private"
        pointer = Node("address", make_pointer(root.type, space, ADDRESS.size), (root,))
        return values.make_uniform(builder.make_cast(pointer, ADDRESS)), space

    def _get_slots_in_root(self, node: Node) -> list[Slot]:
        """The scalars of a member or a swizzle, with their offsets in its root."""
        if node.op == "member":
            start = sum(int(part.number) for part in _iterate_selections(node))
            return [(start + offset, scalar) for offset, scalar in values.get_slots(node.type)]
        if node.op not in ("swizzle", "lane"):
            return values.get_slots(node.type)
        slots = self._get_slots_in_root(node.args[0])
        lanes = node.lanes or [self.evaluate_scalar(index).constant for index in node.args[1:]]
        if not lanes or any(lane is None or not 0 <= lane < len(slots) for lane in lanes):
            raise UnsupportedError("a vector that is indexed by a variable")
        return [slots[lane or 0] for lane in lanes]

    def _locate(self, node: Node) -> _Object:
        return _Object(*self._get_root_address(node.root()), self._get_slots_in_root(node))

    def _update(self, target: Node, symbol: str, operand: Parts) -> tuple[Parts, Parts]:
        """Assign, or apply an operator in place. Returns the old value, if read, and the new."""
        hold, location, type_ = self.writer.hold_value, self._locate(target), target.type
        old = new = operand
        if symbol:
            left = old = list(map(hold, self.load_slots(*location)))
            if type_.kind not in ("vector", "pointer") and symbol not in ("<<", ">>"):
                left = [values.convert_value(old[0], operand[0].type)]
            new = self._operate(symbol, type_, left, operand)
            new = new if type_.kind == "vector" else [_cast_scalar(new[0], type_)]
        new = list(map(hold, new))
        self.store_slots(*location, new)
        return old, new


def _iterate_selections(node: Node) -> list[Node]:
    return [node, *_iterate_selections(node.args[0])] if node.op == "member" else []


def _may_assign(node: Node) -> bool:
    return bool(node.args) and any(part.op in ("assign", "step", "call") for part in node.walk())


def _is_literal(node: Node) -> bool:
    return all(part.op in _LITERAL_OPS for part in node.walk())


def _cast_scalar(value: Value, type_: Type) -> Value:
    if type_.kind == "bool":
        return values.test_nonzero(value)
    return values.convert_value(value, get_held_type(type_))


def _promote(value: Value) -> Value:
    return values.convert_value(value, INT) if value.type.size < INT.size else value
