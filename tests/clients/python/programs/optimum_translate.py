"""An encoder and a decoder with its cache, with and without IoBinding."""

import sys

from optimum.onnxruntime import ORTModelForSeq2SeqLM
from transformers import AutoTokenizer

folder, *texts = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(folder)
prompts = [f"translate English to German: {text}" for text in texts]
inputs = tokenizer(prompts, padding=True, return_tensors="pt")
model = ORTModelForSeq2SeqLM.from_pretrained(folder)

result = []
for model.use_io_binding in (False, True):
    tokens = model.generate(**inputs, max_new_tokens=20, num_beams=2)
    result.append(tokenizer.batch_decode(tokens, skip_special_tokens=True))
