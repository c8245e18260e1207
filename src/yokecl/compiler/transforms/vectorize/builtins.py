"""Vectorizes calls of OpenCL C's built-in functions."""

import re
from collections.abc import Callable, Sequence

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Node, UnsupportedError
from yokecl.compiler.ir.types import INT, Type, make_pointer
from yokecl.compiler.transforms.vectorize import values
from yokecl.compiler.transforms.vectorize.memory import Memory
from yokecl.compiler.transforms.vectorize.values import (
    ADDRESS,
    LANES,
    Parts,
    Slot,
    Value,
    get_held_type,
    widen_type,
)
from yokecl.compiler.transforms.vectorize.writer import Writer

_EXACT = re.compile(
    r"f?min|f?max|clamp|f?abs|sqrt|floor|ceil|trunc|rint|round|fma|copysign|bitselect|abs_diff"
    r"|(?:add|sub)_sat|r?hadd|mul_hi|rotate|popcount|clz|sign"
)
"""Lane by lane, and with the same bits for any lane count."""
_APPROXIMATE = re.compile(
    r"(?:native_|half_)?(?:a?(?:sin|cos|tan)(?:h|pi)?|atan2(?:pi)?|exp(?:2|10|m1)?|log(?:2|10|1p)?"
    r"|pow[nr]?|r?sqrt|cbrt|hypot|erfc?|[tl]gamma|rootn|recip|divide|fdim|fmod|ldexp"
    r"|sincos|fract|modf|frexp)"
)
"""Lane by lane, but the scalar overload may round differently, so it is never called."""
_CONVERSION = re.compile(r"convert_[a-z]+\d*(\w*)")
_VECTOR_ACCESS = re.compile(r"v(load|store)(\d+)")
_WITHOUT_EFFECT = re.compile(r"prefetch|(?:read_|write_)?mem_fence")
_COLLECTIVE = re.compile(r"group|barrier|printf|ballot|clock|image")


class BuiltinVectorizer:
    """`load` and `store` reach private variables as well as `memory`."""

    def __init__(
        self,
        writer: Writer,
        memory: Memory,
        load: Callable[[Value, str, Sequence[Slot]], Parts],
        store: Callable[[Value, str, Sequence[Slot], Parts], None],
    ) -> None:
        self._writer, self._memory, self._load, self._store = writer, memory, load, store

    def call_builtin(self, node: Node, arguments: list[Parts]) -> Parts:
        name = node.name
        if access := _VECTOR_ACCESS.fullmatch(name):
            return self._access_vector(node, arguments, int(access[2]))
        if _WITHOUT_EFFECT.fullmatch(name):
            return []
        if _COLLECTIVE.search(name):
            raise UnsupportedError(f"a call of `{name}`")
        if name.startswith("atom") or node.type.kind == "void":
            return self.call_serially(node, arguments)
        type_, count = get_held_type(node.type.scalar), node.type.count or 1
        if name == "select" and count > 1:
            return self.select_lanes(*arguments)
        if _APPROXIMATE.fullmatch(name) and not _EXACT.fullmatch(name):
            return self._call_approximate(node, arguments)
        columns = list(zip(*(parts * (count // len(parts)) for parts in arguments), strict=False))
        if conversion := _CONVERSION.fullmatch(name):
            return [_convert(value, type_, conversion[1]) for (value,) in columns]
        if name in ("/", "%"):
            return [_divide(name, *column) for column in columns]
        if name == "select":
            ((other, chosen, test),) = columns
            return [_select(values.test_nonzero(test), chosen, other)]
        if name in ("isnan", "isinf", "isfinite", "signbit"):
            tests = [values.test_nonzero(_classify(name, value)) for (value,) in columns]
            signed = [values.apply_unary("-", test) for test in tests] if count > 1 else tests
            return [values.convert_value(test, type_) for test in signed]
        if _EXACT.fullmatch(name):
            return [values.apply_function(name, type_, column) for column in columns]
        return self.call_serially(node, arguments)

    def select_lanes(self, others: Parts, chosen: Parts, tests: Parts) -> Parts:
        """`select` on vectors of the source, which tests the top bit of each lane."""
        signed = [values.convert_value(t, _make_signed(t.type)) for t in tests]
        negative = [values.apply_binary("<", t, values.make_constant(t.type, 0)) for t in signed]
        return list(map(_select, negative, chosen, others))

    def call_serially(self, node: Node, arguments: list[Parts]) -> Parts:
        """Call a function once for each active lane, with scalars."""
        writer = self._writer
        if any(part.base is not None for parts in arguments for part in parts):
            raise UnsupportedError(f"a call of `{node.name}` on private memory")

        def make_call(lane: int | Node) -> Node:
            operands = (
                builder.make_cast(
                    builder.make_vector_literal([values.get_lane(part, lane) for part in parts]),
                    operand.type,
                )
                for operand, parts in zip(node.args, arguments, strict=True)
            )
            return node.replace_args(*operands)

        def split_result(result: Node) -> list[Node]:
            lanes = range(node.type.count)
            return [builder.make_swizzle(result, n) for n in lanes] or [
                builder.make_cast(result, types[0])
            ]

        types = values.get_held_types(node.type)
        is_pure = node.op == "builtin" and all(arg.type.kind != "pointer" for arg in node.args)
        is_uniform = all(part.is_uniform for parts in arguments for part in parts)
        if writer.is_scalar or (is_pure and is_uniform):
            if not types:
                writer.emit(make_call(0))
                return []
            return list(map(values.make_uniform, split_result(writer.evaluate_once(make_call(0)))))
        results = [
            values.make_varying(writer.declare_variable("result", widen_type(t))) for t in types
        ]

        def call_lane(lane: int | Node) -> Node:
            if not results:
                return make_call(lane)
            result = builder.make_variable("lane_result", node.type)
            targets = (values.get_lane(vector, lane) for vector in results)
            stores = map(builder.make_assignment, targets, split_result(result))
            return builder.make_block(builder.make_declaration(result, make_call(lane)), *stores)

        writer.emit_for_active_lanes(call_lane, unroll=node.op == "call")
        return results

    def _access_vector(self, node: Node, arguments: list[Parts], count: int) -> Parts:
        *stored, (index,), (start,) = arguments
        element, space = node.args[-1].type.inner, node.args[-1].type.space
        slots = [(lane * element.size, element) for lane in range(count)]
        address = self._memory.advance_pointer(start, "+", index, count * element.size)
        if not stored:
            return self._load(address, space, slots)
        self._store(address, space, slots, stored[0])
        return []

    def _call_approximate(self, node: Node, arguments: list[Parts]) -> Parts:
        writer, count = self._writer, node.type.count or 1
        pointer_type = node.args[-1].type
        address = arguments.pop()[0] if pointer_type.kind == "pointer" else None
        results, second_results = [], []
        for column in zip(*(parts * (count // len(parts)) for parts in arguments), strict=True):
            operands, outputs = [value.vector for value in column], []
            if address is not None:
                second_type = widen_type(get_held_type(pointer_type.inner.scalar))
                outputs.append(writer.declare_variable("second", second_type))
                pointer = make_pointer(second_type, "private", ADDRESS.size)
                operands.append(Node("address", pointer, (outputs[0],)))
            call = builder.make_builtin(
                node.name, widen_type(get_held_type(node.type.scalar)), *operands
            )
            is_uniform = all(value.is_uniform for value in column)
            first, *rest = (
                values.make_uniform(builder.make_swizzle(vector, 0))
                if is_uniform
                else values.make_varying(vector)
                for vector in (writer.evaluate_once(call), *outputs)
            )
            results.append(first)
            second_results += rest
        if address is not None:
            slots = values.get_slots(pointer_type.inner)
            self._store(address, pointer_type.space, slots, second_results)
        return results


def _make_signed(type_: Type) -> Type:
    return Type("int", type_.size, type_.size, signed=True)


def _select(test: Value, chosen: Value, other: Value) -> Value:
    if test.is_uniform and chosen.is_uniform and other.is_uniform:
        return values.make_uniform(builder.make_choice(test.scalar, chosen.scalar, other.scalar))
    return values.blend_lanes(values.make_mask(test), chosen, other.vector)


def _divide(symbol: str, left: Value, right: Value) -> Value:
    """The primitive that never traps, unless the divisor has turned out to be a safe constant."""
    if left.type.size < INT.size:
        promoted = (values.convert_value(value, INT) for value in (left, right))
        return values.convert_value(_divide(symbol, *promoted), left.type)
    if right.constant in (None, 0, -1):
        return values.apply_function(symbol, left.type, [left, right])
    return values.apply_binary(symbol, left, right)


def _classify(name: str, value: Value) -> Value:
    """A relational function, whose result is as wide as its argument only for vectors."""
    return values.apply_function(
        name, INT if value.is_uniform else _make_signed(value.type), [value]
    )


def _convert(value: Value, type_: Type, mode: str) -> Value:
    if not mode:
        return values.convert_value(value, type_)
    name = f"convert_{type_.spelling}"
    return values.apply_function(name + mode, type_, [value], f"{name}{LANES}{mode}")
