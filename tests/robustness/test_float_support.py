"""Models of devices that lack `double` or `fma`."""

import numpy as np

import yokecl as yk
from tests.models import hardware


def test_unsuffixed_literals_build_without_double_precision(machine):
    machine(hardware.embedded())
    source = "kernel void scale(global float *x) { x[get_global_id(0)] *= 0.1 + M_PI; }"
    values = np.arange(64, dtype="f4")
    yk.Program(source).scale(len(values), values)
    assert np.array_equal(values, np.arange(64, dtype="f4") * (np.float32(0.1) + np.float32(np.pi)))


def test_a_device_without_fma_does_not_fuse_or_share_a_launch_with_one_that_does(machine):
    unfused = hardware.DeviceModel("No FMA", single_fp_config=0)
    machine(hardware.PlatformModel(unfused, name="First"), hardware.integrated_pair())
    source = """
    kernel void square(global float *x) { x += get_global_id(0); *x = *x * *x - 1; }
    kernel void increment(global int *x) { x[get_global_id(0)]++; }"""
    values = np.linspace(1, 2, 64, dtype="f4")
    expected = values * values - 1
    yk.Program(source, devices=yk.devices("all")[0]).square(len(values), values)
    assert np.array_equal(values, expected)

    program = yk.Program(source, devices="all")
    assert "left out: floating-point" in str(program.square.explain(len(values), values))
    assert "left out" not in str(program.increment.explain(len(values), values.view("i4")))
