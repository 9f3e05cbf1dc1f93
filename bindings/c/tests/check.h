// What the tests share. Each has a new runtime and flow, and its handles are released in a random order.

#include <cutask.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EXPECT(holds) expect(holds, #holds, __FILE__, __LINE__)
#define OK(call) EXPECT((call) == CUTASK_OK)
#define FAILS(call, kind, words) EXPECT((call) == CUTASK_ERROR_##kind && strstr(cutask_last_error(), words))
// Declares a handle, and makes it with a function whose last parameter it is.
#define NEW(type, name, function, ...)                                                                                 \
    cutask_##type *name;                                                                                               \
    OK(cutask_##function(__VA_ARGS__, &name));                                                                         \
    keep(name)
#define HOLDS(data, ...)                                                                                               \
    do {                                                                                                               \
        int wanted_[] = {__VA_ARGS__};                                                                                 \
        EXPECT(holds(data, wanted_, sizeof wanted_));                                                                  \
    } while (0)
#define INTS(...) ints(sizeof((int[]){__VA_ARGS__}) / sizeof(int), (int[]){__VA_ARGS__})
#define RUN(test) run(#test, test)

extern cutask_runtime *runtime;
extern cutask_flow *flow;
// add(amount: i32, x: &mut [i32])
extern cutask_kernel *add;
extern const char *const ADD, *const ADD_SOURCE;
extern bool on_gpu;

void expect(bool holds, const char *claim, const char *file, int line);
void *keep(void *handle);
void run(const char *name, void (*test)(void));
int summary(void);

int add_twin(void *user, const cutask_span *spans);
cutask_data *ints(size_t count, const int *values);
bool holds(const cutask_data *data, const void *expected, size_t size);
cutask_status increase(const cutask_flow *on, const cutask_data *x, int amount, cutask_task **task);
// Waits for a task, and releases it.
cutask_status finish(cutask_task *task);
// Whether a handle's text has the words.
bool says(const cutask_text *text, const char *words);
cutask_place *device(size_t index);
cutask_place *host(void);
// Adds 1 to the `int` at `user`, atomically.
void count(void *user);
int counted(int *counter);
void until(int *counter, int least);

// Keeps a host task running on `x` until `resume` is called.
cutask_task *stall(const cutask_flow *on, const cutask_data *x);
void resume(void);

#ifdef __cplusplus
}
#endif
