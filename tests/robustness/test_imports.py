"""Imports run one way: source, analysis, plan, execution, report."""

import ast
import graphlib
from pathlib import Path

import yokecl

_ROOT = Path(yokecl.__file__).parent
_FOUNDATIONS = ("errors", "caller", "cache", "workers", "units")
_CLIENTS = ("files", "cli", "dask")
_MAY_IMPORT = {
    **dict.fromkeys(_FOUNDATIONS, ()),
    "compiler": (),
    "planning": ("compiler.results",),
    "driver": ("compiler.results",),
    # `Program.from_file` reads source as the command line does.
    "runtime": ("compiler", "planning", "driver", "files.source"),
    "files": (),
    "dask": ("files",),
    # `yokecl bench` and `demo` time plain PyOpenCL, which only the driver may import.
    "cli": ("files", "dask", "driver.measure", "driver.measure_routes", "driver.plain"),
    "__main__": ("cli",),
}
_LIBRARY_HOMES = {"pyopencl": "driver", "clang": "compiler"}


def _modules():
    for path in _ROOT.rglob("*.py"):
        name = ".".join(path.relative_to(_ROOT).with_suffix("").parts).removesuffix(".__init__")
        if name != "__init__":
            yield name, ast.parse(path.read_text())


def _imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _allowed(layer, name):
    library, _, inside = name.partition(".")
    if library != "yokecl":
        return _LIBRARY_HOMES.get(library, layer) == layer
    if inside in ("", "__version__", *yokecl.__all__):
        return layer in _CLIENTS
    homes = (layer, *_FOUNDATIONS, *_MAY_IMPORT[layer])
    return any(f"{inside}.".startswith(f"{home}.") for home in homes)


def test_each_layer_imports_only_what_it_may():
    wrong = [
        f"{module} imports {name}"
        for module, tree in _modules()
        for name in _imported(ast.walk(tree))
        if not _allowed(module.split(".")[0], name)
    ]
    assert not wrong


def test_no_modules_import_each_other_when_they_load():
    trees = dict(_modules())
    graph = {}
    for module, tree in trees.items():
        ours = [name for name in _imported(tree.body) if name.startswith("yokecl.")]
        names = [name.removeprefix("yokecl.") for name in ours]
        homes = {name if name in trees else name.rpartition(".")[0] for name in names}
        graph[module] = (homes & trees.keys()) - {module}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(trees)
