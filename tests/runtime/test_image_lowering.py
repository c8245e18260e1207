"""Images that are lowered to buffers follow the specification, in scalar and in vector code."""

import dataclasses
import itertools

import numpy as np
import pytest

import yokecl as yk
from tests.kernels import use_image_objects

VECTORIZED_SIZE = (515, 510)
"""Large enough for a CPU to run vector code from the first launch."""
ADDRESSING_MODES = ("clamp_to_edge", "clamp", "repeat", "mirrored_repeat")
SAMPLERS = [
    yk.Sampler(normalized=normalized, addressing=addressing, filter=filter_mode)
    for normalized, addressing, filter_mode in itertools.product(
        (False, True), ADDRESSING_MODES, ("nearest", "linear")
    )
    if normalized or "repeat" not in addressing
]
FORMATS = [
    *[("f", dtype) for dtype in ("u1", "i1", "u2", "i2", "f2", "f4")],
    *[("i", dtype) for dtype in ("i1", "i2", "i4")],
    *[("ui", dtype) for dtype in ("u1", "u2", "u4")],
]
COLOR_TYPES = {"f": ("float4", "f4"), "i": ("int4", "i4"), "ui": ("uint4", "u4")}
POSITION = "int2 p = (int2)(get_global_id(0), get_global_id(1));"


def format_sampler(sampler):
    return (
        f"CLK_NORMALIZED_COORDS_{sampler.normalized!s} | CLK_ADDRESS_{sampler.addressing}"
        f" | CLK_FILTER_{sampler.filter}"
    ).upper()


def expand_channels(pixels):
    """Four channels, with the defaults for those that `pixels` lacks."""
    colors = np.zeros((*pixels.shape[:-1], 4), pixels.dtype)
    colors[..., 3] = 1
    colors[..., : pixels.shape[-1]] = pixels
    return colors


def sample_image(image, coordinates, sampler):
    """The specification's `read_imagef`, at `coordinates` of shape (count, dimensions)."""
    taps_by_dim = []
    for position, extent in zip(coordinates.T, image.shape[-2::-1], strict=True):
        if sampler.addressing == "repeat":
            position = position - np.floor(position)
        elif sampler.addressing == "mirrored_repeat":
            position = abs(position - 2 * np.rint(position / 2))
        position = position * extent if sampler.normalized else position
        position = position - 0.5 * (sampler.filter == "linear")
        first, fraction = np.floor(position).astype(int), position - np.floor(position)
        taps = [(first, 1 - fraction), (first + 1, fraction)]
        taps = taps if sampler.filter == "linear" else [(first, np.ones_like(fraction))]
        low, high = (-1, extent) if sampler.addressing == "clamp" else (0, extent - 1)
        taps_by_dim.append(
            [
                (
                    index % extent if sampler.addressing == "repeat" else index.clip(low, high),
                    weight,
                )
                for index, weight in taps
            ]
        )
    padded = np.pad(image, [(1, 1)] * len(taps_by_dim) + [(0, 0)])
    total = 0
    for taps in itertools.product(*reversed(taps_by_dim)):
        indices, weights = zip(*taps, strict=True)
        total += np.prod(weights, 0)[:, None] * padded[tuple(index + 1 for index in indices)]
    return expand_channels(total)


def run_samplers(device, image, coordinates):
    """By sampler, the color at each of `coordinates`, which count 0 to 1 across the image."""
    dims, count = coordinates.shape[1], len(coordinates)
    vector = "float2" if dims == 2 else "float4"
    source = "".join(
        f"constant sampler_t s{index} = {format_sampler(sampler)};\n"
        for index, sampler in enumerate(SAMPLERS)
    )
    source += f"""kernel void sample(
        read_only image{dims}d_t image, global const {vector} *positions, global float4 *colors) {{
        int i = get_global_id(0);
        {vector} unit = positions[i], pixel = unit * convert_{vector}(get_image_dim(image));"""
    for index, sampler in enumerate(SAMPLERS):
        position = "unit" if sampler.normalized else "pixel"
        source += f"colors[{index * count} + i] = read_imagef(image, s{index}, {position});\n"
    colors = np.empty((len(SAMPLERS), count, 4), np.float32)
    positions = np.pad(coordinates, [(0, 0), (0, dims - 2)]).astype(np.float32)
    yk.Program(source + "}", devices=[device]).sample(count, image, positions, colors)
    return colors


@pytest.mark.parametrize("shape", [(5, 7, 4), (3, 1, 2), (3, 5, 6, 1)], ids=str)
def test_every_sampler_follows_the_specification(runtime, shape):
    random = np.random.default_rng(0)
    image = random.integers(1, 100, shape).astype(np.float32)
    # Every operation on these coordinates is exact.
    coordinates = random.integers(-40, 56, (600, len(shape) - 1)) / 16
    results = run_samplers(runtime.replace(transfer="shared"), image, coordinates)
    for sampler, colors in zip(SAMPLERS, results, strict=True):
        scale = 1 if sampler.normalized else np.array(shape[-2::-1])
        expected = sample_image(image, coordinates * scale, sampler)
        np.testing.assert_array_equal(colors, expected, str(sampler))


def test_image_objects_agree_with_lowered_images(simulator):
    random = np.random.default_rng(1)
    image, coordinates = random.random((5, 7, 4), np.float32), random.uniform(-2, 3, (60, 2))
    expected = run_samplers(use_image_objects(simulator), image, coordinates)
    np.testing.assert_allclose(run_samplers(simulator, image, coordinates), expected, atol=1e-5)


def test_non_finite_and_huge_coordinates_read_pixels_or_the_border(cpu):
    values = [np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, -(2.0**31), -1e-30]
    coordinates = np.array(list(itertools.product(values, repeat=2)))
    memory = np.full((9, 4, 1), 7, np.float32)
    memory[3:6] = 1
    colors = run_samplers(cpu, memory[3:6], coordinates)[..., 0]
    assert (np.isnan(colors) | (colors <= 1)).all()


def convert_formats(device, channel_count, size, formats=FORMATS):
    """Read and write an image of each format. Yields each format with its four arrays."""
    random, shape = np.random.default_rng(2), size[::-1]
    parameters, body, cases = [], POSITION + "int i = p.y * get_global_size(0) + p.x;", []
    for index, (suffix, dtype) in enumerate(formats):
        color_type, color_dtype = COLOR_TYPES[suffix]
        parameters.append(
            f"read_only image2d_t source{index}, global const {color_type} *written{index},"
            f" global {color_type} *read{index}, write_only image2d_t target{index}"
        )
        body += f"""read{index}[i] = read_image{suffix}(source{index}, p);
            write_image{suffix}(target{index}, p, written{index}[i]);"""
        words = random.permutation(np.prod(shape) * channel_count).reshape(*shape, channel_count)
        source = (words * 2654435761).astype(f"u{dtype[1]}").view(dtype)
        bits = random.integers(0, 1 << 32, (*shape, 4), np.uint32)
        written = bits.view(color_dtype) >> (bits % 32).astype("u1") if suffix != "f" else None
        if suffix == "f":
            written = bits.view("f4").copy()
            written[::2] = random.integers(-80000, 80000, written[::2].shape) / 65536
            written[0, :, 0] = np.resize([np.nan, np.inf, -np.inf, -0.0, 65520, 2**-25], size[0])
        cases.append((source, written, np.empty_like(written), np.empty_like(source)))
    text = f"kernel void convert({', '.join(parameters)}) {{ {body} }}"
    yk.Program(text, devices=[device]).convert(size, *itertools.chain(*cases))
    return zip(formats, cases, strict=True)


def decode_pixels(pixels, suffix):
    colors = pixels.astype(COLOR_TYPES[suffix][1])
    if suffix == "f" and pixels.dtype.kind != "f":
        colors = np.maximum(colors / np.float32(np.iinfo(pixels.dtype).max), -1)
    return expand_channels(colors)


def encode_pixels(colors, suffix, dtype):
    if dtype.kind == "f":
        return colors.astype(dtype)
    limits = np.iinfo(dtype)
    if suffix == "f":
        colors = np.rint(np.nan_to_num(colors).clip(-1, 1) * np.float32(limits.max))
    return colors.clip(limits.min, limits.max).astype(dtype)


@pytest.mark.parametrize(
    ("channel_count", "size"), [(1, VECTORIZED_SIZE), (2, (40, 30)), (4, (130, 128))]
)
def test_every_format_is_converted_exactly(runtime, channel_count, size):
    device = runtime.replace(transfer="shared")
    for (suffix, dtype), arrays in convert_formats(device, channel_count, size):
        source, written, read, target = arrays
        with np.errstate(all="ignore"):
            expected_read = decode_pixels(source, suffix)
            expected_target = encode_pixels(written[..., :channel_count], suffix, target.dtype)
        np.testing.assert_array_equal(read, expected_read, f"read_image{suffix} of {dtype}")
        np.testing.assert_array_equal(target, expected_target, f"write_image{suffix} of {dtype}")


def test_a_gpus_image_unit_converts_every_format_alike(runtime):
    if runtime.kind == "cpu":
        pytest.skip("the image functions of CPU runtimes are approximate")
    devices = runtime.replace(transfer="shared"), use_image_objects(runtime)
    # NVIDIA has no signed normalized formats.
    formats = [(suffix, dtype) for suffix, dtype in FORMATS if (suffix, dtype[0]) != ("f", "i")]
    lowered, objects = (convert_formats(device, 4, (130, 128), formats) for device in devices)
    for (pixel_format, arrays), (_, expected_arrays) in zip(lowered, objects, strict=True):
        for array, expected in zip(arrays, expected_arrays, strict=True):
            np.testing.assert_array_equal(array, expected, str(pixel_format))


BLUR = f"""
uint4 load(read_only image2d_t image, sampler_t sampler, int2 p) {{
    return read_imageui(image, sampler, p);
}}
kernel void blur(read_only image2d_t source, sampler_t sampler, write_only image2d_t target) {{
    {POSITION}
    uint4 sum = 0;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -2; dx <= 2; dx++) sum += load(source, sampler, p + (int2)(dx, dy));
    write_imageui(target, p - (int2)(1, 0), sum / 8);
}}"""


def compute_blur(source, addressing):
    height, width = source.shape[:2]
    mode = "edge" if addressing == "clamp_to_edge" else "constant"
    padded = np.pad(source.astype(int), [(1, 1), (1, 3), (0, 0)], mode)
    windows = (padded[y : y + height, x : x + width] for y in range(3) for x in range(5))
    return np.minimum(sum(windows) // 8, 255)


@pytest.mark.parametrize("size", [(37, 20), VECTORIZED_SIZE], ids=str)
def test_a_padded_launch_reads_borders_and_drops_writes_outside(team, size):
    source = np.random.default_rng(3).integers(0, 256, (*size[::-1], 4), np.uint8)
    kernel = yk.Program(BLUR, devices=team).blur
    for addressing in ("clamp", "clamp_to_edge"):
        memory = np.full((size[1] + 2, size[0], 4), 9, np.uint8)
        sampler = yk.Sampler(addressing=addressing)
        assert kernel((size[0] + 3, size[1] + 1), source, sampler, memory[1:-1]).split
        np.testing.assert_array_equal(memory[1:-1], compute_blur(source, addressing))
        assert (memory[[0, -1]] == 9).all()


def test_a_team_may_mix_image_objects_and_buffers(cpu):
    team = [cpu.replace(weight=1), use_image_objects(cpu).replace(weight=1)]
    source = np.random.default_rng(4).integers(0, 256, (40, 50, 4), np.uint8)
    kernel = yk.Program(BLUR, devices=team).blur
    for wrap in (np.array, yk.Resident):
        target = wrap(np.zeros_like(source))
        assert kernel((50, 40), wrap(source), yk.Sampler(), target, global_offset=(1, 0)).split
        result = target.get() if wrap is yk.Resident else target
        np.testing.assert_array_equal(result, compute_blur(source, "clamp_to_edge"))


@pytest.mark.parametrize("transfer", ["shared", "staged"])
def test_a_device_needs_no_image_support(cpu, transfer):
    device = dataclasses.replace(cpu.replace(transfer=transfer), max_image_2d=(), kind="gpu")
    source = np.random.default_rng(5).integers(0, 256, (3, 70000, 4), np.uint8)
    target = np.empty_like(source)
    yk.Program(BLUR, devices=[device]).blur((70001, 3), source, yk.Sampler(), target)
    np.testing.assert_array_equal(target, compute_blur(source, "clamp_to_edge"))


def test_repeated_calls_follow_their_sampler_and_format(cpu):
    kernel, random = yk.Program(BLUR, devices=[cpu]).blur, np.random.default_rng(6)
    memory, target = np.empty(8 * 9 * 4 + 1, np.uint8), np.empty((8, 9, 4), np.uint8)
    sources = [memory[:-1].reshape(8, 9, 4), memory[1:].reshape(8, 9, 4)]
    sources.append(np.empty((8, 9, 4), np.uint16))
    for source, addressing in itertools.product(sources, ("clamp", "clamp_to_edge")):
        for _ in range(8):
            source[:] = random.integers(0, 256, source.shape)
            report = kernel((10, 8), source, yk.Sampler(addressing=addressing), target)
            np.testing.assert_array_equal(target, compute_blur(source, addressing))
        assert (report.bytes_copied > 0) == (source is sources[1])  # Its pixels are misaligned.


def test_resident_images_stay_on_a_staged_cpu(cpu):
    kernel = yk.Program(BLUR, devices=[cpu.replace(transfer="staged")]).blur
    expected = np.random.default_rng(8).integers(0, 99, (20, 30, 4), np.uint8)
    source, target = yk.Resident(expected), yk.Resident(expected)
    for _ in range(6):
        report = kernel((31, 20), source, yk.Sampler(), target)
        source, target, expected = target, source, compute_blur(expected, "clamp_to_edge")
    assert report.bytes_copied == 0
    np.testing.assert_array_equal(source.get(), expected)


def test_an_image_may_have_more_pixels_than_an_int_counts(cpu, tmp_path):
    source = f"""kernel void mark(write_only image2d_t image) {{
        {POSITION} write_imageui(image, p, (uint4)(p.x + 1));
    }}"""
    kernel = yk.Program(source, devices=[cpu]).mark
    image = np.memmap(tmp_path / "sparse.raw", np.uint8, "w+", shape=(70000, 32768))
    kernel((4, 1), image, global_offset=(0, 69999))
    assert image[-1, :5].tolist() == [1, 2, 3, 4, 0]
    with pytest.raises(yk.ArgumentError, match="sides that an int coordinate can reach"):
        kernel((4, 1), image.reshape(1, -1))


def test_the_channel_queries_describe_the_array(cpu):
    source = """kernel void query(read_only image2d_t a, read_only image2d_t b, global int *out) {
        out[0] = get_image_channel_order(a) == CLK_RG;
        out[1] = get_image_channel_data_type(a) == CLK_SNORM_INT16;
        out[2] = get_image_channel_order(b) == CLK_RGBA;
        out[3] = get_image_channel_data_type(b) == CLK_UNSIGNED_INT8;
        out[4] = read_imagef(a, (int2)(0)).w + read_imageui(b, (int2)(0)).w;
    }"""
    results, images = np.zeros(5, np.int32), (np.zeros((2, 2, 2), "i2"), np.zeros((2, 2, 4), "u1"))
    yk.Program(source, devices=[cpu]).query(1, *images, results)
    assert results.tolist() == [1] * 5


def test_a_read_write_image_is_updated_in_place(cpu):
    source = f"""kernel void square(read_write image2d_t image) {{
        {POSITION}
        write_imagef(image, p, read_imagef(image, p) + 1);
        atomic_work_item_fence(CLK_IMAGE_MEM_FENCE, memory_order_acq_rel, memory_scope_work_item);
        write_imagef(image, p, read_imagef(image, p) * read_imagef(image, p));
    }}
    kernel void swap(read_write image2d_t image) {{
        {POSITION}
        float4 neighbor = read_imagef(image, (int2)(p.x ^ 1, p.y));
        barrier(CLK_IMAGE_MEM_FENCE);
        write_imagef(image, p, neighbor);
    }}
    kernel void smear(read_write image2d_t image) {{
        {POSITION}
        write_imagef(image, p, read_imagef(image, p + 1));
    }}"""
    program = yk.Program(source, options=["-cl-std=CL3.0"], devices=[cpu.replace(weight=1)] * 2)
    image = np.random.default_rng(7).integers(0, 99, (512, 520)).astype(np.float32)
    expected = ((image + 1) ** 2)[:, np.arange(520) ^ 1]
    assert program.square((520, 512), image).split
    program.swap((520, 512), image, local_size=(8, 1))
    np.testing.assert_array_equal(image, expected)
    assert not program.smear((519, 511), image).split
