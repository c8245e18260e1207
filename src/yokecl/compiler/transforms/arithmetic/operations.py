"""Rewrites contractions, conversions, divisions and formula built-ins as defined operations."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Module, Node
from yokecl.compiler.ir.types import FLOAT, LONG
from yokecl.compiler.ir.visitor import fold_tree, get_constant, has_side_effects
from yokecl.compiler.results import ArithmeticTarget

_MAX_FMA_DEPTH = 32
"""A longer sum continues in a temporary variable, because clang allows 256 nested brackets."""
_CONVERSION = re.compile(r"convert_[a-z]+\d*(?:_sat)?(_rt.)?")
_STATEMENT_POSITIONS = {"block": slice(None), "if": slice(1, 3), "loop": slice(1, 2)}
_ANGLE_FACTORS = {"degrees": 180 / math.pi, "radians": math.pi / 180}


class _Result(NamedTuple):
    node: Node
    temporaries: tuple[Node, ...]
    """The declarations that must precede the enclosing statement."""
    has_effects: bool


def rewrite_operations(
    module: Module, target: ArithmeticTarget, allows_contraction: bool
) -> Module:
    """A sum with a product as an operand becomes an `fma` if the source and `target` allow it."""
    rewriter, functions = _Rewriter(target, allows_contraction), {}
    for name, function in module.functions.items():
        body = _declare_temporaries(fold_tree(function.body, rewriter.visit_node))
        functions[name] = function._replace(body=body)
    return module._replace(functions=functions)


def _declare_temporaries(result: _Result) -> Node:
    if not result.temporaries:
        return result.node
    return builder.make_block(*result.temporaries, result.node)


class _Rewriter:
    def __init__(self, target: ArithmeticTarget, allows_contraction: bool) -> None:
        self._target, self._contracts = target, target.has_fma and allows_contraction
        self._temporaries: list[Node] = []
        self._assignments: list[Node] = []
        """To the temporaries of the current node, in order of evaluation."""
        self._fma_depths: dict[Node, int] = {}
        self._sequences: set[Node] = set()
        """The comma expressions that this pass has made."""

    def visit_node(self, node: Node, results: list[_Result]) -> _Result:
        statements = range(len(results))[_STATEMENT_POSITIONS.get(node.op, slice(0))]
        self._temporaries, self._assignments, operands = [], [], []
        for index, result in enumerate(results):
            operands.append(_declare_temporaries(result) if index in statements else result.node)
            self._temporaries += () if index in statements else result.temporaries
        has_effects = (
            node.op in ("assign", "step", "call")
            or node.name.startswith("atom")
            or any(result.has_effects for result in results)
        )
        if node.op == "binary" and operands[0] in self._sequences:  # Keeps a long sum flat.
            assignments, operands[0] = operands[0].args
            self._assignments.append(assignments)
        node = self._rewrite_node(node.replace_args(*operands), has_effects)
        if self._assignments:
            node = builder.make_sequence(*self._assignments, node)
            self._sequences.add(node)
        return _Result(node, tuple(self._temporaries), has_effects)

    def _evaluate_once(self, value: Node) -> Node:
        if value.op in ("variable", "number") and "volatile" not in value.qualifiers:
            return value
        variable = builder.make_variable("operand", value.type)
        self._temporaries.append(builder.make_declaration(variable))
        self._assignments.append(builder.make_assignment(variable, value))
        return variable

    def _rewrite_node(self, node: Node, has_effects: bool = False) -> Node:
        match node.op:
            case "binary" if self._is_contractible(node):
                return self._contract_sum(node, has_effects)
            case "binary" if node.name in ("+", "-") and node.args[0] in self._fma_depths:
                self._fma_depths[node] = self._fma_depths[node.args[0]]
            case "binary" if _is_unsafe_division(node):
                return replace(node, op="builtin")
            case "cast" if _is_float_to_integer(node):
                return _make_saturating(node)
            case "assign" if node.name and node.type.kind != "pointer":
                return self._expand_compound(node)
            case "builtin":
                return self._expand_builtin(node)
        return node

    def _is_contractible(self, node: Node) -> bool:
        is_sum = node.name in ("+", "-") and node.type.scalar.kind == "float"
        is_supported = self._contracts and node.type.scalar.size >= FLOAT.size
        return is_sum and is_supported and any(map(_get_factors, node.args))

    def _contract_sum(self, node: Node, has_effects: bool) -> Node:
        """As clang does, this fuses the left operand if both are products."""
        (left, right), is_difference = node.args, node.name == "-"
        depth = max(self._fma_depths.get(operand, 0) for operand in node.args) + 1
        if factors := _get_factors(left):
            operands = (*factors, _negate(right) if is_difference else right)
        else:
            first, second = _get_factors(right)
            if has_effects or depth > _MAX_FMA_DEPTH:  # The left operand is still evaluated first.
                left, depth = self._evaluate_once(left), 1
            operands = (_negate(first) if is_difference else first, second, left)
        operands = tuple(builder.make_cast(operand, node.type) for operand in operands)
        call = replace(node, op="builtin", name="fma", args=operands)
        self._fma_depths[call] = depth
        return call

    def _expand_compound(self, node: Node) -> Node:
        """`x op= y` becomes `x = (T)(x op y)`, if a rule applies to the operation or the cast."""
        target, value = node.args
        type_ = target.type if target.type.kind == "vector" else value.type
        operation = Node("binary", type_, (target, value), node.name, line=node.line)
        is_converted = _is_float_to_integer(Node("cast", target.type, (operation,)))
        if not (is_converted or self._is_contractible(operation) or _is_unsafe_division(operation)):
            return node
        target = self._stabilize_object(target)
        operands = (builder.make_cast(operand, type_) for operand in (target, value))
        result = self._rewrite_node(operation.replace_args(*operands))
        result = self._rewrite_node(builder.make_cast(result, target.type))
        return replace(node, args=(target, result), name="")

    def _stabilize_object(self, target: Node) -> Node:
        """The same object, in a form that may be evaluated twice."""
        if target.op == "variable":
            return target
        is_selection = target.op in ("member", "swizzle", "lane")
        whole = [self._stabilize_object(target.args[0])] if is_selection else []
        indices = [
            self._evaluate_once(index) if has_side_effects(index) else index
            for index in target.args[len(whole) :]
        ]
        return target.replace_args(*whole, *indices)

    def _expand_builtin(self, node: Node) -> Node:
        name, type_ = node.name, node.type
        if (conversion := _CONVERSION.fullmatch(name)) and _is_float_to_integer(node):
            return _make_saturating(node, conversion[1] or "")
        if name in ("mul24", "mad24", "mad"):
            product = self._apply("*", *node.args[:2])
            return product if name == "mul24" else self._apply("+", product, node.args[2])
        if type_.scalar.kind != "float":
            return node
        if name in _ANGLE_FACTORS:
            factor = builder.make_number(type_, _ANGLE_FACTORS[name])
            return self._apply("*", node.args[0], factor)
        if name == "rsqrt" and self._target.is_cpu:
            # This is no slower, and Intel's own result depends on the local size.
            root = builder.make_builtin("sqrt", type_, *node.args)
            return self._apply("/", builder.make_number(type_, 1.0), root)
        if name == "clamp":
            value, low, high = (builder.make_cast(operand, type_) for operand in node.args)
            return _make_clamp(value, low, high)
        expand: Callable[..., Node] | None = getattr(self, f"_expand_{name}_call", None)
        if expand is None:
            return node
        operands = map(self._evaluate_once, node.args)
        return expand(*(x if name == "dot" else builder.make_cast(x, type_) for x in operands))

    def _apply(self, operator: str, left: Node, right: Node) -> Node:
        return self._rewrite_node(builder.make_binary(operator, left, right))

    def _expand_dot_call(self, left: Node, right: Node) -> Node:
        total, *products = map(self._apply, "****", _split_lanes(left), _split_lanes(right))
        for product in products:
            total = self._apply("+", total, product)
        return total

    def _expand_cross_call(self, left: Node, right: Node) -> Node:
        a, b = _split_lanes(left), _split_lanes(right)
        lanes = [
            self._apply("-", self._apply("*", a[i], b[j]), self._apply("*", a[j], b[i]))
            for i, j in ((1, 2), (2, 0), (0, 1))
        ]
        zero = builder.make_number(left.type.inner, 0.0)
        return builder.make_vector_literal([*lanes, zero][: len(a)])

    def _expand_mix_call(self, start: Node, stop: Node, weight: Node) -> Node:
        return self._apply("+", start, self._apply("*", self._apply("-", stop, start), weight))

    def _expand_step_call(self, edge: Node, value: Node) -> Node:
        zero, one = (builder.make_number(value.type, number) for number in (0.0, 1.0))
        return builder.make_choice(builder.make_binary("<", value, edge), zero, one)

    def _expand_smoothstep_call(self, low: Node, high: Node, value: Node) -> Node:
        zero, one, two, three = (builder.make_number(value.type, float(n)) for n in range(4))
        ratio = self._apply("/", self._apply("-", value, low), self._apply("-", high, low))
        t = self._evaluate_once(_make_clamp(ratio, zero, one))
        slope = self._apply("-", three, self._apply("*", two, t))
        return self._apply("*", self._apply("*", t, t), slope)


def _split_lanes(value: Node) -> list[Node]:
    return [builder.make_swizzle(value, lane) for lane in range(value.type.count)] or [value]


def _make_clamp(value: Node, low: Node, high: Node) -> Node:
    bounded = builder.make_builtin("fmax", value.type, value, low)
    return builder.make_builtin("fmin", value.type, bounded, high)


def _negate(value: Node) -> Node:
    if value.op == "number":
        return replace(value, number=-float(value.number))
    return builder.make_unary("-", value)


def _is_literal(node: Node) -> bool:
    while node.op in ("cast", "unary", "binary") and all(map(_is_literal, node.args[1:])):
        node = node.args[0]
    return node.op == "number"


def _get_factors(node: Node) -> tuple[Node, ...]:
    """The two factors of `a * b` or `-(a * b)`. A product of literals is a constant: none."""
    if node.op == "unary" and node.name == "-":
        factors = _get_factors(node.args[0])
        return factors and (_negate(factors[0]), factors[1])
    return node.args if (node.op, node.name) == ("binary", "*") and not _is_literal(node) else ()


def _is_unsafe_division(node: Node) -> bool:
    if node.name not in ("/", "%") or node.type.scalar.kind != "int":
        return False
    divisor = node.args[1]
    if divisor.op == "cast" and divisor.type.kind == "vector":
        divisor = divisor.args[0]
    return get_constant(divisor) in (None, 0, -1)


def _is_float_to_integer(node: Node) -> bool:
    is_standard = node.type.scalar.kind == "int" and node.type.scalar.size <= LONG.size
    return is_standard and node.args[0].type.scalar.kind == "float"


def _make_saturating(node: Node, rounding: str = "") -> Node:
    type_ = node.type if node.args[0].type.kind == "vector" else node.type.scalar
    call = replace(node, op="builtin", type=type_, name=f"convert_{type_.spelling}_sat{rounding}")
    return builder.make_cast(call, node.type)
