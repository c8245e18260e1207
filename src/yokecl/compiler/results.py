"""What the analysis is asked and what it answers: plain values that need no libclang."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

type Box = tuple[range, ...]
"""Global ids (the user's offset included) or pixels: one range per dimension, x first."""


@dataclass(frozen=True)
class Parameter:
    """One parameter of a kernel."""

    name: str
    kind: Literal["value", "buffer", "local", "image", "sampler"]
    type_name: str
    """The declared type, for messages: `global const float4 *`."""
    dtype: np.dtype[Any] | None
    """The value's or the pointee's type as a device lays it out; None for `void` and images.

    A vector is a subarray type (3 lanes take the room of 4), a struct is a structured type with
    its offsets and padding, and a union is plain bytes, or a subarray type if it holds only
    one floating-point type.
    """
    alignment: int = 1
    """Bytes to which the kernel may assume this pointer aligned, through every cast it makes."""
    constant: bool = False
    """In the `constant` address space."""
    read_only: bool = False
    """Declared `const`, `constant` or `read_only`. A declaration, not a proof."""
    image_dims: int = 0
    """2 or 3 for `image2d_t` and `image3d_t`; 0 for any other type."""
    texel: Literal["", "f", "i", "ui"] = ""
    """The suffix of the `read_image` or `write_image` calls that reach this image, if one."""


@dataclass(frozen=True)
class Signature:
    """What is known of a kernel before any launch."""

    name: str
    parameters: tuple[Parameter, ...]
    required_local: tuple[int, int, int] | None
    sees_groups: bool
    """The local size can change the result: group or local ids, barriers, `local` memory."""
    index_parameters: frozenset[int]
    """Positions of the value parameters whose numbers can change a `Footprint`."""
    dimensions: int = 3
    """One more than the highest dimension whose id the kernel asks for; 3 if that is unknown."""
    private_bytes: int = 0
    """The size of one work-item's variables."""


class PixelFormat(NamedTuple):
    """The pixels of an array that is passed as an image."""

    dtype: np.dtype[Any]
    channel_count: int
    channel_type: str
    """OpenCL's name, such as `UNORM_INT8`."""

    @property
    def channel_order(self) -> str:
        """OpenCL's name."""
        return "RGBA"[: self.channel_count]

    @property
    def is_normalized(self) -> bool:
        """Whether a kernel reads and writes the integers as fractions of their maximum."""
        return "NORM" in self.channel_type

    @property
    def pixel_bytes(self) -> int:
        """The size of one pixel."""
        return self.channel_count * self.dtype.itemsize

    @property
    def word_bytes(self) -> int:
        """The size, and so the alignment, of an access to an image that is lowered to a buffer."""
        return min(self.pixel_bytes, 4)


class ArrayArgument(NamedTuple):
    """Where an array argument lies. Arguments that share memory have the same `block`."""

    block: int
    start: int
    """Bytes from the start of the block."""
    nbytes: int
    shape: tuple[int, ...]
    """In NumPy's order. For an image: (height, width) or (depth, height, width)."""
    halo: int | None = None
    """The `Rows` promise: id r of the last dimension keeps to `array[r - halo:r + halo + 1]`."""
    fresh: bool = False
    """The `Out` promise: the old contents are not needed."""
    pixel_format: PixelFormat | None = None
    """Set for an image."""


class Sampling(NamedTuple):
    """A sampler argument."""

    normalized: bool = False
    addressing: Literal["none", "clamp_to_edge", "clamp", "repeat", "mirrored_repeat"] = (
        "clamp_to_edge"
    )
    filter: Literal["nearest", "linear"] = "nearest"


class Launch(NamedTuple):
    """The numbers of one launch."""

    size: tuple[int, ...]
    offset: tuple[int, ...]
    local: tuple[int, ...] | None
    """None only where the kernel does not see its groups."""
    arguments: tuple[Any, ...]
    """By parameter: an `ArrayArgument`, a `Sampling`, the size of `local` memory, or a value.

    The value of an index parameter is an `int`, a `float`, or `bytes` for a vector or struct.
    Other values are None.
    """
    address_bits: int = 64
    """The width of `size_t` on the narrowest device. A proof holds for that width and for 64."""

    @property
    def box(self) -> Box:
        """Every work-item."""
        return tuple(range(o, o + n) for o, n in zip(self.offset, self.size, strict=True))


class Run(NamedTuple):
    """`count` stretches of `size` bytes, `stride` (> `size`) apart, the first at `start`."""

    start: int
    size: int
    stride: int = 0
    count: int = 1  # type: ignore[assignment]

    @property
    def stop(self) -> int:
        """The byte after the last stretch."""
        return self.start + self.stride * (self.count - 1) + self.size


type Region = tuple[Run, ...]
"""A few non-empty runs, sorted by start, inside the argument and counted from its first byte.

Contiguous runs that touch or overlap are merged. Strided ones may overlap others.
"""


class AccessSet(NamedTuple):
    """What some work-items do to one argument. An image counts as its pixels in C order."""

    reads: Region = ()
    """Covers every byte read."""
    writes: Region = ()
    """Covers every byte written."""
    sure: bool = False
    """Every byte of `writes` is written."""
    pixels: Box | None = None
    """For an image: a part that can stand in for the whole, edges and filtering included."""


class Axis(NamedTuple):
    """A dimension along which the launch may be cut, every `granule` ids from its first.

    No slab writes a byte that another reads or writes, and the `writes` of different slabs are
    disjoint as returned, so a slab's whole `writes` may be copied back, holes included.
    """

    dim: int
    granule: int


class Diagnostic(NamedTuple):
    """Why a launch is not split."""

    reason: str
    line: int = 0
    """In the user's source; 0 if no one line is at fault."""
    text: str = ""
    """That line."""
    advice: str = ""
    """What would allow a split."""


_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "store": np.bitwise_or,
    "clear": np.bitwise_and,
}


class Merge(NamedTuple):
    """A buffer that only one commutative operation touches, its result unused.

    The operation is an atomic, a `store` of one constant other than zero, or a `clear` to zero.
    """

    operation: Literal["add", "min", "max", "and", "or", "xor", "store", "clear"]
    dtype: np.dtype[Any]

    @property
    def ufunc(self) -> np.ufunc:
        """Combines two partial results. Those of a `store` must have started as zeros."""
        return _UFUNCS[self.operation]

    @property
    def identity(self) -> int | float:
        """The operand that changes nothing."""
        if self.dtype.kind == "f":
            return -0.0
        limits = np.iinfo(self.dtype)
        ones = -1 if limits.min else limits.max
        identities = {"min": limits.max, "max": limits.min, "and": ones, "clear": ones}
        return identities.get(self.operation, 0)

    def apply(self, target: np.ndarray[Any, Any], partial: np.ndarray[Any, Any]) -> None:
        """Updates `target` with a `partial` result that started as the `identity`."""
        bits = f"u{self.dtype.itemsize}"
        is_changed = partial.view(bits) != np.array(self.identity, self.dtype).view(bits)
        if self.operation == "store":
            np.copyto(target, partial, where=is_changed)
            return
        with np.errstate(all="ignore"):  # A kernel's sums overflow silently too.
            self.ufunc(target, partial, out=target, where=is_changed)


type Origin = int | str
"""What a pointer is derived from: a parameter's position, or the name of a variable in the IR."""


class BoundsChecks(NamedTuple):
    """What generated code must do to keep a launch's accesses in bounds. It has no size in it."""

    unproved: frozenset[tuple[int, frozenset[Origin | None]]] | None = frozenset()
    """The id of each access to check, with its pointer's origins, None being an unknown one.

    None if the kernel was not analysed, so that nothing is proved.
    """
    overflowing: frozenset[int] = frozenset()
    """The ids of the accesses whose index may overflow. Their proofs assume that it wraps."""
    row_dims: frozenset[tuple[int, int]] = frozenset()
    """The position of each parameter whose `Rows` promise is unproved, with its dimension."""


class CheckSite(NamedTuple):
    """A bounds check in generated code. It reports the byte offset `index * scale + start`."""

    name: str
    position: int | None
    """Of a parameter. None for a variable, which has `nbytes` bytes."""
    nbytes: int
    item_size: int
    line: int
    is_write: bool
    scale: int = 1
    start: int = 0
    row_size: int = 0
    """The size of the access, if a `Rows` promise is checked too."""


class Footprint(Protocol):
    """What a launch touches. Immutable, and safe to share between threads."""

    @property
    def axes(self) -> tuple[Axis, ...]:
        """Every provable way to cut. Cuts along several of them may be combined."""

    @property
    def obstacle(self) -> Diagnostic | None:
        """Set exactly when there are no `axes`."""

    @property
    def merges(self) -> Mapping[int, Merge]:
        """By parameter position. The `axes` hold if these buffers are private and merged.

        Their `AccessSet` is the same for every slab and never `sure`, and they alias no argument.
        """

    @property
    def warnings(self) -> tuple[str, ...]:
        """Likely mistakes that are legal, such as an id beyond the launch's dimensions."""

    @property
    def accesses_per_item(self) -> int:
        """An estimate from above, in which no loop counts for more than 1,024 iterations."""

    @property
    def checks(self) -> BoundsChecks:
        """The accesses that are not proved in bounds."""

    def touch(self, box: Box) -> tuple[AccessSet, ...]:
        """By parameter. `box` is the launch or a part of it cut along `axes`."""


class Extra(NamedTuple):
    """An argument that the rewritten kernel takes after the user's.

    shift:  bytes to add to the pointer passed for parameter `position`; may be negative
    size:   the whole launch's global size along `dim`
    offset: the whole launch's global offset along `dim`
    origin: along `dim`, the pixel of the whole image at which the image passed begins
    extent: the whole image's size along `dim`
    length: the bytes of the whole array or `local` memory
    row_bytes, halo_bytes: the bytes of one row and of the halo, for a `Rows` promise
    status: the buffer to which failed bounds checks report, the one extra that is a pointer
    """

    kind: Literal[
        "shift", "size", "offset", "origin", "extent", "length", "row_bytes", "halo_bytes", "status"
    ]
    position: int = 0
    dim: int = 0


class ArithmeticTarget(NamedTuple):
    """What generated arithmetic depends on in a device and in the build options."""

    is_cpu: bool = True
    has_fma: bool = True
    """In hardware. A software `fma` is many times slower than a product and a sum."""
    has_double: bool = True
    couples_lanes: bool = False
    """A lane of a vector `sin`, `cos` or `tan` depends on the magnitudes of the other lanes."""
    is_relaxed: bool = False
    """An option such as `-cl-fast-relaxed-math` gives up reproducible results."""


class GeneratedKernel(NamedTuple):
    """A kernel that can run any slab of a launch, given that slab's ids as a global offset."""

    text: str
    entry: str
    extras: tuple[Extra, ...]
    """Each is a signed integer as wide as the device's `size_t`."""
    obstacle: Diagnostic | None = None
    """Set if the source cannot be rewritten: `text` is then the user's, for whole launches."""
    sites: tuple[CheckSite, ...] = ()
    """Its bounds checks, in the order of their entries in the `status` extra."""


class LoopSchedule(NamedTuple):
    """What the host must know of a loop nest to choose its tiles."""

    dims: tuple[int, ...]
    """From the innermost loop, which is vectorized, outward."""
    reuse: Literal["none", "transposed", "packed"] = "none"
    """What the iterations of the second loop share: cache lines, or packed panels."""
    row_count: int = 1
    """The iterations of the second loop that run together."""
    is_aligned: bool = False
    """Strips must start at multiples of the lane count from the start of a work-group."""


class Variant(NamedTuple):
    """A faster kernel than the general one, which takes the same arguments."""

    source: GeneratedKernel
    interior: Box
    """The ids for which it is right. A loop nest takes them as an argument, and runs any ids."""
    lanes: int = 1
    """Its work-groups from `x` to `z` do the work of the ids from `x * lanes` to `z * lanes`."""
    schedule: LoopSchedule | None = None
    """Set for a loop nest: it takes a `LoopBounds` last, and each work-item runs a tile."""


type Outcome = Literal["true", "false"] | int
"""What an expression always evaluates to: a truth value, or its operand at that index."""


class AccessStride(NamedTuple):
    """How the address of one load or store moves with the ids."""

    is_write: bool
    size: int
    byte_steps: tuple[int, ...]
    """By dimension, from one id to the next; 0 where the address is not affine in the id."""
    repeat_count: int
    """An upper bound on how often one work-item makes it."""


class Interior(NamedTuple):
    """A part of a launch where border clamps and guards never fire, and what holds there.

    The keys are the ids of nodes. With a local size, `box` is made of whole work-groups.
    """

    box: Box
    outcomes: Mapping[int, Outcome]
    trip_counts: Mapping[int, int]
    """Of the loops that always run the same number of times."""
    atomics: Mapping[int, int]
    """For each commutative integer atomic that always changes one parameter, its position."""
    strides: tuple[AccessStride, ...]
