// What every kernel of `map!` is made of. source.rs puts the other headers first, and adds the
// expression and the entry.

namespace cutask_map {

// As in map.rs.
constexpr u32 THREADS = 256;

template <usize BYTES> struct Word;
template <> struct Word<1> { typedef u8 Type; };
template <> struct Word<2> { typedef u16 Type; };
template <> struct Word<4> { typedef u32 Type; };
template <> struct Word<8> { typedef u64 Type; };
template <> struct Word<16> { typedef uint4 Type; };

// The widest access that divides `bytes`.
__device__ constexpr usize widest(usize bytes) { return (bytes | 16) & (0 - (bytes | 16)); }

// Memory is moved as words, so CUDA's own idea of a type's alignment never counts.
template <usize BYTES, usize WORD>
struct Bits {
    typename Word<WORD>::Type words[BYTES / WORD];
};

// A thread takes GROUPS groups of LEN neighbouring elements, and neighbouring threads take neighbouring
// groups. Only a whole and aligned tile has groups of more than one.
template <u32 GROUPS_, u32 LEN_, bool WHOLE>
struct Share {
    static constexpr u32 GROUPS = GROUPS_, LEN = LEN_;
    usize first, end;

    __device__ usize start(u32 group) const { return first + group * THREADS * LEN; }
    __device__ bool has(u32 group) const { return WHOLE || start(group) < end; }

    template <typename T, usize ALIGN>
    using Group = Bits<sizeof(T) * LEN, widest(WHOLE ? sizeof(T) * LEN : ALIGN)>;
};

template <typename T, typename Share>
struct Values {
    T at[Share::GROUPS][Share::LEN];
};

// The kinds of parameters. Each has `allows`, which tells whether it can be read in groups, and `fetch`.

template <typename T>
struct Uniform {
    typedef T Value;
    T value;

    template <typename From>
    __device__ Uniform(From bits) { memcpy(&value, &bits, sizeof value); }
    __device__ bool allows(u32) const { return true; }

    template <typename Share>
    __device__ void fetch(Share, u32, T* to) const {
#pragma unroll
        for (u32 i = 0; i < Share::LEN; i++) to[i] = value;
    }
};

template <typename T, usize ALIGN>
struct Each {
    typedef T Value;
    const u8* elements;

    __device__ bool allows(u32 len) const { return usize(elements) % widest(sizeof(T) * len) == 0; }

    template <typename Share>
    __device__ void fetch(Share share, u32 group, T* to) const {
        typedef typename Share::template Group<T, ALIGN> Group;
        Group bits = *reinterpret_cast<const Group*>(elements + share.start(group) * sizeof(T));
        memcpy(to, &bits, sizeof bits);
    }
};

template <typename T, usize ALIGN>
__device__ Uniform<T> single(const u8* element) {
    return *reinterpret_cast<const Bits<sizeof(T), widest(ALIGN)>*>(element);
}

struct Index {
    typedef usize Value;

    __device__ bool allows(u32) const { return true; }

    template <typename Share>
    __device__ void fetch(Share share, u32 group, usize* to) const {
#pragma unroll
        for (u32 i = 0; i < Share::LEN; i++) to[i] = share.start(group) + i;
    }
};

template <usize RANK>
struct Coordinates {
    typedef Array<usize, RANK> Value;
    Value shape;

    __device__ bool allows(u32) const { return true; }

    // Only the first of a group is found by dividing.
    template <typename Share>
    __device__ void fetch(Share share, u32 group, Value* to) const {
        to[0][0] = share.start(group);
#pragma unroll
        for (usize axis = RANK - 1; axis > 0; axis--) {
            usize outer = to[0][0] / shape[axis];
            to[0][axis] = to[0][0] - outer * shape[axis];
            to[0][0] = outer;
        }
#pragma unroll
        for (u32 i = 1; i < Share::LEN; i++) {
            bool carry = true;
#pragma unroll
            for (int axis = RANK - 1; axis >= 0; axis--) {
                usize next = to[i - 1][axis] + carry;
                carry = axis > 0 && next == shape[axis];
                to[i][axis] = carry ? 0 : next;
            }
        }
    }
};

template <typename Share, typename Parameter>
__device__ __forceinline__ auto fetch_all(Share share, Parameter parameter) {
    Values<typename Parameter::Value, Share> values;
#pragma unroll
    for (u32 group = 0; group < Share::GROUPS; group++)
        if (share.has(group)) parameter.fetch(share, group, values.at[group]);
    return values;
}

// All inputs are fetched by now, so `out` can be one of them, and their loads overlap.
template <typename Out, usize ALIGN, auto FUNCTION, typename Share, typename... Inputs>
__device__ __forceinline__ void apply(Share share, u8* out, const Inputs&... inputs) {
    typedef typename Share::template Group<Out, ALIGN> Group;
#pragma unroll
    for (u32 group = 0; group < Share::GROUPS; group++) {
        if (!share.has(group)) continue;
        Out results[Share::LEN];
#pragma unroll
        for (u32 i = 0; i < Share::LEN; i++) results[i] = FUNCTION(inputs.at[group][i]...);
        Group bits;
        memcpy(&bits, results, sizeof bits);
        *reinterpret_cast<Group*>(out + share.start(group) * sizeof(Out)) = bits;
    }
}

// A dependent launch can begin before the kernel ahead of it has ended.
__device__ __forceinline__ void wait() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// A block for each tile. The alignment is found here, since addresses can change between replays.
template <u32 GROUPS, u32 LEN, typename Out, usize ALIGN, auto FUNCTION, typename... Parameters>
__device__ __forceinline__ void run(u8* out, usize len, Parameters... parameters) {
    constexpr usize TILE = THREADS * GROUPS * LEN;
    usize start = blockIdx.x * TILE;
    if (start + TILE <= len && (Each<Out, ALIGN>{out}.allows(LEN) && ... && parameters.allows(LEN))) {
        Share<GROUPS, LEN, true> share{start + threadIdx.x * LEN, len};
        return apply<Out, ALIGN, FUNCTION>(share, out, fetch_all(share, parameters)...);
    }
    // A small array waits for its last tile, which takes a round of loads for each turn here.
    constexpr u32 AT_ONCE = GROUPS * LEN < 8 ? GROUPS * LEN : 8;
#pragma unroll 1
    for (u32 done = 0; done < TILE; done += THREADS * AT_ONCE) {
        Share<AT_ONCE, 1, false> share{start + done + threadIdx.x, len};
        apply<Out, ALIGN, FUNCTION>(share, out, fetch_all(share, parameters)...);
    }
}

}  // namespace cutask_map
