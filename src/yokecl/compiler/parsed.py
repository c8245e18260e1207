"""A kernel as the front end hands it to the analysis and to the passes."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from yokecl.compiler.ir.nodes import Module, Node
from yokecl.compiler.results import Diagnostic, Signature

# Comments are matched so that a pragma inside one is passed over.
_CONTRACTION_OFF = re.compile(r"//.*|(?s:/\*.*?\*/)|(FP_CONTRACT\s+OFF|contract\s*\(\s*off\s*\))")


class SourceLine(int):
    """A line number that knows its text, and prints as "12 of blur.h" if it is in a header."""

    text = ""
    header_path = ""

    def __str__(self) -> str:
        return f"{int(self)} of {self.header_path}" if self.header_path else str(int(self))


@dataclass(frozen=True, eq=False)
class ParsedKernel:
    """Safe to share between threads."""

    signature: Signature
    get_module: Callable[[int], Module]
    """The IR for a device with that many address bits. Node ids are the same on every call.

    Raises `UnprovableError` if the source has errors for that width of `size_t`.
    """
    get_line: Callable[[Node | None], SourceLine]
    """A node's line in the user's source or header, or 0."""
    source: str
    """The self-contained text of the whole program."""
    parse_error: Diagnostic | None = None
    """Set if libclang rejects the source, which a driver may still accept."""
    mutable_globals: tuple[str, ...] = ()
    uses_sub_groups: bool = False

    @cached_property
    def allows_contraction(self) -> bool:
        """False if a pragma anywhere in the program turns contraction off."""
        return not any(_CONTRACTION_OFF.findall(self.source))

    def diagnose(self, reason: str, node: Node | None, advice: str = "") -> Diagnostic:
        """A diagnostic that quotes the node's line."""
        line = self.get_line(node)
        return Diagnostic(reason, line, line.text, advice)
