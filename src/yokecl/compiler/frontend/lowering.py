"""Lowers libclang's cursors to the IR."""

import ctypes
import math
import re
from collections.abc import Callable
from dataclasses import replace

from yokecl.compiler.frontend import clang, syntax
from yokecl.compiler.frontend.clang import Cursor, Kind
from yokecl.compiler.frontend.initializers import Item, get_element_type, normalize_initializer
from yokecl.compiler.frontend.layout import TypeConverter
from yokecl.compiler.ir.nodes import Function, Node, Program
from yokecl.compiler.ir.types import FLOAT, INT, VOID, Type, make_pointer

MAX_DEPTH = 180
"""Keeps every recursive pass inside Python's stack."""
MAX_FUNCTION_NODES = 15_000
MAX_PROGRAM_NODES = 200_000
_MAX_ALIGNMENT = 128
_MAX_CASE_RANGE = 256

_OBJECTS = ("variable", "deref", "member", "swizzle", "lane")
_LITERALS = (
    Kind.INTEGER_LITERAL,
    Kind.FLOATING_LITERAL,
    Kind.CHARACTER_LITERAL,
    Kind.CXX_BOOL_LITERAL_EXPR,
    Kind.CXX_UNARY_EXPR,
)
_LOOPS = (Kind.FOR_STMT, Kind.WHILE_STMT, Kind.DO_STMT)
_NOTHING = Node("block")
_STRAY_LOOP = "a `for` loop inside an expression"
_BOOL_SPLAT = "a `bool` that is converted to a vector without a cast to its lane type"

_ALIGNED = re.compile(r"\baligned\((\d+)\)")
_INFINITIES = ("__builtin_inff", "__builtin_inf", "__builtin_huge_valf", "__builtin_huge_val")


class _TooLargeError(Exception):
    pass


def lower_program(unit: clang.ClangUnit, address_bits: int) -> Program:
    """The typed form of every definition in the user's source."""
    size_type = Type("int", address_bits // 8, address_bits // 8)
    lowering = _Lowering(size_type)
    program = Program({}, {}, size_type)
    for cursor in clang.get_declarations(unit):
        if clang.get_kind(cursor) == Kind.VAR_DECL:
            variable = lowering.variable(cursor)
            if variable.args or variable.name not in program.variables:
                program.variables[variable.name] = variable
        elif clang.get_kind(cursor) == Kind.FUNCTION_DECL and cursor.is_definition():
            program.functions[get_function_name(cursor)] = lowering.function(cursor)
    return program


def get_function_name(cursor: Cursor) -> str:
    """A function's key in `Program.functions`, which keeps overloads apart."""
    return f"{cursor.spelling} {cursor.canonical.hash}"


class _Lowering:
    def __init__(self, size_type: Type) -> None:
        self._size_type = size_type
        self._types = TypeConverter()
        self._names: dict[int, str] = {}
        self._depth = self._count = self._limit = 0
        self._definition: Cursor = None
        self._selectors: list[str] = []
        """The names after each `.` and `->` that is still to be lowered, the next one last."""
        self._selectors_match = True
        self._headers: list[str] = []
        self._unroll_factors: list[int] = []
        self._is_in_constant = False
        self._flaw: tuple[str, Cursor] | None = None
        """Why nothing in the function can be trusted."""
        self._handlers: dict[object, Callable[[Cursor], Node]] = {
            **dict.fromkeys(_LITERALS, self._literal),
            Kind.STRING_LITERAL: lambda c: Node("string", self._types(c.type), name=c.spelling),
            Kind.DECL_REF_EXPR: self._reference,
            Kind.PAREN_EXPR: self._last,
            Kind.COMPOUND_LITERAL_EXPR: self._last,
            Kind.UNEXPOSED_EXPR: self._unexposed,
            Kind.CSTYLE_CAST_EXPR: self._cast,
            Kind.UNARY_OPERATOR: self._unary,
            Kind.BINARY_OPERATOR: self._binary,
            Kind.COMPOUND_ASSIGNMENT_OPERATOR: self._binary,
            Kind.CONDITIONAL_OPERATOR: lambda c: Node("choose", self._types(c.type), self._all(c)),
            Kind.INIT_LIST_EXPR: self._initializer_list,
            Kind.ARRAY_SUBSCRIPT_EXPR: self._subscript,
            Kind.MEMBER_REF_EXPR: self._member,
            Kind.CALL_EXPR: self._call,
            Kind.COMPOUND_STMT: self._block,
            Kind.DECL_STMT: self._block,
            Kind.UNEXPOSED_STMT: self._attributed_statement,
            Kind.NULL_STMT: self._block,
            Kind.LABEL_STMT: self._label,
            Kind.VAR_DECL: self._declare,
            Kind.IF_STMT: lambda c: Node("if", VOID, (*self._all(c), _NOTHING)[:3]),
            Kind.FOR_STMT: self._for,
            Kind.WHILE_STMT: lambda c: Node("loop", VOID, (*self._all(c), _NOTHING)),
            Kind.DO_STMT: lambda c: Node("loop", VOID, (*self._all(c)[::-1], _NOTHING), "do"),
            Kind.SWITCH_STMT: self._switch,
            Kind.CASE_STMT: self._buried_case,
            Kind.DEFAULT_STMT: self._buried_case,
            Kind.BREAK_STMT: lambda c: Node("break"),
            Kind.CONTINUE_STMT: lambda c: Node("continue"),
            Kind.RETURN_STMT: lambda c: Node("return", VOID, self._all(c)),
            Kind.GOTO_STMT: lambda c: Node("goto", name=_get_label(clang.get_children(c)[0])),
            Kind.ASM_STMT: lambda c: self._unknown(c, "inline assembly"),
        }

    def _begin(self, definition: Cursor, max_nodes: int) -> None:
        self._definition, self._depth, self._flaw = definition, 0, None
        self._selectors, self._selectors_match = [], True
        self._is_in_constant = False
        self._limit = min(self._count + max_nodes, MAX_PROGRAM_NODES)

    def variable(self, cursor: Cursor) -> Node:
        """The declaration of a variable at program scope."""
        self._begin(cursor, MAX_PROGRAM_NODES)
        count = self._count
        try:
            return self._declare(cursor)
        except (_TooLargeError, RecursionError):
            self._count = count
            type_ = self._types(cursor.type)
            value = Node("unknown", type_, name="a table that is too large")
            return Node("declare", type_, (value,), self._name(cursor), qualifiers=("constant",))

    def function(self, cursor: Cursor) -> Function:
        """A function's definition."""
        parameters = tuple(map(self._parameter, cursor.get_arguments()))
        result = self._types(cursor.result_type)
        # libclang tells neither a swizzle's letters nor which clauses a `for` has, and inside a
        # macro the tokens do not either. The printed function has both, in the same order.
        text = clang.print_declaration(cursor)
        selectors = syntax.find_selectors(text)
        try:
            body = self._lower_body(cursor, text, selectors)
            if self._selectors or (selectors and not self._selectors_match):
                body = self._lower_body(cursor, text, [])
        except (_TooLargeError, RecursionError):
            body = _locate(
                Node("unknown", name="a function too large or too deeply nested"), cursor
            )
            return Function(parameters, body, result, complete=False)
        if self._headers:
            self._flaw = _STRAY_LOOP, cursor
        if self._flaw is not None:
            body = _locate(Node("unknown", VOID, (body,), self._flaw[0]), self._flaw[1])
        return Function(parameters, body, result)

    def _lower_body(self, function: Cursor, text: str, selectors: list[str]) -> Node:
        self._begin(function, MAX_FUNCTION_NODES)
        self._selectors = selectors[::-1]
        self._headers = syntax.find_for_headers(text)[::-1]
        self._unroll_factors = syntax.find_unroll_factors(text)[::-1]
        return self._node(clang.get_children(function)[-1])

    def _take_selector(self, expected: str = "") -> str:
        """The next name after a `.` or `->`. A member's name must be the `expected` one."""
        selector = self._selectors.pop() if self._selectors else ""
        self._selectors_match &= bool(selector) and expected in ("", selector)
        return selector

    def _parameter(self, cursor: Cursor) -> Node:
        type_, declared = self._parameter_type(cursor), cursor.type.get_canonical()
        is_pointer = self._types(cursor.type).kind == "pointer"
        flags = {
            "const": is_pointer and declared.get_pointee().is_const_qualified(),
            "restrict": is_pointer and declared.is_restrict_qualified(),
        }
        qualifiers = tuple(name for name, is_set in flags.items() if is_set)
        node = Node("declare", type_, name=self._name(cursor), qualifiers=qualifiers)
        return _locate(node, cursor)

    def _parameter_type(self, cursor: Cursor) -> Type:
        type_ = self._types(cursor.type)
        if type_.kind != "array":
            return type_
        space = clang.get_address_space(cursor.type) or "private"
        return make_pointer(type_.inner, space, self._size_type.size)

    def _name(self, declaration: Cursor) -> str:
        key = declaration.canonical.data[0]
        if key not in self._names:
            self._names[key] = f"{declaration.spelling} {len(self._names)}"
        return self._names[key]

    def _node(self, cursor: Cursor) -> Node:
        self._depth += 1
        self._count += 1
        if self._depth > MAX_DEPTH or self._count > self._limit:
            raise _TooLargeError
        node = self._handlers.get(clang.get_kind(cursor), self._unknown)(cursor)
        self._depth -= 1
        return _locate(node, cursor)

    def _all(self, cursor: Cursor) -> tuple[Node, ...]:
        return tuple([self._node(child) for child in _get_operands(cursor)])

    def _last(self, cursor: Cursor) -> Node:
        return self._node(clang.get_children(cursor)[-1])

    def _unknown(self, cursor: Cursor, what: str = "a construct that is not analysed") -> Node:
        return Node("unknown", self._types(cursor.type), self._all(cursor), what)

    def _literal(self, cursor: Cursor) -> Node:
        if cursor.kind == Kind.CXX_UNARY_EXPR:
            self._all(cursor)  # The operand of `sizeof` never runs, but its swizzles are printed.
        value = clang.evaluate(cursor)
        if value is None:
            return self._unknown(cursor)
        return Node("number", self._types(cursor.type), number=value)

    def _reference(self, cursor: Cursor) -> Node:
        target = cursor.referenced
        if target.kind == Kind.VAR_DECL:
            type_ = self._types(cursor.type)
            if type_.kind != "sampler" and clang.get_address_space(cursor.type) == "global":
                return Node("unknown", type_, name=f"`{target.spelling}`, a `global` variable")
            if self._is_in_constant and clang.get_address_space(cursor.type) != "constant":
                return self._literal(cursor)  # The declaration moves to program scope.
            return Node("variable", type_, name=self._name(target))
        if target.kind == Kind.PARM_DECL:
            return Node("variable", self._parameter_type(target), name=self._name(target))
        return self._literal(cursor)

    def _unexposed(self, cursor: Cursor) -> Node:
        what, type_ = clang.classify_unexposed(cursor), self._types(cursor.type)
        if what == "cast":
            return self._cast(cursor)
        if what == "reinterpret":
            return Node("reinterpret", type_, (self._last(cursor),))
        if what == "swizzle":
            operand = clang.get_children(cursor)[-1]
            vector = _dereference(self._node(operand), operand)
            lanes = syntax.parse_lanes(self._take_selector(), vector.type.count)
            return Node("swizzle", type_, (vector,), lanes=lanes)
        return self._unknown(cursor)

    def _initializer_list(self, cursor: Cursor) -> Node:
        type_, items = self._types(cursor.type), []
        for child in _get_operands(cursor):
            designators: tuple[int, ...] | None = ()
            if clang.get_kind(child) == Kind.UNEXPOSED_EXPR and self._types(child.type) == VOID:
                *references, child = clang.get_children(child)
                designators = self._resolve_designators(type_, references)
            if designators is None:
                return self._unknown(cursor, "a designator for a range of elements")
            items.append(Item(designators, self._node(child)))
        return normalize_initializer(type_, items)

    def _resolve_designators(self, type_: Type, cursors: list[Cursor]) -> tuple[int, ...] | None:
        """The index at each level of `.a[2].b`."""
        if len(cursors) > 1 and " ... " in clang.print_declaration(self._definition):
            return None
        indices, is_first = [], True
        for cursor in cursors:
            if clang.get_kind(cursor) == Kind.MEMBER_REF:
                names = [member.name for member in type_.fields]
                name = cursor.referenced.spelling
                indices.append(names.index(name) if name in names else len(names))
                if cursor.spelling and not is_first:
                    self._take_selector(name)
                is_first &= not cursor.spelling
            else:
                indices.append(int(clang.evaluate(cursor) or 0))
                is_first = False
            element = get_element_type(type_, indices[-1])
            if element is None:
                return None
            type_ = element
        return tuple(indices)

    def _cast(self, cursor: Cursor) -> Node:
        type_, value = self._types(cursor.type), self._last(cursor)
        if type_.kind == "array":  # libclang shows a parameter `a[]` as declared, not as adjusted.
            return value
        if value.type.kind == "array" and type_.kind == "pointer":
            if value.op in _OBJECTS:
                return Node("address", type_, (value,))
        elif type_ == value.type:
            return value
        elif type_.kind == "vector" and self._may_splat_minus_one(cursor, type_):
            return Node("unknown", type_, (value,), _BOOL_SPLAT)
        elif value.op == "number" and type_ == FLOAT and value.type.kind == "float":
            # A device without `double` must not see the literal's own type.
            return Node("number", type_, number=ctypes.c_float(value.number).value)
        elif type_.kind == "sampler":  # Its bits are the prelude's, so the printer needs them.
            bits = clang.evaluate(clang.get_children(cursor)[-1])
            value = value if bits is None else Node("number", INT, number=bits)
        return Node("cast", type_, (value,))

    def _may_splat_minus_one(self, cast: Cursor, vector_type: Type) -> bool:
        """True is 1 in `v * b` but -1 in `v = b`, and libclang shows the same casts for both.

        For floating-point lanes, -1 takes a second implicit cast.
        """
        operand = clang.get_children(cast)[-1]
        is_through_integer = False
        for _ in range(1 if vector_type.inner.integral else 2):
            if (
                clang.get_kind(operand) != Kind.UNEXPOSED_EXPR
                or clang.classify_unexposed(operand) != "cast"
            ):
                return False
            is_through_integer = self._types(operand.type).kind == "int"
            operand = clang.get_children(operand)[-1]
        return self._types(operand.type).kind == "bool" and is_through_integer

    def _unary(self, cursor: Cursor) -> Node:
        operator, type_ = clang.get_unary_operator(cursor), self._types(cursor.type)
        if not operator:
            return self._unknown(cursor)
        (value,) = args = self._all(cursor)
        if operator == "*":
            return Node("deref", type_, args, qualifiers=_get_access_qualifiers(cursor.type))
        if operator == "&":
            return Node("address", type_, args)
        if "x" in operator:
            timing = "post" if operator[0] == "x" else ""
            return Node("step", value.type, args, timing, 1 if "+" in operator else -1)
        return Node("unary", type_, args, operator)

    def _binary(self, cursor: Cursor) -> Node:
        # A long sum leans left. A loop down that side keeps it out of the limit on depth.
        left, right = clang.get_children(cursor)
        spine = [(cursor, right)]
        while (
            clang.get_kind(left) == Kind.BINARY_OPERATOR
            and clang.get_binary_operator(left) in "+-*|^"
        ):
            cursor, (left, right) = left, clang.get_children(left)
            spine.append((cursor, right))
        node = self._node(left)
        for cursor, right in reversed(spine):
            operands = node, self._node(right)
            node = _make_operation(
                clang.get_binary_operator(cursor), self._types(cursor.type), operands
            )
            node = _locate(node, cursor)
        return node

    def _subscript(self, cursor: Cursor) -> Node:
        type_, (base, index) = self._types(cursor.type), self._all(cursor)
        if base.type.kind == "vector":
            return Node("lane", type_, (base, index))
        pointer = base.type if base.type.kind == "pointer" else index.type
        address = _locate(Node("binary", pointer, (base, index), "+"), cursor)
        return Node("deref", type_, (address,), qualifiers=_get_access_qualifiers(cursor.type))

    def _member(self, cursor: Cursor) -> Node:
        operands = _get_operands(cursor)
        while operands and _is_anonymous(operands[0]):  # The outer struct knows its members.
            operands = _get_operands(operands[0])
        if not operands:
            return self._unknown(cursor)
        base, record = self._node(operands[0]), operands[0].type.get_canonical()
        if base.type.kind == "pointer":
            is_array = self._types(record).kind == "array"
            record = record.get_array_element_type() if is_array else record.get_pointee()
        name = cursor.spelling
        bits = record.get_offset(name) if self._types(record).kind != "other" else -1
        if bits < 0:
            return Node(
                "unknown", self._types(cursor.type), (base,), "a struct with too many members"
            )
        self._take_selector(name)
        whole = _dereference(base, operands[0])
        if whole.op == "deref" and cursor.type.get_canonical().is_volatile_qualified():
            whole = replace(whole, qualifiers=("volatile",))
        return Node("member", self._types(cursor.type), (whole,), name, bits // 8)

    def _call(self, cursor: Cursor) -> Node:
        target, type_ = cursor.referenced, self._types(cursor.type)
        args = tuple([self._node(child) for child in clang.get_children(cursor)[1:]])
        if target is None or target.kind != Kind.FUNCTION_DECL:
            return Node("unknown", type_, args, "an indirect call")
        if target.get_definition() is not None:
            return Node("call", type_, args, get_function_name(target))
        if target.spelling in _INFINITIES:
            return Node("number", type_, number=math.inf)
        if clang.is_builtin(target):
            return Node("builtin", type_, args, target.spelling)
        return Node("unknown", type_, args, f"a call of `{target.spelling}`, which has no body")

    def _block(self, cursor: Cursor) -> Node:
        return Node("block", VOID, self._all(cursor))

    def _declare(self, cursor: Cursor) -> Node:
        type_, value = self._types(cursor.type), clang.get_initializer(cursor)
        space = clang.get_address_space(cursor.type)
        qualifiers: tuple[str, ...] = (space,) if space in ("local", "constant", "global") else ()
        if cursor.type.get_canonical().is_volatile_qualified():
            qualifiers += ("volatile",)
        if any(clang.get_kind(child) == Kind.ALIGNED_ATTR for child in clang.get_children(cursor)):
            alignment = _ALIGNED.search(clang.print_declaration(cursor))
            type_ = replace(type_, alignment=int(alignment[1]) if alignment else _MAX_ALIGNMENT)
        elif type_.size and cursor.type.get_align() > type_.alignment:
            type_ = replace(type_, alignment=cursor.type.get_align())
        limit, count = self._limit, self._count
        if space == "constant":  # A table does not count toward the size of its function.
            self._limit = MAX_PROGRAM_NODES
        self._is_in_constant = space == "constant" and type_.kind != "sampler"
        args = () if value is None else (self._node(value),)
        self._is_in_constant = False
        self._limit = min(limit + (self._count - count) * (space == "constant"), MAX_PROGRAM_NODES)
        is_local = int(space == "local")
        return Node("declare", type_, args, self._name(cursor), is_local, qualifiers=qualifiers)

    def _label(self, cursor: Cursor) -> Node:
        return Node("block", VOID, (Node("label", name=_get_label(cursor)), *self._all(cursor)))

    def _attributed_statement(self, cursor: Cursor) -> Node:
        """A statement with an attribute, of which only a loop's unroll factor is kept."""
        is_loop = any(clang.get_kind(child) in _LOOPS for child in _get_operands(cursor))
        factor = self._unroll_factors.pop() if is_loop and self._unroll_factors else 0
        block = self._block(cursor)
        if not factor:
            return block
        (statement,) = block.args
        *start, loop = statement.args if statement.op == "block" else (statement,)
        return Node("block", VOID, (*start, replace(loop, number=factor)))

    def _for(self, cursor: Cursor) -> Node:
        header = self._headers.pop() if self._headers else None
        *clauses, body = self._all(cursor)
        if header is None:
            self._flaw = _STRAY_LOOP, cursor
            return Node("block", VOID, (*clauses, body))
        start = clauses.pop(0) if clauses and not header.startswith(";") else _NOTHING
        step = clauses.pop() if clauses and not header.endswith(";") else _NOTHING
        condition = clauses[0] if clauses else Node("number", INT, number=1)
        loop = _locate(Node("loop", VOID, (condition, body, step)), cursor)
        return Node("block", VOID, (start, loop))

    def _buried_case(self, cursor: Cursor) -> Node:
        # A jump can reach it even where the code around it never runs.
        self._flaw = "a `case` label inside another statement", cursor
        return self._last(cursor)

    def _switch(self, cursor: Cursor) -> Node:
        value, body = clang.get_children(cursor)
        items = [self._node(value)]
        for statement in _get_operands(body) if body.kind == Kind.COMPOUND_STMT else [body]:
            while clang.get_kind(statement) in (Kind.CASE_STMT, Kind.DEFAULT_STMT):
                *labels, statement = clang.get_children(statement)
                numbers = [int(clang.evaluate(label) or 0) for label in labels]
                if not numbers:
                    items.append(Node("case", name="default"))
                elif numbers[-1] - numbers[0] < _MAX_CASE_RANGE:
                    items += [Node("case", number=n) for n in range(numbers[0], numbers[-1] + 1)]
                else:
                    reason = f"a range of more than {_MAX_CASE_RANGE} cases"
                    items[0] = _locate(Node("unknown", INT, (items[0],), reason), cursor)
            items.append(self._node(statement))
        return Node("switch", VOID, tuple(items))


def _make_operation(operator: str, type_: Type, args: tuple[Node, ...]) -> Node:
    if operator == ",":
        return Node("comma", args[1].type, args)
    if operator != "=":
        args = tuple(replace(a, op="cast", name="") if a.name == _BOOL_SPLAT else a for a in args)
    if operator in ("&&", "||") and type_.kind != "vector":
        return Node("logical", type_, args, operator)
    if operator.endswith("=") and operator not in ("<=", ">=", "==", "!="):
        return Node("assign", args[0].type, args, operator[:-1])
    if type_.kind == "array":  # Arithmetic on a parameter declared as `a[]`.
        type_ = args[args[0].type.integral].type
    return Node("binary", type_, args, operator)


def _is_anonymous(cursor: Cursor) -> bool:
    return clang.get_kind(cursor) == Kind.MEMBER_REF_EXPR and not cursor.spelling.isidentifier()


def _locate(node: Node, cursor: Cursor) -> Node:
    """Give a new node the cursor's position, unless an inner cursor has given it one."""
    if not node.line:  # The node is not shared yet, so it need not be copied.
        object.__setattr__(node, "line", clang.get_line(cursor))
    return node


def _get_label(cursor: Cursor) -> str:
    return f"{cursor.spelling} label"


def _get_access_qualifiers(written: clang.ClangType) -> tuple[str, ...]:
    canonical = written.get_canonical()
    if canonical.is_volatile_qualified():
        return ("volatile",)
    is_typedef = written.data[0] != canonical.data[0]
    return ("unaligned",) if is_typedef and written.get_align() < canonical.get_align() else ()


def _dereference(base: Node, cursor: Cursor) -> Node:
    """The object on the left of a `.` or `->`."""
    if base.type.kind != "pointer":
        return base
    pointee = cursor.type.get_pointee()
    qualifiers = _get_access_qualifiers(pointee) if pointee.spelling else ()
    return _locate(Node("deref", base.type.inner, (base,), qualifiers=qualifiers), cursor)


def _get_operands(cursor: Cursor) -> list[Cursor]:
    """The children that run: no type names, attributes or declarations of types."""
    return [child for child in clang.get_children(cursor) if clang.is_executable(child)]
