#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static int nothing(void *user, const cutask_span *spans) { return 0; }
static int no_work(void *user, const cutask_span *spans, void *stream) { return 0; }

static void a_refusal_drops_the_callback(void) {
    int drops = 0;
    void *made;
    cutask_access aliased[] = {{INTS(1), CUTASK_WRITE}, {NULL, CUTASK_READ}};
    aliased[1].data = aliased[0].data;
    EXPECT(cutask_flow_host(NULL, 0, NULL, nothing, &drops, count, NULL));
    EXPECT(cutask_flow_host(flow, 2, aliased, nothing, &drops, count, NULL));
    EXPECT(cutask_flow_stream_task(flow, 0, NULL, NULL, &drops, count, NULL));
    EXPECT(cutask_flow_stream_task(flow, 2, aliased, no_work, &drops, count, NULL));
    EXPECT(cutask_kernel_new("(", NULL, nothing, &drops, count, (cutask_kernel **)&made));
    EXPECT(cutask_kernel_from_module("f()", NULL, NULL, NULL, &drops, count, (cutask_kernel **)&made));
    EXPECT(cutask_map_new("f() -> u8", NULL, NULL, nothing, &drops, count, NULL));
    EXPECT(cutask_partition_custom(NULL, &drops, count, (cutask_partition **)&made));
    EXPECT(cutask_runtime_adopt(NULL, NULL, CUTASK_U8, 0, NULL, &drops, NULL, &drops, count, (cutask_data **)&made));
    EXPECT(counted(&drops) == 9);
}

struct round {
    int drops, memory;
    cutask_kernel *kernel;
    cutask_data *x;
};

static int submit_all(void *user, cutask_flow *on) {
    struct round *round = user;
    cutask_access access = {round->x, CUTASK_READ};
    cutask_arg args[] = {{.value = &(int){1}, .size = 4}, {.data = round->x}};
    for (int i = 0; i < 20; i++) OK(cutask_flow_launch(on, round->kernel, cutask_grid_over(1), 2, args, NULL));
    return cutask_flow_host(on, 1, &access, nothing, round, count, NULL) ||
           cutask_flow_stream_task(on, 1, &access, no_work, round, count, NULL);
}

static void *release(void *handle) { return cutask_release(handle), NULL; }

static void shutdown_has_dropped_all_that_is_released(void) {
    for (int i = 0; i < (on_gpu ? 12 : 200); i++) {
        struct round round = {0};
        cutask_runtime *own;
        cutask_flow *on;
        cutask_graph *graph;
        cutask_task *shutdown;
        pthread_t threads[4];
        OK(cutask_runtime_new("", &own) || cutask_runtime_flow(own, &on));
        OK(cutask_kernel_new(ADD, ADD_SOURCE, add_twin, &round, count, &round.kernel));
        OK(cutask_runtime_adopt(own, NULL, CUTASK_I32, 0, NULL, &round.memory, NULL, &round, count, &round.x));
        if (i % 2) OK(cutask_flow_record(on, submit_all, &round, &graph));
        OK(submit_all(&round, on));
        if (i % 2 == 0) OK(cutask_flow_record(on, submit_all, &round, &graph));
        OK(cutask_flow_replay(on, graph, NULL));
        if (i % 3 == 0) OK(cutask_flow_cancel(on));

        void *handles[] = {on, graph, round.kernel, round.x};
        for (int j = 0; j < 4; j++) OK(pthread_create(threads + j, NULL, release, handles[(i + j) % 4]));
        for (int j = 0; j < 4; j++) OK(pthread_join(threads[j], NULL));
        OK(cutask_runtime_shutdown(own, &shutdown));
        cutask_release(own);
        OK(finish(shutdown));
        EXPECT(counted(&round.drops) == 6);
        EXPECT(i % 3 == 0 || round.memory == 40);
    }
}

static void tasks_outlive_every_handle(void) {
    int value = 0;
    cutask_runtime *own;
    cutask_flow *on;
    cutask_data *x;
    cutask_task *task;
    OK(cutask_runtime_new("", &own) || cutask_runtime_flow(own, &on) || cutask_data_zeros(CUTASK_I32, 0, NULL, &x));
    cutask_release(own);
    stall(on, x);
    OK(increase(on, x, 7, NULL) || cutask_data_download(x, &value, sizeof value, &task));
    cutask_release(on), cutask_release(x), cutask_release(NULL);
    resume();
    OK(finish(task));
    EXPECT(value == 7 && !cutask_retain(NULL));
}

static void *submit_many(void *x) {
    for (int i = 0; i < 500; i++) {
        cutask_task *task;
        OK(increase(flow, cutask_retain(x), 1, &task));
        if (i % 50) cutask_release(task); else OK(finish(task));
        cutask_release(x);
    }
    return NULL;
}

static void threads_share_handles(void) {
    pthread_t threads[8];
    cutask_data *x = INTS(0);
    for (int i = 0; i < 8; i++) OK(pthread_create(threads + i, NULL, submit_many, x));
    for (int i = 0; i < 8; i++) OK(pthread_join(threads[i], NULL));
    HOLDS(x, 4000);
}

static void a_forked_child_is_refused(void) {
    int status;
    cutask_data *x = INTS(0);
    if (!fork()) {
        cutask_runtime *made;
        FAILS(increase(flow, x, 1, NULL), UNAVAILABLE, "forked");
        FAILS(cutask_runtime_new("", &made), UNAVAILABLE, "forked");
        cutask_release(runtime);
        _exit(cutask_device_count());
    }
    EXPECT(wait(&status) > 0 && status == 0);
    HOLDS(x, 0);
}

static void hear(void *warnings, const char *text) {
    if (strstr(text, "returned 3")) count(warnings);
}

static int fail(void *user, const cutask_span *spans) { return 3; }

static void a_failure_that_nobody_sees_is_logged(void) {
    static int warnings;
    OK(cutask_set_logger(hear, &warnings) || cutask_flow_host(flow, 0, NULL, fail, NULL, NULL, NULL));
    until(&warnings, 1);
    OK(cutask_set_logger(NULL, NULL));
    NEW(task, shutdown, runtime_shutdown, runtime);
    FAILS(cutask_task_wait(shutdown, -1), TASK, "returned 3");
}

void lifetime_tests(void) {
    RUN(a_refusal_drops_the_callback);
    RUN(shutdown_has_dropped_all_that_is_released);
    RUN(tasks_outlive_every_handle);
    RUN(threads_share_handles);
    RUN(a_forked_child_is_refused);
    RUN(a_failure_that_nobody_sees_is_logged);
}
