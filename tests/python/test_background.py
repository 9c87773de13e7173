"""Asynchronous runs: whom they wait for, and who waits for them."""

import asyncio
import contextlib
import queue
import threading
import time
import weakref

import pytest

import ferrule
from ferrule import _background
from ferrule._drop_in import onnxruntime as ort
from small_models import finish, matrices, products, start_script

FEEDS = matrices(2)


@contextlib.contextmanager
def held_up(session):
    """Keeps all of the session's threads in callbacks."""
    arrived, release = threading.Semaphore(0), threading.Event()

    def hold(*arguments):
        arrived.release()
        release.wait()

    try:
        for _ in range(_background.MOST_THREADS):
            session.run_async(None, FEEDS, hold, None)
            assert arrived.acquire(timeout=60)
        yield
    finally:
        release.set()


@pytest.mark.parametrize("kind", [ferrule.InferenceSession, ort.InferenceSession])
def test_one_sessions_runs_delay_no_others(kind):
    busy, other, errors = kind(products(1)), kind(products(1)), queue.Queue()
    with held_up(busy):
        other.run_async(None, FEEDS, lambda outputs, data, error: errors.put(error), None)
        assert errors.get(timeout=60) == ""
        (y,) = asyncio.run(ferrule.InferenceSession(products(1)).arun(None, FEEDS, timeout=60))
        assert (y == FEEDS["x"]).all()


def test_a_timeout_ends_the_wait_for_a_thread():
    session, errors = ferrule.InferenceSession(products(1)), queue.Queue()
    with held_up(session):
        patient = [session.run_async(None, FEEDS, timeout=each) for each in (None, 1e4, 1e300)]
        late = session.run_async(None, FEEDS, lambda *got: errors.put(got[2]), timeout=0.01)
        assert isinstance(late.exception(60), ferrule.TimedOut)
        assert "timeout" in errors.get(timeout=60)
        with pytest.raises(ferrule.TimedOut):
            asyncio.run(session.arun(None, FEEDS, timeout=0.01))
        assert not any(each.done() for each in patient)
    assert all((each.result(60)[0] == FEEDS["x"]).all() for each in patient)


def test_no_thread_stays_and_none_keeps_the_session():
    session = ferrule.InferenceSession(products(1))
    with held_up(session):
        waiting = session.run_async(None, FEEDS, timeout=1e4)
    waiting.result(60)
    alive = weakref.ref(session)
    del session
    deadline = time.monotonic() + 60
    while any(thread.name == "ferrule" for thread in threading.enumerate()):
        assert time.monotonic() < deadline
        time.sleep(0.002)
    assert alive() is None


def test_the_caller_runs_it_if_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    future = ferrule.InferenceSession(products(1)).run_async(None, FEEDS)
    assert (future.result(0)[0] == FEEDS["x"]).all()


def test_a_live_thread_may_start_runs_after_the_main_thread_has_returned():
    process = start_script("""
        import threading
        session = ferrule.InferenceSession(products(200))

        def later():
            threading.main_thread().join()
            print(session.run_async(None, matrices(2)).result()[0].shape)
            session.run_async(None, matrices(128), lambda outputs, *rest: print(len(outputs)))

        threading.Thread(target=later).start()
    """)
    assert finish(process) == (0, "(2, 2)\n1\n", "")


def test_exit_does_not_wait_for_ever_for_daemons_and_callbacks():
    process = start_script("""
        import threading
        session, feeds = ferrule.InferenceSession(products(5)), matrices(2)

        def again(*arguments):
            session.run_async(None, feeds, again)

        def repeat():
            while True:
                session.run_async(None, feeds).result()

        again()
        threading.Thread(target=repeat, daemon=True).start()
        session.run_async(None, matrices(256), lambda *arguments: print("done"))
    """)
    assert finish(process) == (0, "done\n", "")
