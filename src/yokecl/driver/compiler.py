"""Runs a driver's compiler, and turns its refusal into a `BuildError`."""

import re
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from yokecl.driver import api
from yokecl.errors import BuildError

_ATTEMPT_COUNT = 3
_REJECTED = (cl.status_code.BUILD_PROGRAM_FAILURE, cl.status_code.INVALID_BUILD_OPTIONS)

# How drivers name the main file in their logs: PoCL, NVIDIA and Mali, Oclgrind, Intel.
_MAIN_FILE = re.compile(
    r"(?:\S*tempfile\w*[-\w]*\.cl|<kernel>|<source>|input\.cl|^\d+)(?=:\d+:)", re.M
)


def compile_program(
    context: Any, device: Any, text: str, options: Sequence[str] = (), name: str = "<source>"
) -> Any:
    """Build `text` in a PyOpenCL context for one of its devices."""
    for attempts_left in reversed(range(_ATTEMPT_COUNT)):
        program = api.Program(context, text)
        try:
            build_program(program, device, options)
            break
        except api.Error as error:
            if error.code not in _REJECTED:
                raise
            log = program.get_build_info(device, cl.program_build_info.LOG).strip() or str(error)
        # PoCL can fail, with no word of any line, while another process builds the same text.
        if not attempts_left or re.search(r":\d+:\d+:", log):
            log = _MAIN_FILE.sub(lambda _: name, log)
            raise BuildError(f"{name} does not build on {device.name.strip()}:\n{log}")
    return program


def build_program(program: Any, device: Any, options: Sequence[str]) -> None:
    """Build a program that was made from source or from a binary."""
    program._build(" ".join(options).encode(), [device])
