"""Expresses a kernel's work-group functions by its global ids, for one local size.

    get_local_id(0)  ->  (get_global_id(0) - get_global_offset(0)) % 64

The analysis proves whole work-groups independent. On this form it proves single work-items
independent, which running them in lockstep needs.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

from yokecl.compiler.analysis.flow import Flow
from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Module, Node, UnsupportedError
from yokecl.compiler.parsed import ParsedKernel
from yokecl.compiler.transforms.work_items import (
    GROUP_QUERIES,
    expand_linear_ids,
    make_query,
    replace_queries,
)


def ungroup_kernel(kernel: ParsedKernel, local_size: Sequence[int]) -> ParsedKernel:
    """Raises `UnsupportedError` if work-items cooperate, as through `local` memory or a barrier."""
    get_module = functools.cache(lambda bits: _ungroup_module(kernel.get_module(bits), local_size))
    module = get_module(64)
    for use in Flow(module, module.kernel).find_group_uses():
        if use.op != "builtin":
            raise UnsupportedError("`local` memory", use)
        if use.name not in GROUP_QUERIES:  # Those that remain are beyond the launch's dimensions.
            raise UnsupportedError(f"a call of `{use.name}`", use)
    signature = replace(kernel.signature, sees_groups=False)
    return replace(kernel, signature=signature, get_module=get_module)


def _ungroup_module(module: Module, local_size: Sequence[int]) -> Module:
    def answer(name: str, dim: int) -> Node:
        size = local_size[dim]
        if name.endswith("local_size"):
            return builder.make_number(module.size_type, size)
        if name == "get_num_groups":
            return builder.make_binary("/", make_query(module, "get_global_size", dim), size)
        operands = (make_query(module, f"get_global_{query}", dim) for query in ("id", "offset"))
        index = builder.make_binary("-", *operands)
        return builder.make_binary("%" if name == "get_local_id" else "/", index, size)

    dims = len(local_size)
    return replace_queries(expand_linear_ids(module, dims), GROUP_QUERIES, dims, answer)
