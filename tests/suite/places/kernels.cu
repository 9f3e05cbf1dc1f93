#include "index_map.h"

size_t position() { return blockIdx.x * size_t(blockDim.x) + threadIdx.x; }

__global__ void stamp(cutask::IndexMap map, unsigned value, unsigned* x, size_t n) {
    if (position() >= map.len()) return;
    size_t i = map.global(position());
    if (i < n) x[i] += value;
}

__global__ void smooth(size_t offset, const unsigned* from, size_t n, unsigned* to, size_t m) {
    size_t i = position(), at = i + offset;
    if (i < m && at < n) to[i] = (at > 0 ? from[at - 1] : 0) + from[at] + (at + 1 < n ? from[at + 1] : 0);
}

unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// Blocks linger, so that they spread over every SM that they may use.
__global__ void mark_sms(unsigned* seen, size_t n) {
    unsigned sm;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    if (threadIdx.x == 0 && sm < n) seen[sm] = 1;
    for (unsigned long long start = nanoseconds(); nanoseconds() - start < 20000;) {}
}
