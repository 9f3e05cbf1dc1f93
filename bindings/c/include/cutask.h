// cutask's C API. docs/c.md is its manual. This file is generated from bindings/c/src.
//
// - A call returns CUTASK_OK or the kind of its error, and cutask_last_error() has the text. A call that is refused has
//   changed nothing. Results come last, and are null or zero on failure. Pass null for a task that you do not need.
// - Handles are counted, and any thread may use them. Release each one that a call gives you, in any order.
// - Inputs are copied, text is UTF-8, and a shape has the size of each axis, the slowest first.
// - A callback runs on any thread, must not throw, and fails by returning nonzero. Its `drop` can be null. Otherwise
//   `drop(user)` runs once, also if the call is refused.
// - A stream is a `CUstream` or a `cudaStream_t`. The CPU has none, and gives null.

#ifndef CUTASK_H
#define CUTASK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Names this line in the errors and traces of the thread's later calls.
#define CUTASK_HERE() cutask_set_call_site(__FILE__, __LINE__)

// The grid axis of what is not divided.
#define CUTASK_NO_AXIS -1

// The bytes of a communicator's id.
#define CUTASK_ID_SIZE 128

// A stream task that is open. Releasing it without closing it fails its task.
typedef struct cutask_block cutask_block;

// One rank of a group that exchanges data through NCCL. Its operations are tasks, which run in the order of their
// submission. All ranks have to submit matching ones, of the same kind, type and length, which NCCL does not check.
typedef struct cutask_communicator cutask_communicator;

// A test of up to 32 numbers, made where they lie. Neither a comparison with NaN nor its negation holds.
typedef struct cutask_condition cutask_condition;

// A shaped, row-major array that is copied to wherever a task needs it, or a tile of one, or a token.
typedef struct cutask_data cutask_data;

// What tasks are submitted to, typically one per request. Their data orders them, and the flow is the scope of fences and
// of cancelling. Submitting never blocks.
typedef struct cutask_flow cutask_flow;

// Recorded tasks, which a replay runs as one.
typedef struct cutask_graph cutask_graph;

// The graphs of `cutask_flow_cached`. When it is full, the least recently used one goes.
typedef struct cutask_graph_cache cutask_graph_cache;

// Keeps the memory and code of captured tasks alive. Hold it for as long as your graph can run.
typedef struct cutask_joined cutask_joined;

// A kernel, or a map.
typedef struct cutask_kernel cutask_kernel;

// Keeps a stream or some memory yours until it is released.
typedef struct cutask_lease cutask_lease;

// The device code of one or more kernels. Errors in it appear when one of them is first prepared or launched.
typedef struct cutask_module cutask_module;

// Gives each element of an array an owner, which is a position in a grid.
typedef struct cutask_partition cutask_partition;

// Where a task runs, or where data lies.
typedef struct cutask_place cutask_place;

// Places arranged along one to four axes, row by row. A place may repeat.
typedef struct cutask_place_grid cutask_place_grid;

// Where an array's memory would lie, and how well that suits its owners.
typedef struct cutask_placement cutask_placement;

// Owns the devices: all GPUs, or the CPU if there is none.
typedef struct cutask_runtime cutask_runtime;

// An argument that `cutask_graph_set` can change in a graph that recorded it. Everywhere else it is its value.
typedef struct cutask_scalar cutask_scalar;

// The end of some work. Any number of threads can wait for it, again and again. Releasing it stops nothing.
typedef struct cutask_task cutask_task;

// Some text that cutask has made.
typedef struct cutask_text cutask_text;

// How a call or a task has ended. A task that fails because its input failed has the status of the first cause. Later
// versions may add errors.
typedef int cutask_status;

// Is given a warning, such as why no GPU can be used. It must not block or call cutask.
typedef void (*cutask_log_fn)(void *user, const char *text);

// The type of an element.
typedef int cutask_dtype;

// Frees a callback's `user`.
typedef void (*cutask_drop_fn)(void *user);

// Orders tasks as an array does, but has no contents.
typedef cutask_data cutask_token;

typedef int cutask_priority;

// Is told how a task has ended. If it has failed, `cutask_last_error` has the text.
typedef void (*cutask_done_fn)(void *user, cutask_status status);

// What the size of a `cutask_grid` counts.
typedef int cutask_grid_kind;

// How many threads a launch has, along x, y and z. Get one from a function, and then change its fields.
typedef struct {
    cutask_grid_kind kind;
    // Nonzero has all blocks run at once.
    int cooperative;
    size_t size[3];
    // Those of a block. Unless the size is in blocks, 0 along x leaves the choice to cutask.
    size_t threads[3];
    // The blocks of a cluster. With 0 along x there are no clusters.
    size_t cluster[3];
    // The dynamic shared memory of a block, in bytes.
    size_t shared_memory;
} cutask_grid;

// Where some elements lie while their callback or block lasts. A token's is all zero.
typedef struct {
    void *ptr;
    // The elements from the first to the last, with the gaps between a tile's rows.
    size_t len;
    // What is not a tile has one row.
    size_t rows;
    size_t columns;
    // How many elements one row starts after the one before.
    size_t leading_dimension;
} cutask_span;

// A host task, with a span for each access, or a kernel's twin, with one for each parameter.
typedef int (*cutask_host_fn)(void *user, const cutask_span *spans);

// One argument of a kernel or a map. Set `value` and `size`, or `data`, or `scalar`, and leave the others zero.
typedef struct {
    const void *value;
    size_t size;
    // An array, or a tile.
    const cutask_data *data;
    const cutask_scalar *scalar;
} cutask_arg;

// What a task does with some data.
typedef int cutask_mode;

// One use of some data.
typedef struct {
    const cutask_data *data;
    cutask_mode mode;
} cutask_access;

// Puts a task's work on `stream`, with a span for each access. If the stream is null, it does the work itself.
typedef int (*cutask_stream_fn)(void *user, const cutask_span *spans, void *stream);

typedef int cutask_select_kind;

// The choice along one axis. Its kind says which other fields count.
typedef struct {
    cutask_select_kind kind;
    size_t start;
    size_t end;
    ptrdiff_t step;
    const size_t *indices;
    size_t count;
    const cutask_data *data;
} cutask_select;

// Submits tasks to `flow`, which records them and is lent for this call. It is called once, at once and on the caller's
// thread. If it fails, nothing is submitted.
typedef int (*cutask_body_fn)(void *user, cutask_flow *flow);

// The same for one position of a grid of places, counted row by row.
typedef int (*cutask_position_fn)(void *user, cutask_flow *flow, size_t position);

// Writes the `grid_rank` coordinates of an element's owner, and gives the same answer each time.
typedef int (*cutask_mapper_fn)(void *user,
                                size_t rank,
                                const size_t *coordinates,
                                const size_t *shape,
                                size_t grid_rank,
                                const size_t *grid,
                                size_t *owner);

// How a structured partition divides one axis.
typedef struct {
    // With `CUTASK_NO_AXIS` the axis stays whole.
    int grid_axis;
    // So many coordinates are dealt out at a time, so 1 is cyclic. With 0 each position gets one block.
    size_t block;
} cutask_rule;

// One digit of a structured partition's indices.
typedef struct {
    size_t extent;
    size_t stride;
    // With `CUTASK_NO_AXIS` it counts within a position.
    int grid_axis;
} cutask_leaf;

// The elements of one position, for a kernel that declares `[usize; 20]` and takes a `cutask::IndexMap`.
typedef struct {
    size_t words[20];
} cutask_index_map;

// Some blocks that one position has won, from the byte `start` to before `end`.
typedef struct {
    size_t position;
    size_t start;
    size_t end;
} cutask_run;

typedef int cutask_rank_reduction;

// The element of `CUTASK_LOOP_STATUS`.
typedef struct {
    uint64_t iterations;
    // 1 if the cap has ended the loop, and else 0.
    uint64_t capped;
} cutask_loop_status;

#define CUTASK_OK 0

// The task has not ended in the time that `cutask_task_wait` was given. It is no failure, and has no text.
#define CUTASK_PENDING 1

// The call breaks a rule: a null handle, an aliased write, a bad grid, data of the wrong type.
#define CUTASK_ERROR_INVALID_INPUT 2

// Data was read before anything wrote it.
#define CUTASK_ERROR_NO_CONTENTS 3

// The GPU, device or library that was asked for is not there.
#define CUTASK_ERROR_UNAVAILABLE 4

// The place or the recording cannot take this task.
#define CUTASK_ERROR_UNSUPPORTED 5

// CUDA source did not compile, or an image did not load.
#define CUTASK_ERROR_COMPILE 6

// A kernel's signature disagrees with its CUDA code.
#define CUTASK_ERROR_SIGNATURE 7

// Device, pinned or ordinary memory ran out.
#define CUTASK_ERROR_OUT_OF_MEMORY 8

// Too many tasks are waiting on the host.
#define CUTASK_ERROR_OVERLOADED 9

// A driver call failed. The device is still usable.
#define CUTASK_ERROR_DRIVER 10

// The device has failed and stays failed.
#define CUTASK_ERROR_DEVICE_FAULT 11

// A callback or a block has failed.
#define CUTASK_ERROR_TASK 12

// The task's flow was cancelled.
#define CUTASK_ERROR_CANCELLED 13

// A block or a callback waited for something that waits for it.
#define CUTASK_ERROR_DEADLOCK 14

// A task would have to wait, and cannot, because its stream is being captured.
#define CUTASK_ERROR_NOT_READY 15

// The runtime has been shut down, or the process is exiting.
#define CUTASK_ERROR_SHUTDOWN 16

// A flow's or a shutdown's deadline has passed.
#define CUTASK_ERROR_TIMEOUT 17

// A bug in cutask.
#define CUTASK_ERROR_PANIC 18

#define CUTASK_BOOL 1

#define CUTASK_U8 2

#define CUTASK_U16 3

#define CUTASK_U32 4

#define CUTASK_U64 5

#define CUTASK_I8 6

#define CUTASK_I16 7

#define CUTASK_I32 8

#define CUTASK_I64 9

#define CUTASK_F16 10

#define CUTASK_BF16 11

#define CUTASK_F32 12

#define CUTASK_F64 13

#define CUTASK_COMPLEX_F32 14

#define CUTASK_COMPLEX_F64 15

#define CUTASK_LOOP_STATUS 16

#define CUTASK_READ 1

// It reads and writes.
#define CUTASK_WRITE 2

// It writes every element and reads none.
#define CUTASK_OVERWRITE 3

// It adds to the elements with atomic operations, beside other such tasks.
#define CUTASK_ACCUMULATE 4

#define CUTASK_PRIORITY_LOW 1

#define CUTASK_PRIORITY_NORMAL 2

#define CUTASK_PRIORITY_HIGH 3

// Points, for each of which there is at least one thread.
#define CUTASK_GRID_OVER 1

// Blocks, as in `<<<size, threads>>>`.
#define CUTASK_GRID_BLOCKS 2

// Nothing: there are as many blocks as the place can run at once.
#define CUTASK_GRID_OCCUPANCY 3

// The whole axis.
#define CUTASK_SELECT_ALL 1

// The index `start`, which drops the axis.
#define CUTASK_SELECT_INDEX 2

// From `start` to before `end`, by `step`. A step of 0 counts as 1, and a negative one goes backwards from the end.
#define CUTASK_SELECT_RANGE 3

// The `count` `indices`.
#define CUTASK_SELECT_LIST 4

// The indices in `data`, which are integers of 32 or 64 bits.
#define CUTASK_SELECT_DATA 5

#define CUTASK_RANKS_SUM 1

#define CUTASK_RANKS_PRODUCT 2

#define CUTASK_RANKS_MIN 3

#define CUTASK_RANKS_MAX 4

#define CUTASK_RANKS_MEAN 5

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Counts one more owner of a handle of any kind, and returns it. For null it returns null.
void *cutask_retain(const void *handle);

// Counts one owner less. It never waits, as tasks keep what they use. For null it does nothing.
void cutask_release(const void *handle);

// The text of this thread's last failure, which lasts until its next one. Before the first it is empty.
const char *cutask_last_error(void);

// Names a line in the errors and traces of this thread's later calls, or none if `file` is null. Each distinct one is
// kept for good.
cutask_status cutask_set_call_site(const char *file, uint32_t line);

// Sends the process's warnings to `log`, or to standard error again if that is null.
cutask_status cutask_set_logger(cutask_log_fn log, void *user);

// The number of GPUs that can be used, or 0 on any trouble. Its first call can take seconds.
size_t cutask_device_count(void);

// Starts a runtime, and blocks. `options` is empty, or like "backend=host,shuffle=1".
cutask_status cutask_runtime_new(const char *options, cutask_runtime **runtime);

// Opens a flow on the first device.
cutask_status cutask_runtime_flow(const cutask_runtime *runtime, cutask_flow **flow);

// Compiles, checks and loads a kernel or a map, so that its first launch does not wait.
cutask_status cutask_runtime_prepare(const cutask_runtime *runtime, const cutask_kernel *kernel, cutask_task **task);

// Zeroed data whose host copy is pinned, so that devices copy it at full speed.
cutask_status cutask_runtime_pinned(const cutask_runtime *runtime,
                                    cutask_dtype dtype,
                                    size_t rank,
                                    const size_t *shape,
                                    cutask_data **data);

// Borrows your memory at `place`, or on the host if that is null, with no copy. On a GPU its tasks come after the work
// that is now on the stream `producer`, where null is the default stream.
//
// Leave the memory alone until it has been written back: by `cutask_data_give_back`, by a shutdown, or after the last
// handle is released. `drop(user)` tells that it is no longer used.
cutask_status cutask_runtime_adopt(const cutask_runtime *runtime,
                                   const cutask_place *place,
                                   cutask_dtype dtype,
                                   size_t rank,
                                   const size_t *shape,
                                   void *memory,
                                   void *producer,
                                   void *user,
                                   cutask_drop_fn drop,
                                   cutask_data **data);

// A fence over every task that has been submitted so far.
cutask_status cutask_runtime_fence(const cutask_runtime *runtime, cutask_task **fence);

// Gives cached memory back to the system.
cutask_status cutask_runtime_trim(const cutask_runtime *runtime, cutask_task **task);

// Refuses new tasks, waits for all others, and writes adopted memory back. Its task fails with the first failure that
// nobody has seen. By its end, callbacks whose handles you have released are dropped, unless their device has failed.
cutask_status cutask_runtime_shutdown(const cutask_runtime *runtime, cutask_task **task);

// The same, but at the deadline it stops every task that is on the host, and fails with `CUTASK_ERROR_TIMEOUT`.
cutask_status cutask_runtime_shutdown_within(const cutask_runtime *runtime, uint32_t milliseconds, cutask_task **task);

// An array with a copy of `contents`. If that is null it is unwritten, and must be overwritten before it is read.
cutask_status cutask_data_new(cutask_dtype dtype,
                              size_t rank,
                              const size_t *shape,
                              const void *contents,
                              cutask_data **data);

// All zeros. No memory is taken until a task needs it.
cutask_status cutask_data_zeros(cutask_dtype dtype, size_t rank, const size_t *shape, cutask_data **data);

// One value throughout, made on the host. `cutask_flow_fill` does that on a device.
cutask_status cutask_data_full(cutask_dtype dtype,
                               size_t rank,
                               const size_t *shape,
                               const void *value,
                               size_t size,
                               cutask_data **data);

// An unwritten array of the same type and shape.
cutask_status cutask_data_like(const cutask_data *data, cutask_data **result);

cutask_status cutask_token_new(cutask_token **token);

// Gives an array or a token a name, which errors use.
cutask_status cutask_data_named(const cutask_data *data, const char *name);

// Makes the whole array read-only for good.
cutask_status cutask_data_freeze(const cutask_data *data);

cutask_status cutask_data_dtype(const cutask_data *data, cutask_dtype *dtype);

// The number of axes.
cutask_status cutask_data_rank(const cutask_data *data, size_t *rank);

// The size of one axis.
cutask_status cutask_data_shape(const cutask_data *data, size_t axis, size_t *size);

// Another handle, with a shape of as many elements.
cutask_status cutask_data_reshape(const cutask_data *data, size_t rank, const size_t *shape, cutask_data **result);

// A block of the first axis, from `start` to before `end`. Tasks on parts that do not overlap run side by side.
cutask_status cutask_data_rows(const cutask_data *data, size_t start, size_t end, cutask_data **result);

// A rectangle of a tile, or of an array with two axes.
cutask_status cutask_data_tile(const cutask_data *data,
                               size_t row_start,
                               size_t row_end,
                               size_t column_start,
                               size_t column_end,
                               cutask_data **result);

// Another handle, which tasks use in the memory of `place`.
cutask_status cutask_data_at(const cutask_data *data, const cutask_place *place, cutask_data **result);

// Copies the contents, as of this call's place in the order, into `buffer`. That has exactly their `size` in bytes, and
// must outlive the task.
cutask_status cutask_data_download(const cutask_data *data, void *buffer, size_t size, cutask_task **task);

// Writes adopted memory back behind its tasks, and lets go of it. The data then has no contents, unless it is frozen.
cutask_status cutask_data_give_back(const cutask_data *data, cutask_task **task);

// A handle of the same flow, whose tasks run at `place`.
cutask_status cutask_flow_on(const cutask_flow *flow, const cutask_place *place, cutask_flow **result);

// One whose tasks have this name in errors and traces. A process can use 65,536 different names.
cutask_status cutask_flow_named(const cutask_flow *flow, const char *name, cutask_flow **result);

// One whose tasks have this priority.
cutask_status cutask_flow_priority(const cutask_flow *flow, cutask_priority priority, cutask_flow **result);

// One whose kernels are never batched.
cutask_status cutask_flow_unbatched(const cutask_flow *flow, cutask_flow **result);

// One whose tasks, once accepted, are past cancelling and deadlines.
cutask_status cutask_flow_uncancellable(const cutask_flow *flow, cutask_flow **result);

// One whose tasks fail, unrun, if they have not begun so long after this call.
cutask_status cutask_flow_deadline(const cutask_flow *flow, uint32_t milliseconds, cutask_flow **result);

// A task that ends when all that the flow has been given so far have, with the flow's first failure.
cutask_status cutask_flow_fence(const cutask_flow *flow, cutask_task **fence);

// Makes the flow's later tasks wait for a fence.
cutask_status cutask_flow_wait_for(const cutask_flow *flow, const cutask_task *fence);

// Stops every task that has not begun or reached the device, and refuses new ones for good.
cutask_status cutask_flow_cancel(const cutask_flow *flow);

// Returns the flow's first failure, which later fences then do not have.
cutask_status cutask_flow_clear_failure(const cutask_flow *flow);

// Starts copying an array to the flow's place.
cutask_status cutask_flow_prefetch(const cutask_flow *flow, const cutask_data *data, cutask_task **task);

// Blocks for at most `milliseconds`, or for ever with -1. It gives the task's status, or `CUTASK_PENDING`.
cutask_status cutask_task_wait(const cutask_task *task, int milliseconds);

// Lends a descriptor that is readable from the task's end on, for `poll` or an event loop. `cutask_task_wait` then gives
// the status at once. Do not close it: it lasts as long as the handle.
cutask_status cutask_task_fd(const cutask_task *task,
                             int *fd);

// Has `done` called once when the task has ended, on another thread, where it may block. That happens also if the handle
// is released first, and not if this call fails.
cutask_status cutask_task_then(const cutask_task *task,
                               cutask_done_fn done,
                               void *user);

// At least one thread for each of so many points.
cutask_grid cutask_grid_over(size_t points);

// Like `<<<blocks, threads>>>`.
cutask_grid cutask_grid_new(size_t blocks, size_t threads);

// As many blocks as the place can run at once, for a kernel that loops over its work.
cutask_grid cutask_grid_occupancy(void);

// Declares a kernel from a signature such as "axpy(a: f32, x: &[f32], y: &mut [f32])". A slice is a pointer and a `size_t`
// in `cuda`, which must stay inside its arguments. `twin` does the whole job on the CPU, and if it fails, so does its
// device. Either can be null.
cutask_status cutask_kernel_new(const char *signature,
                                const char *cuda,
                                cutask_host_fn twin,
                                void *user,
                                cutask_drop_fn drop,
                                cutask_kernel **kernel);

// The same from a module. `entry` is the kernel's name there, or null for that of the signature.
cutask_status cutask_kernel_from_module(const char *signature,
                                        const cutask_module *module,
                                        const char *entry,
                                        cutask_host_fn twin,
                                        void *user,
                                        cutask_drop_fn drop,
                                        cutask_kernel **kernel);

// The same from a `CUfunction`, which stays loaded while the kernel or its tasks last, and runs only in its own context.
cutask_status cutask_kernel_from_function(const char *signature,
                                          void *function,
                                          cutask_host_fn twin,
                                          void *user,
                                          cutask_drop_fn drop,
                                          cutask_kernel **kernel);

// Declares an elementwise function from a signature such as "saxpy(a: f32, x: [f32], y: [f32]) -> f32", a CUDA
// `expression`, and a `prelude` of source that this can use. `twin` is called once, and its last span is the output. Any
// of the three can be null.
cutask_status cutask_map_new(const char *signature,
                             const char *expression,
                             const char *prelude,
                             cutask_host_fn twin,
                             void *user,
                             cutask_drop_fn drop,
                             cutask_kernel **map);

// Submits a kernel.
cutask_status cutask_flow_launch(const cutask_flow *flow,
                                 const cutask_kernel *kernel,
                                 cutask_grid grid,
                                 size_t count,
                                 const cutask_arg *args,
                                 cutask_task **task);

// The same, also ordered by `access`, which is usually of tokens.
cutask_status cutask_flow_launch_with(const cutask_flow *flow,
                                      const cutask_kernel *kernel,
                                      cutask_grid grid,
                                      size_t count,
                                      const cutask_arg *args,
                                      size_t access_count,
                                      const cutask_access *access,
                                      cutask_task **task);

// Sets each element of `out` to a map's value at that position.
cutask_status cutask_flow_map(const cutask_flow *flow,
                              const cutask_kernel *map,
                              size_t count,
                              const cutask_arg *args,
                              const cutask_data *out,
                              cutask_task **task);

// CUDA C++ source.
cutask_status cutask_module_cuda(const char *source, cutask_module **module);

cutask_status cutask_module_ptx(const char *ptx, cutask_module **module);

// A cubin or a fatbin.
cutask_status cutask_module_binary(const void *image, size_t size, cutask_module **module);

// A file of any of those kinds, told apart by its extension.
cutask_status cutask_module_file(const char *path, cutask_module **module);

// Another module, with one more folder to search for headers.
cutask_status cutask_module_include_dir(const cutask_module *module, const char *path, cutask_module **result);

// One with a macro.
cutask_status cutask_module_define(const cutask_module *module,
                                   const char *name,
                                   const char *value,
                                   cutask_module **result);

// One with the text of `#include "name"`.
cutask_status cutask_module_header(const cutask_module *module,
                                   const char *name,
                                   const char *source,
                                   cutask_module **result);

// One with another option for the compiler.
cutask_status cutask_module_option(const cutask_module *module, const char *flag, cutask_module **result);

// One that is compiled only by "nvrtc" or only by "nvcc".
cutask_status cutask_module_compiler(const cutask_module *module, const char *name, cutask_module **result);

// One with an instance of a kernel template, so that this shares the module's variables.
cutask_status cutask_module_instance(const cutask_module *module, const char *name, cutask_module **result);

// Submits a function that is given its data in host memory, and may block. Once begun, it runs to its end. In a recording
// it runs at each replay.
cutask_status cutask_flow_host(const cutask_flow *flow,
                               size_t count,
                               const cutask_access *access,
                               cutask_host_fn function,
                               void *user,
                               cutask_drop_fn drop,
                               cutask_task **task);

// Submits a function that puts work on a stream, on a worker thread whose context is the place's. In a recording on a GPU
// its work is captured, and it may be called again.
cutask_status cutask_flow_stream_task(const cutask_flow *flow,
                                      size_t count,
                                      const cutask_access *access,
                                      cutask_stream_fn function,
                                      void *user,
                                      cutask_drop_fn drop,
                                      cutask_task **task);

// Opens a block: a task whose work you put on `stream`, using only `spans`, which has room for one per access. It blocks
// until the task can be issued, which on the CPU is after its predecessors. A recording refuses it.
cutask_status cutask_flow_stream(const cutask_flow *flow,
                                 size_t count,
                                 const cutask_access *access,
                                 cutask_span *spans,
                                 void **stream,
                                 cutask_block **block);

// Ends a block on any thread, without waiting for the GPU, and releases it. With an `error`, its task fails, and what it
// writes counts as failed until it is overwritten.
cutask_status cutask_block_close(cutask_block *block,
                                 const char *error,
                                 cutask_task **task);

// Overwrites every element with a value of `size` bytes.
cutask_status cutask_flow_fill(const cutask_flow *flow,
                               const cutask_data *data,
                               const void *value,
                               size_t size,
                               cutask_task **task);

// Copies an array or a tile into one of the same type and shape.
cutask_status cutask_flow_copy(const cutask_flow *flow,
                               const cutask_data *source,
                               const cutask_data *target,
                               cutask_task **task);

// Writes `source` into `target`, starting at `offset` along `axis`.
cutask_status cutask_flow_copy_at(const cutask_flow *flow,
                                  const cutask_data *source,
                                  const cutask_data *target,
                                  size_t axis,
                                  size_t offset,
                                  cutask_task **task);

// The same at an offset that a graph can change, which is a `CUTASK_U64`.
cutask_status cutask_flow_copy_at_scalar(const cutask_flow *flow,
                                         const cutask_data *source,
                                         const cutask_data *target,
                                         size_t axis,
                                         const cutask_scalar *offset,
                                         cutask_task **task);

// Copies what is chosen along the first `count` axes into a new array. Lists on several axes choose every combination.
cutask_status cutask_flow_get(const cutask_flow *flow,
                              const cutask_data *source,
                              size_t count,
                              const cutask_select *select,
                              cutask_data **result);

// The same, but it overwrites `target`.
cutask_status cutask_flow_get_into(const cutask_flow *flow,
                                   const cutask_data *source,
                                   size_t count,
                                   const cutask_select *select,
                                   const cutask_data *target,
                                   cutask_task **task);

// Writes `values` to what is chosen.
cutask_status cutask_flow_set(const cutask_flow *flow,
                              const cutask_data *target,
                              size_t count,
                              const cutask_select *select,
                              const cutask_data *values,
                              cutask_task **task);

// Writes one value to all that is chosen.
cutask_status cutask_flow_set_all(const cutask_flow *flow,
                                  const cutask_data *target,
                                  size_t count,
                                  const cutask_select *select,
                                  const void *value,
                                  size_t size,
                                  cutask_task **task);

// Overwrites the one element of `out`, as do the four after it. For `CUTASK_F16` and `CUTASK_BF16`, sums, dot products and
// norms are `CUTASK_F32`. A norm is real.
cutask_status cutask_flow_sum(const cutask_flow *flow,
                              const cutask_data *x,
                              const cutask_data *out,
                              cutask_task **task);

cutask_status cutask_flow_dot(const cutask_flow *flow,
                              const cutask_data *x,
                              const cutask_data *y,
                              const cutask_data *out,
                              cutask_task **task);

cutask_status cutask_flow_norm(const cutask_flow *flow,
                               const cutask_data *x,
                               const cutask_data *out,
                               cutask_task **task);

cutask_status cutask_flow_min(const cutask_flow *flow,
                              const cutask_data *x,
                              const cutask_data *out,
                              cutask_task **task);

cutask_status cutask_flow_max(const cutask_flow *flow,
                              const cutask_data *x,
                              const cutask_data *out,
                              cutask_task **task);

// Sets each element of `out` to the sum of `x` up to and including that position.
cutask_status cutask_flow_inclusive_scan(const cutask_flow *flow,
                                         const cutask_data *x,
                                         const cutask_data *out,
                                         cutask_task **task);

// Sets each element of `out` to the sum of `x` before that position.
cutask_status cutask_flow_exclusive_scan(const cutask_flow *flow,
                                         const cutask_data *x,
                                         const cutask_data *out,
                                         cutask_task **task);

// Holds while the one element of `value` is above `bound`, which has its type and `size` bytes.
cutask_status cutask_condition_above(const cutask_data *value,
                                     const void *bound,
                                     size_t size,
                                     cutask_condition **condition);

cutask_status cutask_condition_below(const cutask_data *value,
                                     const void *bound,
                                     size_t size,
                                     cutask_condition **condition);

cutask_status cutask_condition_at_least(const cutask_data *value,
                                        const void *bound,
                                        size_t size,
                                        cutask_condition **condition);

cutask_status cutask_condition_at_most(const cutask_data *value,
                                       const void *bound,
                                       size_t size,
                                       cutask_condition **condition);

cutask_status cutask_condition_nonzero(const cutask_data *value, cutask_condition **condition);

cutask_status cutask_condition_and(const cutask_condition *a, const cutask_condition *b, cutask_condition **result);

cutask_status cutask_condition_or(const cutask_condition *a, const cutask_condition *b, cutask_condition **result);

cutask_status cutask_condition_not(const cutask_condition *condition, cutask_condition **result);

// One that a loop tests only before every so many turns, which makes turns cheaper.
cutask_status cutask_condition_every(const cutask_condition *condition, uint32_t turns, cutask_condition **result);

// Records the tasks of `body`, and blocks until their graph is built. Data that it makes starts afresh at each replay.
cutask_status cutask_flow_record(const cutask_flow *flow, cutask_body_fn body, void *user, cutask_graph **graph);

// Submits the graph's tasks as one.
cutask_status cutask_flow_replay(const cutask_flow *flow, const cutask_graph *graph, cutask_task **task);

// Submits the tasks of `body` as one replay of a cached graph, with what differs patched.
cutask_status cutask_flow_cached(const cutask_flow *flow,
                                 const cutask_graph_cache *cache,
                                 cutask_body_fn body,
                                 void *user);

// Runs the tasks of `body` so many times. Loops and branches nest, and can be recorded.
cutask_status cutask_flow_repeat(const cutask_flow *flow,
                                 uint64_t count,
                                 cutask_body_fn body,
                                 void *user,
                                 cutask_task **task);

// Runs them while `condition` holds, at most `cap` times. `status` gets one `cutask_loop_status`, or is null.
cutask_status cutask_flow_repeat_while(const cutask_flow *flow,
                                       const cutask_condition *condition,
                                       uint64_t cap,
                                       cutask_body_fn body,
                                       void *user,
                                       cutask_data **status);

// Runs them if `condition` holds.
cutask_status cutask_flow_when(const cutask_flow *flow,
                               const cutask_condition *condition,
                               cutask_body_fn body,
                               void *user,
                               cutask_task **task);

// Runs the tasks of `then` if `condition` holds, and else those of `otherwise`.
cutask_status cutask_flow_branch(const cutask_flow *flow,
                                 const cutask_condition *condition,
                                 cutask_body_fn then,
                                 cutask_body_fn otherwise,
                                 void *user,
                                 cutask_task **task);

// Calls `body` for each position of the grid, with a flow at its place, and submits all their tasks or none.
cutask_status cutask_flow_across(const cutask_flow *flow,
                                 const cutask_place_grid *grid,
                                 cutask_position_fn body,
                                 void *user,
                                 cutask_task **task);

// Makes later replays use `other` in place of the array that was `recorded`. Nothing is copied.
cutask_status cutask_graph_bind(const cutask_graph *graph, const cutask_data *recorded, const cutask_data *other);

// The array that replays now use in place of `recorded`.
cutask_status cutask_graph_bound(const cutask_graph *graph, const cutask_data *recorded, cutask_data **result);

// Makes later replays pass `value` wherever `scalar` was passed.
cutask_status cutask_graph_set(const cutask_graph *graph, const cutask_scalar *scalar, const void *value, size_t size);

// Another graph of the same tasks, with temporaries of its own, which can run beside this one.
cutask_status cutask_graph_instance(const cutask_graph *graph, cutask_graph **result);

// Its tasks and their dependencies, in Graphviz's DOT language.
cutask_status cutask_graph_to_dot(const cutask_graph *graph, cutask_text **text);

cutask_status cutask_graph_cache_new(size_t capacity, cutask_graph_cache **cache);

cutask_status cutask_scalar_new(cutask_dtype dtype, const void *value, size_t size, cutask_scalar **scalar);

// The runtime's device at this index.
cutask_status cutask_place_device(size_t index, cutask_place **place);

// The host, where a kernel runs its twin.
cutask_status cutask_place_host(cutask_place **place);

// Whichever device the runtime picks for each task.
cutask_status cutask_place_any(cutask_place **place);

// The place that this thread has entered, or else its current GPU, or else the first device.
cutask_status cutask_place_current(cutask_place **place);

// Where its tasks use their data.
cutask_status cutask_place_data_place(const cutask_place *place, cutask_place **result);

// The same place, whose tasks use their data in the memory of `data`.
cutask_status cutask_place_with_data_place(const cutask_place *place, const cutask_place *data, cutask_place **result);

cutask_status cutask_place_equal(const cutask_place *a, const cutask_place *b, bool *equal);

// Splits a device into `count` green contexts of at least `processors` SMs each, and blocks. `groups` has room for their
// places. `rest`, unless it is null, gets the place of the SMs that are left, or null if there are none.
cutask_status cutask_runtime_split(const cutask_runtime *runtime,
                                   size_t device,
                                   size_t count,
                                   uint32_t processors,
                                   cutask_place **groups,
                                   cutask_place **rest);

// A place whose tasks run in a `CUcontext` of yours, which has to outlive them. It blocks.
cutask_status cutask_runtime_adopt_context(const cutask_runtime *runtime,
                                           size_t device,
                                           void *context,
                                           cutask_place **place);

// `places` has `count` items, one for each position of the shape.
cutask_status cutask_place_grid_new(size_t rank,
                                    const size_t *shape,
                                    size_t count,
                                    cutask_place *const *places,
                                    cutask_place_grid **grid);

// The same places, in the same order, along other axes.
cutask_status cutask_place_grid_reshape(const cutask_place_grid *grid,
                                        size_t rank,
                                        const size_t *shape,
                                        cutask_place_grid **result);

// Lends its shape, which lasts as long as the handle.
cutask_status cutask_place_grid_shape(const cutask_place_grid *grid, size_t *rank, const size_t **shape);

// The place at a position.
cutask_status cutask_place_grid_place(const cutask_place_grid *grid, size_t position, cutask_place **place);

// A position's share of `length` items, when those are blocked over all positions.
cutask_status cutask_place_grid_block(const cutask_place_grid *grid,
                                      size_t position,
                                      size_t length,
                                      size_t *start,
                                      size_t *end);

// Makes a place's context this thread's current one. `context`, unless it is null, gets the `CUcontext`.
cutask_status cutask_runtime_enter(const cutask_runtime *runtime, const cutask_place *place, void **context);

// Leaves the place that this thread has entered last, and restores the context before it.
cutask_status cutask_runtime_leave(const cutask_runtime *runtime);

// A stream of the place that no task uses.
cutask_status cutask_runtime_stream(const cutask_runtime *runtime,
                                    const cutask_place *place,
                                    void **stream,
                                    cutask_lease **lease);

// Memory within the place's budget, with unspecified contents, which no task knows. The host's is pinned. It blocks.
cutask_status cutask_runtime_allocate(const cutask_runtime *runtime,
                                      const cutask_place *place,
                                      size_t size,
                                      void **memory,
                                      cutask_lease **lease);

// Whether one of your streams is being captured.
cutask_status cutask_runtime_is_capturing(const cutask_runtime *runtime, void *stream, bool *capturing);

// Makes one of your streams wait for a fence on the device. It blocks until the fence's tasks have been issued.
cutask_status cutask_fence_before(const cutask_task *fence, void *stream);

// A new flow whose tasks come after the work on one of your streams, or go into its capture. Keep the stream until the
// flow is joined or released.
cutask_status cutask_flow_on_stream(const cutask_flow *flow, void *stream, cutask_flow **result);

// Makes the stream of such a flow wait for its tasks, or puts them into its capture. It blocks until they have been
// issued.
cutask_status cutask_flow_join(const cutask_flow *flow, cutask_joined **joined);

// Tells the runtime that your graph has been launched on `stream`, so that later tasks wait for it.
cutask_status cutask_joined_launched(const cutask_joined *joined, void *stream, cutask_task **task);

// Splits the first axis that is longer than 1 over the last grid axis.
cutask_status cutask_partition_blocked(cutask_partition **partition);

// The same, but it splits `axis` if that is a later one.
cutask_status cutask_partition_blocked_on(size_t axis, cutask_partition **partition);

// Deals coordinates out in turn, with the axes of the shape and the grid paired from the last.
cutask_status cutask_partition_cyclic(cutask_partition **partition);

// Deals the last axis out, `tile` coordinates at a time.
cutask_status cutask_partition_tiled(size_t tile, cutask_partition **partition);

cutask_status cutask_partition_custom(cutask_mapper_fn mapper,
                                      void *user,
                                      cutask_drop_fn drop,
                                      cutask_partition **partition);

// Divides each axis of `shape` by its one of `rules`. Each grid axis that is longer than 1 is named by one rule, or is
// among the `replicated_count` `replicated` ones.
cutask_status cutask_partition_structured(size_t rank,
                                          const size_t *shape,
                                          size_t grid_rank,
                                          const size_t *grid,
                                          const cutask_rule *rules,
                                          size_t replicated_count,
                                          const size_t *replicated,
                                          cutask_partition **partition);

// A structured partition from leaves that count through `padded_shape` like the digits of a number.
cutask_status cutask_partition_from_leaves(size_t rank,
                                           const size_t *shape,
                                           const size_t *padded_shape,
                                           size_t grid_rank,
                                           const size_t *grid,
                                           size_t count,
                                           const cutask_leaf *leaves,
                                           size_t replicated_count,
                                           const size_t *replicated,
                                           cutask_partition **partition);

// Lends the padded shape and the leaves of a structured partition, which last as long as the handle.
cutask_status cutask_partition_leaves(const cutask_partition *partition,
                                      const size_t **padded_shape,
                                      size_t *count,
                                      const cutask_leaf **leaves);

// The same partition, with so many elements of each block asked where the vote is sampled.
cutask_status cutask_partition_probes(const cutask_partition *partition, size_t probes, cutask_partition **result);

// The position that owns the element at `coordinates`.
cutask_status cutask_partition_owner(const cutask_partition *partition,
                                     size_t rank,
                                     const size_t *shape,
                                     size_t grid_rank,
                                     const size_t *grid,
                                     const size_t *coordinates,
                                     size_t *position);

// The elements of one position. `len`, unless it is null, gets their number.
cutask_status cutask_partition_part(const cutask_partition *partition,
                                    size_t rank,
                                    const size_t *shape,
                                    size_t grid_rank,
                                    const size_t *grid,
                                    size_t position,
                                    size_t *len,
                                    cutask_index_map *map);

// The row-major index in the whole array of a part's element `local`.
cutask_status cutask_index_map_global(const cutask_index_map *map, size_t local, size_t *index);

// The CUDA C++ declaration of `cutask::IndexMap`, for `cutask_module_header`. It lasts for good.
const char *cutask_index_map_header(void);

// Predicts where an array's memory would lie, in blocks of `granularity` bytes, or of 2 MiB for 0. It needs no runtime.
cutask_status cutask_partition_evaluate(const cutask_partition *partition,
                                        size_t rank,
                                        const size_t *shape,
                                        size_t grid_rank,
                                        const size_t *grid,
                                        size_t element_size,
                                        size_t granularity,
                                        cutask_placement **placement);

// Zeroed data in one address range, whose blocks lie on the places of a grid. It blocks.
cutask_status cutask_runtime_composite(const cutask_runtime *runtime,
                                       cutask_dtype dtype,
                                       size_t rank,
                                       const size_t *shape,
                                       const cutask_place_grid *grid,
                                       const cutask_partition *partition,
                                       cutask_data **data);

// Predicts what `cutask_runtime_composite` would do.
cutask_status cutask_runtime_evaluate(const cutask_runtime *runtime,
                                      cutask_dtype dtype,
                                      size_t rank,
                                      const size_t *shape,
                                      const cutask_place_grid *grid,
                                      const cutask_partition *partition,
                                      cutask_placement **placement);

// Where the blocks of composite data lie.
cutask_status cutask_data_placement(const cutask_data *data, cutask_placement **placement);

// The share of the elements that lie with their owner. `is_estimate`, unless it is null, tells whether it was sampled.
cutask_status cutask_placement_accuracy(const cutask_placement *placement, bool *is_estimate, double *accuracy);

// The bytes of a block.
cutask_status cutask_placement_granularity(const cutask_placement *placement, size_t *bytes);

// Lends the bytes that lie with each position, which last as long as the handle.
cutask_status cutask_placement_bytes_per_position(const cutask_placement *placement,
                                                  size_t *count,
                                                  const size_t **bytes);

// Lends its runs, in the order of their bytes.
cutask_status cutask_placement_runs(const cutask_placement *placement, size_t *count, const cutask_run **runs);

// Connects this process as the rank that torchrun, mpirun or srun has made it, and blocks. A null `place` is the rank's
// own device. `milliseconds` bounds connecting, each operation and closing, and 0 is five minutes.
cutask_status cutask_communicator_from_env(const cutask_runtime *runtime,
                                           const cutask_place *place,
                                           uint32_t milliseconds,
                                           cutask_communicator **communicator);

// Writes `CUTASK_ID_SIZE` bytes for the ranks of one communicator to share, and blocks.
cutask_status cutask_communicator_new_id(const cutask_runtime *runtime, void *id);

// Like `cutask_communicator_from_env`, for `rank` of the `size` ranks that share `id`. A null `place` is the first device.
cutask_status cutask_communicator_connect(const cutask_runtime *runtime,
                                          const void *id,
                                          size_t rank,
                                          size_t size,
                                          const cutask_place *place,
                                          uint32_t milliseconds,
                                          cutask_communicator **communicator);

cutask_status cutask_communicator_rank(const cutask_communicator *communicator, size_t *rank);

cutask_status cutask_communicator_size(const cutask_communicator *communicator, size_t *size);

// Where its operations run.
cutask_status cutask_communicator_place(const cutask_communicator *communicator, cutask_place **place);

// Overwrites every rank's `out` with the ranks' `x`, combined element by element.
cutask_status cutask_communicator_all_reduce(const cutask_communicator *communicator,
                                             const cutask_flow *flow,
                                             const cutask_data *x,
                                             const cutask_data *out,
                                             cutask_rank_reduction reduction,
                                             cutask_task **task);

// The same, with the result in `x`.
cutask_status cutask_communicator_all_reduce_in_place(const cutask_communicator *communicator,
                                                      const cutask_flow *flow,
                                                      const cutask_data *x,
                                                      cutask_rank_reduction reduction,
                                                      cutask_task **task);

// Like `cutask_communicator_all_reduce`, but only the `out` of `root` is overwritten.
cutask_status cutask_communicator_reduce(const cutask_communicator *communicator,
                                         const cutask_flow *flow,
                                         const cutask_data *x,
                                         const cutask_data *out,
                                         cutask_rank_reduction reduction,
                                         size_t root,
                                         cutask_task **task);

// Like `cutask_communicator_all_reduce`, but each rank's `out` gets only its part of the result.
cutask_status cutask_communicator_reduce_scatter(const cutask_communicator *communicator,
                                                 const cutask_flow *flow,
                                                 const cutask_data *x,
                                                 const cutask_data *out,
                                                 cutask_rank_reduction reduction,
                                                 cutask_task **task);

// Overwrites every other rank's `x` with that of `root`.
cutask_status cutask_communicator_broadcast(const cutask_communicator *communicator,
                                            const cutask_flow *flow,
                                            const cutask_data *x,
                                            size_t root,
                                            cutask_task **task);

// Overwrites `out` with all the ranks' `x`, by rank.
cutask_status cutask_communicator_all_gather(const cutask_communicator *communicator,
                                             const cutask_flow *flow,
                                             const cutask_data *x,
                                             const cutask_data *out,
                                             cutask_task **task);

// Sends each rank its part of `x`, and overwrites `out` with what arrives, by rank.
cutask_status cutask_communicator_all_to_all(const cutask_communicator *communicator,
                                             const cutask_flow *flow,
                                             const cutask_data *x,
                                             const cutask_data *out,
                                             cutask_task **task);

// It can last until that rank receives.
cutask_status cutask_communicator_send(const cutask_communicator *communicator,
                                       const cutask_flow *flow,
                                       const cutask_data *x,
                                       size_t to,
                                       cutask_task **task);

// Overwrites `out` with what another rank sends.
cutask_status cutask_communicator_receive(const cutask_communicator *communicator,
                                          const cutask_flow *flow,
                                          const cutask_data *out,
                                          size_t source,
                                          cutask_task **task);

// Sends and receives at the same time.
cutask_status cutask_communicator_exchange(const cutask_communicator *communicator,
                                           const cutask_flow *flow,
                                           const cutask_data *x,
                                           size_t to,
                                           const cutask_data *out,
                                           size_t source,
                                           cutask_task **task);

// Ends when every rank has come this far in the communicator's operations.
cutask_status cutask_communicator_barrier(const cutask_communicator *communicator,
                                          const cutask_flow *flow,
                                          cutask_task **task);

// Breaks the communicator, and fails its unfinished operations.
cutask_status cutask_communicator_abort(const cutask_communicator *communicator);

// Ends the communicator after its operations. Wait for it before the process exits, and release the handle as ever.
cutask_status cutask_communicator_close(const cutask_communicator *communicator, cutask_task **task);

// Lends its characters, which last as long as the handle.
cutask_status cutask_text_chars(const cutask_text *text, const char **chars);

// "cuda" or "host", which lasts for good.
cutask_status cutask_runtime_backend(const cutask_runtime *runtime, const char **name);

// A sentence on what has run so far, where, and why there.
cutask_status cutask_runtime_report(const cutask_runtime *runtime, cutask_text **text);

// The tasks so far and their dependencies, in Graphviz's DOT language. It needs the option `task_graph`.
cutask_status cutask_runtime_task_graph(const cutask_runtime *runtime, cutask_text **text);

// One of "devices", "in_flight" and "held", or of the totals "gpu_tasks", "cpu_tasks", "batched_tasks", "host_tasks",
// "failed_tasks", "host_driven_controls", "bytes_uploaded" and "bytes_downloaded".
cutask_status cutask_runtime_count(const cutask_runtime *runtime, const char *name, uint64_t *value);

// The bytes of a place's memory that are "live", "cached" or "pinned", their "peak" or "budget", or the totals "moved_in"
// and "moved_out".
cutask_status cutask_runtime_usage(const cutask_runtime *runtime,
                                   const cutask_place *place,
                                   const char *name,
                                   uint64_t *value);

// The "ordinal", "memory", "processors", "max_shared_memory" or "compute_capability" of what runs a place's tasks. The
// last is 90 for 9.0, and 0 on the CPU.
cutask_status cutask_runtime_device_of(const cutask_runtime *runtime,
                                       const cutask_place *place,
                                       const char *name,
                                       uint64_t *value);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* CUTASK_H */
