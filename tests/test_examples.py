"""Each example checks its own results. These tests check what else it is there to show."""

import itertools
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

import yokecl as yk

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs an example in a new folder, on the selected devices, and gives its globals."""

    def run(name, devices, *options):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("YOKECL_DEVICES", str(devices))
        monkeypatch.setattr(sys, "argv", [name, *options])
        return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")

    return run


def commands(path, kind):
    events = json.loads(path.read_text())["traceEvents"]
    return [event for event in events if event.get("cat") == kind]


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_the_small_form_passes_its_own_checks_on_the_default_team(run, name, tmp_path):
    with yk.trace(tmp_path / "trace.json"):
        run(name, "", "--small")
    assert commands(tmp_path / "trace.json", "kernel")


@pytest.mark.parametrize("name", ["large_image", "large_image2d"])
def test_two_shared_devices_write_one_file_two_to_one_with_no_copy(run, name, cpu):
    report = run(name, cpu.index)["report"]
    larger, smaller = (share.work_items for share in report.shares)
    assert larger == 2 * smaller
    assert report.bytes_copied == 0


def test_the_matrix_product_is_in_flight_on_both_devices_at_once(run, cpu, tmp_path):
    with yk.trace(tmp_path / "trace.json"):
        assert run("matrix_product", cpu.index)["report"].split
    flights = {1: [], 2: []}
    for event in commands(tmp_path / "trace.json", "kernel"):
        enqueued = event["ts"] - event["args"]["queued_us"] - event["args"]["waiting_us"]
        flights[event["pid"]].append((enqueued, event["ts"] + event["dur"]))
    assert any(a < d and c < b for (a, b), (c, d) in itertools.product(*flights.values()))
    assert '"name":"multiply"' in (tmp_path / "matrix_product.html").read_text()


def test_the_camera_stream_runs_in_tiles_on_a_device_too_small_for_a_frame(run, cpu, tmp_path):
    with yk.trace(tmp_path / "trace.json"):
        example = run("camera_stream", cpu.index)
    frame = example["scene"].nbytes
    sizes = [event["args"]["bytes"] for event in commands(tmp_path / "trace.json", "download")]
    assert sum(size for size in sizes if size <= frame // 4) == example["count"] * frame


def test_the_kernel_prints_one_to_ten_once_each(python):
    printed = python((EXAMPLES / "print_values.py").read_text())
    assert sorted(map(int, printed.split())) == list(range(1, 11))


def test_arrays_are_added_with_no_copy_unless_copies_are_forced(run, cpu):
    example = run("add_arrays", cpu.index)
    assert example["chosen"].bytes_copied == 0
    assert example["copying"].bytes_copied == 3 * example["a"].nbytes


def test_the_bodies_fall_twice_in_an_animation(run, cpu, tmp_path):
    frames = run("falling_bodies", cpu.index)["frames"]
    heights = []
    with Image.open(tmp_path / "falling_bodies.gif") as animation:
        for picture in ImageSequence.Iterator(animation):
            saturation = np.asarray(picture.convert("RGB").convert("HSV"))[..., 1]
            heights.append(1 - np.nonzero(saturation > 128)[0].mean() / picture.height)
    assert len(heights) == 2 * frames
    assert min(heights[0], heights[frames]) > 0.7
    assert max(heights[frames - 1], heights[-1]) < 0.4


def test_the_three_mistakes_with_struct_pixels_are_named(run, cpu, capsys):
    run("enlarge_pixels", cpu.index)
    order, dimensions, local = capsys.readouterr().out.split("\n\n")[1:]
    assert "argument 'src'" in order
    assert "get_global_id(1)" in dimensions
    assert "local_size (128, 128) does not fit" in local


@pytest.fixture
def count_up():
    source = "kernel void count(global float *x) { x[get_global_id(0)] = get_global_id(0) + 1; }"
    return yk.Program(source).count


def test_eight_floats_come_back_with_no_byte_count_given(count_up):
    values = np.zeros(8, np.float32)
    count_up(8, values)
    assert values.tolist() == [1, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize(("length", "dtype"), [(8, np.float64), (8, np.uint8), (2, np.float32)])
def test_a_wrong_type_or_too_few_floats_are_refused(count_up, length, dtype):
    values = np.zeros(length, dtype)
    with pytest.raises(yk.ArgumentError, match=r"\bx\b"):
        count_up(8, values)
    assert not values.any()
