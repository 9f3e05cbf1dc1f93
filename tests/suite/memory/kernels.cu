// A thread for each element of `to`. `from` repeats if it is smaller.
template <int Way>
__global__ void stir(uint32_t salt, const uint32_t* from, size_t from_rows, size_t from_columns,
                     size_t from_leading, uint32_t* to, size_t rows, size_t columns, size_t leading) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i >= rows * columns || from_rows * from_columns == 0) return;
    size_t row = i / columns, column = i % columns;
    uint32_t value = from[row % from_rows * from_leading + column % from_columns] ^ salt;
    uint32_t* element = to + row * leading + column;
    if (Way == 0) *element = *element * 31 + value;
    if (Way == 1) *element = value;
    if (Way == 2) atomicAdd(element, value);
}

__global__ void count(const uint32_t* values, size_t n, uint32_t* bins, size_t nbins) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < n && values[i] < nbins) atomicAdd(bins + values[i], 1);
}

__global__ void smooth(const uint32_t* halo, size_t nhalo, uint32_t* to, size_t n) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < n && i + 2 < nhalo) to[i] = halo[i] + halo[i + 1] + halo[i + 2];
}

__global__ void tally(uint32_t* a, size_t na, uint32_t* b, size_t nb) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < na) atomicAdd(a + i, 1);
    if (i < nb) atomicAdd(b + i, 1);
}
