// `real.cholesky` on CUDASTF: the tile tasks of ../figures/cholesky.rs, and one call of cuSOLVER.
//
// The libraries go by columns, so they see the lower triangle of each tile as an upper one.

#include <cublas_v2.h>
#include <cusolverDn.h>

#include <map>

#include "../figures/cholesky.cu"

class Cholesky {
    static constexpr size_t N = 16384, TILE = 1024, TILES = N / TILE, BLAS_BYTES = 32 << 20;
    static constexpr double ONE = 1, MINUS_ONE = -1;
    static constexpr auto UPPER = CUBLAS_FILL_MODE_UPPER, LOWER = CUBLAS_FILL_MODE_LOWER;

    using Tile = stf::slice<double, 2>;
    using Read = stf::slice<const double, 2>;
    using Time = std::chrono::steady_clock;

    struct Handles {
        cublasHandle_t blas;
        cusolverDnHandle_t solver;
        double* work;
        int work_len, *info;
    };

    double* a = allocate<double>(N * N);
    unsigned* wrong = allocate<unsigned>(1);
    // Kept for each stream, as cutask keeps them.
    std::map<cudaStream_t, Handles> kept;

    static void ok(int status) {
        if (status != 0) throw std::runtime_error("a CUDA library failed with status " + std::to_string(status));
    }

    template <class T>
    static T* allocate(size_t len) {
        T* memory;
        ok(cudaMalloc(&memory, len * sizeof(T)));
        return memory;
    }

    Handles& on(cudaStream_t stream, int side = TILE, cublasFillMode_t fill = UPPER) {
        if (auto found = kept.find(stream); found != kept.end()) return found->second;
        Handles made;
        ok(cublasCreate(&made.blas));
        ok(cublasSetStream(made.blas, stream));
        ok(cublasSetWorkspace(made.blas, allocate<char>(BLAS_BYTES), BLAS_BYTES));
        ok(cusolverDnCreate(&made.solver));
        ok(cusolverDnSetStream(made.solver, stream));
        ok(cusolverDnDpotrf_bufferSize(made.solver, fill, side, a, N, &made.work_len));
        made.work = allocate<double>(made.work_len + 1);
        made.info = allocate<int>(1);
        return kept[stream] = made;
    }

    Time::time_point begin() {
        correlations<<<4096, 256>>>(N, a, N * N);
        ok(cudaMemset(wrong, 0, sizeof *wrong));
        ok(cudaDeviceSynchronize());
        return Time::now();
    }

    static double millis(Time::time_point start) {
        return std::chrono::duration<double, std::milli>(Time::now() - start).count();
    }

    void check(bool by_rows) {
        unsigned found;
        check_factor<<<4096, 256>>>(N, by_rows, a, N * N, wrong, 1);
        ok(cudaMemcpy(&found, wrong, sizeof found, cudaMemcpyDeviceToHost));
        if (found) throw std::runtime_error("the peer gave a wrong factor");
    }

public:
    // In the triangle that cuSOLVER is best at.
    double whole() {
        Handles& h = on(nullptr, N, LOWER);
        auto start = begin();
        ok(cusolverDnDpotrf(h.solver, LOWER, N, a, N, h.work, h.work_len, h.info));
        ok(cudaDeviceSynchronize());
        double time = millis(start);
        check(false);
        return time;
    }

    double tiled(stf::async_resources_handle& resources) {
        stf::stream_ctx ctx(resources);
        std::vector<stf::logical_data<Tile>> tiles;
        for (size_t i = 0; i < TILES; i++) {
            for (size_t j = 0; j <= i; j++) {
                auto tile = stf::make_slice(a + (i * N + j) * TILE, std::tuple<size_t, size_t>{TILE, TILE}, N);
                tiles.push_back(ctx.logical_data(tile, stf::data_place::device(0)));
            }
        }
        auto at = [&](size_t i, size_t j) -> auto& { return tiles[i * (i + 1) / 2 + j]; };

        auto start = begin();
        for (size_t k = 0; k < TILES; k++) {
            ctx.task(at(k, k).rw())->*[&](cudaStream_t s, Tile x) {
                Handles& h = on(s);
                ok(cusolverDnDpotrf(h.solver, UPPER, TILE, x.data_handle(), N, h.work, h.work_len, h.info));
            };
            for (size_t i = k + 1; i < TILES; i++) {
                ctx.task(at(k, k).read(), at(i, k).rw())->*[&](cudaStream_t s, Read l, Tile x) {
                    ok(cublasDtrsm(on(s).blas, CUBLAS_SIDE_LEFT, UPPER, CUBLAS_OP_T, CUBLAS_DIAG_NON_UNIT, TILE, TILE,
                                   &ONE, l.data_handle(), N, x.data_handle(), N));
                };
            }
            for (size_t j = k + 1; j < TILES; j++) {
                ctx.task(at(j, k).read(), at(j, j).rw())->*[&](cudaStream_t s, Read l, Tile x) {
                    ok(cublasDsyrk(on(s).blas, UPPER, CUBLAS_OP_T, TILE, TILE, &MINUS_ONE, l.data_handle(), N, &ONE,
                                   x.data_handle(), N));
                };
                for (size_t i = j + 1; i < TILES; i++) {
                    ctx.task(at(j, k).read(), at(i, k).read(), at(i, j).rw())
                            ->*[&](cudaStream_t s, Read l, Read r, Tile x) {
                        ok(cublasDgemm(on(s).blas, CUBLAS_OP_T, CUBLAS_OP_N, TILE, TILE, TILE, &MINUS_ONE,
                                       l.data_handle(), N, r.data_handle(), N, &ONE, x.data_handle(), N));
                    };
                }
            }
        }
        ok(cudaStreamSynchronize(ctx.fence()));
        double time = millis(start);
        ctx.finalize();
        check(true);
        return time;
    }
};
