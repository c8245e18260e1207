"""The general kernel, run in slabs, does what the user's does in one launch."""

import dataclasses
import re

import numpy as np
import pyopencl as cl
import pytest

from tests.compiler.slabs import cut_in_thirds, generate_general, run_slabs
from tests.corpus.case import Case, Scratch, ints
from tests.corpus.plain import (
    assert_same,
    build,
    enqueue,
    queue_on,
    run_whole,
    runtimes,
    unit_of,
)
from yokecl.compiler.frontend.unit import parse
from yokecl.compiler.pipeline import KernelCompiler, Target
from yokecl.compiler.results import ArrayArgument, Extra, Launch

AT = "out[get_global_id(0)]"
WHOLE = "get_group_id(0) + 100 * get_global_size(0)"

SOURCES = {
    "helpers": f"""
        int inner(void) {{ return {WHOLE}; }}
        int middle() {{ return inner(); }}
        static inline int outer(int a, int b) {{ return a + middle() * b; }}
        kernel void k(global int *out) {{ {AT} = outer(outer(1, 2), 3); }}""",
    "prototypes": f"""
        int late(int) __attribute__((always_inline));
        kernel void k(global int *);
        int late(int by);
        kernel void k(global int *out /* ) */) /* ( */ {{ {AT} = late(2); }}
        int late(int by) {{ return by * {WHOLE}; }}""",
    "calls inside macros": f"""
        #define SIZE get_global_size
        #define APPLY(f, x) f(x)
        #define TWICE(x) twice(x)
        int twice(int x) {{ return 2 * x + get_num_groups(0); }}
        kernel void k(global int *out) {{ {AT} = SIZE(0) + TWICE(1) + APPLY(twice, TWICE(3)); }}""",
    "pointers that are const": f"""
        typedef global int *const Fixed;
        kernel void k(Fixed out, const global int *const restrict in) {{ {AT} = in[3]; }}""",
    "array parameters": f"""
        kernel void k(global int out[], constant int in[4]) {{ {AT} = in[3]; }}""",
    "a kernel that calls a kernel": f"""
        kernel void first(global int *out) {{ {AT} = {WHOLE}; }}
        kernel void k(global int *out) {{ first(out); {AT} += 1; }}""",
    "a kernel that another calls": f"""
        kernel void k(global int *out) {{ {AT} = {WHOLE}; }}
        kernel void other(global int *out) {{ k(out); }}""",
    "other functions that share a helper": f"""
        int whole(void) {{ return {WHOLE}; }}
        int unused(void) {{ return whole() + get_global_offset(0); }}
        kernel void other(global int *out) {{
            #define LATER 5
            {AT} = unused();
        }}
        kernel void k(global int *out) {{ {AT} = whole() + LATER; }}""",
    "kernels made by a macro, with local arrays": f"""
        #define REVERSE(name, T) kernel void name(global T *out) {{ \\
            local T t[4]; t[get_local_id(0)] = {WHOLE} + get_local_id(0); \\
            barrier(CLK_LOCAL_MEM_FENCE); {AT} = t[3 - get_local_id(0)]; }}
        REVERSE(other, float)
        REVERSE(k, int)""",
    "parameters from macros and directives": f"""
        #define BUFFER(name) global int *name
        kernel void k(BUFFER(out)
        #ifndef ABSENT
            , BUFFER(in)
        #endif
        ) {{ {AT} = in[3]; }}""",
    "a required group size": f"""
        kernel __attribute__((reqd_work_group_size(4, 1, 1)))
        void k(global int *out) {{ {AT} = {WHOLE}; }}""",
    "text beyond ASCII": f"""\N{BYTE ORDER MARK}// größer 大きい 🙂\r
        int whole(/* ½ */) {{ return {WHOLE}; }}\r
        kernel void k(global int *out /* é */) {{ {AT} = whole(); }}""",
    "the generated names": f"""
        #define yk1_dim 7
        kernel void k(global int *out) {{
            int yk_size0_ = 1, yk_shift0_out = 2, dim = 3;
            {AT} = {WHOLE} + yk_size0_ + yk_shift0_out + yk1_dim + dim;
        }}""",
    "a body opened by a macro": f"""
        #define BEGIN {{
        int whole(void) BEGIN return {WHOLE}; }}
        kernel __attribute__((reqd_work_group_size(4, 1, 1)))
        void k(global int *out, constant int *in) BEGIN {AT} = in[3]; }}""",
    "a const pointer to arrays": f"""
        kernel void k(global int *out, global int (*const in)[2]) {{ {AT} = **in + {WHOLE}; }}""",
    "a helper called by a pasted name": f"""
        #define CALL(T) whole_##T()
        int whole_int(void) {{ return {WHOLE}; }}
        kernel void k(global int *out) {{ {AT} = CALL(int); }}""",
    "an undefined macro named like a work-item function": f"""
        #undef get_group_id
        kernel void k(global int *out) {{ {AT} = get_group_id(0); }}""",
    "a local array beside a const pointer to arrays": f"""
        kernel void k(global int *out, global int (*const in)[2]) {{
            local int t[4]; t[get_local_id(0)] = in[1][1]; {AT} = t[get_local_id(0)];
        }}""",
}
UNSUPPORTED = {
    "a statement expression": f"""
        kernel void k(global int *out) {{ {AT} = ({{ int t = get_group_id(0); t; }}); }}""",
    "a call of a kernel with local memory": f"""
        kernel void first(global int *out) {{ local int t[4]; t[0] = 1; {AT} = t[0]; }}
        kernel void k(global int *out) {{ first(out); }}""",
    "a source that libclang cannot parse": f"""
        kernel void k(global int *out) {{ {AT} = vendor_extension(get_group_id(0)); }}""",
}


def case_of(source, size=36, options=()):
    """A launch of `k`, which takes an output and perhaps an input."""
    count = len(parse(source, options).signatures["k"].parameters)
    arguments = [ints(64), ints(4)][:count]
    return Case(source, (size,), arguments, (4,), (8,), options, name="k")


def assert_slabs_equal_whole(case, device=None, address_bits=64):
    device = device or runtimes()[0]
    source = generate_general(case, address_bits)
    assert source.obstacle is None
    got = run_slabs(device, case, [(source, box) for box in cut_in_thirds(case)], address_bits)
    assert_same(case, got, run_whole(device, case))
    return source


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_one_text_runs_the_slabs_of_any_size(source):
    slab = assert_slabs_equal_whole(case_of(source))
    assert slab == generate_general(case_of(source, size=48))


@pytest.mark.parametrize("source", UNSUPPORTED.values(), ids=UNSUPPORTED)
def test_the_last_resort_is_the_users_text_with_an_obstacle(source):
    slab = generate_general(case_of(source))
    assert (slab.text, slab.entry, slab.extras) == (unit_of(case_of(source)).source, "k", ())
    assert slab.obstacle.reason.startswith("the kernel has")


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_every_work_item_function_describes_the_whole_launch_on_every_runtime(dims):
    source = """
    kernel void describe(global uint *out, uint beyond) {
        out += 20 * (get_global_id(0) + 9 * (get_global_id(1) + 9 * get_global_id(2)));
        for (uint d = 0; d < beyond; d++) {
            *out++ = get_global_size(d);
            *out++ = get_global_offset(d);
            *out++ = get_num_groups(d);
            *out++ = get_group_id(d);
            *out++ = get_local_id(d) + 10 * get_work_dim();
        }
    }"""
    out = np.zeros((9, 9, 9, 20), "u4")
    case = Case(source, (6, 6, 3)[:dims], [out, 3], (2, 2, 1)[:dims], (3, 1, 5)[:dims])
    for device in runtimes():
        assert_slabs_equal_whole(case, device)


def test_a_dimension_out_of_range_gets_the_drivers_answer():
    sizes = "get_global_size(0) + 100 * get_global_size(7) + 1000 * get_num_groups(1)"
    slab = assert_slabs_equal_whole(
        case_of(f"kernel void k(global int *out) {{ {AT} = {sizes}; }}")
    )
    assert slab.extras == (Extra("shift", 0), Extra("size", dim=0))


def test_the_linear_id_counts_from_the_start_of_the_whole_launch():
    source = "kernel void k(global int *out) { out[get_global_linear_id()] = get_global_id(1); }"
    device = next((d for d in runtimes() if "OpenCL C 1." not in d.cl.opencl_c_version), None)
    if device is None:
        pytest.skip("no runtime has OpenCL C 2.0 or later")
    case = Case(source, (5, 4, 3), [ints(60)], None, (1, 2, 3), ("-cl-std=CL3.0",))
    assert_slabs_equal_whole(case, device)


def test_only_the_extras_that_are_needed_are_taken():
    source = """
    kernel void other(global int *a) { *a = get_global_size(0); }
    kernel void k(int n, constant int *a, local int *b, global int *c) { *c = get_group_id(1); }"""
    slab = generate_general(Case(source, (4, 4), [1, ints(1), Scratch(4), ints(1)], (2, 2)))
    assert slab.extras == (Extra("offset", dim=1), Extra("shift", 1), Extra("shift", 3))


def test_included_files_are_compiled_too(tmp_path):
    (tmp_path / "ids.h").write_bytes(
        b"// caf\xe9\n" + f"int whole(void) {{ return {WHOLE}; }}".encode()
    )
    (tmp_path / "plain.h").write_text("#define STEP 3\n")
    (tmp_path / "kernels.h").write_text(
        f'#include "ids.h"\n#include "plain.h"\n'
        f"kernel void k(global int *out) {{ {AT} = whole() + STEP * __LINE__; }}\n"
    )
    source, options = '#include "kernels.h" // all of it\n', ("-I", str(tmp_path))
    slab = assert_slabs_equal_whole(case_of(source, options=options))
    assert slab == generate_general(case_of(source, 48, options))


def test_lines_keep_their_numbers():
    source = f"""kernel void other(global int *out) {{
        {AT} = 1;
    }}
    kernel void k(global int *restrict out, global int *in) {{
        {AT} = {WHOLE} + 10000 * __LINE__;
    }}"""
    assert_slabs_equal_whole(dataclasses.replace(case_of(source), arguments=[ints(64)] * 2))


def test_a_32_bit_device_is_asked_for_nothing_beyond_opencl_c_1_1():
    case = case_of(SOURCES["calls inside macros"], options=("-cl-std=CL1.1",))
    slab = assert_slabs_equal_whole(case, address_bits=32)
    assert not re.search(r"long|static|inline|\.\.\.|\dL", slab.text)


def test_restrict_is_dropped_exactly_when_arguments_overlap():
    unit = parse("""#define ALONE __restrict
    kernel void k(global int *restrict a, global int *ALONE b) { *a = 1; *b = 2; *a += 1; }""")

    def restricted(second):
        launch = Launch((1,), (0,), None, (ArrayArgument(0, 0, 8, (2,)), second))
        text, entry, *_ = KernelCompiler(unit.get_kernel("k"), Target()).generate_general(launch)
        parameters = parse(text).signatures[entry].parameters
        return ["restrict" in parameter.type_name for parameter in parameters[:2]]

    assert restricted(ArrayArgument(0, 4, 8, (2,))) == [False, False]
    assert restricted(ArrayArgument(0, 8, 8, (2,))) == [True, True]
    assert restricted(ArrayArgument(1, 0, 8, (2,))) == [True, True]


def test_one_buffer_can_hold_just_a_slab_of_two_arrays_and_a_third_can_be_null():
    source = """kernel void k(global const int *in, global int *out, global int *unused) {
        size_t i = get_global_id(0);
        if (i == 0) *unused = 1;
        out[i] = 2 * in[i];
    }"""
    slab = generate_general(Case(source, (2000,), [ints(2000), ints(2000), ints(1)]))
    for device in runtimes():
        queue, both = queue_on(device), np.arange(16, dtype="i4")
        buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=both)
        shifts = map(np.int64, (-4 * 1000, -4 * 1000 + 32, 0))
        kernel = cl.Kernel(build(device, slab.text), slab.entry)
        enqueue(queue, kernel, [buffer, buffer, None, *shifts], (8,), None, (1000,))
        cl.enqueue_copy(queue, both, buffer)
        assert both.tolist() == [*range(8), *range(0, 16, 2)]
