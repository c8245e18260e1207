"""The image functions: which pixels a call can reach."""

import math

from yokecl.compiler.analysis import reals, values
from yokecl.compiler.analysis.affine import (
    AffineExpr,
    conjoin,
    constrain_range,
    make_constant,
    make_unknown,
)
from yokecl.compiler.analysis.state import AbstractState
from yokecl.compiler.analysis.values import Pointer, Real, Value
from yokecl.compiler.ir.constants import SAMPLER_BITS
from yokecl.compiler.ir.nodes import Node, UnprovableError
from yokecl.compiler.ir.types import Type
from yokecl.compiler.results import ArrayArgument, Sampling

_ADDRESSING_MASK = 0xE
_SUBPIXELS = 256
"""Texture units hold a coordinate with eight fractional bits."""
_WRAPPING = (SAMPLER_BITS["CLK_ADDRESS_REPEAT"], SAMPLER_BITS["CLK_ADDRESS_MIRRORED_REPEAT"])


def get_sampler_bits(sampling: Sampling) -> int:
    """A sampler argument as the number that the same sampler is in the source."""
    addressing = SAMPLER_BITS[f"CLK_ADDRESS_{sampling.addressing.upper()}"]
    return addressing | SAMPLER_BITS[f"CLK_FILTER_{sampling.filter.upper()}"] | sampling.normalized


def get_pixel_bytes(place: ArrayArgument) -> int:
    """The size of one pixel."""
    return place.nbytes // max(math.prod(place.shape), 1)


def _resolve_image(
    machine: AbstractState, node: Node, value: Value
) -> tuple[Pointer, ArrayArgument]:
    if isinstance(value, Pointer) and len(value.targets) == 1 and node.args[0].type.count:
        (position,) = value.targets
        if isinstance(position, int):
            return value, machine.launch.arguments[position]
    raise UnprovableError("only `image2d_t` and `image3d_t` parameters are analysed", node)


def _record(
    machine: AbstractState,
    node: Node,
    image: Pointer,
    place: ArrayArgument,
    pixel: list[AffineExpr],
) -> None:
    index = make_constant(0)
    for length, coordinate in zip(place.shape, reversed(pixel), strict=True):
        index = index * length + coordinate
    size, writes = get_pixel_bytes(place), node.name.startswith("write")
    pointer = Pointer(image.targets, index * size)
    machine.record(pointer, size, node, write=writes, pixel=tuple(pixel))


def read_image(machine: AbstractState, node: Node, arguments: list[Value]) -> Value:
    """`read_image*`. Beyond an edge it counts as reading the edge, which then bounds the part."""
    image, place = _resolve_image(machine, node, arguments[0])
    sampled = node.args[1].type.kind == "sampler"
    sampler = arguments[1] if sampled else make_constant(0)
    type_ = node.args[1 + sampled].type
    lanes = values.get_lanes(arguments[1 + sampled], type_, 0)
    pixel = []
    for lane, length in zip(lanes, reversed(place.shape), strict=False):
        coordinate = _sample_coordinate(machine, lane, type_.inner, sampler)
        if coordinate is None:
            pixel.append(make_unknown(0, length - 1))
        else:
            coordinate = machine.integers.extreme("max", coordinate, make_constant(0))
            pixel.append(machine.integers.extreme("min", coordinate, make_constant(length - 1)))
    _record(machine, node, image, place, pixel)
    return None


def _sample_coordinate(
    machine: AbstractState, lane: Value, type_: Type, sampler: Value
) -> AffineExpr | None:
    """Any of the pixels that a coordinate selects, or None if it could be any at all."""
    if not isinstance(sampler, AffineExpr) or sampler.terms:
        return None
    bits = sampler.const
    if bits & SAMPLER_BITS["CLK_NORMALIZED_COORDS_TRUE"] or bits & _ADDRESSING_MASK in _WRAPPING:
        return None
    if type_.integral:
        pixel = machine.exact(lane, type_)
    elif isinstance(lane, Real) and lane.is_exact and lane.denominator <= _SUBPIXELS:
        pixel = reals.round_to_integer(machine.integers, lane, "rtn")
    else:  # Subtracting a slab's origin from an inexact coordinate could change how it rounds.
        return None
    if not bits & SAMPLER_BITS["CLK_FILTER_LINEAR"]:
        return pixel
    # The neighbour is fetched even with a weight of 0, and a NaN there would show.
    return pixel + make_unknown(-1, 1)


def write_image(machine: AbstractState, node: Node, arguments: list[Value]) -> Value:
    """`write_image*`. A write outside the image is undefined, and devices drop it."""
    image, place = _resolve_image(machine, node, arguments[0])
    type_, lengths = node.args[1].type, place.shape[::-1]
    lanes = values.get_lanes(arguments[1], type_, 0)[: len(lengths)]
    pixel = [machine.exact(lane, type_.inner) for lane in lanes]
    before = machine.save()
    machine.assume(
        conjoin(constrain_range(c, 0, n - 1) for c, n in zip(pixel, lengths, strict=True))
    )
    _record(machine, node, image, place, pixel)
    machine.restore(before)
    return None


def query_extent(machine: AbstractState, node: Node, arguments: list[Value]) -> Value:
    """`get_image_width` and its kin."""
    lengths = [
        *map(make_constant, _resolve_image(machine, node, arguments[0])[1].shape[::-1]),
        make_constant(0),
    ]
    if node.type.kind == "vector":
        return values.make_vector_value(lengths, node.type)
    return lengths[("width", "height", "depth").index(node.name.removeprefix("get_image_"))]
