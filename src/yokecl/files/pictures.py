"""PNG and JPEG, which can only be decoded whole."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from yokecl.files.channels import apply_transparent_color, count_channels, make_palette_lookup
from yokecl.files.metadata import ArraySpec, Calibration, InputFile, Metadata, convert_scales
from yokecl.files.stored import Array, StoredArray

# Pillow's limit protects servers from untrusted files, and would refuse a user's own large scan.
Image.MAX_IMAGE_PIXELS = None

_PNG_SIGNATURE_SIZE = 8
_PNG_HEADER_SIZE = 33
_PNG_BIT_DEPTH_OFFSET = 24
_PNG_PIXEL_FORMAT = slice(24, 26)
"""The bit depth and the color type."""
_PIXEL_FORMAT_CHUNKS = {b"tRNS", b"bKGD", b"sBIT"}
_REGENERATED_CHUNKS = {b"iCCP", b"eXIf", b"hIST", b"iDOT"}
_JPEG_QUALITY = 95
_JPEG_QUANTIZER_SUM = 369
"""The sum of libjpeg's luminance table at `_JPEG_QUALITY`."""


def read_file(path: Path, series_index: int | None) -> InputFile:
    with _open_image(path) as image:
        if image.format == "PNG" and getattr(image, "is_animated", False):
            raise ValueError("it is an animation; save the frames as a TIFF stack")
        image.load()
        orientation = _get_orientation(image)
        bit_depth = path.read_bytes()[_PNG_BIT_DEPTH_OFFSET] if image.format == "PNG" else 8
        pixels = _decode_16_bit_png(path, image) if bit_depth == 16 else _get_pixels(image)
        # Orientations 5 to 8 transpose the stored image; each then mirrors none, one or both axes.
        dpi = image.info.get("dpi", ())
        if orientation > 4:
            pixels, dpi = pixels.swapaxes(0, 1), dpi[::-1]
        pixels = np.flip(pixels, [(), (1,), (0, 1), (0,)][(orientation - 1) % 4])
        inches = {axis: 1 / float(count) for axis, count in zip("XY", dpi, strict=False) if count}
        scales = convert_scales(inches, dict.fromkeys("XY", "inch"))
        calibration = Calibration("YXS"[: pixels.ndim], scales, image.info.get("icc_profile"))
        metadata = Metadata(path, pixels.shape, pixels.dtype, calibration)
        if image.mode == "P" or "transparency" not in image.info:
            return InputFile(pixels, metadata)
        color = image.info["transparency"]
        if bit_depth < 8:  # Pillow scales the pixels to 8 bits, but not this value.
            color = min(255, color * (255 // (2**bit_depth - 1)))
        return InputFile(pixels, metadata, partial(apply_transparent_color, color=color))


@contextmanager
def create_file(temporary_path: Path, target: Path, spec: ArraySpec) -> Iterator[StoredArray]:
    is_png = target.suffix.lower() == ".png"
    name, types = ("PNG", ("uint8", "uint16")) if is_png else ("JPEG", ("uint8",))
    if spec.dtype.name not in types:
        raise ValueError(f"{name} holds {' or '.join(types)}, not {spec.dtype}; use .tif or .npy")
    if count_channels(spec.shape) is None:
        raise ValueError(f"{name} holds one picture, not shape {spec.shape}; use .tif or .npy")
    _check_replaceable(target, spec)
    array = np.zeros(spec.shape, spec.dtype.name)
    yield array
    pixels = array[..., 0] if spec.shape[2:] == (1,) else array
    (_write_png if is_png else _write_jpeg)(temporary_path, pixels, spec)


def _open_image(path: Path) -> Image.Image:
    try:
        return Image.open(path, formats=["PNG", "JPEG"])
    except UnidentifiedImageError:
        raise ValueError("it is neither PNG nor JPEG, or its header is damaged") from None


def _check_replaceable(target: Path, spec: ArraySpec) -> None:
    frame_count, mode = 1, ""
    with suppress(OSError, ValueError), _open_image(target) as image:
        frame_count, mode = getattr(image, "n_frames", 1), image.mode
    if frame_count > 1:
        raise ValueError(
            f"it holds {frame_count} frames, and the output one; write to another file"
        )
    if mode == "CMYK" and spec.is_in_place(target):
        raise ValueError("it holds CMYK, and the output RGB; write to another file")


def _get_orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _decode_16_bit_png(path: Path, image: Image.Image) -> Array:
    """Pillow keeps only the high byte of 16-bit color."""
    from imagecodecs import png_decode

    pixels = np.asarray(png_decode(path.read_bytes()))
    if "transparency" not in image.info:
        return pixels
    # libpng has turned the transparent color into an alpha channel.
    return pixels[..., :3] if image.mode == "RGB" else np.atleast_3d(pixels)[..., 0]


def _get_pixels(image: Image.Image) -> Array:
    if image.mode == "P":
        image.apply_transparency()
        mode = "RGBA" if image.has_transparency_data else "RGB"
        colors = np.array(image.getpalette(mode), np.uint8).reshape(-1, len(mode))
        return make_palette_lookup(colors)(np.asarray(image))
    return np.asarray(image.convert({"1": "L", "CMYK": "RGB"}.get(image.mode, image.mode)))


def _read_template_info(spec: ArraySpec) -> dict[str, Any]:
    """The template's `Image.info` without the orientation, which was applied on reading."""
    template = spec.get_template("pictures")
    if template is None:
        return {}
    with _open_image(template.path) as image:
        image.load()
        orientation = _get_orientation(image)
        ImageOps.exif_transpose(image, in_place=True)
        info: dict[Any, Any] = image.info
        quantization = getattr(image, "quantization", None)
        return info | {"format": image.format, "orientation": orientation, "qtables": quantization}


def _write_jpeg(path: Path, pixels: Array, spec: ArraySpec) -> None:
    image = _remove_alpha(Image.fromarray(pixels))
    info, calibration = _read_template_info(spec), spec.get_calibration()
    options: dict[str, Any] = {
        key: value for key, value in info.items() if key in ("exif", "xmp", "comment")
    }
    options["icc_profile"] = calibration.get_icc_profile(len(image.mode))
    dpi = calibration.get_resolution("inch")
    if dpi and max(dpi) < 2**16:  # JFIF stores 16 bits.
        options["dpi"] = dpi
    if info.get("qtables") and sum(info["qtables"][0]) < _JPEG_QUANTIZER_SUM:
        options["qtables"] = info["qtables"]
    else:
        options["quality"] = _JPEG_QUALITY
    image.save(path, "JPEG", subsampling=0, **options)


def _remove_alpha(image: Image.Image) -> Image.Image:
    if not image.mode.endswith("A"):
        return image
    if image.getchannel("A").getextrema() != (255, 255):
        raise ValueError(
            "JPEG has no alpha channel, and the result is not opaque; use .png, or drop the alpha "
            f"with --shape {image.height},{image.width},3"
        )
    return image.convert(image.mode[:-1])


def _write_png(path: Path, pixels: Array, spec: ArraySpec) -> None:
    if pixels.itemsize == 2:
        from imagecodecs import png_encode

        encoded = bytes(png_encode(pixels))
    else:
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "PNG")
        encoded = buffer.getvalue()
    with path.open("wb") as file:
        file.write(encoded[:_PNG_HEADER_SIZE])
        for chunk_type, data in _make_ancillary_chunks(spec, encoded[_PNG_PIXEL_FORMAT]):
            PngImagePlugin.putchunk(file, chunk_type, data)
        file.write(encoded[_PNG_HEADER_SIZE:])


def _make_ancillary_chunks(spec: ArraySpec, pixel_format: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Pillow cannot write 16-bit color or arbitrary chunks, so these are inserted afterwards."""
    info, calibration = _read_template_info(spec), spec.get_calibration()
    if profile := calibration.get_icc_profile(count_channels(spec.shape) or 1):
        yield b"iCCP", b"ICC Profile\0\0" + zlib.compress(profile)
    if "exif" in info:
        yield b"eXIf", info["exif"].removeprefix(b"Exif\0\0")
    resolution = calibration.get_resolution("meter")
    if resolution and max(resolution) < 2**31:
        yield b"pHYs", struct.pack(">IIB", *map(round, resolution), 1)
    if spec.template is None or info.get("format") != "PNG":
        return
    source = spec.template.path.read_bytes()
    excluded = set(_REGENERATED_CHUNKS)
    if source[_PNG_PIXEL_FORMAT] != pixel_format:
        excluded |= _PIXEL_FORMAT_CHUNKS
    if resolution or not spec.has_template_geometry():
        excluded.add(b"pHYs")
    for chunk_type, data in _iterate_chunks(source):
        # Text chunks with EXIF or XMP would rotate the upright pixels a second time.
        is_stale = info["orientation"] != 1 and data.startswith((b"Raw profile type exif", b"XML:"))
        if chunk_type[:1].islower() and chunk_type not in excluded and not is_stale:
            yield chunk_type, data
    if info["orientation"] != 1 and "xmp" in info:
        yield b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + info["xmp"]


def _iterate_chunks(encoded: bytes) -> Iterator[tuple[bytes, bytes]]:
    offset, chunk_type = _PNG_SIGNATURE_SIZE, b""
    while chunk_type != b"IEND" and offset + 8 <= len(encoded):
        length, chunk_type = struct.unpack_from(">I4s", encoded, offset)
        yield chunk_type, encoded[offset + 8 : offset + 8 + length]
        offset += length + 12  # The length, the type and the checksum take 4 bytes each.
