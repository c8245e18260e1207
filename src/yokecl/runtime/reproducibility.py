"""Selects the devices of a team that give a launch the same bits."""

from collections.abc import Callable, Hashable, Mapping

from yokecl.compiler.analysis.exactness import FloatUsage
from yokecl.compiler.results import ArrayArgument, Launch, Sampling
from yokecl.driver import arithmetic
from yokecl.driver.device import Device
from yokecl.errors import BuildError, Error

_MIN_SPEEDUP = 2
"""Over the devices that come first in the team, so that noise does not decide between equals."""
_ADVICE = "give the devices weights to use them all"


def find_incompatible_devices(
    devices: Mapping[int, Device], launch: Launch, get_usage: Callable[[Device], FloatUsage]
) -> dict[int, Error]:
    """By index in the team, why a device is left out. The others agree with each other."""
    runtimes = _group_devices(devices, _identify_runtime)
    if len(runtimes) < 2:
        return {}
    usages = [get_usage(devices[indices[0]]) for indices in runtimes]
    operations = sorted(frozenset[str]().union(*(usage.operations for usage in usages)))
    cause = next(filter(None, (_find_inexact_cause(usage, launch) for usage in usages)), "")
    if not (cause or operations):
        return {}

    errors: dict[int, Error] = {}
    groups = runtimes
    if not cause:
        digests = {}
        for index, device in devices.items():
            try:
                digests[device] = arithmetic.query_result_digests(device)
            except BuildError as error:
                errors[index] = error
        groups = _group_devices(
            {index: device for index, device in devices.items() if index not in errors},
            lambda device: (device.has_fma, *(digests[device][name] for name in operations)),
        )
        differing = [n for n in operations if len({row[n] for row in digests.values()}) > 1]
        cause = f"floating-point {(differing or ['multiply-add'])[0]}"
    if len(groups) > 1:
        selected = _select_fastest(devices, groups)
        reason = f"{cause} may give other bits than on {devices[selected[0]]}; {_ADVICE}"
        errors = {index: BuildError(reason) for index in devices if index not in selected} | errors
    return errors


def _identify_runtime(device: Device) -> Hashable:
    return device.platform, device.driver_version, device.kind, device.has_fma


def _group_devices(
    devices: Mapping[int, Device], get_key: Callable[[Device], Hashable]
) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for index, device in devices.items():
        groups.setdefault(get_key(device), []).append(index)
    return list(groups.values())


def _find_inexact_cause(usage: FloatUsage, launch: Launch) -> str:
    if usage.inexact_cause:
        return usage.inexact_cause
    samplers = [argument for argument in launch.arguments if isinstance(argument, Sampling)]
    if usage.has_interpolating_sampler or any(
        s.normalized or s.filter == "linear" for s in samplers
    ):
        return "a sampler with linear filtering or normalized coordinates"
    formats = [a.pixel_format for a in launch.arguments if isinstance(a, ArrayArgument)]
    is_converted = any(
        f and ("NORM" in f.channel_type or "HALF" in f.channel_type) for f in formats
    )
    return "an image whose pixels are converted to or from `float`" if is_converted else ""


def _select_fastest(devices: Mapping[int, Device], groups: list[list[int]]) -> list[int]:
    """Runtimes that share the host's CPU are not timed against each other: the first one counts."""
    real = [group for group in groups if not devices[group[0]].simulated] or groups
    on_cpu = [group for group in real if all(devices[index].kind == "cpu" for index in group)]
    fastest, *candidates = [group for group in real if group not in on_cpu[1:]]

    def measure_group(group: list[int]) -> float:
        try:
            return sum(
                map(
                    arithmetic.query_math_rate,
                    {devices[i].index: devices[i] for i in group}.values(),
                )
            )
        except BuildError:
            return 0.0

    for group in candidates:
        if measure_group(group) > _MIN_SPEEDUP * measure_group(fastest):
            fastest = group
    return fastest
