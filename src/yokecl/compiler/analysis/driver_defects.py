"""Decides which kernels the work-item vectorizer of Intel's CPU runtime may compile.

It miscompiles a few random kernels in a thousand. So it is kept only for kernels with barriers and
the like, which no loop nest can run, and only if they have nothing that it is known to fail on.
"""

import re
from collections import Counter

from yokecl.compiler.analysis.flow import Flow
from yokecl.compiler.ir.nodes import Module, Node
from yokecl.compiler.ir.types import INT
from yokecl.compiler.ir.visitor import fold_tree

_COLLECTIVE = re.compile(r"barrier|work_group|sub_group")
_REDUCTION_OPERATORS = ("+", "-", "*", "&", "|", "^", "min", "max", "fmin", "fmax")

type _Terms = Counter[str]
"""The coefficient of each variable's value at the start of the iteration. Other values are ""."""


def allows_driver_vectorizer(module: Module) -> bool:
    """Whether the kernel needs the driver's vectorizer, and is safe with it as far as is known."""
    nodes = list(module.walk())
    return (
        any(node.op == "builtin" and _COLLECTIVE.search(node.name) for node in nodes)
        and not any(_is_second_order(node) for node in nodes if node.op == "loop")
        and not _narrows_id(module, nodes)
    )


def _narrows_id(module: Module, nodes: list[Node]) -> bool:
    """Whether there is code like `(short)(id * 512)`, which it fails to wrap."""
    narrowed = [
        node.args[-1]
        for node in nodes
        if node.op in ("cast", "assign") and node.type.kind == "int"
        if node.type.size < INT.size <= node.args[-1].type.size
    ]
    inputs = Flow(module, module.kernel).find_inputs(narrowed)
    return any(node.op == "builtin" and node.name.endswith("_id") for node in inputs)


def _is_second_order(loop: Node) -> bool:
    """Whether it has `t = p + q; p = q; q = t;`, where it takes `q` for a reduction and crashes."""
    values: dict[str, _Terms] = {}

    def evaluate(node: Node, operands: list[_Terms]) -> _Terms:
        if node.op == "variable":
            return values.get(node.name, Counter([node.name]))
        terms = Counter([""])
        if node.op in ("binary", "assign", "builtin") and node.name in _REDUCTION_OPERATORS:
            terms = operands[0].copy()
            (terms.subtract if node.name == "-" else terms.update)(operands[1])
        elif operands and (
            node.op in ("cast", "declare") or (node.op, node.name) == ("assign", "")
        ):
            terms = operands[-1]
        if node.op in ("assign", "declare"):
            values[(node if node.op == "declare" else node.args[0].root()).name] = terms
        return terms

    fold_tree(loop, evaluate)
    values.pop("", None)
    sources = {name: [s for s in terms if terms[s]] for name, terms in values.items()}
    copies = [(name, names[0]) for name, names in sources.items() if len(names) == 1]
    return any(p != q and {p, q} <= set(sources.get(q, ())) for p, q in copies)
