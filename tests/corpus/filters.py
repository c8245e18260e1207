"""Image filters on buffers."""

import numpy as np

from .case import PADDED, TILE, Case, H, Scratch, W, floats, ints, octets, records

CASES = [
    Case(
        """
kernel void invert(global uchar *pixels, uint count) {
    uint i = get_global_id(0);
    if (i < count) pixels[i] = 255 - pixels[i];
}""",
        (3200,),
        [octets(H, W), W * H],
    ),
    Case(
        """
__kernel void box_blur(__global const float *in, __global float *out, int w, int h)
{
    int x = get_global_id(0), y = get_global_id(1);
    float sum = 0.0f;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
            sum += in[clamp(y + dy, 0, h - 1) * w + clamp(x + dx, 0, w - 1)];
    out[y * w + x] = sum / 9.0f;
}""",
        (W, H),
        [floats(H, W), floats(H, W), W, H],
    ),
    Case(
        """
#define AT(dx, dy) ((int)src[(row + (dy)) * cols + col + (dx)])
__kernel void sobel(__global const uchar *src, __global uchar *edges, int rows, int cols) {
    const int col = get_global_id(0);
    const int row = get_global_id(1);
    if (col == 0 || row == 0 || col >= cols - 1 || row >= rows - 1)
        return;
    int gx = AT(1, -1) + 2 * AT(1, 0) + AT(1, 1) - AT(-1, -1) - 2 * AT(-1, 0) - AT(-1, 1);
    int gy = AT(-1, 1) + 2 * AT(0, 1) + AT(1, 1) - AT(-1, -1) - 2 * AT(0, -1) - AT(1, -1);
    edges[row * cols + col] = convert_uchar_sat(abs(gx) + abs(gy));
}""",
        PADDED,
        [octets(H, W), octets(H, W), H, W],
    ),
    Case(
        """
kernel void convolve(global const float *image, constant float *mask, global float *result,
                     const int radius) {
    const int width = get_global_size(0), height = get_global_size(1);
    const int2 p = (int2)(get_global_id(0), get_global_id(1));
    float total = 0;
    int m = 0;
    for (int j = p.y - radius; j <= p.y + radius; ++j) {
        for (int i = p.x - radius; i <= p.x + radius; ++i, ++m) {
            if (i < 0 || i >= width || j < 0 || j >= height) continue;
            total += mask[m] * image[j * width + i];
        }
    }
    result[p.y * width + p.x] = total;
}""",
        (W, H),
        [floats(H, W), floats(5, 5), floats(H, W), 2],
    ),
    Case(
        """
__constant float WEIGHT[5] = {0.0625f, 0.25f, 0.375f, 0.25f, 0.0625f};

inline int mirror(int i, int n) {
    if (i < 0) return -i;
    if (i >= n) return 2 * n - 2 - i;
    return i;
}

__kernel void gauss_columns(__global const float *restrict a, __global float *restrict b,
                            int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    float v = 0.f;
    #pragma unroll
    for (int k = 0; k < 5; k++) v += WEIGHT[k] * a[mirror(y + k - 2, h) * w + x];
    b[y * w + x] = v;
}""",
        (W, H),
        [floats(H, W), floats(H, W), W, H],
    ),
    Case(
        """
kernel void rgb_to_grey(global const uchar *rgb, global uchar *grey) {
    size_t i = get_global_id(0);
    uint3 c = convert_uint3(vload3(i, rgb));
    grey[i] = (77 * c.x + 150 * c.y + 29 * c.z) >> 8;
}""",
        (W * H,),
        [octets(H, W, 3), octets(H, W)],
    ),
    Case(
        """
__kernel void bgr_to_rgb(__global uchar *frame, int step, int cols) {
    int x = get_global_id(0);
    if (x >= cols) return;
    __global uchar *px = frame + mad24((int)get_global_id(1), step, x * 3);
    uchar t = px[0];
    px[0] = px[2];
    px[2] = t;
}""",
        (80, H),
        [octets(H, 212), 212, W],
    ),
    Case(
        """
kernel void nv12_to_rgba(global const uchar *yuv, global uchar4 *rgba, uint w, uint h) {
    uint x = get_global_id(0), y = get_global_id(1);
    global const uchar *chroma = yuv + w * h + (y >> 1) * w + (x & ~1u);
    float l = yuv[y * w + x] - 16.f, u = chroma[0] - 128.f, v = chroma[1] - 128.f;
    float4 c = (float4)(l + 1.5f * v, l - 0.25f * u - 0.75f * v, l + 2.0f * u, 255);
    rgba[y * w + x] = convert_uchar4_sat(c);
}""",
        (W, 44),
        [octets(66, W), octets(44, W, 4), W, 44],
    ),
    Case(
        """
kernel void to_planes(global const uchar *hwc, global float *chw, int pixels) {
    int i = get_global_id(0);
    for (int c = 0; c < 3; c++) chw[c * pixels + i] = hwc[3 * i + c] / 255.0f;
}""",
        (W * H,),
        [octets(H, W, 3), floats(3, H, W), W * H],
    ),
    Case(
        """
typedef struct { unsigned char R, G, B, A; } Pixel;

__kernel void enlarge(__global const Pixel *small, __global Pixel *large, int width) {
    int x = get_global_id(0), y = get_global_id(1);
    Pixel p = small[y * width + x];
    for (int j = 0; j < 4; j++)
        for (int i = 0; i < 4; i++)
            large[(4 * y + j) * (4 * width) + 4 * x + i] = p;
}""",
        (21, 17),
        [
            records((17, 21), [(c, "u1") for c in "RGBA"]),
            records((68, 84), [(c, "u1") for c in "RGBA"]),
            21,
        ],
    ),
    Case(
        """
kernel void halve(global const ushort *src, int src_pitch, global ushort *dst, int dst_pitch) {
    int x = get_global_id(0), y = get_global_id(1);
    global const ushort *top = &src[2 * y * src_pitch + 2 * x], *bottom = top + src_pitch;
    dst[y * dst_pitch + x] = (top[0] + top[1] + bottom[0] + bottom[1] + 2) / 4;
}""",
        (35, 22),
        [ints(H, W, dtype="u2"), W, ints(22, 40, dtype="u2"), 40],
    ),
    Case(
        """
kernel void resize_bilinear(global const float *src, int sw, int sh, global float *dst, int dw,
                            float scale) {
    int x = get_global_id(0), y = get_global_id(1);
    float fx = x * scale, fy = y * scale;
    int x0 = min((int)fx, sw - 1), y0 = min((int)fy, sh - 1);
    int x1 = min(x0 + 1, sw - 1), y1 = min(y0 + 1, sh - 1);
    float top = mix(src[y0 * sw + x0], src[y0 * sw + x1], fx - x0);
    float low = mix(src[y1 * sw + x0], src[y1 * sw + x1], fx - x0);
    dst[y * dw + x] = mix(top, low, fy - y0);
}""",
        (W, H),
        [floats(30, 44), 44, 30, floats(H, W), W, 0.625],
    ),
    Case(
        """
__kernel void rotate_picture(__global const uint *src, __global uint *dst, int W, int H,
                             float angle) {
    const int ix = get_global_id(0), iy = get_global_id(1);
    float c, s = sincos(angle, &c);
    int sx = (int)(c * (ix - W / 2) + s * (iy - H / 2)) + W / 2;
    int sy = (int)(c * (iy - H / 2) - s * (ix - W / 2)) + H / 2;
    if (sx >= 0 && sx < W && sy >= 0 && sy < H) dst[iy * W + ix] = src[sy * W + sx];
}""",
        (W, H),
        [ints(H, W, dtype="u4"), ints(H, W, dtype="u4"), W, H, 0.4],
    ),
    Case(
        """
kernel void flip_vertical(global const uchar4 *in, global uchar4 *out) {
    size_t x = get_global_id(0), y = get_global_id(1), w = get_global_size(0);
    out[(get_global_size(1) - 1 - y) * w + x] = in[y * w + x];
}""",
        (W, H),
        [octets(H, W, 4), octets(H, W, 4)],
    ),
    Case(
        """
kernel void mirror_rows(global int *image, int width) {
    global int *row = image + get_global_id(1) * width;
    int x = get_global_id(0);
    int keep = row[x];
    row[x] = row[width - 1 - x];
    row[width - 1 - x] = keep;
}""",
        (W // 2, H),
        [ints(H, W), W],
    ),
    Case(
        """
void order(uchar *a, uchar *b) { uchar t = min(*a, *b); *b = max(*a, *b); *a = t; }

kernel void median3(global const uchar *in, global uchar *out, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1), n = 0;
    uchar v[9];
    for (int j = -1; j < 2; j++)
        for (int i = -1; i < 2; i++)
            v[n++] = in[min(max(y + j, 0), h - 1) * w + min(max(x + i, 0), w - 1)];
    for (int a = 0; a < 5; a++)
        for (int b = a + 1; b < 9; b++) order(&v[a], &v[b]);
    out[y * w + x] = v[4];
}""",
        (W, 20),
        [octets(20, W), octets(20, W), W, 20],
    ),
    Case(
        """
__kernel void dilate(__global const uchar *src, __global uchar *dst, int w, int h) {
    int id = get_global_id(0);
    int x = id % w, y = id / w;
    int x0 = x > R ? x - R : 0, x1 = x + R < w ? x + R : w - 1;
    int y0 = y > R ? y - R : 0, y1 = y + R < h ? y + R : h - 1;
    uchar best = 0;
    for (int j = y0; j <= y1; j++)
        for (int i = x0; i <= x1; i++)
            if (src[j * w + i] > best) best = src[j * w + i];
    dst[y * w + x] = best;
}""",
        (W * H,),
        [octets(H, W), octets(H, W), W, H],
        options=("-DR=1",),
    ),
    Case(
        """
kernel void apply_curve(global uchar *image, constant uchar *curve) {
    image[get_global_id(0)] = curve[image[get_global_id(0)]];
}""",
        (W * H,),
        [octets(H, W), octets(256)],
    ),
    Case(
        """
kernel void blend(global const float4 *over, global float4 *under, float4 tint) {
    int i = get_global_id(0);
    float4 top = over[i] * tint;
    under[i].xyz = top.xyz * top.w + under[i].xyz * (1 - top.w);
}""",
        (W * H,),
        [floats(H, W, 4), floats(H, W, 4), (1.0, 0.5, 0.25, 0.75)],
    ),
    Case(
        """
kernel void threshold16(global const uchar *src, global uchar *dst, uchar level) {
    size_t at = get_global_id(0) * 16;
    uchar16 v = vload16(0, src + at);
    vstore16(as_uchar16(v > (uchar16)(level)), 0, dst + at);
}""",
        (196,),
        [octets(H, W), octets(H, W), 100],
    ),
    Case(
        """
kernel void pack_bits(global const uchar *mask, global uchar *bits) {
    uint i = get_global_id(0);
    uchar b = 0;
    for (uint k = 0; k != 8; ++k) b |= (mask[(i << 3) | k] > 127) << k;
    bits[i] = b;
}""",
        (601,),
        [octets(601 * 8), octets(601)],
    ),
    Case(
        """
kernel void fill_region(global uint *canvas, int pitch, uint colour) {
    int u = get_global_id(0) - get_global_offset(0), v = get_global_id(1) - get_global_offset(1);
    canvas[get_global_id(1) * pitch + get_global_id(0)] = (u / 4 + v / 4) % 2 ? colour : 0;
}""",
        (41, 30),
        [ints(H, W, dtype="u4"), W, 0xFF8800FF],
        offset=(7, 9),
    ),
    Case(
        """
__kernel void crop(__global const uchar *srcptr, int src_step, int src_offset,
                   __global uchar *dstptr, int dst_step, int rows, int cols) {
    int x = get_global_id(0), y = get_global_id(1) * 4;
    if (x < cols) {
        int from = mad24(y, src_step, mad24(x, (int)sizeof(float), src_offset));
        int to = mad24(y, dst_step, x * (int)sizeof(float));
        for (int end = min(rows, y + 4); y < end; ++y, from += src_step, to += dst_step)
            *(__global float *)(dstptr + to) = *(__global const float *)(srcptr + from);
    }
}""",
        (48, 8),
        [floats(H, W).view("u1"), 4 * W, 4 * (3 * W + 5), octets(30, 164), 164, 30, 41],
    ),
    Case(
        """
kernel void blur_tiled(global const float *in, global float *out, local float *tile, int w, int h) {
    int lx = get_local_id(0), ly = get_local_id(1);
    int lw = get_local_size(0), lh = get_local_size(1);
    int left = get_group_id(0) * lw - 1, top = get_group_id(1) * lh - 1;
    for (int j = ly; j < lh + 2; j += lh)
        for (int i = lx; i < lw + 2; i += lw)
            tile[j * (lw + 2) + i] = in[clamp(top + j, 0, h - 1) * w + clamp(left + i, 0, w - 1)];
    barrier(CLK_LOCAL_MEM_FENCE);
    int x = get_global_id(0), y = get_global_id(1);
    if (x < w && y < h) {
        local float *c = tile + (ly + 1) * (lw + 2) + lx + 1;
        out[y * w + x] = 0.2f * (c[0] + c[-1] + c[1] + c[-lw - 2] + c[lw + 2]);
    }
}""",
        PADDED,
        [floats(H, W), floats(H, W), Scratch(18 * 10 * 4), W, H],
        local=TILE,
    ),
    Case(
        """
kernel void integrate_rows(global const uchar *image, global uint *sums, int width) {
    int y = get_global_id(0);
    image += y * width;
    sums += y * width;
    uint running = 0;
    for (int x = 0; x < width; x++) *sums++ = running += *image++;
}""",
        (H,),
        [octets(H, W), ints(H, W, dtype="u4"), W],
    ),
    Case(
        """
kernel void integrate_columns(global uint *sums, int width, int height) {
    int x = get_global_id(0);
    for (int y = 1; y < height; y++) sums[y * width + x] += sums[(y - 1) * width + x];
}""",
        (200,),
        [ints(20, 200, dtype="u4"), 200, 20],
    ),
    Case(
        """
kernel void demosaic(global const ushort *raw, global ushort *rgb, int w) {
    int x = get_global_id(0), y = get_global_id(1);
    int cell = (y & ~1) * w + (x & ~1);
    ushort3 c;
    c.x = raw[cell];
    c.z = raw[cell + w + 1];
    switch ((y & 1) * 2 + (x & 1)) {
        case 1: case 2: c.y = raw[y * w + x]; break;
        default: c.y = hadd(raw[cell + 1], raw[cell + w]);
    }
    vstore3(c, y * w + x, rgb);
}""",
        (W, 44),
        [ints(44, W, dtype="u2"), ints(44, W, 3, dtype="u2"), W],
    ),
    Case(
        """
kernel void mandelbrot(global ushort *counts, float2 corner, float step, int limit) {
    int px = get_global_id(0), py = get_global_id(1);
    float2 c = corner + step * (float2)(px, py), z = 0;
    int n = 0;
    while (n < limit && dot(z, z) < 4) {
        z = (float2)(z.x * z.x - z.y * z.y, 2 * z.x * z.y) + c;
        n++;
    }
    counts[px + py * get_global_size(0)] = n;
}""",
        (W, H),
        [np.zeros((H, W), "u2"), (-2.0, -1.0), 0.045, 12],
    ),
]
