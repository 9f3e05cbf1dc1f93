// Copying rows of bytes. The callers check all bounds.

#include "pieces.cuh"

// `Rows` in copy.rs, in bytes.
struct Rows {
    u64 count, width, from_start, from_pitch, to_start, to_pitch;
};

struct Pitched {
    const u8* from;
    u8* to;
    u64 from_pitch, to_pitch;

    template <int N>
    __device__ void locate(const u64 (&row)[N], const u8* (&sources)[N], u8* (&targets)[N]) const {
        EACH(k, N) sources[k] = from + row[k] * from_pitch, targets[k] = to + row[k] * to_pitch;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
copy(Rows rows, Pieces pieces, u64 offset, u64 step, const u8* from, u64, u8* to, u64) {
    from += rows.from_start;
    to += rows.to_start + offset * step;
    u64 low_bits = u64(from) | u64(to) | (rows.count > 1 ? rows.from_pitch | rows.to_pitch : 0);
    copy_pieces(pieces, low_bits, Pitched{from, to, rows.from_pitch, rows.to_pitch});
}

extern "C" __global__ void __launch_bounds__(THREADS)
copy_tile(Pieces pieces, const u8* from, u64 rows, u64, u64 from_pitch, u8* to, u64, u64, u64 to_pitch) {
    u64 low_bits = u64(from) | u64(to) | (rows > 1 ? from_pitch | to_pitch : 0);
    copy_pieces(pieces, low_bits, Pitched{from, to, from_pitch, to_pitch});
}
