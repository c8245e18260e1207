"""The names and type definitions of printed code."""

import re
from collections import Counter

from yokecl.compiler.ir.nodes import UnsupportedError
from yokecl.compiler.ir.types import NUMBER_NAMES, Type

_FLOAT_EXTENSIONS = {2: "cl_khr_fp16", 8: "cl_khr_fp64"}
_WIDE_NUMBERS = {
    Type("int", 16, signed=True): "long long",
    Type("int", 16): "unsigned long long",
}
"""OpenCL C reserves them, but compilers give them to literals such as `1ULL`."""


class NameTable:
    """Gives each IR name an identifier that depends only on the order of first use.

    An identifier is in lower case and ends in `_`, the table's `suffix` and a number, as no macro
    or keyword does.
    """

    def __init__(self, suffix: str = "") -> None:
        self._suffix = suffix
        self._identifiers: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def get_identifier(self, name: str) -> str:
        if name not in self._identifiers:
            stem = re.sub(r"[^a-z0-9_]", "u", name.partition(" ")[0].lower()).strip("_")
            stem = stem if stem[:1].isalpha() else f"v{stem}"
            self._counts[stem] += 1
            self._identifiers[name] = f"{stem}_{self._suffix}{self._counts[stem]}"
        return self._identifiers[name]


def get_natural_alignment(type_: Type) -> int:
    """The alignment of the type as it is printed, without attributes of a variable."""
    if type_.kind == "array":
        return get_natural_alignment(type_.inner)
    return type_.alignment if type_.kind in ("struct", "union") else max(type_.size, 1)


class TypePrinter:
    """Spells each type as one name, and collects the definitions that those names need."""

    def __init__(self) -> None:
        self.definitions: list[str] = []
        self.extensions: set[str] = set()
        self._names: dict[str, str] = {}
        """By the text of a definition."""

    def print_type(self, type_: Type, *qualifiers: str) -> str:
        """The type's name. `qualifiers` apply to the pointee of a pointer."""
        kind = type_.kind
        if kind == "pointer":
            space = [] if type_.space in ("", "generic") else [type_.space]
            return f"{self.print_qualified(type_.inner, *space, *qualifiers)} *"
        if type_.scalar.size in NUMBER_NAMES.get(type_.scalar.kind, ()):
            if type_.scalar.kind == "float" and type_.scalar.size in _FLOAT_EXTENSIONS:
                self.extensions.add(_FLOAT_EXTENSIONS[type_.scalar.size])
            return type_.spelling
        if type_ in _WIDE_NUMBERS:
            return _WIDE_NUMBERS[type_]
        if kind in ("void", "bool"):
            return kind
        if kind == "sampler":
            return "sampler_t"
        if kind == "array":
            return self._define("array", f"{self.print_type(type_.inner)} @[{type_.count or ''}]")
        if kind in ("struct", "union"):
            return self._define(kind, self._print_record(type_))
        if not type_.name:
            raise UnsupportedError("a type that is very large or not standard")
        return type_.name

    def print_qualified(self, type_: Type, *qualifiers: str) -> str:
        """The type of an object that has these qualifiers itself."""
        words = [self.print_type(type_)]
        return " ".join([*words, *qualifiers] if type_.kind == "pointer" else [*qualifiers, *words])

    def print_unaligned(self, type_: Type) -> str:
        """A struct whose one member, `value`, may lie at any address and alias any type."""
        attributes = "__attribute__((packed, may_alias))"
        return self._define(
            "unaligned", f"struct {attributes} {{ {self.print_type(type_)} value; }} @"
        )

    def _define(self, kind: str, declarator: str) -> str:
        if declarator not in self._names:
            name = self._names[declarator] = f"{kind}_t{len(self._names) + 1}"
            self.definitions.append(f"typedef {declarator.replace('@', name)};")
        return self._names[declarator]

    def _print_record(self, type_: Type) -> str:
        """Attributes are used only if the natural layout differs from the source's."""
        members, end, is_natural = [], 0, True
        for index, (_, offset, member) in enumerate(type_.fields):
            start = end if type_.kind == "struct" else 0
            is_natural &= start + -start % get_natural_alignment(member) == offset
            alignment = next((1 << n for n in range(16) if start + -start % (1 << n) == offset), 0)
            if not alignment:
                raise UnsupportedError("a struct with bit fields")
            members.append((f"{self.print_type(member)} m{index}", alignment))
            end = max(end, offset + member.size)
        largest = max((get_natural_alignment(member.type) for member in type_.fields), default=1)
        if is_natural and largest == type_.alignment and end + -end % largest == type_.size:
            return f"{type_.kind} {{ {' '.join(f'{text};' for text, _ in members)} }} @"
        if end + -end % type_.alignment != type_.size:
            raise UnsupportedError("a struct whose typedef changes its alignment")
        body = " ".join(f"{text} __attribute__((aligned({n})));" for text, n in members)
        return f"{type_.kind} __attribute__((packed, aligned({type_.alignment}))) {{ {body} }} @"
