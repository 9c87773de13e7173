"""Programs that use a GPU as ONNX Runtime's users do. Each raises if a result is not the first."""

import argparse
import ctypes
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnxruntime

import ferrule
from bench.models import Array
from gpu_check.outputs import read_feeds
from gpu_check.peer import import_torch


class Subject:
    """A model with one input, two values for it, and what plain runs give for them."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.rounds = options, range(options.rounds)
        self.card = int(options.device.partition(":")[2])
        self.session = self.load()
        self.input, self.output = (
            self.session.get_inputs()[0].name,
            self.session.get_outputs()[0].name,
        )
        self.values = [read_feeds(words)[self.input] for words in options.run]
        self.expected = [self.session.run(None, {self.input: x})[0] for x in self.values]
        if np.array_equal(*self.expected):
            raise AssertionError("two inputs give the same output")

    def load(self) -> Any:
        provider = self.options.provider
        providers = [(provider, {"device_id": self.card})]
        session = onnxruntime.InferenceSession(self.options.model, providers=providers)
        if session.get_providers()[0] == "CPUExecutionProvider":
            raise AssertionError(f"{provider} fell back to the CPU")
        return session

    def value(self, turn: int) -> Array:
        return self.values[turn % 2]

    def verify(self, turn: int, output: Array) -> None:
        np.testing.assert_array_equal(output, self.expected[turn % 2], strict=True)

    def run(self, turn: int, session: Any = None) -> None:
        self.verify(turn, (session or self.session).run(None, {self.input: self.value(turn)})[0])


def on_threads(count: int, work: Callable[[int], None]) -> None:
    together = threading.Barrier(count)

    def start(thread: int) -> None:
        together.wait()
        work(thread)

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(start, range(count)))


def shared_session(subject: Subject) -> None:
    def work(thread: int) -> None:
        for turn in subject.rounds:
            subject.run(thread + turn)

    on_threads(16, work)


def session_per_thread(subject: Subject) -> None:
    """Half of the threads keep theirs, while those of the others come and go."""

    def work(thread: int) -> None:
        kept = subject.load() if thread % 2 else None
        for turn in subject.rounds:
            session = kept or subject.load()
            for run in range(3):
                subject.run(turn + run, session)

    on_threads(6, work)


def exit_in_flight(subject: Subject) -> None:
    def work(load: bool, has_run: threading.Event) -> None:
        while True:
            subject.run(0, subject.load() if load else None)
            has_run.set()

    for load in (False, False, True):
        has_run = threading.Event()
        threading.Thread(target=work, args=(load, has_run), daemon=True).start()
        if not has_run.wait(60):
            raise AssertionError("a thread has not finished a run")


def io_binding(subject: Subject) -> None:
    """With raw pointers, with values on the card, and with a bound input from the host."""
    card, shape = subject.card, subject.expected[0].shape
    x = onnxruntime.OrtValue.ortvalue_from_numpy(subject.value(0), "cuda", card)
    y = onnxruntime.OrtValue.ortvalue_from_shape_and_type(shape, np.float32, "cuda", card)
    pointers, values, from_host = (subject.session.io_binding() for _ in range(3))
    pointers.bind_input(subject.input, "cuda", card, np.float32, x.shape(), x.data_ptr())
    pointers.bind_output(subject.output, "cuda", card, np.float32, shape, y.data_ptr())
    values.bind_ortvalue_input(subject.input, x)
    values.bind_output(subject.output, "cuda", card)
    from_host.bind_output(subject.output)
    for turn in subject.rounds:
        x.update_inplace(subject.value(turn))
        from_host.bind_cpu_input(subject.input, subject.value(turn))
        for binding in (pointers, values, from_host):
            subject.session.run_with_iobinding(binding)
            subject.verify(turn, binding.copy_outputs_to_cpu()[0])


def other_stream(subject: Subject) -> None:
    """The input is filled on a stream of the client's own, behind other work."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(function: str, *arguments: object) -> None:
        if result := getattr(driver, function)(*arguments):
            raise AssertionError(f"{function} returned {result}")

    def copy(target: Any, source: Any) -> None:
        addresses = (ctypes.c_uint64(each.data_ptr()) for each in (target, source))
        size = ctypes.c_size_t(source.tensor_size_in_bytes())
        call("cuMemcpyDtoDAsync_v2", *addresses, size, stream)

    def on_card(array: Array) -> Any:
        return onnxruntime.OrtValue.ortvalue_from_numpy(array, "cuda", subject.card)

    context, stream, non_blocking = ctypes.c_void_p(), ctypes.c_void_p(), 1
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), subject.card)
    call("cuCtxPushCurrent_v2", context)
    call("cuStreamCreate", ctypes.byref(stream), non_blocking)
    x, *sources = (on_card(subject.value(turn)) for turn in (1, 0, 1))
    ballast = [on_card(np.zeros(16 * subject.value(0).size, np.float32)) for _ in range(2)]
    binding = subject.session.io_binding()
    binding.bind_ortvalue_input(subject.input, x)
    binding.bind_output(subject.output)
    for turn in subject.rounds:
        for _ in range(100):
            copy(*ballast)
        copy(x, sources[turn % 2])
        binding.synchronize_inputs()
        subject.session.run_with_iobinding(binding)
        subject.verify(turn, binding.copy_outputs_to_cpu()[0])
    call("cuStreamDestroy_v2", stream)
    call("cuCtxPopCurrent_v2", ctypes.byref(context))
    call("cuDevicePrimaryCtxRelease_v2", subject.card)


def share_tensors(
    subject: Subject, put: Callable[[Array], Any], get: Callable[[Any], Array]
) -> None:
    """`put` makes an array on the card, and `get` reads anything that has DLPack."""
    options = subject.options
    session = ferrule.InferenceSession(options.model, device=options.device)
    subject.expected = [session.run(None, {subject.input: x})[0] for x in subject.values]
    target = put(np.zeros_like(subject.expected[0]))
    for turn in subject.rounds:
        feeds = {subject.input: put(subject.value(turn))}
        subject.verify(turn, get(session.run_on_device(None, feeds)[0]))
        session.run_on_device(None, feeds, {subject.output: target})
        subject.verify(turn, get(target))


def dlpack(subject: Subject) -> None:
    share_tensors(
        subject,
        lambda array: ferrule.DeviceTensor.from_numpy(array, subject.options.device),
        lambda tensor: onnxruntime.OrtValue.from_dlpack(tensor).numpy(),
    )


def dlpack_torch(subject: Subject) -> None:
    torch = import_torch(subject.options.device)

    def put(array: Array) -> Any:
        """Its last step is still queued, behind a wait, when the run is asked for."""
        negated = torch.from_numpy(-array).to(subject.options.device)
        with torch.cuda.device(negated.device):
            torch.cuda._sleep(10**8)
        return negated.neg_()

    share_tensors(subject, put, lambda tensor: torch.from_dlpack(tensor).cpu().numpy())


CLIENTS = {
    "shared-session": shared_session,
    "session-per-thread": session_per_thread,
    "exit-in-flight": exit_in_flight,
    "io-binding": io_binding,
    "other-stream": other_stream,
    "dlpack": dlpack,
    "dlpack-torch": dlpack_torch,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("client", choices=CLIENTS)
    for name in ("provider", "device", "model"):
        parser.add_argument(name)
    parser.add_argument("rounds", type=int)
    parser.add_argument("--run", nargs="+", action="append", metavar="NAME=FILE")
    options = parser.parse_args()
    if not hasattr(onnxruntime, "ferrule_version"):
        sys.exit(f"this is not ferrule's stand-in: {onnxruntime}")
    warnings.filterwarnings("error", module="ferrule|onnxruntime|__main__")
    CLIENTS[options.client](Subject(options))


if __name__ == "__main__":
    main()
