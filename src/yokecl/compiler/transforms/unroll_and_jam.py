"""Unroll-and-jam with packing: several rows run through one copy of each inner loop.

    for (k...) s += a[y * n + k] * B;   ->   for (k...) panel[k] = B;        once for all rows
                                             for (k...) { s0 += a[y * n + k] * panel[k];
                                                          s1 += a[(y + 1) * n + k] * panel[k]; }

What does not depend on the row is computed once, and each row has its own accumulators. No row's
operations are reordered. The rows must be proved independent, so no row writes what all rows read.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import FULL_UNROLL, Node
from yokecl.compiler.ir.types import ULONG, make_array
from yokecl.compiler.ir.visitor import rename_variables
from yokecl.compiler.transforms.vectorize import LANES

_MAX_PANEL_BYTES = 512 << 10
"""The panels lie on the stack of a runtime's thread."""
_MAX_JAMMED_NODES = 6000
_ROWS_WITH_PANELS, _ROWS_WITHOUT_PANELS = 6, 4
"""Six rows of accumulators and one of operands fill the sixteen registers of AVX2."""


class Jammed(NamedTuple):
    """Statements for one strip of columns."""

    row_count: int
    declarations: Node
    """The panels. They belong outside all loops."""
    packing: Node
    """Runs once for the strip."""
    fits: Node
    """After `packing`: whether the panels hold all that `body` reads from them."""
    body: Node
    """Runs `row_count` rows, from the row variable's value on."""


def unroll_and_jam(strip: Node, row: Node) -> Jammed | None:
    """None unless the rows can share a loop of `strip`, the vectorized code for one `row`."""
    dependence = _RowDependence(strip, row.name)
    loops = [node for node in dependence.iterate_shared(strip) if _is_long_loop(node)]
    has_arrays = any(node.op == "declare" and node.type.kind == "array" for node in strip.walk())
    if dependence.is_irregular or has_arrays or not loops:  # Copies of an array only spill.
        return None
    loads = {
        node for loop in loops for node in dependence.iterate_shared(loop) if _is_vector_load(node)
    }
    row_count = _ROWS_WITH_PANELS if loads else _ROWS_WITHOUT_PANELS
    if row_count * sum(1 for _ in strip.walk()) > _MAX_JAMMED_NODES:
        return None
    panels = {node: _Panel(node, len(loads)) for node in strip.walk() if node in loads}
    rows = [builder.make_variable("row", row.type) for _ in range(row_count)]
    names = [{**_rename_all(dependence.variables), row.name: copy.name} for copy in rows]
    rewinds = [builder.make_assignment(panel.cursor, 0) for panel in panels.values()]
    body = builder.make_block(
        *(
            builder.make_declaration(r, builder.make_binary("+", row, n))
            for n, r in enumerate(rows)
        ),
        *rewinds,
        dependence.replicate(strip, names, {node: p.make_read() for node, p in panels.items()}),
    )
    packing, fits = builder.make_block(), builder.make_number(ULONG, 1)
    if panels:
        writes = {node: panel.make_write() for node, panel in panels.items()}
        packing = builder.make_block(*rewinds, dependence.replicate(strip, [], writes))
    for panel in panels.values():
        fits = builder.make_binary(
            "&&", fits, builder.make_binary("<=", panel.cursor, panel.capacity)
        )
    variables = [variable for panel in panels.values() for variable in (panel.array, panel.cursor)]
    declarations = builder.make_block(*map(builder.make_declaration, variables))
    return Jammed(row_count, declarations, _rename_locals(packing), fits, _rename_locals(body))


class _Panel:
    """The vectors that one statement loads, in the order in which it loads them."""

    def __init__(self, statement: Node, panel_count: int) -> None:
        self._statement = statement
        self.capacity = _MAX_PANEL_BYTES // panel_count // statement.type.size
        self.array = builder.make_variable("panel", make_array(statement.type, self.capacity))
        self.cursor = builder.make_variable("cursor", ULONG)
        self._next_index = Node("step", ULONG, (self.cursor,), "post", 1)

    def _make_element(self, index: Node) -> Node:
        start = builder.make_decay(self.array, "private", ULONG.size)
        return builder.make_deref(builder.make_binary("+", start, index))

    def make_write(self) -> Node:
        """Loads past the capacity overwrite the last element, and `Jammed.fits` is then false."""
        last = builder.make_number(ULONG, self.capacity - 1)
        element = self._make_element(builder.make_builtin("min", ULONG, self._next_index, last))
        *target, value = self._statement.args
        return self._statement.replace_args(*target, builder.make_assignment(element, value))

    def make_read(self) -> Node:
        return self._statement.replace_args(
            *self._statement.args[:-1], self._make_element(self._next_index)
        )


class _RowDependence:
    """Which variables and statements differ from row to row."""

    def __init__(self, strip: Node, row_name: str) -> None:
        declared = {node.name for node in strip.walk() if node.op == "declare"}
        addressed = {node.args[0].root().name for node in strip.walk() if node.op == "address"}
        self.variables = {row_name} | (declared & addressed)
        self._statements: set[Node] = set()
        """Those that each row runs by itself."""
        count = -1
        while count != len(self.variables) + len(self._statements):
            count = len(self.variables) + len(self._statements)
            self._propagate(strip, None)
        self.is_irregular = any(
            {node.name for node in statement.walk() if node.op == "goto"}
            - {node.name for node in statement.walk() if node.op == "label"}
            for statement in self._statements
        )
        """Some rows may jump past shared statements."""
        self.variables -= {row_name}
        self.is_irregular |= not self.variables <= declared

    def _differs(self, expression: Node) -> bool:
        return any(
            (node.op in ("variable", "declare") and node.name in self.variables)
            or (node.op in ("assign", "step") and node.args[0].root().op == "deref")
            or node.op == "call"
            or (node.op == "builtin" and any(arg.type.kind == "pointer" for arg in node.args))
            for node in expression.walk()
        )

    def _propagate(self, statement: Node, loop: Node | None) -> None:
        headers, bodies = _split_statement(statement)
        if statement not in self._statements and not any(map(self._differs, headers)):
            for body in bodies:
                self._propagate(body, statement if statement.op == "loop" else loop)
            return
        self._statements.add(statement)
        for node in statement.walk():
            if node.op == "declare":
                self.variables.add(node.name)
            elif node.op in ("assign", "step") and node.args[0].root().op == "variable":
                self.variables.add(node.args[0].root().name)
        if loop is not None and _leaves_loop(statement):
            self._statements.add(loop)

    def iterate_shared(self, statement: Node) -> Iterator[Node]:
        """The statements that run once for all rows."""
        if statement not in self._statements:
            yield statement
            for body in _split_statement(statement)[1]:
                yield from self.iterate_shared(body)

    def replicate(
        self, statement: Node, names: Sequence[dict[str, str]], replacements: dict[Node, Node]
    ) -> Node:
        """The statement with a copy of each dependent part for each of the renamings `names`."""
        if statement in self._statements:
            labels = [node.name for node in statement.walk() if node.op == "label"]
            copies = (rename_variables(statement, row | _rename_all(labels)) for row in names)
            return builder.make_block(*copies)
        if statement in replacements:
            return replacements[statement]
        bodies = _split_statement(statement)[1]
        parts = (
            self.replicate(a, names, replacements) if a in bodies else a for a in statement.args
        )
        return statement.replace_args(*parts)


def _split_statement(statement: Node) -> tuple[Sequence[Node], Sequence[Node]]:
    """Its own expressions, and the statements nested in it."""
    args = statement.args
    match statement.op:
        case "block":
            return (), args
        case "if":
            return args[:1], args[1:]
        case "loop":
            return args[::2], args[1:2]
    return (statement,), ()


def _leaves_loop(statement: Node) -> bool:
    if statement.op in ("break", "continue"):
        return True
    return statement.op != "loop" and any(map(_leaves_loop, _split_statement(statement)[1]))


def _is_long_loop(statement: Node) -> bool:
    """Loops over lanes have the unroll factor 1."""
    return statement.op == "loop" and statement.number not in (FULL_UNROLL, 1)


def _is_vector_load(statement: Node) -> bool:
    if statement.op not in ("declare", "assign") or statement.type.count != LANES:
        return False
    is_plain = statement.op == "declare" or not statement.name
    return (
        is_plain
        and statement.type.kind == "vector"
        and any(n.op == "deref" for n in statement.walk())
    )


def _rename_all(names: Sequence[str] | set[str]) -> dict[str, str]:
    return {name: builder.make_name(name) for name in names}


def _rename_locals(block: Node) -> Node:
    """A copy that can stand in one function with the original."""
    declared = [node.name for node in block.walk() if node.op in ("declare", "label")]
    return rename_variables(block, _rename_all(declared))
