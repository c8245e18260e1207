"""Enlarges an image of struct pixels four times, then makes three classic mistakes on purpose.

Written by hand, each of them gives a wrong picture or a bare error code.
"""

import sys
import warnings

import numpy as np

import yokecl as yk

SOURCE = """
typedef struct { uchar R, G, B, A; } Pixel;

kernel void enlarge(global const Pixel *src, global Pixel *dst, int width) {
    int x = get_global_id(0), y = get_global_id(1);
    dst[y * 4 * width + x] = src[y / 4 * width + x / 4];
}
"""
PIXEL = np.dtype([(channel, np.uint8) for channel in "RGBA"])

width, height = (32, 32) if "--small" in sys.argv else (640, 480)

src = np.random.default_rng(0).integers(0, 256, (height, 4 * width), np.uint8).view(PIXEL)
dst = yk.empty((4 * height, 4 * width), PIXEL)
size = (4 * width, 4 * height)

enlarge = yk.Program(SOURCE).enlarge
print(enlarge(size, src, dst, width))
assert np.array_equal(dst, src.repeat(4, axis=0).repeat(4, axis=1))

try:
    enlarge(size, src.view([(channel, np.uint8) for channel in "BGRA"]), dst, width)
except yk.ArgumentError as error:
    print(f"\nFields in another order:\n  {error}")

with warnings.catch_warnings(record=True, action="always") as caught:
    enlarge(4 * width, src, dst, width)
print(f"\nA 2-D kernel launched as 1-D:\n  {caught[0].message}")

try:
    enlarge(size, src, dst, width, local_size=(128, 128))
except yk.ArgumentError as error:
    print(f"\nA local size that does not fit:\n  {error}")
