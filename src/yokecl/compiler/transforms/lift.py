"""Lambda lifting: passes the entry's variables to the functions that refer to them.

    int f(void) { return size; }                int f(long size) { return size; }
    kernel void k(long size) { f(); }     ->    kernel void k(long size) { f(size); }

OpenCL C has no mutable globals. The variables are passed by value, so callees must not assign them.
"""

import functools

from yokecl.compiler.ir.builder import make_declaration
from yokecl.compiler.ir.nodes import Module, Node
from yokecl.compiler.ir.visitor import rewrite_tree


def lift_parameters(module: Module) -> Module:
    """Close every function that the entry reaches, and drop the others."""
    functions = {}

    @functools.cache
    def close_function(name: str) -> tuple[Node, ...]:
        """Returns the variables that the function now takes after its own parameters."""

        def extend_call(node: Node) -> Node:
            if node.op != "call":
                return node
            return node.replace_args(*node.args, *close_function(node.name))

        function = module.functions[name]
        body = rewrite_tree(function.body, extend_call)
        nodes = [*function.parameters, *body.walk()]
        declared = {node.name for node in nodes if node.op == "declare"} | module.variables.keys()
        free = {n.name: n for n in nodes if n.op == "variable" and n.name not in declared}
        added = () if name == module.entry else tuple(free.values())
        parameters = (*function.parameters, *map(make_declaration, added))
        functions[name] = function._replace(parameters=parameters, body=body)
        return added

    close_function(module.entry)
    return module._replace(functions=functions)
