"""The global size of a launch whose command line has no `--size`."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import yokecl as yk
from yokecl.cli.request import UsageError
from yokecl.files.channels import count_channels
from yokecl.files.fitting import get_element
from yokecl.files.stored import Shape, StoredArray


class LaunchArguments(NamedTuple):
    """A launch without its global size. The mappings are by parameter name."""

    kernel: yk.Kernel
    values: Mapping[str, Any]
    arrays: Mapping[str, StoredArray]
    local_size: Shape | None

    def explain_launch(
        self, size: Shape, is_inferred: bool = True, flatten: bool = False
    ) -> yk.Explanation:
        """With `flatten`, buffers are one-dimensional, so `reach` counts their elements."""
        arguments = []
        for parameter in self.kernel.parameters:
            array = self.arrays.get(parameter.name)
            if array is None:
                arguments.append(self.values[parameter.name])
            elif flatten and parameter.kind == "buffer":
                arguments.append(yk.Piece.absent((math.prod(array.shape),), array.dtype))
            else:
                arguments.append(yk.Piece.absent(array.shape, array.dtype))
        try:
            return self.kernel.explain(size, *arguments, local_size=self.local_size)
        except yk.ArgumentError as error:
            if not is_inferred:
                raise
            message = f"{error} (--size was taken to be {_format_size(size)})"
            raise yk.ArgumentError(message) from error


def infer_global_size(
    arguments: LaunchArguments,
    outputs: Mapping[str, StoredArray],
    inputs: Mapping[str, StoredArray],
) -> Shape:
    """One work-item for each element of the first output; for a histogram, of the first input."""
    kernel, arrays = arguments.kernel, {**outputs, **inputs} | dict(outputs)
    if not arrays:
        raise UsageError(f"{kernel.name} has no array to take the launch's size from: add --size")
    name = next(iter(arrays))
    first_input = next((input_name for input_name in inputs if input_name != name), None)
    if first_input is not None and _is_histogram(arguments, arrays, name, first_input):
        name = first_input
    size = _get_elementwise_size(kernel, name, arrays[name])
    element_count = math.prod(_get_element_shape(kernel, name, arrays[name]))
    for input_name, array in inputs.items():
        is_larger = math.prod(_get_element_shape(kernel, input_name, array)) > element_count
        if is_larger and _may_be_reduction(arguments, size, input_name, array):
            raise UsageError(
                f"{name} has shape {arrays[name].shape} and {input_name} has shape "
                f"{array.shape}, so {kernel.name} may need a work-item for each "
                "element of either: add --size"
            )
    return size


def _is_histogram(
    arguments: LaunchArguments, arrays: Mapping[str, StoredArray], output_name: str, input_name: str
) -> bool:
    """Whether `output_name` is merged from private copies."""
    # With more bins than values, a launch of the output's size reads the input out of bounds.
    for name in (output_name, input_name):
        with suppress(UsageError, yk.ArgumentError):
            size = _get_elementwise_size(arguments.kernel, name, arrays[name])
            return output_name in arguments.explain_launch(size).merged
    return False


def _may_be_reduction(
    arguments: LaunchArguments, size: Shape, name: str, array: StoredArray
) -> bool:
    """Whether a launch of `size` may ignore data that a launch over the input `name` would read."""
    plan = arguments.explain_launch(size, flatten=True)
    if plan.axis is None:
        return True
    is_image = any(p.name == name and p.kind == "image" for p in arguments.kernel.parameters)
    shape = arguments.arrays[name].shape
    read_count = len(plan.reach(plan.ids)[name].reads)
    if not read_count or 2 * read_count > (shape[0] if is_image else math.prod(shape)):
        return False
    if plan.local_size is not None:
        return True  # The output may have one element for each work-group.
    try:
        input_size = _get_elementwise_size(arguments.kernel, name, array)
        input_plan = arguments.explain_launch(input_size, flatten=True)
    except UsageError:
        return True
    except yk.ArgumentError:
        return False  # It would access an array out of bounds, as a crop does.
    return len(input_plan.reach(input_plan.ids)[name].reads) > read_count


def _get_element_shape(kernel: yk.Kernel, name: str, array: StoredArray) -> Shape:
    parameter = next(parameter for parameter in kernel.parameters if parameter.name == name)
    return get_element(parameter, array.dtype).get_element_shape(array.shape)


def _get_elementwise_size(kernel: yk.Kernel, name: str, array: StoredArray) -> Shape:
    """One work-item for each element of `array`, in the dimensions that the kernel uses."""
    shape = _get_element_shape(kernel, name, array)
    if kernel.dimensions <= 1:
        return (math.prod(shape),)
    if kernel.dimensions == 2 and count_channels(shape) is not None:
        shape = shape[:2]
    while len(shape) > kernel.dimensions and 1 in shape:
        axis = shape.index(1)
        shape = shape[:axis] + shape[axis + 1 :]
    if len(shape) > kernel.dimensions:
        raise UsageError(
            f"{kernel.name} uses {kernel.dimensions} dimensions, but {name} has shape {shape}: "
            "add --size"
        )
    return shape[::-1]


def _format_size(size: Shape) -> str:
    return ",".join(map(str, size))
