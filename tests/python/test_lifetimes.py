"""Threads, stopping, closing, other processes and exit. Outcomes are judged, and never times."""

import asyncio
import multiprocessing
import operator
import os
import pickle
import queue
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from numpy.testing import assert_array_equal

import ferrule
from small_models import convolution, finish, matrices, products, start_script

# With LONG, a run of `session` takes many seconds in short steps. With SHORT it takes none.
STEPS = 5000
LONG, SHORT = matrices(640), matrices(2)
HEAD_START = 0.1  # Seconds for a run to get going. A test passes whether or not it has.


@pytest.fixture(scope="module")
def session():
    return ferrule.InferenceSession(products(STEPS))


def assert_works(session):
    assert_array_equal(session.run(None, SHORT), [SHORT["x"]])


def test_threads_get_the_serial_results():
    session = ferrule.InferenceSession(products(3))
    feeds = [matrices(side) | {"w": matrices(side)["x"].T} for side in range(1, 129)]
    expected = [session.run(None, each) for each in feeds]
    with ThreadPoolExecutor(16) as pool:
        actual = list(pool.map(lambda each: session.run(None, each), feeds))
    for got, wanted in zip(actual, expected, strict=True):
        assert_array_equal(got, wanted)


def test_threads_load_at_once():
    model, feeds = convolution()
    with ThreadPoolExecutor(16) as pool:
        results = list(
            pool.map(lambda _: ferrule.InferenceSession(model).run(None, feeds), range(16))
        )
    assert_array_equal(results, [ferrule.InferenceSession(model).run(None, feeds)] * 16)


def lets_other_threads_run(action):
    """Whether a waiting thread gets the GIL in `action`, when nothing forces a switch."""
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        sum(range(1_000_000))  # Meanwhile the other thread wakes and queues for the GIL.
        action()
        return bool(ran)
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.parametrize("action", ["load", "read", "run", "close", "drop"])
def test_the_gil_is_released_for(action):
    model, feeds = products(STEPS), matrices(16)

    def attempt():
        held = [ferrule.InferenceSession(model)]
        actions = {
            "load": lambda: held.append(ferrule.InferenceSession(model)),
            "read": lambda: ferrule.ModelInfo.read(model),
            "run": lambda: held[0].run(None, feeds),
            "close": lambda: held[0].close(),
            "drop": held.clear,
        }
        return lets_other_threads_run(actions[action])

    assert not lets_other_threads_run(lambda: sum(range(100_000)))
    assert any(attempt() for _ in range(50))  # A busy machine may not schedule the other thread.


def test_terminate_from_another_thread(session):
    options = ferrule.RunOptions()
    threading.Timer(HEAD_START, setattr, (options, "terminate", True)).start()
    with pytest.raises(ferrule.Cancelled):
        session.run(None, LONG, options)
    with pytest.raises(ferrule.Cancelled):
        session.run(None, SHORT, options)
    options.terminate = False
    assert_array_equal(session.run(None, SHORT, options), [SHORT["x"]])


def test_timeout(session):
    with pytest.raises(TimeoutError) as caught:
        session.run(None, LONG, timeout=0.01)
    assert isinstance(caught.value, ferrule.TimedOut)
    assert_array_equal(session.run(None, SHORT, timeout=float("inf")), [SHORT["x"]])


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_stops_a_run():
    # The run would take hours, so one that went on to its end would fail the test as a hang.
    process = start_script("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session, feeds = ferrule.InferenceSession(products(20000)), matrices(2048)
        try:
            print(flush=True)
            session.run(None, feeds)
        except KeyboardInterrupt:
            print("interrupted", session.run(None, matrices(2))[0].shape)
    """)
    process.stdout.readline()
    time.sleep(HEAD_START)
    process.send_signal(signal.SIGINT)
    assert finish(process) == (0, "interrupted (2, 2)\n", "")


def test_trim_and_close():
    with ferrule.InferenceSession(products(2)) as session:
        assert_works(session)
        session.trim()
        assert_works(session)
    with pytest.raises(ferrule.Closed):
        session.run(None, SHORT)
    with pytest.raises(ferrule.Closed):
        pickle.dumps(session)
    session.close()
    session.trim()
    assert session.get_outputs()[0].name == "y"


def test_closing_lets_runs_finish():
    session, feeds = ferrule.InferenceSession(products(20)), matrices(128)

    def run_until_closed():
        with pytest.raises(ferrule.Closed):
            while True:
                assert_array_equal(session.run(None, feeds), [feeds["x"]])

    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(run_until_closed) for _ in range(4)]
        time.sleep(HEAD_START)
        session.close()
    for run in runs:
        run.result()


def test_run_async_calls_back_on_another_thread(session):
    calls = queue.Queue()

    def callback(*arguments):
        calls.put((*arguments, threading.current_thread()))

    future = session.run_async(None, SHORT, callback, "mine")
    outputs, user_data, error, thread = calls.get(timeout=60)
    assert_array_equal([outputs, future.result()], [[SHORT["x"]]] * 2)
    assert (user_data, error) == ("mine", "")
    assert thread is not threading.current_thread()

    future = session.run_async(None, {"x": SHORT["x"]}, callback, None)
    outputs, _, error, _ = calls.get(timeout=60)
    assert outputs == []
    assert '"w"' in error
    assert isinstance(future.exception(), ferrule.InvalidArgument)


def test_run_async_stops_like_run(session):
    options = ferrule.RunOptions()
    future = session.run_async(None, LONG, run_options=options)
    options.terminate = True
    assert isinstance(future.exception(), ferrule.Cancelled)
    assert isinstance(session.run_async(None, LONG, timeout=0.01).exception(), ferrule.TimedOut)


def test_arun(session):
    async def main():
        return await asyncio.gather(*(session.arun(None, matrices(side)) for side in (1, 2, 3)))

    for side, outputs in enumerate(asyncio.run(main()), 1):
        assert_array_equal(outputs, [matrices(side)["x"]])


def test_cancelling_a_task_stops_its_run():
    # Exit waits for background runs, and this one would take hours.
    process = start_script("""
        import asyncio
        session, options = ferrule.InferenceSession(products(20000)), ferrule.RunOptions()
        try:
            asyncio.run(asyncio.wait_for(session.arun(None, matrices(2048), options), 0.5))
        except asyncio.TimeoutError:
            print("stopped", options.terminate)
    """)
    assert finish(process) == (0, "stopped False\n", "")


class Tagged(ferrule.InferenceSession):
    def __init__(self, tag, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.tag = tag


def test_a_pickle_keeps_the_path_options_device_and_subclass(tmp_path, monkeypatch):
    (tmp_path / "model.onnx").write_bytes(products(4))
    monkeypatch.chdir(tmp_path)
    options = ferrule.SessionOptions(memory_limit=1 << 21)
    original = Tagged("mine", "model.onnx", options, device=ferrule.Device.cpu(3))
    options.memory_limit = 0
    monkeypatch.chdir("..")

    copy = pickle.loads(pickle.dumps(original))
    original.close()
    assert (copy.tag, copy.device.description) == ("mine", original.device.description)
    assert_works(copy)
    with pytest.raises(ferrule.OutOfMemory):
        copy.run(None, matrices(1024))


class TaggedOptions(ferrule.SessionOptions):
    pass


def test_pickled_options_keep_what_a_subclass_adds():
    original = TaggedOptions(memory_limit=5)
    original.tag = "mine"
    copy = pickle.loads(pickle.dumps(original))
    assert (copy.tag, copy.memory_limit) == ("mine", 5)


def test_sessions_and_errors_cross_to_a_spawned_process():
    session = ferrule.InferenceSession(products(2))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        good = pool.submit(operator.methodcaller("run", None, SHORT), session)
        bad = pool.submit(operator.methodcaller("run", None, {}), session)
    assert_array_equal(good.result(), [SHORT["x"]])
    assert isinstance(bad.exception(), ferrule.InvalidArgument)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_during_a_run_can_use_the_session():
    process = start_script("""
        import warnings
        warnings.filterwarnings("ignore", ".*fork")
        session, feeds = ferrule.InferenceSession(products(50)), matrices(256)
        for _ in range(5):
            background = session.run_async(None, feeds)
            if os.fork() == 0:
                results = session.run(None, feeds) + session.run_async(None, feeds).result()
                del session
                os._exit(0 if all((y == feeds["x"]).all() for y in results) else 1)
            print(os.wait()[1], (background.result()[0] == feeds["x"]).all())
    """)
    assert finish(process) == (0, "0 True\n" * 5, "")


@pytest.mark.parametrize(
    "work",
    [
        "session.run(None, small)",
        "session.run(None, large)",
        "session.run(None, {'x': large['x'].T, 'w': large['w']})",
        "ferrule.InferenceSession(model).run(None, small)",
    ],
)
def test_exit_while_daemon_threads_work(work):
    script = f"""
        import atexit, threading, time
        model, small, large = products(5), matrices(2), matrices(256)
        session = ferrule.InferenceSession(model)

        class Lingers:
            # In finalisation, so that the threads come back for the GIL then. On Windows,
            # time.sleep no longer works there.
            def __del__(self, lock=threading.Lock()):
                assert lock.acquire() and not lock.acquire(timeout=0.1)

        def work():
            while True:
                {work}

        for _ in range(4):
            threading.Thread(target=work, daemon=True).start()
        sys.modules["lingers"] = Lingers()
        atexit.register(session.run, None, small)
        time.sleep({HEAD_START})
        sys.exit(7)
    """
    for process in [start_script(script) for _ in range(2)]:
        assert finish(process) == (7, "", "")
