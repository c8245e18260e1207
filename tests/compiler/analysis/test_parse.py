"""Sources, signatures, conditional names and limits."""

import time

import numpy as np
import pytest

from yokecl.compiler.frontend.directives import find_conditional_names
from yokecl.compiler.frontend.unit import parse
from yokecl.errors import BuildError


def signature(parameters, body="", before=""):
    unit = parse(f"{before}\nkernel void k({parameters}) {{ {body} }}")
    assert unit.errors == ()
    return unit.signatures["k"]


def test_parameters_have_their_kind_and_their_layout_on_a_device():
    found = signature(
        "global const float3 *v, constant S *s, local int *l, sampler_t q, uchar4 c,"
        " global void *p",
        before="typedef struct { char tag; float2 at; short n[3]; } S;",
    ).parameters
    assert [p.kind for p in found] == ["buffer", "buffer", "local", "sampler", "value", "buffer"]
    assert found[0].type_name == "global const float3 *"
    assert (found[0].dtype, found[0].alignment) == (np.dtype(("f4", 4)), 16)
    assert found[0].read_only and not found[0].constant and found[1].constant
    assert [offset for _, offset in found[1].dtype.fields.values()] == [0, 8, 16]
    assert found[1].dtype.itemsize == 24
    assert (found[4].dtype, found[5].dtype) == (np.dtype(("u1", 4)), None)


def test_alignment_follows_casts_through_helpers():
    helper = "float8 wide(global float *p) { return *(global float8 *)p; }"
    a, b = signature("global float *a, global float *b", "b[0] = wide(a).s0;", helper).parameters
    assert (a.alignment, b.alignment) == (32, 4)


def test_images_have_dimensions_and_the_texel_of_their_calls():
    body = "write_imageui(b, (int2)(0), convert_uint4(read_imagef(a, (int4)(0))));"
    a, b = signature("read_only image3d_t a, write_only image2d_t b", body).parameters
    assert (a.image_dims, a.texel, a.read_only) == (3, "f", True)
    assert (b.image_dims, b.texel, b.read_only) == (2, "ui", False)


def test_only_integers_that_reach_addresses_or_conditions_steer():
    body = "int i = get_global_id(0); if (i < n) a[at(i, step)] = seed * gain;"
    helper = "int at(int i, int s) { return i * s; }"
    found = signature("global float *a, int n, int step, int seed, float gain", body, helper)
    assert found.index_parameters == {1, 2}


@pytest.mark.parametrize(
    ("body", "sees_groups", "dimensions"),
    [
        ("a[get_global_id(0)] = get_global_size(1);", False, 1),
        ("a[get_group_id(1)] = 0;", True, 2),
        ("local int t[4]; a[get_global_id(2)] = t[0];", True, 3),
        ("barrier(CLK_GLOBAL_MEM_FENCE);", True, 1),
        ("a[get_global_id(a[0])] = 0;", False, 3),
    ],
)
def test_what_a_kernel_sees_of_its_launch(body, sees_groups, dimensions):
    found = signature("global int *a", body)
    assert (found.sees_groups, found.dimensions) == (sees_groups, dimensions)


def test_kernels_come_in_source_order_from_macros_too():
    unit = parse("""
        #define MAKE(name, n) __kernel __attribute__((reqd_work_group_size(n, 2, 1))) void name() {}
        void helper(void) {}
        MAKE(z, 4 * 4) kernel void a() {}""")
    assert list(unit.signatures) == ["z", "a"]
    assert [s.required_local for s in unit.signatures.values()] == [(16, 2, 1), None]


def test_errors_are_listed_at_the_users_lines_and_signatures_survive():
    unit = parse("kernel void k(global int *a) {\n  a[0] = nothing;\n}", name="mine.cl")
    assert unit.errors == ("mine.cl:2:10: error: use of undeclared identifier 'nothing'",)
    assert unit.signatures["k"].sees_groups


@pytest.mark.parametrize("source", ["", "\0\ud800", "}{", '#include "absent.h"', "#if", "/*", '"'])
def test_nonsense_raises_nothing(source):
    assert find_conditional_names(source, ()) == frozenset()
    assert not parse(source).signatures


def test_conditional_names_come_from_tests_macros_and_includes(tmp_path):
    (tmp_path / "more.h").write_text("#ifdef __NV_CL_C_VERSION\n#endif\n")
    source = """
        #define MINE (cl_khr_fp64 + 1)
        #pragma OPENCL EXTENSION cl_khr_fp16 : enable
        #if MINE > GIVEN /* #if COMMENT */ && \\
            defined(SPLICED)
        #include "more.h"
        #endif
        kernel void k(global int *a) { a[0] = __OPENCL_VERSION__; }"""
    names = find_conditional_names(source, ("-DGIVEN=1", "-I", str(tmp_path)))
    assert names == {"cl_khr_fp64", "SPLICED", "__NV_CL_C_VERSION", "__OPENCL_VERSION__"}


def test_a_devices_macros_decide_the_program():
    source = """
        #ifdef cl_khr_fp64
        typedef double real;
        #else
        typedef float real;
        #endif
        #ifdef VENDOR
        #endif
        kernel void k(global real *a) {}"""
    wide, narrow = (parse(source, macros={"cl_khr_fp64": v}) for v in (1, None))
    assert [u.signatures["k"].parameters[0].dtype for u in (wide, narrow)] == ["f8", "f4"]
    assert not wide.is_same_program(narrow)
    assert wide.is_same_program(parse(source, macros={"cl_khr_fp64": 1, "VENDOR": 7}))


@pytest.mark.parametrize(
    ("body", "options", "macros"),
    [
        ("a[0] = max(1, 2);", (), {"max": "_cl_max"}),
        ("a[0] = work_group_all(1);", ("-cl-std=CL2.0",), {}),
    ],
)
def test_built_in_functions_are_known_under_options(body, options, macros):
    assert not parse(f"kernel void k(global int *a) {{ {body} }}", options, macros).errors


MONSTERS = {
    "bytes": " " * (2 << 20),
    "brackets": "int a = " + "(" * 5000,
    "operators": "int a = " + "1 + " * 20_000,
    "prefixes": "int a = " + "!" * 5000,
    "casts": "int a = " + "(int)" * 5000,
    "labels": "void f() {" + "".join(f"l{i}: " for i in range(5000)),
    "branches": "void f() { if (1) {} " + "else if (1) {} " * 20_000,
    "doubling": "".join(f"#define A{i + 1} A{i}; A{i};\n" for i in range(40)) + "A40",
    "arguments": "#define D(x) (x + x)\nint a = " + "D(" * 40 + "1" + ")" * 40,
}


@pytest.mark.parametrize("name", MONSTERS)
def test_a_source_past_a_limit_is_refused_quickly(name):
    start = time.process_time()
    with pytest.raises(BuildError, match="limit"):
        parse(MONSTERS[name])
    assert time.process_time() - start < 3


def test_a_large_table_and_deeply_nested_structs_are_within_the_limits():
    table = "constant int t[] = {" + "-1, " * 20_000 + "};"
    structs = "".join(f"typedef struct {{ S{i} a, b; }} S{i + 1};" for i in range(40))
    assert signature("global S40 *p", before=f"{table} typedef int S0; {structs}").parameters
