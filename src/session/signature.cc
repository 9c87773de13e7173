#include "session/signature.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <iterator>
#include <utility>

#include "base/errors.h"
#include "base/shape.h"
#include "graph/declared.h"
#include "onnx/import.h"
#include "runtime/inference.h"

namespace ferrule::session {
namespace {

alignas(16) constexpr std::byte kNeverRead{};

/// Whether each byte is 0 or 1. It takes several words at once, to keep up with memory.
bool are_plain_bools(std::span<const std::byte> bytes) {
  using Words = std::array<std::uint64_t, 8>;
  std::uint64_t bits = 0;
  for (Words w; bytes.size() >= sizeof(w); bytes = bytes.subspan(sizeof(w))) {
    std::memcpy(w.data(), bytes.data(), sizeof(w));
    bits |= ((w[0] | w[1]) | (w[2] | w[3])) | ((w[4] | w[5]) | (w[6] | w[7]));
  }
  for (const std::byte truth : bytes) bits |= std::to_integer<std::uint64_t>(truth);
  return (bits & 0xFEFE'FEFE'FEFE'FEFE) == 0;
}

std::string list_names(const std::vector<TensorInfo>& tensors) {
  constexpr std::size_t kMaxListed = 20;
  std::string text;
  for (std::size_t i = 0; i < std::min(tensors.size(), kMaxListed); ++i) {
    text += format("{}\"{}\"", i == 0 ? "" : ", ", tensors[i].name);
  }
  if (tensors.size() > kMaxListed) text += format(" and {} more", tensors.size() - kMaxListed);
  return text.empty() ? "none" : text;
}

bool has_declared_shape(const TensorInfo& declared, const Tensor& tensor) {
  // The tensors in a sequence often differ from the one shape that an exporter declared for all.
  if (is_sequence(tensor.type()) || is_map(tensor.type())) return true;
  if (is_optional(tensor.type())) {
    return tensor.size() == 0 || has_declared_shape(declared, tensor.items()[0]);
  }
  return allows_shape(declared, tensor.shape());
}

/// Programs written for ONNX Runtime feed scalars as arrays of one element.
bool stands_for_scalar(const TensorInfo& declared, const Tensor& fed) {
  return declared.shape && declared.shape->empty() && fed.type() == declared.type &&
         !is_container(fed.type()) && fed.size() == 1 && !fed.shape().empty();
}

/// An optional input may be left out, or be fed what it holds.
Tensor fed_to(const TensorInfo& declared, const Feeds& feeds) {
  const auto found = feeds.find(declared.name);
  Tensor fed = found != feeds.end() ? found->second : Tensor();
  if (stands_for_scalar(declared, fed)) return fed.reshaped({});
  const DataType item = item_type(declared.type);
  if (!is_optional(declared.type) || (fed && fed.type() != item)) return fed;
  return Tensor::optional(item, std::move(fed));
}

void refuse_unknown_inputs(const ModelInfo& info, const Feeds& feeds) {
  for (const auto& [name, tensor] : feeds) {
    if (std::ranges::count(info.inputs, name, &TensorInfo::name) == 0 &&
        std::ranges::count(info.overridable_initializers, name, &TensorInfo::name) == 0) {
      invalid("the model has no input \"{}\" that can be fed; its inputs are {}", name,
              list_names(info.inputs));
    }
  }
}

Fact declared_fact(const TensorInfo& input) {
  Fact fact{input.type};
  if (!input.shape || is_container(input.type)) return fact;
  fact.shape.emplace();
  for (const Dimension& axis : *input.shape) {
    fact.shape->push_back(axis.size ? Dim(*axis.size) : Dim::unknown());
  }
  if (const std::optional<Shape> shape = to_shape(*fact.shape)) element_count(*shape);
  return fact;
}

}  // namespace

Tensor without_elements(DataType type, const Shape& shape) {
  return Tensor::view(type, shape, &kNeverRead);
}

Tensor with_plain_bools(const Tensor& bools) {
  if (bools.bytes().data() == &kNeverRead || are_plain_bools(bools.bytes())) return bools;
  Tensor plain = bools.clone();
  for (std::byte& truth : plain.bytes()) truth = std::min(truth, std::byte{1});
  return plain;
}

Arguments arrange_inputs(const ModelInfo& info, const Feeds& feeds) {
  std::size_t known = 0;
  Arguments arguments;
  arguments.tensors.reserve(info.inputs.size());
  const auto add = [&](const TensorInfo& declared) {
    Tensor fed = fed_to(declared, feeds);
    known += is_optional(declared.type) ? feeds.count(declared.name) : 1;
    if (!fed) {
      refuse_unknown_inputs(info, feeds);
      invalid("input \"{}\" is missing: expected {}", declared.name, describe(declared));
    }
    if (fed.type() != declared.type || !has_declared_shape(declared, fed)) {
      invalid("input \"{}\": expected {}, got {}", declared.name, describe(declared),
              describe(fed));
    }
    arguments.tensors.push_back(std::move(fed));
  };
  std::ranges::for_each(info.inputs, add);
  for (std::size_t i = 0; i < info.overridable_initializers.size() && feeds.size() > known; ++i) {
    if (!feeds.contains(info.overridable_initializers[i].name)) continue;
    add(info.overridable_initializers[i]);
    arguments.weights.push_back(i);
  }
  if (feeds.size() > known) refuse_unknown_inputs(info, feeds);
  return arguments;
}

std::vector<TensorInfo> outputs_for(const ModelInfo& info, const runtime::Plan& plan,
                                    const InputShapes& shapes) {
  std::vector<TensorInfo> inputs = info.inputs;
  onnx::narrow_inputs(inputs, shapes);
  std::vector<Fact> given;
  std::ranges::transform(inputs, std::back_inserter(given), declared_fact);
  const std::vector<Fact> found = runtime::infer_plan(plan, given);
  std::vector<TensorInfo> outputs = info.outputs;
  for (std::size_t i = 0; i < outputs.size(); ++i) onnx::complete_shape(outputs[i], found[i]);
  return outputs;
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
