"""Loads and stores of pixels, and the conversions of their channels.

A pixel is accessed as little-endian words of up to 32 bits, so four 8-bit channels cost one load.
The conversions use only exact operations, and give the same bits on every device.
"""

from collections.abc import Sequence

import numpy as np

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Node
from yokecl.compiler.ir.types import FLOAT, INT, UINT, VOID, Type, make_integer, make_vector
from yokecl.compiler.results import PixelFormat
from yokecl.compiler.transforms.images.writer import (
    FunctionWriter,
    apply_function,
    apply_operator,
    join_operands,
    select_value,
)

_ROUNDING_BIAS = 1.5 * 2**23
"""Adding it rounds a float to the nearest even integer, which is then the sum's low bits."""
_EXPONENT_BIAS = (127 - 15) << 23
"""The difference between the exponent fields of a `float` and a `half` of one value."""
_FLOAT_INFINITY, _HALF_INFINITY, _HALF_NAN, _HALF_MIN_NORMAL = 0x7F800000, 0x7C00, 0x7FFF, 0x400


def get_channel_type(pixel_format: PixelFormat) -> Type:
    """The type in which a kernel reads and writes a channel."""
    if pixel_format.is_normalized or pixel_format.dtype.kind == "f":
        return FLOAT
    return INT if pixel_format.dtype.kind == "i" else UINT


def _get_words(image: Node, pixel_format: PixelFormat) -> tuple[Node, int]:
    """`image` as a pointer to words, and the number of words in a pixel."""
    size = pixel_format.word_bytes
    pointer = builder.cast_pointer(image, make_integer(size, signed=False))
    return pointer, pixel_format.pixel_bytes // size


def load_pixel(
    writer: FunctionWriter, image: Node, index: Node, pixel_format: PixelFormat, mask: Node | None
) -> list[Node]:
    """The channels of the pixel at `index`, whose words are first combined with `mask` by `&`."""
    pointer, word_count = _get_words(image, pixel_format)
    if word_count == 1:
        words = [builder.make_deref(builder.make_binary("+", pointer, index))]
    else:
        offset = builder.make_cast(index, make_integer(pointer.type.size, signed=False))
        load = builder.make_builtin(
            f"vload{word_count}", make_vector(UINT, word_count), offset, pointer
        )
        vector = writer.define("words", load)
        words = [builder.make_swizzle(vector, lane) for lane in range(word_count)]
    channels = []
    for word in words:
        word = builder.make_cast(word, UINT)
        word = writer.define("word", word if mask is None else apply_operator("&", word, mask))
        for shift in range(0, 8 * pixel_format.word_bytes, 8 * pixel_format.dtype.itemsize):
            channels.append(_decode_channel(writer, word, shift, pixel_format))
    return channels


def store_pixel(
    writer: FunctionWriter,
    image: Node,
    index: Node,
    pixel_format: PixelFormat,
    channels: Sequence[Node],
) -> None:
    """Convert the channels, and store them as the pixel at `index`."""
    pointer, word_count = _get_words(image, pixel_format)
    bit_count, channels_per_word = 8 * pixel_format.dtype.itemsize, len(channels) // word_count
    fields = []
    for number, channel in enumerate(channels):
        field = _encode_channel(writer, channel, pixel_format)
        shift = number % channels_per_word * bit_count
        field = apply_operator("&", field, (1 << bit_count) - 1) if bit_count < 32 else field
        fields.append(apply_operator("<<", field, shift) if shift else field)
    words = [
        builder.make_cast(
            join_operands("|", fields[start : start + channels_per_word]), pointer.type.inner
        )
        for start in range(0, len(fields), channels_per_word)
    ]
    if word_count == 1:
        target = builder.make_deref(builder.make_binary("+", pointer, index))
        store = builder.make_assignment(target, words[0])
    else:
        offset = builder.make_cast(index, make_integer(pointer.type.size, signed=False))
        vector = builder.make_vector_literal(words)
        store = builder.make_builtin(f"vstore{word_count}", VOID, vector, offset, pointer)
    writer.statements.append(store)


def _decode_channel(
    writer: FunctionWriter, word: Node, shift: int, pixel_format: PixelFormat
) -> Node:
    """The channel that starts at bit `shift` of `word`."""
    dtype, bit_count = pixel_format.dtype, 8 * pixel_format.dtype.itemsize
    if bit_count == 32:
        return builder.make_reinterpret(word, get_channel_type(pixel_format))
    if dtype.kind == "i":
        top = builder.make_cast(apply_operator("<<", word, 32 - bit_count - shift), INT)
        field = apply_operator(">>", top, 32 - bit_count)
    else:
        field = apply_operator(">>", word, shift) if shift else word
        field = apply_operator("&", field, (1 << bit_count) - 1)
    if dtype.kind == "f":
        return _decode_half(writer, writer.define("bits", builder.make_cast(field, INT)))
    if not pixel_format.is_normalized:
        return field
    # For every value of a channel, this equals the correctly rounded `value / maximum`.
    value = writer.define("value", builder.make_cast(builder.make_cast(field, INT), FLOAT))
    reciprocal = 1 / np.iinfo(dtype).max
    high = float(np.float32(reciprocal))
    quotient = apply_function("fma", value, high, apply_operator("*", value, reciprocal - high))
    return _limit_value(writer, quotient, ">", -1) if dtype.kind == "i" else quotient


def _encode_channel(writer: FunctionWriter, value: Node, pixel_format: PixelFormat) -> Node:
    """A `uint` whose low bits are the stored form of `value`."""
    dtype = pixel_format.dtype
    if dtype.itemsize == 4:
        return builder.make_reinterpret(value, UINT)
    if dtype.kind == "f":
        return builder.make_cast(_encode_half(writer, value), UINT)
    limits = np.iinfo(dtype)
    if not pixel_format.is_normalized:
        value = apply_function("min", value, limits.max)
        return builder.make_cast(
            apply_function("max", value, limits.min) if limits.min else value, UINT
        )
    scaled = writer.define("scaled", apply_operator("*", value, limits.max))
    if limits.min:  # A NaN becomes 0. As in OpenCL's conformance tests, -1 is the lowest value.
        scaled = select_value(apply_operator("==", scaled, scaled), scaled, 0)
    scaled = _limit_value(writer, scaled, ">", -limits.max if limits.min else 0)
    scaled = _limit_value(writer, scaled, "<", limits.max)
    return builder.make_reinterpret(apply_operator("+", scaled, _ROUNDING_BIAS), UINT)


def _limit_value(writer: FunctionWriter, value: Node, comparison: str, limit: float) -> Node:
    """`value` if it passes the comparison with `limit`, and otherwise `limit`."""
    value = value if value.op == "variable" else writer.define("value", value)
    return select_value(apply_operator(comparison, value, limit), value, limit)


def _decode_half(writer: FunctionWriter, bits: Node) -> Node:
    """`vload_half` as integer operations, which have a vector form."""
    magnitude = writer.define("magnitude", apply_operator("&", bits, 0x7FFF))
    moved = writer.define("moved", apply_operator("<<", magnitude, 13))
    subnormal = apply_operator("*", builder.make_cast(magnitude, FLOAT), 2.0**-24)
    result = select_value(
        apply_operator("<", magnitude, _HALF_MIN_NORMAL),
        builder.make_reinterpret(subnormal, INT),
        apply_operator("+", moved, _EXPONENT_BIAS),
    )
    is_finite = apply_operator("<", magnitude, _HALF_INFINITY)
    result = select_value(is_finite, result, apply_operator("|", moved, _FLOAT_INFINITY))
    sign = apply_operator("<<", apply_operator("&", bits, 0x8000), 16)
    return builder.make_reinterpret(apply_operator("|", result, sign), FLOAT)


def _encode_half(writer: FunctionWriter, value: Node) -> Node:
    """`vstore_half_rte` as integer operations."""
    bits = writer.define("bits", builder.make_reinterpret(value, INT))
    magnitude = writer.define("magnitude", apply_operator("&", bits, 0x7FFFFFFF))
    # The last place of 0.5 is that of a subnormal `half`, so the addition does the rounding.
    rounded = apply_operator("+", builder.make_reinterpret(magnitude, FLOAT), 0.5)
    subnormal = apply_operator("&", builder.make_reinterpret(rounded, INT), 0x7FF)
    is_odd = apply_operator("&", apply_operator(">>", magnitude, 13), 1)
    biased = apply_operator("+", apply_operator("+", magnitude, 0xFFF - _EXPONENT_BIAS), is_odd)
    normal = apply_function("min", apply_operator(">>", biased, 13), _HALF_INFINITY)
    is_subnormal = apply_operator("<", magnitude, _EXPONENT_BIAS + (_HALF_MIN_NORMAL << 13))
    result = select_value(is_subnormal, subnormal, normal)
    result = select_value(apply_operator("<=", magnitude, _FLOAT_INFINITY), result, _HALF_NAN)
    return apply_operator("|", result, apply_operator("&", apply_operator(">>", bits, 16), 0x8000))
