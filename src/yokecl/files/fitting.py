"""A file's array as a kernel's parameter needs it."""

import re
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from yokecl import ArgumentError, Parameter
from yokecl.files.channels import add_alpha
from yokecl.files.stored import ConvertedArray, Shape, StoredArray


class Element(NamedTuple):
    """What a pointer points to, as a file holds it: `lanes` numbers along the last axis."""

    dtype: np.dtype[Any]
    lanes: int = 1
    padded: bool = False
    """A vector of three: the fourth lane holds nothing, and is not stored."""

    def get_file_shape(self, shape: Shape) -> Shape:
        """The shape of a file for `shape`, which may leave out the axis of the lanes."""
        if self.lanes == 1 or (len(shape) > 1 and self.has_lanes(shape)):
            return shape
        return (*shape, self.lanes - self.padded)

    def has_lanes(self, shape: Shape) -> bool:
        """Whether the last axis is one element. Three channels are accepted for four lanes."""
        return self.lanes > 1 and (shape[-1] == self.lanes or (shape[-1], self.lanes) == (3, 4))

    def get_element_shape(self, shape: Shape) -> Shape:
        """A file's shape in whole elements."""
        if len(shape) > 1 and self.has_lanes(shape):
            return shape[:-1]
        return (*shape[:-1], shape[-1] // self.lanes)


def get_element(parameter: Parameter, file_dtype: np.dtype[Any]) -> Element:
    """`file_dtype` applies if the parameter declares no element type."""
    declared = parameter.dtype
    if declared is None:
        return Element(file_dtype.newbyteorder("="))
    if (
        declared.shape == (2,)
        and file_dtype.kind == "c"
        and file_dtype.itemsize == declared.itemsize
    ):
        return Element(file_dtype.newbyteorder("="))
    if declared.subdtype:
        padded = re.search(r"[a-z]3\s*\*", parameter.type_name) is not None
        return Element(declared.base, declared.shape[0], padded)
    if declared.names and not file_dtype.names:
        # A struct whose fields have one numeric type, such as a pixel, is treated as a vector.
        first, *others = (declared[name].base for name in declared.names)
        if first.kind != "V" and all(other == first for other in others):
            lanes = structured_to_unstructured(np.zeros(1, declared)).size
            if lanes * first.itemsize == declared.itemsize:
                return Element(first, lanes)
    return Element(declared)


def is_lossless_cast(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """NumPy calls the cast of a 64-bit integer to `float64` safe, although it rounds."""
    if source.kind in "iu" and target.kind in "fc":
        return np.iinfo(source).bits <= np.finfo(target).nmant
    return np.can_cast(source, target)


def fit_to_parameter(stored: StoredArray, parameter: Parameter, file_name: str) -> StoredArray:
    """`stored` itself if a kernel can use its memory directly, and otherwise a converted view.

    No conversion changes a value.
    """
    element, shape = get_element(parameter, stored.dtype), stored.shape
    # Records stay as they are: a cast would pair their fields by position, whatever their names.
    dtype = stored.dtype.newbyteorder("=") if stored.dtype.names else element.dtype
    declared = f"`{parameter.type_name} {parameter.name}`"
    if stored.dtype.kind not in "biufcV" or not is_lossless_cast(stored.dtype, dtype):
        raise ArgumentError(
            f"{file_name} holds {stored.dtype}, which does not fit in {declared}: change the "
            "parameter's type or the file's"
        )
    pad = len(shape) > 1 and (shape[-1], element.lanes) == (3, 4)
    if shape[-1] % element.lanes and not pad:
        raise ArgumentError(
            f"{file_name} has shape {shape}, but {declared} takes {element.lanes} numbers at a "
            "time from the last axis; for a picture, add --channels"
        )
    if pad:
        return ConvertedArray(
            stored, lambda rgb: add_alpha(rgb).astype(dtype), lambda rgba: rgba[..., :3]
        )
    is_contiguous = not isinstance(stored, np.ndarray) or (
        stored.flags.c_contiguous and stored.flags.aligned
    )
    if is_contiguous and stored.dtype == dtype:
        return stored
    return ConvertedArray(stored, partial(np.array, dtype=dtype, order="C"))
