"""Adds or removes `restrict` on the entry's pointer parameters."""

import re
from dataclasses import replace

from yokecl.compiler.ir.nodes import Module, Node

_SYNCHRONIZES = re.compile(r"barrier|fence|atom|async")


def remove_restrict(module: Module) -> Module:
    """For a launch whose arguments overlap, whatever the source declares."""

    def remove(parameter: Node) -> Node:
        return replace(
            parameter, qualifiers=tuple(q for q in parameter.qualifiers if q != "restrict")
        )

    functions = {
        name: function._replace(parameters=tuple(map(remove, function.parameters)))
        for name, function in module.functions.items()
    }
    return module._replace(functions=functions)


def add_restrict(module: Module) -> Module:
    """For a launch whose arguments do not overlap.

    To a compiler, `restrict` also says that no other work-item changes the memory, so a kernel
    that synchronizes is left as it is.
    """
    if any(node.op == "builtin" and _SYNCHRONIZES.search(node.name) for node in module.walk()):
        return module
    parameters = tuple(
        replace(parameter, qualifiers=tuple(sorted({*parameter.qualifiers, "restrict"})))
        if parameter.type.space in ("global", "constant")
        else parameter
        for parameter in module.kernel.parameters
    )
    return module.replace_kernel(module.kernel._replace(parameters=parameters))
