"""OpenCV's own routines on the CPU, into the existing output."""

import cv2
import numpy as np

from benchmarks.timing import Call
from benchmarks.workloads import Job

_ROW_LENGTH = 1024
"""OpenCV divides work among threads by rows, so a 1-D workload is reshaped to rows of this size."""


def create_call(job: Job, runtime: None) -> Call | None:
    """The workloads for which OpenCV has a routine."""
    if not job.inputs:
        return None
    source, output = job.inputs[0], job.output
    if job.workload in ("elementwise", "grey", "histogram"):
        source = source.reshape(-1, _ROW_LENGTH, *source.shape[1:])
        output = output if job.accumulates else output.reshape(-1, _ROW_LENGTH)

    def blur3() -> None:
        cv2.blur(source, (3, 3), output, borderType=cv2.BORDER_REPLICATE)

    def count_values() -> None:
        counts = cv2.calcHist([source], [0], None, [256], [0, 256])
        np.add(output, counts.ravel(), output, casting="unsafe")

    return {
        "elementwise": lambda: cv2.addWeighted(source, 2, source, 0, 1, output),
        "blur3": blur3,
        "image_blur3": blur3,
        "blur9": lambda: cv2.blur(source, (9, 9), output, borderType=cv2.BORDER_CONSTANT),
        "median3": lambda: cv2.medianBlur(source, 3, output),
        "transpose": lambda: cv2.transpose(source, output),
        "rotate90": lambda: cv2.rotate(source, cv2.ROTATE_90_CLOCKWISE, output),
        "grey": lambda: cv2.cvtColor(source, cv2.COLOR_RGB2GRAY, output),
        "enlarge": lambda: cv2.resize(
            source, job.global_size, output, interpolation=cv2.INTER_NEAREST
        ),
        "histogram": count_values,
    }.get(job.workload)
