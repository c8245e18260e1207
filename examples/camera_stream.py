"""Filters a camera's frames, hiding each frame's copies behind the work on its neighbours.

The second run is on a device that must copy and cannot hold a frame, as on a small embedded
board: the same code then works in tiles. `yokecl bench` measures the copies of a real one.
"""

import sys
import time
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import yokecl as yk

SOURCE = """
constant sampler_t edge =
    CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;

kernel void smooth(read_only image2d_t src, write_only image2d_t dst) {
    int x = get_global_id(0), y = get_global_id(1);
    uint4 sum = 0;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
            sum += read_imageui(src, edge, (int2)(x + dx, y + dy));
    write_imageui(dst, (int2)(x, y), sum / 9);
}
"""

width, height, count = (32, 24, 4) if "--small" in sys.argv else (640, 480, 24)
scene = np.random.default_rng(0).integers(0, 256, (height, width, 4), np.uint8)


def camera() -> Iterator[NDArray[np.uint8]]:
    """Like a real one, it captures every frame into the same buffer."""
    buffer = np.empty_like(scene)
    for number in range(count):
        buffer[:] = np.roll(scene, number, axis=1)
        yield buffer


def smoothed(frame: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The filter in NumPy."""
    padded = np.pad(frame, ((1, 1), (1, 1), (0, 0)), "edge").astype(np.uint16)
    windows = [padded[y : y + height, x : x + width] for y in range(3) for x in range(3)]
    return np.asarray(sum(windows) // 9, np.uint8)


def film(label: str, team: list[yk.Device]) -> None:
    """Filter every frame on `team`, and check the results."""
    program = yk.Program(SOURCE, devices=team)

    def step(frame: yk.Resident, out: yk.Resident) -> None:
        program.smooth((width, height), frame, out)

    began = time.perf_counter()
    results = list(yk.stream(step, camera(), out=(scene.shape, np.uint8)))
    print(f"{label}: {count} frames in {time.perf_counter() - began:.2f} s, compiling included")
    for result, frame in zip(results, camera(), strict=True):
        assert np.array_equal(result, smoothed(frame))


film("the default team", yk.devices())
film("a small device", [yk.devices()[0].replace(transfer="staged", memory_limit=scene.nbytes // 2)])
