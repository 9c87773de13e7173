#pragma once

#include <utility>
#include <vector>

#include "graph/op.h"
#include "ops/attributes.h"

// Operators that pool boxes of a picture into bins.
namespace ferrule::ops {

/// The picture that a box names. Throws unless it is one of `count`.
int64_t picture_index(double index, int64_t count);

/// (x [N, C, H, W], boxes [R, 4], batch_indices [R]). A box that is not finite gives NaN.
class RoiAlign final : public Op {
 public:
  struct Tap {
    int64_t index;
    double weight;
  };

  /// One output's samples along one axis. Those on the picture have two taps, the others none.
  struct Bin {
    bool is_inside() const { return static_cast<double>(taps.size()) == 2 * samples; }

    double samples;
    std::vector<Tap> taps;
  };

  explicit RoiAlign(const Attributes& attributes);

  std::string_view name() const override { return "RoiAlign"; }
  Arity arity() const override { return {3}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  /// The `count` bins between two edges of a box, along an axis of `size`.
  std::vector<Bin> bins(double from, double to, int64_t count, int64_t size) const;

  const int64_t height;
  const int64_t width;
  const int64_t ratio;  ///< The samples along each side of a bin. Up to 0, they follow its size.
  const double scale;
  const bool takes_max;
  const bool half_pixel;

 private:
  double pool(const double* plane, int64_t row_length, const Bin& row, const Bin& column) const;
};

/// (x [N, C, H, W], rows of (batch, x1, y1, x2, y2)). A bin with no pixel gives zero.
class MaxRoiPool final : public Op {
 public:
  explicit MaxRoiPool(const Attributes& attributes);

  std::string_view name() const override { return "MaxRoiPool"; }
  Arity arity() const override { return {2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  /// Where each of `count` bins between two edges of a box begins and ends, along an axis of
  /// `size`.
  std::vector<std::pair<int64_t, int64_t>> bins(double from, double to, int64_t count,
                                                int64_t size) const;

  const Shape pooled;
  const double scale;
};

OpPtr make_max_roi_pool(const Attributes& attributes);
OpPtr make_roi_align(const Attributes& attributes);

}  // namespace ferrule::ops
