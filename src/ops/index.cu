// Gathering and scattering. The structs and constants are those of index/plan.rs and index/check.rs.

#include "fill.cuh"

enum { MAX_AXES = 8 };
enum { NEAR_INDICES = 32 };
enum { STAGE_THREADS = 512 };
enum { LONG_BATCH = 2 };
enum { CHECK_THREADS = 1024 };
enum { CHECK_BATCH = 8 };
// A byte for each block of the check, which is one word for each thread of a warp.
enum { VERDICT_BYTES = 128 };

enum Kind : u64 { RANGE, NEAR, FAR_32, FAR_64 };

struct Axis {
    Divisor count;
    u64 stride;
    Kind kind;
    u64 list, last;
};

struct Plan {
    Pieces pieces;
    u64 start, low_bits, scatter;
    const u32* verdict;
    u64 rank;
    Axis axes[MAX_AXES];
    u64 near[NEAR_INDICES];
};

__device__ inline u32 verdict_word(const Plan& plan) {
    return plan.verdict ? load<u32>(plan.verdict + threadIdx.x % 32) : 0;
}

// Whether the check has found a bad index. The whole warp calls it.
__device__ inline bool rejected(const Plan& plan) { return __any_sync(~0u, verdict_word(plan)); }

// Replaces positions in an axis's list with its entries. Whatever those are, it stays within the array.
template <int N>
__device__ inline void look_up_far(const Axis& axis, u64 (&at)[N]) {
    if (axis.kind == FAR_32) {
        EACH(k, N) at[k] = load<u32>(reinterpret_cast<const u32*>(axis.list) + at[k]);
    } else {
        EACH(k, N) at[k] = load<u64>(reinterpret_cast<const u64*>(axis.list) + at[k]);
    }
    EACH(k, N) at[k] = min(at[k], axis.last);
}

// Where the indexed array has these pieces, which are counted over the axes from `first` outwards.
template <int N>
__device__ inline void find(const Plan& plan, u32 first, const u64 (&piece)[N], u64 (&offset)[N]) {
    u64 rest[N], at[N];
    EACH(k, N) rest[k] = piece[k], offset[k] = plan.start;
    NO_UNROLL
    for (u32 a = first, rank = plan.rank; a < rank; ++a) {
        Axis axis = plan.axes[a];
        EACH(k, N) at[k] = rest[k];
        if (a + 1 < rank) EACH(k, N) rest[k] = axis.count.divide(at[k]), at[k] -= rest[k] * axis.count.value;
        if (axis.kind == NEAR) {
            EACH(k, N) at[k] = plan.near[u32(axis.list + at[k])];
        } else if (axis.kind != RANGE) {
            look_up_far(axis, at);
        }
        EACH(k, N) offset[k] += at[k] * axis.stride;
    }
}

struct Indexed {
    const Plan& plan;
    const u8* from;
    u8* to;

    template <int N>
    __device__ void locate(const u64 (&piece)[N], const u8* (&sources)[N], u8* (&targets)[N]) const {
        u64 indexed[N];
        find(plan, 0, piece, indexed);
        EACH(k, N) {
            u64 packed = piece[k] * plan.pieces.width.value;
            sources[k] = from + (plan.scatter ? packed : indexed[k]);
            targets[k] = to + (plan.scatter ? indexed[k] : packed);
        }
    }

    template <int N>
    __device__ void locate(const u64 (&piece)[N], u8* (&targets)[N]) const {
        u64 indexed[N];
        find(plan, 0, piece, indexed);
        EACH(k, N) targets[k] = to + indexed[k];
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) get_or_set(const u8* from, u64, u8* to, u64, Plan plan) {
    if (!rejected(plan)) copy_pieces(plan.pieces, u64(from) | u64(to) | plan.low_bits, Indexed{plan, from, to});
}

// For long pieces. A block moves a part of one, so a single look-up serves it, and few registers let twice the threads run.
extern "C" __global__ void __launch_bounds__(THREADS, 8)
get_or_set_long(const u8* from, u64, u8* to, u64, Plan plan) {
    u32 verdict = verdict_word(plan), width = plan.pieces.width.value, line = blockDim.x * 16;
    u32 parts = (width - 1) / (line * LONG_BATCH) + 1, first = blockIdx.x % parts * line * LONG_BATCH + threadIdx.x * 16;
    u64 piece[1] = {blockIdx.x / parts};
    const u8* source[1];
    u8* target[1];
    Indexed{plan, from, to}.locate(piece, source, target);
    // Clamped indices are safe to read by, so only the stores wait for the verdict. Both stream past the cache.
    bool is_aligned = (u64(source[0]) | u64(target[0])) % 16 == 0;
    Wide words[LONG_BATCH] = {};
    auto at = [&](int k) { return first + k * line; };
    EACH(k, LONG_BATCH) if (is_aligned && at(k) < width) words[k] = __ldcs(reinterpret_cast<const Wide*>(source[0] + at(k)));
    if (__any_sync(~0u, verdict)) return;
    EACH(k, LONG_BATCH) if (is_aligned && at(k) < width) __stcs(reinterpret_cast<Wide*>(target[0] + at(k)), words[k]);
    if (is_aligned) return;

    // A replay has been bound to data that lies otherwise.
    u32 size = word_size(u64(source[0]) | u64(target[0]));
    NO_UNROLL
    for (u32 byte = 0; byte < 16 * LONG_BATCH; byte += size) {
        u32 column = at(byte / 16) + byte % 16;
        if (column < width) WITH_WORD(size, store(target[0] + column, load<Word>(source[0] + column)))
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) set_all(u8* to, u64, Plan plan, Pattern pattern) {
    if (!rejected(plan)) fill_pieces(plan.pieces, u64(to) | plan.low_bits, pattern, Indexed{plan, nullptr, to});
}

// The block copies `bytes` to `stage`, which has the alignment of `from`.
__device__ inline void stage_row(const u8* from, u8* stage, u32 bytes) {
    u32 head = min(u32(-u64(from) % 16), bytes), tail = head + (bytes - head) / 16 * 16, line = blockDim.x * 16;
    NO_UNROLL
    for (u32 first = head + threadIdx.x * 16; first < tail; first += line * BATCH) {
        Wide words[BATCH] = {};
        auto at = [&](int k) { return first + k * line; };
        EACH(k, BATCH) if (at(k) < tail) words[k] = load_once<Wide>(from + at(k));
        EACH(k, BATCH) if (at(k) < tail) store(stage + at(k), words[k]);
    }
    if (threadIdx.x < head) stage[threadIdx.x] = from[threadIdx.x];
    if (tail + threadIdx.x < bytes) stage[tail + threadIdx.x] = from[tail + threadIdx.x];
}

// A get whose innermost axis is a far list of pieces of 1, 2, 4, 8 or 16 bytes. A block reads a whole row into
// shared memory, where picking from all over it is many times cheaper than in the cache.
extern "C" __global__ void __launch_bounds__(STAGE_THREADS, 4)
get_staged(const u8* from, u64, u8* to, u64, Plan plan) {
    extern __shared__ Wide shared[];
    if (rejected(plan)) return;
    Axis axis = plan.axes[0];
    u32 width = plan.pieces.width.value, shift = __ffs(width) - 1, stride = axis.stride;
    u32 size = word_size(u64(from) | u64(to) | plan.low_bits | width), line = blockDim.x * size;
    u32 from_bytes = u32(axis.last) * stride + width, to_bytes = u32(axis.count.value) * width;
    NO_UNROLL
    for (u64 row[1] = {blockIdx.x}; row[0] * axis.count.value < plan.pieces.count; row[0] += gridDim.x) {
        u64 offset[1];
        find(plan, 1, row, offset);
        u8* stage = reinterpret_cast<u8*>(shared) + u64(from + offset[0]) % 16;
        u8* target = to + row[0] * to_bytes;
        stage_row(from + offset[0], stage, from_bytes);
        __syncthreads();
        NO_UNROLL
        for (u32 first = threadIdx.x * size; first < to_bytes; first += line * BATCH) {
            u32 column[BATCH], source[BATCH];
            u64 at[BATCH];
            EACH(k, BATCH) column[k] = first + k * line < to_bytes ? first + k * line : first;
            EACH(k, BATCH) at[k] = column[k] >> shift;
            look_up_far(axis, at);
            EACH(k, BATCH) source[k] = u32(at[k]) * stride + (column[k] & (width - 1));
            WITH_WORD(size, EACH(k, BATCH) store(target + column[k], *reinterpret_cast<Word*>(stage + source[k])))
        }
        __syncthreads();
    }
}

struct List {
    u64 address, len, bytes, is_signed, limit, axis, extent;
};

struct Lists {
    u64 count;
    List lists[MAX_AXES];
};

enum : u64 { NONE = ~0ull };

template <typename I>
__device__ inline u64 first_bad_as(const List& list, u64 first, u64 stride) {
    NO_UNROLL
    for (; first < list.len; first += stride * CHECK_BATCH) {
        I entries[CHECK_BATCH];
        auto position = [&](int k) { return first + k * stride < list.len ? first + k * stride : first; };
        EACH(k, CHECK_BATCH) entries[k] = load<I>(reinterpret_cast<const I*>(list.address) + position(k));
        u32 bad = 0;
        EACH(k, CHECK_BATCH) bad |= u32(entries[k] >= list.limit) << k;
        if (bad) return first + (__ffs(bad) - 1) * stride;
    }
    return NONE;
}

// The first bad position among `first`, `first + stride` and so on.
__device__ __noinline__ u64 first_bad(List list, u64 first, u64 stride) {
    return list.bytes == 4 ? first_bad_as<u32>(list, first, stride) : first_bad_as<u64>(list, first, stride);
}

// Each block writes its own byte of the verdict, so nothing has to be cleared first and no block waits.
extern "C" __global__ void __launch_bounds__(CHECK_THREADS) check_indices(u64 report, u8* verdict, u64, Lists all) {
    __shared__ u64 first;
    if (threadIdx.x == 0) first = NONE;
    bool bad = false;
    NO_UNROLL
    for (u32 l = 0; l < all.count; ++l)
        bad |= first_bad(all.lists[l], blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x) != NONE;
    bad = __syncthreads_or(bad);
    if (threadIdx.x == 0) verdict[blockIdx.x] = bad;
    if (blockIdx.x == 0 && threadIdx.x >= gridDim.x && threadIdx.x < VERDICT_BYTES) verdict[threadIdx.x] = 0;
    if (!bad) return;

    // A block that has met a bad index looks for the first of all, so all that report say the same.
    NO_UNROLL
    for (u32 l = 0; l < all.count; ++l) {
        List list = all.lists[l];
        u64 found = first_bad(list, threadIdx.x, blockDim.x);
        if (found != NONE) atomicMin(&first, found);
        if (!__syncthreads_or(found != NONE)) continue;
        volatile u64* words = reinterpret_cast<volatile u64*>(report);
        // An earlier turn of a loop keeps its report.
        if (threadIdx.x != 0 || words[0] != 0) return;
        const u8* entry = reinterpret_cast<const u8*>(list.address) + first * list.bytes;
        if (list.bytes == 8) words[1] = load<u64>(entry);
        else words[1] = list.is_signed ? (long long)load<int>(entry) : (long long)load<u32>(entry);
        words[2] = first;
        words[3] = list.extent;
        words[0] = (list.axis + 1) << 1 | list.is_signed;
        return;
    }
}
