// The parts of stdio.h, stdlib.h and string.h that a device has.
#ifndef __CUTASK_STDLIB_H
#define __CUTASK_STDLIB_H
#include <stddef.h>
namespace std {
using ::printf; using ::malloc; using ::free; using ::abs; using ::labs; using ::llabs;
using ::memcpy; using ::memset;
}
#endif
