#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/blob.h"
#include "runtime/device.h"

namespace ferrule::session {

/// A plan's compiled form. A load from it imports and optimises the model as any load does, so
/// every size and layout comes from checked shapes, and the file supplies only numbers.
struct CompiledForm {
  /// In the order in which the kernels ask for them.
  std::vector<Blob> packed;

  /// For each of the model's weights, whether nothing but that packing reads it. Zeros may then
  /// stand in for it.
  std::vector<bool> superseded;
};

/// Zeros of these sizes, which take no memory until they are read. Each has an address of its own.
std::vector<Blob> stand_ins(std::span<const std::size_t> sizes);

/// Serves one load from a compiled form, or notes what a load packs to make one.
class PackedCache final : public runtime::PackedStore {
 public:
  /// `known` is empty for a build. Of the `weights`, it follows those that have data, by address.
  PackedCache(std::vector<Blob> known, std::vector<Blob> weights);

  /// Takes the graph as it was imported, before any pass.
  void count_reads(const Graph& graph);

  std::shared_ptr<std::byte> next(std::size_t size, const Pack& pack) override;
  void count_use(const Value& constant) override;

  /// Once the load is done: what it used.
  CompiledForm form() const;

  /// Whether that is just what was known.
  bool was_known() const { return !has_packed_ && used_.size() == known_.size(); }

 private:
  struct Uses {
    std::size_t as_weights = 0;  ///< By nodes that take weights, in the imported graph.
    std::size_t otherwise = 0;
    std::size_t packed = 0;
  };

  Uses* uses_of(const Value* value);

  const std::vector<Blob> known_;
  const std::vector<Blob> weights_;  // Held, so that no other tensor comes to lie where one does.
  std::unordered_map<const std::byte*, Uses> uses_;
  std::vector<Blob> used_;
  bool has_packed_ = false;
};

}  // namespace ferrule::session
