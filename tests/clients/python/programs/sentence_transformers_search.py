import sys

from sentence_transformers import SentenceTransformer

folder, *texts = sys.argv[1:]
model = SentenceTransformer(folder, backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
result = model.encode(texts, batch_size=3, normalize_embeddings=True).tolist()
