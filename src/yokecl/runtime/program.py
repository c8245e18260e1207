"""OpenCL C source and the team that runs it."""

import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from yokecl.compiler.frontend.headers import HeaderSnapshot, HeaderStore
from yokecl.compiler.frontend.options import get_include_directories, split_options
from yokecl.driver import discovery
from yokecl.driver.device import Device
from yokecl.errors import ArgumentError, BuildError
from yokecl.files.source import read_source
from yokecl.runtime.kernel import Kernel
from yokecl.runtime.source import Source

type Team = str | Device | Iterable[Device] | None


class NoSuchKernel(ArgumentError, AttributeError, KeyError):
    """Raised for `program.name` and `program["name"]` alike."""

    __str__ = Exception.__str__


class Program:
    """Kernels are `program.name` and `program["name"]`. Thread-safe and picklable.

    Wrong source raises `BuildError` here. A device compiles a kernel when it first runs it.
    """

    def __init__(
        self,
        source: str,
        *,
        options: str | Sequence[str] = (),
        devices: Team = None,
        name: str = "<source>",
    ) -> None:
        """`devices` is a list of `Device`s or a string as for `yk.devices`; `name` is for logs."""
        if not isinstance(source, str):
            raise ArgumentError(
                f"source must be a string, not {type(source).__name__};"
                " Program.from_file reads a file"
            )
        tokens = split_options(options)
        headers = HeaderStore(get_include_directories(tokens), read_source)
        self._initialize(source, tokens, devices, name, headers)

    def _initialize(
        self, source: str, options: tuple[str, ...], devices: Team, name: str, headers: HeaderStore
    ) -> None:
        source = source.removeprefix("\ufeff")
        if "\0" in source:
            raise BuildError(f"{name} holds a NUL character, so it is not OpenCL C source")
        is_selector = devices is None or isinstance(devices, str)
        self.devices = _resolve_team(devices)
        options = tuple(option for option in options if not option.startswith("-I"))
        self.parsed = Source(source, options, name, self.devices, headers)
        team = devices if is_selector else self.devices
        self.recipe = (source, options, team, name, headers.take_snapshot())
        """The arguments of `rebuild`. They refer to no file."""
        self.kernels: tuple[str, ...] = tuple(self.parsed.unit.signatures)
        """The kernels' names."""
        self._kernels = {each: Kernel(self, each) for each in self.kernels}
        for each, kernel in self._kernels.items():
            if each not in vars(self) and not hasattr(Program, each):
                setattr(self, each, kernel)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        options: str | Sequence[str] = (),
        devices: Team = None,
    ) -> "Program":
        """The program in a file. Its directory is searched first for `#include` files."""
        tokens = split_options(options)
        directories = [str(Path(path).resolve().parent), *get_include_directories(tokens)]
        headers = HeaderStore(directories, read_source)
        program = cls.__new__(cls)
        program._initialize(read_source(path), tokens, devices, Path(path).name, headers)
        return program

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._kernels:
            unread = "".join(f"; libclang says {error}" for error in self.parsed.unit.errors[:1])
            known = ", ".join(self.kernels) or "none"
            raise NoSuchKernel(f"there is no kernel {name!r}. The program has: {known}{unread}")
        return self._kernels[name]

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __contains__(self, name: object) -> bool:
        return name in self._kernels

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuild, self.recipe

    def __repr__(self) -> str:
        return f"<Program {', '.join(self.kernels)} on {', '.join(map(str, self.devices))}>"


def rebuild(
    source: str,
    options: tuple[str, ...],
    devices: Any,
    name: str,
    headers: HeaderSnapshot | None = None,
) -> Program:
    """An unpickled program. Tasks that each carry a copy share one, and what it has learned."""
    if headers is None:  # A pickle of version 0.1.0 has `-I` options instead.
        return Program(source, options=options, devices=devices, name=name)
    return _rebuild_once(source, options, devices, name, headers, _resolve_team(devices))


@functools.lru_cache(32)
def _rebuild_once(
    source: str,
    options: tuple[str, ...],
    devices: Any,
    name: str,
    headers: HeaderSnapshot,
    team: tuple[Device, ...],
) -> Program:
    program = Program.__new__(Program)
    program._initialize(source, options, devices, name, HeaderStore.from_snapshot(headers))
    return program


def _resolve_team(devices: Team) -> tuple[Device, ...]:
    if devices is None or isinstance(devices, str):
        return tuple(discovery.devices(devices))
    team = tuple(devices) if isinstance(devices, Iterable) else (devices,)
    if not team or not all(isinstance(each, Device) for each in team):
        raise ArgumentError(
            f'devices must be a string such as "gpu", or some of yk.devices(), not {devices!r}'
        )
    return team
