"""What an input file says about itself, and what an output file inherits of that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yokecl.files.stored import Array, Shape, StoredArray

_MICROMETERS_PER_UNIT = {
    "angstrom": 1e-4,
    "nanometer": 1e-3,
    "micrometer": 1.0,
    "millimeter": 1e3,
    "centimeter": 1e4,
    "inch": 25_400.0,
    "meter": 1e6,
}
_SECONDS_PER_UNIT = {
    "nanosecond": 1e-9,
    "microsecond": 1e-6,
    "millisecond": 1e-3,
    "second": 1.0,
    "minute": 60.0,
    "hour": 3600.0,
}


@dataclass(frozen=True)
class Calibration:
    """The metadata that is translated between formats."""

    axes: str = ""
    """One of tifffile's codes for each axis, such as "TZCYXS". Empty if unknown."""
    scales: Mapping[str, float] = field(default_factory=dict)
    """The sampling interval: in micrometers for X, Y and Z, and in seconds for T."""
    icc_profile: bytes | None = None

    def get_resolution(self, unit: str) -> tuple[float, float] | None:
        """Pixels per `unit` along X and Y."""
        if not {"X", "Y"} <= self.scales.keys():
            return None
        length = _MICROMETERS_PER_UNIT[unit]
        return length / self.scales["X"], length / self.scales["Y"]

    def get_icc_profile(self, channel_count: int) -> bytes | None:
        """The profile, if the color space in its header fits `channel_count` channels."""
        color_space = b"RGB " if channel_count >= 3 else b"GRAY"
        profile = self.icc_profile
        return profile if profile and profile[16:20] == color_space else None


def convert_scales(scales: Mapping[str, float], units: Mapping[str, Any]) -> dict[str, float]:
    """`scales` in the units of `Calibration`. An axis with an unknown unit is omitted."""
    factors = dict.fromkeys("XYZ", _MICROMETERS_PER_UNIT) | {"T": _SECONDS_PER_UNIT}
    return {
        axis: float(scale) * factor
        for axis, scale in scales.items()
        if scale > 0 and (factor := factors.get(axis, {}).get(units.get(axis, "")))
    }


@dataclass(frozen=True)
class Metadata:
    """Describes an input without keeping it open. A writer of the same format reopens `path`."""

    path: Path
    shape: Shape
    dtype: np.dtype[Any]
    calibration: Calibration = Calibration()
    series_index: int = 0
    format_name: str = ""
    is_color_converted: bool = False
    """The kernel gets display colors, which the file's color map does not describe."""


class InputFile(NamedTuple):
    """An array of stored values, and its description."""

    array: StoredArray
    metadata: Metadata
    to_display_colors: Callable[[Array], Array] | None = None
    """Applies the file's color map, inversion or transparent color, if it has one."""


class ArraySpec(NamedTuple):
    """An array that is to be created."""

    shape: Shape
    dtype: np.dtype[Any]
    template: Metadata | None = None
    """The input whose metadata the file inherits."""
    compress: bool = False
    """For TIFF."""

    def get_template(self, format_name: str) -> Metadata | None:
        """The template, if it is a file of that format."""
        template = self.template
        return template if template and template.format_name == format_name else None

    def is_in_place(self, target: Path) -> bool:
        """Whether `target` is the template's own file."""
        return self.template is not None and is_same_file(self.template.path, target)

    def has_template_geometry(self) -> bool:
        """Whether the shape is the template's, apart from a last axis of up to four channels."""
        return self.template is not None and is_same_geometry(self.shape, self.template.shape)

    def get_calibration(self) -> Calibration:
        """The part of the template's calibration that is true of this array."""
        if self.template is None:
            return Calibration()
        source = self.template.calibration
        if not self.has_template_geometry():
            return Calibration(icc_profile=source.icc_profile)
        axes = source.axes and (source.axes + "S")[: len(self.shape)]
        scales = {axis: scale for axis, scale in source.scales.items() if axis in axes}
        return Calibration(axes, scales, source.icc_profile)


def is_same_geometry(first: Shape, second: Shape) -> bool:
    def remove_channel_axis(shape: Shape) -> Shape:
        return shape[:-1] if len(shape) > 2 and shape[-1] <= 4 else shape

    return remove_channel_axis(first) == remove_channel_axis(second)


def is_same_file(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)
