"""Dead code elimination: removes the variables that nothing reads, with what only feeds them.

The vectorizer computes most values both as a vector and as a scalar, and needs only one.
"""

from collections import defaultdict

from yokecl.compiler.ir.builder import make_block
from yokecl.compiler.ir.nodes import Node
from yokecl.compiler.ir.visitor import has_side_effects, rewrite_tree


def eliminate_dead_code(body: Node) -> Node:
    """Variables that `body` does not declare count as read."""
    declared = {node.name for node in body.walk() if node.op == "declare"}
    definitions: defaultdict[str, list[Node]] = defaultdict(list)
    pending, statements = [], [body]
    while statements:
        statement = statements.pop()
        if statement.op in ("block", "if", "loop"):
            statements += statement.args
        elif (name := _get_defined_name(statement)) in declared:
            definitions[name].append(statement)
        else:  # A declaration with an effect keeps its variable, as an assignment does.
            pending.append(statement)
    pending += [node.args[0] for node in body.walk() if node.op in ("if", "loop")]
    while pending:
        for node in pending.pop().walk():
            if node.op == "variable":
                pending += definitions.pop(node.name, ())
    dead = {statement for statements in definitions.values() for statement in statements}
    return rewrite_tree(body, lambda node: make_block() if node in dead else node)


def _get_defined_name(statement: Node) -> str:
    """The variable that a statement sets, if it has no other effect."""
    if statement.op == "declare":
        name = statement.name
    elif statement.op == "assign" and statement.args[0].op == "variable":
        name = statement.args[0].name
    else:
        return ""
    return "" if any(map(has_side_effects, statement.args)) else name
