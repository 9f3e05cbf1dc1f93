#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "check.h"

static bool is_readable(int fd, int milliseconds) {
    struct pollfd asked = {fd, POLLIN, 0};
    return poll(&asked, 1, milliseconds) == 1 && asked.revents == POLLIN;
}

static void note(void *calls, cutask_status status) {
    EXPECT(status == CUTASK_OK);
    count(calls);
}

static void *wait_for(void *task) {
    OK(cutask_task_wait(task, -1));
    return NULL;
}

static void all_three_ways_at_once(void) {
    static int calls;
    int fd, again;
    cutask_data *x = INTS(0);
    cutask_task *task;
    pthread_t threads[3];
    stall(flow, x);
    OK(increase(flow, x, 1, &task) || cutask_task_fd(task, &fd) || cutask_task_fd(task, &again));
    OK(cutask_task_then(task, note, &calls) || cutask_task_then(task, note, &calls));
    for (int i = 0; i < 3; i++) OK(pthread_create(threads + i, NULL, wait_for, task));
    EXPECT(cutask_task_wait(task, 0) == CUTASK_PENDING && cutask_task_wait(task, 20) == CUTASK_PENDING);
    FAILS(cutask_task_wait(task, -2), INVALID_INPUT, "-1");
    EXPECT(fd == again && !is_readable(fd, 20) && !counted(&calls));

    resume();
    EXPECT(is_readable(fd, -1) && read(fd, &(uint64_t){0}, 8) == 8 && is_readable(fd, 0));
    OK(cutask_task_wait(task, 0));
    for (int i = 0; i < 3; i++) OK(pthread_join(threads[i], NULL));
    OK(cutask_task_then(task, note, &calls));
    cutask_release(task);
    until(&calls, 3);
    usleep(20000);
    EXPECT(counted(&calls) == 3);
}

static void a_descriptor_lasts_as_long_as_its_handle(void) {
    int fd;
    cutask_data *x = INTS(0);
    cutask_task *running = stall(flow, x), *task;
    OK(increase(flow, x, 1, &task) || cutask_task_fd(task, &fd));
    EXPECT(fcntl(fd, F_GETFD) == FD_CLOEXEC);
    cutask_release(task);
    EXPECT(fcntl(fd, F_GETFD) == -1);
    resume();
    OK(cutask_task_wait(running, -1) || cutask_task_fd(running, &fd));
    EXPECT(is_readable(fd, 0));
    FAILS(cutask_task_fd(NULL, &fd), INVALID_INPUT, "null");
    EXPECT(fd == -1);
}

static int fail(void *user, const cutask_span *spans) { return 5; }

static void go_on(void *calls, cutask_status status) {
    cutask_task *fence;
    FAILS(status, TASK, "returned 5");
    OK(cutask_flow_fence(flow, &fence));
    FAILS(finish(fence), TASK, "returned 5");
    count(calls);
}

static void a_callback_has_the_error_and_may_block(void) {
    static int calls;
    FAILS(cutask_flow_cancel(NULL), INVALID_INPUT, "cutask_flow_cancel");
    const char *mine = cutask_last_error();
    NEW(task, task, flow_host, flow, 0, NULL, fail, NULL, NULL);
    OK(cutask_task_then(task, go_on, &calls));
    until(&calls, 1);
    EXPECT(cutask_last_error() == mine && strstr(mine, "cutask_flow_cancel"));
}

static void a_flow_waits_for_a_fence(void) {
    cutask_task *running = stall(flow, INTS(0)), *task;
    NEW(flow, other, runtime_flow, runtime);
    NEW(task, fence, flow_fence, flow);
    FAILS(cutask_flow_wait_for(other, running), INVALID_INPUT, "no fence");
    OK(cutask_flow_wait_for(other, fence) || increase(other, INTS(0), 1, &task));
    EXPECT(cutask_task_wait(task, 50) == CUTASK_PENDING);
    NEW(task, shutdown, runtime_shutdown_within, runtime, 10);
    FAILS(cutask_task_wait(shutdown, -1), TIMEOUT, "gave up");
    resume();
    FAILS(finish(task), TIMEOUT, "deadline");
    FAILS(increase(flow, INTS(0), 1, NULL), SHUTDOWN, "shut down");
    OK(cutask_task_wait(running, -1));
}

void waiting_tests(void) {
    RUN(all_three_ways_at_once);
    RUN(a_descriptor_lasts_as_long_as_its_handle);
    RUN(a_callback_has_the_error_and_may_block);
    RUN(a_flow_waits_for_a_fence);
}
