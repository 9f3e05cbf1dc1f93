// Reports a factorisation that has failed. It runs as one block. The factor's layout is in bytes.

extern "C" __global__ void check_factor(unsigned long long report_address, const int* info, size_t info_len,
                                        unsigned char* factor, size_t rows, size_t columns, size_t leading,
                                        size_t size, size_t first_row) {
    __shared__ unsigned minor;
    if (rows == 0) return;
    if (threadIdx.x == 0) minor = *info != 0 ? *info : ~0u;
    __syncthreads();
    // cuSOLVER can let a NaN or an infinity pass. Either ends up on the diagonal.
    for (size_t row = threadIdx.x; *info == 0 && row < rows; row += blockDim.x) {
        const unsigned char* at = factor + row * (leading + size);
        double pivot = size == 8 ? *(const double*)at : *(const float*)at;
        if (!(pivot > 0 && isfinite(pivot))) atomicMin(&minor, unsigned(row + 1));
    }
    __syncthreads();
    // An earlier turn of a loop keeps its report.
    unsigned long long* report = (unsigned long long*)report_address;
    if (threadIdx.x == 0 && minor != ~0u && report[0] == 0) {
        report[0] = minor;
        report[1] = first_row;
    }
}
