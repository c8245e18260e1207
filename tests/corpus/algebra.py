"""Linear algebra, signals and the layers of neural networks."""

import numpy as np

from .case import Case, H, N, Scratch, W, floats, ints


def _whole(count):
    return floats(count, high=1000).round()


_row_starts = np.concatenate([[0], np.cumsum(ints(500, high=6))]).astype("i4")

CASES = [
    Case(
        """
__kernel void saxpy(const float a, __global const float *x, __global float *y, const int n) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] += a * x[i];
}""",
        (3072,),
        [2.5, floats(N), floats(N), N],
    ),
    Case(
        """
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double real;
kernel void scale_strided(int n, real alpha, global real *x, int first, int inc) {
    for (int i = get_global_id(0); i < n; i += get_global_size(0))
        x[first + i * inc] *= alpha;
}""",
        (256,),
        [1000, 0.3, floats(N + 5, dtype="f8"), 4, 3],
    ),
    Case(
        """
kernel void add_by_groups(global int *a, global int *b, global int *c, unsigned n) {
    unsigned i = get_group_id(0) * get_local_size(0) + get_local_id(0);
    if (i < n) c[i] = a[i] + b[i];
}""",
        (3008,),
        [ints(N), ints(N), ints(N), N],
        local=(64,),
    ),
    Case(
        """
kernel void square_in_place(global const float *in, global float *out) {
    out[get_global_id(0)] = in[get_global_id(0)] * in[get_global_id(0)];
}""",
        (N,),
        [floats(N)] * 2,
    ),
    Case(
        """
kernel void triad8(global float8 *a, global const float8 *b, global const float8 *c, float s) {
    size_t i = get_global_id(0);
    a[i] = b[i] + s * c[i];
}""",
        (333,),
        [floats(333, 8), floats(333, 8), floats(333, 8), 3.0],
    ),
    Case(
        """
kernel void negate_with_tail(global float *v, int n) {
    int i = get_global_id(0) * 4;
    if (i + 3 < n) {
        ((global float4 *)v)[i / 4] = -((global float4 *)v)[i / 4];
    } else {
        for (; i < n; i++) v[i] = -v[i];
    }
}""",
        (751,),
        [floats(N), N],
    ),
    Case(
        """
kernel void chunked_exp(global const float *x, global float *y, ulong n) {
    ulong each = (n + get_global_size(0) - 1) / get_global_size(0);
    ulong begin = get_global_id(0) * each, end = min(begin + each, n);
    for (ulong i = begin; i < end; i++) y[i] = exp(x[i]);
}""",
        (48,),
        [floats(N), floats(N), N],
    ),
    Case(
        """
__kernel void gemv(__global const float *A, __global const float *x, __global float *y, int n) {
    int row = get_global_id(0);
    y[row] = 0;
    for (int k = 0; k < n; ++k) y[row] += A[row * n + k] * x[k];
}""",
        (300,),
        [floats(300, 17), floats(17), floats(300), 17],
    ),
    Case(
        """
__kernel void matmul(const int M, const int N, const int K, const __global float *A,
                     const __global float *B, __global float *C) {
    const int i = get_global_id(0), j = get_global_id(1);
    float acc = 0.0f;
    for (int k = 0; k < K; k++) acc += A[i * K + k] * B[k * N + j];
    C[i * N + j] = acc;
}""",
        (37, 41),
        [37, 41, 9, floats(37, 9), floats(9, 41), floats(37, 41)],
    ),
    Case(
        """
#define TS 8
__kernel __attribute__((reqd_work_group_size(TS, TS, 1)))
void matmul_tiled(int M, int K, __global const float *A, __global const float *B,
                  __global float *C) {
    const int r = get_local_id(0), c = get_local_id(1);
    const int row = TS * get_group_id(0) + r, col = TS * get_group_id(1) + c;
    __local float a[TS][TS], b[TS][TS];
    float acc = 0;
    for (int t = 0; t < K / TS; t++) {
        a[c][r] = A[(TS * t + c) * M + row];
        b[c][r] = B[col * K + TS * t + r];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TS; k++) acc += a[k][r] * b[c][k];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    C[col * M + row] = acc;
}""",
        (24, 40),
        [24, 16, floats(16, 24), floats(40, 16), floats(40, 24)],
        local=(8, 8),
    ),
    Case(
        """
kernel void batched_product(global const float *a, global const float *b, global float *c) {
    int col = get_global_id(0), row = get_global_id(1), batch = get_global_id(2);
    a += batch * 16; b += batch * 16; c += batch * 16;
    float s = 0;
    for (int k = 3; k >= 0; k--) s = mad(a[row * 4 + k], b[k * 4 + col], s);
    c[row * 4 + col] = s;
}""",
        (4, 4, 50),
        [floats(50, 4, 4), floats(50, 4, 4), floats(50, 4, 4)],
    ),
    Case(
        """
kernel void transpose(global const float *in, global float *out, uint cols, uint rows) {
    uint x = get_global_id(0), y = get_global_id(1);
    if (x < cols && y < rows) out[x * rows + y] = in[y * cols + x];
}""",
        (80, 48),
        [floats(H, W), floats(W, H), W, H],
    ),
    Case(
        """
#define B 8
kernel void transpose_tiled(global float *out, global const float *in, int w, int h,
                            local float *block) {
    unsigned x = get_global_id(0), y = get_global_id(1);
    if (x < w && y < h) block[get_local_id(1) * (B + 1) + get_local_id(0)] = in[y * w + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    x = get_group_id(1) * B + get_local_id(0);
    y = get_group_id(0) * B + get_local_id(1);
    if (x < h && y < w) out[y * h + x] = block[get_local_id(0) * (B + 1) + get_local_id(1)];
}""",
        (72, 48),
        [floats(W, H), floats(H, W), W, H, Scratch(8 * 9 * 4)],
        local=(8, 8),
    ),
    Case(
        """
kernel void spmv_csr(global const int *starts, global const int *columns,
                     global const float *values, global const float *x, global float *y) {
    int row = get_global_id(0);
    float dot = 0;
    for (int k = starts[row]; k < starts[row + 1]; k++) dot += values[k] * x[columns[k]];
    y[row] = dot;
}""",
        (500,),
        # Whole numbers add up exactly. On some CPUs, Intel's runtime reorders this sum.
        [_row_starts, ints(3000, high=500), _whole(3000), _whole(500), floats(500)],
    ),
    Case(
        """
kernel void eliminate(global float *m, int n, int pivot) {
    int col = get_global_id(0) + pivot + 1, row = get_global_id(1) + pivot + 1;
    if (row < n && col < n)
        m[row * n + col] -= m[row * n + pivot] / m[pivot * n + pivot] * m[pivot * n + col];
}""",
        (48, 48),
        [floats(50, 50, low=1, high=2), 50, 6],
    ),
    Case(
        """
kernel void lower_outer(global const float *v, global float *m, int n) {
    int i = get_global_id(0);
    for (int j = 0; j <= i; j++) m[i * n + j] = v[i] * v[j];
}""",
        (60,),
        [floats(60), floats(60, 60), 60],
    ),
    Case(
        """
kernel void add_to_diagonal(global float *m, int n, float ridge) {
    m[get_global_id(0) * (n + 1)] += ridge;
}""",
        (60,),
        [floats(60, 60), 60, 0.5],
    ),
    Case(
        """
kernel void thomas(global const float *lower, global float *diagonal, global float *rhs, int n) {
    int base = get_global_id(0) * n;
    for (int i = base + 1; i < base + n; i++) {
        float f = lower[i] / diagonal[i - 1];
        diagonal[i] -= f * lower[i];
        rhs[i] -= f * rhs[i - 1];
    }
    rhs[base + n - 1] /= diagonal[base + n - 1];
    for (int i = n - 2; i >= 0; --i)
        rhs[base + i] = (rhs[base + i] - lower[base + i + 1] * rhs[base + i + 1])
                        / diagonal[base + i];
}""",
        (90,),
        [floats(90, 13), floats(90, 13, low=4, high=5), floats(90, 13), 13],
    ),
    Case(
        """
float2 times(float2 a, float2 b) { return (float2)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }

kernel void fft_pass(global const float2 *x, global float2 *y, int p) {
    int i = get_global_id(0), half_n = get_global_size(0), k = i & (p - 1);
    float angle = -M_PI_F * k / p;
    float2 u = x[i], v = times(x[i + half_n], (float2)(cos(angle), sin(angle)));
    int j = (i << 1) - k;
    y[j] = u + v;
    y[j + p] = u - v;
}""",
        (512,),
        [floats(1024, 2), floats(1024, 2), 8],
    ),
    Case(
        """
kernel void fir(global const short signal[], constant short taps[8], global int filtered[]) {
    int t = get_global_id(0), acc = 0;
    for (int k = 0; k < 8 && k <= t; k++) acc += taps[k] * signal[t - k];
    filtered[t] = acc;
}""",
        (N,),
        [ints(N, dtype="i2"), ints(8, dtype="i2"), ints(N)],
    ),
    Case(
        """
kernel void haar_step(global const float *const in, global float *const out, const uint pairs) {
    const uint i = get_global_id(0);
    out[i] = (in[2 * i] + in[2 * i + 1]) * M_SQRT1_2_F;
    out[pairs + i] = (in[2 * i] - in[2 * i + 1]) * M_SQRT1_2_F;
}""",
        (1500,),
        [floats(3000), floats(3000), 1500],
    ),
    Case(
        """
float row_max(global const float *row, int n) {
    float m = -INFINITY;
    while (n--) m = fmax(m, row[n]);
    return m;
}

kernel void softmax(global const float *logits, global float *p, int classes) {
    size_t at = get_global_id(0) * classes;
    float m = row_max(logits + at, classes), total = 0;
    for (int c = 0; c < classes; c++) total += p[at + c] = exp(logits[at + c] - m);
    for (int c = 0; c < classes; c++) p[at + c] /= total;
}""",
        (130,),
        [floats(130, 10), floats(130, 10), 10],
    ),
    Case(
        """
kernel void max_pool(int count, global const float *in, int h, int w, global float *out) {
    int index = get_global_id(0);
    if (index >= count) return;
    int ow = w / 2, oh = h / 2;
    int x = index % ow, y = (index / ow) % oh, c = index / ow / oh;
    global const float *p = in + (c * h + 2 * y) * w + 2 * x;
    out[index] = fmax(fmax(p[0], p[1]), fmax(p[w], p[w + 1]));
}""",
        (704,),
        [700, floats(10, 14, 20), 14, 20, floats(10, 7, 10)],
    ),
    Case(
        """
kernel void conv_layer(global const float *in, global const float *weights, global float *out,
                       int channels, int side) {
    int x = get_global_id(0), y = get_global_id(1), f = get_global_id(2), o = side - 2;
    float acc = 0;
    for (int c = 0; c < channels; c++)
        for (int k = 0; k < 9; k++)
            acc += weights[(f * channels + c) * 9 + k]
                 * in[(c * side + y + k / 3) * side + x + k % 3];
    out[(f * o + y) * o + x] = acc > 0 ? acc : 0;
}""",
        (9, 9, 7),
        [floats(2, 11, 11), floats(7, 2, 9, low=-1), floats(7, 9, 9), 2, 11],
    ),
    Case(
        """
kernel void embed(global const int *tokens, global const half *table, global float *out, int dim) {
    int d = get_global_id(0), t = get_global_id(1);
    out[t * dim + d] = vload_half(tokens[t] * dim + d, table);
}""",
        (24, 60),
        [ints(60, high=100), floats(100, 24, dtype="f2"), floats(60, 24), 24],
    ),
    Case(
        """
kernel void split_fraction(global const float *x, global float *whole, global float *part) {
    int i = get_global_id(0);
    part[i] = fract(x[i], &whole[i]);
}""",
        (N,),
        [floats(N, high=50), floats(N), floats(N)],
    ),
    Case(
        """
#define BINARY(name, T, op) \\
    kernel void name(global const T *a, global const T *b, global T *c) { \\
        size_t i = get_global_id(0); \\
        c[i] = a[i] op b[i]; \\
    }
BINARY(add_long, long, +)
BINARY(xor_long, long, ^)

kernel void add_then_double(global const long *a, global const long *b, global long *c) {
    add_long(a, b, c);
    c[get_global_id(0)] *= 2;
}""",
        (N,),
        [ints(N, dtype="i8"), ints(N, dtype="i8"), ints(N, dtype="i8")],
    ),
]
