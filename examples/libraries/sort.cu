// CUB is C++ templates with host code, so it is compiled into a library that has a C function.

#include <cub/device/device_radix_sort.cuh>

// With no scratch memory it only says how much it needs.
extern "C" int sort_keys(void* scratch, size_t* bytes, const float* from, float* to, int len, cudaStream_t stream) {
    return cub::DeviceRadixSort::SortKeys(scratch, *bytes, from, to, len, 0, 32, stream);
}
