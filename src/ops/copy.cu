// Filling and copying bytes. The callers check all bounds.

typedef unsigned long long u64;
typedef unsigned char u8;

__device__ inline u64 first_index() { return blockIdx.x * u64(blockDim.x) + threadIdx.x; }
__device__ inline u64 threads() { return gridDim.x * u64(blockDim.x); }

// Repeats sixteen bytes. All data is aligned to more than that.
extern "C" __global__ void fill(u64 low, u64 high, u8* to, u64 bytes) {
    for (u64 i = first_index(); i < bytes / 16; i += threads())
        reinterpret_cast<ulonglong2*>(to)[i] = make_ulonglong2(low, high);
    for (u64 i = bytes / 16 * 16 + first_index(); i < bytes; i += threads())
        to[i] = u8((i % 16 < 8 ? low : high) >> i % 8 * 8);
}

// `Rows` in copy.rs, in bytes.
struct Rows {
    u64 count, width, from_start, from_pitch, to_start, to_pitch;
};

template <typename T>
__device__ void copy_as(const u8* __restrict__ from, u8* __restrict__ to, Rows rows) {
    u64 width = rows.width / sizeof(T);
    for (u64 i = first_index(); i < rows.count * width; i += threads()) {
        u64 row = rows.count == 1 ? 0 : i / width, column = i - row * width;
        reinterpret_cast<T*>(to + row * rows.to_pitch)[column] =
            reinterpret_cast<const T*>(from + row * rows.from_pitch)[column];
    }
}

// The offset can change between replays, so the alignment is found here.
extern "C" __global__ void copy(Rows rows, u64 offset, u64 step, const u8* from, u64, u8* to, u64) {
    rows.to_start += offset * step;
    from += rows.from_start;
    to += rows.to_start;
    u64 low_bits = rows.width | rows.from_start | rows.from_pitch | rows.to_start | rows.to_pitch;
    if (low_bits % 16 == 0) copy_as<uint4>(from, to, rows);
    else if (low_bits % 8 == 0) copy_as<u64>(from, to, rows);
    else if (low_bits % 4 == 0) copy_as<unsigned>(from, to, rows);
    else if (low_bits % 2 == 0) copy_as<unsigned short>(from, to, rows);
    else copy_as<u8>(from, to, rows);
}
