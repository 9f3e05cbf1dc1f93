#include "check.h"

#define SHAPE(...) sizeof((size_t[]){__VA_ARGS__}) / sizeof(size_t), (size_t[]){__VA_ARGS__}

static void data_is_copied_in_and_out(void) {
    int values[] = {1, 2, 3, 4, 5, 6}, seven = 7;
    size_t rank, size;
    cutask_dtype dtype;
    NEW(data, x, data_new, CUTASK_I32, SHAPE(2, 3), values);
    values[0] = 99;
    NEW(data, row, data_rows, x, 1, 2);
    NEW(data, tile, data_tile, x, 0, 2, 1, 3);
    NEW(data, flat, data_reshape, x, SHAPE(6));
    OK(increase(flow, row, 10, NULL));
    HOLDS(flat, 1, 2, 3, 14, 15, 16);
    HOLDS(tile, 2, 3, 15, 16);
    NEW(data, other, data_like, tile);
    OK(cutask_flow_copy(flow, tile, other, NULL));
    HOLDS(other, 2, 3, 15, 16);
    OK(cutask_data_dtype(tile, &dtype) || cutask_data_rank(tile, &rank) || cutask_data_shape(x, 1, &size));
    EXPECT(dtype == CUTASK_I32 && rank == 2 && size == 3);
    NEW(data, full, data_full, CUTASK_I32, SHAPE(2), &seven, sizeof seven);
    HOLDS(full, 7, 7);
    NEW(data, number, data_zeros, CUTASK_I32, 0, NULL);
    HOLDS(number, 0);
    NEW(data, empty, data_new, CUTASK_I32, SHAPE(0, 2), values);
    NEW(task, nothing, data_download, empty, NULL, 0);
    OK(cutask_task_wait(nothing, -1));
}

static void a_download_is_of_its_call_and_needs_no_waiter(void) {
    size_t size = 1 << 20;
    int *first = malloc(size * sizeof(int)), *second = malloc(size * sizeof(int));
    NEW(data, x, data_zeros, CUTASK_I32, 1, &size);
    stall(flow, x);
    OK(cutask_data_download(x, first, size * sizeof(int), NULL));
    OK(cutask_flow_fill(flow, x, &(int){5}, sizeof(int), NULL));
    OK(cutask_data_download(x, second, size * sizeof(int), NULL));
    resume();
    NEW(task, shutdown, runtime_shutdown, runtime);
    OK(cutask_task_wait(shutdown, -1));
    EXPECT(first[size - 1] == 0 && second[size - 1] == 5);
    free(first), free(second);
}

static void bad_data_is_refused(void) {
    int room[3] = {0};
    cutask_data *x = INTS(1, 2), *made = x;
    cutask_task *task;
    FAILS(cutask_data_new(0, SHAPE(1), room, &made), INVALID_INPUT, "CUTASK_F32");
    EXPECT(!made);
    FAILS(cutask_data_new(17, SHAPE(1), room, &made), INVALID_INPUT, "is 17");
    FAILS(cutask_data_new(CUTASK_I32, SIZE_MAX, (size_t[]){1}, room, &made), INVALID_INPUT, "at most 32");
    FAILS(cutask_data_new(CUTASK_I32, 1, NULL, room, &made), INVALID_INPUT, "`shape` of `cutask_data_new`");
    FAILS(cutask_data_new(CUTASK_I32, SHAPE(SIZE_MAX, 2), room, &made), INVALID_INPUT, "overflows");
    FAILS(cutask_data_new(CUTASK_I32, SHAPE(1), room, NULL), INVALID_INPUT, "the result");
    FAILS(cutask_data_full(CUTASK_F64, SHAPE(1), room, 4, &made), INVALID_INPUT, "4 bytes");
    FAILS(cutask_data_rows(x, 1, 3, &made), INVALID_INPUT, "3");
    FAILS(cutask_data_shape(x, 1, &(size_t){0}), INVALID_INPUT, "the shape is [2]");
    FAILS(cutask_data_download(x, room, sizeof room, &task), INVALID_INPUT, "8 bytes");
    FAILS(cutask_data_download(x, NULL, 8, &task), INVALID_INPUT, "`buffer`");
    FAILS(cutask_data_named(x, "caf\xe9"), INVALID_INPUT, "UTF-8");
    FAILS(cutask_flow_fill(flow, x, room, 8, &task), INVALID_INPUT, "8 bytes");
    FAILS(cutask_flow_fill(flow, x, room, SIZE_MAX, &task), INVALID_INPUT, "at most");
    FAILS(cutask_data_give_back(x, &task), INVALID_INPUT, "not adopted");
    EXPECT(!made && !task && !room[0]);

    NEW(data, unwritten, data_like, x);
    OK(cutask_data_named(unwritten, "caf\xc3\xa9") || cutask_data_freeze(x));
    FAILS(increase(flow, unwritten, 1, NULL), NO_CONTENTS, "caf\xc3\xa9");
    FAILS(increase(flow, x, 1, NULL), INVALID_INPUT, "frozen");
    HOLDS(x, 1, 2);
}

static void operations_match_their_definitions(void) {
    cutask_data *x = INTS(3, -1, 4, 1), *out = INTS(0), *all = INTS(0, 0, 0, 0);
    OK(cutask_flow_sum(flow, x, out, NULL));
    HOLDS(out, 7);
    OK(cutask_flow_dot(flow, x, x, out, NULL));
    HOLDS(out, 27);
    OK(cutask_flow_min(flow, x, out, NULL));
    HOLDS(out, -1);
    OK(cutask_flow_max(flow, x, out, NULL));
    HOLDS(out, 4);
    OK(cutask_flow_inclusive_scan(flow, x, all, NULL));
    HOLDS(all, 3, 2, 6, 7);
    OK(cutask_flow_exclusive_scan(flow, x, all, NULL) || cutask_flow_copy_at(flow, out, all, 0, 1, NULL));
    HOLDS(all, 0, 4, 2, 6);
    NEW(data, sides, data_new, CUTASK_F32, SHAPE(2), ((float[]){3, 4}));
    NEW(data, length, data_zeros, CUTASK_F32, SHAPE(1));
    OK(cutask_flow_norm(flow, sides, length, NULL));
    EXPECT(holds(length, &(float){5}, sizeof(float)));
    FAILS(cutask_flow_sum(flow, sides, out, NULL), INVALID_INPUT, "f32");
}

static void selections_of_every_kind(void) {
    NEW(data, x, data_reshape, INTS(0, 1, 2, 3, 4, 5), SHAPE(2, 3));
    cutask_select all = {.kind = CUTASK_SELECT_ALL}, last = {.kind = CUTASK_SELECT_INDEX, .start = 1};
    cutask_select backwards = {.kind = CUTASK_SELECT_RANGE, .end = 3, .step = -1};
    cutask_select listed = {.kind = CUTASK_SELECT_LIST, .indices = (size_t[]){2, 0}, .count = 2};
    cutask_select on_device = {.kind = CUTASK_SELECT_DATA, .data = INTS(1, 2)};
    NEW(data, row, flow_get, flow, x, 2, ((cutask_select[]){last, backwards}));
    HOLDS(row, 5, 4, 3);
    NEW(data, square, flow_get, flow, x, 2, ((cutask_select[]){all, listed}));
    HOLDS(square, 2, 0, 5, 3);
    OK(cutask_flow_set(flow, x, 2, (cutask_select[]){all, on_device}, square, NULL));
    OK(cutask_flow_set_all(flow, x, 2, (cutask_select[]){last, {.kind = CUTASK_SELECT_RANGE, .end = 1}}, &(int){9}, 4, NULL));
    OK(cutask_flow_get_into(flow, x, 1, &last, row, NULL));
    HOLDS(row, 9, 5, 3);
    FAILS(cutask_flow_get_into(flow, x, 1, &(cutask_select){0}, row, NULL), INVALID_INPUT, "CUTASK_SELECT_ALL");
}

static void adopted_memory_is_written_back(void) {
    int given[] = {1, 2}, kept[] = {3, 4}, drops = 0;
    NEW(data, x, runtime_adopt, runtime, NULL, CUTASK_I32, SHAPE(2), given, NULL, &drops, count);
    NEW(data, y, runtime_adopt, runtime, host(), CUTASK_I32, SHAPE(2), kept, NULL, NULL, NULL);
    OK(increase(flow, x, 10, NULL) || increase(flow, y, 10, NULL));
    NEW(task, back, data_give_back, x);
    OK(cutask_task_wait(back, -1));
    EXPECT(given[1] == 12);
    FAILS(cutask_runtime_adopt(runtime, NULL, CUTASK_I32, SHAPE(1), (char *)kept + 1, NULL, &drops, count, &x),
          INVALID_INPUT, "aligned");
    NEW(task, shutdown, runtime_shutdown, runtime);
    OK(cutask_task_wait(shutdown, -1));
    EXPECT(kept[0] == 13 && counted(&drops) == 2);
}

static void device_memory_is_adopted_in_place(void) {
    void *memory;
    NEW(lease, lease, runtime_allocate, runtime, device(0), 8, &memory);
    NEW(data, x, runtime_adopt, runtime, device(0), CUTASK_I32, SHAPE(2), memory, NULL, NULL, NULL);
    OK(cutask_flow_copy(flow, INTS(5, 6), x, NULL));
    NEW(task, back, data_give_back, x);
    OK(cutask_task_wait(back, -1));
    NEW(data, again, runtime_adopt, runtime, device(0), CUTASK_I32, SHAPE(2), memory, NULL, NULL, NULL);
    HOLDS(again, 5, 6);
    NEW(task, shutdown, runtime_shutdown, runtime);
    OK(cutask_task_wait(shutdown, -1));
}

void data_tests(void) {
    RUN(data_is_copied_in_and_out);
    RUN(a_download_is_of_its_call_and_needs_no_waiter);
    RUN(bad_data_is_refused);
    RUN(operations_match_their_definitions);
    RUN(selections_of_every_kind);
    RUN(adopted_memory_is_written_back);
    RUN(device_memory_is_adopted_in_place);
}
