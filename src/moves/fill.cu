// Filling all of an array.

#include "fill.cuh"

struct Whole {
    u8* to;

    template <int N>
    __device__ void locate(const u64 (&)[N], u8* (&targets)[N]) const { EACH(k, N) targets[k] = to; }
};

extern "C" __global__ void __launch_bounds__(THREADS) fill(u8* to, u64 bytes, Pattern pattern) {
    // A single piece is never divided, so it needs no magic numbers.
    fill_pieces({1, {bytes, 0}, {(bytes + 30) / 16 * 16, 0}}, u64(to), pattern, Whole{to});
}
