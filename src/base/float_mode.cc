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

#ifdef __MINGW32__

// MinGW's math library computes on the x87, and Windows starts a thread with less of its precision
// than that library needs. A mode's upper half has the bits in which the x87 differs from this.
constexpr std::uint16_t kStandardX87 = 0x037F;

FloatMode current_float_mode() {
  std::uint16_t control = 0;
  asm volatile("fnstcw %0" : "=m"(control));
  return _mm_getcsr() | (static_cast<FloatMode>(control ^ kStandardX87) << 32);
}

#else

FloatMode current_float_mode() { return _mm_getcsr(); }

#endif

FloatMode exchange_float_mode(FloatMode mode) {
  const FloatMode old = current_float_mode();
  _mm_setcsr(static_cast<unsigned>(mode));
#ifdef __MINGW32__
  const auto control = static_cast<std::uint16_t>((mode >> 32) ^ kStandardX87);
  // A flag that is still set would trap if the new mode unmasks it.
  if (mode >> 32 != old >> 32) asm volatile("fnclex\n\tfldcw %0" : : "m"(control));
#endif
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
