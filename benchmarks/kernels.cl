// The workloads, written the plain way. yokecl, PyOpenCL and CuPy compile this text, one paragraph
// to a program, so a kernel contains no blank line.

kernel void elementwise(global const float *a, global float *out) {
    size_t i = get_global_id(0);
    out[i] = a[i] * 2.0f + 1.0f;
}

kernel void blur3(global const float *src, global float *dst, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    float sum = 0.0f;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
            sum += src[clamp(y + dy, 0, h - 1) * w + clamp(x + dx, 0, w - 1)];
    dst[y * w + x] = sum * (1.0f / 9.0f);
}

kernel void blur9(global const float *src, global float *dst, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    float sum = 0.0f;
    for (int v = y - 4; v <= y + 4; v++)
        for (int u = x - 4; u <= x + 4; u++)
            if (u >= 0 && u < w && v >= 0 && v < h)
                sum += src[v * w + u];
    dst[y * w + x] = sum * (1.0f / 81.0f);
}

kernel void grey(global const uchar *rgb, global uchar *out) {
    size_t i = get_global_id(0);
    out[i] = (77 * rgb[3 * i] + 150 * rgb[3 * i + 1] + 29 * rgb[3 * i + 2] + 128) >> 8;
}

kernel void enlarge(global const int *src, global int *dst, int w) {
    int x = get_global_id(0), y = get_global_id(1);
    dst[y * w + x] = src[y / 4 * (w / 4) + x / 4];
}

kernel void mandelbrot(global int *counts, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1), n = 0;
    float cr = 3.0f * x / w - 2.0f, ci = 2.5f * y / h - 1.25f, r = 0.0f, i = 0.0f;
    while (n < 100 && r * r + i * i <= 4.0f) {
        float next = r * r - i * i + cr;
        i = 2.0f * r * i + ci;
        r = next;
        n++;
    }
    counts[y * w + x] = n;
}

kernel void matmul(global const float *a, global const float *b, global float *c, int n) {
    int column = get_global_id(0), row = get_global_id(1);
    float sum = 0.0f;
    for (int k = 0; k < n; k++)
        sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

kernel void histogram(global const uchar *values, global int *bins) {
    atomic_inc(&bins[values[get_global_id(0)]]);
}

kernel void nbody(global const float4 *bodies, global float4 *accelerations, int n) {
    float4 body = bodies[get_global_id(0)], sum = body;
    sum.x = sum.y = sum.z = sum.w = 0.0f;
    for (int j = 0; j < n; j++) {
        float4 other = bodies[j];
        float dx = other.x - body.x, dy = other.y - body.y, dz = other.z - body.z;
        float inverse = rsqrt(dx * dx + dy * dy + dz * dz + 0.01f);
        float force = other.w * inverse * inverse * inverse;
        sum.x += dx * force;
        sum.y += dy * force;
        sum.z += dz * force;
    }
    accelerations[get_global_id(0)] = sum;
}

kernel void transpose(global const float *src, global float *dst, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    dst[x * h + y] = src[y * w + x];
}

// A quarter turn clockwise. `rotate` is the name of a built-in function.
kernel void rotate90(global const float *src, global float *dst, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    dst[x * h + (h - 1 - y)] = src[y * w + x];
}

kernel void median3(global const float *src, global float *dst, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1), count = 0;
    float window[9];
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
            window[count++] = src[clamp(y + dy, 0, h - 1) * w + clamp(x + dx, 0, w - 1)];
    for (int i = 0; i < 5; i++)
        for (int j = i + 1; j < 9; j++) {
            float low = fmin(window[i], window[j]);
            window[j] = fmax(window[i], window[j]);
            window[i] = low;
        }
    dst[y * w + x] = window[4];
}

constant sampler_t sampler = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
kernel void image_blur3(read_only image2d_t src, write_only image2d_t dst) {
    int2 position = (int2)(get_global_id(0), get_global_id(1));
    float4 sum = 0.0f;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
            sum += read_imagef(src, sampler, position + (int2)(dx, dy));
    write_imagef(dst, position, sum * (1.0f / 9.0f));
}

kernel void gather(global const int *indices, global const float *table, global float *out) {
    size_t i = get_global_id(0);
    out[i] = table[indices[i]];
}

kernel void histogram_int(global const int *values, global int *bins) {
    atomic_inc(&bins[values[get_global_id(0)]]);
}

// The last two again, with masks that prove each index in bounds: the baseline for bounds checks.

kernel void gather_masked(global const int *indices, global const float *table, global float *out) {
    size_t i = get_global_id(0);
    out[i] = table[indices[i] & 0xffff];
}

kernel void histogram_int_masked(global const int *values, global int *bins) {
    atomic_inc(&bins[values[get_global_id(0)] & 0x3ff]);
}
