"""A generated kernel, given parts of its images, sees the whole of them."""

import numpy as np
import pyopencl as cl
import pytest

from tests.compiler.slabs import generate_general
from tests.corpus.case import Case, floats
from tests.corpus.plain import Memory, build, enqueue, run_whole, runtimes, unit_of

SAMPLER = "constant sampler_t s = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;"
HEAD = """kernel void k(read_only image2d_t a, read_only image2d_t b, write_only image2d_t out) {
    int2 p = (int2)(get_global_id(0), get_global_id(1));"""
SOURCES = {
    "in the kernel": f"""{SAMPLER} {HEAD}
        float4 v = read_imagef(a, s, p + 1) + read_imagef(b, s, convert_float2(p) - 0.5f);
        write_imagef(out, p, v + get_image_width(a) + 100 * get_image_dim(out).y);
    }}""",
    "in helpers": f"""{SAMPLER}
    float4 tap(int2 p, read_only image2d_t from) {{
        return read_imagef(from, s, p) * get_image_height(from);
    }}
    float4 both(read_only image2d_t b, read_only image2d_t a, int2 p) {{
        return tap(p - 1, a) + 2 * tap(p + 1, b);
    }}
    void put(write_only image2d_t to, int2 p, float4 v) {{ write_imagef(to, p, v); }}
    {HEAD} put(out, p, both(a, b, p)); }}""",
    "in a macro that serves two images and two kernels": f"""{SAMPLER}
    #define FIRST a
    #define TAP(image, by) read_imagef((image), s, p + (by))
    kernel void other(read_only image2d_t c, global float4 *out, int2 p) {{ *out = TAP(c, 0); }}
    {HEAD} write_imagef(out, p, TAP(FIRST, 1) - 2 * TAP(b, -1)); }}""",
    "by a pasted name, with two types of coordinate": f"""{SAMPLER}
    #define TAP(image, at) read_image##f(image, s, at)
    {HEAD} write_imagef(out, p, TAP(a, p) + TAP(b, convert_float2(p))); }}""",
}


def case_of(source):
    return Case(source, (12, 10), [floats(10, 12), floats(10, 12), floats(10, 12)])


def run_on_parts(device, case, box, parts):
    """The last argument's part after `box` has run. A part is a range of pixels by dimension."""
    slab = generate_general(case)
    assert slab.obstacle is None
    arrays = [
        array[tuple(slice(side.start, side.stop) for side in reversed(part))].copy()
        for array, part in zip(case.arguments, parts, strict=True)
    ]
    memory = Memory(device, unit_of(case).signatures["k"].parameters, arrays)
    extras = [
        parts[extra.position][extra.dim].start
        if extra.kind == "origin"
        else case.arguments[extra.position].shape[-1 - extra.dim]
        for extra in slab.extras
    ]
    kernel = cl.Kernel(build(device, slab.text), slab.entry)
    values = memory.values + list(map(np.int64, extras))
    enqueue(memory.queue, kernel, values, tuple(map(len, box)), None, [side.start for side in box])
    return memory.download()[-1]


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_coordinates_and_sizes_are_those_of_the_whole_image(source):
    case, box = case_of(source), (range(5, 12), range(3, 7))
    parts = [(range(4, 12), range(2, 8)), (range(2, 12), range(1, 9)), box]
    for device in runtimes():
        whole = run_whole(device, case)[-1]
        np.testing.assert_array_equal(run_on_parts(device, case, box, parts), whole[3:7, 5:12])


def test_a_volume_has_a_third_origin_and_extent():
    source = f"""{SAMPLER} kernel void k(read_only image3d_t in, write_only image2d_t out) {{
        int4 p = (int4)(get_global_id(0), get_global_id(1), get_image_depth(in) - 2, 0);
        write_imagef(out, p.xy, read_imagef(in, s, p) + dot(convert_float4(get_image_dim(in)), 1));
    }}"""
    case, box = Case(source, (6, 5), [floats(7, 5, 6), floats(5, 6)]), (range(2, 6), range(1, 4))
    got = run_on_parts(runtimes()[0], case, box, [(*box, range(4, 7)), box])
    np.testing.assert_array_equal(got, run_whole(runtimes()[0], case)[-1][1:4, 2:6])


def test_samplers_stay_variables_and_writes_are_guarded():
    text = generate_general(case_of(SOURCES["in the kernel"])).text
    assert text.count("CLK_FILTER_NEAREST") == text.count("constant sampler_t") == 1
    assert text.index("if (") < text.index("write_imagef")
