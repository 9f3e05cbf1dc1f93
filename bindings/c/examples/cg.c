// Poisson's equation in two dimensions, by conjugate gradients in a loop that never asks the host.
// It checks the result against a dense solve.

#include <cutask.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        CUTASK_HERE();                                                                                                 \
        cutask_status status = (call);                                                                                 \
        if (status != CUTASK_OK) return status;                                                                        \
    } while (0)

enum { SIDE = 24, SIZE = SIDE * SIDE, CAP = 200 };

// The five-point operator on the inner points of a square whose edge is zero.
static const char *const STENCIL =
    "__global__ void stencil(int side, const double* u, size_t, double* out, size_t size) {"
    "    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;"
    "    if (i >= size) return;"
    "    int x = i % side, y = i / side;"
    "    out[i] = 4 * u[i] - (x > 0 ? u[i - 1] : 0) - (x < side - 1 ? u[i + 1] : 0)"
    "                      - (y > 0 ? u[i - side] : 0) - (y < side - 1 ? u[i + side] : 0);"
    "}";

static int stencil_twin(void *user, const cutask_span *spans) {
    const int side = *(int *)spans[0].ptr;
    const double *u = spans[1].ptr;
    double *out = spans[2].ptr;
    (void)user;
    for (int i = 0; i < side * side; i++) {
        int x = i % side, y = i / side;
        out[i] = 4 * u[i] - (x > 0 ? u[i - 1] : 0) - (x < side - 1 ? u[i + 1] : 0);
        out[i] -= (y > 0 ? u[i - side] : 0) + (y < side - 1 ? u[i + side] : 0);
    }
    return 0;
}

static int step_twin(void *user, const cutask_span *spans) {
    const double *x = spans[0].ptr, *y = spans[4].ptr;
    const double factor = *(double *)spans[1].ptr * *(double *)spans[2].ptr / *(double *)spans[3].ptr;
    (void)user;
    for (size_t i = 0; i < spans[5].len; i++) ((double *)spans[5].ptr)[i] = x[i] + factor * y[i];
    return 0;
}

struct solver {
    cutask_runtime *runtime;
    cutask_flow *flow;
    cutask_kernel *stencil, *step;
    // The coefficients are data of one element, so they stay on the device.
    cutask_data *x, *r, *p, *ap, *rr, *last_rr, *pap, *status;
    cutask_condition *unsolved;
    cutask_task *download, *shutdown;
    cutask_text *report;
};

// out = x + sign * above / below * y
static int step(const struct solver *s, cutask_flow *flow, cutask_data *out, cutask_data *x, double sign,
                cutask_data *above, cutask_data *below, cutask_data *y) {
    cutask_arg args[] = {{.data = x}, {.value = &sign, .size = sizeof sign}, {.data = above}, {.data = below}, {.data = y}};
    return cutask_flow_map(flow, s->step, 5, args, out, NULL);
}

static int turn(void *user, cutask_flow *flow) {
    const struct solver *s = user;
    const int side = SIDE;
    cutask_arg args[] = {{.value = &side, .size = sizeof side}, {.data = s->p}, {.data = s->ap}};
    TRY(cutask_flow_launch(flow, s->stencil, cutask_grid_over(SIZE), 3, args, NULL));
    TRY(cutask_flow_dot(flow, s->p, s->ap, s->pap, NULL));
    TRY(step(s, flow, s->x, s->x, 1, s->rr, s->pap, s->p));
    TRY(step(s, flow, s->r, s->r, -1, s->rr, s->pap, s->ap));
    TRY(cutask_flow_copy(flow, s->rr, s->last_rr, NULL));
    TRY(cutask_flow_dot(flow, s->r, s->r, s->rr, NULL));
    return step(s, flow, s->p, s->r, 1, s->rr, s->last_rr, s->p);
}

static int solve(struct solver *s, const double *b, double *x, cutask_loop_status *loop) {
    const size_t size = SIZE, one = 1;
    const double tolerance = 1e-20;
    const char *report;
    TRY(cutask_runtime_new("", &s->runtime));
    TRY(cutask_runtime_flow(s->runtime, &s->flow));
    TRY(cutask_kernel_new("stencil(side: i32, u: &[f64], out: &out [f64])", STENCIL, stencil_twin, NULL, NULL, &s->stencil));
    TRY(cutask_map_new("step(x: [f64], sign: f64, above: &f64, below: &f64, y: [f64]) -> f64",
                       "x + sign * above / below * y", NULL, step_twin, NULL, NULL, &s->step));

    TRY(cutask_data_zeros(CUTASK_F64, 1, &size, &s->x));
    TRY(cutask_data_new(CUTASK_F64, 1, &size, b, &s->r));
    TRY(cutask_data_new(CUTASK_F64, 1, &size, b, &s->p));
    TRY(cutask_data_like(s->x, &s->ap));
    TRY(cutask_data_new(CUTASK_F64, 1, &one, NULL, &s->rr));
    TRY(cutask_data_like(s->rr, &s->last_rr));
    TRY(cutask_data_like(s->rr, &s->pap));

    TRY(cutask_flow_dot(s->flow, s->r, s->r, s->rr, NULL));
    TRY(cutask_condition_above(s->rr, &tolerance, sizeof tolerance, &s->unsolved));
    TRY(cutask_flow_repeat_while(s->flow, s->unsolved, CAP, turn, s, &s->status));

    // The shutdown waits for both downloads, and has the first failure of any task.
    TRY(cutask_data_download(s->status, loop, sizeof *loop, NULL));
    TRY(cutask_data_download(s->x, x, SIZE * sizeof *x, &s->download));
    TRY(cutask_runtime_shutdown(s->runtime, &s->shutdown));
    TRY(cutask_task_wait(s->shutdown, -1));
    TRY(cutask_task_wait(s->download, -1));
    TRY(cutask_runtime_report(s->runtime, &s->report));
    TRY(cutask_text_chars(s->report, &report));
    puts(report);
    return CUTASK_OK;
}

// Gaussian elimination on the same matrix, built without the kernel. It replaces `b` with the solution.
static void solve_densely(double *b) {
    static double a[SIZE][SIZE];
    for (int i = 0; i < SIZE; i++)
        for (int j = 0; j < SIZE; j++) {
            int distance = abs(i % SIDE - j % SIDE) + abs(i / SIDE - j / SIDE);
            a[i][j] = distance == 0 ? 4 : -(distance == 1);
        }
    for (int k = 0; k < SIZE; k++)
        for (int i = k + 1; i < SIZE; i++) {
            double factor = a[i][k] / a[k][k];
            for (int j = k; factor != 0 && j < SIZE; j++) a[i][j] -= factor * a[k][j];
            b[i] -= factor * b[k];
        }
    for (int i = SIZE - 1; i >= 0; i--) {
        for (int j = i + 1; j < SIZE; j++) b[i] -= a[i][j] * b[j];
        b[i] /= a[i][i];
    }
}

int main(void) {
    static double b[SIZE], x[SIZE];
    static cutask_loop_status loop;
    struct solver s = {0};
    for (int i = 0; i < SIZE; i++) b[i] = i * 7919 % 101 / 100.0;

    int failed = solve(&s, b, x, &loop);
    if (failed) fprintf(stderr, "%s\n", cutask_last_error());
    void *handles[] = {s.runtime, s.flow, s.stencil, s.step,   s.x,        s.r,        s.p,        s.ap,
                       s.rr,      s.last_rr, s.pap,  s.status, s.unsolved, s.download, s.shutdown, s.report};
    for (size_t i = 0; i < sizeof handles / sizeof *handles; i++) cutask_release(handles[i]);
    if (failed) return 1;

    int wrong = 0;
    solve_densely(b);
    for (int i = 0; i < SIZE; i++) wrong += !(fabs(x[i] - b[i]) < 1e-8);
    printf("%d iterations, and %d points differ from a dense solve\n", (int)loop.iterations, wrong);
    return wrong || loop.capped;
}
