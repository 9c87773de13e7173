import sys

from fastembed import TextEmbedding

folder, query, *documents = sys.argv[1:]
model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=folder)
embeddings = [*model.query_embed(query), *model.embed(documents, batch_size=3)]
result = [each.tolist() for each in embeddings]
