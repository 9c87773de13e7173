#include "passes/budget.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <utility>

namespace ferrule::passes {
namespace {

// The fixed amounts suffice for grids, masks and position tables.

/// A fraction of a second, so that a load can stop between nodes. A node may also pass over weights
/// of any size a few times.
constexpr double kNodeWork = 1 << 25;
constexpr double kNodeWorkPerWeight = 8;

constexpr double kLoadWork = 1 << 27;
constexpr double kLoadWorkPerWeight = 32;

constexpr int64_t kNewElements = 1 << 24;
constexpr int64_t kNewElementsPerWeight = 2;

/// Copies of shared weights may take this, and a quarter of the model's size.
constexpr int64_t kSpareBytes = 2 << 20;

/// Folding may make this many whole forms of a shared weight without drawing on that.
constexpr int64_t kFreeForms = 2;

/// Work and results up to this size are free, so that sizes always fold.
constexpr int64_t kTrifle = 256;

/// Smaller constants are not worth sharing.
constexpr std::size_t kLargeElements = 1 << 14;

bool is_large(const Value* value) {
  return value != nullptr && value->data.size() >= kLargeElements;
}

void for_each_constant(const Graph& graph, const std::function<void(const Value&)>& visit) {
  for (const Node* node : graph.nodes()) {
    for (const Value* input : node->inputs) {
      if (input != nullptr && input->is_constant()) visit(*input);
    }
    for (const Graph& body : node->bodies) for_each_constant(body, visit);
  }
}

}  // namespace

Budget::Budget(const Graph& graph) {
  int64_t bytes = 0;
  std::unordered_map<const std::byte*, const Value*> owners;
  for_each_constant(graph, [&](const Value& constant) {
    const auto [owner, is_first] = owners.try_emplace(constant.data.bytes().data(), &constant);
    if (owner->second != &constant) share(constant.data);
    if (!is_first) return;
    bytes += std::ssize(constant.data.bytes());
    // A byte may hold four weights.
    weights_ +=
        static_cast<double>(constant.data.size()) * (constant.type == DataType::UInt8 ? 4 : 1);
  });
  work_ = kLoadWork + (kLoadWorkPerWeight * weights_);
  elements_ = kNewElements + (kNewElementsPerWeight * static_cast<int64_t>(weights_));
  spare_bytes_ = kSpareBytes + (bytes / 4);
}

void Budget::share(const Tensor& constant) { follow(constant).is_shared = true; }

bool Budget::spend(double work, double elements_touched) {
  if (work <= kTrifle) return true;
  const double most = kNodeWork + (kNodeWorkPerWeight * std::min(elements_touched, 2 * weights_));
  if (work > std::min(most, work_)) return false;
  work_ -= work;
  return true;
}

bool Budget::make_room(const Node& node, int64_t made) {
  int64_t growth = made;
  bool is_extra_form = false;
  for (const Value* input : node.inputs) {
    if (input == nullptr) continue;
    if (input->only_user() != nullptr && !is_followed(*input)) {
      growth -= std::ssize(input->data);
    } else if (is_large(input)) {
      is_extra_form |= follow(input->data).derived >= kFreeForms * std::ssize(input->data);
    }
  }
  if (made > kTrifle) {
    const auto bytes = made * static_cast<int64_t>(element_size(node.outputs[0]->type));
    if (growth > std::max<int64_t>(elements_, 0) || (is_extra_form && !take_spare(bytes))) {
      return false;
    }
  }
  elements_ -= growth;
  for (const Value* input : node.inputs) {
    if (is_large(input) && is_followed(*input)) {
      follow(input->data).derived += std::min<int64_t>(made, std::ssize(input->data));
    }
  }
  return true;
}

bool Budget::copy(const Value& weights) {
  const auto size = static_cast<double>(weights.data.size());
  return (!is_shared(weights) || take_spare(std::ssize(weights.data.bytes()))) && spend(size, size);
}

bool Budget::reads_shared(const Node& node) const {
  return std::ranges::any_of(node.inputs, [&](const Value* input) {
    return is_large(input) && (input->only_user() == nullptr || is_followed(*input));
  });
}

std::vector<Tensor> Budget::recall(const std::string& key) {
  const auto found = results_.find(key);
  if (found == results_.end()) return {};
  for (const Tensor& result : found->second) share(result);
  return found->second;
}

void Budget::remember(std::string key, const Node& node, const std::vector<Tensor>& results) {
  for (const Value* input : node.inputs) {
    if (input != nullptr) follow(input->data);  // The key has their addresses.
  }
  for (const Tensor& result : results) follow(result);
  results_[std::move(key)] = results;
}

Budget::Followed& Budget::follow(const Tensor& constant) {
  return followed_.try_emplace(constant.bytes().data(), Followed{constant}).first->second;
}

bool Budget::is_followed(const Value& constant) const {
  return followed_.contains(constant.data.bytes().data());
}

bool Budget::is_shared(const Value& constant) const {
  const auto found = followed_.find(constant.data.bytes().data());
  return constant.only_user() == nullptr || (found != followed_.end() && found->second.is_shared);
}

bool Budget::take_spare(int64_t bytes) {
  if (bytes > spare_bytes_) return false;
  spare_bytes_ -= bytes;
  return true;
}

}  // namespace ferrule::passes
