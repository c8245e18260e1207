"""Random kernels: data-parallel ones, with small faults that make many of them not quite so."""

from dataclasses import dataclass

from .expressions import INTEGERS, USUAL_INTEGERS, Expressions

SIZES = {"uchar": 1, "ushort": 2, "uint": 4, "ulong": 8}
BUFFERS = ("src", "dst", "aux", "bins", "table")
ATOMICS = ("add", "min", "max", "and", "or", "xor", "xchg")
READ, WRITE, UPDATE, FETCH = range(4)
"""Kinds of access. An atomic whose result is unused is `FETCH + 1 + ATOMICS.index(name)`."""


@dataclass
class Kernel:
    """Takes the `BUFFERS`, of `types`, and then `numbers` as ints."""

    seed: int
    source: str
    size: tuple
    offset: tuple
    local: tuple
    types: dict
    numbers: dict
    alignment: int
    """Of the widest access through a cast."""
    wild: bool

    @property
    def name(self):
        return f"k{self.seed}"


def generate(seed, logged=False):
    """The `logged` form is the same kernel, with each access passed through `note`."""
    return _Generator(seed, logged).kernel()


class _Generator(Expressions):
    def __init__(self, seed, logged):
        super().__init__(seed)
        self.seed, self.logged = seed, logged
        self.faults = self.pick(0, 0.05, 0.12, 0.2, 0.35)
        self.element = self.pick(*SIZES)
        self.types = dict.fromkeys(BUFFERS[:3], self.element) | {"bins": "uint", "table": "uchar"}
        self.alignment = SIZES[self.element]
        self.stride = self.pick(1, 1, 1, 2, 3, 4, 4, 8)
        """The elements of `dst` that belong to one work-item."""
        self.planar = self.chance(0.2)
        self.atomic = self.pick(*ATOMICS)
        self.helpers, self.assignable = [], []
        self.variables = self.loops = 0

    def fault(self):
        return self.chance(self.faults)

    def fresh(self, stem):
        self.variables += 1
        return f"{stem}{self.variables}"

    def kernel(self):
        dims = self.pick(1, 1, 2, 2, 2, 3)
        local = tuple(self.pick(*(1, 2, 3, 4, 8)[: 6 - dims]) for _ in range(dims))
        longest = (self.pick(40, 40, 300), 16, 6)[dims - 1]
        size = tuple(n * self.between(1 + (n < 3), max(2, longest // n)) for n in local)
        offset = tuple(self.pick(1, 2, 5) * self.chance(0.2) for _ in size)
        self.dims, self.padded = dims, self.chance(0.45)
        ends = [o + n for o, n in zip(offset, size, strict=True)] + [1, 1]
        w, h, d = (max(1, end - self.between(0, 3) * self.padded) for end in ends[:3])
        if dims == 1:
            h = self.between(2, 9)
        pitch = max(1, w + self.pick(0, 0, 0, 1, 5) - 2 * self.fault())
        n = pitch * d * (h if dims > 1 else 1)
        numbers = {"w": w, "h": h, "d": d, "pitch": pitch, "n": n, "k": self.between(-1, 4)}
        self.scope += ["w", "h", "k"]

        lines = [*self.coordinates(), "uint acc = 1;", *self.guarded()]
        const = self.pick("const ", "const ", "")
        parameters = [
            f"global {const * (name in ('src', 'table'))}{self.types[name]} *{name}"
            for name in BUFFERS
        ]
        parameters += [f"{const}int {name}" for name in numbers]
        head = f"{'' if self.logged else 'kernel '}void k{self.seed}({self.listed(parameters)})"
        source = "\n".join([*self.helpers, head + " {", *_indented(lines), "}", ""])
        shape = (size, offset, local)
        return Kernel(self.seed, source, *shape, self.types, numbers, self.alignment, self.wild)

    def listed(self, parameters, log="Log log"):
        return ", ".join([*parameters, *[log] * self.logged])

    def helper(self, result, parameters, body):
        """Defines a function, and returns what makes the text of a call to it."""
        name = f"{self.fresh('f')}_{self.seed}"
        self.helpers.append(f"{result} {name}({self.listed(parameters)}) {{ {body} }}")
        return lambda *arguments: f"{name}({self.listed(arguments, 'log')})"

    # Where a work-item is

    def coordinates(self):
        kind = self.pick(*USUAL_INTEGERS)
        for dim, name in enumerate("xyz"[: self.dims]):
            yield f"{self.pick(*INTEGERS) if self.fault() else kind} {name} = {self.own_id(dim)};"
            self.scope += [name, name]
        index = self.linear(*"xyz"[: self.dims])
        if self.fault():
            index = self.disturb(index)
        yield f"{self.pick(*INTEGERS) if self.fault() else kind} i = {index};"
        self.scope += ["i", "i"]

    def own_id(self, dim):
        plain = f"get_global_id({dim})"
        if self.uses_groups and self.chance(0.7):
            size = f"get_{'num_groups' if self.fault() else 'local_size'}({dim})"
            return self.pick(
                *[f"get_group_id({dim}) * {size} + get_local_id({dim})"] * 4,
                f"get_local_id({dim}) * get_num_groups({dim}) + get_group_id({dim})",
                f"(get_group_id({dim}) + 1) * {size} - 1 - get_local_id({dim})",
            )
        return self.one_of(
            *[lambda: plain] * 8,
            lambda: f"{plain} - get_global_offset({dim})",
            lambda: f"get_global_size({dim}) + get_global_offset({dim}) - 1 - {plain}",
            lambda: self.helper("size_t", ["uint dim"], "return get_global_id(dim);")(str(dim)),
        )

    def linear(self, x, y=None, z=None):
        if y is None:
            return x
        row = y if z is None else f"({z} * h + {y})"
        return self.one_of(
            *[lambda: f"({row} * pitch + {x})"] * 5,
            lambda: f"({x} * h * d + {row})",
            lambda: f"mad24((int){row}, pitch, (int){x})",
            lambda: f"({x} + get_global_size(0) * {row})",
            lambda: self.helper("int", ["int x", "int y", "int w"], "return y * w + x;")(
                x, row, "pitch"
            ),
        )

    def guarded(self):
        sides = list(zip("xyz"[: self.dims], "whd", strict=False))
        inside = " && ".join(f"{c} {'<=' if self.fault() else '<'} {side}" for c, side in sides)
        outside = " || ".join(f"{c} {'>' if self.fault() else '>='} {side}" for c, side in sides)
        if self.dims == 1 and self.chance(0.15):
            step = f"get_global_size(0){' - 1' * self.fault()}"
            return _braced(f"for (; i < 3 * n && i >= 0; i += {step})", self.strided_body())
        if not self.padded or self.fault():
            return self.body()
        if self.chance(0.5):
            return [f"if ({outside}) return;", *self.body()]
        lines = _braced(f"if ({inside})", self.body())
        return lines + (_braced("else", self.write()) if self.fault() else [])

    def strided_body(self):
        # A narrow counter would wrap round for ever.
        return [*self.body(), "if (sizeof(i) < 4) break;"]

    def body(self):
        outer = len(self.scope), len(self.assignable)
        lines = self.block(2, self.between(1, 3)) + self.write()
        lines += self.block(1, self.between(0, 1))
        del self.scope[outer[0] :], self.assignable[outer[1] :]
        return lines

    # Indices

    def own(self, lane=None):
        """An element of `dst` that no other work-item has, faults apart."""
        if lane is None:
            lane = self.between(0, self.stride - 1 + self.fault())
        if self.planar:
            index = f"{lane} * {self.pick('n', 'n', 'w') if self.fault() else '(3 * n)'} + i"
        else:
            index = f"i * {self.stride} + {lane}" if self.stride > 1 or lane else "i"
        return self.disturb(f"({index})") if self.fault() else index

    def beside(self, name, side):
        """A neighbouring coordinate, kept inside in one of the ways that stencils use."""
        moved = f"((int){name} + {self.pick(-2, -1, 1, 2, 'k', self.scope[-1] + ' % 3')})"
        last = side if self.fault() else f"{side} - 1"
        mirror = "if (v < 0) return -v; if (v >= n) return abs(2 * n - 2 - v); return v;"
        return self.one_of(
            *[lambda: f"clamp((int){moved}, 0, {last})"] * 2,
            lambda: f"min(max((int){moved}, 0), {last})",
            lambda: f"clamp((int2)((int){moved}, 0), 0, {last}).x",
            lambda: f"({moved} < 0 ? 0 : {moved} >= {side} ? {last} : {moved})",
            lambda: f"(({moved} + 2 * {side}) % {side})",
            lambda: self.helper("int", ["int v", "int n"], mirror)(moved, side),
            lambda: name,
        )

    def anywhere(self):
        sides = list(zip("xyz"[: self.dims], "whd", strict=False))
        return self.one_of(
            *[lambda: self.linear(*(self.beside(*side) for side in sides))] * 3,
            *[lambda: self.bounded(self.integer(3))] * 3,
            lambda: f"{self.integer(1)} + {self.pick(0, 20, 'n')}",
            lambda: f"i / {self.divisor()} + n",
            self.own,
        )

    # Accesses

    def access(self, kind, place, element, size=None):
        if not self.logged:
            return place
        size = size or f"sizeof({element})"
        return f"(*(global {element} *)note(log, (ulong)&({place}), {size}, {kind}))"

    def unwrapped(self, index):
        """An index near 2^62 is out of bounds, though its address may wrap back into the array."""
        return f"clamp((long)({index}), -(1L << 40), 1L << 40)" if self.logged else index

    def at(self, kind, pointer, index):
        index = self.unwrapped(index)
        place = self.pick(*[f"{pointer}[{index}]"] * 4, f"(*({pointer} + ({index})))")
        return self.access(kind, place, self.types.get(pointer, self.element))

    def datum(self):
        return f"({self.at(READ, 'table', self.pick('k + 1', '(uchar)' + self.atom()))} & 7)"

    def input(self):
        return self.pick("dst", "aux") if self.fault() else "src"

    def output(self):
        return self.pick("dst", "dst", "dst", "aux")

    def lanes(self, kind, pointer, lanes, offset):
        """The last arguments of `vloadN` or `vstoreN`."""
        if not self.logged:
            return f"{offset}, {pointer}"
        first = f"({pointer})[{self.unwrapped(offset)} * {lanes}]"
        return f"0, &{self.access(kind, first, self.element, lanes * SIZES[self.element])}"

    def cast(self, kind, pointer, lanes, index):
        vector, room = f"{self.element}{lanes}", 4 if lanes == 3 else lanes
        self.alignment = max(self.alignment, room * SIZES[self.element])
        return self.access(kind, f"((global {vector} *){pointer})[{self.unwrapped(index)}]", vector)

    def read(self):
        lanes = self.pick(2, 3, 4)
        value = self.one_of(
            *[lambda: self.at(READ, self.input(), self.anywhere())] * 6,
            lambda: self.at(READ, self.output(), self.own()),
            lambda: f"vload{lanes}({self.lanes(READ, self.input(), lanes, self.anywhere())}).y",
            lambda: f"(~{self.cast(READ, self.input(), self.pick(2, 4), self.anywhere())}).x",
            lambda: self.access(READ, f"((global uchar *)src)[{self.anywhere()}]", "uchar"),
            lambda: self.at(READ, f"({self.condition(0)} ? src : {self.input()})", "i"),
            lambda: f"({self.condition(0)} && {self.at(READ, self.input(), self.anywhere())})",
            lambda: self.helper(
                "uint",
                [f"global const {self.element} *p", "int at"],
                f"if (at < 0) return 0; return {self.at(READ, 'p', 'at')};",
            )(f"src + {self.between(0, 2)}", f"(char){self.integer()}"),
        )
        return [f"acc = (acc * 31 + {value}) | 1;"]

    def guarded_read(self):
        at, kind = self.fresh("t"), self.pick(*USUAL_INTEGERS)
        test = self.pick(f"{at} >= 0 && {at} < n", f"(ulong){at} < n", f"!({at} < 1 || {at} > n)")
        value = self.pick(self.integer(3), f"i + {self.between(-3, 3)}", "i - pitch")
        read = self.at(READ, self.input(), at)
        return [f"{kind} {at} = {value};", f"if ({test}) acc += 2 * {read};"]

    def write(self):
        pointer = self.output()
        lanes = self.stride if self.stride > 1 and not self.planar else 0
        if self.fault():
            lanes = self.pick(2, 3, 4)
        if lanes and self.chance(0.4):
            return self.write_vector(pointer, lanes)
        if self.stride > 1 and self.chance(0.4):
            return self.write_each(pointer)
        return self.one_of(
            *[lambda: [f"{self.at(WRITE, pointer, self.own())} = acc;"]] * 5,
            lambda: [f"{self.at(UPDATE, pointer, self.own())} {self.pick('+=', '^=')} acc;"],
            lambda: [f"{self.at(UPDATE, pointer, self.own())}++;"],
            lambda: [f"{self.condition(0)} || ({self.at(WRITE, pointer, self.own())} = acc);"],
            lambda: [
                self.helper(
                    "void",
                    [f"global {self.element} *p", "uint v"],
                    f"{self.pick('', 'if (get_global_id(0) == 3) return; ')}"
                    f"{self.at(WRITE, 'p', '0')} = v;",
                )(f"&{pointer}[{self.unwrapped(self.own())}]", "acc")
                + ";"
            ],
        )

    def write_vector(self, pointer, lanes):
        value = f"({self.element}{lanes})(({self.element})acc)"
        start = f"{pointer} + ({self.unwrapped(self.own(0))})"
        pair, record = f"Pair{self.fresh('')}_{self.seed}", self.between(0, lanes - 1)

        def field():
            fields = ", ".join(f"f{lane}" for lane in range(lanes))
            self.helpers.append(f"typedef struct {{ {self.element} {fields}; }} {pair};")
            place = f"((global {pair} *){pointer})[i].f{record}"
            return f"{self.access(WRITE, place, self.element)} = acc;"

        def store(pointer, offset):
            return f"vstore{lanes}({value}, {self.lanes(WRITE, pointer, lanes, offset)});"

        def whole():
            # Whether a store of three lanes also writes the fourth is the compiler's choice.
            even = 4 if lanes == 3 else lanes
            return f"{self.cast(WRITE, pointer, even, 'i')} = ({self.element})acc;"

        return [self.one_of(lambda: store(pointer, "i"), lambda: store(start, "0"), whole, field)]

    def write_each(self, pointer):
        lane, count = self.fresh("c"), self.stride + self.pick(-1, 1) * self.fault()
        loop = f"for (int {lane} = 0; {lane} < {count}; {lane} += {self.pick(1, 1, 1, 2)})"
        if self.chance(0.6):
            return [f"{loop} {self.at(WRITE, pointer, self.own(lane))} = acc + {lane};"]
        walker = self.fresh("p")
        step = f"*{walker}++"
        return [
            f"global {self.element} *{walker} = {pointer} + ({self.unwrapped(self.own(0))});",
            f"{loop} {self.access(WRITE, step, self.element)} = acc;",
        ]

    def write_for_several(self):
        """One work-item of a few writes for them all, or one colour is made from the other."""
        step, turn = self.pick(2, 2, 3, 4), self.between(0, 1)
        other = step + self.fault()
        group = "get_group_id(0) + get_num_groups(0) * (get_group_id(1) + 99 * get_group_id(2))"
        leader = "get_local_id(0) + get_local_id(1) + get_local_id(2) == 0"
        test, index, value = self.pick(
            (f"i % {step} == {turn}", f"i / {other}", "i"),
            (f"(i & {step - 1}) == 0", f"i >> {other // 2}", "i"),
            (f"i % {step} == {turn}", "i", f"i + {self.pick(1, other)}"),
            (f"i < n / {other}", "i", f"i + n / {step}"),
            (f"i == {turn}", "0", "i"),
            *[(leader, group, "i")] * 2 * self.uses_groups,
        )
        source = "aux" if index == "i" else "src"
        return [f"if ({test}) {self.at(WRITE, 'aux', index)} = {self.at(READ, source, value)};"]

    def count(self):
        name = self.pick(*ATOMICS) if self.fault() else self.atomic
        index = self.pick("0", self.bounded(self.integer()), self.datum())
        if self.fault():
            used = f"atomic_{name}(&{self.at(FETCH, 'bins', index)}, acc)"
            return [f"acc += 2 * {self.pick(used, self.at(READ, 'bins', index))};"]
        place = self.at(FETCH + 1 + ATOMICS.index(name), "bins", index)
        if name == "add" and self.chance(0.5):
            return [f"atomic_{self.pick('inc', 'dec')}(&{place});"]
        return [f"atomic_{name}(&{place}, acc);"]

    # Statements

    def block(self, depth, length=None):
        outer = len(self.scope), len(self.assignable)
        simple = [self.read] * 4 + [self.guarded_read, self.write, self.declare, self.declare]
        simple += [self.assign] * 3 * bool(self.assignable) + [self.count, self.leave]
        simple += [self.write_for_several]
        nested = [self.branch, self.branch, self.loop, self.loop, self.loop, self.switch]
        lines = []
        for _ in range(self.between(1, 2) if length is None else length):
            maker = self.pick(*simple, *nested * (depth > 0))
            lines += maker(depth - 1) if maker in nested else maker()
        if length is None:
            del self.scope[outer[0] :], self.assignable[outer[1] :]
        return lines

    def declare(self):
        name, value = self.fresh("v"), self.integer()
        lines = [f"{self.pick(*INTEGERS, *USUAL_INTEGERS)} {name} = {value};"]
        if self.chance(0.15):
            lines = [f"int {name}s[2] = {{{value}, {self.atom()}}};"]
            name = f"{name}s[{self.pick(0, 1, 'k & 1')}]"
        self.scope += [name] * 3
        self.assignable.append(name)
        return lines + (self.assign() if self.chance(0.4) else [])

    def assign(self):
        name, value = self.pick(*self.assignable), self.integer(1)
        if self.chance(0.15):
            copy = self.fresh("u")
            call = self.helper("void", ["int *p", "int by"], "*p += by;")(f"&{copy}", value)
            return [f"int {copy} = {name};", f"{call};", f"{name} = {copy};"]
        change = self.pick(f"= {value}", f"+= {value}", f"-= {value}", "++", "--", "*= 2", ">>= 1")
        statement = f"{name} {change}"
        return [
            self.pick(
                *[f"{statement};"] * 3,
                f"if ({self.condition(0)}) {statement};",
                f"({self.condition(0)}) && ({statement});",
            )
        ]

    def leave(self):
        jump = self.pick("return", *["break", "continue"] * 2 * bool(self.loops))
        return [f"if ({self.condition()}) {jump};"]

    def branch(self, depth):
        lines = _braced(f"if ({self.condition()})", self.block(depth))
        return lines + (_braced("else", self.block(depth)) if self.chance(0.5) else [])

    def switch(self, depth):
        lines = []
        for label in ("case 0:", "case 2:", "default:")[: self.between(2, 3)]:
            lines += _braced(label, self.block(depth)) + ["break;"] * self.chance(0.7)
        return _braced(f"switch ((int)({self.integer(1)} & 3))", lines)

    def loop(self, depth):
        j, kind = self.fresh("j"), self.pick(*USUAL_INTEGERS, "uchar", "short")
        end = self.pick("3", "2", "(k + 1)", f"({self.integer(1)} & 3)", self.datum())
        head, tail = self.pick(
            *[(f"for ({kind} {j} = 0; {j} < {end}; {j}++)", "")] * 3,
            (f"for (int {j} = -1; {j} <= 1; ++{j})", ""),
            (f"for (int {j} = -k; {j} <= k; {j} += {self.between(1, 3)})", ""),
            (f"for (int {j} = {end}; {j} >= 0; {j}--)", ""),
            (f"for ({kind} {j} = {end}; {j}-- > 0;)", ""),
            (f"for ({kind} {j} = 0; {j} != 4; {j} += 2)", ""),
            (f"for ({kind} {j} = 1; {j} < 9; {j} <<= 1)", ""),
            (f"for (int {j} = (uchar)x; {j} < (uchar)x + 2; {j}++)", ""),
            (f"for (uchar {j} = 254; {j} != 1; {j}++)", ""),
            (f"for (uint {j} = 2; {j} < 3; {j}--)", ""),
            (f"{kind} {j} = 0; while ({j}++ < {end})", ""),
            (f"{kind} {j} = 0; do", f" while (++{j} < {end});"),
        )
        self.scope += [j] * 4
        self.loops += 1
        lines = _braced(head, self.block(depth))
        self.loops -= 1
        del self.scope[-4:]
        return [*lines[:-1], lines[-1] + tail]


def _braced(head, lines):
    return [head + " {", *_indented(lines), "}"]


def _indented(lines):
    return ["    " + line for line in lines]
