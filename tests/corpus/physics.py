"""Stencils for differential equations, and particles."""

import numpy as np

from .case import PADDED, Case, H, N, Scratch, W, floats, ints, records

CASES = [
    Case(
        """
kernel void heat_rod(global const float *u, global float *next, float r, int n) {
    int i = get_global_id(0);
    if (i == 0 || i == n - 1) next[i] = u[i];
    else next[i] = u[i] + r * (u[i - 1] - 2 * u[i] + u[i + 1]);
}""",
        (N,),
        [floats(N), floats(N), 0.25, N],
    ),
    Case(
        """
#define IDX(i, j) ((j) * (nx + 2) + (i))
__kernel void jacobi(const unsigned nx, __global const float *old, __global float *new_) {
    const size_t i = get_global_id(0) + 1, j = get_global_id(1) + 1;
    new_[IDX(i, j)] = 0.25f * (old[IDX(i - 1, j)] + old[IDX(i + 1, j)]
                             + old[IDX(i, j - 1)] + old[IDX(i, j + 1)]);
}""",
        (W - 2, H - 2),
        [W - 2, floats(H, W), floats(H, W)],
    ),
    Case(
        """
kernel void wave(global const float *now, global float *before, global const float *speed, int w) {
    int c = get_global_id(1) * w + get_global_id(0);
    float lap = -5 * now[c];
    lap += 4.f / 3 * (now[c - 1] + now[c + 1] + now[c - w] + now[c + w]);
    lap -= 1.f / 12 * (now[c - 2] + now[c + 2] + now[c - 2 * w] + now[c + 2 * w]);
    before[c] = 2 * now[c] - before[c] + speed[c] * lap;
}""",
        (W - 4, H - 4),
        [floats(H, W), floats(H, W), floats(H, W), W],
        offset=(2, 2),
    ),
    Case(
        """
kernel void laplace3d(global const float *u, global float *v, int nx, int ny, int nz) {
    int i = get_global_id(0), j = get_global_id(1), k = get_global_id(2);
    bool inside = i > 0 && i < nx - 1 && j > 0 && j < ny - 1 && k > 0 && k < nz - 1;
    long c = i + (long)nx * (j + (long)ny * k);
    v[c] = inside ? u[c - 1] + u[c + 1] + u[c - nx] + u[c + nx] + u[c - nx * ny] + u[c + nx * ny]
                    - 6 * u[c]
                  : 0;
}""",
        (13, 11, 17),
        [floats(17, 11, 13), floats(17, 11, 13), 13, 11, 17],
    ),
    Case(
        """
kernel void march_planes(global const float *u, global float *v, int nx, int ny, int nz) {
    int at = get_global_id(1) * nx + get_global_id(0), plane = nx * ny;
    float below = u[at], here = u[at + plane];
    for (int k = 1; k < nz - 1; k++) {
        at += plane;
        float above = u[at + plane];
        v[at] = below - 2 * here + above;
        below = here;
        here = above;
    }
}""",
        (33, 20),
        [floats(6, 20, 33), floats(6, 20, 33), 33, 20, 6],
    ),
    Case(
        """
int cell(global const char *board, int x, int y) {
    int w = get_global_size(0), h = get_global_size(1);
    return board[(y + h) % h * w + (x + w) % w];
}

kernel void life(global const char *board, global char *next) {
    int x = get_global_id(0), y = get_global_id(1), around = -cell(board, x, y);
    for (int j = -1; j <= 1; j++)
        for (int i = -1; i <= 1; i++) around += cell(board, x + i, y + j);
    next[y * get_global_size(0) + x] = around == 3 || (around == 2 && cell(board, x, y));
}""",
        (W, H),
        [ints(H, W, high=2, dtype="i1"), ints(H, W, high=2, dtype="i1")],
    ),
    Case(
        """
typedef struct { float feed, kill, dt; int width, height; } Model;

kernel void gray_scott(global const float2 *in, global float2 *out, Model m) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x >= m.width || y >= m.height) return;
    int west = x ? x - 1 : m.width - 1, east = x + 1 == m.width ? 0 : x + 1;
    int north = max(y - 1, 0), south = min(y + 1, m.height - 1);
    float2 c = in[y * m.width + x];
    float2 lap = in[y * m.width + west] + in[y * m.width + east] + in[north * m.width + x]
               + in[south * m.width + x] - 4 * c;
    float r = c.x * c.y * c.y;
    out[y * m.width + x] = c + m.dt * (0.2f * lap + (float2)(m.feed * (1 - c.x) - r,
                                                             r - (m.feed + m.kill) * c.y));
}""",
        PADDED,
        [
            floats(H, W, 2),
            floats(H, W, 2),
            np.array(
                (0.04, 0.06, 1, W, H),
                [("feed", "f4"), ("kill", "f4"), ("dt", "f4"), ("width", "i4"), ("height", "i4")],
            )[()],
        ],
    ),
    Case(
        """
__kernel void fdtd_h(__global const float *ez, __global float *hx, __global float *hy,
                     int nx, int ny) {
    int j = get_global_id(0), i = get_global_id(1);
    if (j < ny - 1) hx[i * ny + j] -= 0.5f * (ez[i * ny + j + 1] - ez[i * ny + j]);
    if (i < nx - 1) hy[i * ny + j] += 0.5f * (ez[(i + 1) * ny + j] - ez[i * ny + j]);
}""",
        (W, H),
        [floats(H, W), floats(H, W), floats(H, W), H, W],
    ),
    Case(
        """
constant int EX[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1};
constant int EY[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1};

kernel void lattice_pull(global const float *f, global float *g, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    float pulled[9], density = 0;
    for (int q = 0; q < 9; q++) {
        pulled[q] = f[q * w * h + (y - EY[q] + h) % h * w + (x - EX[q] + w) % w];
        density += pulled[q];
    }
    for (int q = 0; q < 9; q++) g[q * w * h + y * w + x] = 0.5f * (pulled[q] + density / 9);
}""",
        (33, 20),
        [floats(9, 20, 33), floats(9, 20, 33), 33, 20],
    ),
    Case(
        """
kernel void advect(global const float2 *velocity, global const float *dye, global float *moved,
                   int2 size, float dt) {
    int2 p = (int2)(get_global_id(0), get_global_id(1));
    int here = p.y * size.x + p.x;
    int2 from = clamp(convert_int2_rte(convert_float2(p) - dt * velocity[here]), (int2)0, size - 1);
    moved[here] = dye[from.y * size.x + from.x];
}""",
        (W, H),
        [floats(H, W, 2, low=-1), floats(H, W), floats(H, W), (W, H), 4.0],
    ),
    Case(
        """
kernel void side_walls(global float *u, int w) {
    global float *row = u + w * get_global_id(0);
    row[0] = row[1];
    row[w - 1] = row[w - 2];
}""",
        (H,),
        [floats(H, W), W],
    ),
    Case(
        """
kernel void restrict_grid(global const float *fine, global float *coarse, int n) {
    int i = get_global_id(0), j = get_global_id(1), m = 2 * n - 1;
    if (i < 1 || j < 1 || i > n - 2 || j > n - 2) { coarse[j * n + i] = 0; return; }
    int c = 2 * j * m + 2 * i;
    coarse[j * n + i] = fine[c] / 2 + (fine[c - 1] + fine[c + 1] + fine[c - m] + fine[c + m]) / 8;
}""",
        (33, 33),
        [floats(65, 65), floats(33, 33), 33],
    ),
    Case(
        """
kernel void burgers_rows(global const float (*u)[WIDTH], global float (*v)[WIDTH], float c) {
    int x = get_global_id(0), y = get_global_id(1);
    int upwind = u[y][x] > 0 ? max(x - 1, 0) : min(x + 1, WIDTH - 1);
    v[y][x] = u[y][x] - c * fabs(u[y][x]) * (u[y][x] - u[y][upwind]);
}""",
        (W, H),
        [floats(H, W, low=-1), floats(H, W), 0.1],
        options=("-D", f"WIDTH={W}"),
    ),
    Case(
        """
kernel void smooth_async(global const float *in, global float *out) {
    local float stage[34], done[32];
    size_t first = get_group_id(0) * 32, l = get_local_id(0);
    event_t e = async_work_group_copy(stage, in + first, 34, 0);
    wait_group_events(1, &e);
    done[l] = (stage[l] + stage[l + 1] + stage[l + 2]) / 3;
    barrier(CLK_LOCAL_MEM_FENCE);
    e = async_work_group_copy(out + first, done, 32, 0);
    wait_group_events(1, &e);
}""",
        (960,),
        [floats(962), floats(960)],
        local=(32,),
    ),
    Case(
        """
kernel void gravity(global const float4 *body, global float4 *acceleration, int n, float soft) {
    int i = get_global_id(0);
    float3 a = 0;
    for (int j = 0; j < n; j++) {
        float3 d = body[j].xyz - body[i].xyz;
        float inverse = rsqrt(dot(d, d) + soft);
        a += body[j].w * inverse * inverse * inverse * d;
    }
    acceleration[i] = (float4)(a, 0);
}""",
        (61,),
        [floats(61, 4), floats(61, 4), 61, 0.01],
    ),
    Case(
        """
__kernel void gravity_tiled(__global float4 *pos, __global float4 *vel, __global float4 *new_pos,
                            __local float4 *cache, float dt) {
    int me = get_global_id(0), lane = get_local_id(0), lanes = get_local_size(0);
    float4 p = pos[me], a = (float4)(0.0f);
    for (int block = 0; block < get_num_groups(0); block++) {
        cache[lane] = pos[block * lanes + lane];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < lanes; k++) {
            float4 d = cache[k] - p;
            a += d / (dot(d, d) + 0.1f);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    vel[me] += dt * a;
    new_pos[me] = p + dt * vel[me];
}""",
        (64,),
        [floats(64, 4), floats(64, 4), floats(64, 4), Scratch(8 * 16), 0.01],
        local=(8,),
    ),
    Case(
        """
struct particle { float x, y, vx, vy; int bounces; };

static void bounce(global struct particle *p) {
    p->y = -p->y;
    p->vy *= -0.9f;
    p->bounces++;
}

kernel void fall(global struct particle *all, float dt) {
    global struct particle *p = &all[get_global_id(0)];
    p->vy -= 9.81f * dt;
    p->x += p->vx * dt;
    p->y += p->vy * dt;
    if (p->y < 0) bounce(p);
}""",
        (777,),
        [records(777, [*((n, "f4") for n in ("x", "y", "vx", "vy")), ("bounces", "i4")]), 1.0],
    ),
    Case(
        """
kernel void lennard_jones(global const float3 *x, global const int *neighbours,
                          global const int *count, global float3 *force) {
    int i = get_global_id(0), n = get_global_size(0);
    float3 f = 0;
    int k = 0;
    do {
        float3 d = x[i] - x[neighbours[k * n + i]];
        float r2 = 1 / (dot(d, d) + 0.5f), r6 = r2 * r2 * r2;
        f += d * r2 * r6 * (r6 - 0.5f);
    } while (++k < count[i]);
    force[i].x = f.x; force[i].y = f.y; force[i].z = f.z;
}""",
        (400,),
        [floats(400, 4), ints(6, 400, high=400), ints(400, low=1, high=7), floats(400, 4)],
    ),
    Case(
        """
uint xorshift(global uint *state) {
    uint s = *state;
    s ^= s << 13; s ^= s >> 17; s ^= s << 5;
    return *state = s;
}

kernel void random_walk(global uint *seeds, global int *paths, int steps) {
    int walker = get_global_id(0), at = 0;
    for (int t = 0; t < steps; t++) {
        at += xorshift(seeds + walker) & 1 ? 1 : -1;
        paths[t * get_global_size(0) + walker] = at;
    }
}""",
        (500,),
        [ints(500, low=1, dtype="u4"), ints(7, 500), 7],
    ),
    Case(
        """
kernel void nearest_centre(global const float *points, constant float *centres, global int *label,
                           int k, int dims) {
    int p = get_global_id(0);
    float best = MAXFLOAT;
    for (int c = 0; c < k; c++) {
        float d2 = 0;
        for (int d = 0; d < dims; d++) d2 += pown(points[p * dims + d] - centres[c * dims + d], 2);
        if (d2 < best) { best = d2; label[p] = c; }
    }
}""",
        (400,),
        [floats(400, 3), floats(4, 3), ints(400), 4, 3],
    ),
    Case(
        """
kernel void find_cell(global const float *edges, int cells, global const float *x,
                      global int *found) {
    int lo = 0, hi = cells;
    while (hi - lo > 1) {
        int mid = (lo + hi) / 2;
        if (edges[mid] <= x[get_global_id(0)]) lo = mid; else hi = mid;
    }
    found[get_global_id(0)] = lo;
}""",
        (900,),
        [np.sort(floats(65)), 64, floats(900), ints(900)],
    ),
    Case(
        """
typedef struct { float4 centre; float radius; } Sphere;

bool hits(constant Sphere *s, float3 ray, float *t) {
    float b = dot(ray, s->centre.xyz);
    float d = b * b - dot(s->centre.xyz, s->centre.xyz) + s->radius * s->radius;
    if (d < 0) return false;
    *t = b - sqrt(d);
    return true;
}

kernel void cast_rays(constant Sphere *scene, int count, int width, global float *depth) {
    const int id = get_global_id(0);
    float3 ray = normalize((float3)(id % width, id / width, 20));
    depth[id] = -1;
    for (int i = 0; i < count; i++) {
        float t;
        if (hits(&scene[i], ray, &t)) { depth[id] = t; break; }
    }
}""",
        (1200,),
        [records(3, [("centre", "f4", 4), ("radius", "f4"), ("", "f4", 3)]), 3, 40, floats(1200)],
    ),
]
