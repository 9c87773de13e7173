import sys

import numpy as np
from faster_whisper.vad import get_speech_timestamps, get_vad_model

samples = np.load(sys.argv[1])
result = {
    "spans": get_speech_timestamps(samples, min_silence_duration_ms=500, speech_pad_ms=30),
    "probabilities": get_vad_model()(samples[: len(samples) // 512 * 512]).tolist(),
}
