#include "session/packed_cache.h"

#include <algorithm>
#include <cstdlib>
#include <new>
#include <string_view>
#include <utility>

namespace ferrule::session {
namespace {

/// A pass may give such a node other weights, computed from these, but never hands these to a
/// second node. So if each of them has had its weights packed as they are, nothing else read them.
bool takes_weights(const Node& node, std::size_t input) {
  const std::string_view op = node.op->name();
  if (op == "GRU" || op == "LSTM" || op == "RNN") return input == 1 || input == 2;
  return input == 1 && (op == "Conv" || op == "ConvTranspose" || op == "Gemm" ||
                        op == "GroupedMatMul" || op == "Linear" || op == "MatMul");
}

}  // namespace

std::vector<Blob> stand_ins(std::span<const std::size_t> sizes) {
  if (sizes.empty()) return {};
  constexpr std::size_t kStep = 16;
  void* const zeros = std::calloc(std::ranges::max(sizes) + (sizes.size() * kStep), 1);
  if (zeros == nullptr) throw std::bad_alloc();
  const std::shared_ptr<void> owner(zeros, std::free);
  std::vector<Blob> blobs;
  for (const std::size_t size : sizes) {
    blobs.push_back({{owner, static_cast<const std::byte*>(zeros) + (blobs.size() * kStep)}, size});
  }
  return blobs;
}

PackedCache::PackedCache(std::vector<Blob> known, std::vector<Blob> weights)
    : known_(std::move(known)), weights_(std::move(weights)) {
  for (const Blob& weight : weights_) {
    if (weight.data) uses_.try_emplace(weight.data.get());
  }
}

PackedCache::Uses* PackedCache::uses_of(const Value* value) {
  if (value == nullptr || !value->is_constant()) return nullptr;
  const auto found = uses_.find(value->data.bytes().data());
  return found != uses_.end() ? &found->second : nullptr;
}

// The importer has bounded the depth.
void PackedCache::count_reads(const Graph& graph) {
  for (const Node* node : graph.nodes()) {
    for (std::size_t i = 0; i < node->inputs.size(); ++i) {
      if (Uses* uses = uses_of(node->inputs[i])) {
        ++(takes_weights(*node, i) ? uses->as_weights : uses->otherwise);
      }
    }
    for (const Graph& body : node->bodies) count_reads(body);
  }
  for (const Value* output : graph.outputs()) {
    if (Uses* uses = uses_of(output)) ++uses->otherwise;
  }
}

void PackedCache::count_use(const Value& constant) {
  if (Uses* uses = uses_of(&constant)) ++uses->packed;
}

std::shared_ptr<std::byte> PackedCache::next(std::size_t size, const Pack& pack) {
  const bool is_known = used_.size() < known_.size() && known_[used_.size()].size == size;
  has_packed_ = has_packed_ || !is_known;
  used_.push_back(is_known ? known_[used_.size()] : Blob{pack(), size});
  return std::const_pointer_cast<std::byte>(used_.back().data);
}

CompiledForm PackedCache::form() const {
  CompiledForm form{used_};
  for (const Blob& weight : weights_) {
    const Uses uses = weight.data ? uses_.at(weight.data.get()) : Uses{};
    form.superseded.push_back(uses.otherwise == 0 && uses.packed > 0 &&
                              uses.packed == uses.as_weights);
  }
  return form;
}

}  // namespace ferrule::session
