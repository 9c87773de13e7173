import sys

import sherpa_onnx

model, tokens, phonemes = sys.argv[1:]
voice = sherpa_onnx.OfflineTtsVitsModelConfig(model, tokens=tokens, noise_scale=0, noise_scale_w=0)
config = sherpa_onnx.OfflineTtsConfig(sherpa_onnx.OfflineTtsModelConfig(vits=voice))
sentences = sherpa_onnx.GenerationConfig()
sentences.phoneme_codepoints = [[ord(each) for each in phonemes]]
audio = sherpa_onnx.OfflineTts(config).generate(phonemes, sentences)
result = {"rate": audio.sample_rate, "samples": [float(each) for each in audio.samples]}
