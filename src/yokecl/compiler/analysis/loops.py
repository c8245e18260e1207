"""Loops, in closed form: the body runs once, for an iteration whose number is an atom.

A trial run with every changing variable unknown shows how one iteration changes each of them.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from yokecl.compiler.analysis import integers, values
from yokecl.compiler.analysis.affine import (
    FALSE,
    TRUE,
    AffineExpr,
    Condition,
    Guard,
    Symbol,
    collect_symbols,
    conjoin,
    constrain_nonnegative,
    constrain_range,
    disjoin,
    get_conjuncts,
    make_constant,
    make_unknown,
    make_unknown_condition,
    negate,
)
from yokecl.compiler.analysis.state import AbstractState, Trace
from yokecl.compiler.analysis.values import (
    OFFSET_LIMITS,
    Memory,
    Pointer,
    Real,
    Scalar,
    State,
    Value,
)
from yokecl.compiler.ir.nodes import Node
from yokecl.compiler.ir.types import Type

_ENDLESS = 1 << 64
type _Key = tuple[str, int]
"""A variable and an offset in it."""
type _Heads = dict[_Key, Scalar | None]
"""What the changing cells hold as the trial run begins."""
type _Arrivals = list[tuple[State | None, Value]]


class Runner(Protocol):
    """What a loop needs of the interpreter."""

    machine: AbstractState
    exits: dict[str, _Arrivals]

    def execute(self, node: Node) -> None:
        """Run a statement."""

    def test(self, node: Node) -> Condition:
        """Run a condition."""


class _Pass(NamedTuple):
    """Where the paths through one iteration end."""

    condition: Condition
    again: State | None
    finished: State | None
    """The condition failed."""
    breaks: _Arrivals
    returns: _Arrivals


class _Change(NamedTuple):
    """What one iteration does to an integer, or to a pointer's offset."""

    start: AffineExpr
    origin: tuple[int, int]
    """The bounds of `start`."""
    step: tuple[int, int]
    reach: tuple[int, int] | None
    """Its bounds after any iteration, if it provably never wraps."""


class _Limit(NamedTuple):
    """The condition fails, at the latest, once the iterations' strides cover the distance."""

    distance: AffineExpr
    stride: int


def execute_loop(runner: Runner, node: Node) -> None:
    """Execute a loop: the iterations that are to be peeled, then the rest in closed form."""
    machine = runner.machine
    if node not in machine.peel_counts:
        _run_closed_form(runner, node)
        return
    entry_guard, return_count = machine.guard, len(runner.exits["return"])
    arrivals: _Arrivals = []
    for _ in range(machine.peel_counts[node]):
        iteration = _iterate(runner, node, Symbol(0, 0), lambda condition: TRUE)
        arrivals += [(iteration.finished, None), *iteration.breaks]
        runner.exits["return"] += iteration.returns
        if not machine.alive or machine.solver.is_impossible(machine.guard):
            break
    else:
        _run_closed_form(runner, node)
        arrivals.append((machine.save(), None))
    machine.trace.trips.append((node, None))
    machine.join(arrivals, entry_guard, whole=len(runner.exits["return"]) == return_count)


def _run_closed_form(runner: Runner, node: Node) -> None:
    machine = runner.machine
    entry = machine.save()
    assert entry is not None
    first_serial = Symbol(0, 0).serial
    heads, trial, changes, limits = _analyze_iteration(runner, node, entry)
    counter = Symbol(0, 0 if trial.again is None else _bound_iteration_count(changes))
    machine.restore(entry)
    for distance, stride in limits:
        low, high = machine.solver.bounds(distance, entry.guard) or (0, 0)
        counter.high = min(counter.high, max(high // stride, 0))
        if low >= 0:
            machine.assume(constrain_nonnegative(distance.plus(AffineExpr({counter: 1}), -stride)))
    if trial.again is not None:
        for key, head in heads.items():
            form = (
                _evaluate_at_iteration(machine, changes[key], counter) if key in changes else None
            )
            _set_cell(machine.memory, key, _replace_expression(head, form))
            if key not in changes or changes[key].step[0] != changes[key].step[1]:
                value = _get_expression(_replace_expression(head, form))
                for atom in value.terms if value else ():
                    if atom.serial >= first_serial:
                        machine.trace.approximations[atom] = AffineExpr({counter: 1})
    machine.trace.loops[counter] = node
    irregular = bool(trial.breaks or trial.returns) or node.name == "do"
    reached = Symbol(-1, 0)

    def reaching(condition: Condition) -> Condition:
        """What else an iteration needs in order to run, besides the condition."""
        plain = not irregular and _stays_false(condition, counter)
        return TRUE if plain or counter.high == 0 else reached.form

    # What a trial run finds is discarded, so the trial of a loop inside it need not run again.
    final = _iterate(runner, node, counter, reaching, machine.is_trial_run and not irregular)
    if irregular and final.again is not None:
        _define_reachability(reached, counter, final.again.guard[len(entry.guard) :])
    trips = None if irregular else _find_trip_count(machine, counter, final.finished)
    machine.trace.trips.append((node, trips))
    _exit_loop(runner, entry, counter, final, trips)


def _iterate(
    runner: Runner,
    node: Node,
    counter: Symbol,
    reaching: Callable[[Condition], Condition],
    skip_body: bool = False,
) -> _Pass:
    machine, (test, body, step) = runner.machine, node.args
    outer, counters = runner.exits, machine.counters
    exits: dict[str, _Arrivals] = {"break": [], "continue": [], "return": []}
    runner.exits = exits

    def check() -> tuple[Condition, State | None]:
        condition = runner.test(test) if machine.alive else FALSE
        before = machine.save()
        machine.assume(negate(condition))
        finished = machine.save()
        machine.restore(before)
        machine.assume(condition)
        return condition, finished

    # The counter is not among the `counters` for the test, whose last run has no body after it.
    condition, finished = (make_unknown_condition(), None) if node.name == "do" else check()
    machine.counters += (counter,)
    machine.assume(reaching(condition))
    if not skip_body:
        start = machine.guard
        runner.execute(body)
        whole = not exits["break"] and not exits["return"]
        if exits["continue"]:
            machine.join([*exits["continue"], (machine.save(), None)], start, whole)
        runner.execute(step)
    if node.name == "do":
        finished = check()[1]
    runner.exits, machine.counters = outer, counters
    return _Pass(condition, machine.save(), finished, exits["break"], exits["return"])


def _analyze_iteration(
    runner: Runner, node: Node, entry: State
) -> tuple[_Heads, _Pass, dict[_Key, _Change], list[_Limit]]:
    """Try the loop with nothing known of what it changes, and if that is too little, with guesses.

    Of an `i` that could be anything, `i + 3 < n` says nothing, for the sum may overflow. A guessed
    range is a fact if it holds the first value and no iteration leaves it.
    """
    machine, first_new = runner.machine, Symbol(0, 0).serial
    targets = [part.args[0] for part in node.walk() if part.op in ("assign", "step")]
    assigned = {target.name for target in targets if target.op == "variable"}
    heads = {
        (name, offset): _widen_value(type_, value)
        for name in sorted(assigned & entry.memory.keys())
        for offset, (type_, value) in entry.memory[name].items()
    }
    trial, offsets = _run_trial_iteration(runner, node, entry, heads)
    changes, limits = _find_induction_variables(machine, heads, entry, trial, first_new)
    erratic = [_get_expression(heads[key]) for key, c in changes.items() if c.step[0] != c.step[1]]
    indexes = collect_symbols(offsets)
    overflows = machine.integers.overflows
    indexes |= collect_symbols(overflows[atom] for atom in indexes if atom in overflows)
    endless = not limits and _bound_iteration_count(changes) == _ENDLESS
    if not (endless or any(form and not indexes.isdisjoint(form.terms) for form in erratic)):
        return heads, trial, changes, limits

    types = {key: entry.memory[key[0]][key[1]][0] for key in changes}
    guesses = {key: _list_candidate_ranges(changes[key].origin, types[key]) for key in changes}
    guesses = {key: ranges for key, ranges in guesses.items() if len(ranges) > 1}
    pending = list(guesses)
    while pending:
        heads |= {key: make_unknown(*guesses[key].pop(0)) for key in pending}
        trial, _ = _run_trial_iteration(runner, node, entry, heads)
        changes, limits = _find_induction_variables(machine, heads, entry, trial, first_new)
        pending = [
            key
            for key, change in changes.items()
            if guesses.get(key) and not _is_invariant_range(heads[key], change)
        ]
    return heads, trial, changes, limits


def _list_candidate_ranges(origin: tuple[int, int], type_: Type) -> list[tuple[int, int]]:
    """Ever wider ranges for an integer, the last being its type's."""
    if not type_.integral:
        return []
    (least, most), (low, high) = type_.limits, origin
    ranges = dict.fromkeys([(low, most // 2), (least // 2, most // 2)])
    return [*((a, b) for a, b in ranges if least // 2 <= a <= low and high < b), (least, most)]


def _is_invariant_range(head: Value, change: _Change) -> bool:
    assert isinstance(head, AffineExpr)
    low, high = head.range
    return change.reach is not None and low <= change.reach[0] and change.reach[1] <= high


def _run_trial_iteration(
    runner: Runner, node: Node, entry: State, heads: _Heads
) -> tuple[_Pass, list[AffineExpr]]:
    """Run one iteration from `heads`, adding to them any other cell that it turns out to change."""
    machine = runner.machine
    trace, is_trial_run = machine.trace, machine.is_trial_run
    machine.trace, machine.is_trial_run = Trace(), True
    while True:
        machine.restore(entry)
        for key, head in heads.items():
            _set_cell(machine.memory, key, head)
        memory = machine.memory.copy()
        trial = _iterate(runner, node, Symbol(0, 0), lambda condition: TRUE)
        escaped = (
            {} if trial.again is None else _find_widened_cells(memory, trial.again.memory, heads)
        )
        if not escaped:
            offsets = [access.offset for access in machine.trace.accesses]
            offsets += [reference.pointer.offset for reference in machine.trace.references]
            machine.trace, machine.is_trial_run = trace, is_trial_run
            return trial, offsets
        heads |= escaped


def _find_widened_cells(before: Memory, after: Memory, heads: _Heads) -> _Heads:
    """Looser values for the cells whose values before an iteration do not cover those after it."""
    escaped: _Heads = {}
    for name, cells in before.items():
        for offset, (type_, old) in cells.items() if after.get(name) is not cells else ():
            key, new = (name, offset), values.extract(after.get(name), offset, type_)
            if isinstance(old, Pointer) and not isinstance(new, Pointer):
                escaped[key] = None
            elif (
                isinstance(old, Pointer) and isinstance(new, Pointer) and new.targets - old.targets
            ):
                escaped[key] = Pointer(old.targets | new.targets, values.make_unknown_offset())
            elif key not in heads and new != old:
                escaped[key] = _widen_value(type_, old)
    return escaped


def _widen_value(type_: Type, value: Scalar) -> Scalar | None:
    if isinstance(value, Pointer):
        return Pointer(value.targets, values.make_unknown_offset())
    return integers.make_unknown_value(type_) if type_.integral else None


def _set_cell(memory: Memory, key: _Key, value: Scalar | None) -> None:
    name, offset = key
    memory[name] = values.insert(memory[name], offset, memory[name][offset][0], value)


def _get_expression(value: Value) -> AffineExpr | None:
    if isinstance(value, Pointer):
        return value.offset
    return None if isinstance(value, Real | dict) else value


def _replace_expression(head: Scalar | None, form: AffineExpr | None) -> Scalar | None:
    if form is None:
        return head
    return Pointer(head.targets, form) if isinstance(head, Pointer) else form


def _find_induction_variables(
    machine: AbstractState, heads: _Heads, entry: State, trial: _Pass, first_new: int
) -> tuple[dict[_Key, _Change], list[_Limit]]:
    """How each cell changes, and how far the condition lets that go."""

    def measure(again: State | None) -> dict[_Key, _Change]:
        found = {
            key: _measure_change(machine, key, head, entry, again) for key, head in heads.items()
        }
        return {key: change for key, change in found.items() if change is not None}

    def limit(
        gap: AffineExpr, changes: dict[_Key, _Change], trusting: bool = False
    ) -> _Limit | None:
        """For a loop that goes on only while `gap`, a form of the trial run, is not negative."""
        stride = 0
        for key, (start, _, (low, high), reach) in changes.items():
            head = _get_expression(heads[key])
            for atom in head.terms if head and low == high and (reach or trusting) else ():
                stride -= gap.terms.get(atom, 0) * low
                gap = gap.substitute({atom: start})
        return _Limit(gap + stride, stride) if stride > 0 and _is_steady(gap, first_new) else None

    changes = measure(trial.again)
    limits = []
    for part in get_conjuncts(trial.condition) if trial.again is not None else ():
        if isinstance(part, AffineExpr):
            limits.append(limit(part, changes))
            continue
        # `a != b` is `a < b` if `a` starts below `b`, walks up to it and cannot step over it.
        sides = [side for side in part.parts if isinstance(side, AffineExpr)]
        if len(sides) != 2 or len(part.parts) != 2 or sides[0] + sides[1] != make_constant(-2):
            continue
        for gap in (sides[0] + 1, sides[1] + 1):
            if (found := limit(gap, changes, trusting=True)) is None or trial.again is None:
                continue
            distance, stride = found.distance - found.stride, found.stride
            even = all(n % stride == 0 for n in (distance.const, *distance.terms.values()))
            if even and machine.solver.proves(constrain_nonnegative(distance), entry.guard):
                short = measure(trial.again._replace(guard=(*trial.again.guard, gap - stride)))
                if (confirmed := limit(gap - stride, short)) is not None:
                    changes = short
                    limits.append(confirmed)
    return changes, [found for found in limits if found is not None]


def _is_steady(form: AffineExpr, first_new: int) -> bool:
    """Whether the form depends only on what was known before the loop."""
    return all(a.serial < first_new or a.quotient or a.cases for a in collect_symbols([form]))


def _measure_change(
    machine: AbstractState, key: _Key, head: Scalar | None, entry: State, again: State | None
) -> _Change | None:
    type_, initial = entry.memory[key[0]][key[1]]
    start, old = _get_expression(initial), _get_expression(head)
    new = (
        None
        if again is None
        else _get_expression(values.extract(again.memory.get(key[0]), key[1], type_))
    )
    if again is None or start is None or old is None or new is None:
        return None
    least, most = type_.limits if type_.integral else OFFSET_LIMITS
    if type_.integral:
        start = machine.integers.exact(start, type_, entry.guard)
    origin = machine.solver.bounds(start, entry.guard) or start.range
    step = machine.solver.bounds(new - old, again.guard)
    reach = machine.solver.bounds(new, again.guard)
    if step is None or reach is None:  # No work-item comes round again.
        return _Change(start, origin, (0, 0), None)
    if reach[0] < least or reach[1] > most:
        return _Change(start, origin, step, None)
    if step[0] != step[1]:
        # Such as the index of the best element so far: what one iteration adds may be all there is.
        low, high = origin
        for _ in range(2):
            found = (
                machine.solver.bounds(new, (*again.guard, constrain_range(old, low, high)))
                or origin
            )
            if low <= found[0] and found[1] <= high:
                return _Change(start, origin, step, found)
            low, high = min(low, found[0]), max(high, found[1])
    return _Change(start, origin, step, reach)


def _bound_iteration_count(changes: dict[_Key, _Change]) -> int:
    most = _ENDLESS
    for _, origin, (low, high), reach in changes.values():
        if reach is not None and low > 0:
            most = min(most, (reach[1] - origin[0]) // low)
        elif reach is not None and high < 0:
            most = min(most, (origin[1] - reach[0]) // -high)
    return max(most, 0)


def _evaluate_at_iteration(machine: AbstractState, change: _Change, counter: Symbol) -> AffineExpr:
    """The value as an iteration begins."""
    start, origin, (low, high), reach = change
    count = counter.form
    if reach is not None:
        reach = min(reach[0], origin[0]), max(reach[1], origin[1])
    if low == high:
        value = start + count * low
        if reach is not None and low:
            machine.assume(
                constrain_nonnegative(-value + reach[1] if low > 0 else value - reach[0])
            )
        return value
    if reach is None:
        moved = make_unknown(min(low, 0) * counter.high, max(high, 0) * counter.high)
        value, facts = start + moved, [moved - count * low, count * high - moved]
    else:
        value = moved = make_unknown(*reach)
        facts = [value - start] * (low >= 0) + [start - value] * (high <= 0)
    for atom in moved.terms:
        atom.facts = tuple(facts)
    return value


def _stays_false(condition: Condition, counter: Symbol) -> bool:
    """Whether the condition, once false, is false for every later iteration."""
    for part in get_conjuncts(condition):
        if not isinstance(part, AffineExpr) or part.terms.get(counter, 0) > 0:
            return False
        if not _is_steady(part.substitute({counter: make_constant(0)}), counter.serial):
            return False
    return True


def _define_reachability(reached: Symbol, counter: Symbol, again: Guard) -> None:
    """Make `reached` 0 just where the iteration before went round again, if that says it all."""
    parts = [part for part in again if part != reached.form]
    if _stays_false(conjoin(parts), counter):
        before = conjoin(p - p.terms.get(counter, 0) for p in parts if isinstance(p, AffineExpr))
        runs = disjoin((constrain_nonnegative(-counter.form), before))
        reached.cases = (
            (get_conjuncts(runs), make_constant(0)),
            (get_conjuncts(negate(runs)), make_constant(-1)),
        )


def _find_trip_count(machine: AbstractState, counter: Symbol, finished: State | None) -> int | None:
    found = None if finished is None else machine.solver.bounds(counter.form, finished.guard)
    return found[0] if found is not None and found[0] == found[1] else None


def _exit_loop(
    runner: Runner, entry: State, counter: Symbol, final: _Pass, trips: int | None
) -> None:
    """Go on after the loop, where the counter stands for the iteration that left it."""
    machine = runner.machine
    arrivals = [(final.finished, None), *final.breaks]
    runner.exits["return"] += final.returns
    machine.join(arrivals, entry.guard, whole=True)
    states = [state for state, _ in arrivals if state is not None]
    for name, cells in machine.memory.items() if len(states) == 1 else ():
        for offset, (_, value) in cells.items() if cells is not entry.memory.get(name) else ():
            form = _get_expression(value)
            if form is not None and counter in form.terms:
                if trips is None:  # One case ties the value to the condition that ended the loop.
                    form = integers.choose([(states[0].guard[len(entry.guard) :], form)])
                else:
                    form = form.substitute({counter: make_constant(trips)})
                _set_cell(machine.memory, (name, offset), _replace_expression(value, form))
    if final.returns:
        machine.assume(make_unknown_condition())
