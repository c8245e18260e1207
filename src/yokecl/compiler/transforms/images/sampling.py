"""Addressing and filtering, by the formulas of the OpenCL specification.

Every load is at a coordinate clamped to the image, whatever the sampler. That is the pixel that
`analysis.images` records, so it lies inside the range that a slab holds.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Node
from yokecl.compiler.ir.types import FLOAT, INT, UINT, Type
from yokecl.compiler.results import PixelFormat, Sampling
from yokecl.compiler.transforms.images import formats
from yokecl.compiler.transforms.images.writer import (
    FunctionWriter,
    apply_function,
    apply_operator,
    join_operands,
    select_value,
)

_MAX_COORDINATE = 2.0**31 - 128
"""The largest float that is an `int`."""


class Image(NamedTuple):
    """An image that lies in a buffer, with no padding."""

    pointer: Node
    extents: Sequence[Node]
    """In pixels, x first. Each is an `int`."""
    pixel_format: PixelFormat
    index_type: Type
    """Holds the number of pixels."""

    def make_index(self, coordinates: Sequence[Node]) -> Node:
        """The number of the pixel at `coordinates`, in C order."""
        index = builder.make_cast(coordinates[-1], self.index_type)
        for dim in reversed(range(len(coordinates) - 1)):
            row = apply_operator("*", index, builder.make_cast(self.extents[dim], index.type))
            index = apply_operator("+", row, builder.make_cast(coordinates[dim], index.type))
        return index


class _Tap(NamedTuple):
    """One of the pixels that a coordinate selects along one dimension."""

    coordinate: Node
    is_inside: Node | None
    """Set if the border colour replaces a pixel outside the image."""
    weight: Node | None = None


def read_pixel(
    writer: FunctionWriter, image: Image, coordinates: Sequence[Node], sampling: Sampling
) -> list[Node]:
    """The filtered value of each channel that the image has."""
    sampling = _resolve_undefined(sampling, coordinates[0].type, image.pixel_format)
    taps_by_dim = [
        _select_taps(writer, coordinate, extent, sampling)
        for coordinate, extent in zip(coordinates, image.extents, strict=True)
    ]
    sums: list[Node] = []
    for reversed_taps in itertools.product(*reversed(taps_by_dim)):
        taps, mask = reversed_taps[::-1], None
        if tests := [tap.is_inside for tap in taps if tap.is_inside]:
            # Zero bits are the border colour of every format; a missing alpha is still 1.
            is_inside = builder.make_unary("-", join_operands("&", tests))
            mask = writer.define("mask", builder.make_cast(is_inside, UINT))
        index = image.make_index([tap.coordinate for tap in taps])
        channels = formats.load_pixel(writer, image.pointer, index, image.pixel_format, mask)
        if sampling.filter == "nearest":
            return channels
        weight = writer.define("weight", join_operands("*", (t.weight for t in taps if t.weight)))
        if sums:
            pairs = zip(channels, sums, strict=True)
            sums = [apply_function("fma", weight, channel, total) for channel, total in pairs]
        else:
            sums = [apply_operator("*", weight, channel) for channel in channels]
    return sums


def write_pixel(
    writer: FunctionWriter, image: Image, coordinates: Sequence[Node], channels: Sequence[Node]
) -> None:
    """Store a pixel, unless it lies outside the image."""
    inner = FunctionWriter()
    index = image.make_index(coordinates)
    formats.store_pixel(inner, image.pointer, index, image.pixel_format, channels)
    is_inside = join_operands("&", map(_test_inside, coordinates, image.extents))
    writer.statements.append(builder.make_if(is_inside, builder.make_block(*inner.statements)))


def _resolve_undefined(sampling: Sampling, coordinate: Type, pixel_format: PixelFormat) -> Sampling:
    """The sampler without the modes that the specification leaves undefined for this read."""
    if coordinate.integral:
        sampling = sampling._replace(normalized=False, filter="nearest")
    if formats.get_channel_type(pixel_format).integral:
        sampling = sampling._replace(filter="nearest")
    if sampling.addressing.endswith("repeat") and not sampling.normalized:
        sampling = sampling._replace(addressing="clamp_to_edge")
    return sampling


def _test_inside(coordinate: Node, extent: Node) -> Node:
    return apply_operator(
        "&", apply_operator(">=", coordinate, 0), apply_operator("<", coordinate, extent)
    )


def _select_taps(
    writer: FunctionWriter, coordinate: Node, extent: Node, sampling: Sampling
) -> list[_Tap]:
    """The one or two pixels that a coordinate selects along a dimension of `extent` pixels."""

    def make_tap(index: Node, weight: Node | None = None) -> _Tap:
        index = index if index.op in ("variable", "swizzle") else writer.define("index", index)
        last, is_inside = apply_operator("-", extent, 1), None
        if sampling.addressing == "clamp":
            is_inside = writer.define("is_inside", _test_inside(index, extent))
        elif sampling.addressing == "repeat":  # `index` is at most one pixel outside.
            wrapped = select_value(apply_operator("<", index, extent), index, 0)
            index = select_value(apply_operator(">=", index, 0), wrapped, last)
        clamped = writer.define("clamped", apply_function("clamp", index, 0, last))
        return _Tap(clamped, is_inside, weight)

    if coordinate.type.integral:
        return [make_tap(coordinate)]
    position = _unnormalize(writer, coordinate, extent, sampling)
    if sampling.filter == "linear":
        position = writer.define("position", apply_operator("-", position, 0.5))
    whole = writer.define("whole", apply_function("floor", position))
    # Both pixels of a coordinate below -2 are outside. A NaN goes there too.
    low = writer.define("low", select_value(apply_operator(">", whole, -2), whole, -2))
    limited = select_value(apply_operator("<", low, _MAX_COORDINATE), low, _MAX_COORDINATE)
    first = writer.define("first", builder.make_cast(limited, INT))
    if sampling.filter == "nearest":
        return [make_tap(first)]
    fraction = writer.define("fraction", apply_operator("-", position, whole))
    remainder = writer.define(
        "remainder", apply_operator("-", builder.make_number(FLOAT, 1), fraction)
    )
    return [make_tap(first, remainder), make_tap(apply_operator("+", first, 1), fraction)]


def _unnormalize(writer: FunctionWriter, value: Node, extent: Node, sampling: Sampling) -> Node:
    """A floating-point coordinate in pixels."""
    if not sampling.normalized:
        return value
    if sampling.addressing == "repeat":
        value = apply_operator("-", value, apply_function("floor", value))
    elif sampling.addressing == "mirrored_repeat":
        half = apply_function("rint", apply_operator("*", value, 0.5))
        value = apply_function("fabs", apply_function("fma", half, -2, value))
    return writer.define("position", apply_operator("*", value, builder.make_cast(extent, FLOAT)))
