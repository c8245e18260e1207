"""The same bytes as other scalars, for unions, `as_type` and cast pointers. Little-endian.

as_uint(uchar4)  ->  x | y << 8 | z << 16 | w << 24
"""

from collections.abc import Callable, Sequence

from yokecl.compiler.ir.nodes import UnsupportedError
from yokecl.compiler.ir.types import UINT, ULONG, Type, make_integer
from yokecl.compiler.transforms.vectorize import values
from yokecl.compiler.transforms.vectorize.values import Parts, Slot, Value


def slots_overlap(first: Slot, second: Slot) -> bool:
    return first[0] < second[0] + second[1].size and second[0] < first[0] + first[1].size


def repack_parts(
    parts: Parts,
    slots: Sequence[Slot],
    targets: Sequence[Slot],
    read_old: Callable[[int], Value] | None = None,
) -> Parts:
    """The values of `targets` in an object that has `parts` in `slots`.

    A byte that no slot covers comes from `read_old(index of the target)`, or else is zero.
    """
    results = []
    for index, target in enumerate(targets):
        sources = [
            pair for pair in zip(parts, slots, strict=True) if slots_overlap(pair[1], target)
        ]
        if [(offset, t.size) for _, (offset, t) in sources] == [(target[0], target[1].size)]:
            results.append(values.reinterpret_value(sources[0][0], values.get_held_type(target[1])))
            continue
        if not sources and read_old is None:
            results.append(values.make_constant(values.get_held_type(target[1]), 0))
            continue
        bits, mask = _join_bytes(sources, target)
        if read_old is not None and ~mask % (1 << 8 * target[1].size):
            old = _get_bits(read_old(index), target[1], bits.type)
            kept = values.apply_binary("&", old, values.make_constant(bits.type, ~mask))
            bits = values.apply_binary("|", kept, bits)
        narrowed = values.convert_value(bits, _get_unsigned(target[1]))
        results.append(values.reinterpret_value(narrowed, target[1]))
    return results


def _join_bytes(sources: Sequence[tuple[Value, Slot]], target: Slot) -> tuple[Value, int]:
    """The target's bytes in the low bits of a word, and the mask of those that a source gives."""
    sizes = [target[1].size, *(type_.size for _, (_, type_) in sources)]
    word = ULONG if max(sizes) > UINT.size else UINT
    bits, mask = values.make_constant(word, 0), 0
    for part, (offset, type_) in sources:
        shift, ones = 8 * (offset - target[0]), (1 << 8 * type_.size) - 1
        piece = values.apply_binary(
            "<<" if shift >= 0 else ">>",
            _get_bits(part, type_, word),
            values.make_constant(word, abs(shift)),
        )
        bits = values.apply_binary("|", bits, piece)
        mask |= ones << shift if shift >= 0 else ones >> -shift
    return bits, mask


def _get_bits(value: Value, type_: Type, word: Type) -> Value:
    return values.convert_value(values.reinterpret_value(value, _get_unsigned(type_)), word)


def _get_unsigned(type_: Type) -> Type:
    if type_.kind in ("bool", "pointer"):
        raise UnsupportedError("a `bool` or a pointer that is read as a type of another size")
    return make_integer(values.get_held_type(type_).size, signed=False)
