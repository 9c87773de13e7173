#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Sequences. They share their items with the tensors and sequences that they were made from.
namespace ferrule::ops {

OpPtr make_concat_from_sequence(const Attributes& attributes);
OpPtr make_sequence_at(const Attributes& attributes);
OpPtr make_sequence_construct(const Attributes& attributes);
OpPtr make_sequence_empty(const Attributes& attributes);
OpPtr make_sequence_erase(const Attributes& attributes);
OpPtr make_sequence_insert(const Attributes& attributes);
OpPtr make_sequence_length(const Attributes& attributes);
OpPtr make_split_to_sequence(const Attributes& attributes);

}  // namespace ferrule::ops
