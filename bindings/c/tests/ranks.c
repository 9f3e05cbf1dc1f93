#define _POSIX_C_SOURCE 200112L

#include "check.h"

static void one_rank_gets_its_own_data_back(void) {
    char id[CUTASK_ID_SIZE];
    size_t rank, size;
    cutask_task *task;
    OK(cutask_communicator_new_id(runtime, id));
    NEW(communicator, ranks, communicator_connect, runtime, id, 0, 1, NULL, 0);
    OK(cutask_communicator_rank(ranks, &rank) || cutask_communicator_size(ranks, &size));
    EXPECT(rank == 0 && size == 1);

    cutask_data *x = INTS(1, 2), *y = INTS(0, 0);
    OK(cutask_communicator_all_reduce(ranks, flow, x, y, CUTASK_RANKS_SUM, NULL) || increase(flow, y, 1, NULL));
    OK(cutask_communicator_reduce(ranks, flow, y, x, CUTASK_RANKS_MAX, 0, NULL) || increase(flow, x, 1, NULL));
    OK(cutask_communicator_reduce_scatter(ranks, flow, x, y, CUTASK_RANKS_MIN, NULL) || increase(flow, y, 1, NULL));
    OK(cutask_communicator_all_gather(ranks, flow, y, x, NULL) || increase(flow, x, 1, NULL));
    OK(cutask_communicator_all_to_all(ranks, flow, x, y, NULL) || increase(flow, y, 1, NULL));
    OK(cutask_communicator_exchange(ranks, flow, y, 0, x, 0, NULL));
    OK(cutask_communicator_all_reduce_in_place(ranks, flow, x, CUTASK_RANKS_MEAN, NULL));
    OK(cutask_communicator_broadcast(ranks, flow, x, 0, NULL));
    HOLDS(x, 6, 7);

    FAILS(cutask_communicator_all_reduce(ranks, flow, x, y, 0, NULL), INVALID_INPUT, "CUTASK_RANKS_SUM");
    FAILS(cutask_communicator_send(ranks, flow, x, 1, NULL), INVALID_INPUT, "no rank 1");
    FAILS(cutask_communicator_receive(ranks, flow, x, 0, NULL), INVALID_INPUT, "wait for itself");
    OK(cutask_communicator_barrier(ranks, flow, &task) || finish(task));
    OK(cutask_communicator_close(ranks, &task) || finish(task));
    FAILS(cutask_communicator_barrier(ranks, flow, NULL), SHUTDOWN, "has been closed");
}

static void a_rank_comes_from_its_launchers_variables(void) {
    cutask_communicator *none;
    cutask_task *task;
    setenv("RANK", "0", 1);
    FAILS(cutask_communicator_from_env(runtime, NULL, 0, &none), INVALID_INPUT, "WORLD_SIZE is not set");
    setenv("WORLD_SIZE", "1", 1);
    NEW(communicator, ranks, communicator_from_env, runtime, NULL, 30000);
    NEW(place, place, communicator_place, ranks);
    bool equal;
    OK(cutask_place_equal(place, device(0), &equal));
    EXPECT(equal);
    OK(cutask_communicator_abort(ranks) || cutask_communicator_close(ranks, &task));
    FAILS(finish(task), CANCELLED, "aborted");
}

void rank_tests(void) {
    setenv("NCCL_SOCKET_IFNAME", "lo", 1), setenv("NCCL_IB_DISABLE", "1", 1), setenv("NCCL_RAS_ENABLE", "0", 1);
    RUN(one_rank_gets_its_own_data_back);
    RUN(a_rank_comes_from_its_launchers_variables);
}
