"""A disposable per-user store of small JSON values, safe across processes.

An entry is replaced in one step and carries a checksum, so a reader gets a whole value or none.
"""

import contextlib
import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import platformdirs

_LAYOUT = 1
_MOST_ENTRIES = 2000


def folder() -> Path:
    """Where the cache is: YOKECL_CACHE_DIR, or the user's cache folder."""
    return Path(os.environ.get("YOKECL_CACHE_DIR") or platformdirs.user_cache_dir("yokecl"))


def digest(value: object) -> str:
    """A short name for a value that has a stable `repr`."""
    return hashlib.sha256(ascii((_LAYOUT, value)).encode()).hexdigest()[:32]


def load(key: object) -> Any:
    """The value stored under `key`, or None if there is no sound one."""
    try:
        checksum, text = (folder() / f"{digest(key)}.entry").read_text("ascii").split("\n", 1)
    except (OSError, ValueError):
        return None
    return json.loads(text) if checksum == digest((key, text)) else None


def store(key: object, value: object) -> None:
    """Keep `value` for later processes, if the folder can be written."""
    text = json.dumps(value)
    place = folder()
    with contextlib.suppress(OSError):
        place.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=place) as scratch:
            draft = Path(scratch, "draft")
            draft.write_text(f"{digest((key, text))}\n{text}", "ascii")
            draft.replace(place / f"{digest(key)}.entry")
        if len(os.listdir(place)) > _MOST_ENTRIES:
            by_age = sorted(place.glob("*.entry"), key=os.path.getmtime)
            for entry in by_age[: -_MOST_ENTRIES // 2]:
                entry.unlink()
