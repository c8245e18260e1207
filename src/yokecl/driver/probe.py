"""Finds out by experiment what a driver's flags do not tell. Answers are cached on disk.

The probes look at host memory without mapping it first. No launch may do that, but it is the
only way to see whether a driver keeps a copy.
"""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from yokecl import cache
from yokecl.driver import api, host
from yokecl.driver.compiler import compile_program
from yokecl.driver.context import context_of
from yokecl.driver.device import Device, Sharing
from yokecl.driver.signals import create_context
from yokecl.errors import BuildError, DeviceError

_WORD_COUNT = 4096
_SOURCE = """
kernel void bump(global uint *words) { words[get_global_id(0)] += 1; }
"""


def get_fingerprint(device: Any) -> tuple[Any, ...]:
    """The part of a cache key that identifies a `pyopencl.Device` and its driver."""
    return (
        device.platform.version,
        device.name,
        device.version,
        device.driver_version,
        device.max_compute_units,
        device.extensions,
    )


def sharing(device: Any, alignment: int) -> Sharing:
    """How a `pyopencl.Device` treats host memory. Raises if it cannot run a kernel at all."""
    key = ("buffer sharing", get_fingerprint(device))
    cached = cache.load(key)
    if cached is None:
        cached = _SharingProbe(device).sharing(alignment)
        cache.store(key, cached)
    return Sharing(*cached)


class _SharingProbe:
    def __init__(self, device: Any) -> None:
        self.device = device
        self.context = create_context([device])
        self.queue = api.CommandQueue(self.context, device)
        self.program = compile_program(self.context, device, _SOURCE, [], "a trivial kernel")
        self.bump = api.Kernel(self.program, "bump")
        self.pages = host.pageable(4 * _WORD_COUNT + host.PAGE)

    def sharing(self, alignment: int) -> Sharing:
        self.check_results()
        for step in (alignment, host.PAGE):
            if self.bumps_in_place(step, imports=False):
                return Sharing(True, False, step)
        offered = "cl_arm_import_memory" in self.device.extensions  # Also the start of its kinds.
        if offered and self.bumps_in_place(host.PAGE, imports=True):
            return Sharing(True, True, host.PAGE)
        return Sharing(False, False, alignment)

    def run(self, kernel: Any, memory: api.Memory, size: tuple[int, ...]) -> None:
        kernel.set_arg(0, memory)
        api.launch(self.queue, kernel, size, (1,) * len(size), None).wait()

    def check_results(self) -> None:
        words = np.arange(_WORD_COUNT, dtype=np.uint32)
        buffer = api.Buffer(self.context, api.READ_WRITE, words.nbytes)
        api.write_buffer(self.queue, buffer, words, 0, None, True)
        self.run(self.bump, buffer, (64,))
        api.read_buffer(self.queue, buffer, words, 0, None, True)
        if words[:65].tolist() != [*range(1, 65), 64]:
            raise DeviceError("a trivial kernel gave a wrong result")

    def bumps_in_place(self, step: int, *, imports: bool) -> bool:
        address = self.pages.address + step % host.PAGE
        memory = host.view(address, 4 * _WORD_COUNT)
        words = np.frombuffer(memory, np.uint32)
        words[:] = 7
        try:
            if imports:
                buffer = api.import_memory(self.context, api.READ_WRITE, address, words.nbytes)
            else:
                buffer = api.Buffer(self.context, api.READ_WRITE | api.USE_HOST_PTR, 0, memory)
            self.run(self.bump, buffer, (64,))
            first = words[:64].copy()
            words[:] = 20
            self.run(self.bump, buffer, (64,))
            buffer.release()
        except api.Error:
            return False
        return bool((first == 8).all() and (words[:64] == 21).all())


_MAX_EXPANSION_BYTES = 256
_GLOBAL_VARIABLE_SOURCE = """
global int variable;
kernel void store(global int *out) { variable = 7; }
kernel void load(global int *out) { *out = variable; }
"""


def query_macros(
    device: Device, names: Iterable[str], options: Iterable[str]
) -> dict[str, str | None]:
    """What each name expands to in the device's compiler; None where it is not a macro.

    A name may also be an operator such as `__has_builtin`, or a call, `__has_builtin(name)`.
    """
    names = sorted(names)
    options = _select_language_options(options)
    key = ("macros", get_fingerprint(device.cl), names, options)
    expansions: dict[str, str | None] | None = cache.load(key)
    if expansions is None:
        texts = np.empty(len(names), f"S{_MAX_EXPANSION_BYTES}")
        source = _format_macro_probe(names)
        with open_kernels(device, source, options, texts) as run_kernel:
            run_kernel("yokecl_macros", _MAX_EXPANSION_BYTES, (1,))
        expansions = {
            name: text[2:-1].decode() if text else None
            for name, text in zip(names, texts, strict=True)
        }
        cache.store(key, expansions)
    return expansions


def shares_global_variables(device: Device, options: Iterable[str]) -> bool:
    """Whether one kernel of a program reads what another stored in a `global` variable.

    PoCL 3 compiles such a program under `-cl-std=CL2.0`, but gives each kernel its own copy.
    """
    options = _select_language_options(options)
    key = ("global variables", get_fingerprint(device.cl), options)
    is_shared: bool | None = cache.load(key)
    if is_shared is None:
        loaded = np.zeros(1, np.int32)
        with open_kernels(device, _GLOBAL_VARIABLE_SOURCE, options, loaded) as run_kernel:
            run_kernel("store", 1, (1,))
            run_kernel("load", 1, (1,))
        is_shared = bool(loaded[0] == 7)
        cache.store(key, is_shared)
    return is_shared


def _select_language_options(options: Iterable[str]) -> list[str]:
    return [option for option in options if option.startswith("-cl-")]


def _format_macro_probe(names: list[str]) -> str:
    lines = ["#define YOKECL_QUOTE(text) #text", "#define YOKECL_TEXT(name) YOKECL_QUOTE(name)"]
    body = []
    for index, name in enumerate(names):
        assert re.fullmatch(r"[\w$]+(\(\w+\))?", name)
        macro = name.partition("(")[0]
        # An operator without an operand is a syntax error, even inside a macro's argument.
        value = "1" if name == macro and name.startswith(("__has_", "__is_")) else name
        declaration = f"constant char yokecl_{index}[{_MAX_EXPANSION_BYTES}]"
        lines += [f"#ifdef {macro}", f'{declaration} = "=" YOKECL_TEXT(({value}));']
        lines += ["#else", f'{declaration} = "";', "#endif"]
        offset = index * _MAX_EXPANSION_BYTES
        body.append(f"yokecl_out[{offset} + yokecl_i] = yokecl_{index}[yokecl_i];")
    lines += ["kernel void yokecl_macros(global char *yokecl_out) {"]
    return "\n".join([*lines, "size_t yokecl_i = get_global_id(0);", *body, "}"])


@contextlib.contextmanager
def open_kernels(
    device: Device, source: str, options: Sequence[str], data: np.ndarray[Any, Any]
) -> Iterator[Callable[[str, int, tuple[int] | None], None]]:
    """Yields a function that runs a kernel, given its name, global size and local size.

    Its one argument is a buffer, which is uploaded from `data` first and downloaded into it last.
    """

    def run_kernel(name: str, global_size: int, local_size: tuple[int] | None) -> None:
        kernel = api.Kernel(program, name)
        kernel.set_arg(0, buffer)
        api.launch(queue, kernel, (global_size,), local_size, None).wait()

    try:
        context = context_of(device)
        with context.guard:
            program = compile_program(context.cl, device.cl, source, options)
            queue = api.CommandQueue(context.cl, device.cl)
            buffer = api.Buffer(context.cl, api.READ_WRITE, data.nbytes)
            api.write_buffer(queue, buffer, data, 0, None, True)
            yield run_kernel
            api.read_buffer(queue, buffer, data, 0, None, True)
    except api.Error as error:
        raise BuildError(f"{device} cannot compile: {error}") from None
