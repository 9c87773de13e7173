// Convolutions with few outputs, with a vector of neighbouring pixels at a time.
#include <array>

#include "cpu/simd/targets.h"
#include "cpu/simd/windows.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/planar.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

/// A tile's vectors run on from one row to the next, so that short rows fill it too.
template <int kOutputs, int kVectors>
HWY_FLATTEN void convolve_planes(const PlanarConv& job) {
  const int64_t depth = std::ssize(job.offsets);
  const Source weights{job.weights, depth};
  for (int64_t row = 0, column = 0; row < job.rows;) {
    const float* inputs[kVectors];
    float* outputs[kVectors];
    int64_t lanes[kVectors];
    Vector sums[kOutputs][kVectors];
    FERRULE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      const bool is_spare = row == job.rows;
      inputs[v] = is_spare ? inputs[0] : job.input[row] + column;
      outputs[v] = is_spare ? nullptr : job.out[row] + column;
      lanes[v] = job.columns - column;
      column += kLanes;
      if (!is_spare && column >= job.columns) {
        column = 0;
        ++row;
      }
      FERRULE_UNROLL
      for (int64_t m = 0; m < kOutputs; ++m) sums[m][v] = splat(job.bias[m]);
    }
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t offset = job.offsets[k];
      Vector values[kVectors];
      FERRULE_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) values[v] = load(inputs[v] + offset);
      FERRULE_UNROLL
      for (int64_t m = 0; m < kOutputs; ++m) {
        const Vector weight = splat(weights[m][k]);
        FERRULE_UNROLL
        for (int64_t v = 0; v < kVectors; ++v) sums[m][v] = fused(weight, values[v], sums[m][v]);
      }
    }
    FERRULE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      if (outputs[v] == nullptr) break;
      FERRULE_UNROLL
      for (int64_t m = 0; m < kOutputs; ++m)
        store(sums[m][v], outputs[v] + (m * job.plane_stride), lanes[v]);
    }
  }
}

}  // namespace

void planar_conv(const PlanarConv& job) {
  constexpr int kVectors = kRegisters == 32 ? 6 : 3;
  static constexpr std::array kByOutputs{convolve_planes<1, 8>, convolve_planes<2, 4>,
                                         convolve_planes<3, kVectors>,
                                         convolve_planes<4, kVectors>};
  static_assert(kByOutputs.size() == PlanarConv::kMaxOutputs);
  kByOutputs[job.outputs - 1](job);
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
