"""Writing TIFF pages with the tags and the encoding of existing pages."""

import itertools
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, DATATYPE, PHOTOMETRIC, PREDICTOR

from yokecl.files.stored import Array, release_pages

TILE_SHAPE = (256, 256)
BUFFER_BYTES = 32 << 20
DESCRIPTION_TAG = 270
_COLOR_MAP_TAG = 320
_MAX_STRIPPED_PAGE_BYTES = 128 << 20
"""tifffile encodes strips from a whole page in memory, and tiles one at a time."""

POINTER_TAGS = {400, 513, 33560, 33628, 33629, 33630, 33631, 34412, 34665, 34853, 40965, 65420}
"""Values that contain file offsets: EXIF and GPS IFDs, and the SIS, STK, LSM and NDPI formats."""
_ENCODING_TAGS = {282, 283, 288, 289, 292, 293, 296, 347, 529, 530, 531, 532}
"""Resolution, free space, fax options, JPEG tables and YCbCr: set by the writer, or obsolete."""
_VALUE_RANGE_TAGS = {280, 281, 340, 341}
_LOSSLESS_COMPRESSIONS = {
    COMPRESSION.NONE,
    COMPRESSION.LZW,
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.DEFLATE,
    COMPRESSION.PACKBITS,
    COMPRESSION.LZMA,
    COMPRESSION.ZSTD,
}

type Tags = dict[int, tuple[int, int, Any]]
"""By tag code: the data type, the count and the value."""


@dataclass
class PagePlan:
    """One IFD of the output."""

    page: Any
    """The `TiffPage` that it is modeled on."""
    tags: Tags
    plane_index: int | None
    """The plane of the kernel's output that it holds. None if it keeps the pixels of `page`."""
    subifds: list["PagePlan"] = field(default_factory=list)


def plan_page(page: Any, plane_index: int | None, level_indices: Container[int] = ()) -> PagePlan:
    """The SubIFDs at `level_indices` are resolution levels of the same plane."""
    handle = page.parent.filehandle
    was_closed = handle.closed  # The other files of an OME set are.
    handle.open()
    try:
        page = page.aspage()
        excluded = tifffile.TIFF.TAG_FILTERED | POINTER_TAGS | _ENCODING_TAGS
        if plane_index is not None:
            excluded |= _VALUE_RANGE_TAGS
        if page.photometric == PHOTOMETRIC.PALETTE:
            excluded |= {_COLOR_MAP_TAG}
        tags: Tags = {}
        for tag in page.tags:
            if tag.code not in excluded and tag.dtype not in (DATATYPE.IFD, DATATYPE.IFD8):
                tags.setdefault(tag.code, (tag.dtype, tag.count, _read_tag_value(tag)))
        subifds = [
            plan_page(subifd, plane_index if index in level_indices else None)
            for index, subifd in enumerate(page.pages or ())
        ]
        return PagePlan(page, tags, plane_index, subifds)
    finally:
        if was_closed:
            handle.close()


def _read_tag_value(tag: Any) -> Any:
    if tag.dtype in (DATATYPE.RATIONAL, DATATYPE.SRATIONAL):
        return tuple(np.ravel(tag.value).tolist())  # The writer miscounts packed rationals.
    handle = tag.parent.filehandle
    handle.seek(tag.valueoffset)
    return handle.read(tag.valuebytecount)


def group_pages(plans: list[PagePlan]) -> list[list[PagePlan]]:
    """Runs of pages that one `TiffWriter.write` call can write, and so store contiguously."""
    runs: list[list[PagePlan]] = []
    for plan in plans:
        if runs and _continues_run(runs[-1], plan):
            runs[-1].append(plan)
        else:
            runs.append([plan])
    return runs


def _continues_run(run: list[PagePlan], plan: PagePlan) -> bool:
    """A call writes each tag either to its first page only, or to all its pages."""
    first, last = run[0], run[-1]
    if plan.plane_index != (None if last.plane_index is None else last.plane_index + 1):
        return False
    return (plan.page is last.page and plan.tags is last.tags) or (
        plan.page.hash == first.page.hash
        and _get_resolution(plan.page) == _get_resolution(first.page)
        and plan.tags.items() <= first.tags.items()
        and (last is first or plan.tags == last.tags)
        and len(plan.subifds) == len(first.subifds)
        and all(
            _continues_run([first.subifds[index], last.subifds[index]][: len(run)], subifd)
            for index, subifd in enumerate(plan.subifds)
        )
    )


def _get_resolution(page: Any) -> tuple[Any, Any]:
    return page.tags.valueof("XResolution", (1, 1)), page.tags.valueof("YResolution", (1, 1))


def get_write_options(run: list[PagePlan], dtype: np.dtype[Any], compress: bool) -> dict[str, Any]:
    """The arguments of `TiffWriter.write`, apart from the data. `dtype` is the kernel output's."""
    first, page = run[0], run[0].page
    if first.plane_index is None:
        dtype, compress = page.dtype, False
    has_resolution = "XResolution" in page.tags
    options: dict[str, Any] = {
        "shape": (len(run), *page.shape),
        "dtype": dtype,
        "photometric": page.photometric,
        "planarconfig": page.planarconfig if page.samplesperpixel > 1 else None,
        "extrasamples": page.extrasamples or None,
        "resolution": _get_resolution(page) if has_resolution else None,
        "resolutionunit": page.resolutionunit if has_resolution else None,
        "subifds": len(first.subifds) or None,
        "extratags": [(code, *tag, code not in run[-1].tags) for code, tag in first.tags.items()],
        "metadata": None,
        "software": False,
        "buffersize": BUFFER_BYTES,
    }
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG:
        options["photometric"] = PHOTOMETRIC.RGB
    elif page.photometric == PHOTOMETRIC.PALETTE and dtype.name in ("uint8", "uint16"):
        padding = max(0, 256**dtype.itemsize - page.colormap.shape[1])
        options["colormap"] = np.pad(page.colormap, ((0, 0), (0, padding)))
        if page.bitspersample == 1:  # The kernel got 0 and 255.
            options["colormap"][:, 255] = page.colormap[:, 1]
    elif page.photometric == PHOTOMETRIC.PALETTE:
        options["photometric"] = PHOTOMETRIC.MINISBLACK

    compression = page.compression
    is_newly_compressed = compress and compression == COMPRESSION.NONE
    if is_newly_compressed or compression not in _LOSSLESS_COMPRESSIONS:
        compression = COMPRESSION.ADOBE_DEFLATE
    if compression != COMPRESSION.NONE:
        has_predictor = page.predictor != PREDICTOR.NONE and dtype.kind in "iuf"
        options |= {"compression": compression, "predictor": has_predictor or None}
    is_large = compression != COMPRESSION.NONE and page.nbytes > _MAX_STRIPPED_PAGE_BYTES
    if page.is_tiled:
        options["tile"] = (page.tilelength, page.tilewidth)
    elif (is_newly_compressed or is_large) and not page.parent.is_imagej:  # It reads only strips.
        options["tile"] = TILE_SHAPE
    elif compression == page.compression:
        options["rowsperstrip"] = page.rowsperstrip
    return options


def write_run(
    writer: Any, run: list[PagePlan], planes: Array, compress: bool, scratch_directory: Path
) -> None:
    """Write pages and their SubIFDs. `planes` has axes (page, planar sample, Y, X, sample)."""
    options = get_write_options(run, planes.dtype, compress)
    dtype = options["dtype"].newbyteorder(writer.tiff.byteorder)

    def iterate_segments() -> Iterator[Array]:
        for plan in run:
            page = plan.page
            if plan.plane_index is not None:
                pixels = planes[plan.plane_index]
            else:
                out = f"memmap:{scratch_directory}" if page.nbytes > BUFFER_BYTES else None
                pixels = page.asarray(squeeze=False, out=out)[:, 0]
            size = (page.imagelength, page.imagewidth)
            for segment in split_page(pixels, size, options.get("tile")):
                yield segment.astype(dtype, copy=False)

    writer.write(iterate_segments(), **options)
    for subifds in zip(*(plan.subifds for plan in run), strict=True):
        write_run(writer, list(subifds), planes, compress, scratch_directory)


def split_page(
    pixels: Array, size: tuple[int, int], tile_shape: tuple[int, int] | None
) -> Iterator[Array]:
    """The tiles of a page of `size` rows and columns; without `tile_shape`, the whole page.

    `pixels` has axes (planar sample, Y, X, sample). A page of another size is a resolution level,
    and takes the nearest pixels: unlike a mean, that is also valid for labels and indices.
    """
    rows, columns = (
        (2 * np.arange(count) + 1) * source_count // (2 * count)
        for count, source_count in zip(size, pixels.shape[1:3], strict=True)
    )
    is_resized = size != pixels.shape[1:3]
    if tile_shape is None:
        yield pixels[:, rows[:, None], columns] if is_resized else pixels
        release_pages(pixels)
        return
    height, width = tile_shape
    for plane, y in itertools.product(pixels, range(0, size[0], height)):
        band = plane[rows[y : y + height, None], columns] if is_resized else plane[y : y + height]
        for x in range(0, size[1], width):
            yield np.array(band[:, x : x + width])
        release_pages(pixels)
