"""The arguments of a `run` or `explain` command line, parsed but not yet checked against files."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import yokecl as yk
from yokecl.files.formats import get_format_name
from yokecl.files.stored import Shape

_SAMPLER_WORDS: dict[str, tuple[str, Any]] = {
    **{word: ("filter", word) for word in ("nearest", "linear")},
    **{
        w: ("addressing", w)
        for w in ("clamp_to_edge", "clamp", "repeat", "mirrored_repeat", "none")
    },
    "normalized": ("normalized", True),
}


class UsageError(yk.ArgumentError):
    """The command line is wrong."""


@dataclass(frozen=True)
class Request:
    """The command line's settings, by parameter name."""

    values: dict[str, Any]
    inputs: dict[str, Path]
    outputs: dict[str, Path]
    shapes: dict[str, Shape]
    types: dict[str, np.dtype[Any]]
    series: dict[str, int]


def choose_kernel(program: yk.Program, name: str | None, source: Path) -> yk.Kernel:
    if not program.kernels:
        raise UsageError(f"{source} defines no kernel")
    if name is None and len(program.kernels) == 1:
        name = program.kernels[0]
    if name is None or name not in program.kernels:
        raise UsageError(f"{source} defines {', '.join(program.kernels)}: choose with --kernel")
    return program[name]


def parse_request(
    kernel: yk.Kernel,
    bindings: Sequence[str],
    outs: Sequence[str],
    shapes: Sequence[str],
    types: Sequence[str],
    series: Sequence[str],
) -> Request:
    """Without `NAME=`, an option has a default target.

    That is the only unbound array for `--out`, the outputs for `--shape` and `--type`, and the
    TIFF inputs for `--series`.
    """
    parameters = {parameter.name: parameter for parameter in kernel.parameters}
    arrays = [name for name, p in parameters.items() if p.kind in ("buffer", "image")]
    bound = _group_by_name(kernel, "", bindings, parameters, [])
    unbound = [name for name in arrays if name not in bound]
    named = _group_by_name(kernel, "--out ", outs, arrays, unbound if len(unbound) == 1 else [])
    outputs = {name: _parse_path(name, text) for name, text in named.items()}
    if len({path.resolve() for path in outputs.values()}) < len(outputs):
        raise UsageError("two outputs name the same file")
    unnamed = list(outputs) or unbound
    inputs = {name: _parse_path(name, bound[name]) for name in arrays if name in bound}
    tiff_names = [name for name in inputs if series and get_format_name(inputs[name]) == "tiff"]
    return Request(
        {n: _parse_value(parameters[n], text) for n, text in bound.items() if n not in arrays},
        inputs,
        {n: outputs[n] for n in arrays if n in outputs},
        {
            name: parse_sizes("--shape", text)
            for name, text in _group_by_name(kernel, "--shape ", shapes, arrays, unnamed).items()
        },
        {
            name: _parse_dtype(text)
            for name, text in _group_by_name(kernel, "--type ", types, arrays, unnamed).items()
        },
        {
            name: _parse_series_index(text)
            for name, text in _group_by_name(
                kernel, "--series ", series, tiff_names, tiff_names
            ).items()
        },
    )


def parse_sizes(option: str, text: str) -> Shape:
    words = re.split("[,xX\N{MULTIPLICATION SIGN}]", text.strip("()[], "))
    if not all(word.strip().isdecimal() and int(word) for word in words):
        raise UsageError(f"{option} takes positive whole numbers such as 1080,1920, not {text!r}")
    return tuple(map(int, words))


def _group_by_name(
    kernel: yk.Kernel,
    option: str,
    words: Sequence[str],
    names: Iterable[str],
    unnamed: Sequence[str],
) -> dict[str, str]:
    found: dict[str, str] = {}
    for word in words:
        name, equals, text = word.partition("=")
        targets, text = ([name], text) if equals else (list(unnamed), word)
        if not targets or not set(targets) <= set(names):
            raise UsageError(
                f"{option}{word}: expected NAME=VALUE, where {kernel.name}'s names for this are "
                f"{', '.join(names) or 'none'}"
            )
        for target in targets:
            if target in found:
                raise UsageError(f"{option}{target} is given twice")
            found[target] = text
    return found


def _parse_path(name: str, text: str) -> Path:
    if not text:
        raise UsageError(f"{name}= lacks the name of a file")
    return Path(text).expanduser()


def _parse_series_index(text: str) -> int:
    if not text.strip().isdecimal():
        raise UsageError(f"--series takes an index from 0, not {text!r}")
    return int(text)


def _parse_dtype(text: str) -> np.dtype[Any]:
    # `float` and `int` are 32 bits in the kernel and 64 to NumPy, so a type must state its width.
    if not re.fullmatch(r"u?int(8|16|32|64)|float(16|32|64)|[<>]?([ui][1248]|f[248])", text):
        raise UsageError(f"--type takes a type such as uint16, float32 or '>u2', not {text!r}")
    return np.dtype(text)


def _parse_value(parameter: yk.Parameter, text: str) -> Any:
    if parameter.kind == "sampler":
        return _parse_sampler(parameter.name, text)
    is_composite = parameter.dtype is not None and parameter.dtype.kind == "V"
    try:
        if parameter.kind == "local":
            return yk.Local(int(text))
        return tuple(map(_parse_number, text.split(","))) if is_composite else _parse_number(text)
    except ValueError:
        expected = (
            "numbers with commas between them" if is_composite else "one number, such as 3 or 0.5"
        )
        if parameter.kind == "local":
            expected = "a number of bytes"
        raise UsageError(
            f"`{parameter.type_name} {parameter.name}` takes {expected}, not {text!r}"
        ) from None


def _parse_number(text: str) -> int | float:
    text = text.strip().lower()
    if re.fullmatch(r"[-+]?(\d+|0x[\da-f]+)", text):
        return int(text, 16 if "x" in text else 10)
    return float(re.sub(r"(?<=[\d.])f$", "", text))


def _parse_sampler(name: str, text: str) -> yk.Sampler:
    words = text.split(",")
    if not set(words) <= _SAMPLER_WORDS.keys():
        raise UsageError(f"{name} is a sampler, and takes words from {','.join(_SAMPLER_WORDS)}")
    return yk.Sampler(**dict(_SAMPLER_WORDS[word] for word in words))
