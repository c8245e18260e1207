"""Halide pipelines with manual schedules for the host CPU, compiled once for the job's arrays.

Halide indexes with x first, the reverse of NumPy.
"""

import functools
import os

import halide as hl

from benchmarks.timing import Call
from benchmarks.workloads import Job

_x, _y, _x_inner, _y_inner = (hl.Var(name) for name in ("x", "y", "x_inner", "y_inner"))
_LANE_COUNT = 16
_STRIP_ROWS = 32
_MAX_TASK_ITEMS = 1 << 16


def _schedule_vector(result: hl.Func, length: int, lane_count: int = _LANE_COUNT) -> None:
    result.split(_x, _x, _x_inner, min(length, _MAX_TASK_ITEMS)).vectorize(_x_inner, lane_count)
    if length > _MAX_TASK_ITEMS:
        result.parallel(_x)


def _schedule_strips(result: hl.Func) -> None:
    result.split(_y, _y, _y_inner, _STRIP_ROWS).parallel(_y).vectorize(_x, _LANE_COUNT)


def _define_elementwise(result: hl.Func, source: hl.Buffer) -> None:
    result[_x] = source[_x] * 2 + 1
    _schedule_vector(result, source.width())


def _define_gather(result: hl.Func, indices: hl.Buffer, table: hl.Buffer) -> None:
    result[_x] = table[hl.unsafe_promise_clamped(indices[_x], 0, table.width() - 1)]
    _schedule_vector(result, indices.width())


def _define_grey(result: hl.Func, rgb: hl.Buffer) -> None:
    red, green, blue = (hl.u16(rgb[channel, _x]) for channel in range(3))
    result[_x] = hl.u8((red * 77 + green * 150 + blue * 29 + 128) >> 8)
    _schedule_vector(result, rgb.height(), 32)


def _define_blur3(result: hl.Func, source: hl.Buffer) -> None:
    padded = hl.BoundaryConditions.repeat_edge(source)
    window = [padded[_x + dx, _y + dy] for dy in (-1, 0, 1) for dx in (-1, 0, 1)]
    result[_x, _y] = sum(window[1:], window[0]) * hl.f32(1 / 9)
    _schedule_strips(result)


def _define_blur9(result: hl.Func, source: hl.Buffer) -> None:
    padded, row_sums = hl.BoundaryConditions.constant_exterior(source, 0), hl.Func("row_sums")
    offsets = (-4, -3, -2, -1, 1, 2, 3, 4)
    row_sums[_x, _y] = sum((padded[_x + dx, _y] for dx in offsets), padded[_x, _y])
    total = sum((row_sums[_x, _y + dy] for dy in offsets), row_sums[_x, _y])
    result[_x, _y] = total * hl.f32(1 / 81)
    _schedule_strips(result)
    row_sums.store_at(result, _y).compute_at(result, _y_inner).vectorize(_x, _LANE_COUNT)


def _get_median(a: hl.Expr, b: hl.Expr, c: hl.Expr) -> hl.Expr:
    return hl.max(hl.min(a, b), hl.min(hl.max(a, b), c))


def _define_median3(result: hl.Func, source: hl.Buffer) -> None:
    padded, sorted_column = hl.BoundaryConditions.repeat_edge(source), hl.Func("sorted_column")
    column = [padded[_x, _y + dy] for dy in (-1, 0, 1)]
    sorted_column[_x, _y] = (hl.min(*column), _get_median(*column), hl.max(*column))
    low, middle, high = (
        [hl.Expr(sorted_column[_x + dx, _y][rank]) for dx in (-1, 0, 1)] for rank in range(3)
    )
    result[_x, _y] = _get_median(hl.max(*low), _get_median(*middle), hl.min(*high))
    _schedule_strips(result)
    sorted_column.compute_at(result, _y_inner).vectorize(_x, _LANE_COUNT)


def _define_enlarge(result: hl.Func, source: hl.Buffer) -> None:
    result[_x, _y] = source[_x / 4, _y / 4]
    result.bound(_x, 0, 4 * source.width())
    _schedule_strips(result)


def _define_transpose(result: hl.Func, source: hl.Buffer, is_flipped: bool = False) -> None:
    """8 x 8 blocks are transposed in registers, within tiles of 64 x 64."""
    loaded, transposed = hl.Func("loaded"), hl.Func("transposed")
    loaded[_x, _y] = source[_x, source.height() - 1 - _y if is_flipped else _y]
    transposed[_x, _y] = loaded[_y, _x]
    result[_x, _y] = transposed[_x, _y]
    lane, block_row = hl.Var("lane"), hl.Var("block_row")
    result.tile(_x, _y, _x_inner, _y_inner, 64, 64).tile(_x_inner, _y_inner, lane, block_row, 8, 8)
    result.vectorize(lane).unroll(block_row).parallel(_y)
    loaded.compute_at(result, _x).vectorize(_x, 8)
    transposed.compute_at(result, _x_inner).vectorize(_y).unroll(_x)


def _define_matmul(result: hl.Func, a: hl.Buffer, b: hl.Buffer) -> None:
    """A packed panel of `b`, and four rows of two vectors accumulated in registers."""
    panel, total = hl.Func("panel"), hl.Func("total")
    k = hl.RDom([(0, a.width())])
    panel[_x, _y] = b[_x, _y]
    total[_x, _y] = hl.f32(0)
    total[_x, _y] += a[k.x, _y] * panel[_x, k.x]
    result[_x, _y] = total[_x, _y]
    lane_count = hl.get_jit_target_from_environment().natural_vector_size(hl.Float(32))
    result.tile(_x, _y, _x_inner, _y_inner, 2 * lane_count, 4).reorder(_x_inner, _y_inner, _y, _x)
    result.vectorize(_x_inner).unroll(_y_inner).parallel(_x)
    panel.compute_at(result, _x).vectorize(_x)
    total.compute_at(result, _y).vectorize(_x).unroll(_y)
    total.update().reorder(_x, _y, k.x).vectorize(_x).unroll(_y)


def _define_histogram(result: hl.Func, values: hl.Buffer, bin_count: int) -> None:
    part_count = 1 << (len(os.sched_getaffinity(0)).bit_length() - 1)
    part_length = values.width() // part_count
    private_bins, index = hl.Func("private_bins"), hl.RDom([(0, part_length)])
    value = hl.i32(values[_y * part_length + index.x])
    private_bins[_x, _y] = 0
    private_bins[hl.unsafe_promise_clamped(value, 0, bin_count - 1), _y] += 1
    result[_x] = hl.sum(private_bins[_x, hl.RDom([(0, part_count)]).x])
    result.vectorize(_x, _LANE_COUNT)
    private_bins.compute_root().vectorize(_x, _LANE_COUNT).update().parallel(_y)


def create_call(job: Job, runtime: None) -> Call | None:
    """The image, matrix and table workloads."""
    define = {
        "elementwise": _define_elementwise,
        "gather": _define_gather,
        "grey": _define_grey,
        "blur3": _define_blur3,
        "image_blur3": _define_blur3,
        "blur9": _define_blur9,
        "median3": _define_median3,
        "enlarge": _define_enlarge,
        "transpose": _define_transpose,
        "rotate90": functools.partial(_define_transpose, is_flipped=True),
        "matmul": _define_matmul,
        "histogram": functools.partial(_define_histogram, bin_count=job.output.size),
        "histogram_int": functools.partial(_define_histogram, bin_count=job.output.size),
    }.get(job.workload)
    if define is None:
        return None
    result = hl.Func("result")
    *inputs, output = (hl.Buffer(array) for array in job.arrays)
    define(result, *inputs)
    return functools.partial(result.compile_to_callable([]), output)
