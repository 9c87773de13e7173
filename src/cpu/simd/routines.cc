#include "cpu/simd/routines.h"

#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/routines.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

namespace ferrule::cpu::simd::HWY_NAMESPACE {

Routines routines(std::string_view name) {
  Routines all{name, kLanes, kRegisters};
  add_depthwise(all);
  add_elementwise(all);
  add_products(all);
  add_reductions(all);
  add_windows(all);
  add_winograd(all);
  return all;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE

#if HWY_ONCE
namespace ferrule::cpu::simd {

std::vector<Routines> supported_routines() {
#if HWY_ARCH_X86_64
  __builtin_cpu_init();  // A load may come before the constructors that do this.
  std::vector<Routines> supported;
  if (!__builtin_cpu_supports("ssse3")) return supported;
  supported.push_back(N_SSSE3::routines("baseline"));
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2")) {
    return supported;
  }
  supported.push_back(N_AVX2::routines("avx2"));
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw")) {
    supported.push_back(N_AVX3::routines("avx512"));
  }
  return supported;
#else
  return {HWY_NAMESPACE::routines(HWY_ARCH_ARM_A64 ? "neon" : "baseline")};
#endif
}

}  // namespace ferrule::cpu::simd
#endif
