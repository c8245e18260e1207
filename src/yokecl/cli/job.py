"""A request turned into a launch: files opened, shapes and sizes chosen, the plan checked."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import yokecl as yk
from yokecl.cli.request import Request, UsageError
from yokecl.cli.sizes import LaunchArguments, infer_global_size
from yokecl.cli.terminal import warn
from yokecl.files.channels import convert_channels, count_channels
from yokecl.files.fitting import fit_to_parameter, get_element
from yokecl.files.formats import get_format_name, open_input
from yokecl.files.metadata import ArraySpec, InputFile, Metadata, is_same_file, is_same_geometry
from yokecl.files.stored import ConvertedArray, Shape, StoredArray

_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class Job:
    """A launch that is ready to run once its outputs have been created."""

    kernel: yk.Kernel
    request: Request
    inputs: dict[str, StoredArray]
    """As the kernel takes them."""
    specs: dict[str, ArraySpec]
    """Outputs as their files hold them, and scratch arrays."""
    size: Shape
    plan: yk.Explanation


def prepare_job(
    kernel: yk.Kernel,
    request: Request,
    global_size: Shape | None,
    local_size: Shape | None,
    channel_count: int | None,
) -> Job:
    """An array that is bound to no file gets an `ArraySpec`, as an output does."""
    parameters = {p.name: p for p in kernel.parameters if p.kind in ("buffer", "image")}
    files = {name: _open_file(parameters[name], request, channel_count) for name in request.inputs}
    stored = {name: file.array for name, file in files.items()}
    inputs = {
        name: fit_to_parameter(array, parameters[name], str(request.inputs[name]))
        for name, array in stored.items()
    }
    for parameter in kernel.parameters:
        if parameter.name not in parameters and parameter.name not in request.values:
            shapes = "".join(f"; {name} has shape {array.shape}" for name, array in stored.items())
            raise UsageError(
                f"{kernel.name} needs {parameter.name}=VALUE ({parameter.type_name}){shapes}"
            )
    specs = {
        name: _infer_spec(name, parameters, request, stored)
        for name in [*request.outputs, *parameters]
        if name in request.outputs or name not in files
    }
    for name in request.outputs:
        template = _choose_template(name, specs[name].shape, request, files)
        specs[name] = specs[name]._replace(template=template)
    placeholders = {
        name: np.broadcast_to(np.zeros((), spec.dtype), spec.shape) for name, spec in specs.items()
    }
    fitted = inputs | {
        name: fit_to_parameter(array, parameters[name], name)
        for name, array in placeholders.items()
    }
    arguments = LaunchArguments(kernel, request.values, fitted, local_size)
    size = global_size or infer_global_size(arguments, placeholders, stored)
    plan = arguments.explain_launch(size, is_inferred=global_size is None)
    job = Job(kernel, request, inputs, specs, size, plan)
    _warn_of_likely_mistakes(job, stored)
    return job


def order_arguments(kernel: yk.Kernel, arguments: dict[str, Any]) -> dict[str, Any]:
    return {parameter.name: arguments[parameter.name] for parameter in kernel.parameters}


def _open_file(parameter: yk.Parameter, request: Request, channel_count: int | None) -> InputFile:
    name, path = parameter.name, request.inputs[parameter.name]
    path.stat()  # Report a missing file rather than its unknown extension.
    format_name, raw_spec = get_format_name(path), None
    if format_name == "raw" and name in request.shapes:
        element = get_element(parameter, request.types.get(name, _BYTE))
        dtype = request.types.get(name, element.dtype)
        raw_spec = ArraySpec(element.get_file_shape(request.shapes[name]), dtype)
    elif name in request.shapes or (name in request.types and format_name != "raw"):
        raise UsageError(f"{path} records its own shape and type: leave out those for {name}")
    array, metadata, to_display_colors = open_input(path, raw_spec, request.series.get(name))
    if 0 in array.shape:
        raise yk.ArgumentError(f"{path} holds no values: its shape is {array.shape}")
    # Padding RGB to four lanes would make a PNG's transparent color opaque.
    is_padded = array.shape[2:] == (3,) and get_element(parameter, array.dtype).lanes == 4
    if to_display_colors and (channel_count or (is_padded and format_name == "pictures")):
        array = ConvertedArray(array, to_display_colors)
        metadata = replace(metadata, is_color_converted=True)
    # In other formats, two axes are as likely a table of weights as an image.
    if channel_count and format_name in ("pictures", "tiff") and count_channels(array.shape):
        array = ConvertedArray(array, partial(convert_channels, channel_count=channel_count))
    return InputFile(array, metadata)


def _infer_spec(
    name: str, parameters: dict[str, yk.Parameter], request: Request, stored: dict[str, StoredArray]
) -> ArraySpec:
    model_name = name if name in stored else next(iter(stored), None)
    model = None if model_name is None else stored[model_name]
    dtype = request.types.get(name, _BYTE if model is None else model.dtype)
    element = get_element(parameters[name], dtype)
    if name in request.types and name not in stored and dtype != element.dtype:
        raise UsageError(
            f"{name} is `{parameters[name].type_name}`, so it cannot be written as {dtype}"
        )
    if name in request.shapes:
        return ArraySpec(element.get_file_shape(request.shapes[name]), element.dtype)
    if model is None or model_name is None:
        raise UsageError(f"no input gives {name} its shape: add --shape {name}=ROWS,COLUMNS")
    model_element = get_element(parameters[model_name], model.dtype)
    shape = model.shape
    if model_element.has_lanes(shape) and len(shape) > 1:
        shape = shape[:-1] if element.lanes == 1 else (*shape[:-1], element.lanes - element.padded)
    elif model_element.lanes == 1 and element.lanes > 1:
        shape = element.get_file_shape(shape)
    return ArraySpec(shape, element.dtype)


def _choose_template(
    name: str, shape: Shape, request: Request, files: dict[str, InputFile]
) -> Metadata | None:
    """The input whose metadata the output `name` inherits."""
    path = request.outputs[name]
    candidates = [files[key].metadata for key in ([name] if name in files else []) + list(files)]
    replaced = [metadata for metadata in candidates if is_same_file(metadata.path, path)]
    if name not in files and len({metadata.series_index for metadata in replaced}) > 1:
        raise UsageError(
            f"several series of {path} are inputs, so the one that {name} replaces is ambiguous; "
            "write to another file"
        )
    similar = [metadata for metadata in candidates if is_same_geometry(metadata.shape, shape)]
    return next(iter(replaced + similar + candidates), None)


def _warn_of_likely_mistakes(job: Job, stored: dict[str, StoredArray]) -> None:
    for name, array in stored.items():
        dtype = job.inputs[name].dtype
        if not dtype.names and dtype.name != array.dtype.name:
            warn(f"{name}'s {array.dtype.name} values become {dtype}, unscaled")
    reach = job.plan.reach(job.plan.ids)
    for name in job.request.outputs.keys() - stored.keys() - job.plan.merged.keys():
        shape, row_count = job.specs[name].shape, len(reach[name].writes)
        # A stencil leaves a border; a kernel for other channels leaves a quarter or more.
        if shape[0] - row_count > max(2, shape[0] // 5):
            warn(
                f"{job.kernel.name} writes at most {row_count} of the {shape[0]} rows of {name}, "
                f"shape {shape}, and the rest stay zero; see --channels, --shape and --size"
            )
