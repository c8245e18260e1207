"""A kernel can observe an argument without accessing its memory: null tests, comparisons, sizes."""

import numpy as np
import pytest

import yokecl as yk

SOURCE = """
kernel void add_head(global const int *bias, global int *out) {
    if (!bias) return;
    size_t i = get_global_id(0);
    out[i] = i < 16 ? bias[i] : 7;
}
kernel void compare(global const int *a, global const int *b, global int *out) {
    out[get_global_id(0)] = 1000 * (a != 0) + 100 * (a == b) + 10 * (a + 4 == b) + (a == out);
}
kernel void add_optional(global const int *bias, global int *out) {
    out[get_global_id(0)] += bias ? bias[get_global_id(0)] : 1;
}
kernel void gather(global const int *table, global int *out, int enabled) {
    if (enabled) out[get_global_id(0)] = table[out[get_global_id(0)]];
}
"""
# A built-in that is named by an option cannot be edited, so these kernels run from the user's text.
OPTIONS = ["-DLOAD=read_imagef", "-DWIDTH=get_image_width"]
UNREWRITTEN = """
constant sampler_t nearest = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
kernel void crop(read_only image2d_t src, write_only image2d_t dst, int shift) {
    int2 p = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(dst, p + shift, LOAD(src, nearest, p + 4));
}
kernel void measure(read_only image2d_t src, global int *out) {
    out[1000 + get_global_id(0)] = WIDTH(src);
}
kernel void count(read_only image2d_t src, global int *out) {
    atomic_add(out + 1000, WIDTH(src));
}
"""


@pytest.fixture(params=["shared", "staged"])
def device(request, runtime):
    return runtime.replace(transfer=request.param if runtime.kind == "cpu" else "staged")


@pytest.mark.parametrize("wrap", [np.asarray, yk.Resident])
def test_an_argument_is_not_null_in_slabs_that_do_not_access_it(team, wrap):
    out = wrap(np.zeros(1 << 16, np.int32))
    report = yk.Program(SOURCE, devices=team).add_head(out.size, wrap(np.full(16, 3, "i4")), out)
    assert report.split and np.asarray(out).tolist() == [3] * 16 + [7] * (out.size - 16)


def test_an_argument_is_not_null_under_default_settings():
    out = np.zeros(1 << 24, np.int32)
    yk.Program(SOURCE).add_head(out.size, np.full(16, 7, np.int32), out)
    assert (out == 7).all()


def test_pointers_that_are_never_accessed_compare_as_their_arrays_do(device):
    compare = yk.Program(SOURCE, devices=[device]).compare
    first, second, out = np.zeros((3, 64), np.int32)
    cases = [
        (first, second, 1000),
        (first, first, 1100),
        (first, first[4:], 1010),
        (out, second, 1001),
        (yk.Resident(first), yk.Resident(first), 1000),
        (None, second, 0),
        (None, None, 100),
    ]
    for a, b, expected in cases:
        for _ in range(50):  # Enough launches for the cached command list.
            out[:] = -1
            compare(out.size, a, b, out)
            assert (out == expected).all()


def test_a_launch_is_split_only_if_rebasing_cannot_change_a_pointer_comparison():
    compare, (first, out) = yk.Program(SOURCE).compare, np.zeros((2, 1 << 14), np.int32)
    assert "compares pointers" in compare.explain(out.size, first, first, out).reason
    assert compare.explain(out.size, out, out, out).split
    assert compare.explain(out.size, None, first, out).split


@pytest.mark.parametrize("bias, expected", [(None, 0), (np.ones(4, np.int32), 1000)])
def test_a_stream_passes_arguments_that_are_never_accessed(device, bias, expected):
    compare = yk.Program(SOURCE, devices=[device]).compare
    frames = (np.zeros(64, np.int32) for _ in range(80))
    results = yk.stream(lambda frame, out: compare(64, bias, frame, out), frames, (64, np.int32))
    assert np.array_equal(list(results), np.full((80, 64), expected))


def test_none_is_a_null_pointer(team):
    program, out = yk.Program(SOURCE, devices=team), np.zeros(1 << 14, np.int32)
    assert program.add_optional(out.size, None, out).split
    program.add_optional(out.size, np.full(out.size, 5, np.int32), out)
    program.add_optional.submit(out.size, None, out).result()
    assert (out == 7).all()


def test_none_is_refused_if_the_kernel_accesses_it():
    program, out = yk.Program(SOURCE), np.zeros(64, np.int32)
    program.gather(64, None, out, 0)
    with pytest.raises(yk.ArgumentError, match=r"reads `table` at line 14 .* is None"):
        program.gather(64, None, out, 1)
    with pytest.raises(yk.ArgumentError, match=r"writes `out` at line 8 .* is None"):
        program.compare(64, out, out, None)


@pytest.mark.parametrize("wrap", [np.asarray, yk.Resident])
@pytest.mark.parametrize("shift", [0, 3])
def test_images_are_not_cropped_for_a_source_that_is_not_rewritten(device, shift, wrap):
    src = np.arange(1600, dtype=np.float32).reshape(40, 40)
    expected = np.full((32 + 2 * shift,) * 2, -1, np.float32)
    dst = wrap(expected.copy())
    expected[shift : shift + 32, shift : shift + 32] = src[4:36, 4:36]
    program = yk.Program(UNREWRITTEN, options=OPTIONS, devices=[device])
    program.crop((32, 32), wrap(src), dst, shift)
    assert np.array_equal(dst, expected)


def test_a_source_that_is_not_rewritten_sees_image_sizes_and_buffer_offsets(device):
    program = yk.Program(UNREWRITTEN, options=OPTIONS, devices=[device])
    image, out = np.zeros((8, 40), np.float32), np.zeros(1 << 20, np.int32)
    program.count(1 << 20, image, out)
    assert out[1000] == 40 << 20 and np.count_nonzero(out) == 1
    program.measure(out.size - 1000, image, out)
    assert (out[1000:] == 40).all() and not out[:1000].any()


def test_a_read_only_view_of_an_output_is_copied_for_a_kernel_without_a_proof():
    source = """kernel void shift(global const int *src, global int *dst) {
        dst[get_global_id(0)] = 1 + *(global int *)((size_t)src + 4 * get_global_id(0)); }"""
    values = np.arange(64, dtype=np.int32)
    view = values.view()
    view.flags.writeable = False
    yk.Program(source).shift(64, view, values)
    assert values.tolist() == list(range(1, 65))
