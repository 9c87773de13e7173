#include "cpu/products/strips.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/format.h"
#include "base/halves.h"
#include "cpu/simd/elementwise.h"
#include "ops/elements.h"
#include "ops/with_type.h"

namespace ferrule::cpu {
namespace {

/// Up to so many rows do not repay the making of a panel.
constexpr int64_t kFewRows = 2;

/// The most of the depth in one panel, which should stay in the first cache.
int64_t most_pass_depth(Format format) { return format == Format::Blocks ? 1024 : 256; }

int64_t words_in(const PackedMatrix& matrix, int64_t depth) {
  if (matrix.format == Format::Floats) return depth;
  return depth / simd::kBlockDepth * matrix.words_for(simd::kBlockDepth);
}

/// Blocks need the model's leave, and without dot products they need codes of 4 bits.
Format format_for_strips(const ops::Packing& packing, const Lowering& lowering) {
  const bool fits = packing.block % simd::kBlockDepth == 0 &&
                    (packing.bits == 4 || lowering.stream.simd.has_dot_products());
  return fits && (packing.allows_bytes || lowering.is_fast) ? Format::Blocks : Format::Floats;
}

bool fit_halves(std::span<const float> numbers, float factor) {
  const float inverse = 1 / factor;
  bool fit = true;
  for (const float x : numbers) fit &= to_float(to_float16(x * inverse)) * factor == x;
  return fit;
}

/// Scales mostly come from weights of 16 bits. If float16 holds every one of them exactly, but for
/// a power of two, a token reads a tenth less.
void choose_header(simd::Strips& layout, std::span<const float> scales, const Tensor& zeros) {
  float largest = 0;
  for (const float scale : scales) largest = std::max(largest, std::abs(scale));
  if (largest < 0x1p-60F || largest > 0x1p60F) return;
  const float factor = std::ldexp(1.0F, std::ilogb(largest) - 14);
  const bool are_whole = !zeros || zeros.type() == DataType::UInt8;
  layout.has_halves = are_whole && fit_halves(scales, factor);
  if (layout.has_halves) layout.factor = factor;
}

/// From eight codes in order to the first four in the bytes' low halves.
std::uint32_t interleave_codes(std::uint32_t word) {
  std::uint32_t swapped = (word ^ (word >> 8)) & 0x0000FF00;
  word ^= swapped | (swapped << 8);
  swapped = (word ^ (word >> 4)) & 0x00F000F0;
  return word ^ (swapped | (swapped << 4));
}

/// Fills strips from a model's tensors, a column at a time.
struct StripWriter {
  void write(int64_t column, float* strip, int64_t lane, std::span<double> zero_points) const {
    const int64_t blocks = packing.blocks();
    if (zeros) packing.load_zeros(zeros, column, zero_points);
    const auto put = [&](float* vector, int64_t offset, auto number) {
      std::memcpy(reinterpret_cast<std::byte*>(vector) + ((offset + lane) * sizeof number), &number,
                  sizeof number);
    };
    const auto put_in_header = [&](int64_t offset, float number) {
      layout.has_halves ? put(strip, offset, to_float16(number)) : put(strip, offset, number);
    };
    const std::byte* from = codes + (column * packing.column_bytes());
    for (int64_t block = 0; block < blocks; ++block) {
      put_in_header(0, scales[(column * blocks) + block] / layout.factor);
      if (zeros) put_in_header(lanes, static_cast<float>(zero_points[block]));
      strip += layout.header_size;
      for (int64_t bit = 0; bit < packing.block * packing.bits; bit += 32, strip += lanes) {
        std::uint32_t word = 0;
        std::memcpy(&word, std::exchange(from, from + sizeof word), sizeof word);
        put(strip, 0, packing.bits == 4 ? interleave_codes(word) : word);
      }
    }
  }

  const ops::Packing& packing;
  const simd::Strips& layout;
  int64_t lanes;
  const std::byte* codes;
  std::span<const float> scales;
  const Tensor& zeros;
};

const simd::StripScheme& scheme_for(const simd::Routines& simd, const PackedMatrix& matrix) {
  return matrix.format == Format::Blocks ? simd.strips.blocks : simd.strips.floats;
}

/// Makes the panel in `scratch`, a pass at a time, and takes all the rows through that.
void multiply_panel(const simd::Routines& simd, int64_t rows, simd::Left left,
                    const PackedMatrix& right, int64_t panel, simd::Sink out, float* scratch) {
  const simd::Strips& layout = *right.strips;
  const int64_t passes = ceil_divide(right.depth, most_pass_depth(right.format));
  const int64_t pass_depth = round_up(ceil_divide(right.depth, passes), simd::kBlockDepth);
  const int64_t column = right.panels.begin(panel);
  const int64_t width = right.panels.padded_width(panel);
  const int64_t count = width / simd.lanes;
  // Each pass fetches its share of the next panel's strips.
  const int64_t share = ceil_divide(layout.size, passes);
  std::array<simd::Upcoming, kMaxUpcoming> next;
  for (int64_t k = 0; k < right.depth; k += pass_depth) {
    const int64_t end = std::min(k + pass_depth, right.depth);
    for (int64_t v = 0; v < count; ++v) {
      const int64_t strip = (column / simd.lanes) + v;
      scheme_for(simd, right)
          .expand(layout, right.data + layout.start(strip), k, end,
                  {scratch + (v * simd.lanes), width});
      next[v] = {right.data + layout.start(strip + count) + (k / pass_depth * share), share};
    }
    simd.scheme(right.format)
        .multiply({.rows = rows,
                   .depth = words_in(right, end - k),
                   .columns = right.panels.width(panel),
                   .left = left.from(0, words_in(right, k)),
                   .panel = scratch,
                   .out = out.from(0, column),
                   .accumulate = k > 0,
                   .bias = right.bias + column,
                   .upcoming = std::span(next).first(count)});
  }
}

}  // namespace

StripWeights::StripWeights(const Node& node, const ops::Packing& packing, int64_t groups,
                           const Value* bias, const Lowering& lowering)
    : matrix_(PackedMatrix::of(lowering.stream.simd, format_for_strips(packing, lowering),
                               packing.depth, packing.columns / groups)),
      layout_{packing.depth, packing.block, packing.bits, node.inputs[ops::kZerosInput] != nullptr},
      bias_(Floats::padded(nullptr, 0, groups * matrix_.panels.padded_columns())) {
  const int64_t lanes = lowering.stream.simd.lanes;
  const int64_t columns = matrix_.panels.columns();
  const int64_t padded = matrix_.panels.padded_columns();
  for (int64_t group = 0; bias != nullptr && group < groups; ++group) {
    std::ranges::copy(bias->data.data<float>().subspan(group * columns, columns),
                      bias_.data() + (group * padded));
  }
  const Tensor& stored_scales = node.inputs[ops::kScalesInput]->data;
  const Tensor scales = ops::with_type(stored_scales, DataType::Float32);
  const Tensor zeros = layout_.has_zeros ? node.inputs[ops::kZerosInput]->data : Tensor();
  choose_header(layout_, scales.data<float>(), zeros);
  const int64_t count = padded / lanes;
  layout_.header_size = lanes * (zeros ? 2 : 1) / (layout_.has_halves ? 2 : 1);
  layout_.size = (packing.blocks() * layout_.header_size) + (lanes * packing.column_bytes() / 4);
  layout_.per_stream = ceil_divide(count, simd::Strips::kStreams);
  const int64_t places = layout_.per_stream * simd::Strips::kStreams;
  group_size_ = places * layout_.size;

  const StripWriter writer{
      packing, layout_, lanes, node.inputs[1]->data.bytes().data(), scales.data<float>(), zeros};
  const auto pack = [&](float* out) {
    lowering.stream.workers().share(groups * places, layout_.size, [&](int64_t begin, int64_t end) {
      std::vector<double> zero_points(packing.blocks());
      for (int64_t index = begin; index < end; ++index) {
        float* const strip = out + (index / places * group_size_) + layout_.start(index % places);
        std::fill_n(strip, layout_.size, 0.0F);
        const int64_t first = index % places * lanes;
        for (int64_t lane = 0; lane < std::min(lanes, columns - first); ++lane)
          writer.write((index / places * columns) + first + lane, strip, lane, zero_points);
      }
    });
  };
  const auto name_of = [](const Tensor& x) {
    return format("{} {}", type_name(x.type()), static_cast<const void*>(x.bytes().data()));
  };
  strips_ = Floats::shared(lowering.packed, node.inputs[1],
                           format("strips {} {} {} {} {} {}", groups, columns, packing.bits,
                                  packing.block, name_of(stored_scales), name_of(zeros)),
                           groups * group_size_, pack);
  matrix_.strips = &layout_;
}

PackedMatrix StripWeights::matrix(int64_t group) const {
  PackedMatrix matrix = matrix_.at(strips_.data() + (group * group_size_));
  matrix.bias = bias_.data() + (group * matrix.panels.padded_columns());
  return matrix;
}

int64_t scratch_to_expand(const PackedMatrix& right) {
  if (right.strips == nullptr) return 0;
  const int64_t depth =
      std::min(round_up(right.depth, simd::kBlockDepth), most_pass_depth(right.format));
  return words_in(right, depth) * right.panels.padded_width(0);
}

void multiply_strips(const simd::Routines& simd, int64_t rows, simd::Left left,
                     const PackedMatrix& right, Stretch panels, const Results& results,
                     float* scratch) {
  // The epilogue follows a run of panels, since it is slow on rows as short as one.
  const bool are_few = rows <= kFewRows && right.depth % 16 == 0;
  const int64_t runs = are_few ? 1 : ceil_divide(panels.size * right.panels.padded_width(0), 256);
  for (int64_t index = 0; index < runs; ++index) {
    Stretch run(panels.size, runs, index);
    run.begin += panels.begin;
    const int64_t first = right.panels.begin(run.begin);
    const int64_t end = std::min(right.panels.begin(run.end()), right.panels.columns());
    if (are_few) {
      scheme_for(simd, right)
          .multiply(*right.strips, {rows,
                                    first,
                                    end,
                                    {left.data, left.row_stride},
                                    right.data,
                                    right.bias,
                                    results.out});
    }
    for (int64_t panel = run.begin; panel < run.end() && !are_few; ++panel)
      multiply_panel(simd, rows, left, right, panel, results.out, scratch);
    const auto [before, residual, after, program] = results.epilogue;
    if (before == Activation{} && residual.data == nullptr && program == nullptr) continue;
    const Results to = results.from(0, first);
    simd.elementwise.apply_epilogue(rows, end - first, {to.out.data, to.out.stride}, to.epilogue,
                                    to.out);
  }
}

}  // namespace ferrule::cpu
