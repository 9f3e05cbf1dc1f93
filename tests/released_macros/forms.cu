// One thread does the whole job, so each kernel is safe under any grid.
__device__ bool is_first() {
    return (blockIdx.x | blockIdx.y | blockIdx.z | threadIdx.x | threadIdx.y | threadIdx.z) == 0;
}

struct Pair {
    unsigned low, high;
};

__global__ void scalars(unsigned char small, double wide, Pair pair, bool flag, unsigned* to, size_t n) {
    if (!is_first() || n < 4) return;
    to[0] = small;
    to[1] = unsigned(wide);
    to[2] = pair.high - pair.low;
    to[3] = flag;
}

__global__ void slices(const unsigned* from, size_t n0, unsigned* changed, size_t n1, unsigned* written, size_t n2,
                       unsigned* total, size_t n3) {
    if (!is_first() || n0 < 2 || n1 < 1 || n2 < 1 || n3 < 1) return;
    changed[0] *= from[0];
    written[0] = from[1];
    atomicAdd(total, unsigned(n0));
}

#define TILE(type, name) type *name, size_t name##_rows, size_t name##_columns, size_t name##_leading
#define IS_COLUMN(name) (name##_rows == 2 && name##_columns == 1)

__global__ void tiles(TILE(const unsigned, from), TILE(unsigned, changed), TILE(unsigned, written),
                      TILE(unsigned, total)) {
    if (!is_first() || !IS_COLUMN(from) || !IS_COLUMN(changed) || !IS_COLUMN(written) || !IS_COLUMN(total)) return;
    for (size_t row = 0; row < 2; row++) {
        unsigned value = from[row * from_leading];
        changed[row * changed_leading] *= value;
        written[row * written_leading] = value;
        atomicAdd(total + row * total_leading, value);
    }
}

__global__ void pointers(const unsigned* from, unsigned* to, unsigned amount) {
    if (is_first()) *to += *from + amount;
}

__constant__ unsigned factor[1];
__device__ unsigned product[1];
__device__ unsigned previous[1];

__global__ void symbols() {
    if (!is_first()) return;
    previous[0] = product[0];
    product[0] *= factor[0];
}

template <typename T>
__global__ void twice(T* x, size_t n) {
    if (is_first() && n > 0) x[0] *= 2;
}
