// Conjugate gradients for the matrix with rows (-1, 2, -1), in two kernels with a thread per unknown.
// Each leaves a dot product as one part per block, which the other adds up, so there are no atomics.

// A grid of another shape does nothing, since the shuffles need whole warps.
__device__ bool is_line_of_warps() {
    return blockDim.x % 32 == 0 && blockDim.y * blockDim.z == 1 && gridDim.y == 1 && gridDim.z == 1;
}

__device__ double at(const double* x, size_t n, size_t i) { return i < n ? x[i] : 0; }

// Every lane gets the same bits, since addition commutes.
__device__ double warp_sum(double value) {
    for (int gap = 16; gap > 0; gap /= 2) value += __shfl_xor_sync(0xffffffff, value, gap);
    return value;
}

__device__ double total(const double* parts, size_t n) {
    double sum = 0;
    for (size_t i = threadIdx.x % 32; i < n; i += 32) sum += parts[i];
    return warp_sum(sum);
}

__device__ void store_part(double value, double* parts, size_t n) {
    __shared__ double warps[32];
    value = warp_sum(value);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x >= 32) return;
    value = total(warps, blockDim.x / 32);
    if (threadIdx.x == 0 && blockIdx.x < n) parts[blockIdx.x] = value;
}

extern "C" __global__ void aim(const double* squares, size_t n_squares, const double* old_square,
                               size_t n_old_square, const double* r, size_t n_r, const double* old_p,
                               size_t n_old_p, double* p, size_t n_p, double* square, size_t n_square,
                               double* pivots, size_t n_pivots) {
    if (!is_line_of_warps()) return;
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    // At the first unknown `i - 1` wraps round, and reads as zero.
    double rs[3], ps[3], old = at(old_square, n_old_square, 0);
    for (int k = 0; k < 3; k++) {
        rs[k] = at(r, n_r, i + k - 1);
        ps[k] = at(old_p, n_old_p, i + k - 1);
    }
    double sum = total(squares, n_squares), beta = sum / old;
    for (int k = 0; k < 3; k++) ps[k] = fma(beta, ps[k], rs[k]);
    if (i < n_p) p[i] = ps[1];
    if (i == 0 && n_square > 0) square[0] = sum;
    store_part(ps[1] * (2 * ps[1] - ps[0] - ps[2]), pivots, n_pivots);
}

extern "C" __global__ void advance(const double* pivots, size_t n_pivots, const double* square,
                                   size_t n_square, const double* p, size_t n_p, double* x, size_t n_x,
                                   double* r, size_t n_r, double* old_p, size_t n_old_p, double* old_square,
                                   size_t n_old_square, double* squares, size_t n_squares) {
    if (!is_line_of_warps()) return;
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    double direction = at(p, n_p, i), image = 2 * direction - at(p, n_p, i - 1) - at(p, n_p, i + 1);
    double rho = at(square, n_square, 0), position = at(x, n_x, i), residual = at(r, n_r, i);
    double alpha = rho / total(pivots, n_pivots);
    residual = i < n_r ? residual - alpha * image : 0;
    if (i < n_x) x[i] = position + alpha * direction;
    if (i < n_r) r[i] = residual;
    if (i < n_old_p) old_p[i] = direction;
    if (i == 0 && n_old_square > 0) old_square[0] = rho;
    store_part(residual * residual, squares, n_squares);
}
