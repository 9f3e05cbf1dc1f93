// Reductions. Which thread takes which element, and the order of all additions, follow from the length.
//
// A grid of one block writes the result. A larger one writes a total for each block, for `finish`.

#include "reduce.h"

// The alignment decides how the elements are fetched, but not which ones.
__device__ inline Share load(const u8* from, u64 start, u64 bytes, u32 width) {
    Share share;
    u64 at = start + threadIdx.x * 16;
    if (u64(from) % 16 == 0 && start + BATCH <= bytes) {
        const uint4* packs = reinterpret_cast<const uint4*>(from + at);
#pragma unroll
        for (u32 k = 0; k < PACKS; k++) share.packs[k] = packs[k * THREADS];
    } else {
#pragma unroll
        for (u32 k = 0; k < PACKS; k++) share.packs[k] = load_pack(from, at + k * THREADS * 16, bytes, width);
    }
    return share;
}

// The square of a narrower float always fits a double. Huge and tiny doubles are scaled first, and added
// up apart (Blue's method).
#define HUGE_FROM 0x1p400
#define TINY_BELOW 0x1p-400
#define UP 0x1p600
#define DOWN 0x1p-600

template <typename T>
__device__ inline void add_squares(Total& total, Share x) {
    for_packs<T, sizeof(T) == 4 ? PACKS : 1>(x, x, [&](Pack<T> x, Pack<T>) {
#pragma unroll
        for (int i = 0; i < x.LEN; i++) {
            double value = x.at[i];
            if (sizeof(T) == 8 && fabs(value) >= HUGE_FROM) total.add(1, (value * DOWN) * (value * DOWN));
            else if (sizeof(T) == 8 && fabs(value) < TINY_BELOW) total.add(2, (value * UP) * (value * UP));
            else total.add(0, value * value);
        }
    });
}

__device__ inline double root(double plain, double huge, double tiny) {
    if (huge != 0) return sqrt(huge + plain * DOWN * DOWN) * UP;
    return plain != 0 ? sqrt(plain + tiny * DOWN * DOWN) : sqrt(tiny) * DOWN;
}

template <typename T>
__device__ inline void keep_highest(Total& total, Keys keys, Share x) {
    for_packs<T, 1>(x, x, [&](Pack<T> x, Pack<T>) {
        T highest = T(total.words[0]);
#pragma unroll
        for (int i = 0; i < x.LEN; i++) {
            T key = keys.key(x.at[i]);
            highest = key > highest ? key : highest;
        }
        total.words[0] = highest;
    });
}

__device__ inline u32 words_of(Op op, Type type) {
    return type >= C32 ? 2 : op == NORM && type == F64 ? 3 : 1;
}

__device__ inline void write_result(Op op, Type type, const u64* words, u8* out) {
    if (rule_of(op, type) != ADD_DOUBLES) {
        u64 bits = op >= MIN ? Keys(op, type).element(words[0]) : words[0];
#pragma unroll 1
        for (u32 i = 0; i < width_of(type); i++) out[i] = u8(bits >> 8 * i);
        return;
    }
#pragma unroll 1
    for (u32 i = 0; i < (type >= C32 ? 2 : 1); i++) {
        double value = bits_as<double>(words[i]);
        if (op == NORM) value = root(value, bits_as<double>(words[1]), bits_as<double>(words[2]));
        if (type == F64 || type == C64) reinterpret_cast<double*>(out)[i] = value;
        else reinterpret_cast<float*>(out)[i] = float(value);
    }
}

// Combines the totals of the block's threads, and writes the outcome.
__device__ __noinline__ void conclude(Op op, Type type, u64 first, u64 second, u64 third, u8* out) {
    __shared__ u64 of_warp[WORDS][WARPS], of_block[WORDS];
    Rule rule = rule_of(op, type);
    u32 words = words_of(op, type);
#pragma unroll 1
    for (u32 word = 0; word < words; word++) {
        u64 total = warp_total(rule, word == 0 ? first : word == 1 ? second : third);
        if (threadIdx.x % 32 == 0) of_warp[word][threadIdx.x / 32] = total;
    }
    __syncthreads();
    if (threadIdx.x >= 32) return;
    if (u32 word = threadIdx.x; word < WORDS) {
        u64 total = 0;
#pragma unroll
        for (u32 warp = 0; warp < WARPS; warp++)
            total = combine(rule, total, word < words ? of_warp[word][warp] : 0);
        if (gridDim.x == 1) of_block[word] = total;
        else reinterpret_cast<u64*>(out)[word * gridDim.x + blockIdx.x] = total;
    }
    __syncwarp();
    if (gridDim.x == 1 && threadIdx.x == 0) write_result(op, type, of_block, out);
}

template <typename Step>
__device__ inline void for_batches(u64 bytes, Step step) {
#pragma unroll 1
    for (u64 start = blockIdx.x * u64(BATCH); start < bytes; start += gridDim.x * u64(BATCH)) step(start);
}

// The sum or the norm.
extern "C" __global__ void __launch_bounds__(THREADS, 5)
    add_up(Op op, Type type, const u8* x, u64 bytes, u8* out, u64) {
    Total total = {};
    for_batches(bytes, [&](u64 start) {
        Share share = load(x, start, bytes, 0);
        if (op == SUM) add<SUM>(type, total, share, share);
        else if (type == F16) add_squares<Half>(total, share);
        else if (type == BF16) add_squares<Bfloat>(total, share);
        else if (type == F32) add_squares<float>(total, share);
        else add_squares<double>(total, share);
    });
    conclude(op, type, total.words[0], total.words[1], total.words[2], out);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    extreme(Op op, Type type, const u8* x, u64 bytes, u8* out, u64) {
    Total total = {};
    Keys keys(op, type);
    u32 width = width_of(type);
    for_batches(bytes, [&](u64 start) {
        Share share = load(x, start, bytes, width);
        if (width == 1) keep_highest<u8>(total, keys, share);
        else if (width == 2) keep_highest<u16>(total, keys, share);
        else if (width == 4) keep_highest<u32>(total, keys, share);
        else keep_highest<u64>(total, keys, share);
    });
    conclude(op, type, total.words[0], 0, 0, out);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
    dot(Type type, const u8* x, u64 bytes, const u8* y, u64, u8* out, u64) {
    Total total = {};
    for_batches(bytes, [&](u64 start) {
        Share left = load(x, start, bytes, 0), right = load(y, start, bytes, 0);
        add<DOT>(type, total, left, right);
    });
    conclude(DOT, type, total.words[0], total.words[1], 0, out);
}

// One block. `totals` has the first words of all blocks, then their second words, then their third.
extern "C" __global__ void __launch_bounds__(THREADS)
    finish(Op op, Type type, const u64* totals, u64 bytes, u8* out, u64) {
    u32 blocks = u32(bytes) / sizeof(Total);
    u64 first = 0, second = 0, third = 0;
#pragma unroll 1
    for (u32 word = 0; word < words_of(op, type); word++) {
        const u64* from = totals + word * blocks + threadIdx.x;
        u64 own[MAX_BLOCKS / THREADS], total = 0;
#pragma unroll
        for (u32 k = 0; k < MAX_BLOCKS / THREADS; k++)
            own[k] = k * THREADS + threadIdx.x < blocks ? from[k * THREADS] : 0;
#pragma unroll
        for (u64 value : own) total = combine(rule_of(op, type), total, value);
        if (word == 0) first = total;
        else if (word == 1) second = total;
        else third = total;
    }
    conclude(op, type, first, second, third, out);
}
