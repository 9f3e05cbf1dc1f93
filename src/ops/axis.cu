// Reductions along the middle axis of `outer` x `len` x `inner` elements.
//
// Which thread takes which element, and the order of all additions, follow from the shape. With several segments each
// leaves a partial result, for `finish_axis`.

#include "partial.h"

// `Plan` in axis/plan.rs.
struct Plan {
    u64 outer, len, inner, segment;
    u32 segments, lane_bits, column_bits, index_bytes;
    Op op;
    Type type;
};

// A block has rows, lanes that share the axis, and columns, the last of which are neighbours.
struct Position {
    u64 row, column, start, end;
    u32 lane, segment;
    bool is_inside;

    __device__ Position(const Plan& plan) {
        u32 across = u32((plan.inner - 1) >> plan.column_bits) + 1, rest = blockIdx.x / across;
        u32 row_bits = plan.lane_bits + plan.column_bits;
        column = u64(blockIdx.x % across) << plan.column_bits | (threadIdx.x & ((1 << plan.column_bits) - 1));
        lane = threadIdx.x >> plan.column_bits & ((1 << plan.lane_bits) - 1);
        row = u64(rest / plan.segments) * (THREADS >> row_bits) + (threadIdx.x >> row_bits);
        segment = rest % plan.segments;
        is_inside = row < plan.outer && column < plan.inner;
        start = segment * plan.segment;
        end = is_inside ? min(start + plan.segment, plan.len) : start;
    }

    __device__ u64 offset(const Plan& plan, u64 at) const { return (row * plan.len + at) * plan.inner + column; }
};

__device__ inline Partial merge(Rule rule, Partial a, Partial b) {
    if (rule == HIGHEST) return b.beats(a) ? b : a;
    return {combine(rule, a.word, b.word), 0};
}

__device__ inline void write(const Plan& plan, Partial total, u8* out, u64 at) {
    u32 width = width_of(plan.type);
    if (plan.index_bytes) {
        total.word = total.index, width = plan.index_bytes;
    } else if (plan.op != SUM) {
        total.word = Keys(plan.op, plan.type).element(total.word);
    } else if (plan.type >= F16 && plan.type != F64) {
        total.word = bits_as<u32>(float(bits_as<double>(total.word))), width = 4;
    }
    store_word(out, at, width, total.word);
}

// Merges the totals of the lanes, and writes the outcome.
__device__ inline void conclude(const Plan& plan, const Position& own, Partial total, u8* out) {
    __shared__ Partial totals[THREADS];
    Rule rule = rule_of(plan.op, plan.type);
#pragma unroll 1
    for (u32 half = (1 << plan.lane_bits) / 2; half > 0; half /= 2) {
        if (own.lane >= half && own.lane < 2 * half) totals[threadIdx.x] = total;
        __syncthreads();
        if (own.lane < half) total = merge(rule, total, totals[threadIdx.x + (half << plan.column_bits)]);
    }
    if (own.lane > 0 || !own.is_inside) return;
    u64 at = (own.row * plan.segments + own.segment) * plan.inner + own.column;
    if (plan.segments > 1) reinterpret_cast<Partial*>(out)[at] = total;
    else write(plan, total, out, at);
}

// Packs that are `step` bytes apart, of the `bytes` at `from`. `pad` is as for `load_pack`.
__device__ inline Share load_share(const u8* from, u32 step, u32 bytes, u32 pad) {
    Share share;
    if ((PACKS - 1) * step + 16 > bytes) {
#pragma unroll
        for (u32 k = 0; k < PACKS; k++) share.packs[k] = load_pack(from, k * step, bytes, pad);
    } else if (u64(from) % 16 == 0) {
#pragma unroll
        for (u32 k = 0; k < PACKS; k++) share.packs[k] = *reinterpret_cast<const uint4*>(from + k * step);
    } else {
        // Each of these words has a byte of the pack.
        u32 skip = u64(from) % 4;
#pragma unroll
        for (u32 k = 0; k < PACKS; k++) {
            const u32* words = reinterpret_cast<const u32*>(from + k * step - skip);
            u32 w[5] = {words[0], words[1], words[2], words[3], skip ? words[4] : 0};
            auto word = [&](int i) { return __funnelshift_r(w[i], w[i + 1], 8 * skip); };
            share.packs[k] = {word(0), word(1), word(2), word(3)};
        }
    }
    return share;
}

// Calls `visit(share, at, step)` with this thread's packs of a row's segment. Both numbers are in bytes.
template <typename Visit>
__device__ inline void for_shares(const Plan& plan, const Position& own, const u8* x, bool pads, Visit visit) {
    u32 width = width_of(plan.type), bytes = u32(own.end - own.start) * width, step = 16 << plan.lane_bits;
    const u8* from = x + own.offset(plan, own.start) * width;
#pragma unroll 1
    for (u32 at = own.lane * 16; at < bytes; at += PACKS * step)
        visit(load_share(from + at, step, bytes - at, pads ? width : 0), at, step);
}

extern "C" __global__ void __launch_bounds__(THREADS, 5) sum_rows(Plan plan, const u8* x, u64, u8* out, u64) {
    Position own(plan);
    Total total = {};
    for_shares(plan, own, x, false, [&](Share share, u32, u32) { add<SUM>(plan.type, total, share, share); });
    conclude(plan, own, {total.words[0], 0}, out);
}

// The first pack with the highest key so far. Finding the element in it can wait until the end.
struct Leader {
    u64 key;
    uint4 pack;
    u32 at;

    template <typename T>
    __device__ void meet(const Keys& keys, Share share, u32 first, u32 step) {
        for_packs<T, sizeof(T) < 4 ? 1 : PACKS>(share, share, [&](Pack<T> x, Pack<T>) {
            T highest = 0;
#pragma unroll
            for (int i = 0; i < x.LEN; i++) highest = max(highest, keys.key(x.at[i]));
            if (highest > T(key)) key = highest, pack = bits_as<uint4>(x), at = first;
            first += step;
        });
    }

    // Its position in the segment, in elements.
    __device__ u32 position(const Keys& keys, u32 width) const {
        u64 low = u64(pack.y) << 32 | pack.x, high = u64(pack.w) << 32 | pack.z;
#pragma unroll 1
        for (u32 byte = 0; byte < 16; byte += width) {
            u64 bits = (byte < 8 ? low : high) >> byte % 8 * 8 & (2 * keys.sign - 1);
            if (keys.key_of_word(bits) == key) return (at + byte) >> (__ffs(width) - 1);
        }
        // No pack was above the lowest key, so the thread's first element leads.
        return at >> (__ffs(width) - 1);
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 4) extreme_of_rows(Plan plan, const u8* x, u64, u8* out, u64) {
    Position own(plan);
    Keys keys(plan.op, plan.type);
    Leader leader = {0, {}, own.lane * 16};
    u32 width = width_of(plan.type);
    for_shares(plan, own, x, true, [&](Share share, u32 at, u32 step) {
        if (width == 4) leader.meet<u32>(keys, share, at, step);
        else if (width == 2) leader.meet<u16>(keys, share, at, step);
        else if (width == 8) leader.meet<u64>(keys, share, at, step);
        else leader.meet<u8>(keys, share, at, step);
    });
    u64 index = own.start + leader.position(keys, width);
    conclude(plan, own, {leader.key, index < own.end ? index : NO_INDEX}, out);
}

__device__ inline u64 term_of(Type type, u64 bits) {
    if (type < F16 || type == F64) return bits;
    float value = type == F32 ? bits_as<float>(u32(bits)) : type == F16 ? float(Half{u16(bits)}) : float(Bfloat{u16(bits)});
    return bits_as<u64>(double(value));
}

// For an axis whose elements are not neighbours, or that is short.
extern "C" __global__ void __launch_bounds__(THREADS, 4) reduce_columns(Plan plan, const u8* x, u64, u8* out, u64) {
    Position own(plan);
    Keys keys(plan.op, plan.type);
    Rule rule = rule_of(plan.op, plan.type);
    Partial total = {0, NO_INDEX};
    u32 width = width_of(plan.type), lanes = 1 << plan.lane_bits;
#pragma unroll 1
    for (u64 at = own.start + own.lane; at < own.end; at += SINGLES * lanes) {
        u64 words[SINGLES];
        u32 count = singles_below(at, own.end, plan.lane_bits);
        load_words(words, width, x + own.offset(plan, at) * width, plan.inner * width * lanes, count);
        if (rule == HIGHEST) {
#pragma unroll
            for (u32 k = 0; k < SINGLES; k++)
                if (k < count) total = merge(HIGHEST, total, {keys.key_of_word(words[k]), at + k * lanes});
        } else {
#pragma unroll
            for (u64 word : words) total.word = combine(rule, total.word, term_of(plan.type, word));
        }
    }
    conclude(plan, own, total, out);
}

// The plan's axis is that of the first pass's segments.
extern "C" __global__ void __launch_bounds__(THREADS) finish_axis(Plan plan, const Partial* x, u64, u8* out, u64) {
    Position own(plan);
    Partial total = {0, NO_INDEX};
#pragma unroll 4
    for (u64 at = own.lane; at < own.end; at += 1 << plan.lane_bits)
        total = merge(rule_of(plan.op, plan.type), total, x[own.offset(plan, at)]);
    conclude(plan, own, total, out);
}
