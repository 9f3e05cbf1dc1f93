// A comparison of one number with a bound.

typedef unsigned long long u64;

// `Test` in backend/graph.rs.
struct Test {
    u64 bound;
    unsigned char kind, bytes;
    unsigned short orders;
    unsigned stride;
};

template <typename T>
__device__ bool compare(Test test, T value, T bound) {
    return test.orders & ((value < bound) | (value == bound) << 1 | (value > bound) << 2);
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
