"""PNG and JPEG: orientation, transparency and metadata."""

import io
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

RGB = np.random.default_rng(4).integers(0, 255, (6, 8, 3), np.uint8)
DEEP = RGB * np.uint16(256) + RGB[::-1]
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def write_png(path, pixels, chunk_type, data):
    encoded, chunk = imagecodecs.png_encode(pixels), io.BytesIO()
    PngImagePlugin.putchunk(chunk, chunk_type, data)
    Path(path).write_bytes(encoded[:33] + chunk.getvalue() + encoded[33:])


def make_exif(orientation):
    exif = Image.Exif()
    exif.update({0x0112: orientation, 0x013B: "Ada"})
    return exif


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_16_bit_png_is_oriented_like_an_8_bit_one(increment, orientation):
    exif = make_exif(orientation).tobytes().removeprefix(b"Exif\0\0")
    write_png("a.png", DEEP, b"eXIf", exif)
    with Image.open("a.png") as image:
        expected_high_bytes = np.asarray(ImageOps.exif_transpose(image))
    increment("a.png", "a.png")
    result = imagecodecs.png_decode(Path("a.png").read_bytes()) - 1
    np.testing.assert_array_equal(result >> 8, expected_high_bytes)
    np.testing.assert_array_equal(np.sort(result, None), np.sort(DEEP, None))
    with Image.open("a.png") as image:
        assert (image.getexif().get(0x0112, 1), image.getexif()[0x013B]) == (1, "Ada")


@pytest.mark.parametrize("pixels", [RGB, DEEP, RGB[..., 0], DEEP[..., 0]])
def test_a_transparent_color_becomes_alpha(cli, pixels):
    channels = np.atleast_3d(pixels)
    color = channels[2, 3]
    write_png("a.png", pixels, b"tRNS", struct.pack(f">{len(color)}H", *color))
    line = f"run k.cl --kernel copy -DT={'uchar' if pixels.itemsize == 1 else 'ushort'}"
    assert cli(f"{line} src=a.png --out b.png").status == 0
    assert cli(f"{line} src=b.png --out stored.npy").status == 0
    np.testing.assert_array_equal(np.load("stored.npy"), pixels)
    assert cli(f"{line} src=b.png --out rgba.npy --channels 4").status == 0
    alpha = (channels != color).any(axis=2) * np.iinfo(pixels.dtype).max
    expected = np.dstack([np.broadcast_to(channels, RGB.shape), alpha])
    np.testing.assert_array_equal(np.load("rgba.npy"), expected)


@pytest.mark.parametrize("source", ["a.png", "a.jpg", "a.tif"])
@pytest.mark.parametrize("target", ["b.png", "b.jpg", "b.tif"])
def test_color_profile_and_resolution_cross_formats(increment, source, target):
    Image.fromarray(RGB).save(source, icc_profile=PROFILE, dpi=(300, 150))
    increment(source, target, "-DT=uchar")
    with Image.open(target) as image:
        assert image.info["icc_profile"] == PROFILE
        assert tuple(map(float, image.info["dpi"])) == pytest.approx((300, 150), abs=0.02)


def test_an_rgb_profile_is_not_attached_to_gray(increment):
    tifffile.imwrite("a.tif", RGB, iccprofile=PROFILE)
    increment("a.tif", "b.png", "-DT=uchar --channels 1")
    with Image.open("b.png") as image:
        assert (image.mode, image.info.get("icc_profile")) == ("L", None)


def test_png_text_is_kept(increment):
    write_png("a.png", DEEP, b"tEXt", b"Source\0microscope")
    increment("a.png", "a.png")
    with Image.open("a.png") as image:
        assert image.text == {"Source": "microscope"}


def test_a_jpeg_keeps_its_exif_and_a_higher_quality(increment):
    Image.fromarray(RGB).save("a.jpg", exif=make_exif(6), quality=100, dpi=(300, 150))
    increment("a.jpg", "a.jpg", "-DT=uchar")
    with Image.open("a.jpg") as image:
        assert (image.size, image.info["dpi"]) == ((6, 8), (150, 300))
        assert dict(image.getexif()) == {0x013B: "Ada"}
        assert set(image.quantization[0]) == {1}


def test_a_picture_is_not_replaced_by_less(increment):
    Path("deep.png").write_bytes(imagecodecs.png_encode(DEEP))
    increment("deep.png", "deep.png", "-DU=uchar", error="holds less")
    increment("deep.png", "deep.png", "--channels 1", error="holds less")
    first, second = Image.fromarray(RGB), Image.fromarray(255 - RGB)
    first.save("animation.png", save_all=True, append_images=[second])
    increment("deep.png", "animation.png", error="it holds 2 frames")
    first.save("stereo.jpg", "MPO", save_all=True, append_images=[second])
    increment("stereo.jpg", "stereo.jpg", "-DT=uchar", error="it holds 2 frames")
    first.convert("CMYK").save("print.jpg")
    increment("print.jpg", "print.jpg", "-DT=uchar", error="it holds CMYK")
