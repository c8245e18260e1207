"""Files as people save them read as the same values, and damaged ones are named."""

import os

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from yokecl.errors import ArgumentError
from yokecl.files.formats import open_input
from yokecl.files.metadata import ArraySpec
from yokecl.files.output import create_outputs

RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(0, 256, (40, 56), np.uint8)
PALETTE = RANDOM.integers(0, 256, (256, 3), np.uint8)
RGB = PALETTE[GREY]
RGBA = np.dstack([RGB, GREY])
DEEP = RANDOM.integers(0, 65536, (40, 56, 3), np.uint16)
STACK = RANDOM.random((5, 40, 56), np.float32)


def open_array(path, raw_spec=None):
    return open_input(path, raw_spec).array


def palette_png(path, colours, **options):
    image = Image.fromarray(GREY)
    image.putpalette(colours.tobytes())
    image.save(path, **options)


def sideways_png(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(path, exif=exif)


def page_by_page(path):
    for page in STACK:
        tifffile.imwrite(path, page, append=True)


def tiff(array, **options):
    return lambda path: tifffile.imwrite(path, array, **options)


PLANES = {"photometric": "rgb", "planarconfig": "separate"}
SAVED = {
    "fortran.npy": (lambda path: np.save(path, np.asfortranarray(RGB)), RGB),
    "big-endian.npy": (lambda path: np.save(path, STACK.astype(">f4")), STACK),
    "plain.tif": (tiff(RGB), RGB),
    "Été à Paris.TIFF": (tiff(GREY), GREY),
    "bigtiff.tif": (tiff(STACK, bigtiff=True), STACK),
    "big-endian.tif": (tiff(DEEP, byteorder=">"), DEEP),
    "tiled.tif": (tiff(DEEP, tile=(16, 16), compression="zlib", byteorder=">"), DEEP),
    "lzw.tif": (tiff(RGBA, compression="lzw", rowsperstrip=7), RGBA),
    "stack.tif": (tiff(STACK, compression="zlib"), STACK),
    "imagej.tif": (tiff(STACK, imagej=True), STACK),
    "appended.tif": (page_by_page, STACK),
    "planar.tif": (tiff(np.moveaxis(RGB, 2, 0), **PLANES), RGB),
    "planar-tiled.tif": (tiff(np.moveaxis(RGB, 2, 0), tile=(16, 16), **PLANES), RGB),
    "planar-stack.tif": (tiff(np.moveaxis([RGB] * 6, 3, 1), **PLANES), np.array([RGB] * 6)),
    "palette.tif": (tiff(GREY, colormap=PALETTE.T * np.uint16(257)), GREY),
    "white-is-zero.tif": (tiff(GREY, photometric="miniswhite"), GREY),
    "bits.tif": (tiff(GREY > 99, photometric="minisblack"), (GREY > 99) * 255),
    "alpha.PNG": (lambda path: Image.fromarray(RGBA).save(path), RGBA),
    "palette.png": (lambda path: palette_png(path, PALETTE), RGB),
    "palette-alpha.png": (
        lambda path: palette_png(path, PALETTE, transparency=bytes(range(256))),
        RGBA,
    ),
    "grey-palette.png": (
        lambda path: palette_png(path, np.arange(256, dtype="u1").repeat(3)),
        GREY,
    ),
    "bits.png": (lambda path: Image.fromarray(GREY > 99).save(path), (GREY > 99) * 255),
    "16-bit.png": (lambda path: path.write_bytes(imagecodecs.png_encode(DEEP)), DEEP),
    "sideways.png": (sideways_png, RGB),
    "v3.zarr": (lambda path: zarr.create_array(path, data=STACK, chunks=(2, 9, 9)), STACK),
    "v2.zarr": (lambda path: zarr.create_array(path, data=RGB, zarr_format=2, order="F"), RGB),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_reads_as_what_was_saved(tmp_path, name):
    save, expected = SAVED[name]
    save(tmp_path / name)
    array = open_array(tmp_path / name)
    assert array.shape == expected.shape
    np.testing.assert_array_equal(array[:], expected)
    np.testing.assert_array_equal(array[3:5], expected[3:5])


@pytest.mark.parametrize("name", [name for name in SAVED if not name.endswith(".zarr")])
@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.9])
def test_a_truncated_file_is_one_line_with_its_name(tmp_path, name, kept):
    path = tmp_path / name
    SAVED[name][0](path)
    os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(ArgumentError) as caught:
        open_array(path)
    assert str(caught.value).startswith(str(path))
    assert "\n" not in str(caught.value)


def test_an_uncompressed_tiff_is_mapped(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK)
    assert isinstance(open_array(tmp_path / "a.tif"), np.memmap)


def test_a_cmyk_jpeg_reads_as_rgb(tmp_path):
    Image.new("RGB", (8, 8), (200, 40, 90)).convert("CMYK").save(tmp_path / "a.jpg", quality=100)
    np.testing.assert_allclose(open_array(tmp_path / "a.jpg")[:][0, 0], (200, 40, 90), atol=2)


def test_a_cmyk_tiff_is_not_taken_for_rgba(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGBA, photometric="separated")
    with pytest.raises(ArgumentError, match="colours are SEPARATED; save it as RGB"):
        open_array(tmp_path / "a.tif")


def test_a_raw_file_must_be_as_long_as_stated(tmp_path):
    path = tmp_path / "a.raw"
    DEEP.astype(">u2").tofile(path)
    np.testing.assert_array_equal(open_array(path, ArraySpec(DEEP.shape, np.dtype(">u2"))), DEEP)
    with pytest.raises(ArgumentError, match=r"13,440 bytes, but uint16 of shape \(40, 56\) takes"):
        open_array(path, ArraySpec((40, 56), np.dtype("uint16")))
    with pytest.raises(ArgumentError, match="state it with --shape"):
        open_array(path)


class DirectoryCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([DirectoryCreatingPickle(tmp_path / "loaded")]))
    with pytest.raises(ArgumentError, match="pickled Python objects"):
        open_array(tmp_path / "a.npy")
    assert not (tmp_path / "loaded").exists()


def test_a_zarr_group_names_its_arrays(tmp_path):
    zarr.create_group(tmp_path / "g.zarr").create_array("0", data=GREY)
    with pytest.raises(ArgumentError, match=r"name one of its arrays: .*g\.zarr/0"):
        open_array(tmp_path / "g.zarr")
    np.testing.assert_array_equal(open_array(tmp_path / "g.zarr/0")[:], GREY)


def test_a_damaged_chunk_is_named_when_it_is_read(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=GREY, chunks=(10, 56))
    os.truncate(tmp_path / "a.zarr/c/2/0", 20)
    with pytest.raises(ArgumentError, match=r"a\.zarr cannot be read"):
        open_array(tmp_path / "a.zarr")[:]


def test_an_unknown_extension_lists_the_known_ones(tmp_path):
    (tmp_path / "a.csv").write_text("1,2")
    with pytest.raises(ArgumentError, match=r"a\.csv is not a kind of file .* \.npy \.tif"):
        open_array(tmp_path / "a.csv")


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, STACK) for name in ("a.NPY", "a.tif", "a.zarr")),
        *(
            (name, values)
            for name in ("a.tif", "a.png")
            for values in (GREY, RGB, RGBA, RGBA[..., :2], DEEP, DEEP[..., 0])
        ),
        ("a.tif", STACK[:3]),
        ("a.tif", STACK[..., None]),
        ("a.tif", np.array([RGB, RGB[::-1]])),
        ("a.tif", np.tile(RGB, (7, 5, 1))),
        ("a.tif", GREY[..., None]),
    ],
)
def test_what_is_written_reads_back(tmp_path, name, values, compress):
    path = tmp_path / name
    with create_outputs({path: ArraySpec(values.shape, values.dtype, compress=compress)}) as files:
        files[path][:] = values
    np.testing.assert_array_equal(open_array(path)[:], values, strict=True)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("a.png", STACK[0], "PNG holds uint8 or uint16, not float32"),
        ("a.jpg", DEEP, "JPEG holds uint8, not uint16"),
        ("a.jpg", RGBA, "JPEG has no alpha channel"),
        ("a.png", GREY.ravel(), r"PNG holds one picture, not shape \(2240,\)"),
        ("a.tif", np.zeros((2, 2), "i4,f4"), "TIFF holds images of numbers"),
    ],
)
def test_a_format_that_cannot_hold_the_result_is_refused(tmp_path, name, values, cause):
    path = tmp_path / name
    with (
        pytest.raises(ArgumentError, match=f"{name} cannot be written: {cause}"),
        create_outputs({path: ArraySpec(values.shape, values.dtype)}) as files,
    ):
        files[path][:] = values
    assert not list(tmp_path.iterdir())
