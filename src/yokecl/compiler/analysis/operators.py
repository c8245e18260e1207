"""C's conversions and operators on values of any type."""

from yokecl.compiler.analysis import integers, reals, values
from yokecl.compiler.analysis.affine import (
    AffineExpr,
    Condition,
    constrain_range,
    make_constant,
    make_unknown_condition,
    negate,
)
from yokecl.compiler.analysis.state import AbstractState
from yokecl.compiler.analysis.values import UNTRACKED, Pointer, Real, Value
from yokecl.compiler.ir.nodes import COMPARISONS, Node, UnprovableError
from yokecl.compiler.ir.types import INT, Type, get_common_type

type Operand = tuple[Value, Type]


def test_truth(machine: AbstractState, value: Value, type_: Type) -> Condition:
    """Whether a scalar is true."""
    return (
        integers.test_nonzero(machine.exact(value, type_))
        if type_.integral
        else make_unknown_condition()
    )


def convert(
    machine: AbstractState,
    value: Value,
    source: Type,
    target: Type,
    rounding: reals.Rounding = "rtz",
) -> Value:
    """A cast, or `convert_type`. `rounding` applies from floating point to an integer."""
    if source == target:
        return value
    if target.kind == "vector":
        items = values.get_lanes(value, source, target.count)
        if source.kind == "bool":  # True becomes -1 in every lane.
            items = []
        return values.make_vector_value(
            [convert(machine, v, source.inner, target.inner, rounding) for v in items], target
        )
    if target.kind == "bool":
        return integers.make_indicator(test_truth(machine, value, source))
    if target.kind == "int":
        if not source.integral:
            return reals.convert_to_integer(machine.integers, value, rounding, target)
        form = values.as_integer(value, source)
        return machine.integers.convert(form, source, target, machine.guard)
    if target.kind == "float":
        if source.integral and isinstance(value, AffineExpr):
            least, most = source.limits
            low, high = value.range
            return reals.convert_integer(value, target) if least <= low and high <= most else None
        return reals.convert_real(value, target) if isinstance(value, Real) else None
    if target.kind == "pointer":
        if isinstance(value, AffineExpr):
            return values.make_base_pointer(UNTRACKED) if value == make_constant(0) else None
        return value if isinstance(value, Pointer) else None
    return value if target.kind == "sampler" else None


def reinterpret(machine: AbstractState, value: Value, source: Type, target: Type) -> Value:
    """`as_type`, which is a conversion between integers of one width."""
    if source.inner.kind == target.inner.kind == "int" and source.count == target.count:
        return convert(machine, value, source, target)
    return values.extract(None, 0, target)


def advance_pointer(
    machine: AbstractState, pointer: Value, index: Operand, stride: int, width: int
) -> Value:
    """A pointer of `width` bytes moved by `index` strides."""
    if not isinstance(pointer, Pointer) or pointer.targets == {UNTRACKED}:
        return pointer
    value, type_ = index
    if type_.size >= width:  # Addresses wrap as the index does, so `(size_t)-1` steps back.
        type_ = Type("int", width, signed=True)
        value = machine.integers.reduce(values.as_integer(value, type_), type_)
    steps = machine.integers.widen(values.as_integer(value, type_), type_, machine.guard)
    return pointer.add_offset(steps * stride)


def apply_unary(machine: AbstractState, operator: str, operand: Operand, result: Type) -> Value:
    """`+`, `-`, `~` or `!`."""
    value, type_ = operand
    if operator == "!":
        if type_.kind == "vector":
            return None
        return integers.make_indicator(negate(test_truth(machine, value, type_)))
    if operator == "+":
        return value
    start = convert(machine, make_constant(-1 if operator == "~" else 0), INT, result)
    return apply_binary(machine, "-", (start, result), operand, result)


def apply_binary(
    machine: AbstractState,
    operator: str,
    left: Operand,
    right: Operand,
    result: Type,
    node: Node | None = None,
) -> Value:
    """Any operator that evaluates both operands. A `node` is noted as one that may simplify."""
    (a, a_type), (b, b_type) = left, right
    if result.kind == "vector":
        if operator in ("&&", "||") or not (a and b):
            return None
        pairs = zip(
            values.get_lanes(a, a_type, result.count),
            values.get_lanes(b, b_type, result.count),
            strict=False,
        )
        items = [
            apply_binary(machine, operator, (p, a_type.inner), (q, b_type.inner), result.inner)
            for p, q in pairs
        ]
        if operator in COMPARISONS:  # In a vector, true is -1.
            items = [-values.as_integer(item, result.inner) for item in items]
        return values.make_vector_value(items, result)
    if operator in COMPARISONS:
        return integers.make_indicator(_compare(machine, operator, left, right, node))
    if result.kind == "pointer":
        pointer, index = (a, right) if a_type.kind == "pointer" else (b, left)
        stride = max(result.inner.size, 1) * (-1 if operator == "-" else 1)
        return advance_pointer(machine, pointer, index, stride, result.size)
    if result.kind == "float":
        return reals.apply_operator(operator, a, b, result)
    if not result.integral:
        return None
    if a_type.kind == "pointer":
        if not (isinstance(a, Pointer) and isinstance(b, Pointer) and _is_comparable(a, b)):
            return integers.make_unknown_value(result)
        return machine.integers.quotient(a.offset - b.offset, max(a_type.inner.size, 1))
    p, q = values.as_integer(a, a_type), values.as_integer(b, b_type)
    if operator == "%" and node is not None:
        divisor = machine.exact(q, result)
        below = 0 if divisor.terms else divisor.const
        machine.decide(node, {0: constrain_range(machine.exact(p, result), 0, below - 1)})
    return machine.integers.binary(operator, p, q, result, machine.guard)


def _is_comparable(a: Pointer, b: Pointer) -> bool:
    return a.targets == b.targets != {UNTRACKED} and len(a.targets) == 1


def _point_into_different_blocks(machine: AbstractState, a: Value, b: Value) -> bool:
    if not (isinstance(a, Pointer) and isinstance(b, Pointer)):
        return False
    places = [
        [machine.launch.arguments[target] for target in pointer.targets if isinstance(target, int)]
        for pointer in (a, b)
    ]
    return any(
        left.block != right.block and left.nbytes and right.nbytes
        for left in places[0]
        for right in places[1]
    )


def _compare(
    machine: AbstractState, operator: str, left: Operand, right: Operand, node: Node | None
) -> Condition:
    (a, a_type), (b, b_type) = left, right
    if a_type.integral and b_type.integral:
        condition = integers.compare(operator, machine.exact(a, a_type), machine.exact(b, b_type))
    elif isinstance(a, Pointer) and isinstance(b, Pointer) and _is_comparable(a, b):
        condition = integers.compare(operator, a.offset, b.offset)
    elif operator in ("==", "!=") and _point_into_different_blocks(machine, a, b):
        # A slab's pointers are each rebased by their own offset, after which two can coincide.
        raise UnprovableError(
            "the kernel compares pointers into different arrays",
            node,
            "Pass the result of the comparison as an argument.",
        )
    else:
        condition = make_unknown_condition()
    if node is not None:
        machine.decide(node, {"true": condition, "false": negate(condition)})
    return condition


def apply_compound_assignment(
    machine: AbstractState, operator: str, old: Operand, right: Operand
) -> Value:
    """The new value after `old op= right`."""
    (value, type_), operand_type = old, right[1]
    if type_.kind in ("vector", "pointer"):
        if type_.kind == "vector" and operator not in ("<<", ">>"):
            right = convert(machine, *right, type_), type_
        return apply_binary(machine, operator, old, right, type_)
    if type_.kind == "int" and operand_type.integral and operator in ("+", "-", "*"):
        common = type_  # The low bits of these results need only the low bits of the operands.
    elif operator in ("<<", ">>"):
        common = get_common_type(type_, INT)
    else:
        common = get_common_type(type_, operand_type)
    operands = [(convert(machine, *operand, common), common) for operand in ((value, type_), right)]
    return convert(
        machine, apply_binary(machine, operator, operands[0], operands[1], common), common, type_
    )
