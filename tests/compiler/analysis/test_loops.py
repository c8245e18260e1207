"""Random nests of loops, written in both C and Python, against what the Python does."""

import random

import pytest

from yokecl.errors import ArgumentError

from .launches import byte_set, line

ITEMS, LENGTH, BASE = 6, 4000, 2000


class Program:
    """Each statement is a pair: its C, and its lines of Python."""

    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.pick = lambda *options: self.dice.choice(options)
        starts = [(name, self.pick(0, 0, 1, 5, "x", "4 * x")) for name in "abc"]
        parts = [(f"int {name} = {value};", [f"{name} = {value}"]) for name, value in starts]
        self.c, lines = self.join([*parts, self.loop(2), self.write()])
        self.python = "def run(x, src, write, tick):\n" + "\n".join(self.indent(lines))

    @staticmethod
    def join(parts):
        return " ".join(c for c, _ in parts), [text for _, lines in parts for text in lines]

    @staticmethod
    def indent(lines):
        return [f"    {text}" for text in lines]

    def value(self):
        name, other, number = self.pick(*"abc"), self.pick(*"abcx"), self.dice.randint(0, 6)
        plain = name, number, f"{name} + {number}", f"4 * x + {number}"
        return self.pick(*plain, *plain, f"{name} + {other}", "(src[x] & 3)", f"min({name}, 4)")

    def test(self, left=None):
        return f"{left or self.value()} {self.pick('<', '<', '<=', '>', '!=', '==')} {self.value()}"

    def write(self):
        index = f"{BASE} + {self.pick(0, 0, '4 * x', '40 * x')} + {self.value()}"
        return f"dst[{index}] = x;", [f"write({index})"]

    def change(self, name):
        rare = "-= 1", "*= 2", ">>= 1", f"= {self.value()}", f"+= {self.value()}"
        text = f"{name} {self.pick('+= 1', '+= 1', '+= 2', self.pick(*rare))}"
        return f"{text};", [text]

    def statement(self, depth):
        kind = self.pick("write", "write", "change", "if", "jump", "loop" if depth else "write")
        if kind == "loop":
            return self.loop(depth - 1)
        if kind in ("write", "change"):
            return self.write() if kind == "write" else self.change(self.pick(*"abc"))
        jump = self.pick("break", "continue", "return")
        (c, lines), test = (
            self.statement(depth) if kind == "if" else (f"{jump};", [jump]),
            self.test(),
        )
        return f"if ({test}) {{ {c} }}", [f"if {test}:", *self.indent(lines)]

    def loop(self, depth):
        name = self.pick(*"abc")
        test = self.test(self.pick(name, name, f"{name} + 2"))
        c, lines = self.join([self.statement(depth) for _ in range(self.dice.randint(1, 2))])
        step, (change,) = self.change(name)
        # `continue` must reach the step, so every round but the first begins with it.
        again = f"again{self.dice.getrandbits(30)}"
        if self.dice.random() < 0.25:
            text, head = (
                f"do {{ {step} {c} }} while ({test});",
                [f"if {again} and not {test}: break", change],
            )
        else:
            text, head = (
                f"for (; {test}; {change}) {{ {c} }}",
                [f"if {again}: {change}", f"if not {test}: break"],
            )
        body = [*head, f"{again} = True", "tick(a, b, c)", *lines]
        return text, [f"{again} = False", "while True:", *self.indent(body)]

    def writes(self, x, data):
        """The bytes that one work-item writes. Raises `OverflowError` if it runs away."""
        found, ticks, scope = set(), [], {}

        def tick(*values):
            ticks.append(values)
            if len(ticks) > 200 or max(map(abs, values)) > 300:
                raise OverflowError

        exec(self.python, scope)
        scope["run"](x, data, lambda i: found.update(range(4 * i, 4 * i + 4)), tick)
        return found


def check(seed):
    program = Program(seed)
    data = [program.dice.randint(0, 3) for _ in range(ITEMS)]
    try:
        written = [program.writes(x, data) for x in range(ITEMS)]
    except OverflowError:
        return
    if any(not 0 <= byte < 4 * LENGTH for found in written for byte in found):
        return
    try:
        found = line(program.c, ITEMS, LENGTH)
    except ArgumentError as error:
        pytest.fail(f"{error}\n{program.c}")
    step = found.axes[0].granule if found.axes else ITEMS
    claimed = set()
    for first in range(0, ITEMS, step):
        touch = found.touch((range(first, min(first + step, ITEMS)),))[1]
        real, mine = set().union(*written[first : first + step]), byte_set(touch.writes)
        assert real == mine if touch.sure else real <= mine, program.c
        assert claimed.isdisjoint(mine), program.c
        claimed |= mine


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_claims_about_random_loops_are_true(first):
    for seed in range(first, first + 50):
        check(seed)
