/* Steps as host functions on the streams of the real driver. They cannot touch device memory. */

typedef struct { Step step; void *argument; } Work;

static void *driver(const char *name) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name); }

static int try_step(Work *work) {
    LOCKED;
    return work->step(work->argument);
}

static void run(void *work) {
    while (!try_step(work)) usleep(200);
}

static void enqueue(void *stream, Step step, void *argument) {
    int (*launch)(void *, void (*)(void *), void *) = driver("cuLaunchHostFunc");
    if (launch(stream, run, memcpy(malloc(sizeof(Work)), &(Work){step, argument}, sizeof(Work)))) abort();
}

static void *current_context(void) {
    int (*get)(void **) = driver("cuCtxGetCurrent");
    void *context;
    return get(&context) ? NULL : context;
}
