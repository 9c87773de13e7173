#pragma once

// Which instruction sets Highway compiles for. Included ahead of any Highway header.
//
// Only its headers are used: its library keeps the chosen target in a mutable global.
#define HWY_IS_DEBUG_BUILD 0

#if defined(__x86_64__) || defined(_M_X64)
#define HWY_BASELINE_TARGETS HWY_SSSE3
#define HWY_DISABLED_TARGETS (~(HWY_SSSE3 | HWY_AVX2 | HWY_AVX3))
#else
#define HWY_COMPILE_ONLY_STATIC
#if defined(__ARM_FEATURE_SVE)  // Its vectors have no size, so a tile could not be an array of
                                // them.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#endif
#endif

#if defined(__aarch64__) && defined(__ARM_NEON)
#define FERRULE_NEON 1
#else
#define FERRULE_NEON 0
#endif

/// For a loop over registers, which must be unrolled whole. MSVC has no way to ask for that.
#ifndef FERRULE_UNROLL
#if defined(__GNUC__) || defined(__clang__)
#define FERRULE_UNROLL _Pragma("GCC unroll 32")
#else
#define FERRULE_UNROLL
#endif
#endif
