"""`yokecl run` and `yokecl explain`, which take the same arguments."""

# Only this command needs these, and they are slow to load.
__lazy_modules__ = ["yokecl.cli.job", "yokecl.files.fitting", "yokecl.files.output"]

import math
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import yokecl as yk
from yokecl.cli.job import Job, prepare_job
from yokecl.cli.request import UsageError, choose_kernel, parse_request, parse_sizes
from yokecl.cli.terminal import Devices, Json, print_json, progress_bar
from yokecl.files.fitting import fit_to_parameter
from yokecl.files.formats import get_format_name
from yokecl.files.launch import launch_in_parts
from yokecl.files.output import create_outputs
from yokecl.files.stored import ConvertedArray, StoredArray

RUN_HELP = """Run a kernel on files.

NAME=VALUE gives a kernel parameter a number or a file: .npy, .tif, .png, .jpg, .zarr or .raw. An
output takes the first input's shape and its parameter's type, and the launch takes the first
output's shape. Outputs appear only when they are complete.

\b
Examples:
  yokecl run blur.cl src=in.tif width=4096 height=4096 --out dst=out.tif
  yokecl run brighten.cl data=scan.npy gain=1.2 --out data=scan.npy
  yokecl run count.cl src=photo.png --channels 1 --out bins=bins.npy --shape bins=256
  yokecl run scale.cl src=in.raw --shape src=1080,1920 --type 'src=>u2' --out dst=out.zarr

Exit status: 0 done, 1 failed, 2 wrong command line, 130 interrupted.
"""

EXPLAIN_HELP = """Show how a launch would be split, or the line that prevents it.

Takes the same arguments as run, and writes nothing. An array needs no file, only a shape.

\b
Examples:
  yokecl explain blur.cl src=in.tif width=4096 height=4096
  yokecl explain blur.cl width=100000 height=100000 --shape 100000,100000
"""


def _make_option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


Arguments = list[str] | None


def run_or_explain(
    context: typer.Context,
    source: Annotated[Path, typer.Argument(metavar="KERNEL.cl", help="OpenCL C source.")],
    bindings: Annotated[
        Arguments, typer.Argument(metavar="NAME=VALUE", help="Numbers and input files.")
    ] = None,
    out: Annotated[
        Arguments, _make_option("--out", "NAME=FILE", "An output; may be repeated.")
    ] = None,
    shape: Annotated[
        Arguments,
        _make_option("--shape", "NAME=ROWS,COLUMNS", "Of an output, a raw file or scratch memory."),
    ] = None,
    dtype: Annotated[
        Arguments,
        _make_option("--type", "NAME=TYPE", "Of a raw input or an image output: uint16, '>f4'."),
    ] = None,
    series: Annotated[
        Arguments, _make_option("--series", "NAME=INDEX", "Which image of a TIFF input, from 0.")
    ] = None,
    channels: Annotated[
        int | None,
        _make_option("--channels", "1|3|4", "Read PNG, JPEG and TIFF as grey, RGB or RGBA."),
    ] = None,
    size: Annotated[
        str | None, _make_option("--size", "X,Y,Z", "The global size, x first.")
    ] = None,
    local: Annotated[
        str | None, _make_option("--local", "X,Y,Z", "The local size, x first.")
    ] = None,
    kernel: Annotated[
        str | None, _make_option("--kernel", "NAME", "Which kernel, of several.")
    ] = None,
    define: Annotated[Arguments, _make_option("-D", "MACRO=VALUE", "Define a macro.")] = None,
    include: Annotated[
        Arguments, _make_option("-I", "DIRECTORY", "Search it for #include files.")
    ] = None,
    build_option: Annotated[
        Arguments,
        _make_option("--build-option", "OPTION", "Any other compiler option: -cl-std=CL2.0."),
    ] = None,
    devices: Devices = None,
    compress: Annotated[
        bool, typer.Option("--compress", help="Write TIFF in losslessly compressed tiles.")
    ] = False,
    trace: Annotated[
        Path | None,
        _make_option("--trace", "FILE", "Write a timeline: .html, or .json for Perfetto."),
    ] = None,
    scheduler: Annotated[
        str | None, _make_option("--scheduler", "ADDRESS", "Run on this Dask cluster, into Zarr.")
    ] = None,
    show_source: Annotated[
        bool, typer.Option("--source", help="With explain: print the generated OpenCL C instead.")
    ] = False,
    as_json: Json = False,
) -> None:
    if channels not in (None, 1, 3, 4):
        raise UsageError(f"--channels takes 1, 3 or 4, not {channels}")
    if show_source and context.info_name != "explain":
        raise UsageError("--source is an option of explain, not of run")
    if scheduler and trace:
        raise UsageError("--trace records this machine only; a cluster has Dask's dashboard")
    options = [f"-D{macro}" for macro in define or ()]
    options += [f"-I{Path(directory).expanduser().absolute()}" for directory in include or ()]
    options += build_option or ()
    program = yk.Program.from_file(source, options=options, devices=devices)
    chosen = choose_kernel(program, kernel, source)
    job = prepare_job(
        chosen,
        parse_request(chosen, bindings or (), out or (), shape or (), dtype or (), series or ()),
        None if size is None else parse_sizes("--size", size),
        None if local is None else parse_sizes("--local", local),
        channels,
    )
    if context.info_name == "explain":
        result, text = job.plan.to_dict(), str(job.plan)
        if show_source:
            text = "\n".join(f"// {code.device}\n{code.source}" for code in job.plan.code)
    else:
        result, text = _run_job(job, compress, trace, scheduler)
    if as_json:
        print_json(result)
    else:
        print(text)


def _run_job(
    job: Job, compress: bool, trace: Path | None, scheduler: str | None
) -> tuple[dict[str, Any], str]:
    _check_bindings(job)
    paths = job.request.outputs
    specs = {path: job.specs[name]._replace(compress=compress) for name, path in paths.items()}
    if scheduler and [get_format_name(path) for path in specs] != ["zarr"]:
        raise UsageError("--scheduler needs exactly one output, and that a .zarr")
    with create_outputs(specs) as arrays:
        result, text = _launch_job(job, arrays, trace, scheduler)
        job.inputs.clear()  # Windows cannot replace an input that is still mapped.
    result["outputs"] = {}
    for name, path in paths.items():
        shape, dtype = specs[path][:2]
        result["outputs"][name] = {"path": str(path), "shape": shape, "dtype": str(dtype)}
        text += f"\nWrote {path}: {dtype} of shape {shape}"
    return result, text


def _launch_job(
    job: Job, arrays: dict[Path, StoredArray], trace: Path | None, scheduler: str | None
) -> tuple[dict[str, Any], str]:
    outputs = {}
    for parameter in job.kernel.parameters:
        if spec := job.specs.get(parameter.name):
            path = job.request.outputs.get(parameter.name)
            array = arrays[path] if path else np.zeros(spec.shape, spec.dtype)
            outputs[parameter.name] = fit_to_parameter(array, parameter, parameter.name)
    byte_count = sum(
        math.prod(array.shape) * array.dtype.itemsize for array in (job.inputs | outputs).values()
    )
    with (
        progress_bar(job.kernel.name, byte_count) as report_progress,
        yk.trace(trace) if trace else nullcontext(),
    ):
        if scheduler:
            from yokecl.cli.cluster import run_on_cluster

            return run_on_cluster(scheduler, job, outputs, report_progress)
        report = launch_in_parts(
            job.kernel,
            job.size,
            job.plan.local_size,
            job.request.values,
            job.inputs,
            outputs,
            report_progress,
        )
    return report.to_dict(), str(report)


def _check_bindings(job: Job) -> None:
    """Unlike `explain`, a run must not use zeros for an unbound array, or discard a result."""
    request = job.request
    for name in job.specs:
        if name not in request.outputs and name not in request.shapes:
            raise UsageError(f"{job.kernel.name} needs {name}=FILE or --out {name}=FILE")
    reach = job.plan.reach(job.plan.ids)
    for parameter in job.kernel.parameters:
        name = parameter.name
        if name not in job.inputs or name in request.outputs or not reach[name].writes:
            continue
        if not parameter.read_only or job.plan.axis is not None:
            raise UsageError(
                f"{job.kernel.name} may write to {name}, and inputs are never changed: "
                f"add --out {name}=FILE"
            )
        # Without a proof, `const` is only a declaration, so the kernel gets a private copy.
        job.inputs[name] = ConvertedArray(job.inputs[name], np.asarray)
