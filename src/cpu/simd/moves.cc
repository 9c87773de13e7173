// Copies between layouts.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "cpu/simd/moves.h"
#include "cpu/simd/prefetch.h"
#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/moves.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kVectorBytes = HWY_LANES(std::uint8_t);

/// Most shuffles stay within blocks of so many bytes.
constexpr int64_t kBlockBytes = 16;

/// One copy, with its strides in bytes. The loops take it by value, so that no store can change it.
struct Move {
  /// The same copy, with rows and columns exchanged.
  Move turned() const {
    return {size, columns, rows, from, from_column, from_row, to, to_column, to_row};
  }

  Move some_rows(int64_t first, int64_t count) const {
    return {size,
            count,
            columns,
            from + (first * from_row),
            from_row,
            from_column,
            to + (first * to_row),
            to_row,
            to_column};
  }

  int64_t size;
  int64_t rows;
  int64_t columns;
  const std::uint8_t* from;
  int64_t from_row;
  int64_t from_column;
  std::uint8_t* to;
  int64_t to_row;
  int64_t to_column;
};

/// Calls `visit(start)` for pieces of `step` that cover `count`, which is no less. The last may
/// overlap the one before it.
template <class Visit>
HWY_INLINE void for_pieces(int64_t count, int64_t step, const Visit& visit) {
  for (int64_t start = 0; start < count; start += step) visit(std::min(start, count - step));
}

/// Any copy, an element at a time.
template <int64_t kSize>
HWY_NOINLINE void copy_elements(const Move whole) {
  constexpr int64_t kFewColumns = 8;
  constexpr int64_t kBand = 128;  // Short rows go a column at a time, while they are in the cache.
  for (int64_t top = 0; top < whole.rows; top += kBand) {
    Move m = whole.some_rows(top, std::min(kBand, whole.rows - top));
    if (m.columns < std::min(kFewColumns, m.rows)) m = m.turned();
    for (int64_t r = 0; r < m.rows; ++r) {
      const std::uint8_t* const from = m.from + (r * m.from_row);
      std::uint8_t* const to = m.to + (r * m.to_row);
      const auto copy = [&](int64_t c) HWY_ATTR {
        std::memcpy(to + (c * m.to_column), from + (c * m.from_column), kSize);
      };
      int64_t c = 0;
      for (; c + 4 <= m.columns; c += 4) {
        FERRULE_UNROLL
        for (int64_t i = 0; i < 4; ++i) copy(c + i);
      }
      for (; c < m.columns; ++c) copy(c);
    }
  }
}

/// Writes a row of at least one vector, where `vector_at(offset)` gives those at multiples of
/// kSize.
template <int64_t kSize, class Tag, class VectorAt>
HWY_INLINE void write_row(Tag tag, int64_t bytes, std::uint8_t* to, const VectorAt& vector_at) {
  constexpr auto kWidth = static_cast<int64_t>(hn::MaxLanes(Tag()));
  hn::StoreU(vector_at(0), tag, to);
  if constexpr (kWidth == kVectorBytes) {
    // A store across two cache lines costs twice as much.
    const auto skew = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(to) % kWidth);
    for (int64_t at = kWidth - (skew / kSize * kSize); at < bytes - kWidth; at += kWidth) {
      hn::StoreU(vector_at(at), tag, to + at);
    }
  }
  hn::StoreU(vector_at(bytes - kWidth), tag, to + bytes - kWidth);
}

/// Where rows are consecutive on both sides. It takes the widest vector that fits a row.
template <int64_t kWidth = kVectorBytes>
void copy_runs(const Move m) {
  const int64_t bytes = m.columns * m.size;
  if constexpr (kWidth > 1) {
    if (bytes < kWidth) return copy_runs<kWidth / 2>(m);
  }
  constexpr int64_t kLongRun = 2048;
  constexpr int64_t kAhead = 8;
  const hn::CappedTag<std::uint8_t, kWidth> tag;
  // The processor does not foresee short runs that lie far apart, as an attention's heads do.
  const int64_t fetched = m.from_row > 2 * bytes && bytes >= kLineBytes ? m.rows - kAhead : 0;
  for (int64_t r = 0; r < m.rows; ++r) {
    const std::uint8_t* const from = m.from + (r * m.from_row);
    std::uint8_t* const to = m.to + (r * m.to_row);
    if constexpr (kWidth == kVectorBytes) {
      if (bytes >= kLongRun) {
        std::memcpy(to, from, bytes);
        continue;
      }
      for (int64_t at = 0; r < fetched && at < bytes; at += kLineBytes) {
        prefetch_far(from + (kAhead * m.from_row) + at);
      }
    }
    write_row<1>(tag, bytes, to, [&](int64_t at) HWY_ATTR { return hn::LoadU(tag, from + at); });
  }
}

/// Where all the rows are one short run, and follow each other. The first few serve as a longer
/// one.
void repeat_run(const Move& m, int64_t group) {
  const int64_t bytes = group * m.to_row;
  copy_runs(m.some_rows(0, group));
  copy_runs({1, (m.rows / group) - 1, bytes, m.to, 0, 1, m.to + bytes, bytes, 1});
  copy_runs(m.some_rows(m.rows - (m.rows % group), m.rows % group));
}

/// Where each row repeats one element.
template <int64_t kSize, int64_t kWidth = kVectorBytes>
void fill_rows(const Move m) {
  const int64_t bytes = m.columns * kSize;
  if constexpr (kWidth > kSize) {
    if (bytes < kWidth) return fill_rows<kSize, kWidth / 2>(m);
  }
  const hn::CappedTag<std::uint8_t, kWidth> tag;
  for (int64_t r = 0; r < m.rows; ++r) {
    hn::Vec<decltype(tag)> vector;
    if constexpr (kSize == kBlockBytes) {
      vector = hn::LoadDup128(tag, m.from + (r * m.from_row));
    } else {
      hwy::UnsignedFromSize<kSize> element;
      std::memcpy(&element, m.from + (r * m.from_row), kSize);
      vector =
          hn::BitCast(tag, hn::Set(hn::Repartition<decltype(element), decltype(tag)>(), element));
    }
    write_row<kSize>(tag, bytes, m.to + (r * m.to_row),
                     [&](int64_t /*at*/) HWY_ATTR { return vector; });
  }
}

/// A vector of blocks that lie `stride` apart.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag tag, const std::uint8_t* from, int64_t stride) {
  constexpr auto kCount = static_cast<int64_t>(hn::MaxLanes(Tag())) / kBlockBytes;
  const auto block = [&](int64_t i) HWY_ATTR {
    return hn::LoadU(hn::Full128<std::uint8_t>(), from + (i * stride));
  };
  auto vector = hn::ResizeBitCast(tag, block(0));
  if constexpr (kCount > 1) vector = hn::InsertBlock<1>(vector, block(1));
  if constexpr (kCount > 2)
    vector = hn::InsertBlock<3>(hn::InsertBlock<2>(vector, block(2)), block(3));
  return vector;
}

/// Fills a vector in each of as many rows as a block has elements.
template <int64_t kSize, class Tag>
HWY_INLINE void transpose_tile(Tag tag, const std::uint8_t* from, int64_t from_column,
                               std::uint8_t* to, int64_t to_row) {
  constexpr int64_t kSide = kBlockBytes / kSize;
  hn::Vec<Tag> lines[kSide];
  FERRULE_UNROLL
  for (int64_t i = 0; i < kSide; ++i) {
    lines[i] = load_blocks(tag, from, kSide * from_column);
    if (i + 1 < kSide) advance(from, from_column);
  }
  if constexpr (kSide > 1) {
    // Perfect shuffles of a square's rows transpose it.
    const hn::Repartition<hwy::UnsignedFromSize<kSize>, Tag> elements;
    constexpr auto kRounds = static_cast<int64_t>(hwy::FloorLog2(kSide));
    FERRULE_UNROLL
    for (int64_t round = 0; round < kRounds; ++round) {
      hn::Vec<Tag> mixed[kSide];
      FERRULE_UNROLL
      for (int64_t i = 0; i < kSide / 2; ++i) {
        const auto a = hn::BitCast(elements, lines[i]);
        const auto b = hn::BitCast(elements, lines[i + (kSide / 2)]);
        mixed[2 * i] = hn::BitCast(tag, hn::InterleaveLower(elements, a, b));
        mixed[(2 * i) + 1] = hn::BitCast(tag, hn::InterleaveUpper(elements, a, b));
      }
      FERRULE_UNROLL
      for (int64_t i = 0; i < kSide; ++i) lines[i] = mixed[i];
    }
  }
  FERRULE_UNROLL
  for (int64_t i = 0; i < kSide; ++i) {
    hn::StoreU(lines[i], tag, to);
    if (i + 1 < kSide) advance(to, to_row);
  }
}

/// Where the source is consecutive down the columns, and the destination along the rows. Both are
/// at least a block long.
template <int64_t kSize, int64_t kWidth = kVectorBytes>
HWY_NOINLINE void transpose_elements(const Move m) {
  if constexpr (kWidth > kBlockBytes) {
    if (m.columns * kSize < kWidth) return transpose_elements<kSize, kWidth / 2>(m);
  }
  constexpr int64_t kSide = kBlockBytes / kSize;
  constexpr int64_t kCount = kWidth / kSize;
  constexpr int64_t kLine = kLineBytes / kSize;
  // It reads a cache line from each column of a band, and then the next. Lines that are whole pages
  // apart evict each other, so the side that has such strides is taken in longer runs.
  constexpr int64_t kPage = 4096;
  const int64_t band = std::max<int64_t>(
      kLine, m.from_column % kPage == 0 ? 16 : (m.to_row % kPage == 0 ? 256 : 32));
  for (int64_t left = 0; left < m.columns; left += band) {
    const int64_t right = std::min(left + band, m.columns);
    for (int64_t top = 0; top < m.rows; top += kLine) {
      const int64_t bottom = std::min(top + kLine, m.rows);
      for (int64_t column = left; column < right; column += kCount) {
        const int64_t c = std::min(column, m.columns - kCount);
        for (int64_t row = top; row < bottom; row += kSide) {
          const int64_t r = std::min(row, m.rows - kSide);
          transpose_tile<kSize>(hn::CappedTag<std::uint8_t, kWidth>(),
                                m.from + (r * kSize) + (c * m.from_column), m.from_column,
                                m.to + (r * m.to_row) + (c * kSize), m.to_row);
        }
      }
    }
  }
}

/// Weaves the columns, each consecutive and at least a vector long, into one run.
template <class T, int64_t kColumns>
HWY_NOINLINE void interleave_columns(const Move m) {
  const hn::ScalableTag<T> tag;
  for_pieces(m.rows, HWY_LANES(T), [&](int64_t r) HWY_ATTR {
    const auto column = [&](int64_t c) HWY_ATTR {
      return hn::BitCast(tag, hn::LoadU(Uint8s(), m.from + (r * m.size) + (c * m.from_column)));
    };
    T* const to = reinterpret_cast<T*>(m.to + (r * m.to_row));
    if constexpr (kColumns == 2) {
      hn::StoreInterleaved2(column(0), column(1), tag, to);
    } else if constexpr (kColumns == 3) {
      hn::StoreInterleaved3(column(0), column(1), column(2), tag, to);
    } else {
      hn::StoreInterleaved4(column(0), column(1), column(2), column(3), tag, to);
    }
  });
}

/// Takes every kStride-th element, for rows of more than a vector. Rows that are woven together in
/// the source are all taken in one pass.
template <class T, int64_t kStride>
HWY_NOINLINE void deinterleave_rows(const Move m) {
  const hn::ScalableTag<T> tag;
  const bool is_woven = m.from_row == m.size && m.rows == kStride;
  for (int64_t r = 0; r < (is_woven ? 1 : m.rows); ++r) {
    const std::uint8_t* const from = m.from + (r * m.from_row);
    std::uint8_t* const to = m.to + (r * m.to_row);
    const auto take = [&](int64_t c, auto count) HWY_ATTR {
      const T* const source = reinterpret_cast<const T*>(from + (c * m.from_column));
      hn::Vec<decltype(tag)> rows[4];
      if constexpr (kStride == 2) {
        hn::LoadInterleaved2(tag, source, rows[0], rows[1]);
      } else if constexpr (kStride == 3) {
        hn::LoadInterleaved3(tag, source, rows[0], rows[1], rows[2]);
      } else {
        hn::LoadInterleaved4(tag, source, rows[0], rows[1], rows[2], rows[3]);
      }
      constexpr int64_t kCount = decltype(count)::value;
      FERRULE_UNROLL
      for (int64_t i = 0; i < kCount; ++i) {
        hn::StoreU(hn::BitCast(Uint8s(), rows[i]), Uint8s(), to + (i * m.to_row) + (c * m.size));
      }
    };
    if (is_woven) {
      for_pieces(m.columns, HWY_LANES(T),
                 [&](int64_t c) HWY_ATTR { take(c, std::integral_constant<int64_t, kStride>()); });
      return;
    }
    const int64_t last = m.columns - 1;  // The gap after it may not be read.
    for_pieces(last, HWY_LANES(T),
               [&](int64_t c) HWY_ATTR { take(c, std::integral_constant<int64_t, 1>()); });
    std::memcpy(to + (last * m.size), from + (last * m.from_column), sizeof(T));
  }
}

/// Where rows of at least a vector run backwards in the source.
template <class T>
HWY_NOINLINE void reverse_rows(const Move m) {
  const hn::ScalableTag<T> tag;
  for (int64_t r = 0; r < m.rows; ++r) {
    const std::uint8_t* const from = m.from + (r * m.from_row) + m.size - kVectorBytes;
    std::uint8_t* const to = m.to + (r * m.to_row);
    for_pieces(m.columns * m.size, kVectorBytes, [&](int64_t at) HWY_ATTR {
      const auto backwards = hn::BitCast(tag, hn::LoadU(Uint8s(), from - at));
      hn::StoreU(hn::BitCast(Uint8s(), hn::Reverse(tag, backwards)), Uint8s(), to + at);
    });
  }
}

/// Copies tiny rows of any pattern, several with each shuffle of a block. Returns how many rows it
/// did, which leaves out those whose block would reach past the end.
HWY_NOINLINE int64_t shuffle_rows(const Move m) {
  constexpr int64_t kLeastRows = 64;  // To repay making the pattern.
  const bool has_gaps = m.to_row != m.columns * m.size || (m.columns > 1 && m.to_column != m.size);
  if (m.rows < kLeastRows || m.from_row <= 0 || m.to_row <= 0 || m.to_column < 0 ||
      (has_gaps && HWY_TARGET != HWY_AVX3)) {  // No other has a masked store of bytes.
    return 0;
  }
  const int64_t lowest = std::min<int64_t>((m.columns - 1) * m.from_column, 0);
  const int64_t from_span = ((m.columns - 1) * std::abs(m.from_column)) + m.size;
  const int64_t to_span = ((m.columns - 1) * m.to_column) + m.size;
  if (std::max(from_span, to_span) > kBlockBytes) return 0;
  const int64_t group =
      1 + std::min((kBlockBytes - from_span) / m.from_row, (kBlockBytes - to_span) / m.to_row);
  if (group * m.columns < 3) return 0;

  std::array<std::int8_t, kBlockBytes> places;
  places.fill(-1);
  for (int64_t r = 0; r < group; ++r) {
    for (int64_t c = 0; c < m.columns; ++c) {
      for (int64_t i = 0; i < m.size; ++i) {
        places[(r * m.to_row) + (c * m.to_column) + i] =
            static_cast<std::int8_t>((r * m.from_row) + (c * m.from_column) + i - lowest);
      }
    }
  }
  const hn::Full128<std::int8_t> tag;
  const auto pattern = hn::LoadU(tag, places.data());
  const auto is_written = hn::Gt(pattern, hn::Set(tag, -1));
  const int64_t end = m.rows - (kBlockBytes / std::min(m.from_row, m.to_row)) - 1;
  int64_t r = 0;
  for (; r < end; r += group) {
    const auto* const from =
        reinterpret_cast<const std::int8_t*>(m.from + (r * m.from_row) + lowest);
    auto* const to = reinterpret_cast<std::int8_t*>(m.to + (r * m.to_row));
    const auto bytes = hn::TableLookupBytesOr0(hn::LoadU(tag, from), pattern);
    has_gaps ? hn::BlendedStore(bytes, is_written, tag, to) : hn::StoreU(bytes, tag, to);
  }
  return r;
}

template <int64_t kSize>
void copy_sized(const Move& m) {
  const bool writes_runs = m.to_column == kSize;
  if constexpr (kSize < kBlockBytes) {
    using T = hwy::UnsignedFromSize<kSize>;
    constexpr int64_t kCount = kVectorBytes / kSize;
    if (writes_runs && m.from_row == kSize && m.to_row == m.columns * kSize && m.rows >= kCount) {
      if (m.columns == 2) return interleave_columns<T, 2>(m);
      if (m.columns == 3) return interleave_columns<T, 3>(m);
      if (m.columns == 4) return interleave_columns<T, 4>(m);
    }
    if (writes_runs && m.columns > kCount) {
      if (m.from_column == -kSize) return reverse_rows<T>(m);
      if (m.from_column == 2 * kSize) return deinterleave_rows<T, 2>(m);
      if (m.from_column == 3 * kSize) return deinterleave_rows<T, 3>(m);
      if (m.from_column == 4 * kSize) return deinterleave_rows<T, 4>(m);
    }
  }
  if (writes_runs && m.from_column == 0) return fill_rows<kSize>(m);
  if (writes_runs && m.from_row == kSize && std::min(m.rows, m.columns) * kSize >= kBlockBytes) {
    return transpose_elements<kSize>(m);
  }
  const Move tall = m.rows == 1 ? m.turned() : m;
  const int64_t done = shuffle_rows(tall);
  copy_elements<kSize>(done == 0 ? m : tall.some_rows(done, tall.rows - done));
}

void copy_block(int64_t size, int64_t rows, int64_t columns, Block<const std::byte> from,
                Block<std::byte> to) {
  if (rows == 0 || columns == 0) return;
  Move m{size,
         rows,
         columns,
         reinterpret_cast<const std::uint8_t*>(from.data),
         from.row_stride * size,
         from.column_stride * size,
         reinterpret_cast<std::uint8_t*>(to.data),
         to.row_stride * size,
         to.column_stride * size};
  if (columns == 1 || (rows > 1 && std::abs(m.to_row) < std::abs(m.to_column))) m = m.turned();
  if (m.from_row == m.columns * m.from_column && m.to_row == m.columns * m.to_column) {
    m.columns *= m.rows;
    m.rows = 1;
  }
  if (m.from_column == size && m.to_column == size) {
    constexpr int64_t kGroup = 32;
    const int64_t bytes = m.columns * size;
    const bool repeats = m.from_row == 0 && m.to_row == bytes && bytes < kLineBytes;
    if (bytes > kBlockBytes || (bytes & (bytes - 1)) != 0) {
      return repeats && m.rows >= 4 * kGroup ? repeat_run(m, kGroup) : copy_runs(m);
    }
    m = {bytes, 1, m.rows, m.from, 0, m.from_row, m.to, 0, m.to_row};  // Each run is one element.
  }
  switch (m.size) {
    case 1:
      return copy_sized<1>(m);
    case 2:
      return copy_sized<2>(m);
    case 4:
      return copy_sized<4>(m);
    case 8:
      return copy_sized<8>(m);
    default:
      return copy_sized<kBlockBytes>(m);
  }
}

}  // namespace

void transpose(int64_t rows, int64_t columns, Source in, Sink out) {
  copy_block(sizeof(float), columns, rows,
             {reinterpret_cast<const std::byte*>(in.data), 1, in.stride},
             {reinterpret_cast<std::byte*>(out.data), out.stride, 1});
}

const MoveRoutines& move_routines() {
  static constexpr MoveRoutines kTable{.copy = copy_block, .transpose = transpose};
  return kTable;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
