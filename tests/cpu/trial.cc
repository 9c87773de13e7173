#include "cpu/trial.h"

#include <map>
#include <utility>

#include "cpu/device.h"
#include "cpu/simd/routines.h"
#include "onnx/import.h"
#include "passes/optimize.h"
#include "runtime/plain.h"
#include "runtime/runner.h"

namespace ferrule::testing {

void Trial::check(std::set<std::string>& kernels, float tolerance, bool winograd) const {
  SCOPED_TRACE("seed " + std::to_string(seed));
  const std::vector<std::byte> file = bytes();
  const auto run = [&](const std::shared_ptr<const runtime::Device>& device, bool tuned) {
    Graph graph = onnx::import_model(file, {}).graph;
    if (tuned) passes::optimize(graph);
    RunOptions options;
    if (tuned) options.profile = [&](const StepProfile& step) { kernels.insert(step.kernel); };
    const auto plan = runtime::Plan::build(std::move(graph), device, {.winograd = winograd});
    return runtime::Runner(plan, 0).run(inputs, options);
  };
  const std::vector<Tensor> expected = run(runtime::reference_device(), false);
  static std::map<std::string_view, std::shared_ptr<const runtime::Device>>
      teams;  // Slow to start.
  for (const cpu::simd::Routines& routines : cpu::simd::supported_routines()) {
    auto& team = teams[routines.name];
    if (!team) team = cpu::make_device(3, routines.name);
    const std::vector<Tensor> alone = run(cpu::make_device(1, routines.name), true);
    const std::vector<Tensor> shared = run(team, true);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(is_close(alone[i], expected[i], tolerance)) << routines.name << ", output " << i;
      EXPECT_TRUE(same_bits(alone[i], shared[i])) << routines.name << ", output " << i;
    }
  }
}

}  // namespace ferrule::testing
