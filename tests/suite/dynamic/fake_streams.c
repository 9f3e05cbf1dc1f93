/* Added to the fake driver: what becomes of streams, captures, and what kind of memory an address is. */

#undef cuStreamDestroy_v2

static Stream *destroyed[1 << 16];
static int destroyed_count;

int cuStreamDestroy_v2(Stream *stream) {
    LOCKED;
    destroyed[destroyed_count++] = stream;
    return 0;
}

int fake_is_destroyed(Stream *stream) {
    LOCKED;
    for (int i = 0; i < destroyed_count; i++)
        if (destroyed[i] == stream) return 1;
    return 0;
}

static Stream *_Atomic capturing;
static _Atomic int invalidated;

int cuStreamBeginCapture_v2(Stream *stream) { return capturing = stream, 0; }
int cuStreamIsCapturing(Stream *stream, unsigned *status) { return *status = stream == capturing, 0; }

int cuStreamEndCapture(Stream *stream, void **graph) {
    capturing = NULL;
    return *graph = stream, invalidated ? 901 : 0;
}

static int priorities[1 << 16];
static Stream *made[1 << 16];
static int made_count;

#undef cuStreamCreateWithPriority

int cuStreamCreateWithPriority(Stream **stream, unsigned flags, int priority) {
    LOCKED;
    plain_create(stream);
    made[made_count] = *stream, priorities[made_count++] = priority;
    return 0;
}

int fake_live_streams(void) {
    LOCKED;
    return made_count - destroyed_count;
}

int cuCtxGetStreamPriorityRange(int *least, int *greatest) { return *least = 0, *greatest = -5, 0; }

int cuStreamGetPriority(Stream *stream, int *priority) {
    LOCKED;
    if (stream == capturing) return invalidated = 1, 900;
    for (int i = 0; i < made_count; i++)
        if (made[i] == stream) *priority = priorities[i];
    return 0;
}

/* The lowest digits of an address say what it is: 1 is the second GPU's, 2 pinned and 3 managed. */
int cuPointerGetAttribute(unsigned *value, int attribute, size_t address) {
    size_t kind = address % 16;
    if (kind < 1 || kind > 3) return INVALID_VALUE;
    *value = attribute == 2 ? (kind == 2 ? 1 : 2) : attribute == 8 ? kind == 3 : 1;
    return 0;
}

int cuCtxGetDevice(int *device) { return context ? *device = (const int *)context - compute_modes, 0 : 201; }

void fake_make_current(int device) { context = (void *)&compute_modes[device]; }

/* A stream of the caller's. */

static _Atomic int stream_is_open;

static int is_open(void *unused) { return stream_is_open; }

Stream *fake_stream(void) {
    Stream *stream;
    return plain_create(&stream), stream;
}

void fake_block(Stream *stream) { stream_is_open = 0, enqueue(stream, is_open, NULL); }
void fake_unblock(void) { stream_is_open = 1; }
int fake_is_idle(Stream *stream) { return is_idle(stream); }
