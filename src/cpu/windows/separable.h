#pragma once

#include "cpu/kernels.h"
#include "cpu/windows/sample_table.h"

// Pools and Resize treat each axis alone, so they run as one pass for each axis that changes.
namespace ferrule::cpu {

struct SampledAxis {
  int64_t outputs;
  int64_t from_stride;
  int64_t to_stride;
  const SampleTable* table = nullptr;  ///< Null if the axis stays as it is.
};

/// Applies the tables of `axes`, which go from the outermost in memory to the innermost. At least
/// one has a table. The elements are float32, or bytes, which are rounded once at the end.
void resample(Stream& stream, DataType type, const void* from, void* to,
              std::span<const SampledAxis> axes);

/// A kernel whose output lies in the same order as its first input, whichever that is.
class SeparableKernel : public Kernel {
 public:
  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    if (input > 0) return Kernel::needs_copy(input, view);
    return has_rows(view) ? std::nullopt : std::optional(order_of(view));
  }

  AxisOrder output_order(InputViews inputs, const Shape& /*output*/) const override {
    return order_of(*inputs[0]);
  }

  bool can_write(const Strided& view) const override { return has_rows(view); }

 protected:
  /// Channels count as last whenever they may, as those of a single pixel do.
  static AxisOrder order_of(const Strided& view);

 private:
  /// Whether the innermost elements are consecutive.
  static bool has_rows(const Strided& view);
};

}  // namespace ferrule::cpu
