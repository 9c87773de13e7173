"""Continues two prompts with onnxruntime-genai, with each kind of cache and a beam search."""

import sys

import onnxruntime_genai as og

model = og.Model(sys.argv[1])
result = []
for options in ({}, {"past_present_share_buffer": False}, {"num_beams": 2}):
    search = og.GeneratorParams(model)
    search.set_search_options(max_length=40, batch_size=2, **options)
    generator = og.Generator(model, search)
    generator.append_tokens([[5, 9, 33, 7, 12], [8, 21, 3, 0, 0]])
    while not generator.is_done():
        generator.generate_next_token()
    result.append([generator.get_sequence(i).tolist() for i in range(2)])
