#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Operators on strings of UTF-8. None depends on the locale of the process.
namespace ferrule::ops {

OpPtr make_regex_full_match(const Attributes& attributes);
OpPtr make_string_concat(const Attributes& attributes);
OpPtr make_string_normalizer(const Attributes& attributes);
OpPtr make_string_split(const Attributes& attributes);

}  // namespace ferrule::ops
