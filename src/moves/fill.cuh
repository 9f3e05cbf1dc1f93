// Writing one element over and over.

#pragma once

#include "pieces.cuh"

// `Pattern` in fill.rs.
struct Pattern {
    Divisor period;
    const u64* far;
    // With fewer, the compiler copies the whole parameter to local memory.
    u64 near[16];

    // Sixteen bytes of a run of the element, from `offset` on.
    __device__ Wide at(u64 offset) const {
        u64 phase = offset - period.divide(offset) * period.value, words[3];
        if (far) {
            EACH(w, 3) words[w] = load<u64>(far + phase / 8 + w);
        } else {
            EACH(w, 3) words[w] = near[u32(phase) / 8 + w];
        }
        return shifted(words, phase % 8);
    }
};

__device__ inline Wide first_bytes(Wide value, Wide) { return value; }

template <typename T>
__device__ inline T first_bytes(Wide value, T) { return T(value.x); }

// `layout.locate(piece, to)` gives the addresses of a batch of pieces, each of which starts with a whole element.
template <typename Layout>
__device__ inline void fill_pieces(const Pieces& pieces, u64 low_bits, const Pattern& pattern, const Layout& layout) {
    u64 width = pieces.width.value, period = pattern.period.value;
    u32 size = word_size(low_bits | width);
    // Then every word starts with a whole element too.
    bool uniform = period <= size && word_size(period) == period;
    Wide start = pattern.at(0);
    if (!is_ragged(pieces, size)) {
        return for_batches<BATCH>(pieces.count, pieces.width, size, [&](u64 (&piece)[BATCH], u64 (&column)[BATCH]) {
            u8* to[BATCH];
            Wide words[BATCH];
            layout.locate(piece, to);
            EACH(k, BATCH) words[k] = start;
            if (!uniform) EACH(k, BATCH) words[k] = pattern.at(column[k]);
            WITH_WORD(size, EACH(k, BATCH) store(to[k] + column[k], first_bytes(words[k], Word())))
        });
    }
    for_batches<1>(pieces.count, pieces.padded, 16, [&](u64 (&piece)[1], u64 (&column)[1]) {
        u8* to[1];
        layout.locate(piece, to);
        Slot slot(to[0], column[0], width);
        Wide value = uniform ? start : pattern.at(slot.begin);
        if (slot.end == slot.begin + 16) return store(to[0] + slot.begin, value);
        NO_UNROLL
        for (u32 skip = 0; slot.begin + skip < slot.end; skip += size) {
            Wide rest = make_ulonglong2((skip < 8 ? value.x : value.y) >> skip % 8 * 8, 0);
            WITH_WORD(size, store(to[0] + slot.begin + skip, first_bytes(rest, Word())))
        }
    });
}
