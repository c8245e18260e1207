"""Random integer expressions and conditions. None divides by zero."""

import random

INTEGERS = ["char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "size_t"]
USUAL_INTEGERS = ["int"] * 5 + ["uint", "uint", "size_t", "size_t", "long", "ulong"]
_EDGES = ["127", "128", "255", "256", "32767", "65536", "0x7fffffff", "0x80000000", "0xffffffffu"]
_EDGES += ["0x10000000", "0x100000000L", "-128", "-1u", "0x7fffffffffffffffL", "-1UL"]
_QUERIES = ["global_id", "global_size", "global_offset"]
_GROUP_QUERIES = ["local_id", "local_size", "group_id", "num_groups"]


class Expressions:
    """Draws from the variables in `scope`. Only `wild` ones go looking for overflow."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.wild = self.chance(0.3)
        self.uses_groups = self.chance(0.3)
        self.scope = []

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def between(self, low, high):
        return self.random.randint(low, high)

    def one_of(self, *makers):
        """Calls one of the functions, so that only its text is drawn."""
        return self.pick(*makers)()

    def constant(self):
        if self.wild and self.chance(0.25):
            return f"({self.pick(*_EDGES)})"
        return f"{self.pick(0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 16)}{self.pick('', '', '', '', 'u', 'L')}"

    def divisor(self):
        return self.pick("2", "2", "3", "4", "5u", "7", "8", "16", "w", "h", "(-3)", "2UL")

    def atom(self):
        if self.chance(0.7):
            return self.pick(*self.scope)
        if self.chance(0.7):
            return self.constant()
        query = self.pick(*_QUERIES, *_GROUP_QUERIES * self.uses_groups)
        return f"get_{query}({self.pick(0, 0, 0, 1, 1, 2)})"

    def datum(self):
        """A value that only a run can know."""
        raise NotImplementedError

    def integer(self, depth=2):
        if depth <= 0 or self.chance(0.15):
            return self.atom()
        return self.disturb(self.integer(depth - 1), depth - 1)

    def disturb(self, value, depth=0):
        """One more operation on `value`."""
        kind = self.pick(*USUAL_INTEGERS).replace("size_t", "ulong")

        def other():
            return self.integer(depth)

        def shift():
            return self.pick(7, 8, 24, 28, 31, 32, 33, 63) if self.wild else self.between(0, 3)

        return self.one_of(
            lambda: f"({value} + {other()})",
            lambda: f"({value} + {self.constant()})",
            lambda: f"({value} - {other()})",
            lambda: f"({other()} - {value})",
            lambda: f"({value} * {self.constant()})",
            lambda: f"({value} * {self.pick('w', 'k', other() if self.wild else 'h')})",
            lambda: f"({value} / {self.divisor()})",
            lambda: f"({value} % {self.divisor()})",
            lambda: f"({value} {self.pick('/', '%')} (({other()} & 7) + 1))",
            lambda: "({0} / {1} * {1} + {0} % {2})".format(value, *self._two_divisors()),
            lambda: f"({value} << {self.pick(1, 2, shift())})",
            lambda: f"({value} >> {self.pick(1, 2, shift(), f'({other()} & 3)')})",
            lambda: "({0} << {1} >> {1})".format(value, shift()),
            lambda: f"({value} & {self.pick(1, 3, 6, 15, 63, 255, '~1', '~3', '~7u', other())})",
            lambda: f"({value} {self.pick('|', '^')} {self.pick(1, 2, 3, 8, other())})",
            lambda: f"({self.pick('-', '~', '!', '+')}{value})",
            lambda: f"(({self.pick(*INTEGERS)}){value})",
            lambda: f"convert_{self.pick(*INTEGERS[:-1])}{self.pick('', '_sat')}(({kind}){value})",
            lambda: f"{self.pick('min', 'max')}(({kind}){value}, ({kind}){other()})",
            lambda: f"clamp(({kind}){value}, ({kind}){self.between(0, 1)}, ({kind})w)",
            lambda: f"{self.pick('abs', 'popcount', 'clz', 'as_uint')}((int){value})",
            lambda: f"{self._binary_builtin()}(({kind}){value}, ({kind}){other()})",
            lambda: f"select((int){value}, (int){other()}, (int)({self.condition(0)}))",
            lambda: f"({self.condition(depth)} ? {value} : {other()})",
            lambda: f"({value} + ({self.condition(0)}))",
            lambda: f"((int)((short){value} * {self.pick('0.5f', '1.0f', '1.5f', '0.99f')}))",
            lambda: f"((int2)((int){value}, (int){other()}) + 1).{self.pick('x', 'yx.y', 's1')}",
            lambda: f"({value} + {self.datum()})",
        )

    def _two_divisors(self):
        first = self.divisor()
        return first, first if self.chance(0.7) else self.divisor()

    def _binary_builtin(self):
        return self.pick("hadd", "rhadd", "add_sat", "sub_sat", "abs_diff", "mul_hi", "rotate")

    def condition(self, depth=1):
        if depth > 0 and self.chance(0.3):
            joint = self.pick("&&", "&&", "||", "||", "&", "|", "!=")
            left, right = self.condition(depth - 1), self.condition(depth - 1)
            return f"{self.pick('', '', '!')}(({left}) {joint} ({right}))"
        if self.chance(0.12):
            return self.pick(f"!{self.integer(depth)}", f"{self.datum()} > 3")
        relation = self.pick("<", "<", "<=", ">", ">=", "==", "!=")
        return f"{self.integer(depth)} {relation} {self.pick(self.atom(), 'w', 'w - 1', 'k', '0')}"

    def bounded(self, value):
        """`value` brought into a small range, by ways of which some let negatives through."""
        return self.one_of(
            lambda: f"clamp((int){value}, 0, n - 1)",
            lambda: f"min((uint){value}, (uint)n)",
            lambda: f"max(min((long){value}, 200L), 0L)",
            lambda: f"({value} & {self.pick(7, 63, 255, 0x1F0)})",
            lambda: f"((uint){value} % {self.pick('n', 'w', 100)})",
            lambda: f"({value} % n + n)",
            lambda: f"(({value} % w + w) % w)",
            lambda: f"(uchar){value}",
            lambda: f"((char){value} + 128)",
            lambda: f"({value} >= 0 && {value} < n ? {value} : 0)",
        )
