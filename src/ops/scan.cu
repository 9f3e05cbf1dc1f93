// Prefix sums in one pass, with additions in an order that follows from the length.
//
// A block takes a tile, each of its warps a strip of that, and each thread a run of neighbouring elements.
// The totals of the tiles are the leaves of a tree with 32 children to a node, and the last tile under a
// node publishes it. What comes before a tile is then the earlier siblings of its ancestors. No node holds a
// prefix, so the waits form no long chain.

#include "number.h"

// As in scan.rs. Sizes are in bytes.
enum : u32 { PACKS = 8, STRIP = 32 * PACKS * 16, TILE = WARPS * STRIP, COUNTER_WORDS = 16 };
// Enough for the largest grid. Each level has a warp, and one is left to publish.
enum : u32 { LEVELS = WARPS - 1 };

// Where a pack lies in its strip: neither neighbouring packs nor neighbouring runs share a bank.
__device__ inline u32 slot(u32 pack) { return pack ^ pack / 8 % 8; }

// Moves a strip to or from shared memory, where zeros follow its end. Only a whole strip goes in packs.
template <bool IN, typename Unit>
__device__ inline void move_as(uint4* strip, u8* memory, u32 bytes) {
    constexpr u32 PER_PACK = 16 / sizeof(Unit);
    u32 lane = threadIdx.x % 32;
    Unit* units = reinterpret_cast<Unit*>(memory) + lane;
#pragma unroll 1
    for (u32 first = lane; first < STRIP / sizeof(Unit); first += 32 * PACKS, units += 32 * PACKS) {
        auto inside = [&](u32 k) { return PER_PACK == 1 || first + 32 * k < bytes / sizeof(Unit); };
        auto shared = [&](u32 k) -> Unit& {
            return reinterpret_cast<Unit*>(strip + slot((first + 32 * k) / PER_PACK))[first % PER_PACK];
        };
        Unit held[PACKS] = {};
#pragma unroll
        for (u32 k = 0; k < PACKS; k++) {
            if (!IN) held[k] = shared(k);
            else if (inside(k)) held[k] = units[32 * k];
        }
        // Or the compiler would save registers by waiting for some loads before it starts the rest.
        if (IN) __syncwarp();
#pragma unroll
        for (u32 k = 0; k < PACKS; k++) {
            if (IN) shared(k) = held[k];
            else if (inside(k)) units[32 * k] = held[k];
        }
    }
}

template <bool IN>
__device__ inline void move(uint4* strip, u8* memory, u32 bytes) {
    if (u64(memory) % 16 == 0 && bytes == STRIP) move_as<IN, uint4>(strip, memory, bytes);
    else if ((u64(memory) | bytes) % 4 == 0) move_as<IN, u32>(strip, memory, bytes);
    else move_as<IN, u8>(strip, memory, bytes);
}

// `Word` is what stands for a `T` between threads.
template <typename T, typename Word>
__device__ inline u64 run_total_as(const uint4* strip) {
    T sum = 0;
#pragma unroll(sizeof(T) < 4 ? 1 : 4)
    for (u32 k = 0; k < PACKS; k++) {
        Pack<T> pack = bits_as<Pack<T>>(strip[slot(threadIdx.x % 32 * PACKS + k)]);
#pragma unroll
        for (T element : pack.at) sum += element;
    }
    return bits_as<u64>(Word(sum));
}

__device__ inline u64 run_total(Type type, const uint4* strip) {
    if (type == F32) return run_total_as<float, double>(strip);
    if (type == F64) return run_total_as<double, double>(strip);
    if (width_of(type) == 4) return run_total_as<u32, u64>(strip);
    if (width_of(type) == 8) return run_total_as<u64, u64>(strip);
    return width_of(type) == 2 ? run_total_as<u16, u64>(strip) : run_total_as<u8, u64>(strip);
}

// `before` is added last, so that small floats are not lost against it one by one.
template <typename T>
__device__ inline void scan_run_as(uint4* strip, T before, bool exclusive) {
    T sum = 0;
#pragma unroll(sizeof(T) < 4 ? 1 : 2)
    for (u32 k = 0; k < PACKS; k++) {
        uint4& place = strip[slot(threadIdx.x % 32 * PACKS + k)];
        Pack<T> pack = bits_as<Pack<T>>(place);
#pragma unroll
        for (T& element : pack.at) {
            T next = sum + element;
            element = before + (exclusive ? sum : next);
            sum = next;
        }
        place = bits_as<uint4>(pack);
    }
}

__device__ inline void scan_run(Type type, uint4* strip, u64 before, bool exclusive) {
    if (type == F32) scan_run_as<float>(strip, bits_as<double>(before), exclusive);
    else if (type == F64) scan_run_as<double>(strip, bits_as<double>(before), exclusive);
    else if (width_of(type) == 4) scan_run_as<u32>(strip, before, exclusive);
    else if (width_of(type) == 8) scan_run_as<u64>(strip, before, exclusive);
    else if (width_of(type) == 2) scan_run_as<u16>(strip, before, exclusive);
    else scan_run_as<u8>(strip, before, exclusive);
}

// A node is two words, each with half of the value and this flag. So no fence is needed.
enum : u64 { READY = 1ull << 32 };

// The nodes follow the counter, level by level. A node that would be incomplete has no room.
__device__ inline volatile u64* node_at(u64* tree, u32 level, u32 index) {
    u64 first = 0;
#pragma unroll 1
    for (u32 below = 0; below < level; below++) first += gridDim.x >> 5 * below;
    return tree + COUNTER_WORDS + 2 * (first + index);
}

// For a whole warp. It waits for the siblings.
__device__ inline u64 earlier_siblings(Rule rule, u64* tree, u32 level, u32 index) {
    u64 low = 0, high = 0;
    if (u32 lane = threadIdx.x % 32; lane < index % 32) {
        volatile u64* node = node_at(tree, level, index / 32 * 32 + lane);
        while (!(low & high & READY)) {
            low = node[0];
            high = node[1];
        }
    }
    return warp_total(rule, high << 32 | u32(low));
}

// For a whole warp. Publishes the tile's leaf, and each ancestor that it completes.
__device__ inline void publish(Rule rule, u64* tree, u32 index, u64 total) {
#pragma unroll 1
    for (u32 level = 0;; level++, index /= 32) {
        if (threadIdx.x % 32 == 0) {
            volatile u64* node = node_at(tree, level, index);
            node[0] = READY | u32(total);
            node[1] = READY | total >> 32;
        }
        __syncwarp();
        if (index % 32 != 31) return;
        total = combine(rule, earlier_siblings(rule, tree, level, index), total);
    }
}

// A block for each tile. An empty `x` means in place. `tree` is all zeros, and one tile needs none.
extern "C" __global__ void __launch_bounds__(THREADS, 5)
    scan(Type type, u32 exclusive, const u8* x, u64 x_bytes, u8* out, u64 bytes, u64* tree, u64) {
    __shared__ uint4 strips[WARPS][STRIP / 16];
    // What each level puts before the tile, and then the total of each strip.
    __shared__ u64 parts[LEVELS + WARPS];
    __shared__ u32 drawn;
    u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    Rule rule = type < F16 ? ADD_INTEGERS : ADD_DOUBLES;

    // Blocks start in any order. With tiles from a counter, one waits only for blocks that have started.
    if (threadIdx.x == 0) drawn = gridDim.x == 1 ? 0 : atomicAdd(reinterpret_cast<u32*>(tree), 1);
    __syncthreads();
    u32 tile = drawn;
    u64 start = min(tile * u64(TILE) + warp * STRIP, bytes);
    u32 count = u32(min(bytes - start, u64(STRIP)));
    uint4* strip = strips[warp];
    move<true>(strip, (x_bytes == 0 ? out : const_cast<u8*>(x)) + start, count);
    __syncwarp();

    u64 through = run_total(type, strip);
#pragma unroll
    for (u32 distance = 1; distance < 32; distance *= 2) {
        u64 earlier = __shfl_up_sync(WHOLE_WARP, through, distance);
        through = combine(rule, lane >= distance ? earlier : 0, through);
    }
    u64 in_strip = __shfl_up_sync(WHOLE_WARP, through, 1);
    if (lane == 31) parts[LEVELS + warp] = through;
    __syncthreads();

    if (warp < LEVELS) {
        u64 part = earlier_siblings(rule, tree, warp, tile >> 5 * warp);
        if (lane == 0) parts[warp] = part;
    } else if (tile + 1 < gridDim.x) {
        publish(rule, tree, tile, warp_total(rule, lane < WARPS ? parts[LEVELS + lane] : 0));
    }
    __syncthreads();

    u64 before = warp_total(rule, lane < LEVELS + warp ? parts[lane] : 0);
    scan_run(type, strip, combine(rule, before, lane > 0 ? in_strip : 0), exclusive);
    __syncwarp();
    move<false>(strip, out + start, count);
}
