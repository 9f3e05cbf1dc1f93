/* Streams, events and memory for the probe's fake driver. Streams move whenever one is used. */

typedef struct Work { Step step; void *argument; struct Work *next; } Work;
typedef struct Stream { Work *first, **last; struct Stream *next; int resets; } Stream;
/* It points to the flag of its latest record. */
typedef struct { int *flag, resets; } Event;
/* Without a source, it writes zeros. */
typedef struct { void *to; const void *from; size_t bytes; } Copy;

/* The communicators of the fake NCCL. */
_Atomic int fake_live;
/* Set by tests: what waiting for the device returns, and whether asking about it blocks. */
_Atomic int fake_fault, fake_driver_locked;

static Stream *streams;
static _Thread_local void *context;

/* The driver's own pinned memory, which ends with its context. */
static struct { void *start; size_t bytes; } pinned[256];
static int pinned_count;

#define FRESH(handle) if ((handle)->resets != resets) fputs("a handle outlives its context\n", stderr), abort()

void fake_reset(void) {
    LOCKED;
    resets++;
    for (; pinned_count; pinned_count--) mprotect(pinned[pinned_count - 1].start, pinned[pinned_count - 1].bytes, 0);
}

static void pump(void) {
    for (Stream *stream = streams; stream; stream = stream->next) {
        while (stream->first && stream->first->step(stream->first->argument)) stream->first = stream->first->next;
        if (!stream->first) stream->last = &stream->first;
    }
}

static void enqueue(void *handle, Step step, void *argument) {
    LOCKED;
    Stream *stream = handle;
    FRESH(stream);
    *stream->last = memcpy(malloc(sizeof(Work)), &(Work){step, argument, NULL}, sizeof(Work));
    stream->last = &(*stream->last)->next;
    pump();
}

static void *current_context(void) { return context; }

int fake_contexts(void) { return __atomic_load_n(&retained, __ATOMIC_SEQ_CST); }

int cuCtxGetCurrent(void **current) { return *current = context, 0; }
int cuCtxSetCurrent(void *current) { return context = current, 0; }

int cuStreamCreateWithPriority(Stream **stream) {
    LOCKED;
    *stream = malloc(sizeof **stream);
    **stream = (Stream){NULL, &(*stream)->first, streams, resets};
    streams = *stream;
    return 0;
}

int cuStreamDestroy_v2(Stream *stream) {
    FRESH(stream);
    if (fake_live) fputs("a communicator outlives its runtime's streams\n", stderr), abort();
    return 0;
}

static int is_idle(Stream *stream) {
    LOCKED;
    FRESH(stream);
    pump();
    return !stream->first;
}

int cuStreamSynchronize(Stream *stream) {
    while (!is_idle(stream) && !fake_fault) usleep(100);
    return fake_fault;
}

static int set(void *flag) { return *(int *)flag = 1; }
static int is_set(void *flag) { return !flag || *(int *)flag; }

int cuEventCreate(Event **event) {
    *event = malloc(sizeof **event);
    return **event = (Event){NULL, resets}, 0;
}

int cuEventDestroy_v2(Event *event) {
    FRESH(event);
    return 0;
}

int cuEventRecord(Event *event, Stream *stream) {
    LOCKED;
    FRESH(event);
    return enqueue(stream, set, event->flag = calloc(1, sizeof(int))), 0;
}

int cuStreamWaitEvent(Stream *stream, Event *event) {
    LOCKED;
    FRESH(event);
    return enqueue(stream, is_set, event->flag), 0;
}

int cuEventQuery(Event *event) {
    while (fake_driver_locked) usleep(100);
    LOCKED;
    FRESH(event);
    pump();
    return fake_fault ? fake_fault : is_set(event->flag) ? 0 : 600;
}

/* Kernels can be launched with up to 1,024 threads, and do nothing. */
int cuFuncGetAttribute(int *value, int attribute) { return *value = attribute ? 0 : 1024, 0; }

typedef struct Block { char *start; size_t bytes; void *context; struct Block *next; } Block;
static Block *blocks;

int cuMemAlloc_v2(void **memory, size_t bytes) {
    LOCKED;
    if (posix_memalign(memory, 256, bytes)) abort();
    blocks = memcpy(malloc(sizeof(Block)), &(Block){*memory, bytes, context, blocks}, sizeof(Block));
    return 0;
}

int cuMemAllocFromPoolAsync(void **memory, size_t bytes) { return cuMemAlloc_v2(memory, bytes); }

/* The context of device memory, and null for the host's. */
static void *owner(const char *address) {
    LOCKED;
    Block *block = blocks;
    while (block && (address < block->start || address >= block->start + block->bytes)) block = block->next;
    return block ? block->context : NULL;
}

int cuMemHostAlloc(void **memory, size_t bytes) {
    LOCKED;
    *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pinned[pinned_count].start = *memory;
    pinned[pinned_count++].bytes = bytes;
    return 0;
}

static int copy(void *argument) {
    Copy *it = argument;
    it->from ? memcpy(it->to, it->from, it->bytes) : memset(it->to, 0, it->bytes);
    return 1;
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, Stream *stream) {
    return enqueue(stream, copy, memcpy(malloc(sizeof(Copy)), &(Copy){to, from, bytes}, sizeof(Copy))), 0;
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, Stream *stream) {
    return cuMemcpyHtoDAsync_v2(to, from, bytes, stream);
}

int cuMemsetD8Async(void *to, unsigned char value, size_t bytes, Stream *stream) {
    return value ? INVALID_VALUE : cuMemcpyHtoDAsync_v2(to, NULL, bytes, stream);
}

/* Tiles. The two GPUs have no peer access, so a copy between them has to name both contexts. */

typedef struct { size_t x, y; int type; void *host; char *device; void *array; size_t pitch; } Side;
typedef struct { Side from, to; size_t width, height; } Copy2d;
typedef struct { size_t x, y, z, level; int type; void *host; char *device; void *array, *context; size_t pitch, height; } PeerSide;
typedef struct { PeerSide from, to; size_t width, height, depth; } CopyPeer;

#define COPY_ROWS(it, stream) \
    for (size_t row = 0; row < it->height; row++) \
    cuMemcpyHtoDAsync_v2(it->to.device + row * it->to.pitch, it->from.device + row * it->from.pitch, it->width, stream)

int cuMemcpy2DAsync_v2(const Copy2d *it, Stream *stream) {
    void *from = owner(it->from.device), *to = owner(it->to.device);
    if (from && to && from != to) return INVALID_VALUE;
    COPY_ROWS(it, stream);
    return 0;
}

static _Atomic int peer_rows;

int fake_peer_rows(void) { return peer_rows; }

static int is_sound(const PeerSide *side) { return side->type == 2 && side->context == owner(side->device); }

int cuMemcpy3DPeerAsync(const CopyPeer *it, Stream *stream) {
    if (!is_sound(&it->from) || !is_sound(&it->to) || it->depth != 1) return INVALID_VALUE;
    peer_rows += it->height;
    COPY_ROWS(it, stream);
    return 0;
}
