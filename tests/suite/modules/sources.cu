#include <cub/block/block_reduce.cuh>
#include <cuda_fp16.h>

__global__ void square(__half* x, size_t n) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < n) x[i] = __hmul(x[i], x[i]);
}

namespace stats {
template <class T, int Threads>
__global__ void block_sums(const T* x, size_t n, T* sums, size_t blocks) {
    using Reduce = cub::BlockReduce<T, Threads>;
    __shared__ typename Reduce::TempStorage storage;
    if (blockDim.x != Threads || blockDim.y * blockDim.z != 1) return;
    size_t i = blockIdx.x * size_t(Threads) + threadIdx.x;
    T total = Reduce(storage).Sum(i < n ? x[i] : T(0));
    if (threadIdx.x == 0 && blockIdx.x < blocks) sums[blockIdx.x] = total;
}
}
