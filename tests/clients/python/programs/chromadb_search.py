import sys

import chromadb

query, *documents = sys.argv[1:]
client = chromadb.EphemeralClient(chromadb.Settings(anonymized_telemetry=False))
collection = client.create_collection("notes")
collection.add(ids=[str(number) for number in range(len(documents))], documents=documents)
found = collection.query(query_texts=[query], n_results=len(documents))
result = {"documents": found["documents"][0], "distances": found["distances"][0]}
