"""Constructors for the nodes that passes generate. Each infers its result type."""

from collections.abc import Sequence

from yokecl.compiler.ir.nodes import COMPARISONS, Node, allocate_id
from yokecl.compiler.ir.types import (
    CHAR,
    INT,
    VOID,
    Type,
    make_integer,
    make_pointer,
    make_vector,
    replace_scalar,
)


def make_name(prefix: str) -> str:
    """A new name for a variable, label or function. The printer keeps only `prefix`."""
    return f"{prefix} #{allocate_id()}"


def make_number(type_: Type, value: int | float) -> Node:
    """A literal, in every lane if `type_` is a vector."""
    return make_cast(Node("number", type_.scalar, number=value), type_)


def make_variable(prefix: str, type_: Type) -> Node:
    """A reference to a new variable, which `make_declaration` declares."""
    return Node("variable", type_, name=make_name(prefix))


def make_reference(declaration: Node) -> Node:
    """A reference to a declared variable or a parameter."""
    return Node("variable", declaration.type, name=declaration.name)


def make_declaration(variable: Node, value: Node | None = None, *qualifiers: str) -> Node:
    """The declaration of a variable or a parameter."""
    args = () if value is None else (make_cast(value, variable.type),)
    is_local = int("local" in qualifiers)
    return Node("declare", variable.type, args, variable.name, is_local, qualifiers=qualifiers)


def make_cast(value: Node, type_: Type) -> Node:
    """`value` converted to `type_`."""
    if value.type == type_:
        return value
    if type_.kind == "vector" and value.type.kind != "vector":
        value = make_cast(value, type_.inner)
    return Node("cast", type_, (value,))


def make_reinterpret(value: Node, type_: Type) -> Node:
    """`as_type(value)`."""
    return value if value.type == type_ else Node("reinterpret", type_, (value,))


def make_unary(operator: str, value: Node) -> Node:
    """`-value`, `~value` or, for a scalar, `!value`."""
    return Node("unary", INT if operator == "!" else value.type, (value,), operator)


def make_binary(operator: str, left: Node, right: Node | int) -> Node:
    """An operation on operands of one type, or on a pointer and an index."""
    type_ = left.type
    if isinstance(right, int):
        right = make_number(INT if type_.kind == "pointer" else type_, right)
    if operator in ("&&", "||"):
        return Node("logical", INT, (left, right), operator)
    if operator in COMPARISONS:
        lane = make_integer(type_.inner.size, signed=True) if type_.kind == "vector" else INT
        type_ = replace_scalar(type_, lane)
    return Node("binary", type_, (left, right), operator)


def make_choice(condition: Node, then: Node, otherwise: Node) -> Node:
    """`condition ? then : otherwise`, lane by lane if `condition` is a vector."""
    return Node("choose", then.type, (condition, then, otherwise))


def make_builtin(name: str, type_: Type, *args: Node) -> Node:
    """A call of a function of the language."""
    return Node("builtin", type_, args, name)


def make_call(name: str, type_: Type, *args: Node) -> Node:
    """A call of a function of the module."""
    return Node("call", type_, args, name)


def make_assignment(target: Node, value: Node | int, operator: str = "") -> Node:
    """`target = value`, or `target operator= value`."""
    if isinstance(value, int):
        value = make_number(target.type, value)
    return Node("assign", target.type, (target, value), operator)


def make_sequence(*values: Node) -> Node:
    """The comma operator: the value of the last, after the effects of the others."""
    result = values[0]
    for value in values[1:]:
        result = Node("comma", value.type, (result, value))
    return result


def make_swizzle(vector: Node, *lanes: int) -> Node:
    """Some lanes of a vector."""
    return Node("swizzle", make_vector(vector.type.inner, len(lanes)), (vector,), lanes=lanes)


def make_vector_literal(lanes: Sequence[Node]) -> Node:
    """A vector of scalars that have one type."""
    if len(lanes) == 1:
        return lanes[0]
    return Node("list", make_vector(lanes[0].type, len(lanes)), tuple(lanes))


def make_deref(pointer: Node, *qualifiers: str) -> Node:
    """`*pointer`."""
    return Node("deref", pointer.type.inner, (pointer,), qualifiers=qualifiers)


def make_decay(array: Node, space: str, pointer_size: int) -> Node:
    """The pointer to the first element of `array`, which lies in `space`."""
    return Node("address", make_pointer(array.type.inner, space, pointer_size), (array,))


def cast_pointer(pointer: Node, element: Type) -> Node:
    """`pointer` as a pointer to `element` in the same address space."""
    return make_cast(pointer, make_pointer(element, pointer.type.space, pointer.type.size))


def offset_pointer(pointer: Node, byte_count: Node | int) -> Node:
    """`pointer` advanced by `byte_count` bytes."""
    return make_cast(make_binary("+", cast_pointer(pointer, CHAR), byte_count), pointer.type)


def make_block(*statements: Node) -> Node:
    """Statements in sequence."""
    return Node("block", VOID, statements)


def make_if(condition: Node, then: Node, otherwise: Node | None = None) -> Node:
    """An `if` statement."""
    return Node("if", VOID, (condition, then, otherwise or make_block()))


def make_loop(condition: Node, body: Node, step: Node | None = None, unroll: int = 0) -> Node:
    """`for (; condition; step) body`."""
    return Node("loop", VOID, (condition, body, step or make_block()), number=unroll)


def make_counted_loop(
    index: Node, start: Node, stop: Node, body: Node, step: Node | int = 1, unroll: int = 0
) -> Node:
    """`for (T index = start; index < stop; index += step) body`."""
    condition, increment = make_binary("<", index, stop), make_assignment(index, step, "+")
    loop = make_loop(condition, body, increment, unroll)
    return make_block(make_declaration(index, start), loop)
