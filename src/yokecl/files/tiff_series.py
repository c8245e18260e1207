"""The images of a TIFF file."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import tifffile

type Pyramid = list[Any]
"""One image: a `TiffPageSeries` for each resolution level, the full resolution first."""

_PREVIEW_NAMES = {"thumbnail", "label", "macro", "overview"}


@contextmanager
def open_tiff(path: Path) -> Iterator[tuple[Any, list[Pyramid]]]:
    """The `TiffFile`, and the images that have pixels in it."""
    flags: dict[str, Any] = {}
    with ExitStack() as files:
        with _raise_logged_errors():
            file = files.enter_context(tifffile.TiffFile(path, **flags))
            if file.is_shaped and _is_appended_stack(file.series):
                flags["is_shaped"] = False
                file = files.enter_context(tifffile.TiffFile(path, **flags))
            if _has_nonuniform_pages(file.series[0]):
                flags["is_uniform"] = False
                file = files.enter_context(tifffile.TiffFile(path, **flags))
            images = _list_images(file)
        yield file, images


def select_series(images: list[Pyramid], series_index: int | None) -> int:
    """Validate `series_index`. The default is the only image that is not a preview."""
    if not images:
        raise ValueError("it is truncated, or holds no image")
    if series_index is None:
        main = [index for index, image in enumerate(images) if not _is_preview(image[0])]
        if len(main) == 1 or len(images) == 1:
            return main[0] if main else 0
    elif series_index < len(images):
        return series_index
    listing = "; ".join(
        f"{index}: {series.dtype} {series.shape} {series.axes} {series.name}".rstrip()
        for index, (series, *_) in enumerate(images)
    )
    raise ValueError(f"it holds {len(images)} series ({listing}); select one with --series INDEX")


def list_pages(series: Any) -> list[Any]:
    """One page for each plane; only the first if the others have no IFD."""
    return [series.keyframe] if series.is_truncated else list(series)


def _is_appended_stack(all_series: Any) -> bool:
    """Pages that were appended one by one are each a series, and together a stack."""
    layouts = {(len(series), series.shape, series.dtype) for series in all_series}
    return len(all_series) > 1 and len(layouts) == 1 and len(all_series[0]) == 1


def _has_nonuniform_pages(series: Any) -> bool:
    """tifffile infers uniformity from a few pages, and then decodes all pages like the first."""
    return series.kind == "uniform" and any(
        page.aspage().hash != series.keyframe.hash for page in series
    )


def _list_images(file: Any) -> list[Pyramid]:
    images: list[Pyramid] = []
    for series in file.series:
        # The metadata of an OME-TIFF file also lists the images in the other files of its set.
        if series.kind == "ome" and not any(page and page.parent is file for page in series):
            continue
        images.append(pyramid := [series])
        for level in series.levels[1:]:
            # tifffile takes any page of a half, third or quarter size for a resolution level.
            is_declared = level.keyframe.is_reduced or level.keyframe.is_subifd
            if is_declared or series.kind not in ("generic", "shaped"):
                pyramid.append(level)
            else:
                images.append([level])
    return images


def _is_preview(series: Any) -> bool:
    return (
        series.keyframe.is_reduced or series.name.lower().removesuffix(" image") in _PREVIEW_NAMES
    )


@contextmanager
def _raise_logged_errors() -> Iterator[None]:
    """tifffile only logs a broken IFD chain, and continues with the pages before the break."""
    records: list[logging.LogRecord] = []
    logger = logging.getLogger("tifffile")
    logger.addFilter(records.append)  # type: ignore[arg-type]
    try:
        yield
    except IndexError:
        raise ValueError("it is truncated, or holds no image") from None
    finally:
        logger.removeFilter(records.append)  # type: ignore[arg-type]
    for record in records:
        # A missing file of an OME set matters only if the selected series has pages in it.
        if record.levelno >= logging.ERROR and "OME series" not in record.getMessage():
            raise ValueError(f"it is truncated or damaged ({record.getMessage()})")
