"""ferrule and ONNX Runtime, each in a process of its own, since a random model may kill one."""

import contextlib
import ctypes
import multiprocessing
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

import ferrule

PATIENCE = 20  # Seconds.


def run_ferrule(model, feeds):
    options = ferrule.SessionOptions(intra_op_num_threads=1)
    return ferrule.InferenceSession(model, options).run(None, feeds)


def run_onnx_runtime(model, feeds, filling=0x55):
    """Without its rewrites, which have faults of their own. glibc fills each new block of memory,
    so that what is never written shows."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(-6, filling)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, enable_fallback=False).run(None, feeds)


class Engine:
    """Runs models in a process of its own. A call gives the outputs, or says why there are none."""

    def __init__(self, run):
        self.run = run
        self.process = None

    def serve(self, pipe):
        self.pipe.close()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        while True:
            arguments = pipe.recv()
            try:
                pipe.send(self.run(*arguments))
            except Exception as error:
                pipe.send(f"refused: {error}")

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
        self.process = None

    def __call__(self, *arguments):
        if self.process is None:
            self.pipe, theirs = multiprocessing.Pipe()
            context = multiprocessing.get_context("fork")
            self.process = context.Process(target=self.serve, args=(theirs,), daemon=True)
            self.process.start()
            theirs.close()
        try:
            self.pipe.send(arguments)
            if self.pipe.poll(PATIENCE):
                return self.pipe.recv()
            failure = "hung"
        except (EOFError, OSError):
            failure = "crashed"
        self.stop()
        return failure


FERRULE, ONNX_RUNTIME = Engine(run_ferrule), Engine(run_onnx_runtime)
