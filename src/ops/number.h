// What reductions and scans share.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;

// `Type` in number.rs. The last two are complex.
enum Type : u32 { U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64, C32, C64 };

// NVRTC 12.0 would give a `constexpr` variable device memory.
enum : u32 { THREADS = 256, WARPS = THREADS / 32, WHOLE_WARP = ~0u };

// Of a type that is not complex, in bytes.
__device__ inline u32 width_of(Type type) {
    return type < F16 ? 1 << type % 4 : type < F32 ? 2 : type == F32 ? 4 : 8;
}

template <typename To, typename From>
__device__ inline To bits_as(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// Sixteen bytes of neighbouring elements.
template <typename T>
struct alignas(16) Pack {
    enum : int { LEN = 16 / sizeof(T) };
    T at[LEN];
};

// Between threads every value is a word of 64 bits, so that all types share that code. A word of zeros
// changes nothing under any rule.
enum Rule { ADD_INTEGERS, ADD_DOUBLES, HIGHEST };

__device__ inline u64 combine(Rule rule, u64 a, u64 b) {
    if (rule == ADD_DOUBLES) return bits_as<u64>(bits_as<double>(a) + bits_as<double>(b));
    return rule == ADD_INTEGERS ? a + b : a > b ? a : b;
}

// Every thread of the warp gets the result.
__device__ inline u64 warp_total(Rule rule, u64 word) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
        word = combine(rule, word, __shfl_xor_sync(WHOLE_WARP, word, distance));
    return word;
}
