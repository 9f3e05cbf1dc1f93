#include <math.h>

#include "check.h"

static cutask_data *x, *y;
static cutask_scalar *amount, *offset;

static int step(void *data, cutask_flow *on) { return increase(on, data, 1, NULL); }

static int twice(void *user, const cutask_span *spans) { return *(int *)spans->ptr *= 2, 0; }

static int logged(void *user, cutask_flow *on) {
    return cutask_flow_launch(on, add, cutask_grid_over(1), 2, (cutask_arg[]){{.scalar = amount}, {.data = x}}, NULL) ||
           cutask_flow_host(on, 1, &(cutask_access){x, CUTASK_WRITE}, twice, NULL, NULL, NULL) ||
           cutask_flow_copy_at_scalar(on, x, y, 0, offset, NULL);
}

static void replays_take_other_data_and_scalars(void) {
    x = INTS(1), y = INTS(0, 0, 0);
    OK(cutask_scalar_new(CUTASK_I32, &(int){2}, 4, &amount) || cutask_scalar_new(CUTASK_U64, &(uint64_t){0}, 8, &offset));
    keep(amount), keep(offset);
    NEW(graph, graph, flow_record, flow, logged, NULL);
    NEW(graph, other, graph_instance, graph);
    NEW(text, dot, graph_to_dot, graph);
    HOLDS(x, 1);
    OK(cutask_graph_bind(other, x, INTS(10)) || cutask_graph_set(other, amount, &(int){5}, 4));
    OK(cutask_graph_set(other, offset, &(uint64_t){2}, 8));
    OK(cutask_flow_replay(flow, graph, NULL) || cutask_flow_replay(flow, other, NULL));
    NEW(data, bound, graph_bound, other, x);
    HOLDS(y, 6, 0, 30);
    HOLDS(bound, 30);
    EXPECT(says(dot, "digraph"));
    FAILS(cutask_graph_set(graph, amount, &(char){1}, 1), INVALID_INPUT, "1 bytes");
    FAILS(cutask_graph_bind(graph, x, INTS(1, 2)), INVALID_INPUT, "[2]");
    FAILS(cutask_flow_copy_at_scalar(flow, x, y, 0, amount, NULL), INVALID_INPUT, "CUTASK_U64");
}

static int hundred(void *data, cutask_flow *on) { return increase(on, data, 100, NULL); }

static int turn(void *late, cutask_flow *on) {
    return step(x, on) || cutask_flow_repeat(on, 3, step, y, NULL) || cutask_flow_branch(on, late, hundred, step, y, NULL);
}

static void loops_and_branches_nest(void) {
    x = INTS(0), y = INTS(0);
    NEW(condition, late, condition_at_least, x, &(int){5}, 4);
    NEW(condition, early, condition_below, x, &(int){9}, 4);
    NEW(condition, large, condition_above, y, &(int){100}, 4);
    NEW(condition, small, condition_not, large);
    NEW(condition, both, condition_and, early, small);
    NEW(data, status, flow_repeat_while, flow, both, 50, turn, late);
    EXPECT(holds(status, &(cutask_loop_status){5, 0}, sizeof(cutask_loop_status)));
    HOLDS(y, 4 * 4 + 103);
    NEW(condition, either, condition_or, small, early);
    NEW(condition, seldom, condition_every, either, 2);
    NEW(data, capped, flow_repeat_while, flow, seldom, 3, step, x);
    EXPECT(holds(capped, &(cutask_loop_status){3, 1}, sizeof(cutask_loop_status)));
}

static void no_condition_holds_for_nan(void) {
    const double numbers[] = {NAN, 2, 0};
    const int expected[] = {0, 2, 1};
    for (int i = 0; i < 3; i++) {
        x = INTS(0);
        NEW(data, number, data_new, CUTASK_F64, 0, NULL, numbers + i);
        NEW(condition, at_most, condition_at_most, number, &(double){2}, 8);
        NEW(condition, nonzero, condition_nonzero, number);
        OK(cutask_flow_when(flow, at_most, step, x, NULL) || cutask_flow_when(flow, nonzero, step, x, NULL));
        HOLDS(x, expected[i]);
    }
}

static int by_amount(void *user, cutask_flow *on) { return increase(on, x, *(int *)user, NULL); }

static void a_cached_scope_is_patched(void) {
    x = INTS(0);
    NEW(graph_cache, cache, graph_cache_new, 4);
    for (int i = 0; i < 5; i++) OK(cutask_flow_cached(flow, cache, by_amount, &i));
    HOLDS(x, 10);
}

static int give_up(void *user, cutask_flow *on) { return step(x, on), 99; }

static int open_block(void *user, cutask_flow *on) {
    void *stream;
    cutask_block *block;
    return cutask_flow_stream(on, 0, NULL, NULL, &stream, &block);
}

static int nest(void *user, cutask_flow *on) { return step(x, on) ? 1 : cutask_flow_repeat(on, 1, nest, NULL, NULL); }

static int escape(void *kept, cutask_flow *on) { return *(void **)kept = keep(cutask_retain(on)), 0; }

static void a_body_that_fails_submits_nothing(void) {
    cutask_graph *graph;
    cutask_flow *escaped;
    x = INTS(1);
    FAILS(cutask_flow_repeat(flow, 2, give_up, NULL, NULL), TASK, "returned 99");
    FAILS(cutask_flow_record(flow, open_block, NULL, &graph), UNSUPPORTED, "only once");
    FAILS(cutask_flow_record(flow, nest, NULL, &graph), INVALID_INPUT, "128");
    FAILS(cutask_flow_record(flow, NULL, NULL, &graph), INVALID_INPUT, "`body`");
    OK(cutask_flow_repeat(flow, 1, escape, &escaped, NULL));
    FAILS(step(x, escaped), INVALID_INPUT, "recording");
    HOLDS(x, 1);
}

void graph_tests(void) {
    RUN(replays_take_other_data_and_scalars);
    RUN(loops_and_branches_nest);
    RUN(no_condition_holds_for_nan);
    RUN(a_cached_scope_is_patched);
    RUN(a_body_that_fails_submits_nothing);
}
