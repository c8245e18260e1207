"""PyTorch's eager operators, with `out=` and preallocated intermediate tensors."""

import torch

from benchmarks.machine import Runtime
from benchmarks.timing import Call
from benchmarks.workloads import Job


def _create_blur3(source: torch.Tensor, output: torch.Tensor) -> Call:
    """Separable sums of shifted views. With one channel, `avg_pool2d` uses one CPU thread."""
    column_sums = torch.empty_like(source)

    def sum_neighbours(values: torch.Tensor, sums: torch.Tensor) -> None:
        torch.add(values[:-2], values[2:], out=sums[1:-1])
        torch.add(values[0], values[1], out=sums[0])
        torch.add(values[-2], values[-1], out=sums[-1])
        sums.add_(values)

    def blur() -> None:
        sum_neighbours(source, column_sums)
        sum_neighbours(column_sums.T, output.T)
        output.mul_(1 / 9)

    return blur


def _create_blur9(source: torch.Tensor, output: torch.Tensor) -> Call:
    column_sums = torch.empty_like(source)

    def blur() -> None:
        for values, sums in ((source, column_sums), (column_sums.T, output.T)):
            torch.mul(values, 1 / 9, out=sums)
            for shift in range(1, 5):
                sums[shift:].add_(values[:-shift], alpha=1 / 9)
                sums[:-shift].add_(values[shift:], alpha=1 / 9)

    return blur


def _create_grey(rgb: torch.Tensor, output: torch.Tensor) -> Call:
    total, channel = (torch.empty_like(output, dtype=torch.int32) for _ in range(2))

    def convert() -> None:
        total.fill_(128)
        for index, weight in enumerate((77, 150, 29)):
            total.add_(channel.copy_(rgb[:, index]), alpha=weight)
        output.copy_(total.bitwise_right_shift_(8))

    return convert


def _create_operation(workload: str, tensors: list[torch.Tensor]) -> Call | None:
    source, output = tensors[0], tensors[-1]
    match workload:
        case "elementwise":
            one = output.new_ones(())
            return lambda: torch.add(one, source, alpha=2, out=output)
        case "blur3" | "image_blur3":
            return _create_blur3(source, output)
        case "blur9":
            return _create_blur9(source, output)
        case "grey":
            return _create_grey(source, output)
        case "enlarge":
            blocks = output.view(source.shape[0], 4, source.shape[1], 4)
            return lambda: blocks.copy_(source[:, None, :, None])
        case "transpose":
            return lambda: output.copy_(source.T)
        case "rotate90":
            return lambda: output.copy_(source.flip(0).T)
        case "matmul":
            return lambda: torch.matmul(source, tensors[1], out=output)
        case "gather":
            return lambda: torch.index_select(tensors[1], 0, source, out=output)
        case "histogram" | "histogram_int":
            return lambda: output.add_(torch.bincount(source, minlength=len(output)))
    return None


def create_call(job: Job, runtime: None) -> Call | None:
    """On the CPU, in the memory of the job's arrays."""
    return _create_operation(job.workload, [torch.from_numpy(array) for array in job.arrays])


def create_gpu_call(job: Job, runtime: Runtime) -> Call | None:
    """Upload, compute and download, on CUDA tensors that are allocated once."""
    if not torch.cuda.is_available():
        return None
    host_tensors = [torch.from_numpy(array) for array in job.arrays]
    device_tensors = [torch.empty_like(tensor, device="cuda") for tensor in host_tensors]
    uploads = list(zip(device_tensors, host_tensors, strict=True))[: len(job.uploaded_arrays)]
    operation = _create_operation(job.workload, device_tensors)
    if operation is None:
        return None

    def call() -> None:
        for device_tensor, host_tensor in uploads:
            device_tensor.copy_(host_tensor)
        operation()
        host_tensors[-1].copy_(device_tensors[-1])

    return call
