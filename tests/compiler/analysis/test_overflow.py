"""An index that certainly overflows is refused. Wrap-around by design is accepted."""

import numpy as np
import pytest

import yokecl as yk

from .launches import analyse, array

INT_SIDE, UINT_SIDE = 47_000, 70_000
"""The squares exceed 2**31 and 2**32."""
TEMPLATE = """kernel void k(global uchar *src, global uchar *dst, {type} w, {type} h, long n) {{
    {type} x = get_global_id(0), y = get_global_id(1);
    {body}
}}"""


def analyse_square(body, index_type, side, size=None, length=None):
    """Analyses `body`, which is on line 3, for `side` x `side` work-items and elements."""
    length = length or side * side
    arrays = array(0, length, item=1), array(1, length, item=1)
    source = TEMPLATE.format(type=index_type, body=body)
    return analyse(source, size or (side, side), *arrays, side, side, length)


@pytest.mark.parametrize(("index_type", "side"), [("int", INT_SIDE), ("uint", UINT_SIDE)])
@pytest.mark.parametrize(
    ("body", "access"),
    [
        ("dst[y * w + x] = x;", "writes `dst`"),
        ("if (x < w && y < h) dst[y * w + x] = x;", "writes `dst`"),
        ("dst[(size_t)y * w + x] = src[x * h + y];", "reads `src`"),
        ("size_t i = y * w + x; dst[i] = x;", "writes `dst`"),
        ("global uchar *row = dst + y * w; row[x] = x;", "writes `dst`"),
        ("dst[mad24(y, w, x)] = x;", "writes `dst`"),
        ("dst[(size_t)mul24(y, w) + x] = x;", "writes `dst`"),
        ("dst[(size_t)y * w + x] = src[max(y, h / 2) * w + min(x + 1, w - 1)];", "reads `src`"),
        ("if (x == 0) for (int i = 0; i < w; i++) dst[y * w + i] = i;", "writes `dst`"),
        ("if (y == 0) dst[(h - 1) * w + x] = x;", "writes `dst`"),
        ("if (x % 4 == 0) vstore4((uchar4)x, 0, dst + (y * w + x));", "writes `dst`"),
    ],
)
def test_a_32_bit_index_into_a_larger_array_is_refused(body, access, index_type, side):
    with pytest.raises(yk.ArgumentError, match=rf"{access} at line 3 .*overflows.*`size_t`"):
        analyse_square(body, index_type, side)
    if "24" not in body:
        assert analyse_square(body, "long", side).axes


@pytest.mark.parametrize(("index_type", "side"), [("int", INT_SIDE), ("uint", UINT_SIDE)])
@pytest.mark.parametrize(
    "body",
    [
        "dst[x] = 1;",
        "if (x < n) dst[x] = 1;",
        "if (x < (ulong)n) dst[x] = 1;",
        "dst[(size_t)(x / w) * w + x % w] = 1;",
    ],
)
def test_a_narrowed_id_is_refused(body, index_type, side):
    with pytest.raises(yk.ArgumentError, match=r"line 3 .*overflows"):
        analyse_square(body, index_type, side, size=(side * side, 1))


@pytest.mark.parametrize(
    "body",
    [
        "dst[x] = src[x * 44100 / 48000];",
        "dst[x] = src[x * 65536 >> 16];",
        "dst[(short)x] = x;",
        "dst[x] = src[mul24(x, 44100) / 48000];",
        "dst[x] = src[(x * 44100 + (src[0] & 1)) / 48000];",
    ],
)
def test_an_overflow_that_leaves_a_small_array_is_refused(body):
    with pytest.raises(yk.ArgumentError, match=r"line 3 .*overflows.*out of bounds"):
        analyse_square(body, "int", 1000, size=(100_000, 1), length=100_000)


@pytest.mark.parametrize("length", [1 << 16, UINT_SIDE * UINT_SIDE])
@pytest.mark.parametrize(
    "index",
    [
        "(x * 1103515245 + 12345) & 0xffff",
        "(x * 2654435761u) >> 16",
        "(x * 2654435761u) % n",
        "(w * 2654435761u + x) % n",
        "(x * 73856093u ^ y * 19349663u) % n",
        "(ulong)(x * 2654435761u) * 65536 >> 32",
        "x * 2654435761u / 65536",
        "(ushort)(y * w + x)",
        "abs(x * 1103515245 % 1000)",
        "((uint)x << 24) >> 24",
        "(uint)(x - 1) < 100 ? n - x : 0",
        "w * 2654435761u > 0xfffffff0u ? n - 1 : 0",
        "(x * 65536 + 7) - x * 65536",
        "y < 1 && x < 9 ? y * w + x : 0",
    ],
)
def test_intentional_or_unreachable_wrap_around_is_accepted(index, length):
    body = f"if (src[{index}]) atomic_inc((global int *)dst);"
    assert analyse_square(body, "int", UINT_SIDE, length=length).axes


def test_the_largest_launch_that_fits_is_accepted():
    assert analyse_square("dst[x] = x;", "int", 1 << 16, size=(1 << 31, 1)).axes
    assert analyse_square("dst[y * w + x] = x;", "uint", 1 << 16).axes


def test_a_call_is_refused_before_it_writes(tmp_path):
    source = TEMPLATE.format(type="int", body="dst[y * w + x] = 1;")
    path = tmp_path / "sparse.raw"
    output = np.memmap(path, "u1", "w+", shape=(INT_SIDE, INT_SIDE))
    with pytest.raises(yk.ArgumentError, match=r"`k` writes `dst` at line 3 .*`size_t`"):
        yk.Program(source).k(output.shape, np.zeros(1, "u1"), output, INT_SIDE, INT_SIDE, 0)
    assert not output[0].any()
    path.unlink()
