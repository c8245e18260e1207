"""A variant gives the bits that the user's kernel gives, with fewer checks."""

import re
from dataclasses import replace

import pytest

from tests.compiler.slabs import create_compiler, generate_general, run_with_variant
from tests.corpus import EVERYDAY
from tests.corpus.case import Case, H, W, ints
from tests.corpus.plain import assert_same, run_whole, runtimes
from yokecl.compiler.frontend.unit import parse

CASES = {case.name: case.unfused() for group in EVERYDAY.values() for case in group}
BLUR = CASES["box_blur"]


def generate_variant(case, address_bits=64, coarsen=False):
    compiler, launch = create_compiler(case, address_bits, is_cpu=not coarsen)
    return compiler.generate_specialized(launch, coarsen=coarsen)


def assert_variant_equals_whole(case, device, coarsen=False):
    found = generate_variant(case, coarsen=coarsen)
    assert found.source.extras == generate_general(case).extras
    assert_same(case, run_with_variant(device, case, found), run_whole(device, case))
    return found


def has_border(case):
    found = generate_variant(case)
    return found is not None and tuple(map(len, found.interior)) != case.size


def restricted(found):
    parameters = parse(found.source.text).signatures[found.source.entry].parameters
    return [parameter.name for parameter in parameters if "restrict" in parameter.type_name]


def test_the_variants_of_the_corpus_give_the_same_bits(simulator):
    # Intel's runtime would not do: given `restrict`, it turns (a + b) * c into a * c + b * c.
    bordered = [case for case in CASES.values() if has_border(case)]
    assert len(bordered) >= 20
    for case in bordered:
        assert_variant_equals_whole(case, simulator)


def test_a_blur_loses_its_clamps_and_loops_inside_its_border():
    for device in runtimes():
        found = assert_variant_equals_whole(BLUR, device)
    assert found.interior == (range(1, W - 1), range(1, H - 1))
    assert "clamp" not in found.source.text
    assert found.source.text.count("#pragma unroll") == 2


def test_restrict_is_added_only_if_no_arguments_overlap():
    assert restricted(generate_variant(BLUR)) == ["in_1", "out_1"]
    in_place = replace(BLUR, arguments=[BLUR.arguments[0], BLUR.arguments[0], *BLUR.arguments[2:]])
    assert restricted(generate_variant(in_place)) == []


def test_restrict_is_not_added_where_work_items_talk_through_memory():
    source = """kernel void pass_on(global int *box, global int *out, int n) {
        int i = get_global_id(0);
        box[i] = i;
        barrier(CLK_GLOBAL_MEM_FENCE);
        out[i] = box[min(i ^ 1, n - 1)] + (i < n - 8 ? 0 : 1);
    }"""
    case = Case(source, (256,), [ints(256), ints(256), 256], (8,))
    assert restricted(assert_variant_equals_whole(case, runtimes()[0])) == []


@pytest.mark.parametrize(
    "declared, number, step, fixed",
    [
        ("int n", 3, "n", True),
        ("int n", 1000, "n - 999", False),
        ("int2 n", (100, -(2**31)), "x / n.x", True),
        ("const long n", -(2**63), "x / n", True),
        ("ulong n", 2**64 - 1, "x / n", True),
        ("uchar n", 200, "x % n / 50", True),
    ],
)
def test_small_integers_and_divisors_become_constants(declared, number, step, fixed):
    source = f"""kernel void shift(global const int *in, global int *out, {declared}) {{
        int x = get_global_id(0);
        out[x] = in[min(x + (int)({step}), 99)];
    }}"""
    case = Case(source, (100,), [ints(100), ints(100), number])
    text = assert_variant_equals_whole(case, runtimes()[0]).source.text
    assert bool(re.search(r" n_\d+ = ", text)) == fixed


def test_the_global_size_becomes_a_constant_where_it_divides():
    assert f"{W}ul" in generate_variant(CASES["life"]).source.text
    assert f"{W}ul" not in generate_variant(CASES["convolve"]).source.text


def test_a_loop_keeps_its_meaning_when_a_counter_ends_it():
    source = """#define HEAD(i) int i = 0; i < 2; i++
    kernel void count(global int *out) {
        int n = get_global_id(0), left = 3;
        if (n & 1) for (; left-- > 0;) { if (left == 1) continue; n += left; } else n = -n;
        for (HEAD(i)) n *= 3;
        #pragma unroll 2
        for (int i = 0; i < 4; i++) n += i;
        out[get_global_id(0)] = 10 * n + left;
    }"""
    assert_variant_equals_whole(Case(source, (64,), [ints(64)]), runtimes()[0])


def test_nested_clamps_are_dropped():
    source = """kernel void shift(global const int *in, global int *out) {
        int x = get_global_id(0), line = __LINE__;
        out[x] = in[min(max(x - 1,
                            0) + 2,
                        (int)get_global_size(0) - 1)] + 1000 * (__LINE__ - line);
    }"""
    case = Case(source, (100,), [ints(100), ints(100)])
    assert "min(" not in assert_variant_equals_whole(case, runtimes()[0]).source.text


def test_a_variant_for_a_32_bit_device_has_no_long():
    assert "long" not in generate_variant(CASES["convolve"], address_bits=32).source.text
    assert (
        "long" not in generate_variant(CASES["convolve"], address_bits=32, coarsen=True).source.text
    )


def test_the_coarse_variants_of_the_corpus_give_the_same_bits(simulator):
    # Oclgrind gets `sharpen_image` wrong as it stands, where a vector is clamped between scalars.
    loose = [replace(case, local=None) for name, case in CASES.items() if name != "sharpen_image"]
    cases = [case for case in loose if generate_variant(case, coarsen=True)]
    assert len(cases) >= 50
    for case in cases:
        assert assert_variant_equals_whole(case, simulator, coarsen=True).lanes > 1


def test_each_turn_of_a_coarse_variant_starts_afresh_and_tells_helpers_its_id(runtime):
    source = """size_t id(int dim) { return get_global_id(dim); }
    kernel void tag(global int *out, int add) {
        out += (id(1) - get_global_offset(1)) * get_global_size(0);
        add += id(0);
        if (id(0) % 5 == 0) return;
        out[id(0) - get_global_offset(0)] += add + 1000 * id(1) + id(2);
    }"""
    case = Case(source, (203, 3), [ints(609), 7], None, (6, 2))
    assert_variant_equals_whole(case, runtime, coarsen=True)


def test_a_later_macro_does_not_change_a_coarse_variant():
    source = "kernel void fill(global int *out, int value) { out[get_global_id(0)] = value; }\n"
    case = Case(source + "#define int float\n", (64,), [ints(64), 7])
    assert_variant_equals_whole(case, runtimes()[0], coarsen=True)
