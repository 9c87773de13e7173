#include "session/bound_outputs.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "base/errors.h"
#include "base/shape.h"

namespace ferrule::session {
namespace {

/// Counts how many of some tensors share memory with another.
class Extents {
 public:
  void add(const Tensor& tensor) {
    if (is_container(tensor.type())) {
      for (const Tensor& item : tensor.items()) add(item);
    } else if (tensor.size() > 0) {
      begins_.push_back(tensor.bytes().data());
      ends_.push_back(tensor.bytes().data() + tensor.bytes().size());
    }
  }

  /// After the last `add`.
  void sort() {
    std::ranges::sort(begins_);
    std::ranges::sort(ends_);
  }

  /// Those that begin before its end, less those that end by its beginning.
  std::ptrdiff_t overlapping(const Tensor& tensor) const {
    const std::byte* const begin = tensor.bytes().data();
    return (std::ranges::lower_bound(begins_, begin + tensor.bytes().size()) - begins_.begin()) -
           (std::ranges::upper_bound(ends_, begin) - ends_.begin());
  }

 private:
  std::vector<const std::byte*> begins_;
  std::vector<const std::byte*> ends_;
};

bool is_same_memory(const Tensor& a, const Tensor& b) {
  return a.bytes().data() == b.bytes().data() && a.type() == b.type() && a.shape() == b.shape();
}

}  // namespace

BoundOutputs::BoundOutputs(const ModelInfo& info, const Feeds& outputs, const Arguments& arguments)
    : info_(info), arguments_(arguments), is_direct_(info.outputs.size()) {
  for (const TensorInfo& output : info.outputs) {
    const auto found = outputs.find(output.name);
    if (found != outputs.end()) bound_.push_back(targets_.size());
    targets_.push_back(found != outputs.end() ? &found->second : nullptr);
  }
  const bool are_known = bound_.size() == outputs.size();
  for (const auto& [name, tensor] : outputs) {
    if (!are_known) find_outputs(info, {name});
    if (!tensor || is_container(tensor.type()) || tensor.type() == DataType::String)
      invalid("output \"{}\": expected a tensor of numbers to write it to", name);
  }
}

runtime::Places BoundOutputs::places(const runtime::Plan& plan) {
  Extents all;
  for (const Tensor& input : arguments_.tensors) all.add(input);
  for (const std::size_t i : bound_) all.add(*targets_[i]);
  all.sort();
  runtime::Places places;
  for (const std::size_t i : bound_) {
    // A run that feeds a weight has another plan, and one on a GPU may read its inputs again.
    const std::optional<std::size_t> input = arguments_.weights.empty() && !plan.device->is_remote()
                                                 ? plan.outputs[i].updates
                                                 : std::nullopt;
    const bool updates = input && is_same_memory(arguments_.tensors[*input], *targets_[i]);
    is_direct_[i] = targets_[i]->size() > 0 && all.overlapping(*targets_[i]) == (updates ? 2 : 1);
    places.updates_inputs |= updates && is_direct_[i];
  }
  places.lend_for_output = [this](std::size_t output, DataType type, const Shape& shape) {
    if (targets_[output] != nullptr) check(output, type, shape);
    return is_direct_[output] ? const_cast<std::byte*>(targets_[output]->bytes().data()) : nullptr;
  };
  return places;
}

void BoundOutputs::deliver(std::vector<Tensor>& results) const {
  for (const std::size_t i : bound_) check(i, results[i].type(), results[i].shape());
  for (const std::size_t i : bound_) {
    Tensor target = *targets_[i];
    const std::span from = results[i].bytes();
    if (!from.empty() && from.data() != target.bytes().data())
      std::memcpy(target.bytes().data(), from.data(), from.size());
    results[i] = std::move(target);
  }
}

void BoundOutputs::check(std::size_t output, DataType type, const Shape& shape) const {
  const Tensor& target = *targets_[output];
  if (type == target.type() && shape == target.shape()) return;
  const auto is_fed = [&](const Tensor& input) { return is_same_memory(input, target); };
  const bool is_full = type == target.type() && element_count(shape) > std::ssize(target) &&
                       std::ranges::any_of(arguments_.tensors, is_fed);
  invalid("output \"{}\" is {} {}, but the tensor given for it is {}{}", info_.outputs[output].name,
          describe(type), to_string(shape), describe(target), is_full ? kCacheIsFull : "");
}

}  // namespace ferrule::session
