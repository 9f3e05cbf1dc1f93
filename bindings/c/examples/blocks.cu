// A program's own kernels and Thrust inside blocks. Two arrays are made and sorted side by side, and then merged.
// Nothing here names an event or orders a stream. Without a GPU, a block's stream is null, and the host does its work.

#include <cutask.h>
#include <thrust/execution_policy.h>
#include <thrust/merge.h>
#include <thrust/sort.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <vector>

constexpr size_t SIZE = 1 << 18;

struct Release {
    void operator()(void *handle) const { cutask_release(handle); }
};

template <class T> using Owned = std::unique_ptr<T, Release>;

void check(cutask_status status) {
    if (status != CUTASK_OK) throw std::runtime_error(cutask_last_error());
}

// Calls a function whose last parameter is a new handle.
template <class T, class F, class... Args> Owned<T> make(F function, Args... args) {
    T *handle;
    check(function(args..., &handle));
    return Owned<T>(handle);
}

// Runs `work(spans, stream)` in a block. An exception fails its task, and so the tasks that read what it writes.
template <class Work> void in_block(cutask_flow *flow, std::vector<cutask_access> access, Work work) {
    std::vector<cutask_span> spans(access.size());
    void *stream;
    cutask_block *block;
    check(cutask_flow_stream(flow, access.size(), access.data(), spans.data(), &stream, &block));
    try {
        work(spans, static_cast<cudaStream_t>(stream));
    } catch (const std::exception &error) {
        cutask_block_close(block, error.what(), nullptr);
        throw;
    }
    check(cutask_block_close(block, nullptr, nullptr));
}

unsigned *begin(const cutask_span &span) { return static_cast<unsigned *>(span.ptr); }
unsigned *end(const cutask_span &span) { return begin(span) + span.len; }

__host__ __device__ unsigned scrambled(unsigned index) {
    unsigned product = index * 2654435761u;
    return product ^ product >> 15;
}

__global__ void scramble(unsigned first, unsigned *x, size_t n) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < n) x[i] = scrambled(first + i);
}

Owned<cutask_data> sorted(cutask_flow *flow, unsigned first) {
    auto x = make<cutask_data>(cutask_data_new, CUTASK_U32, 1, &SIZE, nullptr);
    in_block(flow, {{x.get(), CUTASK_OVERWRITE}}, [&](auto &spans, cudaStream_t stream) {
        if (!stream) return std::generate(begin(spans[0]), end(spans[0]), [&] { return scrambled(first++); });
        scramble<<<SIZE / 256, 256, 0, stream>>>(first, begin(spans[0]), spans[0].len);
        if (cudaError_t error = cudaGetLastError()) throw std::runtime_error(cudaGetErrorString(error));
    });
    in_block(flow, {{x.get(), CUTASK_WRITE}}, [](auto &spans, cudaStream_t stream) {
        if (!stream) return std::sort(begin(spans[0]), end(spans[0]));
        thrust::sort(thrust::cuda::par_nosync.on(stream), begin(spans[0]), end(spans[0]));
    });
    return x;
}

int main() try {
    const size_t both = 2 * SIZE;
    auto runtime = make<cutask_runtime>(cutask_runtime_new, "");
    auto flow = make<cutask_flow>(cutask_runtime_flow, runtime.get());
    auto a = sorted(flow.get(), 0), b = sorted(flow.get(), SIZE);
    auto all = make<cutask_data>(cutask_data_new, CUTASK_U32, 1, &both, nullptr);
    in_block(flow.get(), {{a.get(), CUTASK_READ}, {b.get(), CUTASK_READ}, {all.get(), CUTASK_OVERWRITE}},
             [](auto &s, cudaStream_t stream) {
                 auto on_stream = thrust::cuda::par_nosync.on(stream);
                 stream ? thrust::merge(on_stream, begin(s[0]), end(s[0]), begin(s[1]), end(s[1]), begin(s[2]))
                        : std::merge(begin(s[0]), end(s[0]), begin(s[1]), end(s[1]), begin(s[2]));
             });

    std::vector<unsigned> got(both), expected(both);
    auto download = make<cutask_task>(cutask_data_download, all.get(), got.data(), both * sizeof(unsigned));
    check(cutask_task_wait(download.get(), -1));
    for (size_t i = 0; i < both; i++) expected[i] = scrambled(i);
    std::sort(expected.begin(), expected.end());

    const char *text;
    auto report = make<cutask_text>(cutask_runtime_report, runtime.get());
    check(cutask_text_chars(report.get(), &text));
    std::printf("%s\nthe result %s std::sort's\n", text, got == expected ? "equals" : "DIFFERS FROM");
    return got != expected;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
