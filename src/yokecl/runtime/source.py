"""A program's text as each device of its team compiles it."""

import functools
from collections.abc import Sequence

from yokecl import cache
from yokecl.compiler.frontend.directives import find_conditional_names
from yokecl.compiler.frontend.headers import HeaderStore, check_file_size
from yokecl.compiler.frontend.options import get_driver_options
from yokecl.compiler.frontend.prelude import LANGUAGE_MACROS
from yokecl.compiler.frontend.preprocessor import resolve_source
from yokecl.compiler.frontend.unit import TranslationUnit, parse_resolved
from yokecl.compiler.pipeline import KernelCompiler, Target
from yokecl.compiler.results import ArithmeticTarget, BoundsChecks, GeneratedKernel, Launch
from yokecl.compiler.transforms.images import get_image_binding
from yokecl.driver import api, builds, compiler, images, probe
from yokecl.driver.context import Context, context_of
from yokecl.driver.device import Device
from yokecl.errors import BuildError, Error

_RELAXED_OPTIONS = frozenset(
    {
        "-cl-fast-relaxed-math",
        "-cl-unsafe-math-optimizations",
        "-cl-finite-math-only",
        "-cl-no-signed-zeros",
        "-cl-mad-enable",
        "-cl-denorms-are-zero",
    }
)


@functools.lru_cache(256)
def _create_compiler(unit: TranslationUnit, kernel_name: str, target: Target) -> KernelCompiler:
    return KernelCompiler(unit.get_kernel(kernel_name), target)


class Source:
    """The parsed, self-contained text. Raises `BuildError` if it is wrong for every device."""

    def __init__(
        self,
        text: str,
        options: tuple[str, ...],
        name: str,
        team: Sequence[Device],
        headers: HeaderStore,
    ) -> None:
        check_file_size(name, len(text))
        self._driver_options = get_driver_options(options)
        self.is_relaxed = not _RELAXED_OPTIONS.isdisjoint(options)
        """The user has given up reproducible results."""
        self.team_key = cache.digest([device.identity for device in team])
        names = find_conditional_names(text, options, headers)
        compilers = {device.index: device for device in team}
        units = {
            index: _parse_for_device(text, options, name, headers, names, device)
            for index, device in compilers.items()
        }
        self.units = [units[device.index] for device in team]
        self.excluded: dict[int, Error] = {}
        """The error of each device, by its index in the team, that cannot run the program."""
        for device_index, (device, unit) in enumerate(zip(team, self.units, strict=True)):
            try:
                self._check_device(device, unit)
            except BuildError as error:
                self.excluded[device_index] = error
        usable = [index for index in range(len(team)) if index not in self.excluded]
        if not usable:
            raise self.excluded[0]
        self.unit, self._first_device = self.units[usable[0]], team[usable[0]]
        for device_index in usable[1:]:
            if reason := self._find_conflict(team[device_index], self.units[device_index]):
                self.excluded[device_index] = BuildError(reason)
        self.digest = cache.digest((self.unit.source, options))
        self._shared_program = builds.SharedProgram(self.unit.source, self._driver_options, name)
        self.variable_spans = [(id(self), id(self) + 1, True)] if self.unit.mutable_globals else []
        """An address range that stands for the `global` variables when launches are ordered."""

    def get_compiler(
        self, kernel_name: str, device: Device | None = None, checks: BoundsChecks | None = None
    ) -> KernelCompiler:
        """The generator of a kernel's code for `device`, or for the first usable device."""
        device = device or self._first_device
        arithmetic = ArithmeticTarget(
            is_cpu=device.kind == "cpu" and not device.simulated,
            has_fma=device.has_fma,
            has_double=device.has_double,
            couples_lanes=device.couples_vector_lanes,
            is_relaxed=self.is_relaxed,
        )
        target = Target(device.address_bits, arithmetic=arithmetic, checks=checks or BoundsChecks())
        return _create_compiler(self.unit, kernel_name, target)

    def select_compiler(
        self, kernel_name: str, device: Device, launch: Launch, checks: BoundsChecks | None = None
    ) -> KernelCompiler:
        """The generator that `device` uses for `launch`. It lowers images if that applies."""
        default = self.get_compiler(kernel_name, device, checks)
        binding = get_image_binding(launch)
        if binding is None or not images.prefers_buffers(device):
            return default
        target = default.target._replace(image_binding=binding)
        lowering = _create_compiler(self.unit, kernel_name, target)
        return default if lowering.generate_general(launch).obstacle else lowering

    def build(self, context: Context, device: Device, slab: GeneratedKernel) -> builds.Build:
        """Compile a generated kernel."""
        options = tuple(option for option in self._driver_options if option != "-Werror")
        options += () if self.is_relaxed else device.exact_math_options
        if self.unit.mutable_globals:
            if device.index != self._first_device.index:
                raise BuildError(f"the program's `global` variables are not on {device}")
            return self._shared_program.build_kernel(context, device, slab.entry)
        return builds.build(context, device, slab.text, slab.entry, options, self.unit.name)

    def _check_device(self, device: Device, unit: TranslationUnit) -> None:
        """Raise `BuildError` if `device` cannot run the program."""
        # The driver decides whether the source is valid, and has the better log.
        if unit.errors or "-Werror" in unit.options:
            try:
                context = context_of(device)
                with context.guard:
                    compiler.compile_program(
                        context.cl, device.cl, unit.source, self._driver_options, unit.name
                    )
            except BuildError as error:
                if not device.ignores_line_directives:
                    raise
                raise BuildError(unit.correct_log(str(error))) from None
            except api.Error as error:
                raise BuildError(f"{device} cannot compile {unit.name}: {error}") from None
        if unit.mutable_globals and not probe.shares_global_variables(device, unit.options):
            raise BuildError(
                f"{unit.name} writes the `global` variable `{unit.mutable_globals[0]}`, but"
                f" {device} does not keep such variables between kernels; pass that memory as an"
                " argument"
            )

    def _find_conflict(self, other: Device, unit: TranslationUnit) -> str | None:
        """Why `other`, which compiles `unit`, cannot share launches with the first device."""
        first = self._first_device
        if not unit.is_same_program(self.unit):
            cause = (
                "#if lines"
                if first.has_double == other.has_double
                else "`double` literals or #if lines"
            )
            return f"the source's {cause} give {other} other code than {first}"
        if self.unit.mutable_globals:
            return f"the program's `global` variables are on {first}"
        is_same_model = (first.platform, first.name) == (other.platform, other.name)
        if not is_same_model and self.unit.uses_sub_groups:
            return f"the program uses sub-groups, whose size may differ on {other} and {first}"
        return None


def _parse_for_device(
    text: str,
    options: tuple[str, ...],
    name: str,
    headers: HeaderStore,
    names: frozenset[str],
    device: Device,
) -> TranslationUnit:
    """Parse with the device's values for the macros `names`, and for others as the need appears.

    A probe costs a compile, so plain OpenCL C 1.2 is parsed without the `LANGUAGE_MACROS`.
    """
    if not device.has_double:  # Its compiler takes a literal such as `0.5` for a `float`.
        options += ("-cl-single-precision-constant",)
    if "__OPENCL_C_VERSION__" in names or any(o.startswith("-cl-std=CL3") for o in options):
        names |= LANGUAGE_MACROS
    while True:
        macros = probe.query_macros(device, names, options) if names else {}
        resolved = resolve_source(text, options, macros, name, headers)
        # A computed `#include` can bring in conditions that no scan of the tokens had found.
        required = find_conditional_names(resolved, options) if resolved != text else names
        if required <= names:
            unit = _parse_once(resolved, options, tuple(macros.items()), name)
            if not unit.errors or names >= LANGUAGE_MACROS:
                return unit
            required = LANGUAGE_MACROS
        names |= required


@functools.lru_cache(32)
def _parse_once(
    text: str, options: tuple[str, ...], macros: tuple[tuple[str, str | None], ...], name: str
) -> TranslationUnit:
    return parse_resolved(text, options, dict(macros), name)
