"""What libclang's cursors do not tell, read from a function as libclang prints it."""

import re

from yokecl.compiler.ir.nodes import FULL_UNROLL

# Strings and numbers are matched so that the dots and parentheses inside them are skipped.
_TOKEN = re.compile(
    r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(?<!\w)\d[\w.]*)"""
    r"|(?<=[\w)\]}])(?:\.|->)(?P<selector>[A-Za-z_]\w*)|(?P<typeof>\btypeof ?\()|[()]"
)
_FOR_HEADER = re.compile(r"^ *(?:__attribute__\S* *)?for \((.*)\)(?: \{)?$", re.MULTILINE)
_LOOP_HINT = re.compile(
    r"^#pragma (?P<pragma>(?:no)?unroll|clang loop).*?(?P<factor>\d*)\)?$"
    r"|__attribute__\(\(opencl_unroll_hint\(?(?P<hint>\d*)",
    re.MULTILINE,
)


def find_selectors(text: str) -> list[str]:
    """The name after each `.` and `->`, except in the operand of `typeof`, which is not lowered."""
    selectors, typeof_depth = [], 0
    for token in _TOKEN.finditer(text):
        if typeof_depth or token["typeof"]:
            typeof_depth += (token[0] == "(" or bool(token["typeof"])) - (token[0] == ")")
        elif token["selector"]:
            selectors.append(token["selector"])
    return selectors


def find_for_headers(text: str) -> list[str]:
    """The text between the parentheses of each `for`."""
    return _FOR_HEADER.findall(text)


def find_unroll_factors(text: str) -> list[int]:
    """For each loop that has a hint, the `number` of its node."""
    return list(map(_get_unroll_factor, _LOOP_HINT.finditer(text)))


def _get_unroll_factor(hint: re.Match[str]) -> int:
    if hint["pragma"] == "clang loop":
        return 0
    default = 1 if hint["pragma"] == "nounroll" else FULL_UNROLL
    return int(hint["factor"] or hint["hint"] or default)


def parse_lanes(selector: str, count: int) -> tuple[int, ...]:
    """The lanes that a swizzle selects from a vector of `count`; empty for another name."""
    padded_count = count + count % 2
    halves = {
        "lo": range(padded_count // 2),
        "hi": range(padded_count // 2, padded_count),
        "even": range(0, padded_count, 2),
        "odd": range(1, padded_count, 2),
    }
    if selector in halves:
        return tuple(halves[selector])
    if re.fullmatch("[sS][0-9a-fA-F]+", selector):
        return tuple(int(digit, 16) for digit in selector[1:])
    if re.fullmatch("[xyzwrgba]+", selector):
        return tuple("xyzwrgba".index(letter) % 4 for letter in selector)
    return ()
