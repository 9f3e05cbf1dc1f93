#include <cooperative_groups.h>

namespace cg = cooperative_groups;

__global__ void coordinates(unsigned width, unsigned height, unsigned* cells, size_t n) {
    size_t x = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    size_t y = blockIdx.y * blockDim.y + threadIdx.y, z = blockIdx.z * blockDim.z + threadIdx.z;
    size_t i = (z * height + y) * width + x;
    if (x < width && y < height && i < n) cells[i] = 1000000 * z + 1000 * y + x;
}

__global__ void reverse(unsigned* x, size_t n) {
    extern __shared__ unsigned tile[];
    unsigned bytes;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
    if (n > bytes / 4) return;
    for (size_t i = threadIdx.x; i < n; i += blockDim.x) tile[i] = x[i];
    __syncthreads();
    for (size_t i = threadIdx.x; i < n; i += blockDim.x) x[i] = tile[n - 1 - i];
}

__global__ void __launch_bounds__(64) bounded(unsigned* x, size_t n) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < n) x[i] = blockDim.x;
}

// Every thread takes the element of its mirror image in the grid.
__global__ void mirror(unsigned* x, size_t n) {
    cg::grid_group grid = cg::this_grid();
    if (!grid.is_valid() || n != grid.size()) return;
    unsigned value = x[n - 1 - grid.thread_rank()];
    grid.sync();
    x[grid.thread_rank()] = value;
}

// Every block reads the number of the next one in its cluster from that block's shared memory.
__global__ void neighbours(unsigned* x, size_t n) {
#if __CUDA_ARCH__ >= 900
    __shared__ unsigned number;
    cg::cluster_group cluster = cg::this_cluster();
    if (threadIdx.x == 0) number = blockIdx.x;
    cluster.sync();
    unsigned next = *cluster.map_shared_rank(&number, (cluster.block_rank() + 1) % cluster.num_blocks());
    cluster.sync();
    if (threadIdx.x == 0 && blockIdx.x < n) x[blockIdx.x] = next;
#endif
}

#if __CUDA_ARCH__ >= 900
#define CLUSTERS_OF_FOUR __cluster_dims__(4, 1, 1)
#else
#define CLUSTERS_OF_FOUR
#endif

__global__ void CLUSTERS_OF_FOUR count_clustered(unsigned* x, size_t n) {
    if (n && threadIdx.x == 0) atomicAdd(x, 1);
}

// Counts its blocks.
__global__ void count_blocks(unsigned* x, size_t n) {
    __shared__ unsigned one[300];
    one[threadIdx.x % 300] = 1;
    __syncthreads();
    if (n && threadIdx.x == 0) atomicAdd(x, one[n % blockDim.x % 300]);
}
