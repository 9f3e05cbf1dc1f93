import json

import cutask
import pytest
from cutask import Data, Grid, InvalidInputError, Module, Part, Partition, Place, PlaceGrid, Rule, Runtime
from support import increase, ints, values


def test_a_grid_task_over_green_contexts(runtime, flow):
    split = runtime.split(0, 2, 1).wait()
    grid = PlaceGrid.line([*split.groups, Place.device(0), Place.host()]).reshape((2, 2))
    x = Data.zeros(7, "int32")
    flow.across(grid, lambda flow, at: increase(flow, x.rows(at.block(7)), 10 * at.coordinates[0] + at.index)).wait()
    assert values(x) == [0, 0, 1, 1, 12, 12, 13] and grid.positions[3].place == Place.host()
    with runtime.enter(split.groups[1]) as context:
        assert Place.current() == split.groups[1] and (context is None) == (runtime.backend == "host")
    assert Place.current() == Place.device(0)
    with pytest.raises(InvalidInputError, match="needs 3 places"):
        grid.reshape(3)
    with pytest.raises(cutask.UnavailableError, match="no device 99"):
        increase(flow.on(Place.device(99)), x)


def test_partitions_match_their_definitions():
    shape, grid = (6, 8), (2, 2)
    rules = Partition.structured(shape, grid, [Rule.blocked(0), Rule.block_cyclic(1, 2)])
    custom = Partition.custom(lambda at, shape, grid: (at[0] // 3, at[1] // 2 % 2))
    it = rules.structure
    leaves = Partition.from_leaves(it.shape, it.padded_shape, it.grid, it.place_leaves, it.local_leaves)
    for partition in (rules, custom, leaves):
        assert list(partition.part(shape, grid, 3)) == [(row, column) for row in (3, 4, 5) for column in (2, 3, 6, 7)]
        assert partition.owner(shape, grid, (4, 1)) == 2
    assert Partition.blocked().part(shape, 4, 1).ranges == [range(2, 4), range(8)]
    placement = Partition.blocked().evaluate((4096, 1024), 4, 4)
    assert (placement.bytes_per_position, placement.accuracy, placement.runs[1]) == (
        [4 << 20] * 4,
        1,
        (1, range(4 << 20, 8 << 20)),
    )
    with pytest.raises(cutask.Error) as caught:
        Partition.custom(lambda *_: 1 / 0).owner(4, 2, 0)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_composite_data(runtime, flow):
    grid, partition = PlaceGrid.line([Place.device(0)] * 2), Partition.blocked()
    x = runtime.composite(1 << 20, "int32", grid, partition).wait()
    flow.across(grid, lambda flow, at: increase(flow, x.rows(at.block(x.size)), at.index + 1))
    assert x.to_numpy().wait()[[0, -1]].tolist() == [1, 2]
    assert x.placement.block_owners == runtime.evaluate(1 << 20, "int32", grid, partition).block_owners == [0, 1]


@pytest.mark.gpu
def test_a_kernel_walks_a_part(flow):
    source = """#include "map.h"
        __global__ void mark(cutask::IndexMap map, int* x, size_t n) {
            if (threadIdx.x < map.len() && map.global(threadIdx.x) < n) x[map.global(threadIdx.x)] = 1;
        }"""
    mark = cutask.kernel("mark(map: [usize; 20], x: &mut [i32])", cuda=Module.cuda(source).header("map.h", Part.HEADER))
    x = Data.zeros(5, "int32")
    flow.launch(mark(Partition.cyclic().part(5, 2, 1).index_map(), x), Grid(1, 32))
    assert values(x) == [0, 1, 0, 1, 0]


def test_pinned_and_resident_data(runtime, flow):
    x = runtime.pinned(3, "int32")
    increase(flow.priority(cutask.Priority.HIGH), x.at(Place.host()))
    resident = flow.keep_resident(x).wait()
    assert values(x) == [1, 1, 1] and runtime.usage(Place.host()).live > 0 and runtime.usage().live > 0
    del resident


def test_reports_and_traces_name_pythons_lines(tmp_path):
    with Runtime(backend="host", host_devices=2, shuffle=1, trace=tmp_path / "t.json", task_graph=True) as runtime:
        increase(runtime.flow().named('a "b"\n').on(Place.device(1)), ints(1)).wait()
        assert "support.py" in runtime.task_graph()
    report = runtime.report()
    assert (report.backend, report.cpu_tasks, report.gpu_tasks, len(report.devices)) == ("host", 1, 0, 2)
    assert "1 CPU tasks" in str(report) and runtime.counters().failed == 0
    trace = json.loads((tmp_path / "t.json").read_text())
    assert 'a "b"\n' in [event.get("name") for event in (trace["traceEvents"] if isinstance(trace, dict) else trace)]


@pytest.mark.parametrize(
    "options",
    [{"backend": "tpu"}, {"backend": 1}, {"bakend": "host"}, {"max_held": -1}, {"max_held": 0}, {"fallback": "no"}],
)
def test_bad_options_are_named(options):
    with pytest.raises(InvalidInputError, match=next(iter(options))):
        Runtime(**options)
