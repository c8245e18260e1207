"""The test that an access is in bounds, and the statements that record a failure."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Module, Node
from yokecl.compiler.ir.types import CHAR, INT, make_integer
from yokecl.compiler.results import CheckSite, Extra, Origin
from yokecl.compiler.transforms.extras import make_extra
from yokecl.compiler.transforms.guard.accesses import Span
from yokecl.compiler.transforms.guard.origins import Origins
from yokecl.compiler.transforms.work_items import make_query


class Check(NamedTuple):
    """`report` must run if `condition` is false."""

    condition: Node
    report: Node


class CheckBuilder:
    """Site `k` reports with two plain stores: 1 to `status[2k]`, and its index after that."""

    def __init__(
        self,
        module: Module,
        origins: Origins,
        row_dims: Mapping[int, int],
        get_line: Callable[[Node], int],
    ) -> None:
        """`row_dims` has the dimension of the `Rows` promises to check, by parameter position."""
        self._module, self._origins, self._size_type = module, origins, module.size_type
        self._row_dims, self._get_line = row_dims, get_line
        self.sites: list[CheckSite] = []

    def check_index(self, node: Node, span: Span, origin: Origin) -> Check:
        """For a span whose pointer is the start of `origin`. It compares in the index's type."""
        padding = span.stride - span.start - span.size
        length = builder.make_binary("+", self._origins.make_length(origin), padding)
        condition = self._test_index(span.subscript, builder.make_binary("/", length, span.stride))
        site = self._describe_site(node, span, origin)._replace(scale=span.stride, start=span.start)
        return Check(condition, self._make_report(site, span.subscript))

    def check_lane(self, lane: Node, index: Node, *, is_write: bool) -> Check:
        """For `vector[index]`."""
        vector = lane.args[0]
        name = vector.name.partition(" ")[0] if vector.op == "variable" else vector.type.spelling
        site = CheckSite(name, None, vector.type.count, 1, self._get_line(lane), is_write)
        count = builder.make_number(self._size_type, vector.type.count)
        return Check(self._test_index(index, count), self._make_report(site, index))

    def check_address(
        self, node: Node, span: Span, origins: Sequence[Origin], extent: Node | None = None
    ) -> Check:
        """For a span that must lie in one of `origins`. `extent` replaces the span's size."""
        conditions, reports = [], []
        for origin in origins:
            offset = self._make_offset(span, origin, is_only=len(origins) == 1)
            length = self._origins.make_length(origin)
            if extent is not None:
                room = self._subtract_saturating(length, offset)
                conditions.append(builder.make_binary("<=", extent, room))
            else:
                conditions.append(self._test_offset(offset, span.size, length))
            site = self._describe_site(node, span, origin)
            if extent is None and isinstance(origin, int) and origin in self._row_dims:
                in_rows = self._test_rows(offset, span.size, origin)
                conditions[-1] = builder.make_binary("&", conditions[-1], in_rows)
                site = site._replace(row_size=span.size)
            reports.append(self._make_report(site, offset))
        condition = functools.reduce(functools.partial(builder.make_binary, "|"), conditions)
        return Check(condition, builder.make_block(*reports))

    def _test_index(self, index: Node, count: Node) -> Node:
        unsigned = make_integer(max(index.type.size, INT.size), signed=False)
        is_signed = index.type.signed or index.type.size < INT.size
        if is_signed and unsigned.size <= count.type.size:  # Negative indices are above this.
            limit = builder.make_number(count.type, 1 << 8 * unsigned.size - 1)
            count = builder.make_builtin("min", count.type, count, limit)
        condition = builder.make_binary(
            "<", builder.make_cast(index, unsigned), builder.make_cast(count, unsigned)
        )
        if is_signed or unsigned.size >= count.type.size:
            return condition
        is_longer = builder.make_binary(">", count, unsigned.limits[1])
        return builder.make_binary("|", condition, is_longer)

    def _make_offset(self, span: Span, origin: Origin, *, is_only: bool) -> Node:
        """The span's distance in bytes from the start of `origin`, as a `size_t`."""
        pointer = builder.cast_pointer(span.pointer, CHAR)
        base = builder.make_cast(self._origins.make_base(origin), pointer.type)
        if is_only:
            signed = make_integer(self._size_type.size, signed=True)
            distance = self._cast_size(Node("binary", signed, (pointer, base), "-"))
        else:
            distance = builder.make_binary("-", self._cast_size(pointer), self._cast_size(base))
        distance = builder.make_binary("+", distance, span.start) if span.start else distance
        scaled = builder.make_binary("*", self._cast_size(span.subscript), span.stride)
        return builder.make_binary("+", distance, scaled)

    def _test_offset(self, offset: Node, size: int, length: Node) -> Node:
        limit = self._subtract_saturating(length, builder.make_number(self._size_type, size - 1))
        return builder.make_binary("<", offset, limit)

    def _test_rows(self, offset: Node, size: int, position: int) -> Node:
        row_bytes, halo_bytes = (
            self._cast_size(make_extra(self._module, extra))
            for extra in (Extra("row_bytes", position), Extra("halo_bytes", position))
        )
        row = make_query(self._module, "get_global_id", self._row_dims[position])
        start = builder.make_binary("-", builder.make_binary("*", row, row_bytes), halo_bytes)
        length = builder.make_binary("+", builder.make_binary("*", halo_bytes, 2), row_bytes)
        return self._test_offset(builder.make_binary("-", offset, start), size, length)

    def _subtract_saturating(self, left: Node, right: Node) -> Node:
        return builder.make_builtin("sub_sat", self._size_type, left, right)

    def _cast_size(self, value: Node) -> Node:
        return builder.make_cast(value, self._size_type)

    def _describe_site(self, node: Node, span: Span, origin: Origin) -> CheckSite:
        return CheckSite(
            self._origins.get_name(origin),
            origin if isinstance(origin, int) else None,
            self._origins.get_constant_length(origin) or 0,
            self._origins.get_item_size(origin),
            self._get_line(node),
            span.is_write,
        )

    def _make_report(self, site: CheckSite, index: Node) -> Node:
        status = make_extra(self._module, Extra("status"))
        flag, value = (
            builder.make_deref(builder.make_binary("+", status, 2 * len(self.sites) + word))
            for word in range(2)
        )
        self.sites.append(site)
        return builder.make_block(
            builder.make_assignment(flag, 1),
            builder.make_assignment(value, builder.make_cast(index, value.type)),
        )
