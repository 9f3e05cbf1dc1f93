// Decides a conditional node. It runs before the node, and again at the end of a loop's body.

typedef unsigned long long u64;

// The driver supplies this.
extern "C" __device__ void cudaGraphSetConditional(u64 handle, unsigned value);

// `Test` in backend/graph.rs.
struct Test {
    u64 bound;
    unsigned char kind, bytes;
    bool if_below, if_above;
    unsigned stride;
};

template <typename T>
__device__ bool compare(Test test, T value, T bound) {
    return (test.if_below && value < bound) || (test.if_above && value > bound);
}

__device__ bool holds(Test test, const void* value) {
    u64 bits = test.bytes == 1   ? *static_cast<const unsigned char*>(value)
               : test.bytes == 2 ? *static_cast<const unsigned short*>(value)
               : test.bytes == 4 ? *static_cast<const unsigned*>(value)
                                 : *static_cast<const u64*>(value);
    int unused = 64 - 8 * test.bytes;
    if (test.kind == 0) return compare<long long>(test, static_cast<long long>(bits << unused) >> unused, test.bound);
    if (test.kind == 1) return compare<u64>(test, bits, test.bound);
    double number = test.bytes == 4 ? __uint_as_float(unsigned(bits)) : __longlong_as_double(bits);
    return compare<double>(test, number, __longlong_as_double(test.bound));
}

// A branch has no status. A loop's is its turns so far, and whether the cap has ended it. Once it has `begun`, `ran`
// more turns have run since the last decision. The node's body is `next` turns.
extern "C" __global__ void decide(u64 handle, u64 opposite, u64 has_opposite, u64* status, const void* value,
                                  u64 cap, u64 begun, u64 ran, u64 next, Test test) {
    u64 turns = begun ? status[0] + ran : 0;
    bool go = !value || (test.stride > 1 && turns % test.stride != 0 && turns != cap) || holds(test, value);
    if (status) {
        status[0] = turns;
        status[1] = go && turns >= cap;
        go = go && cap - turns >= next;
    }
    cudaGraphSetConditional(handle, go);
    if (has_opposite) cudaGraphSetConditional(opposite, !go);
}
