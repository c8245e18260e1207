"""Warnings that point at the user's own line."""

import inspect
import traceback
import warnings


def warn(message: str) -> None:
    """Warn at the nearest call from outside the package, however many of ours lie between."""
    frames = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    ours = next((at for at, name in enumerate(modules) if name.split(".")[0] != "yokecl"), 0)
    warnings.warn(message, stacklevel=ours + 1)
