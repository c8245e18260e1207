"""Run one OpenCL kernel on every device of a machine, over one NumPy array."""

import importlib
from typing import TYPE_CHECKING

from yokecl.driver.icd import register_wheel_runtime as _register_wheel_runtime
from yokecl.errors import ArgumentError, BoundsError, BuildError, CapacityError, DeviceError, Error

__version__ = "0.1.0"

__all__ = [
    "ArgumentError", "BoundsError", "BuildError", "CapacityError", "Device", "DeviceCode",
    "DeviceError", "Error", "Explanation", "Kernel", "Listing", "Local", "Merge", "Out",
    "Parameter", "Piece", "Program", "Reach", "Report", "Resident", "Rows", "Sampler", "Share",
    "array", "devices", "empty", "empty_like", "memmap", "progress", "stream", "survey", "trace",
    "zeros",
]  # fmt: skip

# These names are imported on first access (PEP 562), so that `import yokecl` loads none of NumPy,
# PyOpenCL and libclang. Python's own lazy imports need 3.15.
if TYPE_CHECKING:
    from yokecl.compiler.results import Merge, Parameter
    from yokecl.driver.device import Device
    from yokecl.driver.discovery import Listing, devices, survey
    from yokecl.files.mapped import memmap
    from yokecl.runtime.allocators import array, empty, empty_like, zeros
    from yokecl.runtime.execution import progress
    from yokecl.runtime.explanation import DeviceCode, Explanation, Reach
    from yokecl.runtime.kernel import Kernel
    from yokecl.runtime.markers import Local, Out, Piece, Rows, Sampler
    from yokecl.runtime.program import Program
    from yokecl.runtime.report import Report, Share
    from yokecl.runtime.resident import Resident
    from yokecl.runtime.stream import stream
    from yokecl.runtime.timeline import trace
else:
    _LAZY_NAMES_BY_MODULE = {
        "compiler.results": ("Merge", "Parameter"),
        "driver.device": ("Device",),
        "driver.discovery": ("Listing", "devices", "survey"),
        "files.mapped": ("memmap",),
        "runtime.allocators": ("array", "empty", "empty_like", "zeros"),
        "runtime.execution": ("progress",),
        "runtime.explanation": ("DeviceCode", "Explanation", "Reach"),
        "runtime.kernel": ("Kernel",),
        "runtime.markers": ("Local", "Out", "Piece", "Rows", "Sampler"),
        "runtime.program": ("Program",),
        "runtime.report": ("Report", "Share"),
        "runtime.resident": ("Resident",),
        "runtime.stream": ("stream",),
        "runtime.timeline": ("trace",),
    }

    def __getattr__(name: str) -> object:
        for module_name, names in _LAZY_NAMES_BY_MODULE.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"yokecl.{module_name}"), name)
                return globals()[name]
        raise AttributeError(f"module 'yokecl' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


_register_wheel_runtime()
