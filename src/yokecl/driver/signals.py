"""Keeps one driver from replacing the signal handler that another driver needs."""

import ctypes
import os
import signal
import threading
from collections.abc import Sequence
from typing import Any

from yokecl.driver import api

_SIGACTION_BYTES = 256
"""Enough for `struct sigaction` on every POSIX system. Its fields are never read."""
_lock = threading.Lock()


def create_context(devices: Sequence[Any]) -> Any:
    """A `pyopencl.Context`, created without a change to the handler of SIGFPE.

    PoCL's handler lets a kernel survive an integer division by zero. The first context of Intel's
    CPU runtime replaces it with one that only prints a message before the process ends.
    """
    if os.name != "posix" or not devices[0].platform.name.startswith("Intel"):
        return api.Context(list(devices))
    sigaction = ctypes.CDLL(None).sigaction
    saved_action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    with _lock:
        sigaction(signal.SIGFPE, None, saved_action)
        try:
            return api.Context(list(devices))
        finally:
            sigaction(signal.SIGFPE, saved_action, None)
