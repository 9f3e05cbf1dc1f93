#include <stdint.h>

struct Three {
    uint16_t values[3];
};

__constant__ uint32_t bias[1];

// to = from * scale + weights[column % 3] + bias + *offset, and `count` counts the elements.
__global__ void everything(uint8_t scale, const uint32_t* from, size_t from_rows, size_t from_columns,
                           size_t from_leading, Three weights, const uint32_t* offset, uint32_t* to, size_t rows,
                           size_t columns, size_t leading, uint32_t* count, size_t n) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i >= rows * columns) return;
    size_t row = i / columns, column = i % columns;
    uint32_t added = weights.values[column % 3] + bias[0] + *offset;
    to[row * leading + column] = from[row * from_leading + column] * scale + added;
    atomicAdd(count, 1);
}
