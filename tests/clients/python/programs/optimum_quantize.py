"""Uses the real package's tools, through optimum, and runs what they write."""

import sys
import tempfile

from optimum.onnxruntime import ORTModelForFeatureExtraction, ORTOptimizer, ORTQuantizer
from optimum.onnxruntime.configuration import AutoOptimizationConfig, AutoQuantizationConfig
from transformers import AutoTokenizer

folder, *texts = sys.argv[1:]
inputs = AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
model = ORTModelForFeatureExtraction.from_pretrained(folder, file_name="model.onnx")

fused, quantized = (tempfile.mkdtemp(dir=".") for _ in range(2))
ORTOptimizer.from_pretrained(model).optimize(AutoOptimizationConfig.O2(), fused)
settings = AutoQuantizationConfig.avx2(is_static=False, per_channel=True)
ORTQuantizer.from_pretrained(model).quantize(settings, quantized)

result = {
    name: ORTModelForFeatureExtraction.from_pretrained(saved)(**inputs)[0][:, 0].tolist()
    for name, saved in [("fused", fused), ("quantized", quantized)]
}
