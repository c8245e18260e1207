"""Image parameters take NumPy arrays, and split like buffers."""

import dataclasses

import numpy as np
import pytest

import yokecl as yk
from tests.kernels import integers, smooth, use_image_objects

SOURCE = """
constant sampler_t edge = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE
                        | CLK_FILTER_NEAREST;
kernel void plus(read_only image2d_t src, write_only image2d_t dst) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    uint4 sum = read_imageui(src, edge, at + (int2)(-1, 0));
    sum += read_imageui(src, edge, at + (int2)(1, 0));
    sum += read_imageui(src, edge, at + (int2)(0, -1));
    sum += read_imageui(src, edge, at + (int2)(0, 1));
    write_imageui(dst, at, sum);
}
kernel void halve(read_only image2d_t src, write_only image2d_t dst) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(dst, at, read_imagef(src, edge, at) * 0.5f);
}
kernel void sizes(write_only image2d_t dst) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x % 3 == 0)
        write_imagei(dst, (int2)(x, y), (int4)(x, y, get_image_width(dst), get_image_height(dst)));
}
kernel void shift(read_only image2d_t src, sampler_t how, global float *dst, int w) {
    int x = get_global_id(0), y = get_global_id(1);
    dst[y * w + x] = read_imagef(src, how, (float2)(x + 0.5f, y + 1.0f)).x;
}
kernel void deeper(read_only image3d_t src, global float *dst, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
    dst[(z * h + y) * w + x] = read_imagef(src, edge, (int4)(x, y, z + 1, 0)).x;
}
kernel void count(global uint *dst, uint step) { dst[get_global_id(0)] += step * get_global_id(0); }
kernel void anywhere(read_only image2d_t src, global const int2 *where, global float *dst) {
    dst[get_global_id(0)] = read_imagef(src, edge, where[get_global_id(0)]).x;
}
"""


def plus(team, grid):
    result = np.zeros_like(grid)
    report = yk.Program(SOURCE, devices=team).plus(grid.shape[1::-1], grid, result)
    layers = grid.reshape(*grid.shape[:2], -1).transpose(2, 0, 1).astype(np.int32)
    expected = np.dstack([smooth(layer) for layer in layers]).reshape(grid.shape)
    assert np.array_equal(result, expected)
    return report


@pytest.mark.parametrize("channels", [(), (3,), (4,)])
def test_one_written_image_is_split_into_one_array(team, channels):
    assert plus(team, integers((37, 53, *channels), 60).astype(np.uint8)).split


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32])
@pytest.mark.parametrize("channels", [1, 2])
def test_other_types_and_channel_counts(cpu, dtype, channels):
    grid = integers((20, 30, channels)).astype(dtype)
    plus([cpu.replace(weight=1, transfer="staged")] * 2, grid)


def test_image_objects_are_cropped_to_each_slab(runtime):
    team = [use_image_objects(runtime).replace(weight=1)] * 2
    assert plus(team, integers((37, 53, 4), 60).astype(np.uint8)).split
    volume = integers((9, 6, 7)).astype(np.float32)
    result = np.empty_like(volume)
    assert yk.Program(SOURCE, devices=team).deeper((7, 6, 9), volume, result, 7, 6).split
    assert np.array_equal(result, volume[[*range(1, 9), 8]])


def test_shared_devices_copy_nothing(cpu):
    grid = yk.array(integers((90, 128, 4), 60), np.uint8)
    report = plus([cpu.replace(weight=2), cpu.replace(weight=1)], grid)
    assert report.split and report.bytes_copied == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8])
def test_float_reads_normalise_integers(team, dtype):
    grid = (integers((20, 30, 4), 100) * 2).astype(dtype)
    result = np.zeros_like(grid)
    yk.Program(SOURCE, devices=team).halve((30, 20), grid, result)
    assert np.array_equal(result, grid / 2)


def test_sizes_are_the_whole_images_and_unwritten_pixels_stay(team):
    result = np.full((25, 31, 4), -1, np.int32)
    expected = result.copy()
    y, x = np.mgrid[:25, :31:3]
    expected[:, ::3] = np.dstack([x, y, 0 * x + 31, 0 * x + 25])
    assert yk.Program(SOURCE, devices=team).sizes((31, 25), result).split
    assert np.array_equal(result, expected)


def test_a_sampler_argument(team):
    grid = integers((24, 16), 100).astype(np.float32)
    result = np.empty_like(grid)
    kernel = yk.Program(SOURCE, devices=team).shift
    assert kernel((16, 24), grid, yk.Sampler(filter="linear"), result, 16).split
    assert np.allclose(result, (grid + np.vstack([grid[1:], grid[-1]])) / 2, atol=0.5)
    with pytest.raises(yk.ArgumentError, match=r"needs yk.Sampler"):
        kernel((16, 24), grid, 0, result, 16)


def test_three_dimensions(team):
    volume = integers((9, 6, 7)).astype(np.float32)
    result = np.empty_like(volume)
    assert yk.Program(SOURCE, devices=team).deeper((7, 6, 9), volume, result, 7, 6).split
    assert np.array_equal(result, volume[[*range(1, 9), 8]])


def test_one_array_may_be_both_images(team):
    grid = integers((30, 20), 60).astype(np.uint8)
    expected = smooth(grid.astype(np.int32))
    yk.Program(SOURCE, devices=team).plus((20, 30), grid, grid)
    assert np.array_equal(grid, expected)


def test_resident_arrays_and_stream_frames_may_be_images(team):
    kernel = yk.Program(SOURCE, devices=team).halve
    frames = [np.full((20, 30, 3), 8.0 * at, np.float32) for at in range(6)]
    middle = yk.Resident.empty((20, 30, 4), np.float32)

    def step(frame, out):
        kernel((30, 20), frame, middle)
        kernel((30, 20), middle, out)

    results = list(yk.stream(step, frames, ((20, 30, 3), np.float32)))
    assert np.array_equal(results, np.divide(frames, 4))


def test_a_stream_may_update_a_resident_image_in_place(cpu):
    kernel = yk.Program(SOURCE, devices=[cpu]).halve
    state = yk.Resident(np.full((200, 300), 1024, np.float32))

    def step(frame, out):
        kernel((300, 200), state, out)
        kernel((300, 200), state, state)

    results = yk.stream(step, [np.zeros(1)] * 8, (state.shape, np.float32))
    assert [set(each.ravel()) for each in results] == [{512 >> at} for at in range(8)]


def test_an_image_object_past_the_devices_limit_is_tiled_or_refused(cpu):
    small = dataclasses.replace(use_image_objects(cpu), max_image_2d=(32, 16))
    plus([small], integers((50, 100, 4), 60).astype(np.uint8))
    kernel = yk.Program(SOURCE, devices=[small]).anywhere
    with pytest.raises(yk.CapacityError, match=r"100 x 50 pixels.*images of 32 x 16"):
        kernel(4, np.zeros((50, 100), "f"), np.zeros((4, 2), "i"), np.zeros(4, "f"))


@pytest.mark.parametrize(
    ("grid", "problem"),
    [
        (np.zeros((8, 8), np.float32), "needs an array of uint8 or uint16 or uint32"),
        (np.zeros((8, 8, 5), np.uint8), r"1 to 4 channels\), not \(8, 8, 5\)"),
        (np.zeros(8, np.uint8), r"shape \(height, width\)"),
    ],
)
def test_an_array_that_is_no_image_is_refused(cpu, grid, problem):
    with pytest.raises(yk.ArgumentError, match=problem):
        yk.Program(SOURCE, devices=[cpu]).plus((8, 8), grid, np.zeros((8, 8), np.uint8))


def test_a_resident_array_is_current_as_an_image_after_a_launch_on_it_as_a_buffer(team):
    program, (height, width) = yk.Program(SOURCE, devices=team), (40, 64)
    kept, result = (
        yk.Resident(np.zeros((height, width), np.uint32)),
        np.zeros((height, width), "u4"),
    )
    ramp = np.arange(kept.size, dtype=np.int32).reshape(kept.shape)
    program.count(kept.size, kept, 1)
    program.plus((width, height), kept, result)
    assert np.array_equal(result, smooth(ramp))

    program.count(kept.size, kept, 1)
    program.plus((width // 2, height), np.zeros_like(result), kept)
    program.count(kept.size, kept, 1)
    assert np.array_equal(kept.get(), np.hstack([ramp[:, :32], 3 * ramp[:, 32:]]))
