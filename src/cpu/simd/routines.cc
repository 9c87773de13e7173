#include "cpu/simd/routines.h"

#include "cpu/simd/processor.h"
#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/routines.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

namespace ferrule::cpu::simd::HWY_NAMESPACE {

// Each family comes from a file of its own.
const AttentionRoutines& attention_routines();
const ElementwiseRoutines& elementwise_routines();
const MoveRoutines& move_routines();
const ReductionRoutines& reduction_routines();
const SelectionRoutines& selection_routines();
const WindowRoutines& window_routines();
const WinogradRoutines& winograd_routines();
void add_byte_depthwise(Routines& routines, bool has_dot_products);
void add_bytes(Routines& routines);
void add_shorts(Routines& routines);
void add_strips(Routines& routines, bool has_dot_products);
Scheme float_scheme();
Scheme short_scheme(bool has_dot_products);
Scheme byte_scheme();
Scheme wide_byte_scheme();
void multiply_unpacked(const UnpackedProduct& product);

Routines routines(std::string_view name, bool has_dot_products = false) {
  Routines all{name,
               kLanes,
               attention_routines(),
               elementwise_routines(),
               move_routines(),
               reduction_routines(),
               selection_routines(),
               window_routines(),
               winograd_routines()};
  all.multiply_unpacked = multiply_unpacked;
  all.schemes = {float_scheme(), short_scheme(has_dot_products),
                 has_dot_products ? byte_scheme() : Scheme{}, wide_byte_scheme()};
  all.has_fast_shorts = HWY_ARCH_X86_64;
  add_byte_depthwise(all, has_dot_products);
  add_bytes(all);
  add_shorts(all);
  add_strips(all, has_dot_products);
  return all;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE

#if HWY_ONCE
namespace ferrule::cpu::simd {

std::vector<Routines> supported_routines() {
  [[maybe_unused]] const Processor processor = this_processor();
  std::vector<Routines> supported;
#if HWY_ARCH_X86_64
  if (processor.has_ssse3) supported.push_back(N_SSSE3::routines("baseline"));
  if (processor.has_avx2) supported.push_back(N_AVX2::routines("avx2"));
  if (processor.has_avx_vnni) supported.push_back(N_AVX2::routines("avx2-vnni", true));
#if HWY_TARGETS & HWY_AVX3  // Highway leaves it out with MSVC.
  if (processor.has_avx512) supported.push_back(N_AVX3::routines("avx512"));
  if (processor.has_dot_products) supported.push_back(N_AVX3::routines("avx512-vnni", true));
#endif
#else
  supported.push_back(HWY_NAMESPACE::routines(FERRULE_NEON ? "neon" : "baseline"));
  if (FERRULE_NEON && processor.has_dot_products) {
    supported.push_back(HWY_NAMESPACE::routines("neon-dot", true));
  }
#endif
  return supported;
}

}  // namespace ferrule::cpu::simd
#endif
