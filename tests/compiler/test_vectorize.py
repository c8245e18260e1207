"""Sixteen work-items in lockstep give the bits that they give one by one."""

import re
from dataclasses import replace

import numpy as np
import pytest

import yokecl as yk
from tests.compiler.slabs import create_compiler, run_with_variant
from tests.corpus import EVERYDAY
from tests.corpus.case import Case, create_statement_case, ints
from tests.corpus.plain import assert_same, run_whole, runtimes, unit_of
from tests.kernels import SOURCE, integers, smooth
from yokecl.compiler.analysis.inference import compute_footprint
from yokecl.compiler.frontend.unit import parse
from yokecl.compiler.pipeline import KernelCompiler, Target
from yokecl.compiler.results import ArrayArgument, Diagnostic, Launch
from yokecl.planning.tuning import Choice
from yokecl.runtime.tuner import Tuner

COUNT = 200
HELPERS = """
constant int primes[2][3] = {{2, 3, 5}, {7, -11}};
constant float half_turn = 2 * M_PI_2_F;
int first_above(global const int *values, int from, int limit) {
    for (int k = from; k < 200; k++) {
        for (int twice = 0; twice < 2; twice++)
            if (values[k] + twice > limit) return k;
    }
    return -1;
}
typedef struct { int first; short2 pair; } Record;
typedef union { int2 v; long l; } Either;
typedef union { int3 v; int lanes[4]; } Padded;
typedef union { struct { char tag; int value; } parts; short3 v; } Gaps;
Record swapped(Record one) { one.pair = one.pair.yx; return one; }
void put(global int *at, int value) { if (value % 3 == 0) return; *at = value; }
"""
BODIES = {
    "branches": "if (a[i] & 1) r = 1; else if (n > 3) { r = i; if (a[i] & 2) r = -r; } else r = 9;",
    "a loop's count is kept": "while (r < a[i] % 9) r++;",
    "break": "for (int k = 0; k < 50; k++) { if (a[k] % 7 == i % 9) break; r += k; }",
    "continue": "for (int k = 0; k < n; k++) { if (a[i] >> k & 1) continue; r += a[k]; }",
    "re-entry": "int k = 0; for (int t = 0; t < 2; t++) while (k < a[i] % 5 + t) r += ++k;",
    "do": "int k = i % 4; do { r += 3; if (r == 6) continue; r++; } while (k--);",
    "return in loops": "r = first_above(a, i, 900) + 1000 * first_above(a, 0, a[i]);",
    "early return": "if (a[i] < 500) return; r = n; put(out + i, a[i]); if (a[i] < 800) return;",
    "a guarded division": "int d = a[i] % 3; r = d ? a[i] / d + 77 % d : d && n / d;",
    "a division that no lane reaches": "if (a[i] < 0) r = n / (n - 5);",
    "guarded reads": "if (a[i] % 4 == 0) r = a[i / (a[i] % 4 + 1) + 99999999 * (a[i] % 4)];",
    "a read that no lane reaches": "if (a[i] < 0) r = a[n * 99999999];",
    "steps": "if (i < 48) r = a[4 * i + 11] - a[199 - 3 * i] + a[2 * i]; r += a[199 - i];",
    "narrow indices wrap": "r = a[(uchar)(i + 250) % 200] + a[(uint)(i - 7) % 200];",
    "narrow types": "uchar c = a[i]; char s = c; c += 200; c >>= 1; s *= 1.5f / 2; r = c + s + !c;",
    "longs": "ulong u = a[i] * 0x123456789UL; bool odd = u & 4; r = (u >> 33) + odd + (-u < 5);",
    "shifts": "r = (a[i] << i) ^ (a[i] >> (i + 30L)) ^ (1u << n * 7);",
    "pointers": "global const int *p = a + i / 2, *q = a[i] & 1 ? a : p; r = *p++; r += p[3] - *q;",
    "tables": "const short own[] = {1, -2, 'a'}; r = primes[i & 1][i % 3] * own[n % 3] + own[i&1];",
    "side effects": "int k = i; r = a[i] > 500 && (k += 2, k & 1); r += k++; r += 1000 * --k;",
    "functions": "r = clamp(a[i], 100, 50 + 4 * n * n + i) + abs(i - 9) + popcount(a[i]);",
    "vectors": "int4 v = (int4)(i, (int2)(n), a[i]); v.wx = v.xw; v *= v.y - 2; r = v.x - v.hi.y;",
    "char lanes": "char2 c = (char2)(a[i], 100); c = (c + c) / (char)3 << (char)9; r = c.x + c.y;",
    "lane truth": "short2 s = (short2)(a[i] & 1, n); s = !s + (s > (short)2); r = s.x - 2 * s.y;",
    "pixels": "((global uchar4 *)out)[i] = ((global const uchar4 *)a)[i].yxwz; return;",
    "vload": "if (i < 64) vstore3(vload3(i, a + 1).zyx, i, out); return;",
    "lanes in memory": "if (i < 96 && a[i] % 50) ((global int2 *)out)[i].y += a[i]; return;",
    "structs": "Record s = ((global const Record *)a)[i / 2]; r = s.first + swapped(s).pair.y;",
    "vector functions": "float2 f = (float2)(i, n); r = convert_uchar2_sat(f * dot(f, f) - 99).x;",
    "constant tests": "r = (2 > 1 ? a[i] : n) + (n == 5u ? 3 : a[i]) + (-1 < 0u ? 100 : 200);",
    "switch": "switch (a[i] % 6) { case 1: r = 2; case 3: r++; break;"
    " default: r = 7; case 5: r += i; }",
    "switch in a loop": "for (int k = 0; k < 4; k++)"
    " { switch (i + k & 3) { case 0: continue; case 1: r += k; } r *= 3; }",
    "private arrays": "int own[3] = {n}; own[i & 1] += i; own[n % 3] = a[i];"
    " r = own[a[i] % 3] - own[1];",
    "a sorted window": "int w[4]; for (int k = 0; k < 4; k++) { int v = a[(i + k) % 200], j = k;"
    " for (; j && w[j - 1] > v; j--) w[j] = w[j - 1]; w[j] = v; } r = w[2];",
    "pointers to variables": "int t[2] = {1, 2}, *p = &r, *q = t + 1; *p = i;"
    " if (a[i] & 1) *q = n; r += t[1];",
    "unions": "union { float f; int i; } u = {i}; r = u.i + ((global const Either *)a)[i / 2].v.y;",
    "copies of unions": "if (i < 25) ((global Padded *)out)[i] = ((global const Padded *)a)[i];"
    " if (i >= 50 && i < 100) ((global Gaps *)out)[i] = ((global const Gaps *)a)[i]; return;",
    "lanes of another size": "union { uchar4 c; short s[2]; float f; } u = {.f = a[i]};"
    " if (i & 1) u.s[0] = -n; u.c.z += i; r = as_int(u.c.wzyx) + u.s[1] + as_char4(a[i]).x;"
    " r += as_long((int2)(i, -n)) >> 20; ((uchar *)&r)[1] = i;",
    "an array of vectors": "int2 t[3] = {(int2)(i, n)}; r = t[0].y + t[2].x + t[i % 3].x;",
    "long long literals": "ulong s = (i - 9) * 6364136223846793005ULL + -1LL; r = s >> 40;"
    " s *= 0xbf58476d1ce4e5b9ULL; r ^= s & ~0xffULL;",
    "uniform divisors": "r = a[i] / (n + 40) + 99 * ((i - 99) % (n + 33)) + (uint)-i / (n + 50u);",
    "select": "int2 v = select((int2)(1, 2), (int2)(i), (int2)(a[i] - 500, n));"
    " r = select(v.x, v.y, i & 4);",
    "24-bit products": "r = a[mad24(i, 1, 0)] + mul24(i, n) + isnan(as_float(a[i] << 22));",
    "consecutive in some strips": "r = a[(i + 150) % 170] + a[max(i, 40)] + a[i ^ (i == 77)]"
    " + a[(size_t)(i * (n - 4))]; out[(i + 30) % 200] = r; return;",
    "floats": "r = as_int(fmax(sqrt((float)a[i]), 9.5f) / half_turn + floor(i / 3.0f) - 0.1f * n);",
}


def vectorize(case):
    """The loop nest, or the reason why there is none."""
    compiler, launch = create_compiler(case)
    return compiler.generate_vectorized(
        launch, compute_footprint(unit_of(case).get_kernel(case.name), launch)
    )


def case_of(body):
    return create_statement_case(HELPERS, body, item_count=COUNT, input_length=COUNT)


def assert_vectorized_equals_whole(case, device):
    variant = vectorize(case)
    assert not isinstance(variant, Diagnostic), variant.reason
    got = run_with_variant(device, case, variant, is_streaming=True)
    assert_same(case, got, run_whole(device, case))


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_lanes_that_go_different_ways(body, runtime):
    if runtime.kind != "cpu":
        pytest.skip("only CPUs get vectorized kernels")
    assert_vectorized_equals_whole(case_of(body), runtime)


def test_integer_division_is_exact_under_relaxed_math(cpu):
    source = """kernel void divide(global int *a, int divisor) {
        a[get_global_id(0)] /= divisor;
    }"""
    options = "-cl-fast-relaxed-math -cl-single-precision-constant"
    quotients = np.arange(-(1 << 17), 1 << 17, dtype="i4")
    values = 49 * quotients
    yk.Program(source, options=options, devices=cpu).divide(len(values), values, 49)
    assert np.array_equal(values, quotients)


def test_floats_that_do_not_fit_a_byte_saturate(runtime):
    if runtime.kind != "cpu":
        pytest.skip("only CPUs get vectorized kernels")
    body = "((global uchar *)out)[i] = {}(a[i] - 500.5f); return;"
    case = replace(case_of(body.format("")), size=(192,))  # No border is left to the driver.
    saturating = replace(case, source=case_of(body.format("convert_uchar_sat")).source)
    got = run_with_variant(runtime, case, vectorize(case))
    assert_same(case, got, run_whole(runtime, saturating))


# Oclgrind crashes on a table's address as a number, and miscounts masks once they are optimised.
# It has no 128-bit integers either.
@pytest.mark.parametrize("name", sorted(BODIES.keys() - {"tables", "long long literals"}))
def test_no_lane_reads_or_writes_out_of_bounds(name, simulator, capfd):
    assert_vectorized_equals_whole(
        replace(case_of(BODIES[name]), options=("-cl-opt-disable",)), simulator
    )
    assert "Invalid" not in capfd.readouterr().err


def test_the_vectorized_kernels_of_the_corpus_give_the_same_bits():
    cases = [case.unfused() for group in EVERYDAY.values() for case in group]
    # The scalar and vector overloads of these functions may round differently.
    cases = [
        case for case in cases if not re.search(r"\b(exp|sin|cos|rsqrt|log|pow)\(", case.source)
    ]
    cases = [case for case in cases if not isinstance(vectorize(case), Diagnostic)]
    assert len(cases) >= 60
    device = next(d for d in runtimes() if d.kind == "cpu" and not d.simulated)
    for case in cases:
        assert_vectorized_equals_whole(case, device)


@pytest.mark.parametrize("size", [(70_001,), (403, 177), (35, 50, 41)], ids=str)
def test_atomics_that_are_privatized_give_the_same_totals(size, runtime):
    if runtime.kind != "cpu":
        pytest.skip("only CPUs get vectorized kernels")
    ids = ["get_global_id(0)", "get_global_size(0) * get_global_id(1)", "1750 * get_global_id(2)"]
    source = f"""
    #pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
    kernel void tally(global const int *a, global int *sums, global int *low, global uint *high,
                      global int *bits, global long *total) {{
        int v = a[{" + ".join(ids[: len(size)])}];
        atomic_inc(sums + (v & 63));
        if (v % 3) atomic_sub(sums + 64, v * 99999); else atomic_dec(sums + 65);
        if (v > 990) return;
        atomic_min(low + (v & 1), v);
        for (int k = 0; k < v % 4; k++) atomic_max(high + k, v - 900);
        if (v == 7) atomic_and(bits, ~v);
        atom_add(total, (long)v << 24);
    }}"""
    totals = [ints(70), ints(3), ints(4, dtype="u4"), np.full(2, -1, "i4"), ints(1, dtype="i8")]
    assert_vectorized_equals_whole(Case(source, size, [ints(72_000, low=-1000), *totals]), runtime)


def test_one_atomic_may_change_two_arrays():
    source = """void add(global int *at) { atomic_inc(at); }
    kernel void both(global int *a, global int *b) { add(a); add(b); }"""
    case = Case(source, (COUNT,), [ints(4), ints(4)])
    assert vectorize(case).source.text.count("totals_1 = ") == 1
    assert_vectorized_equals_whole(case, runtimes()[0])


@pytest.mark.parametrize("count", [300, 8191])
def test_a_histogram_is_privatized_on_any_team(team, count, monkeypatch):
    everyone = tuple(range(len(team)))
    monkeypatch.setattr(Tuner, "choose", lambda *_: Choice(everyone, 1))
    source = """kernel void count(global const uchar *values, global int *bins) {
        atomic_inc(bins + 4 + values[get_global_id(0)]);
    }"""
    kernel = yk.Program(source, devices=team).count
    values, bins = ints(100_003, high=256, dtype="u1"), np.ones(count, np.int32)
    plan = kernel.explain(len(values), values, bins)._plan
    for member in everyone:
        plan.seat(member).variants.build_variant(1)
        assert (
            team[member].kind != "cpu"
            or plan.seat(member).variants.get_variant(1).variant.lanes > 1
        )
    assert kernel(len(values), values, bins).split
    assert np.array_equal(bins, 1 + np.bincount(values.astype(int) + 4, minlength=count))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("barrier(CLK_LOCAL_MEM_FENCE);", "a call of `barrier`"),
        ("if (atomic_inc(out) > 5) atomic_dec(out); return;", "atomics that cannot be merged"),
        ("int t, *p = a[i] & 1 ? &r : &t; *p = 1;", "several private variables"),
        ("r = ((global const volatile int *)a)[i];", "volatile"),
        ("int big[2000]; big[n] = i; r = big[n];", "more than 4096 bytes"),
        ("".join(f"int t{k}[999]; t{k}[n] = i; r += t{k}[5]; " for k in range(5))[:-1], "in all"),
    ],
)
def test_a_kernel_that_is_not_vectorized_has_a_reason_and_a_line(body, reason, cpu):
    case = case_of(body)
    kernel = yk.Program(case.source, devices=cpu)[case.name]
    (code,) = kernel.explain(case.size, *case.arguments, local_size=8).code
    assert not code.is_vectorized
    assert reason in code.reason
    assert body in code.reason


@pytest.mark.parametrize(
    "body",
    [
        "".join(f"if (a[i] == {k}) return; " for k in range(300)),
        f"switch (a[i]) {{ {''.join(f'case {k}: r = {k}; break; ' for k in range(400))} }}",
    ],
    ids=["returns", "cases"],
)
def test_hundreds_of_jumps_do_not_overflow_the_compilers_stack(body, cpu):
    case = case_of(body)
    kernel = yk.Program(case.source, devices=cpu)[case.name]
    (code,) = kernel.explain(case.size, *case.arguments).code
    assert code.source.count("==") >= 300


@pytest.mark.parametrize("local_size", [(16, 2), (48, 1), (16, 16), (8, 8), (9, 1)], ids=str)
def test_a_kernel_that_computes_its_id_from_its_group_is_vectorized(local_size, cpu):
    source = """kernel void label(global int *out, int width) {
        int x = get_group_id(0) * get_local_size(0) + get_local_id(0), y = get_global_id(1);
        if (x < width) out[y * width + x] += get_local_id(0) + 100 * get_group_id(1);
    }"""
    kernel = yk.Program(source, devices=[cpu.replace(weight=1)] * 2).label
    result = np.ones((512, 570), "i4")
    launch = ((576, 512), result, 570)
    assert kernel.explain(*launch, local_size=local_size).code[0].is_vectorized
    assert kernel(*launch, local_size=local_size).split
    y, x = np.indices(result.shape)
    assert np.array_equal(result, 1 + x % local_size[0] + 100 * (y // local_size[1]))


def test_work_items_that_race_within_a_group_are_not_vectorized(cpu):
    source = "kernel void k(global int *out) { out[get_group_id(0)] += get_local_id(0); }"
    plan = yk.Program(source, devices=cpu).k.explain(640, np.zeros(10, "i4"), local_size=64)
    assert "independent" in plan.code[0].reason


def test_one_text_serves_every_size():
    def generate(width, height):
        arguments = [integers((height, width)), integers((height, width)), width, height]
        return vectorize(Case(SOURCE, (width, height), arguments, name="smooth")).source.text

    assert generate(1003, 37) == generate(64, 4096)


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_overlapping_strips_and_streamed_stores_reach_every_element(dtype, runtime):
    name = {"u1": "uchar", "f4": "float", "f8": "double"}[dtype]
    source = f"""kernel void shift(global const {name} *in, global {name} *out, int width) {{
        int x = get_global_id(0), y = get_global_id(1);
        out[y * width + x] = in[y * width + max(x - 1, 0)];
    }}"""
    case = Case(source, (213, 19), [ints(19, 213, dtype=dtype), ints(19, 213, dtype=dtype), 213])
    if runtime.kind == "cpu":
        got = run_with_variant(
            runtime, case, vectorize(case), is_streaming=True, is_idempotent=True
        )
        assert_same(case, got, run_whole(runtime, case))


def test_a_buffer_may_be_written_as_one_type_and_read_as_another(runtime):
    body = """if (i >= 48) return;
        r = out[4 * i];
        if (a[i] & 1) ((global float4 *)out)[i].x = a[i];
        out[4 * i + 1] = r + out[4 * i];
        return;"""
    if runtime.kind == "cpu":
        case = case_of(body)
        a, before = case.arguments[0][:48], case.arguments[1][:192:4]
        stored = np.where(a & 1, a.astype("f4").view("i4"), before)
        result = run_with_variant(runtime, case, vectorize(case))[1]
        assert np.array_equal(result[1:192:4], before + stored)


def test_an_array_so_long_that_an_index_could_wrap_inside_it_has_none():
    unit = parse("kernel void k(global char *a) { a[(uint)get_global_id(0) - 3] = 1; }")
    for nbytes, is_vectorized in ((1 << 30, True), (1 << 32, False)):
        launch = Launch((64,), (3,), None, (ArrayArgument(0, 0, nbytes, (nbytes,)),))
        compiler = KernelCompiler(unit.get_kernel("k"), Target())
        variant = compiler.generate_vectorized(
            launch, compute_footprint(unit.get_kernel("k"), launch)
        )
        assert isinstance(variant, Diagnostic) != is_vectorized


@pytest.mark.parametrize("shape", [0, 1])
def test_launches_run_the_loop_nest_on_any_team(team, shape, monkeypatch):
    everyone = tuple(range(len(team)))
    monkeypatch.setattr(Tuner, "choose", lambda *_: Choice(everyone, 1, shape))
    kernel = yk.Program(SOURCE, devices=team).smooth
    grid, result = integers((37, 1003)), np.zeros((37, 1003), np.int32)
    plan = kernel.explain((1003, 37), grid, result, 1003, 37)._plan
    for member in everyone:
        plan.seat(member).variants.build_variant(1)
        assert plan.seat(member).variants.get_variant(1) or team[member].kind != "cpu"
    assert kernel((1003, 37), grid, result, 1003, 37).split
    assert np.array_equal(result, smooth(grid))
