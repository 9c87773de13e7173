#include "base/float_mode.h"

#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>
#define FERRULE_X86 1
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace ferrule {

#if defined(FERRULE_X86)

FloatMode standard_float_mode() { return _MM_MASK_MASK; }

FloatMode flushing_float_mode() {
  constexpr unsigned kDenormalsAreZero = 0x40;
  return _MM_MASK_MASK | _MM_FLUSH_ZERO_ON | kDenormalsAreZero;
}

FloatMode current_float_mode() { return _mm_getcsr(); }

FloatMode exchange_float_mode(FloatMode mode) {
  const FloatMode old = current_float_mode();
  _mm_setcsr(static_cast<unsigned>(mode));
  return old;
}

#elif defined(__aarch64__)

FloatMode standard_float_mode() { return 0; }

FloatMode flushing_float_mode() { return FloatMode{1} << 24; }

FloatMode current_float_mode() {
  FloatMode mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}

FloatMode exchange_float_mode(FloatMode mode) {
  const FloatMode old = current_float_mode();
  asm volatile("msr fpcr, %0" : : "r"(mode));
  return old;
}

#else  // Standard C++ can set the rounding alone.

FloatMode standard_float_mode() { return FE_TONEAREST; }

FloatMode flushing_float_mode() { return FE_TONEAREST; }

FloatMode current_float_mode() { return std::fegetround(); }

FloatMode exchange_float_mode(FloatMode mode) {
  const FloatMode old = current_float_mode();
  std::fesetround(static_cast<int>(mode));
  return old;
}

#endif

}  // namespace ferrule
