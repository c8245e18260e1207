"""Refuses a source that could exhaust a compiler's stack or memory, before one sees it."""

from typing import NamedTuple

from yokecl.compiler.frontend import directives
from yokecl.compiler.frontend.directives import Line
from yokecl.compiler.frontend.headers import HeaderStore
from yokecl.errors import BuildError

MAX_NESTING = 200
"""Brackets within brackets, or macros within macros."""
MAX_CHAIN = 5000
"""Operators of one statement, with the branches of its `else if` chain. clang recurses on each."""
MAX_EXPANDED_TOKENS = 1_000_000

_RECURSIVE_WEIGHT = 6
"""What a cast, a prefix or an unbraced statement counts for: the parser needs more stack."""
_NESTING_WORDS = {"if", "for", "while", "do", "switch", "sizeof", ":", "=", "!", "~"}
_PREFIXES = {"+", "-", "*", "&", "++", "--"}


class _Size(NamedTuple):
    """What some tokens may grow to, estimated from above without expanding anything."""

    tokens: int = 1
    chain: int = 0
    """The operators after the last statement, which go on into what follows."""
    copies: int = 1
    """The most times that one parameter appears."""


class _Bracket(NamedTuple):
    """The counts outside an open bracket."""

    chain: int
    copies: int
    is_initializer: bool
    """The bracket holds an initialiser, whose commas are not operators."""


def check(source: str, headers: HeaderStore | None = None) -> None:
    """Raise `BuildError` if the source is past a limit."""
    code: Line = []
    for line in directives.iterate_lines(source, headers):
        if directives.get_directive(line) in directives.TESTS:
            code += ["{", *line[2:], ";", "}"]
        elif line[0] != "#":
            code += line
    _SizeEstimator(directives.find_macro_bodies(source, headers)).measure(code, 0, set())


class _SizeEstimator:
    def __init__(self, macros: dict[str, list[Line]]) -> None:
        self._macros = macros
        self._macro_sizes: dict[str, _Size] = {}

    def _measure_macro(self, name: str, level: int) -> _Size:
        if name not in self._macro_sizes:
            self._macro_sizes[name] = _Size()  # A macro does not expand inside itself.
            sizes = [
                self.measure(body, level + 1, directives.get_macro_parameters(body))
                for body in self._macros[name]
            ]
            self._macro_sizes[name] = _Size(*map(max, zip(*sizes, strict=True)))
        return self._macro_sizes[name]

    def measure(self, words: Line, level: int, parameters: set[str]) -> _Size:
        """The size of the words, `level` macros deep. Raises at the first limit that they pass."""
        tokens = chain = enclosing = 0
        copies = next_copies = 1
        uses = dict.fromkeys(parameters, -1)  # The first mention only declares it.
        outer: list[_Bracket] = []
        for previous, word, following in zip(["", *words], words, [*words[1:], ""], strict=False):
            if len(outer) + level > MAX_NESTING:
                raise _create_limit_error(f"nests brackets or macros more than {MAX_NESTING} deep")
            tokens += copies
            repeats, next_copies = next_copies, 1
            if word in uses:
                uses[word] += copies
            elif word in self._macros:
                macro_size = self._measure_macro(word, level)
                tokens, chain = tokens + macro_size.tokens * copies, chain + macro_size.chain
                next_copies = macro_size.copies
            elif word in ("(", "[", "{"):
                chain += _RECURSIVE_WEIGHT if word == "(" and previous == ")" else 0
                is_initializer = word == "{" and (
                    previous in ("=", ",") or (outer[-1].is_initializer if outer else False)
                )
                outer.append(_Bracket(chain, copies, is_initializer))
                enclosing, chain, copies = enclosing + chain, 0, copies * repeats
            elif word in (")", "]", "}") and outer:
                before = outer.pop()
                enclosing -= before.chain
                chain, copies = before.chain + chain * copies // before.copies, before.copies
                if word == "}" and following not in ("else", ",", ")"):
                    chain = 0
            elif word == ";" or (word == "," and outer and outer[-1].is_initializer):
                chain = chain if following == "else" else 0
            elif word in _NESTING_WORDS or (word in _PREFIXES and not _ends_operand(previous)):
                chain += 1 if previous == "else" else _RECURSIVE_WEIGHT
            elif not _ends_operand(word):
                chain += 1
            if enclosing + chain > MAX_CHAIN:
                raise _create_limit_error(
                    f"has a statement with more than {MAX_CHAIN:,} operators or branches"
                )
            if tokens > MAX_EXPANDED_TOKENS:
                raise _create_limit_error(f"may expand to more than {MAX_EXPANDED_TOKENS:,} tokens")
        return _Size(tokens, chain, max([1, *uses.values()]))


def _ends_operand(word: str) -> bool:
    return word[-1:].isalnum() or word[-1:] in ("_", ".", ")", "]", '"', "'")


def _create_limit_error(what: str) -> BuildError:
    return BuildError(f"The source {what}, which is past the limit. Simplify it.")
