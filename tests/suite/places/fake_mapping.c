/* Virtual memory for the fake driver. It only notes where the host's blocks were asked for. */

/* A bit for each NUMA node that gives memory. */
#ifndef USABLE_NODES
#define USABLE_NODES 1
#endif
#ifndef REFUSAL
#define REFUSAL INVALID_VALUE
#endif

static _Atomic int last_node = -1;

int fake_last_node(void) { return last_node; }

int cuMemGetAllocationGranularity(size_t *bytes) {
    *bytes = 2 << 20;
    return VIRTUAL_MEMORY ? 0 : 801;
}

int cuMemAddressReserve(void **start, size_t bytes) { return posix_memalign(start, 256, bytes); }

int cuMemCreate(unsigned long long *handle, size_t bytes, const int *properties) {
    int on_host = properties[2] == 3, node = properties[3];
    if (on_host && (node < 0 || !(USABLE_NODES >> node & 1))) return REFUSAL;
    if (on_host) last_node = node;
    return *handle = bytes, 0;
}
