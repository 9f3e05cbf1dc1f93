// Complex numbers, whose operators round as those of Rust's num-complex do.

template <typename T>
struct Complex;

namespace cutask_map {

// Rust never fuses a product with a sum. Fused, `z / z` would have an imaginary part.
__device__ inline float product(float a, float b) { return __fmul_rn(a, b); }
__device__ inline double product(double a, double b) { return __dmul_rn(a, b); }
template <typename T>
__device__ auto product(T a, T b) { return a * b; }

template <typename T>
__device__ Complex<T> quotient(Complex<T> a, Complex<T> b);

}  // namespace cutask_map

template <typename T>
struct Complex {
    T re, im;

    Complex() = default;
    __device__ Complex(T re, T im = 0) : re(re), im(im) {}

    friend __device__ Complex conj(Complex z) { return {z.re, -z.im}; }
    friend __device__ Complex operator-(Complex z) { return {-z.re, -z.im}; }
    friend __device__ Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
    friend __device__ Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
    friend __device__ Complex operator*(Complex z, T a) { return {z.re * a, z.im * a}; }
    friend __device__ Complex operator*(T a, Complex z) { return z * a; }
    friend __device__ Complex operator/(Complex z, T a) { return {z.re / a, z.im / a}; }
    friend __device__ Complex operator*(Complex a, Complex b) {
        using cutask_map::product;
        return {product(a.re, b.re) - product(a.im, b.im), product(a.re, b.im) + product(a.im, b.re)};
    }
    friend __device__ Complex operator/(Complex a, Complex b) { return cutask_map::quotient(a, b); }
};

namespace cutask_map {

template <typename T>
__device__ auto squared(Complex<T> z) { return product(z.re, z.re) + product(z.im, z.im); }

// Divides `z` by a power of two that brings its larger part near one, and returns that power.
__device__ inline int normalise(Complex<double>& z) {
    int power = 0;
    double larger = fmax(fabs(z.re), fabs(z.im));
    if (isfinite(larger)) frexp(larger, &power);
    z = {ldexp(z.re, -power), ldexp(z.im, -power)};
    return power;
}

// Few elements come here, so it stays out of the unrolled loops.
template <typename T>
__device__ __noinline__ Complex<T> scaled_quotient(Complex<T> a, Complex<T> b) {
    Complex<double> above(a.re, a.im), below(b.re, b.im);
    int power = normalise(above) - normalise(below);
    Complex<double> z = above * conj(below) / squared(below);
    return {T(ldexp(z.re, power)), T(ldexp(z.im, power))};
}

// Whether a size has neither overflowed nor lost digits.
__device__ inline bool is_normal(float size) { return size >= 0x1p-126f && size <= 0x1.fffffep127f; }
__device__ inline bool is_normal(double size) { return size >= 0x1p-1022 && size <= 0x1.fffffffffffffp1023; }

template <typename T>
__device__ Complex<T> quotient(Complex<T> a, Complex<T> b) {
    Complex<T> above = a * conj(b);
    auto below = squared(b);
    if constexpr (Is<T>::FLOAT) {
        bool is_zero = a.re == 0 && a.im == 0;
        if (!is_normal(below) || !(is_zero || is_normal(fabs(above.re) + fabs(above.im))))
            return scaled_quotient(a, b);
    }
    return above / below;
}

}  // namespace cutask_map
