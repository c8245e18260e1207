"""Random typed expressions without side effects and without signed overflow."""

import random
from typing import NamedTuple

INTEGER_TYPES = ("uint", "uint", "uint", "int", "int", "ulong", "long", "uchar", "short", "bool")
VECTOR_TYPES = ("float4", "float2", "uint2", "uchar4")
_INTEGER_LITERALS = ("0u", "1u", "2u", "3u", "7u", "31u", "33u", "255u", "0x80000000u", "~0u")
_FLOAT_LITERALS = ("0.0f", "1.0f", "0.5f", "0.1f", "3.0f", "(-2.5f)", "255.0f", "1e-3f", "1e9f")


class Variable(NamedTuple):
    """An lvalue or a constant. `code` has `{}` in place of an index below `length`."""

    code: str
    type_name: str
    length: int = 0
    is_mutable: bool = True


class ExpressionGenerator:
    """If `is_portable`, OpenCL defines every bit of each result. Otherwise only yokecl does."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.is_portable = self.draw_bool(0.5)
        self.uses_double = self.draw_bool(0.15)
        self.is_inexact = not self.is_portable and self.draw_bool(0.3)
        """The results may differ between runtimes."""
        self.variables = []

    def draw_bool(self, probability):
        return self.random.random() < probability

    def choose(self, *options):
        return self.random.choice(options)

    def call_one(self, *generators):
        return self.choose(*generators)()

    def choose_type(self):
        floats = ["float"] * 7 + ["double"] * 3 * self.uses_double
        return self.choose(*INTEGER_TYPES, *floats, *VECTOR_TYPES)

    def generate_load(self, type_name):
        """A read of memory, for `uint`, `float` or `float4`."""
        raise NotImplementedError

    def refer_to(self, variable):
        if not variable.length:
            return variable.code
        index = self.choose(
            self.random.randrange(variable.length),
            f"(uint)k % {variable.length}",
            f"{self.generate_uint(0)} % {variable.length}",
        )
        return variable.code.format(index)

    def choose_variable(self, type_names, default):
        candidates = [v for v in self.variables if v.type_name in type_names]
        if not candidates or self.draw_bool(0.15):
            return default
        # Half of the draws take a recent variable, so that values flow through long chains.
        return self.refer_to(self.choose(*(candidates[-3:] if self.draw_bool(0.5) else candidates)))

    def generate_value(self, type_name, depth=2):
        if type_name == "bool":
            return f"({self.generate_condition(depth - 1)})"
        if type_name in ("float", "double"):
            return self.generate_float(depth, type_name)
        if type_name in VECTOR_TYPES:
            return self.generate_vector(type_name, depth)
        if type_name.endswith("long") and depth > 0:
            operator = self.choose("*", "+", "<<", "-")
            left = self.choose_variable(["ulong"], "0x9e3779b97f4a7c15ul")
            left = self.choose(left, f"(ulong)({left} * 6364136223846793005ull + 1)")
            return f"({type_name})({left} {operator} (int){self.generate_uint(depth - 1)})"
        return f"({type_name}){self.generate_uint(depth)}"

    def generate_uint(self, depth=2):
        if depth <= 0:
            return f"(uint){self.choose_variable(INTEGER_TYPES, self.choose(*_INTEGER_LITERALS))}"

        def operand(type_name="uint"):
            return self.generate_value(type_name, depth - 1 - self.draw_bool(0.3))

        def divide(type_name):
            divisor = self.choose(operand(), "(uint)k", "3u", "10u")
            if self.is_portable:
                divisor = f"(({divisor} & {self.choose('7', '0xffff')}) + 1)"
            return f"(uint)({operand(type_name)} {self.choose('/', '%')} ({type_name}){divisor})"

        def call_builtin(type_name):
            name = self.choose("min", "max", "hadd", "add_sat", "mul_hi", "rotate", "abs_diff")
            return f"(uint){name}({operand(type_name)}, {operand(type_name)})"

        def convert_float(type_name):
            if not self.is_portable and self.draw_bool(0.5):
                return f"(uint)({type_name}){operand('float')}"
            mode = self.choose("", "_rte", "_rtn")
            return f"(uint)convert_{type_name}_sat{mode}(clear_nan({operand('float')}))"

        return self.call_one(
            *[lambda: f"({operand()} {self.choose(*'+-*&|^', '<<', '>>')} {operand()})"] * 4,
            *[lambda: self.generate_load("uint")] * 3,
            lambda: f"(uint)({operand('short')} {self.choose(*'+-*', '>>')} {operand('uchar')})",
            lambda: f"(uint)({operand(self.choose('long', 'ulong', 'int'))} >> {operand()})",
            lambda: f"({self.choose('-', '~', '(uint)!')}{operand()})",
            lambda: divide(self.choose("int", "int", "uint", "long")),
            lambda: call_builtin(self.choose("int", "uint", "uchar", "short")),
            lambda: convert_float(self.choose("int", "uchar", "uint", "short", "long")),
            lambda: f"({self.generate_condition(depth - 1)} ? {operand()} : {operand()})",
            lambda: f"(uint){operand(self.choose('uint2', 'uchar4'))}.{self.choose('x', 'y')}",
            lambda: f"as_uint({operand('uchar4')})",
            lambda: f"as_uint(clear_nan({operand('float')}))",
        )

    def generate_float(self, depth=2, type_name="float"):
        if depth <= 0:
            atom = self.choose_variable(["float", "double"], self.choose(*_FLOAT_LITERALS))
            return f"({type_name}){atom}"

        def operand(operand_type=type_name):
            return self.generate_value(operand_type, depth - 1 - self.draw_bool(0.3))

        def call_builtin(name, count, operand_type=type_name):
            arguments = ", ".join(operand(operand_type) for _ in range(count))
            return f"({type_name}){name}({arguments})"

        defined_by_yokecl = [
            lambda: call_builtin(self.choose("fmin", "fmax", "min", "max", "step"), 2),
            lambda: call_builtin(self.choose("mad", "mix", "clamp"), 3),
            lambda: call_builtin("dot", 2, self.choose("float2", "float4")),
        ]
        inexact = [
            lambda: call_builtin(self.choose("sin", "exp", "log", "rsqrt", "tanh", "erf"), 1),
            lambda: call_builtin(self.choose("pow", "atan2", "hypot", "fmod"), 2),
            lambda: call_builtin(
                self.choose("native_exp", "native_recip", "half_sqrt"), 1, "float"
            ),
            lambda: call_builtin(self.choose("length", "fast_length"), 1, "float4"),
        ]
        return self.call_one(
            *[lambda: f"({operand()} {self.choose(*'++-**/')} {operand()})"] * 4,
            *[lambda: f"({type_name}){self.generate_load('float')}"] * 3,
            lambda: f"({operand()} * {operand()} {self.choose(*'+-')} {operand()})",
            lambda: f"({type_name}){operand(self.choose(*INTEGER_TYPES))}",
            lambda: f"(-{operand()})",
            lambda: call_builtin(self.choose("sqrt", "fabs", "floor", "rint", "trunc"), 1),
            lambda: call_builtin("fma", 3),
            lambda: f"({self.generate_condition(depth - 1)} ? {operand()} : {operand()})",
            lambda: f"({type_name}){operand(self.choose('float2', 'float4'))}.{self.choose(*'xy')}",
            *defined_by_yokecl * (not self.is_portable),
            *inexact * self.is_inexact,
        )

    def generate_vector(self, type_name, depth):
        lane_type, count = type_name[:-1], int(type_name[-1])
        if depth <= 0:
            splat = f"(({type_name})({self.generate_value(lane_type, 0)}))"
            return self.choose_variable([type_name], splat)

        def operand(operand_type=type_name):
            return self.generate_value(operand_type, depth - 1)

        operator = self.choose(*"+-*", *(["/"] if lane_type == "float" else ["^", "<<", ">>"]))
        lanes = "".join(self.random.choices("xyzw"[:count], k=count))
        loads = {
            "float4": lambda: self.generate_load("float4"),
            "float2": lambda: f"{operand('float4')}.{self.choose('hi', 'even', 'wx')}",
            "uint2": lambda: f"as_uint2({operand('ulong')})",
            "uchar4": lambda: f"as_uchar4({operand('uint')})",
        }
        return self.call_one(
            lambda: f"({operand()} {operator} {operand(self.choose(type_name, lane_type))})",
            lambda: f"(({type_name})({', '.join(operand(lane_type) for _ in range(count))}))",
            lambda: f"{operand()}.{lanes}",
            lambda: f"({operand()} < {operand()} ? {operand()} : {operand()})",
            loads[type_name],
        )

    def generate_condition(self, depth=1):
        if depth > 0 and self.draw_bool(0.3):
            left, right = self.generate_condition(depth - 1), self.generate_condition(depth - 1)
            return f"{self.choose('', '', '!')}(({left}) {self.choose('&&', '||')} ({right}))"
        relation = self.choose("<", "<=", ">", ">=", "!=")
        type_name = self.choose("float", "float", "uchar", "int")
        left, right = (self.generate_value(type_name, n) for n in (depth, 0))
        return self.choose(
            *[f"{left} {relation} {right}"] * 2,
            *[f"({self.generate_uint(depth)} & {self.choose(1, 3, 6, 31)})"] * 2,
            f"k {relation} {self.choose(1, 2, 3)}",
            f"x {relation} {self.choose('2', 'k', '20', 'w - 2', 'y')}",
        )
