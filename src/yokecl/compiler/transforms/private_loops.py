"""Prepares loops over small private arrays, such as a median filter's sort, for the vectorizer.

    int j;                                     for (int j1 = 0; ...) v[j1] = ...;
    for (j = 0; ...) v[j] = ...;         ->    #pragma unroll
    for (...) { j = i - 1; while ... }         for (...) { int j2 = i - 1; while ... }

The vectorizer gives a variable one shape, so an index that varies between lanes in one loop would
vary in all. Once a nest is unrolled its indices are constants, and the array can be in registers.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import FULL_UNROLL, Module, Node
from yokecl.compiler.ir.visitor import rename_variables, rewrite_module, rewrite_tree

_MAX_UNROLLED_LENGTH = 32
"""Of a private array, and so the largest trip count of a loop that indexes it."""


def optimize_private_loops(module: Module, short_loops: Collection[int]) -> Module:
    """`short_loops` are the ids of the loops that have a small, constant trip count."""
    lengths = [n.type.count for n in module.walk() if n.op == "declare" and n.type.kind == "array"]
    if not lengths:
        return module
    owners = {
        node.name: name
        for name, function in module.functions.items()
        for node in function.body.walk()
        if node.op == "declare"
    }
    shared = {
        node.name
        for name, function in module.functions.items()
        for node in function.body.walk()
        if node.op == "variable" and owners.get(node.name) != name
    }
    functions = {
        name: function._replace(body=_split_live_ranges(function.body, shared))
        for name, function in module.functions.items()
    }
    module = module._replace(functions=functions)

    def unroll_nest(node: Node) -> Node:
        if node.id not in short_loops or not _is_private_nest(module, node):
            return node
        return rewrite_tree(
            node, lambda n: replace(n, number=FULL_UNROLL) if n.op == "loop" and not n.number else n
        )

    return rewrite_module(module, unroll_nest) if max(lengths) <= _MAX_UNROLLED_LENGTH else module


def is_private_access(access: Node) -> bool:
    """Whether the `deref` certainly reaches a private variable."""
    return access.args[0].type.space == "private"


def walk_with_callees(module: Module, root: Node) -> Iterator[Node]:
    """The nodes of `root`, and of the functions that it calls at any depth."""
    for node in root.walk():
        yield node
        if node.op == "call":
            yield from walk_with_callees(module, module.functions[node.name].body)


def _is_private_nest(module: Module, loop: Node) -> bool:
    """Whether it accesses only private memory, and has at most one level of short loops inside."""
    nodes = list(walk_with_callees(module, loop))
    accesses = [node for node in nodes if node.op == "deref"]
    if not accesses or not all(map(is_private_access, accesses)):
        return False
    return all(_is_array_loop(node) for node in nodes[1:] if node.op == "loop")


def _is_array_loop(loop: Node) -> bool:
    """Whether it is an innermost loop that steps an index."""
    nodes = list(loop.walk())
    stepped = {node.args[0].name for node in nodes if node.op == "step"}
    pointers = (node for node in nodes if node.op == "deref")
    indices = {
        node.name for pointer in pointers for node in pointer.walk() if node.op == "variable"
    }
    return not stepped.isdisjoint(indices) and all(node.op != "loop" for node in nodes[1:])


def _split_live_ranges(body: Node, shared: set[str]) -> Node:
    """Declare a variable anew in each block that assigns it, if no value leaves such a block.

    Other functions refer to the variables in `shared`, which therefore stay as they are.
    """
    nodes = list(body.walk())
    if any(node.op in ("label", "case") for node in nodes):
        return body
    declared = {n.name for n in nodes if n.op == "declare" and n.type.integral and not n.qualifiers}
    declared -= shared | {node.args[0].name for node in nodes if node.op == "address"}
    uncovered: set[str] = set()

    def split(node: Node, names: set[str]) -> Node:
        """`names` are the variables that no enclosing block has declared anew."""
        if node.op not in ("block", "if", "loop"):
            uncovered.update(n.name for n in node.walk() if n.op == "variable" and n.name in names)
            return node
        statements: list[Node] = []
        renamed: dict[str, str] = {}
        for statement in node.args:
            target = _get_overwritten(statement) if node.op == "block" else None
            if target is None or target.name not in names - renamed.keys():
                statement = split(statement, names - renamed.keys())
            else:
                variable = builder.make_variable(target.name, target.type)
                value = split(statement.args[1], names - renamed.keys())
                statement = builder.make_declaration(variable, value)
                renamed[target.name] = variable.name
            statements.append(rename_variables(statement, renamed) if renamed else statement)
        return node.replace_args(*statements)

    split(body, declared)
    return split(body, declared - uncovered)


def _get_overwritten(statement: Node) -> Node | None:
    """The variable that the statement assigns without reading it."""
    if statement.op != "assign" or statement.name or statement.args[0].op != "variable":
        return None
    target, value = statement.args
    return None if any(node.name == target.name for node in value.walk()) else target
