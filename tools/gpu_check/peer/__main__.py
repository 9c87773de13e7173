"""Times a network in PyTorch, under a CUDA graph, and saves its figures and its output."""

import argparse
import json
import traceback
from pathlib import Path
from typing import Any

import numpy as np

from bench import timing
from gpu_check import networks
from gpu_check.peer import import_torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", type=Path)
    parser.add_argument("device")
    parser.add_argument("seconds", type=float)
    parser.add_argument("folder", type=Path, help="for NAME-pytorch-PRECISION.json and .npy")
    parser.add_argument("precisions", nargs="+")
    options = parser.parse_args()
    torch = import_torch(options.device)
    from gpu_check.peer import interpreter

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    if options.device != "cpu":
        torch.cuda.set_device(torch.device(options.device).index or 0)
    name = options.network.name
    feeds = networks.feeds(name)
    nodes, constants = interpreter.specialise(networks.Network.load(options.network), feeds)

    def measure(precision: str) -> dict[str, Any]:
        torch.backends.cudnn.allow_tf32 = precision != "float32"
        torch.backends.cuda.matmul.allow_tf32 = precision != "float32"
        module = interpreter.Module(nodes, constants, options.device, precision)
        with_copies, without_copies = module.prepare(feeds)
        np.save(options.folder / f"{name}-pytorch-{precision}.npy", with_copies())
        return {
            "ms": timing.median_ms(with_copies, options.seconds),
            "card_ms": timing.median_ms(without_copies, options.seconds),
            "version": f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}",
            "on": options.device,
        }

    for precision in options.precisions:
        try:
            figures = measure(precision)
        except Exception:
            figures = {"why": traceback.format_exc()}
        (options.folder / f"{name}-pytorch-{precision}.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main()
