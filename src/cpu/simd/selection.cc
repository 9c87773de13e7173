// Ranks and selects elements.
#include "cpu/simd/selection.h"
#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/selection.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

static_assert(kLanes <= kKeySlack);

HWY_INLINE Integers all_of(int64_t value) { return hn::Set(Int32s(), static_cast<Key>(value)); }
HWY_INLINE Integers keys_at(const Key* keys) { return hn::LoadU(Int32s(), keys); }

/// For elements with the bits of a T. `infinity` has those of a float's, and is 0 for integers.
template <class T>
HWY_FLATTEN void make_keys_from(const KeyOrder& order, Key infinity, int64_t rows, int64_t columns,
                                Rows<const std::byte> in, Key* keys) {
  const hn::Rebind<T, Int32s> tag;
  const Integers flip = all_of(order.prefers_large ? 0 : -1);
  const Integers nan = all_of(order.prefers_nan ? INT32_MAX : INT32_MIN);
  for (int64_t r = 0; r < rows; ++r) {
    const T* const row = reinterpret_cast<const T*>(in[r]);
    for_vectors(columns, [&](int64_t at, int64_t count) HWY_ATTR {
      const auto stored =
          count == kLanes ? hn::LoadU(tag, row + at) : hn::LoadN(tag, row + at, count);
      Integers x;
      if constexpr (sizeof(T) == sizeof(Key)) {
        x = stored;
      } else {
        x = hn::PromoteTo(Int32s(), stored);
      }
      Integers key = hn::Xor(x, flip);
      if (infinity != 0) {
        const Integers size = hn::And(x, all_of(std::numeric_limits<T>::max()));
        const Integers sign = hn::BroadcastSignBit(x);
        key = hn::Xor(hn::Sub(hn::Xor(size, sign), sign), flip);
        key = hn::IfThenElse(hn::Gt(size, all_of(infinity)), nan, key);
      }
      hn::StoreU(key, Int32s(), keys + (r * columns) + at);
    });
  }
}

void make_keys(const KeyOrder& order, int64_t rows, int64_t columns, Rows<const std::byte> in,
               Key* keys) {
  switch (order.type) {
    case DataType::Float32:
      return make_keys_from<std::int32_t>(order, 0x7F80'0000, rows, columns, in, keys);
    case DataType::Float16:
      return make_keys_from<std::int16_t>(order, 0x7C00, rows, columns, in, keys);
    case DataType::BFloat16:
      return make_keys_from<std::int16_t>(order, 0x7F80, rows, columns, in, keys);
    case DataType::Int8:
      return make_keys_from<std::int8_t>(order, 0, rows, columns, in, keys);
    case DataType::UInt8:
      return make_keys_from<std::uint8_t>(order, 0, rows, columns, in, keys);
    default:
      return make_keys_from<std::int32_t>(order, 0, rows, columns, in, keys);
  }
}

template <bool kLast>
HWY_INLINE hn::Mask<Int32s> beats(Integers key, Integers best) {
  return kLast ? hn::Ge(key, best) : hn::Gt(key, best);
}

template <bool kLast>
HWY_FLATTEN void search_rows_for(int64_t rows, int64_t columns, const Key* keys, int64_t first,
                                 Search search) {
  for (int64_t r = 0; r < rows; ++r, keys += columns) {
    Integers best = all_of(search.best[r]);
    Integers index = all_of(search.index[r]);
    Integers here = hn::Iota(Int32s(), static_cast<Key>(first));
    for_vectors(columns, [&](int64_t at, int64_t count) HWY_ATTR {
      Integers key = keys_at(keys + at);
      auto is_better = beats<kLast>(key, best);
      if (count < kLanes) {
        is_better = hn::And(is_better, hn::FirstN(Int32s(), count));
        key = hn::IfThenElse(is_better, key, best);
      }
      best = hn::Max(best, key);
      index = hn::IfThenElse(is_better, here, index);
      here = hn::Add(here, all_of(kLanes));
    });
    const Integers top = hn::MaxOfLanes(Int32s(), best);
    index = hn::IfThenElse(hn::Eq(best, top), index, all_of(kLast ? 0 : INT32_MAX));
    search.best[r] = hn::GetLane(top);
    search.index[r] = kLast ? hn::ReduceMax(Int32s(), index) : hn::ReduceMin(Int32s(), index);
  }
}

template <bool kLast>
HWY_FLATTEN void search_columns_for(int64_t rows, int64_t columns, const Key* keys, int64_t first,
                                    Search search) {
  for (int64_t c = 0; c < columns; c += kLanes) {
    Integers best = keys_at(search.best + c);
    Integers index = keys_at(search.index + c);
    for (int64_t r = 0; r < rows; ++r) {
      const Integers key = keys_at(keys + (r * columns) + c);
      index = hn::IfThenElse(beats<kLast>(key, best), all_of(first + r), index);
      best = hn::Max(best, key);
    }
    hn::StoreU(best, Int32s(), search.best + c);
    hn::StoreU(index, Int32s(), search.index + c);
  }
}

void search_rows(int64_t rows, int64_t columns, const Key* keys, int64_t first, Search search) {
  (search.prefers_last ? search_rows_for<true> : search_rows_for<false>)(rows, columns, keys, first,
                                                                         search);
}

void search_columns(int64_t rows, int64_t columns, const Key* keys, int64_t first, Search search) {
  (search.prefers_last ? search_columns_for<true> : search_columns_for<false>)(rows, columns, keys,
                                                                               first, search);
}

HWY_FLATTEN int64_t list_keys(int64_t count, const Key* keys, Key bar, int64_t wanted,
                              std::int32_t* list) {
  int64_t length = 0;
  for_vectors(count, [&](int64_t at, int64_t lanes) HWY_ATTR {
    const Integers key = keys_at(keys + at);
    auto passes = length < wanted ? hn::Ge(key, all_of(bar)) : hn::Gt(key, all_of(bar));
    if (lanes < kLanes) passes = hn::And(passes, hn::FirstN(Int32s(), lanes));
    if (hn::AllFalse(Int32s(), passes)) return;
    hn::StoreU(hn::Compress(hn::Iota(Int32s(), static_cast<Key>(at)), passes), Int32s(),
               list + length);
    length += static_cast<int64_t>(hn::CountTrue(Int32s(), passes));
  });
  return length;
}

HWY_FLATTEN void order_keys(int64_t count, const Key* keys, std::int32_t* order) {
  for (int64_t start = 0; start < count; start += kLanes) {
    // A key's place is the number of keys that come before it.
    const int64_t end = std::min(start + kLanes, count);
    const Integers mine = keys_at(keys + start);
    Integers places = all_of(0);
    const auto tally = [&](hn::Mask<Int32s> is_before) HWY_ATTR {
      places = hn::MaskedAddOr(places, is_before, places, all_of(1));
    };
    for (int64_t i = 0; i < start; ++i) tally(hn::Ge(all_of(keys[i]), mine));
    for (int64_t i = start; i < end; ++i) {
      const auto is_earlier = hn::Lt(all_of(i - start), hn::Iota(Int32s(), 0));
      tally(hn::Or(hn::Gt(all_of(keys[i]), mine),
                   hn::And(hn::Eq(all_of(keys[i]), mine), is_earlier)));
    }
    for (int64_t i = end; i < count; ++i) tally(hn::Gt(all_of(keys[i]), mine));
    HWY_ALIGN std::int32_t lanes[kLanes];
    hn::Store(places, Int32s(), lanes);
    for (int64_t i = start; i < end; ++i) order[lanes[i - start]] = static_cast<std::int32_t>(i);
  }
}

}  // namespace

const SelectionRoutines& selection_routines() {
  static constexpr SelectionRoutines kTable{.make_keys = make_keys,
                                            .search_rows = search_rows,
                                            .search_columns = search_columns,
                                            .list_keys = list_keys,
                                            .order_keys = order_keys};
  return kTable;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
