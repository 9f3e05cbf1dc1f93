// The matrix of `real.cholesky`, RHO^|i - j|, whose factor is known in closed form. Any grid of one axis will do.

constexpr double RHO = 0.999;

extern "C" __global__ void correlations(size_t n, double* a, size_t len) {
    for (size_t at = blockIdx.x * size_t(blockDim.x) + threadIdx.x; at < len; at += size_t(gridDim.x) * blockDim.x) {
        a[at] = pow(RHO, fabs(double(at / n) - double(at % n)));
    }
}

// Sets `wrong` unless the factor is in the lower triangle, by rows or else by columns.
extern "C" __global__ void check_factor(size_t n, unsigned by_rows, const double* a, size_t len, unsigned* wrong,
                                        size_t wrong_len) {
    for (size_t at = blockIdx.x * size_t(blockDim.x) + threadIdx.x; at < len; at += size_t(gridDim.x) * blockDim.x) {
        size_t i = by_rows ? at / n : at % n, j = by_rows ? at % n : at / n;
        if (j > i || wrong_len == 0) continue;
        double expected = pow(RHO, double(i - j)) * (j == 0 ? 1 : sqrt(1 - RHO * RHO));
        if (!(fabs(a[at] - expected) < 1e-8)) *wrong = 1;
    }
}
