#pragma once

#include <algorithm>
#include <utility>

#include "graph/op.h"
#include "ops/attributes.h"
#include "ops/windows/window.h"

namespace ferrule::ops {

/// The positions that one output's window covers along an axis.
struct Reach {
  Reach(const WindowAxis& axis, int64_t output)
      : first((output * axis.stride) - axis.pad_begin), inside(axis.kernel), padded(axis.kernel) {
    if (first < 0 || first + ((axis.kernel - 1) * axis.dilation) >= axis.input) clip(axis);
  }

  int64_t first;   ///< Of those inside.
  int64_t inside;  ///< How many lie on the input.
  int64_t padded;  ///< How many lie on the input or its padding.

 private:
  void clip(const WindowAxis& axis) {
    const auto taps_before = [&](int64_t position) {
      return std::clamp<int64_t>(ceil_divide(position - first, axis.dilation), 0, axis.kernel);
    };
    const int64_t skipped = taps_before(0);
    inside = taps_before(axis.input) - skipped;
    padded = taps_before(axis.input + axis.pad_end);
    first += skipped * axis.dilation;
  }
};

/// An operator that sums up each window of each channel of x [N, C, ...]. A window may be
/// larger than x.
class Pool : public Op {
 public:
  explicit Pool(Window window, bool pads_overhang = false)
      : window(std::move(window)), pads_overhang(pads_overhang) {}

  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const final;

  /// The spatial axes, from the whole shape of x.
  std::vector<WindowAxis> axes(const Shape& input) const;

  const Window window;
  const bool pads_overhang;  ///< Whether a window that is larger than x lengthens the padding.
};

/// x to (y, indices?). Padding never wins, and NaN always does.
class MaxPool final : public Pool {
 public:
  explicit MaxPool(Window window, bool column_major = false)
      : Pool(std::move(window)), column_major(column_major) {}

  std::string_view name() const override { return "MaxPool"; }
  Arity arity() const override { return {1, 1, 2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const bool column_major;  ///< How the indices count within a channel.
};

class AveragePool final : public Pool {
 public:
  AveragePool(Window window, bool count_include_pad, bool pads_overhang = false)
      : Pool(std::move(window), pads_overhang), count_include_pad(count_include_pad) {}

  std::string_view name() const override { return "AveragePool"; }
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  /// Whether taps on the padding count in the divisor. Those beyond it never do.
  const bool count_include_pad;
};

class LpPool final : public Pool {
 public:
  LpPool(Window window, int64_t p) : Pool(std::move(window)), p(p) {}

  std::string_view name() const override { return "LpPool"; }
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const int64_t p;
};

/// A pool whose window is a whole channel.
class GlobalPool : public Op {
 public:
  DataType output_type(InputTypes inputs, std::size_t index) const final;
  void infer(InputFacts inputs, OutputFacts outputs) const final;
};

class GlobalAveragePool final : public GlobalPool {
 public:
  std::string_view name() const override { return "GlobalAveragePool"; }
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
};

class GlobalMaxPool final : public GlobalPool {
 public:
  std::string_view name() const override { return "GlobalMaxPool"; }
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;
};

OpPtr make_average_pool(const Attributes& attributes);
OpPtr make_lp_pool(const Attributes& attributes);
OpPtr make_max_pool(const Attributes& attributes);

}  // namespace ferrule::ops
