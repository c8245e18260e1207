"""Prints statements, functions and whole modules."""

from collections.abc import Iterator
from typing import NamedTuple

from yokecl.compiler.codegen.declarations import NameTable, TypePrinter, get_natural_alignment
from yokecl.compiler.codegen.expressions import ExpressionPrinter
from yokecl.compiler.ir.builder import make_number
from yokecl.compiler.ir.nodes import FULL_UNROLL, Function, Module, Node, UnsupportedError

_INDENT = "    "
_PLACEHOLDER = "\0"
"""Stands for a function's name while its text is compared with those of other functions."""


class PrintedModule(NamedTuple):
    """OpenCL C that needs no header and no `-D` option, and the name of its kernel."""

    text: str
    entry: str


def print_module(module: Module, *, is_for_cpu: bool = False) -> PrintedModule:
    """Print the entry and the functions that it reaches. Equal modules give equal text.

    Raises `UnsupportedError` for an `unknown` node or a type that has no spelling.
    """
    return _ModulePrinter(module, is_for_cpu).print_module()


class _ModulePrinter:
    def __init__(self, module: Module, is_for_cpu: bool) -> None:
        self.module, self.is_for_cpu, self.types = module, is_for_cpu, TypePrinter()
        self.global_names = NameTable("g")
        self._identifiers: dict[str, str] = {}
        """By IR name, the identifier of each function that has been printed."""
        self._definitions: dict[str, str] = {}
        """By text, the identifier of each function. Clones that are still equal share one."""

    def print_module(self) -> PrintedModule:
        printer = _FunctionPrinter(self)
        variables = [printer.print_declaration(node) for node in self.module.variables.values()]
        entry = self.get_function(self.module.entry)
        lines = []
        for name in sorted({*self.module.extensions, *self.types.extensions}):
            lines += [f"#ifdef {name}", f"#pragma OPENCL EXTENSION {name} : enable", "#endif"]
        if "cl_khr_fp64" in self.types.extensions and not self.module.names_double:
            lines += ["#ifndef cl_khr_fp64", "#define double float", "#endif"]
        lines += ["#pragma OPENCL FP_CONTRACT OFF", *self.types.definitions, *variables]
        lines += [
            f"\n{text.replace(_PLACEHOLDER, name)}" for text, name in self._definitions.items()
        ]
        return PrintedModule("\n".join(lines) + "\n", entry)

    def get_function(self, name: str) -> str:
        """A function's identifier. It is printed at its first use, and so before its callers."""
        if name not in self._identifiers:
            prefix = self._print_entry_prefix() if name == self.module.entry else ""
            text = prefix + _FunctionPrinter(self).print_function(self.module.functions[name])
            if text not in self._definitions:
                self._definitions[text] = self.global_names.get_identifier(name)
            self._identifiers[name] = self._definitions[text]
        return self._identifiers[name]

    def _print_entry_prefix(self) -> str:
        prefix = "kernel "
        if local_size := self.module.required_local:
            prefix += f"__attribute__((reqd_work_group_size{local_size})) "
        if self.module.disables_vectorizer:
            # Intel's CPU runtime then does not vectorize it across work-items.
            prefix += "__attribute__((vec_type_hint(float16))) "
        if sub_group_size := self.module.sub_group_size:
            prefix += f"__attribute__((intel_reqd_sub_group_size({sub_group_size}))) "
        return prefix


class _FunctionPrinter:
    def __init__(self, parent: _ModulePrinter) -> None:
        self._parent, self._types, self._names = parent, parent.types, NameTable()
        self._spaces = dict.fromkeys(parent.module.variables, "constant")
        expressions = ExpressionPrinter(
            parent.types, self._get_variable, parent.get_function, self._spaces
        )
        self._print_expression = expressions.print_expression

    def _get_variable(self, name: str) -> str:
        if name in self._parent.module.variables:
            return self._parent.global_names.get_identifier(name)
        return self._names.get_identifier(name)

    def print_function(self, function: Function) -> str:
        parameters = ", ".join(map(self._print_parameter, function.parameters)) or "void"
        heading = f"{self._types.print_type(function.result)} {_PLACEHOLDER}({parameters})"
        return "\n".join(self._print_braced(heading, function.body))

    def _print_parameter(self, node: Node) -> str:
        type_name = self._types.print_type(node.type, *{"const"}.intersection(node.qualifiers))
        restrict = "restrict " * ("restrict" in node.qualifiers)
        return _join_declarator(type_name, restrict + self._get_variable(node.name))

    def print_declaration(self, node: Node) -> str:
        if "global" in node.qualifiers:
            raise UnsupportedError("a `global` variable", node)
        if "local" in node.qualifiers:
            self._spaces[node.name] = "local"
        qualifiers = node.qualifiers or (("const",) if node.type.kind == "sampler" else ())
        type_name = self._types.print_qualified(node.type, *qualifiers)
        text = _join_declarator(type_name, self._get_variable(node.name))
        if node.type.alignment > get_natural_alignment(node.type):
            text += f" __attribute__((aligned({node.type.alignment})))"
        for value in node.args:
            text += f" = {self._print_expression(value).as_initializer()}"
        return text + ";"

    def _print_braced(self, heading: str, body: Node, closing: str = "}") -> Iterator[str]:
        yield f"{heading} {{"
        yield from [_INDENT + line for line in self._print_statement(body)]
        yield closing

    def _print_statement(self, node: Node) -> Iterator[str]:
        match node.op:
            case "block":
                for statement in node.args:
                    yield from self._print_statement(statement)
            case "declare":
                yield self.print_declaration(node)
            case "if":
                yield from self._print_if(node)
            case "loop":
                yield from self._print_loop(node)
            case "switch":
                yield from self._print_switch(node)
            case "break" | "continue" | "return":
                values = [self._print_expression(value).code for value in node.args]
                yield " ".join([node.op, *values]) + ";"
            case "label":
                yield f"{self._get_variable(node.name)}:;"
            case "goto":
                yield f"goto {self._get_variable(node.name)};"
            case _:
                yield self._print_expression(node).code + ";"

    def _print_if(self, node: Node) -> Iterator[str]:
        keyword = "if"
        while node.op == "if":
            test, then, node = node.args
            heading = f"{keyword} ({self._print_expression(test).code})"
            yield from list(self._print_braced(heading, then))[:-1]
            keyword = "} else if"
        has_else = node.op != "block" or node.args
        yield from self._print_braced("} else", node) if has_else else ["}"]

    def _print_loop(self, node: Node) -> Iterator[str]:
        test, body, step = node.args
        if self._parent.is_for_cpu and _may_reduce_floats(node):
            # Intel's CPU runtime vectorizes such a loop, and so reorders a floating-point sum.
            yield "#pragma clang loop vectorize(disable)"
        if node.number:
            yield "#pragma unroll" + (f" {node.number}" if node.number != FULL_UNROLL else "")
        condition = self._print_expression(test).code
        if node.name == "do":
            yield from self._print_braced("do", body, f"}} while ({condition});")
            return
        increment = "" if step.op == "block" else f" {self._print_expression(step).code}"
        yield from self._print_braced(f"for (; {condition};{increment})", body)

    def _print_switch(self, node: Node) -> Iterator[str]:
        value, *items = node.args
        yield f"switch ({self._print_expression(value).code}) {{"
        for item in items:
            if item.op != "case":
                yield from [_INDENT + line for line in self._print_statement(item)]
            elif item.name:
                yield "default:;"
            else:
                yield f"case {self._print_expression(make_number(value.type, item.number)).code}:;"
        yield "}"


def _may_reduce_floats(loop: Node) -> bool:
    """Whether a floating-point scalar may be carried from one iteration to the next."""
    declared = {node.name for node in loop.walk() if node.op == "declare"}
    return any(
        node.op == "assign" and node.type.kind == "float" and node.args[0].name not in declared
        for node in loop.walk()
    )


def _join_declarator(type_name: str, declarator: str) -> str:
    return type_name + " " * (not type_name.endswith("*")) + declarator
