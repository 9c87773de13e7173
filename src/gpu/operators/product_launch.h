#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "gpu/operators/axes.h"
#include "gpu/operators/product_tiles.h"
#include "ops/products/fused.h"

// What convolutions and matrix products share: both are a `Product`.
namespace ferrule::gpu {

#include "gpu/kernels/product.params"

/// A stride as these kernels take it: modulo 2^32, and 0 where it means nothing.
inline uint wrapped_stride(const Strided& view, std::size_t axis) {
  return static_cast<uint>(step_along(view, axis));
}

/// The view repeated to the axes of `leading`, followed by those of `last`.
Strided broadcast_over(const Strided& view, Shape leading, const Shape& last);

/// Whether each of an operand's matrices starts at a multiple of so many elements. False if it is
/// omitted.
bool has_aligned_matrices(const Argument& argument, const Walk& batch, int slot, uint elements = 4);

/// `Kernel::reads_halves`, for a kernel whose inputs are in the order of the slots.
Halves halves_in_product(Precision factors, std::size_t input);

/// A constant right operand on the device. Each column's factors are consecutive, and rounded.
struct PackedColumns {
  Argument words;
  RightColumns strides;
};

/// Packs the elements of `weights` that lie at `view`, whose first `column_axes` axes count the
/// columns and whose others count the depth. None if they are too many for one argument.
std::optional<PackedColumns> pack_columns(Lowering& lowering, const Value& weights,
                                          std::string_view form, const Strided& view,
                                          std::size_t column_axes, Precision factors);

/// The window of a plain product, whose pixels are its rows.
ConvAxis single_tap(int64_t size);

/// The parameters and buffers of a kernel that takes ProductParameters. Its maker gives the sizes
/// and the strides, and the launches work out the jobs and which operands are four-wide.
struct Product : ProductParameters {
  Product(Precision precision, const ops::Epilogue& epilogue);

  /// Multiplies, in the way that `choose_tiling` finds.
  void launch(Encoder& encoder) const;

  void launch(Encoder& encoder, const Tiling& tiling) const;

  /// Runs a kernel in which a thread takes four columns of one of `row_tiles`.
  void launch_by_fours(Encoder& encoder, std::string_view variant, int64_t row_tiles) const;

  bool is_left_wide() const;

  /// By slot. The bias and the residual may be omitted.
  std::array<Argument, kWalkOperands> arguments;

 private:
  ProductParameters cut(int64_t row_tiles, int64_t tile_columns, int64_t split_depth) const;
  void run(Encoder& encoder, std::string_view variant, const ProductParameters& parameters,
           int64_t jobs_per_group) const;
};

/// The textbook count for a product with this output.
double product_flop(const Shape& output, int64_t depth);

}  // namespace ferrule::gpu
