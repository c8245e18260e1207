"""Any ordinary array gives the right result, and a wrong call is refused before anything runs."""

import array
import re

import numpy as np
import pytest

import yokecl as yk
from tests.kernels import SOURCE, integers

TYPED = """
typedef struct { uchar r, g, b, a; } Pixel;
typedef struct { char tag; float3 at; } Body;
kernel void values(global float *out, uchar c, int i, ulong l, float f, float3 v, Pixel p) {
    out[0] = c; out[1] = i; out[2] = l >> 60; out[3] = f; out[4] = v.z; out[5] = p.b;
}
kernel void swap(global Pixel *p) {
    size_t i = get_global_id(0);
    uchar r = p[i].r; p[i].r = p[i].b; p[i].b = r;
}
kernel void lift(global Body *b) { b[get_global_id(0)].at.z += b[get_global_id(0)].tag; }
kernel void points(global float3 *p) { p[get_global_id(0)].x = 1; }
kernel void sums(global const int *src, global int *dst, local int *scratch) {
    scratch[get_local_id(0)] = src[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        int sum = 0;
        for (int k = 0; k < get_local_size(0); k++) sum += scratch[k];
        dst[get_group_id(0)] = sum;
    }
}
kernel __attribute__((reqd_work_group_size(8, 1, 1))) void eights(global int *dst) {
    dst[get_global_id(0)] = get_local_id(0);
}
kernel void flat(global int *dst) { dst[get_global_id(1) * 4 + get_global_id(0)] = 1; }
kernel void two(global int *a, global int *b) { a[get_global_id(0)] = 1; b[get_global_id(0)] = 2; }
"""
GOOD = {"c": 1, "i": 1, "l": 1, "f": 1, "v": (1, 2, 3), "p": (1, 2, 3, 4)}
PIXEL = np.dtype([(name, "u1") for name in "rgba"])


@pytest.fixture(scope="module")
def program(cpu):
    team = [cpu.replace(weight=1), cpu.replace(weight=1, transfer="staged")]
    return yk.Program(SOURCE + TYPED, devices=team)


def misaligned(values):
    moved = np.empty(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    moved[...] = values
    return moved


FORMS = {
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "fortran": np.asfortranarray,
    "swapped": lambda a: a.astype(">f4"),
    "misaligned": misaligned,
    "subclass": lambda a: a.copy().view(np.recarray),
}


@pytest.mark.parametrize("source", FORMS)
@pytest.mark.parametrize("target", FORMS)
def test_the_kernel_sees_any_array_in_c_order(program, source, target):
    values = np.arange(600, dtype=np.float32).reshape(20, 30)
    src, dst = FORMS[source](values), FORMS[target](-values)
    program.scale(500, src, dst, 3)
    assert np.array_equal(dst.ravel(), np.where(np.arange(600) < 500, 3, -1) * values.ravel())
    assert np.array_equal(src, values)


def test_reordering_counts_as_copying(cpu):
    values = np.zeros(2000, np.int32)
    assert yk.Program(SOURCE, devices=[cpu]).bump(1000, values[::2]).bytes_copied == 8000
    assert values.tolist() == [1, 0] * 1000


def test_buffer_protocol_and_dlpack_objects_are_changed_in_place(program):
    class Tensor:
        values = np.zeros(100, np.int32)
        __dlpack__, __dlpack_device__ = values.__dlpack__, values.__dlpack_device__

    plain = array.array("i", [0] * 100)
    program.bump(100, plain)
    program.bump(100, Tensor())
    assert plain.tolist() == Tensor.values.tolist() == [1] * 100


def test_empty_launches_and_untouched_empty_arrays(program):
    nothing = np.empty(0, np.float32)
    report = program.scale(0, nothing, nothing, 1)
    assert not report.split and not any(share.work_items for share in report.shares)
    program.sparse(10, np.zeros(10, np.int32), np.empty(0, np.int32))


def test_aliasing_is_judged_at_each_launch(program):
    values = np.arange(4001, dtype=np.float32)
    assert program.scale(4001, values, values, 2).split
    assert np.array_equal(values, np.arange(4001) * 2)
    assert not program.scale.explain(4000, values[1:], values[:-1], 1).split
    assert program.scale(2000, values[:3000], values[2000:], 0.5).split
    assert np.array_equal(values[2000:4000], np.arange(2000))


def test_one_strided_view_passed_twice_is_one_array(program):
    values = np.arange(200, dtype=np.float32)
    program.scale(100, values[::2], values[::2], 0)
    program.scale(100, values[1::2], values[::2], -1)
    assert np.array_equal(values[::2], -values[1::2])
    counts = np.zeros(200, np.int32)
    program.two(100, counts[::2], counts[1::2])
    assert counts.tolist() == [1, 2] * 100
    with pytest.raises(yk.ArgumentError, match="both written and share memory"):
        program.two(100, counts[::2], counts[:100])


def test_values_are_converted_to_the_declared_types(program):
    out = np.zeros(6, np.float32)
    pixel = np.array((1, 2, 3, 4), PIXEL)
    for p in (pixel, pixel[()], (1, 2, 3, 4), {"r": 1, "g": 2, "b": 3, "a": 4}):
        program.values(1, out, np.int64(255), -7.0, 2**64 - 1, 2, np.array([1, 2, 0.5]), p)
        assert out.tolist() == [255, -7, 15, 2, 0.5, 3]


@pytest.mark.parametrize(
    ("name", "value", "problem"),
    [
        ("c", 256, "holds 0 to 255, and 256 does not fit"),
        ("c", -1, "-1 does not fit"),
        ("i", np.int64(2**31), "2147483648 does not fit"),
        ("i", 1.5, "needs an integer, not 1.5"),
        ("i", float("nan"), "needs an integer"),
        ("i", "3", "needs a number, not '3'"),
        ("i", np.zeros(3), "needs a number, not an array of shape (3,)"),
        ("f", 1e39, "does not fit"),
        ("v", (1, 2), "values, not a tuple of 2"),
        ("p", (1, 2, 3, 300), "300 does not fit"),
        ("p", {"r": 1}, "has the fields"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(program, name, value, problem):
    out = np.zeros(6, np.float32)
    with pytest.raises(yk.ArgumentError, match=f"values: argument '{name}'.*{re.escape(problem)}"):
        program.values(1, out, *{**GOOD, name: value}.values())
    assert not out.any()


def test_structs_take_matching_structured_or_plain_arrays(program):
    pixels = np.arange(400, dtype=np.uint8).reshape(100, 4)
    expected = pixels[:, [2, 1, 0, 3]]
    program.swap(100, pixels)
    assert np.array_equal(pixels, expected)
    program.swap(100, pixels.view(PIXEL))
    assert np.array_equal(pixels[:, [2, 1, 0, 3]], expected)
    layout = {"names": ["tag", "at"], "formats": ["i1", "3f4"], "offsets": [0, 16], "itemsize": 32}
    bodies = np.zeros(50, layout)
    bodies["tag"] = 3
    program.lift(50, bodies)
    assert (bodies["at"] == [0, 0, 3]).all()


@pytest.mark.parametrize(
    ("kernel", "argument", "problem"),
    [
        ("bump", np.zeros(8), "needs elements of int32, but the array has float64"),
        ("bump", np.zeros(8, np.uint32), "but the array has uint32"),
        ("bump", np.zeros(8, object), "Python objects"),
        ("bump", [0] * 8, "needs a NumPy array, not a list of 8"),
        ("bump", None, "reads `values` .* is None"),
        ("bump", np.broadcast_to(np.int32(0), 8), "the array is read-only"),
        ("bump", np.zeros(2, np.int32), "values"),
        ("swap", np.zeros(8, [(name, "u1") for name in "bgra"]), "needs elements of"),
        ("swap", np.zeros(8, [(name, "u1") for name in "rgb"]), "needs elements of"),
        ("lift", np.zeros(8, [("tag", "i1"), ("at", "3f4")]), "needs elements of"),
        ("points", np.zeros((16, 3), np.float32), "take the room of four"),
    ],
)
def test_a_wrong_array_is_refused(program, kernel, argument, problem):
    with pytest.raises(yk.ArgumentError, match=problem):
        program[kernel](8, argument)


def test_a_read_only_input_is_fine(program):
    src, dst = np.ones(64, np.float32), np.zeros(64, np.float32)
    src.flags.writeable = False
    program.scale(64, src, dst, 2)
    assert (dst == 2).all()


@pytest.mark.parametrize(
    ("size", "keywords", "problem"),
    [
        (-1, {}, "global_size must be at least 0"),
        (8.0, {}, "global_size must be an integer"),
        ((2, 2, 2, 1), {}, "1 to 3 numbers"),
        (2**60, {}, "past the limit"),
        (8, {"local_size": 3}, r"does not divide.*launch \(9,\)"),
        (8, {"local_size": (2, 2)}, "differ in dimensions"),
        (8, {"local_size": 0}, "local_size must be at least 1"),
        (8, {"global_offset": -1}, "global_offset must be at least 0"),
        (1 << 16, {"local_size": 1 << 16}, "does not fit"),
    ],
)
def test_wrong_sizes_are_refused(program, size, keywords, problem):
    with pytest.raises(yk.ArgumentError, match=problem):
        program.bump(size, np.zeros(1 << 16, np.int32), **keywords)


def test_the_argument_count_is_checked(program):
    with pytest.raises(
        yk.ArgumentError, match=r"3 arguments \(src, dst, factor\), but was given 1"
    ):
        program.scale(8, np.zeros(8, np.float32))


def test_local_memory(program):
    src, dst = integers(640), np.zeros(10, np.int32)
    assert program.sums(640, src, dst, yk.Local(256), local_size=64).split
    assert np.array_equal(dst, src.reshape(10, 64).sum(1))
    with pytest.raises(yk.ArgumentError, match=r"needs yk.Local\(nbytes\), not 256"):
        program.sums(640, src, dst, 256, local_size=64)
    with pytest.raises(yk.ArgumentError, match="bytes of local memory"):
        program.sums(640, src, dst, yk.Local(1 << 30), local_size=64)


def test_a_required_local_size_is_used_and_enforced(program):
    dst = np.zeros(32, np.int32)
    program.eights(32, dst)
    assert dst.tolist() == list(range(8)) * 4
    with pytest.raises(yk.ArgumentError, match=r"requires work-groups of \(8, 1, 1\)"):
        program.eights(32, dst, local_size=4)


def test_a_two_dimensional_kernel_launched_flat_warns_at_the_call(program):
    with pytest.warns(UserWarning, match="the launch is 1-D") as caught:
        program.flat(4, np.zeros(16, np.int32))
    assert caught[0].filename == __file__


def test_explain_runs_nothing_and_names_the_line(program):
    where, dst = integers(100, 100), np.zeros(100, np.int32)
    plan = program.scatter.explain(100, where, dst)
    assert not plan.split and "dst[where[i]] = i;" in str(plan)
    text = str(program.smooth.explain((10, 10), where, dst, 10, 10))
    assert "splits along dimension 1" in text and "reads elements [30:60]" in text
    assert not dst.any()
