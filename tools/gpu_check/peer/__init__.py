"""PyTorch with cuDNN, as the peer: it runs the same graphs and weights."""

import importlib
import sys
from typing import Any

from gpu_check.processes import SKIPPED


def import_torch(device: str) -> Any:
    """Ends the process, as one that is skipped, unless PyTorch is there and can use the device."""
    try:
        torch = importlib.import_module("torch")
        if device == "cpu" or torch.cuda.is_available():
            return torch
        print(f"PyTorch {torch.__version__} finds no CUDA card", file=sys.stderr)
    except ImportError as error:
        print(f"PyTorch is not installed: {error}", file=sys.stderr)
    sys.exit(SKIPPED)
