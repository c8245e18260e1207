"""Kernels in the styles of large libraries: macros, padded launches, byte pointers with strides."""

import numpy as np

from .case import PADDED, TILE, Case, H, N, W, floats, ints, octets

BYTE_POINTER_HEADER = """
#define CONCAT_(a, b) a##b
#define CONCAT(a, b) CONCAT_(a, b)
#define MATRIX(name) global uchar *CONCAT(name, _data), int CONCAT(name, _pitch), int name##_start
#define ELEMENT(type, name, row, column) \\
    (*(global type *)(name##_data + mad24(row, name##_pitch, \\
                                          mad24(column, (int)sizeof(type), name##_start))))
#define FOR_PIXEL(columns, rows) \\
    const int x = get_global_id(0), y = get_global_id(1); \\
    if (x >= (columns) || y >= (rows)) return
"""

CASES = [
    Case(
        BYTE_POINTER_HEADER
        + """
kernel void zoom_nearest(MATRIX(input), int input_columns, int input_rows, MATRIX(output),
                         int columns, int rows, float2 step) {
    FOR_PIXEL(columns, rows);
    int u = min(convert_int_rtn(x * step.x), input_columns - 1);
    int v = min(convert_int_rtn(y * step.y), input_rows - 1);
    ELEMENT(PIXEL, output, y, x) = ELEMENT(PIXEL, input, v, u);
}""",
        PADDED,
        [octets(31, 128), 128, 4, 50, 31, octets(H, 160), 160, 8, W, H, (50 / W, 31 / H)],
        local=TILE,
        options=("-DPIXEL=ushort",),
    ),
    Case(
        """
#define LERP(a, b, t) ((a) + ((b) - (a)) * (t))
#define ROW(v) (plane + clamp(v, 0, height - 1) * width)
kernel void shrink_bilinear(global const float *plane, int width, int height,
                            global float *small, int small_width, int small_height) {
    int2 id = (int2)(get_global_id(0), get_global_id(1));
    if (any(id >= (int2)(small_width, small_height))) return;
    float u = (id.x + 0.5f) * ((float)width / small_width) - 0.5f;
    float v = (id.y + 0.5f) * ((float)height / small_height) - 0.5f;
    int left = floor(u), top = floor(v), right = min(left + 1, width - 1);
    small[id.y * small_width + id.x] = LERP(LERP(ROW(top)[left], ROW(top)[right], u - left),
        LERP(ROW(top + 1)[left], ROW(top + 1)[right], u - left), v - top);
}""",
        PADDED,
        [floats(101, 97), 97, 101, floats(H, W), W, H],
    ),
    Case(
        BYTE_POINTER_HEADER
        + """
kernel void flag_border_labels(MATRIX(labels), int columns, int rows, global float *is_on_border) {
    FOR_PIXEL(columns, rows);
    if (x == 0 || y == 0 || x == columns - 1 || y == rows - 1)
        is_on_border[ELEMENT(uchar, labels, y, x)] = 1;
}""",
        PADDED,
        [octets(H, 72), 72, 0, W, H, floats(256)],
    ),
    Case(
        """
#define DEFINE_ATOMIC_SUM(space) \\
    inline void sum_##space(volatile space float *cell, float amount) { \\
        union { unsigned bits; float real; } found, assumed, updated; \\
        found.real = *cell; \\
        do { \\
            assumed.real = found.real; \\
            updated.real = assumed.real + amount; \\
            found.bits = atomic_cmpxchg((volatile space unsigned *)cell, assumed.bits, \\
                                        updated.bits); \\
        } while (found.bits != assumed.bits); \\
    }
DEFINE_ATOMIC_SUM(global)
kernel void integrate_rings(global const int *ring, global const float *signal, int count,
                            global float *sums, global int *populations) {
    size_t pixel = get_global_id(0);
    if (pixel >= count) return;
    sum_global(sums + ring[pixel], signal[pixel]);
    atomic_inc(populations + ring[pixel]);
}""",
        (3072,),
        [ints(N, high=40), ints(N, dtype="f4"), N, ints(50, dtype="f4"), np.zeros(50, "i4")],
        local=(64,),
    ),
    Case(
        """
#define DIRECTION_COUNT 9
#define WRAP(coordinate, length) (((coordinate) + (length)) % (length))
#define CELL(direction, column, row) (((direction) * ny + WRAP(row, ny)) * nx + WRAP(column, nx))
constant char2 VELOCITY[DIRECTION_COUNT] = {
    (char2)(0, 0), (char2)(1, 0), (char2)(0, 1), (char2)(-1, 0), (char2)(0, -1),
    (char2)(1, 1), (char2)(-1, 1), (char2)(-1, -1), (char2)(1, -1)};
kernel void lattice_push(global const float *before, global float *after, int nx, int ny) {
    const int i = get_global_id(0), j = get_global_id(1);
    if (i >= nx || j >= ny) return;
    float mean = 0;
    for (int d = 0; d < DIRECTION_COUNT; ++d) mean += before[CELL(d, i, j)] / DIRECTION_COUNT;
    #pragma unroll
    for (int d = 0; d < DIRECTION_COUNT; ++d)
        after[CELL(d, i + VELOCITY[d].x, j + VELOCITY[d].y)] = (before[CELL(d, i, j)] + mean) / 2;
}""",
        PADDED,
        [floats(9, H, W), floats(9, H, W), W, H],
        local=TILE,
    ),
    Case(
        BYTE_POINTER_HEADER
        + """
#define FOLD_INTO(index, length) \\
    do { \\
        if (index < 0) index = -1 - index; \\
        else if (index >= length) index = 2 * length - 1 - index; \\
    } while (index < 0 || index >= length)
kernel void dilate_columns(MATRIX(input), MATRIX(output), int columns, int rows) {
    FOR_PIXEL(columns, rows);
    uchar brightest = 0;
    for (int tap = -RADIUS; tap <= RADIUS; tap++) {
        int row = y + tap;
        FOLD_INTO(row, rows);
        brightest = max(brightest, ELEMENT(uchar, input, row, x));
    }
    ELEMENT(uchar, output, y, x) = brightest;
}""",
        PADDED,
        [octets(H, 80), 80, 3, octets(H, 72), 72, 0, W, H],
        options=("-DRADIUS=2",),
    ),
    Case(
        """
kernel void negate_strips(global uchar *bytes, int pitch, int start, int columns, int rows) {
    int column = get_global_id(0), row = get_global_id(1) * STRIP_ROWS;
    if (column >= columns) return;
    int position = mad24(row, pitch, mad24(column, (int)sizeof(short), start));
    for (int count = 0; count < STRIP_ROWS; ++count) {
        if (row < rows) {
            *(global short *)(bytes + position) ^= -1;
            position += pitch;
            ++row;
        }
    }
}""",
        (80, 16),
        [octets(H, 160), 160, 4, W, H],
        options=("-DSTRIP_ROWS=3",),
    ),
    Case(
        """
#define SCORE(row, column) scores[(top + (row)) * pitch + left + (column)]
kernel void align_diagonal(global int *scores, int pitch, int diagonal) {
    int left = get_group_id(0) * 8, top = (diagonal - get_group_id(0)) * 8;
    int lane = get_local_id(0) + 1;
    int best = max(SCORE(0, 0), max(SCORE(0, lane), SCORE(lane, 0)));
    for (int row = 1; row <= 8; row++) SCORE(row, lane) = best - row;
}""",
        (48,),
        [ints(65, 65), 65, 5],
        local=(8,),
    ),
]
