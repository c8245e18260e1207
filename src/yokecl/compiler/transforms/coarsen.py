"""Thread coarsening: one work-item does the work of several ids along x, one after another.

A GPU then has more loads in flight and fewer work-groups to start, which is what limits a light
kernel. In each step neighbouring work-items take neighbouring ids, so their accesses coalesce.
"""

from dataclasses import replace

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Module, Node
from yokecl.compiler.ir.types import VOID
from yokecl.compiler.transforms.work_items import make_query, replace_queries


def outline_kernel(module: Module) -> tuple[Module, Node]:
    """Move the entry's body to a function. Returns the module, and the call of that function."""
    kernel, name = module.kernel, builder.make_name("work_item")
    parameters = tuple(replace(p, name=builder.make_name(p.name)) for p in kernel.parameters)
    call = builder.make_call(name, VOID, *map(builder.make_reference, parameters))
    unqualified = tuple(replace(parameter, qualifiers=()) for parameter in kernel.parameters)
    functions = {
        **module.functions,
        name: kernel._replace(parameters=unqualified),
        module.entry: kernel._replace(parameters=parameters, body=call),
    }
    return module._replace(functions=functions), call


def coarsen_kernel(module: Module, factor: int) -> Module:
    """Work-groups from `x` to `z` do the work of the ids from `x * factor` to `z * factor`.

    The kernel must not observe its work-groups.
    """
    global_id = builder.make_variable("id", module.size_type)
    module = replace_queries(module, ["get_global_id"], 1, lambda name, dim: global_id)
    module, call = outline_kernel(module)
    local_id = make_query(module, "get_local_id", 0)
    group_start = builder.make_binary("-", make_query(module, "get_global_id", 0), local_id)
    first_id = builder.make_binary("+", builder.make_binary("*", group_start, factor), local_id)
    advance = builder.make_assignment(global_id, make_query(module, "get_local_size", 0), "+")
    body = builder.make_block(
        builder.make_declaration(global_id, first_id), call, *[advance, call] * (factor - 1)
    )
    return module.replace_kernel(module.kernel._replace(body=body))
