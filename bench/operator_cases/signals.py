"""Fourier transforms, and their windows and filters."""

import numpy as np

from bench.operator_cases.case import Case, Check
from bench.operator_cases.graphs import (
    given,
    op,
    real,
)


def stft(samples: int, frame: int, hop: int, check: Check = "values") -> Case:
    window = given(np.hanning(frame)).fixed()
    return Case(op.STFT(real(1, samples, 1), hop, window, frame), f"frames of {frame}", check)


CASES = [
    Case(op.DFT(real(100, 512, 1), onesided=1), "one-sided"),
    Case(op.DFT(real(20, 400, 1), onesided=1), "one-sided", "inexact peer"),
    Case(op.DFT(real(64, 1024, 2), inverse=1), "inverse"),
    Case(op.DFT(real(16, 64, 33, 2), None, 1), "middle axis"),
    Case(op.DFT(real(1, 16384, 2))),
    stft(32000, 512, 160),
    stft(8000, 400, 160, "inexact peer"),  # Whisper's.
    stft(12000, 20, 5),  # Kokoro's.
    *(Case(op[f"{name}Window"](given(4096))) for name in ("Blackman", "Hamming", "Hann")),
    Case(op.MelWeightMatrix(given(80), 1024, 16000, 0.0, 8000.0)),
]
