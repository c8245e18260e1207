"""Turns what a user passes into one checked call. Reads no array's contents."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from yokecl.compiler.results import Parameter, Sampling, Signature
from yokecl.driver import api, host
from yokecl.errors import ArgumentError
from yokecl.runtime import arrays, mappings, types
from yokecl.runtime.bounds import Violation
from yokecl.runtime.markers import Local, Out, Piece, Rows, Sampler, whole_numbers
from yokecl.runtime.resident import Resident
from yokecl.runtime.store import Store

MOST_ITEMS = 1 << 48


class Operand:
    """An array argument as the kernel sees it: contiguous, in C order and native byte order."""

    store: Store | None = None
    source: NDArray[Any] | None = None
    """The user's array, if `array` is a stand-in that has to be filled and copied back."""
    halo: int | None = None
    fresh = False
    mapping: mappings.MappedArray | None = None
    """Set if the user's array lies in a mapped file or in shared memory."""
    read_only_reason = "the array is read-only"
    """Completes the error message for a kernel that writes an array that is not writeable."""

    def __init__(self, position: int, array: NDArray[Any]) -> None:
        self.position, self.array = position, array
        self.shape: tuple[int, ...] = array.shape
        self.nbytes = array.nbytes
        self.address = self.low = host.address_of(array)
        """Of the first element. Only `low` to `high` is in memory if the argument is a `Piece`."""
        self.high = self.low + self.nbytes

    def extent(self) -> tuple[int, int]:
        """The user's memory, as addresses."""
        return (self.low, self.high) if self.source is None else byte_bounds(self.source)


class Call:
    """One launch's sizes and arguments."""

    offset: tuple[int, ...]
    local: tuple[int, ...] | None = None
    part: range | None = None
    aliases: tuple[tuple[int, int], ...] | None = None
    """By operand, its block and its start in that block; None if no two operands overlap."""
    unusual = False
    """Some operand is a stand-in, a `Piece` or a `Resident`."""
    remapped = False
    """Some operand is accessed through another map of its file."""
    violation: Violation | None = None
    """The first failed bounds check that a slab has reported."""
    key: tuple[Any, ...]
    """Equal for calls that one plan serves."""

    def __init__(self, size: tuple[int, ...]) -> None:
        self.size = size
        self.values: list[Any] = []
        """By parameter, what the driver is given; None for arrays."""
        self.operands: list[Operand] = []
        self.blocks = self.operands
        self.started: list[range] = []
        """The slabs that may have changed the user's arrays."""
        self.finished: list[range] = []
        """The slabs whose results are complete in `blocks`."""
        self.pinned = False
        """Whether most of the bytes are in pinned memory."""


class Binder:
    """Binds calls to one kernel's signature."""

    def __init__(self, signature: Signature, pins: bool) -> None:
        """`pins` says whether the team has a device to which pinned memory matters."""
        self._signature, self._pins = signature, pins
        self._steps: list[tuple[int, Parameter, Callable[[Any], bytes] | None, bool]] = [
            (
                position,
                each,
                types.parameter_packer(each) if each.kind == "value" and each.dtype else None,
                position in signature.index_parameters,
            )
            for position, each in enumerate(signature.parameters)
        ]

    @property
    def packers(self) -> list[tuple[Callable[[Any], bytes] | None, bool]]:
        """By parameter: what packs it, if it is a value, and whether it steers the analysis."""
        return [(pack, steering) for _, _, pack, steering in self._steps]

    def error(self, position: int, problem: object) -> ArgumentError:
        """The error for a problem with one argument."""
        parameter = self._signature.parameters[position]
        return ArgumentError(
            f"{self._signature.name}: argument {parameter.name!r} ({parameter.type_name}) {problem}"
        )

    def bind(
        self,
        size: Any,
        args: Sequence[Any],
        local: Any,
        offset: Any,
        part: range | None,
        detached: Collection[int] = (),
    ) -> Call:
        """The call. The arrays at the `detached` positions get stand-ins whatever their form."""
        call = Call(_sizes("global_size", size, 0))
        call.offset = (
            (0,) * len(call.size) if offset is None else _sizes("global_offset", offset, 0)
        )
        if local is not None:
            call.local = _sizes("local_size", local, 1)
        call.part = part
        if len(args) != len(self._steps):
            names = ", ".join(each.name for each in self._signature.parameters)
            hint = "; local_size is a keyword" if len(args) == len(self._steps) + 1 else ""
            raise ArgumentError(
                f"{self._signature.name} takes the global size and {len(self._steps)} arguments"
                f" ({names}), but was given {len(args)}{hint}"
            )
        key: list[Any] = [call.size, call.offset, call.local, part]
        values, operands, mapped_count = call.values, call.operands, 0
        for (position, parameter, pack, steering), argument in zip(self._steps, args, strict=True):
            try:
                if pack is not None:
                    values.append(pack(argument))
                    if steering:
                        key.append(values[-1])
                elif parameter.kind == "buffer" or parameter.kind == "image":
                    operand = _operand(call, position, parameter, argument, position in detached)
                    array = operand.array if operand.source is None else operand.source
                    if array.base is not None:
                        operand.mapping = mappings.find_mapping(array)
                        mapped_count += operand.mapping is not None
                    kept = operand.store is not None and operand.store.keeps
                    promises = (operand.halo, operand.fresh, array.flags.writeable, kept)
                    key.append((operand.shape, operand.array.dtype, promises))
                    values.append(None)
                    operands.append(operand)
                else:
                    values.append(_opaque(parameter, argument))
                    key.append(argument)
            except types.Mismatch as problem:
                raise self.error(position, problem) from None
        if mapped_count > 1 and (views := self._unify_maps(operands)):
            args = [
                _replace_array(argument, views[position]) if position in views else argument
                for position, argument in enumerate(args)
            ]
            call = self.bind(size, args, local, offset, part, detached)
            for operand, original in zip(call.operands, operands, strict=True):
                operand.store = original.store  # A stream's frame may lie in a mapped file.
            call.remapped = call.unusual = True
            return call
        if mapped_count > 1 and not (private := _find_private_aliases(operands)).issubset(detached):
            return self.bind(size, args, local, offset, part, private.union(detached))
        if _any_overlap(operands):
            images = {
                each.position for each in operands if self._steps[each.position][1].kind == "image"
            }
            if not images.issubset(detached):  # An image cannot share a memory object.
                return self.bind(size, args, local, offset, part, images.union(detached))
            self._join_overlapping(call)
            key.append(call.aliases)
        if self._pins:
            sizes = (each.nbytes * (1 if host.pinned_for(each.array) else -1) for each in operands)
            call.pinned = sum(sizes) > 0
            key.append(call.pinned)
        call.key = tuple(key)
        return call

    def _unify_maps(self, operands: list[Operand]) -> dict[int, NDArray[Any]]:
        """By position, views in one map for arrays that overlap through several shared maps."""
        shared = {
            operand.position: operand.mapping
            for operand in operands
            if operand.mapping and operand.mapping.file.shared
        }
        views: dict[int, NDArray[Any]] = {}
        for group in mappings.group_overlapping(shared):
            members = list(group.values())
            map_count = len({mapped.address for mapped in members})
            if map_count > 1 and any(mapped.array.flags.writeable for mapped in members):
                try:
                    views.update(zip(group, mappings.move_to_one_map(members), strict=True))
                except OSError as error:
                    raise self.error(
                        min(group),
                        "overlaps another argument through a second map of its file, which cannot"
                        f" be mapped again ({error}); pass views of one map",
                    ) from None
        return views

    def _join_overlapping(self, call: Call) -> None:
        groups: list[list[Operand]] = []
        for operand in sorted(call.operands, key=lambda each: (not each.nbytes, each.low)):
            if groups and operand.high > operand.low < max(each.high for each in groups[-1]):
                groups[-1].append(operand)
            else:
                groups.append([operand])
        groups.sort(key=lambda group: min(each.position for each in group))
        call.blocks = [self._block(group) for group in groups]
        block_of = {each.position: at for at, group in enumerate(groups) for each in group}
        call.aliases = tuple(
            (at := block_of[each.position], each.address - call.blocks[at].address)
            for each in call.operands
        )

    def _block(self, group: list[Operand]) -> Operand:
        """One operand that spans the group, and starts so that every member can be aligned."""
        if len(group) == 1:
            return group[0]
        alignment = {each: self._steps[each.position][1].alignment for each in group}
        strictest = max(group, key=alignment.__getitem__)
        block = Operand(strictest.position, strictest.array)
        block.address = min(each.address for each in group)
        block.address -= (block.address - strictest.address) % alignment[strictest]
        block.nbytes = max(each.address + each.nbytes for each in group) - block.address
        block.low, block.high = group[0].low, max(each.high for each in group)
        block.store = strictest.store
        block.mapping = strictest.mapping if strictest.source is None else None
        for each in group:
            if (each.address - block.address) % alignment[each]:
                other = self._signature.parameters[strictest.position].name
                raise self.error(
                    each.position,
                    f"overlaps {other!r} at a distance that leaves one of them misaligned;"
                    " pass a copy of one",
                )
        return block


def _find_private_aliases(operands: list[Operand]) -> set[int]:
    """Positions of copy-on-write maps that would see writes to a shared map during the launch."""
    return {
        reader.position
        for reader, writer in itertools.permutations(operands, 2)
        if reader.mapping
        and not reader.mapping.file.shared
        and writer.mapping
        and writer.mapping.file.shared
        and writer.mapping.array.flags.writeable
        and reader.mapping.overlaps(writer.mapping)
    }


def _replace_array(argument: Any, array: NDArray[Any]) -> Any:
    """`array` inside the same wrappers as `argument`'s array."""
    if isinstance(argument, Out | Rows):
        return dataclasses.replace(argument, array=_replace_array(argument.array, array))
    if isinstance(argument, Piece):
        return dataclasses.replace(argument, rows=array)
    return array


def _sizes(what: str, value: Any, least: int) -> tuple[int, ...]:
    if type(value) is int:
        value = (value,)
    if type(value) is tuple:
        for each in value:
            if type(each) is not int or each < least:
                break
        else:
            return value
    return whole_numbers(what, value, least)


def check_sizes(name: str, call: Call, address_bits: int) -> None:
    """Refuse sizes that no launch can have."""
    if not 1 <= len(call.size) <= 3:
        raise ArgumentError(f"{name}: global_size needs 1 to 3 numbers, not {call.size}")
    for what, sizes in (("local_size", call.local), ("global_offset", call.offset)):
        if sizes is not None and len(sizes) != len(call.size):
            raise ArgumentError(
                f"{name}: {what} {sizes} and global_size {call.size} differ in dimensions"
            )
    if math.prod(call.size) > MOST_ITEMS:
        raise ArgumentError(f"{name}: global_size {call.size} is past the limit of 2^48 work-items")
    bits = min(address_bits, 63)
    if any(size + start >= 1 << bits for size, start in zip(call.size, call.offset, strict=True)):
        raise ArgumentError(
            f"{name}: global_size {call.size} at global_offset {call.offset} has ids past 2^{bits}"
        )


def _opaque(parameter: Parameter, argument: Any) -> Any:
    if parameter.kind == "local":
        if not isinstance(argument, Local):
            raise types.Mismatch(f"needs yk.Local(nbytes), not {types.describe(argument)}")
        return api.LocalMemory(argument.nbytes)
    if parameter.kind != "sampler":
        raise types.Mismatch("has a type that cannot be passed from the host")
    if not isinstance(argument, Sampler):
        raise types.Mismatch(f"needs yk.Sampler(...), not {types.describe(argument)}")
    fields: Any = (bool(argument.normalized), argument.addressing, argument.filter)
    return Sampling(*fields)


def _operand(
    call: Call, position: int, parameter: Parameter, argument: Any, apart: bool
) -> Operand:
    if type(argument) is np.ndarray:
        dims = parameter.image_dims
        padded = dims and argument.shape[dims:] == (3,)
        if (
            argument.flags.c_contiguous
            and arrays.is_native(argument.dtype)
            and not (apart or padded)
        ):
            return Operand(position, argument)
        call.unusual = True
        overlapping = argument.flags.writeable and arrays.has_self_overlap(argument)
        source = arrays.make_read_only(argument) if overlapping else argument
        operand = _stand_in(call, position, source, bool(padded), apart or bool(dims))
        if overlapping:
            operand.read_only_reason = arrays.SELF_OVERLAP
        return operand
    if isinstance(argument, Out | Rows):
        operand = _operand(call, position, parameter, argument.array, apart)
        if isinstance(argument, Out):
            operand.fresh = True
        else:
            operand.halo = argument.halo
        return operand
    if isinstance(argument, Resident):
        call.unusual = True
        store = argument.store
        operand = _operand(call, position, parameter, store.array, apart)
        operand.store = store
        return operand
    if isinstance(argument, Piece):
        call.unusual = True
        operand = _operand(call, position, parameter, argument.rows, apart)
        row = operand.array.itemsize * math.prod(operand.shape[1:])
        operand.shape = (argument.shape[0], *operand.shape[1:])
        operand.address -= argument.start * row
        operand.nbytes = argument.shape[0] * row
        return operand
    if argument is None and parameter.kind == "buffer":
        # An empty array is passed as a null pointer, and any certain access to it is refused.
        dtype = np.uint8 if parameter.dtype is None else parameter.dtype.base
        return Operand(position, np.empty(0, dtype))
    array, copied = arrays.view_argument(argument)
    operand = _operand(
        call, position, parameter, arrays.make_read_only(array) if copied else array, apart
    )
    if copied:
        operand.read_only_reason = arrays.COPIED_EXPORT
    return operand


def _stand_in(call: Call, position: int, source: NDArray[Any], padded: bool, own: bool) -> Operand:
    if source.dtype.hasobject:
        raise types.Mismatch("cannot take an array of Python objects")
    interface = source.__array_interface__
    twins = (
        each.array
        for each in call.operands
        if each.source is not None and not own and each.source.__array_interface__ == interface
    )
    array = next(twins, None)  # One view passed twice stays one array.
    if array is None:
        shape = (*source.shape[:-1], 4) if padded else source.shape
        nbytes = math.prod(shape) * source.itemsize
        allocation = host.Allocation(host.pageable(nbytes), nbytes, None)
        array = allocation.array(shape, source.dtype.newbyteorder("="))
    operand = Operand(position, array)
    operand.source = source
    return operand


def _any_overlap(operands: list[Operand]) -> bool:
    seen: list[Operand] = []
    for one in operands:
        for other in seen:
            if one.low < other.high and other.low < one.high:
                return True
        seen.append(one)
    return False
