import sys

import numpy as np
import torch
from silero_vad import get_speech_timestamps, load_silero_vad

samples = torch.from_numpy(np.load(sys.argv[1]))
model = load_silero_vad(onnx=True)
result = {
    "spans": get_speech_timestamps(samples, model),
    "probabilities": model.audio_forward(samples, 16000)[0].tolist(),
}
