// Twelve small kernels that differ, and one that the host can watch.

typedef unsigned long long u64;

#define LAYER(kind)                                                                                             \
    extern "C" __global__ void layer##kind(u64 scalar, unsigned* out, size_t n, const unsigned* in, size_t m) { \
        size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;                                               \
        if (i < n && i < m) out[i] = in[i] * (2 * kind + 3) + unsigned(scalar);                                 \
    }

LAYER(0) LAYER(1) LAYER(2) LAYER(3) LAYER(4) LAYER(5) LAYER(6) LAYER(7) LAYER(8) LAYER(9) LAYER(10) LAYER(11)

// Counts its runs, and writes the count to the `words` words at `address`.
extern "C" __global__ void count(u64 step, unsigned* x, size_t n, size_t address, size_t words) {
    if (n == 0) return;
    x[0] += unsigned(step);
    if (words > 0) *(volatile unsigned*)address = x[0];
}
