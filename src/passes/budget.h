#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace ferrule::passes {

/// What the passes may spend on a model and its bodies: work, memory for new constants, and copies
/// of weights that several nodes share. Each is a fixed amount and more in proportion to the
/// model's weights. It looks only at sizes, so a model is rewritten alike in every load.
class Budget {
 public:
  explicit Budget(const Graph& graph);

  /// Notes that another graph has this constant too.
  void share(const Tensor& constant);

  /// Takes one node's work, in the steps of `work_of`. False if that is too much.
  bool spend(double work, double elements_touched);

  /// Takes the memory for so many elements that are computed from the node's constant inputs, less
  /// that of the inputs that go with it. False if that is too much.
  bool make_room(const Node& node, int64_t made);

  /// Takes what a changed copy of a node's weights costs. False if that is too much.
  bool copy(const Value& weights);

  /// Whether an input is large, and others may compute the same from it.
  bool reads_shared(const Node& node) const;

  /// The results that were remembered for the key, or none.
  std::vector<Tensor> recall(const std::string& key);
  void remember(std::string key, const Node& node, const std::vector<Tensor>& results);

 private:
  /// A constant that more than one value may have. It is held, so that its address stays its own.
  struct Followed {
    Tensor tensor;
    bool is_shared = false;  ///< Whether more than one does.
    int64_t derived = 0;     ///< The elements that folding has made from it.
  };

  Followed& follow(const Tensor& constant);
  bool is_followed(const Value& constant) const;
  bool is_shared(const Value& constant) const;
  bool take_spare(int64_t bytes);

  double weights_ = 0;  // In elements.
  double work_;
  int64_t elements_;
  int64_t spare_bytes_;  // For copies of shared weights.
  std::unordered_map<const std::byte*, Followed> followed_;
  std::unordered_map<std::string, std::vector<Tensor>> results_;
};

}  // namespace ferrule::passes
