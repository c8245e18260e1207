"""Kernels that must not split: two slabs would, or could, meet in one element.

Each still has one right answer on one device, so that it can be compared.
"""

import numpy as np

from .case import Case, H, N, W, floats, ints, permutation

CASES = [
    Case(
        """
kernel void scatter(global const int *to, global const float *in, global float *out) {
    out[to[get_global_id(0)]] = in[get_global_id(0)];
}""",
        (N,),
        [permutation(N), floats(N), floats(N)],
    ),
    Case(
        """
kernel void compact(global const int *in, global int *kept, global int *count) {
    int v = in[get_global_id(0)];
    if (v % 3 == 0) kept[atomic_inc(count)] = v;
}""",
        (N,),
        [ints(N), np.zeros(N, "i4"), np.zeros(1, "i4")],
        unordered=(1,),
    ),
    Case(
        """
kernel void take_tickets(global int *next, global int *ticket) {
    ticket[get_global_id(0)] = atomic_add(next, 2);
}""",
        (N,),
        [np.zeros(1, "i4"), ints(N)],
        unordered=(1,),
    ),
    Case(
        """
kernel void float_maximum(global const float *x, volatile global uint *total) {
    uint seen, want;
    do {
        seen = *total;
        want = as_uint(fmax(as_float(seen), x[get_global_id(0)]));
    } while (atomic_cmpxchg(total, seen, want) != seen);
}""",
        (500,),
        [ints(500, high=9, dtype="f4"), np.zeros(1, "u4")],
    ),
    Case(
        """
kernel void hash_insert(global const int *keys, global int *table, int slots) {
    int key = keys[get_global_id(0)] + 1, at = key * 31 % slots;
    while (atomic_cmpxchg(&table[at], 0, key) != 0) at = (at + 1) % slots;
}""",
        (500,),
        [permutation(500), np.zeros(701, "i4"), 701],
        unordered=(1,),
    ),
    Case(
        """
kernel void narrow_index(global int *marks) {
    uchar slot = get_global_id(0);
    marks[slot] = slot;
}""",
        (1000,),
        [ints(1000)],
    ),
    Case(
        """
kernel void wrapped_index(global uint *marks) {
    uint slot = (uint)get_global_id(0) * 0x01000000u / 0x01000000u;
    marks[slot] = 3 * slot;
}""",
        (1000,),
        [ints(1000, dtype="u4")],
    ),
    Case(
        """
kernel void number_past_the_edge(global int *image, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x < w) image[y * w + x] = y * w + x;
    else if (y < h - 1) image[y * w + x] = y * w + x;
}""",
        (80, H),
        [ints(H, W), W, H],
    ),
    Case(
        """
kernel void copy_from_next(global const int *in, global int *out) {
    size_t i = get_global_id(0);
    out[i] = in[i + 1];
}""",
        (N,),
        [np.full(N + 1, 7, "i4")] * 2,
    ),
    Case(
        """
kernel void mark_through_const(global const int *marks) {
    global int *writable = (global int *)marks;
    writable[get_global_id(0) % 7] = get_global_id(0) % 7;
}""",
        (N,),
        [ints(N)],
    ),
    Case(
        """
kernel void plot_curve(global uchar *canvas, int w, int h) {
    float t = get_global_id(0) / 512.0f;
    int column = (1 - t) * (w - 1);
    canvas[(int)(t * t * (h - 1)) * w + column] = column;
}""",
        (512,),
        [np.zeros((H, W), "u1"), W, H],
    ),
    Case(
        """
kernel void last_group_totals(global const int *x, global int *partial, global int *arrived,
                              global int *total) {
    atomic_xchg(&partial[get_global_id(0)], x[get_global_id(0)]);
    mem_fence(CLK_GLOBAL_MEM_FENCE);
    if (atomic_inc(arrived) == get_global_size(0) - 1)
        for (int i = 0; i < get_global_size(0); i++) *total += atomic_or(&partial[i], 0);
}""",
        (300,),
        [ints(300), ints(300), np.zeros(1, "i4"), np.zeros(1, "i4")],
    ),
]
