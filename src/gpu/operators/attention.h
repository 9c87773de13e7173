#pragma once

#include <array>

#include "base/strided.h"
#include "ferrule/options.h"

namespace ferrule::gpu {

struct AttentionTile {
  const char* variant;
  Precision factors;
  int queries;
  int columns;
};

/// Those on tensor cores, which take heads of up to `columns`. The smallest come first.
inline constexpr auto kTensorAttentionTiles = std::to_array<AttentionTile>({
    {"attention_tf32_32", Precision::Tf32, 64, 32},
    {"attention_tf32_64", Precision::Tf32, 64, 64},
    {"attention_f16_32", Precision::Float16, 64, 32},
    {"attention_f16_64", Precision::Float16, 64, 64},
});

/// An attention's output lies as its queries do, so that joining the heads again is free.
AxisOrder attended_order(const Strided& queries, const Shape& output);

}  // namespace ferrule::gpu
