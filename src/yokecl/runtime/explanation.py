"""A launch's plan, for people and for clients that run it in parts."""

import functools
import math
from typing import Any, NamedTuple

from yokecl.compiler.results import Diagnostic, Merge, Region
from yokecl.driver.device import Device
from yokecl.planning import regions, schedule
from yokecl.runtime.binding import Call
from yokecl.runtime.plan import Plan, describe
from yokecl.runtime.variants import can_vectorize, vectorizes_first_launch
from yokecl.units import format_bytes

_SHOWN_RUNS = 3


class Reach(NamedTuple):
    """The rows, along an array's first axis, that some work-items touch."""

    reads: range
    writes: range
    sure: bool
    """Every byte of `writes` is written."""


class DeviceCode(NamedTuple):
    """The kernel that yokecl generates for one device."""

    device: Device
    source: str
    """OpenCL C. The user's text if the compiler cannot represent the kernel."""
    is_vectorized: bool
    reason: str | None
    """Why it is not vectorized, with the source line if one is at fault."""


class Explanation:
    """What each argument reads and writes, and the split or the source line that prevents one."""

    def __init__(self, plan: Plan, call: Call) -> None:
        self._plan, self._layout = plan, plan.layout
        names = [parameter.name for parameter in plan.signature.parameters]
        self._arrays = [
            (each.position, names[each.position], each.shape, each.array.dtype)
            for each in call.operands
        ]
        axis = plan.layout.axis
        self.axis: int | None = axis.dim if axis else None
        """The dimension along which the launch is cut; None without a proof."""
        self.granule: int | None = axis.granule if axis else None
        """A cut may fall every this many ids."""
        self.ids = plan.layout.whole[plan.layout.dim]
        """The global ids along the axis; without a proof, along the last dimension."""
        self.local_size = plan.launch.local
        """None if the kernel cannot tell, so that each device picks its own."""
        self.merged: dict[str, Merge] = {
            names[position]: merge
            for position, merge in plan.layout.footprint.merges.items()
            if plan.layout.rebased
        }
        self.reason: str | None = None
        """Why the launch cannot be split; None if it can."""
        if plan.obstacle is not None:
            self.reason = describe(plan.obstacle)
        elif plan.layout.units == 1:
            self.reason = "the launch is too short to cut: a slab is made of whole work-groups"
        self.split = self.reason is None
        """Whether the launch can be split. A team without weights may still leave members out."""

    @functools.cached_property
    def code(self) -> list[DeviceCode]:
        """For each device that can run the launch, once. It is generated, but not compiled."""
        plan = self._plan
        devices = {d.index: d for n, d in enumerate(plan.team) if n not in plan.excluded}
        return list(map(self._generate_code, devices.values()))

    def _generate_code(self, device: Device) -> DeviceCode:
        plan, reason = self._plan, "only CPUs need it"
        compiler = plan.select_compiler(device)
        if can_vectorize(device):
            variant = compiler.generate_vectorized(plan.launch, self._layout.footprint)
            if not isinstance(variant, Diagnostic):
                return DeviceCode(device, variant.source.text, True, None)
            reason = describe(variant)
        return DeviceCode(device, compiler.generate_general(plan.launch).text, False, reason)

    def _describe_code(self, code: DeviceCode) -> str:
        if not code.is_vectorized:
            return f"not vectorized for {code.device}: {code.reason}"
        plan = self._plan
        compiler = plan.source.select_compiler(plan.name, code.device, plan.launch)
        is_small = not vectorizes_first_launch(compiler, plan.launch, plan.layout.footprint)
        return f"vectorized for {code.device}" + ", if this small launch repeats" * is_small

    def reach(self, part: range) -> dict[str, Reach]:
        """By array argument, the rows that the ids `part` along the axis touch."""
        whole, dim = self._layout.whole, self._layout.dim
        touches = self._layout.footprint.touch((*whole[:dim], part, *whole[dim + 1 :]))
        result = {}
        for position, name, shape, dtype in self._arrays:
            touch, row = touches[position], math.prod(shape[1:]) * dtype.itemsize
            writes = _rows(touch.writes, row)
            solid = regions.union(touch.writes) == ((writes.start * row, len(writes) * row, 0, 1),)
            result[name] = Reach(_rows(touch.reads, row), writes, touch.sure and solid)
        return result

    def to_dict(self) -> dict[str, Any]:
        """The plan as JSON-ready values. Ranges are in elements, for a slab from the middle."""
        plan, layout = self._plan, self._layout
        slab = layout.middle(max(layout.units // 8, 1))
        touches = layout.footprint.touch(layout.box(slab))
        arguments = [
            {
                "name": name,
                "shape": list(shape),
                "dtype": str(dtype),
                "use": layout.roles[plan.launch.arguments[position].block].value,
                "reads": _elements(touches[position].reads, dtype.itemsize),
                "writes": _elements(touches[position].writes, dtype.itemsize),
                "surely_written": bool(touches[position].writes and touches[position].sure),
            }
            for position, name, shape, dtype in self._arrays
        ]
        ids = layout.ids(slab)
        return {
            "kernel": plan.name,
            "global_size": list(plan.launch.size),
            "local_size": self.local_size and list(self.local_size),
            "split": self.split,
            "reason": self.reason,
            "obstacle": plan.obstacle and plan.obstacle._asdict(),
            "axis": self.axis,
            "granule": self.granule,
            "slab": [ids.start, ids.stop],
            "arguments": arguments,
            "devices": self._members(),
            "code": [{**code._asdict(), "device": str(code.device)} for code in self.code],
            "warnings": list(layout.footprint.warnings),
        }

    def _members(self) -> list[str]:
        plan, layout = self._plan, self._layout
        able = [weight * (at not in plan.excluded) for at, weight in enumerate(plan.weights)]
        fixed = schedule.shares([layout.all], able) if plan.weighted and any(able) else None
        lines = []
        for member, device in enumerate(plan.team):
            if member in plan.excluded:
                part = f"left out: {plan.excluded[member]}"
            elif not self.split:
                part = "may run it whole"
            elif fixed:
                runs = [layout.ids(slab) for slab in fixed[member]]
                part = f"ids {runs[0].start} to {runs[-1].stop - 1}" if runs else "nothing"
            else:
                part = "slabs as it finishes, if it helps"
            lines.append(f"{device} ({device.transfer}): {part}")
        return lines

    def __repr__(self) -> str:
        facts, obstacle = self.to_dict(), self._plan.obstacle
        lines = [f"{facts['kernel']} over {self._plan.launch.size}"]
        lines[0] += f" in work-groups of {self.local_size}" if self.local_size else ""
        if self.split:
            start, stop = facts["slab"]
            lines.append(f"splits along dimension {self.axis}, in multiples of {self.granule}")
            lines.append(f"a slab of ids {start} to {stop - 1}, for example, touches:")
        else:
            lines.append(
                f"runs whole on one device: {obstacle.reason if obstacle else self.reason}"
            )
            if obstacle and obstacle.line:
                lines.append(f"  line {obstacle.line}: {obstacle.text.strip()}")
            if obstacle and obstacle.advice:
                lines.append(f"  to allow a split: {obstacle.advice}")
            lines.append("it touches:")
        for argument, (*_, shape, dtype) in zip(facts["arguments"], self._arrays, strict=True):
            size = format_bytes(math.prod(shape) * dtype.itemsize)
            use = f": {argument['use']}" if self.split else ""
            lines.append(f"  {argument['name']} ({dtype} {shape}, {size}){use}")
            writes = "writes" if argument["surely_written"] else "may write"
            for verb, runs in (("reads", argument["reads"]), (writes, argument["writes"])):
                if runs:
                    lines.append(f"    {verb} {_listed(runs)}")
        lines += facts["devices"]
        lines += [self._describe_code(code) for code in self.code if can_vectorize(code.device)]
        lines += [f"warning: {warning}" for warning in facts["warnings"]]
        return "\n  ".join(lines)


def _rows(region: Region, row: int) -> range:
    if not region:
        return range(0)
    start, stop = regions.hull(region)
    return range(start // row, -(-stop // row))


def _elements(region: Region, size: int) -> list[dict[str, int]]:
    return [
        {
            "start": run.start // size,
            "stop": -(-(run.start + run.size) // size),
            "stride": run.stride // size,
            "count": run.count,
        }
        for run in region
    ]


def _listed(runs: list[dict[str, int]]) -> str:
    texts = [
        f"[{run['start']}:{run['stop']}]"
        + (f" {run['count']} times, {run['stride']} apart" if run["count"] > 1 else "")
        for run in runs[:_SHOWN_RUNS]
    ]
    more = f" and {len(runs) - _SHOWN_RUNS} more" if len(runs) > _SHOWN_RUNS else ""
    return "elements " + ", ".join(texts) + more
