#include "gpu/trial.h"

#include <utility>

#include "cpu/device.h"
#include "gpu/device.h"
#include "gpu/drivers.h"
#include "graph/evaluate.h"
#include "onnx/import.h"
#include "ops/elementwise/cast.h"
#include "passes/optimize.h"
#include "runtime/plain.h"
#include "runtime/runner.h"

namespace ferrule::testing {

std::shared_ptr<const runtime::Device> device_over(const std::shared_ptr<gpu::Driver>& driver) {
  return gpu::make_device(driver, cpu::make_device(1));
}

Shape GpuTrial::some_shape(int64_t min_rank, int64_t max_rank) {
  Shape shape(random.integer(min_rank, max_rank));
  const bool by_fours = random.flip();
  for (int64_t& size : shape) size = by_fours ? random.pick({1, 4, 8, 12}) : random.integer(1, 9);
  return shape;
}

std::string GpuTrial::scattered_integers(DataType type, const Shape& shape, int64_t low,
                                         int64_t high) {
  return scattered_from(shape, [&](const Shape& stored) {
    Tensor numbers(DataType::Int64, stored);
    for (int64_t& number : numbers.data<int64_t>()) number = random.integer(low, high);
    return evaluate(ops::Cast(type), {numbers})[0];
  });
}

std::shared_ptr<const runtime::Plan> GpuTrial::plan_on(const std::shared_ptr<gpu::Driver>& driver,
                                                       Precision precision) const {
  Graph graph = onnx::import_model(bytes(), {}).graph;
  if (optimizes) passes::optimize(graph, passes::Target::Gpu);
  return runtime::Plan::build(std::move(graph), device_over(driver), {.precision = precision});
}

std::vector<Tensor> GpuTrial::expected() const {
  const auto plan =
      runtime::Plan::build(onnx::import_model(bytes(), {}).graph, runtime::reference_device(), {});
  return runtime::Runner(plan, 0).run(inputs, {});
}

void GpuTrial::check(std::set<std::string>& kernels, float tolerance) const {
  for (const auto& driver : gpu_drivers()) check_on(driver, kernels, tolerance);
}

void GpuTrial::check_on(const std::shared_ptr<gpu::Driver>& driver, std::set<std::string>& kernels,
                        float tolerance, Precision precision) const {
  SCOPED_TRACE("seed " + std::to_string(seed) + " on " + driver->name());
  runtime::Runner runner(plan_on(driver, precision), 0);
  RunOptions profiled;
  profiled.profile = [&](const StepProfile& step) {
    kernels.insert(step.kernel);
    EXPECT_TRUE(step.kernel == "copy (host)" || !step.kernel.ends_with("(host)")) << step.kernel;
  };
  // The first run leaves other values behind, which the replay would read past a missing barrier.
  std::vector<Tensor> zeroed = inputs;
  for (Tensor& input : zeroed) {
    if (input.type() == DataType::Float32) input = Tensor(input.type(), input.shape());
  }
  runner.run(zeroed, profiled);
  const std::vector<Tensor> actual = runner.run(inputs, {});
  const std::vector<Tensor> wanted = expected();
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    EXPECT_TRUE(is_close(actual[i], wanted[i], tolerance)) << "output " << i;
  }
}

}  // namespace ferrule::testing
