// Math and integer code, whose results must not depend on the compiler.
#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

using namespace std;

__device__ int width(long) { return 1; }
__device__ int width(long long) { return 2; }

__global__ void evaluate(const double* in, size_t n, double* out, size_t len) {
    const size_t at = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (at >= n) return;
    const double d = in[at];
    const float f = d;
    const int i = fabs(d) < 1e6 ? d : 7;
    const uint u = i;
    const int64_t wide = int64_t(i) * 3000000000;
    const array<int, 2> pair{i, 3};
    const double results[] = {
        double(i) + 0.5, sqrt(f), sqrt(d), sqrt(i), exp(f), exp(i), log(f), log2(u), sin(f), cos(i), tanh(f), erf(f),
        cbrt(i), floor(f), round(f), double(lround(i)), pow(f, f), pow(f, 2.5), pow(d, 1.5f), pow(i, 2),
        atan2(f, 2.0), atan2(i, f), fmax(f, 0.1), fmin(i, f), fmod(f, 0.3), hypot(i, f), copysign(1, f),
        fma(f, 0.1, 1), ldexp(i, 3), abs(f), abs(d), double(abs(i)), double(abs(wide)), min(f, 0.1), max(f, 1.f),
        double(min(i, 2)), double(max(u, 2u)), double(isnan(f) != 0), double(isinf(d) != 0), double(isfinite(i) != 0),
        double(signbit(f) != 0), f * M_PI, f * M_SQRT2, f < INFINITY ? FLT_MAX : NAN, DBL_EPSILON, double(INT_MAX),
        double(numeric_limits<int64_t>::max()), double(width(wide)), double(is_same_v<uint64_t, size_t>),
        double(wide >> 7), double(uint64_t(wide) % 1000003), double(int8_t(i)),
        double(clamp(pair[0], -2, pair[1])), double(__popc(u) + __clzll(wide)),
    };
    const size_t count = sizeof results / sizeof *results;
    for (size_t k = 0; k < count && k * n + at < len; k++) out[k * n + at] = results[k];
}
