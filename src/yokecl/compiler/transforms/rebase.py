"""Lets a device hold only a slab's part of each array and image.

    kernel void k(global float *a)  ->  kernel void k(global float *part, long shift) {
                                            global float *a = (global char *)part + shift;

Image coordinates lose the part's origin, and size queries answer for the whole image.
"""

from dataclasses import replace

from yokecl.compiler.analysis.flow import Flow
from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Function, Module, Node, UnsupportedError
from yokecl.compiler.ir.types import UINT, VOID, Type
from yokecl.compiler.ir.visitor import rewrite_module
from yokecl.compiler.results import Extra
from yokecl.compiler.transforms.extras import make_extra

_IMAGE_SIDES = {"get_image_width": 0, "get_image_height": 1, "get_image_depth": 2}


def rebase_pointers(module: Module) -> Module:
    """Add a `shift` extra to each `global` and `constant` pointer parameter."""
    kernel = module.kernel
    parameters, prologue = list(kernel.parameters), []
    for position, parameter in enumerate(kernel.parameters):
        if parameter.type.space not in ("global", "constant"):
            continue
        parameters[position] = replace(parameter, name=builder.make_name(parameter.name))
        part = builder.make_reference(parameters[position])
        whole = builder.offset_pointer(part, make_extra(module, Extra("shift", position)))
        prologue.append(builder.make_declaration(builder.make_reference(parameter), whole))
    body = builder.make_block(*prologue, kernel.body)
    return module.replace_kernel(kernel._replace(parameters=tuple(parameters), body=body))


def rebase_images(module: Module) -> Module:
    """Use `origin` and `extent` extras in the built-in functions of 2-D and 3-D images."""
    if not any(parameter.type.kind == "image" for parameter in module.kernel.parameters):
        return module
    flow = Flow(module, module.kernel)
    writers: dict[str, Function] = {}

    def rebase_call(call: Node) -> Node:
        if call.op != "builtin" or not call.args or call.args[0].type.kind != "image":
            return call
        if not call.args[0].type.count or call.name.startswith("get_image_channel"):
            return call
        position, *others = flow.find_pointer_sources(call.args[0])
        if others:
            raise UnsupportedError("a very large number of calls that take images", call)
        if size := replace_size_query(module, call, position):
            return size
        if not call.name.startswith(("read_image", "write_image")):
            return call
        args = list(call.args)
        index = 2 if args[1].type.kind == "sampler" else 1
        origin = _make_sides(module, call, Extra("origin", position), args[index].type)
        if call.name.startswith("read_image"):
            args[index] = builder.make_binary("-", args[index], origin)
            return call.replace_args(*args)
        name = builder.make_name("write_pixel")
        extent = _make_sides(module, call, Extra("extent", position), args[index].type)
        writers[name] = _make_guarded_write(call, origin, extent)
        return builder.make_call(name, VOID, *args)

    module = rewrite_module(module, rebase_call)
    return module._replace(functions={**module.functions, **writers})


def _make_guarded_write(call: Node, origin: Node, extent: Node) -> Function:
    """Drops a write outside the whole image, which on NVIDIA's GPUs would destroy the context."""
    parameters = [builder.make_variable("operand", operand.type) for operand in call.args]
    image, pixel, *others = parameters
    write = call.replace_args(image, builder.make_binary("-", pixel, origin), *others)
    for dim in range(image.type.count):
        coordinate, side = (
            builder.make_cast(builder.make_swizzle(v, dim), UINT) for v in (pixel, extent)
        )
        write = builder.make_if(builder.make_binary("<", coordinate, side), write)
    return Function(tuple(map(builder.make_declaration, parameters)), write, VOID)


def name_samplers(module: Module) -> Module:
    """Declare each constant sampler that is passed to a function at program scope.

    clang puts such a variable's value in its place, but NVIDIA's driver misreads a bare number.
    """
    variables = dict(module.variables)

    def name_sampler(operand: Node) -> Node:
        if operand.op != "cast" or operand.type.kind != "sampler" or operand.args[0].op != "number":
            return operand
        variable = Node("variable", operand.type, name=f"sampler bits {operand.args[0].number}")
        variables[variable.name] = builder.make_declaration(variable, operand, "constant")
        return variable

    def name_operands(node: Node) -> Node:
        is_call = node.op in ("call", "builtin")
        return node.replace_args(*map(name_sampler, node.args)) if is_call else node

    return rewrite_module(module, name_operands)._replace(variables=variables)


def replace_size_query(module: Module, call: Node, position: int) -> Node | None:
    """`get_image_width` or its like, for the parameter at `position`. None for any other call."""
    if call.name in _IMAGE_SIDES:
        extent = make_extra(module, Extra("extent", position, _IMAGE_SIDES[call.name]))
        return builder.make_cast(extent, call.type)
    if call.name == "get_image_dim":
        return _make_sides(module, call, Extra("extent", position), call.type)
    return None


def _make_sides(module: Module, call: Node, extra: Extra, type_: Type) -> Node:
    """A vector of the extra along each dimension of the call's image, padded with zeros."""
    dims = range(call.args[0].type.count)
    sides = [
        builder.make_cast(make_extra(module, extra._replace(dim=d)), type_.inner) for d in dims
    ]
    padding = [builder.make_number(type_.inner, 0)] * (type_.count - len(sides))
    return builder.make_vector_literal(sides + padding)
