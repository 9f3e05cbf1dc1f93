#include <pthread.h>
#include <unistd.h>

#include "check.h"

#define ONE(data, mode) 1, &((cutask_access){data, CUTASK_##mode})

static int add_up(void *user, const cutask_span *spans) {
    EXPECT(!spans[1].ptr && !spans[1].len && spans[0].rows == 1 && spans[0].columns == 2);
    *(int *)spans[2].ptr = ((int *)spans[0].ptr)[0] + ((int *)spans[0].ptr)[1];
    return 0;
}

static void a_host_task_lies_between_kernels(void) {
    cutask_token *token;
    cutask_data *x = INTS(1, 2), *sum = INTS(0);
    OK(cutask_token_new(&token) || increase(flow, x, 10, NULL));
    cutask_access access[] = {{x, CUTASK_READ}, {keep(token), CUTASK_WRITE}, {sum, CUTASK_OVERWRITE}};
    OK(cutask_flow_host(flow, 3, access, add_up, NULL, NULL, NULL) || increase(flow, sum, 100, NULL));
    HOLDS(sum, 123);
    access[1].mode = CUTASK_ACCUMULATE;
    FAILS(cutask_flow_host(flow, 3, access, add_up, NULL, NULL, NULL), INVALID_INPUT, "token");
    FAILS(cutask_flow_host(flow, 1, &(cutask_access){.data = x}, add_up, NULL, NULL, NULL), INVALID_INPUT, "CUTASK_READ");
    FAILS(cutask_flow_host(flow, SIZE_MAX, access, add_up, NULL, NULL, NULL), INVALID_INPUT, "at most");
    FAILS(cutask_flow_host(flow, 0, NULL, NULL, NULL, NULL, NULL), INVALID_INPUT, "`function`");
}

static int fail(void *user, const cutask_span *spans) { return -7; }

static void a_failure_travels_with_its_data(void) {
    cutask_data *x = INTS(1);
    NEW(flow, named, flow_named, flow, "lookup");
    NEW(task, failed, flow_host, named, ONE(x, WRITE), fail, NULL, NULL);
    cutask_task *reader;
    OK(increase(flow, x, 1, &reader));
    NEW(task, fence, flow_fence, flow);
    FAILS(cutask_task_wait(failed, -1), TASK, "returned -7");
    FAILS(cutask_task_wait(failed, 0), TASK, "`lookup`");
    FAILS(finish(reader), TASK, "returned -7");
    FAILS(cutask_task_wait(fence, -1), TASK, "returned -7");
    FAILS(cutask_flow_clear_failure(flow), TASK, "returned -7");
    OK(cutask_flow_clear_failure(flow) || cutask_flow_fill(flow, x, &(int){4}, 4, NULL));
    HOLDS(x, 4);
}

static int triple(void *user, const cutask_span *spans, void *stream) {
    *(int *)spans->ptr *= 3;
    return stream != NULL;
}

static void *close_block(void *block) {
    OK(cutask_block_close(block, NULL, NULL));
    return NULL;
}

static void blocks_and_stream_tasks_on_the_host_do_the_work_themselves(void) {
    cutask_data *x = INTS(1);
    cutask_block *block;
    cutask_span span;
    void *stream = x;
    pthread_t other;
    NEW(flow, on_host, flow_on, flow, host());
    OK(increase(flow, x, 1, NULL) || cutask_flow_stream_task(on_host, ONE(x, WRITE), triple, NULL, NULL, NULL));
    OK(cutask_flow_stream(on_host, ONE(x, WRITE), &span, &stream, &block) || increase(flow, x, 1, NULL));
    EXPECT(!stream && span.len == 1 && *(int *)span.ptr == 6);
    *(int *)span.ptr = 40;
    FAILS(cutask_block_close(block, "\xff", NULL), INVALID_INPUT, "UTF-8");
    OK(pthread_create(&other, NULL, close_block, block) || pthread_join(other, NULL));
    HOLDS(x, 41);
}

static void a_block_that_fails_or_is_released_marks_its_data(void) {
    cutask_data *x = INTS(1), *y = INTS(1);
    cutask_block *block;
    cutask_span span;
    cutask_task *task;
    void *stream;
    OK(cutask_flow_stream(flow, ONE(x, WRITE), &span, &stream, &block));
    EXPECT((stream != NULL) == on_gpu);
    OK(cutask_block_close(cutask_retain(block), "no luck", &task));
    FAILS(cutask_block_close(keep(block), NULL, NULL), INVALID_INPUT, "closed already");
    FAILS(finish(task), TASK, "no luck");
    FAILS(cutask_flow_stream(flow, ONE(x, READ), &span, &stream, &block), TASK, "no luck");
    OK(cutask_flow_stream(flow, ONE(y, WRITE), &span, &stream, &block));
    cutask_release(block);
    OK(increase(flow, y, 1, &task));
    FAILS(finish(task), TASK, "never closed");
}

static int wait_for_own(void *x, const cutask_span *spans) {
    cutask_task *task;
    return increase(flow, x, 1, &task) ? 1 : finish(task);
}

static void waiting_inside_for_held_data_is_a_deadlock(void) {
    cutask_data *x = INTS(1);
    cutask_block *blocks[100];
    cutask_span span;
    cutask_task *task;
    void *stream;
    OK(cutask_flow_stream(flow, ONE(x, WRITE), &span, &stream, blocks) || increase(flow, x, 1, &task));
    FAILS(cutask_task_wait(task, -1), DEADLOCK, "never end");
    FAILS(cutask_flow_stream(flow, ONE(x, READ), &span, &stream, blocks + 1), DEADLOCK, "never end");
    OK(cutask_block_close(blocks[0], NULL, NULL) || finish(task));

    int open = 0;
    while (open < 100 && !cutask_flow_stream(flow, 0, NULL, NULL, &stream, blocks + open)) open++;
    EXPECT(open == 8 && strstr(cutask_last_error(), "close one first"));
    while (open--) OK(cutask_block_close(blocks[open], NULL, NULL));

    OK(cutask_flow_host(flow, ONE(x, READ), wait_for_own, x, NULL, &task));
    FAILS(finish(task), DEADLOCK, "never end");
    HOLDS(x, 3);
}

static void cancelling_spares_a_function_that_has_begun(void) {
    cutask_data *x = INTS(1);
    cutask_task *running = stall(flow, x), *late, *held;
    NEW(flow, hurried, flow_deadline, flow, 10);
    NEW(flow, urgent, flow_priority, flow, CUTASK_PRIORITY_HIGH);
    OK(increase(hurried, x, 1, &late));
    FAILS(finish(late), TIMEOUT, "deadline");
    OK(cutask_flow_fill(urgent, x, &(int){0}, 4, &held) || cutask_flow_cancel(flow));
    FAILS(finish(held), CANCELLED, "cancel");
    EXPECT(cutask_task_wait(running, 50) == CUTASK_PENDING);
    resume();
    OK(cutask_task_wait(running, -1));
    FAILS(cutask_flow_priority(flow, 4, &urgent), INVALID_INPUT, "CUTASK_PRIORITY_HIGH");
}

static int meet(void *arrived, const cutask_span *spans) {
    count(arrived);
    until(arrived, 20);
    return 0;
}

static void host_tasks_that_block_run_side_by_side(void) {
    int arrived = 0;
    for (int i = 0; i < 20; i++) OK(cutask_flow_host(flow, 0, NULL, meet, &arrived, NULL, NULL));
    NEW(task, fence, runtime_fence, runtime);
    OK(cutask_task_wait(fence, -1));
    EXPECT(arrived == 20);
}

void function_tests(void) {
    RUN(a_host_task_lies_between_kernels);
    RUN(a_failure_travels_with_its_data);
    RUN(blocks_and_stream_tasks_on_the_host_do_the_work_themselves);
    RUN(a_block_that_fails_or_is_released_marks_its_data);
    RUN(waiting_inside_for_held_data_is_a_deadlock);
    RUN(cancelling_spares_a_function_that_has_begun);
    RUN(host_tasks_that_block_run_side_by_side);
}
