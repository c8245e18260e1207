"""Random statements: private variables, branches, loops, jumps and calls. Every loop ends."""

import itertools
from contextlib import contextmanager

from .expressions import VECTOR_TYPES, ExpressionGenerator, Variable

PRELUDE = """typedef struct { float2 position; uint id; uchar flags; short level; } Record;
typedef union { uint2 pair; uint words[2]; ulong whole; } Bits;
constant uint primes[] = {2, 3, 5, 7, 11, 13};
float clear_nan(float value) { return isnan(value) ? 0.0f : value; }
"""
_RECORD_MEMBERS = {"position": "float2", "id": "uint", "flags": "uchar", "level": "short"}
_CONTEXT = {"floats": "global const float *", "words": "global const uint *"}
_CONTEXT |= dict.fromkeys("xywhk", "int ")
"""The kernel's variables that every helper takes."""


def format_block(heading, lines, suffix=""):
    return [f"{heading} {{", *(f"    {line}" for line in lines), "}" + suffix]


class StatementGenerator(ExpressionGenerator):
    def __init__(self, seed):
        super().__init__(seed)
        self.helpers = []
        self.in_helper = False
        self.may_return = True
        self._jumps = ()
        self._counter = itertools.count()

    def create_name(self, prefix):
        return f"{prefix}{next(self._counter)}"

    def generate_effect(self):
        """Statements that write global memory."""
        raise NotImplementedError

    @contextmanager
    def open_scope(self, *jumps):
        outer = self.variables, self._jumps
        self.variables, self._jumps = list(self.variables), (*self._jumps, *jumps)
        yield
        self.variables, self._jumps = outer

    def generate_statements(self, depth, count):
        simple = [self.generate_declaration] * 2 + [self.generate_assignment] * 4
        simple += [self.generate_aggregate, self.generate_jump]
        simple += [self.generate_effect] * (not self.in_helper)
        nested = [self.generate_if, self.generate_loop] * 3 + [self.generate_switch]
        nested += [self.generate_call, self.generate_sort]
        lines = []
        for _ in range(count):
            generate = self.choose(*simple, *nested * (depth > 0))
            lines += generate(depth - 1) if generate in nested else generate()
        return lines

    def generate_block(self, depth):
        with self.open_scope():
            start = len(self.variables)
            return self.generate_statements(depth, self.choose(1, 2, 2)) + self.accumulate(start)

    def accumulate(self, start):
        """Makes the results depend on the variables from index `start` on."""
        lines = []
        for variable in self.variables[start:]:
            value = self.refer_to(variable)
            if variable.type_name in VECTOR_TYPES:
                value = f"({value}.x - {value}.{self.choose('y', 'hi')})"
                value += ".y" * value.endswith("hi)") * variable.type_name.endswith("4")
            is_float = variable.type_name.startswith(("float", "double"))
            value = f"as_uint(clear_nan({value}))" if is_float else f"(uint){value}"
            lines.append(f"hash = hash * 31 + {value};")
        return lines

    def generate_declaration(self):
        name, type_name = self.create_name("v"), self.choose_type()
        value = self.generate_value(type_name)
        self.variables.append(Variable(name, type_name))
        return [f"{type_name} {name} = {value};"]

    def generate_aggregate(self):
        name, kind = self.create_name("a"), self.choose("array", "array", "struct", "union")
        if kind == "union":
            value = self.generate_value("uint2", 1)
            self.variables += [
                Variable(f"{name}.words[{{}}]", "uint", 2),
                Variable(f"{name}.{self.choose('pair.y', 'pair.x')}", "uint"),
                *[Variable(f"{name}.whole", "ulong")] * self.draw_bool(0.3),
            ]
            return [f"Bits {name} = {{{value}}};"]
        if kind == "struct":
            members = (self.generate_value(t, 1) for t in _RECORD_MEMBERS.values())
            value = f"{{{', '.join(members)}}}"
            if not self.in_helper and self.draw_bool(0.5):
                value = "records[y * w + x]"
            self.variables += [Variable(f"{name}.{m}", t) for m, t in _RECORD_MEMBERS.items()]
            return [f"Record {name} = {value};"]
        type_name = self.choose("float", "float", "uint", "uchar", "float2")
        length = self.choose(2, 3, 5, 40)
        values = ", ".join(self.generate_value(type_name, 1) for _ in range(2))
        self.variables += [Variable(f"{name}[{{}}]", type_name, length)] * 2
        return [f"{type_name} {name}[{length}] = {{{values}}};"]

    def generate_assignment(self):
        variable = self.choose(*[v for v in self.variables if v.is_mutable][-6:])
        target, type_name = self.refer_to(variable), variable.type_name
        if type_name == "float4" and self.draw_bool(0.5):
            target, type_name = f"{target}.{self.choose('wy', 'lo', 'odd')}", "float2"
        operators = ["=", "+=", "-=", "*="]
        if type_name in ("int", "long", "bool"):
            operators = ["=", "^=", "|="]
        elif not type_name.startswith(("float", "double")):
            operators += ["^=", ">>="]
        statement = f"{target} {self.choose(*operators)} {self.generate_value(type_name)}"
        if type_name in ("uint", "uchar", "float") and self.draw_bool(0.2):
            statement = f"{target}{self.choose('++', '--')}"
        if self.draw_bool(0.1):
            return [f"({self.generate_condition()}) {self.choose('&&', '||')} ({statement}, 1);"]
        return [statement + ";"]

    def generate_jump(self):
        result = " hash" * self.in_helper
        jumps = [*self._jumps * 2, *[f"return{result}"] * self.may_return]
        if not jumps:
            return self.generate_assignment()
        jump = self.choose(*jumps)
        # Most work-items go on to store their results.
        rarely = " && hash % 3 == 0" * (jump == "return")
        return [f"if (({self.generate_condition()}){rarely}) {jump};"]

    def generate_if(self, depth):
        lines = format_block(f"if ({self.generate_condition()})", self.generate_block(depth))
        has_else = self.draw_bool(0.5)
        return lines + (format_block("else", self.generate_block(depth)) if has_else else [])

    def generate_switch(self, depth):
        value, lines = self.choose(self.generate_uint(1), "k"), []
        with self.open_scope("break"):
            for label in self.random.sample(["case 0:", "case 1: case 3:", "default:"], 2):
                lines += format_block(label, self.generate_block(depth))
                lines += ["break;"] * self.draw_bool(0.6)
        return format_block(f"switch ({value} & 3)", lines)

    def generate_loop(self, depth):
        name = self.create_name("j")
        stop = self.choose("3", "k", "k", *[f"(int)({self.generate_uint(1)} & 3)"] * 2)
        stop += f" && ({self.generate_condition(0)})" * self.draw_bool(0.2)
        heading, suffix = self.choose(
            *[(f"for (int {name} = 0; {name} < {stop}; {name}++)", "")] * 3,
            (f"for (int {name} = -k; {name} <= k; {name} += 2)", ""),
            (f"for (int {name} = max(x - 1, 0); {name} <= min(x + 1, w - 1); {name}++)", ""),
            (f"int {name}; for ({name} = 0; {name} < {stop}; {name}++)", ""),
            (f"int {name} = {stop}; while ({name}-- > 0)", ""),
            (f"int {name} = 0; do", f" while (++{name} < {stop});"),
        )
        counter = Variable(name, "int", is_mutable=False)
        self.variables += [counter] * heading.startswith("int")  # It is visible after the loop.
        with self.open_scope("break", "continue"):
            self.variables.append(counter)
            return format_block(heading, self.generate_block(depth), suffix)

    def generate_sort(self, _depth):
        """An insertion sort whose loops share their indices, as in a median filter."""
        array, i, j = map(self.create_name, "aij")
        type_name, length = self.choose("float", "uchar", "uint"), self.choose(3, 5, 9, 20)
        with self.open_scope():
            self.variables.append(Variable(j, "int", is_mutable=False))
            value = f"{self.generate_value(type_name, 1)} + (hash >> {j} & 63)"
        insertion = [
            f"{type_name} key = {array}[{i}];",
            f"{j} = {i} - 1;",
            f"while ({j} >= 0 && {array}[{j}] > key) {{ {array}[{j} + 1] = {array}[{j}]; {j}--; }}",
            f"{array}[{j} + 1] = key;",
        ]
        self.variables += [Variable(f"{array}[{{}}]", type_name, length)]
        self.variables += [Variable(j, "int", is_mutable=False)] * self.draw_bool(0.3)
        return [
            f"{type_name} {array}[{length}]; int {i}, {j};",
            f"for ({j} = 0; {j} < {length}; {j}++) {array}[{j}] = {value};",
            *format_block(f"for ({i} = 1; {i} < {length}; {i}++)", insertion),
        ]

    def generate_call(self, depth):
        """A helper that has early returns, and writes a variable of its caller."""
        outputs = [v for v in self.variables if v.is_mutable and v.code.isidentifier()]
        output, name = self.choose(*outputs[-4:]), self.create_name("helper")
        argument = self.generate_uint(1)
        outer = self.variables, self._jumps, self.in_helper, self.may_return
        self.variables = [v for v in self.variables if v.code in (*_CONTEXT, "hash")]
        self.variables.append(Variable("(*output)", output.type_name))
        self._jumps, self.in_helper, self.may_return = (), True, True
        body = [*self.generate_block(depth), *self.generate_assignment(), "return hash;"]
        self.variables, self._jumps, self.in_helper, self.may_return = outer
        parameters = ", ".join(type_name + name for name, type_name in _CONTEXT.items())
        heading = f"uint {name}({parameters}, uint hash, {output.type_name} *output)"
        self.helpers += format_block(heading, body)
        result = self.create_name("v")
        self.variables.append(Variable(result, "uint"))
        return [f"uint {result} = {name}({', '.join(_CONTEXT)}, {argument}, &{output.code});"]
