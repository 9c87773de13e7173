// What the routines on bytes share. Highway includes it once per instruction set.
#if defined(FERRULE_SIMD_BYTES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_SIMD_BYTES_INL
#undef FERRULE_SIMD_BYTES_INL
#else
#define FERRULE_SIMD_BYTES_INL
#endif

#include <array>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {

using Quarter = hn::Rebind<std::uint8_t, Floats>;  ///< A byte for each float.
using ByteVector = hn::Vec<Uint8s>;
using ByteSource = Rows<const std::uint8_t>;
using ByteSink = Rows<std::uint8_t>;

inline constexpr int64_t kVectorBytes = 4 * kLanes;

/// Transposes a vector's groups of four bytes, as a matrix of so many rows.
template <int kRows>
HWY_INLINE ByteVector transposed_quads(ByteVector bytes) {
  if constexpr (kLanes == 4) return bytes;
  static constexpr auto kSources = [] {
    std::array<std::int32_t, kLanes> sources{};
    for (int i = 0; i < kLanes; ++i) sources[i] = (i % kRows * int{kLanes / kRows}) + (i / kRows);
    return sources;
  }();
  return hn::BitCast(Uint8s(),
                     hn::TableLookupLanes(hn::BitCast(Int32s(), bytes),
                                          hn::SetTableIndices(Int32s(), kSources.data())));
}

// Widening and narrowing work within blocks of 16 bytes: vector `i` of four has group `i` of each
// block. Their orders cancel, and these convert where just one of the two takes place.
HWY_INLINE ByteVector to_block_order(ByteVector bytes) { return transposed_quads<4>(bytes); }
HWY_INLINE ByteVector from_block_order(ByteVector bytes) {
  return transposed_quads<kLanes / 4>(bytes);
}

/// Each lane gets a byte of `a`, `b`, `c` and `d`, from the lowest on.
HWY_INLINE void interleave(ByteVector a, ByteVector b, ByteVector c, ByteVector d,
                           hn::Vec<Int32s> (&lanes)[4]) {
  const auto low_ab = hn::BitCast(Int16s(), hn::InterleaveLower(Uint8s(), a, b));
  const auto low_cd = hn::BitCast(Int16s(), hn::InterleaveLower(Uint8s(), c, d));
  const auto high_ab = hn::BitCast(Int16s(), hn::InterleaveUpper(Uint8s(), a, b));
  const auto high_cd = hn::BitCast(Int16s(), hn::InterleaveUpper(Uint8s(), c, d));
  lanes[0] = hn::BitCast(Int32s(), hn::InterleaveLower(Int16s(), low_ab, low_cd));
  lanes[1] = hn::BitCast(Int32s(), hn::InterleaveUpper(Int16s(), low_ab, low_cd));
  lanes[2] = hn::BitCast(Int32s(), hn::InterleaveLower(Int16s(), high_ab, high_cd));
  lanes[3] = hn::BitCast(Int32s(), hn::InterleaveUpper(Int16s(), high_ab, high_cd));
}

/// Rounds four vectors of steps, none above kMostSteps, to bytes in block order.
class Narrowing {
 public:
  HWY_INLINE explicit Narrowing(const Levels& levels)
      : zero_(hn::Set(Int16s(), static_cast<std::int16_t>(levels.zero))),
        low_(hn::Set(Uint8s(), levels.low)),
        high_(hn::Set(Uint8s(), levels.high)),
        flip_(hn::Set(Uint8s(), levels.flip)),
        is_plain_(levels.low == 0 && levels.high == UINT8_MAX && levels.flip == 0) {}

  HWY_INLINE ByteVector operator()(const Vector (&steps)[4]) const {
    const ByteVector bytes =
        hn::ReorderDemote2To(Uint8s(), shifted(steps[0], steps[1]), shifted(steps[2], steps[3]));
    if (HWY_LIKELY(is_plain_)) return bytes;
    return hn::Xor(hn::Min(hn::Max(bytes, low_), high_), flip_);
  }

 private:
  static HWY_INLINE hn::Vec<Int32s> nearest(Vector x) {
#if HWY_ARCH_X86
    return hn::NearestIntInRange(Int32s(), x);
#else
    return hn::NearestInt(x);
#endif
  }

  HWY_INLINE hn::Vec<Int16s> shifted(Vector a, Vector b) const {
    return hn::SaturatedAdd(hn::ReorderDemote2To(Int16s(), nearest(a), nearest(b)), zero_);
  }

  hn::Vec<Int16s> zero_;
  ByteVector low_;
  ByteVector high_;
  ByteVector flip_;
  bool is_plain_;
};

// The places in some rows that a vector of bytes can stand for. Each loads and stores its bytes,
// and loads a quarter of its floats.

struct WholeVector {
  HWY_INLINE ByteVector get(ByteSource in) const { return hn::LoadU(Uint8s(), in[row] + column); }
  HWY_INLINE Vector get(Source in, int64_t i) const {
    return load(in[row] + column + (i * kLanes));
  }
  HWY_INLINE void put(ByteVector x, ByteSink out) const {
    hn::StoreU(x, Uint8s(), out[row] + column);
  }

  int64_t row;
  int64_t column;
};

/// A quarter in each of four rows.
struct FourQuarters {
  using Half = hn::Half<Uint8s>;

  HWY_INLINE ByteVector get(ByteSource in) const {
    const auto two = [&](int64_t r) HWY_ATTR {
      return hn::Combine(Half(), hn::LoadU(Quarter(), in[r + 1] + column),
                         hn::LoadU(Quarter(), in[r] + column));
    };
    return hn::Combine(Uint8s(), two(row + 2), two(row));
  }
  HWY_INLINE Vector get(Source in, int64_t i) const { return load(in[row + i] + column); }
  HWY_INLINE void put(ByteVector x, ByteSink out) const {
    const auto two = [&](hn::Vec<Half> half, int64_t r) HWY_ATTR {
      hn::StoreU(hn::LowerHalf(Quarter(), half), Quarter(), out[r] + column);
      hn::StoreU(hn::UpperHalf(Quarter(), half), Quarter(), out[r + 1] + column);
    };
    two(hn::LowerHalf(Half(), x), row);
    two(hn::UpperHalf(Half(), x), row + 2);
  }

  int64_t row;
  int64_t column;
};

struct PartOfVector {
  HWY_INLINE ByteVector get(ByteSource in) const {
    return hn::LoadN(Uint8s(), in[row] + column, count);
  }
  HWY_INLINE Vector get(Source in, int64_t i) const {
    const int64_t skipped = i * kLanes;
    return skipped < count ? load(in[row] + column + skipped, count - skipped) : zeros();
  }
  HWY_INLINE void put(ByteVector x, ByteSink out) const {
    hn::StoreN(x, Uint8s(), out[row] + column, count);
  }

  int64_t row;
  int64_t column;
  int64_t count;
};

/// Calls `visit(place)` for places that cover some rows once. Short rows share vectors.
template <class Visit>
HWY_INLINE void for_places(int64_t rows, int64_t columns, const Visit& visit) {
  const int64_t whole = columns / kVectorBytes * kVectorBytes;
  for (int64_t top = 0; top < rows; top += 4) {
    const int64_t end = std::min(top + 4, rows);
    for (int64_t r = top; whole > 0 && r < end; ++r) {
      for (int64_t c = 0; c < whole; c += kVectorBytes) visit(WholeVector{r, c});
    }
    int64_t c = whole;
    for (; end == top + 4 && c + kLanes <= columns; c += kLanes) visit(FourQuarters{top, c});
    for (int64_t r = top; c < columns && r < end; ++r) visit(PartOfVector{r, c, columns - c});
  }
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
