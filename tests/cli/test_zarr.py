"""A Zarr output keeps its input's metadata, and the group that contains it stays valid."""

from pathlib import Path

import numcodecs
import numpy as np
import pytest
import tifffile
import zarr

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

VOLUME = np.random.default_rng(3).integers(1, 4000, (1, 2, 5, 16, 24), np.uint16)
AXES = [
    {"name": "t", "type": "time"},
    {"name": "c", "type": "channel"},
    *({"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"),
]
DATASETS = [
    {"path": path, "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 2000, s, s]}]}
    for path, s in (("0", 250), ("1", 500))
]
MULTISCALES = {"multiscales": [{"axes": AXES, "datasets": DATASETS}]}
STORAGE = {
    2: {
        "compressors": numcodecs.Blosc("lz4", 3),
        "chunk_key_encoding": {"name": "v2", "separator": "/"},
    },
    3: {
        "compressors": zarr.codecs.GzipCodec(level=3),
        "shards": (1, 1, 4, 16, 24),
        "dimension_names": [*"tczyx"],
    },
}


def create_image(zarr_format):
    root = zarr.create_group("a.zarr", zarr_format=zarr_format)
    attributes = MULTISCALES if zarr_format == 2 else {"ome": MULTISCALES}
    group = root.create_group("image", attributes=attributes)
    for name, data in (("0", VOLUME), ("1", VOLUME[..., ::2, ::2])):
        options = {"chunks": (1, 1, 2, 8, 12), "fill_value": 7, "attributes": {"level": name}}
        group.create_array(name, data=data, **options, **STORAGE[zarr_format])
    return group


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("is_consolidated", [False, True])
@pytest.mark.parametrize(
    ("member", "dtype"), [("0", "uint16"), ("0", "float32"), ("new", "uint16")]
)
def test_a_group_member_as_output(increment, zarr_format, is_consolidated, member, dtype):
    source = create_image(zarr_format)["0"]
    if is_consolidated:
        zarr.consolidate_metadata("a.zarr")
    outcome = increment("a.zarr/image/0", f"a.zarr/image/{member}", "-DU=float" * ("f" in dtype))
    assert ("other resolution levels" in outcome.err) == (member == "0")
    group = zarr.open_group("a.zarr", mode="r", use_consolidated=is_consolidated)["image"]
    assert set(group) == {"0", "1", member}
    result = group[member]
    np.testing.assert_array_equal(result[:], (VOLUME + 1).astype(dtype), strict=True)
    np.testing.assert_array_equal(group["1"][:], VOLUME[..., ::2, ::2])
    assert result.attrs["level"] == "0"
    for name in ("chunks", "shards", "compressors", "fill_value"):
        assert getattr(result, name) == getattr(source, name)
    assert result.metadata.encode_chunk_key((0, 1)) == source.metadata.encode_chunk_key((0, 1))
    assert not list(Path().rglob(".yokecl*"))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_new_member_has_the_format_of_its_group(increment, zarr_format):
    zarr.create_group("a.zarr", zarr_format=zarr_format)
    zarr.create_array("b.zarr", data=VOLUME, zarr_format=5 - zarr_format, attributes={"gain": 2})
    increment("b.zarr", "a.zarr/new")
    result = zarr.open_group("a.zarr", mode="r")["new"]
    np.testing.assert_array_equal(result[:], VOLUME + 1)
    assert dict(result.attrs) == {"gain": 2}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_member_takes_its_scales_out_of_the_group(increment, zarr_format):
    create_image(zarr_format)
    increment("a.zarr/image/1", "b.zarr")
    assert zarr.open_array("b.zarr").metadata.zarr_format == zarr_format
    for source in ("a.zarr/image/1", "b.zarr"):
        increment(source, "c.ome.tif")
        with tifffile.TiffFile("c.ome.tif") as file:
            assert file.series[0].axes == "CZYX"
            assert file.series[0].coord_scales == pytest.approx({"Z": 2, "Y": 0.5, "X": 0.5})


def test_a_resolution_level_keeps_its_shape(increment):
    create_image(3)
    increment("a.zarr/image/0", "a.zarr/image/1", error="its metadata describes shape")
    increment("a.zarr/image/0", "a.zarr/image", error="is not a Zarr array")


def test_unwritten_elements_are_zero_whatever_the_fill_value(increment, small_parts):
    zarr.create_array("a.zarr", data=VOLUME, chunks=(1, 1, 2, 8, 12), fill_value=7)
    increment("a.zarr", "b.zarr", "--size 1000")
    expected = np.where(np.arange(VOLUME.size) < 1000, VOLUME.ravel() + 1, 0)
    np.testing.assert_array_equal(zarr.open_array("b.zarr")[:].ravel(), expected)


def test_in_place_keeps_the_elements_outside_the_launch(cli, small_parts):
    zarr.create_array("a.zarr", data=VOLUME.astype(">f4"), chunks=(1, 1, 2, 8, 12), zarr_format=2)
    line = "run k.cl --kernel add_in_place data=a.zarr amount=1 --out data=a.zarr --size 1000"
    assert cli(line).status == 0
    expected = VOLUME.ravel() + (np.arange(VOLUME.size) < 1000)
    np.testing.assert_array_equal(zarr.open_array("a.zarr")[:].ravel(), expected)


@pytest.mark.parametrize("leading_shape", [(1, 1, 1), (2, 1, 3)])
def test_short_leading_axes_do_not_enlarge_the_window(
    increment, small_parts, monkeypatch, leading_shape
):
    values = np.arange(np.prod(leading_shape) * 3000, dtype="u2").reshape(*leading_shape, 100, 30)
    zarr.create_array("a.zarr", data=values, chunks=(1, 1, 1, 7, 30))
    read_sizes, read_values = [], zarr.Array.__getitem__

    def record_read(array, index):
        result = read_values(array, index)
        read_sizes.append(result.size)
        return result

    monkeypatch.setattr(zarr.Array, "__getitem__", record_read)
    increment("a.zarr", "a.zarr")
    assert sum(read_sizes) == values.size
    assert max(read_sizes) <= 35 * 30
    np.testing.assert_array_equal(zarr.open_array("a.zarr")[:], values + 1)


def test_an_output_inside_an_array_is_refused(increment):
    # This array has no chunks yet, and format 3 will store them in its subdirectory `c`.
    zarr.create_array("a.zarr", shape=(4, 4), dtype=np.uint16)
    increment("a.zarr", "a.zarr/c", error="its directory is a Zarr array, not a group")
    assert not Path("a.zarr/c").exists()
