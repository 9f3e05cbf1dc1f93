// The kernels that cutask, its baselines and its peers all launch. Slices are pointer and length.

typedef unsigned long long u64;

__device__ inline void linger(u64 nanos) {
    if (nanos == 0) return;
    u64 start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanos);
}

// Each reads, lingers and then writes, so that a missing dependency changes the result.
extern "C" __global__ void bump(u64 nanos, unsigned* x, size_t n) {
    if (n == 0) return;
    unsigned value = x[0] * 3 + 1;
    linger(nanos);
    x[0] = value;
}

extern "C" __global__ void mix2(u64 nanos, unsigned* out, size_t n, const unsigned* a, size_t na,
                                const unsigned* b, size_t nb) {
    if (n == 0 || na == 0 || nb == 0) return;
    unsigned value = a[0] * 3 + b[0] * 6 + 1;
    linger(nanos);
    out[0] = value;
}

extern "C" __global__ void mix3(u64 nanos, unsigned* out, size_t n, const unsigned* a, size_t na,
                                const unsigned* b, size_t nb, const unsigned* c, size_t nc) {
    if (n == 0 || na == 0 || nb == 0 || nc == 0) return;
    unsigned value = a[0] * 3 + b[0] * 5 + c[0] * 7 + 1;
    linger(nanos);
    out[0] = value;
}

// Adds one to every element, after `nanos`.
extern "C" __global__ void increment(u64 nanos, unsigned* x, size_t n) {
    linger(nanos);
    size_t stride = size_t(gridDim.x) * blockDim.x;
    for (size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x; i < n; i += stride) x[i] += 1;
}
