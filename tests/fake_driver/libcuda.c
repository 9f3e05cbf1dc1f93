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
#ifndef TAKEN
#define TAKEN 0
#endif
#ifndef COUNT
#define COUNT 2
#endif
#ifndef COMPUTE_MODES
#define COMPUTE_MODES 0, 0
#endif
#ifndef FIRST_MAJOR
#define FIRST_MAJOR 9
#endif
#ifndef VIRTUAL_MEMORY
#define VIRTUAL_MEMORY 1
#endif
#ifndef NEAREST_NODES
#define NEAREST_NODES -1, -1
#endif

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, DEVICE_UNAVAILABLE = 46, NO_DEVICE = 100, UNKNOWN = 999 };

static const int compute_modes[] = {COMPUTE_MODES};
static const int nearest_nodes[] = {NEAREST_NODES};
/* A bit for each GPU that another process has to itself. */
_Atomic int fake_taken = TAKEN;
static int initialised, retained;
static _Atomic int resets;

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
    case 75: *value = device ? 7 : FIRST_MAJOR; return 0; /* major capability */
    case 76: *value = device ? 5 : 0; return 0;          /* minor capability */
    case 91:                                             /* host pointers to registered memory */
    case 99:                                             /* registering */
    case 95: *value = 1; return 0;                       /* cooperative launch */
    case 97: *value = device ? 65536 : 232448; return 0; /* opt-in shared memory */
    case 102: *value = VIRTUAL_MEMORY; return 0;
    case 115:                                            /* memory pools */
    case 120: *value = !device; return 0;                /* cluster launch */
    case 134: *value = nearest_nodes[device]; return 0;
#ifdef MAPS_HOST
    case 141: *value = MAPS_HOST; return 0;
#endif
    default: return INVALID_VALUE;
    }
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    if (fake_taken >> device & 1) return DEVICE_UNAVAILABLE;
    *context = (void *)&compute_modes[device];
    retained++;
    return 0;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    (void)device;
    retained--;
    return 0;
}

int cuCtxGetId(void *context, unsigned long long *id) {
    *id = (size_t)context + resets;
    return 0;
}
