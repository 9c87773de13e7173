"""Everything that TypeHelper says about some types, and about a model's."""

import sys

import numpy as np
import onnxruntime
import torch
from onnxruntime.transformers.io_binding_helper import TypeHelper

SHARED = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 complex64 complex128"
RARE = "float double string bfloat16 float8e4m3fn float8e5m2fnuz int4 float4e2m1 nonsense"
texts = [f"tensor({name})" for name in f"{SHARED} {RARE}".split()] + ["seq(tensor(float))"]
names = f"{SHARED} float32 float64".split()
session = onnxruntime.InferenceSession(sys.argv[1])


def answer(method, *arguments):
    try:
        return str(getattr(TypeHelper, method)(*arguments))
    except ValueError:
        return "ValueError"


result = {}
for library in ("onnx", "numpy", "torch"):
    result[library] = [answer(f"ort_type_to_{library}_type", text) for text in texts]
    result[f"{library} map"] = answer(f"get_io_{library}_type_map", session)
for side in ("input", "output"):
    method = f"get_{side}_type"
    result[side] = [answer(method, session, name) for name in ("input_ids", "last_hidden_state")]
numpy_types = [bool if name == "bool" else getattr(np, name) for name in names] + [np.str_]
result["from numpy"] = [answer("numpy_type_to_torch_type", each) for each in numpy_types]
torch_types = [getattr(torch, name) for name in [*names, "bfloat16"]]
result["from torch"] = [answer("torch_type_to_numpy_type", each) for each in torch_types]
