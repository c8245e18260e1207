"""The same call gives the same bits, and they are those of docs/reproducibility.md."""

import math
import re

import numpy as np
import pytest

import yokecl as yk
from tests.conftest import real_devices
from yokecl.runtime.variants import MIN_VECTORIZED_ITEMS

SAMPLE_COUNT = 1000
REPEAT_COUNT = MIN_VECTORIZED_ITEMS // SAMPLE_COUNT + 1
INTEGER_TYPES = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2",
    "int": "i4", "uint": "u4", "long": "i8", "ulong": "u8",
}  # fmt: skip
SPECIAL_FLOATS = [0.0, -0.0, np.nan, np.inf, -np.inf, 1.0, -1.0]


def make_floats(row_count=3):
    return np.random.default_rng(0).uniform(-4, 4, (row_count, SAMPLE_COUNT)).astype("f4")


def fuse(a, b, c):
    """The product is exact. The sum rounds to double first, which no seeded sample shows."""
    return (np.float64(a) * np.float64(b) + np.float64(c)).astype("f4")


def create_kernel(device, statements, input_type, output_type, prefix="", options=()):
    """Each statement sets `r` from `a`, `b` and `c`, and fills one row of the output."""
    blocks = "".join(
        f"{{ {output_type} r = 0; {text}; out[{row} * n + i] = r; }}\n"
        for row, text in enumerate(statements)
    )
    source = f"""{prefix}
    kernel void compute(global const {input_type} *in, global {output_type} *out, int n) {{
        int i = get_global_id(0);
        {input_type} a = in[i], b = in[n + i], c = in[2 * n + i];
        {blocks}
    }}"""
    return yk.Program(source, devices=device, options=options).compute


def launch_rows(kernel, inputs, row_count, dtype):
    output = np.zeros((row_count, inputs.shape[1]), dtype)
    kernel(inputs.shape[1], inputs, output, inputs.shape[1])
    return output


def assert_same_bits(actual, expected, label=""):
    """Except for the sign and payload of a NaN."""
    actual, expected = np.broadcast_arrays(actual, np.asarray(expected, actual.dtype))
    bits = f"u{actual.itemsize}"
    is_same = (actual.view(bits) == expected.view(bits)) | (np.isnan(actual) & np.isnan(expected))
    assert is_same.all(), f"{label}: {actual[~is_same][:5]} instead of {expected[~is_same][:5]}"


def assert_rules(device, rules, inputs, input_type="float", output_type="float", **options):
    """In a small launch, which runs the general kernel, and in one that CPUs vectorize."""
    kernel = create_kernel(device, rules, input_type, output_type, **options)
    for repeat_count in (1, REPEAT_COUNT):
        tiled = np.tile(inputs, repeat_count)
        output = launch_rows(kernel, tiled, len(rules), INTEGER_TYPES.get(output_type, "f4"))
        for row, (statement, expected) in zip(output, rules.items(), strict=True):
            assert_same_bits(row.reshape(repeat_count, -1), expected, statement)
    explanation = kernel.explain(tiled.shape[1], tiled, output, tiled.shape[1])
    assert device.kind != "cpu" or "not vectorized" not in str(explanation)


def test_a_product_is_fused_with_a_sum_in_the_same_expression(runtime):
    a, b, c = inputs = make_floats()
    rules = {
        "r = a * b + c": fuse(a, b, c),
        "r = c - a * b": fuse(-a, b, c),
        "r = -(a * b) - c": fuse(-a, b, -c),
        "r = a * b + c * a": fuse(a, b, c * a),
        "r = c; r += a * b": fuse(a, b, c),
        "r = c; r -= a * b": fuse(-a, b, c),
        "float t = a * b; r = t + c": a * b + c,
        "r = 0.1f * 3.3f + c": np.float32(0.1) * np.float32(3.3) + c,
        "r = (a + b) * c": (a + b) * c,
        "r = ((float2)(a, b) * c + a).y": fuse(b, c, a),
        "float t[] = {a, b}; int k = 0; t[k++] += b * c; r = t[0] + t[k]": fuse(b, c, a) + b,
        "r = mad(a, b, c)": fuse(a, b, c),
        "r = mix(a, b, c)": fuse(b - a, c, a),
        "r = dot((float3)(a, b, c), (float3)(b, c, a))": fuse(c, a, fuse(a, b, b * c)),
        "r = cross((float3)(a, b, c), (float3)(c, a, b)).z": fuse(a, a, -(b * c)),
        "r = step(a, b)": b >= a,
        "r = smoothstep(-1.0f, 2.0f, a)": (t := np.clip((a + 1) / 3, 0, 1)) * t * fuse(-2, t, 3),
        "r = radians(a)": a * np.float32(np.pi / 180),
        "r = a / b + sqrt(fabs(c)) / 3": a / b + np.sqrt(np.abs(c)) / 3,
    }
    assert_rules(runtime, rules, inputs)


def test_the_pragma_turns_contraction_off(runtime):
    a, b, c = inputs = make_floats()
    rules = {"r = a * b + c": a * b + c, "r = fma(a, b, c)": fuse(a, b, c)}
    assert_rules(runtime, rules, inputs, prefix="#pragma OPENCL FP_CONTRACT OFF")


def test_a_sum_of_hundreds_of_products_stays_within_the_limit_on_brackets(cpu):
    a, b, c = inputs = make_floats()
    expected = c
    for factor in range(300):
        expected = fuse(a, factor, expected) + b
    statement = "r = c" + "".join(f" + a * {factor}.0f + b" for factor in range(300))
    kernel = create_kernel(cpu, [statement], "float", "float", "// FP_CONTRACT OFF")
    assert_same_bits(launch_rows(kernel, inputs, 1, "f4"), expected)


def test_contraction_keeps_the_order_of_calls(cpu):
    prefix = "float advance(float *state) { return *state += 1; }"
    rules = {"float s = 0; r = advance(&s) + advance(&s) * 10": 21}
    assert_rules(cpu, rules, make_floats(), prefix=prefix)


def saturate(values, type_name, round_value=math.trunc):
    limits = np.iinfo(INTEGER_TYPES[type_name])
    finite = np.nan_to_num(values.astype("f8"), posinf=1e30, neginf=-1e30)
    integers = [min(max(round_value(value), limits.min), limits.max) for value in finite]
    return np.array(integers, limits.dtype).astype("i8")


def test_casts_from_floating_point_saturate(runtime):
    powers = [sign * 2.0**bits for bits in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)]
    powers = np.float32(powers)
    edges = [*SPECIAL_FLOATS, *powers, *np.nextafter(powers, 0), *(powers + 1)]
    inputs = make_floats() ** 17
    a = inputs[0]
    a[: len(edges)] = edges
    rules = {f"r = ({name})a": saturate(a, name) for name in INTEGER_TYPES}
    rules |= {f"r = ({name})(double)a": saturate(a, name) for name in ("uchar", "int", "long")}
    rules |= {
        "uchar t = a; r = t": saturate(a, "uchar"),
        "short t = 3; t *= a; r = t": saturate(3 * a, "short"),
        "r = convert_uchar4((float4)a).z": saturate(a, "uchar"),
        "r = convert_int_rte(a)": saturate(a, "int", round),
        "r = convert_short2_sat_rtn((float2)a).y": saturate(a, "short", math.floor),
        "r = convert_uint_rtp(a)": saturate(a, "uint", math.ceil),
        "r = (int)3e9f": 2**31 - 1,
    }
    assert_rules(runtime, rules, inputs, output_type="long")


@pytest.mark.parametrize("type_name", ["int", "ulong"])
def test_integer_division_never_traps(runtime, type_name):
    limits = np.iinfo(INTEGER_TYPES[type_name])
    edges = np.array([0, 1, limits.max, limits.min, 7], limits.dtype)
    pairs = np.meshgrid(*[np.concatenate([edges, ~edges])] * 2)
    a, b, _ = inputs = np.resize(np.stack([*pairs, pairs[0]], -1), (SAMPLE_COUNT, 3)).T.copy()

    def divide(left, right):
        with np.errstate(all="ignore"):
            return (left - np.fmod(left, right)) // right

    with np.errstate(all="ignore"):
        rules = {
            "r = a / b": divide(a, b),
            "r = a % b": np.fmod(a, b),
            "r = a; r /= b": divide(a, b),
            "r = a / (n - n) + a % 0": 0,
            "r = a / -1": divide(a, ~a.dtype.type(0)),
            f"r = (({type_name}4)a % b).w": np.fmod(a, b),
            "r = ((char2)((char)a) / (char)b).y": divide(a.astype("i1"), b.astype("i1")).astype(
                a.dtype
            ),
        }
    assert_rules(runtime, rules, inputs, type_name, type_name)


def test_minimum_and_maximum_follow_the_formulas_for_zeros_and_nans(runtime):
    triples = np.stack(np.meshgrid(*[np.float32(SPECIAL_FLOATS)] * 3), -1)
    a, b, c = inputs = np.resize(triples, (SAMPLE_COUNT, 3)).T.copy()

    def fmax(x, y):
        return np.where((x < y) | np.isnan(x), y, x)

    rules = {
        "r = min(a, b)": np.where(b < a, b, a),
        "r = max(a, b)": np.where(a < b, b, a),
        "r = max(a, 0.0f)": np.where(a < 0, 0, a),
        "r = fmax(a, b)": fmax(a, b),
        "r = fmax(a, 0.0f)": fmax(a, 0),
        "r = fmin(a, 0.0f)": -fmax(-a, -0.0),
        "r = fmin((float2)a, b).y": -fmax(-a, -b),
        "r = clamp(a, 0.5f, 2.0f)": np.fmin(np.fmax(a, 0.5), 2),
        "r = clamp(a, b, c)": -fmax(-fmax(a, b), -c),
    }
    assert_rules(runtime, rules, inputs)


def test_a_variable_that_is_read_before_it_is_written_is_zero(runtime):
    a, b, _ = inputs = make_floats()
    rules = {
        "float t; if (a > 0) t = b; r = t": np.where(a > 0, b, 0),
        "float t; for (int k = 0; k < 2; k++) t += b; r = t": b + b,
        "float2 t; t.x = a; r = t.x + t.y": a,
        "float t; set_if_positive(&t, a); r = t": np.maximum(a, 0),
        "for (int k = 0; k < 2; k++) { float t; if (!k) t = a; r += t; }": a,
        "float t; switch (i & 1) { case 0: t = a; break; default: r = t; }": 0,
    }
    prefix = "void set_if_positive(float *out, float x) { if (x > 0) *out = x; }"
    assert_rules(runtime, rules, inputs, prefix=prefix)


def test_inexact_functions_do_not_depend_on_position_neighbours_or_launch_size(runtime):
    inputs = make_floats()
    inputs[0, ::7] **= 9
    statements = [
        *(f"r = {name}(a)" for name in ("sin", "tan", "native_cos")),
        "r = exp(b) + rsqrt(fabs(c))",
        "float t; r = sincos(a, &t); r += t",
        "for (int k = 1; k < 5; k++) r += exp(k * 0.37f) * pow(fabs(b), k) + cos(k * 1.1f)",
        "r = normalize((float3)(a, b, c)).x",
    ]
    kernel = create_kernel(runtime, statements, "float", "float")
    expected = launch_rows(kernel, inputs, len(statements), "f4")
    np.testing.assert_allclose(expected[0], np.sin(inputs[0]), atol=1e-6)
    np.testing.assert_allclose(expected[4], np.sin(inputs[0]) + np.cos(inputs[0]), atol=1e-6)
    for item_count in (5, 77, SAMPLE_COUNT * REPEAT_COUNT):
        indices = np.random.default_rng(0).integers(SAMPLE_COUNT, size=item_count)
        output = launch_rows(kernel, inputs[:, indices].copy(), len(statements), "f4")
        for statement, *rows in zip(statements, output, expected[:, indices], strict=True):
            assert_same_bits(*rows, statement)


ACCUMULATE = """
kernel void project(global const float *restrict matrix, global const float *restrict vector,
                    global float *restrict sums, int n) {
    int row = get_global_id(0);
    for (int k = 0; k < n; k++) sums[row] += matrix[row * n + k] * vector[k];
}"""


def test_a_sum_keeps_its_order_on_any_team(team):
    matrix, sums = make_floats(40).T.copy(), np.ones(SAMPLE_COUNT, "f4")
    expected = sums.copy()
    for column, factor in zip(matrix.T, matrix[0], strict=True):
        expected = fuse(column, factor, expected)
    yk.Program(ACCUMULATE, devices=team).project(len(sums), matrix, matrix[0].copy(), sums, 40)
    assert_same_bits(sums, expected)


@pytest.mark.parametrize(
    "body", ["t = p + q; p = q; q = t;", "t = q; q += p; p = t;", "q += p; p = q - p;"]
)
def test_a_second_order_recurrence_does_not_crash_the_compiler(cpu, body):
    statement = f"int p = 0, q = 1, t; for (int j = 0; j < a; j++) {{ {body} }} r = p"
    fibonacci = [0, 1, 1, 2, 3, 5, 8, 13, 21, 34]
    inputs = np.resize(np.arange(10, dtype="i4"), (3, SAMPLE_COUNT))
    assert_rules(cpu, {statement: np.take(fibonacci, inputs[0])}, inputs, "int", "int")


@pytest.fixture
def runtimes():
    devices = real_devices()
    return devices if len(devices) > 1 else pytest.skip("only one runtime is installed")


def explain_launch(devices, statement, options=()):
    kernel = create_kernel(devices, [statement], "float", "float", options=options)
    return str(kernel.explain(SAMPLE_COUNT, make_floats(), make_floats(1), SAMPLE_COUNT))


def test_an_inexact_kernel_runs_on_one_runtime_and_says_so(runtimes):
    inputs, output = np.tile(make_floats(), 100), np.zeros(100 * SAMPLE_COUNT, "f4")
    kernel = create_kernel(runtimes, ["r = sin(a)"], "float", "float")
    report = kernel(len(output), inputs, output, len(output))
    (share,) = [share for share in report.shares if share.work_items]
    alone = create_kernel(share.device, ["r = sin(a)"], "float", "float")
    assert_same_bits(output, launch_rows(alone, inputs, 1, "f4")[0])
    reason = re.escape(f"left out: `sin` may give other bits than on {share.device}")
    assert re.search(reason, report.reason)
    assert re.search(reason, explain_launch(runtimes, "r = sin(a)"))


def test_exact_kernels_weights_and_relaxed_math_use_every_runtime(runtimes):
    weighted = [device.replace(weight=1) for device in runtimes]
    assert "left out" not in explain_launch(runtimes, "r = sqrt(a * b + c) / b")
    assert "left out" not in explain_launch(weighted, "r = sin(a)")
    assert "left out" not in explain_launch(runtimes, "r = sin(a)", "-cl-fast-relaxed-math")


@pytest.mark.parametrize("statement", ["", "barrier(CLK_GLOBAL_MEM_FENCE);"])
def test_a_narrowed_multiple_of_the_id_wraps(runtime, statement):
    source = f"""kernel void wrap(global int *out) {{
        int i = get_global_id(0);
        {statement}
        out[i] = (short)(i * 512);
    }}"""
    out = np.zeros(1024, np.int32)
    yk.Program(source, devices=[runtime]).wrap(len(out), out)
    assert np.array_equal(out, (np.arange(len(out)) * 512).astype(np.int16))
