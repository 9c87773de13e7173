#include "cpu/byte_matrix.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/memory.h"

namespace ferrule::cpu {
namespace {

using simd::kByteBlock;
using simd::kByteStep;

/// The places in a step of the weights that share the first 16-bit sum. The second's are two on.
constexpr std::array<int64_t, 4> kSharingASum{0, 1, 4, 5};

/// The index of the weight to take out for the four to be safe, or -1 if they are.
int64_t worst_offender(const std::array<int, 4>& weights, bool sums_in_16_bits) {
  if (!sums_in_16_bits) {
    const auto fits = [](int weight) { return std::in_range<std::int8_t>(weight); };
    const int64_t first = std::ranges::find_if_not(weights, fits) - weights.begin();
    return first < std::ssize(weights) ? first : -1;
  }
  int above = 0;
  int below = 0;
  for (const int weight : weights) {
    above += std::max(weight, 0);
    below -= std::min(weight, 0);
  }
  if (below > simd::kMostWeight) return std::ranges::min_element(weights) - weights.begin();
  if (above < simd::kMostWeight) return -1;
  const int64_t largest = std::ranges::max_element(weights) - weights.begin();
  return above > simd::kMostWeight || weights[largest] > INT8_MAX ? largest : -1;
}

}  // namespace

ByteMatrix::ByteMatrix(const simd::Routines& simd, const ByteWeights& weights, int64_t first,
                       int64_t columns)
    : bytes_(simd::byte_routines(simd.name)),
      columns_(columns),
      steps_(ceil_divide(std::ssize(weights.offsets), kByteStep)),
      panel_width_(bytes_.panel_vectors * simd.lanes),
      dense_(allocate_returnable(checked_multiply(padded_depth(), round_up(columns, simd.lanes)))),
      column_sums_(round_up(columns, simd.lanes)),
      spills_(panels()) {
  for (int64_t panel = 0; panel < panels(); ++panel) pack_panel(weights, first, panel, simd.lanes);
}

std::int8_t* ByteMatrix::panel_data(int64_t panel) const {
  return reinterpret_cast<std::int8_t*>(dense_.get()) + (begin(panel) * padded_depth());
}

void ByteMatrix::pack_panel(const ByteWeights& weights, int64_t first, int64_t panel,
                            int64_t lanes) {
  const int64_t depth = std::ssize(weights.offsets);
  const int64_t columns = width(panel);
  const int64_t padded = round_up(columns, lanes);
  const int64_t start = first + begin(panel);
  std::int8_t* const out = panel_data(panel);
  std::fill_n(out, padded * padded_depth(), 0);
  std::array<std::uint32_t, kByteBlock> sums{};
  std::vector<simd::Spill>& spills = spills_[panel];
  for (int64_t half = 0; half < 2 * steps_; ++half) {
    const int64_t k = (half / 2 * kByteStep) + (half % 2 * 2);
    std::int8_t* const quads = out + (k / 4 * 4 * padded) + (k % 4);
    for (int64_t column = 0; column < columns; ++column) {
      const auto at = [&](int64_t i) {
        return k + kSharingASum[i] < depth ? weights.at(k + kSharingASum[i], start + column) : 0;
      };
      std::array<int, 4> four{at(0), at(1), at(2), at(3)};
      sums[column] += static_cast<std::uint32_t>(four[0] + four[1] + four[2] + four[3]);
      const auto offender = [&] { return worst_offender(four, bytes_.sums_in_16_bits); };
      for (int64_t i = offender(); i >= 0; i = offender()) {
        const int part = std::clamp(four[i], INT8_MIN, INT8_MAX);
        spills.push_back({static_cast<std::int32_t>(k + kSharingASum[i]),
                          static_cast<std::uint8_t>(column), static_cast<std::int8_t>(part)});
        four[i] -= part;
      }
      std::int8_t* const quad = quads + (4 * column);
      quad[0] = static_cast<std::int8_t>(four[0]);
      quad[1] = static_cast<std::int8_t>(four[1]);
      quad[4 * padded] = static_cast<std::int8_t>(four[2]);
      quad[(4 * padded) + 1] = static_cast<std::int8_t>(four[3]);
    }
  }
  std::copy_n(sums.begin(), columns, column_sums_.begin() + begin(panel));
  spills.shrink_to_fit();
  has_spills_ = has_spills_ || !spills.empty();
}

int64_t ByteMatrix::scratch_floats() const {
  return 2 * kByteBlock * (kByteBlock + (padded_depth() / 4));
}

ByteMatrix::Scratch ByteMatrix::lay_out(float* scratch) const {
  float* const quads = scratch + (2 * kByteBlock * kByteBlock);
  return {scratch, scratch + (kByteBlock * kByteBlock), quads,
          reinterpret_cast<std::uint8_t*>(quads + (kByteBlock * padded_depth() / 4))};
}

void ByteMatrix::prepare(const simd::Routines& simd, int64_t rows, const Scratch& scratch) const {
  if (!has_spills_) return;
  const int64_t quads = padded_depth() / 4;
  simd.transpose(rows, quads, {reinterpret_cast<const float*>(scratch.rows), quads},
                 {scratch.quads, kByteBlock});
}

void ByteMatrix::multiply(const simd::Routines& simd, int64_t rows, const Scratch& scratch,
                          int64_t panel, const simd::Encoding& left, const float* scales,
                          const float* bias) const {
  const int64_t vectors = ceil_divide(width(panel), simd.lanes);
  const std::vector<simd::Spill>& spills = spills_[panel];
  if (!spills.empty()) {
    // A spill scales a column of the left operand, so this part is computed transposed.
    const int64_t padded = vectors * simd.lanes;
    std::fill_n(scratch.spilled, padded * kByteBlock, 0.0F);
    bytes_.multiply_spills(rows, scratch.quads, spills, scratch.spilled);
    simd.transpose(padded, round_up(rows, simd.lanes), {scratch.spilled, kByteBlock},
                   {scratch.sums, kByteBlock});
  }
  bytes_.multiply({.rows = rows,
                   .steps = steps_,
                   .vectors = vectors,
                   .left = {scratch.rows, padded_depth()},
                   .zero = left.zero,
                   .panel = panel_data(panel),
                   .column_sums = &column_sums_[begin(panel)],
                   .sums = scratch.sums,
                   .accumulate = !spills.empty(),
                   .scale = left.scale,
                   .scales = scales != nullptr ? scales + begin(panel) : nullptr,
                   .bias = scales != nullptr ? bias + begin(panel) : nullptr});
}

}  // namespace ferrule::cpu
