"""Program-scope and `static` variables in global memory, which keep values between launches."""

from yokecl.compiler.frontend import clang
from yokecl.compiler.frontend.clang import Cursor, Kind

_POINTER_TYPE = 101
_PROJECTIONS = (Kind.PAREN_EXPR, Kind.MEMBER_REF_EXPR, Kind.ARRAY_SUBSCRIPT_EXPR)


def find_mutable_globals(unit: clang.ClangUnit, has_errors: bool) -> tuple[str, ...]:
    """The names of the `global` variables that a kernel may write.

    clang drops the statements that have errors, so with `has_errors` every declaration counts.
    """
    names: dict[str, None] = {}
    stack = [(cursor, False) for cursor in clang.get_declarations(unit)]
    while stack:
        cursor, is_loaded = stack.pop()
        kind = clang.get_kind(cursor)
        if kind == Kind.VAR_DECL and has_errors and _is_mutable_global(cursor):
            names[cursor.spelling] = None
        elif kind == Kind.DECL_REF_EXPR and not is_loaded:
            target = cursor.referenced
            if target is not None and _is_mutable_global(target):
                names[cursor.spelling] = None
        if kind == Kind.UNEXPOSED_EXPR and clang.classify_unexposed(cursor) == "cast":
            # An array that decays to a pointer is only loaded if the enclosing subscript is.
            is_loaded = is_loaded or cursor.type.get_canonical()._kind_id != _POINTER_TYPE
        elif kind not in _PROJECTIONS:
            is_loaded = kind == Kind.CXX_UNARY_EXPR
        stack += [(child, is_loaded) for child in clang.get_children(cursor)]
    return tuple(sorted(names))


def _is_mutable_global(declaration: Cursor) -> bool:
    if clang.get_kind(declaration) != Kind.VAR_DECL:
        return False
    type_ = declaration.type.get_canonical()
    return clang.get_address_space(type_) == "global" and not type_.is_const_qualified()
