"""The pixels that a slab needs."""

import pytest

from yokecl.compiler.results import Axis, Run, Sampling

from .launches import H, W, analyse, array, slab


def filtered(coordinate, sampler=None, target="p", size=(W, H), block=1):
    source = f"""kernel void k(read_only image2d_t a, write_only image2d_t b, sampler_t s) {{
        const sampler_t plain = CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
        int2 p = (int2)(get_global_id(0), get_global_id(1));
        if (p.x >= get_image_width(b) || p.y >= get_image_dim(b).y) return;
        write_imagef(b, {target}, read_imagef(a, {"s" if sampler else "plain"}, {coordinate}));
    }}"""
    return analyse(source, size, array(0, H, W), array(block, H, W), sampler or Sampling())


@pytest.mark.parametrize(
    ("coordinate", "sampler", "expected"),
    [
        ("p", None, range(10, 20)),
        ("p + (int2)(0, -3)", None, range(7, 17)),
        ("p - 50", None, range(1)),
        ("p / 2", Sampling(), range(5, 10)),
        ("convert_float2(p) + 0.5f", Sampling(), range(10, 20)),
        ("(float2)(p.x, p.y + 0.5f)", Sampling(filter="linear"), range(9, 21)),
        ("convert_float2(p) * 0.3f", Sampling(), range(H)),
        ("convert_float2(p)", Sampling(normalized=True, addressing="repeat"), range(H)),
    ],
)
def test_the_rows_that_a_read_needs(coordinate, sampler, expected):
    assert filtered(coordinate, sampler).touch(slab(10, 20))[0].pixels[1] == expected


def test_a_written_image_is_cut_into_boxes():
    found = filtered("p + 1", size=(1008, 608))
    assert found.axes == (Axis(0, 1), Axis(1, 1))
    a, b, _ = found.touch((range(900, 1008), range(10, 20)))
    assert a.pixels == (range(901, W), range(11, 21))
    assert b.pixels == (range(900, W), range(10, 20))
    assert (b.writes, b.sure) == ((Run(4 * (10 * W + 900), 400, 4 * W, 10),), True)


def test_shared_pixels_or_memory_prevent_a_cut():
    assert filtered("p", target="(int2)(p.x, 0)").axes == (Axis(0, 1),)
    assert filtered("p", block=0).axes == ()
