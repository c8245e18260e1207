"""libclang's types as the IR's."""

from yokecl.compiler.frontend import clang
from yokecl.compiler.ir.types import VOID, Field, Type

# Values of CXTypeKind. The bindings raise an error for several of them, half among them.
_VOID, _BOOL, _POINTER, _RECORD, _ENUM, _SAMPLER, _VECTOR, _ATOMIC = (
    2,
    3,
    101,
    105,
    106,
    157,
    176,
    177,
)
_UNSIGNED, _SIGNED = range(4, 13), range(13, 21)
_FLOATS = (21, 22, 31, 32)
_PLACEHOLDERS = (1, 25, 26, 118)
"""Unexposed, overload set, dependent and undeduced: libclang traps when asked for their size."""
_ARRAYS = (112, 114)
_EVENT = 158
_QUALIFIERS = ("const", "volatile", "__private", "__generic")
_IMAGES = range(121, 157)
_IMAGES_PER_ACCESS = 12
_MAX_MEMBERS = 2000
_IMAGE_DIMS = {3: 2, 11: 3}


class TypeConverter:
    """Converts the types of one translation unit."""

    def __init__(self) -> None:
        self._known: dict[int, Type] = {}

    def __call__(self, type_: clang.ClangType) -> Type:
        key = type_.data[0]
        if key not in self._known:
            self._known[key] = self._convert(type_)
        return self._known[key]

    def _convert(self, written: clang.ClangType, member: bool = False) -> Type:
        type_ = written.get_canonical()
        kind = type_._kind_id
        if kind in (0, _VOID):
            return VOID
        innermost = type_
        while innermost.get_array_element_type()._kind_id:
            innermost = innermost.get_array_element_type()
        if innermost._kind_id in _PLACEHOLDERS:
            return Type("other")
        if kind in _IMAGES:
            dims = _IMAGE_DIMS.get((kind - _IMAGES[0]) % _IMAGES_PER_ACCESS, 0)
            return Type("image", count=dims, name=_get_opaque_name(type_))
        if kind == _SAMPLER:
            return Type("sampler", 4)
        size, alignment = max(type_.get_size(), 0), max(written.get_align(), 1)
        if kind == _BOOL:
            return Type("bool", size, alignment)
        if kind in _UNSIGNED or kind in _SIGNED:
            return Type("int", size, alignment, signed=kind in _SIGNED)
        if kind in _FLOATS:
            return Type("float", size, alignment)
        if kind == _ENUM:
            return self(type_.get_declaration().enum_type)
        if kind == _ATOMIC:
            return self(clang.get_atomic_value_type(type_))
        if kind == _POINTER:
            target = type_.get_pointee()
            space = clang.get_address_space(target)
            element = VOID if member else self(target)  # A struct may point to itself.
            return Type("pointer", size, alignment, element=element, space=space)
        if kind == _VECTOR:
            lane = self(type_.element_type)
            return Type("vector", size, alignment, element=lane, count=type_.element_count)
        if kind in _ARRAYS:
            item = self._convert(type_.get_array_element_type(), member)
            count = max(type_.get_array_size(), 0)
            return Type(
                "array", size, alignment, element=item, count=count, member_count=item.member_count
            )
        if kind != _RECORD:
            name = _get_opaque_name(type_) if kind == _EVENT else ""
            return Type("other", size, alignment, name=name)
        if member:
            return self(written)
        parts = [(part, self._convert(part.type, member=True)) for part in type_.get_fields()]
        count = 1 + sum(part_type.member_count for _, part_type in parts)
        if count > _MAX_MEMBERS:  # libclang visits them all for each offset that it is asked.
            return Type("other", size, alignment, member_count=count)
        alignment = max(type_.get_align(), 1)  # A typedef's would make it another struct.
        fields = tuple(Field(p.spelling, p.get_field_offsetof() // 8, t) for p, t in parts)
        if type_.get_declaration().kind == clang.Kind.UNION_DECL:
            return Type("union", size, alignment, fields=fields, member_count=count)
        return Type("struct", size, alignment, fields=fields, member_count=count)


def _get_opaque_name(type_: clang.ClangType) -> str:
    return " ".join(word for word in type_.spelling.split() if word not in _QUALIFIERS)
