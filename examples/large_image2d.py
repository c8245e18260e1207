"""The job of large_image.py, with an `image2d_t` kernel.

OpenCL has no sub-images. Devices that share memory work on the array itself, as a buffer. Others
get an image that holds only their own rows. The kernel sees the coordinates and size of the whole.
"""

import sys
import tempfile

import numpy as np

import yokecl as yk

SOURCE = """
kernel void ripples(write_only image2d_t image) {
    int x = get_global_id(0), y = get_global_id(1);
    float dx = x - 0.5f * get_image_width(image), dy = y - 0.5f * get_image_height(image);
    float rings = 16 * sqrt(dx * dx + dy * dy) / get_image_width(image);
    write_imagef(image, (int2)(x, y), (float4)(fabs(rings - rint(rings))));
}
"""

width, height = (64, 48) if "--small" in sys.argv else (8192, 6144)

team = yk.devices()
if len(team) == 1:  # A lone device plays both parts. Real ones are measured, and need no weights.
    team = [team[0].replace(weight=2), team[0].replace(weight=1)]
program = yk.Program(SOURCE, devices=team)

with tempfile.TemporaryDirectory(dir=".") as folder:
    image = yk.memmap(f"{folder}/ripples.npy", (height, width), np.float32)
    report = program.ripples((width, height), image)
    print(report)

    x = np.arange(width) - width / 2
    for y, row in enumerate(np.load(f"{folder}/ripples.npy", mmap_mode="r")):
        rings = 16 * np.sqrt(x**2 + (y - height / 2) ** 2) / width
        assert abs(row - abs(rings - rings.round())).max() < 1e-4
