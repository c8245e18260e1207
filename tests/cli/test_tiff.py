"""A TIFF's stored values reach the kernel, and its metadata and other images survive."""

import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

RANDOM = np.random.default_rng(2)
STACK = RANDOM.integers(0, 4000, (2, 3, 32, 48), np.uint16)
PLANE = STACK[0, 0]
BYTES = RANDOM.integers(0, 255, (32, 48), np.uint8)
RGB = RANDOM.integers(0, 255, (32, 48, 3), np.uint8)
GREEN_MAP = np.outer([0, 257, 0], np.arange(256)).astype(np.uint16)
GRAY = {"photometric": "minisblack"}
OME = {
    "axes": "TZYX",
    "Name": "Zelle µ <1>",
    "PhysicalSizeX": 0.25,
    "PhysicalSizeY": 0.5,
    "PhysicalSizeZ": 2.0,
    "TimeIncrement": 3.0,
    "Channel": {"Name": "DAPI"},
}
IMAGEJ = {"axes": "TZYX", "unit": "um", "spacing": 2.0, "finterval": 3.0, "Labels": [*"abcdef"]}
SCALES = {"T": 3.0, "Z": 2.0, "Y": 0.5, "X": 0.25}
ENCODINGS = [
    {},
    {"byteorder": ">"},
    {"compression": "lzw", "predictor": True, "rowsperstrip": 5},
    {"compression": "zstd", "tile": (16, 32), "byteorder": ">"},
]


def read_series(path):
    with tifffile.TiffFile(path) as file:
        return [series.asarray() for series in file.series]


def read_encoding(path):
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        return file.byteorder, page.compression, bool(page.predictor > 1), page.chunks


def assert_arrays_equal(actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array, strict=True)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("kind", ["ome", "imagej"])
@pytest.mark.parametrize(("target", "dtype"), [("a.tif", "uint16"), ("b.tif", "float32")])
def test_calibration_and_encoding_are_kept(increment, encoding, kind, target, dtype):
    metadata = {"ome": OME, "imagej": IMAGEJ}[kind]
    options = {kind: True, "resolution": (4, 2), "extratags": [(33432, 2, 0, "Lab", True)]}
    tifffile.imwrite("a.tif", STACK, metadata=metadata, **options, **encoding, **GRAY)
    expected_encoding = read_encoding("a.tif")
    increment("a.tif", target, "-DU=float" * (dtype == "float32"))
    assert_arrays_equal(read_series(target), [(STACK + 1).astype(dtype)])
    assert read_encoding(target) == expected_encoding
    with tifffile.TiffFile(target) as file:
        assert (file.series[0].kind, file.series[0].axes) == (kind, "TZYX")
        assert file.series[0].coord_scales == pytest.approx(SCALES)
        assert file.pages.first.tags["Copyright"].value == "Lab"
        if kind == "ome":
            assert file.series[0].name == OME["Name"]
            assert 'Name="DAPI"' in file.ome_metadata
            assert f'Type="{dtype.removesuffix("32")}"' in file.ome_metadata
        else:
            assert file.imagej_metadata["Labels"] == IMAGEJ["Labels"]
            # ImageJ assumes that uncompressed planes are contiguous.
            assert "compression" in encoding or file.series[0].dataoffset


@pytest.mark.parametrize("options", [{"imagej": True}, {}])
def test_a_stack_with_one_ifd_keeps_its_planes(increment, options):
    tifffile.imwrite("a.tif", STACK, truncate=True, metadata={"axes": "TZYX"}, **options, **GRAY)
    increment("a.tif", "a.tif")
    increment("a.tif", "a.tif", "--compress")
    assert_arrays_equal(read_series("a.tif"), [STACK + 2])


def test_large_imagej_stack_stays_classic_tiff(increment, monkeypatch):
    monkeypatch.setattr("yokecl.files.tiff_writer._MAX_CLASSIC_BYTES", 1000)
    tifffile.imwrite("a.tif", STACK, imagej=True, metadata=IMAGEJ)
    increment("a.tif", "a.tif")
    with tifffile.TiffFile("a.tif") as file:
        assert (file.is_bigtiff, len(file.pages)) == (False, 1)
        assert_arrays_equal([file.asarray()], [STACK + 1])


def test_each_page_keeps_its_tags(increment):
    with tifffile.TiffWriter("a.tif") as writer:
        for index, plane in enumerate(STACK[0]):
            writer.write(plane, description=f"exposure {index}", metadata=None)
    increment("a.tif", "a.tif")
    assert_arrays_equal(read_series("a.tif"), [STACK[0] + 1])
    with tifffile.TiffFile("a.tif") as file:
        descriptions = [page.aspage().description for page in file.pages]
    assert descriptions == ["exposure 0", "exposure 1", "exposure 2"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_planar_color_stays_planar(increment, encoding):
    tifffile.imwrite("a.tif", STACK, photometric="rgb", planarconfig="separate", **encoding)
    increment("a.tif", "a.tif")
    assert_arrays_equal(read_series("a.tif"), [STACK + 1])


def test_lossy_compression_is_not_repeated(increment):
    tifffile.imwrite("a.tif", RGB // 2, compression="jpeg")
    (decoded,) = read_series("a.tif")
    increment("a.tif", "a.tif", "-DT=uchar")
    assert_arrays_equal(read_series("a.tif"), [decoded + 1])


@pytest.mark.parametrize(
    ("images", "options"),
    [
        ([PLANE, PLANE[:20, :30]], {"shaped": False}),
        ([PLANE, PLANE[::2, ::2]], {"shaped": False}),
        ([STACK[0], STACK[1, :2]], {}),
        ([STACK[0], STACK[1]], {"ome": True}),
        ([BYTES, STACK], {"ome": True}),
    ],
)
def test_a_series_is_selected_and_the_others_survive(increment, images, options):
    with tifffile.TiffWriter("a.tif", **options) as writer:
        for image in images:
            writer.write(image, **GRAY)
    increment("a.tif", "a.tif", error="it holds 2 series (0: ")
    increment("a.tif", "a.tif", "--series 2", error="select one with --series")
    increment("a.tif", "b.tif", "--series src=1")
    assert_arrays_equal(read_series("b.tif"), [images[1] + 1])
    increment("b.tif", "a.tif", error="it holds 2 series, and the output one")
    increment("a.tif", "a.tif", "--series 1")
    with tifffile.TiffFile("a.tif") as file:
        actual = [level.asarray() for series in file.series for level in series.levels]
    assert_arrays_equal(actual, [images[0], images[1] + 1])


def test_one_compressed_page_is_not_dropped(increment):
    planes = RANDOM.integers(0, 9, (12, 8, 8), np.uint16)
    with tifffile.TiffWriter("a.tif", shaped=False) as writer:
        for index, plane in enumerate(planes):
            writer.write(plane, compression="zlib" if index == 3 else None)
    increment("a.tif", "a.tif", error="0: uint16 (11, 8, 8)")
    increment("a.tif", "a.tif", "--series 0")
    with tifffile.TiffFile("a.tif") as file:
        actual = [page.asarray() for page in file.pages]
    assert_arrays_equal(actual, [plane + (index != 3) for index, plane in enumerate(planes)])


def test_one_compressed_page_of_an_ome_stack_is_not_misread(increment):
    planes = RANDOM.integers(0, 65536, (3, 8, 8), np.uint16)
    tifffile.imwrite("b.tif", planes, ome=True, **GRAY)
    with tifffile.TiffWriter("a.tif", shaped=False) as writer:
        writer.write(planes[0], description=tifffile.tiffcomment("b.tif"))
        writer.write(planes[1], compression="zlib")
        writer.write(planes[2])
    increment("a.tif", "a.tif", error="page 1 is compressed differently")


def test_a_thumbnail_is_skipped_and_kept(increment):
    with tifffile.TiffWriter("a.tif", shaped=False) as writer:
        writer.write(RGB[:10, :10], subfiletype=1, compression="jpeg")
        writer.write(PLANE)
    thumbnail, _ = read_series("a.tif")
    increment("a.tif", "a.tif")
    assert_arrays_equal(read_series("a.tif"), [thumbnail, PLANE + 1])


@pytest.mark.parametrize("target", ["a.tif", "b.tif"])
@pytest.mark.parametrize(
    ("image", "options", "subifds", "tile"),
    [
        (STACK, {"ome": True}, 2, (16, 16)),
        (STACK, {}, 2, None),
        (PLANE, {"shaped": False}, None, (16, 16)),
    ],
)
def test_resolution_levels_are_recomputed(increment, target, image, options, subifds, tile):
    with tifffile.TiffWriter("a.tif", **options) as writer:
        writer.write(image, subifds=subifds, tile=tile, **GRAY)
        for step in (2, 4):
            writer.write(image[..., ::step, ::step], subfiletype=1, tile=tile, **GRAY)
    increment("a.tif", target)
    with tifffile.TiffFile(target) as file:
        actual = [level.asarray() for level in file.series[0].levels]
    expected = [(image + 1)[..., step // 2 :: step, step // 2 :: step] for step in (1, 2, 4)]
    assert_arrays_equal(actual, expected)
    np.save("c.npy", image)
    increment("c.npy", target, error="it holds 3 resolution levels")


def test_levels_with_fewer_planes_are_not_recomputed(increment):
    volume = STACK.reshape(6, 32, 48)
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(volume, metadata={"axes": "ZYX"}, **GRAY)
        writer.write(volume[::2, ::2, ::2], subfiletype=1, metadata={"axes": "ZYX"}, **GRAY)
    increment("a.tif", "a.tif", error="its resolution levels differ in plane count")
    increment("a.tif", "b.tif")
    assert_arrays_equal(read_series("b.tif"), [volume + 1])


def write_ome_set(stacks, is_one_image, **options):
    """Two files that each hold the OME-XML of both."""

    def describe_file(index):
        return (
            f'<TiffData IFD="0" FirstT="{index * is_one_image}" PlaneCount="{len(stacks[index])}">'
            f'<UUID FileName="{index}.ome.tif">urn:uuid:{index}</UUID></TiffData>'
        )

    def describe_image(index, file_indices):
        depth, height, width = stacks[index].shape
        return (
            f'<Image ID="Image:{index}"><Pixels ID="Pixels:{index}" DimensionOrder="XYZCT" '
            f'Type="uint16" SizeX="{width}" SizeY="{height}" SizeZ="{depth}" SizeC="1" '
            f'SizeT="{len(file_indices)}" PhysicalSizeX="{index + 2}">'
            f"{''.join(map(describe_file, file_indices))}</Pixels></Image>"
        )

    groups = [(0, 1)] if is_one_image else [(0,), (1,)]
    body = "".join(describe_image(index, group) for index, group in enumerate(groups))
    for index, stack in enumerate(stacks):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{index}">{body}</OME>'
        )
        path = f"{index}.ome.tif"
        tifffile.imwrite(path, stack, description=xml, metadata=None, **GRAY, **options)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("source", ["0.ome.tif", "1.ome.tif"])
def test_a_series_in_two_files(increment, compression, source):
    stack = np.stack([STACK[0] * 0, STACK[1]])  # Compressed, the files differ in size.
    write_ome_set(stack, True, compression=compression)
    increment(source, "b.ome.tif")
    increment(source, source, error="its series spans several files")
    other_file = "1.ome.tif" if source == "0.ome.tif" else "0.ome.tif"
    increment(source, other_file, error="its series spans several files")
    os.remove(other_file)
    assert_arrays_equal(read_series("b.ome.tif"), [stack + 1])
    increment(source, "c.npy", error="3 of its 6 planes are missing")


def test_each_file_of_a_set_gives_its_own_image(increment):
    stacks = [STACK[0], STACK[1, :2, :20]]
    write_ome_set(stacks, False)
    increment("1.ome.tif", "b.ome.tif")
    assert_arrays_equal(read_series("b.ome.tif"), [stacks[1] + 1])
    assert 'PhysicalSizeX="3"' in tifffile.tiffcomment("b.ome.tif")
    increment("1.ome.tif", "1.ome.tif", "-DU=float", error="the other files of its OME set")
    increment("1.ome.tif", "1.ome.tif")
    pages = [tifffile.imread(f"{index}.ome.tif", is_ome=False) for index in (0, 1)]
    assert_arrays_equal(pages, [stacks[0], stacks[1] + 1])
    os.remove("0.ome.tif")
    increment("1.ome.tif", "c.npy")
    assert_arrays_equal([np.load("c.npy")], [stacks[1] + 2])


@pytest.mark.parametrize(
    ("options", "displayed"),
    [
        ({"imagej": True, "colormap": GREEN_MAP}, BYTES[..., None] * np.uint8([0, 1, 0])),
        ({"photometric": "miniswhite"}, np.dstack([255 - BYTES] * 3)),
    ],
)
def test_display_settings_apply_only_with_channels(increment, options, displayed):
    tifffile.imwrite("a.tif", BYTES, **options)
    increment("a.tif", "colors.tif", "-DT=uchar --channels 3")
    assert_arrays_equal(read_series("colors.tif"), [displayed + 1])
    increment("a.tif", "b.tif", "-DT=uchar")
    assert_arrays_equal(read_series("b.tif"), [BYTES + 1])
    with tifffile.TiffFile("a.tif") as source, tifffile.TiffFile("b.tif") as target:
        assert source.pages[0].photometric == target.pages[0].photometric
        np.testing.assert_array_equal(source.pages[0].colormap, target.pages[0].colormap)


def test_white_is_zero_does_not_invert_alpha(cli):
    alpha = BYTES[::-1]
    options = {"photometric": "miniswhite", "extrasamples": ["unassalpha"]}
    tifffile.imwrite("a.tif", np.dstack([BYTES, alpha]), **options)
    assert cli("run k.cl --kernel copy -DT=uchar src=a.tif --out b.npy --channels 4").status == 0
    np.testing.assert_array_equal(np.load("b.npy"), np.dstack([*[255 - BYTES] * 3, alpha]))


def test_an_exif_ifd_survives_in_place(increment):
    Image.fromarray(PLANE).save("a.tif", tiffinfo={34665: {33434: 0.25}})
    before = Path("a.tif").read_bytes()
    increment("a.tif", "a.tif", "-DU=float", error="EXIF or vendor metadata")
    increment("a.tif", "a.tif")
    assert Path("a.tif").read_bytes() == before.replace(PLANE.tobytes(), (PLANE + 1).tobytes())


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ("-DU=uchar", "uint8 with shape (2, 3, 32, 48) holds less"),
        ("--shape 32,48", "holds less"),
        ("--shape 6,32,48", "its pages and tags describe"),
    ],
)
def test_an_input_is_not_replaced_by_less(increment, options, error):
    tifffile.imwrite("a.tif", STACK, ome=True, metadata=OME, **GRAY)
    increment("a.tif", "a.tif", options, error=error)


@pytest.mark.parametrize("compress", ["", "--compress"])
def test_calibration_crosses_formats(increment, compress):
    tifffile.imwrite("a.tif", STACK, imagej=True, metadata=IMAGEJ, resolution=(4, 2))
    increment("a.tif", "b.zarr")
    increment("b.zarr", "c.tif", compress)
    with tifffile.TiffFile("c.tif") as file:
        assert file.series[0].axes == "TZYX"
        assert file.series[0].coord_scales == pytest.approx(SCALES)
        assert_arrays_equal([file.asarray()], [STACK + 2])


def test_another_geometry_has_no_pixel_size(increment):
    tifffile.imwrite("a.tif", PLANE, resolution=(4, 2), resolutionunit="centimeter")
    increment("a.tif", "b.tif", "--shape 48,32")
    with tifffile.TiffFile("b.tif") as file:
        assert file.pages[0].resolution == (1, 1)
