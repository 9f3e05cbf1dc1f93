__global__ void digit(uint32_t value, uint32_t* x, size_t n) {
    if (position() < n) x[position()] = 10 * x[position()] + value;
}

__global__ void accumulate(const uint32_t* a, size_t na, uint32_t* x, size_t n) {
    if (position() < n && position() < na) x[position()] += a[position()];
}

__global__ void slow_increment(uint32_t micros, uint32_t* x, size_t n) {
    linger(micros);
    if (position() < n) x[position()] += 1;
}

__global__ void sink(float* x, size_t n) {
    if (position() < n) x[position()] = sqrtf(x[position()]) - 1;
}
