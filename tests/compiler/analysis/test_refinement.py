"""Kernels that split only under an exact analysis of loops, masks or dependence distances."""

import pytest

from yokecl.compiler.results import Axis

from .launches import H, W, array, line, picture, rows, slab

TABLES = "constant int DX[5] = {0, 1, 0, -1, 1}; constant int DY[5] = {0, 0, 1, 1, -1};"
PUSH = """for (int q = 0; q < 5; q++)
    dst[q * w * h + (y + DY[q] + h) % h * w + (x + DX[q] + w) % w] = src[y * w + x];"""
BOTH_AXES = (Axis(0, 1), Axis(1, 1))


def analyse_push(body):
    return picture(body, dst=array(1, 5, H, W), before=TABLES)


def test_periodic_push_streaming_writes_one_range_in_each_plane():
    found = analyse_push(PUSH)
    assert found.axes == BOTH_AXES
    starts = [q * H + 100 + dy for q, dy in enumerate([0, 0, 1, 1, -1])]
    expected = sum((rows(start, start + 50) for start in starts), ())
    assert found.touch(slab(100, 150))[1].writes == expected


@pytest.mark.parametrize(
    ("old", "new", "expected_dims"),
    [
        ("q * w * h", "min(q, 3) * w * h", []),
        ("q * w * h", "q * w * (h - 1)", []),
        ("(y + DY[q] + h) % h", "clamp(y + DY[q], 0, h - 1)", [0]),
        ("(y + DY[q] + h) % h", "(y + DY[q] + h) % (h - 1)", [0]),
        ("= src[y * w + x]", "= dst[q * w * h + y * w + x]", []),
    ],
)
def test_a_near_miss_of_push_streaming_loses_its_axis(old, new, expected_dims):
    assert [axis.dim for axis in analyse_push(PUSH.replace(old, new)).axes] == expected_dims


def test_an_increment_under_a_guard_keeps_both_axes():
    body = """int row = 4 * y, i = row * w + x;
        for (int k = 0; k < 4; k++) if (row < h - 1) { dst[i] += src[i]; i += %s; row++; }"""
    assert picture(body % "w", (W, H // 4)).axes == BOTH_AXES
    assert Axis(0, 1) not in picture(body % "w - 1", (W, H // 4)).axes


def test_a_flag_has_the_value_of_the_last_iteration():
    body = """int lane = get_local_id(0); bool is_kept = false;
        for (int margin = %s) is_kept = lane >= margin && lane < 32 - margin;
        if (is_kept) dst[get_group_id(0) * 26 + lane] = x;"""
    assert line(body % "1; margin <= 3; margin++", 320, local=(32,)).axes == (Axis(0, 32),)
    for header in ("1; margin < 3; margin++", "3; margin > 0; margin--"):
        assert not line(body % header, 320, local=(32,)).axes


@pytest.mark.parametrize(("distance", "start", "stop"), [(2, 102, 152), (-120, 0, 30)])
def test_a_reflected_index_reads_only_the_rows_that_it_reaches(distance, start, stop):
    body = f"""int row = y + {distance};
        while (row < 0 || row >= h) row = row < 0 ? -row : 2 * (h - 1) - row;
        dst[y * w + x] = src[row * w + x];"""
    assert picture(body).touch(slab(100, 150))[0].reads == rows(start, stop)


@pytest.mark.parametrize(("mask", "is_independent"), [(0x5, True), (0xA, True), (0x3, False)])
def test_a_mask_selects_the_plane_of_each_row(mask, is_independent):
    body = f"""global int *plane = {mask} >> y % 4 & 1 ? (global int *)src : dst;
        if (y > 0) plane[y * w + x] = plane[(y - 1) * w + x];"""
    assert (Axis(1, 1) in picture(body).axes) == is_independent


def test_a_selected_pointer_touches_only_the_selected_argument():
    found = picture("global int *p = y < 300 ? (global int *)src : dst; p[y * w + x] = x;")
    src, dst, *_ = found.touch(slab(250, 350))
    assert (src.writes, dst.writes) == (rows(250, 300), rows(300, 350))


def test_iterations_after_the_peeled_ones_are_covered():
    body = "int i = x; while (i >= 10) i = i > 500 ? i - 9 : i - 7; dst[x] = src[i];"
    (run,) = line(body).touch((range(900, 1000),))[0].reads
    assert run.start <= 4 * 3 and run.stop >= 4 * 10


@pytest.mark.parametrize(("read", "is_independent"), [("0, lane", True), ("0, lane + 1", False)])
def test_tiles_on_a_diagonal_are_independent_if_they_read_only_borders(read, is_independent):
    macro = "#define AT(r, c) dst[((9 - tile) * 8 + r) * 129 + tile * 8 + c]\n"
    body = f"""int tile = get_group_id(0), lane = get_local_id(0) + 1;
        int sum = AT(lane, 0) + AT({read});
        for (int r = 1; r <= 8; r++) AT(r, lane) = sum;"""
    assert bool(line(body, 80, 129 * 129, local=(8,), before=macro).axes) == is_independent
