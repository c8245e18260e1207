"""Keeps compiled programs for later processes, where the driver does not."""

import base64
import contextlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from yokecl import cache
from yokecl.driver import api
from yokecl.driver.compiler import build_program, compile_program
from yokecl.driver.device import Device


def load_or_compile(
    context: Any, device: Device, text: str, options: Sequence[str], name: str
) -> Any:
    """Build a `text` that includes no file, from a cached binary if there is a valid one."""
    if not device.forgets_builds:
        return compile_program(context, device.cl, text, options, name)
    # Virtual machines give one name to CPUs with different instructions.
    instructions = np.show_config("dicts").get("SIMD Extensions")
    settings = sorted(item for item in os.environ.items() if item[0].startswith("CL_CONFIG_"))
    key = "binary", device.name, device.driver_version, instructions, settings, text, options
    if stored := cache.load(key):
        with contextlib.suppress(api.Error):
            loaded = api.Program(context, [device.cl], [base64.b64decode(stored)])
            build_program(loaded, device.cl, options)
            return loaded
    built = compile_program(context, device.cl, text, options, name)
    binaries = built.get_info(cl.program_info.BINARIES)
    binary = binaries[built.get_info(cl.program_info.DEVICES).index(device.cl)]
    cache.store(key, base64.b64encode(binary).decode())
    return built
