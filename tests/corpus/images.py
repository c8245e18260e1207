"""Kernels on image objects."""

from .case import Case, H, W, floats, ints, octets

CASES = [
    Case(
        """
const sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE
                        | CLK_FILTER_NEAREST;

__kernel void sharpen_image(__read_only image2d_t src, __write_only image2d_t dst) {
    int2 p = (int2)(get_global_id(0), get_global_id(1));
    int4 v = 5 * convert_int4(read_imageui(src, nearest, p));
    v -= convert_int4(read_imageui(src, nearest, p + (int2)(1, 0)));
    v -= convert_int4(read_imageui(src, nearest, p - (int2)(1, 0)));
    v -= convert_int4(read_imageui(src, nearest, p + (int2)(0, 1)));
    v -= convert_int4(read_imageui(src, nearest, p - (int2)(0, 1)));
    write_imageui(dst, p, convert_uint4(clamp(v, 0, 255)));
}""",
        (W, H),
        [octets(H, W, 4), octets(H, W, 4)],
    ),
    Case(
        """
kernel void vignette_image(write_only image2d_t out) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x >= get_image_width(out) || y >= get_image_height(out)) return;
    float2 d = (float2)(x, y) / convert_float2(get_image_dim(out)) - 0.5f;
    write_imagef(out, (int2)(x, y), (float4)(1 - dot(d, d)));
}""",
        (80, 48),
        [floats(H, W)],
    ),
    Case(
        """
constant sampler_t border = CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
#define TAP(image, dx, dy) read_imagef(image, border, (int2)(x + dx, y + dy)).x

float slope(read_only image2d_t height, int x, int y) {
    return hypot(TAP(height, 1, 0) - TAP(height, -1, 0), TAP(height, 0, 1) - TAP(height, 0, -1));
}

kernel void slope_image(read_only image2d_t terrain, global float *steepness) {
    int x = get_global_id(0), y = get_global_id(1);
    steepness[y * get_image_width(terrain) + x] = slope(terrain, x, y);
}""",
        (W, H),
        [floats(H, W), floats(H, W)],
    ),
    # Filters round as they like, so the weights are eighths and the pixels are integers.
    Case(
        """
kernel void resample_image(read_only image2d_t src, write_only image2d_t dst) {
    const sampler_t smooth = CLK_NORMALIZED_COORDS_TRUE | CLK_ADDRESS_CLAMP_TO_EDGE
                           | CLK_FILTER_LINEAR;
    int2 p = {get_global_id(0), get_global_id(1)};
    float2 uv = (convert_float2(p) + 0.5f) / convert_float2(4 * get_image_dim(src));
    write_imagef(dst, p, read_imagef(src, smooth, uv));
}""",
        (W, H),
        [floats(16, 16, 4, high=256).round(), floats(H, W, 4)],
    ),
    Case(
        """
kernel void project_volume(read_only image3d_t volume, global int *brightest) {
    const sampler_t s = CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
    int x = get_global_id(0), y = get_global_id(1), best = 0;
    for (int z = 0; z < get_image_depth(volume); z++)
        best = max(best, read_imagei(volume, s, (int4)(x, y, z, 0)).x);
    brightest[y * get_global_size(0) + x] = best;
}""",
        (21, 30),
        [ints(5, 30, 21, 4), ints(30, 21)],
    ),
]
