#pragma once

namespace ferrule::cpu::simd {

/// The instructions that both the processor and the operating system allow.
struct Processor {
  bool has_ssse3 = false;
  bool has_avx2 = false;          ///< With FMA, BMI, BMI2 and F16C.
  bool has_avx512 = false;        ///< F, VL, DQ and BW, and all the above.
  bool has_avx_vnni = false;      ///< With AVX2.
  bool has_dot_products = false;  ///< Of bytes: AVX-512's VNNI, or Arm's SDOT.
};

Processor this_processor();

}  // namespace ferrule::cpu::simd
