"""The channels of an image, along its last axis: gray, gray and alpha, RGB, or RGBA."""

from collections.abc import Callable
from functools import partial

import numpy as np

from yokecl.files.stored import Array, Shape

_LUMA = np.array([0.299, 0.587, 0.114])
"""ITU-R BT.601, which JPEG uses."""


def count_channels(shape: Shape) -> int | None:
    """None if `shape` is not that of a two-dimensional image."""
    if len(shape) == 2:
        return 1
    return shape[2] if len(shape) == 3 and shape[2] <= 4 else None


def convert_channels(pixels: Array, channel_count: int) -> Array:
    """An image as gray (1, without a channel axis), RGB (3) or RGBA (4)."""
    pixels = np.atleast_3d(pixels)
    color, alpha = np.split(pixels, [3 if pixels.shape[2] >= 3 else 1], axis=2)
    if channel_count == 1:
        if color.shape[2] == 1:
            return color[..., 0]
        gray: Array = color @ _LUMA
        return (gray if pixels.dtype.kind == "f" else gray.round()).astype(pixels.dtype)
    color = np.broadcast_to(color, (*color.shape[:2], 3))
    if channel_count == 3:
        return color
    return np.concatenate([color, alpha], axis=2) if alpha.shape[2] else add_alpha(color)


def add_alpha(color: Array) -> Array:
    """Append an opaque channel."""
    opaque = np.iinfo(color.dtype).max if color.dtype.kind in "iu" else 1
    return np.concatenate([color, np.full_like(color[..., :1], opaque)], axis=-1)


def apply_transparent_color(pixels: Array, color: int | tuple[int, ...]) -> Array:
    """Append an alpha channel that is zero where a pixel equals `color`."""
    result = add_alpha(np.atleast_3d(pixels))
    result[(result[..., :-1] == color).all(axis=-1), -1] = 0
    return result


def make_palette_lookup(colors: Array) -> Callable[[Array], Array]:
    """The conversion from indices to pixels. A palette of grays gives one channel."""
    if colors.shape[1] == 3 and (colors == colors[:, :1]).all():
        colors = colors[:, 0]
    return partial(np.take, colors, axis=0)
