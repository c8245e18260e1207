"""Filtering microscope files in place, on a team of two, in bounded memory."""

import json
import sys

import numpy as np
import pytest
import tifffile
import zarr

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")

SOURCE = """
kernel void smooth(global const ushort *src, global ushort *dst, int width, int height) {
    int x = get_global_id(0), y = get_global_id(1), top = get_global_id(2) * height;
    int above = top + max(y - 1, 0), below = top + min(y + 1, height - 1);
    dst[(top + y) * width + x] = src[above * width + x] + src[below * width + x];
}"""
SCRIPT = """
import contextlib, io, json, re
from pathlib import Path
from yokecl.cli import main
from yokecl.files import parts

parts.PART_BYTES = 16 << 20

def run_in_place(path):
    line = f"run k.cl src={{path}} width=1024 height=1024 --out {{path}} --devices {team} --json"
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        main(line.split())
    peak_kib = int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
    return json.loads(output.getvalue()), peak_kib << 10

_, baseline = run_in_place("small{suffix}")
report, peak = run_in_place("large{suffix}")
print(json.dumps([report, peak - baseline]))
"""
PLANE = (np.arange(1024)[:, None] * 7 + np.arange(1024) % 13).astype(np.uint16)
PLANE_COUNT = 96
SCALES = {"Z": 2.0, "Y": 0.5, "X": 0.25}
AXES = [{"name": "t"}, {"name": "c"}, *({"name": name, "unit": "micrometer"} for name in "zyx")]
DATASET = {
    "path": "0",
    "coordinateTransformations": [{"type": "scale", "scale": [1, 1, *SCALES.values()]}],
}
OME_ZARR = {"multiscales": [{"version": "0.4", "axes": AXES, "datasets": [DATASET]}]}


@pytest.fixture
def filter_in_place(tmp_path, python, cpu):
    """Filters a small file to load the compilers, and then a large one."""

    def run_filter(suffix):
        (tmp_path / "k.cl").write_text(SOURCE)
        script = SCRIPT.format(suffix=suffix, team=f"{cpu.index},{cpu.index}")
        report, memory_growth = json.loads(python(script))
        assert (report["split"], len(report["shares"])) == (True, 2)
        # The input and the output are each of this size.
        assert memory_growth < PLANE_COUNT * PLANE.nbytes

    return run_filter


def assert_filtered(stack):
    padded = np.pad(PLANE, ((1, 1), (0, 0)), "edge")
    assert len(stack) == PLANE_COUNT
    for index, plane in enumerate(stack):
        assert np.array_equal(plane, padded[:-2] + padded[2:] + 2 * index)


def test_an_ome_tiff_stack(tmp_path, filter_in_place):
    metadata = {"axes": "ZYX"} | {f"PhysicalSize{axis}": size for axis, size in SCALES.items()}
    for name, count in (("small", 4), ("large", PLANE_COUNT)):
        tifffile.imwrite(
            tmp_path / f"{name}.ome.tif",
            (PLANE + index for index in range(count)),
            shape=(count, *PLANE.shape),
            dtype=PLANE.dtype,
            photometric="minisblack",
            compression="zstd",
            metadata=metadata,
        )
    filter_in_place(".ome.tif")
    with tifffile.TiffFile(tmp_path / "large.ome.tif") as file:
        assert (file.series[0].kind, file.series[0].coord_scales) == ("ome", SCALES)
        assert_filtered(file.asarray())


def test_a_member_of_an_ome_zarr_group(tmp_path, filter_in_place):
    for name, count in (("small", 4), ("large", PLANE_COUNT)):
        group = zarr.create_group(tmp_path / f"{name}.zarr", zarr_format=2, attributes=OME_ZARR)
        stack = PLANE + np.arange(count, dtype=np.uint16).reshape(1, 1, -1, 1, 1)
        group.create_array("0", data=stack, chunks=(1, 1, 1, 512, 1024))
        zarr.consolidate_metadata(group.store)
    filter_in_place(".zarr/0")
    group = zarr.open_consolidated(tmp_path / "large.zarr", mode="r")
    assert dict(group.attrs) == OME_ZARR
    assert_filtered(group["0"][0, 0])
