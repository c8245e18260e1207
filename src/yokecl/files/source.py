"""Kernel source files."""

import os
from pathlib import Path

from yokecl.errors import BuildError


def read_source(path: str | os.PathLike[str]) -> str:
    """The text of a UTF-8 source file, without a byte-order mark and with Unix line endings."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        # Even a comment matters: in Shift-JIS, its last byte can be a line continuation.
        line_number = len(error.object[: error.start + 1].splitlines())
        raise BuildError(
            f"{path}:{line_number}: byte 0x{error.object[error.start]:02X} is not valid UTF-8; "
            "save the file as UTF-8"
        ) from None
    if "\0" in text:
        raise BuildError(f"{path} contains NUL bytes, as UTF-16 does; save the file as UTF-8")
    return text
