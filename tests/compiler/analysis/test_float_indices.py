"""Indices computed in floating point: their ranges are tight, and cover what a device reads."""

import random

import numpy as np
import pytest

from tests.corpus.case import Case
from tests.corpus.plain import footprint_of, run_whole, runtimes
from yokecl.compiler.frontend.unit import parse

from .launches import analyse, array, line

BASE = 1 << 26
"""Added to every index, so that a negative one is inside the array."""


def get_read_range(touch):
    return range(touch.reads[0].start // 4, touch.reads[-1].stop // 4)


@pytest.mark.parametrize(
    "index",
    [
        "(int)(x * ratio)",
        "(uint)(x * ratio + 0.5f)",
        "convert_int_sat_rte(x / (1 / ratio))",
        "(int)ceil(clamp(fma(x + 0.5f, ratio, -0.5f), 0.0f, 999.0f))",
        "(int)((float)x * 7 / 10)",
        "convert_int2(floor((float2)(1, x) * ratio)).y",
        "(long)(x * (double)ratio)",
    ],
)
def test_a_scaled_index_reads_a_scaled_range(index):
    source = f"""kernel void k(global int *src, global int *dst, float ratio) {{
        int x = get_global_id(0); dst[x] = src[{index}]; }}"""
    found = analyse(source, (1000,), array(0, 1000), array(1, 1000), float(np.float32(0.7)))
    reads = get_read_range(found.touch((range(500, 600),))[0])
    assert 347 <= reads.start <= 350 and 420 <= reads.stop <= 424


@pytest.mark.parametrize(
    "index",
    ["(int)(x * 1.0000001f * 0.9999999f)", "(int)(x + 16777216.0f) - 16777216", "(int)(x / 3.0f)"],
)
def test_an_index_that_may_round_either_way_is_not_proved_independent(index):
    assert not line(f"dst[{index}] = x;", length=2000).axes


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a[i] = a[(int)(i * s)] * t;", {1}),
        ("float u = i * s; u += t; a[i] = a[convert_int(floor(u))];", {1, 2}),
        ("a[i] = a[(int)(a[i] * s)];", set()),
        ("a[i] = a[(int)(i * cos(s))];", set()),
        ("if (i * s < t) a[i] = (int)(i * s);", set()),
    ],
)
def test_only_a_float_that_can_tighten_a_range_is_part_of_the_plan(body, expected):
    head = "kernel void k(global float *a, float s, float t) { int i = get_global_id(0);"
    assert parse(f"{head} {body} }}").signatures["k"].index_parameters == expected


def generate_expression(generator, depth):
    def generate_constant():
        number = generator.choice([0.1, 0.25, 1 / 3, 0.5, 0.7, 1, 1.5, 3, 7, 49, 1000.1, 65536])
        return f"({generator.choice([1, 1, -1]) * number:#.9g}f)"

    if not depth:
        return generator.choice(["(float)x", "(float)(x - 20)", "(float)(1001 * x)"])
    inner, number = generate_expression(generator, depth - 1), generate_constant()
    return generator.choice(
        [
            *(f"({inner} {operator} {number})" for operator in "+-**//"),
            f"({inner} - {generate_expression(generator, depth - 1)})",
            f"({inner} / ({number} + {generate_constant()} * 0.99f))",
            f"{generator.choice(['floor', 'ceil', 'trunc', 'round', 'rint', '-'])}({inner})",
            f"{generator.choice(['fmin', 'max'])}({inner}, {number})",
            f"fma({inner}, {number}, {generate_constant()})",
        ]
    )


@pytest.mark.parametrize("options", [(), ("-cl-fast-relaxed-math",)])
def test_random_expressions_stay_in_their_ranges_on_a_device(options):
    generator, item_count = random.Random(len(options)), 50
    indices = [
        f"convert_int{generator.choice(['', '', '_rte', '_rtn', '_rtp'])}"
        f"({generate_expression(generator, generator.randint(1, 4))})"
        for _ in range(150)
    ]
    stores = "".join(f"out[{n * item_count} + x] = {index};\n" for n, index in enumerate(indices))
    source = f"kernel void k(global int *out) {{ int x = get_global_id(0);\n{stores}}}"
    values = np.zeros((len(indices), item_count), "i4")
    case = Case(source, (item_count,), [values], options=options)
    assert footprint_of(case).axes
    device = next(device for device in runtimes() if not device.simulated)
    tight_count = 0
    for index, row in zip(indices, run_whole(device, case)[0].tolist(), strict=True):
        if max(map(abs, row)) >= BASE:
            continue
        found = line(f"dst[x] = src[{BASE}L + {index}];", item_count, src=array(0, 2 * BASE))
        for x, value in enumerate(row):
            reads = get_read_range(found.touch((range(x, x + 1),))[0])
            assert BASE + value in reads, f"{index} at x = {x}"
        tight_count += len(reads) < BASE
    assert tight_count > len(indices) // 2
