"""The scenarios on models of the boards that they come from."""

import itertools
import json
import runpy
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import yokecl as yk
from tests import kernels
from tests.models import hardware
from tests.robustness import jobs
from yokecl.driver import host

EXAMPLES = Path(__file__).parents[2] / "examples"

_SOURCE = """
kernel void render(global float *image, int width) {
    int x = get_global_id(0), y = get_global_id(1);
    image[y * width + x] = x - 2 * y;
}
kernel void paint(write_only image2d_t image) {
    int x = get_global_id(0), y = get_global_id(1);
    write_imagef(image, (int2)(x, y), (float4)(x - 2 * y));
}
kernel void multiply(global const float *a, global const float *b, global float *c, int n) {
    int column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}"""


def _rendered(image):
    y, x = np.indices(image.shape)
    return (image == x - 2 * y).all()


@pytest.fixture
def example(monkeypatch, tmp_path):
    """Runs an example, which checks its own results."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example", "--small"])
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


@pytest.mark.parametrize("name", ["large_image", "large_image2d", "matrix_product"])
def test_an_example_runs_on_the_xu4(machine, example, name):
    model = machine(hardware.odroid_xu4())
    example(name)
    assert model.calls["kernel"] > 0


def test_the_xu4s_namesakes_are_both_found_and_import_memory(machine):
    machine(hardware.odroid_xu4())
    large, small = yk.devices()
    assert large != small and yk.devices("mali") == [large, small] and yk.devices("1") == [small]
    assert all("cl_arm_import_memory" in each.transfer_reason for each in (large, small))


def test_the_xu4_renders_a_mapped_image_two_to_one_without_copies(machine, tmp_path):
    model = machine(hardware.odroid_xu4())
    model.keep_time()
    image = yk.memmap(tmp_path / "large.npy", (1000, 1001), np.float32)
    report = yk.Program(_SOURCE).render((1001, 1000), image, 1001)
    assert _rendered(image)
    assert report.bytes_copied == model.copied.total() == 0
    large, small = report.shares
    assert large.work_items / small.work_items == pytest.approx(2, rel=0.15)
    assert large.busy_seconds == pytest.approx(small.busy_seconds, rel=0.15)


def test_the_xu4_renders_an_image2d_without_copies(machine, tmp_path):
    model = machine(hardware.odroid_xu4())
    image = yk.memmap(tmp_path / "large.npy", (300, 320), np.float32)
    team = [each.replace(weight=each.compute_units) for each in yk.devices()]
    report = yk.Program(_SOURCE, devices=team).paint((320, 300), image)
    assert _rendered(image)
    assert report.split and report.bytes_copied == model.copied.total() == 0


def test_the_xu4s_devices_overlap_on_a_matrix_product_without_copies(machine, tmp_path):
    model = machine(hardware.odroid_xu4())
    n = 128
    a, b = (yk.array(kernels.integers((n, n), 10, seed), np.float32) for seed in (0, 1))
    c = yk.empty((n, n), np.float32)
    both, waiting = threading.Barrier(2), set(model.models)

    def meet_once(device):
        if device in waiting:
            waiting.remove(device)
            both.wait(30)

    model.during_kernel = meet_once
    team = [each.replace(weight=each.compute_units) for each in yk.devices()]
    with yk.trace(tmp_path / "t.json"):
        report = yk.Program(_SOURCE, devices=team).multiply((n, n), a, b, c, n)
    assert (c == a @ b).all() and report.bytes_copied == model.copied.total() == 0
    bars = [e for e in json.loads((tmp_path / "t.json").read_text())["traceEvents"] if "dur" in e]
    assert any(
        one["pid"] != other["pid"] and one["ts"] <= other["ts"] < one["ts"] + one["dur"]
        for one, other in itertools.permutations(bars, 2)
    )


@pytest.mark.parametrize("times", [1, np.inf])
def test_what_cannot_be_imported_is_staged_and_the_launch_still_splits(machine, times):
    model = machine(hardware.odroid_xu4())
    model.faults.add("import", times=times)
    values = yk.zeros(8 * host.PAGE, np.int32)
    team = [each.replace(weight=1) for each in yk.devices()]
    report = yk.Program(kernels.SOURCE, devices=team).bump(values.size, values)
    assert (values == 1).all() and report.split and not any(each.note for each in report.shares)
    assert report.bytes_copied == model.copied.total() > 0


def test_a_mali_without_the_import_extension_is_staged(machine):
    machine(hardware.odroid_xu4(extensions=""))
    assert [each.transfer for each in yk.devices()] == ["staged", "staged"]
    assert jobs.in_place(yk.Program(jobs.SOURCE)).bytes_copied > 0


@pytest.mark.parametrize("transfer", [None, "shared"])
def test_a_private_copy_gives_right_values_and_is_not_reported_as_no_copy(machine, transfer):
    model = machine(hardware.secretly_copying())
    (device,) = yk.devices()
    assert device.unified and device.transfer == "staged" and "copy" in device.transfer_reason
    bump = yk.Program(kernels.SOURCE, devices=device.replace(transfer=transfer)).bump
    for size in (1024, 1 << 16):
        values = yk.zeros(size, np.int32)
        model.copied.clear()
        first = bump(size, values)
        values[::2] = 10
        second = bump(size, values)
        assert values.tolist() == [11, 2] * (size // 2)
        assert first.bytes_copied + second.bytes_copied == model.copied.total() == 4 * values.nbytes


def test_a_device_that_cannot_build_is_left_out_with_the_reason(machine):
    machine(hardware.unable_to_build(), hardware.host_processor())
    broken, working = yk.survey()
    assert yk.devices() == yk.devices("all") == [working.device]
    assert broken.device is None and "unknown target CPU" in broken.reason
    with pytest.raises(yk.DeviceError, match=r"Broken GPU cannot be used.*unknown target CPU"):
        yk.devices("broken")


def test_with_only_such_a_device_the_error_says_why_and_what_to_install(machine):
    machine(hardware.unable_to_build())
    with pytest.raises(yk.DeviceError, match=r"unknown target CPU.*Install"):
        yk.Program(kernels.SOURCE)


def test_the_embedded_model_refuses_long(machine):
    machine(hardware.embedded())
    program = yk.Program("kernel void f(global int *a) { a[get_global_id(0)] = (long)a[0] >> 9; }")
    with pytest.raises(yk.BuildError, match="long is not in the embedded profile"):
        program.f(1, np.zeros(1, np.int32))


@pytest.mark.parametrize("name", ["camera_stream", "add_arrays", "enlarge_pixels", "large_image2d"])
def test_an_example_runs_on_the_embedded_device(machine, example, name):
    model = machine(hardware.embedded())
    example(name)
    assert model.calls["kernel"] > 0


def test_the_embedded_device_prints_each_value_once(python):
    printed = python(f"""
        import runpy
        from tests.models import hardware
        from tests.models.machine import Machine

        with Machine(hardware.embedded()):
            runpy.run_path({str(EXAMPLES / "print_values.py")!r})
    """)
    assert sorted(map(int, printed.split())) == list(range(1, 11))


@pytest.mark.parametrize("size", [(2100, 30), (30, 2100)])
def test_frames_past_the_embedded_devices_largest_image_stream_in_tiles(machine, size):
    model = machine(hardware.embedded())
    frames = [kernels.integers((*size[::-1], 4), 256, seed).astype(np.uint8) for seed in range(2)]
    invert = yk.Program(jobs.SOURCE).invert
    results = yk.stream(
        lambda frame, out: invert(size, frame, out), frames, (frames[0].shape, np.uint8)
    )
    assert all((result == 255 - frame).all() for result, frame in zip(results, frames, strict=True))
    assert model.calls["kernel"] >= 3 * len(frames)


def test_generated_code_needs_nothing_that_the_embedded_device_lacks(machine):
    machine(hardware.embedded())
    source = """
    uint place(void) { return get_group_id(0) * get_local_size(0) + get_local_id(0); }
    kernel void ids(global uint *out) {
        out[place()] = get_global_size(0) + get_num_groups(0) + get_global_offset(0) + place();
    }"""
    team = [yk.devices()[0].replace(weight=1)] * 2
    program, out = yk.Program(jobs.SOURCE + source, devices=team), np.zeros(960, np.uint32)
    assert program.ids(960, out, local_size=8, global_offset=16).split
    assert (out == 960 + 120 + 16 + np.arange(960)).all()
    assert not any(isinstance(job(program), Exception) for job in jobs.JOBS)


def test_ids_past_the_embedded_devices_addresses_are_refused(machine):
    machine(hardware.embedded())
    with pytest.raises(yk.ArgumentError, match=r"ids past 2\^32"):
        yk.Program(kernels.SOURCE).bump(8, np.zeros(8, np.int32), global_offset=(1 << 32) - 4)
