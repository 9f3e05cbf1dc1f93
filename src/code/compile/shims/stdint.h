// Fixed-width integers. The types are those that CCCL declares, so that both can be included.
#ifndef __CUTASK_STDINT_H
#define __CUTASK_STDINT_H
#include <limits.h>
#include <stddef.h>

#ifndef __CUTASK_INT64
#define __CUTASK_INT64 long long
#endif
#define __CUTASK_INTEGERS(name, type) \
    typedef signed type int##name##_t; \
    typedef unsigned type uint##name##_t; \
    namespace std { using ::int##name##_t; using ::uint##name##_t; }
__CUTASK_INTEGERS(8, char)
__CUTASK_INTEGERS(16, short)
__CUTASK_INTEGERS(32, int)
__CUTASK_INTEGERS(64, __CUTASK_INT64)
__CUTASK_INTEGERS(_least8, char)
__CUTASK_INTEGERS(_least16, short)
__CUTASK_INTEGERS(_least32, int)
__CUTASK_INTEGERS(_least64, __CUTASK_INT64)
__CUTASK_INTEGERS(_fast8, char)
__CUTASK_INTEGERS(_fast16, short)
__CUTASK_INTEGERS(_fast32, int)
__CUTASK_INTEGERS(_fast64, __CUTASK_INT64)
__CUTASK_INTEGERS(ptr, __CUTASK_INT64)
__CUTASK_INTEGERS(max, __CUTASK_INT64)
#undef __CUTASK_INTEGERS

#ifdef __CUTASK_LONG
#define __CUTASK_64(x) x##L
#else
#define __CUTASK_64(x) x##LL
#endif

#ifndef INT32_MAX
#define INT8_MIN SCHAR_MIN
#define INT8_MAX SCHAR_MAX
#define UINT8_MAX UCHAR_MAX
#define INT16_MIN SHRT_MIN
#define INT16_MAX SHRT_MAX
#define UINT16_MAX USHRT_MAX
#define INT32_MIN INT_MIN
#define INT32_MAX INT_MAX
#define UINT32_MAX UINT_MAX
#define INT64_MIN (-INT64_MAX - 1)
#define INT64_MAX __CUTASK_64(9223372036854775807)
#define UINT64_MAX __CUTASK_64(18446744073709551615U)
#define INTPTR_MIN INT64_MIN
#define INTPTR_MAX INT64_MAX
#define UINTPTR_MAX UINT64_MAX
#define INTMAX_MIN INT64_MIN
#define INTMAX_MAX INT64_MAX
#define UINTMAX_MAX UINT64_MAX
#endif
#ifndef SIZE_MAX
#define SIZE_MAX ULONG_MAX
#endif
#ifndef PTRDIFF_MAX
#define PTRDIFF_MIN LONG_MIN
#define PTRDIFF_MAX LONG_MAX
#endif
#ifndef INT32_C
#define INT8_C(x) x
#define UINT8_C(x) x
#define INT16_C(x) x
#define UINT16_C(x) x
#define INT32_C(x) x
#define UINT32_C(x) x##U
#define INT64_C(x) __CUTASK_64(x)
#define UINT64_C(x) __CUTASK_64(x##U)
#endif
#endif
