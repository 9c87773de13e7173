// Conversions between bytes and floats, and what else is done to bytes one by one.
#include <algorithm>
#include <cstring>

#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/bytes.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

using Int32s = hn::RebindToSigned<Floats>;
using LaneBytes = hn::Rebind<std::uint8_t, Floats>;
using Wide = hn::Vec<Int32s>;

template <bool kDivides>
HWY_FLATTEN void quantize(int64_t rows, int64_t columns, Source in, const Encoding& encoding,
                          Rows<std::uint8_t> out) {
  const Vector scale = splat(kDivides ? encoding.scale : 1 / encoding.scale);
  const Vector low = splat(static_cast<float>(-encoding.zero));
  const Vector high = splat(static_cast<float>(UINT8_MAX - encoding.zero));
  // Adding this leaves the nearest integer in the lowest bits. To flip a byte is to add 128.
  const Vector rounder = splat(0x1.8p23F);
  const Wide shift = hn::Set(Int32s(), encoding.zero + encoding.flip);
  const auto encode = [&](Vector x, std::uint8_t* to) HWY_ATTR {
    x = kDivides ? x / scale : x * scale;
    x = hn::Min(hn::Max(hn::IfThenElseZero(hn::Eq(x, x), x), low), high) + rounder;
    const auto bits = hn::BitCast(hn::RebindToUnsigned<Floats>(), hn::BitCast(Int32s(), x) + shift);
    hn::StoreU(hn::TruncateTo(LaneBytes(), bits), LaneBytes(), to);
  };
  for (int64_t r = 0; r < rows; ++r) {
    if (columns < kLanes) {
      std::uint8_t aside[kLanes];
      encode(load(in[r], columns), aside);
      std::memcpy(out[r], aside, columns);
      continue;
    }
    // The last vector may overlap the one before it.
    const int64_t last = columns - kLanes;
    for (int64_t c = 0; c < last; c += kLanes) encode(load(in[r] + c), out[r] + c);
    encode(load(in[r] + last), out[r] + last);
  }
}

HWY_FLATTEN void dequantize(int64_t length, const std::uint8_t* in, const Encoding& encoding,
                            float* out) {
  const Wide flip = hn::Set(Int32s(), encoding.flip);
  const Wide zero = hn::Set(Int32s(), encoding.zero);
  const Vector scale = splat(encoding.scale);
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) {
    const Wide bytes = hn::PromoteTo(Int32s(), hn::LoadU(LaneBytes(), in + i));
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

void look_up(int64_t rows, int64_t columns, Rows<const std::uint8_t> in, const std::uint8_t* table,
             Rows<std::uint8_t> out) {
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) out[r][c] = table[in[r][c]];
  }
}

}  // namespace

void requantize_rows(int64_t rows, int64_t columns, Source in, const Encoding& encoding,
                     Rows<std::uint8_t> out) {
  quantize<false>(rows, columns, in, encoding, out);
}

void look_up_rows(int64_t rows, int64_t columns, Rows<const std::uint8_t> in,
                  const std::uint8_t* table, Rows<std::uint8_t> out) {
  look_up(rows, columns, in, table, out);
}

void add_bytes(Routines& routines) {
  routines.quantize = quantize<true>;
  routines.requantize = quantize<false>;
  routines.dequantize = dequantize;
  routines.range = range_with_zero;
  routines.look_up = look_up;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
