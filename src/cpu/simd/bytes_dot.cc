// Products of bytes by Arm's SDOT, which Highway 1.0 lacks. It multiplies signed bytes, so both the
// tiles and the spills take 128 off the left operand, and the columns' sums put that back.
#include "cpu/simd/bytes_dot.h"

#if FERRULE_DOT_PRODUCTS
#include <arm_neon.h>

#include <array>

#include "cpu/simd/targets.h"

#if defined(__ARM_FEATURE_DOTPROD)
#define FERRULE_USES_DOT
#elif defined(__clang__)
#define FERRULE_USES_DOT [[gnu::target("dotprod")]]
#else
#define FERRULE_USES_DOT [[gnu::target("arch=armv8.2-a+dotprod")]]
#endif

namespace ferrule::cpu::simd {
namespace {

constexpr int64_t kLanes = 4;
constexpr int kTileRows = 4;
constexpr int kTileVectors = 4;
constexpr std::uint8_t kMiddle = 128;

template <int kRows, int kVectors>
FERRULE_USES_DOT void multiply_tile(const ByteProduct& product, int64_t row) {
  float* const out = product.sums + (row * kByteBlock);
  int32x4_t sums[kRows][kVectors];
  FERRULE_UNROLL
  for (int64_t v = 0; v < kVectors; ++v) {
    const int32x4_t start =
        vmulq_n_s32(vld1q_s32(product.column_sums + (v * kLanes)), kMiddle - product.zero);
    FERRULE_UNROLL
    for (int64_t r = 0; r < kRows; ++r) {
      sums[r][v] = start;
      if (!product.accumulate) continue;
      const float32x4_t spilled = vld1q_f32(out + (r * kByteBlock) + (v * kLanes));
      sums[r][v] = vaddq_s32(start, vreinterpretq_s32_f32(spilled));
    }
  }

  const Rows<const std::uint8_t> rows = product.left.from(row);
  const std::int8_t* weights = product.panel;
  for (int64_t k = 0; k < product.steps * kByteStep; k += kByteStep) {
    int8x8_t left[kRows];
    FERRULE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      left[r] = vreinterpret_s8_u8(veor_u8(vld1_u8(rows[r] + k), vdup_n_u8(kMiddle)));
    }
    FERRULE_UNROLL
    for (int i = 0; i < 2 * kVectors; ++i, weights += sizeof(int8x16_t)) {
      const int8x16_t right = vld1q_s8(weights);
      FERRULE_UNROLL
      for (int r = 0; r < kRows; ++r) {
        int32x4_t& sum = sums[r][i % kVectors];
        sum = i < kVectors ? vdotq_lane_s32(sum, right, left[r], 0)
                           : vdotq_lane_s32(sum, right, left[r], 1);
      }
    }
  }

  FERRULE_UNROLL
  for (int64_t v = 0; v < kVectors; ++v) {
    FERRULE_UNROLL
    for (int64_t r = 0; r < kRows; ++r) {
      float32x4_t result = vreinterpretq_f32_s32(sums[r][v]);
      if (product.scales != nullptr) {
        const float32x4_t scale =
            vmulq_n_f32(vld1q_f32(product.scales + (v * kLanes)), product.scale);
        result = vaddq_f32(vmulq_f32(vcvtq_f32_s32(sums[r][v]), scale),
                           vld1q_f32(product.bias + (v * kLanes)));
      }
      vst1q_f32(out + (r * kByteBlock) + (v * kLanes), result);
    }
  }
}

template <int kVectors>
void multiply_rows(const ByteProduct& product) {
  int64_t row = 0;
  for (; row + kTileRows <= product.rows; row += kTileRows) {
    multiply_tile<kTileRows, kVectors>(product, row);
  }
  for (; row < product.rows; ++row) multiply_tile<1, kVectors>(product, row);
}

void multiply(const ByteProduct& product) {
  constexpr std::array kByVectors{&multiply_rows<1>, &multiply_rows<2>, &multiply_rows<3>,
                                  &multiply_rows<kTileVectors>};
  kByVectors[product.vectors - 1](product);
}

FERRULE_USES_DOT void multiply_spills(int64_t rows, const float* quads,
                                      std::span<const Spill> spills, float* sums) {
  for (const Spill spill : spills) {
    const auto depth = static_cast<std::uint32_t>(spill.depth);
    const int8x16_t weight = vreinterpretq_s8_u32(
        vdupq_n_u32(std::uint32_t{static_cast<std::uint8_t>(spill.weight)} << (8 * (depth % 4))));
    const float* column = quads + (depth / 4 * kByteBlock);
    float* out = sums + (spill.column * kByteBlock);
    for (int64_t r = 0; r < rows; r += kLanes) {
      const uint8x16_t left =
          veorq_u8(vreinterpretq_u8_f32(vld1q_f32(column + r)), vdupq_n_u8(kMiddle));
      const int32x4_t sum = vreinterpretq_s32_f32(vld1q_f32(out + r));
      vst1q_f32(out + r, vreinterpretq_f32_s32(vdotq_s32(sum, vreinterpretq_s8_u8(left), weight)));
    }
  }
}

}  // namespace

ByteRoutines with_dot_products(ByteRoutines routines) {
  routines.panel_vectors = kTileVectors;
  routines.sums_in_16_bits = false;
  routines.multiply = multiply;
  routines.multiply_spills = multiply_spills;
  return routines;
}

}  // namespace ferrule::cpu::simd
#endif
