"""What splits, what must not, and what the user is told."""

import time

import numpy as np
import pytest

from yokecl.compiler.results import AccessSet, Axis, Merge
from yokecl.errors import ArgumentError

from .launches import H, W, analyse, array, ints, line, picture, rows, slab


@pytest.mark.parametrize(
    ("body", "granule"),
    [
        ("dst[x] += src[x];", 1),
        ("dst[(int)(x * 0.5f)] = x;", 2),
        ("dst[x] -= dst[1000];", 1),
        ("if (x == 0) dst[1500] = 1; dst[x] = 2;", 1),
        ("if (x % 4 == 0) dst[x / 4] = 1;", 4),
        ("if ((x ^ 4) > x) dst[x] = dst[x ^ 4]++;", 8),
        ("if (x > 0 && x % 2) dst[x] = dst[x - 1] + dst[x + 1];", 1),
        ("if (x - 1u < 998) dst[x - 1u] = 1;", 1),
        ("dst[2 * x + (src[x] & 1)] = 1;", 1),
        ("int n = 0; for (int i = 0; i < 9; i++) if (src[i] && n < 2) dst[2 * x + n++] = i;", 1),
        ("int j = src[x]; if (j >= 2 * x && j < 2 * x + 2) dst[j] = 1;", 1),
        ("float whole; dst[x] = fract(1.5f, (global float *)dst + x + 1000);", 1),
        ("do { dst[x] = 1; } while (0);", 1),
        ("int i = 0; do dst[2 * x + i] = 1; while (++i < 2);", 1),
        ("for (int i = 0; i + 1 < 3; i++) dst[2 * x + i] = 1;", 1),
        ("for (int i = 1; i < 3; i *= 2) dst[2 * x + i] = 1;", 1),
        (
            "int m = 0; for (int i = 0; i < 2; i++) if (dst[2 * x + m]) m = i; dst[2 * x + m] = 1;",
            1,
        ),
        ("uint a = x, b = 7;" + "a = (a * 31 + b) % 1009; b ^= a >> 3;" * 60 + "dst[x] = a;", 1),
    ],
)
def test_independent_work_items_split(body, granule):
    found = line(body, length=2000)
    assert (found.axes, found.merges) == ((Axis(0, granule),), {})


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("dst[0] = x;", "`dst` may be written at one place"),
        ("dst[x] = dst[x + 1];", "`dst` is read where"),
        ("dst[x] = ((global char *)dst)[4 * x + 4];", "`dst` is read where"),
        ("dst[999 - x] = ((global char *)dst)[4000 - 4 * x];", "`dst` is read where"),
        ("dst[src[x]] = x;", "depends on data"),
        ("dst[(int)(sqrt((float)x))] = x;", "depends on data"),
        ("dst[(uchar)x] = x;", "may overflow"),
        ("if (src[x]) dst[x * 1073741824 / 1073741824] = x;", "may overflow"),
        ("dst[(x - 500) / 2 + 250] = x;", "one place"),
        ("((global int *)src)[0] = x;", "`src` may be written"),
        ("dst[x] = x; sincos(1.0f, (global float *)dst);", "one place"),
        ("vstore3((int3)(1), 0, dst + 2 * x);", "one place"),
        ("int i = x; int *p = &i; *p = 0; dst[i] = x;", "one place"),
        ("int i = x; for (int j = 0; j < src[x]; j++) i = 0; dst[i] = x;", "depends on data"),
        ("global int *p = dst + x; for (int i = 0; i != 3; i += 2) *p++ = x;", "dst"),
        ("union { int i; char c; } u; u.i = x; u.c = 0; dst[u.i] = x;", "depends on data"),
        ("dst[x] = atomic_inc(dst + 1000);", "atomics that cannot be merged"),
        ("atomic_inc(dst); atomic_max(dst + 1, x);", "atomics that cannot be merged"),
        ("*(global int *)(ulong)(dst + x) = 1;", "cannot be traced"),
        ("if (x) goto end; dst[x] = x; end:;", "`goto`"),
        ("switch (x) { case 0: { break; case 1: dst[0] = x; } }", "`case` label"),
        ('printf("%d", x); dst[x] = x;', "order of its output"),
    ],
)
def test_an_obstacle_names_the_line_and_gives_advice(body, reason):
    found = line(body, length=4000)
    assert found.axes == ()
    assert reason in found.obstacle.reason
    assert (found.obstacle.line, found.obstacle.text) == (3, body)
    assert found.obstacle.advice


def test_a_padded_launch_that_spills_into_the_next_row_is_not_cut():
    body = "if (x < w) dst[y * w + x] = 1; else dst[y * w + x] = 0;"
    assert picture(body, (1008, H - 1)).axes == ()


def test_only_the_independent_dimension_is_offered():
    assert picture("if (x > 0) dst[y * w + x] += dst[y * w + x - 1];").axes == (Axis(1, 1),)


def test_a_dimension_of_one_does_not_hide_the_obstacle():
    assert picture("dst[0] = x;", (W, 1)).obstacle


def test_red_black_and_elimination_read_only_what_no_one_writes():
    red = """if (x > 0 && y > 0 && x < w - 1 && y < h - 1 && (x + y) % 2)
        dst[y * w + x] = dst[y * w + x - 1] + dst[(y + 1) * w + x];"""
    assert Axis(1, 1) in picture(red).axes
    assert (
        len(picture("if (x > 7 && y > 7) dst[y * w + x] -= dst[7 * w + x] * dst[y * w + 7];").axes)
        == 2
    )


def test_groups_are_not_cut():
    body = "local int t[64]; if (get_local_id(0) == 0) dst[get_group_id(0)] = t[0];"
    found = line(body, 640, local=(64,))
    assert found.axes == (Axis(0, 64),)
    assert found.touch((range(64, 192),))[1] == AccessSet(writes=ints(1, 3), sure=True)
    assert line("dst[x / 3] = 1;", 640, local=(8,)).axes == (Axis(0, 24),)


def test_async_copies_are_accesses():
    body = """local int t[64];
        event_t e = async_work_group_copy(dst + get_group_id(0) * %d, t, 64, 0);
        wait_group_events(1, &e);"""
    assert line(body % 64, 640, local=(64,)).touch((range(64, 128),))[1].writes == ints(64, 128)
    assert line(body % 32, 640, local=(64,)).axes == ()


def test_aliases_are_judged_by_address():
    def axes(shift):
        return line("dst[x] = src[x];", dst=array(0, 1000, start=4 * shift)).axes

    assert axes(0) == axes(1000) == (Axis(0, 1),)
    assert axes(1) == axes(999) == ()


def test_unused_commutative_atomics_are_merged_unless_aliased():
    body = "atomic_inc(dst + (src[x] & 15)); atomic_sub(dst, 2);"
    found = line(body)
    assert (found.axes, found.merges) == ((Axis(0, 1),), {1: Merge("add", np.dtype("i4"))})
    assert found.touch((range(5),))[1] == AccessSet(ints(0, 16), ints(0, 16))
    assert line(body, dst=array(0, 1000)).axes == ()
    assert line("atomic_inc(dst + x);").merges == {}


def test_a_proof_holds_for_both_widths_of_size_t():
    body = "dst[get_global_id(0) * 0x1000000 / 0x1000000] = x;"
    assert line(body).axes and not line(body, bits=32).axes
    assert line("dst[get_global_id(0)] = 1;", bits=32).touch((range(5),))[1].sure


def test_an_index_that_may_overflow_may_reach_the_whole_of_a_huge_array():
    n = 70_000
    source = """kernel void k(global char *a, int w) {
        if (a[0]) a[1 + (%s)get_global_id(1) * w + (int)get_global_id(0)] = w; }"""
    found = analyse(source % "int", (n, n), array(0, n * n + 1, item=1), n)
    assert "size_t" in found.obstacle.advice
    assert found.touch((range(n), range(n)))[0].writes[0].stop == n * n + 1
    assert analyse(source % "long", (n, n), array(0, n * n + 1, item=1), n).axes


def test_without_a_proof_an_unwritten_buffer_still_has_no_writes():
    src, dst, *_ = line("again: dst[x] = src[x]; if (dst[0]) goto again;").touch((range(1000),))
    assert (src, dst) == (AccessSet(ints(0, 1000)), AccessSet(ints(0, 1000), ints(0, 1000)))


def test_source_that_only_a_driver_accepts_has_no_proof():
    found = line("dst[x] = vendor_magic(x);")
    assert (found.obstacle.line, found.touch((range(1000),))[1].writes) == (3, ints(0, 1000))


def test_a_certain_access_out_of_bounds_is_refused():
    with pytest.raises(ArgumentError, match=r"reads `src` at line 3.*1001 elements.*1000 elements"):
        line("dst[x] = src[x + 1];")
    with pytest.raises(ArgumentError, match="element -1"):
        line("for (int i = -1; i < 1; i++) dst[x] += src[x + i];")
    with pytest.raises(ArgumentError, match="writes `dst`"):
        line("dst[x] = 1;", 1024, 1000, local=(64,))


@pytest.mark.parametrize(
    "body",
    [
        "if (src[x]) dst[x + 1] = 1;",
        "for (int i = 0; i < 2; i++) { dst[x + i] = 1; if (src[x]) break; }",
        "dst[x] = x < 999 ? src[x + 1] : 0;",
        "dst[x] = x > 0 && src[x - 1];",
    ],
)
def test_a_possible_access_out_of_bounds_is_not(body):
    assert line(body).touch((range(1000),))[1].writes[-1].stop == 4000


def test_rows_supplies_what_inference_cannot():
    body = "dst[dst[y * w] + x] = src[src[y * w]];"
    assert picture(body).axes == ()
    found = picture(body, src=array(0, H, W, halo=2), dst=array(1, H, W, halo=0))
    assert found.axes == (Axis(1, 1),)
    src, dst, *_ = found.touch(slab(10, 20))
    assert (src.reads, dst.writes, dst.sure) == (rows(8, 22), rows(10, 20), False)


def test_broken_promises_are_refused():
    with pytest.raises(ArgumentError, match=r"reads `src` at line 3 outside.*Rows\(halo=1\)"):
        picture("dst[y * w + x] = src[max(y - 2, 0) * w + x];", src=array(0, H, W, halo=1))
    with pytest.raises(ArgumentError, match="reads `dst` at line 3 before writing it"):
        line("dst[x] += 1;", dst=array(1, 1000, fresh=True))
    assert line("dst[x] = 0; dst[x] += 1;", dst=array(1, 1000, fresh=True)).axes


def test_an_id_beyond_the_launch_is_a_warning():
    (warning,) = line("dst[x + y] = 1;").warnings
    assert "get_global_id(1) at line 2" in warning
    assert picture("dst[y * w + x] = 1;").warnings == ()


def test_a_monstrous_kernel_is_given_up_quickly():
    helpers = "".join(f"int f{i + 1}(int x) {{ return f{i}(x) + f{i}(x + 1); }}" for i in range(40))
    start = time.process_time()
    found = line("dst[x] = f40(src[x]);", before="int f0(int x) { return x; }" + helpers)
    assert time.process_time() - start < 3
    assert "too complex" in found.obstacle.reason
    assert found.touch((range(1000),))[0].writes == ()
