// A program with its own `main`, which is never run.
#include <cassert>
#include <iostream>
#include <thrust/complex.h>

__constant__ float gain = 0;
static __device__ int stash;

static __global__ void rotate(int* out, size_t n) {
    if (n) *out = (thrust::complex<float>(0, -6) * thrust::complex<float>(0, 7 + gain)).real();
}

namespace {
__global__ void put(int* out, size_t n) {
    if (n) stash = *out;
}
}

template <class T> __global__ void take(T* out, size_t n) {
    if (n) *out = stash + 1;
}

int main() {
    const float one = 1;
    cudaMemcpyToSymbol(gain, &one, sizeof one);
    rotate<<<1, 1>>>(nullptr, 0);
    std::cout << "host code has run\n";
}
