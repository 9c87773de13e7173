#include "cpu/simd/processor.h"

#include <array>
#include <bit>

#if defined(_MSC_VER) && defined(_M_X64)
#include <immintrin.h>
#include <intrin.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace ferrule::cpu::simd {

#if defined(__x86_64__) || defined(_M_X64)
namespace {

struct Leaf {
  unsigned eax;
  unsigned ebx;
  unsigned ecx;
  unsigned edx;
};

Leaf cpuid(int number, int part = 0) {
  Leaf leaf{};
#if defined(_MSC_VER)
  std::array<int, 4> registers{};
  __cpuidex(registers.data(), number, part);
  leaf = std::bit_cast<Leaf>(registers);
#else
  __cpuid_count(number, part, leaf.eax, leaf.ebx, leaf.ecx, leaf.edx);
#endif
  return leaf;
}

/// The kinds of register that the operating system saves. It faults without OSXSAVE.
unsigned saved_registers() {
#if defined(__GNUC__) || defined(__clang__)
  unsigned low = 0;
  asm volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
#else
  return static_cast<unsigned>(_xgetbv(0));
#endif
}

template <int... kBits>
bool has_bits(unsigned word) {
  return ((((word >> kBits) & 1) != 0) && ...);
}

}  // namespace

Processor this_processor() {
  Processor processor;
  const unsigned basic = cpuid(1).ecx;
  processor.has_ssse3 = has_bits<9>(basic);
  // FMA, OSXSAVE, AVX and F16C.
  if (!processor.has_ssse3 || !has_bits<12, 27, 28, 29>(basic) || cpuid(0).eax < 7)
    return processor;
  const Leaf extended = cpuid(7);
  const unsigned saved = saved_registers();
  // BMI, AVX2 and BMI2, with XMM and YMM saved.
  processor.has_avx2 = has_bits<3, 5, 8>(extended.ebx) && has_bits<1, 2>(saved);
  processor.has_avx_vnni = processor.has_avx2 && extended.eax >= 1 && has_bits<4>(cpuid(7, 1).eax);
  // F, DQ, BW and VL, with the masks and ZMM saved.
  processor.has_avx512 =
      processor.has_avx2 && has_bits<16, 17, 30, 31>(extended.ebx) && has_bits<5, 6, 7>(saved);
  processor.has_dot_products = processor.has_avx512 && has_bits<11>(extended.ecx);
  return processor;
}

#elif defined(__ARM_FEATURE_DOTPROD)

Processor this_processor() { return {.has_dot_products = true}; }

#elif defined(__aarch64__) && defined(__linux__)

Processor this_processor() {
  return {.has_dot_products = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0};
}

#else

Processor this_processor() { return {}; }

#endif

}  // namespace ferrule::cpu::simd
