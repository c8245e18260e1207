"""The choice among the axes that the analysis proves."""

import numpy as np
import pytest

import yokecl as yk

SOURCE = """kernel void halve(global const float *in, global float *out, int width, int height) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x < width && y < height) out[y * width + x] = in[y * width + x] / 2;
}"""


@pytest.mark.parametrize("global_size", [(60, 500), (256, 500), (64, 2048), (256, 2048)])
def test_padding_does_not_change_the_axis(global_size):
    image = np.zeros((500, 60), "f4")
    explanation = yk.Program(SOURCE).halve.explain(global_size, image, image.copy(), 60, 500)
    assert explanation.axis == 1
