__global__ void sweep(const double* b, size_t nb, const double* x, size_t nx, double* next, size_t n) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < n && n == nb && n == nx) next[i] = (b[i] + (i > 0 ? x[i - 1] : 0) + (i + 1 < n ? x[i + 1] : 0)) / 3;
}

// The kernels below run as one thread.

__global__ void distance(const double* a, size_t na, const double* b, size_t nb, double* largest, size_t n) {
    if (n != 1 || na != nb) return;
    *largest = 0;
    for (size_t i = 0; i < na; i++) *largest = fmax(*largest, fabs(a[i] - b[i]));
}

// A state is (t, y, h), and a trial is (t + h, Heun's y).
__global__ void attempt(const double* state, size_t ns, double* trial, size_t nt, double* error, size_t n) {
    if (ns != 3 || nt != 2 || n != 1) return;
    double t = state[0], y = state[1], h = state[2];
    double k1 = -2 * t * y * y, euler = y + h * k1, k2 = -2 * (t + h) * euler * euler;
    trial[0] = t + h;
    trial[1] = y + h * (k1 + k2) / 2;
    *error = fabs(trial[1] - euler);
}

__global__ void accept(double end, const double* trial, size_t nt, double* state, size_t ns, double* left, size_t n) {
    if (ns != 3 || nt != 2 || n != 1) return;
    state[0] = trial[0];
    state[1] = trial[1];
    *left = end - trial[0];
    state[2] = fmin(2 * state[2], *left);
}

__global__ void reject(double* state, size_t n) {
    if (n == 3) state[2] /= 4;
}
