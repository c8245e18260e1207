"""Which generated kernels a device runs for one launch, and the enqueues that cover a slab."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from yokecl.compiler.pipeline import KernelCompiler
from yokecl.compiler.results import Axis, Box, Diagnostic, Footprint, Launch, LoopSchedule, Variant
from yokecl.compiler.transforms.loop_nest import LoopBounds
from yokecl.driver import builds
from yokecl.driver.context import Context
from yokecl.driver.device import Device
from yokecl.errors import BuildError
from yokecl.planning import tiles
from yokecl.runtime.history import Compiled

if TYPE_CHECKING:
    from yokecl.runtime.plan import Plan

type Steps = list[tuple[builds.Build, list[tiles.Tile]]]

MIN_VECTORIZED_ITEMS = 1 << 18
"""A smaller launch starts with the general kernel, which takes less time to generate and build."""
_MIN_VECTORIZED_ACCESSES = 1 << 22
_MIN_STREAMED_BYTES = 48 << 20
_MAX_CACHED_STEPS = 1024


def can_vectorize(device: Device) -> bool:
    """Whether the device runs loop nests."""
    return device.kind == "cpu" and not device.simulated


def vectorizes_first_launch(compiler: KernelCompiler, launch: Launch, footprint: Footprint) -> bool:
    """The scalar and vector overloads of an inexact built-in differ, so a launch keeps to one."""
    item_count = math.prod(launch.size)
    is_heavy = item_count * footprint.accesses_per_item >= _MIN_VECTORIZED_ACCESSES
    return item_count >= MIN_VECTORIZED_ITEMS or is_heavy or compiler.has_inexact_calls


class Variants:
    """Variant 0 runs from the first launch. Variants 1 and 2 are built if the launch repeats."""

    def __init__(self, plan: "Plan", device: Device, context: Context) -> None:
        self._device, self._context, self._source = device, context, plan.source
        self._launch, self._layout, self._built = plan.launch, plan.layout, plan.history.variants
        self._compiler = plan.select_compiler(device)
        self.general = self._compiler.generate_general(plan.launch)
        self._stack_limit = tiles.stack_limit(plan.signature.private_bytes)
        self._steps: dict[tuple[Box, int, int, bool], Steps] = {}
        if not self.is_attempted(0):
            with contextlib.suppress(BuildError):  # A driver may lack clang's vector extensions.
                self.build_variant(0)

    @functools.cached_property
    def general_build(self) -> builds.Build:
        """Not needed where variant 0 is a loop nest."""
        return self._source.build(self._context, self._device, self.general)

    def get_variant(self, index: int) -> Compiled | None:
        """The variant, if it is built. None for variant 0 means the general kernel."""
        variant = self._built.get((self._device.index, index))
        return variant if variant and variant.build.context is self._context else None

    def is_attempted(self, index: int) -> bool:
        """Whether the variant is built, or known not to exist."""
        is_missing = self._built.get((self._device.index, index), False) is None
        return is_missing or self.get_variant(index) is not None

    def build_variant(self, index: int) -> None:
        """Generate and compile a variant, if there is one."""
        compiled = None
        try:
            if variant := next(itertools.islice(self._generate_variants(), index, None), None):
                build = self._source.build(self._context, self._device, variant.source)
                if variant.lanes > 1 or build.group_limit >= math.prod(self._launch.local or ()):
                    compiled = Compiled(build, variant)
        finally:
            self._built[self._device.index, index] = compiled

    def _generate_variants(self) -> Iterator[Variant | None]:
        launch, device, compiler = self._launch, self._device, self._compiler
        default, vectorizes = None, can_vectorize(device)
        if vectorizes and vectorizes_first_launch(compiler, launch, self._layout.footprint):
            loop_nest = compiler.generate_vectorized(launch, self._layout.footprint)
            default = None if isinstance(loop_nest, Diagnostic) else loop_nest
        yield default
        if vectorizes:
            loop_nest = compiler.generate_vectorized(
                launch, self._layout.footprint, is_repeated=True
            )
            if not isinstance(loop_nest, Diagnostic):
                yield from [loop_nest] * (loop_nest != default)
                return
        elif not device.simulated and Axis(0, 1) in self._layout.footprint.axes:
            yield from filter(None, [compiler.generate_specialized(launch, coarsen=True)])
        yield from filter(None, [compiler.generate_specialized(launch)])

    def plan_steps(self, box: Box, index: int, shape: int, is_repeated: bool) -> Steps:
        """The enqueues that run `box`: a variant where it applies, else the general kernel."""
        compiled = self.get_variant(index)
        key = (box, index if compiled else 0, shape, is_repeated)
        steps = self._steps.get(key)
        if steps is None:
            if len(self._steps) > _MAX_CACHED_STEPS:
                self._steps.clear()
            is_exact = is_repeated and box[0] == self._layout.whole[0]
            steps = self._plan_steps(box, compiled or self.get_variant(0), shape, is_exact)
            self._steps[key] = steps
        return steps

    def _plan_steps(self, box: Box, compiled: Compiled | None, shape: int, is_exact: bool) -> Steps:
        if compiled is None:
            return [(self.general_build, self._cover_box(self.general_build, box, shape, is_exact))]
        build, variant = compiled
        if variant.schedule:
            return [(build, [self._tile_loop_nest(box, variant.interior, variant.schedule)])]
        core, borders = tiles.around(box, self._round_to_groups(variant.interior), variant.lanes)
        steps = (
            [(build, self._cover_box(build, core, shape, is_exact, variant.lanes))] if core else []
        )
        general = self.general_build  # Borders are too thin for another shape to pay.
        border_tiles = [
            t for border in borders for t in self._cover_box(general, border, 0, is_exact)
        ]
        return [*steps, (general, border_tiles)]

    def _tile_loop_nest(self, box: Box, interior: Box, schedule: LoopSchedule) -> tiles.Tile:
        layout = self._layout
        reduced = [layout.totals[block] for block in layout.merges]
        min_items = 64 * sum(need.stop - need.start for need in reduced if need)
        tile_shape = tiles.choose_tile_shape(box, schedule, self._device.compute_units, min_items)
        is_reread = any(need and need.rereads for need in layout.totals)
        is_idempotent = not (is_reread or layout.merges or schedule.is_aligned)
        fills_lines = schedule.reuse == "none" and schedule.row_count == 1
        is_streaming = fills_lines and not is_reread and layout.traffic >= _MIN_STREAMED_BYTES
        bounds = LoopBounds(box, interior, tile_shape, is_streaming, is_idempotent)
        counts = tuple(
            -(-(len(ids) - side // 4) // side) for ids, side in zip(box, tile_shape, strict=True)
        )
        return tiles.Tile(counts, (1,) * len(box), (0,) * len(box), (bounds.pack(),))

    def _cover_box(
        self, build: builds.Build, box: Box, shape: int, is_exact: bool, lanes: int = 1
    ) -> list[tiles.Tile]:
        if self._launch.local is not None or self.general.obstacle:
            return [tiles.tile(box, self._launch.local)]
        device, limit = self._device, build.group_limit
        if device.kind == "cpu":
            limit = min(limit, self._stack_limit)
        grouping = tiles.Grouping(
            device.kind == "cpu",
            device.compute_units,
            limit,
            device.max_group_shape,
            device.compiles_per_local_size,
            shape,
            is_exact,
            lanes,
        )
        return tiles.cover(box, grouping)

    def _round_to_groups(self, box: Box) -> Box:
        launch = self._launch
        return tuple(
            range(ids.start + (first - ids.start) % group, ids.stop - (ids.stop - first) % group)
            for ids, first, group in zip(box, launch.offset, launch.local or (1,) * 3, strict=False)
        )
