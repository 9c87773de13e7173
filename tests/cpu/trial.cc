#include "cpu/trial.h"

#include <utility>

#include "base/strided.h"
#include "cpu/device.h"
#include "cpu/simd/routines.h"
#include "onnx/import.h"
#include "passes/optimize.h"
#include "runtime/plain.h"
#include "runtime/runner.h"

namespace ferrule::testing {

std::string Trial::feed(const Tensor& value) {
  inputs_.push_back(value);
  return input("x" + std::to_string(inputs_.size()), value);
}

std::string Trial::scattered(const Shape& shape, float low, float high) {
  const auto rank = std::ssize(shape);
  if (rank == 0 || random.integer(0, 3) == 0) return feed(random.floats(shape, low, high));
  AxisOrder order = random.flip() ? channels_last(rank) : row_major(rank);
  if (random.integer(0, 3) == 0) {
    std::swap(order[random.integer(0, rank - 1)], order[random.integer(0, rank - 1)]);
  }
  const int64_t cut_axis = random.flip() ? std::ssize(shape) - 1 : random.integer(0, rank - 1);
  const int64_t gap = random.pick({0, 1, 5});
  Shape stored(rank);
  Shape back(rank);
  for (int64_t place = 0; place < rank; ++place) {
    stored[place] = shape[order[place]] + (place == cut_axis ? gap : 0);
    back[order[place]] = place;
  }
  const std::string cut = node("Slice", {feed(random.floats(stored, low, high)), integers({gap}),
                                         integers({INT64_MAX}), integers({cut_axis})});
  return node("Transpose", {cut}, {{"perm", back}});
}

std::string Trial::activate(const std::string& x) {
  switch (random.integer(0, 11)) {
    case 0:
      return node("Relu", {x});
    case 1:
      return node("Clip", {x, scalar(-0.25F), scalar(0.5F)});
    case 2:
      return node("Mul", {x, node("Sigmoid", {x})});
    case 3:
      return node(random.pick({"LeakyRelu", "Sigmoid", "HardSigmoid"}), {x});
    case 4:
      return node(random.pick({"Tanh", "HardSwish", "Gelu"}), {x});
    case 5:
      return node("Gelu", {x}, {{"approximate", std::string("tanh")}});
    default:
      return x;
  }
}

void Trial::result(const std::string& value, int64_t axis) {
  output(random.flip() ? value : node("Concat", {node("Neg", {value}), value}, {{"axis", axis}}));
}

void Trial::check(std::set<std::string>& kernels, float tolerance, bool winograd) const {
  SCOPED_TRACE("seed " + std::to_string(seed_));
  const std::vector<std::byte> file = bytes();
  const auto run = [&](const std::shared_ptr<const runtime::Device>& device, bool tuned) {
    Graph graph = onnx::import_model(file, {}).graph;
    if (tuned) passes::optimize(graph);
    RunOptions options;
    if (tuned) options.profile = [&](const StepProfile& step) { kernels.insert(step.kernel); };
    const auto plan = runtime::Plan::build(std::move(graph), device, {.winograd = winograd});
    return runtime::Runner(plan, 0).run(inputs_, options);
  };
  const std::vector<Tensor> expected = run(runtime::reference_device(), false);
  for (const cpu::simd::Routines& routines : cpu::simd::supported_routines()) {
    const std::vector<Tensor> alone = run(cpu::make_device(1, routines.name), true);
    const std::vector<Tensor> shared = run(cpu::make_device(3, routines.name), true);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(is_close(alone[i], expected[i], tolerance)) << routines.name << ", output " << i;
      EXPECT_TRUE(same_bits(alone[i], shared[i])) << routines.name << ", output " << i;
    }
  }
}

}  // namespace ferrule::testing
