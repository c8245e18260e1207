"""Loads and stores of sixteen work-items: as whole vectors where their elements lie close."""

import functools
from collections.abc import Callable, Sequence

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Node, UnsupportedError
from yokecl.compiler.ir.types import INT, LONG, VOID, Type, make_pointer, make_vector
from yokecl.compiler.transforms.vectorize import values
from yokecl.compiler.transforms.vectorize.values import (
    ADDRESS,
    LANES,
    MASK,
    Gather,
    Parts,
    Slot,
    Value,
    widen_type,
)
from yokecl.compiler.transforms.vectorize.writer import Writer

_MAX_STEP = 4
"""Elements from lane to lane, up to which whole vectors are loaded and then shuffled."""
_STREAMED_BYTES = 16
"""In a non-temporal store. It must be aligned, as NumPy's arrays are to this."""


class Memory:
    """Writes only what active lanes write, and reads only between what they read."""

    def __init__(self, writer: Writer, max_array_bytes: int, streaming: Node | None) -> None:
        """`streaming` is the condition under which stores may bypass the cache."""
        self._writer, self._max_array_bytes, self._streaming = writer, max_array_bytes, streaming
        self.misalignment: Node | None = None
        """By how many lanes the first streamed store lies past an aligned address."""

    def advance_pointer(self, address: Value, symbol: str, index: Value, size: int) -> Value:
        """A pointer to elements of `size` bytes, plus or minus an index."""
        # Lanes whose indices wrapped would lie a multiple of 2^32 elements from where the stride
        # puts them. No array is that long, so among active lanes the stride is exact.
        may_wrap = 2 * self._max_array_bytes > (size & -size) << 32
        if index.stride and may_wrap:
            raise UnsupportedError("an array so long that a 32-bit index could wrap inside it")
        base, address, gather = address.base, address._replace(base=None), None
        if address.is_uniform and not index.is_uniform and not may_wrap:
            if index.type.size < INT.size:  # Otherwise consecutive lanes could wrap.
                index = values.convert_value(index, INT)
            address, index = self._writer.hold_value(address), self._writer.hold_value(index)
            gather = Gather(address.scalar, index.vector, size if symbol == "+" else -size)
        wide_index = values.convert_value(index, LONG)
        offset = values.apply_binary("*", wide_index, values.make_constant(LONG, size))
        moved = values.apply_binary(symbol, address, values.convert_value(offset, ADDRESS))
        return moved._replace(base=base, gather=gather)

    def load_slots(self, address: Value, space: str, slots: Sequence[Slot]) -> Parts:
        writer, address = self._writer, self._writer.hold_value(address)
        if address.is_uniform:
            elements = [_make_element(address.scalar, space, slot) for slot in slots]
            return [values.make_uniform(writer.evaluate_once(element)) for element in elements]
        results = [writer.declare_variable("loaded", widen_type(_check_type(t))) for _, t in slots]

        def load_lanes(is_rare: bool) -> None:
            for slot, result in zip(slots, results, strict=True):
                self.gather_lanes(
                    result,
                    lambda lane, slot=slot: _make_element(
                        values.get_lane(address, lane), space, slot
                    ),  # type: ignore[misc]
                    is_rare=is_rare,
                )

        self._access(
            address,
            lambda dense: 0 < abs(_get_step(dense, slots)) <= _MAX_STEP,
            lambda dense: self._load_dense(dense, space, slots, results),
            load_lanes,
        )
        return list(map(values.make_varying, results))

    def gather_lanes(
        self, result: Node, make_element: Callable[[int | Node], Node], *, is_rare: bool = False
    ) -> None:
        """Assign `make_element(lane)` to each active lane of the vector variable `result`."""
        writer = self._writer
        if not writer.masks:
            elements = builder.make_vector_literal(list(map(make_element, range(LANES))))
            writer.emit(builder.make_assignment(result, elements))
            return
        writer.emit(builder.make_assignment(result, 0))
        writer.emit_for_active_lanes(
            lambda lane: builder.make_assignment(
                values.get_lane(values.make_varying(result), lane), make_element(lane)
            ),
            unroll=not is_rare,
        )

    def store_slots(self, address: Value, space: str, slots: Sequence[Slot], parts: Parts) -> None:
        writer, address = self._writer, self._writer.hold_value(address)

        def store_lane(lane: int | Node) -> Node:
            start = values.get_lane(address, lane)
            stores = (
                builder.make_assignment(
                    _make_element(start, space, slot), values.get_lane(part, lane)
                )
                for slot, part in zip(slots, parts, strict=True)
            )
            return builder.make_block(*stores)

        if address.is_uniform and not writer.masks:
            writer.emit(store_lane(LANES - 1))
            return
        (first, type_), count = slots[0], len(slots)
        adjacent = [(first + index * type_.size, type_) for index in range(count)]
        self._access(
            address,
            lambda dense: _get_step(dense, slots) == count and list(slots) == adjacent,
            lambda dense: self._store_dense(dense, space, slots, parts),
            lambda is_rare: writer.emit_for_active_lanes(store_lane, unroll=not is_rare),
        )

    def _access(
        self,
        address: Value,
        is_dense: Callable[[Value], bool],
        emit_vectors: Callable[[Value], None],
        emit_lanes: Callable[[bool], None],
    ) -> None:
        """Use whole vectors where all lanes are active and their elements lie close.

        An index without a stride, such as a wrapped or clamped id, often has consecutive lanes all
        the same, so that is tested at run time.
        """
        writer, gather = self._writer, address.gather
        conditions = writer.masks[-1:]
        if gather is not None and address.stride is None:
            address = address._replace(first=values.get_lane(address, 0), stride=gather.scale)
        else:
            gather = None
        if not is_dense(address):
            emit_lanes(False)
            return
        if gather is not None:
            ramp = values.make_ramp(builder.make_swizzle(gather.indices, 0)).vector
            is_consecutive = builder.make_cast(
                builder.make_binary("==", gather.indices, ramp), MASK
            )
            conditions.append(is_consecutive)
        if not conditions:
            emit_vectors(address)
            return
        mask = functools.reduce(functools.partial(builder.make_binary, "&"), conditions)
        condition = writer.test_mask(mask, all_lanes=True)
        if gather is not None:  # Two lanes rule out most true gathers at almost no cost.
            first, last = (builder.make_swizzle(gather.indices, n) for n in (0, LANES - 1))
            spans_lanes = builder.make_binary(
                "==", builder.make_binary("+", first, LANES - 1), last
            )
            condition = builder.make_binary("&&", spans_lanes, condition)
        with writer.open_if(condition):
            emit_vectors(address)
        with writer.open_else():
            emit_lanes(gather is None)

    def _load_dense(
        self, address: Value, space: str, slots: Sequence[Slot], results: list[Node]
    ) -> None:
        """Load the vectors that cover the lanes' elements, and shuffle those out."""
        type_, step = slots[0][1], _get_step(address, slots)
        indices = [[offset // type_.size + step * n for n in range(LANES)] for offset, _ in slots]
        lowest, highest = min(map(min, indices)), max(map(max, indices))
        vectors = {}
        for start in range(lowest, highest + 1, LANES):
            start = min(start, highest + 1 - LANES)
            element = _make_element(address.scalar, space, (start * type_.size, widen_type(type_)))
            vectors[start] = self._writer.evaluate_once(element)
        for result, elements in zip(results, indices, strict=True):
            starts = [next(start for start in vectors if n < start + LANES) for n in elements]
            picks = [(vectors[s], n - s) for s, n in zip(starts, elements, strict=True)]
            self._writer.emit(builder.make_assignment(result, _shuffle_lanes(picks)))

    def _store_dense(self, address: Value, space: str, slots: Sequence[Slot], parts: Parts) -> None:
        """Interleave the parts, and store whole vectors."""
        writer, (first, type_) = self._writer, slots[0]
        sources = [writer.evaluate_once(part.vector) for part in parts]
        picks = [(source, lane) for lane in range(LANES) for source in sources]
        stores, streamed = [], []
        for start in range(0, len(picks), LANES):
            vector = writer.evaluate_once(_shuffle_lanes(picks[start : start + LANES]))
            offset = first + start * type_.size
            element = _make_element(address.scalar, space, (offset, vector.type))
            stores.append(builder.make_assignment(element, vector))
            streamed += _make_streamed_stores(element.args[0], vector)
        if self._streaming is None or writer.masks or space != "global":
            writer.emit(*stores)
            return
        remainder = builder.make_binary("%", _add_bytes(address.scalar, first), _STREAMED_BYTES)
        lane_bytes = len(slots) * type_.size
        if self.misalignment is None and _STREAMED_BYTES % lane_bytes == 0:
            self.misalignment = writer.declare_variable("misalignment", ADDRESS)
            lane_count = builder.make_binary("/", remainder, lane_bytes)
            writer.emit(builder.make_assignment(self.misalignment, lane_count))
        condition = builder.make_binary("&&", self._streaming, builder.make_unary("!", remainder))
        writer.emit(
            builder.make_if(condition, builder.make_block(*streamed), builder.make_block(*stores))
        )


def _check_type(type_: Type) -> Type:
    """Refuse the types that are held in another form than memory has."""
    if type_.kind in ("bool", "pointer"):
        raise UnsupportedError("a `bool` or a pointer in memory")
    return type_ if type_.kind == "vector" else values.get_held_type(type_)


def _add_bytes(address: Node, byte_count: int) -> Node:
    if not byte_count:
        return address
    return builder.make_binary("+" if byte_count > 0 else "-", address, abs(byte_count))


def _make_element(address: Node, space: str, slot: Slot) -> Node:
    offset, type_ = slot
    pointer_type = make_pointer(_check_type(type_), space, ADDRESS.size)
    pointer = builder.make_cast(_add_bytes(address, offset), pointer_type)
    return builder.make_deref(pointer, "unaligned")


def _shuffle_lanes(picks: Sequence[tuple[Node, int]]) -> Node:
    """The vector of the given lanes of the given vectors."""
    source = picks[0][0]
    if list(picks) == [(source, lane) for lane in range(LANES)]:
        return source
    return builder.make_vector_literal([builder.make_swizzle(*pick) for pick in picks])


def _get_step(address: Value, slots: Sequence[Slot]) -> int:
    """Elements from lane to lane; 0 unless the slots are all elements of one array."""
    type_, stride = slots[0][1], address.stride or 0
    is_array = all(other == type_ and offset % type_.size == 0 for offset, other in slots)
    return stride // type_.size if is_array and stride % type_.size == 0 else 0


def _make_streamed_stores(pointer: Node, vector: Node) -> list[Node]:
    """Stores that do not first read the cache line that they fill: a third less traffic.

    x86 orders them before a locked instruction, such as the one with which a runtime's thread
    reports its work-groups done.
    """
    count = _STREAMED_BYTES // vector.type.inner.size
    start = builder.cast_pointer(pointer, make_vector(vector.type.inner, count))
    return [
        builder.make_builtin(
            "__builtin_nontemporal_store",
            VOID,
            builder.make_swizzle(vector, *range(index * count, (index + 1) * count)),
            builder.make_binary("+", start, index),
        )
        for index in range(LANES // count)
    ]
