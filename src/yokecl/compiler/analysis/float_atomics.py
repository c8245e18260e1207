"""Recognises floating-point additions that are made atomic by a retry loop.

OpenCL 1.2 has no atomic addition of floats, so kernels use one of two idioms:

    do { expected = *p; } while (atomic_cmpxchg(p, expected, expected + value) != expected);
    while ((value = atomic_xchg(p, atomic_xchg(p, 0.0f) + value)) != 0.0f);

Each has many spellings. So the loop and the statements before it are executed on symbolic bit
patterns, and it is accepted if its atomic calls and exit tests follow the idiom's protocol in
every iteration, and nothing outside it reads a value that depends on the contents of `*p`.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from yokecl.compiler.ir.nodes import Function, Module, Node
from yokecl.compiler.ir.types import Type
from yokecl.compiler.results import Merge

_COMPARE_AND_SWAP = ("atomic_cmpxchg", "atom_cmpxchg")
_EXCHANGE = ("atomic_xchg", "atom_xchg")
_ID_FUNCTIONS = ("get_global_id", "get_group_id", "get_local_id")
_STRUCTURAL_OPS = ("cast", "unary", "binary", "member", "swizzle", "builtin")
_MAX_ITERATIONS = 4
_MAX_TERM_SIZE = 256
_MAX_PREFIX_STATEMENTS = 8


class _Term(NamedTuple):
    """A bit pattern, as an operator on other terms.

    observed: the contents of `*p`; `detail` counts the observations made since
    initial:  the value of the variable `detail` before the first statement
    """

    operator: str
    detail: Any = None
    operands: tuple["_Term", ...] = ()

    def walk(self) -> Iterator["_Term"]:
        yield self
        for operand in self.operands:
            yield from operand.walk()

    def is_observed(self) -> bool:
        """Whether the value depends on the contents of `*p`."""
        return any(term.operator == "observed" for term in self.walk())


_ZERO = _Term("number", 0)


class _MismatchError(Exception):
    """The statements are not one of the idioms."""


def _require(condition: object) -> None:
    if not condition:
        raise _MismatchError


def is_atomic_call(node: Node) -> bool:
    """Whether the node is a compare-and-swap or an exchange."""
    return node.op == "builtin" and node.name in (*_COMPARE_AND_SWAP, *_EXCHANGE)


def _strip_casts(node: Node) -> Node:
    while node.op == "cast":
        node = node.args[0]
    return node


def _get_variable(node: Node) -> str | None:
    """The variable whose bits are exactly the object: `v`, a union's `v.f`, or `*(T *)&v`."""
    whole = node
    if node.op == "member" and node.number == 0:
        whole = node.args[0]
    elif node.op == "deref" and (pointer := _strip_casts(node.args[0])).op == "address":
        whole = pointer.args[0]
    return whole.name if whole.op == "variable" and whole.type.size == node.type.size else None


def _flatten(statements: Sequence[Node]) -> Iterator[Node]:
    for statement in statements:
        yield from _flatten(statement.args) if statement.op == "block" else [statement]


class _Execution:
    """One symbolic run of the statements before a loop, and of its iterations."""

    def __init__(self, address: _Term | None) -> None:
        """Without `address`, the run only finds it: it stops at the first atomic call."""
        self.address = address
        self.size = 0
        self.access_nodes: set[Node] = set()
        self.dependent_variables: set[str] = set()
        """Those whose values depend on `*p` or on the number of retries."""
        self.inputs: list[_Term] = []
        """The address and the addends."""
        self._variables: dict[str, _Term] = {}
        self._other_loads: set[Node] = set()
        self._observation_count = 0
        self._is_in_loop = False
        self._taken: _Term | None = None
        """What an exchange took out of `*p` and has yet to put back."""
        self._displaced: _Term | None = None
        """What the last exchange displaced from `*p` when it put a sum back."""
        self._retry_test: set[_Term] = set()
        """The operands whose difference must decide on a retry before the next atomic call."""

    def run(self, prefix: Sequence[Node], loop: Node) -> None:
        """Raises `_MismatchError` unless the statements add one value to `*p`, once."""
        for statement in prefix:
            self._execute(statement)
        self._is_in_loop = True
        test, body, step = loop.args[:3]
        states = []
        for _ in range(_MAX_ITERATIONS):
            if loop.name != "do":
                self._test_loop(test)
            for statement in _flatten([body, step]):
                self._execute(statement)
            if loop.name == "do":
                self._test_loop(test)
            states.append(self._get_state())
            if states[-1] in states[:-1]:  # Every later iteration repeats a checked one.
                _require(self._other_loads.isdisjoint(self.access_nodes))
                return
        raise _MismatchError

    def _get_state(self) -> object:
        """The state, with the observations numbered backward from the latest."""

        def renumber(term: _Term | None) -> object:
            if term is None:
                return None
            if term.operator == "observed":
                return self._observation_count - term.detail
            return term.operator, term.detail, tuple(map(renumber, term.operands))

        variables = {name: renumber(term) for name, term in self._variables.items()}
        pending = renumber(self._taken), renumber(self._displaced)
        return variables, pending, set(map(renumber, self._retry_test))

    def _observe(self, node: Node, type_: Type) -> _Term:
        _require(self.size in (0, type_.size))
        self.size = type_.size
        self.access_nodes.add(node)
        self._observation_count += 1
        return _Term("observed", self._observation_count)

    def _execute(self, node: Node) -> None:
        if node.op == "declare":
            _require(not node.number)
            self._assign(node.name, self._evaluate(node.args[0]) if node.args else _Term("unset"))
        elif node.op == "if":
            test, *branches = node.args
            then, otherwise = ([part.op for part in _flatten([branch])] for branch in branches)
            _require(self._is_in_loop and then == ["break"] and not otherwise)
            self._check_retry(self._evaluate(test), "==")
        else:
            self._evaluate(node)

    def _test_loop(self, test: Node) -> None:
        literal = _strip_casts(test)
        if literal.op != "number" or literal.number != 1:
            self._check_retry(self._evaluate(test), "!=")

    def _check_retry(self, condition: _Term, operator: str) -> None:
        _require(condition.operator == operator and set(condition.operands) == self._retry_test)
        # Compared as floats, a failed swap of 0.0 for -0.0 would count as a success.
        _require(self._displaced is not None or condition.detail == "int")
        self._retry_test = set()

    def _assign(self, name: str, value: _Term) -> None:
        # Terms that share operands can double in size with each assignment.
        _require(not any(itertools.islice(value.walk(), _MAX_TERM_SIZE, None)))
        self._variables[name] = value
        if self._is_in_loop or value.is_observed():
            self.dependent_variables.add(name)

    def _evaluate(self, node: Node) -> _Term:
        if (name := _get_variable(node)) is not None:
            return self._variables.get(name, _Term("initial", name))
        if node.op == "number":
            is_zero = str(node.number) in ("0", "0.0")
            return _ZERO if is_zero else _Term("number", node.number, (_Term("type", node.type),))
        if node.op == "assign":
            return self._evaluate_assignment(node)
        if node.op == "address":
            target = node.args[0]
            if target.op == "member":
                base = self._evaluate(Node("address", node.type, target.args))
                return _Term("offset", target.number, (base,))
            _require(target.op == "deref")
            return self._evaluate(target.args[0])
        if node.op == "member" and node.root().op == "deref":
            return self._load(node, self._evaluate(Node("address", node.type, (node,))))
        operands = tuple(map(self._evaluate, node.args))
        if node.op == "deref":
            return self._load(node, operands[0])
        if is_atomic_call(node):
            return self._call_atomic(node, *operands)
        return self._combine(node, operands)

    def _evaluate_assignment(self, node: Node) -> _Term:
        target, source = node.args
        name, value = _get_variable(target), self._evaluate(source)
        _require(name and target.type == source.type)
        if node.name:
            operation = Node("binary", target.type, node.args, node.name)
            value = self._combine(operation, (self._evaluate(target), value))
        self._assign(str(name), value)
        return value

    def _load(self, node: Node, address: _Term) -> _Term:
        _require(not address.is_observed())
        if address == self.address:
            return self._observe(node, node.type)
        self.inputs.append(address)
        self._other_loads.add(node)
        return _Term("load", node.type, (address,))

    @staticmethod
    def _combine(node: Node, operands: tuple[_Term, ...]) -> _Term:
        """The result of an operation that has no side effect."""
        source, result = node.args[0].type if node.args else node.type, node.type
        is_same_size = source.size == result.size and len(operands) == 1
        is_same_kind = source.kind == result.kind and result.kind in ("int", "pointer")
        if is_same_size and (node.op == "reinterpret" or (node.op == "cast" and is_same_kind)):
            return operands[0]
        if node.op == "cast" and operands == (_ZERO,):
            return _ZERO
        _require(node.op in _STRUCTURAL_OPS)
        if node.op == "builtin":
            takes_memory = any(arg.type.kind in ("pointer", "image") for arg in node.args)
            is_collective = "group" in node.name and node.name not in _ID_FUNCTIONS
            _require(not takes_memory and not is_collective and result.kind != "void")
        if node.op == "binary" and node.name in ("==", "!="):
            return _Term(node.name, source.kind, operands)
        if node.op == "binary" and node.name in ("+", "-") and result.kind == "float":
            return _Term(node.name, result.size, operands)
        return _Term(node.op, (node.name, node.number, node.lanes, source, result), operands)

    def _get_addend(self, total: _Term, contents: _Term) -> _Term:
        """The `value` of `total`, which must be `contents + value` or `contents - value`."""
        _require(total.operator in ("+", "-") and total.detail == self.size)
        left, right = total.operands
        _require(left == contents or (right == contents and total.operator == "+"))
        return right if left == contents else left

    def _call_atomic(self, node: Node, address: _Term, *operands: _Term) -> _Term:
        if self.address is None:
            self.address = address
            raise _MismatchError
        _require(address == self.address and not address.is_observed() and not self._retry_test)
        self.inputs.append(address)
        result = self._observe(node, node.type)
        if node.name in _COMPARE_AND_SWAP:
            expected, total = operands
            _require(expected.operator == "observed" and not (self._taken or self._displaced))
            self._add_input(self._get_addend(total, expected))
            self._retry_test = {result, expected}
        elif self._taken is None:
            _require(operands == (_ZERO,))
            self._taken = result
        else:
            addend = self._get_addend(operands[0], self._taken)
            if self._displaced is None:
                self._add_input(addend)
            else:
                _require(addend == self._displaced and operands[0].operator == "+")
            self._taken, self._displaced, self._retry_test = None, result, {result, _ZERO}
        return result

    def _add_input(self, addend: _Term) -> None:
        _require(not addend.is_observed())
        self.inputs.append(addend)


def _find_unused_functions(program: Module) -> set[str]:
    """The functions whose result no call uses."""
    nodes = [node for function in program.functions.values() for node in function.body.walk()]
    statements = {
        statement
        for node in nodes
        if node.op in ("block", "if", "loop")
        for statement in node.args[node.op != "block" :]
    }
    used = {node.name for node in nodes if node.op == "call" and node not in statements}
    return program.functions.keys() - used


def _is_confined(
    execution: _Execution, statements: Sequence[Node], function: Function, is_result_unused: bool
) -> bool:
    """Whether the values that depend on `*p` affect nothing outside `statements`."""
    dependent = execution.dependent_variables
    inside = {node for statement in statements for node in statement.walk()}
    outside = [node for node in function.body.walk() if node not in inside]
    discarded = set()
    for node in outside if is_result_unused else ():
        parts = list(node.walk())[1:] if node.op == "return" else []
        if all(part.op in ("variable", "member", "cast", "reinterpret") for part in parts):
            discarded.update(parts)
    declarations = [*function.parameters, *(n for n in function.body.walk() if n.op == "declare")]
    if not dependent <= {node.name for node in declarations if not node.number}:
        return False
    if any(n.op == "variable" and n.name in dependent and n not in discarded for n in outside):
        return False
    # In an enclosing loop, a variable's initial value is what the previous addition left there.
    is_repeated = any(node.op == "loop" and statements[-1] in node.walk() for node in outside)
    initial = {
        t.detail for term in execution.inputs for t in term.walk() if t.operator == "initial"
    }
    return not is_repeated or dependent.isdisjoint(initial)


def _match_addition(prefix: Sequence[Node], loop: Node) -> _Execution:
    probe = _Execution(None)
    with suppress(_MismatchError):
        probe.run(prefix, loop)
    _require(probe.address)
    execution = _Execution(probe.address)
    execution.run(prefix, loop)
    return execution


def find_float_additions(program: Module) -> dict[Node, Merge]:
    """The loads and atomic calls that together only add a value to a floating-point element."""
    additions: dict[Node, Merge] = {}
    unused_functions = _find_unused_functions(program)
    for name, function in program.functions.items():
        for block in (node for node in function.body.walk() if node.op == "block"):
            statements = list(_flatten(block.args))
            for index, loop in enumerate(statements):
                if loop.op != "loop" or not any(map(is_atomic_call, loop.walk())):
                    continue
                for start in range(max(index - _MAX_PREFIX_STATEMENTS, 0), index + 1):
                    with suppress(_MismatchError):
                        execution = _match_addition(statements[start:index], loop)
                        region = statements[start : index + 1]
                        _require(
                            _is_confined(execution, region, function, name in unused_functions)
                        )
                        merge = Merge("add", np.dtype(f"f{execution.size}"))
                        additions |= dict.fromkeys(execution.access_nodes, merge)
                        break
    return additions
