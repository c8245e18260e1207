"""Lists the machine's devices and picks teams from them."""

import dataclasses
import os
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyopencl as cl

from yokecl.driver import api, probe
from yokecl.driver.device import Device, Sharing
from yokecl.errors import ArgumentError, DeviceError, Error

_ADVICE = (
    "Install your GPU vendor's OpenCL driver, or a CPU runtime: yokecl's `cpu` extra on x86-64"
    ' Linux (pip install ".[cpu]" in a checkout), or PoCL (apt install pocl-opencl-icd).'
)


class Listing(NamedTuple):
    """One device that the loader lists, usable or not."""

    index: int  # type: ignore[assignment]
    name: str
    platform: str
    device: Device | None
    """None if it cannot run a kernel."""
    default: bool
    """Whether it is in the default team."""
    reason: str
    """Why not."""


_listings: list[tuple[Listing, ...]] = []
_lock = threading.Lock()


def survey() -> tuple[Listing, ...]:
    """Every device of every platform, with the reason for each that the default team lacks."""
    api.check_process()
    with _lock:
        if not _listings:
            api.watch_for_forks()
            _listings.append(_survey())
        return _listings[0]


def devices(select: str | None = None) -> list[Device]:
    """The default team, each physical device once, or the team that `select` names.

    `select` defaults to the variable YOKECL_DEVICES. It is "gpu", "cpu", "all" (every runtime's
    devices), or a comma list of indices and parts of device or platform names.
    """
    if select is None:
        select = os.environ.get("YOKECL_DEVICES", "")
    if not isinstance(select, str):
        raise ArgumentError(f'select devices with a string such as "gpu" or "0,2", not {select!r}')
    listings = survey()
    if not any(each.device for each in listings):
        faults = "".join(f" {each.name} is listed, but {each.reason}." for each in listings)
        raise DeviceError(f"no working OpenCL device was found.{faults} {_ADVICE}")
    words = [word.strip() for word in select.split(",") if word.strip()]
    if not words:
        return [each.device for each in listings if each.device and each.default]
    team: list[Device] = []
    for word in words:
        # Only an index can put a device in the team twice.
        team += [found for found in _match(word, listings) if word.isdecimal() or found not in team]
    return team


def _match(word: str, listings: Sequence[Listing]) -> list[Device]:
    wanted = word.lower()
    if wanted == "all":
        found = list(listings)
    elif wanted in ("gpu", "cpu", "accelerator"):
        found = [
            one for one in listings if one.default and one.device and one.device.kind == wanted
        ]
    elif wanted.isdecimal() and int(wanted) < max(len(listings), 100):  # Above that, a model number
        found = [each for each in listings if each.index == int(wanted)]
    else:
        wanted = "portable computing language" if wanted == "pocl" else wanted
        found = [each for each in listings if wanted in f"{each.name}\n{each.platform}".lower()]
    usable = [each.device for each in found if each.device]
    if usable:
        return usable
    if found:
        raise DeviceError(f"{found[0].name} cannot be used: {found[0].reason}")
    known = "; ".join(f"{each.index}: {each.name} ({each.platform})" for each in listings)
    raise DeviceError(f"no device matches {word!r}. The devices are {known}")


def _listed() -> list[Any]:
    try:
        platforms = api.get_platforms()
    except api.Error:  # The loader reports "no platform" as a failure.
        return []
    found = []
    for platform in dict.fromkeys(platforms):  # A loader may list one platform twice.
        try:
            found += platform.get_devices()
        except api.Error:
            continue
    return found


def _survey() -> tuple[Listing, ...]:
    listed = _listed()
    usable: list[Device] = []
    reasons: dict[int, str] = {}
    for index, handle in enumerate(listed):
        try:
            usable.append(_describe(index, handle))
        except (api.Error, Error) as error:
            reasons[index] = " ".join(str(error).split())
    usable = [dataclasses.replace(each, siblings=_siblings(each, usable)) for each in usable]
    kept: list[Device] = []
    for device in sorted(usable, key=_preference):
        same = next((other for other in kept if _same_hardware(device, other)), None)
        if device.simulated and kept:
            reasons[device.index] = "it is a simulator"
        elif same:
            reasons[device.index] = f"it is the same hardware as device {same.index}"
        else:
            kept.append(device)
    by_index = {device.index: device for device in usable}
    return tuple(
        Listing(
            index,
            handle.name.strip(),
            handle.platform.name,
            by_index.get(index),
            index not in reasons,
            reasons.get(index, ""),
        )
        for index, handle in enumerate(listed)
    )


def _siblings(device: Device, usable: Sequence[Device]) -> tuple[Any, ...]:
    if device.transfer == "staged":
        return (device.cl,)
    return tuple(
        other.cl
        for other in usable
        if other.cl.platform == device.cl.platform
        and other.transfer == "shared"
        and other.sharing.imports == device.sharing.imports
    )


def _preference(device: Device) -> tuple[bool, bool, int]:
    """Real before simulated, and a vendor's runtime before a portable one."""
    portable = device.compiles_per_local_size or device.platform in ("rusticl", "Clover")
    return device.simulated, portable, device.index


def _same_hardware(one: Device, other: Device) -> bool:
    # What one platform lists twice is two devices, whatever their names: the Odroid XU4's are.
    if one.cl.platform == other.cl.platform:
        return False
    if "cpu" in (one.kind, other.kind):
        return one.kind == other.kind
    if all("cl_khr_pci_bus_info" in each.extensions for each in (one, other)):
        return api.bus_address(one.cl) == api.bus_address(other.cl)
    return one.name == other.name


def _describe(index: int, handle: Any) -> Device:
    if not (handle.available and handle.compiler_available):
        raise DeviceError("it is not available or has no compiler")
    kind: Any = "accelerator"
    if handle.type & cl.device_type.CPU:
        kind = "cpu"
    elif handle.type & cl.device_type.GPU:
        kind = "gpu"
    alignment = handle.mem_base_addr_align // 8  # The driver gives bits.
    cache_line = handle.global_mem_cacheline_size or 64
    sharing = probe.sharing(handle, max(alignment, cache_line))
    unified = bool(handle.host_unified_memory)
    transfer, reason = _transfer(sharing, kind == "cpu" or unified)
    images = handle.image_support
    return Device(
        index=index,
        name=handle.name.strip(),
        kind=kind,
        platform=handle.platform.name,
        version=handle.version.strip(),
        driver_version=handle.driver_version,
        transfer=transfer,
        transfer_reason=reason,
        sharing=sharing,
        unified=unified,
        compute_units=handle.max_compute_units,
        global_memory=handle.global_mem_size,
        memory_limit=handle.global_mem_size,
        max_allocation=handle.max_mem_alloc_size,
        max_constant=handle.max_constant_buffer_size,
        local_memory=handle.local_mem_size,
        max_group_size=handle.max_work_group_size,
        max_group_shape=tuple(handle.max_work_item_sizes),
        max_image_2d=(handle.image2d_max_width, handle.image2d_max_height) if images else (),
        max_image_3d=(
            (handle.image3d_max_width, handle.image3d_max_height, handle.image3d_max_depth)
            if images
            else ()
        ),
        alignment=alignment,
        cache_line=cache_line,
        address_bits=handle.address_bits,
        extensions=frozenset(handle.extensions.split()),
        cl=handle,
    )


def _transfer(sharing: Sharing, one_memory: bool) -> tuple[Any, str]:
    if not sharing.in_place:
        return "staged", "the probe saw the driver work on a copy of host memory"
    if not one_memory:
        return "staged", "it reaches host memory only across a bus"
    if sharing.imports:
        return "shared", "the probe saw a kernel work in memory imported with cl_arm_import_memory"
    return "shared", "the probe saw a kernel work in host memory"
