import errno
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from yokecl.files.formats import open_input

RANDOM = np.random.default_rng(1)
RGB = RANDOM.integers(0, 256, (60, 44, 3), np.uint8)
GREY = RGB[..., 0]
FLOATS = GREY.astype(np.float32)
BLURRED = np.lib.stride_tricks.sliding_window_view(np.pad(FLOATS, 1, "edge"), (3, 3)).sum((2, 3))
BLUR = "k.cl --kernel blur width=44 height=60"


def read(name):
    return open_input(Path(name)).array[:]


INPUTS = {
    "in.npy": lambda name: np.save(name, FLOATS),
    "fortran.npy": lambda name: np.save(name, np.asfortranarray(FLOATS)),
    "big-endian.tif": lambda name: tifffile.imwrite(name, FLOATS, byteorder=">"),
    "tiled.tif": lambda name: tifffile.imwrite(name, FLOATS, tile=(16, 16), compression="zlib"),
    "16-bit.png": lambda name: Image.fromarray(GREY.astype(np.uint16)).save(name),
    "Été [bold] 1=2.PNG": lambda name: Image.fromarray(GREY).save(name),
    "in.zarr": lambda name: zarr.create_array(name, data=FLOATS, chunks=(7, 10)),
}


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("out", ["out.tif", "out.zarr"])
def test_a_stencil_has_no_seams_whatever_the_files(cli, small_parts, name, out):
    INPUTS[name](name)
    result = cli(f"run {BLUR} 'src={name}' --out dst={out} --json").json
    np.testing.assert_array_equal(read(out), BLURRED)
    assert result["outputs"] == {"dst": {"path": out, "shape": [60, 44], "dtype": "float32"}}
    assert sum(share["work_items"] for share in result["shares"]) == FLOATS.size


def test_each_chunk_is_read_once_and_few_are_held(cli, small_parts, monkeypatch):
    INPUTS["in.zarr"]("in.zarr")
    asked, get = [], zarr.Array.__getitem__

    def spy(array, index):
        if array.read_only:
            asked.append(range(60)[index[0]])
        return get(array, index)

    monkeypatch.setattr(zarr.Array, "__getitem__", spy)
    assert cli(f"run {BLUR} src=in.zarr --out out.zarr").status == 0
    assert [row for rows in asked for row in rows] == list(range(60))
    assert max(map(len, asked)) <= 21
    assert zarr.open_array("out.zarr").chunks == (7, 10)


def test_raw_files_take_a_stated_shape_and_type(cli):
    GREY.astype(">u2").tofile("in.raw")
    outcome = cli(f"run {BLUR} src=in.raw --shape src=60x44 --type 'src=>u2' --out out.bin")
    assert outcome.err == "yokecl: warning: src's uint16 values become float32, unscaled\n"
    np.testing.assert_array_equal(np.fromfile("out.bin", np.float32), BLURRED.ravel())


def test_compress_writes_tiles(cli):
    np.save("in.npy", FLOATS)
    assert cli(f"run {BLUR} src=in.npy --out out.tif --compress").status == 0
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages[0].is_tiled
        np.testing.assert_array_equal(file.asarray(), BLURRED)


def test_several_inputs_and_outputs(cli, small_parts):
    np.save("a.npy", FLOATS)
    zarr.create_array("b.zarr", data=BLURRED, chunks=(5, 44))
    outs = "--out sum=sum.zarr --out difference=difference.npy"
    assert cli(f"run k.cl --kernel sum_and_difference a=a.npy b=b.zarr {outs}").status == 0
    np.testing.assert_array_equal(read("sum.zarr"), FLOATS + BLURRED)
    np.testing.assert_array_equal(read("difference.npy"), FLOATS - BLURRED)


@pytest.mark.parametrize("name", ["in.npy", "tiled.tif", "in.zarr"])
def test_the_output_may_be_the_input(cli, small_parts, name):
    INPUTS[name](name)
    assert cli(f"run {BLUR} src={name} --out dst={name}").status == 0
    assert (
        cli(f"run k.cl --kernel add_in_place data={name} amount=0.5f --out data={name}").status == 0
    )
    np.testing.assert_array_equal(read(name), BLURRED + 0.5)
    assert sorted(os.listdir()) == sorted([name, "k.cl"])


@pytest.mark.parametrize("kernel", ["swap4", "swap3", "swap_struct"])
def test_vectors_and_structs_take_a_pictures_channels(cli, kernel):
    Image.fromarray(RGB).save("in.png")
    assert cli(f"run k.cl --kernel {kernel} src=in.png --out out.png").status == 0
    opaque = np.dstack([RGB[..., ::-1], np.full_like(GREY, 255)])
    np.testing.assert_array_equal(read("out.png"), opaque[..., : 3 if kernel == "swap3" else 4])


def test_complex_numbers_are_pairs_of_floats(cli):
    np.save("in.npy", np.array([1 + 2j, 3 - 4j], np.complex64))
    assert cli("run k.cl --kernel conjugate src=in.npy --out out.npy").status == 0
    assert read("out.npy").tolist() == [1 - 2j, 3 + 4j]


def test_an_output_of_numbers_from_vectors_has_no_channels(cli):
    Image.fromarray(RGB).save("in.png")
    assert cli("run k.cl --kernel green src=in.png --out out.png").status == 0
    np.testing.assert_array_equal(read("out.png"), RGB[..., 1])


def test_a_colour_picture_for_a_grey_kernel_gets_a_warning_or_a_conversion(cli):
    Image.fromarray(RGB).save("in.png")
    line = "run k.cl --kernel invert_grey src=in.png --out out.png"
    assert "writes at most 20 of the 60 rows of dst" in cli(line).err
    assert cli(f"{line} --channels 1").err == ""
    grey = np.asarray(Image.fromarray(RGB).convert("L"))
    np.testing.assert_allclose(read("out.png"), 255 - grey, atol=1)


def test_channels_leave_a_table_alone(cli):
    np.save("in.npy", FLOATS)
    assert cli("run k.cl --kernel scale src=in.npy --out out.npy --channels 3").status == 0
    np.testing.assert_array_equal(read("out.npy"), 2 * FLOATS)


def test_a_kernel_without_inputs_takes_a_shape_and_a_vector(cli):
    assert cli("run k.cl --kernel fill colour=9,0x80,7,255 --out out.jpg --shape 8,16").status == 0
    np.testing.assert_allclose(read("out.jpg"), np.tile([9, 128, 7], (8, 16, 1)), atol=2)


def test_a_histogram_counts_the_whole_input(cli, small_parts):
    zarr.create_array("in.zarr", data=RGB, chunks=(4, 44, 3))
    assert cli("run k.cl --kernel count src=in.zarr --out bins.npy --shape 256").status == 0
    np.testing.assert_array_equal(read("bins.npy"), np.bincount(RGB.ravel(), minlength=256))


def test_a_histogram_with_more_bins_than_values(cli):
    np.save("in.npy", GREY[:2])
    assert cli("run k.cl --kernel count src=in.npy --out bins.npy --shape 256").status == 0
    np.testing.assert_array_equal(read("bins.npy"), np.bincount(GREY[:2].ravel(), minlength=256))


def test_a_histogram_does_not_take_its_size_from_a_lookup_table(cli):
    Path("table.cl").write_text("""
        kernel void count(global const uchar *table, global const uchar *src, global int *bins) {
            atomic_inc(&bins[table[src[get_global_id(0)]]]);
        }""")
    table = np.arange(256, dtype=np.uint8) // 2
    np.save("table.npy", table)
    np.save("in.npy", GREY)
    line = "run table.cl table=table.npy src=in.npy --out bins.npy --shape 256"
    outcome = cli(line)
    assert (outcome.status, outcome.err[-11:]) == (2, "add --size\n")
    assert cli(f"{line} --size {GREY.size}").status == 0
    np.testing.assert_array_equal(read("bins.npy"), np.bincount(table[GREY].ravel(), minlength=256))


def test_a_transpose_between_chunked_files(cli, small_parts):
    INPUTS["in.zarr"]("in.zarr")
    line = "run k.cl --kernel transpose src=in.zarr width=44 height=60 --out t.zarr --shape 44,60"
    assert cli(line).status == 0
    np.testing.assert_array_equal(read("t.zarr"), FLOATS.T)


def test_local_memory_and_the_local_size(cli, small_parts):
    INPUTS["in.zarr"]("in.zarr")
    line = "run k.cl --kernel reverse_groups src=in.zarr scratch=32 --local 8 --out out.zarr"
    assert cli(line).status == 0
    np.testing.assert_array_equal(read("out.zarr").ravel(), FLOATS.reshape(-1, 8)[:, ::-1].ravel())


def test_macros_and_a_stated_size(cli):
    np.save("in.npy", np.ones(10, np.float32))
    assert cli("run k.cl --kernel scale src=in.npy --out out.npy -DGAIN=5 --size 9").status == 0
    assert read("out.npy").tolist() == [5] * 9 + [0]


def test_images_and_samplers(cli):
    Image.fromarray(RGB).save("in.png")
    assert cli("run k.cl --kernel shift_image src=in.png edges=clamp --out out.png").status == 0
    np.testing.assert_array_equal(read("out.png"), np.vstack([RGB[1:], 0 * RGB[:1]]))


def test_a_launch_without_a_proof_runs_whole_and_says_why(cli, small_parts):
    zarr.create_array("in.zarr", data=np.arange(2000, dtype=np.int32)[::-1], chunks=(100,))
    result = cli("run k.cl --kernel scatter where=in.zarr --out out.zarr --json").json
    assert not result["split"]
    assert result["reason"]
    np.testing.assert_array_equal(read("out.zarr"), np.arange(2000)[::-1])


def test_trace_writes_a_timeline(cli):
    np.save("in.npy", FLOATS)
    assert cli(f"run {BLUR} src=in.npy --out out.npy --trace t.json").status == 0
    assert any(
        "blur" in event["name"] for event in json.loads(Path("t.json").read_text())["traceEvents"]
    )


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("k.cl src=in.npy", 2, "k.cl defines blur, scale,"),
        ("none.cl", 1, "none.cl: No such file or directory"),
        (f"{BLUR} src=none.npy --out out.npy", 1, "none.npy: No such file or directory"),
        (f"{BLUR} src=in.npy", 2, "blur needs dst=FILE or --out dst=FILE"),
        (f"{BLUR} --out dst=out.npy --shape 60,44", 2, "src"),
        (f"{BLUR} in.npy --out dst=out.npy", 2, "expected NAME=VALUE"),
        (f"{BLUR} source=in.npy --out dst=out.npy", 2, "are src, dst, width, height"),
        (f"{BLUR} src=in.npy width=4 --out out.npy", 2, "width is given twice"),
        (f"{BLUR} src=in.npy dst=in.npy", 2, "blur may write to dst, and inputs are never changed"),
        (f"{BLUR} src=in.npy --out out.png", 1, "PNG holds uint8 or uint16, not float32"),
        (f"{BLUR} src=in.npy --out out.gif", 1, "out.gif is not a kind of file"),
        (f"{BLUR} src=in.npy --out out.npy --size 0", 2, "--size takes positive whole numbers"),
        (f"{BLUR} src=in.npy --out out.npy --shape 6,44 --size 44,60", 1, "dst"),
        (f"{BLUR} src=in.npy --out out.npy --type uint8", 2, "cannot be written as uint8"),
        (f"{BLUR} src=in.npy --out out.npy --type float", 2, "such as uint16, float32"),
        (f"{BLUR} src=in.npy --out out.npy --shape src=2,2", 2, "records its own shape"),
        (f"{BLUR} src=in.npy --out out.npy --scheduler x", 2, "one output, and that a .zarr"),
        (
            "k.cl --kernel blur src=in.npy --out out.npy",
            2,
            "needs width=VALUE (int); src has shape",
        ),
        ("k.cl --kernel add_in_place data=in.npy amount=1,5", 2, "takes one number, such as"),
        (f"{BLUR} src=in.npy --out out.zarr --scheduler tcp://", 2, "takes tcp://HOST:PORT"),
        ("k.cl --kernel count src=in.npy --out out.npy", 1, "in.npy holds float32, which does not"),
        ("k.cl --kernel fill colour=1,2,3,4 --out out.npy", 2, "add --shape dst="),
        ("k.cl --kernel sum_and_difference --out a=x.npy --out b=./x.npy", 2, "the same file"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(cli, line, status, message):
    np.save("in.npy", FLOATS)
    Path("out.npy").write_text("earlier")
    outcome = cli(f"run {line}")
    assert (outcome.status, outcome.out) == (status, "")
    assert message in outcome.err
    assert outcome.err.count("\n") == 1
    assert Path("out.npy").read_text() == "earlier"
    assert sorted(os.listdir()) == ["in.npy", "k.cl", "out.npy"]


def test_a_build_error_shows_the_compilers_log(cli):
    Path("bad.cl").write_text("kernel void f(global int *a) {\n    a[0] = missing;\n}")
    outcome = cli("run bad.cl --out out.npy --shape 1")
    assert outcome.status == 1
    assert ":2:" in outcome.err
    assert "missing" in outcome.err


def test_a_full_disk_is_a_message(cli, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    np.save("in.npy", FLOATS)
    monkeypatch.setattr(os, "posix_fallocate", full)
    outcome = cli(f"run {BLUR} src=in.npy --out in.npy")
    assert outcome == (1, "", "yokecl: in.npy: No space left on device for 10,688 bytes\n")
    np.testing.assert_array_equal(read("in.npy"), FLOATS)


def test_a_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "tifffile", None)
    monkeypatch.delitem(sys.modules, "yokecl.files.tiff", raising=False)
    np.save("in.npy", FLOATS)
    assert "pip install '.[io]'" in cli(f"run {BLUR} src=in.npy --out out.tif").err


@pytest.mark.parametrize(
    ("number", "status"),
    [
        (signal.SIGINT, 130),
        (signal.SIGTERM, 143),
        (signal.SIGKILL, -signal.SIGKILL),
    ],
)
def test_a_terminated_run_leaves_only_the_unchanged_input(tmp_path, number, status):
    (tmp_path / "slow.cl").write_text("""
    kernel void slow(global float *data) {
        float value = data[get_global_id(0)];
        for (int i = 0; i < 2000; i++) value = sin(value) + 1.0f;
        data[get_global_id(0)] = value;
    }""")
    np.save(tmp_path / "a.npy", np.zeros(1 << 22, np.float32))

    def has_partial_output():
        return any(path.read_bytes()[128:].strip(b"\0") for path in tmp_path.glob(".*/*.npy"))

    with subprocess.Popen(
        [sys.executable, *shlex.split("-m yokecl run slow.cl data=a.npy --out data=a.npy")],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell starts background jobs, such as a test run, with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            while process.poll() is None and not has_partial_output():
                time.sleep(0.05)
            os.killpg(process.pid, number)
            # The watchdog inherits standard error, so this also waits for its cleanup.
            _, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == status
    assert "Traceback" not in errors
    assert not np.load(tmp_path / "a.npy").any()
    assert sorted(os.listdir(tmp_path)) == ["a.npy", "slow.cl"]
