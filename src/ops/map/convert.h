// Conversions to integers, as Rust's `as` makes them. C++ leaves a float that is out of range undefined.

namespace cutask_map {

// NVRTC would give a `constexpr` variable device memory.
template <typename T> struct Is { enum : bool { FLOAT = false, NARROW_FLOAT = false }; };
template <> struct Is<f32> { enum : bool { FLOAT = true, NARROW_FLOAT = false }; };
template <> struct Is<f64> : Is<f32> {};
template <> struct Is<f16> { enum : bool { FLOAT = false, NARROW_FLOAT = true }; };
template <> struct Is<bf16> : Is<f16> {};

template <typename To, typename Float>
__device__ constexpr To saturate(Float x) {
    constexpr bool SIGNED = To(-1) < To(1);
    // Half of the first number that is too large. Every float holds it exactly, unlike the largest `To`.
    constexpr To HALF = To(1) << (8 * sizeof(To) - SIGNED - 1);
    constexpr To MOST = HALF - 1 + HALF, LEAST = To(~MOST);
    if (x * Float(0.5) >= Float(HALF)) return MOST;
    return x > Float(LEAST) ? To(x) : x == x ? LEAST : To(0);
}

// What `u8(x)` and the like mean in the expression.
template <typename To, typename From = int>
__device__ constexpr To cast(From x = 0) {
    if constexpr (Is<From>::NARROW_FLOAT) return saturate<To>(float(x));
    else if constexpr (Is<From>::FLOAT) return saturate<To>(x);
    else return To(x);
}

// What the expression returns in place of an integer. It takes whatever the integer would.
template <typename To>
struct Converted {
    To value = 0;

    Converted() = default;
    template <typename From>
    __device__ Converted(From x) {
        if constexpr (Is<From>::NARROW_FLOAT || Is<From>::FLOAT) value = cast<To>(x);
        else value = x;
    }
    __device__ operator To() const { return value; }
};

}  // namespace cutask_map
