// The vector type of each instruction set, and what all routines share. Highway includes it once
// per instruction set.
#if defined(FERRULE_SIMD_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_SIMD_VECTOR_INL
#undef FERRULE_SIMD_VECTOR_INL
#else
#define FERRULE_SIMD_VECTOR_INL
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <limits>

#include "cpu/simd/scheme.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
using Int32s = hn::RebindToSigned<Floats>;
using Integers = hn::Vec<Int32s>;
using Int16s = hn::Repartition<std::int16_t, Floats>;
using Uint8s = hn::Repartition<std::uint8_t, Floats>;

inline constexpr int64_t kLanes = HWY_LANES(float);
inline constexpr int kRegisters = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vector zeros() { return hn::Zero(Floats()); }
HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, Floats(), to); }

HWY_INLINE Integers as_integers(Vector x) { return hn::BitCast(Int32s(), x); }
HWY_INLINE Vector as_floats(Integers x) { return hn::BitCast(Floats(), x); }

/// `a * b + c`.
HWY_INLINE Vector fused(Vector a, Vector b, Vector c) { return hn::MulAdd(a, b, c); }
HWY_INLINE Vector fused(float a, Vector b, Vector c) { return hn::MulAdd(splat(a), b, c); }

/// These touch only the first `count` lanes, or all if it is larger. The others load as zero.
HWY_INLINE Vector load(const float* from, int64_t count) {
  if (count >= kLanes) return load(from);
#if HWY_TARGET == HWY_AVX3
  return hn::MaskedLoad(hn::FirstN(Floats(), count), Floats(), from);
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_maskload_ps(from, _mm256_castps_si256(hn::FirstN(Floats(), count).raw))};
#else
  HWY_ALIGN float lanes[kLanes] = {};
  for (int64_t i = 0; i < kLanes - 1; ++i) lanes[i] = i < count ? from[i] : 0;
  return load(lanes);
#endif
}

HWY_INLINE Vector load(Run run, int64_t offset, int64_t count) {
  return run.repeats ? splat(*run.data) : load(run.data + offset, count);
}

HWY_INLINE void store(Vector value, float* to, int64_t count) {
  if (count >= kLanes) {
    store(value, to);
    return;
  }
#if HWY_TARGET == HWY_AVX3
  hn::BlendedStore(value, hn::FirstN(Floats(), count), Floats(), to);
#elif HWY_TARGET == HWY_AVX2
  // AMD's masked store is microcoded, and takes several times as long as these.
  __m128 rest = _mm256_castps256_ps128(value.raw);
  if (count >= 4) {
    _mm_storeu_ps(to, rest);
    rest = _mm256_extractf128_ps(value.raw, 1);
    to += 4;
    count -= 4;
  }
  if (count >= 2) {
    _mm_storeu_si64(to, _mm_castps_si128(rest));
    rest = _mm_movehl_ps(rest, rest);
    to += 2;
    count -= 2;
  }
  if (count >= 1) _mm_store_ss(to, rest);
#else
  HWY_ALIGN float lanes[kLanes];
  store(value, lanes);
  for (int64_t i = 0; i < kLanes - 1; ++i) {
    if (i < count) to[i] = lanes[i];
  }
#endif
}

/// Moves a pointer on, and hides that from the compiler, which would otherwise work out all the
/// offsets of an unrolled loop ahead, and spill them.
template <class T>
HWY_INLINE void advance(T*& pointer, int64_t step) {
  pointer += step;
#if defined(__GNUC__) || defined(__clang__)
  asm("" : "+r"(pointer));
#endif
}

/// Calls `visit(offset, lanes)` for each vector of a row.
template <class Visit>
HWY_INLINE void for_vectors(int64_t length, const Visit& visit) {
  int64_t offset = 0;
  for (; offset + kLanes <= length; offset += kLanes) visit(offset, kLanes);
  if (offset < length) visit(offset, length - offset);
}

/// A bit for each of `count` positions from `start`, set if it is below `size` and not below zero.
HWY_INLINE unsigned inside(int64_t start, int64_t count, int64_t size) {
  const auto below = [&](int64_t limit) {
    return (1U << std::clamp<int64_t>(limit - start, 0, count)) - 1;
  };
  return below(size) & ~below(0);
}

/// These keep a NaN in `x`, as x86 does with its second operand.
HWY_INLINE Vector at_least(Vector x, Vector low) {
  return HWY_ARCH_X86 ? hn::Max(low, x) : hn::IfThenElse(x < low, low, x);
}
HWY_INLINE Vector at_most(Vector x, Vector high) {
  return HWY_ARCH_X86 ? hn::Min(high, x) : hn::IfThenElse(x > high, high, x);
}

/// An epilogue in two parts: what is cheap enough to do in registers, and what is left.
struct SplitEpilogue {
  explicit SplitEpilogue(const Epilogue& epilogue) {
    const bool adds = epilogue.residual.data != nullptr;
    const Activation& last = adds ? epilogue.after : epilogue.before;
    is_quick = last.function <= Function::Clamp && epilogue.program == nullptr &&
               (!adds || epilogue.before.function == Function::Identity);
    clips = is_quick && last.function == Function::Clamp;
    if (clips) {
      low = last.alpha;
      high = last.beta;
    }
    if (is_quick) residual = epilogue.residual;
  }

  HWY_INLINE Vector clip(Vector x) const { return at_most(at_least(x, splat(low)), splat(high)); }

  bool is_quick;  ///< Whether adding `residual` and clipping is all there is to do.
  bool clips;
  float low = -kInfinity;
  float high = kInfinity;
  Source residual;
};

// The routines that others build on.
void apply_epilogue(int64_t rows, int64_t columns, Source in, const Epilogue& epilogue, Sink out);
void transpose(int64_t rows, int64_t columns, Source in, Sink out);

/// As `quantize`, but by the scale's reciprocal, for results that have been rounded anyhow.
void requantize_rows(int64_t rows, int64_t columns, Source in, const Encoding& encoding,
                     Rows<std::uint8_t> out);

/// Copies bytes, through a table unless that is null.
void deliver_bytes(int64_t rows, int64_t columns, Rows<const std::uint8_t> in,
                   const std::uint8_t* table, Rows<std::uint8_t> out);

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
