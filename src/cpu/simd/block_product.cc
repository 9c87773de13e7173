// Products with weights of a few bits.
#include <algorithm>
#include <cstring>

#include "cpu/simd/routines.h"
#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/block_product.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/dots-inl.h"
#include "cpu/simd/tiles-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kCodeWords = kBlockDepth / 4;
constexpr int64_t kBlockWords = kCodeWords + trailing_words(Format::Blocks);

HWY_INLINE Vector every_byte(std::uint8_t byte) {
  return hn::BitCast(Floats(), hn::Set(Uint8s(), byte));
}

/// With or without dot products. Without, the sums are pairs of int16, which a block of codes below
/// 16 cannot overflow.
template <bool kDots>
struct BlockMath {
  static constexpr Format kFormat = Format::Blocks;
  static constexpr int kSums = kIntegerSums;
  static constexpr int kMaxVectors = kDots ? kWidestTile : kWidestWithoutDots;
  static constexpr int kOffset = kDots ? kQuadOffset : 0;

  static HWY_INLINE void add(Vector& sum, Vector left, Vector codes) {
    if constexpr (kDots) {
      add_quad_products(sum, kOffset != 0 ? hn::Xor(codes, every_byte(kOffset)) : codes, left);
    } else {
      const auto pairs = hn::SatWidenMulPairwiseAdd(
          Int16s(), hn::BitCast(Uint8s(), codes), hn::BitCast(hn::RebindToSigned<Uint8s>(), left));
      sum = hn::BitCast(Floats(), hn::BitCast(Int16s(), sum) + pairs);
      settle(sum);
    }
  }

  /// `total` and a block. `left` is where that block's bytes end.
  static HWY_INLINE Vector plus_block(Vector total, Vector sum, const float* left, Vector scale,
                                      Vector zero) {
    const Integers whole =
        kDots ? as_integers(sum)
              : hn::WidenMulPairwiseAdd(Int32s(), hn::BitCast(Int16s(), sum), hn::Set(Int16s(), 1));
    const Vector steps =
        fused(left[1], kOffset != 0 ? zero - splat(kOffset) : zero, hn::ConvertTo(Floats(), whole));
    return fused(steps, splat(left[0]) * scale, total);
  }

  template <class Sums>
  static HWY_INLINE void start(const Product& product, const Cursor& at, Sums& sums) {
    start_floats(product, at, sums);
  }

  /// The registers go to a block's integers, so the totals wait in memory.
  template <int kRows, int kVectors>
  static HWY_INLINE void add_all(const Product& product, const Cursor& at,
                                 Vector (&sums)[kRows][kVectors]) {
    constexpr int64_t kWidth = kVectors * kLanes;
    HWY_ALIGN float memory[kRows * kWidth];
    float* totals = memory;
    advance(totals, 0);
    for_sums(sums, Sink{memory, kWidth}, [](Vector& sum, float* to) HWY_ATTR { store(sum, to); });
    TileReader<BlockMath, kRows, kVectors> reader(product, at);
    const char* upcoming = at.upcoming;
    const int64_t upcoming_step = at.upcoming_step * kBlockWords / 2;
    for (const float* const end = at.panel + (product.depth * kWidth); reader.weights != end;) {
      fill_rows(sums, [](int64_t /*column*/) HWY_ATTR { return zeros(); });
      for (int half = 0; half < 2; ++half, upcoming += upcoming_step) prefetch_far(upcoming);
      if constexpr (kRegisters == 16) {
        FERRULE_UNROLL
        for (int64_t word = 0; word < kCodeWords; ++word) reader.add_products(word, sums);
      } else {
        HWY_UNROLL(1)
        for (int64_t word = 0; word < kCodeWords; ++word) reader.add_products(word, sums);
      }
      const Source trailing{reader.weights + (kCodeWords * kWidth), kWidth};
      FERRULE_UNROLL
      for (int64_t r = 0; r < kRows; ++r) {
        const float* const left = reader.groups[r / 3] + ((r % 3) * reader.row_stride) + kCodeWords;
        Vector row[kVectors];
        FERRULE_UNROLL
        for (int64_t v = 0; v < kVectors; ++v) {
          row[v] = plus_block(load(totals + (r * kWidth) + (v * kLanes)), sums[r][v], left,
                              load(trailing[0] + (v * kLanes)), load(trailing[1] + (v * kLanes)));
        }
        FERRULE_UNROLL
        for (int64_t v = 0; v < kVectors; ++v) store(row[v], totals + (r * kWidth) + (v * kLanes));
      }
      reader.move_on(kBlockWords, kBlockWords);
    }
    for_sums(sums, Source{totals, kWidth},
             [](Vector& sum, const float* from) HWY_ATTR { sum = load(from); });
  }

  template <class Sums>
  static HWY_INLINE void conclude(const Product& /*product*/, Cursor& /*at*/, Sums& /*sums*/) {}
};

/// So much of a strip's depth, within one block.
template <int kBits, int64_t kStep>
struct StripStep {
  static constexpr int64_t kSize = kStep * kBits / 32 * kLanes;

  /// Word `index`, with a byte for each code.
  HWY_INLINE Vector bytes(int64_t index) const {
    const Integers word = as_integers(load(codes + (index * kBits / 8 * kLanes)));
    if (kBits == 8) return as_floats(word);
    return hn::And(as_floats(index % 2 == 0 ? word : hn::ShiftRight<4>(word)), every_byte(15));
  }

  HWY_INLINE Vector code(int index) const {
    const Integers word = as_integers(load(codes + (index * kBits / 32 * kLanes)));
    const int shift = (index % 4 * 8) + (kBits == 4 ? index / 4 % 2 * 4 : 0);
    return hn::ConvertTo(Floats(),
                         hn::ShiftRightSame(word, shift) & hn::Set(Int32s(), (1 << kBits) - 1));
  }

  HWY_INLINE Vector scale() const {
    return layout.has_halves ? halves(0) * splat(layout.factor) : load(header);
  }

  HWY_INLINE Vector zero() const {
    if (!layout.has_zeros) return splat(1 << (kBits - 1));
    return layout.has_halves ? halves(kLanes) : load(header + kLanes);
  }

  HWY_INLINE Vector halves(int64_t offset) const {
    const auto* const all = reinterpret_cast<const hwy::float16_t*>(header);
    return hn::PromoteTo(Floats(), hn::LoadU(hn::Rebind<hwy::float16_t, Floats>(), all + offset));
  }

  /// The same step of a strip that lies so many words on.
  HWY_INLINE StripStep at(int64_t distance) const {
    return {layout, header + distance, codes + distance};
  }

  const Strips& layout;
  const float* header;
  const float* codes;
};

/// Calls `visit(step)` for a stretch of a strip's depth.
template <class Step, int64_t kStep, class Visit>
HWY_INLINE void for_steps(const Strips& shared, const float* strip, int64_t begin, int64_t end,
                          const Visit& visit) {
  const Strips layout = shared;  // A copy, which no store can change.
  int64_t in_block = layout.block;
  Step step{layout, strip, strip + layout.header_size};
  if (begin > 0) {
    step.codes += (begin / layout.block * layout.header_size) + (begin / kStep * Step::kSize);
    step.header = step.codes - (begin % layout.block / kStep * Step::kSize) - layout.header_size;
    in_block -= begin % layout.block;
  }
  for (; begin < end; begin += kStep) {
    visit(step);
    step.codes += Step::kSize;
    in_block -= kStep;
    if (in_block > 0) continue;
    in_block = layout.block;
    step.header = std::exchange(step.codes, step.codes + layout.header_size);
  }
}

template <int kBits>
struct AsFloats {
  static constexpr int64_t kDepth = 16;
  static constexpr int64_t kLeftWords = kDepth;
  using Step = StripStep<kBits, kDepth>;

  static HWY_INLINE void expand(const Step& step, Sink& out) {
    const Vector scale = step.scale();
    const Vector zero = step.zero();
    FERRULE_UNROLL
    for (int i = 0; i < kDepth; ++i) {
      store((step.code(i) - zero) * scale, out.data);
      advance(out.data, out.stride);
    }
  }

  static HWY_INLINE Vector add(const Step& step, const float* left, Vector total) {
    const Vector zero = step.zero();
    Vector sums[2] = {zeros(), zeros()};
    FERRULE_UNROLL
    for (int i = 0; i < kDepth; ++i) sums[i % 2] = fused(left[i], step.code(i) - zero, sums[i % 2]);
    return fused(sums[0] + sums[1], step.scale(), total);
  }
};

template <int kBits, bool kDots>
struct AsBlocks {
  static constexpr int64_t kDepth = kBlockDepth;
  static constexpr int64_t kLeftWords = kBlockWords;
  using Step = StripStep<kBits, kDepth>;

  static HWY_INLINE void expand(const Step& step, Sink& out) {
    FERRULE_UNROLL
    for (int64_t word = 0; word < kCodeWords; ++word) store(step.bytes(word), out[word]);
    store(step.scale(), out[kCodeWords]);
    store(step.zero(), out[kCodeWords + 1]);
    out.data = out[kBlockWords];
  }

  /// It has the bits that a tile would give.
  static HWY_INLINE Vector add(const Step& step, const float* left, Vector total) {
    using Math = BlockMath<kDots>;
    Vector sum = zeros();
    FERRULE_UNROLL
    for (int64_t i = 0; i < kCodeWords; ++i) Math::add(sum, splat(left[i]), step.bytes(i));
    return Math::plus_block(total, sum, left + kCodeWords, step.scale(), step.zero());
  }
};

template <class Form>
HWY_FLATTEN void expand_strip(const Strips& layout, const float* strip, int64_t begin, int64_t end,
                              Sink panel) {
  for_steps<typename Form::Step, Form::kDepth>(
      layout, strip, begin, end, [&](const auto& step) HWY_ATTR { Form::expand(step, panel); });
}

template <class Form>
HWY_FLATTEN void multiply_few_rows(const Strips& layout, const StripProduct& product) {
  constexpr int64_t kStreams = Strips::kStreams;
  for (int64_t first = product.begin; first < product.end; first += kStreams * kLanes) {
    // Past the end, the last strip is taken again.
    int64_t columns[kStreams];
    int64_t starts[kStreams];
    FERRULE_UNROLL
    for (int64_t s = 0; s < kStreams; ++s) {
      const int64_t strip = std::min(first + (s * kLanes), product.end - 1) / kLanes;
      columns[s] = strip * kLanes;
      starts[s] = layout.start(strip);
    }
    for (int64_t r = 0; r < product.rows; ++r) {
      Vector totals[kStreams];
      FERRULE_UNROLL
      for (int64_t s = 0; s < kStreams; ++s) totals[s] = load(product.bias + columns[s]);
      const float* left = product.left[r];
      for_steps<typename Form::Step, Form::kDepth>(
          layout, product.strips, 0, layout.depth, [&](const auto& step) HWY_ATTR {
            FERRULE_UNROLL
            for (int64_t s = 0; s < kStreams; ++s)
              totals[s] = Form::add(step.at(starts[s]), left, totals[s]);
            left += Form::kLeftWords;
          });
      FERRULE_UNROLL
      for (int64_t s = 0; s < kStreams; ++s)
        store(totals[s], product.out[r] + columns[s], product.end - columns[s]);
    }
  }
}

/// From the forms for 4 bits and for 8.
template <class Four, class Eight>
StripScheme strip_scheme() {
  return {[](const Strips& layout, const float* strip, int64_t begin, int64_t end, Sink panel)
              HWY_ATTR {
                (layout.bits == 4 ? expand_strip<Four> : expand_strip<Eight>)(layout, strip, begin,
                                                                              end, panel);
              },
          [](const Strips& layout, const StripProduct& product) HWY_ATTR {
            (layout.bits == 4 ? multiply_few_rows<Four> : multiply_few_rows<Eight>)(layout,
                                                                                    product);
          }};
}

HWY_INLINE void encode_block(const float* in, int64_t count, float* out) {
  constexpr int64_t kVectors = kBlockDepth / kLanes;
  Vector values[kVectors];
  // The bits of magnitudes are ordered as they are, with NaN last.
  Integers most = hn::Zero(Int32s());
  FERRULE_UNROLL
  for (int64_t v = 0; v < kVectors; ++v) {
    values[v] = count > v * kLanes ? load(in + (v * kLanes), count - (v * kLanes)) : zeros();
    most = hn::Max(most, as_integers(hn::Abs(values[v])));
  }
  const Vector largest = as_floats(hn::MaxOfLanes(Int32s(), most));
  const Vector factor = splat(127) / at_least(largest, splat(0x1p-120F));
  Integers sum = hn::Zero(Int32s());
  const hn::Rebind<std::int8_t, Floats> bytes;
  FERRULE_UNROLL
  for (int64_t v = 0; v < kVectors; ++v) {
    const Integers steps = hn::NearestInt(values[v] * factor);
    sum = sum - steps;
    hn::StoreU(hn::DemoteTo(bytes, steps), bytes,
               reinterpret_cast<std::int8_t*>(out) + (v * kLanes));
  }
  out[kCodeWords] = hn::GetLane(fused(0, largest, splat(1) / factor));
  out[kCodeWords + 1] = hn::GetLane(hn::ConvertTo(Floats(), hn::SumOfLanes(Int32s(), sum)));
}

HWY_FLATTEN void encode_blocks(int64_t rows, int64_t depth, Source in, Sink out) {
  for (int64_t r = 0; r < rows; ++r) {
    int64_t k = 0;
    float* to = out[r];
    for (; k + kBlockDepth <= depth; k += kBlockDepth, to += kBlockWords)
      encode_block(in[r] + k, kBlockDepth, to);
    if (k < depth) encode_block(in[r] + k, depth - k, to);
  }
}

template <bool kDots>
void add_blocks(Routines& routines) {
  routines.schemes[static_cast<std::size_t>(Format::Blocks)] = scheme_of<BlockMath<kDots>>();
  // Without dot products, no weights of 8 bits take this format.
  routines.strips.blocks = strip_scheme<AsBlocks<4, kDots>, AsBlocks<kDots ? 8 : 4, kDots>>();
}

}  // namespace

void add_strips(Routines& routines, bool has_dot_products) {
  routines.strips.floats = strip_scheme<AsFloats<4>, AsFloats<8>>();
  routines.strips.encode_rows = encode_blocks;
  has_dot_products ? add_blocks<kMayHaveDots>(routines) : add_blocks<false>(routines);
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
