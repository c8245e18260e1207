"""Extracts one kernel from a program, with a clone of the callee for each call.

    int f(int *p) {...}                       int f1(int *p) {...}  int f2(int *p) {...}
    kernel void k(a, b) { f(a); f(b); }  ->   kernel void k(a, b) { f1(a); f2(b); }

Whatever an analysis finds about a node then holds for one calling context, as after inlining, but
control flow stays structured. The printer merges the clones that no pass has made different.
"""

from dataclasses import replace

from yokecl.compiler.ir.builder import make_block, make_name
from yokecl.compiler.ir.nodes import Function, Module, Node, Program, allocate_id
from yokecl.compiler.ir.visitor import fold_tree

MAX_CLONED_NODES = 50_000
"""Past this size, calls share the clones that exist."""


def extract_kernel(program: Program, name: str) -> Module:
    """The module whose entry is `program.functions[name]`."""
    extractor = _Extractor(program)
    entry = extractor.clone_function(name)
    return Module(entry, extractor.functions, extractor.variables, program.size_type)


class _Extractor:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.functions: dict[str, Function] = {}
        self.variables: dict[str, Node] = {}
        self._latest_clones: dict[str, str] = {}
        self._call_stack: list[str] = []
        self._node_count = 0

    def clone_function(self, name: str) -> str:
        """Returns the clone's name."""
        if self._node_count > MAX_CLONED_NODES and name in self._latest_clones:
            return self._latest_clones[name]
        function = self._program.functions[name]
        names = {
            node.name: make_name(node.name)
            for node in (*function.parameters, *function.body.walk())
            if node.op in ("declare", "label") and "constant" not in node.qualifiers
        }

        def clone(node: Node, args: list[Node]) -> Node:
            self._node_count += 1
            if node.op == "declare" and "constant" in node.qualifiers:
                self.variables.setdefault(node.name, node)  # Only a kernel may declare one.
                return make_block()
            node = replace(node, args=tuple(args), id=allocate_id())
            if node.op == "call":
                return self._clone_call(node)
            if node.op == "variable":
                self._use_variable(node.name)
            is_named = node.op in ("variable", "declare", "label", "goto") and node.name in names
            return replace(node, name=names[node.name]) if is_named else node

        self._call_stack.append(name)
        parameters = tuple(clone(parameter, []) for parameter in function.parameters)
        body = fold_tree(function.body, clone)
        self._call_stack.pop()
        self._latest_clones[name] = clone_name = make_name(name)
        self.functions[clone_name] = function._replace(parameters=parameters, body=body)
        return clone_name

    def _clone_call(self, call: Node) -> Node:
        if call.name in self._call_stack or call.name not in self._program.functions:
            return replace(call, op="unknown", name="a recursive call")
        return replace(call, name=self.clone_function(call.name))

    def _use_variable(self, name: str) -> None:
        declaration = self._program.variables.get(name)
        if declaration is None or name in self.variables:
            return
        self.variables[name] = declaration
        for node in declaration.walk():
            if node.op == "variable":
                self._use_variable(node.name)
        self.variables[name] = self.variables.pop(name)  # After those that it refers to.
