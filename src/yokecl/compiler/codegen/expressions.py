"""Prints expressions, with only the parentheses that precedence needs."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from yokecl.compiler.codegen.declarations import TypePrinter
from yokecl.compiler.codegen.enumerations import print_enumerators, print_sampler
from yokecl.compiler.ir.nodes import Node, UnsupportedError
from yokecl.compiler.ir.types import Type, make_pointer
from yokecl.compiler.ir.visitor import fold_tree, get_constant

_COMMA, _ASSIGNMENT, _CONDITIONAL, _UNARY, _POSTFIX = 0, 1, 2, 13, 14
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {
    operator: level for level, operators in enumerate(_LEVELS, 3) for operator in operators.split()
}
_RETURNS_SIZE_T = re.compile(r"get_(?:global|local|group|num_groups|enqueued_local)\w*")
_C11_ATOMIC = re.compile(r"atomic_(?:fetch|load|store|init|exchange|compare_exchange|flag)\w*")


class Text(NamedTuple):
    """A printed expression."""

    code: str
    precedence: int = _POSTFIX
    initializer: str = ""
    """Its form inside a declaration or another list, if that differs."""
    subscript: str = ""
    """For `pointer + index`, the object that it points to."""

    def enclose(self, precedence: int = _ASSIGNMENT) -> str:
        """The code as an operand that must bind at least this tightly."""
        return self.code if self.precedence >= precedence else f"({self.code})"

    def as_initializer(self) -> str:
        return self.initializer or self.enclose()


class ExpressionPrinter:
    """`get_variable` and `get_function` give the identifier for an IR name."""

    def __init__(
        self,
        types: TypePrinter,
        get_variable: Callable[[str], str],
        get_function: Callable[[str], str],
        spaces: dict[str, str],
    ) -> None:
        self._types, self._get_variable, self._get_function = types, get_variable, get_function
        self._spaces = spaces
        """By name, the address space of each variable that is not private."""

    def print_expression(self, node: Node) -> Text:
        return fold_tree(node, self._print_node)

    def _print_node(self, node: Node, operands: list[Text]) -> Text:
        handler: Callable[..., Text] | None = getattr(self, f"_print_{node.op}", None)
        if handler is None:
            reason = node.name if node.op == "unknown" else "a statement inside an expression"
            raise UnsupportedError(reason, node)
        try:
            return handler(node, *operands)
        except UnsupportedError as error:
            error.node = error.node or node
            raise

    def _convert(self, type_: Type, operand: Text, *qualifiers: str) -> Text:
        name = self._types.print_type(type_, *qualifiers)
        # `(float4)(a, b)` and the start of `(float4)(*p).x` would parse as vector literals.
        is_ambiguous = type_.kind == "vector" and operand.code.startswith("(")
        needs_parentheses = is_ambiguous or operand.precedence < _UNARY
        code = f"({operand.enclose()})" if needs_parentheses else operand.code
        return Text(f"({name}){code}", _UNARY)

    def _print_variable(self, node: Node) -> Text:
        return Text(self._get_variable(node.name))

    def _print_string(self, node: Node) -> Text:
        return Text(node.name.replace("??", "?\\?"))

    def _print_number(self, node: Node) -> Text:
        type_, value = node.type, node.number
        name = self._types.print_type(type_)
        if type_.kind == "float":
            if not math.isfinite(value):
                code = "NAN" if math.isnan(value) else "-" * (value < 0) + "INFINITY"
                return Text(f"({name}){code}", _UNARY)
            code = repr(float(value)) if type_.size == 8 else _print_float(value)
            if type_.size == 2:
                return Text(f"(half){code}", _UNARY)
        elif type_.size not in (4, 8):
            suffix = "ul" if value >= 1 << 63 else ""
            return Text(f"({name}){int(value)}{suffix}", _UNARY)
        else:
            low, high = type_.limits
            integer = (int(value) - low) % (high - low + 1) + low
            suffix = "u" * (not type_.signed) + "l" * (type_.size == 8)
            # The minimum of a signed type has no literal of that type.
            code = f"({integer + 1}{suffix} - 1)" if integer == low < 0 else f"{integer}{suffix}"
        return Text(code, _UNARY if code.startswith("-") else _POSTFIX)

    def _print_deref(self, node: Node, pointer: Text) -> Text:
        pointer_type = node.args[0].type
        if "unaligned" in node.qualifiers:
            space = pointer_type.space.replace("generic", "")
            wrapper = f"{space} {self._types.print_unaligned(node.type)} *".strip()
            return Text(f"(({wrapper}){pointer.enclose(_UNARY)})->value")
        if "volatile" in node.qualifiers:
            pointer = self._convert(pointer_type, pointer, "volatile")
        elif pointer.subscript:
            return Text(pointer.subscript)
        return Text(f"*{pointer.enclose(_UNARY)}", _UNARY)

    def _print_member(self, node: Node, whole: Text) -> Text:
        found = _find_member(node.args[0].type, int(node.number), node.type)
        if found is None:
            raise UnsupportedError("a member of an unusual struct", node)
        path, declared = found
        member = Text(whole.enclose(_POSTFIX) + path)
        if declared == node.type:
            return member
        # A struct's pointers are declared as `void *`, because it may point to its own type.
        root = node.root()
        if root.op not in ("variable", "deref"):
            return self._convert(node.type, member)
        space = root.args[0].type.space if root.args else self._spaces.get(root.name, "private")
        pointer = make_pointer(node.type, space, node.type.size)
        return Text(f"*({self._types.print_type(pointer)})&{member.code}", _UNARY)

    def _print_swizzle(self, node: Node, vector: Text) -> Text:
        count = node.args[0].type.count
        if not node.lanes:
            raise UnsupportedError("a swizzle that cannot be matched to the source", node)
        if max(node.lanes) >= count:  # Only `.hi` and `.odd` reach the padding of three lanes.
            return Text(f"{vector.enclose(_POSTFIX)}.{'hi' if node.lanes[0] == 2 else 'odd'}")
        return Text(f"{vector.enclose(_POSTFIX)}.s{''.join(f'{lane:x}' for lane in node.lanes)}")

    def _print_lane(self, node: Node, vector: Text, index: Text) -> Text:
        return Text(f"{vector.enclose(_POSTFIX)}[{index.code}]")

    def _print_address(self, node: Node, target: Text) -> Text:
        if node.args[0].type.kind == "array" and node.type.inner != node.args[0].type:
            return Text(target.code, target.precedence)
        return Text(f"&{target.enclose(_UNARY)}", _UNARY)

    def _print_cast(self, node: Node, value: Text) -> Text:
        (operand,), type_ = node.args, node.type
        if type_.kind == "sampler":
            if operand.op != "number":
                raise UnsupportedError("a sampler that is not a constant", node)
            return Text(print_sampler(int(operand.number)), _PRECEDENCE["|"])
        if type_.kind == "other" or operand.type.kind == "array":
            return Text(value.code, value.precedence)
        if type_.kind == "pointer" and _is_null(operand):
            return self._convert(type_, Text("0"))
        if type_.kind == operand.type.kind == "vector":
            # PoCL's `convert_` functions work lane by lane, and leave the rest to a vectorizer.
            name = self._types.print_type(type_)
            return Text(f"__builtin_convertvector({value.enclose()}, {name})")
        return self._convert(type_, value)

    def _print_reinterpret(self, node: Node, value: Text) -> Text:
        name = self._types.print_type(node.type)
        if node.type.scalar.kind not in ("int", "float"):
            return Text(f"__builtin_astype({value.enclose()}, {name})")
        return Text(f"as_{name}({value.enclose()})")

    def _print_unary(self, node: Node, value: Text) -> Text:
        code = value.enclose(_UNARY)
        return Text(f"{node.name}({code})" if code[0] in "+-" else node.name + code, _UNARY)

    def _print_binary(self, node: Node, left: Text, right: Text) -> Text:
        level = _PRECEDENCE[node.name]
        code = f"{left.enclose(level)} {node.name} {right.enclose(level + 1)}"
        if node.name == "+" and node.args[0].type.kind == "pointer":
            return Text(code, level, subscript=f"{left.enclose(_POSTFIX)}[{right.code}]")
        return Text(code, level)

    _print_logical = _print_binary

    def _print_choose(self, node: Node, test: Text, then: Text, otherwise: Text) -> Text:
        parts = test.enclose(_CONDITIONAL + 1), then.enclose(), otherwise.enclose(_CONDITIONAL)
        return Text("{} ? {} : {}".format(*parts), _CONDITIONAL)

    def _print_assign(self, node: Node, target: Text, value: Text) -> Text:
        return Text(f"{target.enclose(_UNARY)} {node.name}= {value.enclose()}", _ASSIGNMENT)

    def _print_step(self, node: Node, target: Text) -> Text:
        operator = "++" if node.number > 0 else "--"
        if node.name == "post":
            return Text(target.enclose(_POSTFIX) + operator)
        return Text(operator + target.enclose(_UNARY), _UNARY)

    def _print_comma(self, node: Node, first: Text, second: Text) -> Text:
        return Text(f"{first.code}, {second.enclose()}", _COMMA)

    def _print_list(self, node: Node, *items: Text) -> Text:
        name = self._types.print_type(node.type)
        if node.type.kind == "vector":
            return Text(f"({name})({', '.join(item.enclose() for item in items)})", _UNARY)
        designator = f".m{node.number} = " if node.type.kind == "union" and node.number else ""
        elements = ", ".join(item.as_initializer() for item in items) or "0"
        braces = f"{{{designator}{elements}}}"
        return Text(f"({name}){braces}", _UNARY, braces)

    def _print_call(self, node: Node, *operands: Text) -> Text:
        arguments = ", ".join(operand.enclose() for operand in operands)
        return Text(f"{self._get_function(node.name)}({arguments})")

    def _print_builtin(self, node: Node, *operands: Text) -> Text:
        arguments = print_enumerators(node, [operand.enclose() for operand in operands])
        if _C11_ATOMIC.fullmatch(node.name):  # In the IR, the operation is atomic, not the type.
            pointer = node.args[0].type
            name = "flag" if "flag" in node.name else self._types.print_type(pointer.inner)
            atomic = replace(pointer, element=Type("other", name=f"atomic_{name}"))
            arguments[0] = self._convert(atomic, operands[0], "volatile").code
        call = Text(f"{node.name}({', '.join(arguments)})")
        return self._convert(node.type, call) if _RETURNS_SIZE_T.fullmatch(node.name) else call


def _print_float(value: float) -> str:
    """The shortest exact literal. `str` of a NumPy scalar would depend on the print options."""
    return f"{float(np.format_float_scientific(np.float32(value)))!r}f"


def _is_null(node: Node) -> bool:
    while node.op == "cast" and node.type.kind == "pointer":
        node = node.args[0]
    return get_constant(node) == 0


def _find_member(record: Type, offset: int, expected: Type) -> tuple[str, Type] | None:
    """The path to a member, which may lie in anonymous members, and its declared type."""
    for index, (_, start, member) in enumerate(record.fields):
        if start == offset and _erase_pointees(member) == _erase_pointees(expected):
            return f".m{index}", member
        if start <= offset and (nested := _find_member(member, offset - start, expected)):
            return f".m{index}{nested[0]}", nested[1]
    return None


def _erase_pointees(type_: Type) -> Type:
    if type_.kind == "array":
        return replace(type_, element=_erase_pointees(type_.inner))
    return replace(type_, element=None) if type_.kind == "pointer" else type_
