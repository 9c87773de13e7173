// The instructions that change a type.
#include <cstring>
#include <limits>

#include "base/halves.h"
#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/casts.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/instructions-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

/// Truncates to the nearest integer in range. NaN gives zero.
template <class To, class V>
HWY_INLINE hn::Vec<To> truncated(To to, V x) {
  using T = hn::TFromD<To>;
  using Float = hn::TFromV<V>;
  const hn::DFromV<V> from;
  x = hn::IfThenZeroElse(hn::IsNaN(x), x);
  if constexpr (sizeof(T) == sizeof(Float)) {
    return hn::ConvertTo(to, x);
  } else if constexpr (sizeof(T) > sizeof(Float)) {
    return hn::PromoteTo(to, x);
  } else {
    using Limits = std::numeric_limits<T>;
    x = hn::Clamp(x, hn::Set(from, Limits::min()), hn::Set(from, Limits::max()));
    return resized(to, hn::ConvertInRangeTo(hn::RebindToSigned<decltype(from)>(), x));
  }
}

template <class To, class V>
HWY_INLINE hn::Vec<To> converted(To to, V x) {
  using T = hn::TFromD<To>;
  using From = hn::TFromV<V>;
  if constexpr (hwy::IsInteger<T>() && hwy::IsInteger<From>()) {
    return resized(to, x);
  } else if constexpr (hwy::IsInteger<T>()) {
    return truncated(to, x);
  } else if constexpr (hwy::IsInteger<From>() && sizeof(From) < 4) {
    return converted(to, resized(hn::Rebind<std::int32_t, To>(), x));
  } else if constexpr (sizeof(T) == sizeof(From)) {
    return hn::ConvertTo(to, x);
  } else if constexpr (sizeof(T) > sizeof(From)) {
    return hn::PromoteTo(to, x);
  } else {
    return hn::DemoteTo(to, x);
  }
}

template <class From, class To>
HWY_FLATTEN bool cast_numbers(const Task& task) {
  using Wider = hn::ScalableTag<hwy::If<(sizeof(From) > sizeof(To)), From, To>>;
  const hn::Rebind<From, Wider> from;
  const hn::Rebind<To, Wider> to;
  for_whole_vectors<From, From, To>(from, task, [&](const auto& at) HWY_ATTR {
    hn::StoreU(converted(to, hn::LoadU(from, at.a)), to, at.out);
  });
  return true;
}

template <class T>
HWY_FLATTEN bool cast_from_bools(const Task& task) {
  const hn::ScalableTag<T> tag;
  for_whole_vectors<std::uint8_t, std::uint8_t, T>(tag, task, [&](const auto& at) HWY_ATTR {
    hn::StoreU(hn::IfThenElseZero(load_bools(tag, at.a), hn::Set(tag, 1)), tag, at.out);
  });
  return true;
}

template <class T>
HWY_FLATTEN bool cast_to_bools(const Task& task) {
  const hn::ScalableTag<T> tag;
  for_whole_vectors<T, T, std::uint8_t>(tag, task, [&](const auto& at) HWY_ATTR {
    store_bools(hn::Not(hn::Eq(hn::LoadU(tag, at.a), hn::Zero(tag))), tag, at.out);
  });
  return true;
}

/// Compilers vectorise these loops, whose length they know.
template <class From, class To, To (*kConvert)(From)>
HWY_FLATTEN bool cast_halves(const Task& task) {
  for_whole_vectors<From, From, To>(Floats(), task, [&](const auto& at) HWY_ATTR {
    To results[kLanes];
    for (int64_t i = 0; i < kLanes; ++i) results[i] = kConvert(at.a[i]);
    std::memcpy(at.out, results, sizeof(results));
  });
  return true;
}

}  // namespace

Loop cast_loop(DataType from, DataType to) {
  constexpr bool kHasFloat16 = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3;
  if (from != to) {
    if constexpr (kHasFloat16) {
      if (from == DataType::Float16) return cast_numbers<hwy::float16_t, float>;
      if (to == DataType::Float16) return cast_numbers<float, hwy::float16_t>;
    }
    if (from == DataType::Float16) return cast_halves<Float16, float, to_float>;
    if (from == DataType::BFloat16) return cast_halves<BFloat16, float, to_float>;
    if (to == DataType::Float16) return cast_halves<float, Float16, to_float16>;
    if (to == DataType::BFloat16) return cast_halves<float, BFloat16, to_bfloat16>;
  }
  return with_lane_type(from, [&]<class From>(From) HWY_ATTR -> Loop {
    if (from == to) return cast_numbers<hwy::MakeUnsigned<From>, hwy::MakeUnsigned<From>>;
    if (to == DataType::Bool) return cast_to_bools<From>;
    return with_lane_type(to, [&]<class To>(To) HWY_ATTR -> Loop {
      if (from == DataType::Bool) return cast_from_bools<To>;
      if constexpr (std::is_same_v<From, To>) {
        return nullptr;
      } else if constexpr (hwy::IsFloat<From>() || hwy::IsFloat<To>()) {
        return cast_numbers<From, To>;
      } else {  // A sign matters only where it is extended.
        return cast_numbers<hwy::If<(sizeof(From) < sizeof(To)), From, hwy::MakeUnsigned<From>>,
                            hwy::MakeUnsigned<To>>;
      }
    });
  });
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
