import json
import sys

import onnxruntime_genai as og

model = og.Model(sys.argv[1])
tokenizer = og.Tokenizer(model)
search = og.GeneratorParams(model)
search.set_search_options(max_length=64)
generator = og.Generator(model, search)
generator.append_tokens(tokenizer.encode(sys.argv[2]))
while not generator.is_done():
    generator.generate_next_token()
print(json.dumps(generator.get_sequence(0).tolist()))
