#pragma once

#include "cpu/simd/bytes.h"

// Whether this compiler can use Arm's dot products: everywhere, or in the functions that ask.
#if defined(__aarch64__) &&            \
    (defined(__ARM_FEATURE_DOTPROD) || \
     (defined(__linux__) && (!defined(__clang__) || __clang_major__ >= 16)))
#define FERRULE_DOT_PRODUCTS 1
#else
#define FERRULE_DOT_PRODUCTS 0
#endif

namespace ferrule::cpu::simd {

/// Replaces the products with ones that use SDOT. Defined only with FERRULE_DOT_PRODUCTS.
ByteRoutines with_dot_products(ByteRoutines routines);

}  // namespace ferrule::cpu::simd
