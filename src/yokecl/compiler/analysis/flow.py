"""Where a kernel's arguments can flow, whatever the launch and the order of statements."""

import re
from collections import defaultdict
from collections.abc import Iterator

from yokecl.compiler.ir.nodes import Function, Module, Node, Program
from yokecl.compiler.ir.types import Type

_GROUP_FUNCTIONS = re.compile(
    r"get_(local|group|num_groups|enqueued|.*sub_group).*|barrier|.*(work|sub)_group.*"
)
_READERS = re.compile(r"vload.*|prefetch|printf|read_image.*|get_image_.*")
_IMAGE_CALL = re.compile(r"(?:read|write)_image(f|i|ui)")
_TRACKED_FUNCTIONS = re.compile(
    r"get_\w+|convert_\w+|f?min|f?max|clamp|fma|floor|ceil|trunc|rint|round|abs|m(ul|ad)24"
)
"""The built-in functions through which the interpreter tracks a floating-point index."""
_MEMORY = " memory"
"""Stands for whatever is reached through a pointer to private memory."""


def _holds_pointer(type_: Type) -> bool:
    if type_.kind == "array":
        return _holds_pointer(type_.inner)
    return type_.kind in ("pointer", "image", "union") or any(
        _holds_pointer(member.type) for member in type_.fields
    )


def _is_private(pointer: Node) -> bool:
    return pointer.type.space not in ("global", "constant", "local")


class Flow:
    """The dependencies among the variables of a kernel and the functions that it calls."""

    def __init__(self, program: Program | Module, kernel: Function) -> None:
        self._kernel = kernel
        self._feeds: defaultdict[str, list[Node]] = defaultdict(list)
        self._nodes: list[Node] = []
        self.complete = True
        """False if some function was too large to look into."""
        pending, seen = [("", kernel)], set()
        while pending:
            name, function = pending.pop()
            self.complete &= function.complete
            for node in function.body.walk():
                self._nodes.append(node)
                self._connect(node, name)
                if node.op == "call" and node.name in program.functions:
                    callee = program.functions[node.name]
                    for parameter, value in zip(callee.parameters, node.args, strict=False):
                        self._feeds[parameter.name].append(value)
                    if node.name not in seen:
                        seen.add(node.name)
                        pending.append((node.name, callee))

    def _connect(self, node: Node, function: str) -> None:
        if node.op in ("declare", "return"):
            self._feeds[node.name or function] += node.args
        elif node.op == "assign":
            root = node.args[0].root()
            if root.op == "variable":
                self._feeds[root.name].append(node.args[1])
            elif root.op != "deref" or _is_private(root.args[0]) or _holds_pointer(node.type):
                self._feeds[_MEMORY].append(node.args[1])
        elif node.op == "address" and (root := node.args[0].root()).op == "variable":
            self._feeds[_MEMORY].append(root)
            self._feeds[root.name].append(Node("variable", root.type, name=_MEMORY))

    def _sources(
        self, nodes: list[Node], *, pointers: bool, visited: list[Node] | None = None
    ) -> set[int]:
        """The parameters whose pointers, or else whose integers, can reach these values.

        `visited` receives every node on the way.
        """
        names: set[str] = set()
        pending = list(nodes)
        while pending:
            node, name = pending.pop(), ""
            if visited is not None:
                visited.append(node)
            if pointers and not _holds_pointer(node.type):
                continue
            if node.op in ("variable", "call"):
                name = node.name
            elif node.op == "deref":
                name = _MEMORY if pointers or _is_private(node.args[0]) else ""
            elif node.op == "address":
                root = node.args[0].root()
                pending += root.args if root.op == "deref" else []
            elif pointers and node.type.kind == "pointer" and _is_forged(node):
                return set(range(len(self._kernel.parameters)))
            elif pointers or not _leaves_floats(node):
                pending += node.args
            if name and name not in names:
                names.add(name)
                pending += self._feeds.get(name, ())
        return {i for i, p in enumerate(self._kernel.parameters) if p.name in names}

    def find_inputs(self, values: list[Node]) -> list[Node]:
        """The nodes from which these values are computed, short of loads from shared memory."""
        visited: list[Node] = []
        self._sources(values, pointers=False, visited=visited)
        return visited

    def find_pointer_sources(self, pointer: Node) -> set[int]:
        """The parameters from which a pointer or an image may be derived."""
        return self._sources([pointer], pointers=True)

    def find_pointer_origins(self, pointer: Node) -> set[int | str] | None:
        """`find_pointer_sources`, and the variables by name. None if it may point elsewhere."""
        visited: list[Node] = []
        origins: set[int | str] = {*self._sources([pointer], pointers=True, visited=visited)}
        for node in visited:
            if node.op == "string" or (node.type.kind == "pointer" and _is_forged(node)):
                return None
            if node.op == "address" and (root := node.args[0].root()).op == "variable":
                origins.add(root.name)
        return origins

    def find_slice(self, values: list[Node]) -> set[int]:
        """The ids of the nodes whose integers can reach `values`, updates of variables included."""
        visited: list[Node] = []
        self._sources(values, pointers=False, visited=visited)
        names = set(map(_get_storage_name, visited)) - {""}
        updates = (node for node in self._nodes if node.op in ("assign", "step"))
        visited += [node for node in updates if _get_storage_name(node.args[0].root()) in names]
        return {node.id for node in visited}

    def find_operand_sources(self, operations: tuple[str, ...]) -> list[set[int]]:
        """For each of these integer operations, the parameters that reach its variable operands.

        Of a division, only the divisor counts.
        """
        operand_lists = (
            node.args[1:] if node.name in ("/", "%") else node.args[:2]
            for node in self._nodes
            if node.op in ("binary", "assign", "builtin") and node.name in operations
            if node.type.inner.integral
        )
        return [
            self._sources(list(operands), pointers=False)
            for operands in operand_lists
            if any(n.op in ("variable", "builtin", "call") for arg in operands for n in arg.walk())
        ]

    def _builtins(self) -> Iterator[Node]:
        return (node for node in self._nodes if node.op == "builtin")

    def sees_groups(self) -> bool:
        """Whether the local size can change the result."""
        return (
            not self.complete
            or bool(self.find_group_uses())
            or any(node.op == "unknown" and node.args for node in self._nodes)
        )

    def find_group_uses(self) -> list[Node]:
        """The declarations of `local` memory, and then the calls that observe groups."""
        declarations = (*self._kernel.parameters, *self._nodes)
        uses = [
            n for n in declarations if n.op == "declare" and (n.number or n.type.space == "local")
        ]
        return uses + [node for node in self._builtins() if _GROUP_FUNCTIONS.fullmatch(node.name)]

    def private_bytes(self) -> int:
        """The size of one work-item's variables."""
        declared = (node for node in self._nodes if node.op == "declare" and not node.number)
        return sum(node.type.size for node in declared)

    def dimensions(self) -> int:
        """One more than the highest dimension whose id is asked for; 3 if that is unknown."""
        asked = [0] if self.complete else [2]
        for node in self._builtins():
            if node.name.endswith("_linear_id"):
                asked.append(2)
            elif node.name in ("get_global_id", "get_group_id", "get_local_id"):
                dim = node.args[0].args[0] if node.args[0].op == "cast" else node.args[0]
                asked.append(int(dim.number) if dim.op == "number" else 2)
        return min(max(asked) + 1, 3)

    def find_index_parameters(self) -> set[int]:
        """The parameters whose integers reach an address or a condition."""
        branches = ("if", "loop", "switch", "choose", "logical")
        conditions = [node.args[0] for node in self._nodes if node.op in branches]
        return self._sources(conditions + self._find_address_operands(), pointers=False)

    def find_float_index_parameters(self) -> set[int]:
        """The parameters that reach an address through a conversion from floating point.

        Each new value of one costs an analysis, so an expression that the interpreter cannot
        track, as when it loads data, contributes none.
        """
        positions: set[int] = set()
        pending: list[Node] = []
        seen: set[Node] = set()
        self._sources(self._find_address_operands(), pointers=False, visited=pending)
        while pending:
            node = pending.pop()
            is_conversion = node.op == "cast" or node.name.startswith("convert_")
            if is_conversion and _leaves_floats(node) and node not in seen:
                seen.add(node)
                operands: list[Node] = []
                sources = self._sources([node.args[0]], pointers=False, visited=operands)
                if all(map(_is_tracked, operands)):
                    positions |= sources
                    pending += operands
        return positions

    def _find_address_operands(self) -> list[Node]:
        sinks: list[Node] = []
        for node in self._nodes:
            if node.op in ("binary", "assign") and node.type.kind == "pointer":
                sinks += node.args
            elif node.op == "builtin" and _IMAGE_CALL.fullmatch(node.name):
                sinks += node.args[1:] if node.name.startswith("read") else node.args[1:2]
            elif node.op == "builtin" and node.name.startswith(("vload", "vstore", "async")):
                sinks += node.args[node.name.startswith("vstore") :]
        return sinks

    def written(self) -> set[int]:
        """The pointers and images through which something may be written."""
        if not self.complete:
            return set(range(len(self._kernel.parameters)))
        targets: list[Node] = []
        for node in self._nodes:
            if node.op in ("assign", "step") and (root := node.args[0].root()).op == "deref":
                targets += root.args
            elif node.op == "builtin" and not _READERS.fullmatch(node.name):
                targets += node.args[:1] if node.name.startswith("async") else node.args
            elif node.op in ("cast", "reinterpret") and node.type.inner.kind == "int":
                targets += node.args if node.type.kind != "pointer" else ()  # Lost in an integer.
            elif node.op == "unknown":
                targets += [part for part in node.walk() if part.op == "variable"]
        return self._sources(targets, pointers=True)

    def find_alignments(self) -> dict[int, int]:
        """For each pointer that is cast, the strictest alignment that a cast assumes."""
        found: dict[int, int] = {}
        for node in self._nodes:
            needed = 0
            if node.op in ("cast", "reinterpret") and node.type.kind == "pointer":
                needed = node.type.inner.alignment
            elif node.op == "builtin" and re.match("v(load|store)a_half", node.name):
                needed = 2 * 16
            if needed:
                for position in self._sources(list(node.args), pointers=True):
                    found[position] = max(found.get(position, 1), needed)
        return found

    def find_texel_types(self) -> dict[int, set[str]]:
        """For each image, the suffixes of the calls that read or write it."""
        found: dict[int, set[str]] = {}
        for node in self._builtins():
            if match := _IMAGE_CALL.fullmatch(node.name):
                for position in self._sources([node.args[0]], pointers=True):
                    found.setdefault(position, set()).add(match[1])
        return found


def _get_storage_name(node: Node) -> str:
    """The variable that a node names, `_MEMORY` for other private memory, and otherwise ""."""
    if node.op == "deref" and _is_private(node.args[0]):
        return _MEMORY
    return node.name if node.op == "variable" else ""


def _is_forged(node: Node) -> bool:
    """Whether the node makes a pointer out of something that is not one."""
    if node.op not in ("cast", "reinterpret"):
        return node.op in ("unknown", "member") and node.root().type.kind == "union"
    return node.args[0].type.kind != "pointer" and node.args[0].op not in ("number", "string")


def _is_tracked(node: Node) -> bool:
    """Whether the interpreter can know the node's value, given those of its operands."""
    if node.op == "deref":
        return _is_private(node.args[0])
    return node.op != "builtin" or _TRACKED_FUNCTIONS.fullmatch(node.name) is not None


def _leaves_floats(node: Node) -> bool:
    """Whether an integer is made from floating point."""
    return node.type.inner.integral and any(arg.type.inner.kind == "float" for arg in node.args[:1])
