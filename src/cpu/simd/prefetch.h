#pragma once

#include <cstdint>

#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
#endif

// Hints that memory will be read. They never fault, whatever the address. `prefetch` asks for the
// nearest cache, and `prefetch_far` for the second.
namespace ferrule::cpu::simd {

inline constexpr std::int64_t kLineBytes = 64;

#if defined(__GNUC__) || defined(__clang__)
// GCC drops a call to a function that only prefetches, unless it has inlined that first.
[[gnu::always_inline]] inline void prefetch(const void* at) { __builtin_prefetch(at); }
[[gnu::always_inline]] inline void prefetch_far(const void* at) { __builtin_prefetch(at, 0, 2); }
#elif defined(_M_X64)
inline void prefetch(const void* at) { _mm_prefetch(static_cast<const char*>(at), _MM_HINT_T0); }
inline void prefetch_far(const void* at) {
  _mm_prefetch(static_cast<const char*>(at), _MM_HINT_T1);
}
#else
inline void prefetch(const void* /*at*/) {}
inline void prefetch_far(const void* /*at*/) {}
#endif

}  // namespace ferrule::cpu::simd
