"""`yokecl devices`."""

from typing import Any

import yokecl as yk
from yokecl.cli.terminal import Json, print_json, print_table
from yokecl.units import format_bytes


def devices(as_json: Json = False) -> None:
    """List the OpenCL devices and the default team."""
    listings = yk.survey()
    if as_json:
        print_json([_facts(listing) for listing in listings])
    else:
        for listing in listings:
            print(f"{listing.index}: {listing.name}")
            print_table(_rows(listing))
            print()
    if not any(listing.device for listing in listings):
        yk.devices()  # Raises, saying what to install.


def _facts(listing: yk.Listing) -> dict[str, Any]:
    return {
        "index": listing.index,
        "name": listing.name,
        "platform": listing.platform,
        "usable": listing.device is not None,
        "default": listing.default,
        "reason": listing.reason,
        **(listing.device.to_dict() if listing.device else {}),
    }


def _rows(listing: yk.Listing) -> list[tuple[str, str]]:
    device = listing.device
    if device is None:
        return [("runtime", listing.platform), ("unusable", listing.reason)]
    return [
        ("default team", "yes" if listing.default else f"no: {listing.reason}"),
        ("runtime", f"{device.platform}, driver {device.driver_version}"),
        ("kind", f"{device.kind}, {device.compute_units} compute units, {device.version}"),
        ("transfer", f"{device.transfer}: {device.transfer_reason}"),
        (
            "memory",
            f"{format_bytes(device.global_memory)}, at most {format_bytes(device.max_allocation)} "
            f"in one buffer, {device.address_bits}-bit addresses",
        ),
        (
            "work-group",
            f"{device.max_group_size} items, {format_bytes(device.local_memory)} of local memory",
        ),
        ("alignment", f"{device.alignment} B, cache line {device.cache_line} B"),
        ("sharing", " ".join(device.to_dict()["sharing_extensions"]) or "no extensions"),
    ]
