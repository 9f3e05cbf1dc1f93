// Moving equal pieces of bytes in the widest words that their addresses allow.
//
// Addresses change between replays, so alignment is found here and never assumed. Any grid does the whole job.

#pragma once

typedef unsigned long long u64;
typedef unsigned u32;
typedef unsigned char u8;
typedef ulonglong2 Wide;

// These are repeated in pieces.rs.
enum { THREADS = 256 };
// The words that a thread has in flight.
enum { BATCH = 4 };
// A misaligned piece of this many narrow words is worth moving in wide ones, apart from its edges.
enum { LONG_PIECE = 256 };

#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define EACH(k, n) UNROLL for (int k = 0; k < n; ++k)

struct Divisor {
    u64 value, magic;

    // For any `n` below 2^63.
    __device__ u64 divide(u64 n) const { return __umul64hi(n << 1, magic) >> (64 - __clzll(value - 1)); }
};

struct Pieces {
    u64 count;
    Divisor width, padded;
};

// The most bytes, up to sixteen, that divide each of the numbers which were or-ed into `low_bits`.
__device__ inline u32 word_size(u64 low_bits) {
    u32 bits = u32(low_bits) | 16;
    return bits & -bits;
}

// Runs the statements with `Word` as a type of that size. NVRTC 12.0 takes no generic lambda.
#define WITH_WORD(size, ...)                                           \
    if (size == 16) { typedef Wide Word; __VA_ARGS__; }                \
    else if (size == 4) { typedef u32 Word; __VA_ARGS__; }             \
    else if (size == 8) { typedef u64 Word; __VA_ARGS__; }             \
    else if (size == 2) { typedef unsigned short Word; __VA_ARGS__; }  \
    else { typedef u8 Word; __VA_ARGS__; }

template <typename T>
__device__ inline T load(const void* from) { return __ldg(static_cast<const T*>(from)); }

// Wide words go past the first-level cache, which is left to the indices.
template <typename T>
__device__ inline T load_once(const void* from) {
    return sizeof(T) == 16 ? __ldcg(static_cast<const T*>(from)) : load<T>(from);
}

template <typename T>
__device__ inline void store(void* to, T value) { *static_cast<T*>(to) = value; }

// The sixteen bytes that start `skip` bytes, at most seven, into three words.
__device__ inline Wide shifted(const u64 (&words)[3], u32 skip) {
    // Two shifts, because one of 64 bits is undefined.
    u32 down = skip * 8, up = 63 - down;
    return make_ulonglong2(words[0] >> down | words[1] << up << 1, words[1] >> down | words[2] << up << 1);
}

// Whether the pieces are cut at the destination's multiples of sixteen, and not into words of `size` bytes.
__device__ inline bool is_ragged(const Pieces& pieces, u32 size) {
    return size < 16 && pieces.width.value >= LONG_PIECE * size;
}

// Cuts `count` spans into steps, and calls `visit(piece, column)` with batches of those that are this thread's.
template <int N, typename Visit>
__device__ inline void for_batches(u64 count, Divisor span, u32 step, Visit visit) {
    u32 line = blockDim.x * step;
    u64 bytes = count * span.value, tile = line * N;
    NO_UNROLL
    for (u64 first = blockIdx.x * tile + threadIdx.x * step; first < bytes; first += gridDim.x * tile) {
        u64 piece[N] = {}, column[N];
        // Past the end a thread repeats its first step, which spares all that follows a test.
        EACH(k, N) column[k] = first + k * line < bytes ? first + k * line : first;
        if (count > 1) EACH(k, N) piece[k] = span.divide(column[k]), column[k] -= piece[k] * span.value;
        visit(piece, column);
    }
}

// The part of a ragged piece that lies in one aligned wide word of the destination. It can be empty.
struct Slot {
    u64 begin, end;

    __device__ Slot(const u8* to, u64 column, u64 width) {
        u64 lead = u64(to) % 16;
        begin = column ? column - lead : 0;
        end = min(column + 16 - lead, width);
    }
};

// `layout.locate(piece, from, to)` gives the addresses of a batch of pieces, whose alignment `low_bits` tells.
template <typename Layout>
__device__ inline void copy_pieces(const Pieces& pieces, u64 low_bits, const Layout& layout) {
    u64 width = pieces.width.value;
    u32 size = word_size(low_bits | width);
    if (!is_ragged(pieces, size)) {
        return for_batches<BATCH>(pieces.count, pieces.width, size, [&](u64 (&piece)[BATCH], u64 (&column)[BATCH]) {
            const u8* from[BATCH];
            u8* to[BATCH];
            layout.locate(piece, from, to);
            WITH_WORD(size,
                Word words[BATCH];
                EACH(k, BATCH) words[k] = load_once<Word>(from[k] + column[k]);
                EACH(k, BATCH) store(to[k] + column[k], words[k]))
        });
    }
    constexpr int N = BATCH / 2;
    for_batches<N>(pieces.count, pieces.padded, 16, [&](u64 (&piece)[N], u64 (&column)[N]) {
        const u8* from[N];
        u8* to[N];
        u64 words[N][3] = {};
        layout.locate(piece, from, to);
        // Whether the aligned words around the slot's source lie within the piece too.
        auto inside = [&](Slot slot) { return slot.begin >= 8 && slot.begin + 24 <= width; };
        EACH(k, N) {
            Slot slot(to[k], column[k], width);
            const u8* source = from[k] + slot.begin;
            if (inside(slot)) EACH(w, 3) words[k][w] = load<u64>(source - u64(source) % 8 + w * 8);
        }
        EACH(k, N) {
            Slot slot(to[k], column[k], width);
            if (inside(slot)) {
                store(to[k] + slot.begin, shifted(words[k], u64(from[k] + slot.begin) % 8));
                continue;
            }
            NO_UNROLL
            for (u64 at = slot.begin; at < slot.end; at += size) {
                WITH_WORD(size, store(to[k] + at, load<Word>(from[k] + at)))
            }
        }
    });
}
