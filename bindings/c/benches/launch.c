// Our side of `c.launch`. benches/figures/peers.rs has the protocol, and `task.chain` is the same work in Rust.

#define _POSIX_C_SOURCE 200809L
#include <cutask.h>
#include <stdio.h>
#include <time.h>

enum { TASKS = 8000, WORDS = 256 };

static double micros(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static cutask_status finish(cutask_status submitted, cutask_task **task) {
    cutask_status status = submitted ? submitted : cutask_task_wait(*task, -1);
    cutask_release(*task);
    return status;
}

static void answer(const cutask_runtime *runtime, const cutask_kernel *bump) {
    const size_t size = WORDS;
    const uint64_t nanos = 0;
    uint32_t words[WORDS] = {0};
    cutask_flow *flow = NULL;
    cutask_data *x = NULL;
    cutask_task *task;
    int failed = cutask_runtime_flow(runtime, &flow) || cutask_data_new(CUTASK_U32, 1, &size, words, &x) ||
                 finish(cutask_flow_prefetch(flow, x, &task), &task);

    double start = micros();
    for (int i = 0; i < TASKS && !failed; i++) {
        cutask_arg args[] = {{.value = &nanos, .size = sizeof nanos}, {.data = x}};
        failed = cutask_flow_launch(flow, bump, cutask_grid_over(1), 2, args, NULL);
    }
    failed = failed || finish(cutask_flow_fence(flow, &task), &task);
    double each = (micros() - start) / TASKS;

    uint32_t expected = 0;
    for (int i = 0; i < TASKS; i++) expected = expected * 3 + 1;
    if (failed || finish(cutask_data_download(x, words, sizeof words, &task), &task)) puts(cutask_last_error());
    else if (words[0] != expected) puts("its result is wrong");
    else printf("%f\n", each);
    fflush(stdout);
    cutask_release(x);
    cutask_release(flow);
}

int main(int count, char **arguments) {
    cutask_runtime *runtime;
    cutask_module *module;
    cutask_kernel *bump;
    char line[4096];
    // The benchmark's kernels lie beside the program.
    snprintf(line, sizeof line, "%s.cu", count ? arguments[0] : "");
    if (cutask_runtime_new("backend=cuda", &runtime) || cutask_module_file(line, &module) ||
        cutask_kernel_from_module("bump(nanos: u64, x: &mut [u32])", module, NULL, NULL, NULL, NULL, &bump))
        return puts(cutask_last_error()), 1;
    while (fgets(line, sizeof line, stdin)) answer(runtime, bump);
    return 0;
}
