"""The NumPy type that has the bytes of an IR type."""

from typing import Any

import numpy as np

from yokecl.compiler.ir.types import Type


def _find_scalar_types(type_: Type) -> set[Type]:
    if type_.kind in ("vector", "array"):
        return _find_scalar_types(type_.inner)
    return {s for member in type_.fields for s in _find_scalar_types(member.type)} or {type_}


def get_dtype(type_: Type) -> np.dtype[Any] | None:
    """The NumPy type with the same bytes, if the type has a size that NumPy allows."""
    if not 0 < type_.size < 1 << 31 or type_.kind == "sampler":
        return None
    if type_.kind == "bool":
        return np.dtype(np.bool_)
    if type_.kind in ("int", "float") and type_.size <= 8:
        code = "f" if type_.kind == "float" else "i" if type_.signed else "u"
        return np.dtype(f"{code}{type_.size}")
    if type_.kind in ("vector", "array") and (item := get_dtype(type_.inner)) is not None:
        return np.dtype((item.base, (type_.size // item.itemsize, *item.shape)))
    if type_.kind == "union":
        scalar, *others = _find_scalar_types(type_)
        if scalar.kind == "float" and not others:  # Such as PyOpenCL's `cfloat_t`.
            return np.dtype((f"f{scalar.size}", (type_.size // scalar.size,)))
    if type_.kind == "struct":
        members = [(f, item) for f in type_.fields if (item := get_dtype(f.type)) is not None]
        layout: Any = {
            "names": [f.name if f.name.isidentifier() else f"_{f.offset}" for f, _ in members],
            "formats": [item for _, item in members],
            "offsets": [f.offset for f, _ in members],
            "itemsize": type_.size,
        }
        structured: np.dtype[Any] = np.dtype(layout)
        return structured
    return np.dtype(f"V{type_.size}")
