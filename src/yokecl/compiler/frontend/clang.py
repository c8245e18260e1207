"""libclang: the calls that its Python bindings lack, and helpers for cursors.

A translation unit is not thread-safe. Hold its `lock` while using any of its cursors.
"""

import ctypes
import functools
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from clang import cindex

from yokecl.errors import BuildError

type Cursor = Any
type ClangType = Any
type ClangUnit = Any
Kind = cindex.CursorKind

MAIN_FILE = "yokecl-source.cl"
"""The name under which libclang knows the user's source."""

_BINARY = ("", ".*", "->*", "*", "/", "%", "+", "-", "<<", ">>", "<=>", "<", ">", "<=", ">=", "==")
_BINARY_REST = ("!=", "&", "^", "|", "&&", "||", "=", "*=", "/=", "%=", "+=", "-=", "<<=", ">>=")
_OPERATORS = (*_BINARY, *_BINARY_REST, "&=", "^=", "|=", ",")
_UNARY = ("", "x++", "x--", "++x", "--x", "&", "*", "+", "-", "~", "!")
_SPACES = {1: "global", 2: "local", 3: "constant", 4: "private", 5: "generic"}
_EVAL_INT, _EVAL_FLOAT = 1, 2
_COMMENT = 4
_VISIT_SIBLINGS = 1
_CODE = range(100, 350)
_DISABLE_CRASH_RECOVERY = "LIBCLANG_DISABLE_CRASH_RECOVERY"
_index_lock = threading.Lock()

type Unexposed = Literal["cast", "swizzle", "reinterpret", ""]


class Token(NamedTuple):
    """A preprocessing token. `start` and `stop` count UTF-8 bytes."""

    text: str
    start: int
    stop: int
    first: bool
    """The first of its logical line."""


@functools.cache
def _load_library() -> Any:
    library = cindex.conf.lib
    handle, cursor = ctypes.c_void_p, cindex.Cursor
    additions: dict[str, tuple[Any, list[Any]]] = {
        "clang_getCursorBinaryOperatorKind": (ctypes.c_int, [cursor]),
        "clang_getCursorUnaryOperatorKind": (ctypes.c_int, [cursor]),
        "clang_Cursor_Evaluate": (handle, [cursor]),
        "clang_EvalResult_getKind": (ctypes.c_int, [handle]),
        "clang_EvalResult_isUnsignedInt": (ctypes.c_uint, [handle]),
        "clang_EvalResult_getAsUnsigned": (ctypes.c_ulonglong, [handle]),
        "clang_EvalResult_getAsLongLong": (ctypes.c_longlong, [handle]),
        "clang_EvalResult_getAsDouble": (ctypes.c_double, [handle]),
        "clang_EvalResult_dispose": (None, [handle]),
        "clang_Cursor_getVarDeclInitializer": (cursor, [cursor]),
        "clang_Cursor_isNull": (ctypes.c_int, [cursor]),
        "clang_getCursorPrettyPrinted": (cindex._CXString, [cursor, handle]),
        "clang_getAddressSpace": (ctypes.c_uint, [cindex.Type]),
        "clang_Type_getValueType": (cindex.Type, [cindex.Type]),
        "clang_isInvalidDeclaration": (ctypes.c_uint, [cursor]),
        "clang_Location_isInSystemHeader": (ctypes.c_int, [cindex.SourceLocation]),
        "clang_getPresumedLocation": (None, [cindex.SourceLocation, handle, handle, handle]),
    }
    for name, (result, arguments) in additions.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


@functools.cache
def _create_index() -> Any:
    """Create the process's one index, without libclang's crash recovery.

    Crash recovery replaces the handlers of SIGFPE and SIGSEGV, and PoCL needs its own to survive
    an integer division by zero. `clang_toggleCrashRecovery` would restore them only afterwards,
    while kernels may be running on other threads.
    """
    _load_library()
    was_set = _DISABLE_CRASH_RECOVERY in os.environ
    os.environ.setdefault(_DISABLE_CRASH_RECOVERY, "1")
    try:
        return cindex.Index.create()
    finally:
        if not was_set:
            del os.environ[_DISABLE_CRASH_RECOVERY]


def encode(text: str) -> bytes:
    """The bytes that libclang's offsets count."""
    return text.encode("utf-8", "replace")


def translate(
    source: bytes, arguments: Sequence[str], headers: Mapping[str, str] | None = None
) -> ClangUnit:
    """Parse `source` as `MAIN_FILE`, with `headers` held in memory."""
    with _index_lock:
        index = _create_index()
    files = [(MAIN_FILE, source), *(headers or {}).items()]
    try:
        return index.parse(MAIN_FILE, list(arguments), files)
    except cindex.TranslationUnitLoadError:
        raise BuildError("libclang could not read the source with these build options.") from None


def tokenize_source(source: bytes) -> list[Token]:
    """Lex `source` without preprocessing or parsing it. Comments are left out."""
    # Inside a raw string nothing is expanded or parsed, yet the lexer can be started there.
    opening = b'R"yokecl('
    unit = translate(opening + source + b'\n)yokecl"', ["-x", "c++", "-std=c++11", "-trigraphs"])
    extent = unit.get_extent(MAIN_FILE, (len(opening), len(opening) + len(source)))
    array, count = ctypes.POINTER(cindex.Token)(), ctypes.c_uint()
    _load_library().clang_tokenize(unit, extent, ctypes.byref(array), ctypes.byref(count))
    found, end, first = [], 0, True
    for index in range(count.value):
        # Reading the fields directly is twenty times faster than three calls for each token.
        kind, position, length, _ = array[index].int_data
        start = position - extent.begin_int_data
        if start >= len(source):
            break
        first = first or b"\n" in _splice_lines(source[end:start])
        end = start + length
        if kind != _COMMENT:
            text = _splice_lines(source[start:end]).decode("utf-8", "replace")
            found.append(Token(text, start, end, first))
            first = False
    if count.value:
        _load_library().clang_disposeTokens(unit, array, count)
    return found


def _splice_lines(text: bytes) -> bytes:
    return text.replace(b"\\\r\n", b"").replace(b"\\\n", b"")


def get_kind(cursor: Cursor) -> Any:
    """The cursor's `Kind`, or None for one that the bindings do not list."""
    try:
        return cursor.kind
    except ValueError:
        return None


def _collect_child(child: Cursor, _parent: Cursor, found: list[Cursor]) -> int:
    found.append(child)
    return _VISIT_SIBLINGS


_COLLECT = cindex.callbacks["cursor_visit"](_collect_child)


def get_children(cursor: Cursor) -> list[Cursor]:
    """The direct children, in source order."""
    found: list[Cursor] = []
    _load_library().clang_visitChildren(cursor, _COLLECT, found)
    for child in found:
        child._tu = cursor._tu
    return found


def get_declarations(unit: ClangUnit) -> list[Cursor]:
    """The top-level declarations of the user's source and its includes."""
    in_prelude = _load_library().clang_Location_isInSystemHeader
    return [cursor for cursor in get_children(unit.cursor) if not in_prelude(cursor.location)]


def get_binary_operator(cursor: Cursor) -> str:
    """The operator of a binary operation or an assignment, inside macros too."""
    return _OPERATORS[_load_library().clang_getCursorBinaryOperatorKind(cursor)]


def get_unary_operator(cursor: Cursor) -> str:
    """One of `x++ x-- ++x --x & * + - ~ !`, or "" for an extension."""
    index: int = _load_library().clang_getCursorUnaryOperatorKind(cursor)
    return _UNARY[index] if index < len(_UNARY) else ""


def evaluate(cursor: Cursor) -> int | float | None:
    """The value of a constant scalar expression."""
    library = _load_library()
    result = library.clang_Cursor_Evaluate(cursor)
    if not result:
        return None
    value: int | float | None = None
    if library.clang_EvalResult_getKind(result) == _EVAL_FLOAT:
        value = library.clang_EvalResult_getAsDouble(result)
    elif library.clang_EvalResult_getKind(result) == _EVAL_INT:
        if library.clang_EvalResult_isUnsignedInt(result):
            value = library.clang_EvalResult_getAsUnsigned(result)
        else:
            value = library.clang_EvalResult_getAsLongLong(result)
    library.clang_EvalResult_dispose(result)
    return value


def get_initializer(variable: Cursor) -> Cursor | None:
    """The expression that a variable's declaration gives it."""
    found = _load_library().clang_Cursor_getVarDeclInitializer(variable)
    found._tu = variable._tu
    return None if _load_library().clang_Cursor_isNull(found) else found


def print_declaration(declaration: Cursor) -> str:
    """The declaration as clang prints it: macros expanded, one statement to a line."""
    text = _load_library().clang_getCursorPrettyPrinted(declaration, None)
    return str(cindex._CXString.from_result(text))


def is_invalid(declaration: Cursor) -> bool:
    """Whether an error made clang guess at the declaration's type."""
    return bool(_load_library().clang_isInvalidDeclaration(declaration))


def is_builtin(function: Cursor) -> bool:
    """Whether the language declares the function, and not the user."""
    # clang makes up a built-in's declaration at its first use, with no extent beyond the name.
    first = function.canonical
    if _load_library().clang_Location_isInSystemHeader(first.location):
        return True
    return bool(first.extent.begin_int_data == first.location.int_data)


def is_executable(cursor: Cursor) -> bool:
    """Whether the cursor is an expression, a statement or the declaration of a variable."""
    return bool(cursor._kind_id in _CODE or cursor._kind_id == Kind.VAR_DECL.value)


def get_atomic_value_type(type_: ClangType) -> ClangType:
    """The `int` of an `atomic_int`."""
    value = _load_library().clang_Type_getValueType(type_)
    value._tu = type_._tu
    return value


def get_address_space(type_: ClangType) -> str:
    """`global`, `local`, `constant`, `private` or `generic`; "" for an unqualified type."""
    if not type_._kind_id:  # libclang dereferences the null pointer of an invalid type.
        return ""
    return _SPACES.get(_load_library().clang_getAddressSpace(type_.get_canonical()), "")


def get_presumed_location(location: cindex.SourceLocation) -> tuple[str, int, int]:
    """The file name, line and column as `#line` directives give them, and as logs show them."""
    name, line_number, column = cindex._CXString(), ctypes.c_uint(), ctypes.c_uint()
    _load_library().clang_getPresumedLocation(
        location, *map(ctypes.byref, (name, line_number, column))
    )
    return str(cindex._CXString.from_result(name)), line_number.value, column.value


def get_line(cursor: Cursor) -> int:
    """The cursor's line in the parsed text, whatever `#line` says. A macro's is that of its use."""
    number = ctypes.c_uint()
    location = _load_library().clang_getCursorLocation(cursor)
    _load_library().clang_getInstantiationLocation(location, None, ctypes.byref(number), None, None)
    return number.value


def classify_unexposed(cursor: Cursor) -> Unexposed:
    """What an `UNEXPOSED_EXPR` is: an implicit cast, a swizzle, `as_type`, or something else."""
    return _find_statement_classes().get(_get_statement_class(cursor), "")


def _get_statement_class(cursor: Cursor) -> int:
    # Inside a macro `v.yx` and a plain read of `v` agree in kind, type and extent. The first byte
    # of clang's own node, which the cursor points to, is its class.
    return ctypes.c_ubyte.from_address(cursor.data[1]).value


@functools.cache
def _find_statement_classes() -> dict[int, Unexposed]:
    sample = b"""typedef int pair __attribute__((ext_vector_type(2)));
        void f(pair v) { v.yx; __builtin_astype(1, float); }"""
    function = get_children(translate(sample, ["-x", "cl", "-cl-no-stdinc"]).cursor)[-1]
    cast, reinterpret = get_children(get_children(function)[-1])
    return {
        _get_statement_class(cast): "cast",
        _get_statement_class(get_children(cast)[0]): "swizzle",
        _get_statement_class(reinterpret): "reinterpret",
    }
