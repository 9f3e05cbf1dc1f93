#include "check.h"

static cutask_place_grid *places;

static int number_rows(void *x, cutask_flow *on, size_t position) {
    size_t length, start, end;
    cutask_data *rows = NULL;
    int failed = cutask_data_shape(x, 0, &length) || cutask_place_grid_block(places, position, length, &start, &end) ||
                 cutask_data_rows(x, start, end, &rows) || increase(on, rows, (int)position + 1, NULL);
    cutask_release(rows);
    return failed;
}

static bool same(const cutask_place *a, const cutask_place *b) {
    bool equal;
    OK(cutask_place_equal(a, b, &equal));
    return equal;
}

static void a_grid_task_runs_on_green_contexts(void) {
    cutask_place *all[4] = {NULL, NULL, device(0), host()}, *current;
    size_t rank;
    const size_t *shape;
    void *context, *stream;
    NEW(place, rest, runtime_split, runtime, 0, 2, 1, all);
    keep(all[0]), keep(all[1]);
    NEW(place_grid, line, place_grid_new, 1, &(size_t){4}, 4, all);
    NEW(place_grid, square, place_grid_reshape, line, 2, ((size_t[]){2, 2}));
    NEW(place, last, place_grid_place, square, 3);
    OK(cutask_place_grid_shape(places = square, &rank, &shape));
    EXPECT(rank == 2 && shape[1] == 2 && same(last, all[3]) && !same(all[0], all[1]));
    cutask_data *x = INTS(0, 0, 0, 0, 0, 0, 0);
    OK(cutask_flow_across(flow, square, number_rows, x, NULL));
    HOLDS(x, 1, 1, 2, 2, 3, 3, 4);

    OK(cutask_runtime_enter(runtime, all[1], &context) || cutask_place_current(&current) || cutask_runtime_leave(runtime));
    NEW(lease, lease, runtime_stream, runtime, all[1], &stream);
    EXPECT(same(keep(current), all[1]) && (context != NULL) == on_gpu && (stream != NULL) == on_gpu);
    FAILS(cutask_runtime_leave(runtime), INVALID_INPUT, "no place");
    FAILS(cutask_place_grid_place(square, 4, &last), INVALID_INPUT, "4 places");
    FAILS(cutask_place_grid_new(1, &(size_t){4}, 3, all, &line), INVALID_INPUT, "4 places");
    NEW(flow, nowhere, flow_on, flow, device(99));
    FAILS(increase(nowhere, x, 1, NULL), UNAVAILABLE, "no device 99");
}

static void pinned_data_is_used_where_it_lies(void) {
    uint64_t live, tasks, ordinal = 9;
    NEW(data, x, runtime_pinned, runtime, CUTASK_I32, 1, &(size_t){2});
    NEW(data, in_place, data_at, x, host());
    NEW(place, mixed, place_with_data_place, device(0), host());
    NEW(place, memory, place_data_place, mixed);
    NEW(flow, on_mixed, flow_on, flow, mixed);
    OK(increase(flow, in_place, 1, NULL) || increase(on_mixed, x, 1, NULL));
    HOLDS(x, 2, 2);
    OK(cutask_runtime_usage(runtime, device(0), "live", &live) || cutask_runtime_device_of(runtime, mixed, "ordinal", &ordinal));
    OK(cutask_runtime_count(runtime, on_gpu ? "gpu_tasks" : "cpu_tasks", &tasks));
    NEW(text, report, runtime_report, runtime);
    EXPECT(same(memory, host()) && live == 0 && tasks == 2 && ordinal == 0);
    EXPECT(says(report, on_gpu ? "2 GPU tasks" : "2 CPU tasks") && (!on_gpu || cutask_device_count() > 0));
    FAILS(cutask_runtime_count(runtime, "tasks", &tasks), INVALID_INPUT, "gpu_tasks");
}

static int mapper(void *fails, size_t rank, const size_t *at, const size_t *shape, size_t grid_rank, const size_t *grid,
                  size_t *owner) {
    owner[0] = at[0] / (shape[0] / grid[0]);
    owner[1] = at[1] / 2 % grid[1];
    return fails || rank != 2 || grid_rank != 2;
}

static void partitions_match_their_definitions(void) {
    const size_t shape[] = {6, 8}, grid[] = {2, 2}, *padded;
    const cutask_leaf *leaves;
    size_t count, owner, len, index;
    cutask_index_map map;
    NEW(partition, rules, partition_structured, 2, shape, 2, grid, ((cutask_rule[]){{0, 0}, {1, 2}}), 0, NULL);
    OK(cutask_partition_leaves(rules, &padded, &count, &leaves));
    NEW(partition, copy, partition_from_leaves, 2, shape, padded, 2, grid, count, leaves, 0, NULL);
    NEW(partition, custom, partition_custom, mapper, NULL, NULL);
    const cutask_partition *all[] = {rules, copy, custom};
    for (size_t i = 0; i < 3 * 48; i++) {
        size_t at[] = {i % 48 / 8, i % 8};
        OK(cutask_partition_owner(all[i / 48], 2, shape, 2, grid, at, &owner));
        EXPECT(owner == at[0] / 3 * 2 + at[1] / 2 % 2);
    }
    OK(cutask_partition_part(rules, 2, shape, 2, grid, 3, &len, &map) || cutask_index_map_global(&map, 6, &index));
    EXPECT(len == 12 && index == 4 * 8 + 6 && strstr(cutask_index_map_header(), "IndexMap"));
    FAILS(cutask_index_map_global(&map, 12, &index), INVALID_INPUT, "12 elements");
    FAILS(cutask_partition_leaves(custom, &padded, &count, &leaves), INVALID_INPUT, "not structured");
    FAILS(cutask_partition_structured(1, shape, 1, grid, &(cutask_rule){-2, 0}, 0, NULL, &copy), INVALID_INPUT, "is -2");
    NEW(partition, failing, partition_custom, mapper, &count, NULL);
    FAILS(cutask_partition_owner(failing, 2, shape, 2, grid, grid, &owner), INVALID_INPUT, "returned 1");
}

static void placements_are_scored(void) {
    const size_t size = 12, two = 2, *bytes;
    const cutask_run *runs;
    size_t count;
    double accuracy;
    bool is_estimate;
    // Of each block of 4 elements, 3, 2 and 3 belong to its winner.
    NEW(partition, tiled, partition_tiled, 3);
    NEW(placement, placement, partition_evaluate, tiled, 1, &size, 1, &two, 1, 4);
    OK(cutask_placement_accuracy(placement, &is_estimate, &accuracy) || cutask_placement_granularity(placement, &count));
    EXPECT(accuracy == 8.0 / 12 && !is_estimate && count == 4);
    OK(cutask_placement_bytes_per_position(placement, &count, &bytes));
    EXPECT(count == 2 && bytes[0] + bytes[1] == 12);
    OK(cutask_placement_runs(placement, &count, &runs));
    EXPECT(count == 2 && runs[0].position == 0 && runs[0].start == 0 && runs[1].position == 1 && runs[1].end == 12);
}

static void composite_data_lies_as_predicted(void) {
    const size_t size = 1 << 20;
    const cutask_run *predicted, *actual;
    size_t count;
    cutask_partition *blocked;
    OK(cutask_partition_blocked(&blocked));
    NEW(place_grid, line, place_grid_new, 1, &(size_t){2}, 2, ((cutask_place *[]){device(0), device(0)}));
    NEW(data, x, runtime_composite, runtime, CUTASK_I32, 1, &size, line, keep(blocked));
    NEW(placement, forecast, runtime_evaluate, runtime, CUTASK_I32, 1, &size, line, blocked);
    NEW(placement, placement, data_placement, x);
    OK(cutask_placement_runs(forecast, NULL, &predicted) || cutask_placement_runs(placement, &count, &actual));
    EXPECT(count == 2 && actual[1].start == 2 << 20 && !memcmp(predicted, actual, 2 * sizeof *actual));
    places = line;
    OK(cutask_flow_across(flow, line, number_rows, x, NULL));
    NEW(data, second, data_rows, x, size / 2, size / 2 + 1);
    HOLDS(second, 2);
}

void place_tests(void) {
    RUN(a_grid_task_runs_on_green_contexts);
    RUN(pinned_data_is_used_where_it_lies);
    RUN(partitions_match_their_definitions);
    RUN(placements_are_scored);
    RUN(composite_data_lies_as_predicted);
}
