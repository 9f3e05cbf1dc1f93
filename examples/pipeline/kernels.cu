// Each kernel writes every element of its output exactly once, whatever the grid, and writes zero
// where its input is too short.

#include <stdint.h>

__device__ size_t thread_rank() {
    size_t block = (size_t(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    return ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

__device__ size_t thread_count() {
    return size_t(gridDim.x) * gridDim.y * gridDim.z * blockDim.x * blockDim.y * blockDim.z;
}

extern "C" __global__ void grey(const uint8_t* rgb, size_t rgb_len, uint8_t* levels, size_t levels_len) {
    for (size_t i = thread_rank(); i < levels_len; i += thread_count()) {
        size_t red = 3 * i;
        levels[i] = red + 2 < rgb_len ? (77 * rgb[red] + 150 * rgb[red + 1] + 29 * rgb[red + 2]) >> 8 : 0;
    }
}

extern "C" __global__ void sobel(size_t width, const uint8_t* levels, size_t levels_len, uint8_t* edges,
                                 size_t edges_len) {
    size_t pixels = width == 0 ? 0 : levels_len - levels_len % width;
    for (size_t i = thread_rank(); i < edges_len; i += thread_count()) {
        if (i >= pixels) {
            edges[i] = 0;
            continue;
        }
        size_t x = i % width;
        size_t left = x == 0 ? x : x - 1;
        size_t right = x + 1 == width ? x : x + 1;
        const uint8_t* row = levels + (i - x);
        const uint8_t* above = i < width ? row : row - width;
        const uint8_t* below = i + width >= pixels ? row : row + width;

        int gx = above[right] + 2 * row[right] + below[right] - (above[left] + 2 * row[left] + below[left]);
        int gy = below[left] + 2 * below[x] + below[right] - (above[left] + 2 * above[x] + above[right]);
        edges[i] = min(255, abs(gx) + abs(gy));
    }
}
