#pragma once

#include <memory>
#include <vector>

#include "cpu/simd/bytes.h"
#include "cpu/stream.h"

// Exact products of bytes. Without dot products, processors multiply bytes fastest into sums of 16
// bits, which can saturate. So the weights are split at load: into a dense part that is proved not
// to, whatever it is multiplied by, and a sparse rest.
namespace ferrule::cpu {

/// 8-bit weights as a model has them.
struct ByteWeights {
  const std::uint8_t* data;
  std::uint8_t flip;  ///< As in Encoding.
  int64_t column_stride;
  std::vector<int64_t> offsets;     ///< Per step of the depth, where it lies in a column.
  std::vector<std::int32_t> zeros;  ///< Per column, as in Encoding.

  /// Less its zero point.
  int at(int64_t depth, int64_t column) const {
    return (data[offsets[depth] + (column * column_stride)] ^ flip) - zeros[column];
  }
};

/// The right operand of a product, in panels. Immutable.
class ByteMatrix {
 public:
  /// Takes so many `columns` from `first` on.
  ByteMatrix(const simd::Routines& simd, const ByteWeights& weights, int64_t first,
             int64_t columns);

  int64_t panels() const { return ceil_divide(columns_, panel_width_); }
  int64_t begin(int64_t panel) const { return panel * panel_width_; }
  int64_t width(int64_t panel) const { return std::min(panel_width_, columns_ - begin(panel)); }
  int64_t padded_depth() const { return steps_ * simd::kByteStep; }

  /// One thread's memory for a block of rows.
  struct Scratch {
    float* sums;         ///< [kByteBlock][kByteBlock].
    float* spilled;      ///< The same.
    float* quads;        ///< The rows transposed.
    std::uint8_t* rows;  ///< [kByteBlock][padded_depth], unsigned. The padding may hold anything.
  };
  int64_t scratch_floats() const;
  Scratch lay_out(float* scratch) const;

  /// To be called once the rows are filled.
  void prepare(const simd::Routines& simd, int64_t rows, const Scratch& scratch) const;

  /// Fills `scratch.sums` as ByteProduct says. `scales` and `bias` are those of all the columns,
  /// padded to whole vectors.
  void multiply(const simd::Routines& simd, int64_t rows, const Scratch& scratch, int64_t panel,
                const simd::Encoding& left, const float* scales, const float* bias) const;

 private:
  void pack_panel(const ByteWeights& weights, int64_t first, int64_t panel, int64_t lanes);
  std::int8_t* panel_data(int64_t panel) const;

  simd::ByteRoutines bytes_;
  int64_t columns_;
  int64_t steps_;
  int64_t panel_width_;
  std::shared_ptr<std::byte> dense_;
  std::vector<std::int32_t> column_sums_;
  std::vector<std::vector<simd::Spill>> spills_;  // Per panel.
  bool has_spills_ = false;
};

}  // namespace ferrule::cpu
