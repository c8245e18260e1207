"""TIFF outputs. One with the shape of a TIFF input is written page for page like that input."""

import itertools
import json
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import DATATYPE, PLANARCONFIG

from yokecl.files import tiff_pages
from yokecl.files.channels import count_channels
from yokecl.files.mapped import memmap, reserve_space
from yokecl.files.metadata import ArraySpec
from yokecl.files.ome import OmeDocument
from yokecl.files.stored import Array, StoredArray
from yokecl.files.tiff_pages import DESCRIPTION_TAG, POINTER_TAGS, PagePlan
from yokecl.files.tiff_series import Pyramid, list_pages, open_tiff

_MAX_CLASSIC_BYTES = 2**32 - 2**25
"""Bytes of pixels that leave space for the tags under classic TIFF's 32-bit offsets."""
_REWRITABLE_KINDS = {"generic", "uniform", "shaped", "ome", "imagej", "geotiff"}
"""Series whose metadata is all in tags, and contains no file offsets."""


@contextmanager
def create_file(temporary_path: Path, target: Path, spec: ArraySpec) -> Iterator[StoredArray]:
    template = spec.get_template("tiff")
    if template is None:
        _check_replaceable(target, level_count=1)
        yield from _write_new_file(temporary_path, target, spec)
        return
    with open_tiff(template.path) as (file, images):
        pyramid, is_in_place = images[template.series_index], spec.is_in_place(target)
        series = pyramid[0]
        has_same_pages = spec.shape == template.shape and not template.is_color_converted
        is_rewritable = series.kind in _REWRITABLE_KINDS and series.keyframe.imagedepth == 1
        if not is_in_place:
            _check_replaceable(target, len(pyramid) if has_same_pages and is_rewritable else 1)
        elif series.is_multifile:
            raise ValueError("its series spans several files; write to another file")
        elif not has_same_pages and (len(file.pages) > 1 or _has_metadata(file)):
            raise ValueError(
                f"its pages and tags describe the stored values of shape {template.shape}, and the "
                f"output has other channels or shape {spec.shape}; write to another file"
            )
        if not has_same_pages or not (is_rewritable or is_in_place):
            yield from _write_new_file(temporary_path, target, spec)
        elif is_in_place and (not is_rewritable or _has_unmovable_data(file, images, series)):
            yield from _patch_copy(temporary_path, file, pyramid, spec)
        else:
            plans = _plan_pages(file, pyramid, is_in_place)
            _update_descriptions(plans, file, series, spec.dtype, is_in_place)
            yield from _rewrite_file(temporary_path, file, series, plans, spec)


def _check_replaceable(target: Path, level_count: int) -> None:
    """Refuse to replace a file that is not the input and has more images, levels or files."""
    level_counts, is_multifile = [], False
    with suppress(OSError, ValueError), open_tiff(target) as (_, images):
        level_counts = [len(pyramid) for pyramid in images]
        is_multifile = any(pyramid[0].is_multifile for pyramid in images)
    if is_multifile:
        raise ValueError("its series spans several files; write to another file")
    if len(level_counts) > 1:
        raise ValueError(
            f"it holds {len(level_counts)} series, and the output one; write to another file"
        )
    if level_counts and level_counts[0] > level_count:
        raise ValueError(
            f"it holds {level_counts[0]} resolution levels, and the output {level_count}; write to "
            "another file"
        )


def _has_metadata(file: Any) -> bool:
    """Whether the first page has tags that `_write_new_file` would not reproduce."""
    page = file.pages.first
    # The subfile type, the software and the ICC profile.
    codes = tiff_pages.plan_page(page, None).tags.keys() - {254, 305, 34675}
    if file.is_shaped and file.shaped_metadata[0].keys() <= {"shape", "dtype", "axes"}:
        codes.discard(DESCRIPTION_TAG)
    return bool(codes or page.subifds or any(code in page.tags for code in POINTER_TAGS))


def _has_unmovable_data(file: Any, images: list[Pyramid], series: Any) -> bool:
    """Whether the file holds data that is addressed by offset, or that no IFD describes."""
    return (
        file.is_micromanager
        or file.is_scanimage
        or any(image[0].is_truncated and image[0] is not series for image in images)
        or any(
            image[0].keyframe.imagedepth > 1
            or tag.code in POINTER_TAGS
            or (tag.dtype in (DATATYPE.IFD, DATATYPE.IFD8) and tag.name != "SubIFDs")
            for image in images
            for tag in image[0].keyframe.tags
        )
    )


def _create_staging_array(path: Path, spec: ArraySpec) -> Array:
    """Segments are encoded in file order, but a launch produces its results in any order."""
    return memmap(path.with_suffix(".npy"), spec.shape, spec.dtype)


def _view_as_planes(array: Array, series: Any) -> Array:
    """The kernel's channels-last array with axes (page, planar sample, Y, X, sample)."""
    planar_count, depth, height, width, sample_count = series.keyframe.shaped
    if _is_transposed(series):
        return array.reshape(-1, depth * height, width, planar_count, 1).transpose(0, 3, 1, 2, 4)
    return array.reshape(-1, planar_count, depth * height, width, sample_count)


def _is_transposed(series: Any) -> bool:
    return series.keyframe.planarconfig == PLANARCONFIG.SEPARATE and "S" in series.axes[:-1]


def _write_new_file(path: Path, target: Path, spec: ArraySpec) -> Iterator[Array]:
    if spec.dtype.kind not in "iuf" or len(spec.shape) < 2:
        raise ValueError(
            f"TIFF holds images of numbers, not {spec.dtype} of shape {spec.shape}; use .npy"
        )
    calibration = spec.get_calibration()
    axes, scales = calibration.axes, calibration.scales
    has_samples = axes.endswith("YXS") and spec.shape[-1] <= 4
    sample_count = spec.shape[-1] if has_samples else count_channels(spec.shape) or 1
    if axes.endswith("YX"):
        sample_count = 1
    is_ome_compatible = (
        axes.endswith("YXS" if sample_count > 1 else "YX")
        and len(set(axes) & set("TCZYXS")) == len(axes)
        and spec.dtype.name not in ("float16", "int64", "uint64")
    )
    # Baseline TIFF has no tag for a Z or T interval.
    is_ome = ".ome." in target.name.lower() or (is_ome_compatible and bool(scales.keys() - {*"XY"}))
    metadata: dict[str, Any] = {"axes": axes} if axes and (is_ome_compatible or not is_ome) else {}
    for axis, scale in scales.items():
        metadata["TimeIncrement" if axis == "T" else f"PhysicalSize{axis}"] = scale
    unit = "inch" if spec.get_template("pictures") else "centimeter"
    resolution = calibration.get_resolution(unit)
    options: dict[str, Any] = {
        "shape": spec.shape,
        "dtype": spec.dtype,
        "bigtiff": math.prod(spec.shape) * spec.dtype.itemsize > _MAX_CLASSIC_BYTES,
        "ome": is_ome,
        "photometric": "rgb" if sample_count >= 3 else "minisblack",
        "planarconfig": "contig" if sample_count > 1 else None,
        "metadata": metadata,
        "iccprofile": calibration.get_icc_profile(sample_count),
    }
    if resolution and max(resolution) < 2**32:
        options |= {"resolution": resolution, "resolutionunit": unit}
    if not spec.compress:
        mapped = tifffile.memmap(path, **options)
        reserve_space(path, path.stat().st_size)
        yield mapped
        return
    array = _create_staging_array(path, spec)
    yield array
    shape = spec.shape
    while len(shape) > 2 and shape[-1] == 1:  # tifffile takes these axes for a single sample.
        shape = shape[:-1]
    height, width = shape[-3:-1] if sample_count > 1 else shape[-2:]
    tiles = (
        tile
        for page in array.reshape(-1, 1, height, width, sample_count)
        for tile in tiff_pages.split_page(page, (height, width), tiff_pages.TILE_SHAPE)
    )
    options |= {"tile": tiff_pages.TILE_SHAPE, "buffersize": tiff_pages.BUFFER_BYTES}
    tifffile.imwrite(path, tiles, compression="zlib", **options)


def _patch_copy(path: Path, file: Any, pyramid: Pyramid, spec: ArraySpec) -> Iterator[Array]:
    """Overwrite the pixels in a byte-for-byte copy of the file, so that all offsets stay valid."""
    series = pyramid[0]
    page = series.keyframe
    if spec.compress or len(pyramid) > 1 or not page.is_final or spec.dtype != series.dtype:
        raise ValueError(
            "it has EXIF or vendor metadata that can be kept in place only with uncompressed "
            f"{series.dtype} pixels and one resolution level; write to another file"
        )
    array = _create_staging_array(path, spec)
    yield array
    planes = _view_as_planes(array, series)
    if series.dataoffset is None:
        offsets = [frame.dataoffsets[0] for frame in series]
    else:
        offsets = [series.dataoffset + index * page.nbytes for index in range(len(planes))]
    shutil.copyfile(file.filehandle.path, path)
    height, width = planes.shape[2:4]
    band_shape = (max(1, tiff_pages.BUFFER_BYTES * height // page.nbytes), width)
    with path.open("r+b") as output:
        for offset, plane in zip(offsets, planes, strict=True):
            output.seek(offset)
            for band in tiff_pages.split_page(plane, (height, width), band_shape):
                output.write(band.astype(spec.dtype.newbyteorder(file.byteorder)).tobytes())


def _plan_pages(file: Any, pyramid: Pyramid, is_in_place: bool) -> list[PagePlan]:
    """In place, every IFD of the file keeps its index. A new file holds only `pyramid`."""
    series = pyramid[0]
    if is_in_place and series.keyframe.is_subifd:
        raise ValueError("the series is stored in SubIFDs of another; write to another file")
    plane_count = series.size // series.keyframe.size
    is_contiguous_stack = series.kind in ("imagej", "shaped") and series.dataoffset is not None
    if is_contiguous_stack and not series.keyframe.subifds and len(file.pages) == plane_count:
        # The pages after the first have equal tags, so a long time series need not be parsed.
        plans = [tiff_pages.plan_page(page, index) for index, page in enumerate(file.pages[:2])]
        return plans + [replace(plans[1], plane_index=index) for index in range(2, plane_count)]

    level_pages = [list_pages(level) for level in pyramid if not level.keyframe.is_subifd]
    level_pages = level_pages or [list_pages(series)]
    if any(len(pages) != len(level_pages[0]) for pages in level_pages):
        if is_in_place:
            raise ValueError("its resolution levels differ in plane count; write to another file")
        del level_pages[1:]
    subifd_indices = {level.keyframe.index for level in pyramid if level.keyframe.is_subifd}
    # By the page's file and offset, since tifffile may create several objects for one page.
    plane_indices = {
        (page.parent, page.offset): index
        for pages in level_pages
        for index, page in enumerate(pages)
    }
    plans = [
        tiff_pages.plan_page(page, plane_indices.get((page.parent, page.offset)), subifd_indices)
        for page in (list(file.pages) if is_in_place else itertools.chain(*level_pages))
    ]
    if series.is_truncated:
        position = next(index for index, plan in enumerate(plans) if plan.plane_index == 0) + 1
        added = [PagePlan(series.keyframe, {}, index) for index in range(1, plane_count)]
        plans[position:position] = added
    return plans


def _update_descriptions(
    plans: list[PagePlan], file: Any, series: Any, dtype: np.dtype[Any], is_in_place: bool
) -> None:
    """Make the OME-XML or JSON in the ImageDescription tags true of the output."""
    if series.kind == "ome":
        first_ifd = min(page.index for page in series if page.parent is file)
        document = OmeDocument(file.ome_metadata, file.filename, first_ifd)
        is_shared = document.has_other_files()
        document.set_pixel_type(dtype)
        if not is_in_place:
            document.extract_image(len(series))
            _remove_descriptions([plan for plan in plans if plan.page.is_ome])
        _set_description(plans[0], document.encode_xml())
    else:
        is_shared = file.is_ome  # Its metadata is in a companion file.
        if is_shared and not is_in_place:
            _remove_descriptions(plans[:1])
    if is_in_place and is_shared and dtype != series.dtype:
        raise ValueError(
            f"the other files of its OME set describe it as {series.dtype}, and the output is "
            f"{dtype}; write to another file"
        )
    for plan in plans:
        _update_shaped_description(plan, dtype)


def _remove_descriptions(plans: list[PagePlan]) -> None:
    for plan in plans:
        plan.tags.pop(DESCRIPTION_TAG, None)


def _set_description(plan: PagePlan, text: bytes) -> None:
    plan.tags[DESCRIPTION_TAG] = (DATATYPE.ASCII, 0, text)


def _update_shaped_description(plan: PagePlan, dtype: np.dtype[Any]) -> None:
    """tifffile's JSON description says whether the later pages have IFDs, and may name a dtype."""
    text = plan.page.shaped_description
    if plan.plane_index is not None and DESCRIPTION_TAG in plan.tags and text and text[0] == "{":
        description = json.loads(text)
        if description.pop("truncated", False) or "dtype" in description:
            description |= {"dtype": dtype.name} if "dtype" in description else {}
            _set_description(plan, json.dumps(description).encode())


def _rewrite_file(
    path: Path, file: Any, series: Any, plans: list[PagePlan], spec: ArraySpec
) -> Iterator[Array]:
    runs = tiff_pages.group_pages(plans)
    options = tiff_pages.get_write_options(runs[0], spec.dtype, spec.compress)
    is_mappable = (
        len(runs) == 1
        and not _is_transposed(series)
        and not any(options.get(key) for key in ("compression", "tile", "subifds"))
    )
    byte_count = sum(
        each.page.size * (each.page.dtype if each.plane_index is None else spec.dtype).itemsize
        for plan in plans
        for each in (plan, *plan.subifds)
    )
    is_large = byte_count > _MAX_CLASSIC_BYTES
    # ImageJ does not read BigTIFF. Its large files are classic TIFF with one IFD.
    is_truncated = is_large and is_mappable and series.kind == "imagej" and not file.is_bigtiff
    # Tag values are copied as bytes, so the byte order must be the template's.
    file_options = {
        "byteorder": file.byteorder,
        "bigtiff": file.is_bigtiff or (is_large and not is_truncated),
        "ome": False,
    }
    if not is_mappable:
        array = _create_staging_array(path, spec)
        yield array
        planes = _view_as_planes(array, series)
        with tifffile.TiffWriter(path, **file_options) as writer:
            for run in runs:
                tiff_pages.write_run(writer, run, planes, spec.compress, path.parent)
        return
    if is_truncated:
        options["shape"] = (1, *options["shape"][1:])
    with tifffile.TiffWriter(path, **file_options) as writer:
        extent = writer.write(returnoffset=True, **options)
    assert extent is not None
    reserve_space(path, max(path.stat().st_size, extent[0] + byte_count))
    yield np.memmap(path, spec.dtype.newbyteorder(file.byteorder), "r+", extent[0], spec.shape)
