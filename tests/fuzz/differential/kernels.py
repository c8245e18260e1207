"""Random kernels in which each work-item writes only its own elements, and launches for them."""

import math
from typing import NamedTuple

import numpy as np

from tests.corpus.case import Case

from .expressions import Variable
from .statements import PRELUDE, StatementGenerator, format_block

_RECORD = np.dtype(
    [("position", "f4", 2), ("id", "u4"), ("flags", "u1"), ("level", "i2")], align=True
)
_BIN_COUNT = 64
_SPECIAL_FLOATS = [0.0, -0.0, np.inf, -np.inf, np.nan, 3e9, -3e9, 1e-40, 0.5, 255.5]
_PARAMETERS = """global const float *floats, global const uint *words, global const Record *records,
    global float *float_results, global uint *hashes, global uchar *bytes, global uint *bins,
    int w, int h, int k, float scale"""


class RandomKernel(NamedTuple):
    cases: list[Case]
    """Launches with different sizes, scalars and data."""
    features: set[str]
    local_size: tuple[int, ...]
    """Divides each global size. The cases have it only if the results depend on it."""


def generate_kernel(seed):
    generator = _KernelGenerator(seed)
    source = generator.generate_source()
    cases = [generator.generate_case(source) for _ in range(2)]
    return RandomKernel(cases, generator.features, generator.local_size)


class _KernelGenerator(StatementGenerator):
    def __init__(self, seed):
        super().__init__(seed)
        self._dims = self.choose(1, 1, 2, 2, 2, 2, 2, 3)
        self.local_size = self.choose((8, 2, 1), (16, 4, 1), (32, 1, 1), (16, 16, 1))[: self._dims]
        probabilities = {
            "barriers": 0.12,
            "group ids": 0.1,
            "images": 0.2 * (self._dims == 2),
            "indices out of bounds": 0.4 * (not self.is_portable),
            "atomics": 0.15,
            "transposed stores": 0.2 * (self._dims == 2),
            "matrix products": 0.2 * (self._dims == 2),
            "stencils": 0.25,
            "offsets": 0.15,
        }
        self.features = {name for name, p in probabilities.items() if self.draw_bool(p)}
        self.features |= {"portable"} if self.is_portable else set()
        self.features |= {"inexact functions"} if self.is_inexact else set()
        self._is_filtered = self.is_inexact and self.draw_bool(0.7)
        self._pixel_dtype = "f4" if self.is_portable else self.choose("f4", "u1", "u2", "f2")
        self._stride = self.choose(1, 1, 1, 2, 3, 4)
        self._atomic = self.choose("add", "add", "max", "xor")
        self._is_in_place = self.draw_bool(0.25)
        self._is_padded = self.draw_bool(0.6)
        self._channels = self.choose((), (4,))

    def generate_source(self):
        self.variables = [Variable(name, "int", is_mutable=False) for name in "xywk"]
        self.variables += [Variable("scale", "float", is_mutable=False)]
        self.variables += [Variable("hash", "uint"), Variable("sum", "float")]
        offset = " - get_global_offset({0})" * ("offsets" in self.features)
        ids = [f"get_global_id({{0}}){offset}".format(dim) for dim in range(self._dims)] + ["0"]
        if self._dims == 3:
            ids[1] += f" + get_global_size(1) * ({ids[2]})"
        if "group ids" in self.features:
            ids[0] = "get_group_id(0) * get_local_size(0) + get_local_id(0)"
        own = "x * h + y" if "transposed stores" in self.features else "y * w + x"
        lines = [f"int x = {ids[0]}, y = {ids[1]}, own = {own};"]
        lines += ["uint hash = x + 77 * y;", "float sum = scale;"]
        if "group ids" in self.features:
            queries = ("local_id", "group_id", "num_groups", "local_size")
            terms = [f"get_{query}({self.random.randrange(self._dims)})" for query in queries]
            lines += [f"hash += {' * 3 + '.join(self.random.sample(terms, 2))};"]
        if "barriers" in self.features:
            lines += self._generate_exchange()
        lines += ["if (x >= w || y >= h) return;"] * self._is_padded
        lines += [f"hash ^= {self.generate_load('uint')};"] * self.draw_bool(0.6)
        start = len(self.variables)
        if "matrix products" in self.features:
            lines += self._generate_product()
        if "stencils" in self.features:
            lines += self._generate_stencil()
        # Only a short kernel is unrolled and jammed.
        is_short = "matrix products" in self.features and self.draw_bool(0.6)
        lines += self.generate_statements(2, 0 if is_short else self.choose(0, 1, 2, 3, 4))
        lines += self.accumulate(start) + self._generate_final_stores()
        parameters = _PARAMETERS
        if "images" in self.features:
            parameters += ", read_only image2d_t source, write_only image2d_t target"
        sampler = f"CLK_ADDRESS_{self.choose('CLAMP_TO_EDGE', 'CLAMP')} | CLK_FILTER_"
        sampler += "LINEAR" if self._is_filtered else "NEAREST"
        header = ["#pragma OPENCL FP_CONTRACT OFF"] * self.is_portable + [PRELUDE]
        header += [f"constant sampler_t sampler = {sampler};"]
        kernel = format_block(f"kernel void run({parameters})", lines)
        return "\n".join([*header, *self.helpers, *kernel, ""])

    def _generate_exchange(self):
        """Work-items read each other's values from `local` memory."""
        count = math.prod(self.local_size)
        row = "get_local_id(1) * get_local_size(0) + " * (self._dims > 1)
        return [
            f"local float tile[{count}];",
            f"int lane = {row}get_local_id(0);",
            "tile[lane] = floats[min(y, h - 1) * w + min(x, w - 1)];",
            "barrier(CLK_LOCAL_MEM_FENCE);",
            *format_block(
                f"for (int step = {count // 2}; step > {self.choose(0, 1, 'k')}; step /= 2)",
                [
                    "if (lane < step) tile[lane] += scale * tile[lane + step];",
                    "barrier(CLK_LOCAL_MEM_FENCE);",
                ],
            ),
            f"sum = tile[{self.choose('0', f'(lane + k) % {count}', f'hash % {count}')}];",
        ]

    def _generate_product(self):
        left = self.choose(*["y * depth + j"] * 3, "j * h + y", "j")
        right = self.choose(*["j * w + x"] * 3, "x * depth + j")
        target = "sum"
        if self._is_in_place and self.draw_bool(0.5):
            target = f"float_results[own * {self._stride}]"
        update = self.choose(
            *[f"{target} += floats[{left}] * floats[{right}];"] * 3,
            f"hash += words[{left}] * words[{right}];",
            f"if (words[{left}] & 1) {target} += floats[{right}];",
            f"{{ float d = floats[{left}] - floats[{right}]; {target} += d * d; }}",
        )
        first, step = self.choose((0, 1), (0, 1), (0, 1), ("k", 1), (1, 2))
        stop = self.choose(*["depth"] * 4, "min(y, depth)")
        return [
            f"int depth = {self.choose('min(w, h)', 'w < h ? w : h', 'min(k + 2, h)')};",
            f"for (int j = {first}; j < {stop}; j += {step}) {update}",
        ]

    def _generate_stencil(self):
        radius = self.choose("1", "1", "2", "k")
        update = self.choose(
            "sum += scale * floats[clamp(y + v, 0, h - 1) * w + clamp(x + u, 0, w - 1)];",
            "if (x + u >= 0 && x + u < w && y + v >= 0 && y + v < h)"
            " sum += floats[(y + v) * w + x + u] * (u - v);",
            "hash = hash * 3 + words[(y + v + 5 * h) % h * w + (x + u + w) % w];",
        )
        loops = [f"for (int {n} = -{radius}; {n} <= {radius}; {n}++)" for n in "vu"]
        return [f"{' '.join(loops)} {update}"]

    def _generate_index(self):
        """Below `4 * w * h`, unless the kernel has indices out of bounds."""
        distance = self.choose("1", "2", "k")
        unchecked = [
            lambda: f"(int)(words[y * w + x] % (5 * w * h)) - {self.choose(0, 9)}",
            lambda: f"(short){self.generate_uint(0)} + (int)(words[x] & 1)",
            lambda: f"(words[x] & 7 ? 0 : {self.choose('-w', '3 * w * h + w')}) + y * w + x",
        ]
        return self.call_one(
            *[lambda: "y * w + x"] * 3,
            lambda: self.choose("x * h + y", "y * w + w - 1 - x", "y * w + x / 2", "y", "x", "k"),
            lambda: f"(y * w + x) * {self.choose(2, 3, 4)} + {self.choose(0, 1)}",
            lambda: f"y * w + {self.choose(f'max(x - {distance}, 0)', f'(x + {distance}) % w')}",
            lambda: f"min(y + {distance}, h - 1) * w + x",
            lambda: f"{self.generate_uint(0)} % (uint)(w * h)",
            *unchecked * ("indices out of bounds" in self.features),
        )

    def generate_load(self, type_name):
        if "images" in self.features and not self.in_helper and type_name != "uint":
            x, y = (f"{name} + {self.choose(0, 0, 1, -2, 'k')}" for name in "xy")
            position_type = "float2" if self._is_filtered else "int2"
            position = self.choose(
                *[f"({position_type})({x}, {y})"] * 2,
                f"({position_type})({y}, {self.generate_uint(0)} % 99)",
                f"(float2)({x} + 0.5f, 0.5f * ({y}) + 0.25f)",
            )
            return f"read_imagef(source, sampler, {position})" + ".x" * (type_name == "float")
        if type_name == "float4":
            return self.choose(
                "((global const float4 *)floats)[y * w + x]", "vload4(0, floats + y * w + x)"
            )
        if type_name == "float":
            return f"floats[{self._generate_index()}]"
        return self.call_one(
            *[lambda: f"words[{self._generate_index()}]"] * 3,
            lambda: f"(uint)((global const uchar *)words)[{self._generate_index()}]",
            lambda: f"primes[{self.generate_uint(0)} % 6]",
        )

    def _generate_store(self, array, value):
        index = f"own * {self._stride} + {self.random.randrange(self._stride)}"
        return f"{array}[{index}] {self.choose('=', '+=' if self._is_in_place else '=')} {value};"

    def _generate_atomic(self):
        is_unchecked = "indices out of bounds" in self.features
        index = f"{self.generate_uint(1)} % {_BIN_COUNT + 3 * is_unchecked}"
        return f"atomic_{self._atomic}(bins + {index}, {self.generate_uint(0)});"

    def generate_effect(self):
        if "atomics" in self.features and self.draw_bool(0.5):
            return [self._generate_atomic()]
        array, type_name = self.choose(("float_results", "float"), ("bytes", "uchar"))
        return [self._generate_store(array, self.generate_value(type_name, 1))]

    def _generate_final_stores(self):
        lines = [self._generate_store("float_results", "sum"), "hashes[own] = hash;"]
        if self._stride > 1 and self.draw_bool(0.5):
            vector = f"(sum * {self.generate_value('float4', 1)}).{'xyzw'[: self._stride]}"
            lines[0] = f"vstore{self._stride}({vector}, own, float_results);"
        if "atomics" in self.features:
            lines.append(self._generate_atomic())
        if "images" in self.features:
            color = f"sum + {self.generate_load('float4')}"
            lines.append(f"write_imagef(target, (int2)(x, y), {color});")
        return lines

    def generate_case(self, source):
        shape = [self.random.randint(17, 700), 1]
        if self._dims == 2:
            shape = [self.random.randint(17, 100), self.random.randint(6, 70)]
        elif self._dims == 3:
            shape = [self.random.randint(17, 60), *(self.random.randint(2, 9) for _ in "yz")]
        size = tuple(n + -n % group for n, group in zip(shape, self.local_size, strict=False))
        w, *rows = shape if self._is_padded else size
        h = math.prod(rows)
        count, noise = 4 * w * h, np.random.default_rng(self.random.getrandbits(32))

        def create_floats(*shape):
            values = noise.normal(0, 50, shape).astype("f4")
            is_special = noise.random(shape) < self.choose(0, 0.002, 0.05)
            return np.where(is_special, noise.choice(np.float32(_SPECIAL_FLOATS), shape), values)

        def create_words(*shape):
            return noise.integers(0, 1 << 32, shape, "u4")

        records = create_words(count).view(_RECORD)
        records["position"] = create_floats(w * h, 2)
        arguments = [create_floats(count), create_words(count), records]
        arguments += [create_floats(w * h * self._stride), create_words(w * h)]
        arguments += [create_words(w * h * self._stride).astype("u1"), create_words(_BIN_COUNT)]
        arguments += [w, h, self.random.randint(0, 4), self.choose(0.25, -1.7, 3.0)]
        if "images" in self.features:
            create = create_floats if self._pixel_dtype[0] == "f" else create_words
            with np.errstate(over="ignore"):
                arguments += [create(h, w, *self._channels).astype(self._pixel_dtype) for _ in "st"]
        sees_groups = self.features & {"barriers", "group ids"}
        local_size = self.local_size if sees_groups else None
        offset = tuple(self.random.randrange(40) * ("offsets" in self.features) for _ in size)
        return Case(source, size, arguments, local_size, offset, name="run")
