#pragma once

#include "cpu/kernels.h"
#include "cpu/products/matrix.h"
#include "ops/quantized/packing.h"

// Weights of a few bits, which stay so in memory.
namespace ferrule::cpu {

/// The packed weights of a product, in one group or more, each with its bias.
class StripWeights {
 public:
  /// The node's weights are constant, and so is `bias` unless it is null.
  StripWeights(const Node& node, const ops::Packing& packing, int64_t groups, const Value* bias,
               const Lowering& lowering);
  StripWeights(const StripWeights&) = delete;
  StripWeights& operator=(const StripWeights&) = delete;

  PackedMatrix matrix(int64_t group = 0) const;
  std::string_view name() const {
    return matrix_.format == Format::Blocks ? "linear packed int8" : "linear packed";
  }

 private:
  PackedMatrix matrix_;
  int64_t group_size_;
  simd::Strips layout_;
  Floats strips_{0};
  Floats bias_;
};

/// `multiply` for a matrix of strips.
void multiply_strips(const simd::Routines& simd, int64_t rows, simd::Left left,
                     const PackedMatrix& right, Stretch panels, const Results& results,
                     float* scratch);
int64_t scratch_to_expand(const PackedMatrix& right);

}  // namespace ferrule::cpu
