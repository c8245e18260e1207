"""Random kernels run for real: split against unsplit, and a variant against the user's text."""

import warnings

import numpy as np

from tests.compiler.slabs import run_with_variant
from tests.corpus.case import Case
from tests.corpus.plain import assert_same, run_whole, runtimes
from tests.corpus.public import run_on, teams_of
from yokecl.compiler.analysis.inference import compute_footprint
from yokecl.compiler.pipeline import KernelCompiler, Target
from yokecl.compiler.results import Diagnostic

from .claims import conflicts
from .kernels import ATOMICS, BUFFERS, FETCH, SIZES
from .oracle import TABLE


def has_one_result(trial):
    """Whether the specification fixes the result, so that two runs can be compared."""
    item = trial.touched.ids @ np.array([1, 1 << 9, 1 << 14])
    kinds = set(conflicts(trial, item).kind.tolist())
    commuting = [{FETCH + 1 + index} for index, name in enumerate(ATOMICS) if name != "xchg"]
    return not trial.kernel.wild and not trial.strays and kinds in [set(), *commuting]


def compare_split(trial, device):
    """Returns whether the launch was split."""
    blocks = _blocks(trial)
    whole = run_whole(device, _on_blocks(trial, blocks))
    teams = list(teams_of(device).values())
    case = _case(trial, blocks)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*but the launch is")
        report, _ = run_on(teams[trial.kernel.seed % len(teams)], case, case.arguments)
    assert_same(case, blocks, whole)
    return report.split


def compare_variants(trial, device):
    """Yields the kinds of variant that there were to compare."""
    if len({place.block for place in trial.places}) < len(BUFFERS):
        return
    launch = trial.launch._replace(address_bits=64)
    compiler = KernelCompiler(trial.unit.get_kernel(trial.kernel.name), Target())
    variants = {"a specialized kernel": compiler.generate_specialized(launch)}
    if trial.kernel.size[0] >= 8:
        variants["a coarsened kernel"] = compiler.generate_specialized(launch, coarsen=True)
    loop_nest = compiler.generate_vectorized(
        launch, compute_footprint(trial.unit.get_kernel(trial.kernel.name), launch)
    )
    if not isinstance(loop_nest, Diagnostic):
        variants["a vectorized kernel"] = loop_nest
    for kind, found in variants.items():
        if found is not None:
            case = _case(trial, _blocks(trial))
            assert_same(case, run_with_variant(device, case, found), run_whole(device, case))
            yield kind


def is_miscompiled(trial, device):
    """Whether plain PyOpenCL gets one result from this runtime, and another from all the rest.

    Intel's runtime does so for seed 14740, where it makes a store that `||` must skip.
    """
    case = _on_blocks(trial, _blocks(trial))
    results = {each: np.concatenate(run_whole(each, case)).tobytes() for each in runtimes()}
    suspect = results.pop(device)
    return len(set(results.values())) == 1 and suspect not in results.values()


def _blocks(trial):
    """The bytes of each `Place.block`."""
    noise = np.random.default_rng(trial.kernel.seed)
    lengths = [
        max((p.start + p.nbytes for p in trial.places if p.block == block), default=1)
        for block in range(len(BUFFERS))
    ]
    blocks = [noise.integers(0, 256, length, "u1") for length in lengths]
    blocks[BUFFERS.index("table")] = TABLE.copy()
    return blocks


def _case(trial, blocks):
    kernel = trial.kernel
    arrays = [
        blocks[place.block][place.start :][: place.nbytes].view(f"u{SIZES[kernel.types[name]]}")
        for name, place in zip(BUFFERS, trial.places, strict=True)
    ]
    arguments = [*arrays, *kernel.numbers.values()]
    return Case(kernel.source, kernel.size, arguments, trial.launch.local, kernel.offset)


def _on_blocks(trial, blocks):
    """The launch with one buffer for each block, which plain OpenCL can alias at any offset."""
    kernel = trial.kernel
    parameters = ", ".join(f"global uchar *b{block}" for block in range(len(blocks)))
    pointers = [f"(global void *)(b{place.block} + {place.start})" for place in trial.places]
    call = f"{kernel.name}({', '.join([*pointers, *map(str, kernel.numbers.values())])})"
    source = f"{kernel.source}kernel void on_blocks({parameters}) {{ {call}; }}"
    return Case(source, kernel.size, blocks, kernel.local, kernel.offset)
