#include "cpu/products/matrix.h"

#include <algorithm>
#include <array>

namespace ferrule::cpu {
namespace {

/// The most of the depth of floats to take in one pass, so that a panel of four vectors and the
/// next fit in the cache. Of narrower panels, twice as much does.
constexpr int64_t kMostDepth = 512;

/// Fewer rows than this do not repay the reading of a panel.
constexpr int64_t kLeastRows = 2 * kWholeTiles;
constexpr int64_t kMostRows = 11 * kWholeTiles;

/// Multiplications that take as long as loading and storing an element.
constexpr int64_t kProductsPerWork = 12;

/// Takes one row of floats through the first of the panels, several at a time, and returns the
/// others. Each sum has the bits that a tile would give it.
Stretch multiply_one_row(const simd::Routines& simd, simd::Left left, const PackedMatrix& right,
                         Stretch panels, const simd::Epilogue& epilogue, simd::Sink out) {
  constexpr int64_t kCount = simd::kPanelsAtOnce;
  const simd::Scheme& scheme = simd.scheme(right.format);
  while (panels.size >= kCount) {
    const int64_t width = right.panels.padded_width(panels.begin);
    const bool are_alike = right.panels.width(panels.begin + kCount - 1) == width;
    const int64_t column = right.panels.begin(panels.begin);
    const int64_t taken = are_alike ? kCount : 1;
    (are_alike ? scheme.multiply_panels
               : scheme.multiply)({.rows = 1,
                                   .depth = right.depth,
                                   .columns = width,
                                   .left = left,
                                   .panel = right.panel(panels.begin),
                                   .out = out.from(0, column),
                                   .bias = right.bias != nullptr ? right.bias + column : nullptr,
                                   .epilogue = epilogue.from(0, column)});
    panels.begin += taken;
    panels.size -= taken;
  }
  return panels;
}

void multiply_in_passes(const simd::Routines& simd, int64_t rows, simd::Left left,
                        const PackedMatrix& right, Stretch panels, const Results& results,
                        std::span<const simd::Upcoming> upcoming) {
  if (rows == 1 && right.format == Format::Floats && !results.accumulates) {
    panels = multiply_one_row(simd, left, right, panels, results.epilogue, results.out);
  }
  if (panels.size == 0) return;
  const simd::Scheme& scheme = simd.scheme(right.format);
  const int64_t words = right.words();
  const int64_t float_passes = ceil_divide(words, kMostDepth * (scheme.panel_vectors > 3 ? 1 : 2));
  const int64_t pass_words = right.format == Format::Floats
                                 ? round_up(ceil_divide(words, float_passes), 16)
                                 : right.words_for(right.pass_depth);
  const int64_t passes = ceil_divide(words, pass_words);
  const auto part = [&](int64_t panel, int64_t k) {
    return right.data + (right.panels.begin(panel) * words) +
           (k * right.panels.padded_width(panel));
  };
  // Each product fetches the panel that comes next, and its share of the upcoming input.
  std::array<simd::Upcoming, 1 + kMaxUpcoming> fetched;
  const std::span<simd::Upcoming> inputs = std::span(fetched).subspan(1, upcoming.size());
  for (std::size_t i = 0; i < upcoming.size(); ++i) {
    inputs[i] = {upcoming[i].data, ceil_divide(upcoming[i].size, passes * panels.size)};
  }
  // One row through cached weights would spend more on the fetches than on its own loads.
  const bool fetches_panels = passes * right.panels.count() > 1 && upcoming.empty() &&
                              (rows > 1 || right.size() > kCachedWeights);
  for (int64_t k = 0; k < words; k += pass_words) {
    const bool is_last_pass = k + pass_words >= words;
    for (int64_t panel = panels.begin; panel < panels.end(); ++panel) {
      const int64_t column = right.panels.begin(panel);
      // After its last panel, a thread most likely takes the next group.
      const bool turns_back = panel + 1 == panels.end() && !is_last_pass;
      const int64_t next = turns_back ? panels.begin : (panel + 1) % right.panels.count();
      const int64_t next_k = panel + 1 < panels.end() ? k : (turns_back ? k + pass_words : 0);
      fetched[0] = {part(next, next_k),
                    std::min(pass_words, words) * right.panels.padded_width(next)};
      Results to = results.from(0, column);
      if (right.scales != nullptr) to.quantization->scales = right.scales + column;
      scheme.multiply(
          {.rows = rows,
           .depth = std::min(pass_words, words - k) - trailing_words(right.format),
           .columns = right.panels.width(panel),
           .left = left.from(0, k),
           .panel = part(panel, k),
           .out = to.out,
           .accumulate = k > 0 || results.accumulates,
           .bias = right.bias != nullptr ? right.bias + column : nullptr,
           .epilogue = is_last_pass ? to.epilogue : simd::Epilogue{},
           .upcoming = std::span(fetched).first(1 + inputs.size()).subspan(fetches_panels ? 0 : 1),
           .quantization = to.quantization ? &*to.quantization : nullptr});
      for (simd::Upcoming& input : inputs) input.data += input.size;
    }
  }
}

}  // namespace

void multiply(const simd::Routines& simd, int64_t rows, simd::Left left, const PackedMatrix& right,
              Stretch panels, const Results& results, std::span<const simd::Upcoming> upcoming) {
  if (!right.has_zero_points) {
    return multiply_in_passes(simd, rows, left, right, panels, results, upcoming);
  }
  std::array<std::int32_t, round_up(kMostRows, 16)> row_sums;
  for (int64_t first = 0; first < rows; first += kMostRows) {
    const int64_t count = std::min(kMostRows, rows - first);
    simd.scheme(right.format).sum_rows(count, right.depth / 4, left.from(first), row_sums.data());
    Results part = results.from(first);
    part.quantization->row_sums = row_sums.data();
    multiply_in_passes(simd, count, left.from(first), right, panels, part, upcoming);
  }
}

BlockLayout::BlockLayout(const PackedMatrix& right, int64_t rows, bool by_columns)
    : by_columns(by_columns),
      // Rows of shorts are written in whole vectors.
      stride(skewed(by_columns ? rows : right.words() + (right.format == Format::Shorts ? 15 : 0))),
      lines(by_columns ? right.words() : rows) {}

void encode(const simd::Routines& simd, int64_t rows, simd::Source in, bool by_columns,
            const PackedMatrix& right, simd::Sink out) {
  if (right.format == Format::Blocks)
    return simd.strips.encode_rows(rows, right.strips->depth, in, out);
  const float* const gains = right.gains();
  for (int64_t k = 0, word = 0; k < right.depth; k += right.pass_depth) {
    const int64_t depth = std::min(right.pass_depth, right.depth - k);
    by_columns
        ? simd.shorts.encode_columns(depth, rows, in.from(k), gains + k, false, out.from(word))
        : simd.shorts.encode_rows(rows, depth, in.from(0, k), gains + k, out.from(0, word));
    word += right.words_for(depth);
  }
}

int64_t scratch_to_encode(const PackedMatrix& right, int64_t rows) {
  return right.format == Format::Shorts ? BlockLayout(right, rows, false).size() : 0;
}

void multiply_floats(const simd::Routines& simd, int64_t rows, simd::Source left,
                     const PackedMatrix& right, Stretch panels, const Results& results,
                     float* scratch) {
  if (right.format == Format::Shorts) {
    const simd::Sink encoded = BlockLayout(right, rows, false).sink(scratch);
    encode(simd, rows, left, false, right, encoded);
    left = {encoded.data, encoded.stride};
  }
  multiply(simd, rows, {left.data, left.stride}, right, panels, results);
}

Blocking::Blocking(const Stream& stream, int64_t repeats, int64_t rows, int64_t most_rows,
                   const PackedMatrix& right)
    : repeats(repeats),
      rows(rows),
      panels(right.panels.count()),
      blocks(ceil_divide(rows, most_rows)) {
  const int64_t work_per_row = ceil_divide(right.size(), kProductsPerWork);
  const int64_t work = std::min<int64_t>((repeats * rows) + 8, INT32_MAX) *
                       std::min<int64_t>(work_per_row, INT32_MAX);
  const int64_t wanted = ceil_divide(stream.tasks_for(work), repeats);
  if (blocks >= wanted) return;
  if (rows > right.panels.columns() || panels * blocks < stream.threads()) {
    blocks = std::clamp(rows / kLeastRows, blocks, wanted);
    if (blocks >= stream.threads()) {
      blocks = std::min(round_up(blocks, stream.threads()), rows);
      return;
    }
  }
  groups = std::min(panels, ceil_divide(wanted, blocks));
  if (rows == 1)
    groups =
        std::min(groups, round_up(ceil_divide(panels, 4 * simd::kPanelsAtOnce), stream.threads()));
}

int64_t rows_in_cache(int64_t words) {
  constexpr int64_t kFloats = 100'000;
  return std::clamp(kFloats / std::min(words, kMostDepth), kLeastRows, kMostRows);
}

int64_t rows_in_stream(int64_t floats_per_row) {
  constexpr int64_t kFloats = 24'000;
  return std::clamp(kFloats / floats_per_row / kWholeTiles * kWholeTiles, kLeastRows, kMostRows);
}

}  // namespace ferrule::cpu
