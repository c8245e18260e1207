"""The nodes of the IR. Every conversion and every memory access is explicit."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from yokecl.compiler.ir.types import VOID, Type

type Op = Literal[
    # Objects, which have an address.
    "variable",  # `name`
    "deref",  # (pointer)
    "member",  # (struct) at byte `number`
    "swizzle",  # (vector) `lanes`, which are empty if unknown
    "lane",  # (vector, index)
    # Values.
    "number",  # `number`
    "string",  # `name` is the literal, with its quotes
    "address",  # (object)
    "cast",  # (value): a scalar fills a vector, and a vector converts lane by lane
    "reinterpret",  # (value)
    "unary",  # `name` (value)
    "binary",  # `name` (left, right)
    "logical",  # `name` (left, right): && and || on scalars, which may skip the right
    "choose",  # (condition, then, otherwise)
    "assign",  # (object, value); `name` is the operator of a compound assignment
    "step",  # (object) by `number`; `name` is "post" if the old value is the result
    "comma",  # (first, second)
    "list",  # (value, ...): the first elements, the rest being zero; a union's member `number`
    "call",  # `name` (argument, ...): a function of the module
    "builtin",  # `name` (argument, ...)
    # Statements. Any value is one too.
    "block",  # (statement, ...); not a scope, since names are unique
    "declare",  # `name` () or (value); `number` is 1 in `local` memory
    "if",  # (condition, then, otherwise); see `LIKELY`
    "loop",  # (condition, body, step); `name` is "do" if the body comes first; see `FULL_UNROLL`
    "switch",  # (value, statement or case, ...)
    "case",  # `number`; `name` is "default" for that label
    "break",
    "continue",
    "return",  # () or (value)
    "label",  # `name`
    "goto",  # `name`
    "unknown",  # `name` says what; (part, ...)
]

FULL_UNROLL = -1
"""A loop's `number` is this, an unroll factor, or 0 to leave unrolling to the driver."""
LIKELY = "likely"
"""The `name` of an `if` whose condition nearly always holds for every work-item."""
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")

allocate_id = itertools.count(1).__next__


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """An expression or a statement."""

    op: Op
    type: Type = VOID
    args: tuple["Node", ...] = ()
    name: str = ""
    number: int | float = 0
    lanes: tuple[int, ...] = ()
    qualifiers: tuple[str, ...] = ()
    """Of a declaration: `local`, `constant`, `volatile`, and for a parameter's pointee `const` and
    `restrict`. Of a `deref`: `volatile`, and `unaligned` for any address and any effective type."""
    line: int = 0
    """In the parsed text, not the user's files. 0 for a generated node."""
    id: int = field(default_factory=allocate_id)
    """Passes keep it when they change a node, so the results of an analysis still apply."""

    def replace_args(self, *args: "Node") -> "Node":
        """This node with other operands."""
        return self if args == self.args else replace(self, args=args)

    def root(self) -> "Node":
        """What this is a member or a lane of, at any depth; otherwise the node itself."""
        node = self
        while node.op in ("member", "swizzle", "lane"):
            node = node.args[0]
        return node

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, parents first."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(node.args))


class Function(NamedTuple):
    """A kernel or helper. Variable names are unique in the whole program."""

    parameters: tuple[Node, ...]
    body: Node
    result: Type
    complete: bool = True
    """False if parts were left out for their size, so that the body may do anything."""


class Program(NamedTuple):
    """Every function of a source, and the declarations of the variables outside them."""

    functions: dict[str, Function]
    variables: dict[str, Node]
    size_type: Type


class Module(NamedTuple):
    """One kernel with all that it uses: the unit on which passes and the printer work.

    Until `lift_parameters`, any function may refer to a parameter or variable of the entry.
    """

    entry: str
    functions: Mapping[str, Function]
    variables: Mapping[str, Node]
    """The `constant` declarations at program scope, in dependency order."""
    size_type: Type
    required_local: tuple[int, ...] | None = None
    extensions: tuple[str, ...] = ()
    """Those that the source enables."""
    sub_group_size: int | None = None
    """From the entry's `intel_reqd_sub_group_size`."""
    names_double: bool = True
    """If False, only literals such as `0.5` are `double`, and `float` on a device without it."""
    disables_vectorizer: bool = False
    """The driver is told not to vectorize across work-items."""

    @property
    def kernel(self) -> Function:
        """The entry function."""
        return self.functions[self.entry]

    def replace_kernel(self, kernel: Function) -> "Module":
        """The module with another entry function."""
        return self._replace(functions={**self.functions, self.entry: kernel})

    def walk(self) -> Iterator[Node]:
        """Every node of every function."""
        for function in self.functions.values():
            yield from function.body.walk()


class UnprovableError(Exception):
    """The analysis stops at `node`, for a reason that the user can read."""

    def __init__(self, reason: str, node: Node | None = None, advice: str = "") -> None:
        super().__init__(reason)
        self.reason, self.node, self.advice = reason, node, advice


class UnsupportedError(Exception):
    """A pass or the printer cannot handle `node`. `reason` names the construct."""

    def __init__(self, reason: str, node: Node | None = None) -> None:
        super().__init__(reason)
        self.reason, self.node = reason, node
