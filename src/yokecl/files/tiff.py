"""TIFF and BigTIFF: mapped if uncompressed, and otherwise read by tile or strip."""

import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from tifffile import COMPRESSION, PHOTOMETRIC

from yokecl.files import parts
from yokecl.files.channels import make_palette_lookup
from yokecl.files.metadata import Calibration, InputFile, Metadata, convert_scales
from yokecl.files.stored import Array, ChunkedArray, ConvertedArray, StoredArray
from yokecl.files.tiff_series import list_pages, open_tiff, select_series
from yokecl.files.tiff_writer import create_file

__all__ = ["create_file", "read_file"]


def read_file(path: Path, series_index: int | None) -> InputFile:
    with open_tiff(path) as (file, images):
        series_index = select_series(images, series_index)
        series = images[series_index][0]
        page = series.keyframe
        _check_supported(page)
        channels_last = sorted(range(series.ndim), key=lambda axis: series.axes[axis] == "S")
        array: StoredArray
        if series.dataoffset is None or series.is_multifile:
            _check_pages(series)
            # Zarr's cost per chunk would dominate for strips of a few rows.
            is_small = page.nbytes <= parts.PART_BYTES // 4
            # The store reopens the files that it reads.
            store = series.aszarr(level=0, chunkmode="page" if is_small else "strile")
            array = ChunkedArray(path, zarr.open_array(store, mode="r"), channels_last)
            weakref.finalize(array, store.close)
        else:
            _check_size(file, series.dataoffset + series.nbytes)
            dtype = series.dtype.newbyteorder(file.byteorder)
            mapped = np.memmap(path, dtype, "r", series.dataoffset, series.shape)
            array = mapped.transpose(channels_last)
        if array.dtype == bool:
            array = ConvertedArray(array, lambda bits: bits * np.uint8(255))
        calibration = Calibration(
            "".join(series.axes[axis] for axis in channels_last),
            convert_scales(series.coord_scales, series.coord_units),
            page.iccprofile,
        )
        metadata = Metadata(path, array.shape, array.dtype, calibration, series_index)
        return InputFile(array, metadata, _make_display_conversion(page, array.dtype))


def _check_supported(page: Any) -> None:
    if page.tags.valueof("Orientation", 1) != 1:
        raise ValueError("it is stored rotated or mirrored; save it upright")
    is_decoded_to_rgb = (page.photometric, page.compression) == (
        PHOTOMETRIC.YCBCR,
        COMPRESSION.JPEG,
    )
    if page.samplesperpixel > 1 and page.photometric > PHOTOMETRIC.RGB and not is_decoded_to_rgb:
        raise ValueError(f"its colours are {PHOTOMETRIC(page.photometric).name}; save it as RGB")


def _check_pages(series: Any) -> None:
    """tifffile would read missing pages and segments as zeros."""
    pages = list_pages(series)
    if missing_count := sum(page is None for page in pages):
        raise ValueError(
            f"{missing_count} of its {len(pages)} planes are missing: it is truncated, or another "
            "file of its set is absent"
        )
    for page in pages:
        segments = zip(page.dataoffsets, page.databytecounts, strict=True)
        _check_size(page.parent, max(map(sum, segments)))
        # tifffile decodes all pages of a series like the first. `open_tiff` checks uniform ones.
        is_unchecked = series.kind != "uniform" and not page.parent.filehandle.closed
        if is_unchecked and page.aspage().compression != series.keyframe.compression:
            raise ValueError(
                f"page {page.index} is compressed differently from the first of its series; save "
                "all pages with one compression"
            )


def _check_size(file: Any, expected_size: int) -> None:
    size = file.filehandle.size
    if size < expected_size:
        raise ValueError(f"{file.filename} is truncated, with {size:,} of {expected_size:,} bytes")


def _make_display_conversion(page: Any, dtype: np.dtype[Any]) -> Callable[[Array], Array] | None:
    if page.photometric == PHOTOMETRIC.PALETTE:
        # Programs widen 8-bit colors to TIFF's 16 bits by 256, by 257, or not at all.
        colors = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
        return make_palette_lookup(
            colors.repeat(128, axis=0) if page.bitspersample == 1 else colors
        )
    if page.photometric == PHOTOMETRIC.MINISWHITE and dtype.kind == "u":
        white = 255 if page.bitspersample == 1 else 2**page.bitspersample - 1
        return partial(_invert_gray, white=white, has_alpha=page.samplesperpixel > 1)
    return None


def _invert_gray(pixels: Array, white: int, has_alpha: bool) -> Array:
    inverted: Array = white - pixels
    if has_alpha:
        inverted[..., 1:] = pixels[..., 1:]
    return inverted
