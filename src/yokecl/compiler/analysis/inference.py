"""What a launch touches, and where it may be cut."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from math import inf

from yokecl.compiler.analysis import bounds, float_atomics, overflow
from yokecl.compiler.analysis.access_sets import AffineFootprint
from yokecl.compiler.analysis.checks import Checker
from yokecl.compiler.analysis.flow import Flow
from yokecl.compiler.analysis.integers import Integers
from yokecl.compiler.analysis.interpreter import Interpreter
from yokecl.compiler.analysis.refinement import Refinement, select_refinement
from yokecl.compiler.analysis.solver import Solver
from yokecl.compiler.analysis.splitting import Splitter
from yokecl.compiler.analysis.state import (
    AbstractState,
    Access,
    Dimension,
    Trace,
    create_dimensions,
)
from yokecl.compiler.ir.nodes import Module, Node, UnprovableError
from yokecl.compiler.parsed import ParsedKernel
from yokecl.compiler.results import (
    AccessSet,
    ArrayArgument,
    Axis,
    Diagnostic,
    Footprint,
    Launch,
    Merge,
    Run,
)
from yokecl.errors import ArgumentError


def compute_footprint(kernel: ParsedKernel, launch: Launch) -> Footprint:
    """The ranges that each slab of the launch touches, and the axes along which to cut.

    Raises `ArgumentError` for an access that is certainly out of bounds, for an index that
    certainly overflows, and for a `Rows` or `Out` promise that is certainly broken.
    """
    if kernel.parse_error:
        return _make_conservative_footprint(kernel, launch, kernel.parse_error)
    try:
        return _prove_and_refine(kernel, launch)
    except UnprovableError as error:
        return _make_conservative_footprint(
            kernel, launch, kernel.diagnose(error.reason, error.node, error.advice)
        )
    except RecursionError:
        return _make_conservative_footprint(
            kernel, launch, Diagnostic("the kernel is nested too deeply")
        )


def interpret_kernel(
    kernel: ParsedKernel,
    launch: Launch,
    dims: tuple[Dimension, ...],
    solver: Solver,
    integers: Integers,
    peel_counts: Mapping[Node, int] | None = None,
) -> list[Trace]:
    """Run the kernel once for each width of `size_t` that a device of the launch may have."""
    found = []
    for module in _get_modules(kernel, launch):
        state = AbstractState(launch, dims, solver, integers, peel_counts or {})
        Interpreter(module, state).run(module.kernel)
        found.append(state.trace)
    return found


def _get_modules(kernel: ParsedKernel, launch: Launch) -> list[Module]:
    return [kernel.get_module(bits) for bits in dict.fromkeys((64, launch.address_bits))]


def _prove_and_refine(kernel: ParsedKernel, launch: Launch) -> Footprint:
    """The first analysis, or a more exact second one if that is tried and loses no axis."""
    summary, found, integers = _prove(kernel, launch, Refinement())
    if refinement := select_refinement(launch, summary.axes, found, integers):
        with suppress(UnprovableError, RecursionError):
            refined, *_ = _prove(kernel, launch, refinement)
            granules = {axis.dim: axis.granule for axis in refined.axes}
            if granules and all(granules.get(dim, inf) <= granule for dim, granule in summary.axes):
                return refined
    return summary


def _prove(
    kernel: ParsedKernel, launch: Launch, refinement: Refinement
) -> tuple[Footprint, list[Trace], Integers]:
    signature, solver = kernel.signature, Solver()
    dims = create_dimensions(launch, signature.sees_groups)
    integers = Integers(solver, enumerates_shifts=refinement.enumerates_shifts)
    found = interpret_kernel(kernel, launch, dims, solver, integers, refinement.peel_counts)
    checker = Checker(kernel, launch, dims, solver)

    def interpret(other_solver: Solver, model: Integers) -> list[Access]:
        launch_64 = launch._replace(address_bits=64)
        return interpret_kernel(kernel, launch_64, dims, other_solver, model)[0].accesses

    if overflowing := overflow.find_overflow(launch, dims, found[0].accesses, integers, interpret):
        raise ArgumentError(checker.describe_overflow(overflowing))
    mistakes = [checker.find_error(trace.accesses) for trace in found]
    if all(mistakes):
        raise ArgumentError(mistakes[0])
    accesses = [[checker.apply_promise(access) for access in trace.accesses] for trace in found]
    promised = [
        access
        for trace, trusted in zip(found, accesses, strict=True)
        for access, described in zip(trace.accesses, trusted, strict=True)
        if described is not access
    ]
    splitter = Splitter(signature, launch, dims, accesses, solver, integers)
    warnings = tuple(
        f"Kernel `{signature.name}` calls {call} at line {kernel.get_line(node)}, but the "
        f"launch is {len(dims)}-D, so that id is always 0."
        for call, node in found[0].absent_ids.items()
    )

    merges: dict[int, Merge] = {}
    verdict: tuple[Axis, ...] | UnprovableError
    if prints := [node for trace in found for node in trace.prints]:
        reason = "the kernel calls `printf`, and a split would change the order of its output"
        verdict = UnprovableError(reason, prints[0], "Remove the call when you no longer need it.")
    else:
        verdict = splitter.axes(merges)
        # Private copies cost memory and a merge, so they are for launches that need them.
        if isinstance(verdict, UnprovableError):
            merges = _find_merges(kernel, launch, found, splitter)
            verdict = splitter.axes(merges) if merges else verdict
    if isinstance(verdict, UnprovableError):
        obstacle = kernel.diagnose(verdict.reason, verdict.node, verdict.advice)
        result = AffineFootprint(splitter.whole(()), obstacle=obstacle, warnings=warnings)
    else:
        courses = splitter.create_axis_sweeps(verdict, merges)
        result = AffineFootprint(splitter.whole(courses), courses, verdict, None, merges, warnings)
    checks = bounds.find_checks(launch, found, integers, promised)
    access_count = sum(access.repeat_count for access in found[0].accesses)
    return replace(result, checks=checks, accesses_per_item=access_count), found, integers


def _find_merges(
    kernel: ParsedKernel, launch: Launch, found: list[Trace], splitter: Splitter
) -> dict[int, Merge]:
    """The buffers to privatize: all that atomics reduce, and those whose stores conflict."""
    float_additions: dict[Node, Merge] = {}
    if any(float_atomics.is_atomic_call(access.node) for access in found[0].accesses):
        for module in _get_modules(kernel, launch):
            float_additions |= float_atomics.find_float_additions(module)
    merges = splitter.find_mergeable(float_additions)
    for position, merge in list(merges.items()):
        others = {key: value for key, value in merges.items() if key != position}
        if merge.operation in ("store", "clear") and isinstance(splitter.axes(others), tuple):
            merges = others
    return merges


def _make_conservative_footprint(
    kernel: ParsedKernel, launch: Launch, obstacle: Diagnostic
) -> Footprint:
    """All of every argument, but written only where some path of pointers leads to a write."""
    parameters = kernel.signature.parameters
    written = set(range(len(parameters)))
    if not kernel.parse_error:
        module = kernel.get_module(64)
        written = Flow(module, module.kernel).written()
    whole = []
    for position, (parameter, place) in enumerate(zip(parameters, launch.arguments, strict=True)):
        if not isinstance(place, ArrayArgument) or not place.nbytes:
            whole.append(AccessSet())
            continue
        # `const` can be cast away. `constant` and `read_only` cannot.
        locked = parameter.constant or (parameter.kind == "image" and parameter.read_only)
        region = (Run(0, place.nbytes),)
        pixels = tuple(map(range, place.shape[::-1])) if parameter.kind == "image" else None
        writes = region if position in written and not locked else ()
        whole.append(AccessSet(region, writes, False, pixels))
    return AffineFootprint(tuple(whole), obstacle=obstacle)
