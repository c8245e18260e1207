"""`yokecl bench`."""

# Only this command needs these, and they are slow to load.
__lazy_modules__ = ["yokecl.driver.measure", "yokecl.driver.measure_routes"]

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import yokecl as yk
from yokecl.cli.terminal import Devices, Json, console, print_json, print_table
from yokecl.driver.measure import Meter, Transfer, median_seconds, overlap
from yokecl.driver.measure_routes import SOURCE
from yokecl.files.stored import Array
from yokecl.units import format_bytes

_FIGURES_PER_DEVICE = 80
"""About 25 figures, each of which costs about three times its budget with set-up and checks."""
_LAUNCHES_TO_SETTLE = 32
"""In its first launches yokecl tries local sizes and variants, some of which need a compile."""
_RATES = {"trip": "round trip", "up": "to device", "down": "to host", "both": "both at once"}


def bench(
    devices: Devices = None,
    seconds: Annotated[
        float, typer.Option(min=0.1, help="Roughly how long to measure, in all.")
    ] = 12,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also draw a chart: .png, .svg or .pdf.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure transfers, latency, arithmetic and overlap on each device."""
    if plot:
        from yokecl.cli import chart

        chart.check(plot)
    team = yk.devices(devices)
    budget = seconds / _FIGURES_PER_DEVICE / len(team)
    meters, results = [], []
    with console(stderr=True).status("measuring"):
        for device in team:
            meters.append(Meter(device.cl, budget))
            results.append(_measure(device, meters[-1], budget))
        together = overlap([meter.compute for meter in meters], budget) if len(team) > 1 else None
    if as_json:
        print_json({"devices": results, "device_overlap": together})
    else:
        for result in results:
            _print_device(result)
        if together is not None:
            print(f"The devices compute at the same time: {_verdict(together)}")
    if plot:
        chart.draw(plot, results)


def _measure(device: yk.Device, meter: Meter, budget: float) -> dict[str, Any]:
    kernel = yk.Program(SOURCE, devices=[device]).add_one

    def through_yokecl(way: str, src: Array, dst: Array) -> Transfer:
        for _ in range(_LAUNCHES_TO_SETTLE):
            kernel(src.size, src, dst)
        seconds = median_seconds(lambda: kernel(src.size, src, dst), budget)
        return Transfer(way, 2 * src.nbytes / seconds).checked(src, dst)

    values = meter.values
    transfers = [
        *meter.transfers(),
        through_yokecl("yokecl, ordinary arrays", values, np.zeros_like(values)),
        through_yokecl("yokecl, yk.empty arrays", yk.array(values), yk.empty_like(values)),
    ]
    return {
        "device": device.to_dict(),
        "array_bytes": values.nbytes,
        "transfers": [asdict(transfer) for transfer in transfers],
        "fastest": max(transfers, key=lambda transfer: transfer.trip or 0).way,
        "launch_seconds": meter.latency(),
        "flops": meter.compute_rate(),
        "copy_overlap": meter.copy_overlap(),
    }


def _print_device(result: dict[str, Any]) -> None:
    device = result["device"]
    print(f"{device['index']}: {device['name']} ({device['platform']})\n")
    print_table(
        [
            [transfer["way"], *(_gigabytes(transfer[rate]) for rate in _RATES)]
            for transfer in result["transfers"]
        ],
        [f"GB/s, arrays of {format_bytes(result['array_bytes'])}", *_RATES.values()],
    )
    print()
    print_table(
        [
            *((t["way"], f"failed: {t['problem']}") for t in result["transfers"] if t["problem"]),
            ("fastest", result["fastest"]),
            ("yokecl chose", f"{device['transfer']}: {device['transfer_reason']}"),
            ("launch and wait", f"{result['launch_seconds'] * 1e6:.0f} microseconds"),
            ("arithmetic", f"{result['flops'] / 1e9:,.1f} GFLOP/s in float32"),
            ("copies during a kernel", _verdict(result["copy_overlap"])),
        ]
    )
    print()


def _gigabytes(rate: float | None) -> str:
    return "-" if rate is None else f"{rate / 1e9:.2f}"


def _verdict(share: float) -> str:
    word = "yes" if share > 0.7 else "partly" if share > 0.3 else "no"
    return f"{word} ({share:.0%} overlap)"
