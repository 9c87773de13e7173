#include "cpu/products/shorten.h"

#include <algorithm>
#include <vector>

#include "base/format.h"
#include "ops/guards.h"

namespace ferrule::cpu {
namespace {

using simd::Measure;

/// No weight is more than so many times its gain, or it would take the digits of its column.
constexpr float kMostOverGain = 32;

/// Zero stays zero.
float inverse(float size) { return size > 0 ? 1 / std::clamp(size, 0x1p-120F, 0x1p120F) : 0; }

/// Takes a matrix as one of like numbers, times a size for each row and one for each column, and
/// finds those in turn. The rows' sizes are the gains.
class Balance {
 public:
  static int64_t scratch_floats(const PackedMatrix& matrix) {
    return 2 * (round_up(matrix.depth, 16) + matrix.panels.padded_columns());
  }

  Balance(const simd::Routines& simd, const PackedMatrix& floats, float* scratch)
      : simd_(simd),
        floats_(floats),
        rows_(scratch, floats.depth),
        row_counts_(scratch + round_up(floats.depth, 16), floats.depth),
        columns_(scratch + (2 * round_up(floats.depth, 16)), floats.panels.padded_columns()),
        column_sizes_(columns_.data() + columns_.size(), columns_.size()) {
    std::ranges::fill(columns_, 1.0F);
  }

  /// Scales down the columns that would decide every row's mean. It scales none up, since a small
  /// column may just be sparse.
  void tame_columns() {
    constexpr int kRounds = 4;
    constexpr float kMostOverMedian = 16;
    count_rows();
    std::vector<float> sorted;
    for (int round = 0; round < kRounds; ++round) {
      find_row_means();
      std::ranges::transform(rows_, rows_.begin(), inverse);
      measure_columns(Measure::Sum, column_sizes_);
      sorted.assign(column_sizes_.begin(), column_sizes_.end());
      std::erase(sorted, 0.0F);
      if (sorted.empty()) return;
      std::ranges::sort(sorted);
      const float most = sorted[sorted.size() / 2] * kMostOverMedian;
      if (sorted.back() <= most) return;
      for (std::size_t c = 0; c < columns_.size(); ++c) {
        columns_[c] = column_sizes_[c] > most ? most * inverse(column_sizes_[c]) : 1;
      }
    }
  }

  /// Whether a third of the columns have zeros in some row. Rows and columns with next to nothing
  /// in them, as training leaves some, do not count.
  bool is_sparse() {
    std::ranges::fill(rows_, 1.0F);
    measure_columns(Measure::Max, column_sizes_);
    const float least = std::ranges::max(column_sizes_) * 0x1p-20F;
    const auto live = std::ranges::count_if(column_sizes_, [&](float x) { return x > least; });
    std::ranges::fill(rows_, 0.0F);
    measure_rows(Measure::Max, rows_);
    count_rows();
    for (std::size_t k = 0; k < rows_.size(); ++k) {
      if (rows_[k] > least && 3 * row_counts_[k] < 2 * static_cast<float>(live)) return true;
    }
    return false;
  }

  /// Each row's mean, where no column's largest weight counts for more than another's. It follows
  /// one of the two above, which count the rows.
  std::span<const float> row_sizes() {
    find_row_means();
    std::ranges::transform(rows_, rows_.begin(), inverse);
    measure_columns(Measure::Max, columns_);
    std::ranges::transform(columns_, columns_.begin(), inverse);
    find_row_means();
    for (float& factor : columns_) factor /= kMostOverGain;
    measure_rows(Measure::Max, rows_);
    return rows_;
  }

 private:
  void measure_rows(Measure measure, std::span<float> out) const {
    const Panels& panels = floats_.panels;
    for (int64_t p = 0; p < panels.count(); ++p) {
      simd_.shorts.measure_rows[static_cast<std::size_t>(measure)](
          floats_.depth, panels.padded_width(p), floats_.panel(p), &columns_[panels.begin(p)],
          out.data());
    }
  }

  void measure_columns(Measure measure, std::span<float> out) const {
    const Panels& panels = floats_.panels;
    for (int64_t p = 0; p < panels.count(); ++p) {
      simd_.shorts.measure_columns[static_cast<std::size_t>(measure)](
          floats_.depth, panels.padded_width(p), floats_.panel(p), rows_.data(),
          &out[panels.begin(p)]);
    }
  }

  void count_rows() {
    std::ranges::fill(row_counts_, 0.0F);
    measure_rows(Measure::Count, row_counts_);
  }

  void find_row_means() {
    std::ranges::fill(rows_, 0.0F);
    measure_rows(Measure::Sum, rows_);
    for (std::size_t k = 0; k < rows_.size(); ++k) rows_[k] /= std::max(row_counts_[k], 1.0F);
  }

  const simd::Routines& simd_;
  const PackedMatrix& floats_;
  std::span<float> rows_;  // Their sizes, or the factors that take those out.
  std::span<float> row_counts_;
  std::span<float> columns_;  // The factors.
  std::span<float> column_sizes_;
};

/// Gains that repeat take the largest size.
void set_gains(std::span<const float> row_sizes, const PackedMatrix& shorts) {
  float* const gains = shorts.gains();
  std::fill_n(gains, round_up(shorts.gain_count, 16), 0.0F);
  for (; !row_sizes.empty(); row_sizes = row_sizes.subspan(shorts.gain_count)) {
    for (int64_t k = 0; k < shorts.gain_count; ++k) {
      gains[k] = std::max(gains[k], std::min(row_sizes[k], 0x1p120F));
    }
  }
}

/// Once the gains are set. `scratch` gets their inverses.
void encode_panels(const simd::Routines& simd, const PackedMatrix& floats,
                   const PackedMatrix& shorts, float* scratch) {
  std::transform(shorts.gains(), shorts.gains() + shorts.gain_count, scratch, inverse);
  for (int64_t panel = 0; panel < shorts.panels.count(); ++panel) {
    const int64_t width = shorts.panels.padded_width(panel);
    simd::Sink out{shorts.panel(panel), width};
    for (int64_t k = 0; k < shorts.depth; k += shorts.pass_depth) {
      const int64_t depth = std::min(shorts.pass_depth, shorts.depth - k);
      simd.shorts.encode_columns(depth, width, {floats.panel(panel) + (k * width), width},
                                 scratch + (k % shorts.gain_count), true, out);
      out = out.from(shorts.words_for(depth));
    }
  }
}

}  // namespace

Format format_for(bool allows_shorts, int64_t depth, int64_t columns) {
  return allows_shorts && depth >= 24 && columns >= 24 && depth * columns >= 1500 ? Format::Shorts
                                                                                  : Format::Floats;
}

Format format_for_computed(bool allows_shorts, int64_t rows, int64_t depth, int64_t columns) {
  return format_for(allows_shorts && rows >= 224 && std::min(depth, columns) >= 48, depth, columns);
}

void shorten(const simd::Routines& simd, const PackedMatrix& floats, const PackedMatrix& shorts) {
  const Floats scratch(Balance::scratch_floats(floats));
  Balance balance(simd, floats, scratch.data());
  balance.tame_columns();
  set_gains(balance.row_sizes(), shorts);
  encode_panels(simd, floats, shorts, scratch.data());
}

bool suit_shorts(const Lowering& lowering, const Value* constant, simd::Left weights, int64_t depth,
                 int64_t columns) {
  // One panel of evenly spaced columns tells.
  const auto judge = [&](float* answer) {
    constexpr int64_t kSampled = 64;
    const simd::Routines& simd = lowering.stream.simd;
    const int64_t count = std::min(columns, kSampled);
    weights.column_stride *= columns / count;
    const PackedMatrix sizes{{simd, count}, depth};
    const Floats scratch(sizes.size() + Balance::scratch_floats(sizes));
    const PackedMatrix sample = pack_computed(simd, weights, sizes, scratch.data());
    const bool suits = !Balance(simd, sample, scratch.data() + sizes.size()).is_sparse() &&
                       !ops::are_round({sample.data, static_cast<std::size_t>(sizes.size())});
    *answer = suits ? 1 : 0;
  };
  const SecondForm second(lowering.packed);
  const std::string form = format("suits shorts {} {}", depth, weights.row_stride);
  return *Floats::shared(lowering.packed, constant, form, 1, judge).data() == 1;
}

int64_t scratch_to_pack(const PackedMatrix& sizes) {
  if (sizes.format == Format::Floats) return sizes.size();
  return sizes.in_floats().size() + sizes.size() + Balance::scratch_floats(sizes);
}

PackedMatrix pack_computed(const simd::Routines& simd, simd::Left source, const PackedMatrix& sizes,
                           float* scratch) {
  const PackedMatrix floats = sizes.in_floats().at(scratch);
  for (int64_t panel = 0; panel < floats.panels.count(); ++panel) {
    pack_panel(simd, source, floats, panel);
  }
  if (sizes.format == Format::Floats) return floats;
  const PackedMatrix shorts = sizes.at(scratch + floats.size());
  scratch = shorts.data + shorts.size();
  Balance balance(simd, floats, scratch);
  if (balance.is_sparse()) return floats;
  set_gains(balance.row_sizes(), shorts);
  encode_panels(simd, floats, shorts, scratch);
  return shorts;
}

}  // namespace ferrule::cpu
