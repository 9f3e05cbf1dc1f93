// Both kernels stay inside their slices and update each element once, whatever the grid and the cells.

struct Cells {
    unsigned size[3];
    float courant[3];
};

__device__ size_t thread_rank() {
    size_t block = (size_t(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    return ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

__device__ size_t thread_count() {
    return size_t(gridDim.x) * gridDim.y * gridDim.z * blockDim.x * blockDim.y * blockDim.z;
}

// The number of cells, or zero if a field has another size. Every index relies on this.
__device__ size_t checked_count(const Cells& cells, size_t e_len, size_t h_len) {
    size_t count = e_len / 3, plane = size_t(cells.size[0]) * cells.size[1];
    bool fits = h_len == e_len && plane != 0 && count % plane == 0 && count / plane == cells.size[2];
    return fits ? count : 0;
}

extern "C" __global__ void advance_magnetic(Cells cells, const float* e, size_t e_len, float* h, size_t h_len) {
    size_t count = checked_count(cells, e_len, h_len);
    size_t stride[3] = {1, cells.size[0], size_t(cells.size[0]) * cells.size[1]};
    for (size_t i = thread_rank(); i < count; i += thread_count()) {
        size_t at[3] = {i % stride[1], i % stride[2] / stride[1], i / stride[2]};
        auto slope = [&](int component, int axis) {
            const float* here = e + component * count + i;
            float next = at[axis] + 1 < cells.size[axis] ? here[stride[axis]] : 0.0f;
            return cells.courant[axis] * (next - *here);
        };
        for (int c = 0; c < 3; c++) {
            int a = (c + 1) % 3, b = (c + 2) % 3;
            h[c * count + i] -= slope(b, a) - slope(a, b);
        }
    }
}

extern "C" __global__ void advance_electric(Cells cells, const float* h, size_t h_len, float* e, size_t e_len) {
    size_t count = checked_count(cells, e_len, h_len);
    size_t stride[3] = {1, cells.size[0], size_t(cells.size[0]) * cells.size[1]};
    for (size_t i = thread_rank(); i < count; i += thread_count()) {
        size_t at[3] = {i % stride[1], i % stride[2] / stride[1], i / stride[2]};
        auto slope = [&](int component, int axis) {
            const float* here = h + component * count + i;
            return cells.courant[axis] * (*here - *(here - stride[axis]));
        };
        for (int c = 0; c < 3; c++) {
            int a = (c + 1) % 3, b = (c + 2) % 3;
            if (at[a] > 0 && at[b] > 0) e[c * count + i] += slope(b, a) - slope(a, b);
        }
    }
}
