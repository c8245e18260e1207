"""One device's part in a plan: its compiled kernels, its limits and its slab sizes."""

import math
import struct
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

from yokecl.compiler.results import ArrayArgument, Extra, Sampling
from yokecl.driver import api, images
from yokecl.driver.context import context_of
from yokecl.driver.device import Device
from yokecl.driver.queue import BLOCK
from yokecl.errors import ArgumentError, BuildError
from yokecl.planning.layout import Limits, Role
from yokecl.runtime import bounds
from yokecl.runtime.variants import Variants

if TYPE_CHECKING:
    from yokecl.runtime.plan import Plan

_MIB = 1 << 20
_MAPPED_SLAB = 64 * _MIB
_ROOM_IN_FLIGHT = 2048 * _MIB


def limits_of(device: Device, has_image_objects: bool) -> Limits:
    """What a device can hold."""
    memory = min(device.memory_limit, device.global_memory)
    largest = min(device.max_allocation, memory)
    image_sides = device.max_image_2d, device.max_image_3d
    return Limits(memory, largest, device.max_constant, *image_sides, has_image_objects)


class Pace(NamedTuple):
    """Bounds on a device's slabs, in units, and how many it works on at once."""

    least: int
    most: int
    lanes: int
    room: int
    """Bytes of device memory that all lanes may take together."""


type Placed = dict[int, tuple[api.Memory, Any]]
"""By block: a buffer and the block's byte at which it begins, or an image and its pixels."""


class Seat:
    """Raises `BuildError` or `ArgumentError` if the device cannot run the plan."""

    def __init__(self, plan: "Plan", member: int, device: Device) -> None:
        self.member, self.device = member, device
        self.name, self.label = plan.name, f"{member}: {device}"
        self.layout, self._launch = plan.layout, plan.launch
        has_image_objects = not plan.lowers_images(device)
        self.forms = plan.forms if has_image_objects else {}
        """By block, the arrays that are image objects here. Those are always staged."""
        self.context = context_of(device)
        self.pool = self.context.buffers(device)
        self.limits = limits_of(device, has_image_objects)
        self.shared = device.transfer == "shared"
        self.discrete = device.discrete
        self.home: Hashable = self.context if self.shared else (self.context, member)
        """Members with one home hold a resident array in one buffer."""
        self.grain = max(device.sharing.alignment, device.cache_line)
        self.coherent = device.kind == "cpu" and device.sharing.in_place
        """It is the host's own processor, so a buffer may reach past an array's ends."""
        self.variants = Variants(plan, device, self.context)
        source = self.variants.general
        self.rebased = plan.layout.rebased
        if self.rebased != (source.obstacle is None):
            raise BuildError(f"the source gives {device} other code for {plan.name}")
        self._check(plan)
        self._pack = struct.Struct("=q" if device.address_bits == 64 else "=i").pack
        self._extras = [self._extra(extra) for extra in source.extras]
        """For each extra argument: its bytes, or the block, start and dimension that give them."""
        self.monitor = bounds.create_monitor(plan.name, source, plan.launch, self.context, device)
        tenants = self.layout.tenants
        self.pointers = [(at, block) for block, each in enumerate(tenants) for at, _ in each]
        parameters = plan.signature.parameters
        self._samplers = {
            position: images.sampler(self.context, argument) if has_image_objects else bytes(4)
            for position, argument in enumerate(plan.launch.arguments)
            if isinstance(argument, Sampling)
        }
        self.alignments = [
            max(
                array.pixel_format.word_bytes
                if array.pixel_format
                else parameters[position].alignment
                for position, array in block_arguments
            )
            for block_arguments in tenants
        ]
        self._placeholders: dict[int, api.Memory] = {}
        self._paces: dict[tuple[Any, ...], Pace] = {}
        layout = self.layout
        fixed = [role is Role.FIXED for role in layout.roles]
        thin = zip(fixed, layout.totals, layout.needs(layout.middle(1)), strict=True)
        self.holds_fixed = layout.fits(tuple(a if f else b for f, a, b in thin), self.limits)
        self.holds_all = layout.fits(layout.totals, self.limits)

    def arguments(self, values: list[Any], placed: Placed) -> list[Any]:
        """What the rewritten kernel is given, once the blocks are placed."""
        arguments = values.copy()
        for position, block in self.pointers:
            if block not in placed:
                placed[block] = self._get_placeholder(block)
            arguments[position] = placed[block][0]
        for position, sampler in self._samplers.items():
            arguments[position] = sampler
        for extra in self._extras:
            if isinstance(extra, bytes):
                arguments.append(extra)
                continue
            block, start, dim = extra
            if dim is None:
                arguments.append(self._wrapped(start - placed[block][1]))
            else:
                pixels = placed[block][1]
                arguments.append(self._wrapped(pixels[dim].start if dim < len(pixels) else 0))
        return arguments

    def _get_placeholder(self, block: int) -> tuple[api.Memory, Any]:
        """A memory object for a block that a slab does not access, as an entry of `Placed`.

        The kernel may still test the pointer for null or compare it with another, so each block
        has its own buffer. Only None and empty arrays are passed as null.
        """
        if block in self.forms:
            corner = (range(1),) * len(self.forms[block].extent)
            return images.create(self.context, self.forms[block], corner), corner
        if not any(place.nbytes for _, place in self.layout.tenants[block]):
            return None, 0
        if block not in self._placeholders:
            buffer = api.Buffer(self.context.cl, api.READ_ONLY, self.alignments[block])
            self._placeholders.setdefault(block, buffer)
        return self._placeholders[block], 0

    def pace(self, lanes: int, bounced: bool, moving: tuple[int, ...], mapped: bool) -> Pace:
        """Slab sizes for up to `lanes` lanes that copy the `moving` blocks."""
        # Resident arrays leave less memory. Eighths are fine enough, and keep this cache small.
        free = (
            self.limits.memory
            * (8 - math.ceil(8 * self.pool.kept / self.limits.memory - 0.001))
            // 8
        )
        key = (lanes, bounced, moving, mapped, free)
        if key not in self._paces:
            self._paces[key] = self._pace(*key)
        return self._paces[key]

    def _pace(
        self, lanes: int, bounced: bool, moving: tuple[int, ...], mapped: bool, free: int
    ) -> Pace:
        layout = self.layout
        # Slabs are long enough for the halo to be a small part, and short enough to overlap.
        thinnest = layout.traffic_of(layout.middle(1), moving)
        total = layout.traffic_of(layout.all, moving)
        if bounced:
            chunk = min(max(total // 8, 4 * _MIB), BLOCK)
        else:
            chunk = min(max(total // (2 * lanes), 4 * _MIB), 2 * BLOCK)
        second = layout.traffic_of(layout.middle(min(2, layout.units)), moving)
        chunk = max(chunk, 8 * (2 * thinnest - second))
        lanes = max(min(lanes, -(-total // chunk), layout.units), 1)
        standing = [b for b, role in enumerate(layout.roles) if role is Role.FIXED]

        def room(slab: range, blocks: Any) -> int:
            needs, has_image_objects = layout.needs(slab), self.limits.has_image_objects
            return sum(
                layout.size(block, need, has_image_objects)
                for block in blocks
                if (need := needs[block])
            )

        varying = [b for b in range(len(layout.roles)) if not (self.holds_fixed and b in standing)]
        fixed_room = room(layout.all, standing) if self.holds_fixed else 0
        budget = free - fixed_room
        least_room = max(room(layout.middle(1), varying), 1)
        lanes = max(min(lanes, min(budget, _ROOM_IN_FLIGHT) // (2 * least_room)), 1)

        def allowed(slab: range) -> bool:
            return (
                layout.traffic_of(slab, moving) <= chunk
                and lanes * room(slab, varying) <= budget
                and layout.fits(layout.needs(slab), self.limits._replace(image_2d=(), image_3d=()))
                and not (mapped and layout.traffic_of(slab, layout.sliding) * lanes > _MAPPED_SLAB)
            )

        group = math.prod(self._launch.local or (64,))
        filling = self.device.compute_units * (group if self.device.kind == "cpu" else 1024)
        least = -(-filling // layout.items_in(layout.all[:1]))
        most = layout.most_units(allowed)
        taken = fixed_room + lanes * room(layout.middle(most), varying)
        return Pace(min(least, layout.units), most, lanes, taken)

    def lanes(self, bounced: bool, threads: int) -> int:
        """How many slabs to keep in flight, given so many threads to copy with."""
        if self.shared:
            return 1
        if not self.discrete:
            return 2
        return min(max(threads - 1, 3), 15) if bounced else 4

    def _check(self, plan: "Plan") -> None:
        local, device = plan.launch.local, self.device
        # A loop nest has no work-groups and no `local` memory.
        build = None if self.variants.get_variant(0) else self.variants.general_build
        if build and local is not None and math.prod(local) > build.group_limit:
            raise ArgumentError(
                f"{plan.name}: local_size {local} has {math.prod(local)} work-items, but this"
                f" kernel can have {build.group_limit} in a group on {device}"
            )
        local_bytes = (build.local_bytes if build else 0) + plan.local_bytes
        if local_bytes > device.local_memory:
            raise ArgumentError(
                f"{plan.name} needs {local_bytes} bytes of local memory, but {device} has"
                f" {device.local_memory}"
            )
        for block, form in self.forms.items():
            need = plan.layout.totals[block]
            if not images.supported(self.context, device, form, bool(need and need.writes)):
                raise ArgumentError(
                    f"{plan.name}: {device} has no {len(form.extent)}-D images with"
                    f" {form.channels} channels of {form.channel_type}"
                )

    def _extra(self, extra: Extra) -> bytes | tuple[int, int, int | None]:
        launch = self._launch
        if extra.kind in bounds.CHECK_EXTRAS:
            return self._wrapped(bounds.compute_extra(extra, launch, self.device.address_bits))
        if extra.kind in ("shift", "origin"):
            place: ArrayArgument = launch.arguments[extra.position]
            return place.block, place.start, extra.dim if extra.kind == "origin" else None
        if extra.kind == "extent":
            numbers, otherwise = launch.arguments[extra.position].shape[::-1], 1
        else:
            numbers, otherwise = (launch.size, 1) if extra.kind == "size" else (launch.offset, 0)
        return self._wrapped(numbers[extra.dim] if extra.dim < len(numbers) else otherwise)

    def _wrapped(self, number: int) -> bytes:
        """A number as an extra argument, wrapped as the device's addresses wrap."""
        half = 1 << (self.device.address_bits - 1)
        return self._pack((number + half) % (2 * half) - half)
