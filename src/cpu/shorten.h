#pragma once

#include <cstdint>

#include "cpu/packed_matrix.h"

// Right operands in 16-bit integers.
namespace ferrule::cpu {

/// The format for a product of floats of these sizes: shorts where they are allowed, and save more
/// than it costs to make them.
Format format_for(bool allows_shorts, int64_t depth, int64_t columns);

/// A computed right operand is only worth shortening for so many rows.
inline constexpr int64_t kRowsToRepayShorts = 48;

/// Fills a matrix of shorts, and its gains, from its panels in floats. For constant weights.
void shorten(const simd::Routines& simd, const PackedMatrix& floats, const PackedMatrix& shorts);

/// Fills a matrix of floats or shorts from a computed operand. Unless its rows may differ widely in
/// size, all gains are 1.
void pack_computed(const simd::Routines& simd, simd::Left source, const PackedMatrix& matrix,
                   bool rows_may_differ, float* scratch);
int64_t scratch_to_pack(const PackedMatrix& matrix);

}  // namespace ferrule::cpu
