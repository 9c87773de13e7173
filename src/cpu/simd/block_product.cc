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

/// How far ahead of its loads a product of few rows fetches, in words.
constexpr int64_t kAhead = 512;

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
          Int16s(), hn::BitCast(Uint8s(), codes),
          hn::BitCast(hn::RebindToSigned<Uint8s>(), left));
      sum = hn::BitCast(Floats(), hn::BitCast(Int16s(), sum) + pairs);
      settle(sum);
    }
  }

  /// `total` and a block. `left` is where that block's bytes end.
  static HWY_INLINE Vector plus_block(Vector total, Vector sum, const float* left, Vector scale,
                                      Vector zero) {
    const Integers whole = kDots ? as_integers(sum)
                                 : hn::WidenMulPairwiseAdd(Int32s(), hn::BitCast(Int16s(), sum),
                                                           hn::Set(Int16s(), 1));
    const Vector steps = fused(left[1], kOffset != 0 ? zero - splat(kOffset) : zero,
                               hn::ConvertTo(Floats(), whole));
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

/// Goes along one strip, so much of the depth at a time.
template <int kBits, int64_t kStep>
class StripReader {
 public:
  static constexpr int64_t kPackedWords = kStep * kBits / 32;

  HWY_INLINE StripReader(const Strips& layout, const float* strip, int64_t begin = 0)
      : scale(zeros()),
        zero(splat(1 << (kBits - 1))),
        layout_(layout),
        header_(strip),
        codes_(strip + layout.header_size + ((begin / kStep) * kPackedWords * kLanes)),
        left_in_block_(layout.block) {
    if (begin > 0) {
      header_ += begin / layout.block * (layout.has_zeros ? 2 : 1) * vector_words();
      left_in_block_ -= begin % layout.block;
    }
    read_header();
  }

  /// Word `index` of this step, with a byte for each code.
  HWY_INLINE Vector bytes(int64_t index) const {
    const Integers word = as_integers(load(codes_ + (index * kBits / 8 * kLanes)));
    if (kBits == 8) return as_floats(word);
    return hn::And(as_floats(index % 2 == 0 ? word : hn::ShiftRight<4>(word)), every_byte(15));
  }

  /// Code `index` of this step, less the zero point.
  HWY_INLINE Vector level(int index) const {
    const Integers word = as_integers(load(codes_ + (index * kBits / 32 * kLanes)));
    const int shift = (index % 4 * 8) + (kBits == 4 ? index / 4 % 2 * 4 : 0);
    const Integers code = hn::ShiftRightSame(word, shift) & hn::Set(Int32s(), (1 << kBits) - 1);
    return hn::ConvertTo(Floats(), code) - zero;
  }

  /// Also past the strip's end: the next follows it.
  HWY_INLINE void fetch_ahead() const {
    FERRULE_UNROLL
    for (int64_t i = 0; i < kPackedWords * kLanes; i += kLineBytes / 4) prefetch(codes_ + kAhead + i);
    prefetch(header_ + layout_.size);
  }

  /// Only if there is another step.
  HWY_INLINE void move_on() {
    codes_ += kPackedWords * kLanes;
    left_in_block_ -= kStep;
    if (left_in_block_ > 0) return;
    left_in_block_ = layout_.block;
    read_header();
  }

  Vector scale;
  Vector zero;

 private:
  HWY_INLINE int64_t vector_words() const { return layout_.has_halves ? kLanes / 2 : kLanes; }

  HWY_INLINE Vector next_of_header() {
    const float* const at = std::exchange(header_, header_ + vector_words());
    if (!layout_.has_halves) return load(at);
    const hn::Rebind<hwy::float16_t, Floats> halves;
    return hn::PromoteTo(Floats(), hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(at)));
  }

  HWY_INLINE void read_header() {
    scale = next_of_header() * splat(layout_.factor);
    if (layout_.has_zeros) zero = next_of_header();
  }

  const Strips layout_;  // A copy, which no store can change.
  const float* header_;
  const float* codes_;
  int64_t left_in_block_;
};

/// Calls `visit(reader)` for each step of a stretch that is not empty.
template <int kBits, int64_t kStep, class Visit>
HWY_INLINE void for_steps(const Strips& layout, const float* strip, int64_t begin, int64_t end,
                          const Visit& visit) {
  for (StripReader<kBits, kStep> reader(layout, strip, begin);; reader.move_on()) {
    visit(reader);
    begin += kStep;
    if (begin >= end) return;
  }
}

constexpr int64_t kFloatStep = 16;

template <int kBits>
struct AsFloats {
  static HWY_FLATTEN void expand(const Strips& layout, const float* strip, int64_t begin,
                                 int64_t end, Sink out) {
    for_steps<kBits, kFloatStep>(layout, strip, begin, end, [&](const auto& reader) HWY_ATTR {
      FERRULE_UNROLL
      for (int i = 0; i < kFloatStep; ++i) {
        store(reader.level(i) * reader.scale, out.data);
        advance(out.data, out.stride);
      }
    });
  }

  static HWY_FLATTEN Vector dot(const Strips& layout, const float* strip, const float* left,
                                Vector total) {
    for_steps<kBits, kFloatStep>(layout, strip, 0, layout.depth, [&](const auto& reader) HWY_ATTR {
      reader.fetch_ahead();
      Vector sums[2] = {zeros(), zeros()};
      FERRULE_UNROLL
      for (int i = 0; i < kFloatStep; ++i) sums[i % 2] = fused(left[i], reader.level(i), sums[i % 2]);
      total = fused(sums[0] + sums[1], reader.scale, total);
      left += kFloatStep;
    });
    return total;
  }
};

template <int kBits, bool kDots>
struct AsBlocks {
  static HWY_FLATTEN void expand(const Strips& layout, const float* strip, int64_t begin,
                                 int64_t end, Sink out) {
    for_steps<kBits, kBlockDepth>(layout, strip, begin, end, [&](const auto& reader) HWY_ATTR {
      FERRULE_UNROLL
      for (int64_t word = 0; word < kCodeWords; ++word) store(reader.bytes(word), out[word]);
      store(reader.scale, out[kCodeWords]);
      store(reader.zero, out[kCodeWords + 1]);
      out.data = out[kBlockWords];
    });
  }

  /// It has the bits that a tile would give.
  static HWY_FLATTEN Vector dot(const Strips& layout, const float* strip, const float* left,
                                Vector total) {
    using Math = BlockMath<kDots>;
    for_steps<kBits, kBlockDepth>(layout, strip, 0, layout.depth, [&](const auto& reader) HWY_ATTR {
      reader.fetch_ahead();
      Vector sum = zeros();
      FERRULE_UNROLL
      for (int64_t i = 0; i < kCodeWords; ++i) Math::add(sum, splat(left[i]), reader.bytes(i));
      total = Math::plus_block(total, sum, left + kCodeWords, reader.scale, reader.zero);
      left += kBlockWords;
    });
    return total;
  }
};

template <class Form>
void multiply_strips(const Strips& layout, const StripProduct& product) {
  for (int64_t column = 0; column < product.columns; column += kLanes) {
    const float* const strip = product.strips + (column / kLanes * layout.size);
    for (int64_t r = 0; r < product.rows; ++r) {
      store(Form::dot(layout, strip, product.left[r], load(product.bias + column)),
            product.out[r] + column, product.columns - column);
    }
  }
}

/// From the forms for 4 bits and for 8.
template <class Four, class Eight>
StripScheme strip_scheme() {
  return {[](const Strips& layout, const float* strips, int64_t count, int64_t begin, int64_t end,
             float* panel) HWY_ATTR {
            for (int64_t v = 0; v < count; ++v) {
              (layout.bits == 4 ? Four::expand : Eight::expand)(
                  layout, strips + (v * layout.size), begin, end,
                  {panel + (v * kLanes), count * kLanes});
            }
          },
          [](const Strips& layout, const StripProduct& product) HWY_ATTR {
            layout.bits == 4 ? multiply_strips<Four>(layout, product)
                             : multiply_strips<Eight>(layout, product);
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
    hn::StoreU(hn::DemoteTo(bytes, steps), bytes, reinterpret_cast<std::int8_t*>(out) + (v * kLanes));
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
