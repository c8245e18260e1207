"""Zarr arrays in a directory, alone or as members of a group, read and written by chunk."""

import itertools
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import zarr
from zarr.errors import NodeNotFoundError

from yokecl.errors import ArgumentError
from yokecl.files.metadata import ArraySpec, Calibration, InputFile, Metadata, convert_scales
from yokecl.files.stored import ChunkedArray, StoredArray

_METADATA_FILES = {2: (".zarray", ".zattrs"), 3: ("zarr.json",)}
_XARRAY_DIMENSIONS = "_ARRAY_DIMENSIONS"
_AXIS_TYPES = {"T": "time", "C": "channel", "S": "channel", **dict.fromkeys("XYZ", "space")}


def read_file(path: Path, series_index: int | None) -> InputFile:
    node = _open_node(path)
    if node is None:
        raise ValueError("it holds no Zarr array")
    if isinstance(node, zarr.Group):
        members = ", ".join(str(path / name) for name in sorted(node))
        raise ValueError(f"it is a Zarr group; name one of its arrays: {members}")
    metadata = Metadata(path, node.shape, node.dtype, _read_calibration(path, node))
    return InputFile(ChunkedArray(path, node), metadata)


@contextmanager
def create_file(temporary_path: Path, target: Path, spec: ArraySpec) -> Iterator[StoredArray]:
    previous = _open_node(target) if target.exists() else None
    if target.exists() and not isinstance(previous, zarr.Array):
        raise ArgumentError(f"{target} is not a Zarr array, and will not be replaced")
    if isinstance(_open_node(target.resolve().parent), zarr.Array):
        raise ValueError("its directory is a Zarr array, not a group")
    group_formats = [group.metadata.zarr_format for group in _open_ancestors(target).values()]
    multiscale, _ = _find_multiscale(target)
    kept_attributes = {}
    if previous is not None and previous.shape != spec.shape:
        if multiscale or (spec.is_in_place(target) and previous.attrs):
            raise ValueError(
                f"its metadata describes shape {previous.shape}, not {spec.shape}; write to "
                "another array"
            )
    elif previous is not None and group_formats:
        kept_attributes = dict(previous.attrs)
        if multiscale or not spec.get_template("zarr"):
            # The member keeps its storage options, whichever input its values come from.
            spec = spec._replace(
                template=Metadata(target, spec.shape, spec.dtype, format_name="zarr")
            )
    array = _create_array(temporary_path, spec, next(iter(group_formats), None))
    _add_attributes(array, kept_attributes)
    template = spec.get_template("zarr")
    # An array that leaves its group must record the axes and scales that the group recorded.
    if not template or (_find_multiscale(template.path)[0] and not multiscale):
        _add_attributes(array, _encode_calibration(spec.get_calibration()))
    yield ChunkedArray(target, array)
    if len(multiscale.get("datasets", ())) > 1:
        warnings.warn(f"the other resolution levels of {target} are unchanged", stacklevel=1)


def update_consolidated_metadata(path: Path) -> None:
    """Refresh the copy of the array's metadata in every enclosing group that has one."""
    for directory, group in _open_ancestors(path).items():
        if group.metadata.consolidated_metadata is not None:
            with warnings.catch_warnings():
                # Zarr warns of the scratch directory, and that format 3 does not specify this.
                warnings.simplefilter("ignore")
                zarr.consolidate_metadata(directory, zarr_format=group.metadata.zarr_format)


def _open_node(path: Path) -> Any:
    """The array or group at `path`, or None."""
    try:
        # An absolute path is valid on a cluster's workers, whatever their working directory.
        return zarr.open(path.resolve(), mode="r")
    except NodeNotFoundError:
        return None


def _open_ancestors(path: Path) -> dict[Path, zarr.Group]:
    """The groups that contain `path`, innermost first."""
    nodes = ((directory, _open_node(directory)) for directory in path.resolve().parents)
    return dict(itertools.takewhile(lambda item: isinstance(item[1], zarr.Group), nodes))


def _create_array(path: Path, spec: ArraySpec, group_format: int | None) -> Any:
    template = spec.get_template("zarr")
    options: dict[str, Any] = {"zarr_format": group_format or 3}
    names = list(spec.get_calibration().axes.lower())
    if template:
        source = _open_node(template.path)
        source_format = source.metadata.zarr_format
        options["zarr_format"] = group_format or source_format
        is_same_format = options["zarr_format"] == source_format
        is_same_dtype = source.dtype.newbyteorder("=") == spec.dtype
        if is_same_format and is_same_dtype and source.shape == spec.shape:
            path.mkdir()
            for name in _METADATA_FILES[source_format]:
                if (template.path / name).exists():
                    shutil.copyfile(template.path / name, path / name)
            return zarr.open_array(path, mode="r+")
        if spec.has_template_geometry() or source.ndim == len(spec.shape):
            options |= _get_storage_options(source, spec, is_same_format)
        if spec.has_template_geometry():
            options["attributes"] = dict(source.attrs)
            if source.ndim == len(spec.shape):
                names = _get_dimension_names(source) or names
            else:
                options["attributes"].pop(_XARRAY_DIMENSIONS, None)
    if options["zarr_format"] == 3 and len(set(names)) == len(spec.shape):
        options["dimension_names"] = names
    return zarr.create_array(path, shape=spec.shape, dtype=spec.dtype, **options)


def _get_storage_options(source: Any, spec: ArraySpec, is_same_format: bool) -> dict[str, Any]:
    """The chunk grid and codecs of `source` that apply to an array of another shape or dtype."""

    def extend_shape(chunk_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*chunk_shape, *spec.shape[len(chunk_shape) :])[: len(spec.shape)]

    options: dict[str, Any] = {"chunks": extend_shape(source.chunks)}
    if not is_same_format:
        return options
    # Filters are omitted: their parameters depend on the dtype or on the number of axes.
    options["compressors"] = source.compressors or None
    if source.fill_value is not None and spec.dtype.kind == "f" and source.dtype.kind in "iuf":
        options["fill_value"] = float(source.fill_value)
    if source.metadata.zarr_format == 2:
        key_encoding = {"name": "v2", "separator": source.metadata.dimension_separator}
        return options | {"order": source.order, "chunk_key_encoding": key_encoding}
    return options | {
        "shards": source.shards and extend_shape(source.shards),
        "chunk_key_encoding": source.metadata.chunk_key_encoding,
    }


def _add_attributes(array: Any, attributes: dict[str, Any]) -> None:
    """Add the attributes that `array` does not have yet."""
    if attributes.keys() - array.attrs.keys():
        array.attrs.update(attributes | dict(array.attrs))


def _get_dimension_names(array: Any) -> list[Any]:
    names = getattr(array.metadata, "dimension_names", None)
    return list(names or array.attrs.get(_XARRAY_DIMENSIONS, ()))


def _find_multiscale(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The OME-Zarr `multiscales` entry and dataset that describe `path`; empty if none does."""
    for directory, group in _open_ancestors(path).items():
        attributes: Any = group.attrs.asdict()
        relative_path = path.resolve().relative_to(directory).as_posix()
        multiscales = attributes.get("ome", attributes).get("multiscales")
        # Other conventions use this key for a dictionary.
        for multiscale in multiscales if isinstance(multiscales, list) else ():
            for dataset in multiscale.get("datasets", ()):
                if dataset.get("path") == relative_path:
                    return multiscale, dataset
    return {}, {}


def _read_calibration(path: Path, array: Any) -> Calibration:
    multiscale, dataset = _find_multiscale(path)
    owners = [multiscale, dataset] if multiscale else [dict(array.attrs)]
    axes = owners[0].get("axes")
    if not isinstance(axes, list) or len(axes) != array.ndim:
        axes = _get_dimension_names(array)
    # Before version 0.4, an axis is only a name.
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in axes]
    names = [str(axis.get("name")).upper() for axis in axes]
    codes = "".join(name if name in _AXIS_TYPES else "Q" for name in names)
    scales: dict[str, float] = {}
    for owner in owners:
        for transformation in owner.get("coordinateTransformations", ()):
            for code, scale in zip(codes, transformation.get("scale", ()), strict=False):
                scales[code] = scales.get(code, 1.0) * scale
    units = {code: axis.get("unit") for code, axis in zip(codes, axes, strict=True)}
    return Calibration(codes, convert_scales(scales, units))


def _encode_calibration(calibration: Calibration) -> dict[str, Any]:
    """Array attributes in the notation of an OME-Zarr `multiscales` entry."""
    if not calibration.scales:
        return {}
    axes = []
    for code in calibration.axes:
        axis = {"name": code.lower()}
        if code in _AXIS_TYPES:
            axis["type"] = _AXIS_TYPES[code]
        if code in calibration.scales:
            axis["unit"] = "second" if code == "T" else "micrometer"
        axes.append(axis)
    scale = [calibration.scales.get(code, 1.0) for code in calibration.axes]
    return {"axes": axes, "coordinateTransformations": [{"type": "scale", "scale": scale}]}
