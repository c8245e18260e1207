"""Kernels that several test files use, and NumPy's answers for them."""

import dataclasses

import numpy as np

SOURCE = """
kernel void scale(global const float *src, global float *dst, float factor) {
    size_t i = get_global_id(0);
    dst[i] = src[i] * factor;
}
kernel void bump(global int *values) { values[get_global_id(0)] += 1; }
kernel void evens(global int *values) {
    int i = get_global_id(0);
    if (values[i] % 2 == 0) values[i] = -1;
}
kernel void sparse(global const int *mask, global int *dst) {
    int i = get_global_id(0);
    if (mask[i]) dst[i] = i;
}
kernel void smooth(global const int *src, global int *dst, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    dst[y * w + x] = (src[y * w + max(x - 1, 0)] + src[y * w + min(x + 1, w - 1)]
                    + src[max(y - 1, 0) * w + x] + src[min(y + 1, h - 1) * w + x]) & 0xffff;
}
kernel void transpose(global const int *src, global int *dst, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    dst[x * h + y] = src[y * w + x];
}
kernel void planes(global const int *src, global int *dst, int n) {
    int i = get_global_id(0);
    dst[i] = src[i];
    dst[n + i] = -src[i];
}
kernel void lookup(global const int *keys, global const int *table, global int *dst) {
    size_t i = get_global_id(0);
    dst[i] = table[keys[i]];
}
kernel void scatter(global const int *where, global int *dst) {
    int i = get_global_id(0);
    dst[where[i]] = i;
}
kernel void histogram(global const int *keys, global int *bins) {
    atomic_inc(&bins[keys[get_global_id(0)] & 63]);
}
kernel void wide(global float16 *values) { values[get_global_id(0)] += 1.0f; }
"""


def smooth(grid):
    edged = np.pad(grid, 1, mode="edge")
    return (edged[1:-1, :-2] + edged[1:-1, 2:] + edged[:-2, 1:-1] + edged[2:, 1:-1]) & 0xFFFF


def integers(shape, high=1000, seed=0):
    return np.random.default_rng(seed).integers(0, high, shape, dtype=np.int32)


def use_image_objects(device):
    """`device` as a discrete GPU would be seen: its images are not lowered to buffers."""
    return dataclasses.replace(device.replace(transfer="staged"), kind="gpu")
