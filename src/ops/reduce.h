// What the reductions of whole arrays, those along an axis and top-k share.

#include "number.h"

// `Op` in reduce.rs.
enum Op : u32 { SUM, DOT, NORM, MIN, MAX };

// As in reduce.rs. A block takes a batch at a time.
enum : u32 { PACKS = 4, BATCH = THREADS * PACKS * 16, MAX_BLOCKS = 4096, WORDS = 3 };

// A complex sum has two words, and the norm of doubles three.
struct Total {
    u64 words[WORDS];

    __device__ void add(int word, u32 value) { words[word] += value; }
    __device__ void add(int word, u64 value) { words[word] += value; }
    __device__ void add(int word, double value) {
        words[word] = combine(ADD_DOUBLES, words[word], bits_as<u64>(value));
    }
};

// One thread's share of a batch.
struct Share {
    uint4 packs[PACKS];
};

struct Half {
    u16 bits;

    __device__ operator float() const {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
};

struct Bfloat {
    u16 bits;

    __device__ operator float() const { return bits_as<float>(u32(bits) << 16); }
};

// Past the end there are zeros, or copies of the first element if its width is given.
__device__ __noinline__ uint4 load_pack(const u8* from, u64 at, u64 bytes, u32 width) {
    if (at >= bytes && width == 0) return {};
    if (at + 16 <= bytes && u64(from) % 4 == 0) {
        const u32* words = reinterpret_cast<const u32*>(from + at);
        return {words[0], words[1], words[2], words[3]};
    }
    u32 words[4] = {};
#pragma unroll
    for (u32 i = 0; i < 16; i++) {
        bool inside = at + i < bytes;
        if (inside || width) words[i / 4] |= u32(from[inside ? at + i : i & (width - 1)]) << i % 4 * 8;
    }
    return {words[0], words[1], words[2], words[3]};
}

// Long steps are not unrolled. The packs then move up, since registers cannot be indexed.
template <typename T, u32 UNROLL, typename Step>
__device__ inline void for_packs(Share x, Share y, Step step) {
#pragma unroll UNROLL
    for (u32 k = 0; k < PACKS; k++) {
        step(bits_as<Pack<T>>(x.packs[0]), bits_as<Pack<T>>(y.packs[0]));
#pragma unroll
        for (u32 next = 1; next < PACKS; next++) {
            x.packs[next - 1] = x.packs[next];
            y.packs[next - 1] = y.packs[next];
        }
    }
}

// Adds up each pack as `Wide`. That has the low bits right for signed integers too.
template <Op OP, typename T, typename Wide>
__device__ inline void add_reals(Total& total, Share x, Share y) {
    for_packs<T, sizeof(T) < 4 ? 1 : PACKS>(x, y, [&](Pack<T> x, Pack<T> y) {
        auto term = [&](int i) { return OP == DOT ? Wide(x.at[i]) * Wide(y.at[i]) : Wide(x.at[i]); };
        Wide sum = term(0);
#pragma unroll
        for (int i = 1; i < x.LEN; i++) sum += term(i);
        total.add(0, sum);
    });
}

template <Op OP, typename T>
__device__ inline void add_complex(Total& total, Share x, Share y) {
    for_packs<T, PACKS>(x, y, [&](Pack<T> x, Pack<T> y) {
        T re = 0, im = 0;
#pragma unroll
        for (int i = 0; i < x.LEN; i += 2) {
            re += OP == DOT ? x.at[i] * y.at[i] + x.at[i + 1] * y.at[i + 1] : x.at[i];
            im += OP == DOT ? x.at[i] * y.at[i + 1] - x.at[i + 1] * y.at[i] : x.at[i + 1];
        }
        total.add(0, re);
        total.add(1, im);
    });
}

template <Op OP>
__device__ inline void add(Type type, Total& total, Share x, Share y) {
    switch (type) {
        case U8: case I8: return add_reals<OP, u8, u32>(total, x, y);
        case U16: case I16: return add_reals<OP, u16, u32>(total, x, y);
        case U32: case I32: return add_reals<OP, u32, u32>(total, x, y);
        case U64: case I64: return add_reals<OP, u64, u64>(total, x, y);
        case F16: return add_reals<OP, Half, float>(total, x, y);
        case BF16: return add_reals<OP, Bfloat, float>(total, x, y);
        case F32: return add_reals<OP, float, float>(total, x, y);
        case F64: return add_reals<OP, double, double>(total, x, y);
        case C32: return add_complex<OP, float>(total, x, y);
        case C64: return add_complex<OP, double>(total, x, y);
    }
}

// Maps elements to unsigned keys, of which the highest wins. NaN has the highest of all.
struct Keys {
    u64 sign, flip, magnitude, infinity;

    __device__ Keys(Op op, Type type) {
        sign = 1ull << (8 * width_of(type) - 1);
        flip = (type >= I8 ? sign : 0) ^ (op == MIN ? 2 * sign - 1 : 0);
        magnitude = type >= F16 ? sign - 1 : 0;
        infinity = type == F16 ? 0x7c00 : type == BF16 ? 0x7f80 : type == F32 ? 0x7f800000 : 0x7ffull << 52;
    }

    template <typename T>
    __device__ T key(T bits) const {
        if (sizeof(T) == 1) return bits ^ T(flip);
        if (T(bits & T(magnitude)) > T(infinity)) return T(~0ull);
        return bits ^ T(flip) ^ (bits >> (8 * sizeof(T) - 1) ? T(magnitude) : T(0));
    }

    // For the bits of any type.
    __device__ u64 key_of_word(u64 bits) const {
        return (bits & magnitude) > infinity ? 2 * sign - 1 : bits ^ flip ^ (bits & sign ? magnitude : 0);
    }

    __device__ u64 element(u64 key) const { return key ^ flip ^ ((key ^ flip) & sign ? magnitude : 0); }
};

__device__ inline Rule rule_of(Op op, Type type) {
    return op >= MIN ? HIGHEST : type < F16 ? ADD_INTEGERS : ADD_DOUBLES;
}
