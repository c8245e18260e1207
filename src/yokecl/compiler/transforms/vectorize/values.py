"""One scalar of each of sixteen neighbouring work-items, and arithmetic on it."""

import itertools
import operator
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import COMPARISONS, Node, UnsupportedError
from yokecl.compiler.ir.types import INT, LONG, ULONG, Type, make_array, make_integer, make_vector

LANES = 16
ADDRESS = ULONG
"""A pointer is held as an integer."""
MASK = make_vector(INT, LANES)
MAX_SCALARS = 32
"""In a value that is held in registers."""

_FOLDS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "&": operator.and_,
    "|": operator.or_,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_MAX_STRIDE = 1 << 12


class Gather(NamedTuple):
    """An address as `start + indices * scale`, whose lanes are cheaper to extract in 32 bits."""

    start: Node
    indices: Node
    scale: int


class Value(NamedTuple):
    """`vector` is always right. The other fields say where something cheaper will do."""

    type: Type
    vector: Node
    first: Node | None = None
    """The scalar in lane 0, if there is a `stride`."""
    stride: int | None = None
    """0: all lanes are equal. Otherwise each is that much above the previous, modulo 2^32."""
    constant: int | None = None
    base: Hashable = None
    """For a pointer into a private variable: that variable's key. The value is then an offset."""
    gather: Gather | None = None

    @property
    def is_uniform(self) -> bool:
        return self.stride == 0

    @property
    def scalar(self) -> Node:
        """Lane 0 of a value that has a `stride`."""
        assert self.first is not None
        return self.first


type Parts = list[Value]
"""One value for a scalar; for a vector or a struct, one for each scalar in it."""
type Slot = tuple[int, Type]
"""A scalar inside an object: its byte offset and its type."""


def get_held_type(type_: Type) -> Type:
    """The arithmetic type that holds a scalar of the source."""
    if type_.kind == "pointer":
        return ADDRESS
    if type_.kind == "bool":
        return INT
    if type_.kind != "int" and (type_.kind != "float" or type_.size < INT.size):
        raise UnsupportedError("a `half` or an opaque value")
    if type_.size > LONG.size:
        raise UnsupportedError("a 128-bit number, such as a literal that ends in `LL`")
    return type_


def iterate_slots(type_: Type, offset: int = 0) -> Iterator[Slot]:
    """The scalars of a type. A sampler or image has none."""
    if type_.kind == "union":
        yield from iterate_slots(_get_union_storage(type_), offset)
    elif type_.kind in ("vector", "array", "struct"):
        for part in type_.parts():
            yield from iterate_slots(part.type, offset + part.offset)
    elif type_.kind not in ("sampler", "image", "void"):
        yield offset, type_


def _get_union_storage(union: Type) -> Type:
    """A member without padding that fills the union, or else words, so a copy loses no byte."""
    for member in union.fields:
        if sum(scalar.size for _, scalar in iterate_slots(member.type)) == union.size:
            return member.type
    word = make_integer(min(union.alignment, INT.size), signed=False)
    return make_array(word, union.size // word.size)


def get_slots(type_: Type) -> list[Slot]:
    """The scalars of a value that is held in registers."""
    slots = list(itertools.islice(iterate_slots(type_), MAX_SCALARS + 1))
    if len(slots) > MAX_SCALARS:
        raise UnsupportedError(f"a value of more than {MAX_SCALARS} scalars")
    return slots


def get_held_types(type_: Type) -> list[Type]:
    return [get_held_type(scalar) for _, scalar in get_slots(type_)]


def widen_type(type_: Type) -> Type:
    return make_vector(type_, LANES)


def make_uniform(scalar: Node, constant: int | None = None) -> Value:
    return Value(
        scalar.type, builder.make_cast(scalar, widen_type(scalar.type)), scalar, 0, constant
    )


def make_varying(vector: Node) -> Value:
    return Value(vector.type.inner, vector)


def make_constant(type_: Type, value: int | float) -> Value:
    if type_.kind != "int":
        return make_uniform(builder.make_number(type_, value))
    low, high = type_.limits
    value = (int(value) - low) % (high - low + 1) + low
    return make_uniform(builder.make_number(type_, value), value)


def make_ramp(first: Node) -> Value:
    """`first`, `first + 1`, and so on."""
    steps = builder.make_vector_literal([builder.make_number(first.type, n) for n in range(LANES)])
    vector = builder.make_binary("+", builder.make_cast(first, steps.type), steps)
    return Value(first.type, vector, first, 1)


def join_lanes(lanes: Sequence[Node]) -> Value:
    return make_varying(builder.make_vector_literal(lanes))


def get_lane(value: Value, lane: int | Node) -> Node:
    """One lane, by a constant index or by a loop's."""
    if value.is_uniform:
        return value.scalar
    if value.gather is not None:
        start, index, scale = value.gather
        wide_index = builder.make_cast(get_lane(make_varying(index), lane), LONG)
        offset = builder.make_cast(builder.make_binary("*", wide_index, scale), ADDRESS)
        return builder.make_binary("+", start, offset)
    if isinstance(lane, int):
        return builder.make_swizzle(value.vector, lane)
    return Node("lane", value.type, (value.vector, lane))


def convert_value(value: Value, type_: Type) -> Value:
    """A cast to an arithmetic type."""
    if value.type == type_:
        return value
    if value.constant is not None and type_.kind == "int":
        return make_constant(type_, value.constant)
    if value.type.kind == "float" and type_.size < INT.size:  # Scalar code wraps; vectors clip.
        value = convert_value(value, INT)
    if value.is_uniform:
        return make_uniform(builder.make_cast(value.scalar, type_))
    vector = builder.make_cast(value.vector, widen_type(type_))
    if value.stride and type_.kind == "int" and type_.size >= INT.size:
        return Value(type_, vector, builder.make_cast(value.scalar, type_), value.stride)
    return make_varying(vector)


def reinterpret_value(value: Value, type_: Type) -> Value:
    if value.type.size != type_.size or (value.base is not None and value.type != type_):
        raise UnsupportedError("a reinterpretation that changes the size of the lanes")
    if value.type.kind == type_.kind:
        return convert_value(value, type_)
    if value.is_uniform:
        return make_uniform(builder.make_reinterpret(value.scalar, type_))
    return make_varying(builder.make_reinterpret(value.vector, widen_type(type_)))


def apply_function(
    name: str, type_: Type, arguments: Sequence[Value], vector_name: str = ""
) -> Value:
    """A built-in function that works lane by lane, and gives the same bits for any lane count."""
    if all(argument.is_uniform for argument in arguments):
        return make_uniform(builder.make_builtin(name, type_, *(a.scalar for a in arguments)))
    vectors = (argument.vector for argument in arguments)
    return make_varying(builder.make_builtin(vector_name or name, widen_type(type_), *vectors))


def test_nonzero(value: Value) -> Value:
    """1 where the value is not zero, and 0 elsewhere."""
    if value.base is not None:
        return make_constant(INT, 1)
    return apply_binary("!=", value, make_constant(value.type, 0))


def make_mask(value: Value) -> Node:
    """All bits set in the lanes where the value is not zero."""
    return builder.make_unary("-", test_nonzero(value).vector)


def blend_lanes(mask: Node, chosen: Value, other: Node) -> Value:
    """`chosen` in the lanes of `mask`, and the vector `other` in the rest."""
    fitted = builder.make_cast(mask, widen_type(make_integer(chosen.type.size, signed=True)))
    return make_varying(builder.make_choice(fitted, chosen.vector, other))._replace(
        base=chosen.base
    )


def apply_unary(symbol: str, value: Value) -> Value:
    if symbol == "!":
        return apply_binary("==", test_nonzero(value), make_constant(INT, 0))
    if symbol == "+":
        return value
    if symbol == "-" and value.type.kind == "int":
        return apply_binary("-", make_constant(value.type, 0), value)
    if value.is_uniform:
        return make_uniform(builder.make_unary(symbol, value.scalar))
    return make_varying(builder.make_unary(symbol, value.vector))


def apply_binary(symbol: str, left: Value, right: Value) -> Value:
    """C's operator, on operands that have had the usual conversions."""
    if symbol in ("<<", ">>"):
        right = convert_value(right, left.type)
    if left.type != right.type or left.base != right.base:
        raise UnsupportedError("an operation on pointers to different private variables")
    type_ = INT if symbol in COMPARISONS else left.type
    if symbol in _FOLDS and left.constant is not None and right.constant is not None:
        return make_constant(type_, _FOLDS[symbol](left.constant, right.constant))
    if left.is_uniform and right.is_uniform:
        return make_uniform(builder.make_binary(symbol, left.scalar, right.scalar))
    vector = builder.make_binary(symbol, left.vector, right.vector)
    if symbol in COMPARISONS:
        return make_varying(builder.make_unary("-", builder.make_cast(vector, MASK)))
    stride = _get_stride(symbol, left, right)
    if stride is None or abs(stride) > _MAX_STRIDE or (stride == 0 and type_.size != INT.size):
        return make_varying(vector)
    first = builder.make_binary(symbol, left.scalar, right.scalar)
    return Value(type_, vector, first, stride) if stride else make_uniform(first)


def _get_stride(symbol: str, left: Value, right: Value) -> int | None:
    if left.stride is None or right.stride is None:
        return None
    if symbol in ("+", "-"):
        return left.stride + right.stride if symbol == "+" else left.stride - right.stride
    if symbol == "*" and (left.constant or right.constant):
        return (left.stride or right.stride) * (left.constant or right.constant or 0)
    if symbol == "<<" and right.constant is not None and 0 <= right.constant < 32:
        return left.stride << right.constant
    return None
