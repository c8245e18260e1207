#ifndef GAIN
#define GAIN 2
#endif

typedef struct { uchar r, g, b, a; } Pixel;

kernel void blur(global const float *src, global float *dst, int width, int height) {
    int x = get_global_id(0), y = get_global_id(1);
    float sum = 0.0f;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
            sum += src[clamp(y + dy, 0, height - 1) * width + clamp(x + dx, 0, width - 1)];
    dst[y * width + x] = sum;
}

kernel void scale(global const float *src, global float *dst) {
    dst[get_global_id(0)] = src[get_global_id(0)] * GAIN;
}

kernel void add_in_place(global float *data, float amount) {
    data[get_global_id(0)] += amount;
}

kernel void sum_and_difference(global const float *a, global const float *b,
                               global float *sum, global float *difference) {
    size_t i = get_global_id(0);
    sum[i] = a[i] + b[i];
    difference[i] = a[i] - b[i];
}

kernel void invert_grey(global const uchar *src, global uchar *dst) {
    size_t i = get_global_id(1) * get_global_size(0) + get_global_id(0);
    dst[i] = 255 - src[i];
}

kernel void swap4(global const uchar4 *src, global uchar4 *dst) {
    dst[get_global_id(0)] = src[get_global_id(0)].zyxw;
}

kernel void swap3(global const uchar3 *src, global uchar3 *dst) {
    dst[get_global_id(0)] = src[get_global_id(0)].zyx;
}

kernel void swap_struct(global const Pixel *src, global Pixel *dst) {
    Pixel p = src[get_global_id(0)];
    Pixel q = {p.b, p.g, p.r, p.a};
    dst[get_global_id(0)] = q;
}

kernel void conjugate(global const float2 *src, global float2 *dst) {
    dst[get_global_id(0)] = src[get_global_id(0)] * (float2)(1, -1);
}

kernel void green(global const uchar4 *src, global uchar *dst) {
    dst[get_global_id(0)] = src[get_global_id(0)].y;
}

kernel void fill(global uchar4 *dst, uchar4 colour) {
    dst[get_global_id(0)] = colour;
}

kernel void count(global const uchar *src, global uint *bins) {
    atomic_inc(&bins[src[get_global_id(0)]]);
}

kernel void transpose(global const float *src, global float *dst, int width, int height) {
    int x = get_global_id(0), y = get_global_id(1);
    dst[y * height + x] = src[x * width + y];
}

kernel void reverse_groups(global const float *src, global float *dst, local float *scratch) {
    scratch[get_local_id(0)] = src[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    dst[get_global_id(0)] = scratch[get_local_size(0) - 1 - get_local_id(0)];
}

kernel void scatter(global const int *where, global float *dst) {
    dst[where[get_global_id(0)]] = get_global_id(0);
}

kernel void shift_image(read_only image2d_t src, write_only image2d_t dst, sampler_t edges) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imageui(dst, at, read_imageui(src, edges, at + (int2)(0, 1)));
}

#ifndef T
#define T ushort
#endif
#ifndef U
#define U T
#endif

kernel void increment(global const T *src, global U *dst) {
    dst[get_global_id(0)] = src[get_global_id(0)] + (U)1;
}

kernel void copy(global const T *src, global T *dst) {
    dst[get_global_id(0)] = src[get_global_id(0)];
}
