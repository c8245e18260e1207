"""Compiler options, conversions, and the default global size."""

from pathlib import Path

import numpy as np
import pytest

REDUCTIONS = """
kernel void sum_by_exchange(global const float *src, volatile global float *dst) {
    float value = src[get_global_id(0)];
    int expected, actual = as_int(dst[0]);
    do {
        expected = actual;
        int desired = as_int(as_float(expected) + value);
        actual = atomic_cmpxchg((volatile global int *)dst, expected, desired);
    } while (actual != expected);
}

kernel void sum_groups(global const float *src, global float *dst) {
    local float values[16];
    values[get_local_id(0)] = src[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0)) return;
    float sum = 0;
    for (int i = 0; i < 16; i++) sum += values[i];
    dst[get_group_id(0)] = sum;
}

kernel void sum_rows(global const float *src, global float *dst) {
    for (int i = 0; i < 16; i++) dst[get_global_id(0)] += src[get_global_id(0) * 16 + i];
}

kernel void crop(global const float *src, global float *dst) {
    dst[get_global_id(0)] = src[get_global_id(0)];
}
"""


@pytest.mark.parametrize("shape", [(256,), (1, 256)])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("sum_by_exchange --out b.npy --shape 1", [256]),
        ("sum_by_exchange dst=zero.npy --out dst=b.npy", [256]),
        ("sum_groups --out b.npy --shape 16 --local 16", [16] * 16),
    ],
)
def test_a_reduction_requires_a_size(cli, shape, options, expected):
    Path("k.cl").write_text(REDUCTIONS)
    np.save("a.npy", np.ones(shape, np.float32))
    np.save("zero.npy", np.zeros(1, np.float32))
    outcome = cli(f"run k.cl src=a.npy --kernel {options}")
    assert (outcome.status, outcome.err[-11:]) == (2, "add --size\n")
    assert cli(f"run k.cl src=a.npy --kernel {options} --size 256").status == 0
    assert np.load("b.npy").tolist() == expected


@pytest.mark.parametrize(("kernel", "expected"), [("sum_rows", 16), ("crop", 1)])
def test_one_work_item_for_each_output_element_requires_no_size(cli, kernel, expected):
    Path("k.cl").write_text(REDUCTIONS)
    np.save("a.npy", np.ones(256, np.float32))
    assert cli(f"run k.cl src=a.npy --kernel {kernel} --out b.npy --shape 16").status == 0
    assert np.load("b.npy").tolist() == [expected] * 16


def test_axes_of_length_one_are_not_launch_dimensions(cli):
    np.save("a.npy", np.ones((1, 1, 1, 6, 8), np.float32))
    plan = cli("explain k.cl --kernel blur src=a.npy width=8 height=6 --json").json
    assert plan["global_size"] == [8, 6]


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_64_bit_integers_do_not_fit_in_double(increment, dtype):
    np.save("a.npy", np.array([2**53 + 1], dtype))
    increment("a.npy", "b.npy", "-DT=double", error=f"a.npy holds {dtype}, which does not fit")


def test_32_bit_integers_fit_in_double(increment):
    np.save("a.npy", np.array([2**32 - 1], np.uint32))
    increment("a.npy", "b.npy", "-DT=double")
    assert np.load("b.npy").tolist() == [2**32]


def test_include_directories_and_build_options(cli):
    Path("my headers").mkdir()
    Path("my headers/gain.h").write_text("#define GAIN 7\n")
    Path("k.cl").write_text("""
    #include "gain.h"
    kernel void fill(global int *dst) { dst[get_global_id(0)] = GAIN * __OPENCL_C_VERSION__; }
    """)
    arguments = "k.cl -I 'my headers' --build-option -cl-std=CL1.1 --out b.npy --shape 2"
    assert cli(f"explain {arguments}").status == 0
    assert cli(f"run {arguments}").status == 0
    assert np.load("b.npy").tolist() == [770, 770]


def test_a_const_input_is_unchanged_without_a_proof(cli):
    Path("k.cl").write_text("""
    kernel void opaque(global const int *src, global int *dst) {
        global int *alias = (global int *)((size_t)src ^ (size_t)dst[get_global_id(0)]);
        goto copy;
    copy:
        dst[get_global_id(0)] = alias[get_global_id(0)] + 1;
        alias[get_global_id(0)] = 0;
    }""")
    np.save("a.npy", np.arange(8, dtype=np.int32))
    assert not cli("run k.cl src=a.npy --out b.npy --json").json["split"]
    assert np.load("b.npy").tolist() == list(range(1, 9))
    assert np.load("a.npy").tolist() == list(range(8))


def test_a_raw_file_keeps_its_byte_order_in_place(increment):
    np.arange(6, dtype=">u2").tofile("a.raw")
    increment("a.raw", "a.raw", "--shape src=6 --type 'src=>u2'")
    assert np.fromfile("a.raw", ">u2").tolist() == list(range(1, 7))
