"""The types of the IR."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

type TypeKind = Literal[
    "int", "bool", "float", "vector", "pointer", "array", "struct", "union", "image", "sampler",
    "void", "other",
]  # fmt: skip

NUMBER_NAMES = {
    "int": {1: "char", 2: "short", 4: "int", 8: "long"},
    "float": {2: "half", 4: "float", 8: "double"},
}


class Field(NamedTuple):
    """A member of a struct or union, a lane of a vector or an element of an array."""

    name: str
    offset: int
    type: "Type"


@dataclass(frozen=True)
class Type:
    """A type without qualifiers, laid out as on a device."""

    kind: TypeKind
    size: int = 0
    alignment: int = field(default=1, compare=False)
    signed: bool = False
    element: "Type | None" = None
    """Of a vector or array; the pointee of a pointer."""
    count: int = 0
    """Lanes, elements, or the dimensions of a plain 2-D or 3-D image."""
    fields: tuple[Field, ...] = ()
    space: str = ""
    """The address space that a pointer points into."""
    name: str = ""
    """The spelling of an opaque type, such as `__read_only image2d_t` or `event_t`."""
    member_count: int = field(default=1, compare=False)
    """The members inside it, at any depth."""

    @property
    def inner(self) -> "Type":
        """The `element`; a scalar is its own."""
        return self.element or self

    @property
    def scalar(self) -> "Type":
        """The lane type of a vector; any other type is its own."""
        return self.inner if self.kind == "vector" else self

    @property
    def integral(self) -> bool:
        """An integer or a `bool`."""
        return self.kind in ("int", "bool")

    @property
    def limits(self) -> tuple[int, int]:
        """The minimum and maximum of an integral type."""
        if self.kind == "bool":
            return 0, 1
        span = 1 << 8 * self.size
        return (-span // 2, span // 2 - 1) if self.signed else (0, span - 1)

    @property
    def spelling(self) -> str:
        """In OpenCL C. Only for a number whose size is in `NUMBER_NAMES`, or a vector of them."""
        if self.kind == "vector":
            return f"{self.inner.spelling}{self.count}"
        unsigned = self.kind == "int" and not self.signed
        return "u" * unsigned + NUMBER_NAMES[self.kind][self.size]

    def parts(self) -> Iterator[Field]:
        """The lanes, elements or members."""
        if self.kind in ("vector", "array"):
            return (Field("", i * self.inner.size, self.inner) for i in range(self.count))
        return iter(self.fields)

    def scalars(self, offset: int = 0) -> Iterator[tuple[int, "Type"]]:
        """Every scalar inside, with its offset. A union is left whole."""
        if self.kind in ("vector", "array", "struct"):
            for part in self.parts():
                yield from part.type.scalars(offset + part.offset)
        else:
            yield offset, self


def make_integer(size: int, *, signed: bool) -> Type:
    """The integer type of `size` bytes."""
    return Type("int", size, size, signed=signed)


def make_vector(element: Type, count: int) -> Type:
    """`count` lanes of `element`. One lane is the scalar itself, and three take four's size."""
    if count == 1:
        return element
    size = element.size * (4 if count == 3 else count)
    return Type("vector", size, size, element=element, count=count)


def make_array(element: Type, count: int) -> Type:
    """`element[count]`."""
    return Type("array", element.size * count, element.alignment, element=element, count=count)


def make_pointer(element: Type, space: str, size: int) -> Type:
    """A pointer of `size` bytes to `element` in the address space `space`."""
    return Type("pointer", size, size, element=element, space=space)


def replace_scalar(type_: Type, scalar: Type) -> Type:
    """`scalar` with as many lanes as `type_`."""
    return make_vector(scalar, type_.count) if type_.kind == "vector" else scalar


def get_common_type(left: Type, right: Type) -> Type:
    """The result of C's usual arithmetic conversions on two scalars."""
    floats = [type_ for type_ in (left, right) if not type_.integral]
    if floats:
        return max(floats, key=lambda type_: type_.size)
    promoted = [type_ for type_ in (left, right) if type_.size >= INT.size]
    return max([INT, *promoted], key=lambda type_: (type_.size, not type_.signed))


VOID = Type("void")
BOOL = Type("bool", 1)
CHAR = make_integer(1, signed=True)
INT = make_integer(4, signed=True)
UINT = make_integer(4, signed=False)
LONG = make_integer(8, signed=True)
ULONG = make_integer(8, signed=False)
FLOAT = Type("float", 4, 4)
