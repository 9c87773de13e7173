#include "session/signature.h"

#include <algorithm>

#include "base/errors.h"
#include "base/shape.h"

namespace ferrule::session {
namespace {

std::string list_names(const std::vector<TensorInfo>& tensors) {
  constexpr std::size_t kMaxListed = 20;
  std::string text;
  for (std::size_t i = 0; i < std::min(tensors.size(), kMaxListed); ++i) {
    text += format("{}\"{}\"", i == 0 ? "" : ", ", tensors[i].name);
  }
  if (tensors.size() > kMaxListed) text += format(" and {} more", tensors.size() - kMaxListed);
  return text.empty() ? "none" : text;
}

bool matches(const TensorInfo& declared, const Tensor& tensor) {
  const auto allows = [](const Dimension& axis, int64_t size) {
    return axis.size.value_or(size) == size;
  };
  return tensor.type() == declared.type &&
         (!declared.shape || std::ranges::equal(*declared.shape, tensor.shape(), allows));
}

void refuse_unknown_inputs(const ModelInfo& info, const Feeds& feeds) {
  for (const auto& [name, tensor] : feeds) {
    if (std::ranges::find(info.inputs, name, &TensorInfo::name) == info.inputs.end()) {
      invalid("the model has no input \"{}\" that can be fed; its inputs are {}", name,
              list_names(info.inputs));
    }
  }
}

}  // namespace

std::vector<Tensor> arrange_inputs(const ModelInfo& info, const Feeds& feeds) {
  if (feeds.size() > info.inputs.size()) refuse_unknown_inputs(info, feeds);
  std::vector<Tensor> inputs;
  inputs.reserve(info.inputs.size());
  for (const TensorInfo& declared : info.inputs) {
    const auto found = feeds.find(declared.name);
    if (found == feeds.end() || !found->second) {
      refuse_unknown_inputs(info, feeds);
      invalid("input \"{}\" is missing: expected {}", declared.name, describe(declared));
    }
    if (!matches(declared, found->second)) {
      invalid("input \"{}\": expected {}, got {}", declared.name, describe(declared),
              describe(found->second));
    }
    inputs.push_back(found->second);
  }
  return inputs;
}

std::vector<std::size_t> find_outputs(const ModelInfo& info,
                                      const std::vector<std::string>& names) {
  std::vector<std::size_t> positions;
  positions.reserve(names.size());
  for (const std::string& name : names) {
    const auto found = std::ranges::find(info.outputs, name, &TensorInfo::name);
    if (found == info.outputs.end()) {
      invalid("the model has no output \"{}\"; its outputs are {}", name, list_names(info.outputs));
    }
    positions.push_back(found - info.outputs.begin());
  }
  return positions;
}

}  // namespace ferrule::session
