// The tests that need a GPU, with a program's own CUDA code.

#include <cuda.h>

#include "check.h"

static const size_t ONE = 1;

// Slow enough that work which is not ordered behind it runs first.
__global__ void slowly_scale(int factor, int *x, size_t n) {
    int before = *x;
    for (long long start = clock64(); clock64() - start < 30000000;) {}
    if (n) *x = before * factor;
}

static int scale(void *, const cutask_span *spans, void *stream) {
    slowly_scale<<<1, 1, 0, (cudaStream_t)stream>>>(10, (int *)spans->ptr, spans->len);
    return cudaGetLastError();
}

static int add_and_scale(void *x, cutask_flow *on) {
    cutask_access access = {(cutask_data *)x, CUTASK_WRITE};
    return increase(on, access.data, 1, NULL) || cutask_flow_stream_task(on, 1, &access, scale, NULL, NULL, NULL);
}

static int in_a_loop(void *x, cutask_flow *on) { return cutask_flow_repeat(on, 2, add_and_scale, x, NULL); }

static cutask_data *zero() {
    NEW(data, x, data_zeros, CUTASK_I32, 1, &ONE);
    return x;
}

static void blocks_and_stream_tasks_are_ordered_and_captured() {
    cutask_access access = {zero(), CUTASK_WRITE};
    cutask_span span;
    cutask_block *block;
    void *stream;
    OK(add_and_scale((void *)access.data, flow));
    OK(cutask_flow_stream(flow, 1, &access, &span, &stream, &block));
    OK(scale(NULL, &span, stream) || cutask_block_close(block, NULL, NULL));
    NEW(graph, graph, flow_record, flow, in_a_loop, (void *)access.data);
    OK(cutask_flow_replay(flow, graph, NULL));
    HOLDS(access.data, 10110);
}

static void a_callers_memory_and_stream() {
    int *memory, value = 1;
    cudaStream_t stream;
    OK(cudaMalloc(&memory, 4) || cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    OK(cudaMemcpyAsync(memory, &value, 4, cudaMemcpyDefault, stream));
    NEW(task, prepared, runtime_prepare, runtime, add);
    OK(cutask_task_wait(prepared, -1));
    slowly_scale<<<1, 1, 0, stream>>>(2, memory, 1);
    NEW(data, x, runtime_adopt, runtime, device(0), CUTASK_I32, 1, &ONE, memory, stream, NULL, NULL);
    OK(add_and_scale(x, flow));
    NEW(task, fence, flow_fence, flow);
    OK(cutask_fence_before(fence, stream));
    slowly_scale<<<1, 1, 0, stream>>>(2, memory, 1);
    NEW(flow, own, flow_on_stream, flow, stream);
    OK(add_and_scale(x, own));
    NEW(joined, joined, flow_join, own);
    OK(cudaMemcpyAsync(&value, memory, 4, cudaMemcpyDefault, stream) || cudaStreamSynchronize(stream));
    EXPECT(value == 610);
    FAILS(cutask_flow_join(own, &joined), INVALID_INPUT, "joined already");
    FAILS(cutask_runtime_adopt(runtime, NULL, CUTASK_I32, 1, &ONE, memory, NULL, NULL, NULL, &x), INVALID_INPUT, "`memory`");
    FAILS(cutask_runtime_adopt(runtime, device(0), CUTASK_I32, 1, &ONE, &value, NULL, NULL, NULL, &x), INVALID_INPUT, "`memory`");
}

static void tasks_enter_a_callers_capture() {
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    bool capturing;
    cutask_data *x = zero();
    NEW(task, prepared, runtime_prepare, runtime, add);
    NEW(task, fetched, flow_prefetch, flow, x);
    OK(cutask_task_wait(prepared, -1) || cutask_task_wait(fetched, -1));
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) || cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cutask_runtime_is_capturing(runtime, stream, &capturing) || !capturing);
    NEW(flow, own, flow_on_stream, flow, stream);
    OK(add_and_scale(x, own));
    NEW(joined, joined, flow_join, own);
    OK(cudaStreamEndCapture(stream, &graph) || cudaGraphInstantiate(&executable, graph));
    OK(cudaGraphLaunch(executable, stream) || cudaGraphLaunch(executable, stream));
    OK(cutask_joined_launched(joined, stream, NULL));
    HOLDS(x, 110);
}

static void a_programs_own_function_is_a_kernel() {
    const int factor = 3;
    cudaFunction_t function;
    cutask_data *x = ints(1, &factor);
    OK(cudaGetFuncBySymbol(&function, (const void *)slowly_scale));
    NEW(kernel, kernel, kernel_from_function, "scale(factor: i32, x: &mut [i32])", function, NULL, NULL, NULL);
    cutask_arg args[] = {{&factor, sizeof factor, NULL, NULL}, {NULL, 0, x, NULL}};
    OK(cutask_flow_launch(flow, kernel, cutask_grid_new(1, 1), 2, args, NULL));
    HOLDS(x, 9);
}

static void tasks_run_in_a_callers_context() {
    decltype(&cuCtxCreate) create;
    decltype(&cuCtxPopCurrent) pop;
    CUcontext context;
    void *entered;
    OK(cudaGetDriverEntryPointByVersion("cuCtxCreate", (void **)&create, CUDA_VERSION, cudaEnableDefault));
    OK(cudaGetDriverEntryPointByVersion("cuCtxPopCurrent", (void **)&pop, CUDA_VERSION, cudaEnableDefault));
    OK(create(&context, NULL, 0, 0) || pop(NULL));
    NEW(place, place, runtime_adopt_context, runtime, 0, context);
    NEW(flow, own, flow_on, flow, place);
    cutask_data *x = zero();
    OK(increase(flow, x, 1, NULL) || increase(own, x, 2, NULL));
    OK(cutask_runtime_enter(runtime, place, &entered) || cutask_runtime_leave(runtime));
    EXPECT(entered == context);
    HOLDS(x, 3);
}

static cutask_runtime *last;

// As a global's destructor would, it runs after the runtime's threads have stopped.
static void shut_down_at_exit() {
    cutask_task *task;
    OK(cutask_runtime_shutdown(last, &task));
    FAILS(finish(task), SHUTDOWN, "");
    cutask_release(last);
}

int main() {
    atexit(shut_down_at_exit);
    OK(cutask_runtime_new("backend=cuda", &last));
    RUN(blocks_and_stream_tasks_are_ordered_and_captured);
    RUN(a_callers_memory_and_stream);
    RUN(tasks_enter_a_callers_capture);
    RUN(a_programs_own_function_is_a_kernel);
    RUN(tasks_run_in_a_callers_context);
    return summary();
}
