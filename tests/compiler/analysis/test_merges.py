"""Stores of one constant and atomic sums of floats run in private copies. Near misses do not."""

import numpy as np
import pytest

import yokecl as yk
from tests.corpus.case import Case, floats, ints
from tests.corpus.plain import assert_same, run_whole, runtimes
from tests.corpus.public import run_on, teams_of

from .launches import analyse, array

TEMPLATE = """
typedef union {{ uint u; float f; }} Bits;
#define CAS(p, a, b) atomic_cmpxchg((volatile global uint *)(p), a, b)
float update(volatile global float *p, float v, global float *log) {{
    {body}
    return 0;
}}
kernel void k(global const int *keys, global float *cells, global float *log) {{
    int x = get_global_id(0);
    {call}
}}"""
CALL = "update(cells + keys[x], x % 5, log + x);"
SWAP_LOOP = """Bits a, b;
    do { a.f = *p; b.f = a.f + v; } while (CAS(p, a.u, b.u) != a.u);"""
EXCHANGE_LOOP = "while ((v = atomic_xchg(p, atomic_xchg(p, 0.0f) + v)) != 0.0f);"
FLOAT_SUMS = [
    SWAP_LOOP,
    SWAP_LOOP + " return a.f;",
    SWAP_LOOP.replace("a.f + v", "a.f - 2 * v"),
    f"for (int i = 0; i < 3; i++) {{ {SWAP_LOOP} }}",
    """uint old = as_uint(p[0]), seen;
    while ((seen = CAS(&p[0], old, as_uint(v + as_float(old)))) != old) old = seen;""",
    """float old = *p, sum = old + v;
    while (CAS(p, *(uint *)&old, *(uint *)&sum) != *(uint *)&old) { old = *p; sum = old + v; }""",
    """while (true) {
        const float old = *p;
        float sum = old;
        sum += v;
        if (CAS(p, as_uint(old), as_uint(sum)) == as_uint(old)) break;
    }""",
    EXCHANGE_LOOP,
    """float sum = atomic_xchg(p, 0.0f) + v, rest;
    while ((rest = atomic_xchg(p, sum)) != 0) sum = atomic_xchg(p, 0.0f) + rest;""",
]


def analyse_update(body, call=CALL, cell_count=64):
    source = TEMPLATE.format(body=body, call=call)
    return analyse(source, (500,), array(0, 500), array(1, cell_count), array(2, 500))


def assert_split_equals_whole(body, call=CALL):
    arguments = [ints(500, high=40), ints(64, dtype="f4"), floats(500)]
    arguments[1][-2:] = -0.0, np.nan
    case = Case(TEMPLATE.format(body=body, call=call), (500,), arguments)
    device = next(device for device in runtimes() if not device.simulated)
    expected = run_whole(device, case)
    for team in teams_of(device).values():
        report, actual = run_on(team, case)
        assert report.split
        assert_same(case, actual, expected)


@pytest.mark.parametrize("body", FLOAT_SUMS)
def test_a_float_sum_is_merged(body):
    assert analyse_update(body).merges == {1: yk.Merge("add", np.dtype("f4"))}
    assert_split_equals_whole(body)


def test_a_native_float_sum_is_merged_unless_its_result_is_used():
    source = """kernel void k(global atomic_float *sum, global float *out) {
        %s atomic_fetch_add(sum, 1.5f); }"""
    arguments = (500,), array(0, 1), array(1, 500)
    macros = {"cl_ext_float_atomics": 1, "__opencl_c_ext_fp32_global_atomic_add": 1}
    device = {"options": ("-cl-std=CL3.0",), "macros": macros}
    found = analyse(source % "", *arguments, **device)
    assert found.axes and found.merges == {0: yk.Merge("add", np.dtype("f4"))}
    assert not analyse(source % "out[get_global_id(0)] =", *arguments, **device).axes


@pytest.mark.parametrize(
    "body",
    [
        SWAP_LOOP.replace("a.f + v", "a.f * v"),
        SWAP_LOOP.replace("a.f + v", "v - a.f"),
        SWAP_LOOP.replace("a.f + v", "a.f + a.f"),
        SWAP_LOOP.replace("a.f + v", "a.f + (v - a.f) / 2"),
        SWAP_LOOP.replace("a.f + v", "*p + v"),
        SWAP_LOOP.replace("a.f + v", "a.f + p[1]"),
        SWAP_LOOP.replace("a.f + v", "a.u + v"),
        SWAP_LOOP.replace("a.f + v", "(int)a.f + v"),
        SWAP_LOOP.replace("b.f = a.f + v", "b.u = a.f + v"),
        SWAP_LOOP.replace("a.f = *p", "a.f = p[1]"),
        SWAP_LOOP.replace("a.f = *p", "a.u = *p"),
        SWAP_LOOP.replace("a.f = *p;", "a.f = *p; if (a.f > 9) break;"),
        SWAP_LOOP.replace("a.f = *p;", "a.f = *p; *log = a.f;"),
        SWAP_LOOP.replace("a.f = *p;", "a.f = *p; v += 1;"),
        SWAP_LOOP.replace("!= a.u", "== a.u"),
        SWAP_LOOP.replace("!= a.u", "!= b.u"),
        SWAP_LOOP.replace("!= a.u", "!= a.u && v > 1"),
        SWAP_LOOP.replace("CAS(p, a.u, b.u) != a.u", "as_float(CAS(p, a.u, b.u)) != a.f"),
        SWAP_LOOP.replace("Bits a, b;", "Bits a, b; Bits *q = &a;") + " *log = q->f;",
        SWAP_LOOP.replace("Bits a, b;", "Bits a, b; float first = *p;") + " *log = first;",
        SWAP_LOOP + " *log = a.f;",
        SWAP_LOOP + " *log = *p;",
        SWAP_LOOP + " atomic_inc((global int *)p);",
        SWAP_LOOP + " return *log = b.f;",
        """Bits a, b; b.f = v;
        for (int i = 0; i < 2; i++) {
            float last = b.f;
            do { a.f = *p; b.f = a.f + last; } while (CAS(p, a.u, b.u) != a.u);
        }""",
        EXCHANGE_LOOP.replace("p, 0.0f", "p, 1.0f"),
        EXCHANGE_LOOP.replace("+ v", "* v"),
        EXCHANGE_LOOP.replace("+ v", "- v"),
        EXCHANGE_LOOP.replace("!= 0.0f", "> 0.0f"),
        EXCHANGE_LOOP.replace("(p, 0.0f", "(p + 1, 0.0f"),
        "while (atomic_xchg(p, atomic_xchg(p, 0.0f) + v) != 0.0f);",
        "atomic_xchg(p, atomic_xchg(p, 0.0f) + v);",
    ],
)
def test_a_near_miss_of_a_float_sum_is_not_split(body):
    found = analyse_update(body)
    assert not found.axes
    assert "parse" not in found.obstacle.reason


def test_a_float_sum_whose_old_value_is_used_is_not_split():
    assert not analyse_update(SWAP_LOOP + " return a.f;", f"log[x] = {CALL}").axes


@pytest.mark.parametrize(
    ("body", "operation"),
    [
        ("if (v > 3) *p = 1;", "store"),
        ("*p = 0.0f; p[1] = 0;", "clear"),
        ("((global char *)p)[1] = -1;", "store"),
        ("*p = -2.5f; *log = 7;", "store"),
    ],
)
def test_stores_of_one_constant_are_merged(body, operation):
    merges = analyse_update(body).merges
    assert {position: merge.operation for position, merge in merges.items()} == {1: operation}
    assert_split_equals_whole(body)


@pytest.mark.parametrize(
    "body",
    [
        "*p = v;",
        "*p = v > 1 ? 1 : 2;",
        "if (v > 1) *p = 1; else *p = 2;",
        "if (v > 1) *p = 0.0f; else *p = -0.0f;",
        "*p = v > 1 ? 0.0f : -1 * 0.0f;",
        "*p = 1; *log = p[1];",
        "*p += 1;",
        "*(global int *)p = 1; ((global char *)p)[4] = 1;",
        "*(global short *)((global char *)p + (int)v) = 258;",
        "((global float2 *)p)->x = 1;",
        "for (int i = 0; i < 2; i++) p[i] = i;",
    ],
)
def test_other_conflicting_stores_are_not_split(body):
    assert not analyse_update(body).axes


def test_a_large_array_is_not_copied_for_every_queue():
    assert not analyse_update("*p = 1;", cell_count=1 << 28).axes


def test_dask_merges_stores_and_float_sums():
    dask_array = pytest.importorskip("dask.array")
    from yokecl.dask import OUT, launch

    keys = ints(500, high=90)
    sums = np.bincount(keys, minlength=100).astype("f4")
    for body, expected in [(SWAP_LOOP, sums), ("*p = -2.5f;", np.where(sums, -2.5, 0))]:
        source = TEMPLATE.format(body=body, call="update(cells + keys[x], 1, log);")
        arguments = dask_array.from_array(keys, chunks=100), OUT, np.zeros(1, "f4")
        result = launch(yk.Program(source).k, 500, *arguments, out=(100, "f4"))
        np.testing.assert_array_equal(result.compute(scheduler="synchronous"), expected)
