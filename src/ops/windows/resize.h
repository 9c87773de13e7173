#pragma once

#include <utility>
#include <vector>

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// How one axis is resampled: output position `o` is the sum, over `t < width`, of
/// `weights[o * width + t]` times the input at `indices[o * width + t]`, which is always in range.
/// A tap of weight zero does not count, even on an infinity.
struct Taps {
  int64_t width = 1;
  std::vector<int64_t> indices;
  std::vector<double> weights;

  /// The output positions that take `extrapolation_value`. Only TfCropAndResize has any.
  std::vector<int64_t> outside;

  /// Whether the axis stays as it is. The lists are filled all the same.
  bool is_identity = false;
};

/// (x, roi?, scales?, sizes?). An empty tensor counts as an omitted input.
class Resize final : public Op {
 public:
  enum class Mode : std::uint8_t { Nearest, Linear, Cubic };
  enum class Coordinates : std::uint8_t {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TfHalfPixelForNn,
    TfCropAndResize,
  };
  enum class Rounding : std::uint8_t {
    RoundPreferFloor,
    RoundPreferCeil,
    Floor,
    Ceil,
    CeilToShrink,  ///< And Floor on the other axes. Resize-10's, which ONNX Runtime calls "".
  };
  enum class AspectRatio : std::uint8_t { Stretch, NotLarger, NotSmaller };

  struct Options {
    Mode mode = Mode::Nearest;
    Coordinates coordinates = Coordinates::HalfPixel;
    Rounding rounding = Rounding::RoundPreferFloor;
    AspectRatio aspect_ratio = AspectRatio::Stretch;
    bool antialias = false;
    bool exclude_outside = false;
    float cubic_coefficient = -0.75F;
    float extrapolation_value = 0;
    std::vector<int64_t> axes = {};  ///< What roi, scales and sizes refer to. Empty means all.
  };

  explicit Resize(Options options) : options(std::move(options)) {}

  std::string_view name() const override { return "Resize"; }
  Arity arity() const override { return {1, 4}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
  bool shape_needs_data(std::size_t input) const override {
    return input > 1 || (input == 1 && options.coordinates == Coordinates::TfCropAndResize);
  }

  /// For each axis of x, from the facts of a bound run whose output is not empty.
  std::vector<Taps> taps(InputFacts inputs) const;

  /// Whether each element of the output is one of the input's.
  bool only_selects() const {
    return options.mode == Mode::Nearest && !options.antialias &&
           options.coordinates != Coordinates::TfCropAndResize;
  }

  const Options options;
};

OpPtr make_resize(const Attributes& attributes);

}  // namespace ferrule::ops
