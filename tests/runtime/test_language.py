"""Versions and optional features of OpenCL C, as each device has them."""

import numpy as np
import pytest

import yokecl as yk
from tests.conftest import real_devices
from tests.runtime.test_includes import create_pair, run_fill

GLOBAL_TABLE = """
global int table[4];
kernel void store(int base) { table[get_global_id(0)] = base + get_global_id(0); }
kernel void load(global int *a) { a[get_global_id(0)] = table[get_global_id(0) % 4]; }
kernel void count(global int *a) { static global int calls = 10; a[0] = ++calls; }
"""


def require_opencl_c_2(device):
    if device.compiles_per_local_size and not device.driver_version.startswith("3."):
        pytest.skip("later versions of PoCL refuse -cl-std=CL2.0")


def find_device(capability):
    """A device with an extension or a feature of OpenCL C 3.0."""
    for device in real_devices():
        features = device.cl.opencl_c_features if device.version >= "OpenCL 3" else ()
        if capability in {*device.extensions, *(feature.name for feature in features)}:
            return device
    return pytest.skip(f"no device has {capability}")


@pytest.mark.parametrize(
    ("capability", "options", "statements"),
    [
        ("__opencl_c_int64", "", "int v = as_size_t(3L) + as_intptr_t(4UL);"),
        ("cl_khr_fp16", "", "int v = (int)HALF_MAX - 65500 + (int)M_PI_H;"),
        ("__opencl_c_images", "-cl-std=CL2.0", "int v = CLK_sRGBA - CLK_Rx;"),
        ("__opencl_c_pipes", "-cl-std=CL2.0", "int v = ATOMIC_FLAG_INIT + ATOMIC_VAR_INIT(7);"),
        ("__opencl_c_subgroups", "-cl-std=CL3.0", "int v = sub_group_reduce_max(7);"),
        ("cl_khr_subgroup_shuffle", "-cl-std=CL3.0", "int v = sub_group_shuffle(7, 0u);"),
        ("cl_intel_subgroups", "", "int v = intel_sub_group_shuffle(7, get_sub_group_id() * 0);"),
        ("cl_khr_extended_bit_ops", "-cl-std=CL3.0", "int v = bit_reverse(0xE0000000u);"),
    ],
)
def test_valid_source_is_analysed_and_split(capability, options, statements):
    pragma = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n" * (capability == "cl_khr_fp16")
    source = f"{pragma}kernel void fill(global int *a) {{ {statements} a[get_global_id(0)] = v; }}"
    program = yk.Program(source, options=options, devices=create_pair(find_device(capability)))
    assert run_fill(program.fill, 1 << 15) == 7


def test_floats_are_added_atomically():
    source = "kernel void add(global atomic_float *sum) { atomic_fetch_add(sum, 1.0f); }"
    device = find_device("cl_ext_float_atomics")
    total = np.zeros(1, np.float32)
    report = yk.Program(source, options="-cl-std=CL3.0", devices=create_pair(device)).add(
        999, total
    )
    assert total[0] == 999 and report.split


def test_a_read_write_image_follows_the_drivers_default_version(runtime):
    source = """kernel void twice(read_write image2d_t image) {
        int2 p = (int2)(get_global_id(0), get_global_id(1));
        write_imagef(image, p, 2 * read_imagef(image, p));
    }"""
    options = "" if runtime.compiles_per_local_size else "-cl-std=CL3.0"
    pixels = np.arange(256, dtype=np.float32).reshape(8, 8, 4)
    expected = 2 * pixels
    yk.Program(source, options=options, devices=create_pair(runtime)).twice((8, 8), pixels)
    assert np.array_equal(pixels, expected)


def test_a_split_keeps_the_sub_groups_of_the_whole_launch():
    device = find_device("__opencl_c_subgroups")
    source = """kernel void scan(global int *a, int n) {
        int i = get_global_id(0);
        if (i < n) a[i] = sub_group_scan_inclusive_add(i) + get_sub_group_size();
    }"""
    expected, values = np.zeros((2, 1 << 15), np.int32)
    whole, split = (
        yk.Program(source, options="-cl-std=CL3.0", devices=team).scan
        for team in (device, create_pair(device))
    )
    whole(expected.size, expected, expected.size)
    assert split(values.size, values, values.size).split
    assert expected.all() and np.array_equal(values, expected)


def test_sub_groups_keep_a_launch_on_one_model_of_device(simulator):
    team = [device.replace(weight=1) for device in (find_device("cl_intel_subgroups"), simulator)]
    source = "kernel void k(global int *a) { a[get_global_id(0)] = get_max_sub_group_size(); }"
    values = np.zeros(1 << 15, np.int32)
    report = yk.Program(source, devices=team).k(values.size, values)
    assert not report.split and "sub-groups" in report.reason
    assert values[0] > 0 and (values == values[0]).all()


def test_kernels_share_the_global_variables_of_their_own_program():
    team = create_pair(find_device("__opencl_c_program_scope_global_variables"))
    programs = [yk.Program(GLOBAL_TABLE, options="-cl-std=CL3.0", devices=team) for _ in range(2)]
    for base, program in enumerate(programs):
        program.store(4, 100 * base)
    for base, program in enumerate(programs):
        values = np.zeros(64, np.int32)
        report = program.load(64, values)
        assert np.array_equal(values, 100 * base + np.arange(64) % 4)
        assert not report.split and "`global` variable" in report.reason
        counts = [np.zeros(size, np.int32) for size in range(1, 21)]
        for future in [program.count.submit(1, count) for count in counts]:
            future.result()
        assert [count[0] for count in counts] == list(range(11, 31))


def test_a_device_that_would_lose_global_variables_is_refused_or_left_out(runtime):
    require_opencl_c_2(runtime)
    values = np.zeros(4, np.int32)
    for team in ([runtime], [runtime, *real_devices()]):
        try:
            program = yk.Program(GLOBAL_TABLE, options="-cl-std=CL2.0", devices=team)
        except yk.BuildError as error:
            assert "does not keep such variables" in str(error)
            assert all(device.compiles_per_local_size for device in team)
        else:
            program.store(4, len(team))
            program.load(4, values)
            assert np.array_equal(values, len(team) + np.arange(4))


def test_a_global_table_that_is_only_read_works_on_every_runtime(runtime):
    require_opencl_c_2(runtime)
    source = """global int table[2] = {7, 7};
    kernel void fill(global int *a) { a[get_global_id(0)] = table[get_global_id(0) % 2]; }"""
    values = np.zeros(64, np.int32)
    yk.Program(source, options="-cl-std=CL2.0", devices=runtime).fill(64, values)
    assert (values == 7).all()
