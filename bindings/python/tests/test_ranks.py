import os
import subprocess
import sys

import cutask
import numpy as np
import pytest
from cutask import Communicator, Data, InvalidInputError
from support import increase, ints, values

LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket", "NCCL_IB_DISABLE": "1", "NCCL_RAS_ENABLE": "0"}

TWO_RANKS = """
from cutask import Communicator, Data, Runtime

with Runtime() as runtime:
    ranks = Communicator.from_env(runtime, timeout=30).wait()
    flow, x, out = runtime.flow(), Data([ranks.rank + 1.0, 10.0 * ranks.rank]), Data.unwritten(1, "float64")
    ranks.reduce_scatter(flow, x, out, "max")
    ranks.all_reduce_in_place(flow, x)
    print(x.to_numpy().wait().tolist(), out.to_numpy().wait().tolist())
    ranks.close().wait()
"""


@pytest.fixture
def ranks(runtime, monkeypatch):
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
    return Communicator.connect(runtime, Communicator.new_id(runtime).wait(), 0, 1).wait()


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float16", "float64", "complex64"])
def test_one_rank_gets_its_own_data_back(flow, ranks, dtype):
    calls = [ranks.all_gather, ranks.all_to_all, lambda flow, x, out: ranks.exchange(flow, x, 0, out, 0)]
    if dtype not in ("uint16", "complex64"):
        calls += [ranks.all_reduce, ranks.reduce_scatter, lambda *data: ranks.reduce(*data, "max", 0)]
    x = Data(np.arange(5).astype(dtype))
    for call in calls:
        out = x.like()
        call(flow, x, out)
        assert values(out) == [0, 1, 2, 3, 4]
    ranks.barrier(flow).wait()
    ranks.close().wait()


def test_operations_can_be_recorded(flow, ranks):
    x, y = ints(1), ints(0)

    def step(flow):
        ranks.all_reduce(flow, x, y)
        increase(flow, y)
        ranks.all_gather(flow, y, x)

    graph = flow.record(step).wait()
    for _ in range(3):
        flow.replay(graph)
    assert (values(x), ranks.rank, ranks.size, ranks.place) == ([4], 0, 1, cutask.Place.device(0))
    ranks.close().wait()


def test_bad_input_names_its_cause(runtime, flow, ranks, monkeypatch):
    x = ints(1)
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for words, call in [
        ("RANK is 2", lambda: Communicator.from_env(runtime)),
        ("has 3 bytes", lambda: Communicator.connect(runtime, b"abc", 0, 1)),
        ("median", lambda: ranks.all_reduce_in_place(flow, x, "median")),
        ("one type", lambda: ranks.all_gather(flow, x, Data([1.0]))),
        ("8, 32 or 64 bits", lambda: ranks.all_reduce_in_place(flow, Data([1], "int16"))),
        ("no rank 1", lambda: ranks.broadcast(flow, x, 1)),
        ("wait for itself", lambda: ranks.send(flow, x, 0)),
        ("wait for itself", lambda: ranks.receive(flow, x, 0)),
    ]:
        with pytest.raises(InvalidInputError, match=words):
            call()
    ranks.abort()
    with pytest.raises(cutask.Error, match="aborted"):
        ranks.close().wait()
    with pytest.raises(cutask.Error, match="has been closed"):
        ranks.barrier(flow)


@pytest.mark.gpu
def test_two_ranks_meet_through_their_launchers_variables():
    def start(rank):
        own = {"RANK": str(rank), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "NCCL_HOSTID": f"rank{rank}"}
        variables = {**os.environ, **LOOPBACK, **own, "MASTER_PORT": str(os.getpid())}
        return subprocess.Popen([sys.executable, "-c", TWO_RANKS], env=variables, stdout=subprocess.PIPE, text=True)

    outputs = [process.communicate()[0].strip() for process in [start(0), start(1)]]
    assert [output.splitlines()[-1] for output in outputs] == ["[3.0, 10.0] [2.0]", "[3.0, 10.0] [10.0]"]
