"""`yokecl demo`."""

# Only this command needs these, and they are slow to load.
__lazy_modules__ = ["yokecl.driver", "yokecl.files.output"]

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import yokecl as yk
from yokecl.cli.terminal import Devices, Json, print_json, progress_bar
from yokecl.driver import plain
from yokecl.files.cleanup import create_scratch_directory
from yokecl.files.metadata import ArraySpec
from yokecl.files.output import create_outputs
from yokecl.files.stored import Array
from yokecl.units import format_bytes

SOURCE = """
kernel void mandelbrot(global float *image, int width) {
    int x = get_global_id(0), y = get_global_id(1);
    float step = 3.0f / width;
    float cr = -2.25f + x * step, ci = -1.5f + y * step, r = 0.0f, i = 0.0f;
    int n = 0;
    for (; n < 100 && r * r + i * i < 256.0f; n++) {
        float next = r * r - i * i + cr;
        i = 2.0f * r * i + ci;
        r = next;
    }
    size_t row = get_global_id(1) - get_global_offset(1);
    image[row * width + x] = n < 100 ? n + 4 - log2(log2(r * r + i * i)) : 0.0f;
}
"""
_IMAGE, _PREVIEW = Path("yokecl-demo.npy"), Path("yokecl-demo.png")
_PREVIEW_SIDE = 1024
_TIMED_SECONDS, _MOST_REPEATS = 8.0, 16
_COLOURS = {
    0: (5, 5, 20),
    3: (10, 20, 70),
    9: (30, 110, 200),
    20: (240, 250, 255),
    45: (255, 170, 0),
}
"""By the number of steps that a point takes to escape, 0 being never."""


def demo(
    size: Annotated[int, typer.Option(min=1, help="The image's width and height.")] = 4096,
    devices: Devices = None,
    as_json: Json = False,
) -> None:
    """Render a large image, timed beside plain PyOpenCL.

    Writes yokecl-demo.npy and a preview, yokecl-demo.png, in the working directory.
    """
    kernel = yk.Program(SOURCE, devices=devices).mandelbrot
    stride = -(-size // _PREVIEW_SIDE)
    side = len(range(0, size, stride))
    specs = {
        _IMAGE: ArraySpec((size, size), np.dtype(np.float32)),
        _PREVIEW: ArraySpec((side, side, 3), np.dtype(np.uint8)),
    }
    with create_outputs(specs) as arrays, create_scratch_directory(_IMAGE.absolute()) as scratch:
        image = arrays[_IMAGE][:]
        byte_count = image.nbytes
        with progress_bar("yokecl", byte_count) as report_progress:
            with yk.progress(lambda done, total: report_progress(done / total)):
                first = kernel(image.shape, image, size)
            repeats = min(max(int(_TIMED_SECONDS / first.seconds), 1), _MOST_REPEATS)
            reports = [kernel(image.shape, image, size) for _ in range(repeats)]
        report = min(reports, key=lambda candidate: candidate.seconds)
        busiest = max(report.shares, key=lambda share: share.work_items).device
        expected = yk.memmap(scratch / "plain.npy", image.shape)
        with progress_bar("plain PyOpenCL", byte_count):
            seconds = plain.render(busiest.cl, SOURCE, expected, repeats, np.int32(size))
        # Devices round differently, and on the set's edge that changes the number of steps.
        agreement = float(np.isclose(image[::stride], expected[::stride], atol=0.01).mean())
        if agreement < 0.99:
            raise yk.DeviceError(f"only {agreement:.1%} of the pixels agree with plain PyOpenCL's")
        arrays[_PREVIEW][:] = _coloured(image[::stride, ::stride])
        del image, expected  # Windows cannot rename or delete a mapped file.

    if as_json:
        print_json(
            {
                "image": str(_IMAGE),
                "preview": str(_PREVIEW),
                "report": report.to_dict(),
                "first_seconds": first.seconds,
                "plain": {"device": busiest.name, "seconds": seconds, "agreement": agreement},
            }
        )
        return
    print(f"The Mandelbrot set, {size} x {size} float32 ({format_bytes(byte_count)})\n")
    print(report)
    print(f"\nThe first launch took {first.seconds:.2f} s, with compiling. Best of {repeats} more:")
    print(f"  yokecl          {report.seconds:8.4f} s")
    print(f"  plain PyOpenCL  {seconds:8.4f} s  on {busiest.name}")
    print(f"\nWrote {_IMAGE} and {_PREVIEW}")


def _coloured(steps: Array) -> Array:
    channels = zip(*_COLOURS.values(), strict=True)
    levels = [np.interp(steps, list(_COLOURS), channel) for channel in channels]
    return np.stack(levels, axis=-1).astype(np.uint8)
