"""Checks the invariants that passes must keep."""

from yokecl.compiler.ir.nodes import Function, Module


def verify_module(module: Module) -> None:
    """Raise `AssertionError` unless every name resolves within its function or at program scope."""
    for name, function in module.functions.items():
        for problem in _find_problems(module, function):
            raise AssertionError(f"invalid IR in function {name!r}: {problem}")


def _find_problems(module: Module, function: Function) -> list[str]:
    nodes = [*function.parameters, *function.body.walk()]
    declarations, problems = dict(module.variables), []
    for node in nodes:
        if node.op in ("declare", "label"):
            if node.name in declarations:
                problems.append(f"{node.name!r} is declared twice")
            declarations[node.name] = node
    for node in nodes:
        if node.op in ("variable", "goto"):
            if node.name not in declarations:
                problems.append(f"{node.name!r} is not declared")
            elif declarations[node.name].type != node.type:
                problems.append(f"{node.name!r} is used with another type than it is declared with")
        elif node.op == "call":
            callee = module.functions.get(node.name)
            if callee is None or len(callee.parameters) != len(node.args):
                problems.append(f"no function {node.name!r} takes {len(node.args)} arguments")
    return problems
