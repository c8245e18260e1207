"""Two unequal devices render one large image, straight into a mapped file.

The kernel knows nothing of the split, and the file is one contiguous array. Devices that share
the host's memory, like the two halves of an Odroid XU4's Mali, copy nothing.
"""

import sys
import tempfile

import numpy as np

import yokecl as yk

SOURCE = """
kernel void ripples(global float *image, int width) {
    int x = get_global_id(0), y = get_global_id(1);
    float dx = x - 0.5f * width, dy = y - 0.5f * get_global_size(1);
    float rings = 16 * sqrt(dx * dx + dy * dy) / width;
    image[(size_t)y * width + x] = fabs(rings - rint(rings));
}
"""

width, height = (64, 48) if "--small" in sys.argv else (8192, 6144)

team = yk.devices()
if len(team) == 1:  # A lone device plays both parts. Real ones are measured, and need no weights.
    team = [team[0].replace(weight=2), team[0].replace(weight=1)]
program = yk.Program(SOURCE, devices=team)

with tempfile.TemporaryDirectory(dir=".") as folder:
    image = yk.memmap(f"{folder}/ripples.npy", (height, width), np.float32)
    report = program.ripples((width, height), image, width)
    print(report)

    x = np.arange(width) - width / 2
    for y, row in enumerate(np.load(f"{folder}/ripples.npy", mmap_mode="r")):
        rings = 16 * np.sqrt(x**2 + (y - height / 2) ** 2) / width
        assert abs(row - abs(rings - rings.round())).max() < 1e-4
