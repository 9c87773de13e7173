// The sums of neighbouring products that integer kernels are built on. Highway includes it once per
// instruction set.
//
// Highway has VNNI and SDOT only in targets that ask for more than some processors with them have,
// and not beside AVX2. As assembly they need no target, and the compiler uses them nowhere else.
#if defined(FERRULE_SIMD_DOTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_SIMD_DOTS_INL
#undef FERRULE_SIMD_DOTS_INL
#else
#define FERRULE_SIMD_DOTS_INL
#endif

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {

/// Whether some processors with this instruction set have dot products, of shorts or of bytes.
inline constexpr bool kMayHaveVnni = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2;
inline constexpr bool kMayHaveDots = kMayHaveVnni || FERRULE_NEON;

#undef FERRULE_VNNI
#if HWY_TARGET == HWY_AVX3
#define FERRULE_VNNI(name, sums, a, b) \
  asm("vp" #name " %2, %1, %0" : "+v"((sums).raw) : "v"((a).raw), "v"((b).raw))
#elif HWY_TARGET == HWY_AVX2 && HWY_COMPILER_MSVC
#define FERRULE_VNNI(name, sums, a, b) \
  sums = as_floats(                    \
      {_mm256_##name##_avx_epi32(as_integers(sums).raw, as_integers(a).raw, as_integers(b).raw)})
#elif HWY_TARGET == HWY_AVX2
#define FERRULE_VNNI(name, sums, a, b) \
  asm("%{vex%} vp" #name " %2, %1, %0" : "+x"((sums).raw) : "x"((a).raw), "x"((b).raw))
#else
#define FERRULE_VNNI(name, sums, a, b)
#endif

/// Follows an addition of integers. GCC would put those off, and spill the products.
HWY_INLINE void settle([[maybe_unused]] Vector& sums) {
#if HWY_ARCH_X86 && (defined(__GNUC__) || defined(__clang__))
  asm volatile("" : "+v"(sums.raw));
#endif
}

/// Adds the products of each lane's two int16 to its int32 sum.
template <bool kVnni>
HWY_INLINE void add_pair_products(Vector& sums, Vector a, Vector b) {
  if constexpr (kVnni) {
    FERRULE_VNNI(dpwssd, sums, a, b);
  } else {
#if FERRULE_NEON
    const int32x4_t x = as_integers(a).raw;
    const int32x4_t y = as_integers(b).raw;
    const int32x4_t low = vmlal_s16(as_integers(sums).raw, vmovn_s32(x), vmovn_s32(y));
    sums = as_floats(Integers(vmlal_s16(low, vshrn_n_s32(x, 16), vshrn_n_s32(y, 16))));
#else
    const auto products =
        hn::WidenMulPairwiseAdd(Int32s(), hn::BitCast(Int16s(), a), hn::BitCast(Int16s(), b));
    sums = as_floats(as_integers(sums) + products);
#endif
    settle(sums);
  }
}

/// SDOT multiplies signed bytes, so this must come off the unsigned ones first.
inline constexpr int kQuadOffset = FERRULE_NEON ? 128 : 0;

/// The same for four bytes less kQuadOffset, and four signed ones. It needs dot products.
HWY_INLINE void add_quad_products([[maybe_unused]] Vector& sums, [[maybe_unused]] Vector a,
                                  [[maybe_unused]] Vector b) {
#if FERRULE_NEON && defined(__ARM_FEATURE_DOTPROD)
  sums.raw = vreinterpretq_f32_s32(
      vdotq_s32(as_integers(sums).raw, vreinterpretq_s8_f32(a.raw), vreinterpretq_s8_f32(b.raw)));
#elif FERRULE_NEON
  asm(".arch armv8.2-a+dotprod\nsdot %0.4s, %1.16b, %2.16b"
      : "+w"(sums.raw)
      : "w"(a.raw), "w"(b.raw));
#else
  FERRULE_VNNI(dpbusd, sums, a, b);
#endif
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
