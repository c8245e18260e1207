"""A parsed source."""

import re
import threading
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType

from yokecl.compiler.frontend import clang, limits, lowering, prelude, signatures, variables
from yokecl.compiler.frontend.directives import find_conditional_names
from yokecl.compiler.frontend.headers import HeaderStore
from yokecl.compiler.frontend.options import get_include_directories
from yokecl.compiler.frontend.prelude import DeviceMacros
from yokecl.compiler.frontend.preprocessor import resolve_source
from yokecl.compiler.ir.nodes import Module, Node, Program, UnprovableError
from yokecl.compiler.parsed import ParsedKernel, SourceLine
from yokecl.compiler.results import Diagnostic, Signature
from yokecl.compiler.transforms.extract import extract_kernel

_ERROR = 3
_ENABLED_EXTENSION = re.compile(r"OPENCL\s+EXTENSION\s+(cl\w+)\s*:\s*enable")
_SUB_GROUP_SIZE = re.compile(r"intel_reqd_sub_group_size\((\d+)\)")
_DOUBLE = re.compile(r"\b(?:convert_)?double")
_NO_MACROS: DeviceMacros = MappingProxyType({})


class TranslationUnit:
    """A self-contained source as the compiler of one kind of device sees it. Thread-safe."""

    def __init__(
        self,
        source: str,
        options: tuple[str, ...],
        macros: DeviceMacros,
        name: str,
        address_bits: int = 64,
    ) -> None:
        self.source, self.options, self.macros, self.name = source, options, dict(macros), name
        self.lock = threading.RLock()
        """Guards `translation_unit` and every cursor of it."""
        unit = prelude.translate(clang.encode(source), options, macros, address_bits)
        self.translation_unit = unit

        errors = [d for d in unit.diagnostics if d.severity >= _ERROR]
        self.errors = tuple(self._format_error(error) for error in errors)
        """libclang's errors. A driver may still accept the source, but nothing in it is proved."""
        self._error_line = self._get_line(errors[0].location) if errors else SourceLine(0)

        self.program: Program = lowering.lower_program(unit, address_bits)
        self._function_names: dict[str, str] = {}
        self._sub_group_sizes: dict[str, int] = {}
        self._modules: dict[str, Module] = {}
        found: dict[str, Signature] = {}
        for cursor in clang.get_declarations(unit):
            if clang.get_kind(cursor) != clang.Kind.FUNCTION_DECL or not cursor.is_definition():
                continue
            text = signatures.print_heading(cursor)
            if signatures.is_kernel(text) and not any(
                map(clang.is_invalid, cursor.get_arguments())
            ):
                key = self._function_names[cursor.spelling] = lowering.get_function_name(cursor)
                kernel = self.program.functions[key]
                if attribute := _SUB_GROUP_SIZE.search(text):
                    self._sub_group_sizes[cursor.spelling] = int(attribute[1])
                found[cursor.spelling] = signatures.create_signature(
                    cursor, text, kernel, self.program, trusted=not errors
                )
        self.signatures: Mapping[str, Signature] = MappingProxyType(found)

    def _format_error(self, error: clang.Cursor) -> str:
        file_name, line, column = clang.get_presumed_location(error.location)
        name = self.name if file_name in ("", clang.MAIN_FILE) else file_name
        return f"{name}:{line}:{column}: error: {error.spelling}"

    def _get_line(self, location: clang.Cursor) -> SourceLine:
        if location.file is None or location.file.name != clang.MAIN_FILE:
            return SourceLine(0)
        file_name, number, _ = clang.get_presumed_location(location)
        line = SourceLine(number)
        line.text = self._lines[location.line - 1].strip()
        line.header_path = "" if file_name in (clang.MAIN_FILE, self.name) else file_name
        return line

    @cached_property
    def _lines(self) -> list[str]:
        return re.split(r"\r\n?|\n", self.source)

    @cached_property
    def mutable_globals(self) -> tuple[str, ...]:
        """The program-scope and `static` variables that a kernel may write."""
        if prelude.get_language_version(self.options, self.macros) < 200 and not self.errors:
            return ()
        with self.lock:
            return variables.find_mutable_globals(self.translation_unit, bool(self.errors))

    @cached_property
    def uses_sub_groups(self) -> bool:
        """Whether a result may depend on how a driver divides work-groups into sub-groups."""
        texts = (self.source,) if self.errors else self._expanded
        return any(re.search(r"sub_group\w*\s*\(", text) for text in texts)

    @cached_property
    def _expanded(self) -> tuple[str, ...]:
        with self.lock:
            return tuple(
                map(clang.print_declaration, clang.get_declarations(self.translation_unit))
            )

    @cached_property
    def _tested_text(self) -> tuple[object, ...]:
        names = sorted(find_conditional_names(self.source))
        return self.source, self.options, [self.macros.get(name) for name in names]

    def is_same_program(self, other: "TranslationUnit") -> bool:
        """Whether both are one program after preprocessing."""
        if self is other:
            return True
        if self.errors or other.errors:  # clang drops the statements that it cannot parse.
            return bool(self.errors and other.errors) and self._tested_text == other._tested_text
        return self._expanded == other._expanded

    @cached_property
    def narrow(self) -> "TranslationUnit":
        """The same source on a device whose `size_t` has 32 bits."""
        return TranslationUnit(self.source, self.options, self.macros, self.name, address_bits=32)

    def get_kernel(self, name: str) -> ParsedKernel:
        """The kernel `name`, as the rest of the compiler takes it."""
        parse_error = None
        if self.errors:
            reason = f"the analysis cannot parse the source ({self.errors[0]})"
            advice = "Keep to standard OpenCL C, or put vendor extensions under `#ifdef`."
            parse_error = Diagnostic(reason, self._error_line, self._error_line.text, advice)
        return ParsedKernel(
            self.signatures[name],
            lambda bits: (self if bits == 64 else self.narrow)._get_module(name),
            self._get_node_line,
            self.source,
            parse_error,
            self.mutable_globals,
            self.uses_sub_groups,
        )

    def correct_log(self, log: str) -> str:
        """Put the user's files and lines into the log of a compiler that ignores `#line`."""

        def correct_position(match: re.Match[str]) -> str:
            line = self._get_node_line(Node("block", line=min(int(match[1]), len(self._lines))))
            return f"{line.header_path or self.name}:{int(line)}:"

        return re.sub(rf"^{re.escape(self.name)}:(\d+):", correct_position, log, flags=re.MULTILINE)

    def _get_node_line(self, node: Node | None) -> SourceLine:
        if node is None or not node.line:
            return SourceLine(0)
        with self.lock:
            unit = self.translation_unit
            return self._get_line(unit.get_location(clang.MAIN_FILE, (node.line, 1)))

    def _get_module(self, kernel_name: str) -> Module:
        if self.errors or kernel_name not in self.signatures:
            raise UnprovableError("the source does not compile for every width of `size_t`")
        with self.lock:
            if kernel_name not in self._modules:
                module = extract_kernel(self.program, self._function_names[kernel_name])
                self._modules[kernel_name] = module._replace(
                    required_local=self.signatures[kernel_name].required_local,
                    extensions=tuple(_ENABLED_EXTENSION.findall(self.source)),
                    sub_group_size=self._sub_group_sizes.get(kernel_name),
                    names_double=any(map(_DOUBLE.search, self._expanded)),
                )
            return self._modules[kernel_name]


def parse(
    source: str,
    options: tuple[str, ...] = (),
    macros: DeviceMacros = _NO_MACROS,
    name: str = "<source>",
) -> TranslationUnit:
    """Parse `source` for a device that gives `macros` for its `conditional_names`.

    Errors in the source are listed in the result. Only a source past the limits on size and
    nesting raises `BuildError`.
    """
    headers = HeaderStore(get_include_directories(options))
    return parse_resolved(
        resolve_source(source, options, macros, name, headers), options, macros, name
    )


def parse_resolved(
    text: str, options: tuple[str, ...], macros: DeviceMacros, name: str
) -> TranslationUnit:
    """As `parse`, for a `text` that `resolve_source` returned."""
    limits.check(text)
    return TranslationUnit(text, options, macros, name)
