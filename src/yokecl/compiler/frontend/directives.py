"""What the tokens alone tell, whichever way each `#if` goes."""

import functools
import re
from collections.abc import Iterator

from yokecl.compiler.frontend import clang
from yokecl.compiler.frontend.headers import HeaderStore
from yokecl.compiler.frontend.options import (
    format_definitions,
    get_defined_names,
    get_include_directories,
)

IDENTIFIER_QUERIES = {
    *(f"__has_{name}" for name in ("builtin", "constexpr_builtin", "feature", "extension")),
    *(f"__has_{name}" for name in ("attribute", "declspec_attribute")),
    *(f"__is_target_{name}" for name in ("arch", "vendor", "os", "environment")),
    "__is_identifier",
}
"""The preprocessor's operators that ask the compiler about one identifier."""
_OTHER_QUERIES = {
    f"__has_{name}"
    for name in ("include", "include_next", "embed", "warning", "c_attribute", "cpp_attribute")
}
TESTS = {"if", "ifdef", "ifndef", "elif", "elifdef", "elifndef"}
_DEVICE_MACRO = re.compile(
    r"(cl_khr_|__opencl_c_|__OPENCL_|__clang_|FP_FAST_FMA|FP_ILOGB).*|__[A-Z0-9_]+__"
)
"""Names that a compiler may predefine, so that they matter outside conditions too."""
_DYNAMIC_NAMES = {
    *(f"__{name}__" for name in ("LINE", "FILE", "FILE_NAME", "BASE_FILE", "INCLUDE_LEVEL")),
    *(f"__{name}__" for name in ("COUNTER", "DATE", "TIME", "TIMESTAMP", "VA_ARGS", "VA_OPT")),
    *("defined", "true", "false"),
}
"""The preprocessor's own names, which no probe can give one value."""

type Line = list[str]


@functools.lru_cache(maxsize=16)
def lex_lines(source: bytes) -> list[list[clang.Token]]:
    """The tokens of each logical line. The result is shared, so callers must not change it."""
    lines: list[list[clang.Token]] = []
    for token in clang.tokenize_source(source):
        if token.first:
            lines.append([])
        lines[-1].append(token)
    return lines


def get_words(tokens: list[clang.Token]) -> Line:
    """The text of each token, with `#` for its digraph and trigraph."""
    return ["#" if token.text in ("%:", "??=") else token.text for token in tokens]


def get_directive(line: Line) -> str:
    """The word after the `#`, or "" for a line of code."""
    return line[1] if line[0] == "#" and len(line) > 1 else ""


def is_query_operator(name: str) -> bool:
    """Whether `name` is `__has_builtin` or one of its kin."""
    return name in IDENTIFIER_QUERIES or name in _OTHER_QUERIES


def iterate_lines(source: str, headers: HeaderStore | None = None) -> Iterator[Line]:
    """The logical lines of the source and, with `headers`, of every file that it might include."""
    stack = [(iter(lex_lines(clang.encode(source))), "")]
    seen_paths: set[str] = set()
    strings: list[str] = []
    while stack:
        lines, path = stack[-1]
        tokens = next(lines, None)
        if tokens is None:
            stack.pop()
            continue
        line = get_words(tokens)
        yield line
        if get_directive(line) == "define":
            strings += [word for word in line if word.startswith('"')]
        elif headers is not None and get_directive(line) == "include" and len(line) > 2:
            # `#include NAME` may mean any string that a macro holds.
            for name in strings if line[2].isidentifier() else ["".join(line[2:])]:
                header = headers.find_header(path, name)
                if header is not None and header.path not in seen_paths:
                    seen_paths.add(header.path)
                    stack.append((iter(lex_lines(clang.encode(header.text))), header.path))


def get_macro_parameters(body: Line) -> set[str]:
    """The names in the brackets that a definition starts with, if those could list parameters."""
    head = body[1 : body.index(")")] if body[:1] == ["("] and ")" in body else []
    listed = all(word.isidentifier() or word in (",", "...") for word in head)
    return {word.replace("...", "__VA_ARGS__") for word in head if word != ","} if listed else set()


def _find_reachable_names(words: set[str], bodies: dict[str, list[Line]]) -> set[str]:
    """The words, and all the names that their expansion may bring in."""
    found, pending = set(words), list(words)
    while pending:
        for body in bodies.get(pending.pop(), ()):
            new = {word for word in body if word.isidentifier()} - found
            found |= new
            pending += new
    return found


def find_conditional_names(
    source: str, options: tuple[str, ...] = (), headers: HeaderStore | None = None
) -> frozenset[str]:
    """The macros that a device's compiler could supply, and so change the program.

    A query is listed as its operator, `__has_builtin`, and as each call, `__has_builtin(name)`.
    """
    headers = headers or HeaderStore(get_include_directories(options))
    calls: set[tuple[str, str]] = set()
    bodies: dict[str, list[Line]] = {}
    settled: set[str] = set()
    names: set[str] = set()
    depth = 0
    for line in iterate_lines(format_definitions(options) + source, headers):
        directive = get_directive(line)
        words = {word for word in line[2 if directive else 0 :] if word.isidentifier()}
        if directive != "pragma":
            names |= set(filter(_DEVICE_MACRO.fullmatch, words))
            names |= set(filter(is_query_operator, words))
            triples = zip(line, line[1:], line[2:], strict=False)
            calls |= {(callee, operand) for callee, bracket, operand in triples if bracket == "("}
        if directive == "define" and len(line) > 2:
            bodies.setdefault(line[2], []).append(line[3:])
            if depth == 0:
                settled.add(line[2])
        elif directive in TESTS:
            reachable = _find_reachable_names(words, bodies)
            if any("##" in body for name in reachable for body in bodies.get(name, ())):
                # `cl_khr_ ## name` may paste the name of one of the device's macros.
                prefixes = [name for name in reachable if name.startswith(("cl_", "__"))]
                reachable |= {prefix + suffix for prefix in prefixes for suffix in reachable}
            names |= reachable - settled
            depth += directive.startswith("if")
        elif directive == "endif":
            depth -= 1
    if operators := names & IDENTIFIER_QUERIES:
        for callee, operand in calls:  # The callee may be a macro that wraps an operator.
            for operator in _find_reachable_names({callee}, bodies) & operators:
                operands = filter(str.isidentifier, _find_reachable_names({operand}, bodies))
                names |= {f"{operator}({name})" for name in operands if name not in _DYNAMIC_NAMES}
    return frozenset(names - _DYNAMIC_NAMES - get_defined_names(options))


def find_macro_bodies(source: str, headers: HeaderStore | None = None) -> dict[str, list[Line]]:
    """By name, every definition that a source might make."""
    bodies: dict[str, list[Line]] = {}
    for line in iterate_lines(source, headers):
        if get_directive(line) == "define" and len(line) > 2:
            bodies.setdefault(line[2], []).append(line[3:])
    return bodies
