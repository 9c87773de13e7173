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

std::vector<Tensor> Trial::plain_outputs() const {
  Graph graph = onnx::import_model(bytes(), {}).graph;
  return runtime::Runner(runtime::Plan::build(std::move(graph), runtime::reference_device(), {}), 0)
      .run(inputs, {});
}

std::vector<std::vector<Tensor>> Trial::tuned_outputs(std::set<std::string>& kernels,
                                                      bool winograd) const {
  const std::vector<std::byte> file = bytes();
  const auto run = [&](const std::shared_ptr<const runtime::Device>& device) {
    Graph graph = onnx::import_model(file, {}).graph;
    passes::optimize(graph);
    const auto plan = runtime::Plan::build(std::move(graph), device,
                                           {.winograd = winograd, .precision = precision});
    return runtime::Runner(plan, 0).run(
        inputs, {.profile = [&](const StepProfile& step) { kernels.insert(step.kernel); }});
  };
  static std::map<std::string_view, std::shared_ptr<const runtime::Device>>
      teams;  // Slow to start.
  std::vector<std::vector<Tensor>> all;
  for (const cpu::simd::Routines& routines : cpu::simd::supported_routines()) {
    auto& team = teams[routines.name];
    if (!team) team = cpu::make_device(3, routines.name);
    const std::vector<Tensor>& alone = all.emplace_back(run(cpu::make_device(1, routines.name)));
    const std::vector<Tensor> shared = run(team);
    for (std::size_t i = 0; i < alone.size(); ++i) {
      EXPECT_TRUE(same_bits(alone[i], shared[i]))
          << "seed " << seed << ", " << routines.name << ", output " << i;
    }
  }
  return all;
}

void Trial::check(std::set<std::string>& kernels, float tolerance, bool winograd) const {
  const std::vector<Tensor> expected = plain_outputs();
  const std::vector<std::vector<Tensor>> all = tuned_outputs(kernels, winograd);
  for (std::size_t set = 0; set < all.size(); ++set) {
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(is_close(all[set][i], expected[i], tolerance))
          << "seed " << seed << ", " << cpu::simd::supported_routines()[set].name << ", output "
          << i;
    }
  }
}

}  // namespace ferrule::testing
