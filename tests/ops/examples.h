#pragma once

#include <optional>

#include "ops/attributes.h"

namespace ferrule::testing {

struct Example {
  decltype(ops::Attributes::values) attributes;
  std::vector<Tensor> inputs;
};

/// A valid node, for the operators whose inputs are too particular to be found by chance.
std::optional<Example> example_of(std::string_view type);

}  // namespace ferrule::testing
