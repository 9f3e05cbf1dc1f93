// The benchmark's workloads on CUDASTF. ../figures/peers.rs has the protocol.
//
// Usage: cudastf [--streams COUNT]

#include <cuda/experimental/stf.cuh>

#include <array>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "../figures/kernels.cu"

namespace stf = cuda::experimental::stf;

#include "cholesky.cuh"

namespace {

constexpr size_t COLUMNS = 8, BUFFERS = 2 * COLUMNS, WORDS = 256, TRIPS = 2000, HOPS = 1000;

using Clock = std::chrono::steady_clock;
using Words = stf::slice<unsigned>;
using Input = stf::slice<const unsigned>;

// A task, by the numbers of its buffers. With no inputs, it reads its output.
struct Step {
    size_t output;
    std::vector<size_t> inputs;
};

Step step(const std::string& pattern, size_t t, size_t i) {
    size_t output = t % 2 * COLUMNS + i;
    auto read = [t](size_t column) { return (t + 1) % 2 * COLUMNS + column % COLUMNS; };
    if (pattern == "chain") return {0, {}};
    if (pattern == "independent") return {i, {}};
    if (pattern == "stencil") return {output, {read(i + COLUMNS - 1), read(i), read(i + 1)}};
    if (pattern == "butterfly") return {output, {read(i), read(i ^ (1 << t % 3))}};
    if (pattern == "scattered") return {output, {read(i), read(i + 1 + (5 * t + 3 * i) % 7)}};
    throw std::runtime_error("cudastf has no such pattern");
}

std::array<unsigned, BUFFERS> expected(const std::vector<Step>& tasks) {
    std::array<unsigned, BUFFERS> values;
    for (size_t buffer = 0; buffer < BUFFERS; buffer++) values[buffer] = buffer + 1;
    for (const auto& [output, in] : tasks) {
        values[output] = in.size() == 3   ? values[in[0]] * 3 + values[in[1]] * 5 + values[in[2]] * 7 + 1
                         : in.size() == 2 ? values[in[0]] * 3 + values[in[1]] * 6 + 1
                                          : values[output] * 3 + 1;
    }
    return values;
}

double micros_each(Clock::time_point start, size_t count) {
    return std::chrono::duration<double, std::micro>(Clock::now() - start).count() / count;
}

// What the rounds share. One handle for all contexts keeps CUDASTF's streams warm.
struct Resources {
    stf::async_resources_handle handle;
    unsigned* host = nullptr;
    std::optional<Cholesky> cholesky;

    explicit Resources(size_t streams) {
        stf::cuda_try(cudaMallocHost(&host, BUFFERS * WORDS * sizeof(unsigned)));
        // The pool's size is a constant, but its slots are public. Their ids let CUDASTF reuse streams and skip waits.
        auto& pool = handle.get_device_stream_pool(0, /* for_computation */ true);
        while (pool.size() < streams) pool.payload.emplace_back(nullptr, handle.get_unique_id(), 0);
    }
};

// A context whose buffers are already on the device.
struct Round {
    stf::stream_ctx ctx;
    unsigned* host;
    std::vector<stf::logical_data<Words>> buffers;

    Round(Resources& resources, size_t count) : ctx(resources.handle), host(resources.host) {
        for (size_t buffer = 0; buffer < count; buffer++) {
            std::fill_n(host + buffer * WORDS, WORDS, buffer + 1);
            buffers.push_back(ctx.logical_data(stf::make_slice(host + buffer * WORDS, WORDS)));
            ctx.task(buffers.back().rw())->*[](cudaStream_t, Words) {};
        }
        wait();
    }

    void submit(const Step& task, u64 nanos) {
        auto& out = buffers[task.output];
        auto in = [&](size_t index) { return buffers[task.inputs[index]].read(); };
        if (task.inputs.size() == 3) {
            ctx.task(out.rw(), in(0), in(1), in(2))->*[=](cudaStream_t s, Words x, Input a, Input b, Input c) {
                mix3<<<1, 1, 0, s>>>(nanos, x.data_handle(), x.size(), a.data_handle(), a.size(), b.data_handle(),
                                     b.size(), c.data_handle(), c.size());
            };
        } else if (task.inputs.size() == 2) {
            ctx.task(out.rw(), in(0), in(1))->*[=](cudaStream_t s, Words x, Input a, Input b) {
                mix2<<<1, 1, 0, s>>>(nanos, x.data_handle(), x.size(), a.data_handle(), a.size(), b.data_handle(),
                                     b.size());
            };
        } else {
            ctx.task(out.rw())->*[=](cudaStream_t s, Words x) {
                bump<<<1, 1, 0, s>>>(nanos, x.data_handle(), x.size());
            };
        }
    }

    void wait() { stf::cuda_try(cudaStreamSynchronize(ctx.fence())); }

    // Finalising writes the buffers back to the host.
    void check(const std::vector<Step>& tasks) {
        ctx.finalize();
        auto values = expected(tasks);
        for (size_t buffer = 0; buffer < buffers.size(); buffer++) {
            if (host[buffer * WORDS] != values[buffer]) throw std::runtime_error("cudastf gave a wrong result");
        }
    }
};

double graph(Resources& resources, const std::string& pattern, size_t steps, u64 nanos) {
    std::vector<Step> tasks;
    for (size_t t = 0; t < steps; t++) {
        for (size_t i = 0; i < COLUMNS; i++) tasks.push_back(step(pattern, t, i));
    }
    Round round(resources, BUFFERS);
    auto start = Clock::now();
    for (const Step& task : tasks) round.submit(task, nanos);
    round.wait();
    double time = micros_each(start, tasks.size());
    round.check(tasks);
    return time;
}

double round_trip(Resources& resources) {
    std::vector<Step> tasks(TRIPS, Step{0, {}});
    Round round(resources, 1);
    auto start = Clock::now();
    for (const Step& task : tasks) {
        round.submit(task, 0);
        round.wait();
    }
    double time = micros_each(start, TRIPS);
    round.check(tasks);
    return time;
}

double host_hop(Resources& resources) {
    Round round(resources, 1);
    auto token = round.ctx.token();
    size_t in_order = 0;
    auto start = Clock::now();
    for (size_t hop = 0; hop < HOPS; hop++) {
        round.ctx.task(round.buffers[0].rw(), token.rw())->*[](cudaStream_t s, Words x) {
            bump<<<1, 1, 0, s>>>(0, x.data_handle(), x.size());
        };
        round.ctx.host_launch(token.rw())->*[&in_order, hop] { in_order += in_order == hop; };
    }
    round.wait();
    double time = micros_each(start, HOPS);
    bool complete = in_order == HOPS;
    round.check(std::vector<Step>(HOPS, Step{0, {}}));
    if (!complete) throw std::runtime_error("cudastf ran host tasks out of order");
    return time;
}

// The longest round trip of one context, while another has 32 chains of ten 10 ms kernels.
double beside_busy(Resources& resources) {
    constexpr size_t CHAINS = 32, LINKS = 10;
    Round client(resources, 1);
    stf::stream_ctx others(resources.handle);
    std::vector<stf::logical_data<Words>> buffers;
    for (size_t chain = 0; chain < CHAINS; chain++) {
        auto& data = buffers.emplace_back(others.logical_data(stf::shape_of<Words>(1)));
        others.task(data.write())->*[](cudaStream_t s, Words x) { cudaMemsetAsync(x.data_handle(), 0, 4, s); };
        for (size_t link = 0; link < LINKS; link++) {
            others.task(data.rw())->*[](cudaStream_t s, Words x) {
                increment<<<1, 1, 0, s>>>(10'000'000, x.data_handle(), x.size());
            };
        }
        unsigned* word = resources.host + WORDS + chain;
        others.task(data.read())->*[=](cudaStream_t s, Input x) {
            cudaMemcpyAsync(word, x.data_handle(), 4, cudaMemcpyDeviceToHost, s);
        };
    }
    cudaStream_t busy = others.fence();
    std::vector<Step> trips;
    double longest = 0;
    while (cudaStreamQuery(busy) == cudaErrorNotReady) {
        auto start = Clock::now();
        client.submit(trips.emplace_back(Step{0, {}}), 0);
        client.wait();
        longest = std::max(longest, micros_each(start, 1));
    }
    others.finalize();
    client.check(trips);
    for (size_t chain = 0; chain < CHAINS; chain++) {
        if (resources.host[WORDS + chain] != LINKS) throw std::runtime_error("cudastf gave a wrong result");
    }
    return longest;
}

double measure(Resources& resources, const std::string& figure) {
    size_t dot = figure.find('.');
    std::string group = figure.substr(0, dot), name = figure.substr(dot + 1);
    if (group == "task") return graph(resources, name, 1000, 0);
    if (group == "overlap") return graph(resources, name, 100, 100'000);
    if (figure == "wait.round_trip") return round_trip(resources);
    if (figure == "wait.host_hop") return host_hop(resources);
    if (figure == "service.beside_busy") return beside_busy(resources);
    if (group == "real" && !resources.cholesky) resources.cholesky.emplace();
    if (figure == "real.cholesky") return resources.cholesky->tiled(resources.handle);
    if (figure == "real.cholesky@cusolver") return resources.cholesky->whole();
    throw std::runtime_error("cudastf has no such figure");
}

}  // namespace

int main(int argc, char** argv) {
    int streams = argc == 3 && argv[1] == std::string("--streams") ? std::atoi(argv[2]) : 0;
    if (argc > 1 && streams < int(stf::async_resources_handle::pool_size)) {
        std::cerr << "Usage: cudastf [--streams COUNT], with no fewer streams than its default pool\n";
        return 2;
    }
    std::optional<Resources> resources;
    for (std::string figure; std::getline(std::cin, figure);) {
        try {
            // CUDASTF aborts on most errors, so look for a device first.
            if (cudaError_t error = cudaSetDevice(0)) throw std::runtime_error(cudaGetErrorString(error));
            if (!resources) resources.emplace(streams);
            std::cout << measure(*resources, figure) << std::endl;
        } catch (const std::exception& error) {
            std::string why = error.what();
            std::cout << why.substr(0, why.find('\n')) << std::endl;
        }
    }
}
