"""Everything about a launch that does not depend on addresses or contents, worked out once."""

import contextlib
import math
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from yokecl import workers
from yokecl.compiler.pipeline import KernelCompiler
from yokecl.compiler.results import (
    ArrayArgument,
    Diagnostic,
    Launch,
    Parameter,
    PixelFormat,
    Signature,
)
from yokecl.driver import api, images
from yokecl.driver.device import Device
from yokecl.errors import ArgumentError, BuildError, CapacityError, Error
from yokecl.planning import tiles
from yokecl.planning.layout import Layout, Needs
from yokecl.runtime import types
from yokecl.runtime.binding import Call, Operand, check_sizes
from yokecl.runtime.history import History
from yokecl.runtime.report import Share
from yokecl.runtime.reproducibility import find_incompatible_devices
from yokecl.runtime.seat import Seat, limits_of
from yokecl.runtime.source import Source
from yokecl.units import format_bytes

if TYPE_CHECKING:
    from yokecl.runtime.kernel import Kernel


compiling: list[None] = []
"""One entry for each compile in the background."""
_MAX_BACKGROUND_COMPILES = 4
_compile_slots = threading.Semaphore(_MAX_BACKGROUND_COMPILES)


def check_call(kernel: "Kernel", call: Call) -> None:
    """Refuse wrong sizes and element types."""
    check_sizes(kernel.name, call, min(device.address_bits for device in kernel.devices))
    for operand in call.operands:
        parameter = kernel.parameters[operand.position]
        try:
            if parameter.kind == "image":
                _image_form(parameter, operand)
            else:
                types.check_elements(parameter, operand.array.dtype, operand.shape)
        except types.Mismatch as problem:
            raise kernel.binder.error(operand.position, problem) from None


class Plan:
    """The analysis, the layout and the members that can take part. Shared between threads."""

    def __init__(self, kernel: "Kernel", call: Call) -> None:
        self.name: str = kernel.name
        self.signature: Signature = kernel.signature
        self.team: tuple[Device, ...] = kernel.devices
        self.source: Source = kernel.source
        self.weights = [device.weight or 0.0 for device in self.team]
        self.weighted = all(self.weights)
        self.excluded: dict[int, Error] = dict(self.source.excluded)
        """Members that cannot run this launch, and why."""
        self.local_bytes = sum(v.size for v in call.values if isinstance(v, api.LocalMemory))
        self._seats: dict[int, Seat] = {}
        parameters = self.signature.parameters
        self.forms: dict[int, images.Format] = {
            block: _image_form(parameters[operand.position], operand)
            for block, operand in enumerate(call.blocks)
            if parameters[operand.position].kind == "image"
        }
        self.launch: Launch = self._launch(call, kernel)
        self.history: History = kernel.history(self.launch)
        footprint = kernel.footprint(self.launch)
        compiler = self.source.get_compiler(self.name, checks=footprint.checks)
        rewritten = compiler.generate_general(self.launch)
        self.obstacle = footprint.obstacle or rewritten.obstacle
        if rewritten.obstacle and any(start for _, start in call.aliases or ()):
            raise ArgumentError(
                f"{self.name}: arguments that overlap cannot be passed, because"
                f" {describe(rewritten.obstacle)}"
            )
        constant = [at for at, each in enumerate(call.blocks) if parameters[each.position].constant]
        self.layout: Layout = Layout(
            self.launch,
            footprint,
            splittable=self.obstacle is None,
            rebased=rewritten.obstacle is None,
            fine=self.weighted,
            part=call.part,
            constant=frozenset(constant),
            images=frozenset(self.forms),
        )
        self._check_part(call.part)
        touches = footprint.touch(self.layout.whole)
        self.written = [bool(touches[operand.position].writes) for operand in call.operands]
        """By operand."""
        self.detached = self._read_only_outputs(call, kernel)
        self._exclude_unfit()
        if not (self.weighted or self.source.is_relaxed):
            self.excluded |= find_incompatible_devices(
                {i: device for i, device in enumerate(self.team) if i not in self.excluded},
                self.launch,
                lambda device: self.source.get_compiler(self.name, device).float_usage,
            )

    @property
    def members(self) -> tuple[int, ...]:
        """The members that can run this launch. Raises if there is none."""
        found = tuple(at for at in range(len(self.team)) if at not in self.excluded)
        if not found:
            raise self.refusal()
        return found

    def idle_shares(self) -> list[Share]:
        """The members' shares before any work, each saying why if it is left out."""
        notes = {member: f"left out: {error}" for member, error in self.excluded.items()}
        return [Share(each, 0, 0, 0.0, 0, notes.get(at, "")) for at, each in enumerate(self.team)]

    def refusal(self) -> Error:
        """The error for a launch from which every member is excluded."""
        error = max(self.excluded.values(), key=lambda each: isinstance(each, ArgumentError))
        return type(error)(*error.args)

    def seat(self, member: int) -> Seat:
        """A member's seat, compiled now if need be. One that cannot be had excludes the member."""
        seat = self._seats.get(member)
        if seat is None or not seat.context.alive:
            device = self.team[member]
            try:
                seat = Seat(self, member, device)
            except (ArgumentError, BuildError) as error:
                self.excluded[member] = type(error)(*error.args)
                raise
            self._seats[member] = seat
            self.history.seated.add(member)
        return seat

    def select_compiler(self, device: Device) -> KernelCompiler:
        """The generator of this launch's kernels for `device`."""
        checks = self.layout.footprint.checks
        return self.source.select_compiler(self.name, device, self.launch, checks)

    def lowers_images(self, device: Device) -> bool:
        """Whether `device` holds the launch's images as buffers, and takes no sampler objects."""
        return self.select_compiler(device).target.image_binding is not None

    def seated(self, member: int) -> bool:
        """Whether a member's seat is there already."""
        seat = self._seats.get(member)
        return seat is not None and seat.context.alive

    def ready(self, member: int, special: int) -> bool:
        """Whether a seat, and its variant if asked for, are compiled.

        If not, a background compile starts, unless `_MAX_BACKGROUND_COMPILES` are running. Requests
        are not queued: a launch that repeats asks again, and one that does not needs no compile.
        """
        history, job = self.history, (member, special)
        if member in history.seated:
            with contextlib.suppress(Error, api.Error):
                seat = self.seat(member)
                if not special or seat.variants.is_attempted(special):
                    return special < 2 or seat.variants.get_variant(special) is not None
        with history.lock:
            if job in history.building or len(compiling) >= _MAX_BACKGROUND_COMPILES:
                return False
            history.building.add(job)

        def compile_in_background() -> None:
            if not _compile_slots.acquire(blocking=False):
                history.building.discard(job)
                return
            compiling.append(None)
            try:
                seat = self.seat(member)
                if special:
                    seat.variants.build_variant(special)
            except (Error, api.Error):
                return  # It stays marked, so it is not tried again; launches go on without it.
            finally:
                compiling.pop()
                _compile_slots.release()
            history.building.discard(job)

        workers.start(compile_in_background)
        return False

    def _launch(self, call: Call, kernel: "Kernel") -> Launch:
        arguments: list[Any] = []
        for position, (parameter, value) in enumerate(
            zip(self.signature.parameters, call.values, strict=True)
        ):
            if parameter.kind == "local":
                value = value.size
            elif parameter.kind == "value":
                value = (
                    _steering(parameter, value)
                    if position in self.signature.index_parameters
                    else None
                )
            arguments.append(value)
        aliases = call.aliases or [(block, 0) for block in range(len(call.operands))]
        for operand, (block, start) in zip(call.operands, aliases, strict=True):
            shape = operand.shape[: self.signature.parameters[operand.position].image_dims or None]
            place = ArrayArgument(block, start, operand.nbytes, shape, operand.halo, operand.fresh)
            if form := self.forms.get(block):
                pixel_format = PixelFormat(operand.array.dtype, form.channels, form.channel_type)
                place = place._replace(pixel_format=pixel_format)
            arguments[operand.position] = place
        bits = min(device.address_bits for device in self.team)
        launch = Launch(call.size, call.offset, self._given_local(call), tuple(arguments), bits)
        if launch.local is None and self.signature.sees_groups:
            widest = [
                min(sides) for sides in zip(*(d.max_group_shape for d in self.team), strict=False)
            ]
            limit = kernel.group_limit(launch._replace(local=(1,) * len(call.size)))
            if any(device.kind == "cpu" for device in self.team):
                limit = min(limit, tiles.stack_limit(self.signature.private_bytes))
            launch = launch._replace(local=tiles.visible_local(call.size, limit, widest))
        return launch

    def _given_local(self, call: Call) -> tuple[int, ...] | None:
        local, required, dims = call.local, self.signature.required_local, len(call.size)
        if required is not None:
            if (*(local or required[:dims]), 1, 1)[:3] != required:
                given = f"local_size is {local}" if local else f"the launch is {dims}-D"
                raise ArgumentError(f"{self.name} requires work-groups of {required}, but {given}")
            local = required[:dims]
        if local and any(size % group for size, group in zip(call.size, local, strict=True)):
            padded = tuple(n + -n % group for n, group in zip(call.size, local, strict=True))
            raise ArgumentError(
                f"{self.name}: local_size {local} does not divide global_size {call.size}; leave"
                f" local_size out, or launch {padded} and let the kernel skip the extra items"
            )
        return local

    def _check_part(self, part: range | None) -> None:
        if part is None:
            return
        axis, ids = self.layout.axis, self.launch.box[self.layout.dim]
        if part == ids:
            return
        if axis is None:
            assert self.obstacle is not None
            raise ArgumentError(f"{self.name} cannot run in parts: {describe(self.obstacle)}")
        cuts = [cut - ids.start for cut in (part.start, part.stop) if cut != ids.stop]
        inside = ids.start <= part.start and part.stop <= ids.stop
        if part.step != 1 or not inside or any(cut % axis.granule for cut in cuts):
            raise ArgumentError(
                f"{self.name}: part must be a run of the ids {ids}, cut every {axis.granule},"
                f" not {part}"
            )

    def _read_only_outputs(self, call: Call, kernel: "Kernel") -> list[int]:
        """Positions of read-only arrays for `const` pointers that are not proved unwritten."""
        positions = []
        for operand, written in zip(call.operands, self.written, strict=True):
            array = operand.array if operand.source is None else operand.source
            if written and not array.flags.writeable:
                if not (self.signature.parameters[operand.position].read_only and self.obstacle):
                    problem = f"is written by the kernel, but {operand.read_only_reason}"
                    raise kernel.binder.error(operand.position, problem)
                positions.append(operand.position)
        return positions

    def _exclude_unfit(self) -> None:
        local = self.launch.local or ()
        for member, device in enumerate(self.team):
            too_wide = any(n > most for n, most in zip(local, device.max_group_shape, strict=False))
            if too_wide or math.prod(local) > device.max_group_size:
                self.excluded[member] = ArgumentError(
                    f"{self.name}: local_size {local} does not fit {device}, whose work-groups"
                    f" have at most {device.max_group_size} work-items, in at most"
                    f" {device.max_group_shape}"
                )
            elif needs := self.layout.misfit(limits_of(device, not self.lowers_images(device))):
                self.excluded[member] = CapacityError(self._misfit(device, needs))

    def _misfit(self, device: Device, needs: Needs) -> str:
        limits, layout = limits_of(device, not self.lowers_images(device)), self.layout
        sizes, bounds = [], []
        for block, need in enumerate(needs):
            if need is None:
                continue
            parameter = self.signature.parameters[layout.tenants[block][0][0]]
            size = layout.size(block, need, limits.has_image_objects)
            sizes.append(f"{parameter.name} {format_bytes(size)}")
            if need.pixels is not None and limits.has_image_objects:
                most = limits.image_2d if len(need.pixels) == 2 else limits.image_3d
                sizes[-1] += f" in {_sides([len(ids) for ids in need.pixels])} pixels"
                bounds.append(f", images of {_sides(most)}")
            elif parameter.constant:
                bounds.append(f", {format_bytes(limits.constant)} for a constant argument")
        why = describe(self.obstacle) if self.obstacle else "its smallest slab is that large"
        return (
            f"{self.name} needs {', '.join(sizes)} at once, but {device} holds"
            f" {format_bytes(limits.memory)}, {format_bytes(limits.allocation)} in one piece"
            f"{''.join(dict.fromkeys(bounds))}. It cannot be cut smaller: {why}"
        )


def describe(obstacle: Diagnostic) -> str:
    """An obstacle in one line."""
    if not obstacle.line:
        return obstacle.reason
    return f"{obstacle.reason} (line {obstacle.line}: {obstacle.text.strip()})"


def _sides(numbers: Sequence[int]) -> str:
    return " x ".join(map(str, numbers))


def _steering(parameter: Parameter, packed: bytes) -> Any:
    assert parameter.dtype is not None
    return (
        np.frombuffer(packed, parameter.dtype)[0].item()
        if parameter.dtype.kind in "iuf"
        else packed
    )


def _image_form(parameter: Parameter, operand: Operand) -> images.Format:
    dims, shape, dtype = parameter.image_dims, operand.shape, operand.array.dtype
    if not dims:
        raise types.Mismatch(
            "is a kind of image that yokecl does not pass; use image2d_t or image3d_t"
        )
    if shape[dims:] not in ((), (1,), (2,), (4,)) or len(shape) < dims or 0 in shape:
        axes = "height, width" if dims == 2 else "depth, height, width"
        raise types.Mismatch(
            f"needs a non-empty array of shape ({axes}) or ({axes}, 1 to 4 channels), not {shape}"
        )
    if max(shape) >= 1 << 31:
        raise types.Mismatch(f"needs sides that an int coordinate can reach, not {shape}")
    known = images.CHANNEL_TYPES
    allowed = known.get(parameter.texel) or known["f"] | known["i"] | known["ui"]
    if dtype.name not in allowed:
        raise types.Mismatch(f"needs an array of {' or '.join(allowed)}, not of {dtype}")
    channels = math.prod(shape[dims:])
    return images.Format(
        shape[dims - 1 :: -1], channels, allowed[dtype.name], channels * dtype.itemsize
    )
