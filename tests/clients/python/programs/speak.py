import sys

from piper import PiperVoice, SynthesisConfig

model, settings, text = sys.argv[1:]
voice = PiperVoice.load(model, settings)
(sentence,) = voice.synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0))
result = {"rate": sentence.sample_rate, "samples": sentence.audio_float_array.tolist()}
