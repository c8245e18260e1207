"""The arrays that a pointer may be derived from: their addresses and their lengths."""

import functools
from collections import defaultdict
from collections.abc import Collection

from yokecl.compiler.analysis.flow import Flow
from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Module, Node
from yokecl.compiler.ir.types import CHAR, Type, make_pointer
from yokecl.compiler.ir.visitor import get_constant, rewrite_tree
from yokecl.compiler.results import Extra, Origin
from yokecl.compiler.transforms.extras import make_extra


class Origins:
    """Those of one module."""

    def __init__(self, module: Module, flow: Flow) -> None:
        self._module, self._flow = module, flow
        self._declarations: dict[Origin, Node] = dict(module.variables.items())
        self._owners: dict[Origin, str] = {}
        """The function that declares each origin that is not at program scope."""
        self._callers: defaultdict[str, set[str]] = defaultdict(set)
        self._initializers: defaultdict[str, list[Node]] = defaultdict(list)
        self._modified: set[str] = set()
        self._bases: dict[Origin, Node] = {}
        for name, function in module.functions.items():
            for node in (*function.parameters, *function.body.walk()):
                self._scan_node(name, node)
        self._positions: dict[str, int] = {}
        for position, parameter in enumerate(module.kernel.parameters):
            if parameter.type.kind == "pointer":
                self._declarations[position], self._owners[position] = parameter, module.entry
                self._positions[parameter.name] = position

    def _scan_node(self, function_name: str, node: Node) -> None:
        if node.op == "declare":
            self._declarations[node.name], self._owners[node.name] = node, function_name
            self._initializers[node.name] += node.args
        elif node.op == "call":
            self._callers[node.name].add(function_name)
            parameters = self._module.functions[node.name].parameters
            for parameter, value in zip(parameters, node.args, strict=False):
                self._initializers[parameter.name].append(value)
        elif node.op in ("assign", "step", "address") and node.args[0].op == "variable":
            self._modified.add(node.args[0].name)

    def find_exact(self, pointer: Node) -> Origin | None:
        """The origin at whose first byte `pointer` always points, if there is one."""
        seen = set()
        while True:
            if pointer.op == "address" and pointer.args[0].op == "variable":
                return pointer.args[0].name
            if pointer.op == "cast" and pointer.args[0].type.kind == "pointer":
                pointer = pointer.args[0]
                continue
            if pointer.op != "variable" or pointer.name in self._modified or pointer.name in seen:
                return None
            seen.add(pointer.name)
            if len(self._initializers[pointer.name]) != 1:
                return self._positions.get(pointer.name)
            (pointer,) = self._initializers[pointer.name]

    def find_possible(
        self, pointer: Node, function_name: str, traced: Collection[Origin | None]
    ) -> list[Origin]:
        """The origins to test `pointer` against. Empty if some origin cannot be tested.

        `traced` has those that the interpreter found, and None if it lost track.
        """
        space = pointer.type.space
        origins = self._flow.find_pointer_origins(pointer) if None in traced else traced
        if origins is None:
            origins = self._declarations.keys() if space in ("global", "local") else ()
        elif None in traced and space == "constant" and self._has_pointer_table:
            origins = {*origins, *self._module.variables}
        found = [o for o in origins if o is not None and space in (self.get_space(o), "generic")]
        visible = self._find_dominators(function_name)
        if any(self._owners.get(origin, function_name) not in visible for origin in found):
            return []
        return sorted(found, key=str)

    @functools.cached_property
    def _has_pointer_table(self) -> bool:
        declarations = self._module.variables.values()
        return any(node.type.kind == "pointer" for table in declarations for node in table.walk())

    def _find_dominators(self, function_name: str) -> set[str]:
        """Some functions that are always on the call stack of this one."""
        found = {function_name, self._module.entry}
        while len(self._callers[function_name]) == 1:
            (function_name,) = self._callers[function_name]
            found.add(function_name)
        return found

    def get_space(self, origin: Origin) -> str:
        declaration = self._declarations[origin]
        if isinstance(origin, int):
            return declaration.type.space
        return next((q for q in declaration.qualifiers if q in ("local", "constant")), "private")

    def get_name(self, origin: Origin) -> str:
        """As in the source."""
        return self._declarations[origin].name.partition(" ")[0]

    def get_item_size(self, origin: Origin) -> int:
        """The size of an element of the flattened array."""
        type_ = self._declarations[origin].type
        type_ = type_.inner if isinstance(origin, int) else type_
        while type_.kind == "array":
            type_ = type_.inner
        return max(type_.size, 1)

    def make_length(self, origin: Origin) -> Node:
        """In bytes, as a `size_t`."""
        module = self._module
        if isinstance(origin, int):
            return builder.make_cast(make_extra(module, Extra("length", origin)), module.size_type)
        return builder.make_number(module.size_type, self._declarations[origin].type.size)

    def get_constant_length(self, origin: Origin) -> int | None:
        """In bytes. None for an argument."""
        return get_constant(self.make_length(origin))

    def make_base(self, origin: Origin) -> Node:
        """The origin's address, in any function that its owner calls. See `declare_bases`."""
        if origin not in self._owners:
            return self._make_address(origin)
        if origin not in self._bases:
            self._bases[origin] = builder.make_variable("base", self._get_pointer_type(origin))
        return self._bases[origin]

    def _get_pointer_type(self, origin: Origin, element: Type = CHAR) -> Type:
        return make_pointer(element, self.get_space(origin), self._module.size_type.size)

    def make_pointer(self, variable: Node) -> Node:
        """`&variable`."""
        return Node("address", self._get_pointer_type(variable.name, variable.type), (variable,))

    def _make_address(self, origin: Origin) -> Node:
        variable = builder.make_reference(self._declarations[origin])
        pointer = variable if isinstance(origin, int) else self.make_pointer(variable)
        return builder.cast_pointer(pointer, CHAR)

    def declare_bases(self, module: Module) -> Module:
        """Declare and assign the variables that `make_base` has returned."""

        def assign_base(node: Node) -> Node:
            if node.op != "declare" or node.name not in self._bases:
                return node
            assignment = builder.make_assignment(
                self._bases[node.name], self._make_address(node.name)
            )
            return builder.make_block(node, assignment)

        functions = dict(module.functions)
        for name in {self._owners[origin] for origin in self._bases}:
            function, prologue = functions[name], []
            for origin, base in self._bases.items():
                if self._owners[origin] == name:
                    is_parameter = self._declarations[origin] in function.parameters
                    address = self._make_address(origin) if is_parameter else None
                    prologue.append(builder.make_declaration(base, address))
            body = builder.make_block(*prologue, rewrite_tree(function.body, assign_base))
            functions[name] = function._replace(body=body)
        return module._replace(functions=functions)
