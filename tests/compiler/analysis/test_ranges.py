"""The bytes that a slab reads, may write and surely writes."""

import pytest

from yokecl.compiler.results import AccessSet, Axis, Run

from .launches import PIXELS, H, W, analyse, array, ints, line, picture, rows, slab

BLUR = """int sum = 0;
    for (int j = -2; j <= 2; j++) for (int i = -2; i <= 2; i++) sum += src[%s];
    dst[y * w + x] = sum;"""


def test_an_elementwise_slab_has_its_own_rows():
    found = picture("dst[y * w + x] = src[y * w + x];")
    assert found.axes == (Axis(0, 1), Axis(1, 1))
    src, dst, *scalars = found.touch(slab(10, 20))
    assert (src, dst) == (AccessSet(reads=rows(10, 20)), AccessSet(writes=rows(10, 20), sure=True))
    assert scalars == [AccessSet(), AccessSet()]


@pytest.mark.parametrize(
    "index",
    [
        "clamp(y + j, 0, h - 1) * w + clamp(x + i, 0, w - 1)",
        "min(max(y + j, 0), h - 1) * w + x",
        "(y + j < 0 ? 0 : y + j >= h ? h - 1 : y + j) * w + x",
        "(y + j < h ? abs(y + j) : 2 * h - 2 - y - j) * w + x",
    ],
)
def test_a_halo_is_exact(index):
    found = picture(BLUR % index)
    assert found.touch(slab(10, 20))[0].reads == rows(8, 22)
    assert found.touch(slab(0, 20))[0].reads == rows(0, 22)
    assert found.touch(slab(500, H))[0].reads == rows(498, H)


def test_a_halo_that_wraps_round_is_a_second_run():
    found = picture("dst[y * w + x] = src[(y + h - 1) % h * w + (x + 1) % w];")
    assert found.touch(slab(0, 10))[0].reads == rows(0, 9) + rows(H - 1, H)
    assert found.touch(slab(10, 20))[0].reads == rows(9, 19)


def test_columns_and_tiles_are_strided():
    found = picture(BLUR % "clamp(y + j, 0, h - 1) * w + clamp(x + i, 0, w - 1)")
    assert found.touch((range(100, 200), range(H)))[1].writes == (Run(400, 400, 4 * W, H),)
    src, dst, *_ = found.touch((range(100, 200), range(10, 20)))
    assert src.reads == (Run(4 * (8 * W + 98), 4 * 104, 4 * W, 14),)
    assert dst == AccessSet(writes=(Run(4 * (10 * W + 100), 400, 4 * W, 10),), sure=True)


@pytest.mark.parametrize(
    "body",
    [
        "if (x >= w || y >= h) return; dst[y * w + x] = 1;",
        "if (x < w && y < h) { if (src[x]) dst[y * w + x] = 1; else dst[x + w * y] = 2; }",
        "if (x >= w || y >= h) return; if (!x) { dst[y * w + x] = 0; return; } dst[y * w + x] = 1;",
        "if (y < h) for (int i = x; i < w; i += get_global_size(0)) dst[y * w + i] = 1;",
        "if (y < h) for (int i = 3 * x; i < 3 * x + 3; i++) { if (i >= w) break;"
        " dst[y * w + i] = 1; }",
        "int i = 0; if (y < h && x < w / 2) do dst[y * w + 2 * x + i] = 1; while (++i < 2);",
        "if (y < h && x < w / 4) vstore4((int4)(1), y * w / 4 + x, dst);",
        "if (y < h && x < w / 2) { dst[y * w + 2 * x] = 1; dst[y * w + 2 * x + 1] = 2; }",
        "if (y < h && x < w / 4) for (int c = 0; c < 4; c++) dst[y * w + 4 * x + c] = c;",
        "if (y < h && x < w / 2) { global int2 *p = (global int2 *)(dst + y * w) + x;"
        " p->x = p->y = 0; }",
        "int2 p = (int2)(x, y); if (all(p < (int2)(w, h))) dst[mad24(p.y, w, p.x)] = 1;",
        "if (x || y >= h) return; global int *p = dst + y * w; for (int n = w; n--;) *p++ = 0;",
        "if (x || y >= h) return;"
        " for (global int *p = dst + y * w; p != dst + y * w + w; p++) *p = 0;",
        "if (x >= w || y >= h) return; switch (src[x]) { case 1: dst[y * w + x] = 1; break;"
        " case 2: default: dst[y * w + x] = 2; }",
    ],
)
def test_a_padded_launch_surely_writes_its_rows(body):
    found = picture(body, (1008, 608))
    assert found.touch(slab(590, 608, 1008))[1] == AccessSet(writes=rows(590, H), sure=True)
    assert found.touch(slab(H, 608, 1008))[1].writes == ()


@pytest.mark.parametrize(
    "body",
    [
        "if (src[x]) dst[x] = 1;",
        "if (x != 500) dst[x] = 1;",
        "if (x % 2 == 0) dst[x] = 1;",
        "for (int i = 0; i < src[x]; i++) dst[x] = 1;",
        "for (int i = 0; i < 4; i++) { if (src[i]) break; dst[x] = 1; }",
        "for (int i = 0; i < 4; i++) if (src[i]) return; dst[x] = 1;",
        "((global short *)dst)[2 * x] = 1;",
        "src[x] && (dst[x] = 1);",
    ],
)
def test_a_write_that_may_not_happen_is_not_sure(body):
    found = line(body)
    assert found.axes and not found.touch((range(100, 900),))[1].sure


def test_rows_from_division_and_remainder_are_one_index_again():
    found = line("int row = x / w, col = x % w; dst[row * w + col] = src[row];", PIXELS)
    assert found.axes == (Axis(0, 1),)
    src, dst, *_ = found.touch((range(1500, 4001),))
    assert (src.reads, dst) == (ints(1, 5), AccessSet(writes=ints(1500, 4001), sure=True))


def test_a_transposition_in_one_dimension_is_cut_between_rows():
    found = line("dst[x % w * h + x / w] = src[x];", PIXELS)
    assert found.axes == (Axis(0, W),)
    assert found.touch((range(W, 3 * W),))[1] == AccessSet(writes=(Run(4, 8, 4 * H, W),), sure=True)


def test_enlargement_from_either_side():
    gather = picture("dst[y * w + x] = src[y / 4 * (w / 4) + x / 4];")
    assert gather.touch(slab(6, 17))[0].reads == ints(250, 5 * 250)
    body = """for (int j = 0; j < 4; j++) for (int i = 0; i < 4; i++)
        dst[(4 * y + j) * w + 4 * x + i] = 1;"""
    scatter = picture(body, (W // 4, H // 4))
    assert scatter.touch(slab(1, 3, W // 4))[1] == AccessSet(writes=rows(4, 12), sure=True)


def test_planes_flips_and_narrow_regions():
    planes = line("dst[x] = dst[x + 1000] = src[999 - x];", length=2000).touch((range(10, 20),))
    assert (planes[0].reads, planes[1].writes) == (ints(980, 990), ints(10, 20) + ints(1010, 1020))
    narrow = picture("dst[y * w + x + 5] = 1;", (100, H)).touch(slab(2, 4, 100))[1]
    assert narrow == AccessSet(writes=(Run(4 * (2 * W + 5), 400, 4 * W, 2),), sure=True)


def test_a_grid_stride_loop_is_strided_with_a_short_end():
    found = line("for (size_t i = x; i < 350; i += get_global_size(0)) dst[i] = 1;", 100, 350)
    writes = (Run(160, 80, 400, 3), Run(1360, 40))
    assert found.touch((range(40, 60),))[1] == AccessSet(writes=writes, sure=True)


def test_a_gather_reads_what_its_index_type_allows():
    found = line("dst[x] = src[(uchar)dst[x]];")
    assert found.touch((range(1, 2),))[0].reads == ints(0, 256)
    assert line("dst[x] = src[dst[x]];").touch((range(1, 2),))[0].reads == ints(0, 1000)


def test_offsets_from_a_constant_table_bound_the_halo():
    body = "for (int i = 0; i < 3; i++) dst[x] += src[x + 5 + hop[i]];"
    found = line(body, length=2000, before="constant int hop[] = {-2, 0, 3};")
    assert found.touch((range(10, 20),))[0].reads == ints(13, 28)


def test_a_users_offset_moves_the_ids():
    found = line("dst[x] = src[x - get_global_offset(0)];", 100, 1000, offset=(300,))
    src, dst, *_ = found.touch((range(310, 320),))
    assert (src.reads, dst.writes) == (ints(10, 20), ints(310, 320))


def test_helpers_structs_and_swizzles_in_macros():
    before = """typedef struct { global int *base; int2 at; } View;
        void aim(View *v, int2 at) { v->at = at; }
        #define TURNED(p) p.yx
        #define EACH(i, n) for (; i < n;)
        """
    body = """View v; v.base = dst; int2 p = (int2)(y, x); aim(&v, TURNED(p));
        int i = 0; EACH(i, 3) i++;
        v.base[v.at.y * w + v.at.x + i - 3] = 1;"""
    assert picture(body, before=before).touch(slab(1, 2))[1] == AccessSet(
        writes=rows(1, 2), sure=True
    )


@pytest.mark.parametrize(
    ("body", "sure"),
    [("p[i] = (S){1, 2};", True), ("p[i].a = 1; p[i].b = 2;", True), ("p[i].a = 1;", False)],
)
def test_structs_are_sure_if_stored_whole(body, sure):
    source = f"""typedef struct {{ int a; float b; }} S;
        kernel void k(global S *p) {{ int i = get_global_id(0); {body} }}"""
    (touch,) = analyse(source, (100,), array(0, 100, item=8)).touch((range(10, 20),))
    assert (touch.writes[0].start, touch.sure) == (80, sure)


def test_a_struct_that_points_to_itself_keeps_its_size():
    source = """typedef struct node { global struct node *next; long value; } Node;
        kernel void k(global struct node *p) { (p + get_global_id(0))->value = 1; }"""
    (touch,) = analyse(source, (100,), array(0, 100, item=16)).touch((range(10, 11),))
    assert touch.writes == (Run(168, 8),)


def test_members_of_anonymous_structs_have_their_offsets():
    before = "typedef struct { int tag; union { struct { int a, b; }; int2 v; }; } S;"
    body = "S s; s.v = (int2)(0, x); ((global S *)dst)[s.b].b = 1;"
    found = line(body, 10, 40, before=before)
    assert found.touch((range(1, 2),))[1].writes == ints(7, 8)


def test_vectors_of_three_are_packed_by_vload3_alone():
    found = line("vstore3(vload3(x, src), x, dst);", 100, 300)
    assert found.touch((range(1, 3),))[1] == AccessSet(writes=ints(3, 9), sure=True)


def test_a_struct_argument_steers():
    source = """typedef struct { float gain; int shift; } S;
        kernel void k(global int *a, S s) { a[get_global_id(0) + s.shift] = 0; }"""
    value = bytes(4) + (7).to_bytes(4, "little")
    assert analyse(source, (10,), array(0, 20), value).touch((range(10),))[0].writes == ints(7, 17)


def test_a_long_written_out_stencil_is_analysed():
    terms = " + ".join(f"src[x + {i}]" for i in range(400))
    assert line(f"dst[x] = {terms};", length=2000).touch((range(5, 6),))[0].reads == ints(5, 405)
