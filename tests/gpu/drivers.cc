#include "gpu/drivers.h"

#include <gtest/gtest.h>

#include <string>

#include "gpu/platform.h"
#include "support/on_device.h"

namespace ferrule::testing {
namespace {

struct OpenDrivers {
  std::vector<std::unique_ptr<gpu::Platform>> platforms;
  std::vector<std::shared_ptr<gpu::Driver>> drivers;
};
OpenDrivers* opened_drivers = nullptr;

OpenDrivers* open_test_drivers() {
  auto open = std::make_unique<OpenDrivers>();
  for (const std::string& name : test_devices("vulkan")) {
    const std::size_t colon = name.find(':');
    const std::size_t number = colon == std::string::npos ? 0 : std::stoul(name.substr(colon + 1));
    gpu::Platform& platform =
        *open->platforms.emplace_back(gpu::load_platform(name.substr(0, colon)));
    const std::vector<gpu::Card> cards = platform.cards();
    const std::string problem = number < cards.size() ? cards[number].problem : "it is not there";
    if (!problem.empty()) throw std::runtime_error("cannot test on " + name + ": " + problem);
    open->drivers.push_back(platform.open(number));
  }
  return open.release();
}

/// Closing destroys all that is left, under the eyes of the validation layer.
class CloseDrivers : public ::testing::Environment {
  void TearDown() override {
    if (opened_drivers == nullptr) return;
    for (const auto& driver : opened_drivers->drivers) driver->close();
  }
};
[[maybe_unused]] const auto* const kCloseDrivers =
    ::testing::AddGlobalTestEnvironment(new CloseDrivers);

}  // namespace

std::vector<std::shared_ptr<gpu::Driver>> gpu_drivers() {
  static const OpenDrivers* const open = opened_drivers = open_test_drivers();
  return open->drivers;
}

}  // namespace ferrule::testing
