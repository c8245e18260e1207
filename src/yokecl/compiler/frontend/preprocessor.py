"""Turns a source, its options and its headers into one self-contained text.

libclang and the driver both compile that text, so neither reads a file or a `-D` option, and both
get the device's answers to `__has_builtin` and its kin. `#line` keeps the user's names and lines.
"""

import re

from yokecl.compiler.frontend import clang, directives, limits, prelude
from yokecl.compiler.frontend.clang import Token
from yokecl.compiler.frontend.headers import Header, HeaderStore, check_file_size
from yokecl.compiler.frontend.options import format_definitions
from yokecl.compiler.frontend.prelude import DeviceMacros
from yokecl.errors import BuildError

MAX_INCLUDE_COUNT = 2000
MAX_RESOLVED_BYTES = 16 << 20

_MARKER = "yokecl expansion:"
_STRINGIFY = "#define __yokecl_quote(x) #x\n#define __yokecl_expand(x) __yokecl_quote(x)\n"
_STATE_DIRECTIVES = {*directives.TESTS, "else", "endif", "define", "undef"}
_SKIPPED = '#error "the device takes an #include that the analysis skipped"'
_HEADER_NAME = re.compile(r'"[^"]+"|<[^>]+>')


def resolve_source(
    source: str, options: tuple[str, ...], macros: DeviceMacros, name: str, headers: HeaderStore
) -> str:
    """The self-contained text for a device whose compiler predefines `macros`."""
    check_file_size(name, len(clang.encode(source)))
    prefix = _format_queries(macros) + format_definitions(options)
    text = _Inliner(prefix, source, options, macros, headers).inline_file(
        Header("", source), name, 0
    )
    if "__FILE__" in source:  # Each compiler has its own name for the main file.
        return f"{prefix}#line 1 {_quote_string(name)}\n{text}"
    return f"{prefix}#line 1\n{text}" if prefix else text


def _format_queries(macros: DeviceMacros) -> str:
    """Definitions that replace each `__has_...` operator with a table of the device's answers."""
    lines = []
    for name, value in macros.items():
        operator, _, operand = name.removesuffix(")").partition("(")
        if operand:
            lines.append(f"#define __yokecl{operator}_{operand} {value or 0}")
        elif directives.is_query_operator(name):
            lines.append(f"#undef {name}")
            if name == "__has_include":  # An operand that `_Inliner` cannot see is an error.
                lines.append(f"#define {name}(x) __has_include_of_a_macro_parameter(x)")
            elif value is not None:
                is_tabulated = name in directives.IDENTIFIER_QUERIES
                lines.append(
                    f"#define {name}(x) " + (f"__yokecl{name}_##x" if is_tabulated else "0")
                )
    return "".join(f"{line}\n" for line in lines)


def _quote_string(text: str) -> str:
    """A C string literal. `?` is escaped because it could start a trigraph."""
    return '"' + re.sub(r'[\0-\x1f"\\?]', lambda match: f"\\{ord(match[0]):03o}", text) + '"'


class _Inliner:
    """Replaces each active `#include` with its file. libclang evaluates the conditions."""

    def __init__(
        self,
        prefix: str,
        source: str,
        options: tuple[str, ...],
        macros: DeviceMacros,
        headers: HeaderStore,
    ) -> None:
        self._options, self._macros, self._headers = options, macros, headers
        self._unchecked_source = prefix + source
        """Checked against the limits before libclang first expands a macro."""
        self._directives = [_STRINGIFY, prefix]
        """The directives so far that set the preprocessor's state."""
        self._conditional_depth = self._include_count = self._byte_count = 0
        self._once_texts: set[str] = set()
        """The headers with `#pragma once`. Their text identifies them across symbolic links."""

    def inline_file(self, file: Header, name: str, include_depth: int) -> str:
        """The file's text with its headers in it. `name` is the file's name in logs."""
        content = clang.encode(file.text)
        pieces, offset, line_number = [], 0, 1
        for tokens in directives.lex_lines(content):
            words = directives.get_words(tokens)
            directive = directives.get_directive(words)
            if not directive:
                continue
            start, stop = tokens[0].start, tokens[-1].stop
            original = content[start:stop].decode()
            line_number += content.count(b"\n", offset, stop)
            if directive == "include":
                position = f"#line {line_number} {_quote_string(name)}\n"
                operand = _join_tokens(tokens[2:])
                text = self._include_header(file, operand, position, include_depth)
                # Text that follows the directive, such as a comment, keeps its line number.
                replacement = f"{text}\n{position}" if text else _blank_out(original, _SKIPPED)
            else:
                replacement = self._process_directive(file, tokens, original)
            pieces += [content[offset:start].decode(), replacement]
            offset = stop
        return "".join([*pieces, content[offset:].decode()])

    def _process_directive(self, file: Header, tokens: list[Token], original: str) -> str:
        words = directives.get_words(tokens)
        directive = words[1]
        if directive in ("include_next", "import", "embed"):
            return _blank_out(original, f'#error "#{directive} is not OpenCL C; use #include"')
        if words[1:] == ["pragma", "once"] and file.path:
            if self._is_active():
                self._once_texts.add(file.text)
            return _blank_out(original, "")
        if "__has_include" in words and directive in ("if", "elif", "define"):
            original = _blank_out(original, self._answer_has_include(file, tokens))
        if directive in _STATE_DIRECTIVES or words[2:3] in (["push_macro"], ["pop_macro"]):
            self._directives.append(f"{original}\n")
            self._conditional_depth += directive.startswith("if") - (directive == "endif")
        return original

    def _answer_has_include(self, file: Header, tokens: list[Token]) -> str:
        def look_up_header(match: re.Match[str]) -> str:
            name = match[1].strip()
            if not _HEADER_NAME.fullmatch(name) and tokens[1].text != "define":
                # The operand of `#elif` is evaluated where the previous branch is inactive.
                name = self._expand_macros(name, "#else\n" * (tokens[1].text == "elif")) or '""'
            elif not _HEADER_NAME.fullmatch(name):
                return match[0]
            return str(int(self._headers.find_header(file.path, name) is not None))

        call = r'\b__has_include ?\(( ?"[^"]*" ?|(?:[^()]|\([^()]*\))*)\)'
        return re.sub(call, look_up_header, _join_tokens(tokens))

    def _include_header(self, file: Header, operand: str, position: str, depth: int) -> str:
        """What replaces `#include operand`; "" if the directive is inactive."""
        if match := _HEADER_NAME.match(operand):
            name = match[0] if self._is_active() else None
        else:
            name = self._expand_macros(operand, position)
        if name is None:
            return ""
        header = self._headers.find_header(file.path, name) if _HEADER_NAME.match(name) else None
        if header is None:
            return "#error " + _quote_string(f"'{name[1:-1]}' file not found")
        if header.error:
            raise BuildError(header.error)
        if header.text in self._once_texts or self._is_guarded(header):
            return " "
        self._include_count += 1
        self._byte_count += len(header.text)
        if (
            depth >= limits.MAX_NESTING
            or self._include_count > MAX_INCLUDE_COUNT
            or self._byte_count > MAX_RESOLVED_BYTES
        ):
            raise BuildError(
                f"Including {header.path} passes the limit of {MAX_INCLUDE_COUNT:,} includes,"
                f" {limits.MAX_NESTING} levels or {MAX_RESOLVED_BYTES:,} bytes. Add include guards."
            )
        text = self.inline_file(header, header.path, depth + 1)
        return f"#line 1 {_quote_string(header.path)}\n{text}\n"

    def _is_guarded(self, header: Header) -> bool:
        """Whether the whole header is inside an `#ifndef` whose macro is defined by now."""
        lines = [
            directives.get_words(line) for line in directives.lex_lines(clang.encode(header.text))
        ]
        if not lines or lines[0][:2] != ["#", "ifndef"] or len(lines[0]) != 3:
            return False
        depth = 1
        for line in lines[1:]:
            directive = directives.get_directive(line)
            if depth == 0 or (depth == 1 and directive.startswith("el")):
                return False
            depth += directive.startswith("if") - (directive == "endif")
        guard = lines[0][2]
        is_mentioned = any(guard in directive for directive in self._directives)
        return is_mentioned and self._expand_macros("1", f"#ifndef {guard}\n") is None

    def _is_active(self) -> bool:
        return self._conditional_depth == 0 or self._expand_macros("1") is not None

    def _expand_macros(self, text: str, last_directive: str = "") -> str | None:
        """The expansion of `text` after the directives so far; None in an inactive branch."""
        if self._unchecked_source:
            limits.check(self._unchecked_source, self._headers)
            self._unchecked_source = ""
        query = f'{last_directive}#pragma GCC error "{_MARKER}" __yokecl_expand({text})\n'
        source = clang.encode("".join([*self._directives, query]))
        unit = prelude.translate(source, self._options, self._macros, 64)
        messages = (str(diagnostic.spelling) for diagnostic in unit.diagnostics)
        return next((m.removeprefix(_MARKER) for m in messages if m.startswith(_MARKER)), None)


def _join_tokens(tokens: list[Token]) -> str:
    """The tokens on one line, with a space wherever the source separates them."""
    return "".join(
        " " * (token.start > previous.stop) + token.text
        for previous, token in zip([*tokens[:1], *tokens], tokens, strict=False)
    )


def _blank_out(original: str, replacement: str) -> str:
    """`replacement`, padded to as many lines as `original` has."""
    return replacement + "\n" * original.count("\n")
