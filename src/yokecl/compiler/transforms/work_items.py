"""Makes the work-item functions describe the whole launch, although only a slab of it runs.

    get_global_size(0)  ->  size0
    get_group_id(0)     ->  get_group_id(0) + (get_global_offset(0) - offset0) / get_local_size(0)

Beyond the launch's dimensions, the driver's own answer is right.
"""

from collections.abc import Callable, Collection

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Function, Module, Node
from yokecl.compiler.ir.types import UINT
from yokecl.compiler.ir.visitor import get_constant, rewrite_module
from yokecl.compiler.results import Extra
from yokecl.compiler.transforms.extras import make_extra

GROUP_QUERIES = (
    "get_local_id", "get_group_id", "get_local_size", "get_enqueued_local_size", "get_num_groups",
)  # fmt: skip
_SLAB_DEPENDENT = ("get_global_size", "get_global_offset", "get_num_groups", "get_group_id")


def make_query(module: Module, name: str, dim: int) -> Node:
    """A call such as `get_global_id(dim)`."""
    return builder.make_builtin(name, module.size_type, builder.make_number(UINT, dim))


def replace_queries(
    module: Module, names: Collection[str], dims: int, answer: Callable[[str, int], Node]
) -> Module:
    """Replace each call `name(dim)` with `dim < dims` by `answer(name, dim)`."""
    selectors: dict[str, Function] = {}

    def make_selector(name: str) -> Function:
        """A function that answers for a dimension that is not a constant."""
        dim = builder.make_variable("dim", UINT)
        value = builder.make_builtin(name, module.size_type, dim)
        for index in reversed(range(dims)):
            is_index = builder.make_binary("==", dim, index)
            value = builder.make_choice(is_index, answer(name, index), value)
        return Function((builder.make_declaration(dim),), Node("return", args=(value,)), value.type)

    def replace_query(call: Node) -> Node:
        if call.op != "builtin" or call.name not in names:
            return call
        dim = get_constant(call.args[0])
        if dim is not None:
            return answer(call.name, dim) if dim < dims else call
        selector = builder.make_name(call.name)
        selectors[selector] = make_selector(call.name)
        return builder.make_call(selector, call.type, *call.args)

    module = rewrite_module(module, replace_query)
    return module._replace(functions={**module.functions, **selectors})


def expand_linear_ids(module: Module, dims: int) -> Module:
    """Express `get_global_linear_id()` and `get_local_linear_id()` by dimension."""

    def expand(call: Node) -> Node:
        if call.op != "builtin" or not call.name.endswith(("global_linear_id", "local_linear_id")):
            return call
        scope, total = call.name.split("_")[1], None
        for dim in reversed(range(dims)):
            index = make_query(module, f"get_{scope}_id", dim)
            if scope == "global":
                index = builder.make_binary(
                    "-", index, make_query(module, "get_global_offset", dim)
                )
            if total is not None:
                size = make_query(module, f"get_{scope}_size", dim)
                index = builder.make_binary("+", builder.make_binary("*", total, size), index)
            total = index
        return total or call

    return rewrite_module(module, expand)


def rebase_work_items(module: Module, dims: int) -> Module:
    """Answer from `size` and `offset` extras, for a slab that is enqueued with a global offset."""

    def answer(name: str, dim: int) -> Node:
        size, offset = (
            builder.make_cast(make_extra(module, extra), module.size_type)
            for extra in (Extra("size", dim=dim), Extra("offset", dim=dim))
        )
        if name in ("get_global_size", "get_global_offset"):
            return size if name == "get_global_size" else offset
        local_size = make_query(module, "get_local_size", dim)
        if name == "get_num_groups":
            return builder.make_binary("/", size, local_size)
        skipped = builder.make_binary("-", make_query(module, "get_global_offset", dim), offset)
        skipped_groups = builder.make_binary("/", skipped, local_size)
        return builder.make_binary("+", make_query(module, name, dim), skipped_groups)

    return replace_queries(module, _SLAB_DEPENDENT, dims, answer)
