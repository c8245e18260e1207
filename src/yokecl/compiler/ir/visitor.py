"""Traversals of the IR. None recurses, because a long sum is a tree thousands of nodes deep."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from yokecl.compiler.ir.nodes import Module, Node

_STATEFUL_BUILTINS = ("atom", "work_group", "sub_group", "printf")


def fold_tree[Result](root: Node, visit: Callable[[Node, list[Result]], Result]) -> Result:
    """Call `visit(node, results of its operands)` on each node, operands first, left to right."""
    results: list[Result] = []
    stack = [(root, False)]
    while stack:
        node, expanded = stack.pop()
        if node.args and not expanded:
            stack.append((node, True))
            stack.extend([(operand, False) for operand in reversed(node.args)])
            continue
        first = len(results) - len(node.args)
        results[first:] = [visit(node, results[first:])]
    return results[0]


def rewrite_tree(root: Node, rewrite: Callable[[Node], Node]) -> Node:
    """Replace each node by `rewrite(node)`, which sees its operands already rewritten."""
    return fold_tree(root, lambda node, args: rewrite(node.replace_args(*args)))


def rewrite_module(module: Module, rewrite: Callable[[Node], Node]) -> Module:
    """`rewrite_tree` on the body of every function."""
    functions = {
        name: function._replace(body=rewrite_tree(function.body, rewrite))
        for name, function in module.functions.items()
    }
    return module._replace(functions=functions)


def rename_variables(root: Node, names: Mapping[str, str]) -> Node:
    """The tree with the variables and labels in `names` renamed, declarations included."""

    def rename(node: Node) -> Node:
        named = node.op in ("variable", "declare", "label", "goto") and node.name in names
        return replace(node, name=names[node.name]) if named else node

    return rewrite_tree(root, rename)


def has_side_effects(root: Node) -> bool:
    """Whether dropping or repeating the expression could change what the kernel does."""
    return any(map(_is_effectful, root.walk()))


def _is_effectful(node: Node) -> bool:
    if node.op != "builtin":
        return node.op in ("assign", "step", "call", "unknown") or "volatile" in node.qualifiers
    takes_memory = any(operand.type.kind in ("pointer", "image") for operand in node.args)
    return takes_memory or node.type.kind == "void" or node.name.startswith(_STATEFUL_BUILTINS)


def get_constant(node: Node) -> int | None:
    """The value of an integer literal, through any integer conversions."""
    if not node.type.integral:
        return None
    if node.op == "number":
        return int(node.number)
    value = get_constant(node.args[0]) if node.op == "cast" else None
    if value is None or node.type.kind == "bool":
        return None if value is None else int(value != 0)
    low, high = node.type.limits
    return (value - low) % (high - low + 1) + low
