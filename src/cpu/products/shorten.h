#pragma once

#include <cstdint>

#include "cpu/kernels.h"
#include "cpu/products/packed_matrix.h"

// Right operands in 16-bit integers.
namespace ferrule::cpu {

/// The format for a product of floats of these sizes: shorts where they are allowed, and save more
/// than it costs to make them.
Format format_for(bool allows_shorts, int64_t depth, int64_t columns);

/// Whether constant weights, seen as [depth][columns], may be shorts. They may not if they are
/// whole numbers, whose results are expected to be exact. Nor may they if many outputs ignore some
/// input: its size would take their digits all the same. A plan keeps the answer.
bool suit_shorts(const Lowering& lowering, const Value* constant, simd::Left weights, int64_t depth,
                 int64_t columns);

/// The same for a right operand that each run must shorten.
Format format_for_computed(bool allows_shorts, int64_t rows, int64_t depth, int64_t columns);

/// Fills a matrix of shorts, and its gains, from its panels in floats. For constant weights.
void shorten(const simd::Routines& simd, const PackedMatrix& floats, const PackedMatrix& shorts);

/// Packs a computed operand into `scratch`, as `sizes` says, or as floats if it does not suit
/// shorts.
PackedMatrix pack_computed(const simd::Routines& simd, simd::Left source, const PackedMatrix& sizes,
                           float* scratch);
int64_t scratch_to_pack(const PackedMatrix& sizes);

}  // namespace ferrule::cpu
