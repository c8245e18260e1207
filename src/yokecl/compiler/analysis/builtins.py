"""OpenCL's built-in functions: their values, and the memory that they touch."""

import re
from collections.abc import Callable
from typing import Any

from yokecl.compiler.analysis import images, integers, operators, reals, values
from yokecl.compiler.analysis.affine import (
    AffineExpr,
    conjoin,
    constrain_range,
    disjoin,
    make_constant,
    make_unknown,
)
from yokecl.compiler.analysis.state import AbstractState, resolve_pointer
from yokecl.compiler.analysis.values import Pointer, Value
from yokecl.compiler.ir.dtypes import get_dtype
from yokecl.compiler.ir.nodes import Node, UnprovableError
from yokecl.compiler.ir.types import Type
from yokecl.compiler.results import Merge

type _Handler = Callable[[AbstractState, Node, list[Value]], Value]

_MERGES = {"add": "add", "sub": "add", "inc": "add", "dec": "add"} | {
    name: name for name in ("min", "max", "and", "or", "xor")
}
_ROUNDINGS: dict[str, reals.Rounding] = {
    "trunc": "rtz",
    "floor": "rtn",
    "ceil": "rtp",
    "rint": "rte",
    "round": "rte",
}
ATOMIC = re.compile(r"atom(?:ic)?_(?:fetch_)?(\w+?)(?:_explicit)?")
VECTOR_ACCESS = re.compile(r"v(load|store)(a?)(?:_half)?(\d*)(?:_rt.)?")
SECOND_RESULT = re.compile("sincos|fract|modf|frexp|lgamma_r|remquo")


def call_builtin(machine: AbstractState, node: Node, arguments: list[Value], unused: bool) -> Value:
    """The value of a call. Nothing reads it if it is `unused`."""
    takes_memory = any(arg.type.kind in ("pointer", "image") for arg in node.args)
    if takes_memory and (match := ATOMIC.fullmatch(node.name)):
        return _call_atomic(machine, node, arguments, _MERGES.get(match[1]) if unused else None)
    if match := _PATTERN.fullmatch(node.name):
        assert match.lastindex is not None
        return _HANDLERS[match.lastindex - 1][1](machine, node, arguments)
    # Any other query of the launch would describe a slab, not the whole.
    if takes_memory or node.name.startswith(("get_", "enqueue", "ndrange", "__builtin_amdgcn")):
        raise UnprovableError(f"the effect of `{node.name}` is not analysed", node)
    return _return_unknown(machine, node, arguments)


def _return_unknown(machine: AbstractState, node: Node, arguments: list[Value]) -> Value:
    return values.extract(None, 0, node.type)


def _query_work_item(machine: AbstractState, node: Node, arguments: list[Value]) -> Value:
    query = node.name.removeprefix("get_")
    dim = machine.exact(arguments[0], node.args[0].type)
    if not dim.terms:
        if dim.const >= len(machine.dims) and query.endswith("_id") and machine.alive:
            machine.trace.absent_ids.setdefault(f"{node.name}({dim.const})", node)
        return _query_dimension(machine, query, dim.const)
    result = _query_dimension(machine, query, len(machine.dims))
    for index in range(len(machine.dims)):
        result = integers.select(
            constrain_range(dim, index, index), _query_dimension(machine, query, index), result
        )
    return result


def _query_dimension(machine: AbstractState, query: str, index: int) -> AffineExpr:
    if index >= len(machine.dims):
        return make_constant(0 if query.endswith(("_id", "offset")) else 1)
    dim = machine.dims[index]
    if "global" not in query and machine.launch.local is None:
        raise UnprovableError("the kernel sees its work-groups", advice="Give a local size.")
    return {
        "global_id": dim.rank + dim.offset,
        "global_size": make_constant(dim.size),
        "global_offset": make_constant(dim.offset),
        "group_id": dim.unit.form,
        "local_id": dim.lane.form,
        "num_groups": make_constant(-(-dim.size // dim.width)),
        "local_size": make_unknown(dim.size % dim.width or dim.width, dim.width),
        "enqueued_local_size": make_constant(dim.width),
    }[query]


def _query_linear_id(machine: AbstractState, node: Node, arguments: list[Value]) -> Value:
    result = make_constant(0)
    for dim in reversed(machine.dims):
        if "global" in node.name:
            result = result * dim.size + dim.rank
        elif dim.size % dim.width:
            return integers.make_unknown_value(node.type)
        else:
            result = result * dim.width + dim.lane.form
    return result


def _call_float_function(machine: AbstractState, node: Node, arguments: list[Value]) -> Value:
    """A rounding, `fma`, a minimum, a maximum or `clamp`, lane by lane."""
    type_, count = node.type.inner, max(node.type.count, 1)

    def compute(value: Value, *others: Value) -> Value:
        if node.name in _ROUNDINGS:
            return reals.round_real(machine.integers, value, _ROUNDINGS[node.name], type_)
        if node.name == "fma":
            product = reals.apply_operator("*", value, others[0], type_)
            return reals.apply_operator("+", product, others[1], type_)
        if node.name == "clamp" and not reals.is_ordered(*others):
            return None  # Undefined for crossed limits.
        names = ("max", "min") if node.name == "clamp" else (node.name.removeprefix("f"),)
        for name, limit in zip(names, others, strict=True):
            value = reals.select_extreme(machine.integers, name, value, limit, type_)
        return value

    if not all(arguments):
        return None
    pairs = zip(arguments, node.args, strict=True)
    columns = [values.get_lanes(value, arg.type, count) for value, arg in pairs]
    items = [compute(*row) for row in zip(*columns, strict=True)]
    return values.make_vector_value(items, node.type) if node.type.kind == "vector" else items[0]


def _extend_to_vectors(
    compute: Callable[[AbstractState, Node, list[AffineExpr]], AffineExpr],
    otherwise: _Handler = _return_unknown,
) -> _Handler:
    """A function of exact integers, extended to vectors. `otherwise` handles other types."""

    def handler(machine: AbstractState, node: Node, arguments: list[Value]) -> Value:
        if not all(part.type.inner.kind == "int" for part in (node, *node.args)):
            return otherwise(machine, node, arguments)
        count = max(node.type.count, 1)
        columns = [
            [
                machine.exact(lane, arg.type.inner)
                for lane in values.get_lanes(value, arg.type, count)
            ]
            for value, arg in zip(arguments, node.args, strict=True)
        ]
        items = [compute(machine, node, list(row)) for row in zip(*columns, strict=True)]
        return (
            values.make_vector_value(items, node.type) if node.type.kind == "vector" else items[0]
        )

    return handler


def _compute_min_or_max(machine: AbstractState, node: Node, forms: list[AffineExpr]) -> AffineExpr:
    left, right = forms
    first = integers.compare("<=" if node.name == "min" else ">=", left, right)
    second = integers.compare(">=" if node.name == "min" else "<=", left, right)
    machine.decide(node, {0: first, 1: second})
    return machine.integers.extreme(node.name, left, right)


def _clamp(machine: AbstractState, node: Node, forms: list[AffineExpr]) -> AffineExpr:
    value, low, high = forms
    inside = conjoin((integers.compare(">=", value, low), integers.compare("<=", value, high)))
    machine.decide(node, {0: inside})
    if not machine.solver.proves(integers.compare("<=", low, high), machine.guard):
        return integers.make_unknown_value(node.type.inner)  # Undefined for crossed limits.
    return machine.integers.extreme("min", machine.integers.extreme("max", value, low), high)


def _compute_distance(machine: AbstractState, node: Node, forms: list[AffineExpr]) -> AffineExpr:
    value = forms[0] - forms[1] if len(forms) > 1 else forms[0]
    return machine.integers.extreme("max", value, -value)


def _saturate(machine: AbstractState, node: Node, forms: list[AffineExpr]) -> AffineExpr:
    value = forms[0]
    if len(forms) > 1:
        value = value.plus(forms[1], 1 if node.name == "add_sat" else -1)
    low, high = map(make_constant, node.type.inner.limits)
    return machine.integers.extreme("min", machine.integers.extreme("max", value, low), high)


def _multiply24(machine: AbstractState, node: Node, forms: list[AffineExpr]) -> AffineExpr:
    type_ = node.type.inner
    if not machine.integers.fits_24_bits(forms[:2], type_, machine.guard):
        return integers.make_unknown_value(type_)
    product = machine.integers.binary("*", forms[0], forms[1], type_, machine.guard)
    return product + forms[2] if len(forms) > 2 else product


def _select(machine: AbstractState, node: Node, forms: list[AffineExpr]) -> AffineExpr:
    otherwise, then, test = forms
    if node.type.kind != "vector":
        return integers.select(integers.test_nonzero(test), then, otherwise)
    top_bit = 1 << 8 * node.type.inner.size - 1
    return integers.select(constrain_range(test, 0, top_bit - 1), otherwise, then)


def _any_or_all(machine: AbstractState, node: Node, arguments: list[Value]) -> Value:
    type_ = node.args[0].type
    forms = [machine.exact(lane, type_.inner) for lane in values.get_lanes(arguments[0], type_, 1)]
    tests = [integers.test_negative(form) for form in forms]
    return integers.make_indicator(conjoin(tests) if node.name == "all" else disjoin(tests))


def _convert(machine: AbstractState, node: Node, arguments: list[Value]) -> Value:
    suffix = node.name.rpartition("_")[2]
    modes: dict[str, reals.Rounding] = {mode: mode for mode in _ROUNDINGS.values()}
    rounding = modes.get(suffix, "rtz")
    return operators.convert(machine, arguments[0], node.args[0].type, node.type, rounding)


def _access_vector(machine: AbstractState, node: Node, arguments: list[Value]) -> Value:
    match = VECTOR_ACCESS.fullmatch(node.name)
    assert match is not None
    pointer_type, count = node.args[-1].type, int(match[3] or 1)
    item = pointer_type.inner
    stride = item.size * (4 if match[2] and count == 3 else count)
    index = arguments[-2], node.args[-2].type
    moved = operators.advance_pointer(machine, arguments[-1], index, stride, pointer_type.size)
    pointer = resolve_pointer(moved, pointer_type, node)
    stretch = Type("array", item.size * count, element=item, count=count)
    if match[1] == "store":
        machine.store(pointer, stretch, None, node)
        return None
    machine.load(pointer, stretch, node)
    return _return_unknown(machine, node, arguments)


def _store_second_result(machine: AbstractState, node: Node, arguments: list[Value]) -> Value:
    type_ = node.args[-1].type
    machine.store(resolve_pointer(arguments[-1], type_, node), type_.inner, None, node)
    return None


def _copy_async(machine: AbstractState, node: Node, arguments: list[Value]) -> Value:
    """The group copies together. Each of its work-items is taken to copy any one element."""
    write = node.args[0].type.space == "global"
    type_ = node.args[0 if write else 1].type
    pointer = resolve_pointer(arguments[0 if write else 1], type_, node)
    count = machine.exact(arguments[2], node.args[2].type)
    element = make_unknown(0, max(count.range[1] - 1, 0))
    stride = make_constant(1)
    if "strided" in node.name:
        stride = machine.exact(arguments[3], node.args[3].type)
    index = machine.integers.binary("*", element, stride, node.args[2].type, machine.guard)
    moved = operators.advance_pointer(
        machine, pointer, (index, node.args[2].type), type_.inner.size, type_.size
    )
    before = machine.save()
    machine.assume(integers.compare("<", element, count))
    machine.record(
        resolve_pointer(moved, type_, node), type_.inner.size, node, write=write, certain=False
    )
    local_type = node.args[write].type
    step = (element, node.args[2].type), type_.inner.size, type_.size
    moved = operators.advance_pointer(machine, arguments[write], *step)
    machine.refer(node, resolve_pointer(moved, local_type, node), type_.inner.size)
    machine.restore(before)
    return None


def _call_atomic(
    machine: AbstractState, node: Node, arguments: list[Value], operation: Any
) -> Value:
    pointers = [
        (resolve_pointer(value, arg.type, node), arg.type.inner)
        for value, arg in zip(arguments, node.args, strict=True)
        if arg.type.kind == "pointer"
    ]
    for pointer, type_ in pointers:
        dtype = get_dtype(type_)
        is_float_sum = type_.kind == "float" and type_.size >= 4 and operation == "add"
        merges = operation is not None and (type_.kind == "int" or is_float_sum)
        merge = Merge(operation, dtype) if merges and dtype is not None else None
        stores = node.name.startswith(("atomic_store", "atomic_init"))
        machine.record(pointer, type_.size, node, write=False, certain=not stores, merge=merge)
        if not node.name.startswith("atomic_load"):
            machine.record(pointer, type_.size, node, write=True, certain=False, merge=merge)
            machine.update_private_memory(pointer, type_, None)
    return _return_unknown(machine, node, arguments)


def _call_printf(machine: AbstractState, node: Node, arguments: list[Value]) -> Value:
    if machine.alive:
        machine.trace.prints.append(node)
    for value in arguments:
        if isinstance(value, Pointer):
            anywhere = Pointer(value.targets, values.make_unknown_offset())
            machine.record(anywhere, 1, node, write=False, certain=False)
    return _return_unknown(machine, node, arguments)


_HANDLERS: list[tuple[str, _Handler]] = [
    ("get_(?:global|group|local)_id|get_(?:global|local|enqueued_local)_size", _query_work_item),
    ("get_num_groups|get_global_offset", _query_work_item),
    ("get_(?:global|local)_linear_id", _query_linear_id),
    ("get_work_dim", lambda machine, node, arguments: make_constant(len(machine.dims))),
    ("min|max", _extend_to_vectors(_compute_min_or_max, _call_float_function)),
    ("clamp", _extend_to_vectors(_clamp, _call_float_function)),
    ("|".join(["fmin", "fmax", "fma", *_ROUNDINGS]), _call_float_function),
    ("abs|abs_diff", _extend_to_vectors(_compute_distance)),
    ("add_sat|sub_sat", _extend_to_vectors(_saturate)),
    (r"convert_\w+_sat\w*", _extend_to_vectors(_saturate, _convert)),
    ("mul24|mad24", _extend_to_vectors(_multiply24)),
    ("select", _extend_to_vectors(_select)),
    ("any|all", _any_or_all),
    (r"convert_\w+", _convert),
    (r"v(?:load|store)a?(?:_half)?\d*(?:_rt.)?", _access_vector),
    (SECOND_RESULT.pattern, _store_second_result),
    ("async_work_group(?:_strided)?_copy", _copy_async),
    (r"prefetch|wait_group_events|get_\w*sub_group\w*|get_image_channel_\w+", _return_unknown),
    ("printf", _call_printf),
    ("read_image(?:f|i|ui|h)", images.read_image),
    ("write_image(?:f|i|ui|h)", images.write_image),
    ("get_image_(?:width|height|depth|dim)", images.query_extent),
]
_PATTERN = re.compile("|".join(f"({pattern})" for pattern, _ in _HANDLERS))
