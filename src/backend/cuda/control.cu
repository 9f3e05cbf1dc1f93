// Decides a conditional node. It runs before the node, and again at the end of a loop's body.

#include "test.cuh"

// The driver supplies this.
extern "C" __device__ void cudaGraphSetConditional(u64 handle, unsigned value);

// A branch has no status. A loop's is its turns so far, and whether the cap has ended it. Once it has `begun`, `ran`
// more turns have run since the last decision. The node's body is `next` turns.
extern "C" __global__ void decide(u64 handle, u64 opposite, u64 has_opposite, u64* status, const void* value,
                                  u64 cap, u64 begun, u64 ran, u64 next, Test test) {
    u64 turns = begun ? status[0] + ran : 0;
    bool go = !value || (test.stride > 1 && turns % test.stride != 0 && turns != cap) || holds(test, value);
    if (status) {
        status[0] = turns;
        status[1] = go && turns >= cap;
        go = go && cap - turns >= next;
    }
    cudaGraphSetConditional(handle, go);
    if (has_opposite) cudaGraphSetConditional(opposite, !go);
}
