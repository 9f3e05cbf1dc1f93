"""Ctrl-C, exit, fork and a missing GPU, each in a process of its own."""

import signal
import time

import pytest
from support import output_of, script


@pytest.mark.parametrize(
    "wait",
    [
        "task.wait()",
        "x.read().__enter__()",
        "flow.stream(x.read()).__enter__()",
        "asyncio.run(asyncio.wait_for(task, 99))",
    ],
)
def test_ctrl_c_ends_any_wait(wait):
    source = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x, guard = ints(1), []
        guard.append(x.write())
        holder = threading.Thread(target=guard[0].__enter__)
        holder.start(), holder.join()
        try:
            with Runtime() as runtime:
                flow = runtime.flow()
                task = increase(flow, x)
                print("waiting")
                {wait}
        except KeyboardInterrupt:
            print("interrupted")
    """
    with script(source) as process:
        try:
            assert "waiting\n" in iter(process.stdout.readline, "")
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert "interrupted\n" in process.communicate(timeout=60)[0]
        finally:
            process.kill()


def test_exit_waits_for_running_functions_and_skips_the_rest():
    assert output_of(
        """
        flow, x, begun = Runtime().flow(), ints(1), threading.Event()
        flow.host(lambda _: (begun.set(), time.sleep(0.5), print("finished")), x.write())
        flow.host(lambda _: print("late"), x.write())
        flow.stream_task(lambda _: print("late"), x.write())
        begun.wait()
        sys.exit(3)
        """,
        status=3,
    ) == ["finished"]


def test_exit_with_all_kinds_of_work_in_flight():
    source = """
        runtime = Runtime()
        flow, x, y = runtime.flow(), runtime.adopt(np.zeros(9, "int32")), ints(0)
        guard = y.write()
        guard.__enter__()
        flow.host(lambda: y.to_numpy().wait())
        block = flow.stream(ints(1).write())
        block.__enter__()

        def churn():
            try:
                while True:
                    increase(flow, x)
                    flow.stream_task(lambda t: t.views, x.read())
                    flow.host(np.sum, x.read()).wait()
            except (ShutdownError, TimeoutError, CancelledError, DeviceFaultError):
                pass

        for _ in range(3):
            threading.Thread(target=churn, daemon=True).start()
        time.sleep(0.1)
    """
    for _ in range(4):
        assert output_of(source) == []


@pytest.mark.gpu
def test_exit_does_not_wait_for_the_device():
    assert (
        output_of("""
        runtime = Runtime()
        runtime.prepare(slow_add).wait()
        runtime.flow().launch(slow_add(10**6, ints(1)), Grid(1, 1))
    """)
        == []
    )


def test_in_a_forked_child_every_call_raises():
    assert output_of("""
        import gc, warnings
        warnings.simplefilter("ignore")
        runtime = Runtime()
        flow, x = runtime.flow(), ints(1)
        task, guard, block = increase(flow, x), ints(1).write(), flow.stream(ints(1).write())
        graph = flow.record(lambda flow: increase(flow, x)).wait()
        guard.__enter__(), block.__enter__()
        if os.fork() == 0:
            calls = [Runtime, runtime.flow, runtime.report, task.wait, x.to_numpy, x.read, flow.fence, Token]
            calls += [graph.instance, lambda: increase(flow, x)]
            for call in [*calls, lambda: ints(1), lambda: block.__exit__(None, None, None)]:
                try:
                    print("no error from", call, call())
                except UnavailableError as error:
                    assert "spawn" in str(error)
            del calls, call, runtime, flow, x, task, guard, block, graph
            gc.collect()
            print(cuda_device_count())
            sys.exit()
        assert os.wait()[1] == 0
        block.__exit__(None, None, None)
        print(values(x))
    """) == ["0", "[2]"]


def test_a_child_of_a_parent_that_only_imported_it_works():
    assert output_of("""
        if os.fork() == 0:
            with Runtime() as runtime:
                print(runtime.flow().host(lambda: 5).wait())
        else:
            assert os.wait()[1] == 0
    """) == ["5"]


def test_without_a_gpu_it_says_so(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("CUTASK_BACKEND", raising=False)
    output = output_of("""
        import logging
        logging.basicConfig(format="%(name)s: %(message)s")
        print(cuda_device_count(), "no GPU was used" in str(Runtime().report()))
        try:
            Runtime(backend="cuda")
        except UnavailableError:
            print("refused")
    """)
    assert all(words in "\n".join(output) for words in ["0 True", "refused", "cutask: no GPU can be used"])
