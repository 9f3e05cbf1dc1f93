import asyncio
import weakref

import cutask
import numpy as np
import pytest
from cutask import Condition, Data, GraphCache, InvalidInputError, Runtime, Scalar
from support import increase, ints, until, values


def test_replays_with_other_data_and_scalars(flow):
    x, log, amount, position = ints(1), ints(0, 0, 0), Scalar(2, "int32"), Scalar(0, "uint64")
    graph = flow.record(lambda flow: (increase(flow, x, amount), flow.copy_at(x, log, 0, position))).wait()
    assert values(x) == [1] and "copy" in graph.to_dot() and amount.value == 2
    flow.replay(graph)
    other = graph.instance()
    other.bind(x, ints(10))
    other.set(amount, 5)
    other.set(position, 2)
    flow.replay(other)
    assert (values(log), values(x), values(other.bound(x))) == ([3, 0, 15], [3], [15])
    for change in (lambda: graph.set(position, 3), lambda: graph.set(amount, 0.5), lambda: graph.bind(x, Data([1.0]))):
        with pytest.raises(InvalidInputError):
            change()


def test_nested_loops_and_branches(flow):
    inner, outer, odd = ints(0), ints(0), ints(0)

    def turn(flow):
        increase(flow, outer)
        flow.repeat(3, lambda flow: increase(flow, inner))
        flow.branch(Condition.nonzero(odd), lambda flow: flow.fill(odd, 0), lambda flow: flow.fill(odd, 1))
        flow.when(Condition.at_least(outer, 5), lambda flow: increase(flow, inner, 100))

    status = flow.repeat_while(Condition.below(outer, 9) & ~Condition.above(inner, 100), 50, turn).to_numpy().wait()
    assert (status[0].iterations, status["capped"][0], values(inner), values(odd)) == (5, False, [115], [1])
    (capped,) = flow.repeat_while(Condition.at_most(outer, 99), 2, turn).to_numpy().wait()
    assert (capped["iterations"], capped.capped) == (2, True)


@pytest.mark.parametrize(("number", "expected"), [(1, "FTFTTFT"), (2, "FFTTTFF"), (np.nan, "FFFFFFF")])
def test_comparisons(flow, number, expected):
    x, hits = Data([number], "float64"), Data.zeros(7, "int32")
    above, below = Condition.above(x, 2), Condition.below(x, 2)
    conditions = [
        above,
        below,
        Condition.at_least(x, 2),
        Condition.at_most(x, 2),
        ~above,
        ~(above | ~above),
        above | below,
    ]
    for index, condition in enumerate(conditions):
        flow.when(condition, lambda flow, index=index: flow.fill(hits.rows(index, index + 1), 1))
    assert "".join("FT"[it] for it in values(hits)) == expected


def test_bad_conditions(flow):
    for call in (
        lambda: Condition.above(ints(1), 0.5),
        lambda: Condition.nonzero(Data([1j])),
        lambda: flow.when(Condition.nonzero(ints(1, 2)), print),
        lambda: Condition.nonzero(ints(1)) and Condition.nonzero(ints(1)),
    ):
        with pytest.raises(InvalidInputError):
            call()


async def test_recorded_functions_and_coroutines_run_at_each_replay(flow):
    x, seen = ints(0), []

    async def note(a):
        await asyncio.sleep(0)
        seen.append(int(a[0]))

    def body(flow):
        increase(flow, x)
        flow.host(lambda a: np.multiply(a, 2, out=a), x.write())
        flow.host(note, x.read())

    graph = await flow.record(body)
    for _ in range(3):
        await flow.replay(graph)
    assert seen == [2, 6, 14]


def test_cached_scopes(flow):
    cache, x = GraphCache(4), ints(0)
    for amount in range(5):
        assert flow.cached(cache, lambda flow, amount=amount: (increase(flow, x, amount), "result")[1]) == "result"
    assert (values(x), cache.hits, cache.misses, len(cache)) == ([10], 4, 1, 1)


def test_an_exception_in_a_body_passes_through_and_submits_nothing(flow):
    x, own = ints(1), KeyError()

    def body(flow):
        increase(flow, x)
        raise own

    for submit in (
        flow.record,
        lambda it: flow.repeat(2, lambda flow: flow.repeat(2, it)),
        lambda it: flow.cached(GraphCache(1), it),
    ):
        with pytest.raises(KeyError) as caught:
            submit(body)
        assert caught.value is own
    assert values(x) == [1]


def test_what_a_recording_refuses(flow):
    def block(flow):
        with flow.stream(x.read()):
            pass

    async def coroutine(flow):
        pass

    def endless(flow):
        flow.repeat(1, endless)

    x = ints(1)
    for body in (block, lambda _: values(x), lambda flow: increase(flow, x).wait()):
        with pytest.raises(cutask.UnsupportedError):
            flow.record(body)
    for body in (coroutine, endless, lambda _: increase(flow, x), None):
        with pytest.raises(InvalidInputError):
            flow.record(body)


def test_a_graph_lets_go_of_its_functions():
    def function(_):
        pass

    with Runtime() as runtime:
        flow, alive = runtime.flow(), weakref.ref(function)
        graph = flow.record(lambda flow, it=function: (flow.stream_task(it), flow.host(it, ints(1).read()))).wait()
        del function
        flow.replay(graph).wait()
        del graph
        until(lambda: alive() is None)
