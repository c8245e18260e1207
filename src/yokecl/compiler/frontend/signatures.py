"""What is known of each kernel before any launch."""

import re
from typing import Any

from yokecl.compiler.analysis.flow import Flow
from yokecl.compiler.frontend import clang
from yokecl.compiler.ir.dtypes import get_dtype
from yokecl.compiler.ir.nodes import Function, Program
from yokecl.compiler.ir.types import Type
from yokecl.compiler.results import Parameter, Signature

_KERNEL = re.compile(r"(?<!\w)(__)?kernel\b")
_REQUIRED = re.compile(r"reqd_work_group_size\((\d+), (\d+), (\d+)\)")


def print_heading(function: clang.Cursor) -> str:
    """A function's attributes and prototype, from its first declaration and from this one."""
    return " ".join(
        clang.print_declaration(c).partition("\n")[0] for c in (function.canonical, function)
    )


def is_kernel(text: str) -> bool:
    """Whether a `heading` is a kernel's."""
    return _KERNEL.search(text) is not None


def create_signature(
    cursor: clang.Cursor, text: str, kernel: Function, program: Program, trusted: bool
) -> Signature:
    """The signature of the kernel with the heading `text`. Errors make a body not `trusted`."""
    flow = Flow(program, kernel)
    alignments, texels = flow.find_alignments(), flow.find_texel_types()
    parameters = tuple(
        _create_parameter(declaration, node.type, alignments.get(i, 1), texels.get(i, set()))
        for i, (declaration, node) in enumerate(
            zip(cursor.get_arguments(), kernel.parameters, strict=True)
        )
    )
    match = _REQUIRED.search(text)
    required = (int(match[1]), int(match[2]), int(match[3])) if match else None
    index_parameters = frozenset(
        i
        for i in flow.find_index_parameters()
        if parameters[i].kind == "value" and _holds_integer(kernel.parameters[i].type)
    ) | {i for i in flow.find_float_index_parameters() if parameters[i].kind == "value"}
    sees_groups, dimensions = (flow.sees_groups(), flow.dimensions()) if trusted else (True, 3)
    return Signature(
        cursor.spelling,
        parameters,
        required,
        sees_groups,
        index_parameters,
        dimensions,
        flow.private_bytes(),
    )


def _holds_integer(type_: Type) -> bool:
    return type_.inner.integral or any(_holds_integer(member.type) for member in type_.fields)


def _create_parameter(
    cursor: clang.Cursor, type_: Type, alignment: int, texels: set[str]
) -> Parameter:
    name, declared = cursor.spelling, cursor.type
    text = re.sub(r"\b__(?=[a-z])", "", re.sub(r"__private ?", "", declared.spelling)).strip()
    text = re.sub(r"^((?:const |volatile )+)(global|local|constant) ", r"\2 \1", text)
    if type_.kind == "sampler":
        return Parameter(name, "sampler", text, None)
    if type_.kind == "image":
        texel: Any = texels.pop() if len(texels) == 1 else ""
        read_only = "__read_only" in declared.get_canonical().spelling
        return Parameter(
            name, "image", text, None, read_only=read_only, image_dims=type_.count, texel=texel
        )
    if type_.kind != "pointer":
        return Parameter(name, "value", text, get_dtype(type_))
    canonical = declared.get_canonical()
    constant = type_.space == "constant"
    target = canonical.get_pointee() if canonical.get_pointee().spelling else canonical
    return Parameter(
        name,
        "local" if type_.space == "local" else "buffer",
        text,
        get_dtype(type_.inner),
        alignment=max(alignment, type_.inner.alignment),
        constant=constant,
        read_only=constant or target.is_const_qualified(),
    )
