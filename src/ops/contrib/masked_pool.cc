#include <limits>

#include "ops/contrib/contrib.h"
#include "ops/elements.h"
#include "ops/rules.h"
#include "ops/windows/window.h"

namespace ferrule::ops {
namespace {

class MaxPoolWithMask final : public Op {
 public:
  explicit MaxPoolWithMask(const Attributes& attributes) : window_(Window::from(attributes)) {
    if (window_.kernel_shape.empty()) invalid("attribute \"kernel_shape\" is missing");
  }

  std::string_view name() const override { return "com.microsoft.MaxpoolWithMask"; }
  Arity arity() const override { return {2}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    if (inputs[0] != DataType::Float32) invalid("expected float32, got {}", describe(inputs[0]));
    expect_type(inputs[1], Types::Index, "mask");
    return DataType::Float32;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_rank(inputs[0], window_.kernel_shape.size() + 2, "input");
    const Dims& x = inputs[0]->dims();
    Dims mask = x;
    mask[0] = mask[1] = Dim::unknown();
    expect_shape(inputs[1], mask, "mask");
    const auto planes = [](const Fact* fact) { return product(std::span(fact->dims()).first(2)); };
    if (planes(inputs[1]) == 0 && differs(planes(inputs[0]), 0)) invalid("mask: it is empty");
    Dims& shape = outputs[0].shape.emplace(
        window_.output_dims(std::span(x).subspan(2), to_dims(window_.kernel_shape)));
    shape.insert(shape.begin(), {x[0], x[1]});
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const Shape& shape = inputs[0].shape();
    const int64_t planes = shape[0] * shape[1];
    const int64_t mask_planes = inputs[1].shape()[0] * inputs[1].shape()[1];
    const int64_t from = std::ssize(inputs[0]) / planes;
    const int64_t to = std::ssize(outputs[0]) / planes;
    const std::vector<WindowAxis> axes =
        window_.resolve(std::span(shape).subspan(2), window_.kernel_shape);
    std::vector<int64_t> mask = to_integers(inputs[1]);
    // With several axes, ONNX Runtime never masks a plane's first element.
    for (int64_t i = 0; axes.size() > 1 && i < std::ssize(mask); i += from) mask[i] = 1;
    const float* const x = inputs[0].data<float>().data();
    float* const y = outputs[0].data<float>().data();
    workers.share(planes, 4 * from, [&](int64_t begin, int64_t end) {
      std::vector<int64_t> kept;
      for_each_footprint(axes, [&](const Footprint& at) {
        for (int64_t plane = begin; plane < end; ++plane) {
          if (plane == begin || mask_planes > 1)
            unmasked(at, mask.data() + (plane % mask_planes * from), shape.back(), kept);
          float best = std::numeric_limits<float>::lowest();
          for (const int64_t i : kept) best = larger(best, x[(plane * from) + i]);
          y[(plane * to) + at.output] = best;
        }
      });
    });
  }

 private:
  static void unmasked(const Footprint& at, const int64_t* mask, int64_t width,
                       std::vector<int64_t>& kept) {
    kept.clear();
    int64_t row_end = 0;  // Of the last row that met a zero.
    for (const Footprint::Tap& tap : at.taps) {
      if (mask[tap.input] == 0) row_end = ((tap.input / width) + 1) * width;
      if (tap.input >= row_end) kept.push_back(tap.input);
    }
  }

  Window window_;
};

}  // namespace

OpPtr make_max_pool_with_mask(const Attributes& attributes) {
  return std::make_shared<MaxPoolWithMask>(attributes);
}

}  // namespace ferrule::ops
