"""The OpenCL runtimes and the libraries of this machine, as picklable values."""

import importlib.metadata
import importlib.util
import os
import platform
from typing import Any, NamedTuple

_LIBRARIES = ("numpy", "pyopencl", "numba", "torch", "halide", "cv2", "cupy")


class Runtime(NamedTuple):
    """A device under one OpenCL platform."""

    label: str
    """GPU, PoCL or the vendor's name."""
    index: int
    """yokecl's index of the device."""
    platform_name: str
    device_name: str
    is_discrete: bool
    is_in_default_team: bool
    description: str


def list_runtimes() -> list[Runtime]:
    """Every device under every platform, except simulators."""
    import yokecl as yk  # Importing it at the top would load it before a first launch is timed.

    default_indices = {device.index for device in yk.devices()}
    return [
        Runtime(
            _get_label(device),
            device.index,
            device.cl.platform.name,
            device.cl.name,
            device.discrete,
            device.index in default_indices,
            f"{device.name}, {device.compute_units} compute units,"
            f" {device.platform} {device.driver_version}",
        )
        for device in yk.devices("all")
        if not device.simulated
    ]


def _get_label(device: Any) -> str:
    if device.kind != "cpu":
        return "GPU"
    return "PoCL" if "Portable" in device.platform else device.platform.split("(")[0]


def is_installed(module_name: str) -> bool:
    """Whether the top-level module can be imported."""
    return importlib.util.find_spec(module_name) is not None


def describe_machine(runtimes: list[Runtime]) -> dict[str, Any]:
    """The `machine` entry of the results."""
    distributions = importlib.metadata.packages_distributions()
    software = [f"Python {platform.python_version()}"] + [
        f"{name} {importlib.metadata.version(name)}"
        for module_name in _LIBRARIES
        for name in distributions.get(module_name, [])[:1]
    ]
    if is_installed("threadpoolctl"):
        import threadpoolctl

        software += [
            f"{pool['internal_api']} kernels for {pool.get('architecture')}"
            for pool in threadpoolctl.threadpool_info()
            if pool["user_api"] == "blas"
        ]
    gpu_names = [runtime.device_name for runtime in runtimes if runtime.is_discrete]
    default_team = [runtime.label for runtime in runtimes if runtime.is_in_default_team]
    return {
        "kind": "gpu" if gpu_names else "cpu",
        "title": " and ".join([*gpu_names, f"{len(os.sched_getaffinity(0))} cores"]),
        "default_team": default_team,
        "devices": [runtime.description for runtime in runtimes],
        "software": software,
    }
