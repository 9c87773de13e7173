#pragma once

#include <array>

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

struct GridTap {
  int64_t index;
  double weight;
};

/// The elements that count at a coordinate, along one axis. None comes twice.
struct GridTaps {
  const GridTap* begin() const { return taps.data(); }
  const GridTap* end() const { return taps.data() + count; }

  std::array<GridTap, 4> taps;
  int count;
};

/// (x [N, C, ...], grid [N, ..., axes]) to [N, C, ...]. A point of the grid names the innermost
/// axis first. A coordinate that is NaN gives NaN.
class GridSample final : public Op {
 public:
  enum class Mode : std::uint8_t { Linear, Nearest, Cubic };
  enum class Padding : std::uint8_t { Zeros, Border, Reflection };

  GridSample(Mode mode, Padding padding, bool align_corners)
      : mode(mode), padding(padding), align_corners(align_corners) {}

  std::string_view name() const override { return "GridSample"; }
  Arity arity() const override { return {2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  /// How many elements a linear or cubic filter takes on either side.
  int64_t reach() const { return mode == Mode::Linear ? 1 : 2; }

  /// Along an axis of `size`, which is not empty.
  void taps_at(double coordinate, int64_t size, GridTaps& result) const {
    const auto length = static_cast<double>(size);
    const double position =
        align_corners ? (coordinate + 1) / 2 * (length - 1) : (((coordinate + 1) * length) - 1) / 2;
    // The usual case is between two elements.
    if (!(mode == Mode::Linear && position >= 0 && position < length - 1))
      return any_taps(position, size, result);
    const auto below = static_cast<int64_t>(position);
    const double fraction = position - static_cast<double>(below);
    result.taps[0] = {below, 1 - fraction};
    result.taps[1] = {below + 1, fraction};
    result.count = 2;
  }

  const Mode mode;
  const Padding padding;
  const bool align_corners;

 private:
  void any_taps(double position, int64_t size, GridTaps& result) const;
};

OpPtr make_grid_sample(const Attributes& attributes);

}  // namespace ferrule::ops
