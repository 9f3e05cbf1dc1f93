// What a first pass along an axis leaves for the second, and elements as words of any width.

#include "reduce.h"

// `Partial` in axis/partial.rs: a sum, or a key with its position along the axis.
struct alignas(16) Partial {
    u64 word, index;

    __device__ bool beats(Partial other) const {
        return word > other.word || (word == other.word && index < other.index);
    }
};

enum : u64 { NO_INDEX = ~0ull };
// The single elements that a thread has in flight.
enum : u32 { SINGLES = 8 };

template <typename T>
__device__ inline void load_as(u64 (&words)[SINGLES], const u8* from, u64 step, u32 count) {
#pragma unroll
    for (u32 k = 0; k < SINGLES; k++) words[k] = k < count ? *reinterpret_cast<const T*>(from + k * step) : 0;
}

// Loads `count` elements that are `step` bytes apart, and zeros after them.
__device__ inline void load_words(u64 (&words)[SINGLES], u32 width, const u8* from, u64 step, u32 count) {
    if (width == 4) load_as<u32>(words, from, step, count);
    else if (width == 2) load_as<u16>(words, from, step, count);
    else if (width == 8) load_as<u64>(words, from, step, count);
    else load_as<u8>(words, from, step, count);
}

__device__ inline void store_word(u8* to, u64 at, u32 width, u64 word) {
    if (width == 4) reinterpret_cast<u32*>(to)[at] = u32(word);
    else if (width == 2) reinterpret_cast<u16*>(to)[at] = u16(word);
    else if (width == 8) reinterpret_cast<u64*>(to)[at] = word;
    else to[at] = u8(word);
}

// How many of `at`, `at + 2^shift` and so on are below `end`, up to SINGLES.
__device__ inline u32 singles_below(u64 at, u64 end, u32 shift) {
    return at < end ? u32(min(((end - at - 1) >> shift) + 1, u64(SINGLES))) : 0;
}
