// Copies between layouts.
#include <algorithm>
#include <cstring>

#include "cpu/simd/moves.h"
#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/moves.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

/// Four floats from every fourth row, side by side.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_fours(Tag tag, Source in) {
  constexpr int64_t kCount = hn::MaxLanes(Tag());
  if constexpr (kCount == 4) {
    return hn::LoadU(tag, in.data);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_fours(half, {in[kCount / 2], in.stride}), load_fours(half, in));
  }
}

/// Four columns of as many rows as `tag` has lanes.
template <class Tag>
HWY_INLINE void transpose_four_columns(Tag tag, Source in, Sink out) {
  const auto row0 = load_fours(tag, in);
  const auto row1 = load_fours(tag, {in[1], in.stride});
  const auto row2 = load_fours(tag, {in[2], in.stride});
  const auto row3 = load_fours(tag, {in[3], in.stride});
  const auto low02 = hn::InterleaveLower(tag, row0, row2);
  const auto low13 = hn::InterleaveLower(tag, row1, row3);
  const auto high02 = hn::InterleaveUpper(tag, row0, row2);
  const auto high13 = hn::InterleaveUpper(tag, row1, row3);
  hn::StoreU(hn::InterleaveLower(tag, low02, low13), tag, out[0]);
  hn::StoreU(hn::InterleaveUpper(tag, low02, low13), tag, out[1]);
  hn::StoreU(hn::InterleaveLower(tag, high02, high13), tag, out[2]);
  hn::StoreU(hn::InterleaveUpper(tag, high02, high13), tag, out[3]);
}

template <class T>
void fill_row(int64_t length, const std::byte* value, std::byte* to) {
  const hn::ScalableTag<T> tag;
  constexpr auto kCount = static_cast<int64_t>(HWY_LANES(T));
  T element;
  std::memcpy(&element, value, sizeof(T));
  const auto vector = hn::Set(tag, element);
  T* const row = reinterpret_cast<T*>(to);
  if (length < kCount) return hn::StoreN(vector, tag, row, length);
  for (int64_t i = 0; i < length; i += kCount)
    hn::StoreU(vector, tag, row + std::min(i, length - kCount));
}

template <int64_t kSize>
void copy_sized(int64_t rows, int64_t columns, Block<const std::byte> from, Block<std::byte> to) {
  for (int64_t r = 0; r < rows; ++r) {
    const std::byte* const source = from.data + (r * from.row_stride * kSize);
    std::byte* const sink = to.data + (r * to.row_stride * kSize);
    if (to.column_stride == 1 && from.column_stride == 1 && columns > 4) {
      std::memcpy(sink, source, columns * kSize);
      continue;
    }
    if constexpr (kSize <= 8) {
      if (to.column_stride == 1 && from.column_stride == 0) {
        fill_row<hwy::UnsignedFromSize<kSize>>(columns, source, sink);
        continue;
      }
    }
    for (int64_t c = 0; c < columns; ++c) {
      std::memcpy(sink + (c * to.column_stride * kSize), source + (c * from.column_stride * kSize),
                  kSize);
    }
  }
}

}  // namespace

HWY_FLATTEN void transpose(int64_t rows, int64_t columns, Source in, Sink out) {
  // A band of rows stays in the cache, and fills several cache lines of each row of the output.
  constexpr int64_t kBand = 64;
  for (int64_t top = 0; top < rows; top += kBand) {
    const int64_t bottom = std::min(top + kBand, rows);
    for (int64_t column = 0; column < columns; column += 4) {
      int64_t row = top;
      const auto take = [&](auto tag) HWY_ATTR {
        const auto step = static_cast<int64_t>(hn::Lanes(tag));
        for (; row + step <= bottom && column + 4 <= columns; row += step) {
          transpose_four_columns(tag, {in[row] + column, in.stride},
                                 {out[column] + row, out.stride});
        }
      };
      take(Floats());
      take(hn::Full128<float>());
      for (int64_t c = column; row < bottom && c < std::min(column + 4, columns); ++c) {
        for (int64_t r = row; r < bottom; ++r) out[c][r] = in[r][c];
      }
    }
  }
}

void copy_block(int64_t element_size, int64_t rows, int64_t columns, Block<const std::byte> from,
                Block<std::byte> to) {
  switch (element_size) {
    case 1:
      return copy_sized<1>(rows, columns, from, to);
    case 2:
      return copy_sized<2>(rows, columns, from, to);
    case 4:
      if (from.row_stride != 1 || to.column_stride != 1 || from.column_stride == 0 || rows < 4) {
        return copy_sized<4>(rows, columns, from, to);
      }
      return transpose(columns, rows,
                       {reinterpret_cast<const float*>(from.data), from.column_stride},
                       {reinterpret_cast<float*>(to.data), to.row_stride});
    case 8:
      return copy_sized<8>(rows, columns, from, to);
    default:
      return copy_sized<16>(rows, columns, from, to);
  }
}

const MoveRoutines& move_routines() {
  static constexpr MoveRoutines kTable{.copy = copy_block, .transpose = transpose};
  return kTable;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
