"""Sums, histograms, scans and sorting steps."""

import numpy as np

from .case import Case, H, N, Scratch, W, floats, ints, octets

CASES = [
    Case(
        """
kernel void group_sum(global const int *in, global int *partial) {
    local int s[64];
    int l = get_local_id(0);
    s[l] = in[get_global_id(0)];
    for (int step = 32; step > 0; step >>= 1) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (l < step) s[l] += s[l + step];
    }
    if (l == 0) partial[get_group_id(0)] = s[0];
}""",
        (3072,),
        [ints(3072), ints(48)],
        local=(64,),
    ),
    Case(
        """
__kernel void dot_partial(__global const float *a, __global const float *b, __global float *out,
                          __local volatile float *scratch, unsigned int n) {
    unsigned int tid = get_local_id(0), size = get_local_size(0);
    unsigned int i = get_group_id(0) * size * 2 + tid, grid = size * 2 * get_num_groups(0);
    float mine = 0;
    while (i < n) {
        mine += a[i] * b[i];
        if (i + size < n) mine += a[i + size] * b[i + size];
        i += grid;
    }
    scratch[tid] = mine;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (unsigned int s = size / 2; s; s /= 2) {
        if (tid < s) scratch[tid] += scratch[tid + s];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (!tid) out[get_group_id(0)] = scratch[0];
}""",
        (8 * 48,),
        [floats(N), floats(N), floats(48), Scratch(32), N],
        local=(8,),
    ),
    Case(
        """
kernel void histogram(global const uchar *data, global uint *bins) {
    atomic_inc(&bins[data[get_global_id(0)]]);
}""",
        (N,),
        [octets(N), ints(256, dtype="u4")],
    ),
    Case(
        """
kernel void histogram_local(global const float *x, int n, volatile global int *bins) {
    local int mine[32];
    for (int b = get_local_id(0); b < 32; b += get_local_size(0)) mine[b] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_global_id(0); i < n; i += get_global_size(0))
        atomic_add(mine + clamp((int)(x[i] * 32), 0, 31), 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int b = get_local_id(0); b < 32; b += get_local_size(0)) atomic_add(bins + b, mine[b]);
}""",
        (256,),
        [floats(N), N, ints(32)],
        local=(16,),
    ),
    Case(
        """
kernel void extremes(global const int *x, global int *lowest, global int *highest) {
    int v = x[get_global_id(0)];
    atomic_min(lowest, v);
    atomic_max(highest, v);
}""",
        (N,),
        [ints(N, low=-(10**6), high=10**6), np.array([2**31 - 1], "i4"), np.array([0], "i4")],
    ),
    Case(
        """
#pragma OPENCL EXTENSION cl_khr_global_int32_base_atomics : enable
kernel void count_hits(global int *hits, uint seed) {
    uint h = (get_global_id(0) + seed) * 2654435761u;
    uint x = h >> 20, y = (h * 40503u) >> 20;
    if (x * x + y * y < 1 << 24) atom_add(hits, 1);
}""",
        (N,),
        [np.array([5], "i4"), 77],
    ),
    Case(
        """
kernel void bloom_insert(global const uint *keys, global uint *filter, uint words) {
    uint bit = keys[get_global_id(0)] * 0x9E3779B1u % (words * 32);
    atomic_or(&filter[bit / 32], 1u << (bit % 32));
}""",
        (N,),
        [ints(N, high=10**6, dtype="u4"), np.zeros(200, "u4"), 200],
    ),
    Case(
        """
kernel void label_and_count(global const uchar *grey, global uchar *label, global uint *area) {
    int i = get_global_id(1) * get_global_size(0) + get_global_id(0);
    label[i] = grey[i] / 64;
    atomic_add(&area[label[i]], 1u);
}""",
        (W, H),
        [octets(H, W), octets(H, W), np.zeros(4, "u4")],
    ),
    Case(
        """
kernel void column_moments(global const float *table, int rows, int cols, global float *mean,
                           global float *variance) {
    int c = get_global_id(0);
    float s = 0, s2 = 0;
    for (global const float *p = table + c; p < table + rows * cols; p += cols) {
        s += *p;
        s2 += *p * *p;
    }
    mean[c] = s / rows;
    variance[c] = s2 / rows - mean[c] * mean[c];
}""",
        (250,),
        [floats(12, 250), 12, 250, floats(250), floats(250)],
    ),
    Case(
        """
kernel void scan_blocks(global int *data, global int *totals, local int *t) {
    size_t l = get_local_id(0), n = get_local_size(0);
    t[l] = data[get_global_id(0)];
    for (size_t d = 1; d < n; d *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        int add = l >= d ? t[l - d] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        t[l] += add;
    }
    data[get_global_id(0)] = t[l];
    if (l == n - 1) totals[get_group_id(0)] = t[l];
}""",
        (16 * 50,),
        [ints(800), ints(50), Scratch(64)],
        local=(16,),
    ),
    Case(
        """
kernel void add_block_totals(global int *data, global const int *totals) {
    if (get_group_id(0) > 0) data[get_global_id(0)] += totals[get_group_id(0) - 1];
}""",
        (16 * 50,),
        [ints(800), ints(50)],
        local=(16,),
    ),
    Case(
        """
kernel void bitonic_step(global uint *keys, uint distance, uint block) {
    uint t = get_global_id(0);
    uint left = t % distance + t / distance * 2 * distance, right = left + distance;
    uint a = keys[left], b = keys[right];
    bool rising = (left & block) == 0;
    keys[left] = rising ? min(a, b) : max(a, b);
    keys[right] = rising ? max(a, b) : min(a, b);
}""",
        (1024,),
        [ints(2048, dtype="u4"), 4, 32],
    ),
    Case(
        """
kernel void odd_even_step(global float *v, int n, int phase) {
    int i = 2 * get_global_id(0) + phase;
    if (i + 1 < n && v[i] > v[i + 1]) { float t = v[i]; v[i] = v[i + 1]; v[i + 1] = t; }
}""",
        (1501,),
        [floats(N), N, 1],
    ),
    Case(
        """
kernel void fold_halves(global long *v, int half_length) {
    v[get_global_id(0)] += v[get_global_id(0) + half_length];
}""",
        (1000,),
        [ints(2000, dtype="i8"), 1000],
    ),
    Case(
        """
kernel void any_above(global const float *x, float limit, global int *flag) {
    if (x[get_global_id(0)] > limit) *flag = 1;
}""",
        (N,),
        [floats(N), 0.99, np.zeros(1, "i4")],
    ),
]
