"""Matches NumPy's types and Python's values to a kernel's declared types."""

import numbers
import operator
import re
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from yokecl.compiler.results import Parameter

_ANY_BYTE = -1
_PADDING = 0


class Mismatch(Exception):
    """A value or type does not suit a parameter. The message completes "argument x ..."."""


def packer(dtype: np.dtype[Any]) -> Callable[[Any], bytes]:
    """A function from a user's value to the bytes of a value of this type."""
    if dtype.kind not in "iuf":
        return lambda value: _pack_compound(dtype, value)
    code = {"i": "bh i   q", "u": "BH I   Q", "f": " e f   d"}[dtype.kind][dtype.itemsize - 1]
    pack = struct.Struct("=" + code).pack

    def pack_number(value: Any) -> bytes:
        if type(value) is not int:
            value = _number(value, dtype)
        try:
            return pack(value)
        except (struct.error, OverflowError):
            info = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
            raise Mismatch(f"holds {info.min} to {info.max}, and {value} does not fit") from None

    return pack_number


def is_masked(value: object) -> bool:
    """Whether `value` is a masked array. Other values do not cause `np.ma` to be imported."""
    subclass = isinstance(value, np.ndarray) and type(value) is not np.ndarray
    return subclass and isinstance(value, np.ma.MaskedArray)


def _number(value: Any, dtype: np.dtype[Any]) -> int | float:
    if type(value) is float and dtype.kind == "f":
        return value
    if is_masked(value) and value.mask.any():
        raise Mismatch("needs a number, not a masked value")
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim == 0):
        value = value.item()
    if isinstance(value, numbers.Integral):
        return operator.index(value)
    if not isinstance(value, numbers.Real | np.floating):
        raise Mismatch(f"needs a number, not {describe(value)}")
    if dtype.kind == "f":
        return float(value)
    if not float(value).is_integer():
        raise Mismatch(f"needs an integer, not {value}")
    return int(float(value))


def _pack_compound(dtype: np.dtype[Any], value: Any) -> bytes:
    if isinstance(value, np.void | np.ndarray) and value.dtype.kind == "V" and value.size == 1:
        native = np.asarray(value).astype(value.dtype.newbyteorder("="))
        if native.nbytes != dtype.itemsize or not _same_layout(native.dtype, dtype):
            raise Mismatch(f"is laid out as {dtype}, but the value is {value.dtype}")
        return native.tobytes()
    if isinstance(value, bytes) and len(value) == dtype.itemsize and not dtype.names:
        return value
    if isinstance(value, complex | np.complexfloating):
        value = (value.real, value.imag)
    if dtype.subdtype:
        count = dtype.shape[0]
        element = np.dtype((dtype.base, dtype.shape[1:]))
        slots = [(element, at * element.itemsize) for at in range(count)]
        lengths = (3, 4) if dtype.shape == (4,) else (count,)  # Three lanes take the room of four.
    elif dtype.names and dtype.fields:
        slots = [(dtype[name], dtype.fields[name][1]) for name in dtype.names]
        lengths = (len(slots),)
        if isinstance(value, Mapping):
            if set(value) != set(dtype.names):
                raise Mismatch(f"has the fields {list(dtype.names)}, not {list(value)}")
            value = [value[name] for name in dtype.names]
    else:
        raise Mismatch(f"needs {dtype.itemsize} bytes, not {describe(value)}")
    values = list(value) if np.iterable(value) and not isinstance(value, str) else []
    if len(values) not in lengths:
        raise Mismatch(f"needs {lengths[-1]} values, not {describe(value)}")
    packed = bytearray(dtype.itemsize)
    for (kind, offset), each in zip(slots, values, strict=False):
        packed[offset : offset + kind.itemsize] = packer(kind)(each)
    return bytes(packed)


def parameter_packer(parameter: Parameter) -> Callable[[Any], bytes]:
    """`packer` for a value parameter. Only a three-lane vector may be given three values."""
    dtype = parameter.dtype
    assert dtype is not None
    pack = packer(dtype)
    if dtype.shape != (4,) or not re.search(r"4$", parameter.type_name):
        return pack

    def pack_four(value: Any) -> bytes:
        if np.shape(value) == (3,):
            raise Mismatch("needs 4 values, not 3")
        return pack(value)

    return pack_four


def describe(value: Any) -> str:
    """A value in a few words, for a message."""
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__} of {len(value)}"
    return f"{value!r:.60}"


def check_elements(parameter: Parameter, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    """Refuse an array whose bytes would mean something else to the kernel."""
    wanted = parameter.dtype
    if dtype.hasobject:
        raise Mismatch("cannot take an array of Python objects")
    if wanted is None:
        return
    if not _same_layout(dtype, wanted):
        advice = "" if wanted.base.names else f"; convert it with .astype(np.{wanted.base})"
        raise Mismatch(f"needs elements of {wanted.base}, but the array has {dtype}{advice}")
    padded = wanted.shape == (4,) and re.search(r"[a-z]3\b", parameter.type_name)
    if padded and (shape[-1:] == (3,) and len(shape) > 1 and dtype == wanted.base):
        raise Mismatch(
            f"has three-lane vectors, which take the room of four, but the array has shape {shape};"
            " pad its last axis to 4, or declare a scalar pointer and use vload3"
        )


def _same_layout(given: np.dtype[Any], wanted: np.dtype[Any]) -> bool:
    if given.kind in "bS":
        return wanted.base.kind in "iub" and wanted.base.itemsize == 1
    ours, theirs = _byte_codes(given), _byte_codes(wanted)
    if given.names and wanted.names:
        assert given.fields is not None and wanted.fields is not None
        ours_at = {name.lower(): given.fields[name][1] for name in given.names}
        theirs_at = {name.lower(): wanted.fields[name][1] for name in wanted.names}
        if len(ours) != len(theirs) or (
            ours_at.keys() == theirs_at.keys() and ours_at != theirs_at
        ):
            return False
        # The spare lane of a three-lane vector may be padding in the array.
        spare = (ours == _PADDING) & (sorted(ours_at.values()) == sorted(theirs_at.values()))
        return bool(((ours == theirs) | (theirs <= _PADDING) | spare).all())
    if (theirs == _ANY_BYTE).all():
        return len(ours) == len(theirs) or given == np.uint8
    kinds = set(ours.tolist()) | set(theirs.tolist())
    return len(kinds) == 1 or (given.kind == "V" and not given.names and len(ours) == len(theirs))


def _byte_codes(dtype: np.dtype[Any]) -> np.ndarray[Any, np.dtype[np.int64]]:
    """For each byte of a type, a number that stands for the scalar type which holds it."""
    if dtype.subdtype:
        return np.tile(_byte_codes(dtype.base), dtype.itemsize // max(dtype.base.itemsize, 1))
    codes = np.full(dtype.itemsize, _PADDING, np.int64)
    if dtype.fields:
        for kind, offset, *_ in dtype.fields.values():
            codes[offset : offset + kind.itemsize] = _byte_codes(kind)
    elif dtype.kind == "V":
        codes[:] = _ANY_BYTE
    elif dtype.kind == "c":
        codes[:] = ord("f") * 100 + dtype.itemsize // 2
    else:
        codes[:] = ord("u" if dtype.kind == "b" else dtype.kind) * 100 + dtype.itemsize
    return codes
