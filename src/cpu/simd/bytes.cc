// Conversions between bytes and floats, and what else is done to bytes one by one.
#include <algorithm>
#include <utility>

#include "cpu/simd/routines.h"
#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/bytes.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/bytes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

using Wide = hn::Vec<Int32s>;

template <bool kDivides>
HWY_FLATTEN void quantize(int64_t rows, int64_t columns, Source in, const Encoding& encoding,
                          ByteSink out) {
  const Vector scale = splat(kDivides ? encoding.scale : 1 / encoding.scale);
  const Narrowing narrow({encoding.zero, encoding.flip});
  for_places(rows, columns, [&](auto place) HWY_ATTR {
    Vector steps[4];
    FERRULE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Vector x = kDivides ? place.get(in, i) / scale : place.get(in, i) * scale;
      steps[i] = hn::IfThenElseZero(hn::Eq(x, x), hn::Min(x, splat(Levels::kMostSteps)));
    }
    place.put(from_block_order(narrow(steps)), out);
  });
}

HWY_FLATTEN void dequantize(int64_t length, const std::uint8_t* in, const Encoding& encoding,
                            float* out) {
  const Wide flip = hn::Set(Int32s(), encoding.flip);
  const Wide zero = hn::Set(Int32s(), encoding.zero);
  const Vector scale = splat(encoding.scale);
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) {
    const Wide bytes = hn::PromoteTo(Int32s(), hn::LoadU(Quarter(), in + i));
    store(hn::ConvertTo(Floats(), hn::Xor(bytes, flip) - zero) * scale, out + i);
  }
  for (; i < length; ++i) {
    out[i] = static_cast<float>((in[i] ^ encoding.flip) - encoding.zero) * encoding.scale;
  }
}

HWY_FLATTEN Range range_with_zero(int64_t length, const float* in) {
  Vector low[2] = {zeros(), zeros()};
  Vector high[2] = {zeros(), zeros()};
  const auto take = [&](int side, Vector x) HWY_ATTR {
    low[side] = at_most(low[side], x);
    high[side] = at_least(high[side], x);
  };
  int64_t i = 0;
  for (; i + (2 * kLanes) <= length; i += 2 * kLanes) {
    take(0, load(in + i));
    take(1, load(in + i + kLanes));
  }
  for (; i < length; i += kLanes) take(0, load(in + i, length - i));
  return {hn::GetLane(hn::MinOfLanes(Floats(), hn::Min(low[0], low[1]))),
          hn::GetLane(hn::MaxOfLanes(Floats(), hn::Max(high[0], high[1])))};
}

HWY_INLINE ByteVector entries(const std::uint8_t* table, ByteVector x) {
#if HWY_TARGET == HWY_AVX3
  // A permute picks among 64 pairs of entries. Each byte then takes its half of the pair.
  const auto pairs = [&](__m512i index, __mmask32 is_upper) HWY_ATTR {
    const auto part = [&](int64_t i) HWY_ATTR { return _mm512_loadu_si512(table + (64 * i)); };
    return _mm512_mask_blend_epi16(is_upper, _mm512_permutex2var_epi16(part(0), index, part(1)),
                                   _mm512_permutex2var_epi16(part(2), index, part(3)));
  };
  const __m512i even =
      pairs(_mm512_srli_epi16(x.raw, 1), _mm512_test_epi16_mask(x.raw, _mm512_set1_epi16(128)));
  const __m512i odd = pairs(_mm512_srli_epi16(x.raw, 9), _mm512_movepi16_mask(x.raw));
  const __m512i halves =
      hn::OrAnd(hn::AndNot(hn::Set(Uint8s(), 0xF1), hn::Iota(Uint8s(), 0)), x, hn::Set(Uint8s(), 1))
          .raw;
  return {_mm512_mask_shuffle_epi8(_mm512_shuffle_epi8(even, halves), 0xAAAA'AAAA'AAAA'AAAA, odd,
                                   halves)};
#elif HWY_ARCH_X86
  // A shuffle picks among 16 entries by the low four bits, and gives zero if the top one is set.
  const hn::RebindToSigned<Uint8s> signs;
  const ByteVector flipped = hn::Xor(x, hn::Set(Uint8s(), 128));
  ByteVector found[8];
  FERRULE_UNROLL
  for (int64_t i = 0; i < 8; ++i) {
    found[i] =
        hn::Or(hn::TableLookupBytesOr0(hn::LoadDup128(Uint8s(), table + (16 * i)), x),
               hn::TableLookupBytesOr0(hn::LoadDup128(Uint8s(), table + 128 + (16 * i)), flipped));
  }
  FERRULE_UNROLL
  for (int left = 4; left > 0; left /= 2) {
    x = x + x;  // The next bit becomes the sign.
    FERRULE_UNROLL
    for (int i = 0; i < left; ++i) {
      found[i] = hn::BitCast(Uint8s(), hn::IfNegativeThenElse(hn::BitCast(signs, x),
                                                              hn::BitCast(signs, found[i + left]),
                                                              hn::BitCast(signs, found[i])));
    }
  }
  return found[0];
#elif FERRULE_NEON
  // An index past the 64 entries leaves the byte as it was.
  uint8x16_t found = vqtbl4q_u8(vld1q_u8_x4(table), x.raw);
  FERRULE_UNROLL
  for (int first = 64; first < 256; first += 64) {
    found = vqtbx4q_u8(found, vld1q_u8_x4(table + first), vsubq_u8(x.raw, vdupq_n_u8(first)));
  }
  return ByteVector(found);
#else
  std::uint8_t bytes[kVectorBytes];
  hn::StoreU(x, Uint8s(), bytes);
  for (std::uint8_t& byte : bytes) byte = table[byte];
  return hn::LoadU(Uint8s(), bytes);
#endif
}

HWY_FLATTEN void look_up(int64_t rows, int64_t columns, ByteSource in,
                         const std::uint8_t* HWY_RESTRICT table, ByteSink out) {
  if (in.stride == columns && out.stride == columns) columns *= std::exchange(rows, 1);
  for_places(rows, columns,
             [&](auto place) HWY_ATTR { place.put(entries(table, place.get(in)), out); });
}

/// Turns bytes into four vectors, in block order, of their distances from the zero point.
class Widening {
 public:
  HWY_INLINE explicit Widening(const Encoding& encoding)
      : flip_(hn::Set(Uint8s(), encoding.flip)),
        origin_(splat(0x1p23F + static_cast<float>(encoding.zero))) {}

  HWY_INLINE void operator()(ByteVector bytes, Vector (&out)[4]) const {
    // Under the exponent of 2^23, the lowest bits count in ones.
    const ByteVector none = hn::Zero(Uint8s());
    Wide bits[4];
    interleave(hn::Xor(bytes, flip_), none, none, hn::Set(Uint8s(), 0x4B), bits);
    FERRULE_UNROLL
    for (int i = 0; i < 4; ++i) out[i] = hn::BitCast(Floats(), bits[i]) - origin_;
  }

 private:
  ByteVector flip_;
  Vector origin_;
};

template <bool kAdds>
HWY_FLATTEN void combine_as(const ByteArithmetic job) {
  const Widening widen_a(job.a_encoding);
  const Widening widen_b(job.b_encoding);
  const Vector a_scale = splat(job.a_encoding.scale);
  const Vector b_scale = splat(job.b_encoding.scale);
  const Vector both = a_scale * b_scale;
  const Narrowing narrow(job.levels);
  for_places(job.rows, job.columns, [&](auto place) HWY_ATTR {
    Vector a[4];
    Vector b[4];
    widen_a(place.get(job.a), a);
    widen_b(place.get(job.b), b);
    FERRULE_UNROLL
    for (int i = 0; i < 4; ++i) {
      a[i] = kAdds ? fused(a[i], a_scale, b[i] * b_scale) : a[i] * b[i] * both;
    }
    place.put(narrow(a), job.out);
  });
}

void combine_bytes(const ByteArithmetic& job) {
  job.adds ? combine_as<true>(job) : combine_as<false>(job);
}

HWY_FLATTEN void largest_bytes(int64_t rows, int64_t columns, ByteSource in, int64_t taps,
                               int64_t tap_stride, std::uint8_t flip, ByteSink out) {
  if (in.stride == columns && out.stride == columns) columns *= std::exchange(rows, 1);
  const ByteVector flips = hn::Set(Uint8s(), flip);
  for_places(rows, columns, [&](auto place) HWY_ATTR {
    ByteVector most = hn::Zero(Uint8s());
    for (int64_t tap = 0; tap < taps; ++tap) {
      most = hn::Max(most, hn::Xor(place.get(in.from(0, tap * tap_stride)), flips));
    }
    place.put(hn::Xor(most, flips), out);
  });
}

HWY_FLATTEN void sum_bytes(int64_t rows, int64_t columns, ByteSource in, std::uint8_t flip,
                           double* sums) {
  const ByteVector flips = hn::Set(Uint8s(), flip);
  const hn::RebindToUnsigned<Int16s> pairs;
  for (int64_t c = 0; c < columns; c += kVectorBytes) {
    const int64_t count = std::min(kVectorBytes, columns - c);
    auto even = hn::Zero(pairs);
    auto odd = hn::Zero(pairs);
    for (int64_t r = 0; r < rows; ++r) {
      const auto x = hn::BitCast(pairs, hn::Xor(PartOfVector{r, c, count}.get(in), flips));
      even += hn::And(x, hn::Set(pairs, UINT8_MAX));
      odd += hn::ShiftRight<8>(x);
    }
    std::uint16_t both[kVectorBytes];
    hn::StoreInterleaved2(even, odd, pairs, both);
    for (int64_t i = 0; i < count; ++i) sums[c + i] += both[i];
  }
}

}  // namespace

void requantize_rows(int64_t rows, int64_t columns, Source in, const Encoding& encoding,
                     Rows<std::uint8_t> out) {
  quantize<false>(rows, columns, in, encoding, out);
}

void deliver_bytes(int64_t rows, int64_t columns, ByteSource in, const std::uint8_t* table,
                   ByteSink out) {
  table != nullptr ? look_up(rows, columns, in, table, out)
                   : largest_bytes(rows, columns, in, 1, 0, 0, out);
}

void add_bytes(Routines& routines) {
  routines.quantize = quantize<true>;
  routines.dequantize = dequantize;
  routines.range = range_with_zero;
  routines.look_up = look_up;
  routines.combine_bytes = combine_bytes;
  routines.largest_bytes = largest_bytes;
  routines.sum_bytes = sum_bytes;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
