// The greatest elements of each row, in order.
//
// A block reads its segment once, and keeps in shared memory what beats the worst of the best so far. When that list is
// full it is sorted and cut, which raises the bar. More winners than half the list take a round for each half.

#include "partial.h"

// `Plan` in axis/top_k.rs. `capacity` is a power of two.
struct Plan {
    u64 len;
    u32 k, segments, capacity, index_bytes;
    Type type;
    u32 padding;
};

enum : u32 { MOST_THREADS = 512 };

// A `Partial` of a row, which has fewer than 2^32 elements.
struct Entry {
    u64 key;
    u32 index;

    __device__ bool beats(Entry other) const { return key > other.key || (key == other.key && index < other.index); }
};

struct List {
    u64* keys;
    u32 *indices, *count, capacity;

    __device__ Entry get(u32 at) const { return {keys[at], indices[at]}; }
    __device__ void set(u32 at, Entry entry) const { keys[at] = entry.key, indices[at] = entry.index; }

    __device__ bool add(Entry entry) const {
        u32 at = atomicAdd(count, 1);
        if (at < capacity) set(at, entry);
        return at < capacity;
    }

    // The whole block calls it after a barrier, with at least `kept` entries.
    __device__ void sort_and_cut(u32 kept) const {
        u32 len = min(*count, capacity), size = 1 << (32 - __clz(len - 1));
        for (u32 at = len + threadIdx.x; at < size; at += blockDim.x) set(at, {0, ~0u});
        __syncthreads();
        if (threadIdx.x == 0) *count = kept;
        // A bitonic network.
        for (u32 run = 2; run <= size; run *= 2) {
            for (u32 gap = run / 2; gap > 0; gap /= 2) {
#pragma unroll 1
                for (u32 pair = threadIdx.x; pair < size / 2; pair += blockDim.x) {
                    u32 low = 2 * pair - (pair & (gap - 1));
                    Entry first = get(low), second = get(low + gap);
                    if (second.beats(first) == !(low & run)) set(low, second), set(low + gap, first);
                }
                __syncthreads();
            }
        }
        __syncthreads();
    }
};

// `load(entries, at, count)` gives so many entries of the block's row, a block's width apart. `put(rank, entry)` takes
// the winners.
template <typename Load, typename Put>
__device__ inline void select(const Plan& plan, Load load, Put put) {
    extern __shared__ u64 shared[];
    __shared__ u32 count;
    List list = {shared, reinterpret_cast<u32*>(shared + plan.capacity), &count, plan.capacity};
    u32 segment = blockIdx.x % plan.segments, shift = __ffs(blockDim.x) - 1;
    u64 row = u64(blockIdx.x / plan.segments) * plan.len;
    u64 start = plan.len * segment / plan.segments, end = plan.len * (segment + 1) / plan.segments;
    Entry last_winner = {};
#pragma unroll 1
    for (u32 done = 0, wanted; done < plan.k; done += wanted) {
        wanted = min(plan.k - done, plan.capacity / 2);
        Entry bar = {0, ~0u};
        if (threadIdx.x == 0) count = 0;
        __syncthreads();
#pragma unroll 1
        for (u64 first = start; first < end; first += SINGLES * blockDim.x) {
            Entry entries[SINGLES];
            u32 loaded = singles_below(first + threadIdx.x, end, shift), left = (1 << loaded) - 1;
            load(entries, row, first + threadIdx.x, loaded);
#pragma unroll 1
            while (true) {
#pragma unroll
                for (u32 k = 0; k < SINGLES; k++) {
                    bool enters = entries[k].beats(bar) && left >> k & 1 && (!done || last_winner.beats(entries[k]));
                    if (!enters || list.add(entries[k])) left &= ~(1 << k);
                }
                if (!__syncthreads_or(left)) break;
                list.sort_and_cut(wanted);
                bar = list.get(wanted - 1);
            }
        }
        list.sort_and_cut(wanted);
        for (u32 at = threadIdx.x; at < wanted; at += blockDim.x) put(u64(blockIdx.x) * plan.k + done + at, list.get(at));
        last_winner = list.get(wanted - 1);
    }
}

struct Elements {
    const u8* x;
    Type type;

    __device__ void operator()(Entry (&entries)[SINGLES], u64 row, u64 at, u32 count) const {
        u64 words[SINGLES];
        u32 width = width_of(type);
        load_words(words, width, x + (row + at) * width, blockDim.x * width, count);
#pragma unroll
        for (u32 k = 0; k < SINGLES; k++) entries[k] = {Keys(MAX, type).key_of_word(words[k]), u32(at) + k * blockDim.x};
    }
};

struct Results {
    const Plan& plan;
    u8 *values, *indices;

    __device__ void operator()(u64 at, Entry entry) const {
        store_word(values, at, width_of(plan.type), Keys(MAX, plan.type).element(entry.key));
        store_word(indices, at, plan.index_bytes, entry.index);
    }
};

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 2)
    top_k(Plan plan, const u8* x, u64, u8* values, u64, u8* indices, u64) {
    select(plan, Elements{x, plan.type}, Results{plan, values, indices});
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 2)
    top_k_of_segments(Plan plan, const u8* x, u64, Partial* winners, u64) {
    select(plan, Elements{x, plan.type}, [&](u64 at, Entry entry) { winners[at] = {entry.key, entry.index}; });
}

// The plan's rows are the winners of all segments.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 2)
    finish_top_k(Plan plan, const Partial* x, u64, u8* values, u64, u8* indices, u64) {
    auto load = [&](Entry (&entries)[SINGLES], u64 row, u64 at, u32 count) {
#pragma unroll
        for (u32 k = 0; k < SINGLES; k++) {
            Partial winner = k < count ? x[row + at + k * blockDim.x] : Partial{};
            entries[k] = {winner.word, u32(winner.index)};
        }
    };
    select(plan, load, Results{plan, values, indices});
}
