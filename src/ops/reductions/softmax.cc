#include "ops/reductions/softmax.h"

#include "ops/rules.h"
#include "ops/shared_loops.h"

namespace ferrule::ops {
namespace {

/// Makes the largest element zero, so that no exponential overflows, and returns it.
double& subtract_max(std::span<double> lane) {
  double& largest = *std::ranges::max_element(lane);
  const double top = largest;
  for (double& value : lane) value -= top;
  return largest;
}

class Hardmax final : public LaneOp {
 public:
  using LaneOp::LaneOp;
  std::string_view name() const override { return "Hardmax"; }

 private:
  void rescale(std::span<double> lane) const override {
    const auto top = std::ranges::max_element(  // NaN wins, as it does in ArgMax.
        lane, [](double a, double b) { return !(a >= b) && !std::isnan(a); });
    std::ranges::fill(lane, 0);
    *top = 1;
  }
};

template <class T>
OpPtr make_by_opset(const Attributes& attributes) {
  const bool flatten = attributes.opset < 13;
  return std::make_shared<T>(attributes.get<int64_t>("axis", flatten ? 1 : -1), flatten);
}

}  // namespace

DataType LaneOp::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Float);
}

void LaneOp::infer(InputFacts inputs, OutputFacts outputs) const {
  resolve_axis(axis, inputs[0]->rank());
  outputs[0].shape = inputs[0]->shape;
}

void LaneOp::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const Shape& shape = inputs[0].shape();
  const std::size_t first = resolve_axis(axis, shape.size());
  transform_lanes<double>(workers, {shape, first, flatten ? shape.size() : first + 1}, inputs[0],
                          outputs[0], 32, [&](std::span<double> lane) { rescale(lane); });
}

void Softmax::rescale(std::span<double> lane) const {
  subtract_max(lane);
  double sum = 0;
  for (double& value : lane) {
    value = std::exp(value);
    sum += value;
  }
  for (double& value : lane) value /= sum;
}

void LogSoftmax::rescale(std::span<double> lane) const {
  // The largest term is 1, and would swamp the others if it were summed with them.
  const double& largest = subtract_max(lane);
  double others = 0;
  for (const double& value : lane)
    others += &value == &largest ? std::expm1(value) : std::exp(value);
  const double logarithm = std::log1p(others);
  for (double& value : lane) value -= logarithm;
}

OpPtr make_hardmax(const Attributes& attributes) { return make_by_opset<Hardmax>(attributes); }

OpPtr make_log_softmax(const Attributes& attributes) {
  return make_by_opset<LogSoftmax>(attributes);
}

OpPtr make_softmax(const Attributes& attributes) { return make_by_opset<Softmax>(attributes); }

}  // namespace ferrule::ops
