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
#endif

/// For a loop over registers, which must be unrolled whole.
#ifndef FERRULE_UNROLL
#define FERRULE_UNROLL _Pragma("GCC unroll 32")
#endif
