"""Printed IR means what the source means, and parses to IR that prints the same again."""

import re

import numpy as np
import pytest

import yokecl as yk
from tests.corpus import CASES
from tests.corpus.case import Case, create_statement_case
from tests.corpus.plain import assert_same, run_whole, unit_of
from tests.corpus.public import run_on
from yokecl.compiler.codegen import print_module
from yokecl.compiler.frontend import clang
from yokecl.compiler.frontend.unit import parse

TYPES = """
typedef struct Link { int value; struct Link *next; global const int *source; } Link;
typedef struct __attribute__((packed)) { char tag; int value; short last; } Packed;
typedef struct { char tag; int value __attribute__((aligned(16))); } Spread;
typedef struct { int a; float b[2]; union { int i; float f; struct { short low, high; }; }; } Mixed;
typedef int4 __attribute__((aligned(4))) loose4;
typedef enum { FIRST = -2, SECOND } Order;
typedef struct { int count; int values[]; } Flexible;
typedef struct {} Empty;
struct Opaque;
constant char text[] = "a?" "?/\\t\\x7f";
constant int2 pairs[] = {(int2)(1, 2), 3};
constant int *constant second_pair = (constant int *)(pairs + 1);
__attribute__((overloadable)) int twice(int x) { return 2 * x; }
__attribute__((overloadable)) int twice(float x) { return 3 * x; }
Mixed make_mixed(int a) { return (Mixed){a, {1, 2}}; }
int add_all(const int values[], int count) {
    int sum = 0; while (count--) sum += *values++; return sum;
}
"""
BODIES = {
    "precedence": "r = a[i] - (i - n) * -(-i) + (i << (n & 3) | 1) / (n + 1) - - n + !~-i;",
    "nested choices": "r = (i & 1 ? i : n) ? (r = 2, r + 1) : i & 2 ? 4 : 5;",
    "limits": "r = (INT_MIN < -i) + (LONG_MIN >> 62) + (UINT_MAX > i) + (char)200 + 'a' + FIRST;",
    "floats": "r = as_int(1e-45f * i) + as_int(FLT_MAX) + isinf(-INFINITY) + isnan(NAN) + 0.1 * i;",
    "a comma in a vector cast": "int4 v = (int4)((r = 1, i)); r += v.w;",
    "swizzles": "int3 v = (int3)(i, n, 3); int8 w = (int8)(v.zyx, v, v.xx);"
    " r = w.hi.odd.x + v.hi.x;",
    "designators": "Mixed m = {.b[1] = 2.5f, .a = i, .high = 3}; int t[5] = {[2] = n, 6};"
    " r = m.a + m.b[0] + m.b[1] + m.i + t[1] + t[3];",
    "elided braces": "Mixed m[2] = {1, 2, 3, 4, i}; int t[2][2] = {n, 2, 3};"
    " r = m[0].i + m[1].a + t[1][0];",
    "packed and aligned members": "r = ((global const Packed *)a)[i].value"
    " + ((global const Spread *)a)[i / 8].value;",
    "an unaligned typedef": "r = ((global const loose4 *)(a + 1))[i / 4].z;",
    "pointers in structs": "Link last = {n, 0, a}, first = {i, &last, a}; first.source += i;"
    " r = first.next->value + *first.source++ + !last.next;",
    "values of struct type": "int t[] = {i, n}; r = make_mixed(i).a + sizeof(t) + add_all(t, 2);",
    "constants": "constant int own[] = {4, 5};"
    " r = text[i % 6] + pairs[1].y + *second_pair + own[i & 1];",
    "overloads": "r = twice(i) + twice(0.5f * i);",
    "goto": "again: r += 3; if (r < i) goto again; if (r & 1) goto done; r++; done:;",
    "switch": "switch ((char)i) { case 1: r = 2; case -3: { int t = n; r += t; break; }"
    " default: r = 9; }",
    "else if": "if (i < 3) r = 1; else if (i < 9) { if (i & 1) r = 2; } else r = 3;",
    "volatile": "volatile int t = i; r = t + ((volatile global const int *)a)[i];",
    "an aligned array": "int t[4] __attribute__((aligned(16))) = {i, n}; r = (*(int4 *)t).y;",
    "a long sum": "r = " + " + ".join(f"(i ^ {n})" for n in range(600)) + ";",
    "splats of members": "int4 v = (int4)(1, 2, 3, i) * ((global const Link *)a)->value;"
    " v += (v + v).y; r = v.x + v.w;",
    "splats of a bool": "bool b = i & 1; int2 v = (int2)(n) * b; float2 f = (float2)(b);"
    " r = v.y + f.y + (f * b).x;",
    "long long": "ulong u = a[i] * 6364136223846793005ULL + 1LL; r = u >> 33;"
    " r += (a[i] * 0xffffffffffffffffULL) >> 64;",
    "a compound literal": "r = ((int[]){1, 2, i})[i % 3];",
    "a table of local constants": "const int k = 2; constant int t[] = {k, 3 * k}; r = t[i & 1];",
    "types without a size": "Empty e; struct Opaque *p = 0;"
    " r = ((global const Flexible *)a)->values[i] + !p;",
    "typeof": "int2 v = (int2)(i, n); __typeof__((v.x)) t = v.y; r = t + v.x;",
    "a range of cases": "switch (i) { case 1 ... 5: r = 2; break; default: r = 3; }",
    "names": "int größe = i, _1 = n, x_1 = 2, M_PI_ = 3; r = größe + _1 + x_1 + M_PI_;",
}


def create_case(body):
    return create_statement_case(TYPES, body, item_count=64, input_length=256)


def print_kernel(source):
    return print_module(parse(source).get_kernel("k").get_module(64)).text


def remove_names(text):
    return re.sub(r"\b\w+_g?\d+\b", "name", text)


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_printed_code_gives_what_the_source_gives(body, runtime):
    case = create_case(body)
    text, entry = print_module(unit_of(case).get_kernel(case.name).get_module(64))
    printed = Case(text, case.size, case.arguments, name=entry)
    assert_same(case, run_whole(runtime, printed), run_whole(runtime, case))


def test_printing_reaches_a_fixed_point_for_the_corpus():
    for case in CASES:
        text, entry = print_module(unit_of(case).get_kernel(case.name).get_module(64))
        texts = []
        for _ in range(2):
            unit = parse(text, case.options)
            assert not unit.errors, case.name
            text, entry = print_module(unit.get_kernel(entry).get_module(64))
            texts.append(remove_names(text))
        assert texts[0] == texts[1], case.name


def test_unroll_hints_and_fences_are_kept():
    source = """kernel void k(global int *a, int n) {
        #pragma unroll 4
        for (int i = 0; i < n; i++) a[i]++;
        #pragma nounroll
        while (n--) barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
    }"""
    text = print_kernel(source)
    assert re.findall(r"#pragma unroll.*", text) == ["#pragma unroll 4", "#pragma unroll 1"]
    assert "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)" in text


@pytest.mark.parametrize("statement", ["int2 v = b;", "float2 v = (float2)b;"])
def test_a_bool_that_fills_a_vector_is_minus_one(statement, runtime):
    case = create_case(f"bool b = i & 1; {statement} r = v.y;")
    assert run_on([runtime], case)[1][1][:4].tolist() == [0, -1, 0, -1]


def test_a_kernel_with_long_long_splits(runtime):
    case = create_case("r = (long long)(1.5f * i) / (n * 1ULL);")
    report, (_, result, _) = run_on([runtime.replace(weight=1)] * 2, case)
    assert report.split
    assert np.array_equal(result, np.arange(64) * 3 // 10)


def test_werror_applies_to_the_source_and_not_to_generated_code(runtime):
    source = "kernel void k(global int *a, int n) { a[0] = (1 << (n + 1)) | (n & 3); %s }"
    result = np.zeros(1, "i4")
    yk.Program(source % "", options="-Werror", devices=runtime).k(1, result, 2)
    assert result[0] == 10
    if runtime.kind != "cpu":
        return  # NVIDIA's compiler has no warning for this.
    with pytest.raises(yk.BuildError):
        yk.Program(source % "n == 1;", options="-Werror", devices=runtime).k(1, result, 2)


def test_literals_do_not_depend_on_numpy_print_options():
    with np.printoptions(legacy="1.13"):
        assert "1.2345679f" in print_kernel("kernel void k(global float *a) { *a = 1.2345679f; }")


def test_a_required_sub_group_size_is_kept():
    attribute = "__attribute__((intel_reqd_sub_group_size(8)))"
    assert attribute in print_kernel(f"{attribute} kernel void k(global int *a) {{ *a = 1; }}")


@pytest.mark.parametrize(("value", "compiles"), [("*a * 0.5", True), ("(double)*a / 3", False)])
def test_a_device_without_double_compiles_only_what_it_would_in_the_source(value, compiles):
    text = print_kernel(f"kernel void k(global float *a) {{ *a = {value}; }}")
    arguments = ["-x", "cl", "-cl-std=CL1.2", "-cl-no-stdinc", "-target", "spir64", "-w"]
    unit = clang.translate(text.encode(), [*arguments, "-Xclang", "-cl-ext=-cl_khr_fp64"])
    assert (not list(unit.diagnostics)) == compiles


def test_a_large_table_is_printed_whole(cpu):
    table = np.arange(20_000, dtype="i4") * 7 % 1009
    source = f"""constant int table[] = {{{", ".join(map(str, table))}}};
    kernel void look_up(global int *out) {{ out[get_global_id(0)] = table[get_global_id(0)]; }}"""
    out, team = np.zeros_like(table), [cpu.replace(weight=1)] * 2
    assert yk.Program(source, devices=team).look_up(len(out), out).split
    assert np.array_equal(out, table)
