"""The order of the passes, for each kind of generated kernel."""

import functools
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from yokecl.compiler.analysis import inference
from yokecl.compiler.analysis.driver_defects import allows_driver_vectorizer
from yokecl.compiler.analysis.exactness import FloatUsage, find_float_usage
from yokecl.compiler.analysis.flow import Flow
from yokecl.compiler.analysis.interior import find_interior
from yokecl.compiler.codegen import print_module
from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Module, Node, UnprovableError, UnsupportedError
from yokecl.compiler.ir.verifier import verify_module
from yokecl.compiler.parsed import ParsedKernel
from yokecl.compiler.results import (
    ArithmeticTarget,
    ArrayArgument,
    BoundsChecks,
    Diagnostic,
    Extra,
    Footprint,
    GeneratedKernel,
    Interior,
    Launch,
    LoopSchedule,
    Outcome,
    Variant,
)
from yokecl.compiler.transforms import (
    extras,
    images,
    privatize,
    rebase,
    restrict,
    specialize,
    work_items,
)
from yokecl.compiler.transforms.arithmetic import define_arithmetic, lower_primitives
from yokecl.compiler.transforms.coarsen import coarsen_kernel
from yokecl.compiler.transforms.dead_code import eliminate_dead_code
from yokecl.compiler.transforms.guard import Guarded, guard_accesses
from yokecl.compiler.transforms.interchange import LoopOrder, choose_loop_order
from yokecl.compiler.transforms.lift import lift_parameters
from yokecl.compiler.transforms.loop_nest import LoopNest
from yokecl.compiler.transforms.private_loops import optimize_private_loops
from yokecl.compiler.transforms.ungroup import ungroup_kernel
from yokecl.compiler.transforms.unroll_and_jam import unroll_and_jam
from yokecl.compiler.transforms.vectorize import LANES, vectorize_kernel

COARSENING_FACTOR = 4
_MAX_TRIP_COUNT = 32
_MAX_VECTOR_UNROLL = 5
_MAX_BOUND_INTEGER = 32
"""An estimate of the largest radius or channel count."""
_MAX_BOUND_FACTOR = 4
_MAX_DEFAULT_VERSIONS = 4
"""Vectorized kernels with different constants, after which new launches share one without any."""


class Target(NamedTuple):
    """What generated code depends on in a device."""

    address_bits: int = 64
    image_binding: images.ImageBinding | None = None
    """Set if images are lowered to buffers, for launches with these formats and samplers."""
    arithmetic: ArithmeticTarget = ArithmeticTarget()
    checks: BoundsChecks = BoundsChecks()
    """Those of the `Footprint` of the launches to run. The default is none."""


class _LaunchClass(NamedTuple):
    """What the general kernel depends on in a launch. It has no size and no scalar value."""

    dims: int
    has_overlap: bool


class _LoopNestSpec(NamedTuple):
    """All that the text of a loop nest depends on. Node ids are the keys of the pairs."""

    launch_class: _LaunchClass
    local_size: tuple[int, ...] | None
    """None unless the kernel observes it."""
    order: LoopOrder
    has_independent_rows: bool
    max_array_bytes: int
    outcomes: tuple[tuple[int, Outcome], ...]
    reductions: tuple[tuple[int, privatize.Reduction], ...]
    trip_counts: tuple[tuple[int, int], ...] = ()
    constants: tuple[tuple[int, tuple[int, ...]], ...] = ()
    global_size: tuple[int, ...] | None = None


class KernelCompiler:
    """Generates the code of one kernel for one target. Safe to share between threads."""

    def __init__(self, kernel: ParsedKernel, target: Target) -> None:
        self._kernel, self.target = kernel, target
        self._signature = kernel.signature
        self._lowered = images.lower_kernel(kernel, target.image_binding)
        self._general: dict[_LaunchClass, GeneratedKernel] = {}
        self._vectorized: dict[_LoopNestSpec, Variant] = {}

    @property
    def _module(self) -> Module:
        return self._guarded.module

    @functools.cached_property
    def _guarded(self) -> Guarded:
        try:
            module = self._lowered.get_module(self.target.address_bits)
        except UnprovableError:  # libclang drops the statements that it cannot parse.
            raise UnsupportedError("code that libclang cannot parse") from None
        helpers = (function for name, function in module.functions.items() if name != module.entry)
        for node in (node for function in helpers for node in function.body.walk()):
            if "local" in node.qualifiers:  # What such a call does is implementation-defined.
                raise UnsupportedError("a call of a kernel that declares `local` memory", node)
        module = define_arithmetic(module, self.target.arithmetic, self._kernel.allows_contraction)
        return guard_accesses(module, self.target.checks, self._kernel.get_line)

    @functools.cached_property
    def float_usage(self) -> FloatUsage:
        """What the bits of the results depend on."""
        try:
            return find_float_usage(self._module)
        except UnsupportedError:
            return FloatUsage(inexact_cause="a kernel that runs from its source text")

    @property
    def has_inexact_calls(self) -> bool:
        """Whether another overload of a built-in, or folding it, could change the results."""
        return bool(self.float_usage.inexact_cause) and not self.target.arithmetic.is_relaxed

    def generate_general(self, launch: Launch) -> GeneratedKernel:
        """The kernel that runs any slab of `launch`, given the slab's ids as a global offset.

        If the IR cannot hold the kernel, this is the user's text with an `obstacle`.
        """
        if self._kernel.mutable_globals:
            name = self._kernel.mutable_globals[0]
            reason = f"the program keeps values in the `global` variable `{name}`"
            obstacle = Diagnostic(reason, advice="Pass that memory as an argument.")
            return GeneratedKernel(self._kernel.source, self._signature.name, (), obstacle)
        key = _classify_launch(launch)
        if key not in self._general:
            try:
                source = self._print(self._lower(self._module, key))
            except UnsupportedError as error:
                source = self._make_fallback(key, error)
            self._general.setdefault(key, source)
        return self._general[key]

    def generate_specialized(self, launch: Launch, *, coarsen: bool = False) -> Variant | None:
        """The kernel for the interior of `launch`, with its small integers as constants.

        None if there is nothing to gain, or if the result could change.
        """
        general = self.generate_general(launch)
        # A driver may pick another sub-group size for other code.
        if general.obstacle or self._kernel.uses_sub_groups:
            return None
        if coarsen and (launch.local or self._signature.sees_groups):
            return None
        interior = None  # A driver may fold an inexact call of a constant with another library.
        if not self.has_inexact_calls:
            interior = find_interior(images.bind_extents(self._lowered, launch), launch)
        if interior is None and not coarsen:
            return None
        module, key = self._module, _classify_launch(launch)
        if interior is not None:
            module = specialize.fold_decisions(module, interior.outcomes)
            module = specialize.count_loops(module, _get_short_loops(interior), _MAX_TRIP_COUNT)
            constants = self._find_constants(launch, is_repeated=True)
            module = specialize.bind_constants(module, constants)
            if self._divides_by_size:
                module = specialize.bind_query(module, "get_global_size", launch.size)
        module = self._lower(module, key)
        factor = COARSENING_FACTOR if coarsen else 1
        if coarsen:
            module = coarsen_kernel(module, factor)
        if not key.has_overlap:
            module = restrict.add_restrict(module)
        source = self._print(module, general.extras)
        return Variant(source, launch.box if interior is None else interior.box, factor)

    def generate_vectorized(
        self, launch: Launch, footprint: Footprint, *, is_repeated: bool = False
    ) -> Variant | Diagnostic:
        """The loop nest for CPUs that runs any slab of `launch`, or why there is none.

        Its text has no size in it. Only if the launch `is_repeated` are large divisors constants.
        """
        general = self.generate_general(launch)
        if general.obstacle:
            return general.obstacle
        try:
            if launch.local and not self._signature.sees_groups:  # Its proof is for whole groups.
                launch = launch._replace(local=None)
                footprint = inference.compute_footprint(self._kernel, launch)
            if footprint.obstacle:
                return footprint.obstacle
            independent_dims = self._find_independent_dims(launch, footprint)
            interior = find_interior(images.bind_extents(self._lowered, launch), launch)
            if interior is None:
                raise UnsupportedError("control flow that the analysis cannot follow")
            spec = self._specify_loop_nest(
                launch, footprint, interior, independent_dims, is_repeated
            )
            variant = self._vectorized.get(spec) or self._build_loop_nest(spec, general.extras)
        except UnsupportedError as error:
            return self._kernel.diagnose(f"the kernel has {error.reason}", error.node)
        except RecursionError:
            return Diagnostic("the kernel has code that is nested very deeply")
        if not is_repeated:
            self._vectorized[spec] = variant
        return variant._replace(interior=interior.box)

    def _find_independent_dims(self, launch: Launch, footprint: Footprint) -> set[int]:
        """Neighbours that may race would race differently in lockstep."""
        if self.target.address_bits != 64:
            raise UnsupportedError("32-bit addresses")
        if launch.local:
            kernel = ungroup_kernel(self._kernel, launch.local)
            footprint = inference.compute_footprint(
                kernel, launch._replace(local=(1,) * len(launch.size))
            )
        dims = {axis.dim for axis in footprint.axes if axis.granule == 1}
        if not dims:
            raise UnsupportedError("no proof that neighbouring work-items are independent")
        return {dim for dim in dims if launch.local and launch.local[dim] % LANES == 0} or dims

    def _specify_loop_nest(
        self,
        launch: Launch,
        footprint: Footprint,
        interior: Interior,
        independent_dims: set[int],
        is_repeated: bool,
    ) -> _LoopNestSpec:
        order = choose_loop_order(interior.strides, launch.size, independent_dims)
        largest = max(
            (a.nbytes for a in launch.arguments if isinstance(a, ArrayArgument)), default=0
        )
        spec = _LoopNestSpec(
            _classify_launch(launch),
            launch.local if self._signature.sees_groups else None,
            order,
            not independent_dims.isdisjoint(order.dims[1:2]),
            1 << max((largest - 1).bit_length(), 31),
            tuple(interior.outcomes.items()),
            tuple(_find_reductions(launch, footprint, interior).items()),
        )
        specialized = spec._replace(
            trip_counts=tuple(_get_short_loops(interior).items()),
            constants=tuple(self._find_constants(launch, is_repeated=is_repeated).items()),
            global_size=launch.size if is_repeated and self._divides_by_size else None,
        )
        has_room = len(self._vectorized) < _MAX_DEFAULT_VERSIONS
        return specialized if is_repeated or has_room or specialized in self._vectorized else spec

    def _build_loop_nest(self, spec: _LoopNestSpec, extra_list: Sequence[Extra]) -> Variant:
        nest, border = LoopNest(spec.order.dims, spec.local_size), self._module
        module = specialize.fold_decisions(border, dict(spec.outcomes))
        module = optimize_private_loops(module, dict(spec.trip_counts))
        module = specialize.count_loops(module, dict(spec.trip_counts), _MAX_VECTOR_UNROLL)
        module = specialize.bind_constants(module, dict(spec.constants))
        if spec.global_size:
            module = specialize.bind_query(module, "get_global_size", spec.global_size)
        privatized = privatize.privatize_atomics(module, dict(spec.reductions))
        border, module = (
            self._lower(m, spec.launch_class, nest) for m in (border, privatized.module)
        )
        scalar = vectorize_kernel(border, (), spec.max_array_bytes)
        strip = vectorize_kernel(
            module,
            nest.consecutive,
            spec.max_array_bytes,
            nest.is_streaming,
            privatized.serial_functions,
        )
        jammed = unroll_and_jam(strip.body, nest.ids[1]) if spec.has_independent_rows else None
        loops = nest.build_loops(module, scalar.body, strip, jammed)
        body = builder.make_block(
            privatized.prologue, eliminate_dead_code(loops), privatized.epilogue
        )
        module = restrict.remove_restrict(module.replace_kernel(module.kernel._replace(body=body)))
        source = self._print(module._replace(required_local=(1, 1, 1)), extra_list, [nest.bounds])
        schedule = LoopSchedule(spec.order.dims, is_aligned=nest.is_aligned)
        if jammed and jammed.packing.args:
            schedule = schedule._replace(reuse="packed")
        elif spec.order.is_transposing:
            schedule = schedule._replace(reuse="transposed")
        return Variant(
            source, (), LANES, schedule._replace(row_count=jammed.row_count if jammed else 1)
        )

    @functools.cached_property
    def _flow(self) -> Flow:
        return Flow(self._module, self._module.kernel)

    @functools.cached_property
    def _divisor_sources(self) -> list[set[int]]:
        return self._flow.find_operand_sources(("/", "%"))

    @functools.cached_property
    def _divides_by_size(self) -> bool:
        """No parameter reaches some divisor, so the global size may."""
        return set() in self._divisor_sources

    @functools.cached_property
    def _factors(self) -> set[int]:
        return set().union(*self._flow.find_operand_sources(("*", "<<", "mul24", "mad24")))

    def _find_constants(self, launch: Launch, *, is_repeated: bool) -> dict[int, tuple[int, ...]]:
        """By position, the lanes of the integer arguments that are worth a compile.

        For any launch those are small divisors and strides. A constant row length gains nothing
        on PoCL, and on Intel's runtime it makes stencils up to ten times slower.
        """
        values = {}
        for position in sorted(self._signature.index_parameters):
            dtype, value = self._signature.parameters[position].dtype, launch.arguments[position]
            if dtype is None or dtype.base.kind not in "iu":
                continue
            lanes = [value]
            if isinstance(value, bytes):
                lane_count = self._module.kernel.parameters[position].type.count
                lanes = np.frombuffer(value, dtype.base, lane_count).tolist()
            magnitude = max(map(abs, lanes))
            is_small = magnitude <= _MAX_BOUND_INTEGER
            is_divisor = any(position in sources for sources in self._divisor_sources)
            is_stride = 0 < magnitude <= _MAX_BOUND_FACTOR and position in self._factors
            if (
                (is_small or is_divisor)
                if is_repeated
                else (is_stride or (is_small and is_divisor))
            ):
                values[position] = tuple(lanes)
        return values

    def _lower(self, module: Module, key: _LaunchClass, nest: LoopNest | None = None) -> Module:
        """The passes that every kind of generated kernel goes through."""
        if key.has_overlap:
            module = restrict.remove_restrict(module)
        module = work_items.expand_linear_ids(module, key.dims)
        if nest is not None:
            module = nest.bind_work_items(module)
        module = work_items.rebase_work_items(module, key.dims)
        return rebase.name_samplers(rebase.rebase_images(module))

    def _print(
        self, module: Module, extra_list: Sequence[Extra] | None = None, last: Sequence[Node] = ()
    ) -> GeneratedKernel:
        """`extra_list` is the general kernel's, so that every variant takes the same arguments."""
        module = rebase.rebase_pointers(lower_primitives(module, self.target.arithmetic))
        extra_list = extras.find_extras(module) if extra_list is None else tuple(extra_list)
        variables = [*(extras.make_extra(module, extra) for extra in extra_list), *last]
        module = lift_parameters(extras.append_parameters(module, variables))
        if self.target.arithmetic.is_cpu and not allows_driver_vectorizer(module):
            module = module._replace(disables_vectorizer=True)
        verify_module(module)
        text, entry = print_module(module, is_for_cpu=self.target.arithmetic.is_cpu)
        return GeneratedKernel(text, entry, extra_list, sites=self._guarded.sites)

    def _make_fallback(self, key: _LaunchClass, error: UnsupportedError) -> GeneratedKernel:
        text = self._kernel.source
        if key.has_overlap:
            words = ("restrict", "__restrict", "__restrict__")
            text = (
                "".join(f"#undef {word}\n#define {word}\n" for word in words) + f"#line 1\n{text}"
            )
        reason = f"the kernel has {error.reason}"
        obstacle = self._kernel.diagnose(reason, error.node, "Rewrite it without that.")
        return GeneratedKernel(text, self._signature.name, (), obstacle)


def _classify_launch(launch: Launch) -> _LaunchClass:
    arrays = [argument for argument in launch.arguments if isinstance(argument, ArrayArgument)]
    has_overlap = any(
        a.block == b.block and a.start < b.start + b.nbytes and b.start < a.start + a.nbytes
        for a, b in combinations(arrays, 2)
    )
    return _LaunchClass(len(launch.size), has_overlap)


def _get_short_loops(interior: Interior) -> dict[int, int]:
    return {loop: count for loop, count in interior.trip_counts.items() if count <= _MAX_TRIP_COUNT}


def _find_reductions(
    launch: Launch, footprint: Footprint, interior: Interior
) -> Mapping[int, privatize.Reduction]:
    """The merged arrays that integer atomics change, if they fit in private memory together."""
    reductions = {}
    for position, merge in footprint.merges.items():
        calls = frozenset(call for call, target in interior.atomics.items() if target == position)
        if calls:
            element_count = launch.arguments[position].nbytes // merge.dtype.itemsize
            reductions[position] = privatize.Reduction(merge, element_count, calls)
    total_bytes = sum(launch.arguments[position].nbytes for position in reductions)
    return reductions if total_bytes <= privatize.MAX_PRIVATE_BYTES else {}
