// What nvcc's sources have with no include, beyond limits.h, stddef.h, stdlib.h and math.h.
typedef unsigned char u_char;
typedef unsigned short ushort, u_short;
typedef unsigned int uint, u_int;
typedef unsigned long ulong, u_long;
typedef long ssize_t;
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef __CUTASK_INT64 int64_t;
typedef float float_t;
typedef double double_t;
#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define RAND_MAX 2147483647
#define MAXFLOAT 3.40282347e+38F
#define FP_NAN 0
#define FP_INFINITE 1
#define FP_ZERO 2
#define FP_SUBNORMAL 3
#define FP_NORMAL 4

// The standard library takes integers, and floats of two widths, and computes in `double`. NVRTC has only exact
// overloads, which win where they fit.
namespace __cutask {
template <class _Type> using __promoted = decltype(true ? _Type() : 0.0);
template <class... _Types> struct __all_double {};
template <> struct __all_double<> { using __type = double; };
template <class... _Types> struct __all_double<double, _Types...> : __all_double<_Types...> {};
template <class _Type, bool = __is_class(_Type) || __is_union(_Type)> struct __number { using __type = void; };
template <class _Type> struct __number<_Type*, false> { using __type = void; };
// A specialisation of another template of the same name tries these with its own references.
template <class _Type> struct __number<_Type&, false> { using __type = void; };
template <class _Type> struct __number<_Type&&, false> { using __type = void; };
template <class _Type> struct __number<_Type, false> { using __type = __promoted<_Type>; };
template <class... _Types> using __double = typename __all_double<typename __number<_Types>::__type...>::__type;
}

#define __CUTASK_1(__f) \
    template <class _Xx> __device__ inline auto __f(_Xx __x) -> decltype(__f(__cutask::__double<_Xx>())) { \
        return __f(double(__x)); \
    }
#define __CUTASK_2(__f) \
    template <class _Xx, class _Yy> __device__ inline __cutask::__double<_Xx, _Yy> __f(_Xx __x, _Yy __y) { \
        return __f(double(__x), double(__y)); \
    }
#define __CUTASK_COMPARISON(__f, __test) \
    template <class _Xx, class _Yy, class = __cutask::__double<_Xx, _Yy>> \
    __device__ inline bool __f(_Xx __x, _Yy __y) { return __test; }
__CUTASK_1(acos) __CUTASK_1(acosh) __CUTASK_1(asin) __CUTASK_1(asinh) __CUTASK_1(atan) __CUTASK_1(atanh)
__CUTASK_1(cbrt) __CUTASK_1(ceil) __CUTASK_1(cos) __CUTASK_1(cosh) __CUTASK_1(erf) __CUTASK_1(erfc) __CUTASK_1(exp)
__CUTASK_1(exp2) __CUTASK_1(expm1) __CUTASK_1(fabs) __CUTASK_1(floor) __CUTASK_1(ilogb) __CUTASK_1(isfinite)
__CUTASK_1(isinf) __CUTASK_1(isnan) __CUTASK_1(lgamma) __CUTASK_1(llrint) __CUTASK_1(llround) __CUTASK_1(log)
__CUTASK_1(log10) __CUTASK_1(log1p) __CUTASK_1(log2) __CUTASK_1(logb) __CUTASK_1(lrint) __CUTASK_1(lround)
__CUTASK_1(nearbyint) __CUTASK_1(rint) __CUTASK_1(round) __CUTASK_1(signbit) __CUTASK_1(sin) __CUTASK_1(sinh)
__CUTASK_1(sqrt) __CUTASK_1(tan) __CUTASK_1(tanh) __CUTASK_1(tgamma) __CUTASK_1(trunc)
__CUTASK_2(atan2) __CUTASK_2(copysign) __CUTASK_2(fdim) __CUTASK_2(fmax) __CUTASK_2(fmin) __CUTASK_2(fmod)
__CUTASK_2(hypot) __CUTASK_2(nextafter) __CUTASK_2(pow) __CUTASK_2(remainder)
__CUTASK_COMPARISON(isgreater, __x > __y) __CUTASK_COMPARISON(isgreaterequal, __x >= __y)
__CUTASK_COMPARISON(isless, __x < __y) __CUTASK_COMPARISON(islessequal, __x <= __y)
__CUTASK_COMPARISON(islessgreater, __x < __y || __x > __y) __CUTASK_COMPARISON(isunordered, __x != __x || __y != __y)
#undef __CUTASK_1
#undef __CUTASK_2
#undef __CUTASK_COMPARISON

template <class _Xx, class _Yy, class _Zz>
__device__ inline __cutask::__double<_Xx, _Yy, _Zz> fma(_Xx __x, _Yy __y, _Zz __z) {
    return fma(double(__x), double(__y), double(__z));
}
template <class _Xx> __device__ inline __cutask::__double<_Xx> ldexp(_Xx __x, int __n) { return ldexp(double(__x), __n); }
template <class _Xx> __device__ inline __cutask::__double<_Xx> scalbn(_Xx __x, int __n) { return scalbn(double(__x), __n); }
template <class _Xx> __device__ inline __cutask::__double<_Xx> frexp(_Xx __x, int* __n) { return frexp(double(__x), __n); }
template <class _Xx, class = __cutask::__double<_Xx>> __device__ inline int fpclassify(_Xx __x) {
    const double __least = sizeof(_Xx) == 4 ? 1.1754943508222875e-38 : 2.2250738585072014e-308, __size = fabs(double(__x));
    return isnan(__size) ? FP_NAN : isinf(__size) ? FP_INFINITE : __size == 0 ? FP_ZERO : __size < __least ? FP_SUBNORMAL : FP_NORMAL;
}
template <class _Xx, class = __cutask::__double<_Xx>> __device__ inline bool isnormal(_Xx __x) {
    return fpclassify(__x) == FP_NORMAL;
}

namespace std {
using ::fpclassify; using ::isnormal; using ::isgreater; using ::isgreaterequal; using ::isless; using ::islessequal;
using ::islessgreater; using ::isunordered; using ::float_t; using ::double_t;
}
