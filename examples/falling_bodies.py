"""Bodies fall between two sloping lines. Writes the animation falling_bodies.gif.

Positions and velocities stay with the devices, in two pairs of arrays that swap at every step.
The host reads them only to draw, and writes them only to start again. Any number of bodies will
do, because yokecl picks the local size.
"""

import sys

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

import yokecl as yk

SOURCE = """
// The push of something that overlaps a body by `depth`: a damped spring that never pulls.
float2 contact(float depth, float2 normal, float2 velocity) {
    return normal * fmax(80000.0f * depth - 80.0f * dot(velocity, normal), 0.0f);
}

kernel void advance(global const float2 *position, global const float2 *velocity,
                    global float2 *next_position, global float2 *next_velocity,
                    int count, float radius, float slope, float dt) {
    int i = get_global_id(0);
    float2 p = position[i], v = velocity[i], force = (float2)(0.0f, -2.0f);
    for (int j = 0; j < count; j++) {
        float2 apart = p - position[j];
        if (j != i && dot(apart, apart) < 4 * radius * radius)
            force += contact(2 * radius - length(apart), normalize(apart), v - velocity[j]);
    }
    for (int side = -1; side <= 1; side += 2) {
        float2 normal = normalize((float2)(side * slope, 1.0f));
        if (dot(p, normal) < radius)
            force += contact(radius - dot(p, normal), normal, v);
    }
    v += force * dt;
    next_velocity[i] = v;
    next_position[i] = p + v * dt;
}
"""
RADIUS, SLOPE, DT = 0.013, 0.7, 0.001
WIDTH, HEIGHT = 480, 360

count, frames, steps = (21, 3, 2) if "--small" in sys.argv else (279, 60, 40)


def block_at(left: float) -> NDArray[np.float32]:
    """Starting positions: a loose block above the lines, which meet at the origin."""
    rows, columns = np.divmod(np.arange(count), 31)
    grid = np.stack([columns + 0.3 * (rows % 2), rows], axis=1) * 2.3 * RADIUS
    return np.asarray(grid + np.array([left, 0.95]), np.float32)


def draw(positions: NDArray[np.float32]) -> Image.Image:
    """One frame, drawn at twice the size so that reducing it smooths the edges."""
    picture = Image.new("RGB", (2 * WIDTH, 2 * HEIGHT), "#14171c")
    pen = ImageDraw.Draw(picture)

    def pixel(x: float, y: float) -> tuple[float, float]:
        return WIDTH * (1 + x), 2 * HEIGHT - WIDTH * (y + 0.05)

    pen.line([pixel(-1, SLOPE), pixel(0, 0), pixel(1, SLOPE)], "#98a2b2", 4)
    for number, (x, y) in enumerate(positions):
        pen.circle(pixel(x, y), RADIUS * WIDTH, f"hsl({30 + 180 * number // count}, 80%, 60%)")
    return picture.reduce(2)


advance = yk.Program(SOURCE).advance
now = [yk.Resident.empty((count, 2), np.float32) for _ in range(2)]
later = [yk.Resident.empty((count, 2), np.float32) for _ in range(2)]
pictures = []

for left in (-0.85, -0.1):
    start = block_at(left)
    now[0].set(start)
    now[1].set(0)
    for _ in range(frames):
        for _ in range(steps):
            advance(count, *now, *later, count, RADIUS, SLOPE, DT)
            now, later = later, now
        positions = now[0].get()
        assert (positions[:, 1] > SLOPE * abs(positions[:, 0])).all(), "a body fell through"
        pictures.append(draw(positions))
    assert positions[:, 1].mean() < start[:, 1].mean(), "the bodies did not fall"

pictures[0].save("falling_bodies.gif", append_images=pictures[1:], duration=40, loop=0)
print(f"Wrote falling_bodies.gif: {count} bodies, {len(pictures)} frames")
