// Each kernel stays inside its slices, whatever the grid and the indices. Sums use no atomics, so one
// grid always gives the same bits.

// As in kernels.rs.
enum Verdict : unsigned { RUNNING = 0, CONVERGED = 1, OVERFLOWED = 2 };

__device__ unsigned block_size() { return blockDim.x * blockDim.y * blockDim.z; }
__device__ unsigned rank_in_block() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
__device__ size_t block_count() { return size_t(gridDim.x) * gridDim.y * gridDim.z; }
__device__ size_t block_rank() { return (size_t(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
__device__ size_t thread_count() { return block_count() * block_size(); }
__device__ size_t thread_rank() { return block_rank() * block_size() + rank_in_block(); }

// All threads of a block have to call it, and only the first gets the sum.
__device__ double block_sum(double value) {
    __shared__ double sums[1024];
    unsigned rank = rank_in_block(), size = block_size();
    sums[rank] = value;
    __syncthreads();
    for (unsigned gap = 1; gap < size; gap *= 2) {
        if (rank % (2 * gap) == 0 && rank + gap < size) sums[rank] = value += sums[rank + gap];
        __syncthreads();
    }
    return value;
}

extern "C" __global__ void multiply(const size_t* starts, size_t starts_len, const unsigned* columns,
                                    size_t columns_len, const double* values, size_t values_len,
                                    const double* x, size_t x_len, double* y, size_t y_len) {
    for (size_t row = thread_rank(); row < y_len && row + 1 < starts_len; row += thread_count()) {
        double sum = 0;
        for (size_t k = starts[row]; k < starts[row + 1] && k < columns_len && k < values_len; k++) {
            if (columns[k] < x_len) sum += values[k] * x[columns[k]];
        }
        y[row] = sum;
    }
}

extern "C" __global__ void products(bool absolute, const double* x, size_t x_len, const double* y,
                                    size_t y_len, double* parts, size_t parts_len) {
    for (size_t part = block_rank(); part < parts_len; part += block_count()) {
        double sum = 0;
        size_t stride = parts_len * block_size();
        for (size_t i = part * block_size() + rank_in_block(); i < x_len && i < y_len; i += stride) {
            sum += absolute ? fabs(x[i] * y[i]) : x[i] * y[i];
        }
        sum = block_sum(sum);
        if (rank_in_block() == 0) parts[part] = sum;
    }
}

extern "C" __global__ void total(const double* parts, size_t parts_len, double* out, size_t out_len) {
    if (block_rank() != 0 || out_len == 0) return;
    double sum = 0;
    for (size_t i = rank_in_block(); i < parts_len; i += block_size()) sum += parts[i];
    sum = block_sum(sum);
    if (rank_in_block() == 0) out[0] = sum;
}

extern "C" __global__ void axpy(double sign, const double* a, size_t a_len, const double* x, size_t x_len,
                                double* y, size_t y_len) {
    if (a_len == 0) return;
    for (size_t i = thread_rank(); i < x_len && i < y_len; i += thread_count()) y[i] += sign * a[0] * x[i];
}

extern "C" __global__ void xpay(const double* x, size_t x_len, const double* a, size_t a_len, double* y,
                                size_t y_len) {
    if (a_len == 0) return;
    for (size_t i = thread_rank(); i < x_len && i < y_len; i += thread_count()) y[i] = x[i] + a[0] * y[i];
}

extern "C" __global__ void divide(const double* top, size_t top_len, const double* bottom, size_t bottom_len,
                                  double* out, size_t out_len) {
    if (thread_rank() != 0 || top_len == 0 || bottom_len == 0 || out_len == 0) return;
    out[0] = bottom[0] == 0 ? 0 : top[0] / bottom[0];
}

extern "C" __global__ void guard(const double* value, size_t value_len, const double* scale, size_t scale_len,
                                 unsigned reason, unsigned* verdict, size_t verdict_len) {
    if (thread_rank() != 0 || value_len == 0 || scale_len == 0 || verdict_len == 0) return;
    if (verdict[0] == RUNNING && fabs(value[0]) <= 0x1p-52 * fabs(scale[0])) verdict[0] = reason;
}

extern "C" __global__ void judge(double goal, const double* square, size_t square_len, double* history,
                                 size_t history_len, size_t* count, size_t count_len, unsigned* verdict,
                                 size_t verdict_len) {
    if (thread_rank() != 0 || square_len == 0 || count_len == 0 || verdict_len == 0) return;
    size_t next = count[0];
    if (next < history_len) history[next] = square[0];
    count[0] = next + 1;
    if (square[0] <= goal) verdict[0] = CONVERGED;
    if (!isfinite(square[0])) verdict[0] = OVERFLOWED;
}
