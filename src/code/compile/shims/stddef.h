// `size_t`, `ptrdiff_t` and `NULL` are built in.
#ifndef __CUTASK_STDDEF_H
#define __CUTASK_STDDEF_H
#ifndef offsetof
#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
#endif
namespace std {
using ::size_t;
using ::ptrdiff_t;
typedef decltype(nullptr) nullptr_t;
}
#endif
