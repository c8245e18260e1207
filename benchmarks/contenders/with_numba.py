"""Numba with `prange`, written for speed: peeled borders, blocking, and loops that vectorize.

An inner loop counts from 0 and adds constants, or has an unsigned index. Numba's test for a
negative index then folds away, which LLVM needs in order to vectorize the loop.
"""

import functools

import numba
import numpy as np
from numba import prange

from benchmarks.timing import Call
from benchmarks.workloads import Job

_OPTIONS = {"fastmath": True, "error_model": "numpy", "cache": True}
_compile_parallel = numba.njit(parallel=True, **_OPTIONS)
_compile_serial = numba.njit(**_OPTIONS)
_TILE_SIDE = 64
_ROW_BLOCK = 16
_LANE_COUNT = 64


@_compile_parallel
def _copy_values(source, output):
    for i in prange(len(source)):
        output[i] = source[i]


@_compile_parallel
def _scale_and_shift(source, output):
    for i in prange(len(source)):
        output[i] = source[i] * np.float32(2) + np.float32(1)


@_compile_serial
def _average_window(a, b, c, left, x, right):
    total = a[left] + a[x] + a[right] + b[left] + b[x] + b[right] + c[left] + c[x] + c[right]
    return total * np.float32(1 / 9)


@_compile_parallel
def _blur_3x3(source, output):
    height, width = source.shape
    for row_index in prange(height):
        y = np.int64(row_index)
        a, b, c, row = source[max(y - 1, 0)], source[y], source[min(y + 1, height - 1)], output[y]
        row[0] = _average_window(a, b, c, 0, 0, 1)
        for x in range(width - 2):
            row[x + 1] = _average_window(a, b, c, x, x + 1, x + 2)
        row[-1] = _average_window(a, b, c, width - 2, width - 1, width - 1)


@_compile_serial
def _get_median(a, b, c):
    return max(min(a, b), min(max(a, b), c))


@_compile_serial
def _filter_median_rows(source, output, start, stop):
    """Sorts each column of three once, and combines three sorted columns for each pixel."""
    height, width = source.shape
    scratch = np.empty((3, width + 2), np.float32)
    low, middle, high = scratch[0], scratch[1], scratch[2]
    for y in range(start, stop):
        a, b, c, row = source[max(y - 1, 0)], source[y], source[min(y + 1, height - 1)], output[y]
        for x in range(width):
            p, q, r = a[x], b[x], c[x]
            low[x + 1] = min(p, q, r)
            middle[x + 1] = _get_median(p, q, r)
            high[x + 1] = max(p, q, r)
        for rank in range(3):
            scratch[rank, 0], scratch[rank, width + 1] = scratch[rank, 1], scratch[rank, width]
        for x in range(width):
            row[x] = _get_median(
                max(low[x], low[x + 1], low[x + 2]),
                _get_median(middle[x], middle[x + 1], middle[x + 2]),
                min(high[x], high[x + 1], high[x + 2]),
            )


@_compile_parallel
def _filter_median(source, output):
    for block in prange(-(-len(source) // _ROW_BLOCK)):
        start = np.int64(block) * _ROW_BLOCK
        _filter_median_rows(source, output, start, min(start + _ROW_BLOCK, len(source)))


@_compile_serial
def _blur_9x9_row(source, row, y):
    height, width = source.shape
    column_sums = np.zeros(width + 8, np.float32)
    for v in range(max(y - 4, 0), min(y + 5, height)):
        values = source[v]
        for x in range(width):
            column_sums[x + 4] += values[x]
    for x in range(width):
        total = np.float32(0)
        for dx in range(9):
            total += column_sums[x + dx]
        row[x] = total * np.float32(1 / 81)


@_compile_parallel
def _blur_9x9(source, output):
    for y in prange(len(source)):
        _blur_9x9_row(source, output[y], np.int64(y))


@_compile_parallel
def _convert_to_grey(rgb, output):
    channels = rgb.reshape(-1)
    for block in prange(len(output) // 1024):
        pixels, row = channels[block * 3072 :], output[block * 1024 :]
        for i in range(1024):
            total = 77 * pixels[3 * i] + 150 * pixels[3 * i + 1] + 29 * pixels[3 * i + 2] + 128
            row[i] = np.uint16(total) >> 8


@_compile_parallel
def _enlarge_pixels(source, output):
    for y in prange(len(output)):
        values, row = source[y // 4], output[y]
        for x in range(len(values)):
            row[4 * x] = row[4 * x + 1] = row[4 * x + 2] = row[4 * x + 3] = values[x]


@_compile_serial
def _transpose_tile_row(source, output, left, is_flipped):
    """Goes through a tile buffer, as rows at a power-of-two stride evict each other from L1."""
    height, width = source.shape
    tile = np.empty((_TILE_SIDE, _TILE_SIDE), np.float32)
    column_count = min(_TILE_SIDE, width - left)
    for top in range(0, height, _TILE_SIDE):
        row_count = min(_TILE_SIDE, height - top)
        for y in range(row_count):
            values = source[height - 1 - top - y if is_flipped else top + y, left:]
            for x in range(column_count):
                tile[y, x] = values[x]
        for x in range(column_count):
            row = output[left + x, top:]
            for y in range(row_count):
                row[y] = tile[y, x]


@_compile_parallel
def _transpose_blocked(source, output, is_flipped):
    for block in prange(-(-source.shape[1] // _TILE_SIDE)):
        _transpose_tile_row(source, output, np.int64(block) * _TILE_SIDE, is_flipped)


@_compile_serial
def _iterate_mandelbrot_row(row, ci):
    """Iterates `_LANE_COUNT` points in lockstep, until all of them have escaped."""
    cr, real, imaginary = np.empty((3, _LANE_COUNT), np.float32)
    for left in range(0, len(row), _LANE_COUNT):
        counts = row[left:]
        for k in range(_LANE_COUNT):
            cr[k], real[k], imaginary[k], counts[k] = 3 * (left + k) / len(row) - 2, 0, 0, 0
        for _ in range(100):
            active_count = np.int32(0)
            for k in range(_LANE_COUNT):
                r, i = real[k], imaginary[k]
                is_active = r * r + i * i <= np.float32(4)
                next_real, next_imaginary = r * r - i * i + cr[k], np.float32(2) * r * i + ci
                real[k] = next_real if is_active else np.float32(4)
                imaginary[k] = next_imaginary if is_active else np.float32(4)
                counts[k] += is_active
                active_count = np.int32(active_count + is_active)
            if active_count == 0:
                break


@_compile_parallel
def _render_mandelbrot(output, thread_count):
    for thread in prange(thread_count):  # Interleaved rows balance the load.
        for y in range(np.int64(thread), len(output), thread_count):
            _iterate_mandelbrot_row(output[y], np.float32(2.5 * y / len(output) - 1.25))


@_compile_parallel
def _multiply_matrices(a, b, output):
    for block in prange(len(a) // _ROW_BLOCK):
        top = np.int64(block) * _ROW_BLOCK
        output[top : top + _ROW_BLOCK] = 0
        for k in range(0, len(b), 4):
            b0, b1, b2, b3 = b[k], b[k + 1], b[k + 2], b[k + 3]
            for y in range(top, top + _ROW_BLOCK):
                row, a0, a1, a2, a3 = output[y], a[y, k], a[y, k + 1], a[y, k + 2], a[y, k + 3]
                for x in range(len(row)):
                    row[x] += a0 * b0[x] + a1 * b1[x] + a2 * b2[x] + a3 * b3[x]


@_compile_parallel
def _gather_values(indices, table, output):
    for i in prange(len(indices)):
        output[i] = table[np.uint32(indices[i])]


@_compile_parallel
def _count_values(values, bins, thread_count):
    private_bins = np.empty((thread_count, len(bins)), np.int32)
    for thread in prange(thread_count):
        index, counts = np.int64(thread), private_bins[thread]
        for i in range(len(counts)):
            counts[i] = 0
        part = values[len(values) * index // thread_count :]
        for i in range(len(values) * (index + 1) // thread_count - (len(values) - len(part))):
            counts[np.uint32(part[i])] += 1
    for thread in range(thread_count):
        for i in range(len(bins)):
            bins[i] += private_bins[thread, i]


@_compile_parallel
def _compute_accelerations(bodies, output):
    columns = np.ascontiguousarray(bodies.T)
    xs, ys, zs, masses = columns[0], columns[1], columns[2], columns[3]
    for i in prange(len(bodies)):
        ax = ay = az = np.float32(0)
        for j in range(len(bodies)):
            dx, dy, dz = xs[j] - xs[i], ys[j] - ys[i], zs[j] - zs[i]
            inverse = np.float32(1) / np.sqrt(dx * dx + dy * dy + dz * dz + np.float32(0.01))
            force = masses[j] * inverse * inverse * inverse
            ax += dx * force
            ay += dy * force
            az += dz * force
        output[i, 0], output[i, 1], output[i, 2], output[i, 3] = ax, ay, az, np.float32(0)


def create_call(job: Job, runtime: None) -> Call:
    """Every workload has a form."""
    thread_count = numba.get_num_threads()
    function, *extra_arguments = {
        "elementwise": (_scale_and_shift,),
        "blur3": (_blur_3x3,),
        "image_blur3": (_blur_3x3,),
        "blur9": (_blur_9x9,),
        "median3": (_filter_median,),
        "grey": (_convert_to_grey,),
        "enlarge": (_enlarge_pixels,),
        "transpose": (_transpose_blocked, False),
        "rotate90": (_transpose_blocked, True),
        "mandelbrot": (_render_mandelbrot, thread_count),
        "matmul": (_multiply_matrices,),
        "gather": (_gather_values,),
        "histogram": (_count_values, thread_count),
        "histogram_int": (_count_values, thread_count),
        "nbody": (_compute_accelerations,),
    }[job.workload]
    return functools.partial(function, *job.arrays, *extra_arguments)


def create_copy_call(job: Job, runtime: None) -> Call:
    """A threaded loop that copies the input to the output."""
    return functools.partial(_copy_values, *(array.reshape(-1) for array in job.arrays))
