#include "check.h"

static int number_rows(void *user, const cutask_span *spans) {
    for (size_t row = 0; row < spans->rows; row++)
        for (size_t column = 0; column < spans->columns; column++)
            ((int *)spans->ptr)[row * spans->leading_dimension + column] = *(int *)user + (int)row;
    return 0;
}

static void a_kernel_of_a_module_writes_a_tile(void) {
    static int first = 7;
    const char *source = "#include \"first.h\"\n"
                         "__global__ void other(int* x, size_t rows, size_t columns, size_t leading) {"
                         "    if (threadIdx.y < rows && threadIdx.x < columns)"
                         "        x[threadIdx.y * leading + threadIdx.x] = first + threadIdx.y;"
                         "}";
    NEW(module, plain, module_cuda, source);
    NEW(module, with_header, module_header, plain, "first.h", "constexpr int first = FIRST;");
    NEW(module, module, module_define, with_header, "FIRST", "7");
    NEW(kernel, kernel, kernel_from_module, "rows(x: &out Tile<i32>)", module, "other", number_rows, &first, NULL);
    NEW(task, prepared, runtime_prepare, runtime, kernel);
    OK(cutask_task_wait(prepared, -1));
    NEW(data, x, data_zeros, CUTASK_I32, 2, ((size_t[]){2, 3}));
    NEW(data, tile, data_tile, x, 0, 2, 1, 3);
    cutask_grid grid = cutask_grid_new(1, 2);
    grid.threads[1] = 2;
    OK(cutask_flow_launch(flow, kernel, grid, 1, &(cutask_arg){.data = tile}, NULL));
    HOLDS(x, 0, 7, 7, 0, 8, 8);
}

static int scale_twin(void *user, const cutask_span *spans) {
    for (size_t i = 0; i < spans[2].len; i++) ((int *)spans[2].ptr)[i] = *(int *)spans[0].ptr * ((int *)spans[1].ptr)[i];
    return 0;
}

static void a_map_runs_in_place(void) {
    cutask_data *x = INTS(1, 2);
    NEW(kernel, scale, map_new, "scale(a: i32, x: [i32]) -> i32", "times(a, x)",
        "__device__ int times(int a, int b) { return a * b; }", scale_twin, NULL, NULL);
    cutask_arg args[] = {{.value = &(int){3}, .size = 4}, {.data = x}};
    OK(cutask_flow_map(flow, scale, 2, args, x, NULL));
    FAILS(cutask_flow_launch(flow, scale, cutask_grid_over(2), 2, args, NULL), INVALID_INPUT, "is a map");
    HOLDS(x, 3, 6);
}

static void a_token_orders_a_launch(void) {
    cutask_token *token;
    cutask_data *x = INTS(0);
    OK(cutask_token_new(&token));
    stall(flow, keep(token));
    cutask_arg args[] = {{.value = &(int){3}, .size = 4}, {.data = x}};
    NEW(task, task, flow_launch_with, flow, add, cutask_grid_occupancy(), 2, args, 1, &((cutask_access){token, CUTASK_READ}));
    EXPECT(cutask_task_wait(task, 50) == CUTASK_PENDING);
    resume();
    HOLDS(x, 3);
    args[1].data = token;
    FAILS(cutask_flow_launch(flow, add, cutask_grid_over(1), 2, args, NULL), INVALID_INPUT, "is a token");
}

static void bad_launches_change_nothing(void) {
    const cutask_grid one = cutask_grid_over(1);
    cutask_data *x = INTS(1);
    cutask_kernel *made;
    NEW(data, floats, data_zeros, CUTASK_F32, 0, NULL);
    cutask_arg amount = {.value = &(int){1}, .size = 4}, data = {.data = x}, good[] = {amount, data};
#define REFUSED(words, ...) FAILS(cutask_flow_launch(flow, add, one, 2, (cutask_arg[]){__VA_ARGS__}, NULL), INVALID_INPUT, words)
    REFUSED("just one of", amount, {0});
    REFUSED("just one of", amount, {.data = x, .value = x});
    REFUSED("8 bytes", {.value = &(int){1}, .size = 8}, data);
    REFUSED("amount", data, data);
    REFUSED("f32", amount, {.data = floats});
    REFUSED("is a `cutask_flow`", amount, {.data = (cutask_data *)flow});
    REFUSED("is no handle", amount, {.data = (cutask_data *)good});
    FAILS(cutask_flow_launch(flow, add, one, 3, good, NULL), INVALID_INPUT, "takes 2 arguments");
    FAILS(cutask_flow_launch(flow, add, one, 2, NULL, NULL), INVALID_INPUT, "`args`");
    FAILS(cutask_flow_launch(flow, add, (cutask_grid){0}, 2, good, NULL), INVALID_INPUT, "CUTASK_GRID_OVER");
    OK(CUTASK_HERE());
    FAILS(cutask_flow_launch(flow, add, cutask_grid_new(1, 2000), 2, good, NULL), INVALID_INPUT, "kernels.c:");
    OK(cutask_set_call_site(NULL, 0));
    FAILS(cutask_flow_launch(flow, add, cutask_grid_new(1, 0), 2, good, NULL), INVALID_INPUT, "at a call from C ");
    FAILS(cutask_kernel_new("add(x: &[float])", NULL, NULL, NULL, NULL, &made), INVALID_INPUT, "float");
    FAILS(cutask_kernel_new(ADD, "// \xff", NULL, NULL, NULL, &made), INVALID_INPUT, "UTF-8");
    FAILS(cutask_kernel_from_function(ADD, NULL, NULL, NULL, NULL, &made), INVALID_INPUT, "null");
    HOLDS(x, 1);
}

static int give_up(void *user, const cutask_span *spans) { return 42; }

static void a_twin_that_fails_faults_its_device(void) {
    int drops = 0;
    cutask_kernel *kernel;
    NEW(runtime, cpu, runtime_new, " backend = host, shuffle=1,");
    NEW(flow, own, runtime_flow, cpu);
    OK(cutask_kernel_new("bad()", NULL, give_up, &drops, count, &kernel));
    NEW(task, task, flow_launch, own, kernel, cutask_grid_over(1), 0, NULL);
    cutask_release(kernel);
    FAILS(cutask_task_wait(task, -1), DEVICE_FAULT, "returned 42");
    NEW(task, shutdown, runtime_shutdown, cpu);
    OK(cutask_task_wait(shutdown, -1));
    EXPECT(counted(&drops) == 1);
}

static void bad_options_are_named(void) {
    const char *const bad[] = {"backend=tpu", "bakend=host", "backend", "max_held=-1", "batching=2", "slow_task=nan", "gpus=0 x"};
    cutask_runtime *made;
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        char name[20] = "`";
        FAILS(cutask_runtime_new(bad[i], &made), INVALID_INPUT, strncat(name, bad[i], strcspn(bad[i], "=")));
    }
}

void kernel_tests(void) {
    RUN(a_kernel_of_a_module_writes_a_tile);
    RUN(a_map_runs_in_place);
    RUN(a_token_orders_a_launch);
    RUN(bad_launches_change_nothing);
    RUN(a_twin_that_fails_faults_its_device);
    RUN(bad_options_are_named);
}
