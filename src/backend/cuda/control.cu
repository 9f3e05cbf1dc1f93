// Decides a conditional node. It runs before the node, and again at the end of a loop's body.

typedef unsigned long long u64;

// The driver supplies this.
extern "C" __device__ void cudaGraphSetConditional(u64 handle, unsigned value);

// `Test` in backend/graph.rs.
struct Test {
    u64 bound;
    unsigned char kind, bytes;
    bool if_below, if_above;
    unsigned padding;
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

// A branch has no status. A loop's is its turns so far, and whether the cap has ended it.
extern "C" __global__ void decide(u64 handle, u64 opposite, u64 has_opposite, u64* status, const void* value,
                                  u64 cap, u64 again, Test test) {
    bool go = !value || holds(test, value);
    if (status) {
        u64 turns = again ? status[0] + 1 : 0;
        status[0] = turns;
        status[1] = go && turns >= cap;
        go = go && turns < cap;
    }
    cudaGraphSetConditional(handle, go);
    if (has_opposite) cudaGraphSetConditional(opposite, !go);
}
