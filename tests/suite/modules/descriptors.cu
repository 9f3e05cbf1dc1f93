// Kernels that reach their data through a texture object and a tensor map.

__global__ void between(cudaTextureObject_t image, float* out, size_t n) {
    if (threadIdx.x < n) out[threadIdx.x] = tex2D<float>(image, threadIdx.x + 1.0f, 1.5f);
}

struct alignas(64) TensorMap { unsigned long long opaque[16]; };

// Stores a box of 4 × 2 at column 4 and row 1.
__global__ void store_box(const __grid_constant__ TensorMap map) {
#if __CUDA_ARCH__ >= 900
    __shared__ alignas(128) float box[8];
    for (int i = 0; i < 8; i++) box[i] = 100 + i;
    asm volatile(
        "fence.proxy.async.shared::cta;\n"
        "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
        "cp.async.bulk.commit_group;\n"
        "cp.async.bulk.wait_group 0;" ::"l"(&map), "r"(4), "r"(1), "r"(unsigned(__cvta_generic_to_shared(box)))
        : "memory");
#endif
}
