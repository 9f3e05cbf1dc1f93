// The element types, under their Rust names.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;
typedef size_t usize;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef __int128 i128;
typedef long long isize;
typedef float f32;
typedef double f64;

// These two only store a `float`, so that no header of the toolkit is needed.
struct f16 {
    u16 bits;

    f16() = default;
    __device__ f16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
    __device__ operator float() const {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
};

struct bf16 {
    u16 bits;

    bf16() = default;
    // To the nearest, with ties to even.
    __device__ bf16(float value) {
        u32 wide = __float_as_uint(value);
        bits = (wide << 1) > 0xff000000 ? 0x7fff : u16((wide + 0x7fff + (wide >> 16 & 1)) >> 16);
    }
    __device__ operator float() const { return __uint_as_float(u32(bits) << 16); }
};

template <typename T, usize LEN>
struct Array {
    T elements[LEN];

    __device__ T& operator[](usize at) { return elements[at]; }
    __device__ const T& operator[](usize at) const { return elements[at]; }
};
