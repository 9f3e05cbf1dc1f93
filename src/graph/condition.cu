// Evaluates a condition of several tests into a flag. It runs as one thread.

#include "test.cuh"

// As in condition.rs.
constexpr u64 MAX_TESTS = 32;

struct Step {
    const void* value;
    Test test;
    // Where to go on if the test fails, and if it holds. Past the steps lie false and true.
    unsigned next[2];
};

struct Steps {
    Step steps[MAX_TESTS];
};

extern "C" __global__ void evaluate(Steps program, unsigned* flag, u64 len) {
    unsigned at = 0;
    while (at < MAX_TESTS) {
        const Step& step = program.steps[at];
        at = step.next[holds(step.test, step.value)];
    }
    *flag = at - MAX_TESTS;
}
