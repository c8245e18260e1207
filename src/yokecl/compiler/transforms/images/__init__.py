"""Lowers images to buffers, and their built-in functions to loads, stores and arithmetic.

    kernel void k(read_only image2d_t a)    ->    kernel void k(global uchar *a)
    read_imagef(a, edge, p)                 ->    a[clamp(p.y, 0, h - 1) * w + clamp(p.x, 0, w - 1)]

The formats and samplers become part of the code. The sizes are `extent` extras. A sampler parameter
becomes an `int` that nothing reads.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from yokecl.compiler.analysis.flow import Flow
from yokecl.compiler.ir import builder
from yokecl.compiler.ir.constants import CHANNEL_VALUES, FENCE_BITS, SAMPLER_BITS, SAMPLER_FIELDS
from yokecl.compiler.ir.nodes import Function, Module, Node, UnsupportedError
from yokecl.compiler.ir.types import INT, VOID, Type, make_integer, make_pointer
from yokecl.compiler.ir.visitor import get_constant, has_side_effects, rewrite_tree
from yokecl.compiler.parsed import ParsedKernel
from yokecl.compiler.results import ArrayArgument, Extra, Launch, PixelFormat, Sampling
from yokecl.compiler.transforms.extras import find_extras, make_extra
from yokecl.compiler.transforms.images import formats, sampling
from yokecl.compiler.transforms.images.writer import FunctionWriter, apply_operator
from yokecl.compiler.transforms.rebase import replace_size_query

_BARRIERS = ("barrier", "work_group_barrier", "sub_group_barrier")


class ImageBinding(NamedTuple):
    """What lowered code depends on in the arguments of a launch."""

    arguments: tuple[PixelFormat | Sampling | None, ...]
    """By parameter."""
    has_wide_indices: bool
    """An image has more pixels than an `int` counts."""


def get_image_binding(launch: Launch) -> ImageBinding | None:
    """None if the launch has no image and no sampler."""
    arguments, pixel_count = [], 0
    for argument in launch.arguments:
        if isinstance(argument, ArrayArgument) and argument.pixel_format:
            pixel_count = max(pixel_count, math.prod(argument.shape))
            argument = argument.pixel_format
        arguments.append(argument if isinstance(argument, PixelFormat | Sampling) else None)
    return ImageBinding(tuple(arguments), pixel_count > INT.limits[1]) if any(arguments) else None


def lower_kernel(kernel: ParsedKernel, binding: ImageBinding | None) -> ParsedKernel:
    """The kernel whose modules are lowered. Its `get_module` may raise `UnsupportedError`."""
    if binding is None:
        return kernel
    get_module = functools.cache(lambda bits: lower_images(kernel.get_module(bits), binding))
    return replace(kernel, get_module=get_module)


def bind_extents(kernel: ParsedKernel, launch: Launch) -> ParsedKernel:
    """For the analysis of a lowered kernel: declare its `extent` extras with the launch's sizes."""

    def get_module(bits: int) -> Module:
        module, declarations = kernel.get_module(bits), []
        for extra in find_extras(module):
            variable = make_extra(module, extra)
            extent = launch.arguments[extra.position].shape[-1 - extra.dim]
            value = builder.make_number(variable.type, extent)
            declarations.append(builder.make_declaration(variable, value))
        body = builder.make_block(*declarations, module.kernel.body)
        return module.replace_kernel(module.kernel._replace(body=body))

    if get_image_binding(launch) is None:
        return kernel
    return replace(kernel, get_module=functools.cache(get_module))


def lower_images(module: Module, binding: ImageBinding) -> Module:
    """The module without image and sampler types. The nodes of the user's code keep their ids."""
    lowering = _Lowering(module, binding)
    functions = {
        name: function._replace(
            parameters=tuple(map(lowering.lower_node, function.parameters)),
            body=rewrite_tree(function.body, lowering.lower_node),
        )
        for name, function in module.functions.items()
    }
    variables = {
        name: rewrite_tree(declaration, lowering.lower_node)
        for name, declaration in module.variables.items()
    }
    return module._replace(
        functions={**lowering.functions, **functions},
        variables=variables,
        extensions=tuple(name for name in module.extensions if "image" not in name),
    )


def _decode_sampler(bits: int) -> Sampling:
    fields: dict[str, Any] = {
        prefix: name.removeprefix(f"{prefix}_").lower()
        for prefix, mask in SAMPLER_FIELDS.items()
        for name, value in SAMPLER_BITS.items()
        if name.startswith(prefix) and value == bits & mask
    }
    is_normalized = bool(bits & SAMPLER_BITS["CLK_NORMALIZED_COORDS_TRUE"])
    return Sampling(
        is_normalized, fields.get("CLK_ADDRESS", "none"), fields.get("CLK_FILTER", "nearest")
    )


def _find_sampler_sources(module: Module) -> Mapping[str, list[Node]]:
    """By name, the values that each sampler variable or parameter is initialized with."""
    sources: dict[str, list[Node]] = {}
    for node in (*module.variables.values(), *module.walk()):
        if node.op == "declare" and node.type.kind == "sampler":
            sources[node.name] = list(node.args)
        elif node.op == "call":
            parameters = module.functions[node.name].parameters
            for parameter, value in zip(parameters, node.args, strict=False):
                if parameter.type.kind == "sampler":
                    sources.setdefault(parameter.name, []).append(value)
    return sources


class _Lowering:
    def __init__(self, module: Module, binding: ImageBinding) -> None:
        self._module, self._binding = module, binding
        self._flow = Flow(module, module.kernel)
        self._sampler_sources = _find_sampler_sources(module)
        self._originals = {node.id: node for node in module.walk() if node.op == "builtin"}
        self._pointer_type = make_pointer(
            make_integer(1, signed=False), "global", module.size_type.size
        )
        self._has_read_write = any("read_write" in p.type.name for p in module.kernel.parameters)
        self.functions: dict[str, Function] = {}
        """One for each read and each write, so that the analysis tells their contexts apart."""

    def lower_node(self, node: Node) -> Node:
        """`node`, whose operands are already lowered, without images and samplers."""
        if node.type.kind == "image":
            return replace(node, type=self._pointer_type, qualifiers=())
        if node.type.kind == "sampler":
            if node.op == "cast" and node.args[0].op != "number":
                raise UnsupportedError("a sampler that is not a constant", node)
            return node.args[0] if node.op == "cast" else replace(node, type=INT)
        if node.op != "builtin":
            return node
        original = self._originals.get(node.id, node)
        if any(operand.type.kind == "image" for operand in original.args):
            return self._lower_image_call(node, original)
        return self._lower_fence(node) if self._has_read_write else node

    @staticmethod
    def _lower_fence(call: Node) -> Node:
        """A fence on images becomes one on `global` memory. A work-item needs none for itself."""
        if call.name in _BARRIERS:
            flags = apply_operator("|", call.args[0], FENCE_BITS["CLK_GLOBAL_MEM_FENCE"])
            return call.replace_args(flags, *call.args[1:])
        is_fence = call.name == "atomic_work_item_fence"
        if is_fence and get_constant(call.args[0]) == FENCE_BITS["CLK_IMAGE_MEM_FENCE"]:
            return builder.make_cast(builder.make_number(INT, 0), VOID)
        return call

    def _lower_image_call(self, call: Node, original: Node) -> Node:
        image = original.args[0]
        positions = self._flow.find_pointer_sources(image)
        if not image.type.count or len(positions) != 1 or has_side_effects(image):
            raise UnsupportedError("an image that cannot be traced to one parameter", call)
        (position,) = positions
        pixel_format = self._binding.arguments[position]
        assert isinstance(pixel_format, PixelFormat)
        if size := replace_size_query(self._module, original, position):
            return size
        if call.name == "get_image_channel_order":
            return builder.make_number(
                call.type, CHANNEL_VALUES[f"CLK_{pixel_format.channel_order}"]
            )
        if call.name == "get_image_channel_data_type":
            return builder.make_number(
                call.type, CHANNEL_VALUES[f"CLK_{pixel_format.channel_type}"]
            )
        return self._lower_access(call, original, position, pixel_format)

    def _lower_access(
        self, call: Node, original: Node, position: int, pixel_format: PixelFormat
    ) -> Node:
        """A call of a new function that does what `read_image*` or `write_image*` does."""
        is_write, dims = call.name.startswith("write_image"), original.args[0].type.count
        arguments, samplers = [], []
        for argument, source in zip(call.args, original.args, strict=True):
            if source.type.kind == "sampler":
                samplers.append(self._resolve_sampler(source))
            else:
                arguments.append(argument)
        if not (is_write or call.name.startswith("read_image")) or len(arguments) != 2 + is_write:
            raise UnsupportedError(f"a call of `{call.name}` that needs an image object", call)
        variables = [
            builder.make_variable(name, argument.type)
            for name, argument in zip(("image", "coordinate", "color"), arguments, strict=False)
        ]
        extents = [
            builder.make_cast(make_extra(self._module, Extra("extent", position, dim)), INT)
            for dim in range(dims)
        ]
        index_size = self._module.size_type.size if self._binding.has_wide_indices else INT.size
        image = sampling.Image(
            variables[0], extents, pixel_format, make_integer(index_size, signed=True)
        )
        writer, channel_type = FunctionWriter(), formats.get_channel_type(pixel_format)
        coordinates = _split_vector(variables[1], dims, variables[1].type.inner)
        if is_write:
            channels = _split_vector(variables[2], pixel_format.channel_count, channel_type)
            sampling.write_pixel(writer, image, coordinates, channels)
        else:
            channels = sampling.read_pixel(writer, image, coordinates, *samplers or [Sampling()])
            channels += [
                builder.make_number(channel_type, n) for n in (0, 0, 0, 1)[len(channels) :]
            ]
            color = [builder.make_cast(channel, call.type.inner) for channel in channels]
            writer.statements.append(Node("return", args=(builder.make_vector_literal(color),)))
        name, body = (
            builder.make_name(f"buffer_{call.name}"),
            builder.make_block(*writer.statements),
        )
        self.functions[name] = Function(
            tuple(map(builder.make_declaration, variables)), body, call.type
        )
        return replace(call, op="call", name=name, args=tuple(arguments))

    def _resolve_sampler(self, value: Node) -> Sampling:
        if value.op == "cast" and (bits := get_constant(value.args[0])) is not None:
            return _decode_sampler(bits)
        found: set[Sampling] = set()
        if value.op == "variable":
            found.update(map(self._resolve_sampler, self._sampler_sources.get(value.name, ())))
            pairs = zip(self._module.kernel.parameters, self._binding.arguments, strict=True)
            found.update(a for p, a in pairs if p.name == value.name and isinstance(a, Sampling))
        if len(found) != 1:
            raise UnsupportedError("a sampler that is chosen at run time", value)
        return found.pop()


def _split_vector(vector: Node, count: int, type_: Type) -> list[Node]:
    return [builder.make_cast(builder.make_swizzle(vector, lane), type_) for lane in range(count)]
