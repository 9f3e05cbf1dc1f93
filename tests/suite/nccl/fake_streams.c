/* Streams, events and memory for the probe's fake driver. Streams move whenever one is used. */

typedef struct Work { Step step; void *argument; struct Work *next; } Work;
typedef struct Stream { Work *first, **last; struct Stream *next; } Stream;
/* Without a source, it writes zeros. */
typedef struct { void *to; const void *from; size_t bytes; } Copy;

extern _Atomic int fake_live;
/* Set by tests: what waiting for the device returns, and whether asking about it blocks. */
_Atomic int fake_fault, fake_driver_locked;

static Stream *streams;
static _Thread_local void *context;

static void pump(void) {
    for (Stream *stream = streams; stream; stream = stream->next) {
        while (stream->first && stream->first->step(stream->first->argument)) stream->first = stream->first->next;
        if (!stream->first) stream->last = &stream->first;
    }
}

static void enqueue(void *handle, Step step, void *argument) {
    LOCKED;
    Stream *stream = handle;
    *stream->last = memcpy(malloc(sizeof(Work)), &(Work){step, argument, NULL}, sizeof(Work));
    stream->last = &(*stream->last)->next;
    pump();
}

static void *current_context(void) { return context; }

/* A runtime may keep a device that has failed. */
int fake_contexts(void) { return fake_fault ? retained = 0 : __atomic_load_n(&retained, __ATOMIC_SEQ_CST); }

int cuCtxGetCurrent(void **current) { return *current = context, 0; }
int cuCtxSetCurrent(void *current) { return context = current, 0; }

int cuStreamCreateWithPriority(Stream **stream) {
    LOCKED;
    *stream = malloc(sizeof **stream);
    **stream = (Stream){NULL, &(*stream)->first, streams};
    streams = *stream;
    return 0;
}

int cuStreamDestroy_v2(void) {
    if (fake_live) fputs("a communicator outlives its runtime's streams\n", stderr), abort();
    return 0;
}

static int is_idle(Stream *stream) {
    LOCKED;
    pump();
    return !stream->first;
}

int cuStreamSynchronize(Stream *stream) {
    while (!is_idle(stream) && !fake_fault) usleep(100);
    return fake_fault;
}

/* An event points to the flag of its latest record. */
static int set(void *flag) { return *(int *)flag = 1; }
static int is_set(void *flag) { return !flag || *(int *)flag; }

int cuEventCreate(int ***event) { return *event = calloc(1, sizeof **event), 0; }

int cuEventRecord(int **event, Stream *stream) {
    LOCKED;
    return enqueue(stream, set, *event = calloc(1, sizeof **event)), 0;
}

int cuStreamWaitEvent(Stream *stream, int **event) {
    LOCKED;
    return enqueue(stream, is_set, *event), 0;
}

int cuEventQuery(int **event) {
    while (fake_driver_locked) usleep(100);
    LOCKED;
    pump();
    return fake_fault ? fake_fault : is_set(*event) ? 0 : 600;
}

int cuMemAlloc_v2(void **memory, size_t bytes) { return posix_memalign(memory, 256, bytes); }
int cuMemAllocFromPoolAsync(void **memory, size_t bytes) { return posix_memalign(memory, 256, bytes); }
int cuMemHostAlloc(void **memory, size_t bytes) { return posix_memalign(memory, 256, bytes); }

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
