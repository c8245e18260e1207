"""Vectorizes branches, loops, jumps and calls, for lanes that may not all go the same way."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import LIKELY, Function, Node, UnsupportedError
from yokecl.compiler.ir.types import INT
from yokecl.compiler.transforms.vectorize import values
from yokecl.compiler.transforms.vectorize.expressions import Branch, ExpressionVectorizer
from yokecl.compiler.transforms.vectorize.values import Parts, Value
from yokecl.compiler.transforms.vectorize.writer import Register

_MAX_CALL_DEPTH = 16


@dataclass
class _JumpTarget:
    jump: str
    """`break`, `continue` or `return`."""
    key: Hashable
    """Of the loop, the iteration or the call."""
    mask_depth: int
    """How many masks are in force around it."""
    label: str = ""
    """Set once all lanes jump there together."""


class StatementVectorizer(ExpressionVectorizer):
    """All lanes jump together, or those that jump leave the masks up to their target.

    Nothing that could trap or loop for ever is reached without an active lane.
    """

    _targets: tuple[_JumpTarget, ...] = ()
    _result: Sequence[Register] = ()
    _departure_count = 0
    """The jumps so far that only some lanes take."""

    def inline_function(self, function: Function, arguments: Sequence[Parts]) -> Parts:
        """Emit a function's body, and return its result."""
        writer, key = self.writer, (self.path, function.body)
        outer = self._targets, self._result
        result = self._result = writer.declare_registers(key, "result", function.result)
        self._targets = ()
        with self._open_scope("return", key):
            for parameter, argument in zip(function.parameters, arguments, strict=True):
                self.declare_variable(parameter, argument)
            self._emit_statement(function.body)
        self._targets, self._result = outer
        return writer.read_registers(result)

    def inline_call(self, node: Node, arguments: list[Parts]) -> Parts:
        if len(self.path) >= _MAX_CALL_DEPTH:
            raise UnsupportedError(f"calls nested more than {_MAX_CALL_DEPTH} deep")
        self.path += (node,)
        result = self.inline_function(self.module.functions[node.name], arguments)
        self.path = self.path[:-1]
        return result

    def emit_branch(
        self, condition: Value, arms: Sequence[Node], then: Branch, other: Branch
    ) -> None:
        writer = self.writer
        if condition.constant is not None:
            (then if values.test_nonzero(condition).constant else other)()
        elif condition.is_uniform:
            with writer.open_if(values.test_nonzero(condition).scalar):
                then()
            with writer.open_else():
                other()
        else:
            taken = writer.declare_mask(values.make_mask(condition))
            masks = taken, writer.declare_mask(builder.make_unary("~", taken))
            for mask, arm, emit_arm in zip(masks, arms, (then, other), strict=True):
                skip = (
                    nullcontext()
                    if self._is_speculatable(arm)
                    else writer.open_if(writer.test_mask(mask))
                )
                with skip, writer.apply_mask(mask):
                    emit_arm()

    def _emit_likely_branch(
        self, condition: Value, arms: Sequence[Node], then: Branch, other: Branch
    ) -> None:
        """If every active lane takes `then`, it runs without a mask of its own."""
        writer = self.writer
        if condition.is_uniform:
            self.emit_branch(condition, arms, then, other)
            return
        condition = writer.hold_value(condition)
        failed = writer.declare_mask(builder.make_unary("~", values.make_mask(condition)))
        with writer.open_if(writer.test_mask(failed)):
            was_rare, writer.is_rare = writer.is_rare, True
            self.emit_branch(condition, arms, then, other)
            writer.is_rare = was_rare
        with writer.open_else():
            then()

    def _emit_statement(self, node: Node) -> None:
        match node.op:
            case "block":
                self._emit_block(node.args)
            case "declare" if "local" in node.qualifiers:
                raise UnsupportedError("`local` memory", node)
            case "declare":
                try:
                    self.declare_variable(node)
                except UnsupportedError as error:
                    raise UnsupportedError(error.reason, error.node or node) from None
            case "if":
                test, then, other = node.args
                arms = (lambda: self._emit_statement(then)), (lambda: self._emit_statement(other))
                emit = self._emit_likely_branch if node.name == LIKELY else self.emit_branch
                emit(self.evaluate_scalar(test), (then, other), *arms)
            case "loop":
                self._emit_loop(node)
            case "switch":  # `lower_switches` has left one statement, which `break` leaves.
                with self._open_scope("break", (self.path, node)):
                    self._emit_statement(node.args[0])
            case "break" | "continue" | "return":
                self._emit_jump(node)
            case _:
                self.evaluate_parts(node)

    def _emit_block(self, statements: Sequence[Node]) -> None:
        writer, departure_count = self.writer, self._departure_count
        with ExitStack() as guard:
            for statement in statements:
                if departure_count != self._departure_count and writer.masks:
                    guard.close()  # Nested guards would be as deep as the jumps are many.
                    guard.enter_context(writer.open_if(writer.test_mask(writer.masks[-1])))
                departure_count = self._departure_count
                self._emit_statement(statement)

    @contextmanager
    def _open_scope(self, jump: str, key: Hashable) -> Iterator[None]:
        """What a kind of jump leaves. If lanes leave it separately, it has a mask of its own."""
        writer, outer = self.writer, self._targets
        target = _JumpTarget(jump, key, len(writer.masks))
        self._targets += (target,)
        is_divergent = key in writer.assumptions.divergent
        with writer.apply_mask(writer.declare_mask()) if is_divergent else nullcontext():
            yield
        self._targets = outer
        if not target.label:
            return
        last = writer.statements[-1]
        if (last.op, last.name) == ("goto", target.label):
            writer.statements.pop()
        if any(node.name == target.label for s in writer.statements for node in s.walk()):
            writer.emit(Node("label", name=target.label))

    def _emit_loop(self, node: Node) -> None:
        writer, key = self.writer, (self.path, node)
        test, body, step = node.args
        is_divergent = key in writer.assumptions.divergent

        def leave_unless(condition: Node) -> None:
            writer.emit(builder.make_if(builder.make_unary("!", condition), Node("break")))

        def emit_test(test: Node = test) -> None:
            if (test.op, test.name) == ("logical", "&&"):
                emit_test(test.args[0])
                emit_test(test.args[1])
                return
            condition = self.evaluate_scalar(test)
            if condition.is_uniform:
                leave_unless(values.test_nonzero(condition).scalar)
            elif is_divergent:
                mask = writer.masks[-1]
                writer.emit(builder.make_assignment(mask, values.make_mask(condition), "&"))
                leave_unless(writer.test_mask(mask))
            else:
                writer.weaken(writer.assumptions.divergent, key)

        def make_loop(block: Node) -> Node:
            unroll = 0 if is_divergent else int(node.number)
            return builder.make_loop(builder.make_number(INT, 1), block, unroll=unroll)

        with self._open_scope("break", key), writer.nest_statements(make_loop):
            writer.loops.append((key, writer.masks[-1] if is_divergent else None))
            if node.name != "do":
                emit_test()
            departure_count = self._departure_count
            with self._open_scope("continue", (key, "iteration")):
                self._emit_statement(body)
            if is_divergent and departure_count != self._departure_count:
                leave_unless(writer.test_mask(writer.masks[-1]))
            self._emit_statement(step)
            if node.name == "do":
                emit_test()
            writer.loops.pop()

    def _emit_jump(self, node: Node) -> None:
        writer = self.writer
        for value in node.args:
            parts = self.evaluate_parts(value)
            writer.write_registers(list(self._result), parts if self._result else [])
        index = max(n for n, target in enumerate(self._targets) if target.jump == node.op)
        target = self._targets[index]
        if len(writer.masks) == target.mask_depth:
            target.label = target.label or builder.make_name(node.op)
            writer.emit(Node("goto", name=target.label))
            return
        for passed in self._targets[index:]:
            if passed is target or passed.jump != "continue":
                writer.weaken(writer.assumptions.divergent, passed.key)
        staying = builder.make_unary("~", writer.masks[-1])
        for mask in writer.masks[target.mask_depth :]:
            writer.emit(builder.make_assignment(mask, staying, "&"))
        self._departure_count += 1
