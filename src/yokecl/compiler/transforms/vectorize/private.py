"""The private variables of sixteen work-items.

A variable is held in registers while every access to it has a constant offset. Otherwise it is an
array: of scalars while all lanes store the same values, and else of vectors.
"""

from collections.abc import Callable, Hashable, Sequence

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import FULL_UNROLL, Node, UnsupportedError
from yokecl.compiler.ir.types import UINT, make_array, make_integer
from yokecl.compiler.transforms.vectorize import values
from yokecl.compiler.transforms.vectorize.repack import repack_parts, slots_overlap
from yokecl.compiler.transforms.vectorize.values import (
    ADDRESS,
    LANES,
    MAX_SCALARS,
    Parts,
    Slot,
    Value,
)
from yokecl.compiler.transforms.vectorize.writer import Register, Writer

_MAX_ARRAY_BYTES = 4096
_MAX_TOTAL_BYTES = 16 << 10
"""Of one work-item, in all calls. A thread's stack holds this for each lane of each jammed row."""
_MAX_SCANNED_LENGTH = 16


class PrivateVariable:
    """Offsets count bytes of one work-item's variable."""

    def __init__(self, writer: Writer, key: Hashable, declaration: Node) -> None:
        self._writer, self._type = writer, declaration.type
        self._key, self._mask_depth = key, len(writer.masks)
        self.address = values.make_constant(ADDRESS, 0)._replace(base=key)
        self._registers: list[Register] = []
        self._array: Node | None = None
        if self._type.size > _MAX_ARRAY_BYTES:
            raise UnsupportedError(f"a private variable of more than {_MAX_ARRAY_BYTES} bytes")
        slots = list(values.iterate_slots(self._type))
        if key not in writer.assumptions.in_memory and len(slots) <= MAX_SCALARS:
            self._registers = writer.declare_registers(key, declaration.name, self._type)
            return
        self._element = values.get_held_type(slots[0][1])
        if any(t.size != self._element.size or t.kind == "pointer" for _, t in slots):
            raise UnsupportedError("an indexed private variable with members of different sizes")
        self._is_varying = key in writer.assumptions.varying_memory
        element = values.widen_type(self._element) if self._is_varying else self._element
        array_type = make_array(element, self._type.size // self._element.size)
        self._array = builder.make_variable(declaration.name, array_type)
        writer.declarations.append(builder.make_declaration(self._array))
        writer.array_bytes += array_type.size
        if writer.array_bytes > _MAX_TOTAL_BYTES * values.LANES:
            raise UnsupportedError(f"private arrays of more than {_MAX_TOTAL_BYTES} bytes in all")

    def load_slots(self, offset: Value, slots: Sequence[Slot]) -> Parts:
        if self._array is None:
            slots = self._offset_slots(offset, slots)
            registers, own_slots = self._select_registers(slots)
            return repack_parts(self._writer.read_registers(registers), own_slots, slots)
        elements = map(self._load_element, self._get_indices(offset, slots))
        types = (values.get_held_type(scalar) for _, scalar in slots)
        return list(map(values.reinterpret_value, elements, types))

    def store_slots(self, offset: Value, slots: Sequence[Slot], parts: Parts) -> None:
        if self._array is None:
            slots = self._offset_slots(offset, slots)
            registers, own_slots = self._select_registers(slots)

            def read_register(index: int) -> Value:
                return self._writer.read_registers([registers[index]])[0]

            self._writer.write_registers(
                registers, repack_parts(parts, slots, own_slots, read_register)
            )
            return
        for index, part in zip(self._get_indices(offset, slots), parts, strict=True):
            self._store_element(index, values.reinterpret_value(part, self._element))

    def _offset_slots(self, offset: Value, slots: Sequence[Slot]) -> list[Slot]:
        start = offset.constant
        if start is None or any(start + position >= self._type.size for position, _ in slots):
            # The attempt is stale, so any registers will do.
            self._writer.weaken(self._writer.assumptions.in_memory, self._key)
            start = 0
        return [(start + position, scalar) for position, scalar in slots]

    def _select_registers(self, slots: Sequence[Slot]) -> tuple[list[Register], list[Slot]]:
        """The registers that share a byte with `slots`, and their own slots."""
        pairs = zip(self._registers, values.get_slots(self._type), strict=True)
        selected = [pair for pair in pairs if any(slots_overlap(pair[1], slot) for slot in slots)]
        return [register for register, _ in selected], [slot for _, slot in selected]

    def _get_indices(self, offset: Value, slots: Sequence[Slot]) -> Parts:
        """Each is inside the array in every lane, so an access needs no active lane."""
        size = self._element.size
        if any(scalar.size != size or position % size for position, scalar in slots):
            raise UnsupportedError("a private array that is read as a type with other lanes")
        narrow = values.convert_value(offset._replace(base=None), UINT)
        first = self._writer.hold_value(
            values.apply_binary("/", narrow, values.make_constant(UINT, size))
        )
        last = values.make_constant(UINT, self._type.size // size - 1)
        steps = (values.make_constant(UINT, position // size) for position, _ in slots)
        indices = (values.apply_binary("+", first, step) for step in steps)
        return [self._writer.hold_value(_limit_index(index, last)) for index in indices]

    def _make_element(self, index: Node) -> Node:
        assert self._array is not None
        start = builder.make_decay(self._array, "private", ADDRESS.size)
        return builder.make_deref(builder.make_binary("+", start, index))

    def _make_lane(self, index: Value, lane: int) -> Node:
        element = self._make_element(values.get_lane(index, lane))
        if not self._is_varying:
            return element
        scalars = builder.cast_pointer(element.args[0], self._element)
        return builder.make_deref(builder.make_binary("+", scalars, lane), "unaligned")

    @property
    def _is_scanned(self) -> bool:
        """Whether a varying index is compared with every position, instead of lane by lane."""
        return self._is_varying and self._type.size <= _MAX_SCANNED_LENGTH * self._element.size

    def _scan_elements(self, index: Value, make_statement: Callable[[Node, Node], Node]) -> None:
        """Emit `make_statement(element, mask of the lanes whose index selects it)` for each."""
        position = builder.make_variable("position", UINT)
        mask = values.make_mask(values.apply_binary("==", index, values.make_uniform(position)))
        start, stop = (
            builder.make_number(UINT, n) for n in (0, self._type.size // self._element.size)
        )
        body = make_statement(self._make_element(position), mask)
        self._writer.emit(
            builder.make_counted_loop(position, start, stop, body, unroll=FULL_UNROLL)
        )

    def _load_element(self, index: Value) -> Value:
        writer = self._writer
        if index.is_uniform:
            loaded = writer.evaluate_once(self._make_element(index.scalar))
            return values.make_varying(loaded) if self._is_varying else values.make_uniform(loaded)
        if not self._is_scanned:
            lanes = values.join_lanes([self._make_lane(index, lane) for lane in range(LANES)])
            return writer.hold_value(lanes)
        result = writer.evaluate_once(builder.make_number(values.widen_type(self._element), 0))
        self._scan_elements(
            index,
            lambda element, mask: builder.make_assignment(
                result, values.blend_lanes(mask, values.make_varying(element), result).vector
            ),
        )
        return values.make_varying(result)

    def _store_element(self, index: Value, value: Value) -> None:
        writer = self._writer
        is_masked = len(writer.masks) > self._mask_depth
        if not self._is_varying:
            if is_masked or not (index.is_uniform and value.is_uniform):
                writer.weaken(writer.assumptions.varying_memory, self._key)
            else:
                writer.emit(builder.make_assignment(self._make_element(index.scalar), value.scalar))
        elif self._is_scanned and not index.is_uniform:
            if is_masked:  # No position equals the index of an inactive lane.
                index = values.blend_lanes(
                    writer.masks[-1], index, values.make_constant(UINT, -1).vector
                )
            index, value = writer.hold_value(index), writer.hold_value(value)
            self._scan_elements(index, lambda element, mask: _assign_lanes(element, value, mask))
        else:
            if is_masked:
                old = self._load_element(index)
                value = values.blend_lanes(writer.masks[-1], value, old.vector)
            if index.is_uniform:
                writer.emit(builder.make_assignment(self._make_element(index.scalar), value.vector))
                return
            value = writer.hold_value(value)
            for lane in range(LANES):
                target = self._make_lane(index, lane)
                writer.emit(builder.make_assignment(target, values.get_lane(value, lane)))


def _limit_index(index: Value, last: Value) -> Value:
    """`min(index, last)`, in a form that every driver folds for a constant."""
    is_inside = values.apply_binary("<", index, last)
    if index.is_uniform:
        return values.make_uniform(builder.make_choice(is_inside.scalar, index.scalar, last.scalar))
    return values.blend_lanes(values.make_mask(is_inside), index, last.vector)


def _assign_lanes(target: Node, value: Value, mask: Node) -> Node:
    """`target = mask ? value : target`, as bit operations.

    Intel's runtime would turn the selection into a masked store, which is slow on AMD's CPUs.
    """
    bits = values.widen_type(make_integer(value.type.size, signed=True))
    old, new = (builder.make_reinterpret(vector, bits) for vector in (target, value.vector))
    change = builder.make_binary(
        "&", builder.make_binary("^", old, new), builder.make_cast(mask, bits)
    )
    blended = builder.make_reinterpret(builder.make_binary("^", old, change), target.type)
    return builder.make_assignment(target, blended)
