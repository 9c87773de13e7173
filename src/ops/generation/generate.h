#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/control.h"
#include "ops/generation/settings.h"

namespace ferrule::ops::generation {

/// BeamSearch, WhisperBeamSearch, GreedySearch or Sampling. It takes only the inputs that its node
/// has, and knows them by the names in ONNX Runtime's schemas, which must outlive it.
OpPtr make_generate(std::string name, Settings settings, std::vector<std::string_view> inputs,
                    std::size_t outputs, std::size_t captures);

}  // namespace ferrule::ops::generation
