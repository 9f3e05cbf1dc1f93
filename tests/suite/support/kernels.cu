#include <stdint.h>

size_t position() { return blockIdx.x * size_t(blockDim.x) + threadIdx.x; }

uint64_t nanoseconds() {
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

void linger(uint32_t micros) {
    for (uint64_t start = nanoseconds(); nanoseconds() - start < micros * 1000ull;) {}
}

__global__ void add(uint32_t amount, uint32_t* x, size_t n) {
    if (position() < n) x[position()] += amount;
}

__global__ void fill(uint32_t value, uint32_t* x, size_t n) {
    if (position() < n) x[position()] = value;
}

__global__ void sum(const uint32_t* a, size_t na, const uint32_t* b, size_t nb, uint32_t* c, size_t nc) {
    size_t i = position();
    if (i < nc) c[i] = (i < na ? a[i] : 0) + (i < nb ? b[i] : 0);
}

// The words of a gate are: open, reached, left.
__global__ void wait_at(size_t address, uint32_t seconds, uint32_t* x, size_t n) {
    volatile uint32_t* gate = (uint32_t*)address;
    gate[1] = 1;
    __threadfence_system();
    for (uint64_t start = nanoseconds(); !gate[0] && nanoseconds() - start < seconds * 1000000000ull;) {}
    if (gate[0] && n > 0) x[0] += 1;
    gate[2] = 1;
}
