"""Interchange, unroll-and-jam and packing keep each work-item's bits."""

from dataclasses import replace

import numpy as np
import pytest

import yokecl as yk
from tests.compiler.slabs import run_with_variant
from tests.compiler.test_vectorize import vectorize
from tests.corpus.case import Case, floats, ints
from tests.corpus.plain import assert_same, run_whole

WIDTH, HEIGHT, DEPTH = 119, 45, 40
BODIES = {
    "product": ("packed", "for (int k = 0; k < n; k++) r += a[y * n + k] * b[k * w + x];"),
    "rows by rows": ("packed", "for (int k = 0; k < n; k++) r += a[y * n + k] * b[x * n + k];"),
    "in memory": (
        "packed",
        "for (int k = 0; k < n; k++) *p += a[y * n + k] * b[k * w + x]; r = *p;",
    ),
    "clamped": (
        "packed",
        "for (int k = 0; k < n; k++) r += a[max(y - 1, 0) + k] * b[k + min(x + 2, w - 1)];",
    ),
    "a test of the row": (
        "packed",
        "for (int k = 0; k < n; k++) { float v = b[k + x]; if (a[y + k] > 0.5f) r += v; }",
    ),
    "a private array": (
        "none",
        "float t[2] = {0}; for (int k = 0; k < n; k++) t[k & 1] += b[k + x] * y; r = t[0] - t[1];",
    ),
    "a count for each row": ("none", "for (int k = 0; k < y; k++) r += b[k + x];"),
    "a row that leaves": (
        "none",
        "for (int k = 0; k < n; k++) { if (a[y + k] > 0.9f) break; r += b[k + x]; }",
    ),
    "a row that returns": (
        "none",
        "if (a[y] > 0.5f) return; for (int k = 0; k < n; k++) r += b[k + x];",
    ),
    "a window": ("none", "for (int k = 0; k < n; k++) r += a[y * w + x + k];"),
}


def create_case(body, count=DEPTH):
    source = f"""kernel void k(global const float *a, global const float *b, global float *out,
                               int w, int n) {{
        int x = get_global_id(0), y = get_global_id(1);
        global float *p = out + y * w + x;
        float r = 0;
        {body}
        *p = r;
    }}"""
    arguments = [floats(10_000), floats(10_000), floats(HEIGHT, WIDTH), WIDTH, count]
    return Case(source, (WIDTH, HEIGHT), arguments).unfused()


def run_in_order(device, case):
    """Plain PyOpenCL, with the pragma without which Intel's runtime reorders the sums."""
    source = case.source.replace("for (", '_Pragma("clang loop vectorize(disable)") for (')
    return run_whole(device, replace(case, source=source))


@pytest.fixture
def cpu_runtime(runtime):
    return runtime if runtime.kind == "cpu" else pytest.skip("only CPUs get loop nests")


@pytest.mark.parametrize(("reuse", "body"), BODIES.values(), ids=BODIES)
def test_rows_that_share_a_loop_give_the_bits_of_the_source(reuse, body, cpu_runtime):
    case = create_case(body)
    variant, expected = vectorize(case), run_in_order(cpu_runtime, case)
    assert variant.schedule.reuse == reuse
    for is_idempotent in {False, "*p" not in body}:
        actual = run_with_variant(cpu_runtime, case, variant, is_idempotent=is_idempotent)
        assert_same(case, actual, expected)


def test_a_loop_that_is_longer_than_the_panel_runs_unpacked(cpu_runtime):
    case = create_case("for (int k = 0; k < n; k++) r += a[y + k] * b[k + x];", count=9000)
    variant = vectorize(case)
    assert variant.schedule.reuse == "packed"
    assert_same(case, run_with_variant(cpu_runtime, case, variant), run_in_order(cpu_runtime, case))


def test_a_product_with_rows_along_x_is_vectorized_along_y(cpu_runtime):
    source = """kernel void product(global const int *a, global const int *b, global int *c,
                                    int n) {
        int row = get_global_id(0), column = get_global_id(1), sum = 0;
        for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
        c[row * n + column] = sum;
    }"""
    case = Case(source, (70, 70), [ints(70, 70), ints(70, 70), ints(70, 70), 70])
    variant = vectorize(case)
    assert variant.schedule[:2] == ((1, 0), "packed")
    a, b, c, _ = run_with_variant(cpu_runtime, case, variant)
    assert np.array_equal(c, a @ b)


def test_large_launches_are_right_from_the_first_call_on_any_team(team):
    program = yk.Program(
        """kernel void permute(global const short *in, global short *out, int w, int h, int d) {
            int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
            out[(x * h + y) * d + z] = in[(z * h + y) * w + x];
        }
        kernel void multiply(global const int *a, global const int *b, global int *c, int n) {
            int x = get_global_id(0), y = get_global_id(1);
            for (int k = 0; k < n; k++) c[y * 701 + x] += a[y * n + k] * b[k * 701 + x];
        }""",
        devices=team,
    )
    volume, permuted = ints(83, 37, 101, dtype="i2"), np.zeros((101, 37, 83), "i2")
    program.permute((101, 37, 83), volume, permuted, 101, 37, 83)
    assert np.array_equal(permuted, volume.T)
    a, b, c = ints(403, 50), ints(50, 701), np.ones((403, 701), "i4")
    program.multiply((701, 403), a, b, c, 50)
    assert np.array_equal(c, 1 + a @ b)
