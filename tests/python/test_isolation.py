"""Sessions in a worker process: what crosses, hosts with habits, and drivers that fail."""

import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper

import ferrule
from places import KILL, PROGRAM, on_linux
from small_models import convolution, finish, matrices, one_node, passing, products, start_script
from test_gpu import on_lavapipe, script

WORKER = PROGRAM.with_name("ferrule-worker")
PRELUDE = """
import contextlib, os, signal, threading, time
x = {"x": np.float32([1, -2])}
def load():
    return ferrule.InferenceSession(one_node("Neg"), isolate=True)
def works(session):
    return session.run(None, x)[0].tolist() == [-1, 2]
"""


def output_of(body):
    status, output, errors = finish(start_script(PRELUDE + textwrap.dedent(body)))
    assert (status, errors) == (0, "")
    return output.splitlines()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def is_running(process):
    if sys.platform == "win32":
        import _winapi

        try:
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, process)
        except OSError:
            return False
        return _winapi.WaitForSingleObject(handle, 0) == _winapi.WAIT_TIMEOUT
    try:
        return ") Z " not in Path(f"/proc/{process}/stat").read_text()
    except OSError:
        return False


def kill_idle_worker(session):
    os.kill(session.worker_pid, KILL)
    eventually(lambda: session.worker_pid is None)


def test_the_keyword_the_option_and_a_pickle_isolate():
    model, feeds = convolution()
    here = ferrule.InferenceSession(model)
    first = ferrule.InferenceSession(model, isolate=True)
    second = ferrule.InferenceSession(model, ferrule.SessionOptions(isolate=True))
    sessions = [first, second, pickle.loads(pickle.dumps(first))]
    assert here.worker_pid is None
    assert len({each.worker_pid for each in sessions} - {None}) == 3
    for session in sessions:
        assert session.get_modelmeta() == here.get_modelmeta()
        assert_array_equal(session.run(None, feeds), here.run(None, feeds))
        worker = session.worker_pid
        session.close()
        assert not is_running(worker)


WORDS = helper.make_tensor_type_proto(TensorProto.STRING, None)
FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
SCORES = helper.make_map_type_proto(TensorProto.STRING, FLOATS)


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        (WORDS, np.array([["", "żółw"], ["a\0b", "c" * 10_000_000]], object)),
        (helper.make_sequence_type_proto(FLOATS), [np.float32([1, 2]), np.float32([])]),
        (helper.make_sequence_type_proto(SCORES), [{"a": 1.0, "b": 2.0}, {}]),
        (helper.make_optional_type_proto(FLOATS), np.float32([3])),
        (helper.make_optional_type_proto(FLOATS), None),
    ],
    ids=["strings", "sequence", "maps", "optional", "none"],
)
def test_values_cross(declared, value):
    session = ferrule.InferenceSession(passing(declared), isolate=True)
    np.testing.assert_equal(session.run(None, {"x": value}), [value])


@pytest.mark.parametrize("content", [b"", b"<html>", one_node("NoSuchOperator")])
def test_a_bad_model_gets_the_usual_error(content, tmp_path):
    (file := tmp_path / "bad.onnx").write_bytes(content)
    errors = []
    for isolate in (False, True):
        with pytest.raises(ferrule.Error) as caught:
            ferrule.InferenceSession(file, isolate=isolate)
        errors.append(repr(caught.value))
    assert errors[1] == errors[0]


def test_warnings_cross():
    with pytest.warns(UserWarning, match="opset 99"):
        ferrule.InferenceSession(one_node("Neg", opset=99), isolate=True)


@on_linux
def test_a_pool_of_ones_own_has_its_size_in_the_worker():
    model, feeds = convolution()
    session = ferrule.InferenceSession(model, device=ferrule.Device.cpu(5), isolate=True)
    threads = Path(f"/proc/{session.worker_pid}/task")

    def has_four_helpers():
        session.run(None, feeds)
        return [each.read_text() for each in threads.glob("*/comm")].count("ferrule\n") == 4

    eventually(has_four_helpers)


@pytest.mark.parametrize("mapped", [False, True])
def test_a_plan_that_is_replaced_starts_again_as_it_was(mapped, tmp_path):
    model, feeds = convolution()
    ferrule.Plan.build(model).save(file := tmp_path / "model.plan")
    options = ferrule.SessionOptions(isolate=True, map_weights=mapped)
    session = ferrule.InferenceSession(file, options)
    other = ferrule.Plan.build(one_node("Neg"))
    if mapped and sys.platform == "win32":
        with pytest.raises(ferrule.Error, match=r"model\.plan"):  # Windows keeps a mapped file.
            other.save(file)
    else:
        other.save(file)
    kill_idle_worker(session)
    assert_array_equal(session.run(None, feeds), ferrule.InferenceSession(model).run(None, feeds))
    if sys.platform == "linux":
        assert (str(file) in Path(f"/proc/{session.worker_pid}/maps").read_text()) == mapped


def test_terminate_stops_the_run_and_keeps_the_worker():
    session = ferrule.InferenceSession(products(5000), isolate=True)
    worker, options = session.worker_pid, ferrule.RunOptions()
    future = session.run_async(None, matrices(640), run_options=options)
    time.sleep(0.05)  # The test passes whether or not the run has begun.
    options.terminate = True
    assert isinstance(future.exception(), ferrule.Cancelled)
    assert_array_equal(session.run(None, matrices(2)), [matrices(2)["x"]])
    assert session.worker_pid == worker


def test_a_timeout_in_a_long_step_fails_no_other_run():
    session = ferrule.InferenceSession(products(5000), device="reference", isolate=True)
    worker, options = session.worker_pid, ferrule.RunOptions()
    other = session.run_async(None, matrices(300), run_options=options)
    try:
        timeout = 0.3  # On a busy machine, it can pass before the long step has begun.
        while session.worker_pid == worker:
            with pytest.raises(ferrule.TimedOut):
                session.run(None, matrices(3000), timeout=timeout)
            timeout *= 2
        assert_array_equal(session.run(None, matrices(2))[0], matrices(2)["x"])
        assert is_running(worker)
    finally:
        options.terminate = True
    assert isinstance(other.exception(), ferrule.Cancelled)
    assert not is_running(worker)


@on_linux
def test_a_starved_worker_is_kept():
    session = ferrule.InferenceSession(products(1), device="reference", isolate=True)
    worker, core = session.worker_pid, {min(os.sched_getaffinity(0))}
    os.sched_setaffinity(worker, core)  # The threads that it starts inherit both.
    os.setpriority(os.PRIO_PROCESS, worker, 19)
    session.trim()
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as rival:
        try:
            os.sched_setaffinity(rival.pid, core)
            with pytest.raises(ferrule.TimedOut):
                session.run(None, matrices(1000), timeout=0.5)
            assert session.worker_pid == worker
        finally:
            rival.kill()
    assert_array_equal(session.run(None, matrices(2))[0], matrices(2)["x"])


@on_linux
def test_a_worker_that_sleeps_in_a_step_is_killed(monkeypatch, tmp_path):
    asleep, library = tmp_path / "asleep", tmp_path / "hang.so"
    source = f"""
        #include <stdio.h>
        #include <unistd.h>
        double erf(double x) {{
          if (x == 13 && fopen("{asleep}", "w")) for (;;) pause();
          return 0;
        }}
        float erff(float x) {{ return erf(x); }}
    """
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source.encode(), check=True
    )
    use_as_worker(monkeypatch, tmp_path, f'LD_PRELOAD="{library}" exec "{WORKER}" "$@"')
    session = ferrule.InferenceSession(one_node("Erf"), device="reference", isolate=True)
    worker, unlucky = session.worker_pid, {"x": np.float32([13])}
    patient = session.run_async(None, unlucky)
    eventually(asleep.exists)
    while session.worker_pid == worker:
        with pytest.raises(ferrule.TimedOut):
            session.run(None, unlucky, timeout=0.05)
    assert isinstance(patient.exception(60), ferrule.WorkerCrashed)
    assert not is_running(worker)
    assert session.run(None, {"x": np.float32([0])}) == [0]


@on_linux
def test_a_stopped_worker_is_killed_even_with_no_timeout():
    session = ferrule.InferenceSession(one_node("Neg"), isolate=True)
    os.kill(worker := session.worker_pid, signal.SIGSTOP)
    eventually(lambda: ") T " in Path(f"/proc/{worker}/stat").read_text())
    with pytest.raises(ferrule.WorkerCrashed, match="a signal had stopped it"):
        session.run(None, {"x": np.float32([1])})
    assert session.run(None, {"x": np.float32([1])}) == [-1]


def use_as_worker(monkeypatch, folder, command):
    (program := folder / "worker").write_text(f"#!/bin/sh\nulimit -c 0\n{command}\n")
    program.chmod(0o755)
    monkeypatch.setenv("FERRULE_WORKER", str(program))


@on_linux
@pytest.mark.parametrize(
    ("command", "error", "words"),
    [
        ("kill -SEGV $$", ferrule.WorkerCrashed, r"loading the model, .* signal 11 \(SIGSEGV\)"),
        ("exit 3", ferrule.WorkerCrashed, "exited with code 3"),
        (f'exec "{WORKER}" 0.0.1/1 "$2"', ferrule.Unsupported, "of another release"),
    ],
    ids=["signal", "exit", "release"],
)
def test_a_worker_that_does_not_load(command, error, words, monkeypatch, tmp_path):
    use_as_worker(monkeypatch, tmp_path, command)
    with pytest.raises(error, match=words):
        ferrule.InferenceSession(one_node("Neg"), isolate=True)


@on_linux
def test_a_slow_restart_outlasts_short_timeouts_and_a_hung_one_is_killed(monkeypatch, tmp_path):
    gate = tmp_path / "open"
    wait = f'while [ ! -e "{gate}" ]; do sleep 0.05; done'
    use_as_worker(monkeypatch, tmp_path, f'{wait}; exec "{WORKER}" "$@"')
    gate.touch()
    session = ferrule.InferenceSession(one_node("Neg"), isolate=True)
    gate.unlink()
    kill_idle_worker(session)
    start, message = time.monotonic(), ""
    while "was killed" not in message:
        with pytest.raises(ferrule.TimedOut) as caught:
            session.run(None, {"x": np.float32([1])}, timeout=0.05)
        message = str(caught.value)
    assert time.monotonic() - start > 2
    gate.touch()
    assert session.run(None, {"x": np.float32([1])}) == [-1]


@on_linux
def test_a_program_without_its_worker_says_where_it_looked(tmp_path):
    program = shutil.copy(PROGRAM, tmp_path)
    (model := tmp_path / "model.onnx").write_bytes(one_node("Neg", [1]))
    command = [program, "run", model]
    done = subprocess.run(command, env={"FERRULE_ISOLATE": "1"}, capture_output=True, text=True)
    assert done.returncode != 0
    assert f'ferrule-worker, which was not found in "{tmp_path}"' in done.stderr


@on_linux
@pytest.mark.parametrize(
    "habit",
    [
        "signal.signal(signal.SIGPIPE, signal.SIG_DFL)",
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
        "threading.Thread(target=reap, daemon=True).start()",
    ],
    ids=["SIGPIPE", "SIGCHLD", "reaping"],
)
def test_a_host_with_a_habit_survives_a_crash(habit):
    lines = output_of(f"""
        def reap():
            with contextlib.suppress(ChildProcessError):
                os.wait()
        session = ferrule.InferenceSession(products(5000), isolate=True)
        {habit}
        def work():
            return int(open(f"/proc/{{session.worker_pid}}/stat").read().split()[13])
        idle = work()
        run = session.run_async(None, matrices(640))
        while work() < idle + 3:  # In ticks of the worker's own time.
            time.sleep(0.01)
        os.kill(session.worker_pid, signal.SIGTERM)
        print(run.exception())
        print(session.run(None, matrices(2))[0].shape)
    """)
    # Before Linux 6.15, a status that the host has taken is gone.
    assert lines[0].endswith(("signal 15 (SIGTERM)", "the host program took its status"))
    assert lines[1:] == ["(2, 2)"]


@on_linux
def test_ctrl_c_at_the_terminal_stops_the_run_and_not_the_worker():
    assert output_of("""
        os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session = ferrule.InferenceSession(products(5000), isolate=True)
        worker, feeds = session.worker_pid, matrices(640)
        try:
            threading.Timer(0.1, os.killpg, (0, signal.SIGINT)).start()
            session.run(None, feeds)
        except KeyboardInterrupt:
            session.run(None, matrices(2))
            print(session.worker_pid == worker)
    """) == ["True"]


@on_linux
def test_the_child_of_a_fork_gets_a_worker_of_its_own():
    assert output_of("""
        import warnings
        warnings.simplefilter("ignore")
        session, other = load(), load()
        worker = session.worker_pid
        if works(session) and os.fork() == 0:
            shares = "memfd:ferrule" in open("/proc/self/maps").read()
            print(shares, session.worker_pid, works(session), session.worker_pid != worker)
            del session, other
            sys.stdout.flush()
            os._exit(0)
        os.wait()
        print(works(session), works(other), session.worker_pid == worker)
    """) == ["False None True True", "True True True"]


@on_linux
def test_no_descriptor_leaks_either_way():
    assert output_of("""
        os.set_inheritable(os.open(sys.executable, os.O_RDONLY), True)
        def inherited():
            return subprocess.check_output(["ls", "/proc/self/fd"], close_fds=False)
        before = inherited()
        session = load()
        held = [each.resolve() for each in Path(f"/proc/{session.worker_pid}/fd").iterdir()]
        print(works(session), inherited() == before, Path(sys.executable).resolve() in held)
    """) == ["True True False"]


@on_linux
def test_a_host_may_have_closed_its_standard_streams():
    assert output_of("""
        report = os.dup(1)
        os.closerange(0, 3)
        os.write(report, str(works(load())).encode())
        os._exit(0)
    """) == ["True"]


@on_linux
@pytest.mark.parametrize("end", ["os.kill(os.getpid(), signal.SIGKILL)", "sys.exit()"])
def test_a_stopped_worker_ends_with_its_parent_though_a_fork_lives_on(end):
    host = start_script(
        PRELUDE
        + textwrap.dedent(f"""
        session = load()
        os.kill(session.worker_pid, signal.SIGSTOP)
        if (heir := os.fork()) == 0:
            os.closerange(0, 3)
            time.sleep(100)
            os._exit(0)
        print(session.worker_pid, heir, flush=True)
        {end}
    """)
    )
    worker, heir = map(int, finish(host)[1].split())
    try:
        eventually(lambda: not is_running(worker))
    finally:
        os.kill(heir, signal.SIGKILL)


DRIVERS = r"""
import re
def drivers(process="self"):
    return bool(re.search("libvulkan|libcuda", open(f"/proc/{process}/maps").read()))
"""


@on_linux
def test_only_workers_load_a_driver():
    body = textwrap.dedent("""
        import pickle
        model = one_node("Neg")
        named = ferrule.InferenceSession(model, device="vulkan", isolate=True)
        chosen = ferrule.InferenceSession(model, providers=["DmlExecutionProvider"], isolate=True)
        shared = ferrule.InferenceSession(model, device=named.device)
        for each in named, chosen, shared, pickle.loads(pickle.dumps(named)):
            (y,) = each.run(None, {"x": np.float32([1])})
            print(y, each.device.name, drivers(each.worker_pid))
        print(drivers())
    """)
    lines = script(DRIVERS + body, FERRULE_TEST_DEVICES="")
    assert lines == ["[-1.] vulkan:0 True"] * 4 + ["False"]


@on_linux
def test_an_unmodified_program_lists_and_uses_gpus_with_no_driver(tmp_path):
    (program := tmp_path / "program.py").write_text(
        DRIVERS
        + textwrap.dedent("""
        import numpy as np, onnxruntime, small_models
        providers = onnxruntime.get_available_providers()
        session = onnxruntime.InferenceSession(small_models.one_node("Neg"), providers=providers)
        print(session.get_providers()[0], session.run(None, {"x": np.float32([1])})[0], drivers())
    """)
    )
    command = (PROGRAM, "exec", "--", sys.executable, program)
    output = on_lavapipe(*command, FERRULE_ISOLATE="1", FERRULE_TEST_DEVICES="")
    assert output.splitlines() == ["DmlExecutionProvider [-1.] False"]


@on_linux
def test_the_program_isolates_on_request(tmp_path):
    (model := tmp_path / "model.onnx").write_bytes(one_node("Neg", [1]))
    np.save(x := tmp_path / "x.npy", np.float32([1]))
    command = (
        PROGRAM,
        "run",
        model,
        f"x={x}",
        "--out",
        tmp_path,
        "--device",
        "vulkan",
        "--isolate",
    )
    # The loader starts each line with the id of its process.
    log = on_lavapipe(*command, LD_DEBUG="files")
    loading = set(re.findall(r"(\d+):\s+file=libvulkan", log))
    (program,) = set(re.findall(rf"(\d+):\s+file=.* needed by {re.escape(str(PROGRAM))} ", log))
    assert loading and program not in loading


@on_linux
def test_a_driver_that_crashes_as_it_loads_is_an_error(tmp_path):
    source = "[[gnu::constructor]] void crash() { __builtin_trap(); }"
    compiler = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compiler, input=source, text=True, check=True)
    lines = script(
        f"""
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.environ["LD_LIBRARY_PATH"] = "{tmp_path}:" + os.environ.get("LD_LIBRARY_PATH", ".")
        print(ferrule.Device.available())
        try:
            ferrule.InferenceSession(one_node("Neg"), device="cuda")
        except ferrule.WorkerCrashed as error:
            print(error)
        """,
        FERRULE_ISOLATE="1",
    )
    assert lines[0] == "['cpu', 'reference', 'vulkan:0']"
    assert lines[1].startswith('opening the device "cuda": the worker')
    assert "was killed by signal" in lines[1]


@on_linux
def test_a_lost_gpu_comes_back_with_the_next_worker(monkeypatch, tmp_path):
    """Only the second worker is impatient, so a busy machine loses no other's GPU."""
    (seconds := tmp_path / "seconds").write_text("120")
    command = f'FERRULE_GPU_TIMEOUT=$(cat "{seconds}") exec "{WORKER}" "$@"'
    use_as_worker(monkeypatch, tmp_path, command)
    assert script(f"""
        import signal, time
        session = ferrule.InferenceSession(products(200), isolate=True)
        Path("{seconds}").write_text("1")
        os.kill(session.worker_pid, signal.SIGKILL)
        while session.worker_pid:
            time.sleep(0.001)
        try:
            session.run(None, matrices(2048))
        except ferrule.Error as error:
            print("was lost" in str(error), session.worker_pid)
        Path("{seconds}").write_text("120")
        print(session.run(None, dict(x=np.float32([[3]]), w=np.float32([[1]])))[0])
    """) == ["True None", "[[3.]]"]


@on_linux
def test_a_first_load_that_hangs_on_a_gpu_is_given_up(monkeypatch, tmp_path):
    hang = tmp_path / "hang"
    use_as_worker(monkeypatch, tmp_path, f'[ -e "{hang}" ] && exec sleep 100; exec "{WORKER}" "$@"')
    (line,) = script(f"""
        device = ferrule.Device("vulkan", isolate=True)
        Path("{hang}").touch()
        os.environ["FERRULE_GPU_TIMEOUT"] = "1"
        try:
            ferrule.InferenceSession(one_node("Neg"), device=device)
        except ferrule.TimedOut as error:
            print(error)
    """)
    assert line.startswith("the worker has not loaded the model on vulkan:0 in 10 s")
