/* As much of a CUDA driver as a probe calls. Each test sets what it needs with -D. */

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef VERSION
#define VERSION 12040
#endif
#ifndef VERSION_RESULT
#define VERSION_RESULT 0
#endif
#ifndef INIT_RESULT
#define INIT_RESULT 0
#endif
#ifndef RETAIN_RESULT
#define RETAIN_RESULT 0
#endif
#ifndef COUNT
#define COUNT 2
#endif
#ifndef COMPUTE_MODES
#define COMPUTE_MODES 0, 0
#endif

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, NO_DEVICE = 100, UNKNOWN = 999 };

static const int compute_modes[] = {COMPUTE_MODES};
static int initialised, retained;

__attribute__((destructor)) static void check_contexts_were_released(void) {
    if (retained) abort();
}

int cuDriverGetVersion(int *version) {
    if (!VERSION_RESULT) *version = VERSION;
    return VERSION_RESULT;
}

int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (flags || initialised++) abort();
    return visible && !*visible ? NO_DEVICE : INIT_RESULT;
}

int cuGetErrorName(int code, const char **name) {
    *name = code == UNKNOWN ? "CUDA_ERROR_UNKNOWN" : NULL;
    return *name ? 0 : INVALID_VALUE;
}

int cuGetErrorString(int code, const char **text) {
    *text = code == UNKNOWN ? "unknown error" : NULL;
    return *text ? 0 : INVALID_VALUE;
}

int cuDeviceGetCount(int *count) {
    *count = COUNT;
    return initialised ? 0 : NOT_INITIALIZED;
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return ordinal < COUNT ? 0 : INVALID_VALUE;
}

int cuDeviceGetName(char *name, int capacity, int device) {
    snprintf(name, capacity, "Fake %s", device ? "Turing" : "Hopper");
    return 0;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device) {
    *bytes = (size_t)(device ? 16 : 80) << 30;
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case 16: *value = device ? 40 : 132; return 0;       /* multiprocessors */
    case 20: *value = compute_modes[device]; return 0;
    case 75: *value = device ? 7 : 9; return 0;          /* major capability */
    case 76: *value = device ? 5 : 0; return 0;          /* minor capability */
    case 95: *value = 1; return 0;                       /* cooperative launch */
    case 97: *value = device ? 65536 : 232448; return 0; /* opt-in shared memory */
    case 115:                                            /* memory pools */
    case 120: *value = !device; return 0;                /* cluster launch */
    default: return INVALID_VALUE;
    }
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = (void *)&compute_modes[device];
    retained += !RETAIN_RESULT;
    return RETAIN_RESULT;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    (void)device;
    retained--;
    return 0;
}

int cuCtxGetId(void *context, unsigned long long *id) {
    *id = (size_t)context;
    return 0;
}
