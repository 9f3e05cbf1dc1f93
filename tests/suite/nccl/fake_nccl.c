/* An NCCL whose ranks share a process. It ends the process when it is misused.
 *
 * It follows fake_streams.c or real_streams.c, which give it `enqueue`, `current_context` and `LOCKED`. */

#ifndef NCCL_VERSION
#define NCCL_VERSION 22809
#endif

#define REQUIRE(condition) if (!(condition)) fprintf(stderr, "misuse: %s\n", #condition), abort()

enum { RANKS = 4, WORLDS = 64 };
enum { SUCCESS = 0, IN_PROGRESS = 7 };
enum { UINT8 = 1, INT32 = 2 };
enum { SUM, PRODUCT, MAX, MIN, MEAN };
enum Kind { ALL_REDUCE, REDUCE, REDUCE_SCATTER, BROADCAST, ALL_GATHER, SEND, RECEIVE };

/* Set by tests: what communicators report, whether `fake_hold` lets its stream go on, and whether ending one blocks. */
_Atomic int fake_state, fake_open, fake_stuck;
/* Read by tests. */
_Atomic int fake_joined, fake_live, fake_aborted, fake_destroyed, fake_launched, fake_element;

typedef struct { char bytes[128]; } Id;
typedef struct { size_t size; unsigned magic, version; int blocking; } Config;

typedef struct Call {
    struct Comm *comm;
    enum Kind kind;
    const void *input;
    void *output;
    size_t count;
    int element, argument;
    void *stream;
    int root, done;
} Call;

typedef struct {
    int joined;
    Call *collectives[RANKS], *messages[RANKS][RANKS];
} World;

typedef struct Comm {
    World *world;
    void *context;
    pthread_t thread;
    int rank, size, finalized, gone;
    /* The calls that are not on their stream yet, and the polls until they are. */
    Call *calls[2 * RANKS];
    int call_count, polls;
} Comm;

static World worlds[WORLDS];
static int world_count;
static _Thread_local int group_depth;

static void reduce(Call **calls, int size) {
    size_t count = calls[0]->count, scatters = calls[0]->kind == REDUCE_SCATTER;
    for (size_t at = 0; at < (scatters ? count * size : count); at++) {
        int total = ((const int *)calls[0]->input)[at], how = calls[0]->argument;
        for (int rank = 1; rank < size; rank++) {
            int x = ((const int *)calls[rank]->input)[at];
            if (how == SUM || how == MEAN) total += x;
            if (how == PRODUCT) total *= x;
            if ((how == MAX && x > total) || (how == MIN && x < total)) total = x;
        }
        for (int rank = 0; rank < size; rank++)
            if (scatters ? at / count == (size_t)rank : calls[0]->kind == ALL_REDUCE || rank == calls[0]->root)
                ((int *)calls[rank]->output)[at % count] = how == MEAN ? total / size : total;
    }
}

static void meet(Call *call) {
    Call **calls = call->comm->world->collectives;
    int size = call->comm->size;
    calls[call->comm->rank] = call;
    for (int rank = 0; rank < size; rank++)
        if (!calls[rank]) return;

    if (call->kind < BROADCAST && call->element == INT32) reduce(calls, size);
    for (int rank = 0; rank < size; rank++) {
        Call *to = calls[rank];
        REQUIRE(to->kind == call->kind && to->count == call->count && to->argument == call->argument);
        if (call->kind == BROADCAST && to->output != calls[call->argument]->input)
            memcpy(to->output, calls[call->argument]->input, call->count);
        for (int from = 0; call->kind == ALL_GATHER && from < size; from++)
            memcpy((char *)to->output + from * call->count, calls[from]->input, call->count);
        to->done = 1;
    }
    memset(calls, 0, size * sizeof *calls);
}

static void pass(Call *call) {
    int rank = call->comm->rank, peer = call->argument;
    if (call->kind == SEND) {
        call->comm->world->messages[rank][peer] = call;
        return;
    }
    Call **sent = &call->comm->world->messages[peer][rank];
    if (!*sent) return;
    REQUIRE((*sent)->count == call->count);
    memcpy(call->output, (*sent)->input, call->count);
    call->done = (*sent)->done = 1;
    *sent = NULL;
}

/* Runs a group of calls, which ends in a null. Like NCCL's kernels, it simply ends after an abort. */
static int kernel(void *argument) {
    int done = 1;
    for (Call **call = argument; *call && !(*call)->comm->gone; call++) {
        if (!(*call)->done) (*call)->kind < SEND ? meet(*call) : pass(*call);
        done &= (*call)->done;
    }
    return done;
}

static int add(Call call) {
    LOCKED;
    Comm *comm = call.comm;
    REQUIRE(!comm->gone && !comm->finalized && comm->context == current_context() && call.count);
    REQUIRE(call.kind < BROADCAST || call.element == UINT8);
    REQUIRE(comm->call_count < (group_depth ? 2 * RANKS : 1) && pthread_equal(comm->thread, pthread_self()));
    comm->calls[comm->call_count++] = memcpy(malloc(sizeof call), &call, sizeof call);
    comm->polls = 3;
    fake_element = call.element;
    return group_depth ? SUCCESS : IN_PROGRESS;
}

int ncclCommGetAsyncError(Comm *comm, int *state) {
    LOCKED;
    REQUIRE(!comm->gone);
    if (!fake_state && comm->polls && !--comm->polls && comm->call_count) {
        Call **calls = memcpy(calloc(2 * RANKS + 1, sizeof *calls), comm->calls, comm->call_count * sizeof *calls);
        comm->call_count = 0;
        enqueue(calls[0]->stream, kernel, calls);
        fake_launched++;
    }
    *state = fake_state ? fake_state : comm->polls || comm->world->joined < comm->size ? IN_PROGRESS : SUCCESS;
    return SUCCESS;
}

int ncclAllReduce(const void *in, void *out, size_t count, int element, int how, Comm *comm, void *stream) {
    return add((Call){comm, ALL_REDUCE, in, out, count, element, how, stream, 0, 0});
}

int ncclReduce(const void *in, void *out, size_t count, int element, int how, int root, Comm *comm, void *stream) {
    return add((Call){comm, REDUCE, in, out, count, element, how, stream, root, 0});
}

int ncclReduceScatter(const void *in, void *out, size_t count, int element, int how, Comm *comm, void *stream) {
    return add((Call){comm, REDUCE_SCATTER, in, out, count, element, how, stream, 0, 0});
}

int ncclBroadcast(const void *in, void *out, size_t count, int element, int root, Comm *comm, void *stream) {
    return add((Call){comm, BROADCAST, in, out, count, element, root, stream, 0, 0});
}

int ncclAllGather(const void *in, void *out, size_t count, int element, Comm *comm, void *stream) {
    return add((Call){comm, ALL_GATHER, in, out, count, element, 0, stream, 0, 0});
}

int ncclSend(const void *in, size_t count, int element, int peer, Comm *comm, void *stream) {
    return add((Call){comm, SEND, in, NULL, count, element, peer, stream, 0, 0});
}

int ncclRecv(void *out, size_t count, int element, int peer, Comm *comm, void *stream) {
    return add((Call){comm, RECEIVE, NULL, out, count, element, peer, stream, 0, 0});
}

int ncclGroupStart(void) {
    REQUIRE(group_depth++ == 0);
    return SUCCESS;
}

int ncclGroupEnd(void) {
    REQUIRE(--group_depth == 0);
    return IN_PROGRESS;
}

int ncclGetUniqueId(Id *id) {
    LOCKED;
    REQUIRE(++world_count < WORLDS);
    memset(id, world_count, sizeof *id);
    return SUCCESS;
}

int ncclCommInitRankConfig(Comm **comm, int size, Id id, int rank, Config *config) {
    LOCKED;
    REQUIRE(config->size >= sizeof *config && config->magic == 0xcafebeef && config->version >= 21400);
    REQUIRE(!config->blocking && size <= RANKS && id.bytes[0] == id.bytes[127] && current_context());
    *comm = malloc(sizeof **comm);
    **comm = (Comm){.world = &worlds[(int)id.bytes[0]], .context = current_context(), .rank = rank, .size = size};
    (*comm)->thread = pthread_self();
    (*comm)->world->joined++;
    fake_joined++;
    fake_live++;
    return IN_PROGRESS;
}

int ncclCommFinalize(Comm *comm) {
    LOCKED;
    REQUIRE(!comm->gone && !comm->polls && !comm->finalized++);
    comm->polls = 3;
    return IN_PROGRESS;
}

/* The memory stays, so that a later use is caught. */
static int end(Comm *comm, _Atomic int *count) {
    while (fake_stuck) usleep(100);
    LOCKED;
    REQUIRE(!comm->gone++);
    comm->world->collectives[comm->rank] = NULL;
    memset(comm->world->messages[comm->rank], 0, sizeof *comm->world->messages);
    ++*count;
    fake_live--;
    return SUCCESS;
}

int ncclCommDestroy(Comm *comm) {
    REQUIRE(comm->finalized && !comm->polls);
    return end(comm, &fake_destroyed);
}

int ncclCommAbort(Comm *comm) { return end(comm, &fake_aborted); }

int ncclGetVersion(int *version) {
    *version = NCCL_VERSION;
    return SUCCESS;
}

const char *ncclGetErrorString(int status) { return status == 6 ? "a remote error" : "another error"; }

const char *ncclGetLastError(Comm *comm) { return comm ? "" : "the fake's warning\n"; }

static int is_open(void *unused) { return !unused && fake_open; }

/* Stands for a long kernel. */
void fake_hold(void *stream) { enqueue(stream, is_open, NULL); }
