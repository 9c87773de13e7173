#pragma once

#include <vector>

#include "cpu/kernels.h"
#include "cpu/products/packed_matrix.h"

namespace ferrule::cpu {

/// The packed weights of a QuantizedProduct, with its scales and its bias.
class ByteWeights {
 public:
  ByteWeights(const Node& node, const Lowering& lowering);

  /// A matrix for each group. Groups that are narrower than a vector are taken several as one.
  /// The depth goes through the taps, and within each through the channels, padded to whole words.
  std::span<const PackedMatrix> groups() const { return matrices_; }

 private:
  std::vector<Floats> memory_;
  std::vector<PackedMatrix> matrices_;
};

}  // namespace ferrule::cpu
