// An ordinary CUDA program: `nvcc histogram.cu && ./a.out`.
#include <iostream>
#include <thrust/device_vector.h>

constexpr int BINS = 256;

__global__ void histogram(const unsigned char* bytes, int n, unsigned* counts) {
    __shared__ unsigned local[BINS];
    for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) local[bin] = 0;
    __syncthreads();
    for (long i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) atomicAdd(&local[bytes[i]], 1);
    __syncthreads();
    for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) atomicAdd(&counts[bin], local[bin]);
}

int main() {
    thrust::device_vector<unsigned char> bytes(1000, 'a');
    thrust::device_vector<unsigned> counts(BINS);
    histogram<<<4, 256>>>(bytes.data().get(), bytes.size(), counts.data().get());
    std::cout << counts['a'] << " times a\n";
}
