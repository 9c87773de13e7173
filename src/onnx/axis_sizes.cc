#include "onnx/axis_sizes.h"

#include <algorithm>
#include <cctype>

#include "onnx/import.h"

namespace ferrule::onnx {
namespace {

bool equal_but_for_case(std::string_view a, std::string_view b) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  return std::ranges::equal(a, b, {}, lower, lower);
}

void fix_axis(const TensorInfo& input, Dimension& axis, const std::string& key, int64_t size) {
  if (size < 0) throw BadOption(format("axis \"{}\": expected 0 or more, got {}", key, size));
  if (axis.size.value_or(size) != size) {
    throw BadOption(format("axis \"{}\" cannot have the size {}: input \"{}\" is {}", key, size,
                           input.name, describe(input)));
  }
  axis.size = size;
}

void fix_input(TensorInfo& input, std::span<const std::string> denotations,
               const SessionOptions& options) {
  for (std::size_t i = 0; input.shape && i < input.shape->size(); ++i) {
    Dimension& axis = (*input.shape)[i];
    if (const auto named = options.axis_sizes.find(axis.name);
        !axis.name.empty() && named != options.axis_sizes.end()) {
      fix_axis(input, axis, named->first, named->second);
    }
    for (const auto& [denotation, size] : options.denoted_sizes) {
      const bool is_denoted = i < denotations.size() && !denotation.empty() &&
                              equal_but_for_case(denotation, denotations[i]);
      if (is_denoted) fix_axis(input, axis, denotation, size);
    }
    if (axis.size) axis.name.clear();
  }
}

}  // namespace

void fix_axes(ModelProto& model, const SessionOptions& options) {
  if (options.axis_sizes.empty() && options.denoted_sizes.empty()) return;
  for (auto* inputs : {&model.graph.inputs, &model.info.inputs}) {
    for (TensorInfo& input : *inputs) {
      fix_input(input, model.graph.denotations[input.name], options);
    }
  }
}

}  // namespace ferrule::onnx
