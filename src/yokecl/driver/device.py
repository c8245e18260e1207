"""A device as users see it: facts, limits and how it reaches host memory."""

import dataclasses
import math
import numbers
import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from yokecl.errors import ArgumentError, DeviceError

type Transfer = Literal["shared", "staged"]

_FP_FMA, _FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 1 << 5, 1 << 7
_SHARING_EXTENSIONS = frozenset(
    {
        "cl_arm_import_memory",
        "cl_arm_import_memory_host",
        "cl_intel_unified_shared_memory",
        "cl_khr_image2d_from_buffer",
        "cl_nv_create_buffer",
    }
)


class Sharing(NamedTuple):
    """What the probe found out about a device and host memory."""

    in_place: bool
    """Kernels work in wrapped host memory, with no hidden copy."""
    imports: bool
    """Host memory is wrapped by `clImportMemoryARM`, not by USE_HOST_PTR."""
    alignment: int
    """Bytes to which a wrapped range is aligned at both ends."""


@dataclass(frozen=True, eq=False, repr=False)
class Device:
    """One member of a team. Immutable; `replace` gives a variant. Sizes are in bytes."""

    index: int
    """The position among all that the loader lists, as `yokecl devices` prints it."""
    name: str
    kind: Literal["gpu", "cpu", "accelerator"]
    platform: str
    version: str
    driver_version: str
    transfer: Transfer
    transfer_reason: str
    sharing: Sharing
    unified: bool
    """The driver says that the device and the host have one memory."""
    compute_units: int
    global_memory: int
    memory_limit: int
    max_allocation: int
    max_constant: int
    local_memory: int
    max_group_size: int
    max_group_shape: tuple[int, ...]
    max_image_2d: tuple[int, ...]
    """Width and height; empty without image support."""
    max_image_3d: tuple[int, ...]
    alignment: int
    cache_line: int
    address_bits: int
    extensions: frozenset[str]
    cl: Any
    """The `pyopencl.Device`."""
    siblings: tuple[Any, ...] = field(default=())
    """The `pyopencl.Device`s that share this one's context, itself included."""
    weight: float | None = None

    def replace(
        self,
        *,
        transfer: Transfer | None = None,
        memory_limit: int | None = None,
        weight: float | None = None,
    ) -> "Device":
        """A variant that moves data another way, uses less memory or takes a fixed share."""
        changes: dict[str, Any] = {}
        if transfer not in (None, self.transfer):
            if transfer not in ("shared", "staged"):
                raise ArgumentError(f'transfer must be "shared" or "staged", not {transfer!r}')
            changes.update(transfer=transfer, transfer_reason="chosen with replace()")
        if memory_limit is not None:
            changes["memory_limit"] = math.ceil(_positive("memory_limit", memory_limit))
        if weight is not None:
            changes["weight"] = _positive("weight", weight)
        return dataclasses.replace(self, **changes)

    @property
    def discrete(self) -> bool:
        """Has memory of its own across a bus, so copies want pinned host memory."""
        return self.kind != "cpu" and not self.unified

    @property
    def has_double(self) -> bool:
        """Supports double precision."""
        return "cl_khr_fp64" in self.extensions

    @property
    def has_fma(self) -> bool:
        """Has a fused multiply-add instruction.

        Intel's CPU runtime does not advertise it, but every processor with AVX2 has one.
        """
        has_avx2 = self.forgets_builds and self.cl.native_vector_width_int >= 8
        return bool(has_avx2 or self.cl.single_fp_config & _FP_FMA)

    @property
    def exact_math_options(self) -> tuple[str, ...]:
        """The build option for correctly rounded division and square root, if it is supported."""
        is_supported = self.cl.single_fp_config & _FP_CORRECTLY_ROUNDED_DIVIDE_SQRT
        return ("-cl-fp32-correctly-rounded-divide-sqrt",) if is_supported else ()

    @property
    def couples_vector_lanes(self) -> bool:
        """In PoCL's vector `sin`, `cos` and `tan`, one large argument changes the other lanes."""
        return self.compiles_per_local_size

    @property
    def simulated(self) -> bool:
        """Oclgrind: far too slow for the default team, and not safe to enter from two threads."""
        return self.platform == "Oclgrind"

    @property
    def compiles_per_local_size(self) -> bool:
        """PoCL compiles a kernel again for each local size, which takes tens of milliseconds."""
        return self.platform == "Portable Computing Language"

    @property
    def forgets_builds(self) -> bool:
        """Intel's CPU runtime has no cache of compiled programs, as PoCL and NVIDIA have."""
        return self.platform == "Intel(R) OpenCL" and self.kind == "cpu"

    @property
    def runs_in_enqueue(self) -> bool:
        """PoCL's one-thread device runs a kernel inside the call that enqueues it."""
        return self.compiles_per_local_size and self.name.startswith(("basic", "cpu-minimal"))

    @property
    def confuses_launch_kinds(self) -> bool:
        """PoCL before 6 aborts if one kernel runs on two queues as launches of different kinds.

        It loads code apart for zero and non-zero offsets and for each wider grid, but releases it
        by kernel and local size alone ("Assertion `found->ref_count > 0' failed").
        """
        return self.compiles_per_local_size and bool(re.match(r"[0-5]\.", self.driver_version))

    @property
    def ignores_line_directives(self) -> bool:
        """NVIDIA's build log counts the lines of the text as given, whatever `#line` says."""
        return self.platform == "NVIDIA CUDA"

    @property
    def has_narrow_offsets(self) -> bool:
        """NVIDIA passes a global offset to the kernel in 32 bits, so larger ones give wrong ids."""
        return self.platform == "NVIDIA CUDA"

    @property
    def identity(self) -> tuple[Any, ...]:
        """Tells devices and variants apart, the same way in every process."""
        return (
            self.index,
            self.name,
            self.driver_version,
            self.compute_units,
            self.transfer,
            self.memory_limit,
            self.weight,
        )

    def to_dict(self) -> dict[str, Any]:
        """The facts as JSON-ready values."""
        hidden = ("cl", "siblings", "sharing", "extensions")
        names = [each.name for each in dataclasses.fields(self) if each.name not in hidden]
        return {
            **{name: getattr(self, name) for name in names},
            "sharing_extensions": sorted(self.extensions & _SHARING_EXTENSIONS),
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    def __str__(self) -> str:
        return f"{self.name} [{self.index}]"

    def __repr__(self) -> str:
        weight = "" if self.weight is None else f", weight {self.weight:g}"
        return f"<Device {self.index}: {self.name} ({self.kind}, {self.transfer}{weight})>"

    def __reduce__(self) -> tuple[Any, ...]:
        limit = None if self.memory_limit == self.global_memory else self.memory_limit
        return _find_again, (self.index, self.name, self.transfer, limit, self.weight)


def _positive(name: str, value: Any) -> Any:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ArgumentError(f"{name} must be a positive number, not {value!r}")
    return value


def _find_again(
    index: int, name: str, transfer: Transfer, memory_limit: int | None, weight: float | None
) -> Device:
    from yokecl.driver.discovery import survey

    namesakes = [each.device for each in survey() if each.device and each.name == name]
    if not namesakes:
        raise DeviceError(f"the pickled device {name!r} is not on this machine")
    found = min(namesakes, key=lambda device: abs(device.index - index))
    return found.replace(transfer=transfer, memory_limit=memory_limit, weight=weight)
