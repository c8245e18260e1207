"""Build options, as a tuple with one option to an item: `-D N=4` becomes `-DN=4`."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence

from yokecl.errors import ArgumentError

_PREPROCESSOR_FLAGS = ("-D", "-I", "-U")
# Quoted text is matched so that no option starts inside it.
_OPTION_BOUNDARY = re.compile(
    r'\\".*?\\"|"(?:\\.|[^"])*"|(\s+)(?=-(?:[DIU]|cl-|W[a-z]|[wg](?:\s|$)))'
)
_MACRO_NAME = re.compile(r"(?!\d)[\w$]+(?=$|[=(])")


def split_options(options: str | Sequence[str]) -> tuple[str, ...]:
    """Normalize options, however they were grouped and quoted.

    A string is split as by a shell. An item of a sequence may hold several options, and double
    quotes around a value are removed, as drivers remove them; `\\"` is a literal quote.
    """
    if isinstance(options, str):
        try:
            items = list(_attach_values(shlex.split(options)))
        except ValueError as error:
            raise ArgumentError(f"cannot read the build options {options!r}: {error}") from None
        items = [_unquote_value(item) if item.startswith("-I") else item for item in items]
    else:
        groups = _attach_values([str(item).strip() for item in options])
        parts = [part for group in groups for part in _split_group(group)]
        items = [_unquote_value(item) for item in _attach_values(parts)]
    for item in items:
        if item.startswith(("-D", "-U")) and not _MACRO_NAME.match(item, 2):
            raise ArgumentError(f"the build option {item!r} does not start with a macro name")
    return tuple(items)


def _attach_values(items: Sequence[str]) -> Iterator[str]:
    remaining = iter(items)
    for item in remaining:
        if item in _PREPROCESSOR_FLAGS:
            yield item + next(remaining, "")
        elif item:
            yield re.sub(r"^(-[DIU])\s+", r"\1", item)


def _split_group(group: str) -> list[str]:
    if group.startswith("-I") and os.path.isdir(group[2:]):
        return [group]
    boundaries = [match.span() for match in _OPTION_BOUNDARY.finditer(group) if match[1]]
    offsets = [0, *(offset for boundary in boundaries for offset in boundary), len(group)]
    return [group[start:stop] for start, stop in zip(offsets[::2], offsets[1::2], strict=True)]


def _unquote_value(option: str) -> str:
    option = re.sub(r'^(-[DIU]|-D[^="]*=)"((?:\\.|[^"])*)"$', r"\1\2", option)
    return option.replace('\\"', '"') if option.startswith("-D") else option


def get_include_directories(options: tuple[str, ...]) -> list[str]:
    """The values of `-I`, in order."""
    return [option[2:] for option in _attach_values(options) if option.startswith("-I")]


def get_defined_names(options: tuple[str, ...]) -> set[str]:
    """The macros that `-D` defines."""
    return {_get_macro_name(option) for option in _attach_values(options) if option[:2] == "-D"}


def _get_macro_name(option: str) -> str:
    return re.split("[=(]", option[2:])[0]


def get_driver_options(options: tuple[str, ...]) -> tuple[str, ...]:
    """The options that a driver needs for a source whose `-D`, `-U` and `-I` are resolved."""
    return tuple(option for option in options if not option.startswith(_PREPROCESSOR_FLAGS))


def format_definitions(options: tuple[str, ...]) -> str:
    """`-D` and `-U` as directives. Drivers disagree on how to quote them on a command line."""
    lines = []
    for option in _attach_values(options):
        if option.startswith(("-D", "-U")):
            lines.append(f"#undef {_get_macro_name(option)}\n")
        if option.startswith("-D"):
            head, separator, body = " ".join(option[2:].splitlines()).partition("=")
            # The empty line ends a body whose last character is a backslash.
            lines.append(f"#define {head} {body if separator else 1}\n\n")
    return "".join(lines)
