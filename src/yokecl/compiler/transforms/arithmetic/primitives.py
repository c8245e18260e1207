"""Defines integer division, saturating conversion, minimum and maximum, for any lane count.

Each becomes a call of a small function of comparisons and selections, which drivers inline.
"""

import re
from collections.abc import Callable, Hashable

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Function, Module, Node
from yokecl.compiler.ir.types import (
    CHAR,
    FLOAT,
    INT,
    LONG,
    Type,
    make_integer,
    make_vector,
    replace_scalar,
)
from yokecl.compiler.ir.visitor import rewrite_module
from yokecl.compiler.results import ArithmeticTarget
from yokecl.compiler.transforms.vectorize import LANES

_DOUBLE = Type("float", 8, 8)
_ABOVE_ONE = 0x3FF0_0000_0000_1000
"""The bits of 1 + 2^-40, which `-cl-single-precision-constant` would round in a literal."""
_SATURATING = re.compile(r"convert_[a-z]+\d*_sat(?:_(rt.))?")
_TRIGONOMETRIC = re.compile(r"(?:half_)?(?:sin|cos|tan)|sincos")
_REDUCTION_LIMITS = {2: (125.0, 39000.0), 4: (125.0, 39000.0), 8: (15.0, 1e14)}
"""By the size of a lane, the magnitudes at which SLEEF changes its argument reduction."""
_ROUNDING_FUNCTIONS = {"rte": "rint", "rtn": "floor", "rtp": "ceil"}
_SIGNIFICAND_BYTES = {4: 3, 8: 6}
"""By the size of a floating-point type, the largest size of an integer that it always holds."""

type _Definition = Callable[..., list[Node]]
"""From a call and its parameters to a function's statements. The last is the result."""


def lower_primitives(module: Module, target: ArithmeticTarget) -> Module:
    """Replace each primitive by a call of a function that the result includes."""
    names: dict[Hashable, str] = {}
    functions: dict[str, Function] = {}

    def call_function(prefix: str, call: Node, define: _Definition, *operands: Node) -> Node:
        key = (prefix, call.type, *(operand.type for operand in operands))
        if key not in names:
            names[key] = builder.make_name(prefix)
            parameters = [builder.make_variable("x", operand.type) for operand in operands]
            *statements, result = define(call, *parameters)
            body = builder.make_block(*statements, Node("return", args=(result,)))
            declarations = tuple(map(builder.make_declaration, parameters))
            functions[names[key]] = Function(declarations, body, call.type)
        return builder.make_call(names[key], call.type, *operands)

    def lower(node: Node) -> Node:
        if node.op != "builtin" or not node.args:
            return node
        name, source = node.name, node.args[0].type
        if name in ("/", "%"):
            is_emulated = target.is_cpu and target.has_double and source.count >= 8
            define = _define_double_division if is_emulated else _define_division
            operands = (builder.make_cast(operand, node.type) for operand in node.args)
            return call_function("divide" if name == "/" else "modulo", node, define, *operands)
        if source.scalar.kind != "float":
            return node
        if name in ("min", "max", "fmin", "fmax") and not target.is_relaxed:
            operands = (builder.make_cast(operand, node.type) for operand in node.args)
            if name.startswith("f") and _is_nonzero_literal(node.args[1]):
                if not target.is_cpu:
                    return node
                return call_function(f"{name}_limit", node, _define_limit, *operands)
            return call_function(name, node, _define_extreme, *operands)
        is_strip = source.count == LANES and node.args[-1].type.space in ("", "private")
        if target.couples_lanes and is_strip and _TRIGONOMETRIC.fullmatch(name):
            return call_function(name, node, _define_trigonometric, *node.args)
        conversion = _SATURATING.fullmatch(name)
        # A GPU has an instruction for this. Intel's CPU runtime takes 5 times as long as a cast.
        is_native = not target.is_cpu and max(source.scalar.size, node.type.scalar.size) <= INT.size
        if conversion is None or is_native:
            return node
        value = node.args[0]
        if source.scalar.size < FLOAT.size:
            value = builder.make_cast(value, replace_scalar(source, FLOAT))
        if rounding := _ROUNDING_FUNCTIONS.get(conversion[1]):
            value = builder.make_builtin(rounding, value.type, value)
        return call_function("saturate", node, _define_saturation, value)

    module = rewrite_module(module, lower)
    return module._replace(functions={**module.functions, **functions})


def _convert_lanes(value: Node, scalar: Type) -> Node:
    return builder.make_cast(value, replace_scalar(value.type, scalar))


def _select(test: Node, then: Node, otherwise: Node) -> Node:
    if test.type.kind == "vector":
        test = _convert_lanes(test, make_integer(then.type.inner.size, signed=True))
    return builder.make_choice(test, then, otherwise)


def _is_nonzero_literal(node: Node) -> bool:
    while node.op == "cast" and node.type.scalar.size >= node.args[0].type.scalar.size:
        node = node.args[0]
    return node.op == "number" and abs(node.number) > 0


def _define_limit(call: Node, x: Node, y: Node) -> list[Node]:
    """`fmin` or `fmax` in one instruction, for a `y` that is neither zero nor NaN."""
    return [_select(builder.make_binary("<" if call.name == "fmin" else ">", x, y), x, y)]


def _define_extreme(call: Node, x: Node, y: Node) -> list[Node]:
    """The specification's formulas, which also decide between zeros of opposite signs."""
    first, second = (y, x) if call.name.endswith("min") else (x, y)
    if not call.name.startswith("f"):
        return [_select(builder.make_binary("<", first, second), y, x)]
    # In this form, a `y` that is a constant leaves one comparison.
    ordered = _select(builder.make_binary(">=", first, second), x, y)
    return [_select(builder.make_binary("!=", y, y), x, ordered)]


def _define_saturation(call: Node, x: Node) -> list[Node]:
    """No value that is out of range reaches the cast, whose result LLVM would treat as poison."""
    integer = call.type.scalar
    low, high = integer.limits
    zero, minimum = (builder.make_number(x.type, float(n)) for n in (0, low))
    is_exact = integer.size <= _SIGNIFICAND_BYTES[x.type.scalar.size]
    limit = builder.make_number(x.type, float(high if is_exact else high + 1))
    if integer.signed:  # A NaN passes this selection, and becomes the minimum in the other.
        bounded = _select(builder.make_binary("<", x, minimum), minimum, x)
    else:
        bounded = _select(builder.make_binary(">", x, minimum), x, minimum)
    statements = [builder.make_assignment(x, bounded)]
    is_below = builder.make_binary("<", x, limit)
    if not is_exact:
        converted = builder.make_cast(_select(is_below, x, zero), call.type)
        maximum = builder.make_number(call.type, high)
        return [*statements, _select(builder.make_binary(">=", x, limit), maximum, converted)]
    if integer.signed:
        is_number = builder.make_binary("==", x, x)
        statements.append(builder.make_assignment(x, _select(is_number, x, zero)))
    value = _select(is_below, x, limit)
    value = _convert_lanes(value, INT) if integer.size < INT.size else value
    return [*statements, builder.make_cast(value, call.type)]


def _define_trigonometric(call: Node, x: Node, *pointers: Node) -> list[Node]:
    """One call for each range of magnitudes that occurs, with no lane from another range."""
    magnitude = builder.make_builtin("fabs", x.type, x)
    limits = [builder.make_number(x.type, n) for n in _REDUCTION_LIMITS[x.type.inner.size]]
    first, second = (builder.make_binary("<", magnitude, limit) for limit in limits)
    ranges, in_range = (builder.make_variable(name, first.type) for name in ("ranges", "in_range"))
    index, result = builder.make_variable("index", INT), builder.make_variable("result", x.type)
    zero = builder.make_number(x.type, 0.0)
    part, *outputs = (builder.make_variable("part", x.type) for _ in (x, *pointers))
    operands = [_select(in_range, x, zero)]
    operands += [Node("address", p.type, (o,)) for p, o in zip(pointers, outputs, strict=True)]
    targets = (result, *map(builder.make_deref, pointers))
    evaluate = builder.make_block(
        *map(builder.make_declaration, outputs),
        builder.make_declaration(part, call.replace_args(*operands)),
        *(
            builder.make_assignment(target, _select(in_range, value, target))
            for target, value in zip(targets, (part, *outputs), strict=True)
        ),
    )
    # PoCL's `any` tests the lanes one by one.
    packed = builder.make_reinterpret(_convert_lanes(in_range, CHAR), make_vector(LONG, 2))
    halves = (builder.make_swizzle(packed, half) for half in range(2))
    is_index = builder.make_binary("==", ranges, builder.make_cast(index, ranges.type))
    body = builder.make_block(
        builder.make_declaration(in_range, is_index),
        builder.make_if(builder.make_binary("|", *halves), evaluate),
    )
    start, stop = builder.make_number(INT, -len(limits)), builder.make_number(INT, 1)
    return [
        builder.make_declaration(ranges, builder.make_binary("+", first, second)),
        builder.make_declaration(result, zero),
        builder.make_counted_loop(index, start, stop, body, unroll=1),
        result,
    ]


def _divide_in_double(symbol: str, x: Node, y: Node) -> Node:
    """CPUs have no vector integer division, and a `double` quotient truncates to the same."""
    if x.type.scalar.size > INT.size:
        return builder.make_binary(symbol, x, y)
    ratio = builder.make_binary("/", _convert_lanes(x, _DOUBLE), _convert_lanes(y, _DOUBLE))
    # Relaxed math may leave an exact quotient an ulp short, which the factor makes up for.
    factor = builder.make_reinterpret(builder.make_number(LONG, _ABOVE_ONE), _DOUBLE)
    ratio = builder.make_binary("*", ratio, builder.make_cast(factor, ratio.type))
    quotient = builder.make_cast(ratio, x.type)
    if symbol == "/":
        return quotient
    return builder.make_binary("-", x, builder.make_binary("*", quotient, y))


def _define_double_division(call: Node, x: Node, y: Node) -> list[Node]:
    return _define_division(call, x, y, _divide_in_double)


def _define_division(
    call: Node, x: Node, y: Node, divide: Callable[[str, Node, Node], Node] = builder.make_binary
) -> list[Node]:
    """For `y` of 0 or -1, the quotient is the wrapping product `x * y` and the remainder is 0."""
    is_signed, unsigned = x.type.scalar.signed, make_integer(x.type.scalar.size, signed=False)
    unsigned_y = _convert_lanes(y, unsigned)
    shifted = builder.make_binary("+", unsigned_y, int(is_signed))
    is_special = builder.make_binary("<=", shifted, int(is_signed))
    divisor = builder.make_variable("divisor", y.type)
    safe = builder.make_declaration(divisor, _select(is_special, builder.make_number(y.type, 1), y))
    result = divide(call.name, x, divisor)
    if call.name == "%":
        return [safe, result]
    masked = builder.make_binary("&", _convert_lanes(x, unsigned), unsigned_y)
    product = builder.make_binary("-", builder.make_number(masked.type, 0), masked)
    return [safe, _select(is_special, builder.make_cast(product, x.type), result)]
