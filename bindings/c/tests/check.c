#include "check.h"

#include <unistd.h>

const char *const ADD = "add(amount: i32, x: &mut [i32])";
const char *const ADD_SOURCE = "__global__ void add(int amount, int* x, size_t n) {"
                               "    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;"
                               "    if (i < n) x[i] += amount;"
                               "}";

cutask_runtime *runtime;
cutask_flow *flow;
cutask_kernel *add;
bool on_gpu;

static void *kept[1000];
static int kept_count, passed, stalled, resumed;

void expect(bool holds, const char *claim, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "%s:%d: FAILED: %s\nlast error: %s\n", file, line, claim, cutask_last_error());
    _exit(1);
}

void *keep(void *handle) {
    EXPECT(handle && kept_count < 1000);
    return kept[kept_count++] = handle;
}

void run(const char *name, void (*test)(void)) {
    const char *backend;
    alarm(60);
    OK(cutask_runtime_new("", &runtime));
    OK(cutask_runtime_flow(keep(runtime), &flow));
    OK(cutask_kernel_new(ADD, ADD_SOURCE, add_twin, NULL, NULL, &add));
    OK(cutask_runtime_backend(runtime, &backend));
    keep(flow), keep(add);
    on_gpu = !strcmp(backend, "cuda");
    test();
    while (kept_count) {
        int at = rand() % kept_count--;
        cutask_release(kept[at]);
        kept[at] = kept[kept_count];
        // A pointer that is left would hide a leak.
        kept[kept_count] = NULL;
    }
    printf("test %s ... ok\n", name);
    fflush(stdout);
    passed++;
}

int summary(void) {
    printf("%d C tests passed on %s\n", passed, on_gpu ? "the GPU" : "the CPU");
    return 0;
}

int add_twin(void *user, const cutask_span *spans) {
    for (size_t i = 0; i < spans[1].len; i++) ((int *)spans[1].ptr)[i] += *(int *)spans[0].ptr;
    return 0;
}

cutask_data *ints(size_t count, const int *values) {
    NEW(data, x, data_new, CUTASK_I32, 1, &count, values);
    return x;
}

bool holds(const cutask_data *data, const void *expected, size_t size) {
    void *got = malloc(size);
    cutask_task *task;
    bool same = !cutask_data_download(data, got, size, &task) && !finish(task) && !memcmp(got, expected, size);
    free(got);
    return same;
}

cutask_status increase(const cutask_flow *on, const cutask_data *x, int amount, cutask_task **task) {
    cutask_arg args[] = {{.value = &amount, .size = sizeof amount}, {.data = x}};
    return cutask_flow_launch(on, add, cutask_grid_over(256), 2, args, task);
}

cutask_status finish(cutask_task *task) {
    cutask_status status = cutask_task_wait(task, -1);
    cutask_release(task);
    return status;
}

bool says(const cutask_text *text, const char *words) {
    const char *chars;
    return !cutask_text_chars(text, &chars) && strstr(chars, words);
}

cutask_place *device(size_t index) {
    NEW(place, place, place_device, index);
    return place;
}

cutask_place *host(void) {
    cutask_place *place;
    OK(cutask_place_host(&place));
    return keep(place);
}

void count(void *user) { __atomic_add_fetch((int *)user, 1, __ATOMIC_SEQ_CST); }

int counted(int *counter) { return __atomic_load_n(counter, __ATOMIC_SEQ_CST); }

void until(int *counter, int least) {
    while (counted(counter) < least) usleep(200);
}

static int wait_for_resume(void *user, const cutask_span *spans) {
    count(&stalled);
    until(&resumed, counted(&stalled));
    return 0;
}

cutask_task *stall(const cutask_flow *on, const cutask_data *x) {
    int before = counted(&stalled);
    NEW(task, task, flow_host, on, 1, &((cutask_access){x, CUTASK_WRITE}), wait_for_resume, NULL, NULL);
    until(&stalled, before + 1);
    return task;
}

void resume(void) { count(&resumed); }
