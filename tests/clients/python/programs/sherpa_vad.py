import sys
from importlib.metadata import distribution

import numpy as np
import sherpa_onnx

config = sherpa_onnx.VadModelConfig()
model = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
config.silero_vad.model = str(model)
detector = sherpa_onnx.VoiceActivityDetector(config, buffer_size_in_seconds=30)

samples = np.load(sys.argv[1])
window = config.silero_vad.window_size
for start in range(0, len(samples), window):
    detector.accept_waveform(samples[start : start + window])
detector.flush()

result = []
while not detector.empty():
    span = detector.front
    result.append({"start": span.start, "end": span.start + len(span.samples)})
    detector.pop()
